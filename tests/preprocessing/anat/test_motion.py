import numpy as np
import pytest
from helpers import dataset, run, save, table
from scipy import fft

from bids_cnn.bids.images import read_volume
from bids_cnn.preprocessing.anat.motion import assess_motion, measure_notch_depth


@pytest.fixture(scope="module")
def head(data):
    return read_volume(data / "elderly/sub-04/anat/sub-04_T1w.nii.gz")


def test_measure_notch_depth_finds_a_notch_and_ignores_a_step_or_roll_off():
    lines = np.arange(60)
    still = -0.03 * lines
    assert measure_notch_depth(still - 0.6 * ((lines > 20) & (lines < 30)), 1 / 240) == pytest.approx(0.6, abs=0.02)
    assert measure_notch_depth(still - 0.6 * (lines > 20), 1 / 240) < 0.02
    assert measure_notch_depth(still - np.interp(lines, [25, 38], [0, 3]), 1 / 240) < 0.02


def add_motion(head, axis):
    lines = np.moveaxis(fft.fft(head.data, axis=axis), axis, 0)
    lines[14:24] = np.roll(lines[14:24], (1, 1), axis=(1, 2))
    return head.holding(np.abs(fft.ifft(np.moveaxis(lines, 0, axis), axis=axis)))


@pytest.mark.parametrize("axis", range(3))
def test_assess_motion_marks_lines_acquired_in_another_position(head, axis):
    assert "head motion" in assess_motion(add_motion(head, axis)).reason


def test_participant_level_marks_scan_with_motion(head, tmp_path):
    save(dataset(tmp_path / "raw") / "sub-01/anat/sub-01_T1w.nii.gz", add_motion(head, 1))
    run(tmp_path / "raw", tmp_path / "out", "participant")
    assert "head motion" in table(tmp_path / "out/group/quality.tsv")["reason"].item()


def test_assess_motion_accepts_a_still_head_with_noise_or_partial_fourier(head):
    assert not assess_motion(head).reason
    noise = np.random.default_rng(0).normal(0, 0.3 * head.data.mean(), (2, *head.data.shape))
    assert not assess_motion(head.holding(np.hypot(head.data + noise[0], noise[1]))).reason
    lines = fft.fft(head.data, axis=1)
    lines[:, 32:64] = 0
    assert not assess_motion(head.holding(np.abs(fft.ifft(lines, axis=1)))).reason
