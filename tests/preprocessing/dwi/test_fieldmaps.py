"""Selection of the reverse image by BIDS's links and the phase encodings. No scan is processed."""

import nibabel as nib
import numpy as np
import pytest
from helpers import as_text, dataset, save, series, write

from bids_cnn.bids.images import sidecar_of
from bids_cnn.bids.layout import Inheritance, Scan
from bids_cnn.bids.names import ScanName, entities_of
from bids_cnn.demo.phantom import even_gradients
from bids_cnn.preprocessing.dwi.acquisitions import Visit
from bids_cnn.preprocessing.dwi.encoding import encoding_of, get_series_encodings
from bids_cnn.settings import Settings

GRADIENTS = even_gradients(9)
AP = {"PhaseEncodingDirection": "j-"}
PA = {"PhaseEncodingDirection": "j"}
AXIS_ONLY = {"PhaseEncodingAxis": "j"}


@pytest.fixture
def root(tmp_path):
    return dataset(tmp_path / "raw")


def add_image(root, name, volumes=slice(None), data=None, **sidecar):
    """Write ``sub-1_{name}`` in the directory of its suffix. A ``dwi`` image gets these ``volumes``."""
    path = root / f"sub-1_{name}.nii"
    session = f"ses-{entities_of(path)['ses']}" if "ses-" in name else ""
    path = root / "sub-1" / session / ("dwi" if name.endswith(("dwi", "sbref")) else "fmap") / path.name
    volume_count = 1
    if name.endswith("dwi"):
        volume_count = len(GRADIENTS.bvalues[volumes])
        write(path.with_suffix(".bval"), as_text(GRADIENTS.bvalues[volumes]))
        write(path.with_suffix(".bvec"), as_text(GRADIENTS.directions[volumes].T))
    data = np.ones((8, 11, 8)) if data is None else data
    save(path, nib.Nifti1Image(np.stack([data] * volume_count, -1).astype(np.float32), np.diag([3, 3, 3, 1])))
    write(sidecar_of(path), sidecar)


def find_acquisitions(root, session="", **options):
    scans = []
    for path in sorted((root / "sub-1" / session).glob("dwi/*_dwi.nii")):
        files = {"image": path, "bval": path.with_suffix(".bval"), "bvec": path.with_suffix(".bvec")}
        scans.append(Scan(ScanName.of(path, "dwi"), files, Inheritance(root).metadata(path, "dwi"), root=root))
    visit = Visit(scans, Settings(root, root.parent / "out", **options))
    assert not visit.refused
    return visit.acquisitions


def list_fieldmaps(root, session="", **options):
    """Return each acquisition's stem, number of series and reverse image, without ``sub-1_``."""
    rows = []
    for scan in find_acquisitions(root, session, **options):
        reverse = scan.reverse and scan.reverse.files["image"].stem.removeprefix("sub-1_")
        rows.append((scan.name.stem.removeprefix("sub-1").lstrip("_"), len(scan.series), reverse))
    return rows


@pytest.mark.parametrize("link", ["B0FieldIdentifier", "IntendedFor"])
def test_visit_gives_each_run_its_own_fieldmap(root, link):
    for run, fieldmap_run in ((1, 2), (2, 1)):
        targets = {"B0FieldIdentifier": f"field{run}", "IntendedFor": f"dwi/sub-1_run-{run}_dwi.nii"}
        add_image(root, f"run-{run}_dwi", **AP, B0FieldSource=f"field{run}" if link != "IntendedFor" else None)
        add_image(root, f"dir-PA_run-{fieldmap_run}_epi", **PA, **{link: targets[link]})
    assert list_fieldmaps(root) == [("run-1", 1, "dir-PA_run-2_epi"), ("run-2", 1, "dir-PA_run-1_epi")]
    assert list_fieldmaps(root, ignore=("fieldmaps",)) == [("", 2, None)]


def test_visit_keeps_pairs_with_different_fields_apart(root):
    for run in (1, 2):
        for label, encoding in (("AP", AP), ("PA", PA)):
            add_image(root, f"dir-{label}_run-{run}_dwi", **encoding, B0FieldIdentifier=run, B0FieldSource=run)
    assert list_fieldmaps(root) == [("run-1", 2, "dir-PA_run-1_dwi"), ("run-2", 2, "dir-PA_run-2_dwi")]


def test_visit_selects_designated_short_reverse_run(root):
    add_image(root, "dir-AP_dwi", **AP, B0FieldSource="second")
    add_image(root, "dir-PA_run-1_dwi", [0], **PA, B0FieldIdentifier="first")
    add_image(root, "dir-PA_run-2_dwi", [0], **PA, B0FieldIdentifier="second")
    assert list_fieldmaps(root) == [("dir-AP", 1, "dir-PA_run-2_dwi")]


def test_visit_merges_split_directions_despite_different_fields(root):
    for run, volumes in ((1, [0, 1, 2, 3, 4]), (2, [0, 5, 6, 7, 8, 9])):
        add_image(root, f"run-{run}_dwi", volumes, **AP, B0FieldSource=f"field{run}")
        add_image(root, f"dir-PA_run-{run}_epi", **PA, B0FieldIdentifier=f"field{run}")
    assert list_fieldmaps(root) == [("", 2, "dir-PA_run-1_epi")]


def test_visit_does_not_use_slab_as_reference(root):
    add_image(root, "run-1_dwi", data=np.ones((8, 11, 4)))
    add_image(root, "run-2_dwi")
    (scan,) = find_acquisitions(root)
    assert scan.files["image"].name == "sub-1_run-2_dwi.nii"


def test_visit_merges_opposed_series_with_crossed_intended_for(root):
    for label, encoding, other in (("AP", AP, "PA"), ("PA", PA, "AP")):
        add_image(root, f"dir-{label}_dwi", **encoding)
        add_image(root, f"dir-{label}_epi", **encoding, IntendedFor=f"dwi/sub-1_dir-{other}_dwi.nii")
    assert list_fieldmaps(root) == [("", 2, "dir-PA_dwi")]


@pytest.mark.parametrize(
    ("link", "expected"),
    [({"B0FieldIdentifier": "b0"}, "dir-PA_sbref"), ({"IntendedFor": "dwi/sub-1_dwi.nii"}, "dir-PA_sbref"), ({}, None)],
)
def test_select_reverse_uses_only_linked_sbref(root, link, expected):
    add_image(root, "dwi", **AP, B0FieldSource="b0")
    add_image(root, "dir-AP_sbref", **AP, **link)
    add_image(root, "dir-PA_sbref", **PA, **link)
    assert list_fieldmaps(root) == [("", 1, expected)]


@pytest.mark.parametrize("suffix", ["epi", "dwi"])
def test_select_reverse_follows_identifier_to_other_session(root, suffix):
    add_image(root, "ses-b_dwi", **AP, B0FieldIdentifier="b0", B0FieldSource="b0")
    add_image(root, f"ses-a_dir-PA_{suffix}", **PA, B0FieldIdentifier="b0")
    assert list_fieldmaps(root, "ses-b") == [("ses-b", 1, f"ses-a_dir-PA_{suffix}")]


def test_select_reverse_resolves_reused_identifier_within_session(root):
    for session in "abc":
        add_image(root, f"ses-{session}_dwi", **AP, B0FieldSource="pepolar")
    for session in "ab":
        add_image(root, f"ses-{session}_dir-PA_epi", **PA, B0FieldIdentifier="pepolar")
    assert list_fieldmaps(root, "ses-b") == [("ses-b", 1, "ses-b_dir-PA_epi")]
    (scan,) = find_acquisitions(root, "ses-c")
    assert scan.reverse is None
    assert "B0FieldSource was not used" in scan.notes[0]


def test_select_reverse_uses_magnitude_part(root):
    add_image(root, "dwi", **AP, B0FieldSource="b0")
    for part in ("imag", "mag", "phase", "real"):
        add_image(root, f"dir-PA_part-{part}_epi", **PA, B0FieldIdentifier="b0")
    assert list_fieldmaps(root) == [("", 1, "dir-PA_part-mag_epi")]


@pytest.mark.parametrize(
    ("labels", "first_sidecar", "first_sign"),
    [(("AP", "PA"), AXIS_ONLY, -1), (("AP", "PA"), PA, 1), (("down", "up"), AXIS_ONLY, 1)],
)
def test_visit_opposes_series_by_axis_and_labels(root, labels, first_sidecar, first_sign):
    add_image(root, f"dir-{labels[0]}_dwi", **first_sidecar)
    add_image(root, f"dir-{labels[1]}_dwi", **AXIS_ONLY)
    (scan,) = find_acquisitions(root)
    assert scan.reverse.name == scan.merged[0].name
    assert get_series_encodings(scan) == [[0, first_sign, 0], [0, -first_sign, 0]]
    assert encoding_of(scan.reverse, scan) == [0, -first_sign, 0]


@pytest.mark.parametrize("name", ["dir-PA_epi", "acq-rev_epi"])
def test_select_reverse_accepts_linked_fieldmap_without_sign(root, name):
    add_image(root, "dwi", **AXIS_ONLY)
    add_image(root, name, **AXIS_ONLY, IntendedFor="dwi/sub-1_dwi.nii")
    (scan,) = find_acquisitions(root)
    assert np.dot(encoding_of(scan, scan), encoding_of(scan.reverse, scan)) == -1


@pytest.mark.parametrize(("same", "opposed"), [("AP", "PA"), ("PA", "AP")])
def test_select_reverse_compares_images_if_scan_has_no_label(root, same, opposed):
    b0 = series()[0].data[0]
    add_image(root, "dwi", data=b0, **AXIS_ONLY)
    for label, data in ((same, b0), (opposed, np.roll(b0, 1, axis=1))):
        add_image(root, f"dir-{label}_epi", data=data, **AXIS_ONLY, IntendedFor="dwi/sub-1_dwi.nii")
    assert list_fieldmaps(root) == [("", 1, f"dir-{opposed}_epi")]


@pytest.mark.parametrize("second_sidecar", [AXIS_ONLY, AP])
def test_visit_keeps_runs_along_different_axes_apart(root, second_sidecar):
    add_image(root, "run-1_dwi", PhaseEncodingAxis="i")
    add_image(root, "run-2_dwi", **second_sidecar)
    assert list_fieldmaps(root) == [("run-1", 1, None), ("run-2", 1, None)]


@pytest.mark.parametrize(
    ("timing", "reverse_timing"),
    [
        ({"EstimatedTotalReadoutTime": 0.05}, {"EstimatedTotalReadoutTime": 0.025}),
        ({"TotalReadoutTime": 0.05}, {"EstimatedEffectiveEchoSpacing": 0.0025}),
        ({"TotalReadoutTime": 0.09, "EstimatedTotalReadoutTime": 0.05}, {"EstimatedTotalReadoutTime": 0.025}),
    ],
)
def test_encoding_of_scales_by_estimated_readout_time(root, timing, reverse_timing):
    add_image(root, "dir-AP_dwi", **AP, **timing)
    add_image(root, "dir-PA_dwi", **PA, **reverse_timing)
    (scan,) = find_acquisitions(root)
    assert encoding_of(scan.reverse, scan) == pytest.approx([0, 0.5, 0])
