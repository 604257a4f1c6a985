import numpy as np
import pytest

from bids_cnn.bids.images import read_volume
from bids_cnn.preprocessing.continuity import assess_continuity
from bids_cnn.spatial.grids import Volume


@pytest.fixture(scope="module")
def head(data):
    return read_volume(data / "ixi-t1w/sub-IXI383/anat/sub-IXI383_T1w.nii.gz")


@pytest.fixture(scope="module")
def brain(data):
    return read_volume(data / "ixi-labels/sub-IXI383_dseg.nii.gz").data > 0


def assess_without_slices(head, brain, axis, offset):
    deleted = int(np.argwhere(brain)[:, axis].mean()) + offset + np.arange(3)
    return assess_continuity(head.holding(np.delete(head.data, deleted, axis)), np.delete(brain, deleted, axis))


@pytest.mark.parametrize(("axis", "name"), [(0, "sagittal"), (1, "coronal"), (2, "axial")])
def test_assess_continuity_marks_missing_slices_of_1_mm(data, axis, name):
    head = read_volume(data / "depression-t1w/sub-52/anat/sub-52_T1w.nii.gz")
    assert f"adjacent {name} slices" in assess_without_slices(head, head.data > 0, axis, 10).reason


def test_assess_continuity_marks_missing_slices_of_2_mm_at_a_hippocampus(head, brain):
    assert "adjacent sagittal slices" in assess_without_slices(head, brain, 0, -13).reason


def test_assess_continuity_accepts_a_complete_scan_with_a_gain_step_or_repeated_slices(head, brain):
    assert not assess_continuity(head, brain).reason
    assert not assess_continuity(head.holding(head.data * np.where(np.arange(120) < 80, 1, 1.3)), brain).reason
    upsampled = Volume(head.data.repeat(2, axis=2), head.affine @ np.diag([1, 1, 0.5, 1]))
    assert not assess_continuity(upsampled, brain.repeat(2, axis=2)).reason


@pytest.mark.parametrize("thickness", [0, 1, 2])
def test_assess_continuity_accepts_a_mask_too_thin_to_measure(thickness):
    image = Volume(np.random.default_rng(0).uniform(1, 2, (40, 40, 40)), np.diag([3, 3, 3, 1]))
    assert not assess_continuity(image, np.broadcast_to(np.arange(40) < thickness, image.data.shape)).reason
