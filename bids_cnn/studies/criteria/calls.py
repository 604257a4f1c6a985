"""From predicted criteria to their sum, and from that to the probability and the call of each verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bids_cnn.errors import DataError
from bids_cnn.stats.agreement import best_cuts
from bids_cnn.stats.calibration import Ordinal
from bids_cnn.studies.criteria.scale import Scale


def sides_of(table: pd.DataFrame, name: str, scale: Scale) -> np.ndarray:
    """One target's columns of a table, as an array (people, sides)."""
    return table[scale.columns(name)].to_numpy(float)


def levels_of(verdicts: np.ndarray, scale: Scale) -> np.ndarray:
    """The index of each verdict among the scale's grades, or NaN, in an array of the same shape."""
    assert scale.overall is not None
    return np.where(np.isnan(verdicts), np.nan, np.searchsorted(scale.overall.grades, verdicts))


def within_scale(scale: Scale, predicted: np.ndarray, missing: np.ndarray, *, clip: bool = True) -> pd.DataFrame:
    """Make a table of a learner's outputs.

    Args:
        scale: It names the targets.
        predicted: (people, targets).
        missing: (people, sides), true where there is nothing to grade. Those sides get NaN.
        clip: Whether to keep the values within the scale's ends.

    Returns:
        A table with a column for each target.
    """
    limits = [criterion.limits for criterion in scale.rated.values()]
    if scale.sum:
        limits.append(tuple(np.sum([scale.criteria[name].limits for name in scale.summed], axis=0)))
    if clip:
        lowest, highest = np.transpose(limits * len(scale.endings))
        predicted = np.clip(predicted, lowest, highest)
    blank = missing.repeat(len(limits), axis=1)
    return pd.DataFrame(np.where(blank, np.nan, predicted), columns=scale.targets)


def sum_of_criteria(scale: Scale, predicted: pd.DataFrame) -> np.ndarray:
    """The sum (people, sides) of the criteria in a table with a column for each target."""
    return np.sum([sides_of(predicted, name, scale) for name in scale.summed], axis=0)


def with_derived(scale: Scale, predicted: pd.DataFrame, cuts: Sequence[float] | np.ndarray) -> pd.DataFrame:
    """Add the sum of the predicted criteria, and the verdict by each route through a sum.

    Args:
        scale: It says which of those there are.
        predicted: A table with a column for each target.
        cuts: From a sum to a verdict. They are the same for everyone, or an array (people, cuts).

    Returns:
        A copy of the table, with columns such as ``SC_add_L`` and ``C0_from_SC_add_L``.
    """
    table = predicted.copy()
    if not scale.sum:
        return table
    for ending, sums in zip(scale.endings, sum_of_criteria(scale, predicted).T, strict=True):
        added = f"{scale.sum.name}_add{ending}"
        table[added] = sums
        if not scale.overall:
            continue
        for route in (added, scale.sum.name + ending):
            levels = (table[route].to_numpy()[:, None] > np.asarray(cuts)).sum(axis=1)
            verdicts = np.array(scale.overall.grades)[levels]
            table[f"{scale.overall.name}_from_{route}"] = np.where(table[route].isna(), np.nan, verdicts)
    return table


def learn_cuts(scale: Scale, ratings: pd.DataFrame) -> tuple[float, ...]:
    """Find the cuts from the sum to the verdict in true ratings alone. As in the paper, both sides share them.

    Args:
        scale: One with a sum and a verdict.
        ratings: The learning set's, with a column for each target.

    Returns:
        A cut between each two of the verdict's grades.
    """
    assert scale.sum is not None
    assert scale.overall is not None
    sums = sides_of(ratings, scale.sum.name, scale).ravel()
    verdicts = sides_of(ratings, scale.overall.name, scale).ravel()
    known = np.isfinite(sums + verdicts)
    if not known.any():
        raise DataError(
            f"Nobody in the learning set has both {scale.overall.name} and every criterion; give cuts in the scale"
        )
    return best_cuts(sums[known], verdicts[known], scale.overall.grades)


@dataclass(frozen=True)
class Calibration:
    """How predicted sums become verdicts."""

    model: Ordinal
    """That of all tested people, which serves for everyone else."""
    cuts: tuple[float, ...]
    probabilities: np.ndarray
    """(people, sides, levels)."""
    own_cuts: np.ndarray
    """(people, cuts): those by which each person is called."""


def _fit_ordinal(sums: np.ndarray, levels: np.ndarray, count: int) -> Ordinal:
    known = np.isfinite(sums + levels)
    if not known.any():
        raise DataError(
            "Nobody who was tested has an overall verdict to calibrate the calls on; rate it for more people"
        )
    return Ordinal.fit(sums[known], levels[known], count)


def calibrate(
    sums: np.ndarray, levels: np.ndarray, folds: Sequence[np.ndarray], count: int, fixed_cuts: tuple[float, ...] = ()
) -> Calibration:
    """Learn the verdicts from the sums. A tested person's probabilities and cuts come from the other folds' people.

    Args:
        sums: (people, sides), each predicted by a learner that never saw that person; NaN where there is none.
        levels: (people, sides), the index of each rated verdict, or NaN.
        folds: The rows of the tested people, in two or more parts that divide no family.
        count: The number of levels.
        fixed_cuts: Those to use for everyone. By default, each verdict is called as often as it is expected.

    Returns:
        The calibration.
    """
    tested = np.sort(np.concatenate(folds))
    every_sum = sums[np.isfinite(sums)]
    model = _fit_ordinal(sums[tested], levels[tested], count)
    cuts = fixed_cuts or model.cuts(every_sum)
    probabilities = model.probabilities(sums)
    own_cuts = np.tile(cuts, (len(sums), 1))
    for fold in folds:
        others = np.setdiff1d(tested, fold)
        own_model = _fit_ordinal(sums[others], levels[others], count)
        probabilities[fold] = own_model.probabilities(sums[fold])
        own_cuts[fold] = fixed_cuts or own_model.cuts(every_sum)
    return Calibration(model, cuts, probabilities, own_cuts)
