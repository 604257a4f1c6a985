"""Repeated, stratified cross-validation, and leaving out a site."""

from collections import Counter
from dataclasses import replace

import numpy as np

from bids_cnn.cohort.splits import Split, k_fold, leaving_out
from bids_cnn.errors import DataError
from bids_cnn.studies.predict.target import Labelled, Target

_LEAST_TO_LEARN_FROM = 10
_LEAST_AT_A_SITE = 5


def strata_of(values: np.ndarray, target: Target, folds: int) -> np.ndarray:
    """What some folds are balanced in (people,): the classes, or for a number runs of as many neighbours as folds.

    A fold that tests higher numbers has learnt from lower ones, which would draw the correlation below 0.
    """
    if target.classes:
        return values
    return np.searchsorted(np.sort(values), values) // folds


def _can_learn(people: Labelled, target: Target) -> bool:
    if len(people) < _LEAST_TO_LEARN_FROM:
        return False
    if not target.classes:
        return len(set(people.families)) >= 2
    return all(len(set(people.families[people.values == index])) >= 2 for index in range(len(target.classes)))


def repeated_folds(people: Labelled, target: Target, count: int, repeats: int, seed: int) -> Split:
    """Split people for cross-validation, without dividing a family.

    Args:
        people: Those whose value is NaN are in no fold.
        target: The folds are balanced in it.
        count: The number of folds.
        repeats: How many times everyone is tested.
        seed: For the splits.

    Returns:
        The split.
    """
    strata = strata_of(people.values, target, count)
    split = k_fold(people.labelled, people.families, count, np.random.default_rng(seed), strata, repeats)
    if not all(_can_learn(people.of(fold.train), target) for fold in split.folds):
        raise DataError(
            f"A class of {target.name} lies in too few families to be in every fold; use fewer --folds, or leave it out"
        )
    return split


def site_folds(people: Labelled, target: Target, sites: np.ndarray) -> Split:
    """Leave out each site that has enough people, and without which the target can still be learnt.

    Args:
        people: Those whose value is NaN are in no fold.
        target: What is learnt.
        sites: (people,), a label for each one's site.

    Returns:
        A split with a fold for each such site. Its people's relatives elsewhere are not learnt from.
    """
    labelled = people.labelled
    counts = Counter(sites[labelled])
    tests = [labelled[sites[labelled] == site] for site, count in counts.items() if count >= _LEAST_AT_A_SITE]
    split = leaving_out(tests, labelled, people.families)
    return replace(split, folds=[fold for fold in split.folds if _can_learn(people.of(fold.train), target)])
