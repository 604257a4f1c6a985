"""A cohort's grades, from raters where there are any and otherwise from a model, and the tables made of them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bids_cnn.bids.names import natural_order
from bids_cnn.bids.result_tables import read_meanings, write_table
from bids_cnn.cohort.cohort import Cohort
from bids_cnn.studies.criteria.calls import levels_of, sides_of
from bids_cnn.studies.criteria.metrics import people_to_judge_by
from bids_cnn.studies.criteria.prevalences import EVERYONE, Verdicts, accuracy_table, prevalence_tables
from bids_cnn.studies.criteria.ratings import Ratings
from bids_cnn.studies.criteria.scale import Scale


@dataclass(frozen=True)
class Graded:
    """What raters and one model say of each row of a cohort."""

    scale: Scale
    cohort: Cohort
    predicted: pd.DataFrame
    """As ``with_derived`` gives."""
    probabilities: np.ndarray | None
    """(rows, sides, levels). A scale without a verdict has none, and nor has a model of format 1."""
    flags: np.ndarray
    """(rows, sides), as ``flags_of`` gives."""
    ratings: Ratings | None
    studied: np.ndarray
    """(rows,): each person's one scan, which their ratings are about and which counts towards a prevalence."""

    @cached_property
    def rated(self) -> pd.DataFrame:
        """The raters' consensus, with a row for each of the cohort's and a column for each target."""
        if not self.ratings:
            return pd.DataFrame(np.nan, range(len(self.cohort)), self.scale.targets)
        values = self.ratings.values.reindex(index=self.cohort.people, columns=self.scale.targets)
        values = values.reset_index(drop=True).astype(float)
        values.loc[~self.studied] = np.nan
        return values

    @cached_property
    def _unratable(self) -> np.ndarray:
        """(rows, sides): those that a rater could not rate, and no other rater did."""
        marked = np.zeros(self.flags.shape, bool)
        if self.ratings:
            for row in np.flatnonzero(self.studied):
                person = self.cohort.scans[row].name.participant
                marked[row] = [(person, ending) in self.ratings.unratable for ending in self.scale.endings]
        for name in self.scale.rated:
            marked &= np.isnan(sides_of(self.rated, name, self.scale))
        return marked

    @cached_property
    def _at_random(self) -> np.ndarray:
        if not self.ratings:
            return np.ones(len(self.cohort), bool)
        return np.array([person not in self.ratings.chosen for person in self.cohort.people])

    def judged(self, tested: np.ndarray | None = None) -> tuple[np.ndarray, bool]:
        """Choose the rows on which the model's agreement is measured.

        Args:
            tested: The indices of the rows that were tested. By default, they are all that are rated.

        Returns:
            The indices of those that count, and whether they stand for the cohort.
        """
        rated = self.rated.notna().any(axis=1).to_numpy()
        candidates = rated
        if tested is not None:
            candidates = np.isin(np.arange(len(rated)), tested)
        unrated = self.studied & ~rated & ~self._unratable.all(axis=1)
        judged, representative = people_to_judge_by(candidates, self._at_random, unrated)
        return np.flatnonzero(judged), representative

    def _predicted_sides(self, name: str) -> np.ndarray:
        """(rows, sides). The model's sum and verdict are those that follow from its criteria."""
        scale = self.scale
        if scale.sum and name == scale.sum.name:
            name = f"{name}_add"
        elif scale.sum and scale.overall and name == scale.overall.name:
            name = f"{name}_from_{scale.sum.name}_add"
        return np.where(self._unratable, np.nan, sides_of(self.predicted, name, scale))

    def _grades(self, name: str) -> np.ndarray:
        """(rows, sides): the rater's, or else the model's."""
        rated = sides_of(self.rated, name, self.scale)
        return np.where(np.isfinite(rated), rated, self._predicted_sides(name))

    @cached_property
    def _rated_levels(self) -> np.ndarray:
        assert self.scale.overall is not None
        return levels_of(sides_of(self.rated, self.scale.overall.name, self.scale), self.scale)

    @cached_property
    def _called_levels(self) -> np.ndarray:
        assert self.scale.overall is not None
        return levels_of(self._predicted_sides(self.scale.overall.name), self.scale)

    def _certain(self, levels: np.ndarray) -> np.ndarray:
        """Levels (rows, sides) as probabilities (rows, sides, levels) of 0 or 1; NaN stays NaN."""
        matches = levels[..., None] == np.arange(len(self.scale.level_names))
        return np.where(np.isnan(levels)[..., None], np.nan, matches)

    def _shown_probabilities(self) -> np.ndarray:
        probabilities = self._certain(self._rated_levels)
        if self.probabilities is not None:
            by_model = np.isnan(self._rated_levels) & ~self._unratable
            probabilities[by_model] = self.probabilities[by_model]
        return probabilities

    def people(self) -> pd.DataFrame:
        """The table ``people.tsv``, with a row for each scan and side."""
        scale = self.scale
        rows = np.arange(len(self.cohort)).repeat(len(scale.endings))
        table = self.cohort.rows().loc[rows].reset_index(drop=True)
        table["side"] = list(scale.sides or [None]) * len(self.cohort)
        table["group"] = self._group_labels()[rows]
        names = list(scale.criteria)
        if scale.sum:
            names.append(scale.sum.name)
        for name in names:
            table[name] = self._grades(name).ravel()
        headline = names[-1]
        if scale.overall:
            headline = scale.overall.name
            table["call"] = self._grades(headline).ravel()
            columns = [f"p_{name}" for name in scale.level_names]
            table[columns] = self._shown_probabilities().reshape(len(table), -1)
        source = np.full(self.flags.shape, None)
        source[np.isfinite(self._grades(headline))] = "model"
        source[np.isfinite(sides_of(self.rated, headline, scale))] = "rater"
        table["source"] = source.ravel()
        table["flag"] = np.where(self._unratable, "could not be rated", self.flags).ravel()
        return table

    def _group_labels(self) -> np.ndarray:
        return np.array(self.cohort.groups or [None] * len(self.cohort), object)

    def _groups(self) -> dict[str, np.ndarray]:
        """Each group's members among the studied rows, the controls first."""
        labels = self._group_labels()[self.studied]
        if len(set(labels)) < 2:
            return {}
        controls = self.cohort.diagnosis.controls
        names = sorted(set(labels) - {None}, key=lambda name: (name.casefold() not in controls, natural_order(name)))
        groups = {}
        for name in names:
            label = f"{name} (the group)" if name == EVERYONE else name
            groups[label] = labels == name
        return groups

    def verdicts(self) -> Verdicts:
        """What a prevalence is made of. A flagged side counts only by a rater's grade, and never by the model's."""
        probabilities = self.probabilities
        if probabilities is None:
            probabilities = self._certain(self._called_levels)
        doubtful = pd.notna(self.flags) | self._unratable
        probabilities = np.where(doubtful[..., None], np.nan, probabilities)
        rows = self.studied
        return Verdicts(
            self._rated_levels[rows],
            probabilities[rows],
            self._at_random[rows],
            self.cohort.families[rows],
            self._groups(),
        )

    def queue(self) -> list[str]:
        """The unrated scans: first those with a flagged side, and then by how uncertain their calls are."""
        if self.probabilities is None:
            return []
        entropy = np.nansum(special.entr(self.probabilities), axis=(1, 2))
        flagged = pd.notna(self.flags).any(axis=1)
        wanted = self.rated.isna().all(axis=1).to_numpy() & ~self._unratable.all(axis=1)
        wanted &= np.isfinite(self.probabilities).any(axis=(1, 2))
        return [str(self.cohort.scans[row].name) for row in np.lexsort((-entropy, ~flagged)) if wanted[row]]

    def write(self, folder: Path, judged: np.ndarray) -> None:
        """Write the table of people and, with a verdict, the prevalences, their comparisons and the calls' accuracy.

        Args:
            folder: The study's.
            judged: The indices of the rows on which the calls are judged.
        """
        meanings = column_meanings(self.scale)
        write_table(folder / "people.tsv", self.people(), meanings)
        if not self.scale.overall:
            return
        prevalences, comparisons = prevalence_tables(self.scale, self.verdicts())
        if prevalences:
            write_table(folder / "prevalence.tsv", prevalences, meanings)
        if comparisons:
            write_table(folder / "comparisons.tsv", comparisons, meanings)
        rated = self._rated_levels[judged]
        called = self._called_levels[judged]
        if np.isfinite(rated + called).any():
            calls = accuracy_table(self.scale, rated, called, self.cohort.families[judged])
            write_table(folder / "calls.tsv", calls, meanings)


def column_meanings(scale: Scale) -> dict[str, Any]:
    """What the study's columns mean, with those that are named after a scale's targets, for ``write_table``."""
    targets = {name: criterion.description or "A criterion of the scale" for name, criterion in scale.rated.items()}
    if scale.sum:
        added = f"{scale.sum.name}_add"
        targets[scale.sum.name] = "The sum of the criteria"
        targets[added] = "The sum of the predicted criteria"
        if scale.overall:
            for route in (scale.sum.name, added):
                targets[f"{scale.overall.name}_from_{route}"] = f"The verdict, read off {route}"
    meanings = read_meanings(Path(__file__).parent) | targets
    for name, text in targets.items():
        for side in scale.sides:
            meanings[f"{name}_{side}"] = f"{text}; side {side}"
    return meanings
