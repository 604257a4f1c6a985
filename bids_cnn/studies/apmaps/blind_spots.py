"""Whether a model of two regions together misses one of them alone."""

import numpy as np

from bids_cnn.studies.apmaps.inference import ALPHA, Cases, paired_difference

BLIND_GAP = 0.1
"""How far below a region's own model a pair's model must fall, in accuracy, for that to be a blind spot."""


def blind_spot(own: np.ndarray, paired: np.ndarray, cases: Cases, comparisons: int) -> bool | None:
    """Judge one region of a pair, by two one-sided tests at 5%.

    Args:
        own: (cases,), the accuracies of the region's own model.
        paired: (cases,), those of the pair's model on the same change.
        cases: Whose they are.
        comparisons: How many regions of this learner are judged. One blind spot among them is a finding, so that test
            has Bonferroni's correction. To say that there is none, each must pass, which needs no correction.

    Returns:
        True if the pair's model is shown to be worse, and falls short by more than 0.1; False if it is shown to fall
        short by less than that; and None if the people are too few to tell.
    """
    corrected = paired_difference(own, paired, cases, 2 * ALPHA / comparisons)
    if corrected.value > BLIND_GAP and corrected.low > 0:
        return True
    if paired_difference(own, paired, cases, 2 * ALPHA).high < BLIND_GAP:
        return False
    return None
