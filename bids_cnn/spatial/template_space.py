"""Recognise a scan that was scaled to an MNI template, from its registration and not from its header's codes."""

import numpy as np
from scipy.spatial.transform import Rotation

from bids_cnn.spatial.affine import rotation_of
from bids_cnn.spatial.template import BRAIN_CENTER

MIN_VOLUME_RATIO = 0.9
"""Of the scan's brain to the template's. This is an intracranial volume of about 1,800 ml, which few heads reach."""
MAX_OFFSET_MM = 12.0
MAX_ROTATION_DEGREES = 4.0


def is_template_space(matrix: np.ndarray) -> bool:
    """Return whether a scan has the template's size, and also its position or its orientation.

    A rigid alignment to a template keeps the native size, and a very large head rarely lies as the template does.

    Args:
        matrix: (4, 4), the registered affine from the template to the scan.
    """
    if np.linalg.det(matrix) < MIN_VOLUME_RATIO:
        return False
    offset_mm = np.linalg.norm(matrix[:3] @ [*BRAIN_CENTER, 1] - BRAIN_CENTER)
    rotation_degrees = np.degrees(Rotation.from_matrix(rotation_of(matrix)).magnitude())
    return bool(offset_mm < MAX_OFFSET_MM or rotation_degrees < MAX_ROTATION_DEGREES)
