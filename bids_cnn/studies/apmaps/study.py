"""The APMap study, from the maps on disk to its folder of results."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bids_cnn.bids.names import datatype_of
from bids_cnn.cohort.cohort import Cohort
from bids_cnn.cohort.splits import Split, write_split
from bids_cnn.engine.jobs import Runner
from bids_cnn.errors import DataError
from bids_cnn.formats.results import StoredApmapsResults
from bids_cnn.models.saved import SavedModel
from bids_cnn.reporting.folders import write_about
from bids_cnn.settings import Settings
from bids_cnn.spatial.grids import GRID_3MM
from bids_cnn.studies.apmaps import applied
from bids_cnn.studies.apmaps.applied_report import write_applied_report
from bids_cnn.studies.apmaps.detectors import details_of, write_models
from bids_cnn.studies.apmaps.examples import Examples
from bids_cnn.studies.apmaps.experiments import run_experiments, workload
from bids_cnn.studies.apmaps.inputs import coverage_of, map_reader
from bids_cnn.studies.apmaps.measuring import TRAINED_RANGES, Bench, can_be_studied
from bids_cnn.studies.apmaps.protocol import LEAST_PEOPLE, Design, read_design
from bids_cnn.studies.apmaps.report import write_report
from bids_cnn.studies.apmaps.results import write_tables
from bids_cnn.studies.base import ScanHook, Study
from bids_cnn.studies.hypothesis import hypothesis_map
from bids_cnn.studies.roc import write_roc
from bids_cnn.studies.run import GroupRun

log = logging.getLogger(__name__)

_MOST_NAMED = 10


def _covered_regions(design: Design, cohort: Cohort, covered: np.ndarray, split: Split) -> list[str]:
    """The regions that enough people cover. The cohort's notes gain who lacks which."""
    kept = []
    for region, covering in zip(design.signs, covered[:, 0].T, strict=True):
        lacking = np.array(cohort.people)[~covering]
        note = ""
        if not can_be_studied(covering, split.first(design.first_folds).folds):
            note = f"Too few people cover the {region}."
        else:
            kept.append(region)
        if region in kept and len(lacking):
            names = ", ".join(lacking[:_MOST_NAMED])
            if len(lacking) > _MOST_NAMED:
                names += " and more"
            note = f"Left out of the {region} alone, which they do not cover: {names}."
        if note:
            cohort.notes.append(note)
            log.info("%s", note)
    if not kept:
        raise DataError(f"No region is covered by {LEAST_PEOPLE} people; see group/quality.tsv")
    return kept


def _describe(bench: Bench, cohort: Cohort, settings: Settings) -> StoredApmapsResults:
    """What the report needs besides the tables, for ``study.json``."""
    design = bench.design
    regions = {one.name: {"voxels": len(one.voxels), "percentile": one.percentile} for one in design.regions}
    return {
        "cohort": cohort.describe(settings),
        "preset": design.preset,
        "map": design.map,
        "trained_once": not design.published,
        "patchy_range": TRAINED_RANGES["patchy"],
        "local_contrast": True,
        "asked": bool(design.intensities),
        "corrected_tests": True,
        "folds": design.folds,
        "folds_fitted": len(bench.folds),
        "epochs": settings.epochs,
        "precision": {spec.name: spec.precision for spec in design.specs if spec.is_network},
        "regions": regions,
    }


@dataclass(frozen=True)
class Plan:
    """The people, and what will be asked about them."""

    cohort: Cohort
    bench: Bench
    seconds: float


class APMaps(Study[Plan]):
    name = "apmaps"
    own_options = ("regions", "intensities", "experiments", "direction", "hypothesis")
    options = (*Study.options, "first_folds")
    report = staticmethod(write_report)
    readers = staticmethod(applied.readers)
    report_applied = staticmethod(write_applied_report)

    def datatypes(self, settings: Settings) -> set[str]:
        return {datatype_of(kind) for kind in settings.map or ["md"]}

    def scan_hooks(self, settings: Settings, datatypes: set[str]) -> list[ScanHook]:
        if "dwi" in datatypes:
            return [Examples.of(settings)]
        return []

    def plan(self, run: GroupRun) -> Plan:
        run.maps(hypothesis_map(run.settings))
        design = read_design(run.settings)
        read = map_reader({region.name: region.mask() for region in design.regions}, needs_all=False)
        cohort = run.cohort({design.map: read}, unwanted=run.only_controls())
        split = design.split(cohort.families)

        covered = coverage_of(cohort)
        kept = _covered_regions(design, cohort, covered, split)
        covered = covered[:, :, np.isin(list(design.signs), kept)]
        design = design.only(kept)
        run.check_networks(design.specs, (*GRID_3MM.shape, 1), 1)
        bench = Bench(design, cohort.stacks["maps"], covered, split, run.engine)
        if {"pairs", "transfer"} & set(design.experiments) and not bench.pairs:
            log.info(
                "Leaving out the pairs and transfer experiments, which need two regions that do not overlap, "
                "and that %d people both cover.",
                LEAST_PEOPLE,
            )

        work = workload(bench)
        title = f"APMaps ({', '.join(design.experiments)})"
        run.announce(title, len(cohort), design.specs, f"about {work.fits}", work.seconds)
        return Plan(cohort, bench, work.seconds)

    def run(self, run: GroupRun, plan: Plan) -> None:
        run.engine.expect("APMaps", plan.seconds)
        outcome = run_experiments(plan.bench)
        about = _describe(plan.bench, plan.cohort, run.settings)
        with run.results(self.name, about, self.report) as folder:
            write_split(folder, plan.cohort.people, plan.bench.split)
            write_tables(folder, plan.bench, outcome, plan.cohort)
            if run.settings.hypothesis and "screen" in run.published:
                # The screen is what carries a hypothesis to patients.
                shutil.copytree(run.published["screen"] / "models", folder / "models")
                return
            unsaved = write_models(folder, plan.bench, outcome, plan.cohort)
            write_about(folder, {"unsaved": unsaved})
            for learner in unsaved:
                log.info("No %s model is saved: with so few people for each region, it would show their maps.", learner)

    def meanings(self, models: Sequence[SavedModel]) -> dict[str, str]:
        columns = [applied.column_of(details_of(model).region) for model in models]
        meanings = dict.fromkeys(columns, "Standard deviations above the controls")
        meanings["any_region"] = "The highest of the regions' scores"
        meanings["cut"] = "The 95th percentile of any_region in the model's controls"
        meanings["caution"] = "Why the map cannot be compared with the model's controls"
        return meanings

    def apply(
        self,
        models: Sequence[SavedModel],
        cohort: Cohort,
        plan: None,  # noqa: ARG002
        runner: Runner,
        folder: Path | None = None,
    ) -> pd.DataFrame:
        predictions = applied.predict(models, cohort, runner)
        if folder:
            columns = [applied.column_of(details_of(model).region) for model in models]
            write_about(folder, applied.describe(models))
            write_about(folder, {"families": dict(zip(cohort.people, cohort.families.tolist(), strict=True))})
            write_roc(folder, predictions, ["any_region", *columns], cohort)
        return predictions
