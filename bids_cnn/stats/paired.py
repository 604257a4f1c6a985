"""The paired t-test, for people who may be related."""

from typing import NamedTuple

import numpy as np
from scipy import special


class PairedTest(NamedTuple):
    """A mean difference, with its 95% interval and two-sided p-value."""

    difference: float
    ci_low: float
    ci_high: float
    p_value: float


def paired_test(differences: np.ndarray, families: np.ndarray) -> PairedTest:
    """Test whether the mean of some differences is 0.

    The error is Bell and McCaffrey's for clusters. Where nobody is related, this is Student's paired test.

    Args:
        differences: (people,), with NaN for those who lack either value.
        families: (people,), a label that relatives share.

    Returns:
        The test, which has only the difference if there are fewer than three families, or if nothing varies.
    """
    known = np.isfinite(differences)
    count = known.sum()
    if not count:
        return PairedTest(np.nan, np.nan, np.nan, np.nan)
    mean = differences[known].mean()
    _, family, sizes = np.unique(families[known], return_inverse=True, return_counts=True)
    if len(sizes) < 3 or np.ptp(differences[known]) == 0:
        return PairedTest(mean, np.nan, np.nan, np.nan)
    totals = np.bincount(family, differences[known] - mean)
    error = np.sqrt(np.sum(totals**2 / (1 - sizes / count))) / count
    freedom = count**2 / np.sum(sizes**2) - 1  # Families of unequal size count as fewer.
    reach = special.stdtrit(freedom, 0.975) * error
    return PairedTest(mean, mean - reach, mean + reach, 2 * special.stdtr(freedom, -abs(mean) / error))
