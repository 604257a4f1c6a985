"""A test set that matches the learning set."""

import numpy as np
import pandas as pd

from bids_cnn.cohort.splits import draw

TEST_SHARE = 0.25
CANDIDATES = 200


def _level_shares(members: np.ndarray, indicators: np.ndarray) -> np.ndarray:
    counts = members @ indicators
    return counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)


def ks_distances(variables: pd.DataFrame, tested: np.ndarray) -> pd.DataFrame:
    """The Kolmogorov-Smirnov distance between the tested people and the others, in each of several splits.

    Missing values are left out. A category has no order, so its distance is the largest difference in any
    level's share, which for two levels is the same thing.

    Args:
        variables: A row for each person.
        tested: (splits, people), whether each is in the test set.

    Returns:
        A row for each split, and a column for each variable.
    """
    distances = {}
    for name, column in variables.items():
        known = column.notna().to_numpy()
        _, codes = np.unique(column[known].to_numpy(), return_inverse=True)
        indicators = np.eye(codes.max(initial=0) + 1)[codes]
        gaps = _level_shares(tested[:, known], indicators) - _level_shares(~tested[:, known], indicators)
        if pd.api.types.is_numeric_dtype(column):
            gaps = gaps.cumsum(axis=1)
        distances[name] = np.abs(gaps).max(axis=1)
    return pd.DataFrame(distances)


def matched_test_set(variables: pd.DataFrame, families: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Of 200 random quarters of the people, choose the one with the least mean distance from the rest.

    Args:
        variables: A row for each person.
        families: (people,), a number that relatives share.
        rng: For the draws.

    Returns:
        Whether each person is in the test set, (people,).
    """
    everyone = np.arange(len(families))
    tested = np.zeros((CANDIDATES, len(families)), bool)
    for candidate in tested:
        candidate[draw(everyone, families, TEST_SHARE * len(families), rng)] = True
    return tested[ks_distances(variables, tested).mean(axis=1).argmin()]


def _summary(values: pd.Series) -> str:
    if pd.api.types.is_numeric_dtype(values):
        return f"{values.mean():.2f} ± {values.std():.2f}"
    shares = values.value_counts(normalize=True).sort_index()
    return ", ".join(f"{level} {share:.0%}" for level, share in shares.items())


def balance(variables: pd.DataFrame, tested: np.ndarray) -> list[dict[str, object]]:
    """Describe the two sets of a split.

    Args:
        variables: A row for each person.
        tested: (people,), whether each is in the test set.

    Returns:
        The rows of ``balance.tsv``.
    """
    distances = ks_distances(variables, tested[None]).iloc[0]
    rows = []
    for name, column in variables.items():
        summaries = {"learning": _summary(column[~tested]), "test": _summary(column[tested])}
        rows.append({"variable": name, **summaries, "ks_distance": distances[str(name)]})
    return rows
