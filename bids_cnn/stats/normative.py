"""A normative model: what each of many measures should be in a healthy person, given their covariates.

The controls are often few, but the measures are many, and they tell each other two things. A covariate that does
nothing in most of them has its effects shrunk, so that allowing for it costs little. And a covariate that widens the
spread of them all, as motion does, has that effect measured in all at once.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from bids_cnn.formats.parameters import StoredNormative
from bids_cnn.stats.coding import AGE, LEAST_IN_A_LEVEL, Coding
from bids_cnn.stats.leverage import MOST_LEVERAGE, grams, leverage
from bids_cnn.threads import slices_of

_SLOPE_PRIOR = 25.0
"""One measure's slope of the spread with age is shrunk as if by so many people without one."""
_VALUES_AT_ONCE = 2**19
"""So many stay in the processor's cache while they are fitted."""
_MEASURES_IN_THE_PILOT = 2000
_LEAST_TO_POOL = 10
_EVIDENT_T = 3.0
"""An effect is shrunk the less the further its own t exceeds this."""
_USUAL_WIDENING = 0.07
"""The prior SD of a covariate's effect on the logarithm of the spread."""
_INDEPENDENT_MEASURES = 200
"""About what the correlated voxels of a brain are worth."""
_JITTER = 1e-6


@dataclass(frozen=True)
class Normative:
    """For each measure, a regression on the covariates, and the spread around it."""

    weights: np.ndarray
    """(columns, measures): the coefficients. They are NaN for a measure that too few controls have."""
    spread: np.ndarray
    """(measures,): the SD in a control of average covariates."""
    spread_slope: np.ndarray
    """(measures,): how its logarithm grows with each SD of age, beyond ``widening``."""
    uncertainty: np.ndarray
    """(columns, columns): the coefficients' covariance, for a spread of 1."""
    widening: np.ndarray
    """(columns,): each column's effect on the logarithm of every measure's spread."""
    lacking: np.ndarray
    """(columns, measures): for the column of a level, the measures that too few of its controls have."""

    @classmethod
    def from_stored(cls, stored: StoredNormative) -> "Normative":
        return cls(
            weights=stored["weights"],
            spread=stored["spread"],
            spread_slope=stored["spread_slope"],
            uncertainty=stored["uncertainty"],
            widening=stored["widening"],
            lacking=stored["lacking"],
        )

    def to_stored(self) -> StoredNormative:
        return {
            "weights": self.weights,
            "spread": self.spread,
            "spread_slope": self.spread_slope,
            "uncertainty": self.uncertainty,
            "widening": self.widening,
            "lacking": self.lacking,
        }

    @classmethod
    def fit(
        cls, values: np.ndarray, design: np.ndarray, coding: Coding, weights: np.ndarray | None = None
    ) -> "Normative":
        """Model the controls.

        Args:
            values: (controls, measures), with NaN where one is missing.
            design: (controls, columns), from ``coding.design``.
            coding: What the columns are.
            weights: (controls,), how much each counts towards the coefficients.
        """
        if weights is None:
            weights = np.ones(len(design))
        regression = _Regression.of(np.nan_to_num(design), coding, weights, _pilot(values))
        parts = [regression.fit(values[:, part]) for part in _parts(values)]
        coefficients, spread, slope, lacking = (np.concatenate(own, axis=-1) for own in zip(*parts, strict=True))
        return cls(coefficients, spread, slope, regression.uncertainty, regression.widening, lacking)

    def complete(self, values: np.ndarray, design: np.ndarray) -> np.ndarray:
        """Estimate the covariates that are not known from people's own measures.

        Args:
            values: (people, measures).
            design: (people, columns), with NaN where a covariate is not known.

        Returns:
            ``design`` without NaN.
        """
        filled = np.nan_to_num(design)
        for person in np.flatnonzero(np.isnan(design).any(axis=1)):
            unknown = np.isnan(design[person])
            residuals = (values[person] - filled[person] @ self.weights) / self.spread
            seen = np.isfinite(residuals)
            effects = (self.weights[unknown] / self.spread)[:, seen]
            prior = max(seen.sum() / _INDEPENDENT_MEASURES, 1) * np.eye(len(effects))
            estimates = np.linalg.solve(effects @ effects.T + prior, effects @ residuals[seen].clip(-3, 3))
            filled[person, unknown] = estimates.clip(-2.5, 2.5)
        return filled

    def expected(self, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What healthy people with these covariates have.

        Args:
            design: (..., columns). An unknown covariate is taken as the controls' average.

        Returns:
            The mean and the SD (..., measures). Both are NaN where the controls cannot tell.
        """
        design = np.nan_to_num(design).astype(np.float32)
        mean = design @ self.weights
        if self.lacking.any():
            mean[(design > 0) @ self.lacking] = np.nan
        variance = np.exp(2 * design @ self.widening) + (design @ self.uncertainty * design).sum(axis=-1)
        ageing = np.exp(design[..., AGE, None] * self.spread_slope)
        deviation = self.spread * ageing * np.sqrt(variance)[..., None]
        return mean, np.where(np.isnan(mean), np.nan, deviation)

    def z(self, values: np.ndarray, design: np.ndarray) -> np.ndarray:
        """The z-scores (..., measures) of some values (..., measures), given the ``design`` (..., columns)."""
        mean, deviation = self.expected(design)
        return (values - mean) / deviation

    def select(self, places: np.ndarray) -> "Normative":
        """The model of some measures, by their places (measures,) in this one. At -1 there is no model."""
        absent = np.where(places < 0, np.float32(np.nan), np.float32(0))
        return dataclasses.replace(
            self,
            weights=self.weights[:, places] + absent,
            spread=self.spread[places] + absent,
            spread_slope=self.spread_slope[places],
            lacking=self.lacking[:, places],
        )


def too_personal(known: np.ndarray, design: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Find the values that a model would hold too much of, because the controls who are like that one lack them.

    Args:
        known: (controls, measures), whether each control has each measure.
        design: (controls, columns), with nothing missing.
        weights: (controls,), as for ``Normative.fit``.

    Returns:
        An array like ``known``. Without these values, no control's leverage in any measure exceeds the limit.
    """
    kept = known.copy()
    for part in _parts(known):
        doubtful = part.start + np.flatnonzero(~known[:, part].all(axis=0))
        while doubtful.size:
            shares = leverage(design, kept[:, doubtful].T * weights)
            exceeds = shares.max(axis=1) > MOST_LEVERAGE
            doubtful = doubtful[exceeds]
            kept[shares[exceeds].argmax(axis=1), doubtful] = False
    return known & ~kept


def _parts(values: np.ndarray) -> list[slice]:
    """Runs of the measures of ``values`` (controls, measures), to work on one at a time."""
    return slices_of(values.shape[1], _VALUES_AT_ONCE // len(values) + 1)


def _pilot(values: np.ndarray) -> np.ndarray:
    """(controls, some measures): a sample of those that vary and that most controls have."""
    some = values[:, :: 1 + values.shape[1] // _MEASURES_IN_THE_PILOT].astype(np.float32)
    varies = np.fmax.reduce(some, axis=0) > np.fmin.reduce(some, axis=0)
    return some[:, varies & (np.isfinite(some).mean(axis=0) > 0.5)]


def _filled(values: np.ndarray, design: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """``values`` with each gap filled by the regression of the controls who have that measure, which it so keeps."""
    known = np.isfinite(values)
    partial = np.flatnonzero(~known.all(axis=0))
    if not partial.size:
        return values
    counted = known[:, partial].T * weights
    present = np.where(known[:, partial], values[:, partial], 0)
    products = grams(design, counted) + _JITTER * np.eye(design.shape[1])
    coefficients = np.linalg.solve(products, ((counted * present.T) @ design)[..., None])[..., 0]
    filled = values.copy()
    filled[:, partial] = np.where(known[:, partial], present, design @ coefficients.T)
    return filled


def _orthogonalising(design: np.ndarray, coding: Coding, weights: np.ndarray) -> np.ndarray:
    """(columns, rank): what turns a design into orthonormal terms: the intercept, the levels, and then the numbers."""
    order = np.concatenate([[0], np.flatnonzero(coding.is_level), np.flatnonzero(~coding.is_level)[1:]])
    products = grams(design, weights)
    pivots = np.linalg.cholesky(products[order][:, order] + 1e-10 * np.eye(len(order))).diagonal()
    independent = order[pivots > 1e-3]
    transform = np.zeros((len(order), len(independent)))
    transform[independent] = np.linalg.inv(np.linalg.cholesky(products[independent][:, independent])).T
    # The levels of a category are redundant. Of all the coefficients that predict alike, these are the smallest.
    spanning = products @ transform
    return spanning @ np.linalg.solve(spanning.T @ spanning, spanning.T @ transform)


def _widening(squares: np.ndarray, known: np.ndarray, hat: np.ndarray, design: np.ndarray) -> np.ndarray:
    """(columns,): the effects on the logarithm of the spread, from the squared residuals (controls, measures)."""
    sizes = np.sqrt(squares) * known
    sizes /= sizes.sum(axis=0) / known.sum(axis=0) + 1e-12
    observed = np.log((sizes.sum(axis=1) + 1e-3) / (known.sum(axis=1) + 1e-3))
    mixing = (np.eye(len(hat)) - hat) ** 2  # Each residual holds some of the others' noise.
    centred = design - design.mean(axis=0)
    products = centred.T @ centred
    effects = np.zeros(design.shape[1])
    for _ in range(3):
        explained = np.log(mixing @ np.exp(2 * centred @ effects) + 1e-6) / 2
        left = observed - explained
        penalty = left.var() / _USUAL_WIDENING**2 + _JITTER
        effects = np.linalg.solve(products + penalty * np.eye(len(effects)), centred.T @ (left + centred @ effects))
    return effects


@dataclass(frozen=True)
class _Regression:
    """What the fits of all measures have in common."""

    design: np.ndarray
    weights: np.ndarray
    members: np.ndarray
    """(columns, controls): who has the level that a column stands for."""
    transform: np.ndarray
    """(columns, terms), from ``_orthogonalising``."""
    widening: np.ndarray
    """As in ``Normative``."""
    kept: np.ndarray
    """(terms,): the share of each term's effect that the shrinking leaves, in a measure where it is not evident."""

    @classmethod
    def of(cls, design: np.ndarray, coding: Coding, weights: np.ndarray, pilot: np.ndarray) -> "_Regression":
        transform = _orthogonalising(design, coding, weights)
        members = (design > 0).T & coding.is_level[:, None]
        widening = np.zeros(design.shape[1], np.float32)
        kept = np.ones(transform.shape[1])
        if pilot.shape[1] < _LEAST_TO_POOL:
            return cls(design, weights, members, transform, widening, kept)

        known = np.isfinite(pilot)
        pilot = _filled(pilot, design, weights)
        terms = design @ transform
        solver = terms.T * weights
        effects = solver @ pilot
        squares = (pilot - terms @ effects) ** 2
        straight = np.array(coding.columns) != "curve"
        widening[straight] = _widening(squares, known, terms @ solver, design[:, straight])

        # James and Stein's estimator, over the measures.
        variances = np.exp(2 * design @ widening)
        freedom = np.maximum(known.sum(axis=0) - len(solver), 3)
        spreads = (1 / variances) @ squares / (freedom - 2) + 1e-12
        mean_squares = (effects**2 / spreads).mean(axis=1) / (solver**2 @ variances)
        kept[1:] = 1 - 1 / np.maximum(mean_squares[1:], 1)
        return cls(design, weights, members, transform, widening, kept)

    @property
    def uncertainty(self) -> np.ndarray:
        """As in ``Normative``."""
        solver = (self.design @ self.transform).T * self.weights
        scaled = self.transform @ (np.sqrt(self.kept)[:, None] * solver * np.exp(self.design @ self.widening))
        return (scaled @ scaled.T).astype(np.float32)

    def fit(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The coefficients, spread, slope and ``lacking`` of ``Normative``, for some values (controls, measures)."""
        known = np.isfinite(values)
        counts = known.sum(axis=0)
        values = _filled(values.astype(np.float32), self.design, self.weights)
        terms = (self.design @ self.transform).astype(np.float32)
        solver = terms.T * self.weights.astype(np.float32)
        scales = np.exp(self.design @ self.widening).astype(np.float32)

        effects = solver @ values
        variance = scales**-2 @ (values - terms @ effects) ** 2 / np.maximum(counts - len(solver), 1)
        chance = np.outer(solver**2 @ scales**2, variance)
        kept = np.maximum(self.kept[:, None], 1 - _EVIDENT_T**2 * chance / (effects**2 + 1e-20))
        effects = (effects * kept).astype(np.float32)

        sizes = np.abs(values - terms @ effects) * known / scales[:, None]
        age = self.design[:, AGE].astype(np.float32)
        slope = slope_of_spread(sizes, age, known)
        squares = (sizes * np.exp(-np.outer(age, slope))) ** 2
        spent = kept.sum(axis=0)
        spread = np.maximum(np.sqrt(squares.sum(axis=0) / np.maximum(counts - spent, 1)), 1e-6).astype(np.float32)
        coefficients = self.transform.astype(np.float32) @ effects

        too_few = counts <= max(len(values) / 2, len(solver) + 2)
        coefficients[:, too_few] = np.nan
        spread[too_few] = np.nan
        slope[too_few] = 0
        needed = np.minimum(self.members.sum(axis=1), LEAST_IN_A_LEVEL)
        lacking = self.members.astype(np.float32) @ known < needed[:, None]
        return coefficients, spread, slope, lacking & ~too_few


def slope_of_spread(sizes: np.ndarray, age: np.ndarray, known: np.ndarray) -> np.ndarray:
    """How the logarithm of a spread grows with age.

    A line through the sizes of the residuals is far steadier than one through their squares.

    Args:
        sizes: (..., people, measures), the absolute residuals, and 0 where there is none.
        age: (people,), standardised.
        known: Like ``sizes``, where there is one.

    Returns:
        An array (..., measures).
    """
    present = known.astype(sizes.dtype)
    counts = np.maximum(present.sum(axis=-2), 1)
    mean_size = sizes.sum(axis=-2) / counts
    total_age = age @ present
    covariance = age @ sizes - total_age * mean_size
    variance = age**2 @ present - total_age**2 / counts
    return np.clip(covariance / (mean_size + 1e-12) / (variance + _SLOPE_PRIOR), -0.5, 0.5)
