"""From raw brain MRI to 3D CNN results that can be trusted and explained.

The Python interface is ``preprocess``; the studies ``screen``, ``predict``, ``apmaps`` and ``criteria``;
``measure_threshold``, ``alter`` and ``load_model``.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bids_cnn.api import alter, apmaps, criteria, load_model, measure_threshold, predict, preprocess, screen

__version__ = "0.5.0.dev0"
__all__ = ["alter", "apmaps", "criteria", "load_model", "measure_threshold", "predict", "preprocess", "screen"]


def __getattr__(name: str) -> Any:
    """Load the interface on first use, so that the command line starts without it."""
    if name in __all__:
        return getattr(importlib.import_module("bids_cnn.api"), name)
    raise AttributeError(f"module 'bids_cnn' has no attribute '{name}'")
