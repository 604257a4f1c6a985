"""Which series are merged, and which image gives the field. No scan is processed."""

import re

import nibabel as nib
import numpy as np
import pytest
from helpers import dataset, save, save_dwi, series, write

from bids_cnn.bids.images import sidecar_of
from bids_cnn.preprocessing.dwi.encoding import encoding_of
from bids_cnn.settings import Settings
from bids_cnn.workflows.triage import select_scans, triage


@pytest.fixture
def raw(tmp_path):
    return dataset(tmp_path / "raw")


def add(raw, stem, volumes=slice(None), **sidecar):
    path = save_dwi(raw, f"sub-1_{stem}", volumes)
    write(sidecar_of(path), sidecar)
    return path


def add_fieldmap(raw, ending="dir-PA_epi", **sidecar):
    scan = series()[0]
    write(sidecar_of(save(raw / f"sub-1/fmap/sub-1_{ending}.nii.gz", scan.holding(scan.data[0]))), sidecar)


def planned(raw, **options):
    settings = Settings(raw, raw.parent / "out", **options)
    scans = [job.scan for job in triage(select_scans(settings), settings)]
    assert not any(scan.fault for scan in scans)
    return scans


@pytest.mark.parametrize(
    "parts",
    [{"run-1": [0, 1, 2, 3, 4], "run-2": [0, 5, 6, 7, 8, 9]}, {"acq-b0": [0], "acq-dirs": list(range(1, 10))}],
    ids=["split directions", "b0 in its own file"],
)
def test_the_parts_of_one_acquisition_are_one_scan(raw, parts):
    for stem, volumes in parts.items():
        add(raw, stem, volumes)
    (scan,) = planned(raw)
    assert (scan.name.stem, len(scan.series), scan.reverse) == ("sub-1", 2, None)


def test_other_acquisitions_are_merged_only_by_their_multipart_id(raw):
    for name, part in (("a", "x"), ("b", "x"), ("c", None)):
        add(raw, f"acq-{name}", MultipartID=part)
    assert [len(scan.series) for scan in planned(raw)] == [2, 1]


def test_two_series_with_the_same_encoding_give_no_field(raw):
    for name in ("AP", "PA"):
        add(raw, f"dir-{name}", PhaseEncodingDirection="j-")
    (scan,) = planned(raw)
    assert (len(scan.series), scan.reverse, scan.variant) == (2, None, "")


@pytest.mark.parametrize(("volumes", "tables"), [([0], False), ([0, 0, 0, 1, 2, 3], True), (list(range(7)), True)])
def test_a_short_reverse_run_gives_the_field_and_is_never_a_scan_of_its_own(raw, volumes, tables):
    add(raw, "dir-AP", PhaseEncodingDirection="j-")
    short = add(raw, "dir-PA", volumes, PhaseEncodingDirection="j")
    for ending in () if tables else (".bval", ".bvec"):
        sidecar_of(short).with_suffix(ending).unlink()
    (scan,) = planned(raw)
    assert scan.reverse.files["image"] == short


def test_a_scanners_own_maps_are_passed_over(raw):
    add(raw, "run-1")
    scan, colours = series()[0], np.zeros((8, 8, 8), [(name, "u1") for name in "RGB"])
    save(raw / "sub-1/dwi/sub-1_run-2_dwi.nii.gz", nib.Nifti1Image(colours, np.eye(4)))
    save(raw / "sub-1/dwi/sub-1_run-3_dwi.nii.gz", scan.holding(scan.data[1]))
    assert [(scan.name.stem, len(scan.series)) for scan in planned(raw)] == [("sub-1_run-1", 1)]


@pytest.mark.parametrize(
    "link",
    [
        {"IntendedFor": "dwi/sub-1_dir-AP_dwi.nii.gz"},
        {"IntendedFor": ["bids::sub-1/dwi/sub-1_dir-AP_dwi.nii.gz"]},
        {"IntendedFor": "dwi\\sub-1_dir-AP_dwi.nii.gz"},
        {"B0FieldIdentifier": "pepolar"},
    ],
)
def test_a_linked_fieldmap_is_used_unless_it_is_ignored(raw, link):
    add(raw, "dir-AP", PhaseEncodingDirection="j-", B0FieldSource="pepolar")
    add_fieldmap(raw, PhaseEncodingDirection="j", **link)
    write(raw / "sub-1/fmap/sub-1_dir-PA_epi.nii.gz.md5", "a checksum, and no image")
    assert planned(raw)[0].reverse.files["image"].name == "sub-1_dir-PA_epi.nii.gz"
    (ignored,) = planned(raw, ignore=("fieldmaps",))
    assert ignored.reverse is None
    assert "--ignore fieldmaps" in ignored.notes[0]


@pytest.mark.parametrize(
    ("ending", "sidecar", "reason"),
    [
        ("phasediff", {"B0FieldIdentifier": "b0"}, "a phase difference"),
        ("dir-PA_epi", {"PhaseEncodingDirection": "j"}, "neither IntendedFor"),
        ("dir-PA_epi", {"PhaseEncodingDirection": "j-", "B0FieldIdentifier": "b0"}, "not the opposite"),
        ("dir-PA_epi", {"PhaseEncodingDirection": "i", "B0FieldIdentifier": "b0"}, "not the opposite"),
    ],
)
def test_a_fieldmap_that_is_not_used_is_named_with_the_reason(raw, ending, sidecar, reason):
    add(raw, "dir-AP", PhaseEncodingDirection="j-", B0FieldSource="b0")
    add_fieldmap(raw, ending, **sidecar)
    (scan,) = planned(raw)
    assert scan.reverse is None
    assert re.search(f"{ending}.nii.gz was not used: .*{reason}", scan.notes[0])


@pytest.mark.parametrize("timing", [{"TotalReadoutTime": 0.05}, {"EffectiveEchoSpacing": 0.05 / 34}])
def test_a_fieldmap_with_larger_voxels_is_taken_to_be_more_distorted(raw, timing):
    add(raw, "dir-AP", PhaseEncodingDirection="j-", TotalReadoutTime=0.05, B0FieldSource="b0")
    path = save(raw / "sub-1/fmap/sub-1_dir-PA_epi.nii", nib.Nifti1Image(np.ones((9, 35, 9)), np.diag([6, 6, 6, 1])))
    write(sidecar_of(path), {"PhaseEncodingDirection": "j", "B0FieldIdentifier": "b0"} | timing)
    (scan,) = planned(raw)
    assert encoding_of(scan.reverse, scan) == pytest.approx([0, 2, 0])
