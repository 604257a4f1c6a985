"""The shape measures of the hippocampi and their report, which need no ratings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_cnn.bids.result_tables import read_meanings, write_table
from bids_cnn.cohort.cohort import Cohort
from bids_cnn.preprocessing.anat.hippocampus import MEASURES
from bids_cnn.reporting.charts import Axes, chart, draw_diagonal, look
from bids_cnn.reporting.folders import read_metadata, rows, table
from bids_cnn.reporting.pages import write_page
from bids_cnn.stats.paired import paired_test
from bids_cnn.stats.regression import q_values
from bids_cnn.studies.criteria.inputs import is_segmented, read_measures
from bids_cnn.studies.criteria.pictures import case_picture, write_case
from bids_cnn.studies.criteria.scale import Scale

_MOST_CASES = 8
_MAD_TO_SD = 1.48
TITLES = {
    "volume_ml": "Volume (ml)",
    "roundness": "Roundness (height over width)",
    "verticality": "Verticality (degrees)",
    "medial_position": "From the midline (mm)",
    "sulcus_verticality": "Collateral sulcus: verticality (degrees)",
    "sulcus_height": "Collateral sulcus: height (mm)",
    "fusiform_roundness": "Fusiform gyrus: height over width",
    "fusiform_height": "Fusiform gyrus: height (mm)",
}


def measure_table(cohort: Cohort) -> pd.DataFrame:
    """Gather the shape measures of everyone who was segmented.

    Args:
        cohort: The people.

    Returns:
        A row for each person and side. ``unusual`` is the largest robust z-score of its measures among all sides.
    """
    segmented = [row for row, scan in enumerate(cohort.scans) if is_segmented(scan)]
    if not segmented:
        return pd.DataFrame()
    measures = pd.concat([read_measures(cohort.scans[row]) for row in segmented], ignore_index=True)
    values = measures[list(MEASURES)]
    offsets = (values - values.median()).abs()
    spreads = _MAD_TO_SD * offsets.median()
    measures["unusual"] = (offsets / spreads.where(spreads > 0)).max(axis=1)
    names = cohort.rows().iloc[np.repeat(segmented, 2)]
    return names.reset_index(drop=True).join(measures)


def _one_side(measures: pd.DataFrame, side: str) -> pd.DataFrame:
    """(scans, measures), with NaN where that side is flagged."""
    own = measures[measures["side"] == side].set_index("scan")
    return own[list(MEASURES)].where(own["flag"].isna())


def compare_measures(left: np.ndarray, right: np.ndarray, families: np.ndarray) -> dict[str, np.ndarray]:
    """Test each measure between the sides, in the people who have it on both.

    Args:
        left: (people, measures), with NaN where a side was not measured.
        right: The same for the other side.
        families: (people,), a label that relatives share.

    Returns:
        The columns of ``left_right.tsv``, each (measures,).
    """
    paired = np.isfinite(left + right)
    counts = paired.sum(axis=0)
    divisor = np.where(counts > 0, counts, np.nan)
    tests = [paired_test(gaps, families) for gaps in (left - right).T]
    p_values = np.array([test.p_value for test in tests])
    return {
        "left": np.sum(left, axis=0, where=paired) / divisor,
        "right": np.sum(right, axis=0, where=paired) / divisor,
        "difference": np.array([test.difference for test in tests]),
        "ci_low": np.array([test.ci_low for test in tests]),
        "ci_high": np.array([test.ci_high for test in tests]),
        "p_value": p_values,
        "q_value": q_values(p_values),
        "people": counts,
    }


def _left_right_table(measures: pd.DataFrame, families: Mapping[str, int]) -> pd.DataFrame:
    left = _one_side(measures, "L")
    right = _one_side(measures, "R")
    labels = np.array([families[scan] for scan in left.index])
    columns = compare_measures(left.to_numpy(float), right.to_numpy(float), labels)
    return pd.DataFrame({"measure": list(MEASURES), **columns})


def write_shapes(folder: Path, cohort: Cohort, scale: Scale) -> list[str]:
    """Write the measures, their tests between the sides, and pictures of the most unusual hippocampi.

    Args:
        folder: The folder ``group/rating``.
        cohort: The people.
        scale: A hippocampal scale.

    Returns:
        The names of the scans that have a picture, those with a flag first.
    """
    measures = measure_table(cohort)
    if measures.empty:
        return []
    scans = {str(scan.name): scan for scan in cohort.scans}
    families = dict(zip(scans, cohort.families, strict=True))
    meanings = read_meanings(Path(__file__).parent)
    write_table(folder / "measures.tsv", measures, meanings)
    write_table(folder / "left_right.tsv", _left_right_table(measures, families), meanings)

    rank = measures["unusual"].where(measures["flag"].isna(), np.inf)
    ranked = measures.loc[rank.sort_values(ascending=False, kind="stable").index]
    shown = ranked["scan"].drop_duplicates()[:_MOST_CASES].tolist()
    for name in shown:
        write_case(folder, name, scans[name], scale)
    return shown


def _left_right_chart(measures: pd.DataFrame) -> str:
    left = _one_side(measures, "L")
    right = _one_side(measures, "R")

    def draw(axes: Axes, name: str) -> None:
        middle = np.nan_to_num(left[name].median())
        axes.plot(right[name], left[name], linestyle="", alpha=0.5, label="A person", **look(0))
        draw_diagonal(axes, middle, "Both sides alike")
        axes.set(title=TITLES[name].replace(": ", ":\n"), xlabel="Right", ylabel="Left")

    return chart(list(MEASURES), draw, size=(2.7, 2.5), columns=4)


def _describe_measures(folder: Path, measures: pd.DataFrame, shown: list[str]) -> dict[str, Any]:
    tests = table(folder, "left_right")
    if tests.empty:  # Format 2 has no such table, and does not say who is related.
        tests = _left_right_table(measures, {scan: row for row, scan in enumerate(measures["scan"])})
    cases = []
    for scan in shown:
        cases.append((scan, case_picture(folder, scan), rows(measures[measures["scan"] == scan])))
    return {
        "title": "The shape of the hippocampi",
        "sides": {row["measure"]: row for row in rows(tests)},
        "chart": _left_right_chart(measures),
        "flagged": rows(measures.dropna(subset="flag")),
        "people": rows(measures),
        "cases": cases,
    }


def write_shape_report(folder: Path) -> None:
    """Write ``report.html`` from the files in a ``rating`` folder.

    Args:
        folder: The finished folder.
    """
    about = read_metadata(folder, "criteria")
    measures = table(folder, "measures")
    context: dict[str, Any] = {"title": f"Rating: {about['name']}", "sides": {}}
    if not measures.empty:
        context = _describe_measures(folder, measures, about["cases"])
    write_page(
        folder / "report.html",
        "studies/criteria/measures.html",
        about=about,
        simulated=about["cohort"]["simulated"],
        titles=TITLES,
        **context,
    )
