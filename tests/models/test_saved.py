"""Saved models open as they were saved, or not at all."""

import json

import numpy as np
import pytest
from helpers import write

from bids_cnn.bids.files import digest
from bids_cnn.bids.producers import Provenance
from bids_cnn.errors import DataError
from bids_cnn.models.saved import SavedModel, open_models, save_model
from bids_cnn.spatial.grids import Volume
from bids_cnn.spatial.transforms import Registration

MAPS = {"md": Provenance("QSIRecon", "MNI152NLin6Asym"), "fa": Provenance("Manual")}
BRIDGE = Registration(2 * np.eye(4), Volume(np.zeros((3, 2, 2, 2), np.float32), np.eye(4)))


def saved(folder):
    model = SavedModel(folder, "apmaps", "linear", MAPS, 2, {"region": "putamen"})
    states = [[{"weights": np.full(3, fold)}] for fold in range(2)]
    save_model(model, states, [np.zeros((1, 4), np.uint8)] * 2, {"region": np.arange(3)}, {"md": BRIDGE, "fa": None})
    return folder


def description(folder):
    return json.loads((folder / "model.json").read_text())


def with_matching_checksums(folder, **changes):
    """Edit a description as another program might, which knows how to sum it."""
    values = description(folder) | changes
    del values["checksum"]
    values["files"] = {name: digest(folder / name) for name in values["files"]}
    write(folder / "model.json", values | {"checksum": digest(values)})


def test_the_order_of_keys_and_the_line_endings_do_not_matter(tmp_path):
    folder = saved(tmp_path / "model")
    write(folder / "model.json", json.dumps(description(folder), sort_keys=True, indent=1).replace("\n", "\r\n"))
    (model,) = open_models([folder])
    assert list(model.maps.items()) == list(MAPS.items())
    assert model.bridges["fa"] is None
    np.testing.assert_array_equal(model.bridges["md"].matrix, BRIDGE.matrix)


DAMAGES = {
    "emptied": lambda folder: write(folder / "shared.npz", b""),
    "a fold in another's place": lambda folder: write(folder / "fold-0.npz", (folder / "fold-1.npz").read_bytes()),
    "a fold lost": lambda folder: (folder / "fold-1.npz").unlink(),
    "a region renamed": lambda folder: write(folder / "model.json", description(folder) | {"details": {"region": "a"}}),
    "description cut short": lambda folder: write(folder / "model.json", (folder / "model.json").read_text()[:99]),
    "description lost": lambda folder: (folder / "model.json").unlink(),
    "more folds than files": lambda folder: with_matching_checksums(folder, folds=3),
    "folds as a word": lambda folder: with_matching_checksums(folder, folds="two"),
}


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_a_damaged_model_is_refused_also_among_sound_ones(tmp_path, damage):
    saved(tmp_path / "models/sound")
    damage(saved(tmp_path / "models/spoilt"))
    with pytest.raises(DataError, match="spoilt"):
        open_models([tmp_path])


class MakesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_pickled_object_among_the_arrays_is_refused_and_never_run(tmp_path):
    folder = saved(tmp_path / "model")
    np.savez(folder / "shared.npz", region=np.array([MakesAFile(tmp_path / "ran")]))
    with_matching_checksums(folder)
    with pytest.raises(DataError, match="damaged"):
        open_models([folder])
    assert not (tmp_path / "ran").exists()
