"""Real scans, laid out as other tools lay out their results, from the command to a group report.

The tools themselves are not run: our own maps of the scans stand in for theirs, under their names and units.
"""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import QUICKLY, dataset, run, save, table, write

from bids_cnn.bids.images import read_volume
from bids_cnn.bids.inventory import take_inventory
from bids_cnn.bids.maps import fit_bridge, on_grid
from bids_cnn.bids.names import ScanName
from bids_cnn.settings import Settings
from bids_cnn.spatial.grids import GRID_1P5MM, GRID_3MM, Volume
from bids_cnn.spatial.interpolation import sample, sample_labels
from bids_cnn.spatial.template import brain_mask

DWI, T1W = ScanName("sub-galan_ses-ap", "dwi"), ScanName("sub-IXI012", "anat")
BRAIN = brain_mask(GRID_3MM)


@pytest.fixture(scope="module")
def ours(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("chains")
    run(data / "dwi-scanners", out, "participant", "--participant-label", "galan", "--session-label", "ap")
    run(data / "ixi-t1w", out, "participant", "--participant-label", "IXI012")
    return out


def qsiprep(root, ours, data):
    raw, stem = data / "dwi-scanners" / DWI.file("dwi", ""), dataset(root, "QSIPrep") / "sub-01/dwi/sub-01_space-ACPC"
    for extension in (".nii.gz", ".bval", ".bvec"):
        write(stem.with_name(f"{stem.name}_desc-preproc_dwi{extension}"), raw.with_suffix(extension).read_bytes())
    save(stem.with_name(f"{stem.name}_desc-brain_mask.nii.gz"), nib.load(ours / DWI.mask))


def scaled(path, factor):
    image = nib.load(path)
    return nib.Nifti1Image(image.get_fdata(dtype=np.float32) * factor, image.affine)


def qsirecon(root, ours, _):
    folder = dataset(root, "QSIRecon") / "derivatives/qsirecon-DSIStudio/sub-01/dwi"
    for name, factor in (("md", 1000), ("fa", 1)):
        save(
            folder / f"sub-01_space-ACPC_model-tensor_param-{name}_dwimap.nii.gz", scaled(ours / DWI.map(name), factor)
        )


def dtifit(root, ours, _):
    for theirs, name in {"MD": "md", "FA": "fa", "L1": "ad", "L2": "rd", "L3": "rd"}.items():
        save(root / f"sub-01/dti_{theirs}.nii.gz", nib.load(ours / DWI.map(name)))


def clinica_dti(root, ours, _):
    folder = root / "subjects/sub-01/ses-M000/dwi/dti_based_processing/native_space"
    save(folder / "sub-01_ses-M000_dwi_space-b0_desc-preproc_MD.nii.gz", nib.load(ours / DWI.map("md")))


def smriprep(root, ours, _):
    save(dataset(root, "sMRIPrep") / "sub-01/anat/sub-01_label-GM_probseg.nii.gz", nib.load(ours / T1W.map("gm")))


def fmriprep(root, ours, data):
    smriprep(root, ours, data)
    write(
        dataset(root, "fMRIPrep") / "sub-01/anat/sub-01_desc-preproc_T1w.nii.gz",
        (data / "ixi-t1w" / T1W.file("T1w")).read_bytes(),
    )


def another_head(volume, rng):
    """With so much noise of its own, at 3 mm, that it is not taken for the same person."""
    coarse = volume.grid.with_spacing(3.0)
    noise = Volume(rng.exponential(1, coarse.shape).astype(np.float32) ** 1.5, coarse.affine)
    return np.minimum(volume.data * sample_labels(noise, volume.grid.points()), volume.data.max())


def clone(out, count=10):
    """More people from the one that was processed, with noise of their own, so that a study can run."""
    originals, rng = [path for path in (out / "sub-01").rglob("*") if path.is_file()], np.random.default_rng(0)
    for number in range(2, count + 1):
        for path in originals:
            copy = out / str(path.relative_to(out)).replace("sub-01", f"sub-{number:02}")
            if path.suffix == ".json":
                write(copy, path.read_text().replace("sub-01", f"sub-{number:02}"))
            elif path.name.endswith(("res-3_model-tensor_param-md_dwimap.nii.gz", "res-1p5_label-GM_probseg.nii.gz")):
                volume = read_volume(path)
                save(copy, volume.holding(another_head(volume, rng)))


@pytest.mark.parametrize(
    ("lay_out", "kind", "producer"),
    [
        (qsiprep, "md", "QSIPrep"),
        (qsirecon, "md", "QSIRecon (DSIStudio)"),
        (dtifit, "md", "FSL dtifit"),
        (clinica_dti, "md", "Clinica dwi-dti"),
        (fmriprep, "gm", "fMRIPrep"),
        (smriprep, "gm", "sMRIPrep"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_native_results_are_taken_up_and_give_our_maps(data, ours, tmp_path, lay_out, kind, producer):
    lay_out(tmp_path / "tool", ours, data)
    raw, out = dataset(tmp_path / "raw"), tmp_path / "out"
    session = "ses-M000" if lay_out is clinica_dti else ""
    # If the raw scan were read at all, it would fail.
    write(
        raw
        / ScanName(f"sub-01_{session}".rstrip("_"), "dwi" if kind == "md" else "anat").file(
            "dwi" if kind == "md" else "T1w"
        ),
        "",
    )
    run(raw, out, "participant", "-d", tmp_path / "tool", "--nprocs", 1)
    assert table(out / "group/quality.tsv")["usable"].tolist() == [True]
    found = on_grid(take_inventory(Settings(raw, out), kind).maps[0].read(), GRID_3MM, None)[0][BRAIN]
    expected = on_grid(read_volume(ours / (DWI if kind == "md" else T1W).map(kind, standard=True)), GRID_3MM, None)[0][
        BRAIN
    ]
    assert np.median(found) == pytest.approx(np.median(expected), rel=0.05)
    assert np.corrcoef(found, expected)[0, 1] > 0.75
    clone(out)
    write(raw / "participants.tsv", "participant_id\n" + "".join(f"{number:02}\n" for number in range(1, 11)))
    run(raw, out, "group", *QUICKLY, "--model", "region-median", "--map", kind)
    for page in ("sub-01.html", "group/apmaps/report.html"):
        assert all(words in (out / page).read_text() for words in (producer, "skipped"))


IN_MNI = {
    "fMRIPrep": "{0}/anat/{0}_space-MNI152NLin2009cAsym_res-2_label-GM_probseg.nii.gz",
    "Clinica t1-volume": "subjects/{0}/ses-M000/t1/spm/dartel/group-a/"
    "{0}_ses-M000_T1w_segm-graymatter_space-Ixi549Space_modulated-off_probability.nii.gz",
    "CAT12": "{0}/anat/mri/mwp1{0}_T1w.nii",
    "SPM": "wc1{0}_T1w.nii",
}


@pytest.fixture(scope="module")
def elsewhere(ours):
    """The grey-matter map in a space that is smaller than ours and a few millimetres off, stored right to left."""
    grid = GRID_1P5MM.with_spacing(2.0)
    moved = sample(
        read_volume(ours / T1W.map("gm", standard=True)), 1.04 * grid.points() + np.reshape([0, 3, -2], (3, 1, 1, 1))
    )
    return Volume(moved, grid.affine)


def lay_out_in_mni(root, producer, volume, people):
    rng = np.random.default_rng(0)
    for number in people:
        image = nib.Nifti1Image(another_head(volume, rng) if len(people) > 2 else volume.data, volume.affine)
        save(root / IN_MNI[producer].format(f"sub-{number:02}"), image.as_reoriented([[0, -1], [1, 1], [2, 1]]))
    return dataset(root, producer) if producer == "fMRIPrep" else root


@pytest.mark.parametrize("producer", IN_MNI)
def test_grey_matter_in_another_mni_space_reaches_the_criteria_report(data, elsewhere, tmp_path, producer):
    root = lay_out_in_mni(tmp_path / "tool", producer, elsewhere, range(30))
    ratings = table(data / "ixi-computed-grades.tsv")[:30].assign(
        participant_id=pd.Series(range(30)).map("{:02}".format)
    )
    options = ("--ratings", write(tmp_path / "r.csv", ratings.to_csv(index=False)), "--model", "linear")
    run(root, tmp_path / "out", "group", *options, "--preset", "quick", "--nprocs", 1)
    page = (tmp_path / "out/group/criteria/report.html").read_text()
    assert all(words in page for words in (producer, "registered once"))
    assert "bridge-gm.warp" in np.load(tmp_path / "out/group/criteria/models/linear/shared.npz")


def test_the_bridge_brings_another_space_onto_ours(ours, elsewhere, tmp_path):
    maps = take_inventory(
        Settings(lay_out_in_mni(tmp_path / "tool", "SPM", elsewhere, range(2)), tmp_path / "out"), "gm"
    ).maps
    expected = on_grid(read_volume(ours / T1W.map("gm", standard=True)), GRID_3MM, None)[0][BRAIN]
    before, after = (
        np.corrcoef(on_grid(maps[0].read(), GRID_3MM, bridge)[0][BRAIN], expected)[0, 1]
        for bridge in (None, fit_bridge(maps))
    )
    assert after > max(0.85, before + 0.15)


def test_a_cohort_from_two_tools_is_refused(elsewhere, tmp_path):
    lay_out_in_mni(tmp_path / "tool", "SPM", elsewhere, [1])
    said = run(
        lay_out_in_mni(tmp_path / "tool", "CAT12", elsewhere, [2]), tmp_path / "out", "group", "--map", "gm", status=65
    )
    assert "SPM's MNI space: sub-01" in said
    assert "modulated: sub-02" in said
