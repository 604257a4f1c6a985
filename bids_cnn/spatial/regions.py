"""Regions of the CerebrA atlas, and those derived from it, as masks on a grid."""

import csv
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from itertools import product
from typing import Literal

import numpy as np
import pandas as pd
from scipy import ndimage

from bids_cnn.errors import UsageError, nearest
from bids_cnn.settings import TENSOR_MAPS
from bids_cnn.spatial.coverage import LEAST_REGION_COVERAGE
from bids_cnn.spatial.grids import Grid, Volume, bounding_box, move
from bids_cnn.spatial.interpolation import sample_labels
from bids_cnn.spatial.template import DATA, brain_mask, template

PAPER_REGIONS = ("cerebellum", "putamen", "e-cerebellum", "d-putamen")
SIDES = ("left", "right")
MIN_ONE_SIDED_FRACTION = 0.85
"""The fraction of unusual tissue that must lie on one side for it not to be called ``both``."""
ATLASES: tuple[Literal["atlas", "derived"], ...] = ("atlas", "derived")
_RESIZED = {"e-cerebellum": "cerebellum@putamen", "d-putamen": "putamen@cerebellum"}


@cache
def _structures(atlas: str) -> dict[str, tuple[int, ...]]:
    rows = csv.DictReader((DATA / f"{atlas}.tsv").read_text().splitlines(), delimiter="\t")
    return {row["name"]: (int(row["left"]), int(row["right"])) for row in rows}


@cache
def atlas_labels() -> dict[str, tuple[int, ...]]:
    """Each CerebrA structure's labels, left and right in turn. The whole cerebellum is a structure too."""
    labels = _structures("atlas")
    return labels | {"cerebellum": sum((labels[name] for name in labels if is_part_of_cerebellum(name)), ())}


@cache
def all_structures() -> dict[str, tuple[int, tuple[int, ...]]]:
    """For every structure, which of ``ATLASES`` holds it, and its labels there."""
    return {
        name: (n, labels)
        for n, own in enumerate((atlas_labels(), _structures("derived")))
        for name, labels in own.items()
    }


@cache
def sided_regions() -> dict[str, tuple[int, tuple[int, ...]]]:
    """As ``all_structures``, for each side alone: ``left-putamen``."""
    return {
        f"{side}-{name}": (atlas, labels[number::2])
        for name, (atlas, labels) in all_structures().items()
        for number, side in enumerate(SIDES)
    }


def labels_at(points: np.ndarray) -> list[np.ndarray]:
    """The label in each of ``ATLASES`` at template points (3, ...)."""
    return [sample_labels(template(atlas), points) for atlas in ATLASES]


class RegionVoxels:
    """The voxels of every sided region, found once for any number of maps.

    Args:
        labels: What ``labels_at`` gives for some voxels.
        voxel_ml: The volume of one voxel.
    """

    def __init__(self, labels: Sequence[np.ndarray], voxel_ml: float) -> None:
        by_label = []
        for own in labels:
            order = np.argsort(own, kind="stable")
            by_label.append(np.split(order, np.searchsorted(own[order], np.arange(1, 256))))
        members = []
        for atlas, numbers in sided_regions().values():
            members.append(np.concatenate([by_label[atlas][number] for number in numbers]))
        self._voxel_ml = voxel_ml
        self._voxels = np.concatenate(members)
        self._counts = np.array([len(own) for own in members])
        self._ends = np.cumsum(self._counts)
        self._starts = self._ends - self._counts

    @property
    def volumes_ml(self) -> np.ndarray:
        """Each region's volume (regions,)."""
        return self._counts * self._voxel_ml

    def _sums(self, grouped: np.ndarray) -> np.ndarray:
        """The sum (regions,) of values that are in the order of ``_voxels``."""
        sums = np.zeros(len(self._counts))
        filled = self._counts > 0
        sums[filled] = np.add.reduceat(grouped, self._starts[filled], dtype=np.float64)
        return sums

    def means(self, values: np.ndarray) -> np.ndarray:
        """Each region's mean (regions,) of ``values`` (voxels,); NaN in a region without voxels."""
        with np.errstate(invalid="ignore"):
            return self._sums(values.take(self._voxels)) / self._counts

    def medians(self, values: np.ndarray) -> np.ndarray:
        """Each region's median (regions,) of the positive ``values`` (voxels,); NaN where too few are."""
        grouped = np.fmax(values.take(self._voxels), 0)
        for start, end in zip(self._starts.tolist(), self._ends.tolist(), strict=True):
            grouped[start:end].sort()
        measured = self._sums(grouped > 0).astype(int)
        enough = measured / np.maximum(self._counts, 1) >= LEAST_REGION_COVERAGE
        first = (self._ends - measured)[enough]
        below = grouped[first + (measured[enough] - 1) // 2]
        above = grouped[first + measured[enough] // 2]
        medians = np.full(len(measured), np.nan)
        medians[enough] = (below + above) / 2
        return medians

    def summarise(self, kind: str, values: np.ndarray) -> tuple[str, np.ndarray]:
        """Sum up one map in each region.

        Args:
            kind: Tensor maps give their median where there is a value, ``gm_volume`` its sum in ml, and other
                maps their mean.
            values: The map (voxels,).

        Returns:
            The name of the column, and its figures (regions,).
        """
        if kind == "gm_volume":
            return "gm_volume_ml", self._sums(values.take(self._voxels)) * self._voxel_ml
        if kind in TENSOR_MAPS:
            return f"{kind}_median", self.medians(values)
        return f"{kind}_mean", self.means(values)


def summarise_regions(labels: Sequence[np.ndarray], values: Mapping[str, np.ndarray], voxel_ml: float) -> pd.DataFrame:
    """A row for each sided region, with its volume and what ``RegionVoxels.summarise`` gives for each map.

    Args:
        labels: What ``labels_at`` gives for some voxels.
        values: By the kind of map, the values (voxels,) there.
        voxel_ml: The volume of one voxel.
    """
    regions = RegionVoxels(labels, voxel_ml)
    columns = {"volume_ml": regions.volumes_ml}
    columns.update(regions.summarise(kind, data) for kind, data in values.items())
    return pd.DataFrame(columns, index=pd.Index(sided_regions(), name="region"))


def atlas_table() -> list[dict[str, object]]:
    """The ``index`` and ``name`` of each label, as BIDS wants them beside a segmentation."""
    structures = {name: labels for name, labels in atlas_labels().items() if name != "cerebellum"}
    named = {
        label: f"{side}-{name}" for name in structures for side, label in zip(SIDES, structures[name], strict=True)
    }
    return [{"index": label, "name": named[label]} for label in sorted(named)]


def is_part_of_cerebellum(name: str) -> bool:
    return name.startswith(("cerebellum-", "vermal-"))


def structure_of(name: str) -> str:
    """The atlas structure behind a region's name.

    >>> [structure_of(name) for name in ("left-putamen", "e-cerebellum", "thalamus@putamen")]
    ['putamen', 'cerebellum', 'thalamus']
    """
    structure = _RESIZED.get(name, name).partition("@")[0].removeprefix("left-").removeprefix("right-")
    if structure not in all_structures():
        meant = nearest(name, [*all_structures(), *_RESIZED])
        raise UsageError(f"'{name}' is neither an atlas region nor a mask file. Did you mean '{meant}'?")
    return structure


def majority(mask: Volume, grid: Grid) -> np.ndarray:
    """The voxels of ``grid`` that lie mostly in ``mask``, which may have any grid in the same space."""
    points = grid.points()
    voxels = np.argwhere(mask.data).T
    if not voxels.size:
        return np.zeros(grid.shape, bool)
    found = move(mask.affine, voxels)
    reach = grid.spacing.max() + mask.grid.spacing.max()
    near = np.ones(grid.shape, bool)
    for axis, low, high in zip(points, found.min(axis=1), found.max(axis=1), strict=True):
        near &= (axis > low - reach) & (axis < high + reach)
    offsets = grid.affine[:3, :3] @ np.array(list(product((-0.375, -0.125, 0.125, 0.375), repeat=3))).T
    centres = points[:, near]
    votes = sum(sample_labels(mask, centres + offset[:, None]).astype(np.uint8) for offset in offsets.T)
    near[near] = votes > 32
    return near


def resize(mask: np.ndarray, size: int, limit: np.ndarray) -> np.ndarray:
    """Erode a mask, or dilate it within ``limit``, to about ``size`` voxels.

    Voxels at the same distance from the surface go together, so a symmetric mask stays symmetric.
    """
    height = ndimage.distance_transform_edt(~mask) - ndimage.distance_transform_edt(mask)
    height[~(limit | mask)] = np.inf
    levels, counts = np.unique(height[np.isfinite(height)], return_counts=True)
    return height <= levels[np.abs(np.cumsum(counts) - size).argmin()]


def atlas_mask(name: str, grid: Grid) -> np.ndarray:
    """A region by name: ``putamen``, ``left-putamen``, or ``putamen@cerebellum`` for one at another's size."""
    return _atlas_mask(name, grid.shape, tuple(grid.affine.flat)).copy()


@lru_cache(maxsize=160)
def _atlas_mask(name: str, shape: tuple[int, ...], affine: tuple[float, ...]) -> np.ndarray:
    structure = structure_of(name)
    grid = Grid(shape, np.reshape(affine, (4, 4)))
    source, _, model = _RESIZED.get(name, name).partition("@")
    if model:
        return resize(atlas_mask(source, grid), int(atlas_mask(model, grid).sum()), brain_mask(grid))
    number, labels = all_structures()[structure]
    if source != structure:
        side = SIDES.index(source.partition("-")[0])
        labels = labels[side::2]
    atlas = template(ATLASES[number])
    fine = atlas.holding(np.isin(atlas.data, labels))
    mask = majority(fine.cropped(bounding_box(fine.data)), grid)
    if structure == "cerebellum":  # The atlas leaves out the fissures between the folia.
        mask = ndimage.binary_fill_holes(mask | ndimage.binary_closing(mask))
    return mask
