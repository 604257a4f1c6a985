"""The U-Net that segments the whole brain and its lesions in a T1w, FLAIR or T2w scan.

PyTorch trains it and NumPy runs it. Arrays have the shape (..., x, y, z, channels).
"""

from bids_cnn.networks.layers import Array, EquivariantLayers, fold_symmetric, join_symmetric, unfold
from bids_cnn.spatial.grids import Grid

BRAIN_GRID = Grid.regular((112, 136, 120), 1.5, (-83.25, -119.25, -85.5))
"""In the template's space, and symmetric about x = 0. A scan is read on it after affine alignment alone."""

ANATOMICAL_CLASSES = (
    "background",
    "extracerebral-fluid",
    "cerebral-cortex",
    "cerebral-white-matter",
    "lateral-ventricle",
    "inferior-lateral-ventricle",
    "third-ventricle",
    "fourth-ventricle",
    "thalamus",
    "caudate",
    "putamen",
    "pallidum",
    "accumbens-area",
    "amygdala",
    "hippocampus",
    "ventral-diencephalon",
    "basal-forebrain",
    "brainstem",
    "cerebellar-cortex",
    "cerebellum-white-matter",
)
"""All but the first make up the intracranial volume."""
LESION_CLASSES = ("none", "focal", "white-matter")

ANATOMY_LOGITS = slice(0, len(ANATOMICAL_CLASSES))
LESION_LOGITS = slice(ANATOMY_LOGITS.stop, ANATOMY_LOGITS.stop + len(LESION_CLASSES))
LEFT_LOGIT = LESION_LOGITS.stop
"""The output channels: two softmax groups, and the logit of belonging to the left hemisphere."""

_HIDDEN_CHANNELS = 48


def encode_image(image: Array, brain_mask: Array, head_mask: Array) -> Array:
    """Scale a scan by its mean within the brain, and fold it into the network's input.

    Args:
        image: (x, y, z) on ``BRAIN_GRID``, and 0 where nothing was scanned.
        brain_mask: (x, y, z), the template's brain.
        head_mask: (x, y, z), the template's brain with its skull and scalp. The image is erased outside it.

    Returns:
        (x / 2, y / 2, z / 2, 8).
    """
    valid_mask = (image > 0) * brain_mask
    mean = (image * valid_mask).sum() / (valid_mask.sum() + 1)
    return fold_symmetric(2 * (image / (mean + 1e-9)).clip(0, 4) * head_mask - 2)


def compute_features(blocks: Array, priors: Array, layers: EquivariantLayers) -> Array:
    """Run the U-Net up to its last feature map.

    Every convolution works at 3 mm or coarser, with the 1.5 mm voxels folded into channels, which is several times
    cheaper than convolving them in place.

    Args:
        blocks: (..., x, y, z, 8), from ``encode_image``.
        priors: (x, y, z, channels), from ``make_priors``.
        layers: The backend's layers.

    Returns:
        (..., x, y, z, channels), for ``compute_logits``.
    """
    fine = layers.convolve("stem", blocks, 48) + layers.convolve("priors", priors, 48, size=1)
    fine = fine + layers.convolve("fine1", fine, 48)
    middle = layers.downsample("down1", fine, 96)
    middle = middle + layers.convolve("middle1", middle, 96)
    coarse = layers.downsample("down2", middle, 160)
    for name in ("coarse1", "coarse2"):
        coarse = coarse + layers.convolve(name, coarse, 160)
    coarse = coarse + layers.convolve("contralateral", layers.flip(coarse), 160, size=1)
    for name in ("coarse3", "coarse4"):
        coarse = coarse + layers.convolve(name, coarse, 160)

    middle = middle + unfold(layers.expand("up1", coarse, 96))
    for name in ("middle2", "middle3"):
        middle = middle + layers.convolve(name, middle, 96)
    fine = fine + unfold(layers.expand("up2", middle, 48))
    fine = fine + layers.convolve("fine2", fine, 48)
    return join_symmetric(blocks, fine, layers)


def compute_logits(features: Array, layers: EquivariantLayers) -> Array:
    """Classify the eight voxels of each block: from ``features`` (..., channels) to logits (..., 8, LEFT_LOGIT + 1)."""
    hidden = layers.rectify(layers.expand("hidden", features, _HIDDEN_CHANNELS))
    hidden = hidden.reshape(*hidden.shape[:-1], 8, _HIDDEN_CHANNELS)
    return layers.project("logits", hidden, LEFT_LOGIT + 1, odd_channels=1)
