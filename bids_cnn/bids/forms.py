"""Detect a NIfTI header whose sform and qform describe different heads."""

from typing import NamedTuple

import nibabel as nib
import numpy as np

MAX_VOXEL_SIZE_RATIO = 1.02
"""Between the two forms, along any voxel axis."""


class FormConflict(NamedTuple):
    is_mirrored: bool
    message: str
    """A QC failure, which continues the scan's name."""


def _format_sizes(voxel_sizes: np.ndarray) -> str:
    return " × ".join(f"{size:.3g}" for size in voxel_sizes)


def find_form_conflict(header: nib.Nifti1Header) -> FormConflict | None:
    """Compare the handedness and voxel size of a ``header``'s sform with those of its qform and pixdim.

    A rigid difference is no conflict: coregistration commonly updates one form only.
    """
    if not header["sform_code"]:
        return None
    sform = header.get_sform()[:3, :3]
    pixdim = header["pixdim"].astype(float)
    has_qform = bool(header["qform_code"])
    # A qform is a rotation of the voxel sizes, whose third axis is flipped if pixdim[0] (qfac) is negative.
    if has_qform and (np.linalg.det(sform) < 0) != (pixdim[0] < 0):
        return FormConflict(
            is_mirrored=True,
            message="has a header whose sform is a mirror image of its qform, so left and right are unknown; "
            "convert it again, or overwrite the wrong form with the right one",
        )
    stated_sizes = pixdim[1:4]
    if not has_qform and (stated_sizes == 1).all():  # The default of a writer that sets only the sform.
        return None
    sform_sizes = np.linalg.norm(sform, axis=0)
    if (np.maximum(sform_sizes / stated_sizes, stated_sizes / sform_sizes) > MAX_VOXEL_SIZE_RATIO).any():
        field = "qform" if has_qform else "pixdim"
        return FormConflict(
            is_mirrored=False,
            message=f"has a header whose voxel size is {_format_sizes(sform_sizes)} in its sform but "
            f"{_format_sizes(stated_sizes)} in its {field}, so its volumes are unknown; convert it again, or "
            "overwrite the wrong form with the right one",
        )
    return None
