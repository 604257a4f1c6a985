import numpy as np
import pytest
import tensorflow as tf
from helpers import person
from scipy import ndimage

from bids_cnn.networks.inference import convolve_3d
from bids_cnn.preprocessing.anat.background import without_noisy_background
from bids_cnn.preprocessing.anat.hippocampus import measure_hippocampi, measure_shape
from bids_cnn.preprocessing.anat.temporal_lobe import LEFT_BOX, segment_hemispheres
from bids_cnn.spatial.interpolation import sample
from bids_cnn.spatial.regions import atlas_mask
from bids_cnn.spatial.template import template


@pytest.mark.parametrize("stride", [1, 2])
def test_the_convolution_equals_tensorflows(stride):
    rng = np.random.default_rng(0)
    image, kernel = rng.random((4, 6, 8, 3), np.float32), rng.random((3, 3, 3, 3, 5), np.float32)
    expected = tf.nn.conv3d(image[None], kernel, [1, *[stride] * 3, 1], "SAME")[0]
    np.testing.assert_allclose(convolve_3d(image, kernel, stride), expected, rtol=1e-4)


def test_the_shape_of_an_elliptic_cylinder_is_measured():
    x, _, z = LEFT_BOX.points()
    probabilities = np.zeros((6, *LEFT_BOX.shape), np.float32)
    probabilities[1] = ((x + 26) / 10) ** 2 + ((z + 14) / 5) ** 2 < 1
    found = measure_shape(probabilities)
    assert [found["roundness"], found["medial_position"]] == pytest.approx([0.5, 26], rel=0.04)
    assert found["verticality"] < 2


@pytest.fixture(scope="module")
def head():
    return template("t1").holding(template("t1").data.astype(np.float32))


def measures(image, matrix=None):
    matrix = np.eye(4) if matrix is None else matrix
    return measure_hippocampi(segment_hemispheres(image, matrix), matrix, ["", ""])


def test_a_resected_side_is_flagged_and_has_no_measure_and_a_mirror_swaps_the_sides(head):
    cavity = ndimage.binary_dilation(atlas_mask("left-hippocampus", head.grid), iterations=2)
    resected = head.holding(np.where(cavity, 0.2 * head.data.max(), head.data))
    found, mirrored = measures(resected), measures(resected, np.diag([-1.0, 1, 1, 1]))
    assert found["flag"].notna().tolist() == found["volume_ml"].isna().tolist() == [True, False]
    assert 3.5 < found["volume_ml"][1] < 6
    assert mirrored["roundness"][0] == pytest.approx(found["roundness"][1], abs=0.01)


def test_an_mp2rage_background_is_removed_and_an_ordinary_image_is_left():
    scan = person(0).t1w(np.random.default_rng(0))
    air = sample(template("t1"), person(0).to_template(scan.grid.points())) < 15
    noisy = np.where(air, np.random.default_rng(0).uniform(0, scan.data.max(), air.shape), scan.data).astype(np.float32)
    brain = sample(template("brain"), person(0).to_template(scan.grid.points())) > 0.5
    cleaned = without_noisy_background(scan.holding(noisy)).data
    assert 0 < cleaned.min() <= 0.01 * noisy.max()
    assert (cleaned[air] == cleaned.min()).mean() > 0.9
    assert (cleaned[brain] == noisy[brain]).mean() > 0.99
    assert without_noisy_background(scan) is scan
