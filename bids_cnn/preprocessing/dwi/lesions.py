"""Outlining lowered and raised diffusivity in one MD map, with the shipped network."""

from pathlib import Path

import numpy as np
from scipy import ndimage, special

from bids_cnn.networks.diffusion import DIRECTIONS, MD_GRID
from bids_cnn.networks.inference import shipped_layers
from bids_cnn.networks.layers import unfold
from bids_cnn.preprocessing.certainty import sure_volumes
from bids_cnn.preprocessing.dwi.architecture import md_input, md_unet
from bids_cnn.spatial.filters import shrink
from bids_cnn.spatial.grids import Volume, move
from bids_cnn.spatial.interpolation import sample

WEIGHTS = Path(__file__).with_name("data") / "diffusivity.npz"
LEAST_SURE_ML = {"lowered": 0.25, "raised": 1.0}
"""A map has findings in a direction only if the network is sure of this much of one patch."""

_SURE = 0.9
_LEAST_FURTHER_ML = 0.15
"""Once one patch convinces, others count from this sure volume on, since infarcts often come in showers."""
_LEAST_MD = 0.02e-3
"""In mm²/s. Scanners write 0 where they have no value."""


def lesion_probabilities(md: Volume, matrix: np.ndarray) -> np.ndarray:
    """Run the network.

    Args:
        md: (x, y, z) in mm²/s, and 0 outside the brain.
        matrix: (4, 4), the affine from the template to the scan. No warp is used, since a lesion would bend it.

    Returns:
        (directions, x, y, z) on ``MD_GRID``.
    """
    has_value = md.data > _LEAST_MD
    both = md.holding(np.stack([md.data * has_value, has_value]))
    if md.grid.spacing.min() < 1.5:
        both = shrink(both, 1.8)
    # Divided by the weights, so that the zeros around the brain do not darken its edge.
    sums, weights = sample(both, move(matrix, MD_GRID.points()))
    measured = weights > 0.5
    if not measured.any():
        return np.zeros((len(DIRECTIONS), *MD_GRID.shape), np.float32)
    logits = md_unet(md_input(sums / np.maximum(weights, 0.5), measured), shipped_layers(WEIGHTS))
    shares = special.softmax(logits.reshape(*logits.shape[:3], -1, 8), axis=-2)
    return np.stack([unfold(shares[..., number, :])[..., 0] * measured for number in range(1, shares.shape[-2])])


def _on_scan(probability: Volume, brain: Volume) -> np.ndarray:
    """The outline on the scan's grid, without the crumbs that its thicker slices cut off."""
    mask = np.zeros(brain.data.shape, bool)
    mask[brain.data] = sample(probability, brain.mask_points()) > 0.5
    patches, _ = ndimage.label(mask, np.ones((3, 3, 3)))
    sizes_ml = np.bincount(patches.ravel()) * brain.grid.spacing.prod() / 1000
    return mask & (sizes_ml >= _LEAST_FURTHER_ML)[patches]


def outline_lesions(md: Volume, matrix: np.ndarray) -> np.ndarray:
    """Outline what is unusual in an MD map.

    Args:
        md: (x, y, z) in mm²/s, and 0 outside the brain.
        matrix: (4, 4), the affine from the template to the scan.

    Returns:
        (x, y, z) on the map's grid: 0, or 1 more than the position of the change in ``DIRECTIONS``.
    """
    labels = np.zeros(md.data.shape, np.uint8)
    for number, probability in enumerate(lesion_probabilities(md, matrix)):
        patches, sure_ml = sure_volumes(probability > 0.5, probability > _SURE, MD_GRID)
        if sure_ml.max() < LEAST_SURE_ML[DIRECTIONS[number]]:
            continue
        kept = ndimage.binary_dilation((sure_ml >= _LEAST_FURTHER_ML)[patches])
        outline = _on_scan(Volume(probability * kept, matrix @ MD_GRID.affine), md.holding(md.data > 0))
        labels[outline] = number + 1
    return labels
