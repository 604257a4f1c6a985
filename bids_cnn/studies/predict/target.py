"""What is to be learnt, classes or a number, and the one rule by which it is read for training and for new people."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bids_cnn.bids.deidentify import MAX_AGE_YEARS
from bids_cnn.bids.names import natural_order
from bids_cnn.cohort.cohort import Cohort
from bids_cnn.cohort.columns import explain_column, format_range, is_code, read_column
from bids_cnn.cohort.phenotype import Phenotype
from bids_cnn.cohort.roles import role_of
from bids_cnn.cohort.sites import is_identifying_column, pseudonymize_column, pseudonymize_label
from bids_cnn.errors import DataError
from bids_cnn.formats.models import StoredTarget

LEAST_IN_A_CLASS = 5
_MOST_CLASSES = 12
_DAYS = {"years?|yrs?|y": 365.25, "months?|mos?": 365.25 / 12, "weeks?|wks?": 7.0, "days?|d": 1.0}


@dataclass(frozen=True)
class Target:
    """A column that is learnt."""

    name: str
    classes: tuple[str, ...]
    """Empty for a number. The first is the one that the others are compared with."""
    has_controls: bool = False
    """Whether the first class is the controls."""
    meanings: tuple[str, ...] = ()
    """What the data dictionary says of each class, if it says anything."""
    unit: str = ""
    """A number's, if the data dictionary gives one."""

    @classmethod
    def from_stored(cls, stored: StoredTarget) -> "Target":
        return cls(
            name=stored["name"],
            classes=tuple(stored["classes"]),
            has_controls=stored["has_controls"],
            meanings=tuple(stored["meanings"]),
            unit=stored["unit"],
        )

    def to_stored(self) -> StoredTarget:
        return {
            "name": self.name,
            "classes": list(self.classes),
            "has_controls": self.has_controls,
            "meanings": list(self.meanings),
            "unit": self.unit,
        }

    @property
    def outputs(self) -> slice:
        """The columns that say something: of two classes, the first only mirrors the second."""
        if len(self.classes) == 2:
            return slice(1, None)
        return slice(None)

    @property
    def output_names(self) -> list[str]:
        return list(self.classes[self.outputs] or [self.name])

    def values(self, cells: pd.Series) -> np.ndarray:
        """Each person's number, or the index of their class; NaN if they have none."""
        if not self.classes:
            return pd.to_numeric(cells, errors="coerce").to_numpy(float)
        places = {name.casefold(): index for index, name in enumerate(self.classes)}
        return np.array([places.get(str(cell).casefold(), np.nan) for cell in cells.fillna("")], float)

    @property
    def is_age(self) -> bool:
        return not self.classes and role_of(self.name) == "age"

    def deidentify(self, cells: pd.Series) -> pd.Series:
        """Return the values that may be written: ages are capped at 89, and all others are unchanged."""
        return cells.astype(float).clip(upper=MAX_AGE_YEARS) if self.is_age else cells

    def columns(self, values: np.ndarray) -> np.ndarray:
        """What a learner is trained on (people, outputs), from ``values`` (people,)."""
        if self.classes:
            return np.eye(len(self.classes))[values.astype(int)]
        return values[:, None]

    def shares(self, values: np.ndarray) -> np.ndarray:
        """(outputs,): each class's share of those ``values`` (people,) that are known; 1 for a number."""
        if not self.classes:
            return np.ones(1)
        return self.columns(values[np.isfinite(values)]).mean(axis=0)


@dataclass(frozen=True)
class Labelled:
    """People with their targets. Each array is (people,)."""

    values: np.ndarray
    """As ``Target.values`` gives them."""
    families: np.ndarray
    sites: np.ndarray
    """A number from 0 for each site. It is 0 for everyone where sites are not allowed for."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def labelled(self) -> np.ndarray:
        """The indices of those whose target is known."""
        return np.flatnonzero(np.isfinite(self.values))

    def of(self, rows: np.ndarray) -> "Labelled":
        """Some of them, by their indices."""
        return Labelled(self.values[rows], self.families[rows], self.sites[rows])


def _as_labels(cells: pd.Series) -> pd.Series:
    if cells.dtype == float:
        cells = cells.map("{:.15g}".format, na_action="ignore")
    return cells.astype(object)


def read_cells(cohort: Cohort, phenotype: Phenotype, column: str) -> pd.Series:
    """Read a target's column.

    Args:
        cohort: The people.
        phenotype: Their tables.
        column: The column's key.

    Returns:
        A number or a label for each row. All words for a control are one class, under the commonest.
    """
    cells = pseudonymize_column(column, read_column(phenotype, column, _role(cohort, column), cohort.names))
    controls = _controls(cohort, column, cells)
    if controls.any():
        return cells.mask(controls, cells[controls].mode()[0])
    return cells


def _role(cohort: Cohort, column: str) -> str | None:
    if column == cohort.diagnosis.column and role_of(column) != "sex":
        return "diagnosis"
    return role_of(column)


def _controls(cohort: Cohort, column: str, cells: pd.Series) -> np.ndarray:
    """Who is surely a control, if the column is the diagnosis."""
    if column != cohort.diagnosis.column:
        return np.zeros(len(cells), bool)
    return np.array([cohort.diagnosis.is_control(group) for group in cohort.groups]) & cells.notna().to_numpy()


def _unit(phenotype: Phenotype, column: str) -> str:
    """Ages and head sizes have been converted by then."""
    if role_of(column) in ("age", "head_size"):
        return ""
    return str(phenotype.about(column).get("Units") or "").strip()


def _is_number(cells: pd.Series, levels: Mapping[str, str], unit: str) -> bool:
    """Numbers that the data dictionary lists as levels, and gives no unit, are the codes of categories."""
    if cells.dtype != float or cells.nunique() <= 2:
        return False
    are_codes = set(_as_labels(cells).dropna()) <= set(levels)
    return bool(unit) or not are_codes or cells.nunique() > _MOST_CLASSES


def read_target(cohort: Cohort, phenotype: Phenotype, column: str) -> tuple[Target, pd.Series, list[str]]:
    """Decide what is to be learnt from a column.

    Args:
        cohort: The people.
        phenotype: Their tables.
        column: The column's key.

    Returns:
        The target, each row's number or class (missing if the class is too small), and sentences on how it was read.
    """
    cells = read_cells(cohort, phenotype, column)
    levels = phenotype.levels(column)
    unit = _unit(phenotype, column)
    notes = explain_column(phenotype, column, _role(cohort, column))
    if _is_number(cells, levels, unit):
        span = f"from {cells.min():g} to {cells.max():g} {unit}".strip()
        if role_of(column) == "age":
            span = f"from {format_range(column, cells.min(), cells.max())}"
        return Target(column, (), unit=unit), cells, [*notes, f"The target {column} is a number, {span}."]

    cells = _as_labels(cells)
    counts = cells.value_counts()
    classes = sorted(map(str, counts.index[counts >= LEAST_IN_A_CLASS]), key=natural_order)
    listing = ", ".join(f"{label} ({count})" for label, count in counts.iloc[:_MOST_CLASSES].items())
    if not 2 <= len(classes) <= _MOST_CLASSES:
        raise DataError(
            f"The target {column} needs 2 to {_MOST_CLASSES} classes of {LEAST_IN_A_CLASS} people or more, "
            f"and has {listing or 'none'}"
        )
    notes.append(f"The target {column} has the classes {listing}.")
    if len(classes) < len(counts):
        notes.append(f"Classes of fewer than {LEAST_IN_A_CLASS} are left out.")
    controls = set(cells[_controls(cohort, column, cells)]) & set(classes)
    classes.sort(key=lambda label: label not in controls)
    meanings = tuple("" if is_identifying_column(column) else levels.get(label.casefold(), "") for label in classes)
    has_controls = bool(controls) and not cohort.diagnosis.doubt
    return Target(column, tuple(classes), has_controls, meanings), cells.where(cells.isin(classes)), notes


def _days_in(unit: str) -> float:
    for pattern, days in _DAYS.items():
        if re.fullmatch(pattern, unit.casefold()):
            return days
    return np.nan


def match_numbers(target: Target, cells: pd.Series, phenotype: Phenotype, column: str) -> tuple[pd.Series, list[str]]:
    """Put new people's numbers in a saved model's unit.

    Args:
        target: The model's.
        cells: From ``read_cells``.
        phenotype: The new people's tables.
        column: The key of their column.

    Returns:
        The numbers, and a sentence if they were converted.
    """
    if cells.dtype != float and cells.notna().any():
        raise DataError(
            f"The model learnt {target.name} as a number, and the column {column} has '{cells.dropna().iloc[0][:40]}'; "
            "write numbers, or rename the column to predict without validating"
        )
    unit = _unit(phenotype, column)
    if not unit or not target.unit or unit.casefold().rstrip("s") == target.unit.casefold().rstrip("s"):
        return cells, []
    factor = _days_in(unit) / _days_in(target.unit)
    if np.isnan(factor):
        raise DataError(
            f"The model learnt {target.name} in {target.unit}, and the column {column} is in {unit}; convert it, and "
            "correct its Units"
        )
    return cells * factor, [f"The column {column} is converted from {unit} to the model's {target.unit}."]


def _words(text: str) -> str:
    return re.sub(r"[\s_]+", " ", text.casefold()).strip()


def _class_meant(target: Target, label: str, meaning: str) -> str | None:
    """The class that a label stands for by what is said of it. A bare code says nothing."""
    said = {_words(text) for text in (label, meaning) if text and not is_code(text)}
    if meaning:
        said.add(_words(meaning))
    for name, own in zip(target.classes, target.meanings or target.classes, strict=True):
        if said & {_words(name), _words(own)}:
            return name
    return None


def match_classes(
    target: Target, cells: pd.Series, cohort: Cohort, phenotype: Phenotype, column: str
) -> tuple[pd.Series, pd.Series]:
    """Give new people's classes a saved model's names: by who is a control, by meaning, or else by spelling.

    Args:
        target: The model's.
        cells: From ``read_cells``.
        cohort: The new people.
        phenotype: Their tables.
        column: The key of their column.

    Returns:
        Each row's class, under its own name if the model has none for it; and the labels that nothing but their
        spelling ties to the model's.
    """
    cells = _as_labels(cells)
    levels = phenotype.levels(column)
    controls = set(cells[_controls(cohort, column, cells)])
    spelt = {name.casefold(): name for name in target.classes}
    if is_identifying_column(column):  # Models of 0.4.0 and earlier hold plain names.
        spelt |= {pseudonymize_label(name).casefold(): name for name in target.classes}
    described = dict(zip(target.classes, target.meanings, strict=False))
    names = {}
    bare = []
    for label in cells.dropna().unique():
        meaning = levels.get(label.casefold(), "")
        name = _class_meant(target, label, meaning)
        if target.has_controls and label in controls:
            name = target.classes[0]
        if name is None:
            name = spelt.get(label.casefold(), label)
            is_patient = column == cohort.diagnosis.column and not cohort.diagnosis.doubt
            if (meaning and described.get(name)) or (target.has_controls and is_patient and name == target.classes[0]):
                raise DataError(
                    f"In the column {column}, {label} means {meaning or 'a patient'}, and for the model it means "
                    f"{described.get(name) or 'a control'}; write the classes as the model's people had them"
                )
            if not meaning or name in target.classes:
                bare.append(label)
        names[label] = name
    return cells.map(names).astype(object), pd.Series(bare, dtype=object)
