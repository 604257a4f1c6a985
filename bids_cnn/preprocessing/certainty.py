"""How much of each patch that it outlines a network is sure of."""

import numpy as np
from scipy import ndimage

from bids_cnn.spatial.grids import Grid


def sure_volumes(outlined: np.ndarray, sure: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Divide an outline into patches.

    Args:
        outlined: A mask (x, y, z).
        sure: The part of it of which the network is sure.
        grid: Gives the size of their voxels.

    Returns:
        The number (x, y, z) of each voxel's patch, or 0; and by that number, the sure volume in ml.
    """
    patches, count = ndimage.label(outlined)
    voxel_ml = grid.spacing.prod() / 1000
    return patches, np.bincount(patches[sure], minlength=count + 1) * voxel_ml
