"""The Python tutorial runs from a raw scan to a figure, and the other studies run from Python too."""

import re

import nibabel as nib
import pandas as pd
import pytest
from helpers import REPOSITORY, dataset, finished_maps, md_map, save_dwi, table, write

import bids_cnn
from bids_cnn.bids.names import ScanName
from bids_cnn.bids.records import Record
from bids_cnn.errors import UsageError


def as_our_output(source, out):
    """Move a dataset's MD maps to an output folder, with the records that the participant level would have left."""
    dataset(out, "bids-cnn")
    for folder in list(source.glob("sub-*")):
        folder.rename(out / folder.name)
        name = ScanName(folder.name, "dwi")
        Record(name, files=(name.map("md", standard=True).as_posix(),)).write(out)


def test_the_tutorial_goes_from_a_raw_scan_to_a_figure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    as_our_output(finished_maps(tmp_path / "bids", range(1, 21)), tmp_path / "out")
    save_dwi(dataset(tmp_path / "clinic"), "sub-new")
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/python.md").read_text(), re.S):
        exec(block, names)

    assert names["scan"].usable
    assert 0.6e-3 < names["scan"].regions.set_index("region")["md_median"]["left-putamen"] < 1e-3
    assert (tmp_path / "sub-new.png").stat().st_size > 20_000
    assert len(names["screened"].people) == 20
    assert names["predicted"].predictions["model"].value_counts()[["linear", "tiny"]].tolist() == [20, 20]
    assert names["scores"]["score"].item() == pytest.approx(
        names["applied"].tables["predictions"]["score"].item(), 1e-4
    )
    assert bids_cnn.load_model("my-screen").predict([md_map(30)])["p_value"].between(0, 1).all()
    assert 0 < names["found"].ci_low <= names["found"].threshold < 50
    assert (names["altered"].get_fdata() != names["original"].get_fdata()).any()


def test_ratings_come_as_a_table_and_the_results_are_saved_with_their_report(tmp_path):
    root = finished_maps(tmp_path / "in", range(14), md=False, grey=True)
    rated = table(root / "participants.tsv")
    images = [nib.load(path) for path in sorted(root.rglob("*.nii.gz"), reverse=True)]
    ratings = rated.drop(columns=["age", "sex"])
    found = bids_cnn.criteria(images, rated[["participant_id", "age"]], ratings=ratings, model="linear", preset="quick")
    assert found.tables["split"]["participant_id"].tolist() == rated["participant_id"].tolist()[::-1]
    assert "Who was studied" in found.save(tmp_path / "saved").read_text()
    with pytest.raises(UsageError, match="not empty"):
        found.save(tmp_path / "saved")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"preset": "fast"}, "invalid choice"), ({"fold": 3}, "did you mean 'folds'"), ({"folds": 1}, "not from 2")],
)
def test_a_wrong_option_is_refused_as_on_the_command_line(options, message):
    with pytest.raises(UsageError, match=message):
        bids_cnn.screen([md_map(0)], **options)


def test_results_outlive_a_model_that_cannot_be_saved(tmp_path):
    maps = [md_map(number) for number in range(20)]
    people = pd.DataFrame({"score": range(20)})
    under_a_file = write(tmp_path / "file", "") / "model"
    with pytest.warns(UserWarning, match="Nothing was saved"):
        found = bids_cnn.predict(maps, people, "score", model="linear", preset="quick", save_to=under_a_file)
    assert (found.verdict, len(found.predictions.query("model == 'linear'"))) == ("chance", 20)
    assert found.t_map().shape == found.saliency("linear").shape
    assert found.regional_effects.size
