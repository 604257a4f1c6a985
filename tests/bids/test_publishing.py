"""A run never destroys a user's file, a better study or a trained model."""

import logging
from pathlib import Path

import pytest
from helpers import QUICKLY, finished_maps, run, snapshot, table, write

from bids_cnn.bids.publishing import publishing
from bids_cnn.errors import InterruptedWorkError


def publish(folder, model):
    with publishing(folder) as draft:
        write(draft / "models/weights", model)


def stored(root):
    return sorted(path.read_text() for path in root.rglob("weights"))


def test_a_users_files_stay_and_earlier_results_are_moved_aside_by_name(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("bids_cnn"), "propagate", True)
    caplog.set_level(logging.INFO, "bids_cnn")
    publish(tmp_path / "study", "first")
    notes = write(tmp_path / "study/models/notes.txt", "mine")
    publish(tmp_path / "study", "first")
    assert stored(tmp_path) == ["first"]
    publish(tmp_path / "study", "second")
    assert notes.read_text() == "mine"
    assert (stored(tmp_path / "study"), stored(tmp_path / "previous")) == (["second"], ["first"])
    assert str(next(tmp_path.glob("previous/*"))) in caplog.text


def test_two_runs_at_once_both_keep_their_results(tmp_path):
    with publishing(tmp_path / "study") as draft:
        write(draft / "models/weights", "slow")
        publish(tmp_path / "study", "quick")
    assert stored(tmp_path) == ["quick", "slow"]


def test_a_rename_that_fails_loses_neither_the_old_results_nor_the_new(tmp_path, monkeypatch):
    publish(tmp_path / "study", "old")
    rename = Path.rename

    def failing(path, target):
        if path.name.endswith(".part"):
            raise OSError("Stale file handle")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", failing)
    with pytest.raises(InterruptedWorkError, match=r"They are in .*\.part"):
        publish(tmp_path / "study", "new")
    assert (stored(tmp_path / "study"), stored(tmp_path)) == (["old"], ["new", "old"])


def test_a_run_with_unreadable_maps_leaves_the_good_study_and_a_partial_run_leaves_every_quality_row(tmp_path):
    maps, out = finished_maps(tmp_path / "maps", range(13)), tmp_path / "out"
    options = ("group", *QUICKLY, "--model", "region-median")
    run(maps, out, *options)
    run(maps, out, "group", "--apply", out / "group/apmaps", "--participant-label", "003", "--nprocs", 1)
    assert len(table(out / "group/quality.tsv")) == 13
    good, link = snapshot(out / "group/apmaps"), next(maps.glob("sub-000/dwi/*.nii.gz"))
    content = link.read_bytes()
    link.unlink()
    link.symlink_to("absent")
    assert "stay as they are" in run(maps, out, *options, status=65)
    assert snapshot(out / "group/apmaps") == good
    assert len(table(out / "group/apmaps.incomplete/split.tsv")) == 12
    assert "apmaps.incomplete" in (out / "index.html").read_text()

    link.unlink()
    link.write_bytes(content)
    run(maps, out, *options)
    assert not (out / "group/apmaps.incomplete").exists()
    assert "incomplete" not in (out / "index.html").read_text() + (out / "group/navigation.js").read_text()


def test_a_run_that_stops_while_it_clears_up_leaves_no_half_of_the_earlier_results(tmp_path, monkeypatch):
    def stopped_after_one_file(folder, **_):
        next(folder.rglob("weights")).unlink()
        raise KeyboardInterrupt

    publish(tmp_path / "study", "the same")
    monkeypatch.setattr("shutil.rmtree", stopped_after_one_file)
    with pytest.raises(KeyboardInterrupt):
        publish(tmp_path / "study", "the same")
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["study"]
    assert stored(tmp_path / "study") == ["the same"]
