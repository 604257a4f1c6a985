"""The simulated studies behind ``validity.py``: a module for each study, with the designs that they share."""
