"""Remove the strong bias of an array coil from a T1w scan, given only its affine alignment.

The segmentation network and the tissue model cope with a moderate bias, but not with a scan that the scanner did not
normalise, whose cortex can be several times as bright as its centre.
"""

from functools import cache
from itertools import product

import numpy as np
from scipy import ndimage

from bids_cnn.spatial.filters import regrid, shrink, smooth
from bids_cnn.spatial.grids import Grid, Volume, move
from bids_cnn.spatial.interpolation import sample
from bids_cnn.spatial.template import template

MODERATE_GAIN_RATIO = 1.5
"""The gain's 98th percentile in the brain over its 2nd. Up to this, a scan is left as it is."""
STRONG_GAIN_RATIO = 1.8
"""From this on the whole bias is removed, and in between a part, so that similar scans are treated alike."""
_DEGREE = 3
_RESOLUTION_MM = 4.0
_GRID = Grid.regular((41, 49, 41), 5.0, (-100.0, -138.0, -90.0))
_MAX_EXTRAPOLATION_MM = 20.0
"""From the white matter. A coil's gain goes on rising through the cortex and the skull."""
_ITERATIONS = 8
_DARK_RESIDUAL = 0.12
_BRIGHT_RESIDUAL = 0.4
"""Of the log intensity. Larger residuals lose their weight. Sulci, ventricles and lesions are all darker than white
matter, so the fit follows the upper envelope."""


def _evaluate_polynomials(mask: np.ndarray) -> np.ndarray:
    """Return the monomials (n, terms) at the voxels of ``mask`` on ``_GRID``."""
    x, y, z = (_GRID.points()[:, mask] - [[0], [-18], [5]]) / 80
    powers = [power for power in product(range(_DEGREE + 1), repeat=3) if sum(power) <= _DEGREE]
    return np.column_stack([x**a * y**b * z**c for a, b, c in powers])


@cache
def _build_model() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the template's white matter on ``_GRID``, and there its log intensity (n,) and polynomials (n, terms)."""
    is_tissue = regrid(template("wm"), _GRID, 1.5).data > 0.6 * 255
    return is_tissue, np.log(regrid(template("t1"), _GRID, 1.5).data[is_tissue]), _evaluate_polynomials(is_tissue)


def estimate_log_gain(t1w: Volume, matrix: np.ndarray) -> tuple[Volume, float]:
    """Fit a polynomial to the log ratio of a scan to the template.

    Args:
        t1w: (x, y, z).
        matrix: (4, 4), from the template to the scan.

    Returns:
        The log gain in the template's world, with a median of 0 in the brain and continued beyond it; and the ratio of
        the gain's 98th percentile in the brain to its 2nd.
    """
    is_tissue, expected, design = _build_model()
    values = sample(shrink(t1w, _RESOLUTION_MM), move(matrix, _GRID.points()[:, is_tissue]))
    has_signal = values > 0.02 * np.percentile(values, 98)
    log_gain = np.zeros(_GRID.shape, np.float32)
    if has_signal.sum() < 40 * design.shape[1]:
        return Volume(log_gain, _GRID.affine), 1.0
    design = design[has_signal]
    log_ratios = np.log(values[has_signal]) - expected[has_signal]
    weights = np.ones(len(design))
    for _ in range(_ITERATIONS):
        weighted = design.T * weights
        coefficients = np.linalg.lstsq(weighted @ design, weighted @ log_ratios, rcond=1e-8)[0]
        fitted = design @ coefficients
        residuals = log_ratios - fitted
        weights = 1 / (1 + (residuals / np.where(residuals < 0, _DARK_RESIDUAL, _BRIGHT_RESIDUAL)) ** 2) ** 2

    is_fitted = is_tissue.copy()
    is_fitted[is_tissue] = has_signal
    low, median, high = np.percentile(fitted, [2, 50, 98])
    # A polynomial diverges far from where it was fitted, so the nearest evaluated value is used there.
    is_evaluated = ndimage.distance_transform_edt(~is_fitted, _GRID.spacing) <= _MAX_EXTRAPOLATION_MM
    log_gain[is_evaluated] = _evaluate_polynomials(is_evaluated) @ coefficients - median
    nearest = ndimage.distance_transform_edt(~is_evaluated, return_distances=False, return_indices=True)
    return smooth(Volume(log_gain[tuple(nearest)], _GRID.affine), 4.0), float(np.exp(high - low))


def remove_strong_bias(t1w: Volume, matrix: np.ndarray) -> Volume:
    """Divide a scan by its coil's gain if that is strong. ``matrix`` (4, 4) leads from the template to the scan."""
    log_gain, gain_ratio = estimate_log_gain(t1w, matrix)
    fraction = np.interp(gain_ratio, [MODERATE_GAIN_RATIO, STRONG_GAIN_RATIO], [0, 1])
    if not fraction:
        return t1w
    coarse = t1w.grid.with_spacing(_RESOLUTION_MM)
    coarse_log_gain = sample(log_gain, move(np.linalg.inv(matrix), coarse.points()), outside=None)
    corrected = regrid(Volume(np.exp(np.float32(-fraction) * coarse_log_gain), coarse.affine), t1w.grid)
    np.multiply(corrected.data, t1w.data, out=corrected.data)
    return corrected
