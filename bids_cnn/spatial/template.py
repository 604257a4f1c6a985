"""The ICBM 2009c symmetric template, as shipped in ``data``. It can be mirrored exactly about x = 0."""

from functools import cache
from pathlib import Path
from typing import Literal

import nibabel as nib
import numpy as np
from isal import igzip
from scipy import ndimage

from bids_cnn.spatial.filters import regrid
from bids_cnn.spatial.grids import Grid, Volume

DATA = Path(__file__).with_name("data")
BRAIN_CENTER = np.array([0.0, -21.0, 10.0])
"""In mm."""

Contrast = Literal["t1", "t2", "gm", "wm"]


@cache
def template(name: Contrast | Literal["brain", "atlas", "derived"]) -> Volume:
    """One of the template's images, in bytes: the tissue priors run from 0 to 255."""
    image = nib.Nifti1Image.from_bytes(igzip.decompress((DATA / f"{name}.nii.gz").read_bytes()))
    return Volume(np.ascontiguousarray(image.dataobj), image.affine)


def brain_mask(grid: Grid) -> np.ndarray:
    """The voxels of an RAS grid that are mostly brain."""
    if grid.matches(template("brain").grid):
        return template("brain").data > 0
    return regrid(template("brain"), grid, 0.3 * grid.spacing.min()).data >= 0.5


@cache
def distance_from_brain() -> Volume:
    """Millimetres to the brain's surface, and 0 inside it."""
    grid = template("brain").grid.with_spacing(2.0)
    return Volume(ndimage.distance_transform_edt(~brain_mask(grid), sampling=2.0).astype(np.float32), grid.affine)
