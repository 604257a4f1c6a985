"""What real labels can be learnt from the maps, and is that more than age, sex and site would tell?"""
