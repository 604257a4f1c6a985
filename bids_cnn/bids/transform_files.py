"""Transforms in the files of ITK and ANTs, whose world is LPS where ours is RAS."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import nibabel as nib
import numpy as np

from bids_cnn.bids.files import read_text, write_text
from bids_cnn.bids.images import read_series, write_image
from bids_cnn.spatial.grids import Volume
from bids_cnn.spatial.transforms import Registration

_LPS = np.diag([-1.0, -1, 1, 1])


def read_displacements(path: Path) -> Volume:
    """An ITK displacement field, as RAS vectors (3, x, y, z) in mm."""
    field = read_series(path)
    return field.holding(field.data * np.array([-1, -1, 1], np.float32)[:, None, None, None])


def write_displacements(path: Path, field: Volume, sidecar: Mapping[str, object] | None = None) -> Path:
    """Write RAS vectors (3, x, y, z) in mm as an ITK displacement field."""
    lps = np.moveaxis(field.data, 0, -1) * np.array([-1, -1, 1], np.float32)
    image = nib.Nifti1Image(lps[:, :, :, None], field.affine)
    image.header.set_intent("vector")
    return write_image(path, image, sidecar, "scanner")


def write_affine(path: Path, matrix: np.ndarray) -> Path:
    """Write an affine (4, 4) as ITK's text file."""
    lps = _LPS @ matrix @ _LPS
    values = " ".join(map(repr, [*lps[:3, :3].ravel().tolist(), *lps[:3, 3].tolist()]))
    kind = "#Insight Transform File V1.0\n#Transform 0\nTransform: AffineTransform_double_3_3"
    write_text(path, f"{kind}\nParameters: {values}\nFixedParameters: 0 0 0\n")
    return path


def read_registration(transforms: Sequence[Path], inverse_warp_file: Path) -> Registration:
    """The registration in the three files that the ``Register`` node writes."""
    warp_file, affine_file = map(Path, transforms)
    values = np.array(read_text(affine_file).split("Parameters:")[1].split()[:12], float)
    lps = nib.affines.from_matvec(values[:9].reshape(3, 3), values[9:])
    return Registration(_LPS @ lps @ _LPS, read_displacements(warp_file), read_displacements(inverse_warp_file))
