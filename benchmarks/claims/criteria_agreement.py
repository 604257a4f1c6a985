"""The intervals of kappa, the ICC and the other measures of agreement, and the verdicts that rest on them.

They serve the learners, the raters, the baseline, the learning curve and an external validation alike. A rating is a
normal liability, cut into grades or made skewed. Two judges see it equally well, with partly the same errors, and a
third sees it worse. The truth is the agreement in 400,000 simulated people.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from bids_cnn.cohort.splits import deal
from bids_cnn.stats.agreement import correlation, icc, kappa, mean_error
from bids_cnn.stats.bootstrap import resamples
from bids_cnn.stats.smoothed_bootstrap import SmoothedBootstrap
from claims.criteria_prevalence import FEATURES, draw_liability, ridge
from claims.criteria_tally import Tally

SUM_GRADES = tuple(np.arange(0, 8.5, 0.5))


@dataclass(frozen=True)
class Target:
    grades: tuple[float, ...]
    shares: tuple[float, ...]
    """Of the people at each grade. Without them, the rating is a skewed sum."""
    metrics: dict

    def rate(self, liability):
        if self.shares:
            return np.array(self.grades)[np.searchsorted(special.ndtri(np.cumsum(self.shares)[:-1]), liability)]
        total = np.clip(2.2 * np.exp(liability / 2) - 0.7, 0, 8)
        if self.grades:
            return np.round(2 * total) / 2
        return total


def graded(grades, shares, name, quadratic):
    return Target(grades, shares, {name: partial(kappa, grades=grades, quadratic=quadratic)})


# The shares of C5 are the paper's for the right side.
C1 = graded((0, 0.5, 1, 1.5, 2), (0.4, 0.3, 0.15, 0.1, 0.05), "weighted kappa", quadratic=True)
C5 = graded((0, 1, 2), (0.85, 0.06, 0.09), "kappa, rare grades", quadratic=False)
C0 = graded((0, 0.5, 1), (0.84, 0.09, 0.07), "weighted kappa, rare grades", quadratic=True)
SUM = Target(SUM_GRADES, (), {"ICC": icc, "kappa of the sum": partial(kappa, grades=SUM_GRADES, quadratic=True)})
MEASURED = Target((), (), {"r": correlation, "mean absolute error": mean_error})
TARGETS = (C1, C5, C0, SUM, MEASURED)


@dataclass(frozen=True)
class Design:
    name: str
    people: int
    accuracy: float
    """The correlation of a judge's score with the liability."""
    siblings: bool = False
    offset: float = 0.0
    """What a judge adds to every score, as a stricter rater does, or a model on another scanner."""


DESIGNS = (
    Design("12 people, two raters", 12, 0.9, offset=0.3),
    Design("20 people, fair model", 20, 0.7),
    Design("40 people, new cohort, biased model", 40, 0.6, offset=0.6),
    Design("60 siblings, good model", 60, 0.95, siblings=True),
    Design("300 people, fair model", 300, 0.8),
)
CROSS_VALIDATED = (
    Design("20 people, cross-validated", 20, 0.85),
    Design("80 people, cross-validated", 80, 0.85),
)


def draw_judges(design, count, rng):
    """The liability (people,), and the scores (3, people) of the two equal judges and the worse one."""

    def noise():
        return draw_liability(count, rng, design.siblings)

    liability = noise()[:, 0]
    equal = design.accuracy * liability + np.sqrt(1 - design.accuracy**2) * noise().T
    worse = 0.8 * equal[1] + 0.6 * noise()[:, 0]
    return liability, np.vstack([equal, worse]) + design.offset


def true_agreement(liability, scores):
    """By metric, for each row of the scores."""
    everyone = np.ones((1, len(liability)))
    truth = {}
    for target in TARGETS:
        rated = target.rate(liability)
        judged = [target.rate(own) for own in scores]
        for name, metric in target.metrics.items():
            truth[name] = [metric(rated, own, everyone)[0] for own in judged]
    return truth


def limits(first, second=None, *, paired=False):
    if first is None or (paired and second is None):
        return np.nan, np.nan
    if paired:
        return first.interval_of_difference(second)
    return first.interval()


def as_p_value(low, high):
    """The report's "excludes 0", in the form that the tally takes."""
    if np.isnan(low):
        return np.nan
    return float(low <= 0 <= high)


def measure_design(design, runs, seed):
    rng = np.random.default_rng(seed)
    tally = Tally(design.name)
    truth = true_agreement(*draw_judges(design, 400_000, rng))
    families = np.arange(design.people) // (1 + design.siblings)
    weights = resamples(families, seed)
    for run in range(runs):
        liability, scores = draw_judges(design, design.people, rng)
        for target in TARGETS:
            bootstrap = SmoothedBootstrap(target.rate(liability), target.grades, weights, families)
            for name, metric in target.metrics.items():
                first = bootstrap.measure(metric, target.rate(scores[0]))
                tally.interval(name, None, *limits(first), truth[name][0])
                equal = bootstrap.measure(metric, target.rate(scores[1]))
                tally.test("two learners differ", name, as_p_value(*limits(first, equal, paired=True)))
                if run % 2:
                    continue
                worse = bootstrap.measure(metric, target.rate(scores[2]))
                low, high = limits(first, worse, paired=True)
                tally.interval("difference of two learners", name, low, high, truth[name][0] - truth[name][2])
                tally.power("two learners differ", as_p_value(low, high) == 0)
    return tally.rates()


def draw_features(design, count, rng):
    """The liability (people, sides), and features (people, sides, features) of which the first tells of it."""
    liability = draw_liability(count, rng)
    features = rng.normal(size=(count, 2, FEATURES))
    features[..., 0] = design.accuracy * liability + np.sqrt(1 - design.accuracy**2) * features[..., 0]
    return SUM.rate(liability), features


def measure_cross_validated(design, runs, seed):
    """The headline ICC, whose truth is that of the folds' models in new people; and the claim that the baseline
    predicts something, with two features that do not and with two that do."""
    rng = np.random.default_rng(seed)
    tally = Tally(design.name)
    rows = np.arange(design.people)
    weights = resamples(rows, seed)
    new_ratings, new_features = draw_features(design, 5000, rng)
    new_folds = np.array_split(design.people + np.arange(5000), 5)
    everyone = np.ones((1, 5000))
    features = np.concatenate([np.zeros((design.people, 2, FEATURES)), new_features])
    for _ in range(runs):
        ratings, features[rows] = draw_features(design, design.people, rng)
        predicted = np.zeros((len(features), 2))
        useless = np.zeros((design.people, 2))
        useful = np.zeros((design.people, 2))
        for fold, new in zip(deal(rows, rows, 5, rng), new_folds, strict=True):
            learning = np.delete(rows, fold)
            predicted[np.r_[fold, new]] = ridge(features, ratings, learning, np.r_[fold, new])
            useless[fold] = ridge(features[..., 1:3], ratings, learning, fold)
            useful[fold] = ridge(features[..., :2], ratings, learning, fold)
        bootstrap = SmoothedBootstrap(ratings[:, 0], SUM_GRADES, weights, rows)
        truth = icc(new_ratings[:, 0], predicted[design.people :, 0], everyone)[0]
        tally.interval("ICC", None, *limits(bootstrap.measure(icc, predicted[rows, 0])), truth)
        claim = "age, sex and site predict the ratings"
        tally.test(claim, None, float(not limits(bootstrap.measure(icc, useless[:, 0]))[0] > 0))
        tally.power(claim, limits(bootstrap.measure(icc, useful[:, 0]))[0] > 0)
    return tally.rates()


def measure(runs, seed):
    for design in DESIGNS:
        yield from measure_design(design, runs, seed)
    for design in CROSS_VALIDATED:
        yield from measure_cross_validated(design, runs, seed)
