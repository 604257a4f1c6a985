import nibabel as nib
import numpy as np
import pytest
from helpers import md_map, save
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from bids_cnn.errors import DataError
from bids_cnn.settings import Settings
from bids_cnn.spatial.grids import GRID_3MM
from bids_cnn.spatial.regions import atlas_labels
from bids_cnn.spatial.template import template
from bids_cnn.studies.apmaps.alterations import Change, alter
from bids_cnn.studies.apmaps.protocol import read_design
from bids_cnn.studies.apmaps.samples import Alteration
from bids_cnn.studies.regions import Region, load_region


@st.composite
def cases(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    image = np.asfortranarray(rng.random((6, 7, 8)) * (rng.random((6, 7, 8)) > 0.3))
    region = Region("r", np.flatnonzero(rng.random(image.shape) < 0.3), draw(st.sampled_from([75, 90, 100])))
    return image, Change(region, draw(st.floats(-100, 300)))


@given(cases())
def test_the_alteration_is_the_papers_equation(case):
    image, change = case
    before = image.copy()
    inside = change.region.mask(image.shape) & (image > 0)
    chosen = inside & (image <= np.percentile(image[inside], change.region.percentile))
    expected = np.where(chosen, np.minimum(image * (1 + change.intensity / 100), image.max()), image)
    np.testing.assert_array_equal(alter(image, change), expected)
    np.testing.assert_array_equal(image, before)


@given(cases(), cases())
def test_where_two_regions_overlap_a_voxel_is_altered_once(first, second):
    image = first[0]
    changes = [first[1], second[1]]
    inside = changes[0].region.mask(image.shape)
    np.testing.assert_array_equal(alter(image, *changes)[inside], alter(image, changes[0])[inside])


def test_overlapping_regions_are_not_paired(tmp_path):
    design = read_design(Settings(tmp_path, tmp_path, regions=("putamen", "left-putamen", "thalamus")))
    assert [(one.name, other.name) for one, other in design.pairs] == [("left-putamen", "thalamus")]


@pytest.mark.parametrize("blurred", [ndimage.gaussian_filter, lambda mask, _: ndimage.shift(mask, 0.1, order=3)])
def test_a_probability_mask_and_a_resampled_one_are_read(tmp_path, blurred):
    atlas = template("atlas")
    mask = np.rint(blurred(100.0 * (atlas.data == atlas_labels()["putamen"][0]), 1))
    found = load_region(str(save(tmp_path / "m.nii", atlas.holding(mask)))).voxels
    assert np.isin(load_region("left-putamen").voxels, found).mean() > 0.9


def test_resized_regions_take_their_parents_percentile():
    expected = {"cerebellum": 75, "e-cerebellum": 75, "putamen": 90, "d-putamen": 90}
    assert {name: load_region(name).percentile for name in expected} == expected


def test_a_mask_file_on_another_grid_gives_the_atlas_region(tmp_path):
    atlas = template("atlas")
    mask = nib.Nifti1Image(255 * (atlas.data == atlas_labels()["putamen"][0]).astype(np.uint8), atlas.affine)
    region = load_region(str(save(tmp_path / "my mask.nii.gz", mask.as_reoriented([[2, -1], [0, -1], [1, 1]]))))
    assert region.name == "my-mask"
    np.testing.assert_array_equal(region.voxels, load_region("left-putamen").voxels)
    with pytest.raises(DataError, match="several labels"):
        load_region(str(save(tmp_path / "atlas.nii", atlas)))


def test_a_patchy_change_is_soft_partial_and_within_its_range():
    region = load_region("putamen")
    alteration = Alteration((region,), ((10, 20),), patchy=True)
    image = md_map(0)
    far = np.abs(GRID_3MM.points()[1]) > 45
    for seed in range(10):
        altered = alteration(image, np.random.default_rng(seed))
        change = (altered - image) / np.maximum(image, 1e-9)
        assert 0.099 < change.max() < 0.201
        assert 0.1 < change[region.mask()].mean() / change.max() < 0.9
        assert change[~region.mask()].any()
        assert not change[far].any()
