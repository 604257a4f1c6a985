"""The screen, from the maps on disk to its folder of results."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from bids_cnn.bids.images import write_volume
from bids_cnn.bids.names import model_folder
from bids_cnn.bids.result_tables import write_table
from bids_cnn.cohort.cohort import Cohort, Reader
from bids_cnn.engine.jobs import Runner
from bids_cnn.errors import NoInputError, UsageError
from bids_cnn.formats.results import StoredScreenResults
from bids_cnn.kinds import title_of
from bids_cnn.models.saved import SavedModel
from bids_cnn.reporting.folders import write_about
from bids_cnn.studies.base import Study
from bids_cnn.studies.hypothesis import hypothesis_map
from bids_cnn.studies.roc import write_roc
from bids_cnn.studies.run import GroupRun
from bids_cnn.studies.screen.applied import covariates_for, screen_new_people
from bids_cnn.studies.screen.claims import Claim, read_claims
from bids_cnn.studies.screen.inputs import TISSUE_QUANTILE, screen_reader
from bids_cnn.studies.screen.model import open_screen
from bids_cnn.studies.screen.outlines import has_shipped_network
from bids_cnn.studies.screen.people import note_on_unusual_tissue, unusual_tissue
from bids_cnn.studies.screen.plan import LEAST_FOR_A_SCREEN
from bids_cnn.studies.screen.protocol import LEARNER, Screening
from bids_cnn.studies.screen.report import write_report
from bids_cnn.studies.screen.results import Verdicts, column_meanings
from bids_cnn.studies.screen.sensitivity import sensitivity_image

log = logging.getLogger(__name__)

USUAL_MAPS = ("md", "fa", "modulated", "gm", "volume")
_LEAST_FOR_A_HYPOTHESIS = 10


def readers_for(kinds: Iterable[str], claims: Sequence[Claim], quantile: float = TISSUE_QUANTILE) -> dict[str, Reader]:
    """What reads each kind of map, with the regions of a hypothesis if there is one."""
    return dict.fromkeys(kinds, screen_reader([claim.mask for claim in claims], quantile))


def _kinds(run: GroupRun) -> list[str]:
    if run.settings.hypothesis:
        return [hypothesis_map(run.settings)]
    if run.settings.map:
        return list(run.settings.map)
    kinds = run.shared_kinds(USUAL_MAPS)
    if "modulated" in kinds and "gm" in kinds:
        kinds.remove("gm")
    return kinds


def _notes_on_covariates(screening: Screening) -> list[str]:
    """What the screen does not allow for, and whom it does not learn from."""
    notes = []
    covariates = screening.covariates
    coding = screening.baseline.coding
    if "age" not in covariates:
        notes.append("The screen was given no ages, so it takes the effects of age for differences between people.")
    for name in covariates:
        if name not in coding.covariates and name not in coding.levels and covariates[name].nunique() > 1:
            title = str(name).replace("_", " ")
            notes.append(f"The screen does not allow for {title}: too few of the controls show what it does.")
    cohort = screening.cohort
    aside = pd.Series(cohort.people)[cohort.controls & ~screening.baseline.controls & ~screening.unusual]
    if len(aside):
        names = ", ".join(aside)
        notes.append(f"The screen does not learn from {names}: each is unlike the other controls, or is one of them.")
    if screening.unusual.any():
        notes.append(note_on_unusual_tissue(cohort, screening.unusual))
    return notes


class Screen(Study[Screening]):
    name = "screen"
    own_options = ("hypothesis",)
    options = ("preset", "folds", "epochs", "covariates")
    report = report_applied = staticmethod(write_report)

    def plan(self, run: GroupRun) -> Screening:
        kinds = _kinds(run)
        claims = read_claims(run.settings.hypothesis)
        least = LEAST_FOR_A_SCREEN
        if claims:
            least = _LEAST_FOR_A_HYPOTHESIS
        titles = " and ".join(title_of(kind) for kind in kinds)
        lack = NoInputError(f"The screen needs {least} controls with usable maps of {titles}")
        if len({one.name.participant for one in run.maps(kinds[0])}) < least:
            raise lack
        cohort = run.cohort(readers_for(kinds, claims))
        if cohort.controls.sum() < least:
            raise lack
        unusual = unusual_tissue(cohort)
        if (cohort.controls & ~unusual).sum() < _LEAST_FOR_A_HYPOTHESIS:
            raise NoInputError(f"{lack}. {note_on_unusual_tissue(cohort, unusual)}")
        if run.settings.epochs or run.settings.folds:
            run.say("The screen's network comes trained, so --epochs and --folds do not act on the screen.")

        screening = Screening(cohort, claims, unusual, run.settings, run.engine)
        for note in _notes_on_covariates(screening):
            cohort.note(note)
            run.say(note)
        title = f"Screen ({', '.join(kinds)})"
        validation = screening.validation
        run.announce(title, len(cohort), [validation.estimator.spec], str(len(validation.fits)), screening.seconds)
        return screening

    def run(self, run: GroupRun, plan: Screening) -> None:
        run.engine.expect("Screen", plan.seconds)
        fitted = plan.run()
        about = _about(fitted.verdicts)
        about["cohort"] = plan.cohort.describe(run.settings)
        about["sites"] = []
        with run.results(self.name, about, self.report) as folder:
            fitted.save(folder / model_folder(LEARNER))
            people = fitted.verdicts.people()
            write_table(folder / "people.tsv", people, column_meanings(fitted.model.claims))
            fitted.verdicts.write(folder, people)
            if fitted.sensitivity is not None:
                _write_sensitivity(folder, fitted.sensitivity)

    def readers(self, models: Sequence[SavedModel]) -> dict[str, Reader]:
        if len(models) > 1:
            raise UsageError("Apply one screen at a time, each with its own --label")
        model = open_screen(models[0])
        return readers_for(models[0].maps, model.claims, model.quantile)

    def meanings(self, models: Sequence[SavedModel]) -> dict[str, str]:
        return column_meanings(open_screen(models[0]).claims)

    def needs_tensorflow(self, model: SavedModel) -> bool:
        return not has_shipped_network(model)

    def plan_applied(self, run: GroupRun, models: Sequence[SavedModel], cohort: Cohort) -> None:
        model = open_screen(models[0])
        cohort.diagnosis.require_clear()
        if not cohort:
            return
        unusual = note_on_unusual_tissue(cohort, unusual_tissue(cohort))
        if unusual:
            cohort.note(unusual)
            run.say(unusual)
        levels = {name: shares for coding in model.codings.values() for name, shares in coding.levels.items()}
        run.add_covariates(cohort, list(model.sources), levels)
        covariates = covariates_for(model, cohort)
        for name in model.covariates:
            if name != "site" and (name not in covariates or covariates[name].isna().all()):
                title = name.replace("_", " ")
                note = f"The model allows for {title}, which is missing here or from another source; it is estimated."
                cohort.note(note)
                run.say(note)

    def apply(
        self,
        models: Sequence[SavedModel],
        cohort: Cohort,
        plan: None,  # noqa: ARG002
        runner: Runner,
        folder: Path | None = None,
    ) -> pd.DataFrame:
        applied = screen_new_people(models[0], cohort, runner)
        model = applied.verdicts.model
        people = applied.verdicts.people()
        people.insert(3, "model", models[0].learner)
        people.insert(4, "seen_in_training", applied.seen)
        if folder:
            log.info("%s", " ".join(applied.notes))
            applied.verdicts.write(folder, people)
            about = _about(applied.verdicts)
            about["sites"] = applied.notes
            if not has_shipped_network(models[0]):
                about["networks"] = models[0].folds
            write_about(folder, about)
            # The score of someone who gets no verdict may be their scanner's, or their age's.
            judged = people.assign(score=people["score"].where(people["flagged"].notna()))
            write_roc(folder, judged, ["score", *(claim.name for claim in model.claims), "any_region"], cohort)
            people["patient"] = judged["patient"]
        return people


def _write_sensitivity(folder: Path, table: pd.DataFrame) -> None:
    write_table(folder / "sensitivity.tsv", table, column_meanings())
    sidecar = {"Description": "The patchy change at which 80% are flagged; 100 if none is", "Units": "percent"}
    for (kind, direction), own in table.groupby(["map", "direction"]):
        write_volume(folder / f"sensitivity/{kind}_{direction}.nii.gz", sensitivity_image(own), sidecar)


def _about(verdicts: Verdicts) -> StoredScreenResults:
    model = verdicts.model
    return {
        "maps": list(model.codings),
        "claims": {claim.name: claim.change for claim in model.claims},
        "controls": len(model.control_scores),
        "families": verdicts.cohort.families.tolist(),
        "covariates": [name.replace("_", " ") for name in model.covariates],
    }
