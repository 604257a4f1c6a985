"""The screen's flags, q-values, group test, AUC and warning, in a study and when its model is applied.

The choice of covariates, the folds, the normative model, the recentring, the ranking and the tests are the product's.
A brain is stood in for by 80 features, and the network's peak by the largest mean z-score of four neighbouring
"voxels". Beyond what ``designs.draw_features`` gives, each person's noise has a level of its own, and motion raises it.

Where errors are counted, the people called patients are healthy. For power they get a focal change of 3 SD; for the
power of the group test and the error of the q-values, only some of them do.
"""

import dataclasses
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from bids_cnn.stats.conformal import chance_of_so_many, highest, is_flagged, rank_at_site, rank_in_study
from bids_cnn.stats.normative import Normative
from bids_cnn.stats.recentring import SiteShift
from bids_cnn.stats.roc import auc_interval, roc_band
from bids_cnn.studies.screen.groups import compare_group, people_q_values
from bids_cnn.studies.screen.plan import calibrated_columns, choose_baseline, plan_scoring, too_old
from bids_cnn.studies.screen.report import WARNING_CHANCE
from claims.designs import COVARIATES, Design, draw_features, draw_people
from claims.rates import Rate, is_clear

FEATURES = 80
VOXELS = 60
REGIONS = 12
PARTS = (slice(-1), slice(-1, None))
"""The last feature is the overall level, which has a model of its own."""
HANDICAPS = np.array([0, 0.5, 0.5, 0.5])
CHANGE = 3.0
MOTION_NOISE = 0.12
"""An SD of motion raises the logarithm of the noise by this."""
PERSONAL_NOISE = 0.08
ALARMS = np.array([0.1, 0.3])
"""Where the ROC band is checked."""


@dataclass(frozen=True)
class Scenario:
    design: Design
    widening: float = 0.0
    """How much ten years raise the logarithm of the spread, in a typical feature."""
    local: int | None = None
    """If the patients are at a new site, to which the saved model is applied: its number of controls."""
    covariates: tuple[str, ...] = tuple(COVARIATES)
    motion: str = "everywhere"
    """Where motion acts: ``everywhere``, in ``one place``, on the ``level``, or ``nowhere``."""
    lifespan: bool = False
    """Whether people are aged 20 to 75, and the controls are mostly the younger ones."""
    late_widening: float = 1.0
    """The factor by which the spread of a few regions grows from 65 to 70 years. It is about 3 in ``md-like`` maps."""


def _scenario(name, controls, patients=30, **options):
    own = {field.name: options.pop(field.name) for field in dataclasses.fields(Scenario) if field.name in options}
    return Scenario(Design(name, controls, patients, **options), **own)


_QUARTERS = (0.25, 0.25, 0.25, 0.25)
SCENARIOS = [
    _scenario("20 controls", 20, 10),
    _scenario("20 controls, age and sex alone known", 20, covariates=("age", "sex")),
    _scenario("50 controls", 50),
    _scenario("200 controls, 100 patients", 200, 100),
    _scenario("20 controls, patients older", 20, age_gap=10),
    _scenario("20 controls, patients move more", 20, motion_gap=1.0),
    _scenario("60 controls, patients move more", 60, motion_gap=1.0),
    _scenario("20 controls, motion acts in one place", 20, motion_gap=1.0, motion="one place"),
    _scenario("60 controls, motion acts in one place", 60, motion_gap=1.0, motion="one place"),
    _scenario("30 controls, motion acts on the level", 30, motion_gap=1.5, motion="level"),
    _scenario("20 controls, motion does nothing", 20, motion="nowhere"),
    _scenario("40 controls, heads larger, more men", 40, head_gap=1.0, male_gap=0.4),
    _scenario("40 controls, older, curved ageing", 40, age_gap=10, curved=True),
    _scenario("120 controls, older, curved ageing", 120, age_gap=10, curved=True),
    _scenario("20 controls, older, spread grows", 20, widening=0.2, age_gap=10),
    _scenario("60 controls, older, spread grows", 60, widening=0.2, age_gap=10),
    _scenario("45 younger controls, spread jumps at 65", 45, 44, lifespan=True, late_widening=3.0),
    _scenario("45 controls, older, spread jumps at 65", 45, age_gap=10, late_widening=3.0),
    _scenario("40 controls, older, ages missing", 40, age_gap=10, missing=(0.3, 0.3)),
    _scenario("40 controls, patients' ages missing", 40, age_gap=10, missing=(0.0, 0.4)),
    _scenario("2 sites, unbalanced", 40, control_sites=(0.8, 0.2), patient_sites=(0.2, 0.8)),
    _scenario("4 sites of 6 controls", 24, control_sites=_QUARTERS, patient_sites=_QUARTERS),
    _scenario("4 sites, of 3 and 1 controls too", 40, control_sites=(0.6, 0.3, 0.075, 0.025), patient_sites=_QUARTERS),
    _scenario("60 controls, 3 of them ill", 60, ill_controls=3),
    _scenario("siblings", 30, relation="siblings"),
    _scenario("matched pairs", 30, relation="pairs"),
    _scenario("repeated visits", 40, relation="visits"),
    _scenario("new site, 8 controls", 40, local=8),
    _scenario("new site, 30 controls, small model", 20, local=30),
    _scenario("new site, 10 controls, older, move more", 60, widening=0.2, local=10, age_gap=8, motion_gap=1.0),
    _scenario("new site, 12 siblings", 40, local=12, relation="siblings"),
    _scenario("applied at the same site", 20, 60, local=0),
]


def draw(scenario, design, rng, world):
    """A table of people, and their healthy features (people, FEATURES)."""
    people = draw_people(design, rng)
    if scenario.lifespan:
        ages = rng.uniform(20, 75, len(people))
        ages = ages[np.argsort(ages + rng.normal(0, ages.std(), len(ages)))]
        people = people.assign(age=ages, true_age=ages)
    laws = np.random.default_rng([world, 1])
    motion = np.log(people["motion"].to_numpy() / 0.3) / 0.4
    acting = people
    if scenario.motion != "everywhere":
        acting = people.assign(motion=0.3, head_size=1475.0)
    values = draw_features(design, acting, rng, FEATURES, world)
    means = draw_features(dataclasses.replace(design, spread=0.0), acting.assign(patient=True), rng, FEATURES, world)
    noise = values - means

    decades = (people["true_age"].to_numpy() - 50) / 10
    noise *= np.exp(np.outer(decades, scenario.widening * laws.uniform(0.5, 1.5, FEATURES)))
    lateness = np.interp(people["true_age"], [65, 70], [0, 1])
    noise[:, VOXELS : VOXELS + 4] *= scenario.late_widening ** lateness[:, None]
    noise *= np.exp(rng.normal(0, PERSONAL_NOISE, (len(people), 1)))
    if scenario.motion == "everywhere":
        noise *= np.exp(MOTION_NOISE * motion)[:, None]
    elif scenario.motion == "one place":
        noise[:, :4] *= np.exp(MOTION_NOISE * motion)[:, None]
        means[:, :4] += 0.8 * motion[:, None]
    elif scenario.motion == "level":
        means[:, -1] += 0.6 * motion
    values = means + noise
    undiagnosed = (people["ill"] & ~people["patient"]).to_numpy()
    values[undiagnosed] = with_change(values[undiagnosed], rng)
    return people, values


def with_change(values, rng):
    """Each person's features, with four neighbouring voxels raised."""
    blocks = rng.integers(VOXELS // 4, size=len(values))
    return values + CHANGE * (np.arange(FEATURES) // 4 == blocks[:, None])


def with_ill_copies(people, values, rng):
    """Add a copy of each patient, who has the change. Copies are never controls, so they alter no model."""
    patient = people["patient"].to_numpy()
    rows = np.concatenate([np.arange(len(people)), np.flatnonzero(patient)])
    return people.iloc[rows], np.vstack([values, with_change(values[patient], rng)])


def z_scores(models, values, design):
    """(people, FEATURES), from a model for each of ``PARTS``."""
    design = models[0].complete(values[:, PARTS[0]], design)
    return np.hstack([model.z(values[:, part], design) for model, part in zip(models, PARTS, strict=True)])


def vote(z):
    """(people, 4): what stands in for the network, the regions, their asymmetries and the level."""
    peak = np.abs(z[:, :VOXELS].reshape(len(z), VOXELS // 4, 4).mean(axis=2)).max(axis=1)
    sizes = np.abs(z[:, VOXELS:])
    return np.column_stack([peak, sizes[:, :REGIONS].max(axis=1), sizes[:, REGIONS:-1].max(axis=1), sizes[:, -1]])


def beyond_ages(people, known):
    """Who is too old, or over five years outside the controls' ages as ``cohort.comparability`` has it (a mask)."""
    ages = people["age"].to_numpy()
    outside = (ages < np.floor(np.nanmin(known)) - 5) | (ages > np.ceil(np.nanmax(known)) + 5)
    return outside | too_old(ages, known)


@dataclass(frozen=True)
class Outcome:
    scores: np.ndarray
    p_values: np.ndarray
    """NaN where the verdict is withheld."""
    reference: int
    """The number of controls behind the cut."""


def screen_study(people, values, names, rng):
    """The ``Outcome`` of a study, and what its saved model holds."""
    covariates = people[list(names)]
    families = people["family"].to_numpy()
    baseline = choose_baseline(covariates, ~people["patient"].to_numpy(), families)
    coding = baseline.coding
    design = coding.design(covariates)
    statistics = np.zeros((len(people), len(HANDICAPS)))
    for fold in plan_scoring(baseline.controls, families, people["site"].to_numpy(), rng).folds:
        rows = fold.train
        models = [Normative.fit(values[rows, part], design[rows], coding, baseline.weights[rows]) for part in PARTS]
        statistics[fold.test] = vote(z_scores(models, values[fold.test], design[fold.test]))
    ranking = rank_in_study(statistics, calibrated_columns(coding, design), baseline.controls, families, HANDICAPS)
    ages = people["age"].to_numpy()[baseline.controls]
    withheld = np.array(coding.unsupported(covariates), bool) | beyond_ages(people, ages)
    outcome = Outcome(highest(ranking.standard), np.where(withheld, np.nan, ranking.p_values), len(ranking.reference))
    return outcome, (coding, models, ranking, ages)


def _corrections(model, values, design, local, families):
    """(2, people, features): each person's shift and factor, from the local controls outside their family."""
    design = np.nan_to_num(design)
    site = SiteShift.of(model, values[local], design[local])
    corrections = np.repeat(np.array(site.estimate())[:, None], len(values), axis=1)
    for family in set(families[local]):
        own = families == family
        relatives = zip(values[own & local], design[own & local], strict=True)
        corrections[:, own] = np.array(site.estimate(relatives))[:, None]
    return corrections


def screen_site(people, values, names, saved):
    """The ``Outcome`` of applying a saved model to one site."""
    coding, models, study, ages = saved
    covariates = people[list(names)]
    design = coding.design(covariates)
    families = people["family"].to_numpy()
    local = ~people["patient"].to_numpy()
    shifts = np.zeros_like(values)
    factors = np.ones_like(values)
    if local.any():
        for model, part in zip(models, PARTS, strict=True):
            shifts[:, part], factors[:, part] = _corrections(model, values[:, part], design, local, families)
    statistics = vote(z_scores(models, values - shifts, design) / factors)
    columns = calibrated_columns(coding, design)
    ranking = rank_at_site(statistics, columns, local, families, HANDICAPS, study.calibration, study.reference)
    withheld = np.array(coding.unsupported(covariates), bool)
    withheld |= beyond_ages(people, np.concatenate([ages, people["age"].to_numpy()[local]]))
    return Outcome(highest(ranking.standard), np.where(withheld, np.nan, ranking.p_values), len(ranking.reference))


def simulate(scenario, rng, study=screen_study, site=screen_site):
    """One run: the table, with the patients' ill copies at its end, and everyone's ``Outcome``."""
    world = rng.integers(2**32)
    design = scenario.design
    if scenario.local is None:
        people, values = with_ill_copies(*draw(scenario, design, rng, world), rng)
        return people, study(people, values, scenario.covariates, rng)[0]

    earlier = dataclasses.replace(design, patients=0)
    saved = study(*draw(scenario, earlier, rng, world), scenario.covariates, rng)[1]
    people, values = draw(scenario, dataclasses.replace(design, controls=scenario.local), rng, world)
    if scenario.local:
        values = values * rng.uniform(0.9, 1.1) + rng.normal(0, 1.5, FEATURES)
    people, values = with_ill_copies(people, values, rng)
    return people, site(people, values, scenario.covariates, saved)


def _group_p(scenario, people, outcome, rows):
    rows = rows[np.isfinite(outcome.p_values[rows])]
    own = people.iloc[rows]
    found = compare_group(
        outcome.scores[rows], own["patient"].to_numpy(), own[list(scenario.covariates)], own["family"].to_numpy()
    )
    return found.get("p_value", np.nan)


def _observe_roc(people, outcome, rows, seen):
    rows = rows[np.isfinite(outcome.p_values[rows])]
    scores = outcome.scores[rows]
    patient = people["patient"].to_numpy()[rows]
    families = people["family"].to_numpy()[rows]
    area = auc_interval(scores, patient, families)
    seen["auc"].append([area["value"], area["ci_low"], area["ci_high"]])
    seen["patients' scores"].append(scores[patient])
    seen["controls' scores"].append(scores[~patient])
    if len(seen["auc"]) % 2:
        seen["band"].append(roc_band(scores, patient, families, ALARMS))


def _roc_rates(name, seen):
    """The truth is the mean AUC over all runs, and the ROC curve of all runs' people together."""
    areas, low, high = np.transpose(seen["auc"])
    missed = (areas.mean() < low) | (areas.mean() > high)
    yield Rate("AUC", name, "interval", int(missed.sum()), int(np.isfinite(low).sum()), withheld=np.isnan(low).mean())
    thresholds = np.quantile(np.concatenate(seen["controls' scores"]), 1 - ALARMS)
    truth = (np.concatenate(seen["patients' scores"])[:, None] > thresholds).mean(axis=0)
    bands = np.array(seen["band"])
    missed = (truth < bands[:, 0]) | (truth > bands[:, 1])
    yield Rate("ROC band", name, "interval", int(missed.sum()), missed.size)


def _observe(scenario, rng, seen):
    """Add one run's results to the lists in ``seen``."""
    people, outcome = simulate(scenario, rng)
    count = scenario.design.patients
    controls, healthy, ill = np.split(np.arange(len(people)), [-2 * count, -count])
    p_values = outcome.p_values
    seen["healthy"].append(p_values[healthy])
    seen["ill"].append(p_values[ill])

    mostly = np.where(np.arange(count) % 5 < 4, ill, healthy)
    found = is_flagged(people_q_values(p_values[mostly], np.zeros(count, bool)))
    seen["false share"].append((found & (mostly == healthy)).sum() / max(found.sum(), 1))
    seen["found share"].append(found[mostly == ill].mean())
    seen["any q"].append(is_flagged(people_q_values(p_values[healthy], np.zeros(count, bool))).any())

    judged = np.isfinite(p_values[healthy]).sum()
    seen["warning"].append(chance_of_so_many(is_flagged(p_values[healthy]).sum(), judged, outcome.reference))
    if controls.size:
        half = np.where(np.arange(count) < count / 2, ill, healthy)
        seen["group"].append(_group_p(scenario, people, outcome, np.concatenate([controls, healthy])))
        _observe_roc(people, outcome, np.concatenate([controls, half]), seen)
        if len(seen["group"]) % 4 == 1:
            seen["group power"].append(_group_p(scenario, people, outcome, np.concatenate([controls, half])))


def _test_rate(claim, name, null, effect):
    made = np.isfinite(null)
    power = is_flagged(effect[np.isfinite(effect)]).mean()
    return Rate(claim, name, "test", int(is_flagged(null).sum()), int(made.sum()), power, 1 - made.mean())


def _group_test_is_clear(p_values):
    made = np.isfinite(p_values).sum()
    return not made or is_clear(is_flagged(np.array(p_values)).sum(), made)


def measure_scenario(scenario, batch, seed, most_batches=1):
    """Yield the ``Rate`` of each claim in one scenario.

    The test of a group has one trial in a run, so batches are added while its rate is too near the limit to tell.
    """
    rng = np.random.default_rng(seed)
    seen = defaultdict(list)
    for _ in range(most_batches):
        for _ in range(batch):
            _observe(scenario, rng, seen)
        if _group_test_is_clear(seen["group"]):
            break
    runs = len(seen["healthy"])
    name = scenario.design.name
    yield _test_rate("a person is flagged", name, np.concatenate(seen["healthy"]), np.concatenate(seen["ill"]))
    yield Rate("q-value, nobody ill", name, "test", int(np.sum(seen["any q"])), runs)
    false = round(np.sum(seen["false share"]))
    yield Rate("q-value, share of false findings", name, "test", false, runs, np.mean(seen["found share"]))
    yield Rate(
        "more are flagged than chance allows", name, "test", int(np.less(seen["warning"], WARNING_CHANCE).sum()), runs
    )
    if seen["group"]:
        yield _test_rate("a group is more unusual", name, np.array(seen["group"]), np.array(seen["group power"]))
        yield from _roc_rates(name, seen)


def measure(runs, seed):
    """A run fits eleven normative models and judges dozens of people, so a batch has a tenth of ``runs``."""
    for scenario in SCENARIOS:
        yield from measure_scenario(scenario, max(runs // 10, 1), seed, most_batches=10)
