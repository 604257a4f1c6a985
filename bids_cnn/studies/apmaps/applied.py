"""Scoring real maps with models that were trained on altered healthy ones. Verdicts on patients are the screen's."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from bids_cnn.cohort.cohort import Cohort, Reader
from bids_cnn.cohort.comparability import beyond_ages, differences
from bids_cnn.engine.jobs import Runner
from bids_cnn.errors import UsageError
from bids_cnn.models.saved import SavedModel
from bids_cnn.stats.conformal import LEAST_CONTROLS, cut, highest
from bids_cnn.studies.apmaps.detectors import details_of, region_of
from bids_cnn.studies.apmaps.inputs import coverage_of, map_reader
from bids_cnn.studies.apmaps.jobs import score_unaltered
from bids_cnn.studies.crossval.saving import Apply, apply_saved

_OTHER_COLUMNS = (
    "participant_id",
    "session_id",
    "scan",
    "model",
    "seen_in_training",
    "any_region",
    "cut",
    "caution",
    "patient",
    "baseline",
)


def column_of(region: str) -> str:
    """The column of a region's scores. A mask file may have any name.

    >>> column_of("putamen"), column_of("scan")
    ('putamen', 'scan_score')
    """
    if region in _OTHER_COLUMNS:
        return f"{region}_score"
    return region


def _by_learner(models: Sequence[SavedModel]) -> dict[str, list[SavedModel]]:
    grouped = defaultdict(list)
    for model in models:
        grouped[model.learner].append(model)
    for learner, of_learner in grouped.items():
        if len({details_of(model).region for model in of_learner}) < len(of_learner):
            raise UsageError(f"The {learner} models repeat a region; apply each with its own --label")
    return grouped


def _masks(models: Sequence[SavedModel]) -> dict[str, np.ndarray]:
    return {region.name: region.mask() for region in map(region_of, models)}


def readers(models: Sequence[SavedModel]) -> dict[str, Reader]:
    """What some models need from each map.

    Args:
        models: This study's, for one kind of map.

    Returns:
        The reader for that kind.
    """
    _by_learner(models)
    return {models[0].map: map_reader(_masks(models))}


def _cautions(model: SavedModel, cohort: Cohort) -> pd.Series:
    """For each map, why it cannot be compared with the model's controls, or None."""
    reference = details_of(model).reference
    everyone = np.arange(len(cohort))
    scanners = differences(cohort, reference)
    ages = beyond_ages(cohort, reference, everyone, everyone[:0])
    return pd.Series([scanner or age or None for scanner, age in zip(scanners, ages, strict=True)], dtype=object)


def _stored_cut(models: Sequence[SavedModel]) -> float | None:
    """The 95th percentile of ``any_region`` in the controls, if the models hold their scores."""
    if not all(model.legacy.has_control_scores for model in models):
        return None
    if len({model.shared["control_fingerprints"].tobytes() for model in models}) > 1:
        return None
    controls = np.column_stack([model.shared["control_scores"] for model in models])
    standardised = np.empty(controls.shape)
    for row, scores in enumerate(controls):
        others = controls
        if len(controls) >= LEAST_CONTROLS:
            others = np.delete(controls, row, axis=0)
        standardised[row] = (scores - others.mean(axis=0)) / (others.std(axis=0) + 1e-12)
    return cut(highest(standardised))


def predict(models: Sequence[SavedModel], cohort: Cohort, runner: Runner) -> pd.DataFrame:
    """Score a cohort.

    Args:
        models: This study's.
        cohort: Read with ``readers``.
        runner: Runs the scoring.

    Returns:
        A row for each learner and map. A region's score is in standard deviations above the model's controls, and
        NaN where every fold has seen the person, or the map does not cover the region.
    """
    jobs = []
    for model in models:
        jobs.append(Apply(model, "detect", partial(score_unaltered, cohort.stacks["maps"], details_of(model).output)))
    folders = [model.folder for model in models]
    applied = dict(zip(folders, apply_saved(jobs, cohort, runner), strict=True))
    covered = dict(zip(_masks(models), coverage_of(cohort, needs_all=True)[:, 0].T, strict=True))

    tables = []
    for learner, of_learner in _by_learner(models).items():
        table = cohort.rows().assign(model=learner, seen_in_training=False)
        columns = []
        for model in of_learner:
            details = details_of(model)
            found = applied[model.folder]
            scores = (found.predictions[:, 0] - details.control_mean) / (details.control_sd + 1e-12)
            columns.append(column_of(details.region))
            table[columns[-1]] = np.where(covered[details.region], scores, np.nan)
            table["seen_in_training"] |= found.seen

        table["any_region"] = table[columns].max(axis=1)
        stored_cut = _stored_cut(of_learner)
        if stored_cut is not None:
            table["cut"] = stored_cut
        table["caution"] = _cautions(of_learner[0], cohort)
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def describe(models: Sequence[SavedModel]) -> dict[str, object]:
    """What the report on applied models says about them, for ``study.json``."""
    described = []
    for model in models:
        details = details_of(model)
        described.append({"learner": model.learner, "region": details.region, "controls": details.controls})
    return {"map": models[0].map, "models": described}
