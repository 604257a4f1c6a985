import numpy as np
import pytest

from bids_cnn.models.interface import Samples
from bids_cnn.models.scaling import MOST_MAPS, by_channel, by_deviation, by_voxel, level


@pytest.mark.parametrize("scale", [by_channel, by_deviation])
def test_a_mean_map_is_everyones_so_that_two_never_differ_by_one_person(scale):
    images = np.random.default_rng(0).normal(size=(MOST_MAPS + 1, 4, 4, 4, 1)).astype(np.float32)
    samples = Samples(np.zeros((len(images), 1)), lambda index, _: images[index])
    np.testing.assert_allclose(scale(samples).centre, images.mean(axis=0), atol=1e-5)


def test_each_voxel_is_centred_on_numpys_median_of_the_maps_that_cover_it():
    images = np.random.default_rng(0).uniform(1, 2, (21, 18, 18, 18, 1)).astype(np.float32)
    targets = np.zeros((21, 1))
    images[:12, :4] = 0  # These lack a region, which therefore stays in the brain.
    targets[:12] = np.nan
    samples = Samples(targets, lambda index, _: images[index], originals=np.arange(21))
    scaling = by_voxel(samples, crop=False)

    levelled = np.array([image / level(image) for image in images])
    np.testing.assert_allclose(scaling.centre[:4], np.median(levelled[12:, :4], axis=0), rtol=1e-6)
    np.testing.assert_allclose(scaling.centre[4:], np.median(levelled[:, 4:], axis=0), rtol=1e-6)
