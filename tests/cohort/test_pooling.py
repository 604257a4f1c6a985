"""Several -d folders as one study."""

import pytest
from helpers import cohort_of, dataset, edit_participants, finished_maps, md_map, save_md, write

from bids_cnn.bids.deidentify import pseudonymize
from bids_cnn.errors import DataError


@pytest.fixture
def sites(tmp_path):
    """An empty BIDS_DIR, and two datasets of two people each."""
    lyon = finished_maps(tmp_path / "lyon", range(2))
    paris = finished_maps(tmp_path / "paris", range(2, 4))
    return dataset(tmp_path / "study"), lyon, paris


def test_each_folder_is_a_site_and_is_read_by_its_own_columns_codes_and_units(sites):
    study, lyon, paris = sites
    edit_participants(lyon, diagnosis=["control", "PD"])
    write(paris / "participants.tsv", "participant_id\tage_months\tgender\tgroup\n002\t360\t2\t1\n003\t480\t1\t2\n")
    levels = {"gender": {"Levels": {"1": "female", "2": "male"}}, "group": {"Levels": {"1": "PD", "2": "healthy"}}}
    write(paris / "participants.json", levels)
    cohort = cohort_of(study, derivatives=(lyon, paris))
    assert cohort.covariates.to_dict("list") == {
        "age": [20, 21, 30, 40],
        "sex": [*"FMMF"],
        "site": [pseudonymize("InstitutionName", name) for name in ("lyon", "lyon", "paris", "paris")],
    }
    assert cohort.patients.tolist() == [False, True, True, False]
    assert cohort.confounds == ["age", "sex", "site"]


def test_a_table_overrules_the_folders_and_a_datasets_own_table_is_found_above_its_derivatives(sites):
    study, lyon, paris = sites
    maps = dataset(paris / "derivatives/maps", "Manual")
    for folder in list(paris.glob("sub-*")):
        folder.rename(maps / folder.name)
    write(study / "participants.tsv", "participant_id\tsite\n000\tA\n001\tB\n002\tA\n003\tB\n")
    cohort = cohort_of(study, derivatives=(lyon, maps))
    assert cohort.covariates[["age", "site"]].to_dict("list") == {"age": [20, 21, 22, 23], "site": [*"ABAB"]}


def test_one_id_for_two_heads_is_refused_and_a_copy_counts_once(sites):
    study, lyon, paris = sites
    save_md(paris, "sub-000", md_map(0) * 1.01)
    assert len(cohort_of(study, derivatives=(lyon, paris))) == 4
    save_md(paris, "sub-001", md_map(7))
    with pytest.raises(DataError, match="different heads under the same id: sub-001\\."):
        cohort_of(study, derivatives=(lyon, paris))
    cohort = cohort_of(study, derivatives=(lyon, paris), exclude=("001",))
    assert cohort.people == ["sub-000", "sub-002", "sub-003"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [("000\t20\tM\n", "sub-000 has the sex F in"), ("001\t70\tM\n", "the age 21 in"), ("002\t22\t1\n", "the code 1")],
)
def test_tables_that_cannot_be_joined_are_refused(sites, rows, message):
    study, lyon, paris = sites
    write(paris / "participants.tsv", "participant_id\tage\tsex\n" + rows)
    with pytest.raises(DataError, match=message):
        cohort_of(study, derivatives=(lyon, paris))
