"""Real scans spoilt on purpose. Each must be aligned as its sound original is, or marked unusable.

    python benchmarks/spoilt_scans.py NEW_DIR

A usable result counts as right if its brain lies within 2 mm, on average, of where the original's does, and for a
diffusion scan if the median MD of the putamen and the cerebellum is within 5% of the original's.
"""

import shutil
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.spatial.transform import Rotation
from timing import command, data_folder

from bids_cnn.bids.files import write_json
from bids_cnn.bids.images import read_volume
from bids_cnn.bids.names import ScanName
from bids_cnn.bids.result_tables import read_results
from bids_cnn.bids.transform_files import read_displacements
from bids_cnn.spatial.grids import GRID_3MM, move
from bids_cnn.spatial.interpolation import sample
from bids_cnn.spatial.regions import atlas_mask
from bids_cnn.spatial.template import brain_mask

SOURCES = (
    "dwi-scanners/sub-galan/ses-ap",
    "dwi-scanners/sub-prisma/ses-left",
    "ixi-t1w/sub-IXI128/anat",
    "ixi-t1w/sub-IXI511/anat",
)


def variants(data: np.ndarray, other: np.ndarray, rng: np.random.Generator):
    """Each as a name, its voxels (x, y, z, volumes), and the motion put into its header."""
    still, middle = np.eye(4), ndimage.center_of_mass(data[..., 0] > data[..., 0].mean())
    yield "sound", data, still
    for name, degrees, shift in (("turned30", 30, 0), ("turned45", 45, 0), ("shifted", 0, 120)):
        axis, motion = rng.normal(size=3), np.eye(4)
        axis /= np.linalg.norm(axis)
        motion[:3] = np.column_stack([Rotation.from_rotvec(degrees * axis, degrees=True).as_matrix(), shift * axis])
        yield name, data, motion
    yield "cropped", data[:, :, : int(middle[2] * 1.35)], still
    yield "clipped", data[:, :, int(middle[2] * 0.25) :], still
    yield "halved", data[: int(middle[0])], still
    level = data[..., 0][data[..., 0] > data[..., 0].mean()].mean()
    for name, share in (("noise5", 0.05), ("noise10", 0.1), ("noise15", 0.15), ("noise30", 0.3)):
        yield (
            name,
            np.hypot(data + rng.normal(0, share * level, data.shape), rng.normal(0, share * level, data.shape)),
            still,
        )
    for name, volume in (("dropfirst", 0), ("droplast", -1))[: data.shape[3]]:
        dropped = data.copy()
        dropped[:, :, int(middle[2] * 1.1), volume] = 0
        yield name, dropped, still
    yield "contrast", other, still


def main(folder: Path) -> None:
    rng, cases = np.random.default_rng(0), {}
    paths = [next((data_folder() / source).rglob("*.nii.gz")) for source in SOURCES]
    images = [nib.as_closest_canonical(nib.load(path)) for path in paths]
    for number, (path, image) in enumerate(zip(paths, images, strict=True)):
        data, other = (one.get_fdata().reshape(*one.shape[:3], -1) for one in (image, images[number - 2]))
        is_dwi = data.shape[3] > 1
        other = other[..., :1] * np.where(np.arange(data.shape[3]), 0.4, 1)
        for kind, voxels, motion in variants(data, other, rng):
            name = ScanName(f"sub-{number}{kind}", "dwi" if is_dwi else "anat")
            target = folder / "raw" / name.file(name.suffix, ".nii")
            target.parent.mkdir(parents=True, exist_ok=True)
            affine = images[number - 2].affine if kind == "contrast" else motion @ image.affine
            if kind == "clipped":  # The slices that are left stay where they were.
                affine = image.slicer[:, :, -voxels.shape[2] :].affine
            nib.Nifti1Image(voxels.astype(np.float32), affine).to_filename(target)
            for end in (".bval", ".bvec") * is_dwi:
                shutil.copyfile(path.with_suffix("").with_suffix(end), target.with_suffix(end))
            cases[name] = kind, ScanName(f"sub-{number}sound", name.datatype), motion
    write_json(folder / "raw/dataset_description.json", {"Name": "Spoilt scans", "BIDSVersion": "1.10.0"})
    command(folder / "raw", out := folder / "out", "participant")

    quality, brain, rows = (
        read_results(out / "group/quality.tsv").set_index("scan"),
        GRID_3MM.points()[:, brain_mask(GRID_3MM)],
        [],
    )
    regions = [atlas_mask(region, GRID_3MM) for region in ("putamen", "cerebellum")]
    for name, (kind, original, motion) in cases.items():
        found, expected = (
            brain + sample(read_displacements(out / one.transform(to_template=True)), brain) for one in (name, original)
        )
        millimetres, change = np.linalg.norm(found - move(motion, expected), axis=0).mean(), 0
        if name.datatype == "dwi":
            md, true = (read_volume(out / one.map("md", standard=True)).data for one in (name, original))
            change = max(abs(np.median(md[region]) / np.median(true[region]) - 1) for region in regions)
        usable, right = quality.loc[str(name), "usable"], millimetres < 2 and change < 0.05 and kind != "contrast"
        verdict = (
            ("right" if right else "SILENTLY WRONG") if usable else "SOUND BUT MARKED" if kind == "sound" else "marked"
        )
        measures = quality.loc[str(name), ["likeness", "local_likeness"]].to_dict()
        rows.append({"scan": str(name), "verdict": verdict, "mm": millimetres, "md": change, **measures})
    print(pd.DataFrame(rows).round(2).to_string(index=False), pd.DataFrame(rows)["verdict"].value_counts(), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
