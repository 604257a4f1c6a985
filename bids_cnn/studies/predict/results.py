"""From a plan's finished jobs to the study's tables, images and saved models."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_cnn.bids.images import write_volume
from bids_cnn.bids.names import file_label, model_folder
from bids_cnn.bids.result_tables import read_meanings, write_table
from bids_cnn.cohort.comparability import describe_reference
from bids_cnn.cohort.splits import Split
from bids_cnn.engine.jobs import Runner
from bids_cnn.formats.models import StoredPredictDetails
from bids_cnn.spatial.grids import Volume
from bids_cnn.spatial.regions import all_structures
from bids_cnn.stats.intervals import CROSS_VALIDATED, jackknife
from bids_cnn.stats.roc import measure_auc
from bids_cnn.studies.crossval.baseline import cross_validate_covariates
from bids_cnn.studies.crossval.jobs import complete
from bids_cnn.studies.crossval.saliency import mean_saliency, write_saliency
from bids_cnn.studies.crossval.saving import save_fits
from bids_cnn.studies.crossval.validation import CrossValidation
from bids_cnn.studies.predict.baseline import from_covariates
from bids_cnn.studies.predict.evidence import SIGNIFICANT, contrasts, outline_p_value, regional_effects
from bids_cnn.studies.predict.features import as_matrix
from bids_cnn.studies.predict.inputs import SMOOTH_GRID, grid_of, region_names
from bids_cnn.studies.predict.metrics import (
    Measures,
    difference_table,
    measure,
    measure_left_out_sites,
    metric_table,
    prediction_table,
)
from bids_cnn.studies.predict.protocol import Plan

BASELINE = "covariates"
MOST_EXPOSURE = 0.75
"""A model is not saved if one person's map could be made to have a larger share than this of an image in it."""
_STATISTICS = {
    "t": "t statistic, given the covariates, with people weighted by their maps' noise",
    "p": "p-value, corrected over voxels, maps and classes",
}


def meanings() -> dict[str, Any]:
    """What the study's own columns mean."""
    return read_meanings(Path(__file__).parent)


def difference_image(name: str, kind: str, statistic: str) -> Path:
    """The file of a contrast's ``t`` or ``p`` in one kind of map, within the study's folder."""
    return Path("differences", f"{file_label(name)}_{kind}_{statistic}.nii.gz")


@dataclass(frozen=True)
class Results:
    """What a plan gave. Predictions are by learner, and are (labelled people, outputs)."""

    out_of_fold: dict[str, np.ndarray]
    site_left_out: dict[str, np.ndarray]
    predictions: pd.DataFrame
    """The rows of ``predictions.tsv``."""
    against_chance: float
    """The p-value without covariates."""
    beyond_covariates: float | None
    """That given them; None if the design cannot tell."""
    of_outlines: float | None
    """That of the second test, which is made if the first finds nothing."""


def _gathered(plan: Plan, validations: Mapping[str, CrossValidation], split: Split) -> dict[str, np.ndarray]:
    """The labelled people's predictions by each learner, and by the covariates alone in the same folds."""
    found = {name: validation.predictions() for name, validation in validations.items()}
    if found and not plan.covariates.columns.empty:
        baseline = partial(from_covariates, plan.everyone, plan.target)
        found[BASELINE] = cross_validate_covariates(baseline, plan.cohort.covariates[list(plan.covariates)], split)
    return {name: predicted[plan.labelled] for name, predicted in found.items()}


def _p_value(plan: Plan, *, given_covariates: bool) -> float | None:
    job = plan.test(given_covariates=given_covariates)
    if job is None:
        return None
    return float(job.load()["p"])


def _test_outlines(plan: Plan, beyond_covariates: float | None, runner: Runner) -> float | None:
    jobs = plan.outlining()
    if not jobs or beyond_covariates is None or beyond_covariates <= SIGNIFICANT:
        return None
    complete(jobs, runner)
    peaks = np.hstack([job.load()["peaks"] for job in jobs])
    return outline_p_value(peaks, contrasts(plan.people, plan.target, plan.covariates).values())


def run_plan(plan: Plan, runner: Runner) -> Results:
    """Do a plan's jobs, and gather what they found."""
    complete(plan.jobs(), runner)
    tables = []
    for name, validation in plan.validations.items():
        table = prediction_table(plan.target, plan.cohort, name, validation.predictions(), plan.priors)
        tables.append(table.assign(truth=plan.target.deidentify(plan.truth)))
    beyond_covariates = _p_value(plan, given_covariates=True)
    return Results(
        out_of_fold=_gathered(plan, plan.validations, plan.split),
        site_left_out=_gathered(plan, plan.site_validations, plan.by_site),
        predictions=pd.concat(tables, ignore_index=True),
        against_chance=_p_value(plan, given_covariates=False) or 1.0,
        beyond_covariates=beyond_covariates,
        of_outlines=_test_outlines(plan, beyond_covariates, runner),
    )


def _measured(plan: Plan, results: Results, screened: pd.Series | None) -> dict[str, Measures]:
    values = plan.people.values
    weights = jackknife(plan.people.families)
    sites = np.full(len(values), -1)
    for number, fold in enumerate(plan.by_site.folds):
        sites[np.isin(plan.labelled, fold.test)] = number

    found = {}
    for name, predicted in results.out_of_fold.items():
        found[name] = measure(plan.target, values, predicted, plan.priors, weights)
    for name, predicted in results.site_left_out.items():
        found[name] |= measure_left_out_sites(plan.target, values, predicted, sites, weights)
    if screened is not None:
        scores = screened.reindex(np.array(plan.cohort.people)[plan.labelled]).to_numpy(float)
        known = np.isfinite(scores)
        metric = "auc"
        if len(plan.target.classes) > 2:
            metric = "auc_any_patient"
        found["screen"] = {metric: measure_auc(scores[known], values[known] > 0, weights[:, known])}
    return found


def _split_rows(plan: Plan) -> list[dict[str, object]]:
    people = np.array(plan.cohort.people)
    count = len(plan.split.folds) // plan.split.repeats
    rows: list[dict[str, object]] = []
    for number, fold in enumerate(plan.split.folds):
        for person in people[fold.test]:
            rows.append({"participant_id": person, "repeat": 1 + number // count, "fold": 1 + number % count})
    return rows


def _regional_values(plan: Plan) -> dict[str, np.ndarray]:
    stacks = plan.stacks("regions", np.arange(len(plan.labelled)))
    return {kind: as_matrix(stack) for kind, stack in stacks.items()}


def write_tables(folder: Path, plan: Plan, results: Results, screened: pd.Series | None) -> None:
    """Write the study's tables.

    Args:
        folder: The study's.
        plan: What was done.
        results: What it gave.
        screened: The screen's score by participant id, if it ran.
    """
    measured = _measured(plan, results, screened)
    tests = [{"model": "linear", "metric": "permutation_p", "value": results.against_chance}]
    if not plan.covariates.columns.empty:
        beyond = results.beyond_covariates or np.nan
        tests.append({"model": "linear", "metric": "permutation_p_given_covariates", "value": beyond})
    if results.of_outlines is not None:
        tests.append({"model": "compact", "metric": "outline_p", "value": results.of_outlines})
    tables = {
        "metrics": pd.concat([metric_table(measured, CROSS_VALIDATED), pd.DataFrame(tests)]),
        "differences": difference_table(measured, CROSS_VALIDATED),
        "predictions": results.predictions,
        "split": pd.DataFrame(_split_rows(plan)),
    }
    comparisons = contrasts(plan.people, plan.target, plan.covariates)
    if comparisons:
        tables["regional_effects"] = regional_effects(_regional_values(plan), region_names(), comparisons)
    for name, table in tables.items():
        if not table.empty:
            write_table(folder / f"{name}.tsv", table, meanings())


def write_relevance(folder: Path, plan: Plan) -> dict[str, list[str]]:
    """Write what the models of everyone rely on into the study's folder, and return the methods of each learner."""
    methods = {}
    for learner in plan.validations:
        saliency = mean_saliency(plan.explanations(learner))
        methods[learner] = list(saliency)
        affine = grid_of(learner).affine
        for output, name in enumerate(plan.target.output_names):
            images = {method: Volume(maps[output], affine) for method, maps in saliency.items()}
            sidecar = {"Description": f"Relevance of each voxel to {name}, in the model of everyone"}
            write_saliency(folder, learner, file_label(name), images, sidecar)
    return methods


def write_differences(folder: Path, plan: Plan) -> list[dict[str, object]]:
    """Write the voxelwise tests into the study's folder, and return each one's ``name``, ``map`` and ``ml`` found."""
    jobs = plan.voxelwise()
    found: list[dict[str, object]] = []
    for (name, kind), job in jobs.items():
        maps = job.load()
        maps["p"] = np.minimum(maps["p"] * len(jobs), 1)
        for statistic, meaning in _STATISTICS.items():
            image = Volume(maps[statistic], SMOOTH_GRID.affine)
            write_volume(folder / difference_image(name, kind, statistic), image, {"Description": meaning})
        voxels = (maps["p"] <= SIGNIFICANT).sum()
        found.append({"name": name, "map": kind, "ml": float(voxels * SMOOTH_GRID.spacing.prod() / 1000)})
    return found


def save_models(folder: Path, plan: Plan) -> list[str]:
    """Save the models of everyone in the study's folder, and return the learners that would give a map away."""
    cohort = plan.cohort
    details: StoredPredictDetails = {
        "target": plan.target.to_stored(),
        "sites": plan.sites,
        "structures": list(all_structures()),
        "reference": describe_reference(cohort, plan.labelled),
    }
    unsaved = []
    for spec in plan.specs:
        saved = plan.validations[spec.name].saved
        state = saved[0].load()
        if state["notes.exposure"] > MOST_EXPOSURE:
            unsaved.append(spec.name)
            continue
        shared, members = plan.estimator(spec).saved_arrays(state)
        path = folder / model_folder(spec.name)
        save_fits(path, "predict", cohort, saved, dict(details), shared=shared, states=[members])
    return unsaved
