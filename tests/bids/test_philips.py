"""Philips's scaling, by the formulas in dcm2niix's documentation: DV = SV * RS + RI, and FP = DV / (RS * SS)."""

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bids_cnn.bids.philips import get_philips_scaling, read_display_values
from bids_cnn.bids.units import find_adc_unit
from bids_cnn.errors import DataError

STORED = np.arange(4096, dtype=np.int16).reshape(16, 16, 16)


def save_scaled(path, slope, intercept=0.0, *, as_floats=False):
    image = nib.Nifti1Image(STORED, np.eye(4))
    image.header.set_slope_inter(slope, intercept)
    if as_floats:
        image = nib.Nifti1Image((STORED * slope + intercept).astype(np.float32), np.eye(4))
    image.to_filename(path)
    return path


@given(
    rescale_slope=st.sampled_from([1.27773e-6, 9.66995e-4, 0.0012, 0.966995, 1.6]),
    scale_slope=st.sampled_from([0.0190212, 0.37, 651.74, 1190.0, 7.8e5]),
    intercept_steps=st.sampled_from([0, -1515]),
    representation=st.sampled_from(["floating-point", "display", "stored"]),
    as_floats=st.booleans(),
)
def test_read_display_values_identifies_representation_by_step(
    tmp_path_factory, rescale_slope, scale_slope, intercept_steps, representation, as_floats
):
    intercept = intercept_steps * rescale_slope
    header = {
        "floating-point": (1 / scale_slope, intercept / (rescale_slope * scale_slope)),
        "display": (rescale_slope, intercept),
        "stored": (1, 0),
    }[representation]
    path = save_scaled(tmp_path_factory.mktemp("philips") / "adc.nii", *header, as_floats=as_floats)
    sidecar = {
        "PhilipsRescaleSlope": rescale_slope,
        "PhilipsRescaleIntercept": intercept,
        "PhilipsScaleSlope": scale_slope,
        "UsePhilipsFloatNotDisplayScaling": 1,
    }
    display = read_display_values(path, get_philips_scaling(sidecar))
    assert display.candidate_factors == ()
    np.testing.assert_allclose(display.image.data, STORED * rescale_slope + intercept, atol=0.01 * rescale_slope)


def test_read_display_values_keeps_real_world_values_of_old_conversions(tmp_path):
    sidecar = {"PhilipsRescaleSlope": 9.66995e-4, "PhilipsRWVSlope": 9.66995e-7, "PhilipsScaleSlope": 1400}
    display = read_display_values(save_scaled(tmp_path / "adc.nii", 9.66995e-7), get_philips_scaling(sidecar))
    assert display.candidate_factors == ()
    np.testing.assert_allclose(display.image.data, STORED * 9.66995e-7, rtol=1e-5)


@pytest.mark.parametrize(("slope", "expected"), [(1 / 1190, (1,)), (1e-3, ()), (1, ())])
def test_read_display_values_distrusts_arbitrary_slope_without_sidecar(tmp_path, slope, expected):
    assert read_display_values(save_scaled(tmp_path / "adc.nii", slope), {}).candidate_factors == expected


def test_read_display_values_lists_both_representations_of_resampled_map(tmp_path):
    values = np.random.default_rng(0).uniform(0, 3, (32, 32, 32)).astype(np.float32)
    nib.Nifti1Image(values, np.eye(4)).to_filename(tmp_path / "adc.nii")
    scaling = {"PhilipsRescaleSlope": 0.0012, "PhilipsScaleSlope": 1190}
    assert read_display_values(tmp_path / "adc.nii", scaling).candidate_factors == pytest.approx((1, 1.428))


def test_get_philips_scaling_drops_invalid_values():
    sidecar = {"PhilipsRescaleSlope": "n/a", "PhilipsScaleSlope": 0, "PhilipsRWVSlope": float("nan")}
    assert get_philips_scaling(sidecar) == {}


@pytest.mark.parametrize("white_matter", [0.78, 0.78 / 1.428])
def test_find_adc_unit_selects_only_plausible_candidate(white_matter):
    assert white_matter * find_adc_unit(white_matter, (1, 1.428)) == pytest.approx(0.78e-3)


@pytest.mark.parametrize(("white_matter", "candidates"), [(0.55, (1,)), (0.72, (1, 1.2))])
def test_find_adc_unit_rejects_implausible_or_ambiguous_scaling(white_matter, candidates):
    with pytest.raises(DataError, match="PhilipsScaleSlope"):
        find_adc_unit(white_matter, candidates)
