"""What a learner is given, and what it offers."""

import math
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

import numpy as np

from bids_cnn.bids.files import Arrays

if TYPE_CHECKING:
    from bids_cnn.models.scaling import Scaling

ALL = slice(None)
Task = Literal["detect", "rate", "outline", "classify", "regress"]


def _aligned(shape: tuple[int, ...]) -> np.ndarray:
    """An empty array that starts at a multiple of 64 bytes, which TensorFlow can use without copying it."""
    size = math.prod(shape)
    memory = np.empty(size + 16, np.float32)
    start = (-memory.ctypes.data % 64) // memory.itemsize
    return memory[start : start + size].reshape(shape)


class Edit(NamedTuple):
    """An image, described as a source image in which some voxels are multiplied by a factor each."""

    source_index: int
    voxels: np.ndarray = np.zeros(0, np.int32)
    """Flat indices. One that occurs twice is multiplied by both factors."""
    factors: np.ndarray = np.zeros(0, np.float32)
    is_clipped: bool = False
    """Whether the products are limited to the source's maximum."""


@dataclass(frozen=True)
class EditedImages:
    """A sparse description of samples, from which a GPU that holds the sources computes their images."""

    source_count: int
    get_source: Callable[[int], np.ndarray]
    """From a source's index to its image (x, y, z, 1)."""
    get_edit: Callable[[int, np.random.Generator | None], Edit]
    """Takes the arguments of ``Samples.image``, and draws the same random numbers."""
    scaling: "Scaling | None" = None
    """What is applied after the edit."""
    uses_source_level: bool = False
    """Whether ``scaling`` divides by the level of the source, in place of that of the edited image."""


@dataclass(frozen=True)
class Samples:
    """Images made on demand, so that memory does not grow with the number of altered or mirrored copies."""

    targets: np.ndarray
    """(n, outputs): 0 or 1 to detect, or ratings with NaN where one is missing."""
    image: Callable[[int, np.random.Generator | None], np.ndarray]
    """One image (x, y, z, channels). With a generator it may be a random variant, for training."""
    per_person: int = 1
    """This many samples in a row are one person's, and so are never held out from each other."""
    varies: bool = False
    """Whether ``image`` uses its generator."""
    level_from: Callable[[int], np.ndarray] | None = None
    """In training, the image whose overall level a sample is divided by, where that is not its own."""
    spatial: int | None = None
    """How many of the channels are images, where the rest hold one number each."""
    originals: np.ndarray | None = None
    """To detect: the indices of the unaltered maps, where those are not just the samples whose target is 0."""
    edited: EditedImages | None = None
    """The same images as ``image`` gives, where they are sparse edits of a few sources."""

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def unaltered(self) -> np.ndarray:
        """To detect: the indices of the unaltered maps. Each is followed by its twins."""
        if self.originals is None:
            return np.flatnonzero(self.targets[:, 0] == 0)
        return self.originals

    def each(self) -> Iterator[np.ndarray]:
        """Every image in turn, without random variation."""
        for index in range(len(self)):
            yield self.image(index, None)

    def batch(self, indices: Iterable[int], rng: np.random.Generator | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Make some of the samples.

        Args:
            indices: Which ones.
            rng: If given, they may be random variants.

        Returns:
            Their images (n, x, y, z, channels), and their targets (n, outputs).
        """
        rows = list(map(int, indices))
        images = [self.image(row, rng) for row in rows]
        memory = _aligned((len(images), *images[0].shape))
        return np.stack(images, out=memory), self.targets[rows]

    def followed_by(self, others: "Samples") -> "Samples":
        """These samples, and then ``others``."""

        def image(index: int, rng: np.random.Generator | None) -> np.ndarray:
            if index < len(self):
                return self.image(index, rng)
            return others.image(index - len(self), rng)

        return Samples(np.concatenate([self.targets, others.targets]), image, self.per_person, self.varies)


@dataclass(frozen=True)
class GivenFunction:
    """A user's function that builds a network, given from Python in place of a file."""

    build: Callable[[tuple[int, ...], int], object] = field(compare=False)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Stands for it in keys. It is new each time, since a notebook may have changed what the function builds."""

    def __str__(self) -> str:
        return "<Python>"


@dataclass(frozen=True)
class Spec:
    """All that decides what a learner computes, besides its data and seed."""

    name: str
    """``compact``, ``linear``, ``paper``, ``region-median``, or the name of a user's function."""
    task: Task
    """To detect or classify, outputs are logits; to outline, logits for each place; to rate or regress, values."""
    epochs: int | None = None
    precision: str = "float32"
    """As for ``--precision``. The process that runs the network resolves it for its own device."""
    regions: Sequence[np.ndarray] = ()
    """Flat indices; only ``region-median`` is told them."""
    file: Path | GivenFunction | None = None
    """Where a user's function is. Keys hold a file's content."""
    architecture: str = field(default="", compare=False)
    """A saved network's Keras configuration, which then stands in for the function that built it."""

    @property
    def is_network(self) -> bool:
        return self.file is not None or bool(self.architecture) or self.name in ("compact", "paper")


class Learner(Protocol):
    """What ``fit_learner`` returns."""

    @property
    def state(self) -> Arrays:
        """All that was learnt, from which ``restore`` rebuilds the learner."""

    def predict(self, samples: Samples) -> np.ndarray:
        """Judge each image alone.

        Args:
            samples: Their targets are not read.

        Returns:
            (samples, outputs).
        """

    def explain(self, samples: Samples, outputs: slice = ALL) -> Arrays:
        """Find how relevant each voxel is.

        Args:
            samples: The images to average over.
            outputs: Which outputs to explain.

        Returns:
            For each method of saliency, maps (outputs, x, y, z).
        """


def nested(prefix: str, arrays: Arrays) -> Arrays:
    """Name arrays ``prefix.name``, so that several sets can share a file.

    >>> list(nested("scaling", {"gain": np.ones(2)}))
    ['scaling.gain']
    """
    return {f"{prefix}.{name}": value for name, value in arrays.items()}


def part(prefix: str, arrays: Arrays) -> Arrays:
    """The inverse of ``nested``.

    >>> list(part("scaling", {"scaling.gain": np.ones(2), "weights": np.ones(2)}))
    ['gain']
    """
    start = f"{prefix}."
    return {name.removeprefix(start): value for name, value in arrays.items() if name.startswith(start)}
