"""Stored keys never change: decoding and encoding reproduces files that were not written by the code under test."""

import dataclasses
import json

import numpy as np
import pytest
from helpers import unpacked, write

from bids_cnn.bids.files import read_arrays, read_json
from bids_cnn.bids.names import ScanName
from bids_cnn.bids.origins import read_origin, update_origin
from bids_cnn.bids.records import read_record
from bids_cnn.formats import results
from bids_cnn.formats.models import StoredApmapsDetails, StoredPopulation, StoredPredictDetails, StoredTransform
from bids_cnn.models.interface import part
from bids_cnn.models.saved import open_models, save_model
from bids_cnn.models.scaling import Scaling
from bids_cnn.patient.reference import SHIPPED, Reference
from bids_cnn.patient.verdict import read_verdict
from bids_cnn.studies.criteria.saving import Details
from bids_cnn.studies.predict.target import Target
from bids_cnn.studies.screen.model import open_screen

NAME = ScanName("sub-01", "dwi")
RECORD = {
    "format": 3,
    "name": {"stem": "sub-01", "datatype": "dwi", "suffix": "dwi"},
    "quality": {"measures": {"likeness": 0.9}, "faults": ["a"], "uncovered": ["b"], "unscanned_regions": ["pons"]},
    "producer": "bids-cnn",
    "acquisition": {"Shells": "1000"},
    "notes": ["c"],
    "files": ["d"],
    "apmaps": [{"region": "putamen", "intensity": 20.0, "map": "md", "file": "e"}],
    "preprocessing": 2,
    "variant": "f",
    "sources": {"g": {"stamp": [1, 2, 3], "checksum": "h"}},
    "unread_suffixes": ["FLAIR"],
}
VERDICT = {
    "verdict": "unusual",
    "answer": "a",
    "findings": [
        {"kind": "volume", "text": "b", "region": "c", "volume_ml": 1.0, "expected_ml": 2.0, "percent": -50.0}
    ],
    "limits": ["d"],
    "unusual_tissue_ml": 3.0,
    "p_volumes": 0.01,
    "age": 60.0,
    "sex": "F",
    "head_size_ml": 1400.0,
    "head_size_estimated": True,
    "local_controls": 4,
    "compared_with": "e",
    "side": "left",
    "lesion_count": 5,
    "not_examined": ["f"],
}
ORIGIN = {"dataset": "a", "withdrawn": "b", "checksum": "c", "age": 60.0, "sex": "F"}


@pytest.fixture(scope="module")
def group_directory(tmp_path_factory):
    return unpacked("format-3", tmp_path_factory) / "out/group"


def assert_same_json(actual, expected):
    """Compare as text, so that the order of the keys counts."""
    assert json.dumps(actual, indent=1) == json.dumps(expected, indent=1)


def assert_same_arrays(actual, expected):
    assert list(actual) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, strict=True)


def test_record_round_trip(tmp_path):
    record = read_record(write(tmp_path / "record.json", RECORD))
    assert_same_json(read_json(record.write(tmp_path)), RECORD)


def test_verdict_round_trip(tmp_path):
    write(tmp_path / NAME.verdict, VERDICT)
    assert_same_json(read_json(read_verdict(tmp_path, NAME).write(tmp_path / "copy", NAME)), VERDICT)


def test_origin_round_trip(tmp_path):
    write(tmp_path / NAME.origin, ORIGIN)
    update_origin(tmp_path / "copy", NAME, **vars(read_origin(tmp_path, NAME)))
    assert_same_json(read_json(tmp_path / "copy" / NAME.origin), ORIGIN)


def test_shipped_reference_round_trip(tmp_path):
    Reference.load(SHIPPED).save(tmp_path / "reference.npz")
    assert_same_arrays(read_arrays(tmp_path / "reference.npz"), read_arrays(SHIPPED))


def test_save_model_keeps_file_keys(group_directory, tmp_path):
    (model,) = open_models([group_directory / "criteria"])
    expected, arrays = read_json(model.folder / "model.json"), model.arrays(0)
    model = dataclasses.replace(model, folder=tmp_path)
    save_model(model, [[part("member0", arrays)]], [arrays["fingerprints"]], {}, {"gm": None})
    actual = read_json(tmp_path / "model.json")
    assert list(actual) == list(expected)
    for key in actual.keys() - {"version", "files", "checksum"}:
        assert_same_json(actual[key], expected[key])
    assert_same_arrays(read_arrays(tmp_path / "fold-0.npz"), arrays)


def test_criteria_model_round_trip(group_directory):
    (model,) = open_models([group_directory / "criteria"])
    assert_same_json(Details.of(model).to_stored(), read_json(model.folder / "model.json")["details"])
    scaling = part("member0.ridge.scaling", model.arrays(0))
    assert_same_arrays(Scaling.restore(scaling).arrays, scaling)


def test_screen_model_round_trip(group_directory):
    (model,) = open_models([group_directory / "screen"])
    screen, expected = open_screen(model), read_json(model.folder / "model.json")["details"]
    expected["population"] = {"ages_capped": False, "fwhm_mm": {}} | expected["population"]
    assert_same_json(screen.details, expected)
    assert_same_arrays(screen.arrays, read_arrays(model.folder / "shared.npz"))


def test_predict_model_keeps_keys(group_directory):
    expected = read_json(group_directory / "predict/models/linear/model.json")["details"]
    assert list(StoredPredictDetails.__annotations__) == list(expected)
    assert_same_json(Target.from_stored(expected["target"]).to_stored(), expected["target"])


def test_apmaps_model_keeps_keys(group_directory):
    (model,) = open_models([group_directory / "apmaps"])
    assert list(StoredApmapsDetails.__annotations__) == list(read_json(model.folder / "model.json")["details"])


@pytest.mark.parametrize(
    ("study", "schema"),
    [
        ("apmaps", results.StoredApmapsResults),
        ("criteria", results.StoredCriteriaResults),
        ("predict", results.StoredPredictResults),
        ("screen", results.StoredScreenResults),
    ],
)
def test_result_schema_has_stored_keys(group_directory, study, schema):
    stored = read_json(group_directory / study / "study.json")
    assert ["format", *(key for key in schema.__annotations__ if key != "networks")] == list(stored)
    assert list(results.StoredCohort.__annotations__) == list(stored["cohort"])


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        (StoredTransform, "matrix warp affine"),
        (StoredPopulation, "settings ages ages_capped fwhm_mm"),
        (results.StoredRatingResults, "cohort cases pictures queue name"),
        (results.StoredAppliedResults, "study cohort map models families scale representative target maps visit_note"),
    ],
)
def test_schema_without_fixture_keeps_keys(schema, expected):
    assert list(schema.__annotations__) == expected.split()
