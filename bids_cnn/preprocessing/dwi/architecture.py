"""The U-Net that outlines unusual diffusivity, and what it sees. PyTorch trains it, and NumPy runs it."""

from functools import cache

import numpy as np

from bids_cnn.networks.diffusion import DIRECTIONS, MD_GRID
from bids_cnn.networks.layers import Array, Layers, fold, unfold
from bids_cnn.spatial.filters import regrid
from bids_cnn.spatial.template import template

_TISSUE_PERCENTILE = 35
"""Of a brain's MD. It lies in sound tissue, whatever fluid adds above it and a stroke below."""


@cache
def _priors() -> np.ndarray:
    """(x, y, z, 5) at 4 mm: the template's grey and white matter, the distance from the midline, and y and z."""
    blocks = MD_GRID.halved()
    channels = [regrid(template(name), blocks, 2).data / 255 for name in ("gm", "wm")]
    x, y, z = blocks.points() / 60
    return np.stack([*channels, np.abs(x), y, z], axis=-1)


def md_input(md: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """What the network sees. Values count only relative to the brain's own, which differ with the b-value.

    Args:
        md: (x, y, z) on ``MD_GRID``, in any unit.
        measured: (x, y, z), the voxels of the brain that have a value.

    Returns:
        (x / 2, y / 2, z / 2, 16): each block's eight log ratios, its measured share, its mirror image's mean and
        measured share, and the priors.
    """
    tissue = np.percentile(md[measured][::7], _TISSUE_PERCENTILE)
    ratios = np.clip(md / np.float32(tissue), 0.25, 4.5)
    voxels = fold((3 * np.log(ratios) * measured)[..., None])
    share = fold(measured[..., None]).mean(axis=-1, keepdims=True, dtype=np.float32)
    mirrored = voxels.mean(axis=-1, keepdims=True)[::-1]
    return np.concatenate([voxels, share, mirrored, share[::-1], _priors()], axis=-1, dtype=np.float32)


def md_unet(blocks: Array, layers: Layers) -> Array:
    """Outline lowered and raised diffusivity.

    Args:
        blocks: (..., x, y, z, 16), from ``md_input``.
        layers: The library's layers.

    Returns:
        (..., x, y, z, 24): the logits of usual tissue and then of the ``DIRECTIONS``, each for a block's eight voxels.
    """
    fine = layers.convolve("stem", blocks, 32)
    middle = layers.convolve("down1", fine, 48, stride=2)
    middle = middle + layers.convolve("middle1", middle, 48)
    coarse = layers.convolve("down2", middle, 64, stride=2)
    for name in ("coarse1", "coarse2"):
        coarse = coarse + layers.convolve(name, coarse, 64)

    middle = middle + unfold(layers.convolve("lift1", coarse, 8 * 48, size=1))
    middle = middle + layers.convolve("middle2", middle, 48)
    fine = fine + unfold(layers.convolve("lift2", middle, 8 * 32, size=1))
    last = layers.convolve("up", fine, 32)
    return layers.convolve("logits", layers.join([fine, last]), 8 * (1 + len(DIRECTIONS)), size=1)
