"""The predict study, from the maps and labels on disk to its folder of results."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bids_cnn.bids.result_tables import read_results
from bids_cnn.bids.tables import column_key
from bids_cnn.cohort.cohort import Cohort
from bids_cnn.cohort.covariates import CONFOUNDS
from bids_cnn.cohort.diagnosis import read_diagnosis
from bids_cnn.engine.jobs import Runner
from bids_cnn.errors import DataError, NoInputError
from bids_cnn.formats.results import StoredPredictResults
from bids_cnn.models.saved import SavedModel
from bids_cnn.reporting.folders import write_about
from bids_cnn.settings import Settings
from bids_cnn.spatial.grids import GRID_3MM
from bids_cnn.spatial.regions import all_structures
from bids_cnn.studies.base import Study
from bids_cnn.studies.crossval.jobs import seconds_for
from bids_cnn.studies.predict.applied import ExternalValidation, plan_validation, predict_new_people, readers_for
from bids_cnn.studies.predict.ensemble import has_volumes
from bids_cnn.studies.predict.evidence import overall_comparison, verdict, what_is_lacking
from bids_cnn.studies.predict.inputs import ENSEMBLES, LEAST_SEEN, VOLUMES, predict_readers, views_of
from bids_cnn.studies.predict.protocol import Plan, learners_of, make_plan
from bids_cnn.studies.predict.report import write_report
from bids_cnn.studies.predict.results import (
    Results,
    meanings,
    run_plan,
    save_models,
    write_differences,
    write_relevance,
    write_tables,
)
from bids_cnn.studies.predict.target import Target, read_target
from bids_cnn.studies.run import GroupRun

USUAL_MAPS = ("md", "fa", "gm", "modulated", "t1w")


def _target_column(run: GroupRun) -> str:
    """The column that ``--target`` names, by its own name or by its role, or else the diagnosis."""
    phenotype = run.phenotype
    diagnosis = read_diagnosis(phenotype, run.settings.diagnosis)
    if run.settings.target:
        named = column_key(run.settings.target)
        if named not in phenotype.columns and named in (*CONFOUNDS, "diagnosis"):
            return phenotype.find(named, "--target") or phenotype.require(named)
        return phenotype.require(named)
    column = diagnosis.column
    if column is None or len({cell.casefold() for cell in phenotype.cells(column).values()}) < 2:
        raise NoInputError(diagnosis.doubt or "There is no --target, and no diagnosis column with two or more values")
    diagnosis.require_clear()
    return column


def _notes_on(plan: Plan) -> list[str]:
    notes = [f"The target is the same as {name}, which is therefore no covariate." for name in plan.itself]
    incomplete = plan.covariates.isna().any(axis=1).sum()
    if incomplete:
        notes.append(
            f"{incomplete} people lack a covariate. They are predicted, but are in no test given the covariates."
        )
    lacking = what_is_lacking(plan.people, plan.target, plan.covariates)
    if lacking:
        notes.append(lacking)
    return notes


def _about(plan: Plan, results: Results, settings: Settings) -> StoredPredictResults:
    """What ``study.json`` holds."""
    target = plan.target
    trained = [spec for spec in plan.specs if spec.name not in ENSEMBLES]
    if target.classes:
        cohort = plan.cohort.describe(settings, plan.truth, target.classes[0])
    else:
        cohort = plan.cohort.describe(settings)
    return {
        "cohort": cohort,
        "target": target.to_stored(),
        "maps": list(plan.cohort.maps),
        "outputs": target.output_names,
        "labelled": len(plan.people),
        "covariates": list(plan.covariates),
        "with_covariates": len(overall_comparison(plan.people, target, plan.covariates).rows),
        "folds": len(plan.split.folds) // plan.split.repeats,
        "repeats": plan.split.repeats,
        "sites": len(plan.by_site.folds),
        "sites_removed": len(plan.sites),
        "permutation_p": results.against_chance,
        "permutation_p_given_covariates": results.beyond_covariates,
        "outline_p": results.of_outlines,
        "verdict": verdict(results.against_chance, results.beyond_covariates, results.of_outlines),
        "lacking": what_is_lacking(plan.people, target, plan.covariates),
        "epochs": settings.epochs if trained else None,
        "precision": {spec.name: spec.precision for spec in trained},
        "views": sorted({name.partition("-")[0] for name in plan.cohort.stacks}),
        "with_volumes": VOLUMES in plan.cohort.stacks and bool(has_volumes(plan.cohort.stacks).mean() >= LEAST_SEEN),
    }


class Predicting(Study[Plan]):
    """Whether a column of the tables can be learnt from the maps."""

    name = "predict"
    own_options = ("target",)
    report = report_applied = staticmethod(write_report)
    readers = staticmethod(readers_for)

    def plan(self, run: GroupRun) -> Plan:
        settings = run.settings
        column = _target_column(run)
        kinds = list(settings.map) or run.shared_kinds(USUAL_MAPS)
        views = {"voxels", "regions"}
        for spec in learners_of(settings, Target(column, ())):
            views |= views_of(spec.name)
        cohort = run.cohort(predict_readers(kinds, views, list(all_structures())))
        try:
            target, cells, notes = read_target(cohort, run.phenotype, column)
            plan = make_plan(cohort, target, cells, settings, run.engine.cache)
        except DataError as error:
            if settings.target or settings.study:
                raise
            # Nobody asked for this study, so a cohort that is too small for it is no fault.
            raise NoInputError(str(error)) from None
        for note in [*notes, *_notes_on(plan)]:
            cohort.note(note)
            run.say(note)

        run.check_networks(plan.specs, (*GRID_3MM.shape, len(kinds)), len(plan.priors))
        title = f"Predict ({column} from {', '.join(kinds)})"
        run.announce(title, len(cohort), plan.specs, str(len(plan.fits)), seconds_for(plan.jobs()))
        return plan

    def companions(self, plan: Plan) -> tuple[str, ...]:
        if plan.target.has_controls:
            return ("screen",)
        return ()

    def run(self, run: GroupRun, plan: Plan) -> None:
        run.engine.expect("Predict", seconds_for(plan.jobs()))
        results = run_plan(plan, run.engine)
        screened = None
        if self.companions(plan) and "screen" in run.published:
            screened = read_results(run.published["screen"] / "people.tsv").set_index("participant_id")["score"]
        with run.results(self.name, _about(plan, results, run.settings), self.report) as folder:
            write_tables(folder, plan, results, screened)
            saliency = write_relevance(folder, plan)
            contrasts = write_differences(folder, plan)
            unsaved = save_models(folder, plan)
            write_about(folder, {"saliency": saliency, "contrasts": contrasts, "unsaved": unsaved})
        for learner in unsaved:
            run.say(
                f"The {learner} model is not saved: it rests so much on one person that it would give their map away."
            )

    def plan_applied(self, run: GroupRun, models: Sequence[SavedModel], cohort: Cohort) -> ExternalValidation | None:
        sites = {site for model in models for site in model.details["sites"] if site}
        if sites:
            run.add_covariates(cohort, ["site"], {"site": sorted(sites)})
        return plan_validation(run, Target.from_stored(models[0].details["target"]), cohort)

    def apply(
        self,
        models: Sequence[SavedModel],
        cohort: Cohort,
        plan: ExternalValidation | None,
        runner: Runner,
        folder: Path | None = None,
    ) -> pd.DataFrame:
        return predict_new_people(models, cohort, plan, runner, folder)

    def meanings(self, models: Sequence[SavedModel]) -> dict[str, Any]:  # noqa: ARG002
        return meanings()
