"""How good the predictions are. Every learner is measured with the same weights, so that differences are paired."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd

from bids_cnn.cohort.cohort import Cohort
from bids_cnn.stats.agreement import correlation, mean_error
from bids_cnn.stats.intervals import Measure, mean_of
from bids_cnn.stats.roc import measure_auc
from bids_cnn.studies.predict.target import Target

Measures = dict[str, Measure]
"""By the metric's name."""

_COMPARED = ("auc", "auc_any_patient", "mae")


def calls(predicted: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Call each person the class whose probability most exceeds its share, so that a small class is not overlooked.

    Args:
        predicted: (people, classes), the probabilities.
        priors: (classes,), the shares of the training cohort.

    Returns:
        The index of each person's class.
    """
    return (predicted / priors).argmax(axis=1)


def _mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    total = weights.sum(axis=1)
    return weights @ values / np.where(total > 0, total, np.nan)


def _share(hits: np.ndarray, among: np.ndarray, weights: np.ndarray) -> Measure:
    return Measure(_mean(hits[among], weights[:, among]), "share", max(among.sum(), 1))


def _measure_number(values: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> Measures:
    centred = values - values.mean()
    variance = _mean(centred**2, weights) - _mean(centred, weights) ** 2
    unexplained = _mean((values - predicted) ** 2, weights) / np.where(variance > 1e-12 * variance[0], variance, np.nan)
    return {
        "mae": Measure(mean_error(values, predicted, weights), "error"),
        "r": Measure(correlation(values, predicted, weights), "correlation"),
        "r2": Measure(1 - unexplained, "explained"),
    }


def _brier(values: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> Measure:
    """A few people may show no confident mistake, so the variance is at least what the probabilities imply."""
    people, classes = predicted.shape
    possible = ((predicted[:, None] - np.eye(classes)) ** 2).sum(axis=2) / 2
    scores = _mean(possible[np.arange(people), values.astype(int)], weights)
    expected = (predicted * possible).sum() / people
    variance = (predicted * (possible - expected) ** 2).sum() / people**2
    return Measure(scores, "share", expected * (1 - expected) / max(variance, 1e-12) + 1)


def _measure_classes(
    target: Target, values: np.ndarray, predicted: np.ndarray, priors: np.ndarray, weights: np.ndarray
) -> Measures:
    called = calls(predicted, priors)
    by_class = {}
    for index, name in enumerate(target.classes):
        members = values == index
        if members.any():  # New people may lack a class.
            by_class[name] = {
                "auc": measure_auc(predicted[:, index], members, weights),
                "sensitivity": _share(called == index, members, weights),
                "specificity": _share(called != index, ~members, weights),
            }
    means = {metric: mean_of([own[metric] for own in by_class.values()]) for metric in next(iter(by_class.values()))}

    if len(target.classes) == 2:
        found = by_class[target.classes[1]]
    else:
        found = dict(means)
        for name, own in by_class.items():
            found |= {f"{metric}_{name}": one for metric, one in own.items()}
        if target.has_controls and target.classes[0] in by_class:
            found["auc_any_patient"] = by_class[target.classes[0]]["auc"]
    found["balanced_accuracy"] = means["sensitivity"]
    found["brier"] = _brier(values, predicted, weights)
    return found


def measure(
    target: Target, values: np.ndarray, predicted: np.ndarray, priors: np.ndarray, weights: np.ndarray
) -> Measures:
    """Measure one learner's predictions.

    Args:
        target: What was predicted.
        values: (people,), the truth, with at least two different values.
        predicted: (people, outputs).
        priors: As for ``calls``.
        weights: (samples, people), from ``jackknife``.

    Returns:
        Each metric. The first is the headline.
    """
    if target.classes:
        return _measure_classes(target, values, predicted, priors, weights)
    return _measure_number(values, predicted[:, 0], weights)


def measure_left_out_sites(
    target: Target, values: np.ndarray, predicted: np.ndarray, sites: np.ndarray, weights: np.ndarray
) -> Measures:
    """Measure the headline on sites that were left out. An AUC compares only people of the same site.

    Args:
        target: What was predicted.
        values: (people,), the truth.
        predicted: (people, outputs), with NaN for those whose site was not left out.
        sites: (people,), their names.
        weights: (samples, people), from ``jackknife``.

    Returns:
        The one metric; none if no such site has two classes.
    """
    known = np.isfinite(predicted[:, 0])
    if not target.classes:
        return {"mae_left_out_site": _measure_number(values[known], predicted[known, 0], weights[:, known])["mae"]}
    areas = []
    for index in range(len(target.classes))[target.outputs]:
        members = values == index
        mixed = known & np.isin(sites, sites[members]) & np.isin(sites, sites[~members])
        if mixed.any():
            areas.append(measure_auc(predicted[mixed, index], members[mixed], weights[:, mixed], sites[mixed]))
    if not areas:
        return {}
    return {"auc_left_out_site": mean_of(areas)}


def metric_table(measured: Mapping[str, Measures], inflation: float) -> pd.DataFrame:
    """The rows of ``metrics.tsv``, from each learner's measures. ``inflation`` is as for ``Measure.summary``."""
    rows = []
    for model, own in measured.items():
        for metric, one in own.items():
            rows.append({"model": model, "metric": metric, **one.summary(inflation)})
    return pd.DataFrame(rows)


def difference_table(measured: Mapping[str, Measures], inflation: float) -> pd.DataFrame:
    """The rows of ``differences.tsv``: the paired difference in the AUC or the error, between each two learners."""
    rows = []
    for first, second in combinations(measured, 2):
        for metric in _COMPARED:
            if metric in measured[first] and metric in measured[second]:
                difference = Measure(measured[first][metric].values - measured[second][metric].values)
                rows.append({"model": first, "other_model": second, "metric": metric, **difference.summary(inflation)})
    return pd.DataFrame(rows)


def prediction_table(
    target: Target, cohort: Cohort, model: str, predicted: np.ndarray, priors: np.ndarray
) -> pd.DataFrame:
    """One learner's rows of ``predictions.tsv``.

    Args:
        target: What was predicted.
        cohort: The people.
        model: The learner's name.
        predicted: (rows of the cohort, outputs), with NaN for those who get no prediction.
        priors: As for ``calls``.

    Returns:
        A row for each of the cohort's.
    """
    table = cohort.rows().assign(family=cohort.families + 1, model=model)
    if not target.classes:
        return table.assign(prediction=predicted[:, 0])
    called = pd.Series(np.array(target.classes, object)[calls(predicted, priors)])
    probabilities = pd.DataFrame(predicted, columns=[f"p_{name}" for name in target.classes])
    return table.assign(prediction=called.mask(np.isnan(predicted[:, 0]))).join(probabilities)
