"""The plan of the study: cross-validation over everyone with a label, one model of them all, and the tests."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bids_cnn.cohort.cohort import Cohort
from bids_cnn.cohort.comparability import number_sites
from bids_cnn.cohort.covariates import stands_for
from bids_cnn.cohort.roles import role_of
from bids_cnn.cohort.splits import Split, require_families
from bids_cnn.engine.cache import Cache, Computation
from bids_cnn.engine.stacks import Stack
from bids_cnn.errors import NoInputError
from bids_cnn.models.interface import Spec
from bids_cnn.models.learners import parse_models
from bids_cnn.settings import Settings
from bids_cnn.stats.regression import design_matrix
from bids_cnn.studies.crossval.estimator import Examples
from bids_cnn.studies.crossval.jobs import Explain, Fit
from bids_cnn.studies.crossval.validation import CrossValidation
from bids_cnn.studies.predict.calibration import UNKNOWN_SITE
from bids_cnn.studies.predict.ensemble import Stacking
from bids_cnn.studies.predict.estimator import Inputs, Learning, task_of
from bids_cnn.studies.predict.evidence import PERMUTATIONS, contrasts, determines, overall_comparison
from bids_cnn.studies.predict.folds import repeated_folds, site_folds
from bids_cnn.studies.predict.inputs import ENSEMBLES, views_of
from bids_cnn.studies.predict.jobs import Contrast, Outline, Permute
from bids_cnn.studies.predict.networks import Training
from bids_cnn.studies.predict.target import Labelled, Target

LEAST_LABELLED = 20
_MOST_EXPLAINED = 24
_PERMUTATIONS_FOR_A_CONTRAST = 60
"""With many maps and classes, there must be enough for a p-value to survive Bonferroni's correction."""


@dataclass(frozen=True)
class _Preset:
    folds: int
    repeats: int
    learners: tuple[str, ...]


_PRESETS = {
    "quick": _Preset(3, 1, ("compact", "linear")),
    "standard": _Preset(5, 3, ("compact", "linear")),
    "paper": _Preset(5, 1, ("paper", "linear")),
}


def learners_of(settings: Settings, target: Target) -> list[Spec]:
    """The learners that the settings ask for."""
    names = tuple(name for name in settings.model or _PRESETS[settings.preset].learners if name != "region-median")
    if not names:
        raise NoInputError("region-median serves the APMap study only, and --model names no other learner")
    return parse_models(names, Spec("", task_of(target), settings.epochs, settings.precision))


@dataclass(frozen=True)
class Plan:
    """Who is learnt from and tested, and the jobs that do it."""

    cohort: Cohort
    target: Target
    truth: pd.Series
    """For each row of the cohort, its number or class."""
    everyone: Labelled
    """All of the cohort's rows, with NaN for those who have no target."""
    covariates: pd.DataFrame
    """A row for each labelled person."""
    itself: list[str]
    """The covariates that are the target itself, and so are not allowed for."""
    sites: list[str]
    """Those whose effects are removed, in the order of their numbers."""
    specs: list[Spec]
    split: Split
    by_site: Split
    """It has a fold for each site that can be left out."""
    cache: Cache
    seed: int

    @property
    def labelled(self) -> np.ndarray:
        """The rows that have a target."""
        return self.split.learning

    @property
    def people(self) -> Labelled:
        """The people in those rows."""
        return self.everyone.of(self.labelled)

    @property
    def priors(self) -> np.ndarray:
        """(outputs,): each class's share."""
        return self.target.shares(self.everyone.values)

    def estimator(self, spec: Spec) -> Learning:
        """How one of the learners is fitted."""
        if spec.name in ENSEMBLES:
            return Stacking(Spec(spec.name, spec.task), self.target, self.priors)
        return Training(spec, self.target, self.priors)

    def stacks(self, view: str, rows: np.ndarray) -> dict[str, Stack]:
        """One ``view`` of some of the labelled people, by kind of map."""
        return {kind: self.cohort.stacks[f"{view}-{kind}"].of(self.labelled[rows]) for kind in self.cohort.maps}

    def _validation(self, spec: Spec, split: Split) -> CrossValidation:
        examples = Examples(inputs_of(self.cohort, views_of(spec.name), self.sites), self.everyone)
        return CrossValidation(self.estimator(spec), examples, split, self.cache, self.seed)

    @cached_property
    def validations(self) -> dict[str, CrossValidation]:
        """By learner. Each ends with the model of everyone."""
        return {spec.name: self._validation(spec, self.split.for_everyone()) for spec in self.specs}

    @cached_property
    def site_validations(self) -> dict[str, CrossValidation]:
        """By learner, if any site can be left out."""
        if not self.by_site.folds:
            return {}
        return {spec.name: self._validation(spec, self.by_site) for spec in self.specs}

    @property
    def fits(self) -> list[Fit]:
        """Those of all learners."""
        validations = [*self.validations.values(), *self.site_validations.values()]
        return [fit for validation in validations for fit in validation.fits]

    def explanations(self, learner: str) -> list[Explain]:
        """The job of finding what a learner's model of everyone relies on."""
        return self.validations[learner].explanations(self.labelled[:_MOST_EXPLAINED])

    def test(self, *, given_covariates: bool) -> Permute | None:
        """The job of testing whether the maps predict the target; None if the design cannot tell."""
        covariates = self.covariates
        if not given_covariates:
            covariates = covariates[[]]
        comparison = overall_comparison(self.people, self.target, covariates)
        if given_covariates and not comparison.is_possible:
            return None
        stacks = tuple(self.stacks("voxels", comparison.rows).values())
        return Permute(self.cache, stacks, comparison, self.seed)

    def voxelwise(self) -> dict[tuple[str, str], Contrast]:
        """The voxelwise test for each contrast and kind of map."""
        comparisons = contrasts(self.people, self.target, self.covariates)
        permutations = max(PERMUTATIONS, _PERMUTATIONS_FOR_A_CONTRAST * len(comparisons) * len(self.cohort.maps) - 1)
        jobs = {}
        for name, comparison in comparisons.items():
            for kind, stack in self.stacks("voxels", comparison.rows).items():
                jobs[name, kind] = Contrast(self.cache, stack, comparison, permutations, self.seed)
        return jobs

    def outlining(self) -> list[Outline]:
        """The jobs of the test of the outlines, which only a study with ``compact`` has."""
        if "compact" not in self.validations:
            return []
        stacks = self.stacks("relative", np.arange(len(self.labelled)))
        return [Outline(self.cache, stack, self.people.families, self.seed) for stack in stacks.values()]

    def jobs(self) -> list[Computation]:
        """The study's jobs, but for ``outlining``, which it may not need."""
        jobs: list[Computation] = []
        for validation in [*self.validations.values(), *self.site_validations.values()]:
            jobs += validation.jobs
        for learner in self.validations:
            jobs += self.explanations(learner)
        tests = [self.test(given_covariates=False)]
        if not self.covariates.columns.empty:
            tests.append(self.test(given_covariates=True))
        return [*jobs, *filter(None, tests), *self.voxelwise().values()]


def site_numbers(cohort: Cohort, sites: Sequence[str]) -> np.ndarray:
    """Each row's index among some sites, of which an empty name stands for an unknown one; 0 if there are none."""
    if not sites:
        return np.zeros(len(cohort), int)
    own = cohort.covariates.reindex(columns=["site"])["site"].astype(object).fillna("")
    numbers = {site: number for number, site in enumerate(sites)}
    return np.array([numbers.get(site, UNKNOWN_SITE) for site in own])


def inputs_of(cohort: Cohort, views: Collection[str], sites: Sequence[str]) -> Inputs:
    """Some ``views`` of all of a ``cohort``'s rows, with their ``site_numbers`` among some ``sites``."""
    stacks = {name: stack for name, stack in cohort.stacks.items() if name.partition("-")[0] in views}
    return Inputs(stacks, tuple(cohort.maps), site_numbers(cohort, sites))


def _is_the_target(name: str, covariate: pd.Series, target: Target, cells: pd.Series) -> bool:
    """Classes that merely coincide with the site or the sex are confounded with it, and are not it."""
    if name == target.name:
        return True
    if target.classes and role_of(target.name) != name:
        return False
    return stands_for(covariate, cells) or (name == "site" and bool(target.classes))


def _removable_sites(covariates: pd.DataFrame, columns: np.ndarray) -> list[str]:
    """The sites, unless removing their effects would remove the target's."""
    if "site" not in covariates:
        return []
    sites = covariates[["site"]].fillna("")
    if determines(design_matrix(sites), columns):
        return []
    return list(dict.fromkeys(sites["site"]))


def make_plan(cohort: Cohort, target: Target, cells: pd.Series, settings: Settings, cache: Cache) -> Plan:
    """Plan the study.

    Args:
        cohort: The people, read by ``predict_readers``.
        target: What is to be learnt.
        cells: Each row's number or class.
        settings: They give the learners, the folds and the seed.
        cache: Where the jobs keep their results.

    Returns:
        The plan. Nothing has been fitted yet.
    """
    preset = _PRESETS[settings.preset]
    count = settings.folds or preset.folds
    values = target.values(cells)
    labelled = np.flatnonzero(np.isfinite(values))
    least = max(LEAST_LABELLED, 2 * count)
    require_families(cohort.families[labelled], least, "The predict study", f"a usable map and a {target.name}")

    known = cohort.covariates[cohort.confounds_with("motion", "head_size")].iloc[labelled].reset_index(drop=True)
    itself = [str(name) for name in known if _is_the_target(str(name), known[name], target, cells.iloc[labelled])]
    covariates = known[[name for name in known if name not in itself and known[name].nunique() > 1]]
    sites = _removable_sites(covariates, target.columns(values[labelled]))
    everyone = Labelled(values, cohort.families, site_numbers(cohort, sites))

    by_site = site_folds(everyone, target, number_sites(cohort))
    if "site" in itself:
        by_site = by_site.first(0)
    return Plan(
        cohort=cohort,
        target=target,
        truth=cells,
        everyone=everyone,
        covariates=covariates,
        itself=itself,
        sites=sites,
        specs=learners_of(settings, target),
        split=repeated_folds(everyone, target, count, preset.repeats, settings.random_seed),
        by_site=by_site,
        cache=cache,
        seed=settings.random_seed,
    )
