"""Whether two images show the same head in the same shape, by which a correction or a merge proves itself."""

import numpy as np
from scipy import ndimage

from bids_cnn.spatial.filters import smooth
from bids_cnn.spatial.grids import Volume, bounding_box

LEAST_AGREEMENT = 0.92
"""Two b = 0 images of one head reach 0.95 to 0.99. A field along the wrong axis leaves 0.88, and another head 0.8."""
LEAST_AGREEMENT_TO_MERGE = 0.85
"""Lower, because no field has been fitted to the pair. Opposite phase encodings reach about 0.7."""
LEAST_EDGE_MATCH = 0.58
"""Sound scans reach 0.68 to 0.80, and a b = 0 image with the opposite phase encoding 0.53."""
LEAST_OVERLAP = 0.9
"""The share of the head that a second image must show."""

_NOISE_SIGMA_MM = 1.5
_SHADING_SIGMA_MM = 6.0
_WINDOW_SIGMA_MM = 10.0


def _detail(image: Volume) -> np.ndarray:
    """The anatomy without noise and shading. The square root keeps bright fluid from outweighing the tissue."""
    denoised = smooth(image, _NOISE_SIGMA_MM)
    compressed = image.holding(np.sqrt(np.maximum(denoised.data, 0)))
    return compressed.data - smooth(compressed, _SHADING_SIGMA_MM).data


def agreement(first: Volume, second: Volume, mask: np.ndarray) -> float:
    """The mean local correlation of the detail in two images. Gain and shading do not change it.

    Args:
        first: An image (x, y, z).
        second: Another on the same grid.
        mask: The voxels (x, y, z) to compare.

    Returns:
        A correlation from -1 to 1. It is 0 if either image is blank, or the mask is empty.
    """
    if not mask.any():
        return 0.0
    one = _detail(first) * mask
    other = _detail(second) * mask
    products = first.holding(np.stack([one * other, one * one, other * other]))
    sums = smooth(products, _WINDOW_SIGMA_MM).data[:, mask].astype(np.float64)
    spread = np.sqrt(sums[1] * sums[2])
    return float(np.mean(sums[0] / np.maximum(spread, 1e-30)))


def _log_slopes(image: Volume, mask: np.ndarray) -> np.ndarray:
    """(3, voxels): the gradient of an image's logarithm in a mask."""
    denoised = smooth(image, _NOISE_SIGMA_MM).data
    floor = np.float32(1e-3) * denoised.max() + np.float32(1e-20)
    slopes = np.gradient(np.log(np.maximum(denoised, floor)), *image.grid.spacing.tolist())
    return np.stack([slope[mask] for slope in slopes])


def edge_match(first: Volume, second: Volume, mask: np.ndarray) -> float:
    """How well the edges of two images run alike, whichever side of each is the brighter.

    So it can compare a b = 0 image with a weighted one.

    Args:
        first: An image (x, y, z).
        second: Another on the same grid.
        mask: The voxels (x, y, z) in which both have values. Its own edge is left out.

    Returns:
        The mean squared cosine between their gradients, weighted by the gradients' sizes. It is 1 for the same
        edges, and about 1/3 for unrelated ones.
    """
    box = bounding_box(mask)
    inner = ndimage.binary_erosion(mask[box], iterations=2)
    one = _log_slopes(first.cropped(box), inner)
    other = _log_slopes(second.cropped(box), inner)
    sizes = np.linalg.norm(one, axis=0) * np.linalg.norm(other, axis=0) + 1e-12
    cosines = (one * other).sum(axis=0) / sizes
    return float((sizes * cosines**2).sum() / max(sizes.sum(), 1e-12))
