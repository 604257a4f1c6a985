"""Each person's map beside altered twins of it, made in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from bids_cnn.engine.stacks import Stack
from bids_cnn.models.interface import Edit, EditedImages, Samples
from bids_cnn.spatial.grids import GRID_3MM
from bids_cnn.spatial.patches import Patch, patchy, surroundings
from bids_cnn.studies.apmaps.alterations import Change, alter, select_voxels
from bids_cnn.studies.regions import Region

_SHAPES = 160
"""Patches of each region to train on, and as many others to test on. Drawing one takes as long as a network's pass."""
_MAX_CACHED_SELECTIONS = 4096
"""Each holds the altered voxels of one map, which are about 25 kB for the cerebellum."""


@lru_cache(maxsize=64)
def _surroundings(voxels: bytes) -> Patch:
    return surroundings(Region("", np.frombuffer(voxels, np.intp)).mask())


@lru_cache(maxsize=1600)
def _shape(voxels: bytes, number: int) -> Patch:
    return patchy(_surroundings(voxels), np.random.default_rng(number))


@lru_cache(maxsize=1600)
def _flatten_shape(voxels: bytes, number: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat indices on the 3 mm grid, and the weights, of the non-zero voxels of a patch."""
    patch = _shape(voxels, number)
    in_box = np.nonzero(patch.weight)
    on_grid = [indices + axis.start for indices, axis in zip(in_box, patch.box, strict=True)]
    return np.ravel_multi_index(on_grid, GRID_3MM.shape).astype(np.int32), patch.weight[in_box]


def _draw_intensity(low: float, high: float, rng: np.random.Generator) -> float:
    if low == high:
        return low
    return float(low * (high / low) ** rng.random())


@dataclass(frozen=True)
class Alteration:
    """A change in one region or several, each by a percentage that is drawn from a range, evenly in its logarithm.

    An exact change is the paper's. A ``patchy`` one is softened, shifted and partial, as a disease might make it,
    and its percentage is that at its peak.
    """

    regions: tuple[Region, ...]
    ranges: tuple[tuple[float, float], ...]
    patchy: bool = False
    unseen: bool = False
    """Whether its patches are those kept for testing."""

    @classmethod
    def fixed(cls, regions: Sequence[Region], intensities: Sequence[float], *, patchy: bool = False) -> "Alteration":
        """A change to test on, with one intensity in percent for each region."""
        ranges = tuple((float(intensity), float(intensity)) for intensity in intensities)
        return cls(tuple(regions), ranges, patchy, unseen=True)

    @property
    def varies(self) -> bool:
        return self.patchy or any(low != high for low, high in self.ranges)

    def _draw_parameters(self, rng: np.random.Generator) -> tuple[list[int], list[float]]:
        """Draw each region's shape number, if the change is patchy, and then each region's intensity."""
        shape_numbers = []
        if self.patchy:
            shape_numbers = [int(rng.integers(_SHAPES)) + _SHAPES * self.unseen for _ in self.regions]
        return shape_numbers, [_draw_intensity(low, high, rng) for low, high in self.ranges]

    def __call__(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Alter a map.

        Args:
            image: (x, y, z), on the 3 mm grid.
            rng: Draws the patches and the intensities.

        Returns:
            The altered copy.
        """
        shape_numbers, intensities = self._draw_parameters(rng)
        if not self.patchy:
            return alter(image, *map(Change, self.regions, intensities))
        altered = image.copy()
        for region, number, intensity in zip(self.regions, shape_numbers, intensities, strict=True):
            _shape(region.key, number).apply(altered, intensity)
        return altered

    def draw_edit(self, source_index: int, select: Callable[[], list[np.ndarray]], rng: np.random.Generator) -> Edit:
        """Describe the change that a call with the same ``rng`` makes.

        Args:
            source_index: Identifies the map.
            select: Returns ``select_voxels`` of that map and these regions.
            rng: Draws the patches and the intensities.

        Returns:
            The edit.
        """
        shape_numbers, intensities = self._draw_parameters(rng)
        if self.patchy:
            voxels = []
            factors = []
            for region, number, intensity in zip(self.regions, shape_numbers, intensities, strict=True):
                indices, weights = _flatten_shape(region.key, number)
                voxels.append(indices)
                factors.append(1 + np.float32(intensity / 100) * weights)
        else:
            voxels = select()
            factors = [
                np.full(len(indices), max(1 + intensity / 100, 0), np.float32)
                for indices, intensity in zip(voxels, intensities, strict=True)
            ]
        return Edit(source_index, np.concatenate(voxels), np.concatenate(factors), is_clipped=not self.patchy)


Head = tuple[Alteration, ...]
"""What one output of a learner is trained to tell from an unaltered map."""


def _generator_of(maps: Stack, person: int, *more: int) -> np.random.Generator:
    """One that depends on the map alone, so that a person gets the same patch for every intensity and learner."""
    return np.random.default_rng([int(maps.keys[person], 16), *more])


def _make_editor(
    get_source: Callable[[int], np.ndarray], alterations: Sequence[Alteration | None]
) -> Callable[[int, int, np.random.Generator], Edit]:
    """Return a function from the indices of a source and of an alteration, and a generator, to their ``Edit``."""

    @lru_cache(maxsize=_MAX_CACHED_SELECTIONS)
    def select(source_index: int, alteration_index: int) -> list[np.ndarray]:
        alteration = alterations[alteration_index]
        assert alteration is not None
        return [voxels.astype(np.int32) for voxels in select_voxels(get_source(source_index), alteration.regions)]

    def draw_edit(source_index: int, alteration_index: int, rng: np.random.Generator) -> Edit:
        alteration = alterations[alteration_index]
        if alteration is None:
            return Edit(source_index)
        return alteration.draw_edit(source_index, lambda: select(source_index, alteration_index), rng)

    return draw_edit


def _labels(heads: Sequence[Head], alterations: Sequence[Alteration]) -> np.ndarray:
    """(1 + alterations, heads): 0 for the original; for a twin, 1 in the heads that it belongs to, and else NaN."""
    labels = np.full((1 + len(alterations), len(heads)), np.nan, np.float32)
    labels[0] = 0
    for row, alteration in enumerate(alterations, start=1):
        for column, head in enumerate(heads):
            if any(alteration is member for member in head):
                labels[row, column] = 1
    return labels


def twins(maps: Stack, heads: Sequence[Head], covered: np.ndarray | None = None, *, mirrored: bool = False) -> Samples:
    """What a learner is trained on.

    Args:
        maps: One for each person.
        heads: One for each output.
        covered: (people, 2, heads), whether the map, and its mirror image, hold a head's regions. Where one does not,
            its samples have no target.
        mirrored: Whether to add the mirror images.

    Returns:
        For each person, and then for their mirror image: the original, and a twin for each alteration.
    """
    distinct = {id(alteration): alteration for head in heads for alteration in head}
    alterations = list(distinct.values())
    per_side = 1 + len(alterations)
    sides = 1
    if mirrored:
        sides = 2
    per_person = sides * per_side

    targets = np.tile(_labels(heads, alterations), (len(maps) * sides, 1))
    if covered is not None:
        by_side = covered[:, :sides].reshape(-1, len(heads))
        targets[~by_side.repeat(per_side, axis=0)] = np.nan

    def original(index: int) -> np.ndarray:
        person, place = divmod(index, per_person)
        if place >= per_side:
            return maps[person][::-1, :, :, None]
        return maps[person][..., None]

    def image(index: int, rng: np.random.Generator | None) -> np.ndarray:
        if index % per_side == 0:
            return original(index)
        if rng is None:
            rng = _generator_of(maps, *divmod(index, per_person))
        alteration = alterations[index % per_side - 1]
        return alteration(original(index)[..., 0], rng)[..., None]

    def get_source(source_index: int) -> np.ndarray:
        return original(source_index * per_side)

    draw_edit = _make_editor(get_source, [None, *alterations])

    def get_edit(index: int, rng: np.random.Generator | None) -> Edit:
        return draw_edit(*divmod(index, per_side), rng or _generator_of(maps, *divmod(index, per_person)))

    return Samples(
        targets,
        image,
        per_person,
        varies=any(alteration.varies for alteration in alterations),
        # A large change moves a map's level a little. Training on that would teach a network to look everywhere, so
        # in training, and only there, a twin takes the level of its original.
        level_from=original,
        originals=np.arange(0, len(targets), per_side),
        edited=EditedImages(len(maps) * sides, get_source, get_edit),
    )


def altered(maps: Stack, alterations: Sequence[Alteration | None]) -> Samples:
    """What a learner is tested on.

    Args:
        maps: One for each person.
        alterations: None stands for the maps as they are.

    Returns:
        For each alteration in turn, everyone's map with it.
    """

    def image(index: int, _: np.random.Generator | None) -> np.ndarray:
        number, person = divmod(index, len(maps))
        alteration = alterations[number]
        if alteration is None:
            return maps[person][..., None]
        return alteration(maps[person], _generator_of(maps, person))[..., None]

    def get_source(person: int) -> np.ndarray:
        return maps[person][..., None]

    draw_edit = _make_editor(get_source, alterations)

    def get_edit(index: int, _: np.random.Generator | None) -> Edit:
        alteration_index, person = divmod(index, len(maps))
        return draw_edit(person, alteration_index, _generator_of(maps, person))

    targets = np.zeros((len(alterations) * len(maps), 1), np.float32)
    return Samples(targets, image, edited=EditedImages(len(maps), get_source, get_edit))
