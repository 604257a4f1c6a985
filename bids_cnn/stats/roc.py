"""How well scores tell patients from controls."""

import numpy as np

from bids_cnn.stats.intervals import Measure, jackknife

_DRAWS = 1000


def auc(scores: np.ndarray, patient: np.ndarray, weights: np.ndarray, strata: np.ndarray | None = None) -> np.ndarray:
    """The area under the ROC curve: the share of pairs of a patient and a control in which the patient scores higher.

    Args:
        scores: (people,).
        patient: (people,), true or false.
        weights: (samples, people), how often each person counts in each sample.
        strata: (people,). If given, only pairs within a stratum count.

    Returns:
        An array (samples,), with NaN where there is no pair.
    """
    wins = (1 + np.sign(scores[patient, None] - scores[~patient])) / 2
    ill = weights[:, patient]
    well = weights[:, ~patient]
    pairs = ill.sum(axis=1) * well.sum(axis=1)
    if strata is not None:
        together = strata[patient, None] == strata[~patient]
        wins = wins * together
        pairs = ((ill @ together) * well).sum(axis=1)
    return ((ill @ wins) * well).sum(axis=1) / np.where(pairs > 0, pairs, np.nan)


def measure_auc(
    scores: np.ndarray, patient: np.ndarray, weights: np.ndarray, strata: np.ndarray | None = None
) -> Measure:
    """As ``auc`` with the weights of ``jackknife``, ready for an interval.

    Its variance is taken to be at least Hanley and McNeil's, as Newcombe (2006) modified it.
    """
    areas = auc(scores, patient, weights, strata)
    area = np.nan_to_num(areas[0], nan=0.5)
    patients = max(patient.sum(), 1)
    controls = max((~patient).sum(), 1)
    dependence = (1 - area) / (2 - area) + area / (1 + area)
    trials = patients * controls / (1 + ((patients + controls) / 2 - 1) * dependence)
    return Measure(areas, "share", trials)


def auc_interval(
    scores: np.ndarray, patient: np.ndarray, families: np.ndarray, inflation: float = 1.0
) -> dict[str, float]:
    """The area under the ROC curve, with its 95% interval.

    Args:
        scores: (people,).
        patient: (people,), true or false.
        families: (people,), a label that relatives share.
        inflation: As for ``Measure.summary``.

    Returns:
        The ``value``, ``se``, ``ci_low`` and ``ci_high``.
    """
    return measure_auc(scores, patient, jackknife(families)).summary(inflation)


def _cumulative_shares(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(draws, 1 + people): the share at or before each person, with half an unseen person at either end."""
    unseen = rng.gamma(0.5, size=(2, len(weights), 1))
    totals = np.cumsum(np.hstack([unseen[0], weights]), axis=1)
    return totals / (totals[:, -1:] + unseen[1])


def roc_band(
    scores: np.ndarray, patient: np.ndarray, families: np.ndarray, alarms: np.ndarray, inflation: float = 1.0
) -> np.ndarray:
    """A 95% interval for the sensitivity at each rate of false alarms, by the Bayesian bootstrap over families.

    Args:
        scores: (people,).
        patient: (people,), true or false.
        families: (people,), a label that relatives share.
        alarms: (points,), shares of the controls.
        inflation: As for ``Measure.summary``.

    Returns:
        An array (2, points) of the lower and the upper ends.
    """
    rng = np.random.default_rng(0)
    _, family, sizes = np.unique(families, return_inverse=True, return_counts=True)
    weights = rng.gamma(1 / inflation, size=(_DRAWS, len(sizes)))[:, family] / sizes.mean()
    falling = np.argsort(-scores, kind="stable")
    ill = falling[patient[falling]]
    well = falling[~patient[falling]]
    found = _cumulative_shares(weights[:, ill], rng)
    flagged = _cumulative_shares(weights[:, well], rng)

    # A rate of false alarms puts the threshold between two controls, or beyond them all.
    passed = np.array([np.searchsorted(draw, alarms) for draw in flagged])
    limits = np.concatenate([[np.inf], scores[well], [-np.inf]])
    surely = np.searchsorted(-scores[ill], -limits[passed], side="left")
    perhaps = np.searchsorted(-scores[ill], -limits[np.minimum(passed + 1, len(well) + 1)], side="right")
    least = np.where(surely == 0, 0, np.take_along_axis(found, surely, axis=1))
    most = np.where(perhaps == len(ill), 1, np.take_along_axis(found, perhaps, axis=1))
    return np.array([np.quantile(least, 0.025, axis=0), np.quantile(most, 0.975, axis=0)])
