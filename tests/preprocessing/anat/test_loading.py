import numpy as np
import pytest
from helpers import save

from bids_cnn.errors import DataError
from bids_cnn.preprocessing.anat.loading import read_t1w, restore_zero_level
from bids_cnn.preprocessing.contrast import apparent_type, is_multi_echo_t1w
from bids_cnn.preprocessing.qc import seen_voxels
from bids_cnn.spatial.filters import regrid
from bids_cnn.spatial.grids import GRID_3MM, Volume
from bids_cnn.spatial.template import brain_mask, template
from bids_cnn.spatial.transforms import Registration

GRID = template("t1").grid.with_spacing(2.0)
HEAD = regrid(template("t1"), GRID)
BRAIN = brain_mask(GRID)
ECHO_GAINS = np.exp(-np.array([1.7, 3.6, 5.4, 7.3], np.float32) / 50)


def standardise(values):
    return (values - values.mean()) / values.std()


def test_read_t1w_combines_echoes_by_root_mean_square(tmp_path):
    path = save(tmp_path / "scan.nii", HEAD.holding(np.multiply.outer(ECHO_GAINS, HEAD.data)))
    np.testing.assert_allclose(read_t1w(path).data, HEAD.data * np.sqrt(np.mean(ECHO_GAINS**2)), rtol=1e-5)
    assert is_multi_echo_t1w(path, None)
    assert not is_multi_echo_t1w(path, "dwi")


def test_read_t1w_rejects_volumes_of_different_contrasts(tmp_path):
    path = save(tmp_path / "scan.nii", HEAD.holding(np.stack([HEAD.data, regrid(template("t2"), GRID).data])))
    with pytest.raises(DataError, match="2 volumes are not the echoes of one T1w scan"):
        read_t1w(path)
    assert not is_multi_echo_t1w(path, None)


def test_read_t1w_restores_a_scan_zscored_within_its_mask(tmp_path):
    plain = HEAD.data * BRAIN
    plain[45:50, 50:55, 45:50] = 1  # A real scan has some nearly black voxels, which the averaged template lacks.
    zscored = np.zeros_like(plain)
    zscored[BRAIN] = standardise(plain[BRAIN])
    restored = read_t1w(save(tmp_path / "scan.nii", HEAD.holding(zscored))).data
    np.testing.assert_array_equal(restored > 0, BRAIN)
    np.testing.assert_allclose(restored * plain[BRAIN].std(), plain, atol=1.5)
    assert apparent_type(HEAD.holding(zscored)) == "T1w"


@pytest.mark.parametrize("plain", [HEAD.data, HEAD.data * BRAIN], ids=["head", "stripped"])
def test_restore_zero_level_restores_a_scan_zscored_as_a_whole(plain):
    restored = restore_zero_level(HEAD.holding(standardise(plain)))
    np.testing.assert_allclose(restored.data * plain.std(), plain, atol=0.5)


def test_restore_zero_level_keeps_negative_padding_and_zero_mean_noise():
    noise = np.random.default_rng(0).normal(0, 3, GRID.shape)
    for values in (np.where(BRAIN, HEAD.data, -1000), HEAD.data + noise):
        image = HEAD.holding(values)
        assert restore_zero_level(image) is image


@pytest.mark.parametrize("offset", [0, -0.5])
def test_read_t1w_leaves_the_whole_brain_of_an_mp2rage_scan_covered(tmp_path, offset):
    noise = np.random.default_rng(0).uniform(size=GRID.shape)
    uniform = np.where(BRAIN & (HEAD.data > 0.4 * np.median(HEAD.data[BRAIN])), HEAD.data / 255, noise) + offset
    image = read_t1w(save(tmp_path / "scan.nii", HEAD.holding(uniform.astype(np.float32))))
    identity = Registration(np.eye(4), Volume(np.zeros((3, *GRID_3MM.shape), np.float32), GRID_3MM.affine))
    assert seen_voxels(image, "t1", identity)[brain_mask(GRID_3MM)].all()
    assert np.median(image.data[~BRAIN]) < 0.02
