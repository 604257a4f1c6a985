"""A result belongs to the scans that it names, and a person is one person under any id."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import (
    QUICKLY,
    REPOSITORY,
    cohort_of,
    dataset,
    edit_participants,
    finished_maps,
    md_map,
    run,
    save_md,
    write,
)

from bids_cnn.bids.names import ScanName
from bids_cnn.bids.output import prepare_output
from bids_cnn.bids.records import Record, describe_source
from bids_cnn.engine.cache import _read_module, code_digest
from bids_cnn.settings import Settings


def processed(raw, out, stem, content="scan"):
    """A raw file, and what the participant level would have left of it."""
    name = ScanName(stem, "dwi")
    source = write(raw / name.file("dwi"), content)
    file = save_md(out, stem, md_map(len(list(out.glob("sub-*"))))).relative_to(out).as_posix()
    Record(name, files=(file,), sources={name.file("dwi").as_posix(): describe_source(source)}).write(out)
    return source


@pytest.fixture
def folders(tmp_path):
    raw, out = dataset(tmp_path / "raw"), dataset(tmp_path / "out", "bids-cnn")
    for stem in ("sub-1", "sub-2", "sub-3"):
        processed(raw, out, stem)
    return raw, out


def test_changed_and_unprocessed_scans_are_named_and_give_no_result(folders):
    raw, out = folders
    write(raw / "sub-1/dwi/sub-1_dwi.nii.gz", "another scan")
    write(raw / "sub-2/dwi/sub-2_dwi.nii.gz", "scan")  # Copied again, with the same content.
    write(raw / "sub-4/dwi/sub-4_dwi.nii.gz", "new")
    cohort = cohort_of(raw)
    assert cohort.people == ["sub-2", "sub-3"]
    assert "has changed" in cohort.left_out["sub-1_dwi"]
    assert "not been processed" in cohort.left_out["sub-4_dwi"]
    assert "sub-1_dwi has changed" in run(raw, out, "group", *QUICKLY, status=65)


def test_an_old_output_folder_gives_no_results_for_a_new_cohort(folders, tmp_path):
    write(dataset(tmp_path / "new") / "sub-9/dwi/sub-9_dwi.nii.gz", "new")
    assert "sub-1_dwi is not in the input dataset" in run(tmp_path / "new", folders[1], "group", *QUICKLY, status=66)


def test_a_renamed_scan_is_not_studied_twice_and_an_archived_one_is_kept(folders):
    raw, out = folders
    (raw / "sub-1/dwi/sub-1_dwi.nii.gz").unlink()
    processed(raw, out, "sub-1_run-1")
    shutil.rmtree(raw / "sub-2")
    shutil.rmtree(raw / "sub-3")
    write(raw / "participants.tsv", "participant_id\nsub-1\nsub-2\n")
    assert [one.name.stem for one in cohort_of(raw).scans] == ["sub-1_run-1", "sub-2"]


def test_another_studys_maps_below_the_output_folder_are_not_ours(tmp_path):
    root, out = finished_maps(tmp_path / "in", range(2)), tmp_path / "out"
    save_md(dataset(out / "old", "Manual"), "sub-000", md_map(7))
    write(out / ".bidsignore", "my-notes\n")
    np.testing.assert_array_equal(cohort_of(root).stacks["maps"][0], md_map(0))
    prepare_output(Settings(root, out))
    assert "my-notes" in (out / ".bidsignore").read_text()


def test_copies_rescans_and_families_stay_on_one_side_of_every_split(tmp_path):
    root = finished_maps(tmp_path / "in", range(6))
    save_md(root, "sub-001", md_map(0) * np.random.default_rng(0).normal(1.03, 0.01, md_map(0).shape))
    edit_participants(root, family_id=["n/a", "n/a", "a", "A", "b", "n/a"])
    cohort = cohort_of(root)
    assert pd.factorize(cohort.families)[0].tolist() == [0, 0, 1, 1, 2, 3]
    assert "sub-000 and sub-001" in cohort.notes[-1]


@pytest.mark.parametrize(
    ("file", "added", "scans", "fits"),
    [
        ("bids/units.py", "MORE = 1", True, True),
        ("bids/images.py", "MORE = 1", True, True),
        ("spatial/data/derived.tsv", "more", True, True),
        ("models/training.py", "MORE = 1", False, True),
        ("models/training.py", "# A comment.", False, False),
    ],
)
def test_a_result_is_computed_again_when_what_computes_it_changes(tmp_path, monkeypatch, file, added, scans, fits):
    package = shutil.copytree(REPOSITORY / "bids_cnn", tmp_path / "bids_cnn", ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.setattr("bids_cnn.engine.cache._PACKAGE", package)

    def keys():
        _read_module.cache_clear()
        return [code_digest.__wrapped__(f"bids_cnn.{name}") for name in ("workflows.scans", "studies.screen.jobs")]

    before = keys()
    write(package / file, (package / file).read_text() + added)
    assert [old != new for old, new in zip(before, keys(), strict=True)] == [scans, fits]
