"""Telling what a 3D image is from its tissues' brightness."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bids_cnn.bids.images import read_header
from bids_cnn.bids.units import adc_factor
from bids_cnn.errors import DataError
from bids_cnn.preprocessing.anat.background import without_noisy_background
from bids_cnn.preprocessing.anat.loading import MAX_ECHO_COUNT, read_t1w, restore_zero_level
from bids_cnn.preprocessing.dwi.adc import without_noise
from bids_cnn.spatial.filters import regrid, shrink
from bids_cnn.spatial.grids import GRID_3MM, Volume, move
from bids_cnn.spatial.interpolation import sample
from bids_cnn.spatial.registration import find_affine
from bids_cnn.spatial.template import template

_FINEST_DIFFUSION_MM = 1.7
"""Diffusion scans have thicker slices than this."""


class Brightness(NamedTuple):
    """The medians of an image where the template has each tissue."""

    white: float
    """In the image's unit. The others are relative to it."""
    grey: float
    fluid: float
    spread: float
    """The interquartile range of the white matter."""


@cache
def _tissue_points() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points (3, n) well inside the template's brain: in white matter, in grey matter and in fluid."""
    white = regrid(template("wm"), GRID_3MM, 1.5).data / 255
    grey = regrid(template("gm"), GRID_3MM, 1.5).data / 255
    deep = regrid(template("brain"), GRID_3MM, 4).data > 0.95
    points = GRID_3MM.points()
    return points[:, deep & (white > 0.85)], points[:, deep & (grey > 0.7)], points[:, deep & (white + grey < 0.35)]


def measure_brightness(image: Volume, matrix: np.ndarray) -> Brightness:
    """Measure the tissues of an ``image`` (x, y, z), given the affine ``matrix`` (4, 4) from the template to it."""
    tissues = []
    for points in _tissue_points():
        values = sample(image, move(matrix, points))
        if np.count_nonzero(values > 0) < 20:
            raise DataError("no brain was found in the image; check that it shows a head")
        tissues.append(values[values > 0])
    white, grey, fluid = (float(np.median(values)) for values in tissues)
    spread = float(np.ptp(np.percentile(tissues[0], [25, 75])))
    return Brightness(white, grey / white, fluid / white, spread / white)


def diffusion_type(brightness: Brightness) -> str:
    """Which of the images that come from a diffusion scan has this ``brightness``.

    Returns:
        ``ADC``, ``FA``, ``eADC``, ``trace``, or ``T2w`` for any other image with bright fluid.
    """
    if brightness.fluid > 1.15:
        is_even = brightness.grey < 1.3 and brightness.spread < 0.2
        if is_even and brightness.fluid > 2 and adc_factor(brightness.white):
            return "ADC"
        return "T2w"
    if brightness.grey < 0.55 and brightness.spread > 0.25:
        return "FA"
    if brightness.white < 1:
        return "eADC"
    return "trace"


def _is_t1w(brightness: Brightness) -> bool:
    return brightness.fluid < brightness.grey < 0.96 and diffusion_type(brightness) != "FA"


def _may_be_trace(brightness: Brightness) -> bool:
    """At a high b-value, a trace image's grey matter is a little darker than white, and its fluid nearly black."""
    return brightness.grey > 0.73 and brightness.fluid < 0.45 * brightness.grey


def apparent_type(image: Volume) -> str:
    """What an ``image`` (x, y, z) of a head looks like: ``T1w``, or one of the results of ``diffusion_type``."""
    coarse = shrink(restore_zero_level(without_noisy_background(image)), 3)
    as_t1w = measure_brightness(coarse, find_affine(coarse, "t1"))
    if _is_t1w(as_t1w) and image.grid.spacing.max() < _FINEST_DIFFUSION_MM:
        return "T1w"

    # The T1w template can settle in a wrong pose on bright fluid, so the other one decides whether there is any.
    head = without_noise(restore_zero_level(image))
    found = diffusion_type(measure_brightness(head, find_affine(head, "t2")))
    if found not in ("ADC", "T2w") and _is_t1w(as_t1w) and not _may_be_trace(as_t1w):
        return "T1w"
    return found


def is_multi_echo_t1w(path: Path, declared_type: str | None) -> bool:
    """Return whether a 4D file without gradient tables holds the echoes of a T1w scan.

    Args:
        path: The file.
        declared_type: What the user, the sidecar or the file's name says that it is, if anything.
    """
    if read_header(path)[1] > MAX_ECHO_COUNT:
        return False
    if declared_type:
        return declared_type == "T1w"
    try:
        return apparent_type(read_t1w(path)) == "T1w"
    except DataError:  # Its volumes are no echoes, or show no head.
        return False
