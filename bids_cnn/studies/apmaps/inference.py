"""Intervals and tests for accuracies that were measured over folds.

An accuracy varies with the people who are tested, and with the training of each fold. The folds share most of their
training people, so they are not independent, and a test that takes them to be errs too often (Nadeau and Bengio 2003).
Every interval and test here rests on one variance that has both parts.

A *case* is one person in one fold. Its accuracy is 0, 0.5 or 1, over the person's map and its altered twin.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

ALPHA = 0.05
MAPS_PER_CASE = 2


class Variance(NamedTuple):
    """The covariance (conditions, conditions) of some mean accuracies, and its degrees of freedom."""

    matrix: np.ndarray
    freedom: float


class Difference(NamedTuple):
    """A mean difference in accuracy, with its interval and its two-sided p-value."""

    value: float
    low: float
    high: float
    p_value: float


def _membership(labels: np.ndarray) -> sparse.csr_array:
    """(groups, cases): 1 where a case has the group's label."""
    groups = np.unique(labels, return_inverse=True)[1]
    return sparse.csr_array((np.ones(len(labels)), (groups, np.arange(len(labels)))))


@dataclass(frozen=True)
class Cases:
    """Who was tested, and in which fold.

    Attributes:
        folds: (cases,), a label for each fold.
        families: (cases,), a label for each family.
    """

    folds: np.ndarray
    families: np.ndarray

    @cached_property
    def _by_fold(self) -> sparse.csr_array:
        return _membership(self.folds)

    @cached_property
    def _by_family(self) -> sparse.csr_array:
        return _membership(self.families)

    @property
    def family_count(self) -> int:
        return int(self._by_family.shape[0])

    @cached_property
    def maps(self) -> float:
        """How many different maps were judged. Every fold tests a held-out set, whose maps count once."""
        meetings = np.unique(np.column_stack([self.folds, self.families]), axis=0)
        folds_per_family = len(meetings) / self.family_count
        return MAPS_PER_CASE * len(self.folds) / folds_per_family

    def variance(self, accuracies: np.ndarray) -> Variance:
        """How much the mean accuracies would vary between studies like this one.

        Args:
            accuracies: (conditions, cases), or differences between accuracies.

        Returns:
            The variance over families plus that over folds, with Satterthwaite's degrees of freedom.
        """
        residuals = (accuracies - accuracies.mean(axis=1, keepdims=True)).T
        family_freedom = max(self.family_count - 1, 1)
        family_sums = self._by_family @ residuals / len(residuals)
        over_families = family_sums.T @ family_sums * self.family_count / family_freedom

        fold_count = self._by_fold.shape[0]
        if fold_count == 1:
            # One fit cannot show how much training varies, so that is taken to equal the variance over people.
            return Variance(2 * over_families, family_freedom)
        fold_means = self._by_fold @ residuals / np.diff(self._by_fold.indptr)[:, None]
        over_folds = fold_means.T @ fold_means / (fold_count * (fold_count - 1))

        parts = np.array([np.trace(over_families), np.trace(over_folds)]) + 1e-12
        freedom = parts.sum() ** 2 / np.sum(parts**2 / [family_freedom, fold_count - 1])
        return Variance(over_families + over_folds, float(freedom))

    def effective_maps(self, accuracies: np.ndarray) -> np.ndarray:
        """How many independent maps would give accuracies as precise (Korn and Graubard 1998).

        Args:
            accuracies: (conditions, cases).

        Returns:
            (conditions,), at most the number of maps that were judged. Where all cases agree, each person counts once.
        """
        means = accuracies.mean(axis=1)
        variance = self.variance(accuracies)
        observed = np.diag(variance.matrix)
        varies = observed > 1e-12
        widening = special.stdtrit(variance.freedom, 1 - ALPHA / 2) / special.ndtri(1 - ALPHA / 2)

        effective = np.full(len(means), self.maps / MAPS_PER_CASE)
        effective[varies] = (means * (1 - means))[varies] / observed[varies] / widening**2
        return np.minimum(effective, self.maps)


def accuracy_interval(accuracies: np.ndarray, cases: Cases) -> tuple[float, float]:
    """Wilson's 95% interval of a mean accuracy, for the effective number of maps.

    Args:
        accuracies: (cases,).
        cases: Whose they are.

    Returns:
        The lower and the upper limit.
    """
    mean = accuracies.mean()
    shrinkage = special.ndtri(1 - ALPHA / 2) ** 2 / cases.effective_maps(accuracies[None]).item()
    centre = (mean + shrinkage / 2) / (1 + shrinkage)
    half_width = np.sqrt(shrinkage * mean * (1 - mean) + shrinkage**2 / 4) / (1 + shrinkage)
    return float(centre - half_width), float(centre + half_width)


def paired_difference(first: np.ndarray, second: np.ndarray, cases: Cases, alpha: float = ALPHA) -> Difference:
    """The corrected paired t-test of two conditions, with its interval.

    Args:
        first: (cases,), the accuracies in one condition.
        second: (cases,), those in the other.
        cases: Whose they are.
        alpha: The interval misses the truth this often.

    Returns:
        ``first`` less ``second``; with NaN for the rest if only one family was tested.
    """
    differences = first - second
    mean = float(differences.mean())
    if cases.family_count < 2:
        return Difference(mean, np.nan, np.nan, np.nan)
    variance = cases.variance(differences[None])
    # As if one more map were judged differently, since a few people who all agree do not show that everyone would.
    error = np.sqrt(variance.matrix.item() + 1 / cases.maps**2)
    half_width = special.stdtrit(variance.freedom, 1 - alpha / 2) * error
    p_value = 2 * special.stdtr(variance.freedom, -abs(mean) / error)
    return Difference(mean, max(mean - half_width, -1.0), min(mean + half_width, 1.0), float(p_value))


def anova(accuracies: np.ndarray, cases: Cases) -> float:
    """Whether some conditions differ: a repeated-measures ANOVA with that variance, corrected for non-sphericity.

    Args:
        accuracies: (conditions, cases).
        cases: Whose they are.

    Returns:
        The p-value; NaN if no case differs between the conditions, or only one family was tested.
    """
    contrasts = accuracies - accuracies.mean(axis=0)
    variance = cases.variance(contrasts)
    error = np.trace(variance.matrix)
    if error < 1e-12 or cases.family_count < 2:
        return np.nan
    statistic = np.sum(contrasts.mean(axis=1) ** 2) / error
    box = error**2 / np.sum(variance.matrix**2)
    # Huynh and Feldt's estimate, since Box's is far too low when there are few folds.
    freedom = ((variance.freedom + 1) * box - 2) / max(variance.freedom - box, 1e-6)
    freedom = np.clip(freedom, 1, len(accuracies) - 1)
    return float(special.fdtrc(freedom, freedom * variance.freedom, statistic))
