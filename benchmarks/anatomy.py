"""T1w to grey matter in MNI, against ANTsPy, at 2 mm and at 1 mm; or the overlaps in a finished output folder.

ANTS_PYTHON=/path/to/python python benchmarks/anatomy.py
python benchmarks/anatomy.py OUTPUT_DIR
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from lesions import unseen_by_the_segmentation
from timing import command, data_folder, report, side_by_side

from bids_cnn.bids.images import read_volume, write_volume
from bids_cnn.bids.names import ScanName
from bids_cnn.preprocessing.anat.tissues import tissue_priors
from bids_cnn.spatial.filters import regrid
from bids_cnn.spatial.grids import GRID_1P5MM, Volume
from bids_cnn.spatial.regions import atlas_labels
from bids_cnn.spatial.template import brain_mask, distance_from_brain, template

# DLMUSE's labels for IXI, and FreeSurfer's for AOMIC.
LABELS = {
    "ixi": {"putamen": (57, 58), "hippocampus": (47, 48), "cerebellum": (38, 39, 40, 41, 71, 72, 73)},
    "aomic": {"putamen": (12, 51), "hippocampus": (17, 53), "cerebellum": (7, 8, 46, 47)},
}
GREY = {
    "ixi": (23, 30, 31, 32, 36, 37, 38, 39, 47, 48, *range(55, 61), 71, 72, 73, *range(100, 256)),
    "aomic": (3, 8, 10, 11, 12, 13, 17, 18, 26, 42, 47, 49, 50, 51, 52, 53, 54, 58),
}
ANTS = [os.environ.get("ANTS_PYTHON", sys.executable), Path(__file__).with_name("ants_peer.py")]


def overlaps(person: str, atlas: Path, grey: Path) -> dict[str, float]:
    source = "ixi" if "IXI" in person else "aomic"
    truth, ours = read_volume(data_folder() / f"{source}-labels/{person}_dseg.nii.gz").data, read_volume(atlas).data
    masks = {
        name: (np.isin(ours, atlas_labels()[name]), np.isin(truth, labels)) for name, labels in LABELS[source].items()
    }
    masks["grey matter"] = read_volume(grey).data > 0.5, np.isin(truth, GREY[source])
    return {name: round(float(2 * (a & b).sum() / (a.sum() + b.sum())), 3) for name, (a, b) in masks.items()}


def ours(output: Path, person: str) -> dict[str, float]:
    name = ScanName(person, "anat")
    return overlaps(person, output / name.atlas, output / name.map("gm"))


def write_template(folder: Path) -> None:
    """At 2 mm, which is what the peers are given."""
    grid = distance_from_brain().grid
    images = {
        "t1": regrid(template("t1"), grid, 0.8).data,
        "near": distance_from_brain().data <= 6,
        "brain": brain_mask(grid),
    }
    for name, data in (images | dict(zip(("csf", "gm", "wm"), tissue_priors(grid.points()), strict=True))).items():
        write_volume(folder / f"{name}.nii.gz", Volume(data, grid.affine), {})
    write_volume(folder / "atlas.nii.gz", template("atlas"), {})
    write_volume(folder / "grid.nii.gz", Volume(brain_mask(GRID_1P5MM), GRID_1P5MM.affine), {})


def compare(folder: Path) -> None:
    write_template(folder)
    for source, person in (*(("ixi", person) for person in unseen_by_the_segmentation()[:3]), ("aomic", "sub-0001")):
        root, name, out = data_folder() / f"{source}-t1w", ScanName(person, "anat"), folder / source
        seconds, memory = command(root, out, "participant", "--participant-label", person)
        peer = partial(subprocess.run, [*ANTS, root / name.file("T1w"), folder], check=True)
        times = {"bids-cnn, command with report": seconds} | side_by_side({"ANTsPy": peer}, 1, warm_up=0)
        theirs = overlaps(person, folder / "ants_atlas.nii.gz", folder / "ants_native_gm.nii.gz")
        found = {"bids-cnn": ours(out, person), "ANTsPy": theirs}
        report(f"{person} (ours in {max(memory):.2f} GB)", times)
        print(pd.DataFrame(found).T)
        files = (
            out / path for path in (name.map("gm"), name.map("gm", standard=True), name.transform(to_template=True))
        )
        print(
            "Largest difference when ANTs applies our transform:",
            subprocess.check_output([*ANTS, "apply", *files], text=True),
        )


if __name__ == "__main__":
    if sys.argv[1:]:
        table = pd.DataFrame(ours(Path(sys.argv[1]), person.name) for person in Path(sys.argv[1]).glob("sub-*/"))
        print(table.describe().loc[["count", "min", "50%"]])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            compare(Path(scratch))
