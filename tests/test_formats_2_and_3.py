"""What versions 0.3.0 and 0.4.0 stored, from simulated maps. Every later version must open it whole."""

import json

import numpy as np
import pytest
from helpers import format_metric, read_report_text, run, table, unpacked

import bids_cnn

STUDIES = ("screen", "predict", "apmaps", "criteria")


@pytest.fixture(scope="module", params=["format-2", "format-3"])
def stored(request, tmp_path_factory):
    return unpacked(request.param, tmp_path_factory)


@pytest.mark.parametrize("study", STUDIES)
def test_models_predict_what_they_predicted(stored, study):
    maps = sorted(stored.glob(f"new/sub-*/{'anat' if study == 'criteria' else 'dwi'}/*.nii.gz"))
    found = bids_cnn.load_model(stored / "out/group" / study).predict(maps, table(stored / "new/participants.tsv"))
    expected = table(stored / f"{study}.tsv")
    seen = [True, False] * expected["model"].nunique()
    assert found["seen_in_training"].tolist() == expected["seen_in_training"].tolist() == seen
    numbers = expected.dropna(axis=1, how="all").select_dtypes(float).columns
    assert len(numbers) > 0
    np.testing.assert_allclose(found[numbers].astype(float), expected[numbers], atol=0.01)
    if study == "screen":
        labels = ["flagged", "region", "direction", "map", "evidence"]
        assert found[labels].iloc[1].tolist() == expected[labels].iloc[1].tolist()


def test_reports_show_stored_results(stored):
    group = stored / "out/group"
    before = {path: path.read_bytes() for path in group.glob("*/**/*") if path.suffix in (".tsv", ".json", ".npz")}
    run(stored / "new", stored / "out", "group", "--reports-only")
    assert [path for path, content in before.items() if path.read_bytes() != content] == []
    reports = {study: read_report_text(group / study) for study in STUDIES}
    metadata = json.loads((group / "predict/study.json").read_text())

    participants = table(group / "screen/people.tsv")
    assert f"{participants['flagged'].sum()} of {len(participants)} controls are flagged" in reports["screen"]
    median_threshold = table(group / "screen/sensitivity.tsv")["threshold"].fillna(np.inf).median()
    assert f"from about {median_threshold:.0f}%" in reports["screen"]
    assert "The scans predict age no better than chance" in reports["predict"]
    assert f"mean absolute error of {format_metric(group / 'predict', metric='mae')}" in reports["predict"]
    assert f"{metadata['permutation_p']:.3f} without the covariates" in reports["predict"]
    assert "putamenincrease 20% or less" in reports["apmaps"]
    for target in ("SC_add_L", "SC_add_R"):
        agreement = format_metric(group / "criteria", target=target, metric="icc")
        assert f"{target}, the sum of the predicted criteria: ICC {agreement}" in reports["criteria"]
    assert "15% on the left" in reports["criteria"]

    is_format_2 = metadata["format"] == 2
    assert ("Fully convolutional 3D networks were trained" in reports["screen"]) == is_format_2
    assert ("Version 0.3.0 made these results" in reports["predict"]) == is_format_2
    assert ("These results come from an earlier version" in reports["apmaps"]) == is_format_2
    assert ("error on that group's rated people" in reports["criteria"]) != is_format_2
    assert ("expanded percentile intervals" in reports["criteria"]) != is_format_2
