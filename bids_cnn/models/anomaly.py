"""The shipped network that outlines where a map departs from the healthy people's, and what it is shown.

It is told nothing of the kind of map or of the cohort, only a person's values and the mean and SD that are expected of
them. ``scripts/networks/screen`` trains it on changes planted in simulated cohorts.
"""

from functools import cache
from pathlib import Path

import numpy as np

from bids_cnn.kinds import KINDS
from bids_cnn.networks.inference import shipped_layers
from bids_cnn.networks.layers import Array, Layers, fold, unfold
from bids_cnn.spatial.filters import smooth
from bids_cnn.spatial.grids import GRID_3MM, Volume
from bids_cnn.spatial.template import brain_mask

WEIGHTS = Path(__file__).with_name("data") / "anomaly.npz"
CROP = (slice(4, 56), slice(4, 68), slice(2, 58))
GRID = GRID_3MM.cropped(CROP)
"""The network's. Its sides are multiples of 4."""
NOT_SEEN = -99.0
"""The logit outside the brain, and wherever there was nothing to compare."""
CHANNELS = 8
_SHRINKING = 6.0
"""A voxel's spread is drawn towards its neighbours' as if by so many people."""
_LEAST_SPREAD = 0.15
"""As a share of the median voxel's."""


@cache
def brain() -> np.ndarray:
    """The mask (x, y, z) on ``GRID`` of the voxels that are modelled. An array (voxels,) is ``image[brain()]``."""
    return brain_mask(GRID)


def to_values(kind: str, relative: np.ndarray) -> np.ndarray:
    """Put a map on the scale that is modelled.

    Args:
        kind: Of map.
        relative: Its voxels over its overall level.

    Returns:
        Their logarithms, after the kind's floor is added. NaN marks those that have no value.
    """
    floor = np.float32(KINDS[kind].floor)
    if KINDS[kind].zero_is_missing or not floor:
        relative = np.where(relative > 0, relative, np.nan)
    return np.log(relative + floor)


def from_values(kind: str, values: np.ndarray) -> np.ndarray:
    """The inverse of ``to_values``."""
    return np.exp(values) - np.float32(KINDS[kind].floor)


def on_brain(values: np.ndarray) -> np.ndarray:
    """Values (..., voxels) as images (..., x, y, z), with 0 outside the brain and where they are missing."""
    if values.ndim > 1:
        return np.stack([on_brain(own) for own in values])
    image = np.zeros(GRID.shape, np.float32)
    image[brain()] = np.where(np.isnan(values), 0, values)
    return image


def local_mean(values: np.ndarray, sigma: float) -> np.ndarray:
    """The mean (voxels,) of the known values (voxels,) around each voxel, under a Gaussian of ``sigma`` mm."""
    images = on_brain(np.stack([values, np.isfinite(values)]))
    total, weight = smooth(Volume(images, GRID.affine), sigma).data
    return (total / (weight + 1e-9))[brain()]


def steadied(spread: np.ndarray, people: int) -> np.ndarray:
    """Make the SDs of a few people's voxels safe to divide by, as they were for the network's training.

    Args:
        spread: (voxels,), positive or NaN.
        people: How many they were measured in.

    Returns:
        An array like ``spread``, in which each is drawn towards its neighbours and kept away from 0.
    """
    share = np.float32(_SHRINKING / (_SHRINKING + people))
    nearby = np.exp(local_mean(np.log(spread), 3))
    shrunk = spread ** (1 - share) * nearby**share
    return np.hypot(shrunk, _LEAST_SPREAD * np.nanmedian(shrunk))


@cache
def _places() -> np.ndarray:
    """(voxels,): where each of the brain's voxels lies in a flattened image."""
    return np.flatnonzero(brain())


@cache
def _opposites() -> np.ndarray:
    """(voxels,): which of the brain's voxels lies opposite each. The grid and the template are symmetric."""
    numbers = np.zeros(GRID.shape, int)
    numbers[brain()] = np.arange(brain().sum())
    return numbers[::-1][brain()]


def _squash(values: np.ndarray, scale: float) -> np.ndarray:
    """Values in units of ``scale`` while they are small, which level off slowly towards 3."""
    return 3 * values / (np.abs(values) + np.float32(2 * scale))


def anomaly_input(observed: np.ndarray, expected: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """What the network is shown of a person.

    Beside fluid the spread is so wide that a z-score hides a change, so the values themselves are shown too.

    Args:
        observed: (voxels,), the person's map from ``to_values``, with NaN where it has no value.
        expected: (voxels,), the mean of healthy people, with NaN where it is not known.
        spread: (voxels,), their SD around it.

    Returns:
        An array (x, y, z, ``CHANNELS``) on ``GRID``, which is 0 where there is nothing to compare.
    """
    residual = observed - expected
    z = residual / spread
    seen = np.isfinite(z)
    channels = np.empty((CHANNELS, len(z)), np.float32)
    channels[0] = _squash(z, 2)
    channels[1] = _squash(residual, 0.15)
    channels[2] = _squash(observed, 0.15)
    channels[3] = _squash(observed, 0.6)
    channels[4] = _squash(expected, 0.2)
    channels[5] = np.log(np.clip(spread, 0.01, 1) / np.float32(0.1))
    channels[6] = np.where(seen, channels[0], 0)[_opposites()]
    channels[7] = 1
    channels[:, ~seen] = 0

    image = np.zeros((*GRID.shape, CHANNELS), np.float32)
    image.reshape(-1, CHANNELS)[_places()] = channels.T
    return image


def _weigh_voxels(image: Array, layers: Layers) -> Array:
    """(..., x / 2, y / 2, z / 2, 32): what each block's eight voxels say, once each has been judged alone."""
    voxels = fold(image)
    cells = voxels.shape[:-1]
    voxels = layers.rectify(layers.convolve("voxels", voxels.reshape(*cells, 8, CHANNELS), 16, size=1))
    return layers.rectify(layers.convolve("blocks", voxels.reshape(*cells, -1), 32, size=1))


def anomaly_features(image: Array, layers: Layers) -> Array:
    """The body of the network: a U-Net at 6 and 12 mm, after each voxel has been weighed on its own.

    Args:
        image: (..., x, y, z, ``CHANNELS``), from ``anomaly_input``.
        layers: The library's layers.

    Returns:
        An array (..., x / 2, y / 2, z / 2, 32).
    """
    blocks = _weigh_voxels(image, layers)
    fine = layers.convolve("fine", layers.convolve("narrow", blocks, 16, size=1), 16)
    coarse = layers.convolve("down", fold(layers.join([blocks, fine])), 32, size=1)
    for name in ("coarse1", "coarse2", "coarse3", "coarse4"):
        coarse = coarse + layers.convolve(name, coarse, 32)
    context = unfold(layers.convolve("lift", coarse, 8 * 16, size=1))
    context = layers.convolve("up", fine + context, 16)
    return layers.rectify(layers.convolve("hidden", layers.join([blocks, context]), 32, size=1))


def anomaly_unet(image: Array, layers: Layers) -> Array:
    """The whole network.

    Args:
        image: (..., x, y, z, ``CHANNELS``), from ``anomaly_input``.
        layers: The library's layers.

    Returns:
        An array (..., x, y, z, 2): the logits that each voxel is raised, and that it is lowered.
    """
    return unfold(layers.convolve("logits", anomaly_features(image, layers), 8 * 2, size=1))


def anomaly_logits(
    observed: np.ndarray, expected: np.ndarray, spread: np.ndarray, layers: Layers | None = None
) -> np.ndarray:
    """Outline what is unusual in one map.

    Args:
        observed: (voxels,), as for ``anomaly_input``.
        expected: Likewise.
        spread: Likewise.
        layers: Other weights than those that are shipped.

    Returns:
        An array (2, x, y, z) on ``GRID``: the logits of an increase and of a decrease, or ``NOT_SEEN``.
    """
    image = anomaly_input(observed, expected, spread)
    logits = anomaly_unet(image, layers or shipped_layers(WEIGHTS))
    return np.where(image[..., -1] > 0, np.moveaxis(logits, -1, 0), np.float32(NOT_SEEN))
