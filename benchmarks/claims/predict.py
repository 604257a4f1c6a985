"""The predict study's verdict, p-values and voxelwise and regional tests, and through the next module its intervals.

Features stand in for voxels and regions. Wherever a false alarm is counted, the covariates act on them and the target
does not. Power is for an effect on a fifth of the features, which is smaller the more people there are: for the verdict
0.36 SD in 30 and 30 people, and for the voxelwise and regional tests 0.6 SD.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from bids_cnn.stats.regression import q_values
from bids_cnn.stats.voxelwise import max_t_test
from bids_cnn.studies.predict import evidence
from bids_cnn.studies.predict.target import Labelled, Target
from claims import predict_intervals
from claims.designs import CONFOUNDED, COVARIATES, DESIGNS, draw_features, draw_people
from claims.predict_targets import FEATURES, draw_target, effect_of
from claims.rates import Rate, is_clear

PERMUTATIONS = 59
"""Fewer than the product's. That leaves a permutation test's level as it is, and costs it a little power."""
RUNS_FOR_A_TABLE = 10
"""A table of people serves for so many draws of their features, where the test allows for what is in it."""
VERDICT_EFFECT = 0.36
LOCAL_EFFECT = 0.6
OTHER_TARGETS = {
    "number": (
        "10 and 10",
        "12 patients vary more, 48 controls",
        "older patients, ages missing",
        "2 sites, unbalanced",
        "siblings",
    ),
    "3 classes": ("older patients", "patients vary more", "2 sites, unbalanced"),
}


@dataclass(frozen=True)
class Study:
    """A table of people, as the product sees it."""

    table: object
    target: Target
    people: Labelled
    overall: evidence.Comparison
    unadjusted: evidence.Comparison
    contrasts: dict


def draw_study(design, kind, rng):
    table = draw_people(design, rng)
    target, people = draw_target(kind, table, rng)
    covariates = table[COVARIATES]
    return Study(
        table,
        target,
        people,
        evidence.overall_comparison(people, target, covariates),
        evidence.overall_comparison(people, target, covariates[[]]),
        evidence.contrasts(people, target, covariates),
    )


def _seed(rng):
    return int(rng.integers(2**31))


def says_yes(study, features, rng):
    """Whether the verdict is "Yes", which is also whether the p-value given the covariates is 0.05 or less."""
    p = None
    if study.overall.is_possible:
        p = evidence.p_value_of([features[study.overall.rows]], study.overall, _seed(rng), PERMUTATIONS)
    return evidence.verdict(1, p) == "finding"


def beats_chance(study, features, rng):
    """Whether the p-value without covariates is 0.05 or less."""
    return evidence.p_value_of([features], study.unadjusted, _seed(rng), PERMUTATIONS) <= evidence.SIGNIFICANT


def finds_a_voxel(study, features, rng):
    for one in study.contrasts.values():
        variable = one.columns[:, 0]
        permutations = (PERMUTATIONS + 1) * len(study.contrasts) - 1
        p = max_t_test(variable, features[one.rows], one.confounds, one.families, permutations, _seed(rng))[1]
        if p.min() * len(study.contrasts) <= evidence.SIGNIFICANT:
            return True
    return False


def _regional(study, features):
    return evidence.regional_effects({"md": features}, range(features.shape[1]), study.contrasts)


def finds_a_region(study, features, _):
    """As ``regional_effects`` decides it, without the time that its table takes."""
    p = [one.effects(features).p for one in study.contrasts.values()]
    return (q_values(np.array(p)) <= evidence.SIGNIFICANT).any()


def draws(design, kind, runs, rng, size=0.0, fresh=False):
    """Yield a ``Study`` and its features (people, features) for each run, with an effect of ``size``.

    If ``fresh``, the covariates behind the features are drawn anew in every run, and so are not the study's.
    """
    for run in range(runs):
        if run % RUNS_FOR_A_TABLE == 0:
            study = draw_study(design, kind, rng)
        table = study.table
        if fresh:
            table = draw_people(design, rng)
        features = draw_features(design, table, rng, FEATURES)
        yield study, features + size * effect_of(design, table, study.target, study.people)


def _groups_are_alike(design):
    gaps = (design.age_gap, design.male_gap, design.head_gap, design.motion_gap)
    return not any(gaps) and design.control_sites == design.patient_sites


def measure_tests(design, kind, tests, runs, rng, fresh=False):
    """Yield the rate of each of some tests in one design. ``fresh`` is as for ``draws``.

    A test is run in batches until its rate is clearly on one side of the limit, or until five times ``runs`` are done.
    """
    wrong = defaultdict(int)
    trials = defaultdict(int)
    withheld = []
    unclear = list(tests)
    while unclear:
        for study, features in draws(design, kind, max(runs // 5, 1), rng, fresh=fresh):
            withheld.append(not study.overall.is_possible)
            for claim in unclear:
                wrong[claim] += tests[claim][0](study, features, rng)
                trials[claim] += 1
        unclear = [one for one in unclear if trials[one] < 5 * runs and not is_clear(wrong[one], trials[one])]

    name = f"{design.name}; {kind}"
    for claim, (test, size) in tests.items():
        found = [test(*draw, rng) for draw in draws(design, kind, max(runs // 10, 1), rng, size, fresh)]
        yield Rate(claim, name, "test", int(wrong[claim]), trials[claim], np.mean(found), np.mean(withheld))


def measure_regional_intervals(design, kind, runs, rng):
    """Yield the rate of one region's p-value and interval. An effect only shifts both, so none is added."""
    tables = [_regional(*draw) for draw in draws(design, kind, runs, rng) if draw[0].contrasts]
    if not tables:
        return
    trials = sum(map(len, tables))
    alarms = sum((table["p"] <= evidence.SIGNIFICANT).sum() for table in tables)
    covered = sum(((table["ci_low"] <= 0) & (table["ci_high"] >= 0)).sum() for table in tables)
    name = f"{design.name}; {kind}"
    yield Rate("regional p-value", name, "test", int(alarms), trials)
    yield Rate("regional interval", name, "interval", trials - int(covered), trials)


GIVEN_COVARIATES = {
    'verdict "Yes"; p given covariates': (says_yes, VERDICT_EFFECT),
    "voxelwise, family-wise error": (finds_a_voxel, LOCAL_EFFECT),
    "regional, false discovery rate": (finds_a_region, LOCAL_EFFECT),
}
"""By claim: the test, and the effect for which its power is given."""
WITHOUT_COVARIATES = {"p without covariates": (beats_chance, VERDICT_EFFECT)}


def measure_designs(runs, seed):
    """Yield the rates of the verdict, the p-values and the voxelwise and regional claims, in every design."""
    cases = [(design, "2 classes") for design in (*DESIGNS.values(), CONFOUNDED)]
    cases += [(DESIGNS[name], kind) for kind, names in OTHER_TARGETS.items() for name in names]
    cases.sort(key=lambda case: case[0].controls + case[0].patients > 100)
    for number, (design, kind) in enumerate(cases):
        rng = np.random.default_rng([seed, number])
        yield from measure_tests(design, kind, GIVEN_COVARIATES, runs, rng)
        if _groups_are_alike(design):
            yield from measure_tests(design, kind, WITHOUT_COVARIATES, runs, rng, fresh=True)
        yield from measure_regional_intervals(design, kind, max(runs // 20, 1), rng)


def measure(runs, seed):
    yield from measure_designs(runs, seed)
    yield from predict_intervals.measure(runs, seed)
