"""Gather the maps that the screen's network learns from, on its grid.

    python -m scripts.networks.screen.prepare MD_LIKE IXI_OUTPUT IXI/participants.tsv people.npz

MD_LIKE holds the MD-like maps, and IXI_OUTPUT is what the participant level made of the IXI T1w scans.
"""

import argparse
from pathlib import Path

import numpy as np

from bids_cnn.bids.images import read_volume
from bids_cnn.bids.maps import on_grid
from bids_cnn.bids.names import ScanName
from bids_cnn.bids.result_tables import read_results
from bids_cnn.kinds import KINDS
from bids_cnn.models.anomaly import CROP
from bids_cnn.spatial.grids import GRID_3MM
from training.participants import list_training_participants


def read_maps(folder, kind):
    """The maps (people, x, y, z) of the people who may be learnt from."""
    maps = []
    for person in list_training_participants(folder):
        path = folder / ScanName(person, KINDS[kind].datatype).map(kind, standard=True)
        data, _ = on_grid(read_volume(path), GRID_3MM, None)
        maps.append(data[CROP])
    return np.array(maps, np.float32)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("md_like", type=Path)
    parser.add_argument("ixi", type=Path)
    parser.add_argument("participants", type=Path)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()

    ages = read_results(options.participants).set_index("participant_id")["age"]
    arrays = {"md": read_maps(options.md_like, "md")}
    arrays["md_ages"] = ages[list_training_participants(options.md_like)].to_numpy(float)
    for kind in ("gm", "modulated", "volume", "t1w"):
        arrays[kind] = read_maps(options.ixi, kind)
    arrays["ages"] = ages[list_training_participants(options.ixi)].to_numpy(float)
    np.savez(options.out, **arrays)


if __name__ == "__main__":
    main()
