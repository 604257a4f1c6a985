"""The multiple of a susceptibility field that gives a b = 0 image the anatomy of the template.

A pair of images determines only the difference of their distortions. If one was corrected by another tool, the pair
still agrees after correction, and both end up with half of the distortion. The template is an independent reference.
"""

from functools import cache

import numpy as np

from bids_cnn.preprocessing.dwi.distortion import displacement
from bids_cnn.spatial.affine import AFFINE, align, scatter
from bids_cnn.spatial.filters import filter_band, regrid, shrink
from bids_cnn.spatial.grids import GRID_3MM, Volume
from bids_cnn.spatial.interpolation import sample
from bids_cnn.spatial.registration import find_affine
from bids_cnn.spatial.speed import with_one_thread
from bids_cnn.spatial.template import distance_from_brain, template

_TRIAL_SCALES = (0.0, 1.0, 2.0)
_SCALE_RANGE = (-1.0, 3.0)
_RESOLUTION_MM = 4.0
_HIGH_PASS_SIGMA_MM = 6.0
_FIELD_SIGMA_MM = 1.5
_BRAIN_MARGIN_MM = 4.0
_POINT_COUNT = 25_000


def _band_pass(image: Volume) -> Volume:
    """Remove the noise and the bias field of an ``image`` (..., x, y, z)."""
    return filter_band(image, _RESOLUTION_MM, _HIGH_PASS_SIGMA_MM)


def _clip_fluid(image: Volume) -> Volume:
    """Clip the brightest 2% of the foreground, which would dominate a least-squares fit."""
    ceiling = np.percentile(image.data[image.data > image.data.mean()], 98)
    return image.holding(np.clip(image.data, 0, np.float32(ceiling)))


@cache
def _sample_template() -> tuple[np.ndarray, np.ndarray]:
    """Return points (3, n) in the brain, and the band-passed T2 template (2, n) there, with and without its skull."""
    grid = GRID_3MM.with_spacing(2.0)
    head = regrid(template("t2"), grid, 0.7)
    distance = regrid(distance_from_brain(), grid).data
    points = scatter(head.holding(distance <= _BRAIN_MARGIN_MM), _POINT_COUNT)
    variants = head.holding(np.stack([head.data, head.data * regrid(template("brain"), grid, 0.7).data]))
    return points, sample(_band_pass(variants), points)


@with_one_thread
def estimate_field_scale(image: Volume, field: Volume, encoding: np.ndarray) -> float:
    """Estimate the multiple of ``field`` whose correction best matches ``image`` to the template, up to an affine.

    Args:
        image: The scan's b = 0 image (x, y, z).
        field: The displacement in mm, from ``estimate_field``.
        encoding: The image's phase-encoding direction, as a unit vector (3,) in the world.

    Returns:
        About 1 for two raw images, 0 if ``image`` is corrected already, and 2 if the reverse image is.
    """
    coarse = _clip_fluid(shrink(image, 3))
    field = regrid(field, coarse.grid, _FIELD_SIGMA_MM)
    # A constant displacement is a translation, which would only move the head away from the initial affine.
    displacement_mm = field.data - np.median(field.data[coarse.data > coarse.data.mean()])
    offsets = displacement(field.holding(displacement_mm), encoding).data
    grid_points = coarse.grid.points()
    # Only the geometry is varied, because some tools correct it without modulating the intensity.
    trials = [coarse.holding(sample(coarse, grid_points + scale * offsets, outside=None)) for scale in _TRIAL_SCALES]

    matrix = find_affine(trials[1], "t2")
    points, references = _sample_template()
    explained = [align(_band_pass(trial), points, references, matrix, AFFINE, 6).explained for trial in trials]
    curvature, slope, _ = np.polyfit(_TRIAL_SCALES, explained, 2)
    if curvature >= 0:
        return _TRIAL_SCALES[int(np.argmax(explained))]
    return float(np.clip(-slope / (2 * curvature), *_SCALE_RANGE))
