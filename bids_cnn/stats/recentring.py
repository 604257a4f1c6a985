"""Carrying a normative model to a new site, with a few of that site's own controls."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from bids_cnn.stats.normative import Normative

_EVIDENT_SHIFT = 2.5
_MEDIAN_OF_CHI_SQUARED = 0.455
_LARGEST_RESIDUAL = 30


@dataclass(frozen=True)
class SiteShift:
    """How a site's controls differ from what a normative model expects, in units of its spread."""

    model: Normative
    count: np.ndarray
    """(measures,): how many of the controls have each."""
    total: np.ndarray
    """(measures,): the sum of their residuals."""
    chance: np.ndarray
    """(measures,): the variance of their mean, if the sites did not differ."""
    scale: float
    """How many times more they vary than the model's people; at least 1."""

    @classmethod
    def of(cls, model: Normative, values: Iterable[np.ndarray], design: np.ndarray) -> "SiteShift":
        """Compare a site's controls with the model.

        Args:
            model: Of an earlier study.
            values: Each control's measures (measures,).
            design: (controls, columns), with nothing missing.
        """
        count, total, squares = np.zeros((3, len(model.spread)), np.float32)
        for own, row in zip(values, design, strict=True):
            residuals, known = _residuals(model, own, row)
            count += known
            total += residuals
            squares += residuals**2
        usual = design.mean(axis=0)
        noise = np.exp(2 * design @ model.widening).mean()
        chance = noise / np.maximum(count, 2) + usual @ model.uncertainty @ usual
        several = count > 1
        variances = (squares - total**2 / np.maximum(count, 1))[several] / (count[several] - 1)
        centred = design - usual
        expected = noise + (centred @ model.uncertainty * centred).sum(axis=1).mean()
        scale = 1.0
        if several.any():
            scale = max(float(np.sqrt(np.median(variances) / expected)), 1)
        return cls(model, count, total, chance, scale)

    @property
    def is_evident(self) -> bool:
        """Whether most measures are shifted, as no regional disease would have it."""
        known = self.count > 1
        surprise = (self.total[known] / self.count[known]) ** 2 / self.chance[known]
        return bool(known.any() and np.median(surprise) > _EVIDENT_SHIFT * _MEDIAN_OF_CHI_SQUARED)

    def estimate(
        self,
        relatives: Iterable[tuple[np.ndarray, np.ndarray]] = (),
        pool: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """What to expect of one more person at this site. A shift counts only as far as it exceeds chance.

        Args:
            relatives: The values and the design's row of each control who must not count: oneself, and one's family.
            pool: Averages a quantity (measures,) over neighbouring measures.

        Returns:
            What to add to the model's mean (measures,), and by what to multiply its SD (measures,). Both are NaN where
            too few of the site's controls have a measure.
        """
        count = self.count.copy()
        total = self.total.copy()
        for own, row in relatives:
            residuals, known = _residuals(self.model, own, row)
            count -= known
            total -= residuals
        count[count < max(count.max() / 3, 1)] = np.nan
        shift = total / count
        share = np.clip(1 - self.chance / (pool(shift**2) + 1e-9), 0, 1)
        factor = self.scale * np.sqrt(1 + share / count)
        return (share * shift * self.model.spread).astype(np.float32), factor.astype(np.float32)


def _residuals(model: Normative, values: np.ndarray, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One person's residuals (measures,) in units of the spread, with 0 for none; and where they have one."""
    residuals = (values - model.expected(row)[0]) / model.spread
    return np.nan_to_num(residuals).clip(-_LARGEST_RESIDUAL, _LARGEST_RESIDUAL), np.isfinite(residuals)
