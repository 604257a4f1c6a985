"""Scratch directories."""

import shutil
import stat

from bids_cnn.engine.scratch import open_scratch_directory
from bids_cnn.settings import Settings


def test_open_scratch_directory_avoids_output_even_if_tmpdir_is_there(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with open_scratch_directory(Settings(tmp_path, tmp_path)) as scratch:
        assert not scratch.is_relative_to(tmp_path)
        assert stat.S_IMODE(scratch.stat().st_mode) == 0o700
    assert not scratch.exists()


def test_open_scratch_directory_removes_only_those_of_ended_runs(tmp_path):
    settings = Settings(tmp_path, tmp_path / "out", work_dir=tmp_path / "work")
    with open_scratch_directory(settings) as live:
        abandoned = shutil.copytree(live, f"{live}-killed")
        with open_scratch_directory(settings) as newest:
            assert set(settings.work_dir.iterdir()) == {live, newest}, abandoned
