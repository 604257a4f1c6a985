"""Healthy people's volumes, as a normative model that ships with the package."""

import dataclasses
import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from bids_cnn.bids.files import Arrays, read_arrays, write_arrays
from bids_cnn.formats.parameters import StoredNormative, StoredReference
from bids_cnn.patient.measures import departures, is_asymmetry
from bids_cnn.stats.coding import Coding
from bids_cnn.stats.conformal import highest
from bids_cnn.stats.normative import Normative

SHIPPED = Path(__file__).with_name("data") / "reference.npz"
YOUNGEST = 18
"""The template and the networks are for adults."""
_YEARS_BEYOND = 5
"""How far the curves go past the oldest person."""
_MAX_YEARS_BELOW_YOUNGEST = 3
"""Below this, white matter is still growing, and a healthy child's would be unusually small for an adult."""
_SCANNER_SD = 0.05
"""Of a volume's logarithm. Wittens et al. (2021, doi:10.3389/fnagi.2021.746982) found that volumes vary by less than
5% between scanners, and by less than 2% on one."""
_SCANNER_SD_OF_ASYMMETRY = 0.02


@dataclass(frozen=True)
class Allowance:
    """How a kind of scan reads, beside the reference's own scans. Both parts are logarithms, as the measures are."""

    shift: np.ndarray
    """(measures,): what it adds on average."""
    deviation: np.ndarray
    """(measures,): the SD of what it may add besides."""

    def __add__(self, other: "Allowance") -> "Allowance":
        return Allowance(self.shift + other.shift, np.hypot(self.deviation, other.deviation))

    def __mul__(self, share: float) -> "Allowance":
        return Allowance(share * self.shift, share * self.deviation)


def _covariates(people: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({"age": people["age"], "sex": people["sex"], "head_size": np.log(people["head_size_ml"])})


@dataclass(frozen=True)
class Reference:
    """What healthy people's measures are. It holds no person's own."""

    measures: pd.Index
    coding: Coding
    model: Normative
    scores: np.ndarray
    """(people,), in rising order: each one's greatest departure from a model of the others."""
    ages: np.ndarray
    """(2,): those of the youngest and the oldest, in whole years."""
    allowances: dict[str, Allowance] = dataclasses.field(default_factory=dict)
    """What simulated rescans showed of another ``scanner``, of a ``stripped`` head, and of ``fine`` voxels."""

    @classmethod
    def fit(cls, measures: pd.DataFrame, people: pd.DataFrame) -> "Reference":
        """Model healthy people who were scanned alike.

        Args:
            measures: A row for each person, from ``measures_of``.
            people: The same rows, with ``age`` in years, ``sex`` as F or M, and ``head_size_ml``.
        """
        coding = Coding.of(_covariates(people))
        design = np.nan_to_num(coding.design(_covariates(people)))
        values = measures.to_numpy()
        z = np.empty(values.shape)
        for person in range(len(values)):
            others = np.arange(len(values)) != person
            z[person] = Normative.fit(values[others], design[others], coding).z(values[person], design[person])
        scores = highest(departures(pd.DataFrame(z, columns=measures.columns)).to_numpy())
        ages = np.rint([people["age"].min(), people["age"].max()])
        return cls(measures.columns, coding, Normative.fit(values, design, coding), np.sort(scores), ages)

    @property
    def oldest(self) -> float:
        """The greatest age that gets centiles, in years."""
        return float(self.ages[1] + _YEARS_BEYOND)

    def covers(self, age: float) -> bool:
        """Whether someone of this ``age`` in years gets centiles. NaN does not."""
        return YOUNGEST <= age <= self.oldest

    def find_reference_age(self, age: float) -> float:
        """Return the covered age nearest to ``age`` in years. NaN and a child's age are returned unchanged."""
        if age >= YOUNGEST - _MAX_YEARS_BELOW_YOUNGEST:
            return float(np.clip(age, YOUNGEST, self.oldest))
        return age

    def design(self, people: pd.DataFrame) -> np.ndarray:
        """The model's design (people, columns), from columns as for ``fit``. An unknown sex lies between the two."""
        return np.nan_to_num(self.coding.design(_covariates(people)))

    def unknown_scanner(self, voxel_mm: float, *, stripped: bool) -> Allowance:
        """Allow for a scanner of which nothing is known but this scan.

        Args:
            voxel_mm: The side of a cube as large as the scan's voxels.
            stripped: Whether the head size is an estimate, because the scan does not show the whole skull.
        """
        deviation = np.where(is_asymmetry(self.measures), _SCANNER_SD_OF_ASYMMETRY, _SCANNER_SD)
        allowance = Allowance(np.zeros(len(self.measures)), deviation) + self.allowances["scanner"]
        if stripped:
            allowance += self.allowances["stripped"]
        fineness = float(np.clip(2 - voxel_mm, 0, 1))  # From the reference's 2 mm to 1 mm.
        return allowance + self.allowances["fine"] * fineness

    def save(self, path: Path) -> None:
        """Write it to an npz file at ``path``."""
        stored: StoredReference = {
            "measures": np.array(self.measures, str),
            "coding": np.array(json.dumps(self.coding.to_stored())),
            "scores": self.scores,
            "ages": self.ages,
            "allowances": np.array(list(self.allowances)),
            "shifts": np.array([allowance.shift for allowance in self.allowances.values()]),
            "deviations": np.array([allowance.deviation for allowance in self.allowances.values()]),
        }
        write_arrays(path, cast("Arrays", {**stored, **self.model.to_stored()}))

    @classmethod
    def load(cls, path: Path) -> "Reference":
        """Read what ``save`` wrote to ``path``."""
        arrays = read_arrays(path)
        stored = cast("StoredReference", arrays)
        coding = Coding.from_stored(json.loads(stored["coding"].item()))
        model = Normative.from_stored(cast("StoredNormative", arrays))
        allowances = {}
        for row, name in enumerate(stored["allowances"].tolist()):
            allowances[name] = Allowance(stored["shifts"][row], stored["deviations"][row])
        return cls(pd.Index(stored["measures"]), coding, model, stored["scores"], stored["ages"], allowances)


@cache
def shipped_reference() -> Reference:
    """The reference that ``scripts/reference/fit.py`` made."""
    return Reference.load(SHIPPED)
