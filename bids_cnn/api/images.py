"""Maps as Python callers have them: files, nibabel images and arrays."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.spatialimages import SpatialImage

from bids_cnn.bids.images import read_volume
from bids_cnn.bids.maps import Map, infer_kind, map_at
from bids_cnn.bids.names import ScanName
from bids_cnn.bids.producers import UNKNOWN, Provenance
from bids_cnn.errors import DataError
from bids_cnn.kinds import KINDS, title_of
from bids_cnn.spatial.grids import GRID_3MM, Volume

MapLike = np.ndarray | SpatialImage | str | Path
"""An image or a file in the template's space, or an array on its 60×72×60 grid."""


def _finite(data: np.ndarray) -> np.ndarray:
    if np.isfinite(data).all():
        return data
    return np.nan_to_num(data, posinf=0, neginf=0)


def as_volume(given: MapLike) -> Volume:
    """A map in RAS order, with 0 for NaN and infinity."""
    if isinstance(given, str | Path):
        return read_volume(Path(given))
    if isinstance(given, np.ndarray):
        if given.shape != GRID_3MM.shape:
            raise DataError(f"An array must have the shape {GRID_3MM.shape}, not {given.shape}; or pass a NIfTI image")
        return Volume(_finite(given), GRID_3MM.affine)
    if not isinstance(given, SpatialImage):
        raise DataError(f"A map must be a file, a nibabel image or an array, not {type(given).__name__}")
    if given.affine is None:
        raise DataError("An image must have an affine, which says where it lies in the template's space")
    image = given
    if len(given.shape) > 3:
        image = nib.squeeze_image(given)
    if len(image.shape) != 3:
        raise DataError(f"An image must have one volume, not the shape {given.shape}")
    upright = nib.as_closest_canonical(image)
    return Volume(_finite(upright.get_fdata(caching="unchanged", dtype=np.float32)), upright.affine)


def in_memory(path: Path) -> nib.Nifti1Image:
    """An image that no longer needs its file."""
    image = nib.Nifti1Image.from_filename(path)
    return nib.Nifti1Image(np.asarray(image.dataobj).copy(), image.affine, image.header)


def file_of(given: MapLike) -> Path | None:
    """The file that a map is, or that it was loaded from."""
    if isinstance(given, str | Path):
        return Path(given).expanduser().absolute()
    if isinstance(given, SpatialImage) and given.get_filename():
        return Path(str(given.get_filename())).absolute()
    return None


def _stem_of(path: Path) -> str:
    """The scan that a file's name, or else its folders', names as BIDS would; empty if they name nobody."""
    named = re.search(r"sub-.*", path.name)
    if named:
        return ScanName.of(Path(named[0]), "").stem
    folders = [part for part in path.parts[-4:-1] if re.fullmatch(r"(sub|ses)-[A-Za-z0-9+]+", part)]
    if folders and folders[0].startswith("sub-"):
        return "_".join(folders)
    return ""


def as_map(given: MapLike, kind: str, title: str) -> Map:
    """A map with all that its file's name and dataset say of it.

    Args:
        given: If it is an image, its values are those in memory, whatever its file holds.
        kind: What it is.
        title: What messages call it if it has no file.

    Returns:
        The map. Its name's stem is empty if nothing says whose it is.
    """
    path = file_of(given)
    found = None
    if path:
        found = map_at(path, kind)
        stated = infer_kind(path)
        # Another tool's modulated maps serve as its grey matter too, which ``map_at`` has checked.
        if stated not in (None, kind) and (found is None or found.record):
            raise DataError(f"By its name, {path} is a map of {title_of(stated)}, and not of {title_of(kind)}")
    if found is None:
        name = ScanName(_stem_of(path or Path()), KINDS[kind].datatype, KINDS[kind].scan_suffix)
        found = Map(name, kind, Provenance(UNKNOWN), Path(), path or Path(title), on_trust=True)
    if isinstance(given, str | Path):
        return found
    return replace(found, load=partial(as_volume, given))
