import nibabel as nib
import numpy as np
import pytest
from helpers import AXIS_ORDERS, person, save
from scipy.spatial.transform import Rotation

from bids_cnn.preprocessing.header_qc import assess_headers
from bids_cnn.preprocessing.steps import register_to_template
from bids_cnn.spatial.filters import regrid

AFFINE = nib.affines.from_matvec(Rotation.from_euler("xy", [12, 5], degrees=True).as_matrix() * [1, 1.2, 2], [-9, 8, 7])
MIRROR = np.diag([-1, 1, 1, 1])


def save_forms(path, sform, qform=AFFINE, qform_code=1):
    header = nib.Nifti1Header()
    header.set_qform(qform, qform_code)
    header.set_sform(sform, 1)
    return save(path, nib.Nifti1Image(np.ones((4, 5, 6), np.float32), None, header))


@pytest.mark.parametrize(("sform", "qform"), [(MIRROR @ AFFINE, AFFINE), (AFFINE, AFFINE @ MIRROR)])
def test_assess_headers_marks_mirrored_forms(tmp_path, sform, qform):
    quality = assess_headers(np.eye(4), [save_forms(tmp_path / "a.nii", sform, qform)])
    assert "sform is a mirror image of its qform" in quality.faults[0]
    assert not quality.has_known_sides


@pytest.mark.parametrize(("qform_code", "field"), [(1, "qform"), (0, "pixdim")])
def test_assess_headers_marks_different_voxel_sizes_in_any_source(tmp_path, qform_code, field):
    wrong = save_forms(tmp_path / "b.nii", AFFINE @ np.diag([1, 1, 0.8, 1]), qform_code=qform_code)
    quality = assess_headers(np.eye(4), [save_forms(tmp_path / "a.nii", AFFINE), wrong])
    assert f"1 × 1.2 × 1.6 in its sform but 1 × 1.2 × 2 in its {field}" in quality.faults[0]
    assert quality.has_known_sides


def test_assess_headers_accepts_a_rigid_difference_in_every_axis_order(tmp_path):
    rigid = nib.affines.from_matvec(Rotation.from_euler("xz", [20, -30], degrees=True).as_matrix(), [30, -20, 10])
    for order in AXIS_ORDERS:
        qform = AFFINE @ nib.orientations.inv_ornt_aff(order, (4, 5, 6))
        assert not assess_headers(np.eye(4), [save_forms(tmp_path / "a.nii", rigid @ qform, qform)]).reason


def test_assess_headers_accepts_an_sform_with_default_pixdim(tmp_path):
    assert not assess_headers(np.eye(4), [save_forms(tmp_path / "a.nii", AFFINE, np.eye(4), qform_code=0)]).reason


def test_register_to_template_reports_reversed_slices_a_gap_and_its_sources_forms(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    head = person(0).t1w(np.random.default_rng(0))
    head = regrid(head, head.grid.with_spacing(2.5))
    path = save(tmp_path / "a.nii", head.holding(np.delete(head.data[..., ::-1], range(30, 34), axis=1)))
    source = save_forms(tmp_path / "b.nii", AFFINE @ np.diag([1, 1, 0.8, 1]))
    quality = register_to_template(path, "t1", source_files=[source]).registration_qc
    assert quality["measures"]["orientation_conflict"] == 1
    assert quality["measures"]["head_tilt_degrees"] > 160
    assert any("in its sform" in failure for failure in quality["faults"])
    assert any("adjacent coronal slices" in failure for failure in quality["faults"])
