"""Prevalence from ratings of some people and predictions for all (prediction-powered inference; Angelopoulos 2023).

The interval is a score interval: it has every prevalence from which the estimate is within chance, by the variance that
this prevalence would give. Where everyone is rated, or the model predicts nothing, that is Wilson's interval.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy
from scipy import special

LEAST_RATED = 3
"""The fewest people, rated at random, from whom a model's error is estimated."""
_Z = 1.959964
_LARGEST_Z = 30.0
_FEW_CASES = 3
_MOST_UNRATED = 0.2
"""Without a random sample, an interval has to allow for any verdict in each unrated person. Past this share of them,
it says too little to be given."""


@dataclass(frozen=True)
class Prevalence:
    """An estimated share of people, with what its interval rests on."""

    share: float
    people: int
    sampled: int
    """How many were rated at random."""
    influence: np.ndarray
    """(families,): each family's part in the error of the estimate."""
    design_effect: float = 1.0
    """The factor by which the likeness of relatives raises its variance."""
    error_weight: float = 0.0
    """What the variance of the model's error is multiplied by in that of the estimate."""
    error_variance: float = 0.0
    prediction_variance: float = 0.0
    bounds: tuple[float, float] | None = None
    """The shares if no unrated person had the trait, and if all had. They replace the model where they say more."""
    has_interval: bool = True

    def interval(self, z: float = _Z) -> tuple[float, float]:
        """The lower and upper limit at ``z`` standard errors; by default, the 95% interval."""
        if not self.has_interval:
            return math.nan, math.nan
        lowest, highest = self.bounds or (self.share, self.share)
        return lowest - self._reach(lowest, z), highest + self._reach(1 - highest, z)

    def _reach(self, room: float, z: float) -> float:
        """How far the interval reaches towards 0 or 1, when that end is ``room`` away.

        For the truth to lie a step further that way, so many of the people must be otherwise than the sample shows,
        whatever the model says of them. The variance is then a quadratic in the step.
        """
        if room < 1e-12:
            return 0.0
        sampling = self.design_effect / self.people
        correcting = self.design_effect * self.error_weight
        variance = sampling * room * (1 - room) + correcting * self.error_variance
        slope = sampling * (2 * room - 1) + correcting * (
            room + (self.prediction_variance - self.error_variance) / room
        )
        square = 1 + z**2 * (sampling + correcting)
        half = z**2 * slope / 2
        step = (half + math.sqrt(half**2 + square * z**2 * variance)) / square

        # With very few cases a score interval stops short, so it is drawn out to Poisson's limit (Brown et al. 2001).
        if variance > 1e-12 and room < 1:
            effective_people = room * (1 - room) / variance
            cases = room * effective_people
            if 0 < cases <= _FEW_CASES + 1e-6:
                step = max(step, room - special.gammaincinv(cases, math.erfc(z / math.sqrt(2))) / effective_people)
        return min(float(step), room)


def _sum_by_family(parts: np.ndarray, families: np.ndarray, counted: np.ndarray) -> tuple[np.ndarray, float]:
    """Each family's total of its members' parts in an error, and the design effect that this shows."""
    totals = np.bincount(families, parts)
    people = np.count_nonzero(counted)
    sizes = np.bincount(families[counted])
    if sizes.max() == 1:
        return totals, 1.0
    largest = float(sizes @ sizes / people)  # As if relatives were always alike.
    if sizes.max() == people:
        return totals, largest
    seen = max(totals @ totals / (parts @ parts + 1e-30), 1.0)
    # Few families show it poorly, which Korn and Graubard (1998) allow for by the ratio of two t quantiles.
    doubt = (special.stdtrit(np.count_nonzero(sizes) - 1, 0.975) / special.stdtrit(people - 1, 0.975)) ** 2
    return totals, min(float(seen * doubt), largest)


def _count(known: np.ndarray, expected: np.ndarray, families: np.ndarray, sampled: int) -> Prevalence:
    """The share from ratings, where predictions only fill in for the unrated and the interval does not trust them."""
    counted = np.isfinite(expected)
    people = int(counted.sum())
    share = float(expected[counted].sum() / people)
    cases = float(known[np.isfinite(known)].sum())
    unrated = people - int(np.isfinite(known).sum())
    influence, design_effect = _sum_by_family(np.where(counted, expected - share, 0) / people, families, counted)
    bounds = (cases / people, (cases + unrated) / people)
    return Prevalence(
        share, people, sampled, influence, design_effect, bounds=bounds, has_interval=unrated <= _MOST_UNRATED * people
    )


def _sample_weights(sample: np.ndarray, others: np.ndarray, strata: np.ndarray) -> np.ndarray | None:
    """For how many of the others each sampled person stands: those of their own stratum.

    A stratum with nobody in the sample is shared out, if it is small enough for that to be chance. Otherwise nobody
    stands for it, and there are no weights.
    """
    sampled = np.bincount(strata, sample)
    unsampled = np.bincount(strata, others)
    expected_in_empty = unsampled[sampled == 0].sum() * sampled.sum() / (sampled.sum() + unsampled.sum())
    weights = unsampled[strata[sample]] / sampled[strata[sample]]
    if expected_in_empty >= LEAST_RATED or not weights.any():
        return None
    return weights * unsampled.sum() / weights.sum()


def _correct(
    ratings: np.ndarray,
    probabilities: np.ndarray,
    sample: np.ndarray,
    weights: np.ndarray,
    families: np.ndarray,
    count: Prevalence,
) -> Prevalence:
    """The share from the probabilities, corrected by their weighted mean error in the ``sample``."""
    assert count.bounds is not None
    errors = ratings[sample] - probabilities[sample]
    bias = weights @ errors / weights.sum()
    predicted = np.isfinite(probabilities)
    others = predicted & ~sample
    values = np.where(others, probabilities + bias, ratings)
    counted = np.isfinite(values)
    share = values[counted].mean()
    parts = np.where(counted, values - share, 0)
    parts[sample] += weights * (errors - bias)
    influence, design_effect = _sum_by_family(parts / count.people, families, counted)
    return Prevalence(
        share=min(max(float(share), count.bounds[0]), count.bounds[1]),
        people=count.people,
        sampled=count.sampled,
        influence=influence,
        design_effect=design_effect,
        error_weight=float((weights @ weights + weights.sum()) / count.people**2),
        error_variance=float(weights**2 @ (errors - bias) ** 2 / (weights @ weights)),
        prediction_variance=float(probabilities[predicted].var()),
    )


def estimate_prevalence(
    ratings: np.ndarray,
    probabilities: np.ndarray,
    at_random: np.ndarray,
    families: np.ndarray,
    strata: np.ndarray | None = None,
) -> Prevalence | None:
    """Estimate the share with a trait, in the population that some people come from.

    The model's error is taken only from these people, since it may be another in anyone else. Those who were not rated
    at random would bias it, so they only bound the estimate.

    Args:
        ratings: (people,), 1 with the trait, 0 without it, and NaN if not rated.
        probabilities: (people,), by a model that did not learn from that person. Whoever has neither is not counted.
        at_random: (people,), false for those who were rated because of how they looked to a rater or a model.
        families: (people,), a number from 0 that relatives share.
        strata: (people,), a number from 0 for each group in which the model may err otherwise, and of which another
            share may have been rated.

    Returns:
        The estimate, or None if nobody is counted.

    >>> ratings = np.arange(50) < 5
    >>> found = estimate_prevalence(ratings * 1.0, np.full(50, np.nan), np.ones(50, bool), np.arange(50))
    >>> found.share, [round(limit, 3) for limit in found.interval()]
    (0.1, [0.043, 0.214])
    """
    rated = np.isfinite(ratings)
    predicted = np.isfinite(probabilities)
    if not (rated | predicted).any():
        return None
    count = _count(ratings, np.where(rated, ratings, probabilities), families, int((rated & at_random).sum()))
    sample = rated & at_random & predicted
    if not (predicted & ~rated).any() or sample.sum() < LEAST_RATED:
        return count
    if strata is None:
        strata = np.zeros(len(ratings), int)
    weights = _sample_weights(sample, predicted & ~sample, strata)
    if weights is None:
        return count
    corrected = _correct(ratings, probabilities, sample, weights, families, count)
    if count.has_interval and np.ptp(count.interval()) < np.ptp(corrected.interval()):
        return count
    return corrected


class Difference(NamedTuple):
    """One prevalence less another, with its 95% interval and two-sided p-value."""

    difference: float
    ci_low: float
    ci_high: float
    p_value: float


def _heaviest(estimate: Prevalence) -> float:
    """The most that one person, or family, counts for in an estimate."""
    return max(1 / estimate.people, float(np.abs(estimate.influence).max()))


def _correlation(first: Prevalence, second: Prevalence) -> float:
    """Of two estimates' errors. As Newcombe does, half a person is taken off what they have in common."""
    covariance = float(first.influence @ second.influence)
    if covariance > 0:
        covariance = max(covariance - 0.5 * _heaviest(first) * _heaviest(second), 0)
    spread = math.sqrt(first.influence @ first.influence * (second.influence @ second.influence))
    return covariance / (spread + 1e-30)


def _reach_below(first: Prevalence, second: Prevalence, correlation: float, z: float) -> float:
    """How far below the difference its interval reaches."""
    down = first.share - first.interval(z)[0]
    up = second.interval(z)[1] - second.share
    return math.sqrt(max(down**2 + up**2 - 2 * correlation * down * up, 0))


def _p_value(higher: Prevalence, lower: Prevalence, correlation: float) -> float:
    """The level at which the interval of the difference just reaches 0."""

    def excess(z: float) -> float:
        return _reach_below(higher, lower, correlation, z) - (higher.share - lower.share)

    if excess(0) >= 0:
        return 1.0
    z = _LARGEST_Z
    if excess(z) > 0:
        z = scipy.optimize.brentq(excess, 0, _LARGEST_Z, xtol=1e-5)
    return math.erfc(z / math.sqrt(2))


def compare_prevalences(first: Prevalence, second: Prevalence) -> Difference:
    """Compare two groups, or two sides of the same people, by Newcombe's (1998) combination of score intervals.

    Args:
        first: An estimate.
        second: The one to subtract, from arrays with the same ``families``.

    Returns:
        The difference. It has no interval or p-value if either estimate has no interval.
    """
    difference = first.share - second.share
    if not (first.has_interval and second.has_interval):
        return Difference(difference, math.nan, math.nan, math.nan)
    correlation = _correlation(first, second)
    low = difference - _reach_below(first, second, correlation, _Z)
    high = difference + _reach_below(second, first, correlation, _Z)
    if difference < 0:
        return Difference(difference, low, high, _p_value(second, first, correlation))
    return Difference(difference, low, high, _p_value(first, second, correlation))
