"""Affines like those registered for real scans, native and scaled to a template."""

import numpy as np
import pytest
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from bids_cnn.spatial.template_space import is_template_space


@pytest.mark.parametrize(
    ("scales", "pitch_degrees", "shift_mm", "expected"),
    [
        pytest.param((1, 1, 1), 0, (0, 0, 0), True, id="the template itself"),
        pytest.param((1.01, 1.02, 0.95), 12, (1, 0, 8), True, id="scaled to its extent without rotation"),
        pytest.param((0.98, 1, 0.99), 1, (90, 126, 72), True, id="origin lost"),
        pytest.param((0.86, 0.87, 0.79), 0, (1, -2, 5), False, id="rigid alignment of a small head"),
        pytest.param((0.98, 1.02, 0.88), 0, (0, 0, 0), False, id="rigid alignment of a large head"),
        pytest.param((0.95, 1.04, 0.94), 12, (3, 25, 10), False, id="a very large head in the scanner"),
    ],
)
def test_is_template_space_needs_template_size_and_pose(scales, pitch_degrees, shift_mm, expected):
    linear = Rotation.from_euler("x", pitch_degrees, degrees=True).as_matrix() @ np.diag(scales)
    assert is_template_space(from_matvec(linear, shift_mm)) == expected
