"""The criteria study, from the maps and ratings on disk to its folders of results."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bids_cnn.bids.maps import Map
from bids_cnn.bids.names import datatype_of
from bids_cnn.bids.tables import Table
from bids_cnn.cohort.choice import select_studied_scans
from bids_cnn.cohort.cohort import Cohort
from bids_cnn.cohort.splits import write_split
from bids_cnn.engine.jobs import Runner
from bids_cnn.errors import DataError, NoInputError, UsageError
from bids_cnn.formats.results import StoredCriteriaResults, StoredRatingResults
from bids_cnn.models.interface import Spec
from bids_cnn.models.saved import SavedModel
from bids_cnn.reporting.folders import read_about, write_about
from bids_cnn.settings import Settings
from bids_cnn.studies.base import Study
from bids_cnn.studies.criteria import applied
from bids_cnn.studies.criteria.calls import Calibration
from bids_cnn.studies.criteria.grades import column_meanings
from bids_cnn.studies.criteria.inputs import RIDGE_ALONE, box_reader, is_segmented, view_of
from bids_cnn.studies.criteria.pictures import has_picture
from bids_cnn.studies.criteria.protocol import specs_of, split_rated
from bids_cnn.studies.criteria.rated import RatedCohort, learnable
from bids_cnn.studies.criteria.rating_page import write_rating_page, write_slices
from bids_cnn.studies.criteria.ratings import Ratings, has_ratings, read_ratings, require_same_scans
from bids_cnn.studies.criteria.report import write_applied_report, write_report
from bids_cnn.studies.criteria.results import grade, write_cases, write_tables
from bids_cnn.studies.criteria.saliency import write_relevance
from bids_cnn.studies.criteria.samples import predict_side_by_side
from bids_cnn.studies.criteria.saving import Details, save_learner
from bids_cnn.studies.criteria.scale import Scale, read_scale
from bids_cnn.studies.criteria.shapes import write_shape_report, write_shapes
from bids_cnn.studies.criteria.training import Training, plan_learners
from bids_cnn.studies.crossval.jobs import complete, seconds_for
from bids_cnn.studies.crossval.saving import Apply, apply_saved
from bids_cnn.studies.run import GroupRun

log = logging.getLogger(__name__)

_MOST_NAMED = 5
_MAP_SUMMARIES = 2
"""The mean and SD of the map, which come before the shape measures in a side's summary."""


def _scale(settings: Settings) -> Scale:
    """The scale, on the map that ``--map`` names if the scale leaves that open."""
    scale = read_scale(settings.scale)
    if not settings.map or settings.map == (scale.map,):
        return scale
    is_open = settings.scale and "map" not in scale.model_fields_set
    if is_open and len(settings.map) == 1 and settings.map[0] != "volume":
        return scale.model_copy(update={"map": settings.map[0]})
    message = f"The scale '{scale.name}' is learnt from the map {scale.map}, and --map names another"
    if settings.study or settings.ratings or settings.scale:
        raise UsageError(message)
    raise NoInputError(message)


def _ratings(run: GroupRun, scale: Scale) -> tuple[Ratings | None, list[Table]]:
    """Those of ``--ratings``, or else of participants.tsv if it has any; and the tables that ``--ratings`` names."""
    tables = run.rating_tables()
    for table in tables:
        table.require_spelt_as({one.name.participant for one in run.maps(scale.map)})
        require_same_scans(table, run.maps(scale.map), run.phenotype.people)
    if tables:
        return read_ratings(tables, scale), tables
    if has_ratings(run.phenotype.participants, scale):
        return read_ratings([run.phenotype.participants], scale), []
    return None, []


def _note_unused_ratings(run: GroupRun, cohort: Cohort, ratings: Ratings, studied: set[str]) -> None:
    unused = [person for person in ratings.values.index if person not in studied]
    if not unused:
        return
    names = ", ".join(unused[:_MOST_NAMED])
    if len(unused) > _MOST_NAMED:
        names += f" and {len(unused) - _MOST_NAMED} more"
    note = f"The ratings of {names} are not used, since the rated session has no usable map in this study."
    cohort.notes.append(note)
    run.say(note)


def _views(scale: Scale, specs: Sequence[Spec], maps: Sequence[Map]) -> list[str]:
    segmented = scale.is_hippocampal and all(map(is_segmented, maps))
    return [view_of(spec.name, segmented=segmented) for spec in specs]


@dataclass(frozen=True)
class Plan:
    """The people, and if some are rated, what will be learnt from them."""

    scale: Scale
    cohort: Cohort
    with_shape: bool
    """As for ``box_reader``."""
    rated: RatedCohort | None = None
    learners: Sequence[Training] = ()


@dataclass(frozen=True)
class NewRatings:
    """What is known of the people whom a saved model is to grade."""

    ratings: Ratings | None
    studied: np.ndarray
    """(rows,), as ``select_studied_scans`` gives."""


def _plan_learning(run: GroupRun, plan: Plan, ratings: Ratings, specs: Sequence[Spec], views: Sequence[str]) -> Plan:
    cohort = plan.cohort
    scale = ratings.scale
    split = split_rated(learnable(ratings, cohort), cohort.covariates, cohort.families, run.settings)
    run.check_networks(specs, (*scale.box.shape, 1), len(scale.targets))
    rated = RatedCohort(cohort, ratings, split, run.settings.random_seed)
    learners = plan_learners(rated, specs, views, run.engine.cache)
    fits = [fit for learner in learners for fit in learner.fits]
    run.announce(f"Criteria ({scale.name})", len(cohort), specs, str(len(fits)), seconds_for(fits))
    return replace(plan, rated=rated, learners=learners)


def _write_rating_folder(run: GroupRun, plan: Plan, queue: Sequence[str]) -> None:
    scale = plan.scale
    about: StoredRatingResults = {"cohort": plan.cohort.describe(run.settings)}
    with run.results("rating", about, write_shape_report) as folder:
        cases = write_slices(folder, plan.cohort.scans, scale, run.settings.random_seed)
        queued = write_rating_page(folder, cases, scale, queue)
        shown = []
        if scale.is_hippocampal:
            shown = write_shapes(folder, plan.cohort, scale)
        write_about(folder, {"cases": shown, "pictures": len(cases), "queue": queued, "name": scale.name})


def _describe(settings: Settings, plan: Plan, study: RatedCohort) -> StoredCriteriaResults:
    return {
        "cohort": plan.cohort.describe(settings),
        "preset": settings.preset,
        "cross_validated": not study.split.hold_out,
        "folds_fitted": len(study.split.folds),
        "epochs": settings.epochs,
        "precision": {one.spec.name: one.spec.precision for one in plan.learners if one.spec.is_network},
        "scale": study.scale.to_stored(),
        "with_shape": plan.with_shape,
        "segmented": any(one.view == "shape" for one in plan.learners),
        "raters": list(study.ratings.raters),
        "chosen": len(study.ratings.chosen & set(plan.cohort.people)),
    }


def _details(plan: Plan, study: RatedCohort, view: str, calibration: Calibration | None) -> Details:
    usual = study.usual
    if view != "shape":
        usual = [numbers[:_MAP_SUMMARIES] for numbers in usual]
    if not calibration:
        return Details(study.scale, view, plan.with_shape, (), None, usual)
    return Details(study.scale, view, plan.with_shape, calibration.cuts, calibration.model, usual)


def _learn(run: GroupRun, plan: Plan, study: RatedCohort) -> list[str]:
    """Train, and write the study's folder. Returns the scans that it would help most to rate next."""
    learners = plan.learners
    jobs = [job for learner in learners for job in learner.jobs]
    run.engine.expect("Criteria", seconds_for(jobs))
    complete(jobs, run.engine)
    with run.results("criteria", _describe(run.settings, plan, study), write_report) as folder:
        graded = {}
        details = {}
        unsaved = []
        for learner in learners:
            name = learner.spec.name
            graded[name], calibration = grade(study, learner.predictions())
            details[name] = _details(plan, study, learner.view, calibration)
            if name != RIDGE_ALONE and not save_learner(folder, learner, details[name], plan.cohort):
                log.warning("The %s model was not saved: it would give a map away. Rate more people.", name)
                unsaved.append(name)
        first = learners[0].spec.name
        judged, representative = graded[first].judged(study.split.tested)
        graded[first].write(folder, judged)
        write_split(folder, plan.cohort.people, study.split)
        write_tables(folder, study, learners, graded, judged)
        about = {
            "cuts": details[first].cuts,
            "judged": len(judged),
            "representative": representative,
            "unsaved": unsaved,
            "cases": write_cases(folder, study, graded[first]),
            "saliency": write_relevance(folder, learners, study.scale),
        }
        write_about(folder, about)
    return graded[first].queue()


class Criteria(Study[Plan]):
    """Learn a rating scale from the rated people, and grade everyone."""

    name = "criteria"
    own_options = ("ratings", "scale")
    options = (*Study.options, "first_folds")
    options_when_applied = ("ratings",)
    other_folders = ("rating",)
    readers = staticmethod(applied.readers)
    report_applied = staticmethod(write_applied_report)

    def datatypes(self, settings: Settings) -> set[str]:
        return {datatype_of(read_scale(settings.scale).map), *map(datatype_of, settings.map)}

    def plan(self, run: GroupRun) -> Plan:
        scale = _scale(run.settings)
        maps = [one for one in run.maps(scale.map) if one.path]
        ratings, tables = _ratings(run, scale)
        if not ratings and not any(map(has_picture, maps)):
            raise NoInputError(f"There are no ratings such as {scale.targets[0]}, and no T1w scans to rate")
        specs = []
        sessions = {}
        if ratings:
            specs = specs_of(run.settings)
            sessions = ratings.sessions
        views = _views(scale, specs, maps)
        with_shape = scale.map == "gm" and all(one.has_shape for one in maps)
        reader = box_reader(scale, views, with_shape=with_shape)
        cohort = run.cohort({scale.map: reader}, sessions=sessions, tables=tables)
        if not cohort:
            raise DataError("No map is usable for the criteria study; see group/quality.tsv")
        plan = Plan(scale, cohort, with_shape)
        if not ratings:
            log.info("There are no ratings yet, so the criteria study gives shape measures and a rating page.")
            return plan
        _note_unused_ratings(run, cohort, ratings, set(cohort.people))
        return _plan_learning(run, plan, ratings, specs, views)

    def run(self, run: GroupRun, plan: Plan) -> None:
        queue = []
        if plan.rated:
            queue = _learn(run, plan, plan.rated)
        # A number for the whole brain, such as age, is learnt but not rated by eye.
        is_graded = plan.scale.sides or any(one.grades for one in plan.scale.criteria.values())
        if any(map(has_picture, plan.cohort.scans)) and (is_graded or not plan.rated):
            _write_rating_folder(run, plan, queue)

    def report(self, folder: Path) -> None:
        if "scale" in read_about(folder):
            write_report(folder)
        else:
            write_shape_report(folder)

    def plan_applied(self, run: GroupRun, models: Sequence[SavedModel], cohort: Cohort) -> NewRatings:
        ratings, _ = _ratings(run, Details.of(models[0]).scale)
        sessions = ratings.sessions if ratings else {}
        studied, _ = select_studied_scans(cohort.scans, run.phenotype, sessions)
        if ratings:
            _note_unused_ratings(run, cohort, ratings, set(np.array(cohort.people)[studied]))
        return NewRatings(ratings, studied)

    def apply(
        self, models: Sequence[SavedModel], cohort: Cohort, plan: NewRatings, runner: Runner, folder: Path | None = None
    ) -> pd.DataFrame:
        jobs = []
        for model in models:
            jobs.append(Apply(model, "rate", partial(predict_side_by_side, cohort.stacks[Details.of(model).view])))
        graded = {}
        tables = []
        for model, found in zip(models, apply_saved(jobs, cohort, runner), strict=True):
            grades = applied.grade_new_people(model, found, cohort, plan.ratings, plan.studied)
            graded[model.learner] = grades
            tables.append(cohort.rows().assign(model=model.learner, seen_in_training=found.seen).join(grades.predicted))
        if folder:
            applied.write_applied(folder, graded)
        return pd.concat(tables, ignore_index=True)

    def meanings(self, models: Sequence[SavedModel]) -> dict[str, str]:
        return column_meanings(Details.of(models[0]).scale)
