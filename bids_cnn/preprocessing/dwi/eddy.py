"""Separating eddy currents from head motion in the estimated poses of a series.

Eddy currents shift and shear each volume along the phase-encoding axis, in proportion to its diffusion gradient. The
rigid part of a shear is a rotation about a perpendicular axis. Both are corrected, and neither is motion.
"""

import numpy as np
from scipy import linalg, special

from bids_cnn.preprocessing.dwi.gradients import Gradients

_SIGNIFICANCE_LEVEL = 0.001
"""Nominal. Differences of independent poses are correlated, which makes the test liberal."""
_MIN_DEGREES_OF_FREEDOM = 3


def _predict_from_gradients(values: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
    """Return the part of ``values`` (volumes,) that is linear in ``amplitudes`` (volumes, 3), if an F test finds one.

    The fit is to the differences between volumes, so that a drift or a single movement of the head does not mask it.
    """
    steps = np.diff(values)
    design = np.diff(amplitudes, axis=0)
    coefficients, _, rank, _ = np.linalg.lstsq(design, steps, rcond=1e-2)
    degrees_of_freedom = len(steps) - rank
    if not rank or degrees_of_freedom < _MIN_DEGREES_OF_FREEDOM:
        return np.zeros_like(values)
    fitted = design @ coefficients
    residual_variance = max(((steps - fitted) ** 2).sum() / degrees_of_freedom, 1e-12)
    p_value = special.fdtrc(rank, degrees_of_freedom, (fitted**2).sum() / rank / residual_variance)
    if p_value > _SIGNIFICANCE_LEVEL:
        return np.zeros_like(values)
    return amplitudes @ coefficients


def _predict_eddy_poses(poses: np.ndarray, amplitudes: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """Return the part (volumes, 6) of ``poses`` that eddy currents along the unit vector ``axis`` (3,) explain."""
    components = linalg.block_diag(axis, linalg.null_space(axis[None]).T)
    return np.column_stack([_predict_from_gradients(poses @ row, amplitudes) for row in components]) @ components


def remove_eddy_currents(poses: np.ndarray, gradients: Gradients, encoding_axes: np.ndarray) -> np.ndarray:
    """Return the head's own motion (volumes, 6).

    Args:
        poses: (volumes, 6), in the order of acquisition: shifts in mm, and then rotations in degrees.
        gradients: Those volumes' gradients, in the scanner's frame.
        encoding_axes: (n, 3), of any length: the phase-encoding axis, or if that is unknown, every axis that it may
            be. Only the one that explains most is used.
    """
    amplitudes = gradients.directions * np.sqrt(gradients.bvalues / 1000)[:, None]
    predictions = [_predict_eddy_poses(poses, amplitudes, axis / np.linalg.norm(axis)) for axis in encoding_axes]
    return poses - max(predictions, key=lambda prediction: float((prediction**2).sum()))
