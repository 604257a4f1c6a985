"""A value that could change a result is read by one rule, printed, and asked about where it is in doubt."""

import numpy as np
import pandas as pd
import pytest
from helpers import write

from bids_cnn.bids.maps import Map
from bids_cnn.bids.names import ScanName
from bids_cnn.bids.producers import Provenance
from bids_cnn.cohort.cohort import Cohort
from bids_cnn.cohort.covariates import require_same_coding
from bids_cnn.cohort.people import describe_people
from bids_cnn.cohort.pooling import read_phenotype
from bids_cnn.errors import DataError
from bids_cnn.settings import Settings

NAN = float("nan")
AGES = [31, 45, 38, 52, 60]


def described(root, stems, **options):
    """A cohort of these scans, without maps, as the tables in ``root`` describe it."""
    cohort = Cohort()
    rng = np.random.default_rng(0)
    for stem in stems:
        scan = Map(ScanName(stem, "dwi"), "md", Provenance("a tool"), root, None)
        cohort.add(scan, {}, rng.integers(0, 256, 128, np.uint8), root)
    settings = Settings(root, root, **options)
    describe_people(cohort, read_phenotype(settings), settings)
    return cohort


def with_column(root, column, cells, about=None, **options):
    stems = [f"sub-{number}" for number in range(len(cells))]
    rows = [f"{stem}\t{cell}\n" for stem, cell in zip(stems, cells, strict=True)]
    write(root / "participants.tsv", f"participant_id\t{column}\n" + "".join(rows))
    write(root / "participants.json", {column: about or {}})
    if column == "score":
        options["covariates"] = ("score",)
    return described(root, stems, **options)


@pytest.mark.parametrize(
    ("column", "cells", "about", "expected"),
    [
        ("age", [*AGES, 0], None, [*AGES, NAN]),
        ("age", [*AGES, -999, 999, -1], None, [*AGES, NAN, NAN, NAN]),
        ("age", [0, 1, 2], None, [0, 1, 2]),
        ("age", [85, 91, 80, 72, 88, 99], None, [85, 91, 80, 72, 88, 99]),
        ("age", [*AGES, 99], {"Maximum": 100}, [*AGES, 99]),
        ("age", [*AGES, 99], {"Levels": {"99": "not known"}}, [*AGES, NAN]),
        ("age", ["045Y", "018M", "30 yrs.", "<NA>"], None, [45, 1.5, 30, NAN]),
        ("age", ["6 months", "18 months"], None, [0.5, 1.5]),
        ("age", ["45,125", "50,250"], None, [45.125, 50.25]),
        ("age", [6, 18], {"Units": "mo"}, [0.5, 1.5]),
        ("age", [6, 18], {"Units": "years (from days)"}, [6, 18]),
        ("Age(months)", [6, 18], None, [0.5, 1.5]),
        ("age_days", [730.5, -999, 365.25], None, [2, NAN, 1]),
        ("age_today", [30, 40], None, [30, 40]),
        ("score", [24, 30, 28, -999], None, [24, 30, 28, NAN]),
        ("score", [0, 120, 60, -99], None, [0, 120, 60, NAN]),
        ("score", [800, 999, 1200], None, [800, 999, 1200]),
        ("score", [-3, -1, 0, 2, 3, 4, 5], None, [-3, -1, 0, 2, 3, 4, 5]),
        ("score", ["1,234.5", "2,345", "987.5"], None, [1234.5, 2345, 987.5]),
        ("score", ["1.234,5", "2.345", "987,5"], None, [1234.5, 2345, 987.5]),
        ("score", ["1 234", "1 234 567", "12"], None, [1234, 1234567, 12]),
        ("score", ["1,234", "0,75"], None, [1.234, 0.75]),
        ("score", ["1.234", "2.345", "3"], None, [1.234, 2.345, 3]),
        ("score", [f"{number}%" for number in range(14)], None, list(range(14))),
    ],
)
def test_numbers_are_read_as_they_were_meant(tmp_path, column, cells, about, expected):
    cohort = with_column(tmp_path, column, cells, about)
    np.testing.assert_allclose(cohort.covariates.iloc[:, 0], expected)


@pytest.mark.parametrize(
    ("column", "cells", "about", "expected"),
    [
        ("sex", ["1.0", "2.0"], {"Levels": {"1": "Male", "2": "Female"}}, ["M", "F"]),
        ("sex", [0, 1], {"Levels": {"0": "female participant", "1": "male participant"}}, ["F", "M"]),
        ("sex", ["M", "H"], {"Levels": {"M": "mujer", "H": "hombre"}}, ["F", "M"]),
        ("sex", ["F", "H"], None, ["F", "M"]),
        ("sex", ["F", "M", 9, -999], None, ["F", "M", None, None]),
        ("sex", [1, "1.0", 2], None, ["1", "1", "2"]),
        ("SEX_ID (1=m, 2=f)", [1, 2], None, ["M", "F"]),
        ("sex", ["female.", "M"], None, ["F", "M"]),
        ("score", ["PD.", "MSA", "pd", "PD"], None, ["pd", "MSA", "pd", "pd"]),
        ("is_male", [True, False], None, ["M", "F"]),
        ("score", ["none", "levodopa"], None, ["none", "levodopa"]),
    ],
)
def test_categories_are_read_as_they_were_meant(tmp_path, column, cells, about, expected):
    assert with_column(tmp_path, column, cells, about).covariates.iloc[:, 0].tolist() == expected


@pytest.mark.parametrize(
    ("column", "cells", "message"),
    [
        ("age", [*AGES, 99], "'99' for sub-5, far from"),
        ("age", [540, 600, 372], "no age in years"),
        ("age", [-1.2, 0.3, -0.4, 1.1, -0.1], "z-scores"),
        ("age", [f"19{year}-01-02" for year in range(50, 62)], "neither numbers nor categories"),
        ("score", [0, 12, 40, 25, 33, -9], "may stand for a missing one"),
        ("score", [0, 1, 1, 0, 1, 99], "may stand for a missing one"),
        ("score", ["1,234", "987"], "decimals or for thousands"),
        ("score", ["1.234", "987"], "decimals or for thousands"),
        ("sex", ["F", "M", 1], "among words"),
        ("sex", ["H", "M"], "either sex"),
    ],
)
def test_a_value_in_doubt_is_refused_with_its_owner(tmp_path, column, cells, message):
    with pytest.raises(DataError, match=message):
        with_column(tmp_path, column, cells)


def test_the_reading_is_printed_and_a_doubt_in_an_unused_column_stops_nothing(tmp_path):
    said = " ".join(with_column(tmp_path, "age", [*AGES, -999]).notes)
    assert "age 31 to 60, 1 missing" in said
    assert "-999 is taken for a missing value" in said
    assert "The weight is not used" in " ".join(with_column(tmp_path, "weight", [70, 80, "heavy"]).notes)


@pytest.mark.parametrize(
    ("cells", "levels", "statuses"),
    [
        (["0.0", "1.0"], None, "cp"),
        ([0, 1, -999], None, "cp-"),
        ([0, 1, 9], {"0": "control", "1": "patient", "9": "unknown"}, "cp-"),
        (["1.0", "2.0"], {"1": "patient", "2": "healthy control"}, "pc"),
        (["control", "subject"], None, "cp"),
        (["TD", "ASD"], None, "cp"),
        (["HC", "TD"], {"TD": "tremor dominant"}, "cp"),
    ],
)
def test_controls_and_patients_are_told_apart(tmp_path, cells, levels, statuses):
    cohort = with_column(tmp_path, "group", cells, {"Levels": levels})
    assert "".join(np.select([cohort.controls, cohort.patients], ["c", "p"], "-")) == statuses


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["HC", "TD", "PIGD"], None),
        (["HC", "HC2", "PD"], None),
        (["control", "contorl", "PD"], None),
        (["control", "Kontrolle", "PD"], None),
        (["control", "sibling", "SZ"], None),
        (["control", "0", "1"], None),
        ([0, 1, 99], None),
        ([0, 1], {"0": "Parkinson's disease", "1": "multiple system atrophy"}),
    ],
)
def test_a_diagnosis_in_doubt_is_asked_about(tmp_path, cells, levels):
    with pytest.raises(DataError, match="--diagnosis group=VALUE"):
        with_column(tmp_path, "group", cells, {"Levels": levels}).diagnosis.require_clear()


def test_a_value_that_changes_between_visits_is_that_of_the_scans_own_visit_or_none(tmp_path):
    rows = "1\t1\tCN\tF\n1\t2\tAD\tn/a\n2\t1\tCN\tM\n2\t3\tAD\tM\n"
    write(tmp_path / "participants.tsv", "participant_id\tvisit\tdx\tsex\n" + rows)
    cohort = described(tmp_path, ["sub-1_ses-02", "sub-2_ses-02"])
    assert cohort.groups == ["AD", None]
    assert cohort.covariates["sex"].tolist() == ["F", "M"]


def test_each_table_has_its_own_unit_of_age(tmp_path):
    write(tmp_path / "participants.tsv", "participant_id\tage\n1\t3\n2\t4\n")
    write(tmp_path / "sub-1/sub-1_sessions.tsv", "session_id\tage\nses-a\t42\n")
    write(tmp_path / "sessions.json", {"age": {"Units": "months"}})
    assert described(tmp_path, ["sub-1_ses-a", "sub-2_ses-a"]).covariates["age"].tolist() == [3.5, 4]


@pytest.mark.parametrize(
    ("cells", "families"),
    [([0] * 6 + [1, 1], 7), ([0, 0, 1, 1], 2), (["unrelated"] * 3 + ["a", "A"], 4), ([-999, -999, 12, "12.0"], 3)],
)
def test_a_code_for_no_family_joins_nobody(tmp_path, cells, families):
    assert len(set(with_column(tmp_path, "family_id", cells).families)) == families


@pytest.mark.parametrize(
    ("known", "new", "message"),
    [
        ("FM", "12", "write them as"),
        ("12", "FM", "write them as"),
        ("01", "12", "write them as"),
        ("12", "12", "say so"),
    ],
)
def test_codes_for_sex_are_never_assumed_to_be_a_saved_models(known, new, message):
    require_same_coding("sex", pd.Series([*known]), [*known], vouched=True)
    with pytest.raises(DataError, match=message):
        require_same_coding("sex", pd.Series([*new]), [*known])
