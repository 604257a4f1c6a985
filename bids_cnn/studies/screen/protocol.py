"""The screen of one cohort: model the controls, score them out of fold, and rank everyone among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bids_cnn.bids.files import read_arrays
from bids_cnn.cohort.cohort import Cohort
from bids_cnn.cohort.comparability import beyond_ages, describe_reference, differences, number_sites
from bids_cnn.cohort.splits import require_families
from bids_cnn.engine.jobs import Runner
from bids_cnn.models.anomaly import WEIGHTS
from bids_cnn.models.interface import Spec
from bids_cnn.settings import Settings
from bids_cnn.stats.conformal import Ranking, cut, rank_in_study, too_few
from bids_cnn.studies.crossval.estimator import Examples
from bids_cnn.studies.crossval.jobs import Fit, complete, seconds_for
from bids_cnn.studies.crossval.saving import save_fits
from bids_cnn.studies.crossval.validation import CrossValidation
from bids_cnn.studies.screen.claims import Claim
from bids_cnn.studies.screen.jobs import SECONDS_TO_PROBE, Probe, Screener
from bids_cnn.studies.screen.model import ScreenModel
from bids_cnn.studies.screen.people import (
    covariate_names,
    covariates_of,
    distinct_controls,
    older_than_controls,
    read_people,
    some_of,
)
from bids_cnn.studies.screen.plan import calibrated_columns, choose_baseline, plan_scoring
from bids_cnn.studies.screen.results import Verdicts, first_reasons
from bids_cnn.studies.screen.sensitivity import sensitivity_table
from bids_cnn.studies.screen.voters import handicaps, list_voters

LEARNER = "compact"
_LEAST_FAMILIES = 4
_PROBED = {"quick": 4, "standard": 8, "paper": 16}
"""The number of controls in whom the sensitivity is measured."""


@dataclass(frozen=True)
class FittedScreen:
    """All that a screen found and learnt."""

    verdicts: Verdicts
    sensitivity: pd.DataFrame | None
    """The rows of ``sensitivity.tsv``; None with a hypothesis."""
    model: ScreenModel
    final: Fit
    """That of all the controls."""

    def save(self, folder: Path) -> None:
        """Write the model into a new folder, with a copy of the network."""
        states = [[read_arrays(WEIGHTS)]]
        cohort = self.verdicts.cohort
        save_fits(
            folder, "screen", cohort, [self.final], dict(self.model.details), shared=self.model.arrays, states=states
        )


class Screening:
    """The work of one screen, planned but not begun."""

    def __init__(
        self, cohort: Cohort, claims: Sequence[Claim], unusual: np.ndarray, settings: Settings, runner: Runner
    ) -> None:
        """Choose the controls and the covariates, and divide the people.

        Args:
            cohort: It was read with ``screen_reader``.
            claims: The regions of a hypothesis, if there is one.
            unusual: (people,), the controls with unusual tissue. They are scored, and nothing is learnt from them.
            settings: Their preset and seed are used.
            runner: What will do the jobs.
        """
        self.cohort = cohort
        self.claims = tuple(claims)
        self.covariates = covariates_of(cohort, covariate_names(cohort))
        self.unusual = unusual
        self._runner = runner
        self._voters = list_voters(list(cohort.maps), claims)

        healthy = distinct_controls(cohort) & ~self.unusual
        self.baseline = choose_baseline(self.covariates, healthy, cohort.families)
        controls = self.baseline.controls
        require_families(cohort.families[controls], _LEAST_FAMILIES, "The screen", "a usable map and no diagnosis")
        self._probed = min(_PROBED[settings.preset], int(controls.sum()))
        self._codings = dict.fromkeys(cohort.maps, self.baseline.coding)
        self._people = read_people(cohort, self.covariates, self._codings, self.baseline.weights)
        rng = np.random.default_rng(settings.random_seed)
        split = plan_scoring(controls, cohort.families, number_sites(cohort), rng)
        screener = Screener(Spec(LEARNER, "outline"), self.claims)
        self.validation = CrossValidation(screener, Examples(self._people), split, runner.cache, settings.random_seed)

    @property
    def seconds(self) -> float:
        """About how long one core takes."""
        seconds = seconds_for(self.validation.jobs)
        if not self.claims:
            seconds += SECONDS_TO_PROBE * self._probed * len(self.cohort.maps)
        return seconds

    def run(self) -> FittedScreen:
        """Do the work."""
        cohort = self.cohort
        controls = self.baseline.controls
        complete(self.validation.jobs, self._runner)
        found = self.validation.findings()
        design = calibrated_columns(self.baseline.coding, self._people[0].design)
        ranking = rank_in_study(found["statistic"], design, controls, cohort.families, handicaps(self._voters))
        model = self._model(ranking)

        everyone = np.arange(len(cohort))
        cautions = first_reasons(
            [too_few(len(ranking.reference))] * len(cohort),
            beyond_ages(cohort, model.population, everyone, np.flatnonzero(controls)),
            older_than_controls(cohort, model.population, everyone, np.flatnonzero(controls)),
            self.baseline.coding.unsupported(self.covariates),
            differences(cohort, model.population),
        )
        cuts = np.full(len(cohort), cut(ranking.reference))
        verdicts = Verdicts(cohort, self.covariates, model, found, ranking.standard, ranking.p_values, cuts, cautions)
        sensitivity = None
        if not self.claims:
            sensitivity = self._sensitivity(ranking, design)
        return FittedScreen(verdicts, sensitivity, model, self.validation.saved[0])

    def _model(self, ranking: Ranking) -> ScreenModel:
        controls = np.flatnonzero(self.baseline.controls)
        return ScreenModel(
            codings=self._codings,
            references=[maps.reference(to_share=True) for maps in some_of(self._people, controls)],
            claims=list(self.claims),
            calibration=ranking.calibration,
            control_scores=ranking.reference,
            population=describe_reference(self.cohort, controls),
            sources={name: self.cohort.sources[name] for name in self.covariates},
        )

    def _sensitivity(self, ranking: Ranking, design: np.ndarray) -> pd.DataFrame:
        """The controls are taken in turn from each fold."""
        kinds = list(self.cohort.maps)
        mean, deviation = ranking.calibration.expected(design)
        cuts = mean + deviation * (cut(ranking.reference) + handicaps(self._voters))
        turns = []
        for fit in self.validation.fits:
            tested = fit.fold.test
            for turn, row in enumerate(tested[self.baseline.controls[tested]]):
                own = cuts[row].reshape(len(kinds), -1).round(4)
                turns.append((turn, Probe(self._runner.cache, fit, self.validation.inputs(np.array([row])), own)))
        turns.sort(key=lambda pair: pair[0])
        jobs = [job for _, job in turns[: self._probed]]
        complete(jobs, self._runner)
        return sensitivity_table(kinds, np.array([job.load()["sizes"] for job in jobs]))
