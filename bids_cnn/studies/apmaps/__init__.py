"""The sensitivity study of Mattia 2024: how small a known change can a learner see, and where does it look?"""
