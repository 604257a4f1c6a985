import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from bids_cnn.spatial.orientation import has_orientation_conflict, measure_head_rotation

SCANNER_AFFINE = np.array([[-1.0, 0, 0, 90], [0, 1, 0, -126], [0, 0, 1, -72], [0, 0, 0, 1]])


def build_pose(axes, degrees):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler(axes, degrees, degrees=True).as_matrix() @ np.diag([0.85, 0.95, 0.9])
    return matrix


@given(st.floats(-170, 170), st.floats(-179, 179))
def test_measure_head_rotation_separates_tilt_from_yaw(tilt, yaw):
    rotation = measure_head_rotation(build_pose("xz", [tilt, yaw]))
    assert rotation == pytest.approx((abs(tilt), abs(yaw)), abs=1e-3)


@given(st.floats(-45, 45), st.floats(-110, 110))
def test_has_orientation_conflict_accepts_nodding_and_lying_on_the_side(tilt, yaw):
    assert not has_orientation_conflict(build_pose("xz", [tilt, yaw]), SCANNER_AFFINE)


@pytest.mark.parametrize(("axis", "degrees"), [("x", 90), ("x", -90), ("y", 90), ("x", 180), ("y", 180), ("z", 180)])
@pytest.mark.parametrize("tilt", [-20, 0, 20])
def test_has_orientation_conflict_detects_flipped_and_permuted_axes(axis, degrees, tilt):
    assert has_orientation_conflict(build_pose(axis, degrees) @ build_pose("x", tilt), SCANNER_AFFINE)


def test_has_orientation_conflict_distrusts_placeholder_affines():
    assert has_orientation_conflict(build_pose("z", 0), np.eye(4))
    assert has_orientation_conflict(build_pose("z", 90), np.diag([2.0, 2, 2, 1]))
    assert not has_orientation_conflict(build_pose("z", 10), np.diag([2.0, 2, 2, 1]))


def test_has_orientation_conflict_distrusts_lateral_pose_of_stripped_axis_aligned_scan():
    lateral = build_pose("z", 90)
    assert has_orientation_conflict(lateral, SCANNER_AFFINE, is_skull_stripped=True)
    assert not has_orientation_conflict(lateral, build_pose("x", 12) @ SCANNER_AFFINE, is_skull_stripped=True)
    assert not has_orientation_conflict(build_pose("z", 10), SCANNER_AFFINE, is_skull_stripped=True)
