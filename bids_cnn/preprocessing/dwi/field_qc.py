"""Whether a susceptibility field may be used.

The estimator always returns a field, whatever two images it is given. So the field must prove itself: the corrected
pair must agree, the field must be one that a head makes, and it must bring the anatomy closer to the template's.
"""

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from bids_cnn.preprocessing.dwi.agreement import LEAST_AGREEMENT, LEAST_OVERLAP, agreement
from bids_cnn.preprocessing.dwi.distortion import FieldEstimate, Undistortion, estimate_field
from bids_cnn.preprocessing.dwi.field_scale import estimate_field_scale
from bids_cnn.spatial.coverage import QC
from bids_cnn.spatial.filters import regrid, smooth
from bids_cnn.spatial.grids import Volume, move
from bids_cnn.spatial.interpolation import in_view, sample

DISPLACEMENT_RANGE_MM = (0.25, 8.0)
"""Bounds on the mean displacement. Real heads at 3 T give 1 to 2 mm, and two images of one polarity under 0.1 mm."""
MOST_ROTATION_DEGREES = 10.0
"""The field depends on how the head lies in the magnet, so a pair that is turned further shares none."""
MOST_READOUT_RATIO = 4.0
FIELD_SCALE_RANGE = (0.65, 1.75)
"""Bounds on ``estimate_field_scale``. Real raw pairs give 0.9 to 1.3, and at most 0.5 if the scan is corrected."""

_FIELD_SIGMA_MM = 5.0
_MOST_ROUGHNESS = 0.2  # Of the mean displacement, or of 1 mm if that is less. Real heads give 0.05 to 0.12.
_ANATOMY_TOLERANCE_MM = (0.35, 0.7)
"""How far a head's own shape can pass for less and for more distortion. It dominates the scale of a weak field."""


def _head_mask(image: Volume) -> np.ndarray:
    """The bright part of a b = 0 image, which is the brain and little else."""
    blurred = smooth(image, 4).data
    head = ndimage.binary_fill_holes(blurred > blurred.mean())
    return ndimage.binary_erosion(head, border_value=1)


def _objection_to_pair(image: Volume, reverse: Volume, encodings: np.ndarray) -> str:
    """Why no field should even be estimated; empty if one should."""
    ratio = np.linalg.norm(encodings[1]) / np.linalg.norm(encodings[0])
    if not 1 / MOST_READOUT_RATIO <= ratio <= MOST_READOUT_RATIO:
        return f"the fieldmap's readout time is given as {ratio:g} times the scan's; both must be in seconds"
    if not (image.data > 0).any():
        return "the scan's b = 0 image is blank"
    values = sample(reverse, image.holding(_head_mask(image)).mask_points(), outside=np.nan)
    overlap = np.isfinite(values).mean()
    if overlap < LEAST_OVERLAP:
        return f"the fieldmap shows only {overlap:.0%} of the head"
    if not (values > 0).any():
        return "the fieldmap is blank"
    return ""


def _check_field_scale(scale: float, displacement_mm: float) -> str:
    """Return why a field of mean size ``displacement_mm`` must not be used at this ``scale``, or an empty string."""
    excess_mm = (scale - 1) * displacement_mm
    if scale < FIELD_SCALE_RANGE[0] and excess_mm < -_ANATOMY_TOLERANCE_MM[0]:
        return "the scan is corrected already, and its fieldmap is not, so the field would distort it again"
    if scale > FIELD_SCALE_RANGE[1] and excess_mm > _ANATOMY_TOLERANCE_MM[1]:
        return "the fieldmap is corrected already, so it gives only half of the field; use the raw fieldmap"
    return ""


def assess_field(image: Volume, reverse: Volume, encodings: np.ndarray, estimate: FieldEstimate) -> QC:
    """Judge a field by the pair that it corrects, and by its own size and shape.

    Args:
        image: The scan's b = 0 image (x, y, z).
        reverse: The image with the opposite phase encoding.
        encodings: Their phase-encoding directions (2, 3), as ``estimate_field`` took them.
        estimate: What ``estimate_field`` found.

    Returns:
        The measures ``fieldmap_agreement`` and ``displacement_mm``, and a fault if the field must not be used.
    """
    corrected = Undistortion(np.eye(4), estimate.field, encodings[0]).apply(image, image.grid)
    corrected_reverse = Undistortion(estimate.motion, estimate.field, encodings[1]).apply(reverse, image.grid)
    head = _head_mask(corrected)
    seen = head & in_view(reverse.grid, move(estimate.motion, image.grid.points()))
    correlation = agreement(corrected, corrected_reverse, seen)

    field = regrid(estimate.field, image.grid)
    broad = smooth(field, _FIELD_SIGMA_MM).data[head]
    # A constant displacement is a shift of the head, and no distortion.
    size = float(np.abs(broad - np.median(broad)).mean())
    roughness = float(np.median(np.abs(field.data[head] - broad)))
    rotation = np.degrees(Rotation.from_matrix(estimate.motion[:3, :3]).magnitude())

    measures = {"fieldmap_agreement": correlation, "displacement_mm": size}
    if correlation < LEAST_AGREEMENT:
        fault = (
            f"the two images still differ once corrected (agreement {correlation:.2f}); check that the fieldmap is "
            "a whole b = 0 image of this head, and check each PhaseEncodingDirection"
        )
    elif rotation > MOST_ROTATION_DEGREES:
        fault = f"the head turned by {rotation:.0f}° between the scan and the fieldmap, which changes the field"
    elif size < DISPLACEMENT_RANGE_MM[0]:
        fault = "the two images are distorted alike, so their phase encodings are not opposite as the sidecars say"
    elif size > DISPLACEMENT_RANGE_MM[1]:
        fault = f"the field moves the head by {size:.0f} mm on average, which is more than a head's does"
    elif roughness > _MOST_ROUGHNESS * max(size, 1.0):
        fault = "the field is rougher than a head's; check each PhaseEncodingDirection"
    else:
        fault = _check_field_scale(estimate_field_scale(image, estimate.field, encodings[0]), size)
    if fault:
        return QC(measures, (fault,))
    return QC(measures)


def find_proven_field(image: Volume, reverse: Volume, encodings: np.ndarray) -> tuple[Volume | None, QC]:
    """Estimate the susceptibility field, and keep it only if it proves itself.

    Args:
        image: The scan's b = 0 image (x, y, z).
        reverse: An image with the opposite phase encoding, on any grid.
        encodings: Their phase-encoding directions (2, 3), as ``estimate_field`` takes them.

    Returns:
        The displacement in mm, or None; and the measures, with the reason for a None as their fault.
    """
    objection = _objection_to_pair(image, reverse, encodings)
    if objection:
        return None, QC(faults=(objection,))
    estimate = estimate_field(image, reverse, encodings)
    qc = assess_field(image, reverse, encodings, estimate)
    if qc.faults:
        return None, qc
    return estimate.field, qc
