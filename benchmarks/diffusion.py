"""Three real diffusion scans from raw to MNI, and the tensor fit alone, against MRtrix3 and DIPY on all cores.

Alignment is judged on maps that no registration here looks at: the correlation of FA with the template's white
matter, and of MD with its fluid. The outer 6 mm of the brain are left out, since there the noise that a tool's mask
lets through would count for more than its alignment. With the argument `tensor`, only the fit is timed.
"""

import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
from dipy.align import affine_registration, motion_correction
from dipy.align.imwarp import SymmetricDiffeomorphicRegistration
from dipy.align.metrics import CCMetric
from dipy.core.gradients import gradient_table, reorient_bvecs
from dipy.reconst.dti import TensorModel
from dipy.segment.mask import median_otsu
from scipy import ndimage
from timing import command, data_folder, report, side_by_side

from bids_cnn.bids.images import read_header, read_series, read_volume, write_volume
from bids_cnn.bids.names import ScanName
from bids_cnn.preprocessing.anat.tissues import tissue_priors
from bids_cnn.preprocessing.dwi.gradients import parse_gradients
from bids_cnn.preprocessing.dwi.tensor import tensor_maps
from bids_cnn.spatial.filters import regrid
from bids_cnn.spatial.grids import GRID_3MM, Volume
from bids_cnn.spatial.template import brain_mask, template

logging.getLogger("dipy").setLevel(logging.WARNING)

SCANS, MAPS = ("sub-achieva", "sub-prisma_ses-supine", "sub-sagittal"), ("md", "fa", "ad", "rd")

MRTRIX_METRICS = "tensor2metric - -adc {0}md.nii.gz -fa {0}fa.nii.gz -ad {0}ad.nii.gz -rd {0}rd.nii.gz -force"
# MRtrix has only squared differences, so volumes are aligned with their shell's mean, and images are scaled alike.
MRTRIX_PIPELINE = f"""
mrconvert "$DWI" -fslgrad "$BVEC" "$BVAL" dwi.mif
dwi2mask dwi.mif - | maskfilter - dilate -npass 2 mask.mif
dwiextract dwi.mif -no_bzero - | mrmath - mean -axis 3 mean.mif
mrconvert dwi.mif -coord 3 0 -axes 0,1,2 v00.mif
for n in $(seq -f %02g 1 $(($(mrinfo -size dwi.mif | cut -d" " -f4) - 1))); do
    mrconvert dwi.mif -coord 3 $n -axes 0,1,2 one.mif -force
    mrregister one.mif mean.mif -type affine -mask2 mask.mif -affine_init_translation none -transformed v$n.mif
done
mrcat v??.mif -axis 3 - | dwi2tensor - -fslgrad "$BVEC" "$BVAL" -mask mask.mif -iter 1 - |
    {MRTRIX_METRICS.format("native_")}
mrcalc v00.mif mask.mif -mult b0.mif
mrhistmatch nonlinear b0.mif t2.nii.gz matched.mif -mask_input mask.mif -mask_target brain.nii.gz
mrcalc matched.mif mask.mif -mult moving.mif
mrregister moving.mif t2.nii.gz -type rigid_affine_nonlinear -nl_warp warp.mif inverse.mif
mrgrid warp.mif regrid -template grid.nii.gz -interp linear coarse.mif
for map in {" ".join(MAPS)}; do mrtransform native_$map.nii.gz -warp coarse.mif -interp linear mrtrix_$map.nii.gz; done
"""


def tables(dwi: Path) -> list[Path]:
    return [dwi.with_suffix("").with_suffix(end) for end in (".bval", ".bvec")]


def shell(script: str, dwi: Path, folder: Path) -> None:
    names = dict(zip(("DWI", "BVAL", "BVEC"), map(str, (dwi, *tables(dwi))), strict=True), MRTRIX_QUIET="1")
    subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=folder, check=True, env=os.environ | names)


def dipy_table(dwi: Path):
    bvalues, vectors = map(np.loadtxt, tables(dwi))
    return gradient_table(bvalues, bvecs=vectors.T)


def dipy_pipeline(dwi: Path, folder: Path) -> None:
    image, fixed, table = nib.load(dwi), nib.load(folder / "t2.nii.gz"), dipy_table(dwi)
    b0, mask = median_otsu(image.dataobj[..., 0], median_radius=3, numpass=1, dilate=1)
    # Far fewer iterations than DIPY's default, and none at full resolution, so that its time is a floor.
    moved, matrices = motion_correction(image, table, pipeline=["affine"], level_iters=[30, 10, 0])
    fit = TensorModel(reorient_bvecs(table, matrices[..., ~table.b0s_mask]), fit_method="WLS").fit(
        moved.get_fdata(), mask=mask
    )
    steps = {"pipeline": ["center_of_mass", "rigid", "affine"], "level_iters": [100, 50, 10]}
    _, matrix = affine_registration(
        b0, fixed.get_fdata(), moving_affine=image.affine, static_affine=fixed.affine, **steps
    )
    syn = SymmetricDiffeomorphicRegistration(CCMetric(3, radius=2), level_iters=[30, 20, 5])
    warp = syn.optimize(
        fixed.get_fdata(), b0, static_grid2world=fixed.affine, moving_grid2world=image.affine, prealign=matrix
    )
    for name in MAPS:
        warped = warp.transform(getattr(fit, name), out_shape=GRID_3MM.shape, out_grid2world=GRID_3MM.affine)
        nib.Nifti1Image(warped, GRID_3MM.affine).to_filename(folder / f"dipy_{name}.nii.gz")


def our_tensor(dwi: Path, mask_file: Path, folder: Path) -> None:
    (grid, count), mask = read_header(dwi), read_volume(mask_file).data > 0
    gradients, series = (
        parse_gradients(*(path.read_text() for path in tables(dwi)), grid.affine, count, 100),
        read_series(dwi, mask=mask),
    )
    for name, data in tensor_maps(series.data, gradients, mask).items():
        write_volume(folder / f"fit_{name}.nii.gz", series.holding(data), {}, like=grid)


def dipy_tensor(dwi: Path, mask_file: Path, folder: Path) -> None:
    image = nib.load(dwi)
    fit = TensorModel(dipy_table(dwi), fit_method="WLS").fit(
        image.get_fdata(dtype=np.float32), mask=nib.load(mask_file).get_fdata() > 0
    )
    for name in MAPS:
        nib.Nifti1Image(getattr(fit, name).astype(np.float32), image.affine).to_filename(folder / f"fit_{name}.nii.gz")


def tensor_fits(dwi: Path, mask: Path, folder: Path) -> dict:
    mrtrix = f'dwi2tensor "$DWI" -fslgrad "$BVEC" "$BVAL" -mask "{mask}" -iter 1 - | {MRTRIX_METRICS.format("fit_")}'
    return {
        "bids-cnn": lambda: our_tensor(dwi, mask, folder),
        "MRtrix3": lambda: shell(mrtrix, dwi, folder),
        "DIPY": lambda: dipy_tensor(dwi, mask, folder),
    }


def pipelines(dwi: Path, folder: Path) -> dict:
    """The peers' ways from a series that starts with its b = 0 volume to MNI."""
    grid = template("t2").grid.with_spacing(2.0)
    stripped = regrid(template("t2"), grid, 0.8).data * brain_mask(grid)
    write_volume(folder / "t2.nii.gz", Volume(stripped, grid.affine), {})
    write_volume(folder / "brain.nii.gz", Volume(brain_mask(grid), grid.affine), {})
    write_volume(folder / "grid.nii.gz", Volume(brain_mask(GRID_3MM), GRID_3MM.affine), {})
    return {"MRtrix3": lambda: shell(MRTRIX_PIPELINE, dwi, folder), "DIPY": lambda: dipy_pipeline(dwi, folder)}


def alignment(md: Path, fa: Path) -> str:
    brain = ndimage.binary_erosion(brain_mask(GRID_3MM), iterations=2)
    fluid, _, white = tissue_priors(GRID_3MM.points()[:, brain])
    with_white = np.corrcoef(read_volume(fa).data[brain], white)[0, 1]
    with_fluid = np.corrcoef(read_volume(md).data[brain].clip(0, 3e-3), fluid)[0, 1]
    return f"FA with white matter {with_white:.3f}, MD with fluid {with_fluid:.3f}"


def compare(name: ScanName, folder: Path) -> None:
    raw, out = data_folder() / "dwi-scanners", folder / "out"
    dwi, session = raw / name.file("dwi"), ["--session-label", name.session] if name.session else []
    seconds, memory = command(raw, out, "participant", "--participant-label", name.participant, *session)
    report(f"{name}: tensor fit, file to file", side_by_side(tensor_fits(dwi, out / name.mask, folder), repeats=3))
    if "tensor" in sys.argv:
        return
    peers = side_by_side(pipelines(dwi, folder), 1, warm_up=0)
    report(f"{name}: raw to MNI (ours in {max(memory):.2f} GB)", {"bids-cnn, command with report": seconds} | peers)
    print("  bids-cnn:", alignment(*(out / name.map(kind, standard=True) for kind in MAPS[:2])))
    for peer in ("mrtrix", "dipy"):
        print(f"  {peer}:", alignment(*(folder / f"{peer}_{kind}.nii.gz" for kind in MAPS[:2])))


if __name__ == "__main__":
    for stem in SCANS:
        with tempfile.TemporaryDirectory() as scratch:
            compare(ScanName(stem, "dwi"), Path(scratch))
