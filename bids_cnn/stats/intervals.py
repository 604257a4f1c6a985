"""The 95% interval of a measure of predictions, from the jackknife over families.

A measure is taken once for each row of ``jackknife``'s weights, and its interval is made on the scale that suits it.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

CROSS_VALIDATED = 2.5
"""How many times the jackknife's variance a cross-validated measure may have.

Each of two people helps to predict the other, so the chance likeness of every pair counts twice. The jackknife holds
the predictions fixed and sees it once. With more voxels than people, such likeness is nearly all of the variance.
That makes 2. The rest is set by simulation: each fold also chooses its penalty and its calibration, and a score at
chance is biased downwards, so that with 2 some intervals cover only 91 or 92%.
"""


def jackknife(families: np.ndarray) -> np.ndarray:
    """Weights over people.

    Args:
        families: (people,), a label that relatives share.

    Returns:
        An array (1 + families, people) of 0 and 1: everyone, and then everyone but one family.
    """
    without = families != np.unique(families)[:, None]
    return np.vstack([np.ones(len(families)), without])


@dataclass(frozen=True)
class Measure:
    """A measure, taken with each row of ``jackknife``."""

    values: np.ndarray
    """(1 + families,), with NaN where it is undefined."""
    scale: Literal["plain", "share", "error", "correlation", "explained"] = "plain"
    """A share lies from 0 to 1, an error above 0, a correlation from -1 to 1, and explained variance below 1."""
    trials: float = np.inf
    """For a share, the most independent trials that it can be worth. It gives a perfect score an interval too."""

    def summary(self, inflation: float = 1.0) -> dict[str, float]:
        """Give the ``value``, ``se``, ``ci_low`` and ``ci_high``.

        Args:
            inflation: What the variance is multiplied by: 1 on new people, or ``CROSS_VALIDATED``.

        Returns:
            The interval is NaN if the measure rests on one family, or if nothing shows its error.
        """
        value = float(self.values[0])
        others = self.values[1:]
        variance = np.var(others) * (len(others) - 1)
        if self.scale == "explained":
            # The error of the truth's own mean adds a chi-square over the count, which the jackknife does not see.
            variance += 2 / len(others) ** 2
        if self.scale == "share" and np.isfinite(self.trials) and np.isfinite(variance):
            return self._agresti_coull(value, variance, inflation)
        if not variance > 1e-18:
            return {"value": value, "se": np.nan, "ci_low": np.nan, "ci_high": np.nan}
        se = float(np.sqrt(inflation * variance))
        steps = special.stdtrit(self._freedom(), 0.975) * se * np.array([-1, 1])
        ends = value + steps
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            if self.scale == "error":
                ends = value * np.exp(steps / value)
            elif self.scale == "correlation":
                ends = np.tanh(np.arctanh(value) + steps / (1 - value**2))
            elif self.scale == "explained":
                ends = 1 - (1 - value) * np.exp(-steps / (1 - value))
            elif self.scale == "share":
                ends = special.expit(special.logit(value) + steps / (value * (1 - value)))
        return {"value": value, "se": se, "ci_low": float(ends[0]), "ci_high": float(ends[1])}

    def _freedom(self) -> float:
        """The degrees of freedom of the jackknife's variance.

        A correlation or an error can hang on a few families, and its variance is then known less well than their number
        suggests. Satterthwaite's rule gives the chi-square that varies as much.
        """
        others = self.values[1:]
        freedom = len(others) - 1
        squares = (others - others.mean()) ** 2
        if self.scale in ("plain", "share") or not squares.var() > 0:
            return freedom
        return min(freedom, 2 * freedom * squares.mean() ** 2 / squares.var())

    def _agresti_coull(self, share: float, variance: float, inflation: float) -> dict[str, float]:
        """Agresti and Coull's interval, for the number of trials that would have this variance."""
        spread = share * (1 - share)
        trials = self.trials
        if variance > 1e-18 and spread > 0:
            trials = min(trials, spread / variance)
        trials /= inflation
        pull = special.stdtrit(len(self.values) - 2, 0.975) ** 2 / trials
        centre = (share + pull / 2) / (1 + pull)
        reach = np.sqrt(pull * centre * (1 - centre) / (1 + pull))
        return {
            "value": share,
            "se": float(np.sqrt(max(spread, 0) / trials)),
            "ci_low": float(np.clip(centre - reach, 0, share)),
            "ci_high": float(np.clip(centre + reach, share, 1)),
        }


def mean_of(shares: list[Measure]) -> Measure:
    """The mean of some shares, each of which is counted among other people."""
    trials = len(shares) ** 2 / sum(1 / share.trials for share in shares)
    return Measure(np.mean([share.values for share in shares], axis=0), "share", trials)
