"""The group level: each study that has its inputs, or the saved models that ``--apply`` names."""

import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from bids_cnn.bids.files import digest
from bids_cnn.bids.names import CACHE, QUALITY_TABLE, study_folder
from bids_cnn.bids.output import lock_overview
from bids_cnn.bids.selection import Selection
from bids_cnn.cohort.pooling import read_phenotype
from bids_cnn.cohort.sharing import SharedCohorts
from bids_cnn.engine.execution import engine
from bids_cnn.engine.jobs import LeftToOthers
from bids_cnn.errors import DataError, NoInputError, NoMatchError, TooFewPeopleError
from bids_cnn.reporting.folders import read_about
from bids_cnn.settings import Settings
from bids_cnn.studies import STUDIES, load_study
from bids_cnn.studies.applying import apply_models
from bids_cnn.studies.base import Study
from bids_cnn.studies.hypothesis import hypothesis_masks
from bids_cnn.studies.options import options_of, require_used, studies_asked_for
from bids_cnn.studies.run import GroupRun
from bids_cnn.workflows.index import write_index
from bids_cnn.workflows.overview import write_overview
from bids_cnn.workflows.refining import refine_verdicts
from bids_cnn.workflows.reruns import command_of, data_files, state_of_inputs, unless_done

log = logging.getLogger(__name__)


def _folders(settings: Settings) -> dict[Path, str]:
    """Each folder that a run may write, with the name of its study."""
    owners = {folder: name for name in STUDIES for folder in (name, *load_study(name).other_folders)}
    owners["applied"] = "applied"
    return {settings.output_dir / study_folder(folder, settings.label): name for folder, name in owners.items()}


def draw_report(folder: Path, name: str) -> None:
    """Write the report of a finished folder of the study ``name``, or of ``applied``."""
    try:
        if name == "applied":
            load_study(read_about(folder)["study"]).report_applied(folder)
        else:
            load_study(name).report(folder)
    except (LookupError, TypeError, ValueError) as error:
        raise DataError(f"{folder} is incomplete or was edited ({error!r}); run without --reports-only") from error
    log.info("Report: %s", folder / "report.html")


def _redraw(settings: Settings) -> None:
    finished = {folder: name for folder, name in _folders(settings).items() if (folder / "study.json").exists()}
    if not finished:
        raise NoInputError(f"{settings.output_dir} has no finished study to report on; run without --reports-only")
    for folder, name in finished.items():
        draw_report(folder, name)
    with lock_overview(settings.output_dir):
        write_index(settings.output_dir)


def _nothing_to_study(settings: Settings, reason: str) -> NoInputError | NoMatchError:
    if Selection(settings):
        return NoMatchError(reason)
    return NoInputError(reason)


def _plan(run: GroupRun, studies: Sequence[Study], *, asked: bool) -> dict[Study, Any]:
    """The plan of each study that can run. What is wrong with the others becomes a fault if they were asked for."""
    ready = {}
    too_small = []
    for study in studies:
        try:
            ready[study] = study.plan(run)
        except NoInputError as reason:
            if asked and (run.settings.study or len(studies) == 1):
                raise _nothing_to_study(run.settings, str(reason)) from None
            log.info("Leaving out the %s study. %s.", study.name, reason)
        except TooFewPeopleError as error:
            too_small.append(str(error))
        except DataError as error:
            run.add_fault(str(error))
    if asked or not ready:
        run.faults += too_small
    elif too_small:
        log.info("Leaving out what this cohort is too small for. %s.", ". ".join(too_small))
    return ready


def _plan_companions(run: GroupRun, ready: Mapping[Study, Any], tried: Sequence[Study]) -> dict[Study, Any]:
    """The plans of the further studies that those which are ready would be compared with, if they can run."""
    wanted = {name for study, plan in ready.items() for name in study.companions(plan)}
    companions = {}
    for name in sorted(wanted - {study.name for study in tried}):
        companion = load_study(name)
        try:
            companions[companion] = companion.plan(run)
        except (NoInputError, DataError) as reason:
            log.info("There will be no comparison with the %s. %s.", name, reason)
    return companions


def _run_studies(run: GroupRun) -> None:
    """Plan every study before running any, so that whatever is wrong with one is said at once."""
    settings = run.settings
    studies, asked = studies_asked_for(settings)
    require_used(settings, options_of(studies), "the studies asked for")
    ready = _plan(run, studies, asked=asked)
    ready = _plan_companions(run, ready, studies) | ready
    run.write_quality()
    if not ready and not run.faults:
        raise _nothing_to_study(settings, "No study has its inputs")
    if not run.faults:
        require_used(settings, options_of(ready), "the studies that can run")
    elif ready:
        log.error("%s", "\n".join(run.faults))
    if settings.dry_run:
        return

    for study, plan in ready.items():
        try:
            study.run(run, plan)
        except LeftToOthers:
            continue
        except DataError as error:  # The other studies' work does not depend on it.
            run.add_fault(str(error))
    if settings.shard:
        log.info(
            "This task's fits are stored. Once all tasks have ended, run without --shard for the rest and the report."
        )


def run_group_level(settings: Settings) -> None:
    """Raises ``DataError`` at the end if a study or a map was refused, though the rest has then been done."""
    if settings.reports_only:
        _redraw(settings)
        return
    if not (settings.dry_run or settings.shard):  # First, since one unreadable map makes the run end with an error.
        shutil.rmtree(_array_folder(settings), ignore_errors=True)
    folders = _folders(settings)
    unless_done(_run, settings, _inputs(settings), lambda: (path for folder in folders for path in folder.rglob("*")))


def _inputs(settings: Settings) -> Iterator[Path]:
    masks = []
    if settings.hypothesis:
        masks = hypothesis_masks(settings.hypothesis)
    return chain(masks, data_files([settings.output_dir], settings))


def _array_folder(settings: Settings) -> Path:
    """What the tasks of a job array share, until a run without ``--shard`` ends it."""
    return settings.output_dir / CACHE / f"array-{digest(command_of(settings))[:16]}"


def _run(settings: Settings) -> None:
    with engine(settings, training=True) as running:
        run = GroupRun(settings, running, read_phenotype(settings))
        if settings.shard and not settings.dry_run:
            run.shared = SharedCohorts(_array_folder(settings), state_of_inputs(settings, _inputs(settings)))
        writes_overview = not (settings.dry_run or settings.shard)
        try:
            if settings.apply:
                apply_models(run)
            else:
                _run_studies(run)
        except (DataError, NoInputError, NoMatchError):
            if writes_overview and (settings.output_dir / QUALITY_TABLE).exists():  # It may list removed scans.
                write_overview(settings, run.verdicts.values())
            raise
        if writes_overview:
            refine_verdicts(settings, running)
            write_overview(settings, run.verdicts.values())
    if run.faults:
        raise DataError("\n".join(run.faults))
