"""Registration and its quality check, on a simulated head whose true transform is known."""

import numpy as np
import pytest
from helpers import person, register_and_assess, series
from scipy.spatial.transform import Rotation

from bids_cnn.errors import DataError
from bids_cnn.preprocessing.qc import assess
from bids_cnn.spatial.grids import GRID_3MM, Volume, move
from bids_cnn.spatial.interpolation import sample
from bids_cnn.spatial.template import brain_mask, template
from bids_cnn.spatial.transforms import Registration

BRAIN = GRID_3MM.points()[:, brain_mask(GRID_3MM)]


@pytest.fixture(scope="module")
def head():
    return person(0).t1w(np.random.default_rng(0))


def aligned(scan, contrast="t1"):
    return register_and_assess(scan, contrast)


@pytest.fixture(scope="module")
def sound(head):
    return aligned(head)


def error(found, moved=None):
    """The mean distance, in mm, from where each point of the template's brain should be."""
    places = move(np.eye(4) if moved is None else np.linalg.inv(moved), found.transform.to_scan(BRAIN))
    return np.linalg.norm(person(0).to_template(places) - BRAIN, axis=0).mean()


def test_the_true_transform_is_recovered_without_folding(sound):
    assert error(sound) < 0.8
    assert not sound.quality.reason
    warp = sound.transform.warp
    slopes = np.stack(np.gradient(warp.data + warp.grid.points(), axis=(1, 2, 3)))
    assert np.linalg.det(np.moveaxis(slopes, (0, 1), (-2, -1))).min() > 0


def test_the_inverse_undoes_the_transform(sound):
    there_and_back = sound.transform.to_template(sound.transform.to_scan(BRAIN))
    assert np.linalg.norm(there_and_back - BRAIN, axis=0).max() < 0.5


def test_a_tilted_head_with_a_long_neck_and_a_far_origin_is_found(head):
    moved = np.eye(4)
    moved[:3] = np.column_stack([Rotation.from_euler("xyz", (35, -15, 20), degrees=True).as_matrix(), (300, -200, 150)])
    data = np.pad(head.data, ((0, 0), (0, 0), (60, 0)))
    data[18:66, 20:70, :62] = np.percentile(head.data, 90)
    below = head.grid.cropped((slice(0, 1), slice(0, 1), slice(-60, 1))).affine
    assert error(aligned(Volume(data, moved @ below)), moved) < 0.8


def test_a_stripped_head_is_aligned_as_well(head, sound):
    brain = sample(template("brain"), person(0).to_template(head.grid.points())) > 0.5
    found = aligned(head.holding(head.data * brain))
    assert error(found) < min(0.8, 1.25 * error(sound))
    assert not found.quality.reason


def test_negative_intensities_around_the_head_change_nothing(head, sound):
    outside = sample(template("t1"), person(0).to_template(head.grid.points())) == 0
    negative = aligned(head.holding(np.where(outside, -500, head.data)))
    blank = aligned(head.holding(np.where(outside, 0, head.data)))
    np.testing.assert_array_equal(negative.transform.warp.data, blank.transform.warp.data)
    assert error(negative) == pytest.approx(error(sound), abs=0.05)
    assert not negative.quality.reason


def test_a_wrong_alignment_is_marked(head, sound):
    shifted = sound.transform.matrix + np.pad([[0], [6], [0]], ((0, 1), (3, 0)))
    assert "does not look like" in assess(head, "t1", Registration(shifted, sound.transform.warp), sound.brain).reason


def test_a_dropped_slice_is_marked(head, sound):
    data = head.data.copy()
    data[:, :, 45] = 0
    assert "lost its signal" in assess(head.holding(data), "t1", sound.transform, sound.brain).reason


def test_the_wrong_contrast_is_marked(head):
    assert aligned(head, "t2").quality.reason


def test_a_slab_is_marked_for_its_coverage():
    scan, _ = series()
    slab = scan.holding(scan.data[0]).cropped((slice(0, 56), slice(0, 70), slice(26, 58)))
    assert "of the brain" in aligned(slab, "t2").quality.reason


def test_a_blank_image_is_refused(head):
    with pytest.raises(DataError, match="blank"):
        aligned(head.holding(np.zeros_like(head.data)))
