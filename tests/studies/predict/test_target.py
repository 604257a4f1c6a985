"""The target is read by one rule, for training and for new people."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import write

from bids_cnn.bids.names import ScanName
from bids_cnn.bids.selection import Selection
from bids_cnn.cohort.diagnosis import read_diagnosis
from bids_cnn.cohort.phenotype import Phenotype
from bids_cnn.errors import DataError
from bids_cnn.settings import Settings
from bids_cnn.studies.predict.applied import read_truth
from bids_cnn.studies.predict.target import read_target
from bids_cnn.studies.run import GroupRun


def read(root, column, cells, about=None, diagnosis=None):
    """A run and a cohort without maps, whose table has one column."""
    names = [ScanName(f"sub-{number:02}", "dwi") for number in range(len(cells))]
    people = pd.DataFrame({"participant_id": [name.participant for name in names], column: cells})
    write(root / "participants.tsv", people.to_csv(sep="\t", index=False))
    write(root / "participants.json", {column: about or {}})
    settings = Settings(root, root / "out", diagnosis=diagnosis)
    phenotype = Phenotype.read(root, Selection(settings))
    found = read_diagnosis(phenotype, diagnosis)
    notes = []
    cohort = SimpleNamespace(
        names=names, diagnosis=found, groups=found.groups(phenotype, names), notes=notes, note=notes.append
    )
    return GroupRun(settings, None, phenotype), cohort


def learnt(root, column, cells, about=None):
    run, cohort = read(root / "old", column, cells * 5, about)
    return read_target(cohort, run.phenotype, column)[0]


def truth(root, target, *table, **more):
    run, cohort = read(root / "new", *table, **more)
    return read_truth(run, target, cohort).tolist(), " ".join(cohort.notes)


CODED = {"Levels": {"0": "healthy control", "1": "PD", "2": "MSA"}}
WORDS = ("diagnosis", ["control", "PD", "MSA"])


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (WORDS, ("diagnosis", ["HC", "pd", "Msa"]), ["control", "PD", "MSA"]),
        (WORDS, ("group", ["0", "1", "2"], CODED), ["control", "PD", "MSA"]),
        (("dx", ["0", "1", "2"], CODED), WORDS, ["0", "1", "2"]),
        (
            ("dx", ["0", "1", "2"], CODED),
            ("dx", ["0", "1", "2"], {"Levels": {"0": "control", "1": "MSA", "2": "PD"}}),
            ["0", "2", "1"],
        ),
        (("dx", ["0", "1"]), ("dx", ["0.0", "1.0"]), ["0", "1"]),
        (
            ("arm", ["1", "2"], {"Levels": {"1": "drug", "2": "rest"}}),
            ("arm", ["1", "2"], {"Levels": {"1": "Rest", "2": "Drug"}}),
            ["2", "1"],
        ),
        (("sex", ["F", "M"]), ("gender", ["male", "Female"]), ["M", "F"]),
        (("batch", ["20240101", "20240102"]), ("batch", ["20240102", "20240101"]), ["20240102", "20240101"]),
    ],
    ids=["case", "codes for words", "words for codes", "swapped", "floats", "swapped arms", "sex", "long codes"],
)
def test_new_peoples_classes_meet_the_models_by_meaning(tmp_path, old, new, expected):
    assert truth(tmp_path, learnt(tmp_path, *old), *new)[0] == expected


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (("arm", ["0", "1"]), ("arm", ["1", "2"])),
        (("sex", ["F", "M"]), ("sex", ["1", "2"])),
        (
            ("dx", ["0", "1"], {"Levels": {"0": "control", "1": "PD"}}),
            ("dx", ["0", "1"], {"Levels": {"0": "control", "1": "PSP"}}),
        ),
        (("score", ["1", "2", "3"]), ("score", ["mild", "severe"])),
        (("dose", ["1", "2", "3"], {"Units": "mg"}), ("dose", ["1", "2"], {"Units": "g"})),
    ],
    ids=["shifted codes", "coded sex", "another disease", "words for a number", "another unit"],
)
def test_a_target_in_doubt_is_asked_about(tmp_path, old, new):
    target = learnt(tmp_path, *old)
    with pytest.raises(DataError, match="model"):
        truth(tmp_path, target, *new)


def test_the_diagnosis_that_the_user_names_is_the_truth(tmp_path):
    target = learnt(tmp_path, *WORDS)
    assert truth(tmp_path, target, "status_2", ["well", "PD"], diagnosis="status_2=well")[0] == ["control", "PD"]


def test_a_class_that_the_model_never_learnt_is_named_and_has_no_value(tmp_path):
    target = learnt(tmp_path, *WORDS)
    cells, notes = truth(tmp_path, target, "diagnosis", ["control", "PD", "PSP"])
    assert "never learnt PSP (1)" in notes
    assert np.isnan(target.values(pd.Series(cells))).tolist() == [False, False, True]


def test_a_duration_is_converted_to_the_models_unit(tmp_path):
    target = learnt(tmp_path, "duration", ["1", "2", "3"], {"Units": "years"})
    assert truth(tmp_path, target, "duration", ["6", "24"], {"Units": "months"})[0] == pytest.approx([0.5, 2])


def test_codes_that_have_levels_are_classes_and_other_numbers_are_a_number(tmp_path):
    levels = {"Levels": {"1": "limb", "2": "bulbar", "3": "respiratory"}}
    assert learnt(tmp_path, "onset", ["1", "2", "3"], levels).classes == ("1", "2", "3")
    assert learnt(tmp_path, "onset", ["1", "2", "3"]).classes == ()
