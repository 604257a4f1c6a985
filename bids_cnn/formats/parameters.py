"""The fitted parameters of statistical models, and the shipped reference, which consists of them."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np


class StoredCoding(TypedDict):
    numbers: dict[str, Sequence[float]]
    """The mean and the standard deviation of each numeric covariate."""
    levels: dict[str, dict[str, float]]
    age_degree: int


class StoredOrdinal(TypedDict):
    slope: float
    thresholds: list[float]


class StoredCalibration(TypedDict):
    weights: np.ndarray
    spread: np.ndarray
    spread_slope: np.ndarray
    uncertainty: np.ndarray


class StoredNormative(TypedDict):
    weights: np.ndarray
    spread: np.ndarray
    spread_slope: np.ndarray
    uncertainty: np.ndarray
    widening: np.ndarray
    lacking: np.ndarray


class StoredScaling(TypedDict):
    box: np.ndarray
    centre: np.ndarray
    gain: np.ndarray
    levelled: np.ndarray
    limit: np.ndarray


class StoredReference(TypedDict):
    """The arrays of ``reference.npz``. Those of a ``StoredNormative`` follow them, without a prefix."""

    measures: np.ndarray
    coding: np.ndarray
    """A ``StoredCoding`` as JSON text."""
    scores: np.ndarray
    ages: np.ndarray
    allowances: np.ndarray
    """The name of each row of ``shifts`` and ``deviations``."""
    shifts: np.ndarray
    deviations: np.ndarray
