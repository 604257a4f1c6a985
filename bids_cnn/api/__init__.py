"""The Python interface. It runs the command's own code, in the calling process, on maps and tables in memory."""

from bids_cnn.api.alterations import alter
from bids_cnn.api.models import Model, load_model
from bids_cnn.api.results import Results
from bids_cnn.api.scans import Preprocessed, preprocess
from bids_cnn.api.studies import Measurement, Predicted, Screened, apmaps, criteria, measure_threshold, predict, screen

__all__ = [
    "Measurement",
    "Model",
    "Predicted",
    "Preprocessed",
    "Results",
    "Screened",
    "alter",
    "apmaps",
    "criteria",
    "load_model",
    "measure_threshold",
    "predict",
    "preprocess",
    "screen",
]
