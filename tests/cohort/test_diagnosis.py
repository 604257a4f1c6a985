"""A column that could change who is a control is recognised by its values, or is an error."""

import pandas as pd
import pytest
from helpers import write
from hypothesis import given
from hypothesis import strategies as st

from bids_cnn.bids.names import ScanName
from bids_cnn.bids.tables import table_from_frame
from bids_cnn.cohort.diagnosis import read_diagnosis
from bids_cnn.cohort.phenotype import Phenotype
from bids_cnn.cohort.pooling import read_phenotype
from bids_cnn.errors import DataError
from bids_cnn.settings import Settings


def write_columns(path, columns, first_id=0):
    frame = pd.DataFrame(columns)
    frame.insert(0, "participant_id", [f"sub-{first_id + index}" for index in frame.index])
    write(path, frame.to_csv(sep="\t", index=False, na_rep="n/a"))


def classify_participants(root, option=None, derivatives=()):
    """Return a letter for each participant, in the order of their ids: c for control, p for patient, - for neither."""
    phenotype = read_phenotype(Settings(root, root, derivatives=derivatives))
    diagnosis = read_diagnosis(phenotype, option)
    diagnosis.require_clear()
    groups = diagnosis.groups(phenotype, [ScanName(name, "dwi") for name in sorted(phenotype.people)])
    return "".join("c" if diagnosis.is_control(group) else "p" if group else "-" for group in groups)


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize(
    "column", ["case_control", "Case/Control", "patient_or_control", "pd_vs_hc", "not_healthy", "non_control", "ad_cn"]
)
def test_read_diagnosis_rejects_codes_in_column_named_for_both_groups(tmp_path, column, is_named):
    write_columns(tmp_path / "participants.tsv", {column: [1, 0]})
    with pytest.raises(DataError, match=r"--diagnosis \S+=VALUE"):
        classify_participants(tmp_path, column if is_named else None)
    assert classify_participants(tmp_path, f"{column}=0") == "pc"


@pytest.mark.parametrize(
    ("column", "expected"),
    [("is_control", "cp"), ("healthy", "cp"), ("unaffected", "cp"), ("is_patient", "pc"), ("pd", "pc")],
)
def test_read_diagnosis_takes_sense_of_flag_from_its_name(tmp_path, column, expected):
    write_columns(tmp_path / "participants.tsv", {column: [1, 0]})
    assert classify_participants(tmp_path, column) == expected


def test_read_diagnosis_uses_codes_in_description_or_rejects_them(tmp_path):
    write_columns(tmp_path / "participants.tsv", {"group": [1, 0]})
    write(tmp_path / "participants.json", {"group": {"Description": "Study group (1 = healthy control, 0 = PD)"}})
    assert classify_participants(tmp_path) == "cp"
    write(tmp_path / "participants.json", {"group": {"Description": "Whether the participant is a control"}})
    with pytest.raises(DataError, match="--diagnosis group=VALUE"):
        classify_participants(tmp_path)


@given(
    column=st.sampled_from(["status", "cohort", "type", "x17", "Kategorie"]),
    control=st.sampled_from(["control", "HC", "Healthy volunteer", "CTRL", "non-demented"]),
    patient=st.sampled_from(["PD", "patient", "NPH", "essential tremor"]),
)
def test_read_diagnosis_recognizes_any_column_by_its_values(column, control, patient):
    frame = pd.DataFrame({"participant_id": [1, 2], "age": [60, 70], column: [control, patient]})
    diagnosis = read_diagnosis(Phenotype(table_from_frame(frame, "participants")), None)
    assert (diagnosis.column, diagnosis.controls, diagnosis.doubt) == (column.lower(), {control.lower()}, "")


@pytest.mark.parametrize(
    "columns",
    [
        {"status": ["PD", "MSA"]},
        {"x": ["patient", "patient"]},
        {"x": ["CN", "AD"]},
        {"status": ["normal", "NPH"]},
        {"gruppe": ["Kontrolle", "NPH"]},
        {"status": [0, 1]},
        {"has_dementia": ["yes", "no"]},
        {"cdr": [0, 0.5]},
        {"arm": ["control", "exercise"]},
        {"sick": ["TRUE", "FALSE"]},
        {"icd10": ["G20", "Z00"]},
        {"code": ["G20", "Z00.6"]},
        {"tumour_grade": ["IV", None]},
        {"erkrankung": ["ja", "nein"]},
        {"kategorie": ["Schlaganfall", "Proband"]},
    ],
)
def test_read_diagnosis_rejects_possible_diagnosis_without_certain_controls(tmp_path, columns):
    write_columns(tmp_path / "participants.tsv", columns)
    with pytest.raises(DataError, match=f"column {next(iter(columns))} .* may be a diagnosis"):
        classify_participants(tmp_path)
    assert classify_participants(tmp_path, "none") == "cc"


def test_read_diagnosis_ignores_unrelated_columns(tmp_path):
    columns = {
        "vision": ["normal", "corrected", "normal"],
        "education": ["MS", "BS", "PhD"],
        "country": ["CN", "US", "FR"],
        "mother_diagnosis": ["AD", "healthy", None],
        "notes": [None, "patient moved", None],
        "depression_score": [3, 14, 22],
        "smoker": [0, 1, 0],
        "medication": ["none", "statin", "none"],
        "marital_status": [1, 2, 1],
    }
    write_columns(tmp_path / "participants.tsv", columns)
    assert classify_participants(tmp_path) == "ccc"


@pytest.mark.parametrize(("column", "cells"), [("diagnosis", ["HC", "PD", None]), ("state", [2, 1, None])])
def test_read_diagnosis_reads_phenotype_directory(tmp_path, column, cells):
    write_columns(tmp_path / "participants.tsv", {"age": [60, 61, 62]})
    write_columns(tmp_path / "phenotype/clinical.tsv", {"age": [50, 51, 52], column: cells})
    write(tmp_path / "phenotype/clinical.json", {"state": {"Levels": {"1": "tremor", "2": "healthy control"}}})
    assert classify_participants(tmp_path) == "cp-"
    phenotype = read_phenotype(Settings(tmp_path, tmp_path))
    assert phenotype.values(phenotype.find("age", ""), [ScanName("sub-0", "dwi")]) == ["60"]


def test_read_diagnosis_rejects_unreadable_phenotype_table_unless_diagnosis_is_found(tmp_path):
    write(tmp_path / "phenotype/clinical.tsv", "subject\tdiagnosis\n0\tPD\n")
    write_columns(tmp_path / "participants.tsv", {"age": [60, 61]})
    with pytest.raises(DataError, match=r"clinical\.tsv has no participant_id column"):
        classify_participants(tmp_path)
    write_columns(tmp_path / "participants.tsv", {"diagnosis": ["PD", "HC"]})
    assert classify_participants(tmp_path) == "pc"


@pytest.mark.parametrize(
    ("main", "instrument"),
    [
        ({"group": [0, 0, 1]}, {"status": ["HC", "NPH", "HC"]}),
        ({"group": ["control", "control", "trained"]}, {"status": ["HC", "PD", "PD"]}),
        ({"diagnosis": ["HC", "HC", "PD"]}, {"diagnosis": [None, "PD", "PD"]}),
    ],
)
def test_read_diagnosis_rejects_columns_that_disagree_on_a_control(tmp_path, main, instrument):
    write_columns(tmp_path / "participants.tsv", main)
    write_columns(tmp_path / "phenotype/clinical.tsv", instrument)
    with pytest.raises(DataError, match=r"sub-1 is a control by the column .* and not by the column"):
        classify_participants(tmp_path)
    assert classify_participants(tmp_path, next(iter(main))) == "ccp"


def test_read_diagnosis_rejects_groups_given_only_in_ids(tmp_path):
    write(tmp_path / "participants.tsv", "participant_id\tage\nsub-HC01\t60\nsub-PD01\t61\n")
    with pytest.raises(DataError, match="ids begin with sub-HC, sub-PD"):
        classify_participants(tmp_path)
    without_rows = Phenotype(table_from_frame(pd.DataFrame({"participant_id": []}), "participants"))
    assert "ids begin with" in read_diagnosis(without_rows, None, ["sub-control1", "sub-patient1"]).doubt


def test_read_phenotype_keeps_sense_of_each_pooled_diagnosis(tmp_path):
    roots = tuple(tmp_path / name for name in ("first", "second", "third"))
    write_columns(roots[0] / "participants.tsv", {"is_control": [1, 0]})
    write_columns(roots[1] / "participants.tsv", {"status": ["HC", "PD"]}, first_id=2)
    assert classify_participants(tmp_path, derivatives=roots[:2]) == "cpcp"
    write_columns(roots[2] / "participants.tsv", {"group": [1, 2]}, first_id=4)
    with pytest.raises(DataError, match="In third: It is not clear"):
        classify_participants(tmp_path, derivatives=roots)


def test_read_diagnosis_reads_codes_in_scientific_notation(tmp_path):
    write_columns(tmp_path / "participants.tsv", {"group": ["0.0E+00", "1.000000000000000000e+00"]})
    assert classify_participants(tmp_path) == "cp"
