"""Migrations of cases that the stored fixtures do not contain."""

import numpy as np
import pandas as pd
import pytest

from bids_cnn.formats.model_migrations import migrate_model, migrate_shared_arrays
from bids_cnn.formats.result_migrations import derive_predict_verdict, migrate_table
from bids_cnn.formats.scans import migrate_record, migrate_verdict


def test_migrate_record_derives_suffix_from_datatype():
    stored = {"format": 2, "name": {"stem": "sub-01", "datatype": "anat"}, "quality": {}, "preprocessing": 2}
    migrated = migrate_record(stored)
    assert (migrated["name"]["suffix"], migrated["preprocessing"]) == ("T1w", 2)


def test_migrate_verdict_marks_only_missing_not_examined():
    assert "did not record" in migrate_verdict({})["not_examined"][0]
    assert migrate_verdict({"not_examined": []})["not_examined"] == []


def test_migrate_shared_arrays_names_transforms_by_map_type():
    stored = {"format": 2, "study": "predict", "maps": {"md": {}, "fa": {}}}
    arrays = {"bridge.matrix": 0, "bridge1.matrix": 1, "usual": 2}
    assert migrate_shared_arrays(stored, arrays) == {"bridge-md.matrix": 0, "bridge-fa.matrix": 1, "usual": 2}


@pytest.mark.parametrize(
    ("map_type", "present", "absent"),
    [("md", "hippocampus", "segmented-hippocampus"), ("volume", "segmented-hippocampus", "hippocampus")],
)
def test_migrate_format_2_screen_names_measures(map_type, present, absent):
    coding = {"numbers": {"head_size": [1400, 100]}, "levels": {}, "curved": False}
    maps = {"md": {}, "volume": {}}
    details = {"codings": dict.fromkeys(maps, coding), "claims": {"spot": [5, 20]}, "reference": {}, "columns": []}
    stored = {"format": 2, "study": "screen", "maps": maps, "details": details}
    # Three columns for each of 58 structures, of which the hippocampus has index 41; the hypothesis; the level.
    indices = np.arange(3 * 58 + 2, dtype=np.float32)
    model = {"weights": indices[None], "spread": indices, "spread_slope": indices, "uncertainty": np.eye(1)}
    arrays = {f"{name}.{part}.{key}": model[key] for name in maps for part in ("voxels", "measures") for key in model}

    migrated = migrate_shared_arrays(stored, arrays)
    names = migrate_model(stored, dict)["details"]["measures"]
    columns = dict(zip(names, migrated[f"{map_type}.measures.spread"], strict=True))
    assert (columns[f"right-{present}"], columns["claim-spot"]) == (3 * 41 + 1, 3 * 58)
    assert np.isnan(columns[f"right-{absent}"])
    assert migrated[f"{map_type}.level.weights"].tolist() == [[3 * 58 + 1]]


@pytest.mark.parametrize(
    ("permutation_p", "gain", "expected"),
    [
        (0.06, None, "chance"),
        (0.01, None, "finding"),
        (0.01, {"metric": "auc", "ci_low": 0.1, "ci_high": 0.2}, "finding"),
        (0.01, {"metric": "mae", "ci_low": 0.1, "ci_high": 0.2}, "confounded"),
        (0.01, {"metric": "mae", "ci_low": -0.2, "ci_high": -0.1}, "finding"),
    ],
)
def test_derive_predict_verdict(permutation_p, gain, expected):
    assert derive_predict_verdict(permutation_p, gain) == expected


def test_migrate_table_keeps_stored_columns():
    migrated = migrate_table(pd.DataFrame({"left_out": [2]}), "criteria/prevalence")
    assert migrated.to_dict("records") == [{"left_out": 2, "lacking": "ratings", "is_corrected_by_group": True}]
