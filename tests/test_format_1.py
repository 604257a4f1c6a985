"""What version 0.1.0 stored, from simulated maps. Every later version must open it whole."""

import json
import shutil

import numpy as np
import pytest
from helpers import dataset, format_metric, read_report_text, run, table, unpacked

import bids_cnn
from bids_cnn.bids.records import read_records
from bids_cnn.errors import DataError


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return unpacked("format-1", tmp_path_factory)


@pytest.mark.parametrize("study", ["apmaps", "criteria"])
def test_models_predict_what_they_predicted(stored, study):
    maps = sorted(stored.glob(f"new/sub-*/{'dwi' if study == 'apmaps' else 'anat'}/*.nii.gz"))
    found, expected = bids_cnn.load_model(stored / "out/group" / study).predict(maps), table(stored / f"{study}.tsv")
    assert found["seen_in_training"].tolist() == expected["seen_in_training"].tolist() == [True, False]
    targets = expected.select_dtypes(float).columns.drop("session_id")
    np.testing.assert_allclose(found[targets], expected[targets], atol=0.01)


def test_reports_show_stored_results(stored):
    group = stored / "out/group"
    before = {path: path.read_bytes() for path in group.glob("*/**/*") if path.is_file()}
    run(stored / "new", stored / "out", "group", "--reports-only")
    assert [path for path, content in before.items() if path.read_bytes() != content] == []

    apmaps = read_report_text(group / "apmaps")
    assert "In these 14 people, the compact learner" in apmaps
    assert "putamenincrease 20% or less" in apmaps
    assert "These results come from an earlier version" in apmaps
    criteria = read_report_text(group / "criteria")
    assert "On 3 people whom it never saw" in criteria
    assert f"C1_L: weighted kappa {format_metric(group / 'criteria', target='C1_L')}" in criteria
    assert "Coronal slices, back to front, in MNI space." in criteria


def test_record_keeps_stored_values(stored):
    (record,) = read_records(stored / "out")
    expected = json.loads((stored / "out/sub-slab/log/sub-slab_dwi.json").read_text())
    assert (str(record.name), record.preprocessing, record.sources) == ("sub-slab_dwi", 1, {})
    assert record.reason == "; ".join(expected["quality"]["faults"] + expected["quality"]["uncovered"])
    assert record.quality.measures == expected["quality"]["measures"]
    assert record.acquisition == expected["acquisition"]
    assert (list(record.files), list(record.apmaps)) == (expected["files"], expected["apmaps"])


def test_a_model_refuses_maps_made_another_way(stored, tmp_path):
    other = dataset(shutil.copytree(stored / "new", tmp_path / "other"), "QSIRecon")
    with pytest.raises(DataError, match="make them the same way"):
        bids_cnn.load_model(stored / "out/group/apmaps").predict(other.glob("sub-*/dwi/*.nii.gz"))
