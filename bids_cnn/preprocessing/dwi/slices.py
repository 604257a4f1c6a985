"""Slices that motion emptied or a spike filled. BIDS seldom names the slice axis, so all three are looked at."""

import numpy as np
from scipy import ndimage

from bids_cnn.preprocessing.dwi.gradients import Gradients
from bids_cnn.preprocessing.qc import dips, slice_means
from bids_cnn.spatial.coverage import QC

MOST_LOST_SLICES = 0.05

_DIP = 0.7  # Of the neighbouring slices.
_EMPTY = 0.4  # Of the same slice in the other volumes, whatever its neighbours do.
_SPIKE = 1.6
_DARK_TISSUE = 0.6


def _over_neighbours(profile: np.ndarray) -> np.ndarray:
    """A profile (..., slices) over the median of the seven slices around each."""
    around = ndimage.median_filter(profile, size=(7,), axes=(profile.ndim - 1,), mode="nearest")
    return profile / np.maximum(around, 1e-20)


def _find_lost(means: np.ndarray) -> np.ndarray:
    """Which of the slice means (volumes, slices) of one shell are unlike the others."""
    # A volume's own level is a matter of gain.
    levels = np.quantile(means, 0.75, axis=1, keepdims=True)
    profiles = means / np.maximum(levels, 1e-20)
    # Of two the brighter is right, since loss is far commoner than a spike.
    usual = np.quantile(profiles, 0.5, axis=0, method="higher")
    relative = profiles / np.maximum(usual, 1e-20)
    spiked = (relative > _SPIKE) & (_over_neighbours(relative) > _SPIKE)
    return dips(relative, _DIP) | (relative < _EMPTY) | spiked


def _has_dark_slice(weighted: np.ndarray, brain: np.ndarray, axis: int, slices: np.ndarray) -> bool:
    """Whether one of some slices is dark in the sum of the weighted volumes, so that no volume can mend another.

    A slice of much fluid, as between the hemispheres, is dark on average, but its brightest tissue is not.
    """
    levels = [np.quantile(weighted.take(index, axis)[brain.take(index, axis)], 0.9) for index in slices]
    return bool((_over_neighbours(np.array(levels)) < _DARK_TISSUE).any())


def mend_lost_slices(series: np.ndarray, gradients: Gradients, brain: np.ndarray) -> QC:
    """Replace, in place, each lost slice by the median of the same slice in the sound volumes of its shell.

    Args:
        series: (volumes, x, y, z), with at least one b = 0 volume.
        gradients: Those volumes' gradients.
        brain: A mask (x, y, z).

    Returns:
        The count as ``mended_slices``, and a fault if there were too many, or too few sound ones to mend from.
    """
    groups = [group for group in (gradients.b0s(), *gradients.shells()) if len(group) > 1]
    weighted = np.tensordot((gradients.bvalues > 0).astype(np.float32), series, 1)
    count = 0
    share = 0.0
    faults = set()
    for axis in range(3):
        slices, means = slice_means(series, brain, axis)
        stack = np.moveaxis(series, axis + 1, 1)
        for group in groups:
            lost = _find_lost(means[group])
            for volume, position in np.argwhere(lost & ~lost.all(axis=0)):
                sound = group[~lost[:, position]]
                stack[group[volume], slices[position]] = np.median(stack[sound, slices[position]], axis=0)
            count += int(lost.sum())
            share += lost.sum() / means.size
        if gradients.shells() and _has_dark_slice(weighted, brain, axis, slices):
            faults.add("has a slice that lost its signal in most of the weighted volumes")
    if share > MOST_LOST_SLICES:
        faults.add(f"{share:.0%} of the slices lost their signal")
    return QC({"mended_slices": count}, tuple(sorted(faults)))
