"""A known change in a region of a map."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bids_cnn.studies.regions import Region

PEAK_INTENSITY = {"cerebellum": 27.0, "putamen": 84.0, "e-cerebellum": 99.0, "d-putamen": 15.0}
"""Where the paper's accuracy peaked, in percent."""


@dataclass(frozen=True)
class Change:
    region: Region
    intensity: float
    """In percent; negative for a decrease."""


def select_voxels(image: np.ndarray, regions: Sequence[Region]) -> list[np.ndarray]:
    """Select the voxels that ``alter`` changes: the positive ones, up to each region's percentile.

    Args:
        image: (x, y, z), on the grid of the regions.
        regions: A voxel that lies in several belongs to the first.

    Returns:
        Flat indices, for each region.
    """
    flat = image.reshape(-1)
    selections = []
    for index, region in enumerate(regions):
        voxels = region.voxels[flat[region.voxels] > 0]
        for earlier in regions[:index]:
            voxels = voxels[~np.isin(voxels, earlier.voxels, kind="table")]
        if voxels.size:
            values = flat[voxels]
            rank = int((voxels.size - 1) * region.percentile / 100)
            voxels = voxels[values <= np.partition(values, rank)[rank]]
        selections.append(voxels)
    return selections


def alter(image: np.ndarray, *changes: Change) -> np.ndarray:
    """Scale the non-zero voxels of some regions, up to each region's percentile, as in Mattia 2024.

    Args:
        image: (x, y, z), on the grid of the regions.
        changes: Where regions overlap, the first counts.

    Returns:
        A copy with each change made, clipped to the map's own maximum.

    >>> alter(np.array([1.0, 2.0, 4.0, 8.0]), Change(Region("r", np.arange(3), percentile=50), 10)).tolist()
    [1.1, 2.2, 4.0, 8.0]
    """
    altered = np.array(image, np.result_type(image, np.float32), order="C")
    flat = altered.reshape(-1)
    ceiling = altered.max()
    for change, voxels in zip(changes, select_voxels(altered, [change.region for change in changes]), strict=True):
        flat[voxels] = np.clip(flat[voxels] * (1 + change.intensity / 100), 0, ceiling)
    return altered
