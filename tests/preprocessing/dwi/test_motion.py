import numpy as np
import pytest
from helpers import person
from scipy import ndimage

from bids_cnn.demo.phantom import even_gradients, random_pose
from bids_cnn.preprocessing.dwi.motion import estimate_motion, undo_motion
from bids_cnn.preprocessing.dwi.qc import assess_diffusivity, assess_motion, assess_noise
from bids_cnn.preprocessing.dwi.slices import mend_lost_slices
from bids_cnn.spatial.grids import move
from bids_cnn.spatial.interpolation import sample
from bids_cnn.spatial.template import distance_from_brain

GRADIENTS = even_gradients(12)


@pytest.fixture(scope="module")
def still():
    return person(0).dwi(np.random.default_rng(0), GRADIENTS, motion=0)


@pytest.fixture(scope="module")
def distance(still):
    return sample(distance_from_brain(), person(0).to_template(still.grid.points()), outside=99)


def test_known_motion_and_eddy_currents_are_recovered(still, distance):
    rng, true, moved = np.random.default_rng(1), [np.eye(4)], [still.data[0]]
    for volume, direction in zip(still.data[1:], GRADIENTS.directions[1:], strict=True):
        eddy = np.eye(4)
        eddy[1, :3] += 0.02 * direction
        true.append(eddy @ random_pose(rng, 1.5))
        moved.append(ndimage.affine_transform(volume, np.linalg.solve(true[-1] @ still.affine, still.affine)))
    found, brain = (
        estimate_motion(still.holding(np.stack(moved)), GRADIENTS, distance < 8),
        still.grid.points()[:, distance == 0],
    )
    assert max(np.linalg.norm(move(error, brain), axis=0).mean() for error in found - true) < 0.5


def test_gradients_turn_with_the_head(still, distance):
    quarter_turn = np.array([[0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1.0]])
    corrected = undo_motion(still, GRADIENTS, np.tile(quarter_turn, (13, 1, 1)), still.holding(distance == 0))
    # The head's x axis has come to lie along the scanner's y, so it feels that gradient as its own x.
    np.testing.assert_allclose(corrected.gradients.directions[:, 0], GRADIENTS.directions[:, 1], atol=1e-12)
    np.testing.assert_allclose(corrected.motion[0, 3:], (0, 0, 90), atol=1e-9)


@pytest.mark.parametrize("where", [np.s_[4, :, :, 30], np.s_[7, 25]])
def test_a_lost_slice_is_mended_and_nothing_else_is_touched(still, distance, where):
    data = still.data.copy()
    data[where] *= 0.3
    assert mend_lost_slices(data, GRADIENTS, distance == 0).measures["mended_slices"] == 1
    assert data[where].mean() == pytest.approx(still.data[where].mean(), rel=0.15)
    data[where] = still.data[where]
    np.testing.assert_array_equal(data, still.data)


def test_a_signal_near_the_noise_floor_is_a_fault():
    noise = np.random.default_rng(0).normal(size=(2, 13, 7000))
    sound, faint = (assess_noise(np.hypot(level + noise[0], noise[1]), GRADIENTS) for level in (10, 1.5))
    assert sound.measures["signal_to_noise"] == pytest.approx(10, rel=0.1)
    assert (bool(sound.faults), bool(faint.faults)) == (False, True)


def test_much_motion_and_impossible_diffusivity_are_faults():
    nodding = np.outer([0, 1, 0, 1], [0, 0, 1, 1, 0, 0])
    assert not assess_motion([nodding]).faults
    assert assess_motion([3 * nodding]).faults
    assert not assess_diffusivity(np.array([0.8e-3])).faults
    assert assess_diffusivity(np.array([0.8])).faults
