"""Find the parts of the brain that the field of view, defacing or skull stripping has cut off.

The affine alone says where the brain should be. A warp would compress the template into whatever is left of it.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage

from bids_cnn.spatial.grids import Grid, Volume, bounding_box, move
from bids_cnn.spatial.interpolation import in_view, sample_labels
from bids_cnn.spatial.regions import atlas_labels, is_part_of_cerebellum, labels_at
from bids_cnn.spatial.template import distance_from_brain

_TOLERANCE_MM = 4.1
"""How far the affine may misplace the brain's surface. A cut's core is what lies deeper."""
_MIN_CORE_ML = 1.5
_MIN_STRIPPED_CORE_ML = 5.0
"""A skull-stripped scan is blank in the fluid too, which gives cores of up to 3.6 ml in real, intact brains."""
_RIM_VOXELS = 3
"""How far a cut is followed outwards from its core."""
_NEIGHBOURS = np.ones((3, 3, 3), bool)
_MAX_NAMED_REGIONS = 4
_MIN_NAMED_FRACTION = 0.05


@cache
def _load_brain_depth() -> Volume:
    """Return each template voxel's depth in the brain in mm, on a 2 mm grid with a margin; 0 outside the brain."""
    distance = distance_from_brain()
    distance = distance.cropped(bounding_box(distance.data <= 8))
    return distance.holding(ndimage.distance_transform_edt(distance.data == 0, sampling=distance.grid.spacing))


@dataclass(frozen=True)
class Truncation:
    """What is cut off in one scan."""

    mask: Volume
    """In the template's space after affine alignment: the voxels without data in and next to each cut."""

    @property
    def brain_mask(self) -> Volume:
        """The part of ``mask`` that lies in the template's brain."""
        return self.mask.holding(self.mask.data & (_load_brain_depth().data > 0))

    @property
    def fraction(self) -> float:
        """The fraction of the brain that is cut off."""
        return np.count_nonzero(self.brain_mask.data) / np.count_nonzero(_load_brain_depth().data)

    def list_structures(self) -> tuple[str, ...]:
        """Return the atlas structures in which most of the cut lies, in descending order of their part of it."""
        counts = np.bincount(labels_at(self.brain_mask.mask_points())[0], minlength=256)
        totals = {
            name: counts[list(labels)].sum()
            for name, labels in atlas_labels().items()
            if not is_part_of_cerebellum(name)
        }
        names = sorted(totals, key=lambda name: -totals[name])[:_MAX_NAMED_REGIONS]
        return tuple(name for name in names if totals[name] > _MIN_NAMED_FRACTION * sum(totals.values()))


def _grow_cuts(unscanned: np.ndarray, min_core_ml: float, grid: Grid) -> np.ndarray:
    """Return the parts of the mask ``unscanned`` around each core of at least ``min_core_ml``."""
    deep = unscanned & (_load_brain_depth().data > _TOLERANCE_MM)
    min_voxel_count = min_core_ml * 1000 / grid.spacing.prod()
    if np.count_nonzero(deep) < min_voxel_count:
        return np.zeros_like(deep)
    components, _ = ndimage.label(deep, _NEIGHBOURS)
    cores = deep & (np.bincount(components.ravel()) >= min_voxel_count)[components]
    return ndimage.binary_dilation(cores, _NEIGHBOURS, iterations=_RIM_VOXELS, mask=unscanned)


def find_truncation(scan: Volume, matrix: np.ndarray, *, stripped: bool, zero_is_blank: bool = True) -> Truncation:
    """Find where a scan has no data although the brain should be there.

    Args:
        scan: The image.
        matrix: (4, 4), the affine from the template to the scan.
        stripped: Whether the scan is skull-stripped.
        zero_is_blank: Whether zeros mean that there are no data. In a map of one tissue they do not.
    """
    grid = _load_brain_depth().grid
    points = move(matrix, grid.points())
    unscanned = ~in_view(scan.grid, points)
    cuts = _grow_cuts(unscanned, _MIN_CORE_ML, grid)
    if zero_is_blank:  # An isolated zero is only dark fluid.
        blank = ndimage.minimum_filter(sample_labels(scan, points) <= 0, 3)
        unscanned |= ndimage.maximum_filter(blank, 3)
        cuts |= _grow_cuts(unscanned, _MIN_STRIPPED_CORE_ML if stripped else _MIN_CORE_ML, grid)
    return Truncation(Volume(cuts, grid.affine))
