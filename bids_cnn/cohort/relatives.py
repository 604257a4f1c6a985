"""Who must stay on one side of every split: families, and one head under several ids."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from bids_cnn.bids.names import natural_order
from bids_cnn.spatial.fingerprints import same_person

_NO_FAMILY = re.compile(r"none|no|no family|unrelated|singletons?|single|false")
_PERHAPS_NO_FAMILY = re.compile(r"0+|-1|-9|99")
_LEAST_FOR_A_CODE = 5


def codes_for_no_family(family_ids: Iterable[str]) -> set[str]:
    """The values of a family column that say that someone has no relative in the study.

    A number such as 0 may also be a family's. It is taken for none only if far more people have it than any other.

    >>> codes_for_no_family(["0"] * 9 + ["1", "1"]), codes_for_no_family(["0", "0", "1", "1"])
    ({'0'}, set())
    """
    counts = Counter(family_ids)
    words = {value for value in counts if _NO_FAMILY.fullmatch(value.casefold())}
    numbers = {value for value in counts if _PERHAPS_NO_FAMILY.fullmatch(value)}
    largest = max((counts[value] for value in counts.keys() - words - numbers), default=0)
    return words | {value for value in numbers if counts[value] > 2 * largest and counts[value] >= _LEAST_FOR_A_CODE}


def find_relatives(
    people: Sequence[str], family_ids: Sequence[str | None], fingerprints: Iterable[np.ndarray]
) -> tuple[np.ndarray, list[list[str]]]:
    """Join the rows that share an id, a family or a head.

    Args:
        people: Each row's participant id.
        family_ids: Each row's family, or None.
        fingerprints: An array (rows, bytes) for each kind of map.

    Returns:
        A number (rows,) that each row shares with its relatives, and the groups of ids whose maps show one head.
    """
    ids = np.array(people)
    same_head = ids[:, None] == ids
    for prints in fingerprints:
        same_head |= same_person(prints, prints)
    heads = connected_components(same_head, directed=False)[1]
    copies = []
    for head in np.flatnonzero(np.bincount(heads) > 1):
        names = set(ids[heads == head].tolist())
        if len(names) > 1:
            copies.append(sorted(names, key=natural_order))

    labels = pd.Series(people, dtype=object)
    for row, family in enumerate(family_ids):
        if family:
            labels[row] = f"family {family.casefold()}"
    codes = labels.factorize()[0]
    joined = connected_components(same_head | (codes[:, None] == codes), directed=False)[1]
    # Numbered in the order of their names, so that the order of the rows does not change a split.
    first_names = labels.groupby(joined).transform("min")
    return np.unique(first_names.to_numpy(), return_inverse=True)[1], copies
