"""Screening new people with a saved model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bids_cnn.cohort.cohort import Cohort
from bids_cnn.cohort.comparability import beyond_ages, differences, sites_of
from bids_cnn.cohort.covariates import FROM_THE_SCANS
from bids_cnn.cohort.sites import is_identifying_column, pseudonymize_label
from bids_cnn.engine.jobs import Runner
from bids_cnn.errors import DataError
from bids_cnn.models.saved import SavedModel
from bids_cnn.stats.conformal import LEAST_LOCAL_CONTROLS, Ranking, cut, rank_at_site, too_few
from bids_cnn.studies.crossval.validation import in_order_of_rows
from bids_cnn.studies.screen.jobs import Screener
from bids_cnn.studies.screen.model import ScreenModel, open_screen
from bids_cnn.studies.screen.new_sites import Recentre, Score
from bids_cnn.studies.screen.outlines import has_shipped_network
from bids_cnn.studies.screen.people import (
    Maps,
    covariates_of,
    distinct_controls,
    older_than_controls,
    read_people,
    some_of,
    unusual_tissue,
)
from bids_cnn.studies.screen.plan import calibrated_columns
from bids_cnn.studies.screen.results import Verdicts, first_reasons
from bids_cnn.studies.screen.voters import handicaps, list_voters
from bids_cnn.threads import slices_of

_LEAST_FAMILIES = 4
"""Among the local controls, each of whom is recentred on the other families."""


def covariates_for(model: ScreenModel, cohort: Cohort) -> pd.DataFrame:
    """New people's covariates, under the names and in the spellings that a model knows.

    Args:
        model: The saved screen.
        cohort: The new people, after ``GroupRun.add_covariates``.

    Returns:
        A row for each. A covariate that they lack, or that was measured in another way, has no column.
    """
    table = covariates_of(cohort, list(model.sources))
    for name in list(table):
        # Motion or head size from another tool is on another scale than ours.
        if (cohort.sources.get(name) == FROM_THE_SCANS) != (model.sources[name] == FROM_THE_SCANS):
            del table[name]
    for coding in model.codings.values():
        for name in coding.numbers.keys() & set(table):
            if table[name].dtype != float and table[name].notna().any():
                value = table[name].dropna().iloc[0]
                raise DataError(f"The model takes {name} as a number, and these people have '{value}'; give numbers")
        for name in coding.levels.keys() & set(table):
            spellings = {level.casefold(): level for level in coding.levels[name]}
            if name != "site" and is_identifying_column(name):  # Models of 0.4.0 and earlier hold plain names.
                spellings |= {pseudonymize_label(level).casefold(): level for level in coding.levels[name]}
            table[name] = pd.Series(
                [spellings.get(str(value).casefold(), value) for value in table[name]], dtype=object
            )
    return table


@dataclass(frozen=True)
class AppliedScreen:
    verdicts: Verdicts
    seen: np.ndarray
    """(rows,): whom the model learnt from."""
    notes: list[str]
    """A sentence on what was done at each site."""


def screen_new_people(saved: SavedModel, cohort: Cohort, runner: Runner) -> AppliedScreen:
    """Apply a saved screen.

    Args:
        saved: The model.
        cohort: The new people, read with the model's ``screen_reader``.
        runner: What does the jobs.
    """
    model = open_screen(saved)
    covariates = covariates_for(model, cohort)
    people = read_people(cohort, covariates, model.codings, np.ones(len(cohort)))
    seen = np.asarray(saved.has_seen(cohort.prints(saved.map), cohort.people).any(axis=0))
    unlike = differences(cohort, model.population)
    sites = sites_of(cohort)
    members = [np.flatnonzero(sites == site) for site in sites.unique()]
    local = _local_controls(cohort, seen, members)

    recentring = []
    for rows in members:
        controls = rows[local[rows]]
        # Without a diagnosis column these could all be patients, and recentring on them would hide what they share.
        doubtful = cohort.diagnosis.column is None and not any(unlike[row] for row in rows)
        recentring.append(Recentre(saved, some_of(people, controls), cohort.families[controls], doubtful))

    batches = []
    scoring = []
    for rows, shifts in zip(members, runner.run(recentring), strict=True):
        local[rows] &= bool(shifts)
        for part in slices_of(len(rows), Screener.people_in_a_job):
            batches.append(rows[part])
            scoring.append(Score(saved, some_of(people, rows[part]), cohort.families[rows[part]], shifts))
    found = in_order_of_rows(batches, runner.run(scoring))

    standard = np.empty(found["statistic"].shape)
    p_values = np.empty(len(cohort))
    cuts = np.empty(len(cohort))
    cautions = np.empty(len(cohort), object)
    notes = []
    for rows in members:
        ranking = _rank(model, found["statistic"][rows], people[0].of(rows), local[rows], cohort.families[rows])
        standard[rows] = ranking.standard
        p_values[rows] = ranking.p_values
        cuts[rows] = cut(ranking.reference)
        cautions[rows] = first_reasons(
            [too_few(len(ranking.reference))] * len(rows),
            _unlike_the_controls(model, cohort, covariates, rows, rows[local[rows]], unlike),
        )
        if not saved.legacy.ignores_max_control_age:
            older = older_than_controls(cohort, model.population, rows, rows[local[rows]])
            cautions[rows] = first_reasons(list(cautions[rows]), older)
        name = "This site"
        if len(members) > 1:
            name = f"The site “{sites[rows[0]]}”"
        notes.append(_site_note(name, int(local[rows].sum()), cohort))
    standard[seen] = np.nan
    cautions[seen] = "the model learnt from this person"
    verdicts = Verdicts(
        cohort, covariates, model, found, standard, p_values, cuts, list(cautions), has_shipped_network(saved)
    )
    return AppliedScreen(verdicts, seen, notes)


def _local_controls(cohort: Cohort, seen: np.ndarray, members: Sequence[np.ndarray]) -> np.ndarray:
    """(rows,): the controls to recentre on. Each counts once at a site, and a site needs enough unrelated ones."""
    local = np.zeros(len(cohort), bool)
    people = pd.Series(cohort.people)
    eligible = cohort.controls & ~seen & ~unusual_tissue(cohort)
    for rows in members:
        distinct = distinct_controls(cohort, rows[eligible[rows]])
        first_scans = people[distinct].drop_duplicates().index
        if len(first_scans) >= LEAST_LOCAL_CONTROLS and len(set(cohort.families[first_scans])) >= _LEAST_FAMILIES:
            local[first_scans] = True
    return local


def _rank(model: ScreenModel, statistics: np.ndarray, maps: Maps, local: np.ndarray, families: np.ndarray) -> Ranking:
    # A calibration of format 2 has no column for motion, even if the model has.
    design = calibrated_columns(maps.coding, maps.design)[:, : len(model.calibration.weights)]
    voters = list_voters(list(model.codings), model.claims)
    return rank_at_site(statistics, design, local, families, handicaps(voters), model.calibration, model.control_scores)


def _unlike_the_controls(
    model: ScreenModel,
    cohort: Cohort,
    covariates: pd.DataFrame,
    rows: np.ndarray,
    local: np.ndarray,
    unlike: Sequence[str],
) -> list[str]:
    """Why each of one site's ``rows`` cannot be judged, given the rows of its ``local`` controls; empty if it can."""
    scanner = [""] * len(rows)
    own = covariates.iloc[rows]
    if local.size:
        own = own.drop(columns="site", errors="ignore")
    else:
        for place, row in enumerate(rows):
            if unlike[row]:
                scanner[place] = f"{unlike[row]}, and there are fewer than {LEAST_LOCAL_CONTROLS} local controls"
    unsupported = [coding.unsupported(own) for coding in model.codings.values()]
    return first_reasons(scanner, beyond_ages(cohort, model.population, rows, local), *unsupported)


def _site_note(name: str, controls: int, cohort: Cohort) -> str:
    if not controls:
        return f"{name} was compared with the training study's controls as it is."
    who = "controls"
    if cohort.diagnosis.column is None:
        who = "people, who all count as controls since there is no diagnosis column"
    return f"{name} was recentred on its {controls} {who}."
