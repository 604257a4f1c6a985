"""Agreement between a rater and a model.

Each measure takes weights (samples, people), so that all bootstrap samples are computed at once. It is NaN where
it is undefined, as when rater and model give everyone the same grade.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np


def nearest_grade(values: np.ndarray, grades: Sequence[float]) -> np.ndarray:
    """Round to a scale. Values beyond it go to its ends.

    Args:
        values: (people,).
        grades: The scale's grades, rising.

    Returns:
        The index of each one's nearest grade, (people,).

    >>> nearest_grade(np.array([-1, 0.3, 0.8, 7]), (0, 0.5, 1)).tolist()
    [0, 1, 2, 2]
    """
    return np.abs(values[:, None] - np.array(grades)).argmin(axis=1)


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 1e-12, denominator, np.nan)


class _Moments(NamedTuple):
    """Of a rating and a prediction, in each sample."""

    people: np.ndarray
    offset: np.ndarray
    """The difference of their means."""
    rated_variance: np.ndarray
    predicted_variance: np.ndarray
    covariance: np.ndarray
    """Like the variances, it is divided by the number of people, and not by one less."""


def _moments(rated: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> _Moments:
    x = rated - rated.mean()
    y = predicted - rated.mean()
    sums = np.stack([np.ones(len(x)), x, y, x * x, y * y, x * y]) @ weights.T
    mean_x, mean_y, mean_xx, mean_yy, mean_xy = _ratio(sums[1:], sums[0])
    return _Moments(sums[0], mean_x - mean_y, mean_xx - mean_x**2, mean_yy - mean_y**2, mean_xy - mean_x * mean_y)


def kappa(
    rated: np.ndarray, predicted: np.ndarray, weights: np.ndarray, grades: Sequence[float], *, quadratic: bool
) -> np.ndarray:
    """Cohen's kappa, after rounding both to the scale's grades.

    Args:
        rated: (people,).
        predicted: (people,).
        weights: (samples, people).
        grades: The scale's grades, rising.
        quadratic: Whether a disagreement counts by the square of its number of steps, or always as one.

    Returns:
        An array (samples,).
    """
    first = nearest_grade(rated, grades)
    second = nearest_grade(predicted, grades)
    if quadratic:  # It then equals Lin's concordance of the grades' ranks (King and Chinchilli 2001).
        found = _moments(first, second, weights)
        return _ratio(2 * found.covariance, found.rated_variance + found.predicted_variance + found.offset**2)
    indicators = np.eye(len(grades))
    first_counts = indicators[first].T @ weights.T
    second_counts = indicators[second].T @ weights.T
    total = first_counts.sum(axis=0)
    differing_by_chance = total**2 - (first_counts * second_counts).sum(axis=0)
    return 1 - _ratio(total * (weights @ (first != second)), differing_by_chance)


def icc(rated: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """ICC(2,1): two-way random effects, absolute agreement, single rater.

    Args:
        rated: (people,).
        predicted: (people,).
        weights: (samples, people).

    Returns:
        An array (samples,).
    """
    found = _moments(rated, predicted, weights)
    unbiased = _ratio(found.people, found.people - 1)
    variances = unbiased * (found.rated_variance + found.predicted_variance)
    covariance = unbiased * found.covariance
    between_raters = found.offset**2 - _ratio(variances - 2 * covariance, found.people)
    return _ratio(2 * covariance, variances + between_raters)


def correlation(rated: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Pearson's correlation.

    Args:
        rated: (people,).
        predicted: (people,).
        weights: (samples, people).

    Returns:
        An array (samples,).
    """
    found = _moments(rated, predicted, weights)
    product = np.maximum(found.rated_variance * found.predicted_variance, 0)
    return _ratio(found.covariance, np.sqrt(product))


def mean_error(rated: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean absolute error.

    Args:
        rated: (people,).
        predicted: (people,).
        weights: (samples, people).

    Returns:
        An array (samples,), in the ratings' unit.
    """
    return _ratio(weights @ np.abs(rated - predicted), weights.sum(axis=1))


def best_cuts(sums: np.ndarray, verdicts: np.ndarray, grades: Sequence[float]) -> tuple[float, ...]:
    """Find the cuts on a sum that give the verdicts with the highest balanced accuracy.

    Args:
        sums: (people,).
        verdicts: (people,), each one of the grades.
        grades: The verdict's grades, rising.

    Returns:
        A cut between each two grades.

    >>> best_cuts(np.array([0, 1, 2, 3, 4, 5.0]), np.array([0, 0, 0.5, 0.5, 1, 1]), (0, 0.5, 1))
    (1.5, 3.5)
    """
    values = np.unique(sums)
    places = np.concatenate([[values[0] - 1], (values[1:] + values[:-1]) / 2, [values[-1] + 1]])
    shares_below = []
    for grade in grades:
        own = np.sort(sums[verdicts == grade])
        shares_below.append(np.searchsorted(own, places) / max(len(own), 1))

    # The recalls add up to a term for each cut, and the cuts must rise: a dynamic programme.
    totals = [shares_below[0] - shares_below[1]]
    for lower, upper in pairwise(shares_below[1:]):
        totals.append(np.maximum.accumulate(totals[-1]) + lower - upper)
    cuts = []
    limit = len(places)
    for total in reversed(totals):
        limit = int(total[:limit].argmax()) + 1
        cuts.append(float(places[limit - 1]))
    return tuple(reversed(cuts))
