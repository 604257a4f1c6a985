"""The study's saved models: for each learner and region, a detector of that region's change."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np

from bids_cnn.bids.names import model_folder
from bids_cnn.cohort.cohort import Cohort
from bids_cnn.cohort.comparability import describe_reference
from bids_cnn.formats.models import StoredApmapsDetails, StoredPopulation
from bids_cnn.models.saved import SavedModel
from bids_cnn.studies.apmaps.experiments import Outcome, questions_to_save
from bids_cnn.studies.apmaps.measuring import Answer, Bench, Question
from bids_cnn.studies.apmaps.privacy import exposure_of, folds_to_save
from bids_cnn.studies.crossval.saving import save_fits
from bids_cnn.studies.regions import Region


@dataclass(frozen=True)
class Details:
    """What a model's ``model.json`` says of it. The region's voxels are in ``shared.npz``."""

    region: str
    change: list[float]
    """The least and the most that it was trained on, in percent."""
    for_patients: bool
    """Whether those changes were patchy."""
    controls: int
    control_mean: float
    control_sd: float
    """Of the scores of unaltered maps that were not trained on."""
    output: int
    """Which of the learner's outputs is this region's."""
    reference: StoredPopulation
    """The controls' scanners and ages, from ``describe_reference``."""

    def to_stored(self) -> StoredApmapsDetails:
        return {
            "region": self.region,
            "change": self.change,
            "for_patients": self.for_patients,
            "controls": self.controls,
            "control_mean": self.control_mean,
            "control_sd": self.control_sd,
            "output": self.output,
            "reference": self.reference,
        }


def details_of(model: SavedModel) -> Details:
    """Read a model's details.

    Args:
        model: One of this study's.

    Returns:
        Its details.
    """
    stored = cast("StoredApmapsDetails", model.details)
    return Details(
        region=stored["region"],
        change=stored["change"],
        for_patients=stored["for_patients"],
        controls=stored["controls"],
        control_mean=stored["control_mean"],
        control_sd=stored["control_sd"],
        output=stored["output"],
        reference=stored["reference"],
    )


def region_of(model: SavedModel) -> Region:
    """The region that a model of this study was trained on, whatever today's atlas says."""
    return Region(details_of(model).region, model.shared["region"])


def _answers_to(questions: Sequence[Question], outcome: Outcome) -> Sequence[Answer]:
    """For every fold, an answer of the fit that is saved. The scores of the originals are the same at any intensity."""
    first = questions[0]
    (region,) = first.lesson.regions
    experiment = "curves"
    if first.lesson.kind == "patchy":
        experiment = "patchy"
    trials = []
    for trial in outcome.trials:
        condition = trial.condition
        if (condition.experiment, condition.model, condition.trained_on) == (experiment, first.model, region):
            trials.append(trial)
    usual = [trial for trial in trials if trial.condition.intensity * first.lesson.signs[0] >= 0]
    return min(usual, key=lambda trial: abs(trial.condition.intensity - first.tested_at[0])).answers


def _details(questions: Sequence[Question], bench: Bench, outcome: Outcome, cohort: Cohort) -> Details:
    first = questions[0]
    answers = _answers_to(questions, outcome)
    tested = np.concatenate([answer.test[:, 0] + answer.cut for answer in answers])
    # Each fit has an offset of its own, so the mean is taken from the folds that are saved.
    unseen = []
    for question in questions:
        answer = answers[question.fold]
        unseen.append(np.concatenate([answer.validation[:, 0], answer.test[:, 0]]) + answer.cut)

    output = bench.test_for(first).output
    (alteration,) = bench.head_for(first)
    return Details(
        region=first.lesson.regions[0],
        change=sorted(alteration.ranges[0]),
        for_patients=alteration.patchy,
        controls=len(np.unique(np.concatenate([answer.people for answer in answers]))),
        control_mean=float(np.concatenate(unseen).mean()),
        control_sd=_control_sd(tested, unseen),
        output=output,
        reference=describe_reference(cohort, np.arange(len(cohort))),
    )


def _control_sd(tested: np.ndarray, unseen: Sequence[np.ndarray]) -> float:
    """That of all folds' test people; or where few folds were fitted, of their validation people too."""
    return float(max(tested, np.concatenate(unseen), key=len).std())


def _write_model(folder: Path, questions: Sequence[Question], bench: Bench, outcome: Outcome, cohort: Cohort) -> None:
    learner = questions[0].model
    details = _details(questions, bench, outcome, cohort)
    high = outcome.levels.median(learner, details.region, "H")
    fits = [bench.kept_fit(question) for question in questions]
    (region,) = bench.head_for(questions[0])[0].regions
    path = folder / model_folder(learner, details.region, f"{high:g}")
    save_fits(path, "apmaps", cohort, fits, dict(details.to_stored()), shared={"region": region.voxels})


def write_models(folder: Path, bench: Bench, outcome: Outcome, cohort: Cohort) -> list[str]:
    """Save a model for each learner and region, with as many folds as give nobody's map away.

    Args:
        folder: The study's.
        bench: What the experiments ran on.
        outcome: What they found.
        cohort: The people.

    Returns:
        The learners of which no model could be saved.
    """
    regions = list(bench.design.signs)
    questions = {}
    exposures = {}
    for learner in bench.design.learners:
        questions[learner] = [questions_to_save(bench, outcome.levels, learner, region) for region in regions]
        states = [bench.kept_fit(by_fold[0]).load() for by_fold in questions[learner]]
        exposures[learner] = exposure_of(states)

    least_covered = min((bench.covering([region]) for region in regions), key=np.sum)
    counts = folds_to_save(exposures, bench.folds, least_covered)
    for learner, count in counts.items():
        for by_fold in questions[learner]:
            kept = [question for question in by_fold if question.fold < count]
            if kept:
                _write_model(folder, kept, bench, outcome, cohort)
    return [learner for learner, count in counts.items() if count == 0]
