"""Register the template with a scan: its pose, and then a warp."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from bids_cnn.errors import DataError
from bids_cnn.spatial.deformable import Level, LocalCorrelation, deform
from bids_cnn.spatial.filters import regrid, shrink
from bids_cnn.spatial.grids import Volume, bounding_box, move
from bids_cnn.spatial.interpolation import in_view, sample
from bids_cnn.spatial.pose import SearchContrast, search_pose
from bids_cnn.spatial.speed import with_one_thread
from bids_cnn.spatial.template import Contrast, brain_mask, distance_from_brain, template
from bids_cnn.spatial.transforms import Chain, Registration

_FINE = (Level(8, 6, 2, 5, 9, 3), Level(24, 3, 1.5, 3, 6, 1.6), Level(12, 2, 1, 2, 3.5, 1.3))
_COARSE = (Level(20, 6, 3, 7, 10, 3), Level(30, 3, 1.5, 4, 6, 1.6))
LEVELS: dict[Contrast, tuple[Level, ...]] = {"t1": _FINE, "gm": _FINE, "t2": _COARSE, "wm": _COARSE}

_PREWARPED_MM = 1.5
_MAX_CEILING = 1.5
"""Of the brain's 95th percentile. Scaled by a much brighter scalp, the brain's contrast would count as noise."""


@dataclass(frozen=True)
class Guide:
    """What a segmentation has already found out about a scan."""

    matrix: np.ndarray
    """(4, 4), from the template to the scan."""
    warp: Volume
    """A first warp (3, x, y, z) in mm, as in ``Registration``."""
    healthy: Volume
    """In the scan's world: 1 where the scan should look like the template, and 0 in a lesion."""


def _measure_ceiling(scan: Volume) -> np.float32:
    """Return the intensity above which lie fat, vessels and the brightest fluid. Raise DataError if it is blank."""
    sparse = np.maximum(scan.data[::2, ::2, ::2], 0)
    tissue = sparse[sparse > np.minimum(sparse, np.percentile(sparse, 99)).mean()]
    if tissue.size < 100:
        raise DataError("the image is blank, so there is no head to align; check its conversion")
    return np.float32(np.percentile(tissue, 98))


def _scaled(scan: Volume, matrix: np.ndarray) -> Volume:
    """Scale the scan from 0 to 1, and clip fat. ``matrix`` (4, 4) leads from the template to the scan."""
    ceiling = _measure_ceiling(scan)
    distance = distance_from_brain()
    brain = sample(scan, move(matrix, distance.holding(distance.data == 0).mask_points()[:, ::11]))
    if (brain > 0).any():
        ceiling = min(ceiling, np.float32(_MAX_CEILING * np.percentile(brain[brain > 0], 95)))
    return scan.holding(np.clip(scan.data / ceiling, 0, 1))


def _fixed(scan: Volume, contrast: Contrast, matrix: np.ndarray) -> Volume:
    """The template scaled like a scan, and without its skull if the scan has lost its own."""
    return _scaled_template(contrast, is_stripped(scan, matrix))


@cache
def _scaled_template(contrast: Contrast, stripped: bool) -> Volume:
    head = _scaled(template(contrast), np.eye(4))
    if stripped:
        return head.holding(head.data * brain_mask(head.grid))
    return head


def is_stripped(scan: Volume, matrix: np.ndarray) -> bool:
    """Whether a scan is blank where its skull should be. ``matrix`` (4, 4) leads from the template to the scan."""
    distance = distance_from_brain()
    skull = distance.holding((distance.data > 6) & (distance.data < 12)).mask_points()
    return bool(np.mean(sample(scan, move(matrix, skull), outside=None) <= 0) > 0.7)


@with_one_thread
def find_affine(scan: Volume, contrast: SearchContrast) -> np.ndarray:
    """Return the affine (4, 4) from the template to a scan of that ``contrast``. Raise DataError if it is blank."""
    _measure_ceiling(scan)
    return search_pose(scan, contrast)


def _search_region() -> Volume:
    """The weight of each template voxel. The inside of the skull anchors the brain; the scalp varies too much."""
    distance = distance_from_brain()
    weight = distance.holding(np.clip(1.5 - distance.data / 6, 0, 1))
    return weight.cropped(bounding_box(distance.data <= 9))


def _refine(fixed: Volume, scan: Volume, guide: Guide, levels: tuple[Level, ...]) -> Volume:
    """The guide's warp, followed by what local correlation adds to it."""
    first = Chain((guide.warp, guide.matrix))
    weight = _search_region()
    points = first(weight.grid.points())
    trusted = in_view(scan.grid, points) * sample(guide.healthy, points, outside=1)

    grid = weight.grid.with_spacing(_PREWARPED_MM)
    points = move(guide.matrix, grid.points() + regrid(guide.warp, grid).data)
    prewarped = Volume(sample(shrink(scan, _PREWARPED_MM), points, outside=None), grid.affine)
    second = deform(fixed, weight.holding(weight.data * trusted), prewarped, np.eye(4), levels)

    nodes = second.grid.points()
    return second.holding(Chain((second, guide.warp))(nodes) - nodes)


@with_one_thread
def register(scan: Volume, contrast: Contrast, guide: Guide | None = None) -> Registration:
    """Align the template with a scan.

    Args:
        scan: A whole, defaced or stripped head.
        contrast: The template to use: ``t1``, or ``t2`` for a b = 0 image, or a tissue's probability.
        guide: Where to start from. Without one, the pose is searched for.
    """
    if guide:
        scan = _scaled(scan, guide.matrix)
        fixed = _fixed(scan, contrast, guide.matrix)
        return Registration(guide.matrix, _refine(fixed, scan, guide, LEVELS[contrast]))
    matrix = find_affine(scan, contrast)
    scan = _scaled(scan, matrix)
    fixed = _fixed(scan, contrast, matrix)
    return Registration(matrix, deform(fixed, _search_region(), scan, matrix, LEVELS[contrast]))


def template_correlation(scan: Volume, contrast: Contrast, transform: Registration) -> Volume:
    """The local correlation of the aligned scan with the template; NaN outside the brain and the field of view."""
    scan = _scaled(scan, transform.matrix)
    grid = transform.warp.grid
    points = transform.to_scan(grid.points())
    measure = LocalCorrelation(regrid(_fixed(scan, contrast, transform.matrix), grid, 1.2), window=6)
    correlation = measure.map(sample(shrink(scan, 3), points, outside=None))
    return Volume(np.where(brain_mask(grid) & in_view(scan.grid, points), correlation, np.nan), grid.affine)
