"""A known field, applied by other code than the package's, is found again."""

import nibabel as nib
import numpy as np
import pytest
from helpers import dataset, run, save_dwi, series, write
from scipy.spatial.transform import Rotation

from bids_cnn.bids.images import read_mask, read_volume, sidecar_of
from bids_cnn.bids.records import read_records
from bids_cnn.preprocessing.dwi.distortion import Undistortion
from bids_cnn.preprocessing.dwi.field_qc import find_proven_field
from bids_cnn.preprocessing.dwi.tensor import tensor_maps
from bids_cnn.spatial.grids import Volume
from bids_cnn.spatial.interpolation import sample


@pytest.fixture(scope="module")
def head():
    scan = series()[0]
    return scan.holding(scan.data[0])


def true_field(points):
    """In mm. It has no part that a shift of the head could stand for, since it is 0 at the back."""
    return 7 * np.exp(-((points - np.reshape([0, 30, -10], (3, 1, 1, 1))) ** 2).sum(axis=0) / (2 * 22**2))


def distorted(image, axis, sign, field=true_field):
    """Each line's signal is moved by the field, and none is lost."""
    data, shift = (np.moveaxis(values, axis, -1) for values in (image.data, sign * field(image.grid.points()) / 3))
    edges, moved = np.arange(data.shape[-1] + 1) - 0.5, np.zeros_like(data)
    for line in np.ndindex(data.shape[:2]):
        places = edges + np.interp(edges, edges[1:] - 0.5, shift[line])
        moved[line] = np.diff(np.interp(edges, places, np.r_[0, np.cumsum(data[line])]))
    return image.holding(np.moveaxis(moved, -1, axis))


def on_another_grid(image):
    grid = image.grid.with_spacing(2.4)
    return Volume(2 * sample(image, grid.points(), cubic=True), grid.affine)


def after_a_nod(image):
    return Volume(
        image.data, nib.affines.from_matvec(Rotation.from_euler("x", 2, True).as_matrix(), [1, 0, 1]) @ image.affine
    )


@pytest.mark.parametrize(
    ("axis", "sign", "change"),
    [(1, 1, None), (1, -1, None), (0, 1, None), (1, 1, on_another_grid), (1, 1, after_a_nod)],
    ids=["PA", "AP", "LR", "grid and gain", "motion"],
)
def test_the_field_and_the_undistorted_image_are_recovered(head, axis, sign, change):
    image, reverse, way = distorted(head, axis, sign), distorted(head, axis, -sign), sign * np.eye(3)[axis]
    if change:
        reverse = change(reverse)
    field, qc = find_proven_field(image, reverse, np.array([way, -way]))
    assert not qc.faults
    points, inside = head.grid.points(), head.data > head.data.mean()
    strong = inside & (true_field(points) > 2)
    assert np.abs(sample(field, points) - true_field(points))[strong].mean() < 0.6
    before, after = (
        one.data - head.data for one in (image, Undistortion(np.eye(4), field, way).apply(image, head.grid))
    )
    assert after[strong].std() < 0.5 * before[strong].std()


def test_opposed_series_are_merged_and_undistorted_by_the_command(tmp_path):
    (scan, _), raw = series(), dataset(tmp_path / "raw")
    for name, sign, way in (("AP", -1, "j-"), ("PA", 1, "j")):
        volumes = [distorted(scan.holding(volume), 1, sign).data for volume in scan.data]
        path = save_dwi(raw, f"sub-1_dir-{name}", image=scan.holding(np.stack(volumes)))
        write(sidecar_of(path), {"PhaseEncodingDirection": way})
    run(raw, tmp_path / "out", "participant", "--nprocs", 1)
    (record,) = read_records(tmp_path / "out")
    assert (str(record.name), record.reason, record.acquisition["Directions"]) == ("sub-1_dwi", "", "18")
    assert record.variant == "distortion-corrected"
    strong = (true_field(scan.grid.points()) > 2) & read_mask(tmp_path / "out" / record.name.mask).data
    truth = tensor_maps(scan.data[:, strong], series()[1], strong)["md"][strong]
    assert np.corrcoef(read_volume(tmp_path / "out" / record.name.map("md")).data[strong], truth)[0, 1] > 0.93
    assert "before and then after the correction" in (tmp_path / "out/sub-1.html").read_text()


def noise_like(image):
    return image.holding(np.random.default_rng(0).rayleigh(50, image.data.shape).astype(np.float32))


def after_a_large_turn(image):
    turn = Rotation.from_euler("x", 13, degrees=True).as_matrix()
    return Volume(image.data, nib.affines.from_matvec(turn) @ image.affine)


@pytest.mark.parametrize(
    ("sign", "change", "ratio", "reason"),
    [
        (1, after_a_nod, 1, "distorted alike"),
        (-1, noise_like, 1, "still differ"),
        (-1, after_a_large_turn, 1, "turned by 13°"),
        (-1, lambda image: image.holding(0 * image.data), 1, "is blank"),
        (-1, lambda image: image.cropped(np.s_[0:56, 0:70, 25:58]), 1, "shows only"),
        (-1, lambda image: image, 1000, "must be in seconds"),
    ],
    ids=["same polarity", "noise", "large turn", "blank", "slab", "readout in ms"],
)
def test_a_field_that_does_not_prove_itself_is_not_used(head, sign, change, ratio, reason):
    reverse = change(distorted(head, 1, sign))
    field, qc = find_proven_field(distorted(head, 1, 1), reverse, np.array([[0, 1.0, 0], [0, -ratio, 0]]))
    assert field is None
    assert reason in qc.reason


def test_a_reverse_series_of_another_head_leaves_the_scan_uncorrected_and_alone(tmp_path):
    raw = dataset(tmp_path / "raw")
    stranger = series(1)[0]
    stranger = stranger.holding(stranger.data[..., ::-1].copy())
    write(sidecar_of(save_dwi(raw, "sub-1_dir-AP")), {"PhaseEncodingDirection": "j-"})
    write(sidecar_of(save_dwi(raw, "sub-1_dir-PA", image=stranger)), {"PhaseEncodingDirection": "j"})
    said = run(raw, tmp_path / "out", "participant", "--nprocs", 1)
    (record,) = read_records(tmp_path / "out")
    assert (record.reason, record.variant, record.acquisition["Directions"]) == ("", "", "9")
    assert record.quality.measures["fieldmap_used"] == 0
    for text in (said, (tmp_path / "out/sub-1.html").read_text()):
        assert "distortion was not corrected: the two images still differ" in text
