"""A kind of map that is added in one place serves the screen and predict."""

import numpy as np
import pandas as pd
from helpers import dataset, md_map, save

import bids_cnn
from bids_cnn.bids.inventory import take_inventory
from bids_cnn.bids.names import ScanName
from bids_cnn.kinds import KINDS, Kind
from bids_cnn.settings import Settings
from bids_cnn.spatial.grids import GRID_3MM, Volume
from bids_cnn.studies.regions import load_region


def test_a_new_kind_of_map_is_found_screened_and_learnt_from(tmp_path, monkeypatch):
    relaxation = Kind("T2 relaxation time", "anat", "MESE", "T2map", unit="ms", logarithmic=True, zero_is_missing=True)
    monkeypatch.setitem(KINDS, "t2", relaxation)
    root = dataset(tmp_path / "in", "Manual")
    ill = np.arange(26) >= 20
    change = 1 + 0.5 * load_region("cerebellum").mask()
    for number, is_ill in enumerate(ill):
        data = md_map(number) * 1e5 * change**is_ill
        name = ScanName(f"sub-{number}", "anat", "MESE")
        save(root / name.map("t2", standard=True), Volume(data.astype(np.float32), GRID_3MM.affine))
    people = pd.DataFrame({"participant_id": range(26), "diagnosis": np.where(ill, "MSA", "control")})

    # From Python, since the command's workers would import the table as it is on disk.
    maps = [one.path for one in take_inventory(Settings(root, tmp_path / "out"), "t2").maps]
    screened = bids_cnn.screen(maps, people, kind="t2", preset="quick", folds=2, epochs=1)
    assert screened.people["scan"][0] == "sub-0_MESE"
    assert screened.people.query("group == 'MSA'")["flagged"].all()
    predicted = bids_cnn.predict(maps, people, kind="t2", preset="quick", folds=2, model="linear")
    assert predicted.metrics.set_index(["model", "metric"])["value"]["linear", "auc"] > 0.95
    assert "t2 relaxation time" in predicted.save(tmp_path / "saved").read_text().lower()
