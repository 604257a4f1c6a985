"""The schema of a rating scale in ``model.json`` and ``study.json``.

Its keys are those of the TOML file that users write. Formats 1 and 2 lack some optional ones, as such a file may.
"""

from typing import TypedDict


class StoredBox(TypedDict):
    origin: list[float]
    shape: list[int]
    spacing: float


class StoredCriterion(TypedDict):
    description: str
    direction: str
    grades: list[float]
    range: list[float] | None
    kappa: str
    labels: list[str]


class StoredSum(TypedDict):
    name: str
    of: list[str]


class StoredOverall(StoredCriterion):
    name: str
    cuts: list[float]


class StoredScale(TypedDict):
    name: str
    definitions: str
    sides: list[str]
    box: StoredBox
    map: str
    focus: list[str]
    criteria: dict[str, StoredCriterion]
    sum: StoredSum | None
    overall: StoredOverall | None
