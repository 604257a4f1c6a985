"""Compare a head's registered pose with the orientation that its header states.

The template is symmetric, so a mirrored head registers as well as a true one. A flipped or permuted axis shows only
as a rotation in which nobody lies in a scanner, and the image cannot tell whether it also swapped left and right.
"""

from typing import NamedTuple

import numpy as np

from bids_cnn.spatial.affine import rotation_of

MAX_TILT_DEGREES = 60.0
"""A flexed neck tilts the head by up to about 45°, and a permuted axis by 90°."""
MAX_YAW_DEGREES = 135.0
"""Halfway between lying on the side and a flipped anterior-posterior axis."""
MAX_UPRIGHT_YAW_DEGREES = 45.0
"""Beyond this the head lies on its side, or the first two axes were swapped. The image cannot tell which."""


class HeadRotation(NamedTuple):
    """The rotation of a head relative to the header's axes, as a swing and a twist."""

    tilt_degrees: float
    """Between the head's superior axis and the header's, from 0 to 180."""
    yaw_degrees: float
    """About the superior axis, from 0 (supine) through 90 (on either side) to 180."""


def measure_head_rotation(matrix: np.ndarray) -> HeadRotation:
    """Decompose the rotation of the template-to-scan affine ``matrix`` (4, 4)."""
    rotation = rotation_of(matrix)
    tilt = np.arccos(np.clip(rotation[2, 2], -1, 1))
    yaw = np.arctan2(rotation[1, 0] - rotation[0, 1], rotation[0, 0] + rotation[1, 1])
    return HeadRotation(float(np.degrees(tilt)), abs(float(np.degrees(yaw))))


def is_plausible_pose(matrix: np.ndarray, max_yaw_degrees: float = MAX_YAW_DEGREES) -> bool:
    """Return whether the template-to-scan affine ``matrix`` (4, 4) shows a head as people lie in a scanner."""
    rotation = measure_head_rotation(matrix)
    return rotation.tilt_degrees <= MAX_TILT_DEGREES and rotation.yaw_degrees <= max_yaw_degrees


def has_orientation_conflict(matrix: np.ndarray, stored_affine: np.ndarray, *, is_skull_stripped: bool = False) -> bool:
    """Return whether a scan's header cannot be trusted for left and right.

    Args:
        matrix: (4, 4), the registered affine from the template to the scan.
        stored_affine: (4, 4), from the file's voxel indices, in their stored order, to the scan's world.
        is_skull_stripped: Whether software has rewritten the array, in which case its axes may have been swapped.
    """
    if np.array_equal(stored_affine, np.eye(4)):  # An array that was saved without its orientation.
        return True
    is_axis_aligned = np.count_nonzero(stored_affine[:3, :3]) == 3
    if np.array_equal(stored_affine, np.diag(stored_affine.diagonal())) or (is_skull_stripped and is_axis_aligned):
        return not is_plausible_pose(matrix, MAX_UPRIGHT_YAW_DEGREES)
    return not is_plausible_pose(matrix)
