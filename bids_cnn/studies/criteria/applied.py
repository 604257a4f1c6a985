"""Rating new people with saved models."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from bids_cnn.bids.result_tables import write_table
from bids_cnn.cohort.cohort import Cohort, Reader
from bids_cnn.models.saved import SavedModel
from bids_cnn.reporting.applied import MOST_PICTURES
from bids_cnn.reporting.folders import write_about
from bids_cnn.studies.criteria.calls import sum_of_criteria, with_derived, within_scale
from bids_cnn.studies.criteria.flags import flags_of
from bids_cnn.studies.criteria.grades import Graded, column_meanings
from bids_cnn.studies.criteria.inputs import box_reader, missing_sides
from bids_cnn.studies.criteria.metrics import Agreement
from bids_cnn.studies.criteria.pictures import write_case
from bids_cnn.studies.criteria.ratings import Ratings
from bids_cnn.studies.criteria.saving import Details
from bids_cnn.studies.crossval.saving import Applied, require_distinct_learners


def readers(models: Sequence[SavedModel]) -> dict[str, Reader]:
    """What some models of one scale need from their kind of map."""
    require_distinct_learners(models)
    details = [Details.of(model) for model in models]
    with_shape = any(one.with_shape for one in details if one.view == "focus")
    views = {one.view for one in details}
    return {models[0].map: box_reader(details[0].scale, views, with_shape=with_shape)}


def grade_new_people(
    model: SavedModel, applied: Applied, cohort: Cohort, ratings: Ratings | None, studied: np.ndarray
) -> Graded:
    """Turn a saved model's outputs into grades.

    Args:
        model: The model.
        applied: Its outputs.
        cohort: With a row for each scan.
        ratings: Those of the new people, if there are any.
        studied: (rows,), as ``select_studied_scans`` gives.

    Returns:
        The grades.
    """
    details = Details.of(model)
    scale = details.scale
    table = within_scale(scale, applied.predictions, missing_sides(cohort), clip=not model.legacy.has_unclipped_sums)
    probabilities = None
    if details.ordinal:
        probabilities = details.ordinal.probabilities(sum_of_criteria(scale, table))
    table = with_derived(scale, table, details.cuts)
    return Graded(scale, cohort, table, probabilities, flags_of(cohort, details.usual), ratings, studied)


def write_applied(folder: Path, graded: Mapping[str, Graded]) -> None:
    """Write the first model's table of people and prevalence, each person's picture, and with ratings the agreement.

    Args:
        folder: The folder ``group/applied``.
        graded: Each learner's grades.
    """
    first = next(iter(graded.values()))
    scale = first.scale
    judged, representative = first.judged()
    first.write(folder, judged)
    for scan in first.cohort.scans[:MOST_PICTURES]:
        write_case(folder, str(scan.name), scan, scale)
    if judged.size:
        predictions = {name: one.predicted.iloc[judged] for name, one in graded.items()}
        agreement = Agreement(scale, first.rated.iloc[judged], predictions, first.cohort.families[judged], seed=0)
        write_table(folder / "metrics.tsv", agreement.metrics(), column_meanings(scale))
    write_about(folder, {"scale": scale.to_stored(), "representative": representative})
