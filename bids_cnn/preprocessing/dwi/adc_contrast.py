"""Telling an ADC map from the other images of a diffusion scan, by ratios that do not depend on its unit.

A b = 0 image has bright fluid too, and any level can pass for an ADC in some unit. It differs in its T2 contrast:
iron darkens the pallidum, the cortex is brighter than white matter, and a short repetition time saturates the fluid.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from bids_cnn.bids.scan_types import NOT_USED
from bids_cnn.errors import DataError
from bids_cnn.preprocessing.contrast import Brightness, diffusion_type
from bids_cnn.spatial.filters import regrid
from bids_cnn.spatial.grids import GRID_3MM, Volume, move
from bids_cnn.spatial.interpolation import sample
from bids_cnn.spatial.regions import atlas_mask
from bids_cnn.spatial.template import template

_DARK_FLUID = 0.8  # Of white matter. An ADC map has 2 to 4, and about 1 if its alignment has failed.
_MIN_FLUID_PEAK = 2.5
_MAX_GREY = 1.25
_MIN_PALLIDUM = 0.7
_GREY_WITH_DARK_PALLIDUM = 1.1
_PUTAMEN_WITH_DARK_PALLIDUM = 0.85
_MAX_INFARCT_RATIO = 0.7
_MIN_POINT_COUNT = 20


class TissueRatios(NamedTuple):
    """The contrast of one hemisphere, by quantiles that change little where atrophy mixes fluid into tissue."""

    fluid_peak: float
    """The 90th percentile of fluid over the median of white matter."""
    grey: float
    """The lower quartile of grey matter over that of white matter."""
    pallidum: float
    """The median of the pallidum over that of white matter, divided by ``grey``; NaN if it is not in view."""
    putamen: float
    """The same for the putamen."""


@cache
def _get_tissue_points() -> dict[str, np.ndarray]:
    """Return template points (3, n) in each tissue."""
    white, grey = (regrid(template(name), GRID_3MM, 1.5).data / 255 for name in ("wm", "gm"))
    interior = regrid(template("brain"), GRID_3MM, 4).data > 0.95
    masks = {"white": white > 0.85, "grey": grey > 0.7, "fluid": white + grey < 0.35}
    masks |= {nucleus: atlas_mask(nucleus, GRID_3MM) for nucleus in ("pallidum", "putamen")}
    points = GRID_3MM.points()
    return {name: points[:, mask & interior] for name, mask in masks.items()}


def _sample_hemisphere(image: Volume, matrix: np.ndarray, x_sign: int) -> dict[str, np.ndarray]:
    """Return the positive values of each tissue where the template's x has ``x_sign``; one NaN if there are too few."""
    tissues = {}
    for name, points in _get_tissue_points().items():
        values = sample(image, move(matrix, points[:, x_sign * points[0] >= 0]))
        values = values[values > 0]
        tissues[name] = values if len(values) >= _MIN_POINT_COUNT else np.array([np.nan])
    return tissues


def _measure_heterogeneity(values: np.ndarray) -> float:
    """Return the 70th percentile of white matter ``values`` over the 10th; large ventricles fill the higher ones."""
    low, high = np.quantile(values, [0.1, 0.7])
    return float(np.nan_to_num(high / low, nan=np.inf))


def measure_tissue_ratios(image: Volume, matrix: np.ndarray) -> TissueRatios:
    """Measure the contrast of the hemisphere whose white matter is more uniform, which a large lesion has spared.

    Args:
        image: (x, y, z).
        matrix: The affine (4, 4) from the template to it.
    """
    hemispheres = [_sample_hemisphere(image, matrix, x_sign) for x_sign in (-1, 1)]
    tissues, other = sorted(hemispheres, key=lambda hemisphere: _measure_heterogeneity(hemisphere["white"]))
    # An infarct of a whole hemisphere is uniform too.
    if np.median(tissues["white"]) < _MAX_INFARCT_RATIO * np.median(other["white"]):
        tissues = other
    white = np.median(tissues["white"])
    grey = np.quantile(tissues["grey"], 0.25) / np.quantile(tissues["white"], 0.25)
    pallidum, putamen = (float(np.median(tissues[name]) / white / grey) for name in ("pallidum", "putamen"))
    return TissueRatios(float(np.quantile(tissues["fluid"], 0.9) / white), float(grey), pallidum, putamen)


def find_t2_contrast(ratios: TissueRatios) -> str:
    """Return the evidence that an image with bright fluid is T2-weighted, or an empty string for an ADC map."""
    if ratios.fluid_peak < _MIN_FLUID_PEAK:
        return f"fluid is only {ratios.fluid_peak:.1f} times as bright as white matter"
    if ratios.grey > _MAX_GREY:
        return f"grey matter is {ratios.grey:.1f} times as bright as white matter"
    # Infarcts of both pallida are dark in an ADC map too, so the cortex or the putamen must confirm it.
    is_confirmed = ratios.grey > _GREY_WITH_DARK_PALLIDUM or ratios.putamen < _PUTAMEN_WITH_DARK_PALLIDUM
    if ratios.pallidum < _MIN_PALLIDUM and is_confirmed:
        return f"the pallidum is only {ratios.pallidum:.1f} times as bright as the cortex"
    return ""


def require_adc_contrast(image: Volume, matrix: np.ndarray, brightness: Brightness) -> None:
    """Raise a ``DataError`` unless an image has the contrast of an ADC map.

    Args:
        image: (x, y, z), without the noise around the head.
        matrix: The affine (4, 4) from the template to it.
        brightness: From ``measure_brightness``.
    """
    if brightness.fluid < _DARK_FLUID:
        apparent = diffusion_type(brightness)
        raise DataError(f"it has dark fluid, so it is no ADC map, and looks like {NOT_USED[apparent]}")
    evidence = find_t2_contrast(measure_tissue_ratios(image, matrix))
    if evidence:
        raise DataError(f"it lacks the contrast of an ADC map ({evidence}), and looks like {NOT_USED['T2w']}")
