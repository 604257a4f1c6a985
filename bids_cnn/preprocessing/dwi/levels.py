"""Each volume's brightness against what its gradient explains: signal drift, and volumes that do not belong.

The median signal of a whole brain depends on the shell, and a little on the direction, as a tensor's does. What is
left over is under 3% in a sound scan, however noisy.
"""

from dataclasses import dataclass

import numpy as np

from bids_cnn.preprocessing.dwi.gradients import LEAST_DIRECTIONS, Gradients
from bids_cnn.spatial.coverage import QC

MOST_OFFSET = 0.15
MOST_SCATTER = 0.045
"""A jump in gain leaves half of its size as scatter, and changes MD by about as much."""

_SOUND_SCATTER = 0.03
_LEAST_DRIFT = 0.04
_HARMFUL_DRIFT = 0.1
_BETTER_FIT = 0.9
_SOUND_SPREAD = 0.06  # Within a shell, whatever the direction. Gradients that are out of calibration give 0.04.
_ODD_OFFSET = 0.08
_MOST_ODD_SHARE = 0.1


def log_levels(signal: np.ndarray) -> np.ndarray:
    """The logarithm (volumes,) of each volume's median, from the ``signal`` (volumes, voxels) of a brain."""
    medians = np.median(signal[:, ::5], axis=1)
    return np.log(np.maximum(medians, 1e-20), dtype=np.float64)


def _shell_design(gradients: Gradients) -> np.ndarray:
    """(volumes, terms): a level for b = 0 and for each shell, and a slope for the b-values within the shells."""
    volumes = np.arange(len(gradients.bvalues))
    groups = [np.isin(volumes, group) for group in (gradients.b0s(), *gradients.shells())]
    return np.column_stack([*groups, gradients.bvalues / 1000])


def _design(gradients: Gradients) -> np.ndarray:
    """(volumes, terms): those of the shells, and the six of a tensor."""
    tensor = gradients.bvalues[:, None] / 1000 * gradients.products()
    return np.column_stack([_shell_design(gradients), tensor])


class _Residuals:
    """What least squares on a design (volumes, terms) leaves of some levels (volumes,)."""

    def __init__(self, levels: np.ndarray, design: np.ndarray) -> None:
        projection = design @ np.linalg.pinv(design, rcond=1e-4)
        self.values = levels - projection @ levels
        self.leverages = projection.diagonal()
        self.freedom = len(levels) - round(self.leverages.sum())
        self.scatter = float(np.sqrt((self.values**2).sum() / max(self.freedom, 1)))


@dataclass(frozen=True)
class _Trend:
    """A line through the log levels over time, beside what the gradients explain."""

    change: float = 0.0
    standard_error: float = np.inf
    scatter: float = 0.0

    def exceeds(self, least: float, standard_errors: float) -> bool:
        return abs(self.change) > max(least, standard_errors * self.standard_error)


def _fit_trend(levels: np.ndarray, gradients: Gradients, times: np.ndarray) -> _Trend:
    design = _design(gradients)
    own_times = _Residuals(times, design).values
    spread = float(np.linalg.norm(own_times))
    after = _Residuals(levels, np.column_stack([design, times]))
    if spread < 1e-6 or after.freedom < 3:
        return _Trend()
    # Two series in one file, each with its own gain, can pass for a line, but steps fit them better.
    volumes = np.arange(len(levels))
    steps = [np.isin(volumes, block) for block in gradients.blocks()]
    if _Residuals(levels, np.column_stack([design, *steps])).scatter < _BETTER_FIT * after.scatter:
        return _Trend()
    return _Trend(float(own_times @ levels / spread**2), after.scatter / spread, after.scatter)


def find_drift(levels: np.ndarray, gradients: Gradients, times: np.ndarray) -> float:
    """Estimate a steady drift of the signal, such as a warming gradient coil causes.

    Args:
        levels: The ``log_levels`` (volumes,) of one series.
        gradients: Those volumes' gradients.
        times: When each was acquired (volumes,), from 0 for the first to 1 for the last.

    Returns:
        The change of the log signal from first to last. It is 0 unless the drift is large enough to matter, is
        beyond doubt, and leaves the levels as even as a sound scan's. So a jump in gain is not taken for one.
    """
    trend = _fit_trend(levels, gradients, times)
    if trend.exceeds(_LEAST_DRIFT, 4) and trend.scatter <= _SOUND_SCATTER:
        return trend.change
    return 0.0


def find_odd_volumes(levels: np.ndarray, gradients: Gradients) -> np.ndarray:
    """Find the few weighted volumes that are brighter or darker than their gradients explain.

    Args:
        levels: The ``log_levels`` (volumes,) of an acquisition.
        gradients: Those volumes' gradients.

    Returns:
        Their indices. There are none unless the rest are as even as a sound scan's, and enough for a tensor.
    """
    design = _design(gradients)
    weighted = gradients.bvalues > 0
    weighted_count = int(weighted.sum())
    most = min(max(1, int(_MOST_ODD_SHARE * weighted_count)), weighted_count - LEAST_DIRECTIONS - 1)
    kept = np.arange(len(levels))
    for _ in range(most):
        residuals = _Residuals(levels[kept], design[kept])
        slack = np.maximum(1 - residuals.leverages, 0.05)
        worst = np.argmax(weighted[kept] * residuals.values**2 / slack)
        offset_from_the_rest = abs(residuals.values[worst]) / slack[worst]
        if offset_from_the_rest < _ODD_OFFSET:
            break
        kept = np.delete(kept, worst)
    scatter = _Residuals(levels[kept], design[kept]).scatter
    # With few directions, a tensor would also explain a jump in gain once the volume at the jump is gone.
    spread = _Residuals(levels[kept], _shell_design(gradients[kept])).scatter
    if scatter > _SOUND_SCATTER or spread > _SOUND_SPREAD:
        return np.zeros(0, int)
    return np.setdiff1d(np.arange(len(levels)), kept)


def assess_levels(signal: np.ndarray, gradients: Gradients) -> QC:
    """Judge whether the weighted volumes are as bright as their gradients say.

    Args:
        signal: (volumes, voxels) of a brain.
        gradients: Those volumes' gradients.

    Returns:
        The largest residual of the log levels as ``volume_offset``, and their deviation as ``volume_scatter``.
        A large drift that was too uncertain to correct is a fault too.
    """
    levels = log_levels(signal)
    weighted = np.flatnonzero(gradients.bvalues)
    residuals = _Residuals(levels[weighted], _design(gradients[weighted]))
    offset = float(np.abs(residuals.values).max())
    faults = []
    if offset > MOST_OFFSET or residuals.scatter > MOST_SCATTER:
        faults.append(
            f"has volumes that are up to {np.expm1(min(offset, 5)):.0%} brighter or darker than the rest of their "
            "shell; check its bval file, and that all volumes have the same scaling"
        )
    else:
        trend = _fit_trend(levels, gradients, np.linspace(0, 1, len(levels)))
        if trend.exceeds(_HARMFUL_DRIFT, 3):
            faults.append(f"has a signal that drifts by about {np.expm1(trend.change):+.0%} during the scan")
    return QC({"volume_offset": offset, "volume_scatter": residuals.scatter}, tuple(faults))
