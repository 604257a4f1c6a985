"""Susceptibility distortion: how well opposed series agree once corrected, and the time against PyHySCO.

    python benchmarks/distortion.py NEW_DIR

Each series is given the other's b = 0 volume as its fieldmap, so that the two MD maps share no weighted volume.
HYSCO_PYTHON names a Python that has PyHySCO; without it, only our figures are printed.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
from diffusion import pipelines
from scipy import ndimage
from timing import command, data_folder, report, side_by_side

from bids_cnn.bids.files import read_json, write_json
from bids_cnn.bids.images import read_volume, sidecar_of
from bids_cnn.bids.layout import Scan
from bids_cnn.bids.names import ScanName
from bids_cnn.preprocessing.dwi.distortion import Undistortion, estimate_field
from bids_cnn.preprocessing.dwi.encoding import encoding_of
from bids_cnn.spatial.grids import GRID_3MM
from bids_cnn.spatial.regions import atlas_mask

PAIRS = {
    "galan": [f"dwi-scanners/sub-galan/ses-{way}/dwi/sub-galan_ses-{way}_dwi" for way in ("ap", "pa")],
    "xa30": [f"dwi-opposed/sub-xa30/dwi/sub-xa30_dir-{way}_dwi" for way in ("AP", "PA")],
}
SIGNS = ("j-", "j")


def lay_out(data: Path, raw: Path, head: str) -> list[ScanName]:
    write_json(raw / "dataset_description.json", {"Name": "Opposed series", "BIDSVersion": "1.10.0"})
    names = [ScanName(f"sub-{head}{number}", "dwi") for number in (0, 1)]
    for number, name in enumerate(names):
        own, other = (data / PAIRS[head][n] for n in (number, 1 - number))
        write_json(raw / name.file("dwi", ".json"), {"PhaseEncodingDirection": SIGNS[number]})
        for end in (".nii.gz", ".bval", ".bvec"):
            shutil.copyfile(f"{own}{end}", raw / name.file("dwi", end))
        fieldmap = raw / name.participant / f"fmap/{name.stem}_dir-reverse_epi"
        link = {"PhaseEncodingDirection": SIGNS[1 - number], "IntendedFor": f"dwi/{name.file('dwi').name}"}
        write_json(fieldmap.with_suffix(".json"), link)
        nib.load(f"{other}.nii.gz").slicer[..., 0].to_filename(f"{fieldmap}.nii.gz")
    return names


def correlation_of(first: np.ndarray, second: np.ndarray) -> float:
    """Where both native maps have values, less one voxel at the edge."""
    both = ndimage.binary_erosion((first > 0) & (second > 0))
    return float(np.corrcoef(first[both], second[both])[0, 1])


def agreement(out: Path, names: list[ScanName]) -> dict[str, float]:
    native = [read_volume(out / name.map("md")).data for name in names]
    cerebella = [
        read_volume(out / name.map("md", standard=True)).data[atlas_mask("cerebellum", GRID_3MM)] for name in names
    ]
    first, second = (np.median(values[(cerebella[0] > 0) & (cerebella[1] > 0)]) for values in cerebella)
    return {"r": correlation_of(*native), "cerebellum": float(2 * abs(first - second) / (first + second))}


def hysco(first: Path, second: Path, folder: Path) -> float:
    """PyHySCO's field in voxels, written to the folder. Returns its own time, without start-up and files."""
    words = [os.environ["HYSCO_PYTHON"], Path(__file__).with_name("hysco_peer.py"), first, second, folder]
    return float(subprocess.check_output(words, text=True).split()[-1])


def hysco_agreement(raw: Path, out: Path, names: list[ScanName], folder: Path) -> float:
    """Its field, applied to our maps of the uncorrected series with the interpolation that its own tools use."""
    hysco(*(next((raw / name.participant / "fmap").glob("*.nii.gz")) for name in names[::-1]), folder)
    field = np.load(folder / "field.npy")
    maps = [nib.load(out / name.map("md")).get_fdata() for name in names]
    voxels = np.indices(field.shape).astype(float)
    along = np.reshape([0, 1, 0], (3, 1, 1, 1))
    return correlation_of(
        *(
            ndimage.map_coordinates(md, voxels + sign * along * field, order=1)
            for md, sign in zip(maps, (1, -1), strict=True)
        )
    )


def whole_chain(folder: Path) -> None:
    """Both series of sub-xa30 from raw to MNI. The peers get PyHySCO's field, and then take the two as one series."""
    raw, peers = data_folder() / "dwi-opposed", folder / "peers"
    seconds, memory = command(raw, folder / "xa30", "participant")
    peers.mkdir()
    images, volumes = [nib.load(data_folder() / f"{stem}.nii.gz") for stem in PAIRS["xa30"]], []
    for number, image in enumerate(images):
        image.slicer[..., 0].to_filename(peers / f"b0-{number}.nii.gz")
    field_seconds = hysco(peers / "b0-0.nii.gz", peers / "b0-1.nii.gz", peers)
    field = np.load(peers / "field.npy")
    for image, shift in zip(images, (field, -field), strict=True):
        places, stretch = np.indices(shift.shape) + np.multiply.outer([0, 1, 0], shift), 1 + np.gradient(shift, axis=1)
        volumes += [
            ndimage.map_coordinates(one, places, order=1) * stretch for one in np.moveaxis(image.get_fdata(), -1, 0)
        ]
    nib.Nifti1Image(np.stack(volumes, -1).astype(np.float32), images[0].affine).to_filename(peers / "both.nii.gz")
    for end in (".bval", ".bvec"):
        np.savetxt(
            peers / f"both{end}",
            np.hstack([np.loadtxt(data_folder() / f"{stem}{end}", ndmin=2) for stem in PAIRS["xa30"]]),
        )
    theirs = side_by_side(pipelines(peers / "both.nii.gz", peers), 1, warm_up=0)
    times = {f"{name} and PyHySCO": own + field_seconds for name, own in theirs.items()}
    report(f"sub-xa30, raw to MNI (ours in {max(memory):.2f} GB)", {"bids-cnn, command with report": seconds} | times)


def main(folder: Path) -> None:
    heads = {head: lay_out(data_folder(), folder / "raw", head) for head in PAIRS}
    command(folder / "raw", folder / "corrected", "participant")
    command(folder / "raw", folder / "plain", "participant", "--ignore", "fieldmaps")
    for head, names in heads.items():
        print(head, {kind: agreement(folder / kind, names) for kind in ("plain", "corrected")})
        if "HYSCO_PYTHON" in os.environ:
            print(head, "PyHySCO: r =", hysco_agreement(folder / "raw", folder / "plain", names, folder))
    paths = [data_folder() / f"b0-pairs/ge_dir-{way}_epi.nii.gz" for way in ("AP", "PA")]
    scans = [Scan(ScanName("sub-ge", "dwi"), {"image": path}, read_json(sidecar_of(path))) for path in paths]
    images, encodings = list(map(read_volume, paths)), np.array([encoding_of(scan, scans[0]) for scan in scans])
    seconds = side_by_side({"bids-cnn": lambda: estimate_field(*images, encodings)}, 3)
    field = estimate_field(*images, encodings).field
    corrected = [
        Undistortion(np.eye(4), field, way).apply(image, images[0].grid).data
        for image, way in zip(images, encodings, strict=True)
    ]
    head = corrected[0] > corrected[0].mean()
    print("b0-pairs: r of the b = 0 images", np.corrcoef(corrected[0][head], corrected[1][head])[0, 1])
    if "HYSCO_PYTHON" in os.environ:
        report("The field from b0-pairs", seconds | {"PyHySCO": np.median([hysco(*paths, folder) for _ in range(3)])})
        whole_chain(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
