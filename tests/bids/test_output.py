"""Preparing the output directory."""

import json

import pytest
from helpers import dataset, snapshot, write

from bids_cnn import __version__
from bids_cnn.bids.output import prepare_output
from bids_cnn.errors import UsageError
from bids_cnn.settings import Settings
from bids_cnn.workflows.index import write_index


@pytest.fixture
def settings(tmp_path):
    return Settings(dataset(tmp_path / "raw"), tmp_path / "out")


@pytest.mark.parametrize(
    "name", ["index.html", "sub-01.html", "group/quality.tsv", "sub-01/anat/sub-01_desc-brain_mask.nii.gz"]
)
def test_prepare_output_refuses_user_file_with_our_name(settings, name):
    write(settings.output_dir / name, "the user's")
    before = snapshot(settings.output_dir)
    with pytest.raises(UsageError, match=f"{name} was not written by bids-cnn"):
        prepare_output(settings)
    assert snapshot(settings.output_dir) == before


def test_write_index_replaces_only_our_own_page(settings):
    for _ in range(2):
        prepare_output(settings)
        write_index(settings.output_dir)
    index = write(settings.output_dir / "index.html", "<title>My lab</title>")
    for overwrite in (lambda: prepare_output(settings), lambda: write_index(settings.output_dir)):
        with pytest.raises(UsageError, match="would be overwritten"):
            overwrite()
    assert index.read_text() == "<title>My lab</title>"


@pytest.mark.parametrize("option", ["work_dir", "bids_database_dir"])
def test_prepare_output_refuses_raw_data_directory_inside_output(settings, option):
    with pytest.raises(UsageError, match="would put raw data into OUTPUT_DIR"):
        prepare_output(Settings(settings.bids_dir, settings.output_dir, **{option: settings.output_dir / "work"}))


def test_prepare_output_updates_version_and_keeps_user_fields(settings):
    generators = [{"Name": "bids-cnn", "Version": "0.3.0"}, {"Name": "Manual", "Version": "1"}]
    path = write(settings.output_dir / "dataset_description.json", {"Authors": ["A"], "GeneratedBy": generators})
    prepare_output(settings)
    generators[0]["Version"] = __version__
    assert json.loads(path.read_text()) == {"Authors": ["A"], "GeneratedBy": generators}


def test_prepare_output_writes_readme_unless_user_has_one(settings):
    prepare_output(settings)
    assert "index.html" in (settings.output_dir / "README").read_text()
    (settings.output_dir / "README").rename(settings.output_dir / "README.md")
    prepare_output(settings)
    assert not (settings.output_dir / "README").exists()


def test_prepare_output_removes_raw_scans_and_plain_fits_of_earlier_versions(settings):
    dataset(settings.output_dir, "bids-cnn")
    user_file = write(settings.output_dir / ".scratch-notes/notes.txt", "the user's")
    names = [".scratch-k3_x9q0a/sub-1_T1w.nii", f".store/{'a' * 32}.result.npz", f".store/array-{'b' * 32}/0/maps"]
    leftovers = [write(settings.output_dir / name, "private") for name in names]
    encrypted = write(settings.output_dir / f".store/{'a' * 64}.result.npz", "ciphertext")
    prepare_output(settings)
    assert not any(path.exists() for path in leftovers)
    assert encrypted.exists()
    assert user_file.exists()
