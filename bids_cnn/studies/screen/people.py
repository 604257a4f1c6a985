"""The people of a screen: their maps, and their covariates as a normative model takes them."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bids_cnn.bids.deidentify import format_age
from bids_cnn.bids.records import read_records
from bids_cnn.cohort.cohort import Cohort
from bids_cnn.cohort.comparability import get_comparable_ages
from bids_cnn.engine.stacks import Stack
from bids_cnn.kinds import KINDS
from bids_cnn.spatial.fingerprints import same_person
from bids_cnn.stats.coding import Coding
from bids_cnn.stats.normative import too_personal
from bids_cnn.studies.screen.plan import too_old
from bids_cnn.studies.screen.reference import Reference


def covariate_names(cohort: Cohort) -> list[str]:
    """What the screen allows for. A map that depends on head size is never modelled without it, if it is known."""
    names = cohort.confounds_with("motion", "head_size")
    needs_head_size = any(KINDS[kind].depends_on_head_size for kind in cohort.maps)
    if needs_head_size and "head_size" in cohort.covariates and "head_size" not in names:
        names.append("head_size")
    return names


def covariates_of(cohort: Cohort, names: Sequence[str]) -> pd.DataFrame:
    """Those of these covariates that a cohort has, with head size as a logarithm, as the maps are."""
    table = cohort.covariates[[name for name in names if name in cohort.covariates]].copy()
    if "head_size" in table and table["head_size"].dtype == float:
        table["head_size"] = np.log(table["head_size"].where(table["head_size"] > 0))
    return table


def older_than_controls(
    cohort: Cohort, population: Mapping[str, Any], rows: np.ndarray, local: np.ndarray
) -> list[str]:
    """Find the people who are ``too_old`` for a screen.

    Args:
        cohort: The people.
        population: What ``describe_reference`` gave for the screen's controls.
        rows: The indices of those to judge.
        local: The indices of the cohort's own controls, whose ages count too.

    Returns:
        For each of ``rows``, a caution if they are; otherwise empty.
    """
    cautions = np.full(len(rows), "", object)
    if population["ages"] and "age" in cohort.covariates:
        ages = get_comparable_ages(cohort, population, local)
        known = np.append(population["ages"], ages[local])
        oldest = format_age(round(np.nanmax(known))).removesuffix(" years")
        cautions[too_old(ages[rows], known)] = f"older than the controls, of whom the oldest is {oldest}"
    return list(cautions)


def distinct_controls(cohort: Cohort, rows: np.ndarray | None = None) -> np.ndarray:
    """Find the controls whose maps do not show an earlier one's head. That head would count twice.

    Args:
        cohort: The people.
        rows: The indices of the controls to consider; by default all.

    Returns:
        An array (people,), whether each is one of those and is the first with that head.
    """
    if rows is None:
        rows = np.flatnonzero(cohort.controls)
    controls = np.zeros_like(cohort.controls)
    if not rows.size:
        return controls
    controls[rows] = True
    for kind in cohort.maps:
        fingerprints = cohort.prints(kind)[rows]
        controls[rows] &= ~np.tril(same_person(fingerprints, fingerprints), -1).any(axis=1)
    return controls


def unusual_tissue(cohort: Cohort) -> np.ndarray:
    """(people,): the controls in any of whose scans of that session the participant level found unusual tissue."""
    found = np.zeros(len(cohort), bool)
    for row in np.flatnonzero(cohort.controls):
        scan = cohort.scans[row]
        if scan.record is None:
            continue
        for record in read_records(scan.root, scan.name.participant):
            if record.name.session == scan.name.session and not record.reason:
                found[row] |= record.quality.measures.get("unusual_tissue_ml", 0) > 0
    return found


def note_on_unusual_tissue(cohort: Cohort, found: np.ndarray) -> str:
    """A sentence that names those whom ``unusual_tissue`` has ``found``; empty if there are none."""
    if not found.any():
        return ""
    names = ", ".join(pd.Series(cohort.people)[found].unique())
    return f"The participant level found unusual tissue in {names}, so the screen takes no reference from them."


@dataclass(frozen=True)
class Maps:
    """Some people's maps of one kind. It pickles small."""

    kind: str
    values: Stack
    measures: Stack
    scales: Stack
    """These three are what ``screen_reader`` gave."""
    design: np.ndarray
    """(people, columns)."""
    coding: Coding
    weights: np.ndarray
    """(people,): how much each counts in a normative model."""

    def __len__(self) -> int:
        return len(self.design)

    def of(self, rows: np.ndarray) -> "Maps":
        """The maps of some of the people."""
        return dataclasses.replace(
            self,
            values=self.values.of(rows),
            measures=self.measures.of(rows),
            scales=self.scales.of(rows),
            design=self.design[rows],
            weights=self.weights[rows],
        )

    def parts(self, person: int) -> dict[str, np.ndarray]:
        """One person's values for each of ``Reference.models``."""
        measures = self.measures[person]
        return {"voxels": self.values[person], "measures": measures[:-1], "level": measures[-1:]}

    def reference(self, *, to_share: bool = False) -> Reference:
        """The normative model of these people.

        Args:
            to_share: Whether to leave out each value that the model would hold too much of.
        """
        values = _stacked(self.values)
        measures = _stacked(self.measures)
        if to_share:
            for array in (values, measures):
                array[too_personal(np.isfinite(array), np.nan_to_num(self.design), self.weights)] = np.nan
        return Reference.fit(self.kind, values, measures, self.design, self.coding, self.weights)


People = tuple[Maps, ...]
"""The same people's maps of each kind."""


def read_people(cohort: Cohort, covariates: pd.DataFrame, codings: Mapping[str, Coding], weights: np.ndarray) -> People:
    """Everyone in a cohort.

    Args:
        cohort: It was read with ``screen_reader``.
        covariates: From ``covariates_of``.
        codings: For each kind of map.
        weights: (people,), how much each counts in a normative model.
    """
    people = []
    for kind, coding in codings.items():
        values, measures, scales = (cohort.stacks[f"{kind}{ending}"] for ending in ("", "-measures", "-scales"))
        people.append(Maps(kind, values, measures, scales, coding.design(covariates), coding, weights))
    return tuple(people)


def some_of(people: Iterable[Maps], rows: np.ndarray) -> People:
    """The people in some rows."""
    return tuple(maps.of(rows) for maps in people)


def _stacked(stack: Stack) -> np.ndarray:
    rows = np.empty((len(stack), *stack.shape), stack.dtype)
    for index, row in enumerate(rows):
        row[...] = stack[index]
    return rows
