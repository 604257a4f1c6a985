"""The regions that a user names: structures of the atlas, or mask files."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from bids_cnn.bids.images import read_volume
from bids_cnn.errors import DataError, UsageError
from bids_cnn.spatial.grids import GRID_3MM, Grid
from bids_cnn.spatial.regions import all_structures, atlas_mask, majority, structure_of
from bids_cnn.spatial.template import brain_mask


@dataclass(frozen=True, eq=False)
class Region:
    """Some voxels of a map, under a name."""

    name: str
    voxels: np.ndarray
    """Flat indices into the map."""
    percentile: float = 90.0
    """Only values up to this percentile of the region change, which spares fluid and limits saturation."""

    @cached_property
    def key(self) -> bytes:
        """What tells it from another region, whatever their names."""
        return self.voxels.astype(np.intp).tobytes()

    def mask(self, shape: tuple[int, ...] = GRID_3MM.shape) -> np.ndarray:
        """True in its voxels, in an array of the shape of its grid."""
        mask = np.zeros(shape, bool)
        mask.flat[self.voxels] = True
        return mask


def _holds_labels(data: np.ndarray) -> bool:
    """Whether an image is an atlas. In a probability map or a resampled mask, middle values form no plateaus."""
    if np.unique(data).size <= 2 or (data != np.rint(data)).any():
        return False
    between = (data > 0.1 * data.max()) & (data < 0.9 * data.max())
    plateau = np.mean([data == np.roll(data, 1, axis) for axis in range(3)], axis=0)
    return not between.any() or bool(plateau[between].mean() > 0.5)


def _atlas_region(name: str, grid: Grid) -> Region:
    voxels = np.flatnonzero(atlas_mask(name, grid))
    if structure_of(name) == "cerebellum":
        return Region(name, voxels, percentile=75.0)
    return Region(name, voxels)


def _drawn_region(path: Path, grid: Grid) -> Region:
    drawn = read_volume(path)
    if _holds_labels(drawn.data):
        raise DataError(f"{path} holds several labels; make a mask of one region, with 1 inside and 0 outside")
    inside = drawn.data > max(drawn.data.max() / 2, 0)
    mask = majority(drawn.holding(inside), grid)
    if mask.any() and brain_mask(grid)[mask].mean() < 0.5:
        raise DataError(f"{path} lies mostly outside the template's brain; give a mask in MNI space")
    label = re.sub(r"[^\w-]+", "-", path.name.split(".nii")[0]).strip("-")
    return Region(label or "mask", np.flatnonzero(mask))


def load_region(name: str, grid: Grid = GRID_3MM) -> Region:
    """Find a region's voxels.

    Args:
        name: An atlas region, or a mask file in the template's space.
        grid: In RAS order.

    Returns:
        The region, which has at least one voxel.
    """
    if name.endswith((".nii", ".nii.gz")):
        region = _drawn_region(Path(name), grid)
    else:
        region = _atlas_region(name.lower(), grid)
    if not region.voxels.size:
        raise DataError(f"The region {name} fills no voxel of the map; choose a larger one")
    return region


def load_regions(names: tuple[str, ...]) -> tuple[Region, ...]:
    """The regions that ``--regions`` names, on the 3 mm grid. ``all`` stands for every structure of the atlas."""
    wanted = [name for name in names if name != "all"]
    if "all" in names:
        wanted = [name for name in all_structures() if atlas_mask(name, GRID_3MM).any()] + wanted
    regions = tuple(load_region(name) for name in dict.fromkeys(wanted))
    labels = {re.sub("[^a-z0-9]", "", region.name.lower()) for region in regions}
    if len(labels) < len(regions):
        raise UsageError(f"Two of the regions {', '.join(names)} would get the same label; rename a mask file")
    return regions
