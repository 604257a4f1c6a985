"""The U-Net that outlines lowered and raised diffusivity in an MD or ADC map and, if there is one, its trace image.

PyTorch trains it and NumPy runs it. Arrays have the shape (..., x, y, z, channels).
"""

from bids_cnn.networks.layers import Array, EquivariantLayers, fold_symmetric, join_symmetric, unfold
from bids_cnn.spatial.grids import Grid

MD_GRID = Grid.regular((80, 96, 80), 2.0, (-79.0, -112.0, -75.0))
"""In the template's space, and symmetric about x = 0. A map is read on it after affine alignment alone."""
DIRECTIONS = ("lowered", "raised")
"""The classes after the first, which is everything else."""

_HIDDEN_CHANNELS = 16


def _scale_to_tissue(image: Array, valid_mask: Array, max_ratio: float) -> Array:
    """Divide an image by a mean that leaves out its brightest voxels, such as fluid in an ADC map."""
    selected = valid_mask
    for _ in range(3):
        mean = (image * selected).sum() / (selected.sum() + 1) + 1e-12
        selected = valid_mask * (image < max_ratio * mean)
    return image / mean


def encode_maps(diffusivity: Array, trace: Array, valid_mask: Array, layers: EquivariantLayers) -> Array:
    """Scale both maps by their own tissue values, which differ with the b-value, and fold them into the input.

    Args:
        diffusivity: (x, y, z) on ``MD_GRID``, in any unit.
        trace: (x, y, z), the mean diffusion-weighted image, or zeros if there is none.
        valid_mask: (x, y, z), the voxels of the brain that have a value.
        layers: The backend's layers.

    Returns:
        (x / 2, y / 2, z / 2, 24).
    """
    # The fourth root is close to a logarithm, and is written alike in NumPy and PyTorch.
    ratio = 12 * (_scale_to_tissue(diffusivity, valid_mask, 1.2).clip(0.2, 4.5) ** 0.25 - 1)
    brightness = 3 * (_scale_to_tissue(trace, valid_mask, 2.0).clip(0, 4) - 1) * (trace > 0)
    # The third input is 1 where both maps have a value, -1 where only the first has, and 0 elsewhere.
    availability = (trace > 0) * 2.0 - 1
    blocks = [fold_symmetric(image * valid_mask) for image in (ratio, brightness, availability)]
    return join_symmetric(blocks[0], join_symmetric(blocks[1], blocks[2], layers), layers)


def compute_logits(blocks: Array, priors: Array, layers: EquivariantLayers) -> Array:
    """Run the U-Net.

    Args:
        blocks: (..., x, y, z, 24), from ``encode_maps``.
        priors: (x, y, z, channels), from ``make_priors``.
        layers: The backend's layers.

    Returns:
        (..., x, y, z, 8, 3): for each voxel of a block, the logit of no change and those of ``DIRECTIONS``.
    """
    fine = layers.convolve("stem", blocks, 32) + layers.convolve("priors", priors, 32, size=1)
    fine = fine + layers.convolve("fine1", fine, 32)
    middle = layers.downsample("down1", fine, 64)
    middle = middle + layers.convolve("middle1", middle, 64)
    coarse = layers.downsample("down2", middle, 96)
    coarse = coarse + layers.convolve("coarse1", coarse, 96)
    coarse = coarse + layers.convolve("coarse2", coarse, 96)

    middle = middle + unfold(layers.expand("up1", coarse, 64))
    middle = middle + layers.convolve("contralateral", layers.flip(middle), 64, size=1)
    middle = middle + layers.convolve("middle2", middle, 64)
    fine = fine + unfold(layers.expand("up2", middle, 32))
    fine = fine + layers.convolve("fine2", fine, 32)
    hidden = layers.rectify(layers.expand("hidden", join_symmetric(blocks, fine, layers), _HIDDEN_CHANNELS))
    return layers.project("logits", hidden.reshape(*hidden.shape[:-1], 8, _HIDDEN_CHANNELS), 1 + len(DIRECTIONS))
