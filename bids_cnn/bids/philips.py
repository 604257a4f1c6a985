"""The intensity scaling of Philips ADC maps.

A stored value SV has the display value ``DV = SV * RescaleSlope + RescaleIntercept``, which is the ADC times a power
of ten, and the floating-point value ``FP = DV / (RescaleSlope * ScaleSlope)``, whose unit is arbitrary. dcm2niix writes
FP by default. Before v1.0.20210317 it could write real-world values and still set
``UsePhilipsFloatNotDisplayScaling``, so the representation is identified by the image's quantisation step.
"""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np

from bids_cnn.bids.images import read_volume
from bids_cnn.spatial.grids import Volume

SCALING_KEYS = ("PhilipsRescaleSlope", "PhilipsRescaleIntercept", "PhilipsScaleSlope", "PhilipsRWVSlope")
"""The sidecar keys that dcm2niix writes the scaling under."""

_PHILIPS_VALUES = "Philips display values"
_STEP_TOLERANCE = 0.005
_MAX_SCANNER_LEVELS = 2**14
"""Scanners store 12 bits. A tool that chooses its own ``scl_slope`` fills all 16."""


class DisplayValues(NamedTuple):
    """An ADC map whose unit is a power of ten, unless it has ``candidate_factors``."""

    image: Volume
    description: str = "values"
    candidate_factors: tuple[float, ...] = ()
    """If the representation is unknown, the factors of which one may give display values."""


def get_philips_scaling(metadata: Mapping[str, Any]) -> dict[str, float]:
    """Return the finite, non-zero numbers that a sidecar's ``metadata`` has under ``SCALING_KEYS``."""
    numbers = {key: float(metadata[key]) for key in SCALING_KEYS if isinstance(metadata.get(key), int | float)}
    return {key: number for key, number in numbers.items() if number and math.isfinite(number)}


def _measure_quantisation_step(values: np.ndarray) -> float:
    """Return the step between ``values``, which survives applying ``scl_slope`` and saving as floats."""
    levels = np.unique(values).astype(np.float64)
    if not 1 < len(levels) <= _MAX_SCANNER_LEVELS:
        return math.nan
    gaps = np.diff(levels)
    # The mean of the single steps cancels the rounding of a tool that has quantised the values again.
    return float(gaps[gaps < 1.5 * np.median(gaps)].mean())


def _is_same_step(step: float, expected: float) -> bool:
    return math.isclose(step, expected, rel_tol=_STEP_TOLERANCE)


def _is_arbitrary_scanner_slope(slope: float, values: np.ndarray) -> bool:
    """Return whether ``slope`` scales a scanner's integers to ``values`` by something other than a power of ten."""
    is_decimal = _is_same_step(abs(slope), 10.0 ** round(math.log10(abs(slope))))
    return not is_decimal and bool(np.ptp(values) / abs(slope) < _MAX_SCANNER_LEVELS)


def read_display_values(path: Path, scaling: Mapping[str, float]) -> DisplayValues:
    """Read an ADC map of any manufacturer, and undo Philips's floating-point scaling.

    Args:
        path: The NIfTI file.
        scaling: From ``get_philips_scaling``; empty if the sidecar has none.
    """
    image = read_volume(path)
    header_slope = float(nib.Nifti1Image.from_filename(path).dataobj.slope)  # type: ignore[attr-defined]
    if "PhilipsRescaleSlope" not in scaling:
        if _is_arbitrary_scanner_slope(header_slope, image.data):
            return DisplayValues(image, candidate_factors=(1.0,))
        return DisplayValues(image)

    rescale_slope = scaling["PhilipsRescaleSlope"]
    scale_slope = scaling.get("PhilipsScaleSlope", 1 / rescale_slope)
    real_world_slope = scaling.get("PhilipsRWVSlope", rescale_slope)
    float_to_display = rescale_slope * scale_slope
    steps = [_measure_quantisation_step(image.data)]
    if header_slope != 1:
        steps.insert(0, header_slope)
    factor_by_step = {1 / scale_slope: float_to_display, real_world_slope: 1.0, rescale_slope: 1.0}
    for step in steps:
        nearest = min(factor_by_step, key=lambda expected: abs(step / expected - 1))
        if _is_same_step(step, nearest):
            return DisplayValues(image.holding(image.data * np.float32(factor_by_step[nearest])), _PHILIPS_VALUES)
    if _is_same_step(steps[-1], 1):
        intercept = scaling.get("PhilipsRescaleIntercept", 0.0)
        values = image.data * np.float32(rescale_slope) + np.float32(intercept)
        return DisplayValues(image.holding(values), _PHILIPS_VALUES)
    return DisplayValues(image, candidate_factors=(1.0, float_to_display))
