"""Intervals for a measure of agreement that hold with few people and rare grades.

A plain bootstrap can only repeat what it has seen. If nobody with a rare grade was predicted rightly, or nobody
wrongly, its interval says that nobody ever is. So, as Agresti and Coull add imagined cases to a proportion, each sample
here gets one imagined person, and is measured twice: with them predicted well, and with them predicted badly.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from bids_cnn.stats.agreement import nearest_grade

Measure = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From ratings (people,), predictions (people,) and weights (samples, people) to a value for each sample."""

LEAST_FAMILIES = 5
_MOST_GRADES = 7
"""A finer scale is treated as continuous."""
_POINTS = 5
_BAD_ERROR = 3.0
"""Times the model's root mean square error."""


@dataclass(frozen=True)
class Resampled:
    """A measure in each bootstrap sample."""

    well: np.ndarray
    """(samples,), with the imagined person predicted well."""
    badly: np.ndarray
    """(samples,), with them predicted badly."""
    families: int

    def interval(self) -> tuple[float, float]:
        """The limits of the measure's 95% interval."""
        return _percentiles(np.concatenate([self.well, self.badly]), self.families)

    def interval_of_difference(self, other: "Resampled") -> tuple[float, float]:
        """The limits of the 95% interval of this measure less another, which was taken in the same samples."""
        differences = np.concatenate([self.well - other.badly, self.badly - other.well])
        return _percentiles(differences, min(self.families, other.families))


def _percentiles(values: np.ndarray, families: int) -> tuple[float, float]:
    """Hesterberg's (2015) expanded percentile interval, which is as wide as Student's where that applies."""
    values = np.sort(values[np.isfinite(values)])
    if not values.size:
        return np.nan, np.nan
    tail = special.ndtr(special.stdtrit(families - 1, 0.025) * np.sqrt(families / (families - 1)))
    outside = int(tail * len(values))
    return float(values[outside]), float(values[-1 - outside])


@cache
def _imagined_weights(samples: int) -> np.ndarray:
    """Exponential, as a person's weight is in Rubin's Bayesian bootstrap."""
    return np.random.default_rng(0).exponential(size=samples)


class SmoothedBootstrap:
    """The samples of some rated people, in which any number of predictions can be measured."""

    def __init__(self, rated: np.ndarray, grades: Sequence[float], weights: np.ndarray, families: np.ndarray) -> None:
        """Add the imagined person to each sample. The rarer a grade is, the more often they have it.

        Args:
            rated: (people,), with nothing missing.
            grades: The scale's grades, or none if it is continuous.
            weights: (samples, people), from ``resamples``.
            families: (people,), a label that relatives share.
        """
        self._rated = rated
        self._families = len(np.unique(families))
        self._is_graded = 0 < len(grades) <= _MOST_GRADES
        if self._is_graded:
            self._imagined = np.array(grades, float)
        else:  # A small sample seldom reaches into a skewed rating's tail.
            self._imagined = np.linspace(rated.min() - rated.std(), rated.max() + rated.std(), _POINTS)
            if grades:
                self._imagined = self._imagined.clip(grades[0], grades[-1])
        rarity = 1 / (1 + np.bincount(nearest_grade(rated, self._imagined.tolist()), minlength=len(self._imagined)))
        samples = np.arange(len(weights))
        which = np.searchsorted(np.cumsum(rarity) / rarity.sum(), (samples + 0.5) / len(samples))
        self._weights = np.zeros((len(weights), len(rated) + len(rarity)))
        self._weights[:, : len(rated)] = weights
        self._weights[samples, len(rated) + which] = _imagined_weights(len(weights))

    def measure(self, measure: Measure, predicted: np.ndarray) -> Resampled | None:
        """Take a measure in every sample.

        Args:
            measure: Such as ``icc``.
            predicted: (people,), with nothing missing.

        Returns:
            None if there are too few families for an interval, or if everyone has one rating.
        """
        if self._families < LEAST_FAMILIES or np.ptp(self._rated) == 0:
            return None
        error = _BAD_ERROR * np.sqrt(np.mean((self._rated - predicted) ** 2))
        if self._is_graded:
            good = self._imagined
            error = max(error, np.diff(self._imagined).max())
        else:  # As far out among the predictions as among the ratings.
            good = predicted.mean() + predicted.std() * (self._imagined - self._rated.mean()) / self._rated.std()
        # A bad prediction errs towards the middle, and goes no further out than any real one.
        too_low = np.minimum(self._imagined - error, predicted.max())
        too_high = np.maximum(self._imagined + error, predicted.min())
        bad = np.where(self._imagined > self._rated.mean(), too_low, too_high)
        rated = np.concatenate([self._rated, self._imagined])
        return Resampled(
            well=measure(rated, np.concatenate([predicted, good]), self._weights),
            badly=measure(rated, np.concatenate([predicted, bad]), self._weights),
            families=self._families,
        )
