"""The two levels of a run, and the nipype graphs of a scan."""

import bids_cnn.engine  # noqa: F401 (it turns nipype's version check off)
