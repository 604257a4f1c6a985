"""How images are scaled for a learner. No scaling is measured on test people."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from bids_cnn.bids.files import Arrays
from bids_cnn.formats.parameters import StoredScaling
from bids_cnn.models.interface import Samples
from bids_cnn.spatial.grids import bounding_box
from bids_cnn.spatial.speed import compiled
from bids_cnn.threads import slices_of

MOST_MAPS = 200
"""Medians are measured on no more, which is enough and bounds the memory."""
WIDE_LIMIT = 4.0
"""In standard deviations. It holds fluid back, and leaves room for a change on top of a person's own level there."""
_VOXELS_AT_ONCE = 2048
"""So many stay in the processor's cache while they are sorted."""
_IQR_PER_SD = 1.349
_FLOOR = 0.3
"""No voxel's spread is taken to be less than about this share of the typical voxel's."""
# Lambert's continued fraction for tanh, cut after twelve terms. It is right to 1e-6 up to where tanh is flat.
_ODD = np.array([0, 78, 75075, 18378360, 1571349780, 45831035250, 316234143225], np.float32)
_EVEN = np.array([1, 3003, 1351350, 192972780, 9820936125, 151242416325, 316234143225], np.float32)
_FLAT = np.float32(7.5)


@compiled
def _squash(values: np.ndarray, centre: np.ndarray, gain: np.ndarray, limits: tuple, out: np.ndarray) -> None:
    """``limit * tanh((value - centre) * gain / limit)``, with a copy of each value for each of ``limits``.

    NumPy's tanh takes longer than the network. A tuple's length is known when compiling, so this is one vector loop.
    """
    for n in range(len(values)):
        for copy in range(len(limits)):
            at = n * len(limits) + copy
            x = min(max((values[n] - centre[at]) * gain[at] / limits[copy], -_FLAT), _FLAT)
            odd = np.float32(0)
            even = np.float32(0)
            for term in range(len(_ODD)):
                odd = odd * x * x + _ODD[term]
                even = even * x * x + _EVEN[term]
            out[at] = limits[copy] * x * odd / even


@dataclass(frozen=True)
class Scaling:
    """``(image[box] - centre) * gain``, after dividing by the image's own level if ``levelled``."""

    box: np.ndarray
    """(3, 2): start and stop along each axis."""
    centre: np.ndarray
    gain: np.ndarray
    levelled: bool = False
    limit: float = 0.0
    """If not 0, values are squashed smoothly to within ± this. Each voxel then has its own centre and gain,
    or several of them, which make several channels of its one value."""

    @property
    def _slices(self) -> tuple[slice, ...]:
        return tuple(slice(*ends) for ends in self.box.tolist())

    @property
    def _only_crops(self) -> bool:
        if self.levelled or self.centre.ndim or self.gain.ndim:
            return False
        return bool(self.centre == 0 and self.gain == 1)

    def __call__(self, image: np.ndarray, level_of: np.ndarray | None = None) -> np.ndarray:
        """Scale an image.

        Args:
            image: (x, y, z, channels).
            level_of: The image whose level it is divided by, if not its own.

        Returns:
            The part within the box, scaled.
        """
        if self._only_crops:
            return image[self._slices]
        if level_of is None:
            level_of = image
        return self._scaled(image[self._slices], self._level(level_of))

    def seen(self, shape: tuple[int, ...]) -> tuple[np.ndarray, Callable[..., np.ndarray]]:
        """Scale only the voxels that count, which are those with a gain.

        Args:
            shape: Of an image, (x, y, z, channels).

        Returns:
            A mask of those voxels within the box, and a function from an image to their scaled values (voxels,).
            Its second argument, if any, is the level to divide by in place of the image's own.
        """
        indices = np.arange(math.prod(shape)).reshape(shape)[self._slices]
        used = np.broadcast_to(self.gain != 0, indices.shape)
        indices = indices[used]
        centre = np.broadcast_to(self.centre, used.shape)[used]
        gain = np.broadcast_to(self.gain, used.shape)[used]
        flat = dataclasses.replace(self, centre=centre, gain=gain)

        def scale(image: np.ndarray, known_level: float | None = None) -> np.ndarray:
            return flat._scaled(image.take(indices), known_level or self._level(image))

        return used, scale

    def _level(self, image: np.ndarray) -> float:
        if self.levelled:
            return level(image)
        return 1.0

    def _scaled(self, values: np.ndarray, divisor: float) -> np.ndarray:
        scaled = values * np.float32(1 / divisor)
        if not self.limit:
            scaled -= self.centre
            scaled *= self.gain
            return scaled
        copies = self.gain.size // scaled.size
        limits = (np.float32(self.limit),) * copies
        squashed = np.empty(self.gain.shape, np.float32)
        _squash(scaled.ravel(), self.centre.ravel(), self.gain.ravel(), limits, squashed.ravel())
        return squashed

    def relevance(self, weights: np.ndarray, shape: tuple[int, ...], channels: int | None = None) -> np.ndarray:
        """Put weights on the scaled image back on the whole grid.

        Args:
            weights: (outputs, x, y, z, channels), within the box.
            shape: Of an unscaled image.
            channels: How many of the first channels are images; by default all.

        Returns:
            (outputs, x, y, z), with 0 in unseen voxels. One map's weights keep their sign, and those of several maps
            are summed up by their size.
        """
        weights = weights * (self.gain != 0)
        weights = weights[..., :channels]
        if self.limit or weights.shape[-1] == 1:
            in_box = weights.sum(axis=-1)
        else:
            in_box = np.linalg.norm(weights, axis=-1)
        maps = np.zeros((len(weights), *shape[:3]), np.float32)
        maps[(slice(None), *self._slices)] = in_box
        return maps

    @property
    def arrays(self) -> Arrays:
        """What ``restore`` takes."""
        stored: StoredScaling = {
            "box": np.asarray(self.box),
            "centre": np.asarray(self.centre),
            "gain": np.asarray(self.gain),
            "levelled": np.asarray(self.levelled),
            "limit": np.asarray(self.limit),
        }
        return cast("Arrays", stored)

    @classmethod
    def restore(cls, arrays: Arrays) -> "Scaling":
        """The scaling whose ``arrays`` these are."""
        return cls(arrays["box"], arrays["centre"], arrays["gain"], bool(arrays["levelled"]), float(arrays["limit"]))


def level(image: np.ndarray) -> float:
    """The median of the brain, which differs between people and scanners for reasons of no interest.

    Args:
        image: (x, y, z, ...), with 0 outside the brain.

    Returns:
        In the image's unit; 1 if it is empty.
    """
    sparse = image[::2, ::2, ::2].ravel()
    values = sparse[sparse > 0]
    if not values.size:
        return 1.0
    middle = values.size // 2
    return float(np.partition(values, middle)[middle])


def _whole(shape: tuple[int, ...]) -> np.ndarray:
    return np.array([(0, size) for size in shape[:3]])


def _mean_image(train: Samples) -> np.ndarray:
    """Of all the images. Two saved means of nearly the same people would give away those who are in only one."""
    return np.asarray(sum(train.each()), np.float32) / np.float32(len(train))


def unscaled(train: Samples) -> Scaling:
    """Leave images as they are.

    Args:
        train: Gives their shape.

    Returns:
        The scaling.
    """
    return Scaling(_whole(train.image(0, None).shape), np.zeros((), np.float32), np.ones((), np.float32))


def by_maximum(train: Samples) -> Scaling:
    """Divide all maps of a kind by the largest value in the training maps, as in Mattia 2024.

    Args:
        train: With a channel for each kind of map.

    Returns:
        The scaling.
    """
    largest = np.max([image.max(axis=(0, 1, 2)) for image in train.each()], axis=0)
    return dataclasses.replace(unscaled(train), gain=(1 / largest).astype(np.float32))


def _originals(train: Samples) -> list[int]:
    return [int(index) for index in train.unaltered[:MOST_MAPS]]


def _lacks_a_region(train: Samples, index: int) -> bool:
    """An unaltered map has no target where it does not cover a region. Its zeros were then not measured."""
    return bool(np.isnan(train.targets[index]).any())


def _usual_brain(train: Samples, originals: Sequence[int]) -> np.ndarray:
    """(x, y, z, 1): the voxels that are above 0 in most of the maps that measured them."""
    inside = np.zeros(train.image(0, None).shape, np.min_scalar_type(len(originals)))
    measured = np.full_like(inside, len(originals))
    for index in originals:
        positive = train.image(index, None) > 0
        inside += positive
        if _lacks_a_region(train, index):
            measured -= ~positive
    return inside > measured // 2


def _quartiles(values: np.ndarray) -> np.ndarray:
    """(3, voxels), over the maps of ``values`` (maps, voxels), without NaN. ``np.nanquantile`` is far slower."""
    quartiles = np.empty((3, values.shape[1]), values.dtype)
    shares = np.array([[0.25], [0.5], [0.75]])
    for part in slices_of(values.shape[1], _VOXELS_AT_ONCE):
        ordered = values[:, part].T.copy()
        ordered.sort(axis=1)
        counts = np.full(len(ordered), len(values))
        has_gaps = np.isnan(ordered[:, -1])
        counts[has_gaps] -= np.isnan(ordered[has_gaps]).sum(axis=1)
        places = np.rint(shares * (counts - 1)).astype(int)
        quartiles[:, part] = ordered[np.arange(len(ordered)), places]
    return quartiles


def by_voxel(train: Samples, *, crop: bool = True, limit: float = 2.0) -> Scaling:
    """Scale each voxel by the median and spread of the unaltered maps, each over its own level.

    A small change in tissue is then not drowned by the large differences in where people have fluid.

    Args:
        train: Maps of one channel, and their altered twins.
        crop: Whether to keep only the box around the brain.
        limit: Values are squashed to within so many standard deviations.

    Returns:
        The scaling.
    """
    originals = _originals(train)
    brain = _usual_brain(train, originals)
    inside = np.flatnonzero(brain)
    values = np.empty((len(originals), len(inside)), np.float32)
    for own, index in zip(values, originals, strict=True):
        image = train.image(index, None)
        np.divide(image.take(inside), level(image), out=own)
        if _lacks_a_region(train, index):
            own[own <= 0] = np.nan
    low, median, high = _quartiles(values)
    spread = (high - low) / _IQR_PER_SD

    centre = np.zeros(brain.shape, np.float32)
    centre[brain] = median
    gain = np.zeros(brain.shape, np.float32)
    gain[brain] = 1 / np.hypot(spread, _FLOOR * np.median(spread) + 1e-6)
    if not crop:
        return Scaling(_whole(brain.shape), centre, gain, levelled=True, limit=limit)
    box = bounding_box(brain[..., 0])
    ends = np.array([(axis.start, axis.stop) for axis in box])
    return Scaling(ends, centre[box], gain[box], levelled=True, limit=limit)


def by_voxel_and_value(train: Samples) -> Scaling:
    """``by_voxel``, and in a second channel the value against the whole brain's.

    That tells tissue from fluid wherever they lie, so that a network can discount a voxel which is only unusual because
    this person's anatomy differs there.

    Args:
        train: Maps of one channel, and their altered twins.

    Returns:
        The scaling.
    """
    voxelwise = by_voxel(train, limit=WIDE_LIMIT)
    brain = voxelwise.gain != 0
    spread = max(2 * (1 - np.quantile(voxelwise.centre[brain], 0.16)), 0.05)
    ones = brain.astype(np.float32)
    centre = np.concatenate([voxelwise.centre, ones], axis=-1)
    gain = np.concatenate([voxelwise.gain, ones / float(spread)], axis=-1)
    return dataclasses.replace(voxelwise, centre=centre, gain=gain)


def by_channel(train: Samples) -> Scaling:
    """Subtract the mean image, and give each channel unit variance.

    Args:
        train: Images (x, y, z, channels).

    Returns:
        The scaling.
    """
    mean = _mean_image(train)
    variances = [np.mean((image - mean) ** 2, axis=(0, 1, 2)) for image in train.each()]
    gain = 1 / np.sqrt(np.mean(variances, axis=0) + 1e-12)
    return Scaling(_whole(mean.shape), mean, gain.astype(np.float32))


def _floor(spread: np.ndarray) -> float:
    if not spread.any():
        return 1
    floor: float = _FLOOR * np.median(spread[spread > 0])
    return floor


def by_deviation(train: Samples) -> Scaling:
    """Scale each voxel of each map by its mean and standard deviation, with a floor so that flat voxels stay small.

    Args:
        train: With a channel for each kind of map.

    Returns:
        The scaling.
    """
    mean = _mean_image(train)
    squares = sum((image - mean) ** 2 for image in train.each())
    spread = np.sqrt(squares / len(train))
    floors = [_floor(channel) for channel in np.moveaxis(spread, -1, 0)]
    gain = np.where(spread > 0, 1 / (spread + floors), 0)
    return Scaling(_whole(mean.shape), mean, gain.astype(np.float32))
