"""What ``sheet.html`` shows of one scan, at the top of the person's page. It prints on one sheet."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_cnn.bids.deidentify import format_age
from bids_cnn.bids.records import Record
from bids_cnn.bids.result_tables import read_results
from bids_cnn.patient import charts
from bids_cnn.patient.findings import in_words
from bids_cnn.patient.measures import CHARTED, structure_of
from bids_cnn.patient.verdict import Verdict, read_verdict

_MOST_FINDINGS = 3
"""More would not fit on the sheet. The others are counted there, and listed in the browser."""
_TITLES = {"T1w": "T1-weighted scan", "dwi": "Diffusion scan"}


def ordinal(centile: float) -> str:
    """A centile as the sheet gives it. The reference is too small to tell the extreme ones apart.

    >>> [ordinal(centile) for centile in (0.2, 2.4, 11, 53, 99.6)]
    ['<1st', '2nd', '11th', '53rd', '>99th']
    """
    if np.isnan(centile):
        return ""
    if centile < 1:
        return "<1st"
    if centile > 99:
        return ">99th"
    whole = round(centile)
    if whole in (11, 12, 13):
        return f"{whole}th"
    endings = {1: "st", 2: "nd", 3: "rd"}
    return f"{whole}{endings.get(whole % 10, 'th')}"


def _describe_side(region: str, row: pd.Series, curve: pd.DataFrame, scales: charts.Scales) -> dict[str, Any]:
    letters = {"left": "L", "right": "R"}
    return {
        "letter": letters.get(region.partition("-")[0], ""),
        "volume_ml": row["volume_ml"],
        "centile": ordinal(row["centile"]),
        "outside": row["volume_ml"] < row["low_ml"] or row["volume_ml"] > row["high_ml"],
        **charts.outline_curves(curve, scales),
        "y": scales.y(row["volume_ml"]),
    }


def _describe_structure(
    structure: str, centiles: pd.DataFrame, curves: pd.DataFrame, verdict: Verdict
) -> dict[str, Any]:
    regions = [region for region in CHARTED if structure_of(region) == structure]
    scales = charts.Scales.around(curves.loc[regions], list(centiles.loc[regions, "volume_ml"]), verdict.age)
    return {
        "title": in_words(structure).capitalize(),
        "flagged": any(finding.region in regions for finding in verdict.findings),
        "scales": scales,
        "sides": [_describe_side(region, centiles.loc[region], curves.loc[region], scales) for region in regions],
        "asymmetry_percent": centiles.loc[structure, "asymmetry_percent"],
        "asymmetry_centile": ordinal(centiles["asymmetry_centile"][structure]),
    }


def _describe_structures(root: Path, record: Record, verdict: Verdict) -> list[dict[str, Any]]:
    tables = [root / record.name.stats(title) for title in ("centiles", "curves")]
    if not all(table.exists() for table in tables):
        return []
    centiles, curves = (read_results(table).set_index("region") for table in tables)
    structures = dict.fromkeys(map(structure_of, CHARTED))
    return [_describe_structure(structure, centiles, curves, verdict) for structure in structures]


def describe_sheet(root: Path, record: Record) -> dict[str, Any] | None:
    """What the macro ``sheet`` takes, from the stored verdict.

    Args:
        root: The output folder.
        record: The scan's.

    Returns:
        None for a scan that an earlier version processed, which has no verdict.
    """
    verdict = read_verdict(root, record.name)
    if verdict is None:
        return None
    return {
        "name": record.name,
        "title": _TITLES.get(record.name.suffix, "Scan"),
        "voxel_size": record.acquisition.get("VoxelSize"),
        "verdict": verdict,
        "age": None if verdict.age is None else format_age(int(verdict.age)),
        "caveats": [limit for limit in verdict.limits if limit not in verdict.not_examined],
        "printed_findings": verdict.findings[:_MOST_FINDINGS],
        "further_findings": verdict.findings[_MOST_FINDINGS:],
        "structures": _describe_structures(root, record, verdict),
        "plot": {"left": charts.LEFT, "right": charts.RIGHT, "top": charts.TOP, "bottom": charts.BOTTOM},
    }
