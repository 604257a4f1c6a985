"""From several statistics of a person to one p-value, with false alarms held to 5% however many there are.

Each statistic is put in standard deviations of the controls with such covariates, and a person's highest is ranked
among the controls' own. Each control is standardised by the others, so that they stand where a new person would.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from bids_cnn.formats.parameters import StoredCalibration
from bids_cnn.stats.coding import AGE
from bids_cnn.stats.leverage import grams
from bids_cnn.stats.normative import slope_of_spread

FALSE_ALARMS = 0.05
LEAST_CONTROLS = 19
"""With fewer, no rank is rare enough."""
LEAST_LOCAL_CONTROLS = 8
_PENALTY = 1.0
"""On standardised covariates, it is worth one person."""
_MOST_FOLDS = 50
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Calibration:
    """What each statistic is in controls: a ridge regression, with a spread that may change with age.

    The arrays may have a first axis more, with a calibration for each person.
    """

    weights: np.ndarray
    """(columns, statistics)."""
    spread: np.ndarray
    """(statistics,). It is NaN for one that too few controls have."""
    spread_slope: np.ndarray
    """(statistics,): of the spread's logarithm, for each SD of age."""
    uncertainty: np.ndarray
    """(columns, columns): the weights' covariance, for a spread of 1."""

    @classmethod
    def from_stored(cls, stored: StoredCalibration) -> "Calibration":
        return cls(
            weights=stored["weights"],
            spread=stored["spread"],
            spread_slope=stored["spread_slope"],
            uncertainty=stored["uncertainty"],
        )

    def to_stored(self) -> StoredCalibration:
        return {
            "weights": self.weights,
            "spread": self.spread,
            "spread_slope": self.spread_slope,
            "uncertainty": self.uncertainty,
        }

    def __getitem__(self, index: int | np.ndarray) -> "Calibration":
        return Calibration(self.weights[index], self.spread[index], self.spread_slope[index], self.uncertainty[index])

    def expected(self, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the SD (people, statistics) in healthy people, given their ``design`` (people, columns)."""
        rows = np.nan_to_num(design)[:, None, :]
        mean = (rows @ self.weights)[:, 0]
        doubt = (rows @ self.uncertainty * rows).sum(axis=-1)
        return mean, self.spread * np.exp(self.spread_slope * rows[..., AGE]) * np.sqrt(1 + doubt)

    def standardise(self, statistics: np.ndarray, design: np.ndarray) -> np.ndarray:
        """People's statistics (people, statistics) in SDs of the controls, given their ``design`` (people, columns)."""
        mean, deviation = self.expected(design)
        return (statistics - mean) / deviation


def calibrate(statistics: np.ndarray, design: np.ndarray, included: np.ndarray) -> Calibration:
    """Fit a calibration to each of several sets of controls.

    Args:
        statistics: (controls, statistics), with NaN where one is missing.
        design: (controls, columns): a 1, the standardised age or 0, and any more.
        included: (sets, controls), who is in each.

    Returns:
        The calibrations, along a first axis.
    """
    design = np.nan_to_num(design)
    known = included[:, :, None] & np.isfinite(statistics)
    counts = known.sum(axis=1)
    present = np.where(known, statistics, 0)
    means = present.sum(axis=1) / np.maximum(counts, 1)
    filled = np.where(known, present, means[:, None]) * included[:, :, None]

    products = grams(design, included.astype(float))
    penalties = np.diag([0.0] + [_PENALTY] * (design.shape[1] - 1))
    uncertainty = np.linalg.inv(products + penalties)
    weights = uncertainty @ (design.T @ filled)
    spent = (uncertainty * products).sum(axis=(1, 2))[:, None]

    sizes = np.abs(filled - design @ weights) * known
    slope = slope_of_spread(sizes, design[:, AGE], known)
    squares = (sizes * np.exp(-design[:, AGE, None] * slope[:, None])) ** 2
    spread = np.maximum(np.sqrt(squares.sum(axis=1) / np.maximum(counts - spent, 1)), 1e-6)
    spread[counts <= np.maximum(included.sum(axis=1)[:, None] / 2, spent + 2)] = np.nan
    return Calibration(weights, spread, slope, uncertainty)


@dataclass(frozen=True)
class Ranking:
    """Where some people stand among the controls."""

    standard: np.ndarray
    """(people, statistics): in the controls' SDs, less each statistic's handicap."""
    p_values: np.ndarray
    """(people,)."""
    reference: np.ndarray
    """(controls,): the highest of each control's ``standard``, in rising order."""
    calibration: Calibration


def rank_in_study(
    statistics: np.ndarray, design: np.ndarray, controls: np.ndarray, families: np.ndarray, handicaps: np.ndarray
) -> Ranking:
    """Rank everyone in a study among its controls.

    Args:
        statistics: (people, statistics). A control's come from models that never saw them.
        design: (people, columns), as for ``calibrate``.
        controls: (people,), whether each is one.
        families: (people,), a label that relatives share.
        handicaps: (statistics,), in SDs.
    """
    folds = np.unique(families[controls], return_inverse=True)[1] % _MOST_FOLDS
    # The last set leaves nobody out.
    included = folds != np.arange(folds.max() + 2)[:, None]
    calibrations = calibrate(statistics[controls], design[controls], included)
    standard = calibrations[-1].standardise(statistics, design)
    standard[controls] = calibrations[folds].standardise(statistics[controls], design[controls])
    standard -= handicaps
    scores = highest(standard)
    reference = np.sort(scores[controls & np.isfinite(scores)])
    return Ranking(standard, p_values(scores, reference, controls), reference, calibrations[-1])


def rank_at_site(
    statistics: np.ndarray,
    design: np.ndarray,
    local: np.ndarray,
    families: np.ndarray,
    handicaps: np.ndarray,
    calibration: Calibration,
    reference: np.ndarray,
) -> Ranking:
    """Rank new people of one site among an earlier study's controls, and among their own if they have any.

    Args:
        statistics: (people, statistics).
        design: (people, columns), as the earlier study coded it.
        local: (people,), whether each is a control to recentre on.
        families: (people,), a label that relatives and one person's scans share.
        handicaps: (statistics,), in SDs.
        calibration: Of the earlier study's ``Ranking``.
        reference: Of the same.
    """
    standard = calibration.standardise(statistics, design)
    if local.any():
        standard = recentre(standard, local, families)
    standard -= handicaps
    scores = highest(standard)
    reference = np.concatenate([reference, scores[local]])
    reference = np.sort(reference[np.isfinite(reference)])
    return Ranking(standard, p_values(scores, reference, local), reference, calibration)


def recentre(standard: np.ndarray, local: np.ndarray, families: np.ndarray) -> np.ndarray:
    """Put one site's statistics relative to its own controls, leaving out each person's family.

    Args:
        standard: (people, statistics), in SDs of an earlier study's controls.
        local: (people,), whether each is a control.
        families: (people,), a label that relatives share.

    Returns:
        An array like ``standard``.
    """
    unrelated = (families[:, None] != families[local]).astype(float)
    values = np.nan_to_num(standard[local])
    count = np.maximum(unrelated @ np.isfinite(standard[local]), 1)
    mean = unrelated @ values / count
    squares = unrelated @ values**2 - count * mean**2
    # A site may vary more than the training study did. A few controls cannot show that it varies less.
    variance = np.maximum((squares + 3) / (count + 2), 1)
    return (standard - mean) / np.sqrt(variance * (1 + 1 / count))


def highest(standard: np.ndarray) -> np.ndarray:
    """Each person's highest (people,) of their statistics (people, statistics); NaN if they have none."""
    return np.fmax.reduce(standard, axis=1)


def p_values(scores: np.ndarray, controls: np.ndarray, among_them: np.ndarray | bool = False) -> np.ndarray:
    """The share of the controls, and oneself, who score at least as high.

    Args:
        scores: (people,).
        controls: (controls,), their scores.
        among_them: (people,), whether each person's score is already one of those.

    Returns:
        An array (people,), with NaN where there is no score.
    """
    oneself = 1 - np.asarray(among_them, int)
    at_least = len(controls) - np.searchsorted(np.sort(controls), scores - _ROUNDING)
    return np.where(np.isnan(scores), np.nan, (at_least + oneself) / (len(controls) + oneself))


def is_flagged(p: np.ndarray) -> np.ndarray:
    """Whether each p-value is 5% or less."""
    return p <= FALSE_ALARMS + _ROUNDING


def cut(controls: np.ndarray) -> float:
    """The score above which a new person is flagged; the highest of the controls' scores, if they are too few."""
    rank = math.ceil((len(controls) + 1) * (1 - FALSE_ALARMS) - _ROUNDING)
    return float(np.sort(controls)[min(rank, len(controls)) - 1])


def chance_of_so_many(flagged: int, judged: int, controls: int) -> float:
    """The probability that at least so many healthy people are flagged.

    They share one cut, which is itself uncertain, so their number is beta-binomial.

    Args:
        flagged: How many were.
        judged: How many got a verdict.
        controls: How many controls the cut rests on.
    """
    above = max(math.floor((controls + 1) * FALSE_ALARMS + _ROUNDING), 1)
    below = controls + 1 - above
    counts = np.arange(flagged, judged + 1)
    ways = -np.log(judged + 1) - special.betaln(counts + 1, judged - counts + 1)
    chances = ways + special.betaln(counts + above, judged - counts + below) - special.betaln(above, below)
    return float(np.exp(chances).sum())


def too_few(controls: int) -> str:
    """Why so many controls can give no verdict; empty if they can."""
    if controls >= LEAST_CONTROLS:
        return ""
    return f"{controls} controls cannot hold false alarms to 5%, which takes {LEAST_CONTROLS}"
