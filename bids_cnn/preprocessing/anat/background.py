"""The background of an MP2RAGE uniform image, which is noise over the whole range wherever there is no signal."""

import numpy as np
from scipy import ndimage

from bids_cnn.spatial.grids import Volume

_LEAST_CORNER_LEVEL = 0.25
_ROUGH = 0.45
_BACKGROUND_LEVEL = 0.01
"""Of the intensity range. Air and bone were scanned, and an exact 0 would mean that they were erased."""


def without_noisy_background(t1w: Volume) -> Volume:
    """A T1w image with its air and bone dark. An ordinary image is returned as it is."""
    data = t1w.data
    corners = data[np.ix_(*(np.r_[: max(size // 12, 1), -max(size // 12, 1) : 0] for size in data.shape))]
    low, high = np.percentile(data[::3, ::3, ::3], [0.5, 99.5])
    if np.median(corners) - low < _LEAST_CORNER_LEVEL * (high - low) or corners.std() < 0.1 * (high - low):
        return t1w
    # In tissue, a voxel is like its neighbours along most directions, even at an edge. In noise it is like none.
    steps = np.stack([np.abs(np.roll(data, shift, axis) - data) for axis in range(3) for shift in (-1, 1)])
    roughness = ndimage.uniform_filter(np.sort(steps, axis=0)[2], 3) / corners.std()
    noise = ndimage.binary_opening(roughness > _ROUGH)
    background = np.float32(_BACKGROUND_LEVEL * (high - low))
    cleaned = np.where(noise, background, np.maximum(data - np.float32(min(low, 0)), background))
    cleaned[ndimage.binary_opening(data == 0)] = 0  # A defacer's zeros, which a signed image would show as grey.
    return t1w.holding(cleaned)
