"""The worked example: train on 59 of the MD-like maps, and score the other 30, of whom 15 are simulated patients.

    python benchmarks/patients.py NEW_DIR

The patients are made here by other means than the training changes: a few Gaussian blobs at random places in
two of the three regions, peaking at 10 to 25%.
"""

import shutil
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
from timing import command, data_folder

from bids_cnn.bids.result_tables import read_results, write_table
from bids_cnn.spatial.grids import GRID_3MM
from bids_cnn.spatial.regions import atlas_mask

BLOBS = {"putamen": (3, 6.0), "cerebellum": (6, 12.0), "pons": (2, 8.0)}  # How many, and their sigma in mm.


def disease(rng: np.random.Generator) -> np.ndarray:
    points, factor = GRID_3MM.points(), np.ones(GRID_3MM.shape)
    for region in rng.choice(list(BLOBS), 2, replace=False):
        count, sigma = BLOBS[region]
        centres = rng.choice(points[:, atlas_mask(str(region), GRID_3MM)].T, count)
        blobs = [
            np.exp(-((points - centre[:, None, None, None]) ** 2).sum(axis=0) / (2 * sigma**2)) for centre in centres
        ]
        factor *= 1 + rng.uniform(0.10, 0.25) * np.max(blobs, axis=0)
    return factor


def main(folder: Path) -> None:
    source, rng = data_folder() / "md-like", np.random.default_rng(0)
    people = rng.permutation(sorted(path.name for path in source.glob("sub-*")))
    clinic = shutil.copytree(
        source, folder / "clinic", ignore=lambda *_: people[30:].tolist(), copy_function=shutil.copyfile
    )
    for person in people[:15]:
        image = nib.load(path := next((clinic / person).rglob("*.nii.gz")))
        nib.Nifti1Image((image.get_fdata() * disease(rng)).astype(np.float32), image.affine).to_filename(path)
    known = read_results(source / "participants.tsv").set_index("participant_id").loc[people[:30]]
    write_table(clinic / "participants.tsv", known.assign(diagnosis=["MSA"] * 15 + ["control"] * 15).reset_index())
    hypothesis = Path(__file__).parents[1] / "examples/msa.toml"
    command(source, folder / "trained", "group", "--hypothesis", hypothesis, "--exclude", *people[:30])
    command(clinic, folder / "scored", "group", "--apply", folder / "trained/group/apmaps/models")
    print(
        read_results(folder / "scored/group/applied/roc.tsv")
        .query("target in ('any_region', 'baseline')")
        .to_string(index=False)
    )
    print(read_results(folder / "scored/group/applied/predictions.tsv").groupby("control")["flagged"].sum())


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
