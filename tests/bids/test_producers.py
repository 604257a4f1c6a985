"""Other tools' files, by their names alone."""

from pathlib import Path

import pytest
from helpers import dataset, write

from bids_cnn.bids.discovery import gather_scans
from bids_cnn.bids.maps import maps_in
from bids_cnn.bids.names import ScanName, entities_of
from bids_cnn.bids.producers import find_products
from bids_cnn.bids.selection import Selection
from bids_cnn.cohort.reading import common_bridge
from bids_cnn.errors import DataError
from bids_cnn.settings import Settings

CLINICA = (
    "subjects/{0}/ses-M000/t1/spm/{1}/{0}_ses-M000_T1w_segm-graymatter_space-Ixi549Space_modulated-off_probability.nii"
)
FMRIPREP = "{0}/anat/{0}_{1}_label-GM_probseg.nii"
QSIRECON = "derivatives/qsirecon-{1}/{0}/dwi/{0}_space-MNI152NLin2009cAsym_model-tensor_param-md_dwimap.nii"


def found(root, files, kind="gm", **options):
    for name in files:
        write(root / name, "")
    return maps_in(root, kind, Selection(Settings(root, root, **options)))


def test_another_templates_space_is_not_taken_for_the_persons_own(tmp_path):
    for name in (FMRIPREP.format("sub-1", "space-OASIS30ANTs"), "sub-1/anat/sub-1_label-GM_probseg.nii"):
        write(dataset(tmp_path, "fMRIPrep") / name, "")
    products = find_products(tmp_path, Selection(Settings(tmp_path, tmp_path)))
    assert [product.path.name for product in products] == ["sub-1_label-GM_probseg.nii"]


def test_of_clinicas_maps_those_through_dartel_are_taken(tmp_path):
    (one,) = found(
        tmp_path, [CLINICA.format("sub-1", step) for step in ("segmentation/normalized_space", "dartel/group-a")]
    )
    assert "dartel" in one.path.parts


@pytest.mark.parametrize(
    ("pattern", "first", "second"),
    [
        (CLINICA, "dartel/group-a", "dartel/group-b"),
        (FMRIPREP, "space-MNIPediatricAsym_cohort-1", "space-MNIPediatricAsym_cohort-2"),
        (FMRIPREP, "space-MNI152NLin6Asym_res-1", "space-MNI152NLin6Asym_res-2"),
        ("mri/{1}wp1{0}_T1w.nii", "m", "m0"),
        (QSIRECON, "TORTOISE_model-MAPMRI", "TORTOISE_model-tensor"),
    ],
)
def test_maps_that_were_made_differently_are_not_one_cohort(tmp_path, pattern, first, second):
    files, is_md = [pattern.format("sub-1", first), pattern.format("sub-2", second)], pattern is QSIRECON
    maps = found(dataset(tmp_path, "QSIRecon") if is_md else tmp_path, files, "md" if is_md else "gm")
    with pytest.raises(DataError, match=r"(?s)not all made the same way.*: sub-.\n.*: sub-."):
        common_bridge(maps, None)


@pytest.mark.parametrize(
    ("file", "kind", "producer"),
    [
        (QSIRECON.format("sub-1", "SS3TAutoTrack"), "md", "QSIRecon (SS3TAutoTrack)"),
        (QSIRECON.format("sub-1", "DIPYDKI").replace("model-tensor", "model-dki"), "md", "QSIRecon (DIPYDKI)"),
        (QSIRECON.format("sub-1", "PYAFQ").replace("/dwi/", "/dwi/sub-1_space-ACPC/"), "md", "QSIRecon (PYAFQ)"),
        ("sub-1/mri/mwmwp1rsub-1_T1w.nii", "gm", "CAT12"),
    ],
)
def test_each_back_end_is_known_whatever_the_folder_above_is_called(tmp_path, file, kind, producer):
    (one,) = found(dataset(tmp_path / "qsirecon-1.0", "QSIRecon"), [file], kind, participant_label=("1",))
    assert one.provenance.producer == producer


def test_entities_are_written_in_the_order_of_the_bids_schema():
    name = ScanName("sub-1_run-2_chunk-3", "anat").map("gm", standard=True).name
    assert list(entities_of(Path(name))) == ["sub", "run", "space", "chunk", "res", "label"]


def test_two_of_dtifits_fits_of_one_scan_are_refused_and_not_chosen_between(tmp_path):
    for name in ("sub-1/b1000_MD", "sub-1/b2000_MD", "sub-2/b1000_MD", "sub-2/b1000_FA"):
        write(tmp_path / f"fsl/{name}.nii.gz", "")
    settings = Settings(tmp_path / "fsl", tmp_path / "out")
    twice, once = gather_scans(settings, Selection(settings), ["dwi"])[0]
    assert "are MD maps of one scan" in twice.fault
    assert not once.fault
