"""Applying saved models to new people, from the command line and from Python alike."""

import dataclasses
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from bids_cnn.bids.result_tables import write_table
from bids_cnn.cohort.cohort import Cohort
from bids_cnn.errors import DataError, UsageError
from bids_cnn.formats.results import StoredAppliedResults
from bids_cnn.models.interface import Spec
from bids_cnn.models.learners import parse_models
from bids_cnn.models.saved import SavedModel, open_models
from bids_cnn.settings import Settings
from bids_cnn.studies import load_study
from bids_cnn.studies.base import Study
from bids_cnn.studies.options import require_used
from bids_cnn.studies.run import GroupRun

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Application:
    """Saved models, and the scans that they are about to score."""

    run: GroupRun
    study: Study
    models: Sequence[SavedModel]
    cohort: Cohort
    plan: Any
    """What the study's ``plan_applied`` returned."""

    def predict(self, folder: Path | None = None) -> pd.DataFrame:
        """The rows of ``predictions.tsv``. Given a folder, the study also writes there what its report needs."""
        return self.study.apply(self.models, self.cohort, self.plan, self.run.engine, folder)

    def publish(self) -> None:
        """Write the folder ``applied``."""
        about: StoredAppliedResults = {"study": self.study.name, "cohort": self.cohort.describe(self.run.settings)}
        with self.run.results("applied", about, self.study.report_applied) as folder:
            write_table(folder / "predictions.tsv", self.predict(folder), self.study.meanings(self.models))


def _with_functions(models: Sequence[SavedModel], settings: Settings) -> list[SavedModel]:
    """The models, each with the user's function for its network if ``--model`` names one."""
    functions = {spec.name: spec.file for spec in parse_models(settings.model, Spec("", "detect"))}
    return [dataclasses.replace(model, function=functions.get(model.learner)) for model in models]


def plan_application(run: GroupRun, models: Sequence[SavedModel]) -> Application:
    """Gather every scan that the models can score, and check that its maps were made as theirs were.

    Args:
        run: It has the new people's maps and tables.
        models: Of one study, and taking the same input.

    Returns:
        The work, not yet done.
    """
    settings = run.settings
    models = _with_functions(models, settings)
    first = models[0]
    study = load_study(first.study)
    require_used(settings, ("model", "covariates", *study.options_when_applied), "--apply")
    if set(settings.study) - {study.name} or set(settings.map) - set(first.maps):
        raise UsageError(
            f"These are models of the {study.name} study, for {', '.join(first.maps)}; leave out --study and --map"
        )

    cohort = run.cohort(study.readers(models), unit="scan", bridges=first.bridges)
    for kind, maps in cohort.maps.items():
        cohort.cautions += first.compare_provenance(kind, (one.provenance for one in maps))
    run.write_quality()
    if not cohort:
        reasons = "".join(f"\n  {label} {reason}" for label, reason in list(cohort.left_out.items())[:10])
        raise DataError(f"No map is usable; see group/quality.tsv{reasons}")
    plan = study.plan_applied(run, models, cohort)
    for caution in dict.fromkeys(cohort.cautions):
        log.warning("Caution: %s.", caution)
    log.info("Applying %d model(s) to %d maps.", len(models), len(cohort))
    return Application(run, study, models, cohort, plan)


def apply_models(run: GroupRun) -> None:
    """Apply the models that ``--apply`` names to the people of a ``run``, and write the folder ``applied``."""
    application = plan_application(run, open_models(run.settings.apply))
    if not run.settings.dry_run:
        application.publish()
