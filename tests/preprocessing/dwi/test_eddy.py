"""Eddy currents against head motion, in simulated poses."""

import numpy as np
import pytest

from bids_cnn.demo.phantom import even_gradients
from bids_cnn.preprocessing.dwi.eddy import remove_eddy_currents
from bids_cnn.preprocessing.dwi.gradients import Gradients
from bids_cnn.preprocessing.dwi.qc import assess_motion


def shuffle_gradients(count, rng):
    return even_gradients(count)[np.r_[0, 1 + rng.permutation(count)]]


@pytest.mark.parametrize("is_axis_known", [True, False])
def test_remove_eddy_currents_recovers_head_motion_in_two_shells(is_axis_known):
    rng = np.random.default_rng(0)
    gradients = Gradients.join([shuffle_gradients(12, rng), even_gradients(12, 250)])
    motion = rng.normal(0, 0.1, (26, 6))
    motion[15:, 1] += 1.5
    amplitudes = gradients.directions * np.sqrt(gradients.bvalues / 1000)[:, None]
    poses = motion.copy()
    poses[:, [1, 3, 5]] += amplitudes @ [[3, 0, 1.5], [3, 0, 0], [-3, 1.5, 0]]
    axes = np.array([[0, -2.0, 0]]) if is_axis_known else np.eye(3)
    assert assess_motion([poses]).faults
    np.testing.assert_allclose(remove_eddy_currents(poses, gradients, axes), motion, atol=0.2)


def test_remove_eddy_currents_keeps_shifts_across_encoding_axis():
    gradients = shuffle_gradients(12, np.random.default_rng(0))
    poses = np.outer(3 * gradients.directions[:, 0], [0, 0, 1, 0, 1, 0])
    np.testing.assert_allclose(remove_eddy_currents(poses, gradients, np.array([[0, 1.0, 0]])), poses, atol=1e-9)


def test_remove_eddy_currents_keeps_random_motion():
    rng = np.random.default_rng(0)
    ratios = []
    for _ in range(100):
        poses = rng.normal(0, 1.5, (13, 6))
        motion = remove_eddy_currents(poses, shuffle_gradients(12, rng), np.eye(3))
        before, after = (assess_motion([one]).measures["mean_motion_mm"] for one in (poses, motion))
        ratios.append(after / before)
    assert np.mean(ratios) > 0.99
    assert np.mean(np.less(ratios, 0.999)) < 0.1
