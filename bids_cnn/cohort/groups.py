"""The table of a study's groups, with the standardised differences that show how well they are matched."""

from typing import Any

import numpy as np
import pandas as pd

from bids_cnn.bids.deidentify import MAX_AGE_YEARS
from bids_cnn.bids.names import natural_order
from bids_cnn.cohort.roles import role_of

IMBALANCE = 0.25
"""A standardised difference beyond this is pointed out."""
MISSING = "missing"
"""The level of the rows that count the people who lack a value."""
COLUMNS = ["variable", "level", "group", "people", "count", "percent", "mean", "sd", "standardised_difference"]


def standardised_difference(values: np.ndarray, reference: np.ndarray, *, binary: bool = False) -> float:
    """The difference of two groups' means, over the root of their mean variance.

    Args:
        values: (people,), without missing values.
        reference: The same for the group to compare with.
        binary: Whether the values are 0 or 1, so that the variance is that of a proportion.

    Returns:
        NaN if a group is too small to have a variance; infinite if the groups differ and neither varies.

    >>> standardised_difference(np.array([2.0, 4, 6]), np.array([1.0, 3, 5]))
    0.5
    """
    ddof = int(not binary)
    if min(len(values), len(reference)) <= ddof:
        return np.nan
    difference = values.mean() - reference.mean()
    if difference == 0:
        return 0.0
    variance = (values.var(ddof=ddof) + reference.var(ddof=ddof)) / 2
    with np.errstate(divide="ignore"):
        return float(difference / np.sqrt(variance))


def _summaries(values: pd.Series, groups: pd.Series, order: list[str], *, binary: bool) -> list[dict[str, Any]]:
    """A row for each group, about a number or about whether people have some level."""
    reference = values[groups == order[0]].dropna().to_numpy(float)
    rows = []
    for group in order:
        own = values[groups == group].dropna().astype(float)
        row: dict[str, Any] = {"group": group, "people": int((groups == group).sum())}
        if binary:
            row.update(count=own.sum(), percent=100 * own.mean())
        elif role_of(str(values.name)) == "age" and (len(own) <= 2 or own.mean() > MAX_AGE_YEARS):
            capped = own.clip(upper=MAX_AGE_YEARS)  # The mean and SD of two ages give both.
            row.update(count=len(own), mean=capped.mean(), sd=capped.std())
        else:
            row.update(count=len(own), mean=own.mean(), sd=own.std())
        if group != order[0]:
            row["standardised_difference"] = standardised_difference(own.to_numpy(), reference, binary=binary)
        rows.append(row)
    return rows


def _describe_variable(values: pd.Series, groups: pd.Series, order: list[str]) -> list[dict[str, Any]]:
    known = values.notna()
    parts: list[tuple[str | None, list[dict[str, Any]]]] = []
    if values.dtype == float:
        parts.append((None, _summaries(values, groups, order, binary=False)))
    else:
        for level in sorted(values[known].unique(), key=natural_order):
            parts.append((level, _summaries((values == level).where(known), groups, order, binary=True)))
    if not known.all():
        parts.append((MISSING, _summaries(~known, groups, order, binary=True)))
    return [{"variable": values.name, "level": level, **row} for level, rows in parts for row in rows]


def describe_groups(covariates: pd.DataFrame, groups: pd.Series, first: str | None = None) -> pd.DataFrame:
    """The rows of ``groups_described.tsv``.

    Args:
        covariates: A row for each person. Floats are numbers, and anything else is a category.
        groups: Each person's group, in the same order. People who have none are left out.
        first: The group that the others are compared with; by default the first by name.

    Returns:
        A row for each variable, level and group. A number has no level, and has its mean and standard deviation.
        A category's percentages are of the people who have a value, and the level ``missing`` counts the others.
    """
    groups = pd.Series(groups.to_numpy(), index=covariates.index).dropna().astype(str)
    order = sorted(groups.unique(), key=lambda group: (group != first, natural_order(group)))
    rows = []
    if order:
        for name in covariates:
            rows += _describe_variable(covariates.loc[groups.index, name], groups, order)
    table = pd.DataFrame(rows, columns=COLUMNS)
    differences = table["standardised_difference"].astype(float)
    table["imbalanced"] = differences.abs() > IMBALANCE
    table["standardised_difference"] = differences.where(np.isfinite(differences))
    return table
