"""Pack the people from whom the whole-brain network learns into one file, which ``train.py`` reads.

    bids-cnn IXI_DIR OUTPUT_DIR participant
    python -m scripts.networks.brain.prepare IXI_DIR OUTPUT_DIR LABELS_DIR people.npz

LABELS_DIR has DLMUSE's automatic labels of each scan, as ``sub-X_dseg.nii.gz``. Only the affine alignment is taken from
OUTPUT_DIR. Every fifth person is left out.
"""

import sys
from pathlib import Path

import numpy as np
from scipy import ndimage

from bids_cnn.bids.files import read_json
from bids_cnn.bids.images import read_volume, sidecar_of
from bids_cnn.bids.names import ScanName
from bids_cnn.preprocessing.anat.priors import network_priors
from bids_cnn.preprocessing.anat.structures import CLASSES
from bids_cnn.spatial.grids import bounding_box
from training.labels import DLMUSE, encode_labels
from training.participants import list_training_participants

WHITE_LEVEL = 90
"""White matter is stored as this byte, which leaves room for fat."""
MARGIN_MM = 20


def pack_person(raw: Path, output: Path, labels: Path, person: str) -> dict[str, np.ndarray]:
    name = ScanName(person, "anat")
    scan = read_volume(raw / name.file("T1w"))
    codes = encode_labels(read_volume(labels / f"{person}_dseg.nii.gz").data.astype(np.uint8), DLMUSE)
    matrix = read_json(sidecar_of(output / name.transform(to_template=True)))["AffineMatrix"]

    white = np.median(scan.data[codes // 3 == CLASSES.index("cerebral-white-matter")])
    near = ndimage.distance_transform_edt(codes <= 2, scan.grid.spacing) < MARGIN_MM
    image = np.rint(scan.data / white * WHITE_LEVEL * near).clip(0, 255).astype(np.uint8)
    box = bounding_box(near)
    return {
        f"{person}.image": image[box],
        f"{person}.codes": codes[box],
        f"{person}.to_voxels": np.linalg.solve(scan.grid.cropped(box).affine, matrix),
    }


def main(raw: Path, output: Path, labels: Path, packed: Path) -> None:
    priors = network_priors()
    arrays = {"brain": priors.brain, "near": priors.near, "priors": priors.channels.astype(np.float16)}
    for person in list_training_participants(labels):
        arrays.update(pack_person(raw, output, labels, person))
    np.savez_compressed(packed, **arrays)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
