import gzip
import tracemalloc

import nibabel as nib
import numpy as np
import pytest
from helpers import AXIS_ORDERS, save, write

from bids_cnn.bids.files import replacing
from bids_cnn.bids.images import read_header, read_series, read_volume, require_whole, write_volume
from bids_cnn.bids.maps import on_grid
from bids_cnn.bids.publishing import publishing
from bids_cnn.bids.units import unit_factor
from bids_cnn.demo.phantom import random_pose
from bids_cnn.errors import DataError
from bids_cnn.spatial.grids import GRID_3MM, Volume
from bids_cnn.spatial.transforms import Chain

AFFINE = random_pose(np.random.default_rng(0), 8) @ np.diag([1, 2, 3, 1])
DATA = np.random.default_rng(0).uniform(1, 100, (14, 15, 16)).astype(np.float32)


def assert_same(volume, data=DATA, tolerance=0.0):
    np.testing.assert_allclose(volume.data, data, atol=tolerance)
    np.testing.assert_allclose(volume.affine, AFFINE, atol=1e-4)


def test_all_48_axis_orders_read_alike_and_are_written_back_as_stored(tmp_path):
    for order in AXIS_ORDERS:
        stored = nib.Nifti1Image(DATA, AFFINE).as_reoriented(order)
        path = save(tmp_path / "in.nii", stored)
        assert_same(read_volume(path))
        assert_same(read_series(path, mask=DATA > 50), DATA[None, DATA > 50])
        write_volume(tmp_path / "out.nii.gz", read_volume(path), {}, like=read_header(path)[0])
        written = nib.load(tmp_path / "out.nii.gz")
        np.testing.assert_array_equal(written.dataobj, stored.dataobj)
        np.testing.assert_allclose(written.get_qform(), stored.affine, atol=5e-3)  # A quaternion in single precision.


@pytest.mark.parametrize(("sform", "qform"), [(AFFINE, np.eye(4)), (AFFINE, None), (None, AFFINE)])
def test_the_sform_counts_and_else_the_qform(tmp_path, sform, qform):
    image = nib.Nifti1Image(DATA, None)
    image.header.set_sform(sform, int(sform is not None))
    image.header.set_qform(qform, int(qform is not None))
    assert_same(read_volume(save(tmp_path / "a.nii", image)))


def test_an_uncompressed_file_named_gz_is_refused_for_that(tmp_path):
    path = save(tmp_path / "a.nii", nib.Nifti1Image(DATA, AFFINE)).rename(tmp_path / "a.nii.gz")
    with pytest.raises(DataError, match="is not compressed"):
        read_volume(path)


@pytest.mark.parametrize("name", ["a.nii", "a b é.nii.gz"])
@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
def test_scaled_big_endian_integers_in_four_dimensions_read_as_floats(tmp_path, name, kind):
    image = kind(DATA[..., None], AFFINE, kind.header_class(endianness=">"), dtype=np.int16)
    volume = read_volume(save(tmp_path / name, image))
    assert_same(volume, tolerance=0.01)
    write_volume(tmp_path / "out.nii.gz", volume.holding(volume.data / 1e5), {})
    np.testing.assert_allclose(nib.load(tmp_path / "out.nii.gz").get_fdata(), DATA / 1e5, atol=1e-7)


def test_a_header_in_metres_is_converted(tmp_path):
    image = nib.Nifti1Image(DATA, np.diag([1e-3, 1e-3, 1e-3, 1]) @ AFFINE)
    image.header.set_xyzt_units("meter")
    assert_same(read_volume(save(tmp_path / "a.nii", image)))


def test_values_that_are_not_finite_read_as_zero(tmp_path):
    spoilt, expected = DATA.copy(), DATA.copy()
    spoilt[0, 0, :2], expected[0, 0, :2] = (np.nan, np.inf), 0
    assert_same(read_volume(save(tmp_path / "a.nii", nib.Nifti1Image(spoilt, AFFINE))), expected)


def test_some_volumes_can_be_read_alone(tmp_path):
    path = save(tmp_path / "a.nii.gz", nib.Nifti1Image(DATA[..., None] * np.float32([1, 2, 3, 4]), AFFINE))
    assert_same(read_series(path, np.array([1, 2])), np.stack([2 * DATA, 3 * DATA]))


WHOLE = nib.Nifti1Image(DATA, AFFINE).to_bytes()
PACKED = gzip.compress(WHOLE)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.nii.gz", b""),
        ("a.nii.gz", PACKED[:5000]),
        ("a.nii.gz", PACKED[:-8] + bytes(8)),
        ("a.nii.gz", PACKED[:40] + bytes(400)),
        ("a.nii", WHOLE[:5000]),
        ("a.nii", b"text" * 200),
    ],
    ids=["empty", "cut", "checksum", "garbled", "cut-plain", "text"],
)
@pytest.mark.parametrize("read", [read_volume, require_whole])
def test_a_damaged_file_is_refused_by_name(tmp_path, name, content, read):
    with pytest.raises(DataError, match=rf"{name}.*again"):
        read(write(tmp_path / name, content))


def test_a_file_packed_in_several_parts_is_whole(tmp_path):
    path = write(tmp_path / "a.nii.gz", gzip.compress(WHOLE[:4000]) + gzip.compress(WHOLE[4000:]))
    require_whole(path)
    assert_same(read_volume(path))


def test_a_dangling_link_says_how_to_fetch_it(tmp_path):
    (tmp_path / "a.nii.gz").symlink_to(".git/annex/objects/x")
    with pytest.raises(DataError, match="datalad get"):
        read_volume(tmp_path / "a.nii.gz")


def test_an_image_without_orientation_is_refused(tmp_path):
    with pytest.raises(DataError, match="left and right are unknown"):
        read_volume(save(tmp_path / "a.nii", nib.Nifti1Image(DATA, None)))


@pytest.mark.parametrize(
    ("shape", "message"), [((2000,) * 3, "limits"), ((9, 9, 9, 5000), "limits"), ((600,) * 3, "cut short")]
)
def test_a_huge_header_is_refused_without_taking_the_memory(tmp_path, shape, message):
    header = nib.Nifti1Image(DATA, np.eye(4)).header
    header.set_data_shape(shape)
    header["vox_offset"] = 352
    path = write(tmp_path / "a.nii.gz", gzip.compress(header.binaryblock + bytes(1000)))
    tracemalloc.start()
    with pytest.raises(DataError, match=message):
        read_series(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6


@pytest.mark.parametrize(
    ("value", "unit", "producer"),
    [
        (8e-4, None, ""),
        (0.8, "µm²/ms", ""),
        (0.8, "um^2/ms", ""),
        (800, "10⁻⁶ mm²/s", ""),
        (800, "1e-6 mm^2/s", ""),
        (0.8, None, "QSIRecon (DSIStudio)"),
    ],
)
def test_a_stated_unit_is_converted(tmp_path, value, unit, producer):
    assert value * unit_factor(np.array([value]), unit, producer, tmp_path) == pytest.approx(8e-4)


@pytest.mark.parametrize(("value", "unit"), [(0.8, None), (0.8, "mm^2/s"), (8e-4, "furlongs")])
def test_a_unit_is_never_guessed(tmp_path, value, unit):
    with pytest.raises(DataError, match="sidecar"):
        unit_factor(np.array([value]), unit, "", tmp_path)


@pytest.mark.parametrize("folder", [False, True])
def test_a_failed_write_leaves_the_old_result_and_nothing_else(tmp_path, folder):
    old = write(tmp_path / ("result/file" if folder else "result"), "old")

    def fail():
        with (publishing if folder else replacing)(tmp_path / "result") as draft:
            write(draft / "file" if folder else draft, "half")
            raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"):
        fail()
    assert old.read_text() == "old"
    assert [path.name for path in tmp_path.iterdir()] == ["result"]


def test_a_field_of_view_that_no_head_needs_is_refused_from_its_header(tmp_path):
    with pytest.raises(DataError, match=r"a.nii is 2048 mm wide"):
        read_header(save(tmp_path / "a.nii", nib.Nifti1Image(np.ones((128, 4, 4), np.uint8), np.diag([16, 16, 16, 1]))))


def test_unsigned_values_that_wrapped_are_read_as_they_were_and_signed_ones_are_left(tmp_path):
    rng = np.random.default_rng(0)
    bright, signed = rng.integers(0, 36000, DATA.shape), rng.normal(0, 8000, DATA.shape).clip(-32000, 32000).round()
    for values in (bright, signed):
        assert values.astype(np.int16).min() < -(2**14)
        assert_same(read_volume(save(tmp_path / "a.nii", nib.Nifti1Image(values.astype(np.int16), AFFINE))), values)


@pytest.mark.parametrize("label", [255, 1035, -3, 70_000])
def test_labels_are_written_whole(tmp_path, label):
    write_volume(tmp_path / "a.nii", Volume(np.full((3, 3, 3), label), np.eye(4)))
    assert (nib.load(tmp_path / "a.nii").get_fdata() == label).all()


def test_a_fine_map_is_averaged_onto_a_coarse_grid():
    fine = GRID_3MM.with_spacing(1.5)
    noise = Volume(np.random.default_rng(0).standard_normal(fine.shape, np.float32), fine.affine)
    assert Chain((np.eye(4),)).resample(noise, GRID_3MM).data.std() < 0.3
    assert on_grid(noise, GRID_3MM, None)[0].std() < 0.3


@pytest.mark.parametrize("image_type", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize("extension", [".nii", ".nii.gz"])
def test_read_volume_treats_vox_offset_zero_as_the_end_of_the_header(tmp_path, image_type, extension):
    content = bytearray(image_type(DATA, AFFINE).to_bytes())
    field, position = image_type.header_class.template_dtype.fields["vox_offset"]
    content[position : position + field.itemsize] = bytes(field.itemsize)
    path = write(tmp_path / f"a{extension}", gzip.compress(content) if extension == ".nii.gz" else bytes(content))
    require_whole(path)
    assert_same(read_volume(path))
