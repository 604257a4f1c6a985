"""Who is abnormal, and where? A normative model of the controls, and a network that outlines what is left."""
