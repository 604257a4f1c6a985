import dataclasses

import numpy as np
import pytest
from helpers import cohort_of, dataset, finished_maps, grey_box, md_map, save_md, write

import bids_cnn
from bids_cnn.bids.deidentify import pseudonymize
from bids_cnn.bids.names import ScanName
from bids_cnn.bids.records import Record, read_records
from bids_cnn.errors import DataError, UsageError
from bids_cnn.settings import Settings
from bids_cnn.spatial.coverage import QC
from bids_cnn.spatial.fingerprints import fingerprint, same_person
from bids_cnn.spatial.grids import GRID_3MM, HIPPOCAMPI_BOX, Volume

SLAB = md_map(1) * (GRID_3MM.points()[2] > -35)


@pytest.fixture
def root(tmp_path):
    return finished_maps(tmp_path / "in", range(3))


def test_a_slab_is_left_out_only_of_a_study_whose_region_it_misses(root):
    save_md(root, "sub-001", SLAB)
    assert "of the cerebellum" in cohort_of(root, "cerebellum").left_out["sub-001"]
    assert not cohort_of(root, "putamen").left_out


def test_the_check_can_be_overruled_both_ways(root):
    save_md(root, "sub-001", SLAB)
    cohort = cohort_of(root, "cerebellum", include=("001",), exclude=("sub-002",))
    assert cohort.people == ["sub-000", "sub-001"]
    assert (list(cohort.kept_in), cohort.left_out) == (["sub-001"], {"sub-002": "excluded by request"})
    with pytest.raises(UsageError, match="sub-2,"):
        cohort_of(root, exclude=("2",))


def test_each_person_gives_the_first_usable_run_of_the_first_or_rated_session(root):
    for stem, data in {"ses-10": md_map(4), "ses-2_run-1": SLAB, "ses-2_run-2": md_map(5)}.items():
        save_md(root, f"sub-x_{stem}", data)
    cohort = cohort_of(root, "cerebellum")
    assert [one.name.stem for one in cohort.scans][3:] == ["sub-x_ses-2_run-2"]
    np.testing.assert_array_equal(cohort.stacks["maps"][3], md_map(5))
    assert cohort_of(root, sessions={"sub-x": "ses-10"}).scans[3].name.session == "ses-10"


def test_a_stated_unit_gives_the_same_map_and_an_unstated_one_is_refused(root):
    save_md(root, "sub-000", md_map(0) * 1000, {"Units": "um^2/ms"})
    save_md(root, "sub-001", md_map(1) * 1000)
    cohort = cohort_of(root)
    np.testing.assert_allclose(cohort.stacks["maps"][0], md_map(0), rtol=1e-6)
    assert cohort.people == ["sub-000", "sub-002"]
    assert "state its unit" in cohort.unreadable[0]


@pytest.mark.parametrize("sidecar", [{"SmoothingFWHM": 8}, {"Modulated": True}, None])
def test_a_mixed_cohort_is_refused_with_each_group_named(root, sidecar):
    path = save_md(root, "sub-001", md_map(1), sidecar)
    if sidecar is None:
        path.rename(path.with_name(path.name.replace("cSym", "cAsym")))
    with pytest.raises(DataError, match=r"(?s)sub-000, sub-002\n.*: sub-001"):
        cohort_of(root)
    with pytest.raises(DataError, match="not all made the same way"):
        bids_cnn.measure_threshold(sorted(root.rglob("*.nii.gz")), "putamen")


def test_groups_that_were_scanned_differently_are_named(root):
    for number, scanner in enumerate("AAB"):
        sidecar = {"ManufacturersModelName": scanner, "MagneticFieldStrength": 3, "Shells": 1000 + 100 * (number == 0)}
        save_md(root, f"sub-00{number}", md_map(number), sidecar | {"PhaseEncodingDirection": "ij"[number % 2]})
    write(root / "participants.tsv", "participant_id\tsite\n000\tParis\n001\tLyon\n002\tLyon\n")
    cohort = cohort_of(root)
    groups = cohort.describe(Settings(root, root))["groups"]
    assert groups == {
        "Scanner": {"A": ["sub-000", "sub-001"], "B": ["sub-002"]},
        "b-values (s/mm²)": {"1100": ["sub-000"], "1000": ["sub-001", "sub-002"]},
        "Phase encoding": {"i": ["sub-000", "sub-002"], "j": ["sub-001"]},
        "Site": {
            pseudonymize("InstitutionName", "Paris"): ["sub-000"],
            pseudonymize("InstitutionName", "Lyon"): ["sub-001", "sub-002"],
        },
    }


@pytest.mark.parametrize(("make", "grid"), [(md_map, GRID_3MM), (grey_box, HIPPOCAMPI_BOX)])
def test_a_fingerprint_knows_a_map_again_after_rescaling_and_no_other(make, grid):
    known = np.array([fingerprint(Volume(make(number), grid.affine)) for number in range(4)])
    again = np.array(
        [fingerprint(Volume(np.round(make(number) / make(number).max() * 4000), grid.affine)) for number in range(8)]
    )
    assert same_person(again, known).any(axis=1).tolist() == [True] * 4 + [False] * 4


def test_a_broken_sidecar_leaves_out_only_its_map(root):
    save_md(root, "sub-001", md_map(1), "{")
    cohort = cohort_of(root)
    assert cohort.people == ["sub-000", "sub-002"]
    assert "not valid JSON" in cohort.unreadable[0]


def test_a_failed_alignment_is_kept_out_by_name(root):
    name, failed = ScanName("sub-001", "dwi"), QC(faults=("is not aligned",))
    Record(name, failed, files=(name.map("md", standard=True).as_posix(),)).write(dataset(root, "bids-cnn"))
    cohort = cohort_of(root)
    assert (cohort.people, cohort.left_out) == (["sub-000", "sub-002"], {"sub-001": "is not aligned"})


@pytest.mark.parametrize(("first", "later"), [("pre", "post"), ("test", "retest"), ("baseline", "6m"), ("2", "10")])
def test_the_first_visit_goes_by_the_usual_words(tmp_path, first, later):
    root = dataset(tmp_path / "in", "Manual")
    for number, session in enumerate((first, later)):
        save_md(root, f"sub-1_ses-{session}", md_map(number))
    cohort = cohort_of(root)
    assert cohort.scans[0].name.session == f"ses-{first}"
    assert f"Visit: ses-{first}" in cohort.notes[0]


def test_a_sessions_file_gives_the_order_of_visits_and_the_age_at_each(tmp_path):
    root = dataset(tmp_path / "in", "Manual")
    for number, session in enumerate("ab"):
        save_md(root, f"sub-1_ses-{session}", md_map(number))
    write(
        root / "sub-1/sub-1_sessions.tsv", "session_id\tacq_time\tage\nses-a\t2021-05-01\t51\nses-b\t2020-05-01\t50\n"
    )
    cohort = cohort_of(root)
    assert (cohort.scans[0].name.session, cohort.covariates["age"][0]) == ("ses-b", 50)


def recorded(root, stem, likeness, shells, directions):
    name, scheme = ScanName(stem, "dwi"), {"Shells": str(shells), "Directions": str(directions)}
    file = save_md(root, stem, md_map(int(name.participant[4:]))).relative_to(root).as_posix()
    Record(name, QC({"likeness": likeness}), acquisition=scheme, files=(file,)).write(dataset(root, "bids-cnn"))


def test_one_shell_serves_everyone_however_well_each_run_is_aligned(tmp_path):
    for number in range(4):
        recorded(tmp_path / "in", f"sub-{number}_acq-low", 0.8 + 0.001 * (-1) ** number, 1000, 30)
        recorded(tmp_path / "in", f"sub-{number}_acq-high", 0.8, 2000, 30)
    recorded(tmp_path / "in", "sub-4_acq-high", 0.8, 2000, 30)
    recorded(tmp_path / "in", "sub-5_acq-low", 0.8, 1000, 30)
    cohort = cohort_of(tmp_path / "in")
    assert {one.name.protocol for one in cohort.scans} == {"acq-low"}
    assert "other b-values" in cohort.left_out["sub-4"]
    assert "Protocol: acq-low b = 1000" in cohort.notes[0]


def test_a_short_run_is_never_chosen_over_a_full_one(tmp_path):
    recorded(tmp_path / "in", "sub-1_dir-AP", 0.7, 1000, 30)
    recorded(tmp_path / "in", "sub-1_dir-PA", 0.9, 1000, 8)
    assert cohort_of(tmp_path / "in").scans[0].name.stem == "sub-1_dir-AP"


def test_corrected_and_uncorrected_maps_are_not_mixed(tmp_path):
    for number in range(2):
        recorded(tmp_path / "in", f"sub-{number}", 0.8, 1000, 30)
    dataclasses.replace(read_records(tmp_path / "in")[0], variant="distortion-corrected").write(tmp_path / "in")
    with pytest.raises(DataError, match="--ignore fieldmaps"):
        cohort_of(tmp_path / "in")
