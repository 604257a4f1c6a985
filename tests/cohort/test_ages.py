"""Each scan gets the age at that scan, in years, or the table is refused."""

import numpy as np
import pytest
from helpers import write
from hypothesis import given
from hypothesis import strategies as st

from bids_cnn.bids.names import ScanName
from bids_cnn.cli.arguments import read_options
from bids_cnn.cohort.columns import read_column
from bids_cnn.cohort.demographics import parse_age, read_sidecar_demographics
from bids_cnn.cohort.pooling import read_phenotype
from bids_cnn.errors import DataError
from bids_cnn.settings import Settings

ADULT_AGES = [23, 31, 38, 45, 52, 60, 67, 74]
SCANS = ["sub-1_ses-1", "sub-1_ses-2", "sub-2_ses-1", "sub-2_ses-2"]


def read_ages(root, stems):
    phenotype = read_phenotype(Settings(root, root))
    names = [ScanName(stem, "dwi") for stem in stems]
    return read_column(phenotype, phenotype.find("age", "--covariates"), "age", names).tolist()


def write_sessions(root, column, *cells_by_participant):
    write(root / "participants.tsv", "participant_id\tage\n1\t40\n2\t50\n")
    for number, (first, second) in enumerate(cells_by_participant, start=1):
        text = f"session_id\t{column}\nses-1\t{first}\nses-2\t{second}\n"
        write(root / f"sub-{number}/sub-{number}_sessions.tsv", text)


def read_age_column(root, cells, metadata, column="age"):
    rows = "".join(f"{index}\t{cell}\n" for index, cell in enumerate(cells))
    write(root / "participants.tsv", f"participant_id\t{column}\n{rows}")
    write(root / "participants.json", {column: metadata})
    return read_ages(root, [f"sub-{index}" for index in range(len(cells))])


@pytest.mark.parametrize(
    ("column", "first", "second", "expected"),
    [
        ("age_at_session", (40, 42), (50, 59), [40, 42, 50, 59]),
        ("scan_age", (41, 42), (50, 59), [41, 42, 50, 59]),
        ("age_months", (480, 504), (600, 708), [40, 42, 50, 59]),
        ("age_at_visit", (40, 42), (50, "n/a"), [40, 42, 50, np.nan]),
        ("age_at_visit", (40, 42), ("n/a", 59), [40, 42, 50, 59]),
        ("age_bl", (39, 39), (49, 49), [40, 40, 50, 50]),
        ("acq_time", ("1900-01-01", "1902-01-01"), ("1910-03-01T09:00:00", "1910-03-02T09:00:00"), [40, 42, 50, 50]),
    ],
)
def test_read_column_prefers_age_at_session_to_age_at_entry(tmp_path, column, first, second, expected):
    write_sessions(tmp_path, column, first, second)
    np.testing.assert_allclose(read_ages(tmp_path, SCANS), expected)


@pytest.mark.parametrize(
    ("column", "expected"),
    [("age_at_scan", [42, 42, 59, 59]), ("age_ses-02", [40, 42, 50, 59]), ("age_at_onset", [40, 40, 50, 50])],
)
def test_read_column_finds_age_at_scan_beside_age_at_entry(tmp_path, column, expected):
    write(tmp_path / "participants.tsv", f"participant_id\tage\t{column}\n1\t40\t42\n2\t50\t59\n")
    assert read_ages(tmp_path, SCANS) == expected


def test_read_column_rejects_unknown_age_that_varies_by_session(tmp_path):
    write_sessions(tmp_path, "bone_age", (38, 41), (50, 55))
    with pytest.raises(DataError, match="bone_age changes between sessions"):
        read_ages(tmp_path, SCANS)


@pytest.mark.parametrize("column", ["age", "age_at_session"])
def test_read_column_rejects_session_ages_in_wrong_unit(tmp_path, column):
    write_sessions(tmp_path, column, (40, 42), (50, 59))
    write(tmp_path / "sessions.json", {column: {"Units": "month"}})
    with pytest.raises(DataError, match="sub-1 has both '40 month' and '40'"):
        read_ages(tmp_path, SCANS)


@pytest.mark.parametrize(
    ("column", "cells", "metadata", "message"),
    [
        ("age", [20, 45, "89+"], {"Units": "month"}, r"age is in month by its Units, but .*'89\+' is in years"),
        ("age", [20, 45, ">89"], {"Units": "days"}, "days .* in years"),
        ("age_months", [20, 45, "063Y"], {}, "months by its name, .* in years"),
        ("age", ADULT_AGES, {"Units": "month"}, "month .* ages in years"),
        ("age", [20, 45], {"Units": "month", "Description": "Age in years"}, "month by its Units, and in years"),
        ("age_months", [20, 45], {"Units": "year"}, "year by its Units, and in months by its name"),
    ],
)
def test_read_column_rejects_unit_that_contradicts_values(tmp_path, column, cells, metadata, message):
    with pytest.raises(DataError, match=message):
        read_age_column(tmp_path, cells, metadata, column)


def test_read_column_accepts_true_months(tmp_path):
    assert read_age_column(tmp_path, [600, 720, "89+"], {"Units": "month"}) == [50, 60, 89]
    np.testing.assert_allclose(read_age_column(tmp_path, ADULT_AGES, {}, "age_months"), np.divide(ADULT_AGES, 12))


@given(st.integers(1, 120))
def test_parse_age_reads_dicom_age_strings(count):
    assert parse_age(f"{count:03}Y") == parse_age(str(count)) == count
    assert parse_age(f"{count:03}M") == count / 12


@pytest.mark.parametrize("text", ["old", "-3", "999", "nan", ""])
def test_parse_age_rejects_text_that_is_no_age(text):
    with pytest.raises(DataError, match="is no age"):
        parse_age(text)


@pytest.mark.parametrize(
    ("age", "sex", "expected"),
    [(74, "F", (74, "F")), ("074Y", "male", (74, "M")), ("000Y", "O", (None, None)), (None, None, (None, None))],
)
def test_read_sidecar_demographics_reads_dicom_fields(age, sex, expected):
    assert read_sidecar_demographics({"PatientAge": age, "PatientSex": sex}) == expected


@pytest.mark.parametrize(("text", "expected"), [("063Y", 63), ("89+", 89), ("63,5", 63.5)])
def test_age_option_accepts_what_a_table_accepts(text, expected):
    assert read_options({"age": text}) == {"age": expected}
