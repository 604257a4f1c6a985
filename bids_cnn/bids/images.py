"""NIfTI files in and out.

Every image is turned to the nearest RAS axis order as it is read, and has one affine from then on, so nothing
downstream depends on how it was stored.
"""

import math
import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel import orientations

from bids_cnn.bids.files import require_file, write_bytes, write_json
from bids_cnn.bids.forms import FormConflict, find_form_conflict
from bids_cnn.errors import DataError
from bids_cnn.spatial.grids import Grid, Volume

MOST_VOXELS = 640**3
MOST_VOLUMES = 2000
MOST_VALUES = 4 * 10**9
WIDEST_MM = 700
_MOST_COMPRESSION = 1032  # Deflate can do no better.
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns.
_DAMAGE: tuple[Any, ...] = (OSError, EOFError, ValueError, OverflowError, zlib.error, isal_zlib.error)
_DAMAGE += (nib.filebasedimages.ImageFileError, nib.spatialimages.HeaderDataError, nib.wrapstruct.WrapStructError)


class NotRealError(DataError):
    """An image of colours or complex numbers."""


def _damaged(path: Path, error: Exception) -> DataError:
    if "not a gzip file" in str(error) and path.stat().st_size:
        return DataError(f"{path} is not compressed, though its name ends in .gz; take that off, or convert it again")
    cause = "it ends early"
    if str(error):
        cause = str(error).splitlines()[0]
    return DataError(f"{path} is empty, cut short or not a NIfTI image ({cause}); copy or convert it again")


def _check_shape(path: Path, shape: tuple[int, ...]) -> None:
    if len(shape) < 3 or min(shape[:3]) < 2 or min(shape) < 1:
        raise DataError(f"{path} has shape {shape}, which is not a 3D image; convert the whole series")
    voxels = math.prod(shape[:3])
    volumes = math.prod(shape[3:])
    if voxels > MOST_VOXELS or volumes > MOST_VOLUMES or voxels * volumes > MOST_VALUES:
        raise DataError(
            f"{path} has shape {shape}, past the limits of 640³ voxels, {MOST_VOLUMES} volumes and "
            f"{MOST_VALUES:.0e} values; crop or split it"
        )


def _affine_in_mm(path: Path, header: nib.Nifti1Header) -> np.ndarray:
    """nibabel's affine is the sform, or the qform where there is no sform."""
    unit = _MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    affine = np.diag([unit, unit, unit, 1]) @ header.get_best_affine()
    is_stated = header["sform_code"] or header["qform_code"]
    if not is_stated or not np.isfinite(affine).all() or np.linalg.det(affine) == 0:
        raise DataError(f"{path} has no valid sform or qform, so left and right are unknown; convert it again")
    return affine


def _check_size(path: Path, grid: Grid) -> None:
    if grid.spacing.min() < 0.1 or grid.spacing.max() > 20:
        raise DataError(f"{path} has voxels of {grid.spacing.round(3)} mm, unlike a brain scan's; correct its header")
    width = (grid.spacing * grid.shape).max()
    if width > WIDEST_MM:
        raise DataError(
            f"{path} is {width:.0f} mm wide, past the limit of {WIDEST_MM} mm; correct its header's voxel size"
        )


@dataclass(frozen=True)
class _File:
    """A NIfTI file whose header has been checked."""

    grid: Grid
    """As stored, in mm."""
    volumes: int
    proxy: nib.arrayproxy.ArrayProxy
    header: nib.Nifti1Header

    @property
    def length(self) -> int:
        """The bytes in the whole file, once unpacked."""
        return int(self.proxy.offset) + math.prod(self.grid.shape) * self.volumes * self.proxy.dtype.itemsize


def _load(path: Path) -> tuple[nib.Nifti1Header, nib.arrayproxy.ArrayProxy] | None:
    """The header of a NIfTI file, and how its voxels are stored; None for an image in another format."""
    # nibabel's own load opens the file three times and copies the header twice, which is most of a cohort's indexing.
    with suppress(*_DAMAGE), _unpacked(path) as stream:
        start = stream.read(nib.Nifti1Header.sizeof_hdr)
        if path.name.endswith((".nii", ".nii.gz")) and start.endswith(b"n+1\0"):
            header = nib.Nifti1Header(start, check=False)
            # nifti1.h: in a .nii file, a vox_offset below 352 is equivalent to 352.
            header["vox_offset"] = max(header["vox_offset"], header.single_vox_offset)
            header.check_fix()
            return header, nib.arrayproxy.ArrayProxy(path, header)
    image = nib.load(path)
    if not isinstance(image, nib.Nifti1Image):
        return None
    assert isinstance(image.dataobj, nib.arrayproxy.ArrayProxy)
    if image.dataobj.offset == 0:  # NIfTI-2, whose voxels likewise follow its header.
        proxy = image.dataobj
        layout = (proxy.shape, proxy.dtype, image.header.single_vox_offset, proxy.slope, proxy.inter)
        return image.header, nib.arrayproxy.ArrayProxy(path, layout)
    return image.header, image.dataobj


def _open(path: Path) -> _File:
    require_file(path)
    try:
        loaded = _load(path)
        if loaded is None or loaded[1].dtype.kind not in "iuf":
            raise NotRealError(f"{path} is not a NIfTI image of real numbers; convert it again, as magnitudes")
        header, proxy = loaded
        shape = tuple(int(size) for size in proxy.shape)
        _check_shape(path, shape)
        grid = Grid(shape[:3], _affine_in_mm(path, header))
    except _DAMAGE as error:
        raise _damaged(path, error) from None
    _check_size(path, grid)
    return _File(grid, math.prod(shape[3:]), proxy, header)


def read_header(path: Path) -> tuple[Grid, int]:
    """Read and check an image's header, and none of its voxels.

    Args:
        path: A NIfTI file.

    Returns:
        Its grid as stored, in mm, and its number of volumes.
    """
    file = _open(path)
    return file.grid, file.volumes


def read_form_conflict(path: Path) -> FormConflict | None:
    """Return how the sform and qform of the image at ``path`` contradict each other, if they do."""
    return find_form_conflict(_open(path).header)


def _has_its_length(path: Path, length: int) -> bool:
    if path.suffix != ".gz":
        return path.stat().st_size == length
    # The last four bytes hold the length of what the file packs, or of its last part.
    with path.open("rb") as stream:
        stream.seek(-4, os.SEEK_END)
        return int.from_bytes(stream.read(), "little") == length % 2**32


def require_whole(path: Path) -> tuple[Grid, int]:
    """As ``read_header``, but refuses a ``path`` that was cut short. Only one of a wrong length is read through."""
    file = _open(path)
    if not _has_its_length(path, file.length):
        read_series(path, np.array([file.volumes - 1]))
    return file.grid, file.volumes


def _has_wrapped(stored: np.ndarray) -> bool:
    """Whether unsigned 16-bit values were stored as signed, so that the brightest turned negative."""
    if stored.dtype.kind == "u" or not -(2**15) <= stored.min() < -(2**14) or not 2**14 < stored.max() < 2**15:
        return False
    # In a map that is truly signed, small negative values are commoner than large ones.
    small = (stored < -(2**10)) & (stored > -(2**13))
    large = stored < -(2**14)
    return bool(small.sum() < large.sum())


def _rescale(values: np.ndarray, stored: np.ndarray, proxy: nib.arrayproxy.ArrayProxy) -> None:
    """Turn, in place, a float32 copy of a stored volume into the finite values that the header means."""
    if proxy.inter == 0 and _has_wrapped(stored):
        values[values < 0] += 2**16
    if proxy.slope != 1 or proxy.inter != 0:
        values *= np.float32(proxy.slope)
        values += np.float32(proxy.inter)
    if stored.dtype.kind == "f" and not np.isfinite(values).all():
        np.nan_to_num(values, copy=False, posinf=0, neginf=0)


def upright_affine(stored: Grid) -> np.ndarray:
    """The affine (4, 4) of a ``stored`` grid once its axes are in the nearest RAS order."""
    orientation = orientations.io_orientation(stored.affine)
    return stored.affine @ orientations.inv_ornt_aff(orientation, stored.shape)


def _unpacked(path: Path) -> Any:
    """A stream of a file's bytes, unpacked if its name says so."""
    if path.suffix == ".gz":
        return igzip.open(path)
    return path.open("rb")


def read_series(path: Path, volumes: np.ndarray | None = None, mask: np.ndarray | None = None) -> Volume:
    """Read an image one volume at a time, with its axes in the nearest RAS order.

    Args:
        path: A NIfTI file.
        volumes: The indices of those to read, in rising order. By default, all.
        mask: The voxels (x, y, z) to keep, in the axis order of the result. By default, all.

    Returns:
        Finite float32 values (volumes, x, y, z), or (volumes, voxels) with a mask, and their affine in mm.
    """
    return _read(path, _open(path), volumes, mask)


def _read(path: Path, file: _File, volumes: np.ndarray | None = None, mask: np.ndarray | None = None) -> Volume:
    longest = path.stat().st_size
    if path.suffix == ".gz":
        longest *= _MOST_COMPRESSION
    if longest < file.length:
        raise _damaged(path, EOFError())
    if volumes is None:
        volumes = np.arange(file.volumes)

    # Each volume is read into one buffer, of which ``upright`` is a view.
    orientation = orientations.io_orientation(file.grid.affine)
    stored = np.empty(file.grid.shape[::-1], file.proxy.dtype)
    upright = orientations.apply_orientation(stored.T, orientation)
    shape = upright.shape
    if mask is not None:
        positions = np.arange(stored.size).reshape(stored.shape)
        in_mask = orientations.apply_orientation(positions.T, orientation)[mask]
        shape = in_mask.shape
    data = np.empty((len(volumes), *shape), np.float32)
    try:
        with _unpacked(path) as stream:
            for values, index in zip(data, volumes, strict=True):
                stream.seek(file.proxy.offset + int(index) * stored.nbytes)
                if stream.readinto(stored.data.cast("B")) < stored.nbytes:
                    raise EOFError
                if mask is None:
                    values[...] = upright
                else:
                    values[...] = stored.take(in_mask)
                _rescale(values, stored, file.proxy)
            stream.seek(file.length)
            stream.read(1)  # gzip checks its sum on reaching the end.
    except _DAMAGE as error:
        raise _damaged(path, error) from None
    return Volume(data, upright_affine(file.grid))


def read_volume(path: Path, like: Grid | None = None) -> Volume:
    """Read a 3D image, which may be stored as a series of one.

    Args:
        path: A NIfTI file.
        like: A grid that it must lie on.

    Returns:
        Finite float32 values (x, y, z) in the nearest RAS order, and their affine in mm.
    """
    file = _open(path)
    if file.volumes != 1:
        raise DataError(f"{path} has {file.volumes} volumes where one is expected; split it")
    series = _read(path, file)
    if like and not series.grid.matches(like):
        raise DataError(f"{path} is not on the grid of the scan's other images; compute all in one run")
    return series.holding(series.data[0])


def read_mask(path: Path, like: Grid | None = None) -> Volume:
    """Read a mask (x, y, z), which is the voxels above a half. ``path`` and ``like`` are as for ``read_volume``."""
    mask = read_volume(path, like)
    return mask.holding(mask.data > 0.5)


def sidecar_of(path: Path) -> Path:
    """The JSON file beside the image at ``path``."""
    return path.with_name(path.name.removesuffix(".gz").removesuffix(".nii") + ".json")


def write_image(path: Path, image: nib.Nifti1Image, sidecar: Mapping[str, object] | None, space: str) -> Path:
    """Write a nibabel image, whole or not at all.

    Args:
        path: The file, which is compressed if its name says so.
        image: The image, with its affine in mm.
        sidecar: What to write beside it, if anything.
        space: NIfTI's name for what the affine leads to, such as ``scanner`` or ``mni``.

    Returns:
        ``path``.
    """
    image.set_sform(image.affine, space)
    image.set_qform(image.affine, space)
    image.header.set_xyzt_units("mm")
    content = image.to_bytes()
    if path.suffix == ".gz":
        content = igzip.compress(content, compresslevel=1, mtime=0)
    write_bytes(path, content)
    if sidecar is not None:
        write_json(sidecar_of(path), sidecar)
    return path


def _compact(data: np.ndarray) -> np.ndarray:
    """Integers in the smallest type that holds them, and anything else as float32."""
    if data.dtype.kind != "f":
        for dtype in (np.uint8, np.int16, np.int32):
            narrowed = data.astype(dtype)
            if (narrowed == data).all():
                return narrowed
    return data.astype(np.float32, copy=False)


def write_volume(
    path: Path,
    volume: Volume,
    sidecar: Mapping[str, object] | None = None,
    like: Grid | None = None,
    step: float | None = None,
) -> Path:
    """Write a 3D image, whole or not at all.

    Args:
        path: The file, which is compressed if its name says so.
        volume: The image (x, y, z), in the nearest RAS order.
        sidecar: What to write beside it, if anything.
        like: The stored grid of the scan whose axis order to write it in. Without one, it is in the template's space.
        step: If given, the values are stored as whole multiples of it, with NIfTI's own scaling.

    Returns:
        ``path``.
    """
    data = volume.data
    if step:
        data = np.empty(data.shape, np.int16)
        for stored, plane in zip(data, volume.data, strict=True):
            stored[...] = np.rint(plane / np.float32(step))
    image = nib.Nifti1Image(_compact(data), volume.affine)
    space = "mni"
    if like is not None:
        back = orientations.ornt_transform(orientations.axcodes2ornt("RAS"), orientations.io_orientation(like.affine))
        image = image.as_reoriented(back)
        space = "scanner"
    if step:
        image.header.set_slope_inter(step, 0)
    return write_image(path, image, sidecar, space)


def write_series(path: Path, signal: np.ndarray, mask: Volume) -> Path:
    """Write an uncompressed series, one volume at a time.

    Args:
        path: The file.
        signal: (volumes, voxels of ``mask``).
        mask: (x, y, z). The voxels outside it are 0.

    Returns:
        ``path``.
    """
    header = nib.Nifti1Image(np.zeros((1, 1, 1), np.float32), mask.affine).header
    header.set_data_shape((*mask.data.shape, len(signal)))
    volume = np.zeros(mask.data.size, np.float32)
    in_mask = np.ravel_multi_index(np.nonzero(mask.data), mask.data.shape, order="F")
    with path.open("wb") as stream:
        header.write_to(stream)
        for values in signal:
            volume[in_mask] = values
            stream.write(volume.data)
    return path
