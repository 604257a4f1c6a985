"""Finished maps are checked by their values: for anatomy, and for equal smoothness."""

import numpy as np
import pandas as pd
import pytest
from helpers import cohort_of, edit_participants, finished_maps, md_map, save_md
from scipy import ndimage

import bids_cnn
from bids_cnn.bids.images import read_volume
from bids_cnn.cohort.map_checks import MAX_FWHM_RATIO_WITHIN_SITE, inspect_map
from bids_cnn.errors import DataError
from bids_cnn.spatial.smoothness import estimate_fwhm, find_smoother_maps

SIGMA_PER_FWHM = 1 / np.sqrt(8 * np.log(2))


def smooth_map(data, fwhm_mm=6):
    return ndimage.gaussian_filter(data, fwhm_mm * SIGMA_PER_FWHM / 3)


@pytest.mark.parametrize("fwhm_voxels", [2, 3, 4])
def test_estimate_fwhm_recovers_kernel_from_smoothed_noise(fwhm_voxels):
    noise = np.random.default_rng(0).normal(size=(50, 50, 50))
    data = ndimage.gaussian_filter(noise, fwhm_voxels * SIGMA_PER_FWHM, mode="wrap", truncate=6)
    assert estimate_fwhm(7 * data + 100, np.ones(data.shape, bool)) == pytest.approx(fwhm_voxels, rel=0.06)


@pytest.mark.parametrize("smoothed_count", [0, 1, 10, 19, 20])
def test_find_smoother_maps_finds_subset_of_any_size(smoothed_count):
    is_smoothed = np.arange(20) < smoothed_count
    fwhm = np.where(is_smoothed, 8.7, 4.2) * np.random.default_rng(0).normal(1, 0.04, 20)
    expected = is_smoothed & (smoothed_count < 20)
    assert find_smoother_maps(np.append(fwhm, np.nan), 1.35).tolist() == [*expected, False]


def test_find_smoother_maps_ignores_noisy_map():
    assert not find_smoother_maps(np.array([2.5, 4.2, 4.3, 5.1]), 1.35).any()


def test_cohort_rejects_undeclared_smoothing_in_files(tmp_path):
    root = finished_maps(tmp_path / "in", range(5))
    for number in (1, 3):
        save_md(root, f"sub-{number:03}", smooth_map(md_map(number)))
    with pytest.raises(DataError, match=r"smoother, FWHM \S+ mm in sub-001, sub-003\n"):
        cohort_of(root)
    assert len(cohort_of(root, exclude=("001",), include=("003",))) == 4
    edit_participants(root, site=[*"ABABA"])
    with pytest.raises(DataError, match="measured smoothness"):
        cohort_of(root)


def test_predict_rejects_undeclared_smoothing_in_memory():
    maps = [md_map(number) for number in range(12)]
    people = pd.DataFrame({"diagnosis": ["control"] * 6 + ["PD"] * 6})
    with pytest.raises(DataError, match="measured smoothness"):
        bids_cnn.predict([*maps[:6], *map(smooth_map, maps[6:])], people)


@pytest.mark.parametrize(
    ("spread", "is_masked", "reason"),
    [(0, False, "constant value"), (0, True, "constant value"), (0.1, True, "does not show the anatomy")],
)
def test_cohort_leaves_out_map_without_anatomy(tmp_path, spread, is_masked, reason):
    root = finished_maps(tmp_path / "in", range(3))
    data = 8e-4 * np.random.default_rng(0).normal(1, spread, md_map(0).shape)
    save_md(root, "sub-001", (data * (md_map(0) > 0 if is_masked else 1)).astype(np.float32))
    cohort = cohort_of(root)
    assert cohort.people == ["sub-000", "sub-002"]
    assert reason in cohort.left_out["sub-001"]
    assert reason in cohort.quality[1][1].reason


def test_inspect_map_passes_real_anatomy_and_detects_4_mm_smoothing(data):
    volumes = [read_volume(path) for path in sorted(data.glob("md-like/sub-*/dwi/*.nii.gz"))[:20]]
    volumes.append(volumes[0].holding(smooth_map(volumes[0].data, 4)))
    fwhm_mm, failures = zip(*(inspect_map("md", volume) for volume in volumes), strict=True)
    assert not any(failures)
    assert not find_smoother_maps(np.array(fwhm_mm[:20]), MAX_FWHM_RATIO_WITHIN_SITE).any()
    assert np.flatnonzero(find_smoother_maps(np.array(fwhm_mm), MAX_FWHM_RATIO_WITHIN_SITE)).tolist() == [20]
