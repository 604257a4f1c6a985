"""Quality control of a scan's header, against itself and against the registered pose."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bids_cnn.bids.images import read_form_conflict, read_header
from bids_cnn.spatial.coverage import QC
from bids_cnn.spatial.orientation import has_orientation_conflict, measure_head_rotation


def assess_headers(matrix: np.ndarray, source_files: Sequence[Path], *, is_skull_stripped: bool = False) -> QC:
    """Check the headers of the images that make up one scan.

    Args:
        matrix: (4, 4), the registered affine from the template to the scan.
        source_files: The input images. The first defines the scan's world.
        is_skull_stripped: As for ``has_orientation_conflict``.

    Returns:
        A failure for each distinct conflict within a header. A conflict with the pose is only the measure
        ``orientation_conflict``, since whatever does not depend on the side remains valid.
    """
    conflicts = list(filter(None, map(read_form_conflict, source_files)))
    is_side_unknown = any(conflict.is_mirrored for conflict in conflicts)
    stored_affine = read_header(source_files[0])[0].affine
    is_side_unknown |= has_orientation_conflict(matrix, stored_affine, is_skull_stripped=is_skull_stripped)
    rotation = measure_head_rotation(matrix)
    measures = {
        "head_tilt_degrees": rotation.tilt_degrees,
        "head_yaw_degrees": rotation.yaw_degrees,
        "orientation_conflict": float(is_side_unknown),
    }
    return QC(measures, tuple(dict.fromkeys(conflict.message for conflict in conflicts)))
