"""How far several raters agree with each other."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd

from bids_cnn.studies.criteria.metrics import Agreement
from bids_cnn.studies.criteria.ratings import Ratings


def rater_agreement(ratings: Ratings, families: Mapping[str, int], seed: int) -> pd.DataFrame:
    """Measure each two raters' agreement as a model's is measured, on the people whom both rated.

    Args:
        ratings: Those of all raters.
        families: By participant id, a number from 0 that relatives share. Anyone else counts as unrelated.
        seed: Of the bootstrap.

    Returns:
        The table ``raters.tsv``, which is empty if no two raters have three people in common.
    """
    labels = np.array([families.get(person, -1 - row) for row, person in enumerate(ratings.values.index)])
    tables = []
    for (rater, own), (other_rater, other) in combinations(ratings.raters.items(), 2):
        shared = (own.notna() & other.notna()).any(axis=1).to_numpy()
        if shared.sum() < 3:
            continue
        table = Agreement(ratings.scale, own[shared], {rater: other[shared]}, labels[shared], seed).metrics()
        table = table[table["n"] >= 3].rename(columns={"model": "rater"})
        tables.append(table.assign(other_rater=other_rater))
    if not tables:
        return pd.DataFrame()
    return pd.concat(tables)


def disagreements(ratings: Ratings) -> pd.DataFrame:
    """List the ratings on which any two raters differ.

    Args:
        ratings: Those of all raters.

    Returns:
        The table ``disagreements.tsv``, with the largest difference first.
    """
    grades = pd.concat({f"by_{rater}": own.stack() for rater, own in ratings.raters.items()}, axis=1)
    grades = grades.rename_axis(["participant_id", "target"])
    grades["difference"] = grades.max(axis=1) - grades.min(axis=1)
    differing = grades[grades["difference"] > 0]
    return differing.sort_values("difference", ascending=False, kind="stable").reset_index()
