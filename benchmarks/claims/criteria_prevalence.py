"""The prevalences, their comparisons and the calls' accuracy.

Each side of a person has a normal liability, whose two cuts give no, partial and total inversion. A model sees it
with noise. The truth is that of the population, from a million simulated people.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bids_cnn.cohort.splits import deal
from bids_cnn.stats.calibration import Ordinal
from bids_cnn.studies.criteria.calls import calibrate
from bids_cnn.studies.criteria.metrics import people_to_judge_by
from bids_cnn.studies.criteria.prevalences import Verdicts, accuracy_table, classes_of, prevalence_tables
from bids_cnn.studies.criteria.scale import read_scale
from claims.criteria_tally import Tally

IHI = read_scale(None)
BETWEEN_SIDES = 0.5
BETWEEN_SIBLINGS = 0.6
PATIENTS_EFFECT = 0.7
"""In SDs of liability. It takes total inversion from 17% to 40%."""
RIGHT_EFFECT = -0.55
"""It takes total inversion from 17% to 6.6%."""
FEATURES = 12


@dataclass(frozen=True)
class Design:
    name: str
    controls: int
    patients: int
    rated: int
    """At random."""
    patients_rated: int | None = None
    """How many of those are patients, if that is not left to chance."""
    queued: int = 0
    """Rated next, with the least certain first."""
    by_eye: int = 0
    """Rated next, for looking inverted."""
    total: float = 0.17
    partial: float = 0.12
    accuracy: float = 0.85
    """The correlation of the model's score with the liability."""
    patients_accuracy: float = 0.85
    patients_offset: float = 0.0
    """What is added to the patients' scores, as atrophy might."""
    offset: float = 0.0
    """What is added to everyone's scores, as another scanner might."""
    siblings: bool = False
    flagged: float = 0.0
    """The share of sides that have no prediction."""
    trained: bool = False
    """Whether a ridge and its calibration are learnt from the ratings. Otherwise the model is a saved one."""


DESIGNS = (
    Design("20 people, all rated", 10, 10, rated=20),
    Design("32 siblings, all rated", 20, 12, rated=32, siblings=True),
    Design("300 people, all rated, siblings", 150, 150, rated=300, siblings=True),
    Design("120 people, 40 rated, model trained on them", 80, 40, rated=40, trained=True),
    Design("300 people, 15 rated", 150, 150, rated=15, accuracy=0.95, patients_accuracy=0.95),
    Design("200 people, 60 rated, 3% have it", 140, 60, rated=60, total=0.03, partial=0.04),
    Design("30 patients misjudged, about 6 rated", 270, 30, rated=60, patients_accuracy=0.4, patients_offset=-1),
    Design("100 patients misjudged, 8 of them rated", 100, 100, 58, 8, patients_accuracy=0.5, patients_offset=-1),
    Design("160 siblings, 50 rated, 5% flagged", 100, 60, rated=50, siblings=True, flagged=0.05),
    Design("150 people, 40 at random, 40 in the queue", 90, 60, rated=40, queued=40),
    Design("60 people, 25 at random, 30 by eye", 30, 30, rated=25, by_eye=30),
    Design("new cohort, biased model, 30 rated", 70, 50, rated=30, accuracy=0.6, patients_accuracy=0.6, offset=0.8),
    Design("new cohort, biased model, nobody rated", 70, 50, rated=0, offset=0.8),
)


def cuts_of(design):
    return special.ndtri([1 - design.total - design.partial, 1 - design.total])


def draw_liability(count, rng, siblings=False):
    """(people, sides), with SD 1. Siblings are neighbours."""
    liability = np.sqrt(BETWEEN_SIDES) * rng.normal(size=(count, 1))
    liability = liability + np.sqrt(1 - BETWEEN_SIDES) * rng.normal(size=(count, 2))
    if siblings:
        liability[1::2] = BETWEEN_SIBLINGS * liability[::2] + np.sqrt(1 - BETWEEN_SIBLINGS**2) * liability[1::2]
    return liability


def draw_people(design, effects, rng, times=1):
    """Who is a patient, and each side's level, liability and score."""
    patient = np.repeat([False, True], [times * design.controls, times * design.patients])
    liability = draw_liability(len(patient), rng, design.siblings)
    if effects:
        liability += PATIENTS_EFFECT * patient[:, None] + [0, RIGHT_EFFECT]
    accuracy = np.where(patient, design.patients_accuracy, design.accuracy)[:, None]
    scores = liability + np.sqrt(1 / accuracy**2 - 1) * draw_liability(len(patient), rng, design.siblings)
    scores = accuracy**2 * scores + design.offset + design.patients_offset * patient[:, None]
    return patient, np.searchsorted(cuts_of(design), liability).astype(float), liability, scores


def saved_model(design):
    """The calibration that is right for controls on the scanner that it was learnt on."""
    slope = 1.7 / np.sqrt(1 - design.accuracy**2)
    return Ordinal(slope, tuple(slope * cuts_of(design)))


def true_values(design, effects, rng):
    """The prevalence by class, side and group, and the saved model's accuracy by class, side and metric."""
    patient, levels, _, scores = draw_people(design, effects, rng, 10**6 // (design.controls + design.patients))
    called = np.searchsorted(cuts_of(design), scores)
    truth = {}
    for name, level in classes_of(IHI).items():
        has = levels >= level
        traits = {"L": has[:, 0], "R": has[:, 1], "either": has.any(axis=1), "both": has.all(axis=1)}
        for side, trait in traits.items():
            truth[name, side, "all"] = trait.mean()
            truth[name, side, "controls"] = trait[~patient].mean()
            truth[name, side, "patients"] = trait[patient].mean()
        for side, own, call in zip("LR", has.T, level <= called.T, strict=True):
            truth[name, side, "sensitivity"] = call[own].mean()
            truth[name, side, "specificity"] = 1 - call[~own].mean()
            truth[name, side, "ppv"] = own[call].mean()
            truth[name, side, "npv"] = 1 - own[~call].mean()
    return truth


def ridge(features, targets, learning, wanted):
    """A small stand-in for the learners, on features (people, sides, features)."""
    x = features[learning].reshape(-1, features.shape[-1])
    y = targets[learning].ravel()
    centred = x - x.mean(axis=0)
    weights = np.linalg.solve(centred.T @ centred + 10 * np.eye(x.shape[1]), centred.T @ y)
    return (features[wanted] - x.mean(axis=0)) @ weights + y.mean()


def train(liability, scores, levels, rated, families, rng):
    """As the study does: the rated people by cross-validation, and the others by a model of all the rated."""
    features = rng.normal(size=(*scores.shape, FEATURES))
    features[..., 0] = scores
    rows = np.flatnonzero(rated)
    folds = deal(rows, families, 3, rng)
    sums = ridge(features, liability, rows, slice(None))
    for fold in folds:
        sums[fold] = ridge(features, liability, np.setdiff1d(rows, fold), fold)
    return calibrate(sums, np.where(rated[:, None], levels, np.nan), folds, 3).probabilities


def draw_study(design, effects, rng):
    """The verdicts that a study would have, and the saved model's calls."""
    patient, levels, liability, scores = draw_people(design, effects, rng)
    count = len(patient)
    families = np.arange(count) // (1 + design.siblings)
    rated = rng.permutation(count) < design.rated
    if design.patients_rated is not None:
        rated[patient] = rng.permutation(design.patients) < design.patients_rated
        rated[~patient] = rng.permutation(design.controls) < design.rated - design.patients_rated
    scores[rng.random(scores.shape) < design.flagged] = np.nan
    if design.trained:
        probabilities = train(liability, scores, levels, rated, families, rng)
    else:
        probabilities = saved_model(design).probabilities(scores)
    chosen = np.zeros(count, bool)
    urgency = special.entr(probabilities).sum(axis=(1, 2))
    chosen[np.argsort(np.where(rated, np.inf, -urgency))[: design.queued]] = True
    chosen[np.argsort(np.where(rated, np.inf, -liability.max(axis=1)))[: design.by_eye]] = True
    levels[~(rated | chosen)] = np.nan
    called = np.where(np.isnan(scores), np.nan, np.searchsorted(cuts_of(design), scores))
    return Verdicts(levels, probabilities, ~chosen, families, {"controls": ~patient, "patients": patient}), called


def tally_prevalences(tally, rows, truth):
    for row in rows:
        cell = (row["class"], row["side"], row["group"])
        claim = "prevalence" if row["group"] == "all" else "prevalence in a group"
        tally.interval(claim, cell, row["ci_low"], row["ci_high"], truth[cell])


def tally_comparisons(tally, rows, truth, effects):
    for kind in ("groups", "sides"):
        own = [row for row in rows if row["comparison"] == kind]
        for row in own:
            cell = (row["class"], row["side"], row["group"])
            difference = truth[cell] - truth[row["class"], row["other_side"], row["other_group"]]
            tally.interval(f"difference between {kind}", cell, row["ci_low"], row["ci_high"], difference)
            if effects:
                tally.power(f"p between {kind}", row["p_value"] < 0.05)
            else:
                tally.test(f"p between {kind}", cell, row["p_value"])
        lowest = np.fmin.reduce([row["q_value"] for row in own])
        if effects:
            tally.power(f"verdict that {kind} differ", lowest < 0.05)
        else:
            tally.test(f"verdict that {kind} differ", None, lowest)


def tally_calls(tally, verdicts, called, truth):
    tested = np.isfinite(verdicts.levels).any(axis=1)
    judged, _ = people_to_judge_by(tested, verdicts.at_random, ~tested)
    for row in accuracy_table(IHI, verdicts.levels[judged], called[judged], verdicts.families[judged]):
        cell = (row["class"], row["side"], row["metric"])
        tally.interval("calls' sensitivity, specificity, PPV, NPV", cell, row["ci_low"], row["ci_high"], truth[cell])


def measure_design(design, runs, seed):
    """The runs with no difference between groups or sides, and then a quarter as many with both differences."""
    rng = np.random.default_rng(seed)
    tally = Tally(design.name)
    for effects, count in ((False, runs), (True, runs // 4)):
        truth = true_values(design, effects, rng)
        truth_of_calls = truth
        if design.patients_rated is not None:  # The report gives the calls' accuracy for the rated mix of groups.
            mix = replace(design, controls=design.rated - design.patients_rated, patients=design.patients_rated)
            truth_of_calls = true_values(mix, effects, rng)
        for _ in range(count):
            verdicts, called = draw_study(design, effects, rng)
            prevalences, comparisons = prevalence_tables(IHI, verdicts)
            tally_prevalences(tally, prevalences, truth)
            tally_comparisons(tally, comparisons, truth, effects)
            tally_calls(tally, verdicts, called, truth_of_calls)
    return tally.rates()


def measure(runs, seed):
    for design in DESIGNS:
        yield from measure_design(design, runs, seed)
