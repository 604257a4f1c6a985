"""A damaged or unusual series gives the clean result, or is marked with its true cause."""

import numpy as np
import pytest
from helpers import person, save
from scipy import ndimage

from bids_cnn.demo.phantom import even_gradients
from bids_cnn.preprocessing.dwi.correction import correct_acquisition
from bids_cnn.preprocessing.dwi.gradients import Gradients
from bids_cnn.preprocessing.dwi.qc import assess_background, assess_decay, assess_directions, assess_fit, assess_noise
from bids_cnn.preprocessing.dwi.series import Series, Target
from bids_cnn.preprocessing.dwi.slices import mend_lost_slices
from bids_cnn.preprocessing.dwi.tensor import tensor_maps
from bids_cnn.spatial.coverage import QC
from bids_cnn.spatial.interpolation import sample
from bids_cnn.spatial.template import distance_from_brain

GRADIENTS = even_gradients(16)
HALVES = (np.arange(9), np.r_[0, 9:17])


@pytest.fixture(scope="module")
def scan():
    return person(0).dwi(np.random.default_rng(0), GRADIENTS, motion=0)


@pytest.fixture(scope="module")
def masks(scan):
    distance = sample(distance_from_brain(), person(0).to_template(scan.grid.points()), outside=99)
    return scan.holding(distance < 1.5), scan.holding(distance < 8)


@pytest.fixture
def corrected(scan, masks, tmp_path):
    """For files of (data, gradients): the median MD relative to the truth, and the reason why it is not usable."""

    def median_md(signal, gradients):
        return np.median(tensor_maps(signal, gradients, masks[0].data)["md"][masks[0].data])

    def correct(*files):
        parts = [Series(save(tmp_path / f"{n}.nii", scan.holding(data)), own) for n, (data, own) in enumerate(files)]
        found, qc, _ = correct_acquisition(parts, Target(scan.holding(files[0][0][0]), *masks))
        return median_md(found.signal, found.gradients) / median_md(scan.data[:, masks[0].data], GRADIENTS), qc.reason

    return correct


@pytest.mark.parametrize("in_one_file", [False, True])
def test_two_series_of_different_gain_give_the_clean_result(scan, corrected, in_one_file):
    low = even_gradients(16, 500)
    files = [(person(0).dwi(np.random.default_rng(1), low, motion=0).data, low), (1.25 * scan.data, GRADIENTS)]
    unscaled = corrected(files[0], (scan.data, GRADIENTS))[0]
    if in_one_file:
        files = [(np.concatenate([data for data, _ in files]), Gradients.join([low, GRADIENTS]))]
    assert corrected(*files) == (pytest.approx(unscaled, rel=0.005), "")


def test_split_directions_and_a_b0_in_its_own_file_give_the_clean_result(scan, corrected):
    for parts in (HALVES, (np.arange(1), np.arange(1, 17))):
        assert corrected(*((scan.data[part], GRADIENTS[part]) for part in parts)) == (pytest.approx(1, rel=0.015), "")


def test_a_second_b0_is_mended_if_slices_are_lost_and_marked_if_it_is_dim(scan, corrected):
    volumes = np.r_[0, :17]
    lost, dim = scan.data[volumes], scan.data[volumes]
    lost[1, :, :, 28:32] *= 0.1
    dim[1] *= 0.8
    assert corrected((lost, GRADIENTS[volumes])) == (pytest.approx(1, rel=0.015), "")
    assert "b = 0 volumes that differ by 25% in brightness" in corrected((dim, GRADIENTS[volumes]))[1]


def test_a_ceiling_is_marked(scan, masks, corrected):
    ceiling = np.percentile(scan.data[0][masks[0].data], 90)
    assert "is saturated" in corrected((np.minimum(scan.data, ceiling), GRADIENTS))[1]


def test_directions_in_the_wrong_order_are_marked(scan, masks):
    signal, order = scan.data[:, masks[0].data], 1 + np.random.default_rng(0).permutation(16)
    assert not assess_fit(signal, GRADIENTS, masks[0]).faults
    assert "check the order in its bvec file" in assess_fit(signal, GRADIENTS[np.r_[0, order]], masks[0]).reason


def test_six_directions_cannot_be_checked_and_are_marked(scan, masks):
    assert "too few" in assess_noise(scan.data[:7, masks[0].data], GRADIENTS[np.arange(7)]).reason


@pytest.mark.parametrize(("b_factor", "b0_gain"), [(1 / 1.5, 1), (1.6, 1), (1, 1.4)])
def test_wrong_b_values_and_a_scaled_b0_are_marked(scan, masks, b_factor, b0_gain):
    signal = scan.data[:, masks[0].data]
    assert not assess_decay(signal, GRADIENTS).faults
    signal[0] *= b0_gain
    stated = Gradients(GRADIENTS.bvalues * b_factor, GRADIENTS.directions)
    assert "check the b-values" in assess_decay(signal, stated).reason


def test_a_brain_with_much_fluid_is_not_taken_for_wrong_b_values(scan, masks):
    signal = scan.data[:, masks[0].data]
    signal[1:, : signal.shape[1] // 3] *= 0.2
    assert not assess_decay(signal, GRADIENTS).faults


@pytest.mark.parametrize(("offset", "reason"), [(0.4, "from noise or an offset"), (-0.3, "negative background")])
def test_an_offset_is_marked(scan, masks, offset, reason):
    brain, head = masks[0].data, masks[1].data
    assert not assess_background(scan.data, GRADIENTS, brain, head).faults
    shifted = scan.data + offset * np.median(scan.data[1][brain])
    assert reason in assess_background(shifted, GRADIENTS, brain, head).reason


def test_directions_near_one_plane_are_marked():
    assert assess_directions(GRADIENTS).measures["noise_gain"] == pytest.approx(1, abs=0.02)
    flat = GRADIENTS.directions[1:] * [1, 1, 0.1]
    flat /= np.linalg.norm(flat, axis=1, keepdims=True)
    assert "unevenly spread" in assess_directions(Gradients(GRADIENTS.bvalues[1:], flat)).reason


def test_a_slice_lost_in_every_weighted_volume_is_marked_and_a_spike_is_mended(scan, masks):
    spoilt = scan.data.copy()
    spoilt[3, :, :, 20] *= 3
    assert mend_lost_slices(spoilt, GRADIENTS, masks[0].data) == QC({"mended_slices": 1})
    spoilt[1:, :, :, 30] *= 0.4
    assert "most of the weighted volumes" in mend_lost_slices(spoilt, GRADIENTS, masks[0].data).reason


def warped(data):
    """Shifted to and fro by up to 15 mm along y, as another phase encoding would, and as no affine can undo."""
    voxels = np.indices(data.shape[1:], dtype=np.float32)
    voxels[1] += 5 * np.sin(voxels[0] / 3) * np.cos(voxels[2] / 4)
    return np.stack([ndimage.map_coordinates(volume, voxels, order=1) for volume in data])


def test_a_b0_that_does_not_match_the_weighted_volumes_is_marked(scan, corrected):
    spoilt = np.concatenate([warped(scan.data[:1]), scan.data[1:9]])
    assert "do not match its b = 0 volume" in corrected((spoilt, GRADIENTS[np.arange(9)]))[1]


def test_drift_is_undone_and_b0_volumes_of_another_phase_encoding_are_left_out_even_if_they_are_more(scan, corrected):
    drifting = scan.data * np.linspace(1, 0.85, 17, dtype=np.float32)[:, None, None, None]
    spoilt = np.concatenate([drifting, warped(drifting[[0, 0]])])
    assert corrected((spoilt, GRADIENTS[np.r_[:17, 0, 0]])) == (pytest.approx(1, rel=0.015), "")


def test_a_slice_of_mostly_fluid_is_not_taken_for_a_lost_one(scan, masks):
    midline = scan.data.copy()
    midline[1:, 28, :, 24:] *= 0.1
    assert not mend_lost_slices(midline, GRADIENTS, masks[0].data).faults
