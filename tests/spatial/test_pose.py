"""The pose search, on simulated heads with a known affine and on a real head with simulated defects."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bids_cnn.bids.images import read_volume
from bids_cnn.spatial.affine import AFFINE
from bids_cnn.spatial.filters import shrink, smooth
from bids_cnn.spatial.grids import GRID_3MM, Grid, Volume, move
from bids_cnn.spatial.interpolation import sample
from bids_cnn.spatial.multistart import align_starts
from bids_cnn.spatial.pose import flatten_intensities
from bids_cnn.spatial.registration import find_affine
from bids_cnn.spatial.template import brain_mask, distance_from_brain, template

BRAIN_POINTS = GRID_3MM.points()[:, brain_mask(GRID_3MM)]
HEAD_GRID = Grid.regular((64, 76, 64), 3.0, (-95.0, -130.0, -85.0))


def measure_error(matrix, expected):
    return np.linalg.norm(move(matrix - expected, BRAIN_POINTS), axis=0).mean()


def build_affine(degrees, scale=0.9, shift=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([scale * Rotation.from_euler("xyz", degrees, degrees=True).as_matrix(), shift])
    return matrix


def simulate_head(matrix):
    return Volume(sample(shrink(template("t1"), 3), HEAD_GRID.points()), matrix @ HEAD_GRID.affine)


def compute_coil_gain(template_points):
    """Return a gain that is lowest in front of the brain's centre, and about six times as high at the occiput."""
    x, y, z = template_points
    return np.exp(np.minimum((x**2 + (y - 10) ** 2 + z**2) / 80**2, 2.5))


def test_align_starts_recovers_an_affine_from_each_start_and_skips_one_out_of_view():
    expected = build_affine((5, -4, 6), shift=(3, -2, 4))
    image = smooth(simulate_head(expected), 4)
    points = BRAIN_POINTS[:, ::40]
    references = 3 - 2 * sample(image, move(expected, points))[None]
    starts = np.array(
        [build_affine((0, 0, 0)), build_affine((9, 0, 9), 0.95), build_affine((0, 0, 0), shift=[900] * 3)]
    )
    result = align_starts(image, points, references, starts, AFFINE, 40, 8)
    assert max(measure_error(matrix, expected) for matrix in result.matrices[:2]) < 0.1
    np.testing.assert_allclose(result.explained, [1, 1, 0], atol=1e-3)
    np.testing.assert_array_equal(result.overlap, [1, 1, 0])


def test_flatten_intensities_removes_coil_gain():
    head = simulate_head(np.eye(4))
    biased = head.holding(head.data * compute_coil_gain(HEAD_GRID.points()))
    plain, flattened = (sample(flatten_intensities(image), BRAIN_POINTS) for image in (head, biased))
    assert np.log(flattened / plain).std() < 0.35 * np.log(compute_coil_gain(BRAIN_POINTS)).std()


@pytest.mark.parametrize("degrees", [(0, 180, 0), (0, 0, 180), (100, 0, 0), (10, 0, 90)])
def test_find_affine_finds_flipped_and_permuted_axes(degrees):
    expected = build_affine(degrees, shift=(40, -80, 10))
    assert measure_error(find_affine(simulate_head(expected), "t1"), expected) < 1


@pytest.mark.parametrize("participant", ["12", "16"])
def test_find_affine_is_robust_to_coil_gain_and_bright_scalp(data, participant):
    head = read_volume(data / f"elderly/sub-{participant}/anat/sub-{participant}_T1w.nii.gz")
    expected = find_affine(head, "t1")
    points = move(np.linalg.inv(expected), head.grid.points())
    distance = sample(distance_from_brain(), points, outside=99)
    degraded = np.where((distance > 9) & (distance < 20), 3 * np.median(head.data[distance == 0]), head.data)
    assert measure_error(find_affine(head.holding(degraded * compute_coil_gain(points)), "t1"), expected) < 3


@pytest.mark.parametrize(("suffix", "contrast"), [("FLAIR", "flair"), ("T2w", "t2")])
def test_find_affine_aligns_other_contrasts_in_thick_slices(data, suffix, contrast):
    directory = data / "glioma/sub-20132/anat"
    expected = find_affine(read_volume(directory / "sub-20132_T1w.nii.gz"), "t1")
    image = read_volume(directory / f"sub-20132_{suffix}.nii.gz")
    slices = image.data[..., :133].reshape(*image.data.shape[:2], -1, 7).mean(axis=-1)
    thick = Volume(slices, image.affine @ [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 7, 3], [0, 0, 0, 1]])
    assert measure_error(find_affine(thick, contrast), expected) < 2.5
