"""Sides that have nothing to grade, or that are unlike those which a model learnt from."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bids_cnn.cohort.cohort import Cohort
from bids_cnn.studies.criteria.inputs import is_segmented, missing_sides, per_side, read_measures

_MOST_DEVIATIONS = 4.5


def usual_range(cohort: Cohort, rows: np.ndarray) -> list[list[float]]:
    """Describe the sides that a model learns from.

    Args:
        cohort: The people.
        rows: The indices of the learning set.

    Returns:
        The mean of each number in their sides' summaries, and its standard deviation.
    """
    summaries = per_side(cohort, "summary")[rows]
    table = pd.DataFrame(summaries[~missing_sides(cohort)[rows]])
    return [table.mean().tolist(), table.std().tolist()]


def flags_of(cohort: Cohort, usual: Sequence[Sequence[float]] | None) -> np.ndarray:
    """Say why a side has no grade, or should be looked at.

    Args:
        cohort: The people.
        usual: As ``usual_range`` gives it. A model of format 1 has none.

    Returns:
        An array (people, sides) of reasons, with None where there is none.
    """
    missing = missing_sides(cohort)
    flags = np.full(missing.shape, None)
    if usual:
        means, deviations = np.array(usual)
        offsets = np.abs(per_side(cohort, "summary")[..., : len(means)] - means)
        flags[(offsets > _MOST_DEVIATIONS * deviations + 1e-9).any(axis=2)] = "is unlike the training data"
    for row, side in np.argwhere(missing):
        scan = cohort.scans[row]
        if is_segmented(scan):
            flags[row, side] = read_measures(scan)["flag"][side]
        else:
            flags[row, side] = "has too little grey matter for a hippocampus"
    return flags
