"""The covariates that the participant level measures: motion and head size."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd

from bids_cnn.bids.maps import Map
from bids_cnn.bids.result_tables import read_results
from bids_cnn.errors import DataError


def _motion(scan: Map) -> float:
    return scan.quality.measures.get("mean_motion_mm", np.nan)


def _head_size(scan: Map) -> float:
    file = scan.name.stats("regions")
    if not scan.has(file):
        return np.nan
    try:
        return float(read_results(scan.root / file)["head_size_ml"].max())
    except (DataError, KeyError):  # Format 1 has no such column.
        return np.nan


def _from_one_kind(maps: Mapping[str, Sequence[Map]], measure: Callable[[Map], float]) -> pd.Series | None:
    """A measure for each row, always from the same kind of scan, since two kinds' values differ in scale."""
    anatomical_first = sorted(maps.values(), key=lambda scans: scans[0].name.datatype)
    for scans in anatomical_first:
        values = pd.Series([measure(scan) for scan in scans], dtype=float)
        if values.count() > len(values) / 2:
            return values
    return None


def measured_covariates(maps: Mapping[str, Sequence[Map]]) -> dict[str, pd.Series]:
    """What was measured of most of a cohort's scans.

    Args:
        maps: For each kind of map, one for each row of the cohort.

    Returns:
        ``motion``, the mean movement between diffusion volumes in mm, and ``head_size`` in ml; each only if known.
    """
    found = {"motion": _from_one_kind(maps, _motion), "head_size": _from_one_kind(maps, _head_size)}
    return {name: values for name, values in found.items() if values is not None}
