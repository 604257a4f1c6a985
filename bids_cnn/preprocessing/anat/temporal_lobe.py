"""Segmenting each hemisphere's medial temporal lobe with the shipped hippocampus network."""

import numpy as np
from scipy import special

from bids_cnn.networks.inference import shipped_layers
from bids_cnn.preprocessing.anat.architectures import WEIGHTS, hippocampus_unet
from bids_cnn.spatial.filters import shrink
from bids_cnn.spatial.grids import Grid, Volume, move
from bids_cnn.spatial.interpolation import sample

STRUCTURES = ("background", "hippocampus", "amygdala", "fusiform", "parahippocampal", "damage")
"""The last is where a hippocampus should be, and a cavity or a lesion is."""
LEFT_BOX = Grid.regular((40, 48, 40), 1.25, (-52.0, -49.0, -40.0))
HEMISPHERES = (LEFT_BOX, Grid(LEFT_BOX.shape, np.diag([-1.0, 1, 1, 1]) @ LEFT_BOX.affine))
"""In the template's space, left and then right. The right one is mirrored, so that both look alike."""
_SHARPEST_MM = 1.0
"""Finer scans are averaged to this."""


def standardise(box: np.ndarray) -> np.ndarray:
    """A T1w box with white matter near 1 and air at -1, whatever the scanner's units."""
    return np.clip(2 * box / np.float32(max(np.percentile(box, 88), 1e-6)) - 1, -1, 2).astype(np.float32)


def segment_hemispheres(t1w: Volume, matrix: np.ndarray) -> np.ndarray:
    """The probabilities (sides, structures, x, y, z) on ``HEMISPHERES``.

    Args:
        t1w: A bias-corrected scan.
        matrix: (4, 4), the affine from the template to the scan. No warp is used, so shape and size are the person's.
    """
    source = shrink(t1w, _SHARPEST_MM)
    layers = shipped_layers(WEIGHTS / "hippocampus.npz")
    logits = []
    for grid in HEMISPHERES:
        box = standardise(sample(source, move(matrix, grid.points()), cubic=True))
        logits.append(hippocampus_unet(box[..., None], layers, len(STRUCTURES)))
    return np.moveaxis(special.softmax(logits, axis=-1), -1, 1)
