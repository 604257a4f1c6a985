"""Accuracy against the size of a change, and what to read from it.

Sizes here are positive percentages in rising order, whether the change is an increase or a decrease. Scores end in an
axis of two: a person's map, and its altered twin.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from scipy import special

from bids_cnn.studies.apmaps.inference import ALPHA, MAPS_PER_CASE, Cases

TARGET = 0.95
LEVELS = ("VL", "L", "F", "H")
_NEAR_CHANCE = 0.55
_LOW = 0.65
_FAIR = 0.85
_PLATEAU = 0.99
_LARGEST = 99.0
_WIDEST_STEP = 2.0
"""Between two sizes that differ by a larger factor, the shape of the curve is unknown."""
_FURTHEST_EXTRAPOLATION = 10


def case_accuracy(scores: np.ndarray) -> np.ndarray:
    """The share of a map and its twin that are on the right side of 0.

    Args:
        scores: (..., 2), above 0 where a map is taken to be altered.

    Returns:
        (...), each 0, 0.5 or 1.

    >>> case_accuracy(np.array([[-1, 1], [1, 2]])).tolist()
    [1.0, 0.5]
    """
    passed = scores[..., 0] <= 0
    found = scores[..., 1] > 0
    return 0.5 * passed + 0.5 * found


def _monotone(values: np.ndarray) -> np.ndarray:
    return scipy.optimize.isotonic_regression(values).x


def _first_reaching(curve: np.ndarray, level: float) -> int:
    return int(np.searchsorted(curve, level - 1e-9))


def _between(sizes: np.ndarray, curve: np.ndarray, level: float, above: int) -> float:
    step = slice(above - 1, above + 1)
    return float(np.interp(level, curve[step], sizes[step]))


def crossing(sizes: np.ndarray, accuracies: np.ndarray) -> float:
    """The size at which accuracy, made monotone, reaches 0.95.

    Args:
        sizes: (sizes,), in percent.
        accuracies: (sizes,).

    Returns:
        In percent: infinite if it never does, and the smallest size if it always does.

    >>> round(crossing(np.array([2.0, 4.0, 8.0]), np.array([0.6, 0.9, 1.0])), 6)
    6.0
    """
    curve = _monotone(accuracies)
    above = _first_reaching(curve, TARGET)
    if above == len(sizes):
        return math.inf
    if above == 0:
        return float(sizes[0])
    return _between(sizes, curve, TARGET, above)


def _lower_limit(sizes: np.ndarray, curve: np.ndarray, level: float) -> float:
    """A size at which a rising curve has not yet reached a level."""
    above = _first_reaching(curve, level)
    if above == 0:
        return 0.0
    if above == len(sizes) or sizes[above] > _WIDEST_STEP * sizes[above - 1]:
        return float(sizes[above - 1])
    return _between(sizes, curve, level, above)


def _upper_limit(sizes: np.ndarray, curve: np.ndarray, level: float) -> float:
    """A size at which a rising curve has reached a level; infinite if there is none."""
    above = _first_reaching(curve, level)
    if above == len(sizes):
        return math.inf
    if above == 0 or sizes[above] > _WIDEST_STEP * sizes[above - 1]:
        return float(sizes[above])
    return _between(sizes, curve, level, above)


def _clearance(scores: np.ndarray) -> np.ndarray:
    """(sizes,): how far the typical map lies on the right side of 0, in standard deviations of the maps nearer to 0."""
    margins = (scores * [-1, 1]).reshape(len(scores), -1)
    median = np.median(margins, axis=1)
    shortfall = np.minimum(margins - median[:, None], 0)
    deviation = np.sqrt(2 * np.mean(shortfall**2, axis=1))
    return median / (deviation + 1e-12)


def _tolerance_factor(count: float) -> float:
    """How many standard deviations of so many normal values hold 95% of all on one side, with 97.5% confidence."""
    count = max(count, 2.0)
    shift = special.ndtri(TARGET) * math.sqrt(count)
    return float(special.nctdtrit(count - 1, shift, 1 - ALPHA / 2) / math.sqrt(count))


@dataclass(frozen=True)
class Threshold:
    """The size at which accuracy reaches 0.95, with its 95% interval, in percent.

    Attributes:
        value: NaN if no size that was tried reaches it.
        low: 0 if even the smallest size may reach it.
        high: NaN if even the largest size may not.
        bracketed: False if the smallest size was already seen, so that ``value`` is only an upper bound.
    """

    value: float
    low: float
    high: float
    bracketed: bool


def _margin(maps: np.ndarray | float) -> np.ndarray:
    """How far an accuracy over so many independent maps must lie from 0.95 for a score test to reject that."""
    return special.ndtri(1 - ALPHA / 2) * np.sqrt(TARGET * (1 - TARGET) / maps)


def _least_possible(sizes: np.ndarray, scores: np.ndarray, cases: Cases) -> float:
    """The lower limit of the threshold."""
    accuracies = case_accuracy(scores)
    continuity = 1 / (2 * cases.maps)
    highest = _monotone(accuracies.mean(axis=1)) + _margin(cases.effective_maps(accuracies)) + continuity
    return _lower_limit(sizes, np.maximum.accumulate(highest), TARGET)


def _surely_seen(sizes: np.ndarray, scores: np.ndarray, cases: Cases) -> float:
    """The upper limit of the threshold. Errors are too rare here to show a design effect, so a person counts once."""
    curve = _monotone(case_accuracy(scores).mean(axis=1))
    people = cases.maps / MAPS_PER_CASE
    needed = TARGET + float(_margin(people))
    if needed <= _PLATEAU:
        return _upper_limit(sizes, curve, needed)
    on_plateau = _upper_limit(sizes, curve, _PLATEAU)
    clear = _upper_limit(sizes, np.maximum.accumulate(_clearance(scores)), _tolerance_factor(people))
    return max(on_plateau, clear)


def threshold(sizes: np.ndarray, scores: np.ndarray, cases: Cases) -> Threshold:
    """Find the threshold. Its interval holds the sizes at which a score test does not reject an accuracy of 0.95.

    With fewer than 115 people, even an accuracy of 0.99 does not reject it. The upper limit is then the size at which
    accuracy is 0.99 and the scores also clear the cut by a normal tolerance limit.

    Args:
        sizes: (sizes,), in percent.
        scores: (sizes, cases, 2), above 0 where a map is taken to be altered.
        cases: Whose they are.

    Returns:
        The threshold and its interval.
    """
    accuracies = case_accuracy(scores).mean(axis=1)
    return Threshold(
        value=_finite(crossing(sizes, accuracies)),
        low=_least_possible(sizes, scores, cases),
        high=_finite(_surely_seen(sizes, scores, cases)),
        bracketed=_first_reaching(_monotone(accuracies), TARGET) > 0,
    )


def _finite(size: float) -> float:
    if math.isinf(size):
        return math.nan
    return size


def decision_cut(scores: np.ndarray) -> np.ndarray:
    """The score that best tells twins from their originals.

    Args:
        scores: (..., people, 2), of people who are not tested.

    Returns:
        (...).
    """
    means = scores.mean(axis=-2)
    spreads = scores.std(axis=-2) + 1e-12
    # A few people's spreads are rough, so the cut moves only halfway to where those would put it.
    share = 0.25 + 0.5 * spreads[..., 0] / spreads.sum(axis=-1)
    return means[..., 0] + (means[..., 1] - means[..., 0]) * share


def separation(scores: np.ndarray) -> np.ndarray:
    """How far the twins' scores lie from the originals'. For normal scores it is the probit of the best accuracy.

    Args:
        scores: (..., people, 2).

    Returns:
        (...).
    """
    means = scores.mean(axis=-2)
    return (means[..., 1] - means[..., 0]) / (scores.std(axis=-2).sum(axis=-1) + 1e-12)


def smooth_levels(sizes: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """The sizes for very low, low, fair and high accuracy, from a few people.

    Their accuracy moves in steps, so it is judged by the separation of their scores, which does not.

    Args:
        sizes: (sizes,), in percent.
        scores: (sizes, people, 2).

    Returns:
        Each level's size, to two digits.
    """
    curve = np.maximum.accumulate(separation(scores))
    wanted = special.ndtri([_NEAR_CHANCE, _LOW, _FAIR, _PLATEAU])
    found = np.interp(wanted, [0, *curve], [0, *sizes])
    return {level: float(f"{size:.2g}") for level, size in zip(LEVELS, found, strict=True)}


def find_levels(sizes: np.ndarray, accuracies: np.ndarray) -> dict[str, float]:
    """The paper's way to the sizes for very low, low, fair and high accuracy: the nearest of those that were tried.

    Args:
        sizes: (sizes,), in percent.
        accuracies: (sizes,).

    Returns:
        Each level's size.
    """
    curve = _monotone(accuracies)
    very_low = max(int(np.searchsorted(curve, _NEAR_CHANCE + 1e-9)) - 1, 0)
    low = int(np.abs(curve - _LOW).argmin())
    fair = int(np.abs(curve - _FAIR).argmin())
    high = _first_reaching(curve, curve[-1] - 0.005)
    places = np.minimum([very_low, low, fair, high], high)
    return dict(zip(LEVELS, sizes[places].tolist(), strict=True))


def whole_percents_around_levels(sizes: np.ndarray, accuracies: np.ndarray) -> list[float]:
    """The paper's second pass: by 1% between its 3% steps, around each level.

    Args:
        sizes: (sizes,), in percent.
        accuracies: (sizes,).

    Returns:
        The further sizes to try.
    """
    near: set[float] = set()
    for size in find_levels(sizes, accuracies).values():
        near.update([size - 2, size - 1, size + 1, size + 2])
    return sorted(size for size in near - set(sizes) if 1 <= size <= _LARGEST)


@dataclass(frozen=True)
class PeopleNeeded:
    """How many people to train on, for a change to be seen.

    Attributes:
        value: By a power law; NaN if that gives none within the interval, or within ten times the people measured.
        low: The most people who are shown to be too few; 0 if no number is.
        high: The fewest who are shown to be enough; NaN if no number is.
    """

    value: float
    low: float
    high: float


def _by_power_law(people: np.ndarray, thresholds: Sequence[Threshold], change: float) -> float:
    """Only thresholds that were bracketed and reached count, since the others are mere bounds."""
    values = np.array([one.value for one in thresholds])
    measured = np.isfinite(values) & [one.bracketed for one in thresholds]
    if measured.sum() < 2:
        return math.nan
    slope, offset = np.polyfit(np.log(people[measured]), np.log(values[measured]), 1)
    if slope > -0.01:
        return math.nan
    log_needed = (math.log(change) - offset) / slope
    if log_needed >= math.log(_FURTHEST_EXTRAPOLATION * people.max()):
        return math.nan
    return math.ceil(max(math.exp(log_needed), people.min()))


def people_needed(people: np.ndarray, thresholds: Sequence[Threshold], change: float) -> PeopleNeeded:
    """How many people to train on for a threshold of ``change``, with a 95% interval from the thresholds' own.

    Args:
        people: (counts,), the numbers that were trained on, in rising order.
        thresholds: One for each count.
        change: In percent, and positive.

    Returns:
        The number and its interval.
    """
    # Each limit moves inwards until a test first fails, so that the several tests need no correction.
    measured = list(zip(people.tolist(), thresholds, strict=True))
    low = 0.0
    for count, found in measured:
        if found.low < change:
            break
        low = count
    high = math.nan
    for count, found in reversed(measured):
        if math.isnan(found.high) or found.high > change:
            break
        high = count

    value = _by_power_law(people, thresholds, change)
    if value <= low:
        value = math.nan
    return PeopleNeeded(float(np.fmin(value, high)), low, high)
