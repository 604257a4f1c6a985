"""Saved models on new people. If their tables have the target too, this is an external validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bids_cnn.bids.result_tables import write_table
from bids_cnn.cohort.choice import select_studied_scans
from bids_cnn.cohort.cohort import Cohort, Reader
from bids_cnn.cohort.columns import explain_column
from bids_cnn.cohort.comparability import differences
from bids_cnn.cohort.roles import role_of
from bids_cnn.engine.jobs import Runner
from bids_cnn.errors import UsageError
from bids_cnn.models.interface import Learner, part
from bids_cnn.models.saved import SavedModel
from bids_cnn.reporting.folders import write_about
from bids_cnn.stats.intervals import jackknife
from bids_cnn.studies.crossval.saving import Apply, apply_saved, require_distinct_learners
from bids_cnn.studies.predict.ensemble import Ensemble
from bids_cnn.studies.predict.estimator import Inputs, task_of
from bids_cnn.studies.predict.inputs import predict_readers, views_of
from bids_cnn.studies.predict.metrics import Measures, measure, metric_table, prediction_table
from bids_cnn.studies.predict.networks import Predictor
from bids_cnn.studies.predict.protocol import inputs_of
from bids_cnn.studies.predict.results import meanings
from bids_cnn.studies.predict.target import Target, match_classes, match_numbers, read_cells
from bids_cnn.studies.run import GroupRun


def _truth_column(run: GroupRun, target: Target, cohort: Cohort) -> str | None:
    """The new people's column for the target, which may go by another of its usual names."""
    role = role_of(target.name)
    is_diagnosis = target.has_controls or role == "diagnosis"
    if is_diagnosis and run.settings.diagnosis and cohort.diagnosis.column:
        return cohort.diagnosis.column
    if target.name in run.phenotype.columns:
        return target.name
    if role == "diagnosis":
        return cohort.diagnosis.column
    if role:
        return run.phenotype.find(role, "--covariates")
    return None


def read_truth(run: GroupRun, target: Target, cohort: Cohort) -> pd.Series | None:
    """Read the new people's target in a saved model's terms, and say how.

    Args:
        run: It has their tables.
        target: The model's.
        cohort: The new people.

    Returns:
        A number or a class for each row; None if the tables do not have the target.
    """
    column = _truth_column(run, target, cohort)
    if column is None:
        return None
    cells = read_cells(cohort, run.phenotype, column)
    notes = explain_column(run.phenotype, column, role_of(column))
    if target.classes:
        truth, bare = match_classes(target, cells, cohort, run.phenotype, column)
        run.require_same_coding(target.name, bare, target.classes)
        counts = truth.value_counts()
        listing = ", ".join(f"{name} ({counts.get(name, 0)})" for name in target.classes)
        notes.append(f"By the column {column}, the scans are of the model's classes {listing}.")
        unseen = ", ".join(f"{name} ({count})" for name, count in counts.items() if name not in target.classes)
        if unseen:
            notes.append(
                f"The model never learnt {unseen}. It calls them one of its own classes, and no metric counts them."
            )
    else:
        truth, converted = match_numbers(target, cells, run.phenotype, column)
        notes += converted
    for note in notes:
        cohort.note(note)
        run.say(note)
    return truth


@dataclass(frozen=True)
class ExternalValidation:
    """The new participants' target, and the scans on which a saved model is measured."""

    truth: pd.Series
    """As ``read_truth`` returns it."""
    is_studied: np.ndarray
    """(rows,): whether each is the one scan that counts for its participant."""
    visit_note: str
    """A sentence that names the visit; empty if nobody has several."""


def plan_validation(run: GroupRun, target: Target, cohort: Cohort) -> ExternalValidation | None:
    """Read the target, and choose among the scans that have one as training does. None if the tables lack it."""
    truth = read_truth(run, target, cohort)
    if truth is None:
        return None
    rows = np.flatnonzero(np.isfinite(target.values(truth)))
    is_studied = np.zeros(len(cohort), bool)
    is_studied[rows], note = select_studied_scans([cohort.scans[row] for row in rows], run.phenotype, {})
    if note:
        note = f"Every scan is scored, and the metrics count one for each participant. {note}"
        cohort.note(note)
        run.say(note)
    return ExternalValidation(truth, is_studied, note)


def _validate(
    target: Target, cohort: Cohort, validation: ExternalValidation, predicted: np.ndarray, priors: np.ndarray
) -> Measures:
    """Measure the predictions for the studied scans that have one."""
    values = target.values(validation.truth)
    rows = np.flatnonzero(validation.is_studied & np.isfinite(predicted[:, 0]))
    if len(set(values[rows])) < 2:
        return {}
    return measure(target, values[rows], predicted[rows], priors, jackknife(cohort.families[rows]))


def _views_of(model: SavedModel) -> set[str]:
    if model.legacy.uses_smooth_view:
        return {"smooth"}
    return views_of(model.learner)


def readers_for(models: Sequence[SavedModel]) -> dict[str, Reader]:
    """What some saved ``models`` of one target need from each kind of map."""
    require_distinct_learners(models)
    views = {view for model in models for view in _views_of(model)}
    lists = {tuple(model.details["structures"]) for model in models if model.details["structures"]}
    if len(lists) > 1:
        raise UsageError("These models take the volumes of different regions; apply each with its own --label")
    filled = any(model.legacy.fills_missing_voxels for model in models)
    return predict_readers(list(models[0].maps), views, max(lists, default=()), filled=filled)


def _predict(model: SavedModel, inputs: Inputs, learners: Sequence[Learner]) -> np.ndarray:
    shared = model.shared
    if not learners:
        return Ensemble.restore(shared).predict(inputs)
    (view,) = _views_of(model)
    return Predictor(learners, part("calibration", shared), shared.get("usual"), view).predict(inputs)


def predict_new_people(
    models: Sequence[SavedModel],
    cohort: Cohort,
    validation: ExternalValidation | None,
    runner: Runner,
    folder: Path | None,
) -> pd.DataFrame:
    """Predict new people.

    Args:
        models: Of one target.
        cohort: The new people, with their sites under the models' names.
        validation: From ``plan_validation``.
        runner: Does the work.
        folder: If given, it gets the metrics and what else the report needs.

    Returns:
        The rows of ``predictions.tsv``. People whom a model learnt from get no prediction.
    """
    details = models[0].details
    target = Target.from_stored(details["target"])
    jobs = []
    for model in models:
        inputs = inputs_of(cohort, _views_of(model), model.details["sites"])
        jobs.append(Apply(model, task_of(target), partial(_predict, model, inputs)))
    cautions = [caution or None for caution in differences(cohort, details["reference"])]

    tables = []
    measured = {}
    for model, found in zip(models, apply_saved(jobs, cohort, runner), strict=True):
        predicted = found.predictions
        priors = model.shared.get("calibration.priors", np.ones(1))
        table = prediction_table(target, cohort, model.learner, predicted, priors)
        table = table.assign(seen_in_training=found.seen, truth=None, caution=cautions, in_metrics=False)
        if validation:
            table = table.assign(
                truth=target.deidentify(validation.truth),
                in_metrics=validation.is_studied & np.isfinite(predicted[:, 0]),
            )
            measured[model.learner] = _validate(target, cohort, validation, predicted, priors)
        tables.append(table)

    if folder:
        visit_note = validation.visit_note if validation else ""
        stored_target = models[0].source["details"]["target"]
        write_about(folder, {"target": stored_target, "maps": list(models[0].maps), "visit_note": visit_note})
        if any(measured.values()):
            write_table(folder / "metrics.tsv", metric_table(measured, 1), meanings())
    return pd.concat(tables, ignore_index=True)
