"""Detect slices that are missing from a volume, by the jump that they leave between their neighbours."""

import numpy as np
from scipy import ndimage

from bids_cnn.spatial.coverage import QC
from bids_cnn.spatial.grids import Volume, bounding_box

MAX_DISCONTINUITY = 0.3
"""The largest in 244 complete real scans is 0.26, in one that was resampled to 2 mm."""
_NEIGHBOUR_COUNT = 3
"""On each side. Interleaved or upsampled slices have jumps too, but those recur within this distance."""
_TILE_COUNT = 4
"""Along each axis of a slice. A gap shows in every tile, and an anatomical edge only in some."""
_MIN_TILE_AREA_MM2 = 300
_MIN_VALID_TILES = 6
_SAMPLE_SPACING_MM = 2.0
_DETAIL_SIGMAS_MM = (2.0, 10.0)
"""The band in which slices are compared. Finer detail differs as much between adjacent slices as across a gap."""
_AXIS_NAMES = ("sagittal", "coronal", "axial")


def _compute_distances(detail: np.ndarray, is_valid: np.ndarray, lag: int, min_pixel_count: float) -> np.ndarray:
    """Return sqrt(1 - r) (slices - lag, tiles), where r correlates slices that are ``lag`` apart; NaN without data.

    It grows nearly in proportion to the slices' separation, and does not depend on their gain.
    """
    is_shared = is_valid[lag:] & is_valid[:-lag]
    below, above = detail[:-lag] * is_shared, detail[lag:] * is_shared
    sums = np.stack([below * above, below**2, above**2, is_shared])
    for tiled_axis in (2, 3):
        starts = np.unique(np.arange(_TILE_COUNT) * sums.shape[tiled_axis] // _TILE_COUNT)
        sums = np.add.reduceat(sums, starts, axis=tiled_axis)
    products, below_squares, above_squares, counts = sums.reshape(4, len(is_shared), sums.shape[2] * sums.shape[3])
    norms = np.sqrt(below_squares * above_squares)
    is_measured = (counts >= min_pixel_count) & (norms > 0)
    return np.sqrt(np.maximum(1 - products / np.where(is_measured, norms, np.nan), 0))


def measure_discontinuity(image: Volume, brain: np.ndarray, axis: int) -> float:
    """Return how much more the slices differ across their largest jump along ``axis`` than they do nearby.

    Args:
        image: (x, y, z).
        brain: The mask (x, y, z) within which slices are compared. It is not empty.
        axis: The index of the axis.

    Returns:
        The excess distance of the adjacent pair, plus half that of the pairs of next-but-one slices that span the jump,
        as a mean over the tiles minus its standard error. The second term is low at the midline, where slices on
        either side are alike.
    """
    strides = np.maximum(np.round(_SAMPLE_SPACING_MM / image.grid.spacing), 1).astype(int)
    strides[axis] = 1
    pixel_sizes = np.delete(image.grid.spacing * strides, axis)
    box = tuple(slice(span.start, span.stop, step) for span, step in zip(bounding_box(brain), strides, strict=True))
    data = np.moveaxis(image.data[box], axis, 0)
    is_valid = np.moveaxis(brain[box], axis, 0) & (data > 0)
    data = data / (data.max() or 1)
    fine, coarse = (ndimage.gaussian_filter(data, (0, *(mm / pixel_sizes)), truncate=2) for mm in _DETAIL_SIGMAS_MM)
    min_pixel_count = _MIN_TILE_AREA_MM2 / pixel_sizes.prod()
    adjacent, alternate = (_compute_distances(fine - coarse, is_valid, lag, min_pixel_count) for lag in (1, 2))

    largest = 0.0
    for index in range(_NEIGHBOUR_COUNT, len(adjacent) - _NEIGHBOUR_COUNT):
        neighbours = np.delete(adjacent[index - _NEIGHBOUR_COUNT : index + _NEIGHBOUR_COUNT + 1], _NEIGHBOUR_COUNT, 0)
        spanning = alternate[index - 1 : index + 1].mean(axis=0)
        beside = alternate[index + np.array([-3, -2, 1, 2])].mean(axis=0)
        excesses = adjacent[index] - neighbours + (spanning - beside) / 2
        excesses = excesses[:, np.isfinite(excesses).all(axis=0)]
        if excesses.shape[1] >= _MIN_VALID_TILES:
            smallest = excesses[excesses.mean(axis=1).argmin()]
            largest = max(largest, float(smallest.mean() - smallest.std() / np.sqrt(smallest.size)))
    return largest


def assess_continuity(image: Volume, brain: np.ndarray) -> QC:
    """Check an ``image`` (x, y, z) for missing slices along each axis, within the mask ``brain`` on its grid."""
    if not brain.any():
        return QC()
    discontinuity, axis = max((measure_discontinuity(image, brain, axis), axis) for axis in range(3))
    measures = {"slice_discontinuity": discontinuity}
    if discontinuity <= MAX_DISCONTINUITY:
        return QC(measures)
    failure = (
        f"has a discontinuity between two adjacent {_AXIS_NAMES[axis]} slices ({discontinuity:.2f}, over "
        f"{MAX_DISCONTINUITY}), so slices are missing or out of order; export the whole series and convert it again"
    )
    return QC(measures, (failure,))
