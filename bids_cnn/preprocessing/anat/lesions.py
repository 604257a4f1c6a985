"""Which of the patches that the whole-brain network outlines count as unusual tissue."""

import numpy as np
from scipy import ndimage

from bids_cnn.networks.brain import BRAIN_GRID
from bids_cnn.networks.layers import fold
from bids_cnn.preprocessing.anat.structures import LESION, WHOLE
from bids_cnn.preprocessing.certainty import sure_volumes
from bids_cnn.spatial.grids import bounding_box

_VOXEL_ML = BRAIN_GRID.spacing.prod() / 1000
_SURE = 0.95
_LEAST_SURE_ML = 0.5
"""A patch counts only if the network is sure of this much of it."""
_LARGE_VENTRICLES_ML = 80
"""In the template's space, where young adults have about 25 ml."""
_LEAST_FLUID_IN_A_HORN = 0.35
_LARGEST_HORN = 0.15
"""As a share of the ventricles. The cavity of a large stroke is more."""
_CUT_MARGIN_VOXELS = 6
_MAX_LOGIT_NEAR_CUT = 2.0
"""Above the best other class. This is a probability of at most 0.88, which is below ``_SURE``."""


def suppress_erased_lesions(logits: np.ndarray, image: np.ndarray, brain_mask: np.ndarray) -> None:
    """Keep brain that defacing or cropping has erased from being taken for a cavity, by changing ``logits`` in place.

    A voxel without data is no lesion. One near a cut into the brain may belong to a lesion, but is no evidence of it.

    Args:
        logits: (x / 2, y / 2, z / 2, 8, classes + 1), from ``brain_logits``.
        image: (x, y, z), the scan on ``BRAIN_GRID``.
        brain_mask: (x, y, z), the template's brain.
    """
    # Isolated zeros are only dark fluid.
    erased_interior = ndimage.minimum_filter(image <= 0, 3)
    logits[..., LESION][fold(ndimage.maximum_filter(erased_interior, 3)[..., None])] = -np.inf
    cut = erased_interior & ndimage.minimum_filter(brain_mask, 5)
    if cut.any():
        near_cut = fold(ndimage.maximum_filter(cut, 2 * _CUT_MARGIN_VOXELS + 1)[..., None])
        max_logits = logits[near_cut, :LESION].max(axis=-1) + _MAX_LOGIT_NEAR_CUT
        logits[near_cut, LESION] = np.minimum(logits[near_cut, LESION], max_logits)


def _is_horn(patch: np.ndarray, ventricles: np.ndarray) -> bool:
    """Whether a patch is the ballooned end of a large ventricle, which the network can take for a cavity.

    Args:
        patch: A mask (x, y, z).
        ventricles: The mask of what would be ventricle if there were no lesions.
    """
    elsewhere = ventricles & ~patch
    if elsewhere.sum() * _VOXEL_ML < _LARGE_VENTRICLES_ML or patch.sum() > _LARGEST_HORN * elsewhere.sum():
        return False
    if ventricles[patch].mean() < _LEAST_FLUID_IN_A_HORN:
        return False
    return bool((ndimage.binary_dilation(patch & ventricles, iterations=2) & elsewhere).any())


def convincing_lesions(lesion: np.ndarray, ventricles: np.ndarray) -> np.ndarray:
    """Keep the patches of which the network is sure, unless they belong to the ventricles.

    Args:
        lesion: The share (x, y, z) of unusual tissue on ``BRAIN_GRID``, in bytes.
        ventricles: That of the ventricles, if there were no unusual tissue.

    Returns:
        The mask of those patches, with a margin of one voxel.
    """
    kept = np.zeros(lesion.shape, bool)
    sure = lesion > _SURE * WHOLE
    if not sure.any():
        return kept
    box = bounding_box((lesion > WHOLE / 2) | (ventricles > WHOLE / 2))
    patches, sure_ml = sure_volumes(lesion[box] > WHOLE / 2, sure[box], BRAIN_GRID)
    for number in np.flatnonzero(sure_ml >= _LEAST_SURE_ML):
        patch = patches == number
        if not _is_horn(patch, ventricles[box] > WHOLE / 2):
            kept[box] |= patch
    return ndimage.binary_dilation(kept)
