"""The design matrix of a normative model: which covariates it allows for, and how they become columns."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bids_cnn.formats.parameters import StoredCoding
from bids_cnn.stats.leverage import MOST_LEVERAGE, balancing_weights, leverage

AGE = 1
"""The column of a design matrix that holds the standardised age, or 0 if age is not allowed for."""
LEAST_IN_A_LEVEL = 3
"""Fewer controls cannot say what is normal at a site, and their mean would be too like their own maps."""
_LEAST_FOR_A_CUBIC = 100
_FARTHEST_SD = 5.0


@dataclass(frozen=True)
class Coding:
    """How covariates become the columns of a design matrix. It is plain data, so that a model can store it."""

    numbers: dict[str, tuple[float, float]]
    """The mean and the standard deviation of each covariate that is a number."""
    levels: dict[str, dict[str, float]]
    """For each category, the share of each level that enough controls have. A lone level gets no column."""
    age_degree: int = 1
    """The degree of the polynomial of age."""

    @classmethod
    def from_stored(cls, stored: StoredCoding) -> "Coding":
        return cls(
            numbers={name: (mean, deviation) for name, (mean, deviation) in stored["numbers"].items()},
            levels=stored["levels"],
            age_degree=stored["age_degree"],
        )

    def to_stored(self) -> StoredCoding:
        return {"numbers": dict(self.numbers), "levels": self.levels, "age_degree": self.age_degree}

    @classmethod
    def of(cls, covariates: pd.DataFrame, families: np.ndarray | None = None) -> "Coding":
        """Learn the coding of every covariate.

        Args:
            covariates: A row for each control, with numbers or categories.
            families: (controls,), a label that relatives share. They count once towards a level.
        """
        if families is None:
            families = np.arange(len(covariates))
        numbers = {}
        levels = {}
        for name in covariates:
            values = covariates[name].to_numpy()
            known = pd.notna(values)
            if values.dtype.kind != "f":
                shares = _shares_of_common_levels(values[known], families[known])
                if shares:
                    levels[str(name)] = shares
            elif known.sum() >= 2 * LEAST_IN_A_LEVEL and np.ptp(values[known]) > 0:
                numbers[str(name)] = (float(values[known].mean()), float(values[known].std(ddof=1)))
        degree = 1
        if "age" in numbers:
            degree = 2 + (covariates["age"].count() >= _LEAST_FOR_A_CUBIC)
        return cls(numbers, levels, int(degree))

    @cached_property
    def columns(self) -> list[str]:
        """The covariate behind each column. The intercept has ``1``, and age's higher powers have ``curve``."""
        names = ["1", "age"]
        names += [name for name in self.numbers if name != "age"]
        names += ["curve"] * (self.age_degree - 1)
        for name, shares in self._categories.items():
            names += [name] * len(shares)
        return names

    @cached_property
    def is_level(self) -> np.ndarray:
        """(columns,): whether each stands for a level. Such a column is positive for the people of that level."""
        return np.array([name in self._categories for name in self.columns])

    @property
    def covariates(self) -> list[str]:
        """Those that have a column."""
        return [*self.numbers, *self._categories]

    @property
    def _categories(self) -> dict[str, dict[str, float]]:
        return {name: shares for name, shares in self.levels.items() if len(shares) > 1}

    def design(self, covariates: pd.DataFrame) -> np.ndarray:
        """Code people's covariates.

        Args:
            covariates: A row for each person.

        Returns:
            An array (people, columns), in the order of ``columns``. A missing value or another level gives NaN.
        """
        standard = {name: self._standardised(covariates, name) for name in self.numbers}
        age = standard.pop("age", np.zeros(len(covariates)))
        columns = [np.ones(len(covariates)), age, *standard.values()]
        curves = [(age**2 - 1) / 2, (age**3 - 3 * age) / 6]
        columns += curves[: self.age_degree - 1]
        for name, shares in self._categories.items():
            values = _column(covariates, name)
            members = np.array([values == level for level in shares])
            centred = members - np.array(list(shares.values()))[:, None]
            centred[:, ~members.any(axis=0)] = np.nan
            columns += list(centred)
        return np.column_stack(columns)

    def unsupported(self, covariates: pd.DataFrame) -> list[str]:
        """Find the people of whom the controls cannot say what is normal.

        Args:
            covariates: A row for each person.

        Returns:
            For each person, why that is so; empty if the controls can. A missing value is no reason.
        """
        reasons = np.full(len(covariates), "", object)
        for name in self.numbers:
            far = np.abs(self._standardised(covariates, name)) > _FARTHEST_SD
            reasons[far] = f"the {name.replace('_', ' ')} is far from any that the controls have"
        for name, shares in self.levels.items():
            values = _column(covariates, name)
            for row in np.flatnonzero(pd.notna(values)):
                if values[row] not in shares:
                    reasons[row] = f"too few controls have the {name.replace('_', ' ')} {values[row]}"
        return list(reasons)

    def _standardised(self, covariates: pd.DataFrame, name: str) -> np.ndarray:
        mean, deviation = self.numbers[name]
        return (_column(covariates, name).astype(float) - mean) / deviation


def _column(covariates: pd.DataFrame, name: str) -> np.ndarray:
    if name not in covariates:
        return np.full(len(covariates), np.nan, object)
    return covariates[name].to_numpy()


def _shares_of_common_levels(values: np.ndarray, families: np.ndarray) -> dict[str, float]:
    counts = {}
    for level in sorted(set(values)):
        members = values == level
        if len(set(families[members])) >= LEAST_IN_A_LEVEL:
            counts[level] = int(members.sum())
    return {level: count / sum(counts.values()) for level, count in counts.items()}


def choose_coding(covariates: pd.DataFrame, families: np.ndarray) -> tuple[Coding, np.ndarray]:
    """Allow for as many covariates as the controls can carry, without any one of them deciding a part of the model.

    Args:
        covariates: A row for each control.
        families: (controls,), a label that relatives share.

    Returns:
        The coding, and each control's weight (controls,) in the regression.
    """
    coding = Coding.of(covariates, families)
    while True:
        design = np.nan_to_num(coding.design(covariates))
        weights = balancing_weights(design)
        simpler = list(_simplifications(coding))
        if not simpler or leverage(design, weights).max() <= MOST_LEVERAGE:
            return coding, weights
        coding = min(simpler, key=lambda other: _greatest_leverage(other, covariates))


def _greatest_leverage(coding: Coding, covariates: pd.DataFrame) -> float:
    design = np.nan_to_num(coding.design(covariates))
    return float(leverage(design, balancing_weights(design)).max())


def _simplifications(coding: Coding) -> Iterator[Coding]:
    """The codings that lack one term. The curve of age goes first, and age itself last."""
    if coding.age_degree > 1:
        yield dataclasses.replace(coding, age_degree=coding.age_degree - 1)
        return
    for name in coding.covariates:
        if name == "age" and len(coding.covariates) > 1:
            continue
        if name in coding.numbers:
            numbers = dict(coding.numbers)
            del numbers[name]
            yield dataclasses.replace(coding, numbers=numbers)
            continue
        shares = dict(coding.levels[name])
        remaining = 1 - shares.pop(min(shares, key=shares.__getitem__))
        shares = {level: share / remaining for level, share in shares.items()}
        yield dataclasses.replace(coding, levels=coding.levels | {name: shares})
