"""Which series are merged, and what counts as their motion."""

import numpy as np
import pytest
from helpers import person, save, series
from scipy import ndimage
from scipy.spatial.transform import Rotation

from bids_cnn.preprocessing.dwi import correction
from bids_cnn.preprocessing.dwi.correction import correct_acquisition
from bids_cnn.preprocessing.dwi.gradients import Gradients
from bids_cnn.preprocessing.dwi.motion import Corrected
from bids_cnn.preprocessing.dwi.qc import assess_signal
from bids_cnn.preprocessing.dwi.series import CorrectedSeries, Series, Target
from bids_cnn.spatial.coverage import QC
from bids_cnn.spatial.interpolation import sample
from bids_cnn.spatial.template import distance_from_brain


@pytest.fixture(scope="module")
def gradients():
    return series()[1][np.array([0, 1, 9, 2, 8, 3, 7, 4, 6, 5])]


@pytest.fixture(scope="module")
def still(gradients):
    return person(0).dwi(np.random.default_rng(0), gradients, motion=0)


@pytest.fixture(scope="module")
def target(still):
    distance = sample(distance_from_brain(), person(0).to_template(still.grid.points()), outside=99)
    return Target(still.holding(still.data[0]), still.holding(distance < 1.5), still.holding(distance < 8))


@pytest.fixture
def merge_runs(still, gradients, target, tmp_path, monkeypatch):
    """Return a function that merges runs with the given defects. They are aligned already, so that step is skipped."""

    def make_run(index, defect):
        signal = still.data[:, target.brain.data].copy()
        directions = gradients.directions
        motion = np.zeros((10, 6))
        if defect == "rotated":
            directions = Rotation.from_euler("z", 90, degrees=True).apply(directions)
        elif defect == "moving":
            motion[::2, 0] = 10
        elif defect == "gain jump":
            signal[5:] *= 1.4
        table = Gradients(gradients.bvalues, directions)
        source = Series(tmp_path / f"run-{index}.nii", table)
        seen = np.ones(signal.shape[1], bool)
        qc = QC({"mended_slices": 0})
        return CorrectedSeries(source, np.arange(10), Corrected(signal, table, motion), target.reference, seen, qc, [])

    def merge(*defects):
        runs = [make_run(index, defect) for index, defect in enumerate(defects, start=1)]
        monkeypatch.setattr(correction, "_correct_each", lambda *_: (runs, []))
        volumes, qc, notes = correct_acquisition([run.source for run in runs], target)
        qc |= assess_signal(volumes.signal, volumes.gradients, target.brain)
        return len(volumes.signal), qc.reason, " ".join(notes)

    return merge


@pytest.mark.parametrize(
    ("defects", "volume_count", "note"),
    [
        ((None, "rotated"), 10, "Left out run-2.nii, which lowers the tensor fit"),
        ((None, "rotated", None), 20, "Left out run-2.nii, which lowers the tensor fit"),
        (("moving", None), 10, "Left out run-1.nii, which moves 10.0 mm"),
        (("gain jump", None), 10, "Left out run-1.nii, which has volumes"),
    ],
)
def test_correct_acquisition_drops_run_that_degrades_sound_one(merge_runs, defects, volume_count, note):
    result = merge_runs(*defects)
    assert result[:2] == (volume_count, "")
    assert note in result[2]


def test_correct_acquisition_merges_sound_runs_and_marks_unsound_ones(merge_runs):
    assert merge_runs(None, None) == (20, "", "")
    assert "moves 10.0 mm" in merge_runs("moving", "moving")[1]


def test_correct_acquisition_does_not_count_eddy_shifts_as_motion(still, gradients, target, tmp_path):
    shifts_mm = gradients.directions @ [1, 1, 3]
    assert np.abs(np.diff(shifts_mm)).mean() > 3
    volumes = [ndimage.shift(data, (0, shift / 3, 0)) for data, shift in zip(still.data, shifts_mm, strict=True)]
    path = save(tmp_path / "dwi.nii", still.holding(np.stack(volumes)))
    qc = correct_acquisition([Series(path, gradients)], target)[1]
    assert qc.reason == ""
    assert qc.measures["mean_motion_mm"] < 0.5
