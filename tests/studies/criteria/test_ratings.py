import numpy as np
import pytest
from helpers import REPOSITORY, write

from bids_cnn.bids.tables import read_table
from bids_cnn.errors import DataError, UsageError
from bids_cnn.spatial.grids import HIPPOCAMPI_BOX
from bids_cnn.studies.criteria.inputs import Focus
from bids_cnn.studies.criteria.ratings import read_ratings
from bids_cnn.studies.criteria.scale import read_scale

IHI = read_scale(None)
HEADER = "participant_id,C1_L,C2_L,C3_L,C5_L,C1_R,C2_R,C3_R,C5_R"


def ratings(tmp_path, *rows, header=HEADER):
    return read_ratings([read_table(write(tmp_path / "r.csv", "\n".join([header, *rows])))], IHI)


def test_a_missing_rating_loses_only_itself_and_its_sum(tmp_path):
    row = ratings(tmp_path, "007,n/a,1,1,2,0.5,0,1,1", "007,,1,1,2,0.5,0,1,1").values.loc["sub-007"]
    assert row[row.isna()].index.tolist() == ["C1_L", "SC_L"]
    assert row["SC_R"] == 2.5
    assert "C0_L" not in row


def test_read_ratings_reads_scientific_notation(tmp_path):
    row = ratings(tmp_path, "007,1.0E+00,5.0E-01,1.5e+00,0.000000000000000000e+00,0.5,0,1,1").values.loc["sub-007"]
    assert row[["C1_L", "C2_L", "C3_L", "C5_L"]].tolist() == [1, 0.5, 1.5, 0]


def test_every_bad_rating_is_named_by_row_and_column(tmp_path):
    with pytest.raises(DataError) as error:
        ratings(tmp_path, "1,0,0,0,0.5,0,0,0,0", "", "2,0,high,0,0,0,0,0,0", "sub-1,2,0,0,,0,0,0,0")
    assert str(error.value).splitlines()[1:] == [
        "  row 2, column C5_L: '0.5' is not one of 0, 1, 2",
        "  row 4, column C2_L: 'high' is not one of 0, 0.5, 1, 1.5, 2",
        "  row 5, column C1_L: sub-1 has 2 here and 0 in row 2",
    ]


@pytest.mark.parametrize("column", ["session_id", "session", "Visit"])
def test_of_several_rated_sessions_the_first_counts(tmp_path, column):
    found = ratings(tmp_path, "1,2,0,0,0,0,0,0,0,10", "1,1,0,0,0,0,0,0,0,ses-2", header=f"{HEADER},{column}")
    assert (found.sessions, found.values.loc["sub-1", "C1_L"]) == ({"sub-1": "ses-2"}, 1)


def test_several_raters_give_a_consensus_on_the_scale(tmp_path):
    rows = ("1,0,2,0,0,0,0,0,0,a", "1,0.5,1.5,0,0,0,0,0,0,b", "1,2,,0,0,0,0,0,0,c")
    found = ratings(tmp_path, *rows, header=f"{HEADER},rater")
    assert list(found.raters) == ["a", "b", "c"]
    assert found.values.loc["sub-1", ["C1_L", "C2_L", "SC_L"]].tolist() == [0.5, 2, 2.5]


def test_a_rater_and_a_session_are_one_however_they_are_spelt(tmp_path):
    rows = ("1,1,0,0,0,0,0,0,0,Ada,ses-01", "2,1,0,0,0,0,0,0,0,ada,1", "1,2,0,0,0,0,0,0,0,Bo,1")
    found = ratings(tmp_path, *rows, header=f"{HEADER},rater,session")
    assert {name: own["C1_L"].dropna().tolist() for name, own in found.raters.items()} == {"Ada": [1, 1], "Bo": [2]}


def test_a_mark_or_a_selection_counts_only_for_the_rated_session_and_a_blank_says_nothing(tmp_path):
    rows = (
        "1,1,0,0,0,,,,,a,1,queue,",
        "1,1,0,0,0,,,,,b,1,,",
        "1,1,0,0,0,,,,,a,2,random,true",
        "2,1,0,0,0,,,,,a,1,,WAHR",
    )
    found = ratings(tmp_path, *rows, header=f"{HEADER},rater,session,selection,unratable_R")
    assert found.chosen == {"sub-1"}
    assert found.unratable == {("sub-2", "_R")}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2,>1,0,0,0,0,0,0,0,a,", "'>1' is not one of"),
        ("2,1,0,0,0,0,0,0,0,,", "row 3 names no rater"),
        ("2,1,0,0,0,0,0,0,0,a,true", "cannot be rated, and yet it has grades"),
        ("2,1,0,0,0,,,,,a,blurred", "neither true nor false"),
        ("1,2,0,0,0,0,0,0,0,A,", "has 2 here and 1 in row 2"),
    ],
)
def test_a_row_that_could_be_read_in_two_ways_is_asked_about(tmp_path, row, cause):
    with pytest.raises(DataError, match=cause):
        ratings(tmp_path, "1,1,0,0,0,0,0,0,0,a,", row, header=f"{HEADER},rater,unratable_R")


def test_grades_may_be_words_and_an_age_may_be_open_ended(tmp_path):
    text = 'name = "x"\n[criteria.loss]\ngrades = ["none", "mild", "severe"]\n[criteria.age]\nrange = [0, 120]'
    given = read_table(write(tmp_path / "r.csv", "participant_id,loss,age\n1,None,89+\n2,severe,30"))
    assert read_ratings([given], read_scale(write(tmp_path / "s.toml", text))).values.to_numpy().tolist() == [
        [0, 89],
        [2, 30],
    ]


def test_the_built_in_scale_has_the_papers_box_and_mirrored_halves():
    assert IHI.box.grid.matches(HIPPOCAMPI_BOX)
    assert IHI.sum_grades == tuple(np.arange(0, 8.5, 0.5))
    left, right = (grid.points() for grid in Focus.of(IHI).grids)
    assert left[0].max() <= 0
    np.testing.assert_array_equal(right, left * np.reshape([-1, 1, 1], (3, 1, 1, 1)))


def test_the_example_scale_has_one_measured_target():
    assert read_scale(REPOSITORY / "examples/age.toml").targets == ["age"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('name = "x"\n[criteria.a]\ngrade = [0, 1]', "criteria.a: unknown key 'grade'; did you mean 'grades'"),
        ('name = "x"\n[criteria.a]\ngrades = [1, 0]', "rising"),
        ('name = "x"\n[criteria."../a"]\ngrades = [0, 1]', "pattern"),
        ('name = "x"\n[criteria.a]\ngrades = [0, 1]\n[sum]\nname = "s"\nof = ["b"]', "not a criterion"),
        ('name = "x"\nsides = ["R", "L"]\n[criteria.a]\ngrades = [0, 1]', "the first is the left"),
        ('name = "x"\nbox = {shape = [900, 900, 900]}\n[criteria.a]\ngrades = [0, 1]', "more than"),
        ('name = "x"\nfocus = ["hipocampus"]\n[criteria.a]\ngrades = [0, 1]', "Did you mean 'hippocampus'"),
        ('name = "x"\n[criteria.model]\ngrades = [0, 1]', "another column"),
        ('name = "x"\n[criteria.a]\ngrades = ["-", "+", "++"]', "as missing"),
        ("name = x", "not valid TOML"),
    ],
)
def test_a_wrong_scale_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        read_scale(write(tmp_path / "s.toml", text))
