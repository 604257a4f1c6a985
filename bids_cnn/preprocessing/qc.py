"""Quality control (QC) of a scan's registration to the template."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from bids_cnn.spatial.coverage import QC, brain_coverage
from bids_cnn.spatial.grids import GRID_3MM, Volume
from bids_cnn.spatial.interpolation import in_view, sample, sample_labels
from bids_cnn.spatial.registration import Guide, is_stripped, template_correlation
from bids_cnn.spatial.template import Contrast, brain_mask
from bids_cnn.spatial.template_space import is_template_space
from bids_cnn.spatial.transforms import Registration
from bids_cnn.spatial.truncation import find_truncation

LEAST_CORRELATION: dict[Contrast, float] = {"t1": 0.75, "t2": 0.62, "gm": 0.6}
LEAST_LOCAL_CORRELATION: dict[Contrast, float] = {"t1": 0.65, "t2": 0.5, "gm": 0.45}
MOST_SATURATED = 0.01
_DARK_SLICE = 0.6
_UNLIKE_TEMPLATE = "does not look like the template once aligned"
_PARTLY_MISALIGNED = "part of the brain is not aligned"
_IMPOSSIBLE_PROPORTIONS = "shows a head of impossible proportions"
NOT_A_BRAIN = "do not look like a brain"
"""Part of the failure of a scan whose segmentation shows that the template was fitted to something else."""
_MOST_ELONGATION = 1.42
"""The affine's longest stretch over its shortest. In 183 real scans it is at most 1.31."""


def slice_means(data: np.ndarray, brain: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """The slices along an axis that hold enough brain to judge, and their means (..., slices) within it."""
    others = tuple(a - 3 for a in range(3) if a != axis)
    area = brain.sum(axis=others)
    judged = np.flatnonzero(area > 0.2 * area.max())
    sums = np.einsum(f"...xyz,xyz->...{'xyz'[axis]}", data, brain.astype(np.float32))
    return judged, sums[..., judged] / area[judged]


def dips(profile: np.ndarray, share: float) -> np.ndarray:
    """Where a profile (..., slices) falls below ``share`` of the median of the seven slices around."""
    return profile < share * ndimage.median_filter(profile, (1,) * (profile.ndim - 1) + (7,), mode="nearest")


def seen_voxels(scan: Volume, contrast: Contrast, transform: Registration) -> np.ndarray:
    """The voxels of the 3 mm template grid that the scan shows."""
    points = transform.to_scan(GRID_3MM.points())
    # Scanners and defacers write exact zeros over what they leave out; a lone zero is only dark fluid.
    blank = ndimage.binary_opening(sample_labels(scan, points) <= 0)
    return in_view(scan.grid, points) & (~blank | (contrast == "gm"))


def assess(
    scan: Volume, contrast: Contrast, transform: Registration, brain: np.ndarray, guide: Guide | None = None
) -> QC:
    """Judge an alignment.

    Args:
        scan: The image that was aligned.
        contrast: That of the template.
        transform: The alignment.
        brain: The mask on the scan's grid.
        guide: If it knows of a lesion, that is not held against the alignment.
    """
    correlation = template_correlation(scan, contrast, transform)
    local = correlation.data
    if guide:
        healthy = sample(guide.healthy, transform.to_scan(correlation.grid.points()), outside=1)
        local[healthy < 0.9] = np.nan
    seen_parts = [part[np.isfinite(part)] for part in _octants(local)]
    sizeable = [part for part in seen_parts if part.size > 500] or [np.zeros(1)]
    measures = {
        "likeness": float(np.concatenate(sizeable).mean()),
        "local_likeness": float(min(part.mean() for part in sizeable)),
    }
    faults = [*_misalignment(measures, contrast), *_distorted_header(transform.matrix)]
    if contrast != "gm" and _has_dark_slice(scan, brain):
        faults.append("has a slice that lost its signal")
    coverage = brain_coverage(seen_voxels(scan, contrast, transform), brain_mask(GRID_3MM))
    return QC(measures, tuple(faults)) | coverage | _measure_extent(scan, contrast, transform.matrix)


def _measure_extent(scan: Volume, contrast: Contrast, matrix: np.ndarray) -> QC:
    """Measure what is cut off in ``scan``, and whether it was scaled to a template. Neither is a QC failure."""
    truncation = find_truncation(scan, matrix, stripped=is_stripped(scan, matrix), zero_is_blank=contrast != "gm")
    measures = {"unscanned_fraction": truncation.fraction, "template_space": float(is_template_space(matrix))}
    return QC(measures, unscanned_regions=truncation.list_structures())


def has_failed_alignment(qc: QC) -> bool:
    """Return whether a failure in ``qc`` puts the brain mask in doubt, so that masked images may keep the face."""
    markers = (_UNLIKE_TEMPLATE, _PARTLY_MISALIGNED, _IMPOSSIBLE_PROPORTIONS, NOT_A_BRAIN)
    return any(marker in fault for fault in qc.faults for marker in markers)


def _misalignment(measures: dict[str, float], contrast: Contrast) -> Iterator[str]:
    if measures["likeness"] < LEAST_CORRELATION[contrast]:
        yield (
            f"{_UNLIKE_TEMPLATE} (likeness {measures['likeness']:.2f}); check its contrast, "
            "its header's orientation and voxel size, and the order of its slices"
        )
    elif measures["local_likeness"] < LEAST_LOCAL_CORRELATION[contrast]:
        yield f"{_PARTLY_MISALIGNED} (local likeness {measures['local_likeness']:.2f})"


def _distorted_header(matrix: np.ndarray) -> Iterator[str]:
    """The alignment fits a head of any proportions, so it would hide a wrong voxel size, and all volumes be wrong."""
    stretches = np.linalg.svd(matrix[:3, :3], compute_uv=False)
    if stretches.max() / stretches.min() > _MOST_ELONGATION:
        yield f"{_IMPOSSIBLE_PROPORTIONS}; check the voxel size in its header, and any gap between slices"


def _has_dark_slice(scan: Volume, brain: np.ndarray) -> bool:
    for axis in range(3):
        _, means = slice_means(scan.data, brain, axis)
        if dips(means, _DARK_SLICE).any():
            return True
    return False


def _octants(data: np.ndarray) -> list[np.ndarray]:
    parts = [data]
    for axis in range(3):
        parts = [half for part in parts for half in np.array_split(part, 2, axis)]
    return parts


def assess_saturation(values: np.ndarray, most: float = MOST_SATURATED) -> QC:
    """Judge a brain's raw values by the share that lie at their very highest, where a converter has cut them off."""
    share = float((values == values.max()).mean())
    if share <= most:
        return QC({"saturated": share})
    fault = f"is saturated: {share:.0%} of the brain is clipped at the highest value that the file holds"
    return QC({"saturated": share}, (fault,))
