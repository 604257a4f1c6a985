"""How the columns of a dataset's tables are read."""

import numpy as np
import pandas as pd
import pytest
from helpers import QUICKLY, cohort_of, edit_participants, finished_maps, run, table, write

from bids_cnn.bids.tables import read_table
from bids_cnn.cohort.diagnosis import Diagnosis, read_diagnosis
from bids_cnn.cohort.phenotype import Phenotype
from bids_cnn.errors import DataError
from bids_cnn.studies.criteria.protocol import variables_to_match


def phenotype(tmp_path, **columns):
    people = pd.DataFrame(columns).rename_axis("participant_id")
    return Phenotype(read_table(write(tmp_path / "participants.tsv", people.to_csv(sep="\t"))))


@pytest.mark.parametrize(
    ("values", "controls"),
    [
        (["healthy volunteer", "HC", "PD"], {"healthy volunteer", "hc"}),
        (["none", "MSA"], {"none"}),
        (["0", "1"], {"0"}),
        (["C", "P"], {"c"}),
        (["CN", "MCI", "AD"], {"cn"}),
    ],
)
def test_the_usual_words_for_a_control_are_known(tmp_path, values, controls):
    found = read_diagnosis(phenotype(tmp_path, diagnosis=values), None)
    assert (found.controls, found.doubt) == (controls, "")


@pytest.mark.parametrize("values", [["A", "B", "C"], ["control", "control excluded", "PD"], ["1", "2"]])
def test_an_ambiguous_diagnosis_is_refused_until_the_controls_are_named(tmp_path, values):
    known = phenotype(tmp_path, group=values)
    with pytest.raises(DataError, match="--diagnosis group=VALUE"):
        read_diagnosis(known, None).require_clear()
    assert read_diagnosis(known, f"group={values[0]}") == Diagnosis("group", frozenset([values[0].lower()]))


def test_someone_without_a_diagnosis_is_neither_patient_nor_control_and_the_reading_is_printed(tmp_path):
    root = finished_maps(tmp_path / "in", range(4))
    edit_participants(root, diagnosis=["control", "PD", "-", "unknown"], age=["30", "40", "-", "50"])
    cohort = cohort_of(root)
    assert (cohort.controls.tolist(), cohort.patients.tolist()) == ([1, 0, 0, 0], [0, 1, 0, 0])
    assert "PD is a patient (1); control is a control (1); 2 have no diagnosis" in " ".join(cohort.notes)


def test_only_controls_are_altered_and_learnt_from(tmp_path):
    root = finished_maps(tmp_path / "in", range(14))
    edit_participants(root, diagnosis=["control", "healthy"] * 6 + ["MSA"] * 2)
    run(root, tmp_path / "out", "group", *QUICKLY, "--model", "region-median")
    assert table(tmp_path / "out/group/apmaps/split.tsv")["participant_id"].tolist() == [
        f"sub-{n:03}" for n in range(12)
    ]


def test_columns_are_found_under_other_names_and_in_other_forms(tmp_path):
    root = finished_maps(tmp_path / "in", range(3))
    rows = "000\t20-25\tfemale\tR\tCN\t9\n001\t89+\tM\tright\tAD\t70\n002\t40,5\tf\tLeft\tCN\t9\n"
    write(
        root / "participants.tsv", "participant_id\tage_bl\tgender\tdominant_hand\tdiagnosis_sc\tage_at_onset\n" + rows
    )
    cohort = cohort_of(root)
    assert cohort.covariates.to_dict("list") == {"age": [22.5, 89, 40.5], "sex": [*"FMF"], "handedness": [*"RRL"]}
    assert cohort.patients.tolist() == [False, True, False]
    assert "age is read from age_bl; sex is read from gender" in " ".join(cohort.notes)


def test_two_columns_that_might_be_the_age_are_refused(tmp_path):
    with pytest.raises(DataError, match="age_bl, age_fu might be the age; name one with --covariates"):
        phenotype(tmp_path, age_bl=[50, 60], age_fu=[52, 63]).find("age", "--covariates")


def test_a_baseline_never_holds_the_target():
    known = pd.DataFrame({"sex": [*"FM"] * 5, "age": np.arange(10.0)})
    assert list(variables_to_match(pd.DataFrame({"trait": [0.0, 1] * 5}), known)) == ["trait", "age"]
    assert list(variables_to_match(pd.DataFrame({"months": 12 * np.arange(10.0)}), known)) == ["months", "sex"]
