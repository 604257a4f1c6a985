"""The smoothness of a map, measured from its values, and the detection of a cohort in which it differs."""

from functools import cache

import numpy as np

MIN_GAP_RATIO = 1.12
"""Between the nearest members of two sets, for them to be separate sets and not the ends of one distribution."""
MIN_COMPARED_FWHM_MM = 4.25
"""Any lower FWHM counts as this. Below it, maps differ by noise and by cortical atrophy, and not by smoothing."""
MIN_VOXEL_COUNT = 300
_FWHM_VOXELS = np.geomspace(0.5, 20, 200)


@cache
def _tabulate_roughness() -> np.ndarray:
    """Return the roughness of white noise after Gaussian smoothing by each of ``_FWHM_VOXELS``."""
    correlation = {lag: 0.25 ** (lag / _FWHM_VOXELS) ** 2 for lag in (1, 2, 4)}
    near = 3 - 4 * correlation[1] + correlation[2]
    far = 3 - 4 * correlation[2] + correlation[4]
    return np.sqrt(near / far)


def estimate_fwhm(data: np.ndarray, mask: np.ndarray) -> float:
    """Estimate an image's smoothness as the FWHM of the Gaussian that makes white noise equally rough.

    Roughness is the mean absolute second difference at a lag of 1 voxel, over that at a lag of 2. It is independent of
    the image's scale, offset and linear trend. It is taken along the roughest axis, so thick slices are no smoothing.

    Args:
        data: (x, y, z), with isotropic voxels.
        mask: (x, y, z), the voxels that hold valid values.

    Returns:
        The FWHM in voxels; NaN if the image is constant, or ``mask`` is too small.
    """
    roughness = []
    for axis in range(3):
        values, valid = np.moveaxis(data, axis, 0), np.moveaxis(mask, axis, 0)
        centres = valid[:-4] & valid[1:-3] & valid[2:-2] & valid[3:-1] & valid[4:]
        near = np.abs(values[1:-3] + values[3:-1] - 2 * values[2:-2])[centres]
        far = np.abs(values[:-4] + values[4:] - 2 * values[2:-2])[centres]
        if far.size >= MIN_VOXEL_COUNT and far.any():
            roughness.append(near.sum() / far.sum())
    if not roughness:
        return np.nan
    return float(np.interp(max(roughness), _tabulate_roughness()[::-1], _FWHM_VOXELS[::-1]))


def find_smoother_maps(fwhm: np.ndarray, max_ratio: float) -> np.ndarray:
    """Divide a cohort at a gap in its smoothness, if it has one. Either side may be of any size.

    Args:
        fwhm: (maps,), in mm, with NaN where it is unknown.
        max_ratio: Between the medians of two sets of maps that are still comparable.

    Returns:
        An array (maps,), whether each lies above the widest gap that exceeds ``MIN_GAP_RATIO`` and whose two sides
        differ by more than ``max_ratio``. All are False if there is no such gap.
    """
    ordered = np.sort(fwhm[np.isfinite(fwhm)]).clip(MIN_COMPARED_FWHM_MM)
    gaps = ordered[1:] / ordered[:-1]
    for index in np.argsort(-gaps):
        if gaps[index] <= MIN_GAP_RATIO:
            break
        if np.median(ordered[index + 1 :]) > max_ratio * np.median(ordered[: index + 1]):
            return fwhm > ordered[index]
    return np.zeros(len(fwhm), bool)
