"""Each patch of unusual tissue, with its size, side and regions."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import ndimage

from bids_cnn.preprocessing.anat.parcels import expected_in
from bids_cnn.preprocessing.anat.volumes import WHOLE_STRUCTURES
from bids_cnn.preprocessing.derivatives import Derivatives
from bids_cnn.spatial.grids import Volume
from bids_cnn.spatial.regions import MIN_ONE_SIDED_FRACTION, SIDES, all_structures, labels_at, sided_regions
from bids_cnn.spatial.transforms import Registration

_COLUMNS = {
    "volume_ml": "The volume of the patch, in ml",
    "side": "L, R or both; unknown if the header's orientation cannot be trusted",
    "regions": "The atlas's structures in which most of the patch lies",
    **{f"peak_{axis}": f"The patch's deepest point, in the scan's own {axis} in mm" for axis in "xyz"},
    "regions_touched": "Every row of the table of regions that the patch reaches into",
}
_DIRECTION = {"direction": "Whether the map's values are raised or lowered there"}
_REGIONS_NAMED = 3


def _side_of(points: np.ndarray) -> str:
    left = np.mean(points[0] < 0)
    if left > MIN_ONE_SIDED_FRACTION:
        return "L"
    if left < 1 - MIN_ONE_SIDED_FRACTION:
        return "R"
    return "both"


def _regions_at(points: np.ndarray) -> str | None:
    """The structures in which most of some template points (3, n) lie."""
    labels = labels_at(points)
    counts = {name: np.isin(labels[atlas], own).sum() for name, (atlas, own) in all_structures().items()}
    leading = pd.Series(counts).nlargest(_REGIONS_NAMED)
    return ", ".join(leading.index[leading > 0]) or None


def _regions_touched(points: np.ndarray) -> str | None:
    """The sided regions in which any of some template points (3, n) lie."""
    labels = np.stack(labels_at(points))
    present = [set(np.unique(own)) for own in labels]
    regions = [name for name, (atlas, own) in sided_regions().items() if present[atlas].intersection(own)]
    for name in WHOLE_STRUCTURES:
        sides = np.unique(points[0, expected_in(name, labels)] >= 0)
        regions += [f"{SIDES[int(right)]}-{name}" for right in sides]
    return ", ".join(regions) or None


def describe_lesions(mask: Volume, registration: Registration) -> pd.DataFrame:
    """Describe each connected patch of a mask.

    Args:
        mask: (x, y, z), in the scan's world.
        registration: The scan's.

    Returns:
        A row for each patch, the largest first, with ``volume_ml``, ``side``, ``regions`` and its deepest point in mm.
    """
    voxel_ml = abs(np.linalg.det(mask.affine)) / 1000
    patches, _ = ndimage.label(mask.data, np.ones((3, 3, 3)))
    rows = []
    for number, box in enumerate(ndimage.find_objects(patches), start=1):
        patch = mask.holding(patches).cropped(box)
        inside = patch.data == number
        depths = ndimage.distance_transform_edt(np.pad(inside, 1), mask.grid.spacing)[1:-1, 1:-1, 1:-1]
        points = patch.holding(inside).mask_points()
        peak = points[:, depths[inside].argmax()]
        warped = registration.to_template(points)
        rows.append([inside.sum() * voxel_ml, _side_of(warped), _regions_at(warped), *peak.round(1)])
        rows[-1].append(_regions_touched(warped))
    return pd.DataFrame(rows, columns=list(_COLUMNS)).sort_values("volume_ml", ascending=False)


def write_lesions(out: Derivatives, masks: Mapping[str | None, Volume]) -> float:
    """Write the mask of a scan's unusual tissue and the table of its patches, even if there are none.

    Args:
        out: The scan's derivatives.
        masks: (x, y, z) on the scan's grid, by the direction of the change: ``raised``, ``lowered``, or None if the
            scan's values have no unit.

    Returns:
        The volume of all patches, in ml.
    """
    tables = []
    for direction, mask in masks.items():
        table = describe_lesions(mask, out.registration)
        if not out.has_known_sides:
            table = table.assign(side="unknown", regions_touched=None)
        if direction:
            table["direction"] = direction
        tables.append(table)
    findings = pd.concat([table for table in tables if len(table)] or tables)
    out.table(out.name.stats("unusual"), findings.sort_values("volume_ml", ascending=False), _COLUMNS | _DIRECTION)

    whole = np.any([mask.data for mask in masks.values()], axis=0)
    out.native(out.name.unusual, whole, {"Type": "Lesion", "Description": "Tissue that looks unusual"})
    return float(findings["volume_ml"].sum())
