"""Checks on the values of finished maps: each shows a brain's anatomy, and all are equally smooth."""

from collections.abc import Collection, Mapping
from functools import cache

import numpy as np
import pandas as pd
from scipy import ndimage

from bids_cnn.cohort.cohort import Cohort
from bids_cnn.errors import DataError, some_of
from bids_cnn.kinds import KINDS, title_of
from bids_cnn.spatial.grids import GRID_3MM, Volume
from bids_cnn.spatial.interpolation import in_view, sample
from bids_cnn.spatial.smoothness import MIN_COMPARED_FWHM_MM, MIN_VOXEL_COUNT, estimate_fwhm, find_smoother_maps
from bids_cnn.spatial.template import brain_mask, template

MAX_FWHM_RATIO_WITHIN_SITE = 1.35
MAX_FWHM_RATIO_BETWEEN_SITES = 1.5
"""Real diffusion scans of different scanners differ by up to 1.3, and smoothing by 6 mm gives 1.6 or more."""
MIN_RELATIVE_RANGE = 0.01
"""Of the 5th to the 95th percentile of a map's values in the brain, over the latter."""
MIN_TEMPLATE_CORRELATION = 0.05
"""With the best matching tissue. Real maps have 0.4 or more, and about 0.1 if their noise exceeds their signal."""
_MAX_TISSUE_FRACTION = 0.7
"""Of the brain. A binary segmentation of one tissue fills less, and is no constant map."""
_OWN_FWHM_MM = 5.0
"""Of the participant level's maps, which measure 4 to 6 mm. It stands in where a saved model stores none."""


@cache
def _get_interior() -> tuple[np.ndarray, np.ndarray]:
    """Return the brain's mask on ``GRID_3MM`` without its outer 6 mm, where tools mask differently, and its points."""
    mask = ndimage.binary_erosion(brain_mask(GRID_3MM), iterations=2)
    return mask, GRID_3MM.points()[:, mask]


@cache
def _sample_tissue_templates() -> np.ndarray:
    """Return the template's fluid-weighted image and tissue priors (3, voxels) at the interior points."""
    return np.array([sample(template(name), _get_interior()[1]) for name in ("t2", "gm", "wm")])


def _check_anatomy(kind: str, values: np.ndarray, valid: np.ndarray) -> str:
    """Return why a map's ``values`` (voxels,) at the interior points show no brain; empty if the ``valid`` ones do."""
    nonzero = values[valid & (values > 0)]
    if nonzero.size < MIN_VOXEL_COUNT:  # The study's check of coverage names that cause.
        return ""
    low, high = np.percentile(nonzero, [5, 95])
    if high - low < MIN_RELATIVE_RANGE * high and nonzero.size > _MAX_TISSUE_FRACTION * valid.sum():
        return f"has a constant value in the brain ({high:.3g}), so it is no map of {title_of(kind)}"
    if KINDS[kind].contrast is None:
        return ""
    correlation = np.abs(np.corrcoef(values[valid], _sample_tissue_templates()[:, valid])[0, 1:]).max()
    if correlation < MIN_TEMPLATE_CORRELATION:
        return f"does not show the anatomy of a brain: its correlation with the template is {correlation:.2f}"
    return ""


def inspect_map(kind: str, volume: Volume) -> tuple[float, str]:
    """Measure a map in an MNI space.

    Returns:
        Its smoothness as a FWHM in mm, or NaN; and its QC failure, or an empty string.
    """
    mask, points = _get_interior()
    values = sample(volume, points)
    valid = values > 0 if KINDS[kind].zero_is_missing else in_view(volume.grid, points)
    failure = _check_anatomy(kind, values, valid)
    if failure:
        return np.nan, failure
    data = np.zeros(mask.shape, np.float32)
    data[mask] = values
    valid_mask = mask.copy()
    valid_mask[mask] = valid
    return float(GRID_3MM.spacing[0]) * estimate_fwhm(data, valid_mask), ""


def _get_checked_fwhm(cohort: Cohort, kind: str) -> np.ndarray:
    """Return each row's FWHM (rows,), with NaN for the rows that ``--include`` names."""
    labels = cohort.people if cohort.unit == "person" else [name.stem for name in cohort.names]
    return np.where([label in cohort.kept_in for label in labels], np.nan, cohort.fwhm_mm[kind])


def _describe_maps(cohort: Cohort, rows: np.ndarray, fwhm_mm: np.ndarray) -> str:
    return f"FWHM {np.median(fwhm_mm[rows]):.1f} mm in {some_of([cohort.names[row].stem for row in rows], 20)}"


def require_uniform_smoothness(cohort: Cohort) -> None:
    """Raise ``DataError`` if some of a cohort's maps are smoother than the others, whatever their names declare."""
    groups = [(np.arange(len(cohort)), MAX_FWHM_RATIO_BETWEEN_SITES)]
    sites = cohort.sites["site"].fillna("")
    groups += [(np.flatnonzero(sites == site), MAX_FWHM_RATIO_WITHIN_SITE) for site in sites.unique()]
    for kind in cohort.fwhm_mm:
        fwhm_mm = _get_checked_fwhm(cohort, kind)
        for rows, max_ratio in groups:
            is_smoother = find_smoother_maps(fwhm_mm[rows], max_ratio)
            if is_smoother.any():
                sharper = rows[~is_smoother & np.isfinite(fwhm_mm[rows])]
                raise DataError(
                    f"The maps of {title_of(kind)} differ in their measured smoothness, which a study would take for "
                    "disease. Smooth all alike, or use --exclude; --include keeps a map regardless:"
                    f"\n  smoother, {_describe_maps(cohort, rows[is_smoother], fwhm_mm)}"
                    f"\n  sharper, {_describe_maps(cohort, sharper, fwhm_mm)}"
                )


def summarize_smoothness(cohort: Cohort, rows: Collection[int]) -> dict[str, float]:
    """Return the median FWHM in mm of some rows' maps of each kind, for a saved model to store."""
    medians = {kind: pd.Series(values).iloc[list(rows)].median() for kind, values in cohort.fwhm_mm.items()}
    return {kind: round(float(median), 1) for kind, median in medians.items() if np.isfinite(median)}


def compare_smoothness(cohort: Cohort, model_fwhm_mm: Mapping[str, float]) -> list[str]:
    """Compare new maps' smoothness with that of a saved model's.

    Args:
        cohort: The new participants.
        model_fwhm_mm: What ``summarize_smoothness`` returned; empty for a model of 0.4.0 or earlier.

    Returns:
        For each row, a caution if it differs as the maps of another scanner may; otherwise empty.

    Raises:
        DataError: If it differs by more than that.
    """
    cautions = [""] * len(cohort)
    for kind in cohort.fwhm_mm:
        is_own = cohort.provenance[kind].producer == "bids-cnn" and KINDS[kind].contrast
        expected = model_fwhm_mm.get(kind, _OWN_FWHM_MM if is_own else np.nan)
        fwhm_mm = _get_checked_fwhm(cohort, kind)
        ratios = fwhm_mm.clip(MIN_COMPARED_FWHM_MM) / np.maximum(expected, MIN_COMPARED_FWHM_MM)
        ratios = np.maximum(ratios, 1 / ratios)
        rows = np.flatnonzero(ratios > MAX_FWHM_RATIO_BETWEEN_SITES)
        if rows.size:
            raise DataError(
                f"The model was trained on maps of {title_of(kind)} whose measured smoothness is FWHM {expected:.1f} "
                f"mm, and it is {_describe_maps(cohort, rows, fwhm_mm)}; smooth them as the model's were"
            )
        for row in np.flatnonzero(ratios > MAX_FWHM_RATIO_WITHIN_SITE):
            cautions[row] = f"smoothness is FWHM {fwhm_mm[row]:.1f} mm where the model's people had {expected:.1f}"
    return cautions
