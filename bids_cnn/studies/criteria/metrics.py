"""The paper's tables: how well each model agrees with the ratings, and how the models differ."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

from bids_cnn.stats.agreement import correlation, icc, kappa, mean_error
from bids_cnn.stats.bootstrap import summarise, with_resamples
from bids_cnn.stats.smoothed_bootstrap import Measure, Resampled, SmoothedBootstrap
from bids_cnn.studies.criteria.scale import Scale

_CONTINUOUS: dict[str, Measure] = {"icc": icc, "pearson_r": correlation, "mean_absolute_error": mean_error}
_LEAST_PEOPLE = 3
_LEAST_AT_RANDOM = 10


@dataclass(frozen=True)
class Outcome:
    """A predicted column, the rating that it is judged against, and how."""

    target: str
    truth: str
    grades: tuple[float, ...]
    metrics: dict[str, Measure]
    """The first is the one that the paper's tables show."""


def _metrics_for(grades: tuple[float, ...], kind: str = "quadratic") -> dict[str, Measure]:
    if not grades:
        return _CONTINUOUS
    if kind == "quadratic":
        return {"weighted_kappa": partial(kappa, grades=grades, quadratic=True)}
    return {"kappa": partial(kappa, grades=grades, quadratic=False)}


def outcomes(scale: Scale) -> Iterator[Outcome]:
    """Everything that is predicted on a scale: the criteria, the sum by both routes, and the verdict by all three."""
    for name, criterion in scale.criteria.items():
        for column in scale.columns(name):
            yield Outcome(column, column, criterion.grades, _metrics_for(criterion.grades, criterion.kappa))
    if not scale.sum:
        return
    total = scale.sum.name
    grades = scale.sum_grades
    for route in (f"{total}_add", total):
        for ending in scale.endings:
            yield Outcome(route + ending, total + ending, grades, {"icc": icc, **_metrics_for(grades)})
    if not scale.overall:
        return
    verdict = scale.overall
    metrics = _metrics_for(verdict.grades, verdict.kappa)
    for route in ("", f"_from_{total}_add", f"_from_{total}"):
        for ending in scale.endings:
            yield Outcome(verdict.name + route + ending, verdict.name + ending, verdict.grades, metrics)


def people_to_judge_by(tested: np.ndarray, at_random: np.ndarray, unrated: np.ndarray) -> tuple[np.ndarray, bool]:
    """Choose the people on whom a model's agreement is measured.

    Those from the queue are the hardest, and those chosen by eye the clearest, so neither stand for the cohort.

    Args:
        tested: (people,), whether each has a rating and a prediction.
        at_random: (people,), false for those who were rated because of how they looked.
        unrated: (people,), whether each has only a prediction.

    Returns:
        Whether each person counts (people,), and whether together they stand for the cohort.
    """
    if not unrated.any() or at_random[tested].all():
        return tested, True
    if (tested & at_random).sum() >= _LEAST_AT_RANDOM:
        return tested & at_random, True
    return tested, False


@dataclass(frozen=True)
class _Measured:
    """One model's agreement on one outcome, by one metric."""

    model: str
    outcome: Outcome
    metric: str
    people: int
    values: np.ndarray
    """In the people themselves, and then in each plain bootstrap sample."""
    resampled: Resampled | None


def _measure(
    model: str, outcome: Outcome, pair: pd.DataFrame, weights: np.ndarray, families: np.ndarray
) -> Iterator[_Measured]:
    known = pair.notna().all(axis=1).to_numpy()
    rated, predicted = pair[known].to_numpy(float).T
    if len(rated) < _LEAST_PEOPLE:
        for metric in outcome.metrics:
            yield _Measured(model, outcome, metric, len(rated), np.full(len(weights), np.nan), None)
        return
    weights = weights[:, known]
    bootstrap = SmoothedBootstrap(rated, outcome.grades, weights[1:], families[known])
    for metric, measure in outcome.metrics.items():
        values = measure(rated, predicted, weights)
        resampled = None
        if np.isfinite(values[0]):
            resampled = bootstrap.measure(measure, predicted)
        yield _Measured(model, outcome, metric, len(rated), values, resampled)


def _figures(values: np.ndarray, interval: tuple[float, float]) -> dict[str, float]:
    """The standard error is the plain bootstrap's, as in the paper."""
    return summarise(values) | {"ci_low": interval[0], "ci_high": interval[1]}


def _are_comparable(first: _Measured, second: _Measured) -> bool:
    if first.metric != second.metric or first.outcome.truth != second.outcome.truth:
        return False
    return first.model == second.model or first.outcome.target == second.outcome.target


class Agreement:
    """Every model's agreement with some ratings, in the same bootstrap samples."""

    def __init__(
        self,
        scale: Scale,
        ratings: pd.DataFrame,
        predictions: Mapping[str, pd.DataFrame],
        families: np.ndarray,
        seed: int,
    ) -> None:
        """Measure each outcome that a model's table has.

        Args:
            scale: It says what is measured, and how.
            ratings: A row for each person, and a column for each target.
            predictions: By model, a table with the same rows.
            families: (people,), a label that relatives share.
            seed: Of the bootstrap.
        """
        weights = with_resamples(families, seed)
        self._measured: list[_Measured] = []
        for model, predicted in predictions.items():
            for outcome in outcomes(scale):
                if outcome.target in predicted:
                    pair = pd.DataFrame({"rated": ratings[outcome.truth], "predicted": predicted[outcome.target]})
                    self._measured += _measure(model, outcome, pair, weights, families)

    def metrics(self) -> pd.DataFrame:
        """A row for each model, target and metric."""
        rows = []
        for one in self._measured:
            interval = (np.nan, np.nan)
            if one.resampled:
                interval = one.resampled.interval()
            labels = {"model": one.model, "target": one.outcome.target, "metric": one.metric}
            rows.append({**labels, **_figures(one.values, interval), "n": one.people})
        return pd.DataFrame(rows)

    def differences(self) -> pd.DataFrame:
        """Paired differences between two learners on one target, and between one learner's routes to one rating."""
        rows = []
        for first, second in combinations(self._measured, 2):
            if not _are_comparable(first, second):
                continue
            interval = (np.nan, np.nan)
            if first.resampled and second.resampled:
                interval = first.resampled.interval_of_difference(second.resampled)
            labels = {
                "model": first.model,
                "target": first.outcome.target,
                "other_model": second.model,
                "other_target": second.outcome.target,
                "metric": first.metric,
            }
            rows.append({**labels, **_figures(first.values - second.values, interval)})
        return pd.DataFrame(rows)
