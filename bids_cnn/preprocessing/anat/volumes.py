"""Each region's volume from the segmentation, and why some regions get none."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import ndimage

from bids_cnn.networks.brain import BRAIN_GRID
from bids_cnn.preprocessing.anat.parcels import expected_in, parcels_of, side_numbers
from bids_cnn.preprocessing.anat.segmentation import Segmentation
from bids_cnn.preprocessing.anat.structures import CLASSES, LESION, WHOLE
from bids_cnn.spatial.grids import GRID_3MM, Grid, Volume, move
from bids_cnn.spatial.interpolation import in_view, sample, sample_labels
from bids_cnn.spatial.regions import ATLASES, SIDES, labels_at, sided_regions
from bids_cnn.spatial.template import brain_mask
from bids_cnn.spatial.transforms import Registration
from bids_cnn.spatial.truncation import Truncation

WHOLE_STRUCTURES = ("cerebral-cortex", "cerebral-white-matter", "cerebellar-cortex")
"""The classes that get rows of their own beside those of their parts."""
COARSEST_FOR_VOLUMES_MM = 3.1
TRUNCATED = "lies partly outside the scan"
_LEAST_COVERAGE = 0.97
_MIN_EDGE_CONTACT_MM2 = 500
"""The brain's contact with the edge of the field of view that counts as a cut. A smaller cap holds under 1 ml."""
_MIN_TRUNCATED_ML = 0.15
"""Of a region, in a cut or next to it. Since it is absolute, a structure is truncated whenever one of its parts is."""
_MOST_LESION = 0.05
_LEAST_CERTAINTY = 0.45
"""The mean share of a structure in its own voxels. The thinnest healthy structure, the temporal horn, has about 0.6."""
_LEAST_JUDGED_ML = 0.5
"""A smaller structure is all edge, so its certainty says nothing."""
_LEAST_SHARE = 3
"""In bytes. Lower shares are the network's doubt about far-away classes, and not a part of the voxel."""


@dataclass(frozen=True)
class LabelImages:
    """Labels (x, y, z) on a scan's grid."""

    structures: np.ndarray
    """As in ``structure_table``."""
    atlas: np.ndarray
    """CerebrA's."""


def label_images(segmentation: Segmentation, registration: Registration, head: Volume) -> LabelImages:
    """Label the voxels of the mask ``head``, which lies on the scan's grid and holds the whole skull."""
    points = head.mask_points()
    classes = segmentation.classes_at(points)
    left = sample_labels(Volume(segmentation.left, segmentation.affine), points)
    structures = np.zeros_like(classes)
    atlas = np.zeros_like(classes)
    for number, name in enumerate(CLASSES[1:], start=1):
        voxels = np.flatnonzero(classes == number)
        warped = registration.to_template(points[:, voxels])
        structures[voxels] = 2 * number - 1 + side_numbers(name, warped, left[voxels])
        atlas[voxels] = parcels_of(name, warped, left[voxels])[0]

    images = LabelImages(np.zeros(head.data.shape, np.uint8), np.zeros(head.data.shape, np.uint8))
    images.structures[head.data] = structures
    images.atlas[head.data] = atlas
    return images


class _Sums:
    """Sums of some quantities over the voxels of every region."""

    def __init__(self, *quantities: str) -> None:
        self._quantities = quantities
        self._by_label = np.zeros((len(ATLASES), 256, len(quantities)))
        self._whole: dict[str, np.ndarray] = {}

    def add(self, labels: np.ndarray, values: np.ndarray) -> None:
        """Add values (quantities, n) at voxels with these labels (atlases, n)."""
        for atlas, own in enumerate(labels):
            for column, weights in enumerate(values):
                self._by_label[atlas, :, column] += np.bincount(own, weights, 256)

    def add_whole(self, name: str, sides: np.ndarray, values: np.ndarray) -> None:
        """Give a class its own rows, from values (quantities, n) at voxels on these sides (n,)."""
        for number, side in enumerate(SIDES):
            self._whole[f"{side}-{name}"] = values[:, sides == number].sum(axis=1)

    def table(self) -> pd.DataFrame:
        rows = {}
        for region, (atlas, labels) in sided_regions().items():
            rows[region] = self._by_label[atlas, list(labels)].sum(axis=0)
        return pd.DataFrame.from_dict(rows | self._whole, orient="index", columns=list(self._quantities))


def _voxels_by_class(
    segmentation: Segmentation, mask: np.ndarray | None = None
) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    """Yield each healthy class's name, and the scan points, shares and sides of its voxels within ``mask``."""
    for number in range(CLASSES.index("cerebral-cortex"), LESION):
        places = np.flatnonzero(segmentation.shares[number] >= _LEAST_SHARE)
        if mask is not None:
            places = places[mask.ravel()[places]]
        points = move(segmentation.affine, np.array(np.unravel_index(places, segmentation.left.shape)))
        shares = segmentation.shares[number].ravel()[places] / np.float32(WHOLE)
        yield CLASSES[number], points, shares, segmentation.left.ravel()[places]


def _measure(segmentation: Segmentation, registration: Registration, grey: Volume) -> pd.DataFrame:
    sums = _Sums("volume_ml", "gm_volume_ml", "certain_ml")
    for name, points, shares, left in _voxels_by_class(segmentation):
        warped = registration.to_template(points)
        values = np.stack([shares, shares * sample(grey, points), shares * shares]) * np.float64(segmentation.voxel_ml)
        sums.add(parcels_of(name, warped, left), values)
        if name in WHOLE_STRUCTURES:
            sums.add_whole(name, side_numbers(name, warped, left), values)
    return sums.table()


def _sum_in_atlas(points: np.ndarray, values: np.ndarray, *quantities: str) -> pd.DataFrame:
    """Sum ``values`` (quantities, n) over each region, as the atlas has it at the template ``points`` (3, n)."""
    labels = np.stack(labels_at(points))
    sums = _Sums(*quantities)
    sums.add(labels, values)
    for name in WHOLE_STRUCTURES:
        own = expected_in(name, labels)
        sums.add_whole(name, (points[0, own] >= 0).astype(np.uint8), values[:, own])
    return sums.table()


def _expected_places(segmentation: Segmentation, registration: Registration, seen: np.ndarray) -> pd.DataFrame:
    """The shares of each region that were seen and that a lesion takes, where the warped atlas expects the region."""
    grid = GRID_3MM.with_spacing(2.0)
    points = grid.points()[:, brain_mask(grid)]
    lesion = np.zeros(points.shape[1], np.float32)
    if segmentation.lesion_ml:
        lesion = sample(segmentation.share_of("unusual-tissue"), registration.to_scan(points))
    values = np.stack([np.ones_like(lesion), sample_labels(Volume(seen, GRID_3MM.affine), points), lesion])
    table = _sum_in_atlas(points, values, "voxels", "seen", "lesion")
    return table[["seen", "lesion"]].div(table["voxels"], axis="index")


def _find_cut_surface(segmentation: Segmentation, scan: Grid, truncation: Truncation) -> np.ndarray:
    """Return the voxels of ``BRAIN_GRID`` in or next to a cut. An intact brain does not touch the edge of ``scan``."""
    points = BRAIN_GRID.points()
    outside = ~in_view(scan, move(segmentation.matrix, points))
    tissue = segmentation.share_of("background", "extracerebral-fluid").data < 0.5
    contact = tissue & ~outside & ndimage.maximum_filter(outside, 3)
    surface = np.zeros_like(contact)
    min_voxel_count = _MIN_EDGE_CONTACT_MM2 / BRAIN_GRID.spacing[0] ** 2
    if np.count_nonzero(contact) >= min_voxel_count:
        components, _ = ndimage.label(contact, np.ones((3, 3, 3)))
        surface = contact & (np.bincount(components.ravel()) >= min_voxel_count)[components]
    if truncation.mask.data.any():
        surface |= ndimage.maximum_filter(sample_labels(truncation.mask, points), 3)
    return surface


def find_truncated_regions(
    segmentation: Segmentation, registration: Registration, scan: Grid, truncation: Truncation
) -> list[str]:
    """Return the sided regions that border on a cut, or that the affinely aligned atlas expects in one.

    Args:
        segmentation: The scan's.
        registration: The same scan's.
        scan: The scan's grid.
        truncation: What is cut off in the scan.
    """
    surface = _find_cut_surface(segmentation, scan, truncation)
    if not surface.any():
        return []
    sums = _Sums("bordering_ml")
    for name, points, shares, left in _voxels_by_class(segmentation, surface):
        warped = registration.to_template(points)
        values = shares[None] * np.float64(segmentation.voxel_ml)
        sums.add(parcels_of(name, warped, left), values)
        if name in WHOLE_STRUCTURES:
            sums.add_whole(name, side_numbers(name, warped, left), values)

    points = truncation.brain_mask.mask_points()
    values = np.full((1, points.shape[1]), truncation.mask.grid.spacing.prod() / 1000)
    table = sums.table().join(_sum_in_atlas(points, values, "missing_ml"))
    return list(table.index[table.max(axis="columns") >= _MIN_TRUNCATED_ML])


def measure_intracranial_volume(segmentation: Segmentation, truncation: Truncation) -> float:
    """Return the intracranial volume in ml, with the template's brain in place of what is cut off."""
    missing = truncation.brain_mask
    if not missing.data.any():
        return segmentation.intracranial_ml
    background = sample(segmentation.share_of("background"), move(segmentation.matrix, missing.mask_points()))
    voxel_ml = abs(np.linalg.det(segmentation.matrix @ missing.affine)) / 1000
    return segmentation.intracranial_ml + float(background.sum() * voxel_ml)


def _objection(region: pd.Series) -> str | None:
    if region["seen"] < _LEAST_COVERAGE:
        return TRUNCATED
    if region["lesion"] > _MOST_LESION:
        return "holds unusual tissue"
    if str(region.name).endswith("optic-chiasm"):
        return "is too thin to be segmented"
    if region["volume_ml"] > _LEAST_JUDGED_ML and region["certain_ml"] < _LEAST_CERTAINTY * region["volume_ml"]:
        return "could not be outlined with confidence"
    return None


def measure_regions(
    segmentation: Segmentation,
    registration: Registration,
    grey: Volume,
    seen: np.ndarray,
    objections: Mapping[str, str],
) -> pd.DataFrame:
    """A row for each sided region.

    Args:
        segmentation: The scan's.
        registration: The same scan's, which places the atlas.
        grey: The probability of grey matter, on the scan's grid.
        seen: The voxels of ``GRID_3MM`` that the scan shows.
        objections: What is already known to be wrong with some regions.

    Returns:
        ``volume_ml`` and ``gm_volume_ml``, which are NaN where the column ``caution`` gives a reason.
    """
    table = _measure(segmentation, registration, grey).join(_expected_places(segmentation, registration, seen))
    slice_mm = float(grey.grid.spacing.max())
    table["caution"] = [objections.get(str(name)) or _objection(region) for name, region in table.iterrows()]
    if slice_mm > COARSEST_FOR_VOLUMES_MM:
        table["caution"] = f"slices of {slice_mm:.1f} mm are too thick"
    table.loc[table["caution"].notna(), ["volume_ml", "gm_volume_ml"]] = np.nan
    return table[["volume_ml", "gm_volume_ml", "caution"]].rename_axis("region")
