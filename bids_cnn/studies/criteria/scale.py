"""A rating scale, as a TOML file describes it."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from bids_cnn.bids.names import datatype_of
from bids_cnn.bids.tables import MISSING_WORDS, number
from bids_cnn.bids.toml import Strict, read_toml
from bids_cnn.errors import UsageError
from bids_cnn.formats.scales import StoredCriterion, StoredScale
from bids_cnn.kinds import KINDS
from bids_cnn.spatial.grids import Grid
from bids_cnn.spatial.regions import structure_of

IHI = Path(__file__).with_name("ihi.toml")
_MOST_VOXELS = 4_000_000
_MOST_GRADES = 101
_RESERVED = (
    "participant_id",
    "session_id",
    "scan",
    "model",
    "seen_in_training",
    "side",
    "call",
    "source",
    "flag",
    "rater",
    "selection",
)

Name = Annotated[str, Field(pattern=r"^[A-Za-z]\w{0,39}$")]


class Box(Strict):
    """The part of the template that a learner sees. By default it is the whole brain, at 4 mm."""

    origin: tuple[float, float, float] = (-72, -106, -70)
    shape: tuple[Annotated[int, Field(ge=8)], ...] = Field(default=(37, 46, 39), min_length=3, max_length=3)
    spacing: float = Field(default=4, ge=1, le=10)

    @property
    def grid(self) -> Grid:
        return Grid.regular(self.shape, self.spacing, self.origin)


class Criterion(Strict):
    """Rated in ``grades``, or measured anywhere in a ``range``."""

    description: str = ""
    direction: str = ""
    """A sentence that tells the rater which way the grades run."""
    grades: tuple[float, ...] = Field(default=(), max_length=_MOST_GRADES)
    range: tuple[float, float] | None = None
    kappa: Literal["quadratic", "unweighted"] = "quadratic"
    labels: tuple[str, ...] = ()
    """The words for the grades, where they were given as words. They then count as 0, 1, 2 and so on."""

    @model_validator(mode="before")
    @classmethod
    def _number_the_words(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        grades = values.get("grades")
        if isinstance(grades, list) and grades and all(isinstance(grade, str) for grade in grades):
            return values | {"grades": list(range(len(grades))), "labels": grades}
        return values

    @model_validator(mode="after")
    def _is_a_scale(self) -> Self:
        values = self.grades or self.range or ()
        rising = all(lower < higher for lower, higher in pairwise(values))
        if (self.grades and self.range) or len(values) < 2 or not rising:
            raise ValueError("give either grades or a range, as two or more rising numbers")
        if self.labels and len({label.casefold() for label in self.labels}) != len(self.grades):
            raise ValueError("give each grade a word of its own")
        return self

    def to_stored(self) -> StoredCriterion:
        return {
            "description": self.description,
            "direction": self.direction,
            "grades": list(self.grades),
            "range": list(self.range) if self.range else None,
            "kappa": self.kappa,
            "labels": list(self.labels),
        }

    @property
    def words(self) -> list[str]:
        """Each grade as a rater sees it."""
        return list(self.labels) or [f"{grade:g}" for grade in self.grades]

    @property
    def only_words(self) -> bool:
        """Whether a word is a number, as in 1, 2a, 2b, so that a grade's own number would be ambiguous."""
        return any(np.isfinite(number(label)) for label in self.labels)

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and the highest rating."""
        return self.range or (self.grades[0], self.grades[-1])

    @property
    def allowed(self) -> str:
        """What a cell may hold, in words for a message."""
        if self.range:
            return f"a number from {self.range[0]:g} to {self.range[1]:g}"
        if self.only_words:
            return "one of " + ", ".join(self.labels)
        numbers = [f"{grade:g}" for grade in self.grades]
        return "one of " + ", ".join([*numbers, *self.labels])

    def value_of(self, cell: str) -> float:
        """The rating in a table's cell, or NaN if it is neither a grade's word nor a number."""
        for label, grade in zip(self.labels, self.grades, strict=False):
            if label.casefold() == cell.casefold():
                return grade
        if self.range:
            return number(cell)
        # "89+" is an age, but ">1" or "10-20" is no grade.
        if self.only_words or not re.fullmatch(r"[+\-\N{MINUS SIGN}]?[\d.,]+([eE][+-]?\d+)?", cell):
            return np.nan
        return number(cell)

    def admits(self, value: float) -> bool:
        """Whether a value is on the scale."""
        if self.range:
            return self.range[0] <= value <= self.range[1]
        return value in self.grades


class Sum(Strict):
    """The sum of some criteria."""

    name: Name
    of: tuple[str, ...] = ()
    """By default, every criterion."""


class Overall(Criterion):
    """A verdict that is rated directly, and can also be read off the sum."""

    name: Name
    cuts: tuple[float, ...] = ()
    """By default, those that best reproduce the learning set's verdicts."""


class Scale(Strict):
    """What is rated, on which sides, and where in the brain."""

    name: str
    definitions: str = Field(default="", pattern=r"^(https?://\S+)?$")
    """Where a rater can read what the grades mean."""
    sides: tuple[()] | tuple[Name, Name] = ()
    """The columns' endings for left and then right, if each hemisphere is rated."""
    box: Box = Box()
    map: str = "gm"
    focus: tuple[str, ...] = ()
    """The atlas structures that the criteria are about. ``compact`` attends less to what is further from them."""
    criteria: dict[Name, Criterion] = Field(min_length=1, max_length=50)
    sum: Sum | None = None
    overall: Overall | None = None

    @field_validator("map")
    @classmethod
    def _is_a_kind_of_map(cls, kind: str) -> str:
        if kind not in KINDS:
            raise ValueError(f"name one of {', '.join(KINDS)}")
        return kind

    @model_validator(mode="after")
    def _holds_together(self) -> Self:
        self._check_targets()
        self._check_box()
        for name in self.focus:
            structure_of(name)
        return self

    def _check_targets(self) -> None:
        names = [*self.criteria, *(part.name for part in (self.sum, self.overall) if part)]
        for own in (names, self.sides):
            if len({name.lower() for name in own}) < len(own):
                raise ValueError("two targets or sides share a name")
        if self.sum and not set(self.sum.of) <= self.criteria.keys():
            raise ValueError("the sum is of something that is not a criterion")
        if not self.overall:
            return
        if not self.sum or not self.overall.grades:
            raise ValueError("an overall verdict needs grades and a sum")
        cuts = list(self.overall.cuts)
        if cuts and (len(cuts) != len(self.overall.grades) - 1 or sorted(cuts) != cuts):
            raise ValueError("cuts must rise, one between each two grades")

    def _check_box(self) -> None:
        if np.prod(self.box.shape, dtype=float) > _MOST_VOXELS:
            raise ValueError(f"the box has more than {_MOST_VOXELS:,} voxels")
        if not self.sides:
            return
        centre = self.box.origin[0] + (self.box.shape[0] - 1) * self.box.spacing / 2
        if abs(centre) > self.box.spacing / 2:
            raise ValueError("with sides, the box must be centred on x = 0")
        if self.sides[0].lower() in ("r", "right", "rh"):
            raise ValueError("with sides, the first is the left one")

    def to_stored(self) -> StoredScale:
        """Return the scale with the keys of its TOML file, which ``model_validate`` reads back."""
        box, total, overall = self.box, self.sum, self.overall
        return {
            "name": self.name,
            "definitions": self.definitions,
            "sides": list(self.sides),
            "box": {"origin": list(map(float, box.origin)), "shape": list(box.shape), "spacing": float(box.spacing)},
            "map": self.map,
            "focus": list(self.focus),
            "criteria": {name: criterion.to_stored() for name, criterion in self.criteria.items()},
            "sum": {"name": total.name, "of": list(total.of)} if total else None,
            "overall": {**overall.to_stored(), "name": overall.name, "cuts": list(overall.cuts)} if overall else None,
        }

    @property
    def endings(self) -> tuple[str, ...]:
        """What follows a target's name in each side's columns."""
        return tuple(f"_{side}" for side in self.sides) or ("",)

    @property
    def is_hippocampal(self) -> bool:
        """Whether each side's rating is about that side's hippocampus."""
        return bool(self.sides) and "hippocampus" in self.focus and datatype_of(self.map) == "anat"

    @property
    def summed(self) -> tuple[str, ...]:
        """The criteria that make up the sum."""
        if not self.sum:
            return ()
        return self.sum.of or tuple(self.criteria)

    @property
    def rated(self) -> dict[str, Criterion]:
        """What a rater gives for one side."""
        if not self.overall:
            return dict(self.criteria)
        return self.criteria | {self.overall.name: self.overall}

    @property
    def targets(self) -> list[str]:
        """What learners are trained on: all of one side's, and then all of the other's."""
        names = list(self.rated)
        if self.sum:
            names.append(self.sum.name)
        return [name + ending for ending in self.endings for name in names]

    @property
    def sum_grades(self) -> tuple[float, ...]:
        """Every value that the sum can take; none if a part is continuous, or if there are too many."""
        sums = np.zeros(1)
        for name in self.summed:
            sums = np.unique(np.add.outer(sums, self.criteria[name].grades).round(6))
            if len(sums) > _MOST_GRADES:
                return ()
        return tuple(sums.tolist())

    @property
    def level_names(self) -> list[str]:
        """The names of the verdict's grades, from the lowest."""
        if not self.overall:
            return []
        if self.overall.grades == (0, 0.5, 1) and not self.overall.labels:
            return ["none", "partial", "total"]
        return self.overall.words

    def columns(self, name: str) -> list[str]:
        """A target's column for each side."""
        return [name + ending for ending in self.endings]


def read_scale(path: Path | None) -> Scale:
    """Read a rating scale.

    Args:
        path: Its TOML file, or None for the IHI scale.

    Returns:
        The scale.
    """
    scale = read_toml(path or IHI, Scale)
    # These are no rules of Scale itself, which must go on opening every stored study.
    taken = list(_RESERVED)
    if scale.sum:
        taken += scale.columns(f"{scale.sum.name}_add")
    for name in scale.targets:
        if name in taken:
            raise UsageError(f"{path}: '{name}' is the name of another column of the results; choose another")
    for name, criterion in scale.rated.items():
        for label in criterion.labels:
            if label.strip().lower() in MISSING_WORDS:
                raise UsageError(f"{path}: a table would read {name}'s grade '{label}' as missing; choose another word")
    return scale
