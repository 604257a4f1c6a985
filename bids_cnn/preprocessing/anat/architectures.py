"""The two U-Nets, written once for the libraries that train them and for NumPy, which runs them.

Arrays have the shape (..., x, y, z, channels).
"""

from pathlib import Path

from bids_cnn.networks.layers import Array, Layers, fold, unfold
from bids_cnn.preprocessing.anat.structures import CLASSES

WEIGHTS = Path(__file__).with_name("data")


def hippocampus_unet(image: Array, layers: Layers, classes: int) -> Array:
    """Logits (..., x, y, z, classes) of one hemisphere's medial temporal lobe, from its image (..., x, y, z, 1)."""
    fine = layers.convolve("fine", image, 16)
    middle = layers.convolve("down1", fine, 32, stride=2)
    middle = layers.convolve("middle", middle, 32)
    coarse = layers.convolve("down2", middle, 64, stride=2)
    for name in ("coarse1", "coarse2", "coarse3"):
        coarse = coarse + layers.convolve(name, coarse, 64)

    lifted = layers.convolve("lift1", coarse, 32, size=1)
    middle = layers.convolve("up1", middle + layers.repeat(lifted), 32)
    lifted = layers.convolve("lift2", middle, 16, size=1)
    fine = layers.convolve("up2", fine + layers.repeat(lifted), 16)
    return layers.convolve("logits", fine, classes, size=1)


def standardise_head(image: Array, brain: Array, near: Array) -> Array:
    """A T1w image (x, y, z) in units of its brain's mean, and 0 far from the brain.

    ``brain`` and ``near`` are the template's brain and its surroundings, as masks on the same grid.
    """
    seen = (image > 0) * brain
    mean = (image * seen).sum() / (seen.sum() + 1)
    return (image / (mean + 1e-9)).clip(0, 3) * near


def brain_input(image: Array, priors: Array, layers: Layers) -> Array:
    """What the whole-brain network sees: each block's eight voxels, its mirror image's mean, and the priors.

    Args:
        image: (x, y, z), from ``standardise_head``, on ``BRAIN_GRID``.
        priors: (x / 2, y / 2, z / 2, 7), what the template has at each place.
        layers: The library's layers.

    Returns:
        (x / 2, y / 2, z / 2, 16).
    """
    voxels = fold(image[..., None]) - 1
    backwards = list(reversed(range(len(voxels))))
    mirrored = voxels.mean(-1)[backwards, :, :, None]
    return layers.join([voxels, mirrored, priors])


def brain_unet(blocks: Array, layers: Layers) -> list[Array]:
    """The features from which ``brain_logits`` segments the whole brain.

    Every convolution works at 3 mm or coarser, with the 1.5 mm voxels folded into channels, which makes the network
    several times cheaper than one that convolves them in place.

    Args:
        blocks: (..., x, y, z, 16), from ``brain_input``.
        layers: The library's layers.

    Returns:
        Three arrays (..., x, y, z, channels).
    """
    fine = layers.convolve("stem", blocks, 32)
    fine = fine + layers.convolve("fine", fine, 32)
    middle = layers.convolve("down1", fine, 64, stride=2)
    for name in ("middle1", "middle2"):
        middle = middle + layers.convolve(name, middle, 64)
    coarse = layers.convolve("down2", middle, 96, stride=2)
    for name in ("coarse1", "coarse2", "coarse3", "coarse4"):
        coarse = coarse + layers.convolve(name, coarse, 96)

    middle = middle + unfold(layers.convolve("lift1", coarse, 8 * 64, size=1))
    for name in ("middle3", "middle4"):
        middle = middle + layers.convolve(name, middle, 64)
    fine = fine + unfold(layers.convolve("lift2", middle, 8 * 32, size=1))
    first = layers.convolve("up1", fine, 32)
    second = layers.convolve("up2", fine + first, 32)
    return [blocks[..., :8], first, second]


def brain_logits(features: list[Array], layers: Layers) -> Array:
    """Classify the voxels of some blocks.

    Args:
        features: What ``brain_unet`` gives at those blocks, each (..., channels).
        layers: The library's layers.

    Returns:
        (..., 8, classes + 1): for each voxel of a block, the logit of each class, and then that of lying on the left.
    """
    hidden = layers.rectify(layers.convolve("hidden", layers.join(features), 8 * 24, size=1))
    hidden = hidden.reshape(*hidden.shape[:-1], 8, 24)
    return layers.convolve("logits", hidden, len(CLASSES) + 1, size=1)
