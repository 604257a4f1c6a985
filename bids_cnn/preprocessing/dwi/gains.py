"""The volumes of an acquisition against each other: one gain for all, and no b = 0 volume that differs from the rest.

A scanner scales each series on its own, also where several were later joined into one file. So each b = 0 volume
that follows weighted ones may begin a block with another gain.
"""

from collections.abc import Sequence

import numpy as np

from bids_cnn.preprocessing.dwi.gradients import Gradients
from bids_cnn.preprocessing.dwi.levels import log_levels
from bids_cnn.spatial.coverage import QC

_SAME_GAIN = 0.05
_SAME_B0 = 0.08
_LEAST_B0_CORRELATION = 0.7


def _step(levels: np.ndarray, group: np.ndarray, block: np.ndarray) -> float | None:
    """How much higher the log levels of a group's volumes are in a block than before it, if it has both."""
    own = np.intersect1d(group, block)
    earlier = group[group < block[0]]
    if not own.size or not earlier.size:
        return None
    return float(np.median(levels[own]) - np.median(levels[earlier]))


def _log_gain(levels: np.ndarray, gradients: Gradients, block: np.ndarray) -> float:
    """The b = 0 volume is the more exact measure of a block's gain, unless the weighted volumes contradict it."""
    by_b0 = _step(levels, gradients.b0s(), block)
    for shell in reversed(gradients.shells()):
        by_shell = _step(levels, shell, block)
        if by_shell is None:
            continue
        if by_b0 is None or abs(by_b0 - by_shell) > _SAME_B0:
            return by_shell
        break
    return by_b0 or 0.0


def find_gains(levels: np.ndarray, files: Sequence[Gradients], used: Sequence[np.ndarray]) -> np.ndarray:
    """Find each volume's gain over that of the first.

    A block that begins a file always has its own. One within a file has if it holds weighted volumes, and differs
    clearly. A b = 0 volume at the end has not, since nothing could confirm it.

    Args:
        levels: The ``log_levels`` (volumes,) of the volumes used, one file after the other.
        files: The gradients of all of each file's volumes, since those left out also show where a series begins.
        used: The indices of the volumes used, in each file.

    Returns:
        (volumes,) factors to divide by.
    """
    gradients = Gradients.join([file[numbers] for file, numbers in zip(files, used, strict=True)])
    gains = np.zeros(len(levels))
    start = 0
    for file, numbers in zip(files, used, strict=True):
        for block in file.blocks():
            volumes = start + np.flatnonzero(np.isin(numbers, block))
            if not volumes.size:
                continue
            gain = _log_gain(levels - gains, gradients, volumes)
            is_own = file.bvalues[block].any() and abs(gain - gains[start]) > _SAME_GAIN
            if volumes[0] == start or is_own:
                gains[volumes] = gain
            else:
                gains[volumes] = gains[start]
        start += len(numbers)
    return np.exp(gains)


def check_b0s(signal: np.ndarray, gradients: Gradients) -> tuple[np.ndarray, QC]:
    """Compare the b = 0 volumes. An odd one goes if most of the others agree.

    Args:
        signal: (volumes, voxels) of a brain.
        gradients: Those volumes' gradients.

    Returns:
        Whether to keep each volume (volumes,); and their lowest ``b0_correlation``, with a fault if most disagree.
    """
    keep = np.ones(len(signal), bool)
    b0s = gradients.b0s()
    if len(b0s) == 1:
        return keep, QC()
    levels = log_levels(signal[b0s])
    with np.errstate(invalid="ignore", divide="ignore"):
        correlations = np.nan_to_num(np.corrcoef(signal[b0s, ::5]))
    agree = (np.abs(levels[:, None] - levels) < _SAME_B0) & (correlations > _LEAST_B0_CORRELATION)
    majority = agree[agree.sum(axis=1).argmax()]
    measures = {"b0_correlation": float(correlations.min())}
    if 2 * majority.sum() > len(b0s):
        keep[b0s[~majority]] = False
        return keep, QC(measures)
    how = "in shape, as opposite phase encodings do"
    if np.ptp(levels) >= _SAME_B0:
        how = f"by {np.expm1(np.ptp(levels)):.0%} in brightness"
    return keep, QC(measures, (f"has b = 0 volumes that differ {how}, and it is not clear which is right",))
