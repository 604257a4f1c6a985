"""From Python, a map meets its own row of the table, or the call is refused."""

import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import dataset, md_map, save_md

import bids_cnn
from bids_cnn.api.matching import by_kind, match
from bids_cnn.bids.names import ScanName
from bids_cnn.bids.producers import Provenance
from bids_cnn.errors import DataError
from bids_cnn.kinds import KINDS
from bids_cnn.models.saved import SavedModel, save_model
from bids_cnn.spatial.coverage import QC
from bids_cnn.spatial.grids import GRID_3MM
from bids_cnn.studies import STUDIES
from bids_cnn.studies.base import Study

NUMBERS = [2, 10, 1]
"""In the table's order, which is neither that of a sorted list of files nor the natural one."""
PEOPLE = pd.DataFrame({"participant_id": [f"sub-{n}" for n in NUMBERS], "age": [20 + n for n in NUMBERS]})


def marked(number):
    """A map that holds its owner's age in a corner."""
    data = md_map(number).copy()
    data[0, 0, 0] = 20 + number
    return data


class Meeting(Study):
    """It tells which age each map holds, and which the table gave it."""

    name = "meeting"
    plan = run = report = report_applied = None

    def readers(self, models):
        def read(one, volume, _):
            return {one.kind: volume.data[0, 0, :1]}, QC()

        return dict.fromkeys(models[0].maps, read)

    def apply(self, models, cohort, plan, runner, folder=None):
        marks = {kind: [stack[row].item() for row in range(len(cohort))] for kind, stack in cohort.stacks.items()}
        return cohort.rows().assign(**marks).join(cohort.covariates)


@pytest.fixture
def meet(tmp_path, monkeypatch):
    monkeypatch.setitem(STUDIES, "meeting", f"{__name__}:Meeting")

    def meet(maps, people=PEOPLE, kinds=("md",)):
        made = dict.fromkeys(kinds, Provenance("another tool"))
        model = SavedModel(tmp_path / "model", "meeting", "none", made, 1, {})
        save_model(model, [[]], [np.zeros((1, 128), np.uint8)], {}, dict.fromkeys(kinds))
        return bids_cnn.load_model(model.folder).predict(maps, people)

    return meet


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = dataset(tmp_path_factory.mktemp("maps"), "Manual")
    return sorted(save_md(root, f"sub-{number}", marked(number)) for number in NUMBERS)


def copied(files, folder, name):
    paths = [folder / name.format(id=file.parents[1].name[4:], name=file.name) for file in files]
    for file, path in zip(files, paths, strict=True):
        path.parent.mkdir(exist_ok=True)
        shutil.copy(file, path)
    return paths


ARRAYS = [marked(number) for number in NUMBERS]
WAYS = {
    "sorted files": lambda files, folder: (files, PEOPLE),
    "loaded images": lambda files, folder: ([nib.load(file) for file in files], PEOPLE),
    "files and images": lambda files, folder: ([files[0], nib.load(files[1]), str(files[2])], PEOPLE),
    "files outside a dataset": lambda files, folder: (copied(files, folder, "{name}"), PEOPLE),
    "files with other names": lambda files, folder: (copied(files, folder, "md_{id}.nii.gz"), PEOPLE),
    "a folder for each": lambda files, folder: (copied(files, folder, "{id}/md.nii.gz"), PEOPLE),
    "an index of another name": lambda files, folder: (files, PEOPLE.set_index("participant_id").rename_axis("who")),
    "a column of another name": lambda files, folder: (files, PEOPLE.rename(columns={"participant_id": "Subject"})),
    "a header in other letters": lambda files, folder: (files, PEOPLE.set_axis(["Participant ID", "Age"], axis=1)),
    "ids as floats": lambda files, folder: (files, PEOPLE.assign(participant_id=np.array(NUMBERS, float))),
    "a dictionary": lambda files, folder: ({number: marked(number) for number in sorted(NUMBERS)}, PEOPLE),
    "a series": lambda files, folder: (pd.Series({f"sub-{n}": marked(n) for n in sorted(NUMBERS)}), PEOPLE),
    "arrays in order": lambda files, folder: (ARRAYS, PEOPLE),
    "arrays and no ids": lambda files, folder: (ARRAYS, PEOPLE[["age"]]),
    "ids with underscores": lambda files, folder: (ARRAYS, PEOPLE.assign(participant_id=["0_S_2", "0_S_10", "0_S_1"])),
    "a 4D image": lambda files, folder: (nib.Nifti1Image(np.stack(ARRAYS, -1), GRID_3MM.affine), PEOPLE),
    "a file among arrays in order": lambda files, folder: ([files[2], *ARRAYS[1:]], PEOPLE),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_map_meets_its_own_row(meet, files, tmp_path, way):
    found = meet(*WAYS[way](files, tmp_path))
    assert sorted(found["age"]) == [21, 22, 30]
    assert found["md"].tolist() == found["age"].tolist()


DOUBTS = {
    "add that column": lambda files, folder: (files, PEOPLE[["age"]]),
    "sub-1 and sub-2 are both at place 0": lambda files, folder: ([files[0], *ARRAYS[1:]], PEOPLE),
    "does not say which row": lambda files, folder: (copied(files, folder, "scan{id}x.nii.gz"), PEOPLE),
    "is sub-1's, by its file": lambda files, folder: ({"sub-2": files[0]}, PEOPLE),
    "none of them is in the table": lambda files, folder: (files, PEOPLE.assign(participant_id=[*"abc"])),
    "several maps of sub-1": lambda files, folder: ([*files, files[0]], PEOPLE),
    "has sub-02 where the dataset has sub-2": lambda files, folder: (
        files,
        PEOPLE.assign(participant_id=["02", "10", "01"]),
    ),
    "3 people for 2 maps": lambda files, folder: (ARRAYS[:2], PEOPLE),
    "no diffusivity": lambda files, folder: ([array * 1000 for array in ARRAYS], PEOPLE),
}


@pytest.mark.parametrize("message", DOUBTS)
def test_what_would_be_a_guess_is_refused(meet, files, tmp_path, message):
    with pytest.raises(DataError, match=message):
        meet(*DOUBTS[message](files, tmp_path))


def test_rows_come_back_in_the_order_of_the_maps(meet, files):
    assert meet(files[::-1])["md"].tolist() == [22, 30, 21]


def test_two_kinds_meet_by_name_and_never_by_two_orders(meet, files):
    kinds = ("md", "gm")
    found = meet({"md": files, "gm": dict(zip(NUMBERS, ARRAYS, strict=True))}, kinds=kinds)
    assert found["md"].tolist() == found["gm"].tolist() == found["age"].tolist()
    with pytest.raises(DataError, match="both at place 0"):
        meet({"md": files, "gm": ARRAYS}, kinds=kinds)


def test_each_session_meets_its_own_row(meet, tmp_path):
    root = dataset(tmp_path / "in", "Manual")
    images = [nib.load(save_md(root, f"sub-1_ses-0{number}", marked(number))) for number in (1, 2)]
    found = meet(images, pd.DataFrame({"participant_id": [1, 1], "session_id": [2, 1], "age": [22, 21]}))
    assert found["md"].tolist() == found["age"].tolist() == [21, 22]


def test_a_pandas_table_is_read_by_the_rules_of_a_file(meet):
    people = PEOPLE.assign(
        age=pd.array([22, None, -999], "Int64"), male=[True, False, None], site=pd.Categorical([1.0, 2.0, np.nan])
    )
    found = meet(ARRAYS, people)[["age", "sex", "site"]].astype(object)
    assert found.where(found.notna(), None).to_numpy().tolist() == [[22, "M", "1"], [None, "F", "2"], [None] * 3]


def test_families_in_a_tables_order_are_refused_for_files(files):
    with pytest.raises(DataError, match="give them by id"):
        bids_cnn.measure_threshold(files, "putamen", families=PEOPLE["age"])


@pytest.mark.parametrize("kind", KINDS)
def test_by_kind_infers_kind_from_own_file_names(kind):
    path = ScanName("sub-1", KINDS[kind].datatype).map(kind, standard=True)
    assert list(by_kind([path], None)) == [kind]


@pytest.mark.parametrize(
    ("name", "kind"), [("mwp1sub-1_T1w.nii", "modulated"), ("wp1sub-1_T1w.nii", "gm"), ("scan_01.nii.gz", "md")]
)
def test_by_kind_infers_kind_from_other_file_names(name, kind):
    assert list(by_kind([name], None)) == [kind]


def test_match_rejects_file_of_another_kind(tmp_path):
    paths = [tmp_path / ScanName("sub-1", "anat").map(kind, standard=True).name for kind in ("modulated", "gm")]
    with pytest.raises(DataError, match="several kinds"):
        by_kind(paths, None)
    with pytest.raises(DataError, match="is a map of modulated grey matter, and not of grey matter"):
        match(by_kind(paths, "gm"), None)
