"""The index of the output folder's pages: each study's answer, the people to look at, and every scan's quality."""

import urllib.parse
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bids_cnn.bids.names import (
    INDEX,
    NAVIGATION,
    QUALITY_TABLE,
    REGIONS_TABLE,
    VERDICTS_TABLE,
    natural_order,
    participant_report,
    person_of,
)
from bids_cnn.bids.output import is_simulated
from bids_cnn.bids.result_tables import read_results
from bids_cnn.formats.result_migrations import migrate_table
from bids_cnn.patient.verdict import NO_VERDICT, UNUSUAL
from bids_cnn.reporting.folders import rows
from bids_cnn.reporting.pages import Site, write_contents, write_page
from bids_cnn.reporting.summaries import Remark, Summary, read_summary

_SHOWN = {
    "likeness": "Correlation with the template",
    "mean_motion_mm": "Motion (mm)",
    "signal_to_noise": "Signal to noise",
    "median_md": "Median MD (10⁻³ mm²/s)",
    "grey_matter_ml": "Grey matter (ml)",
    "contrast_to_noise": "Contrast to noise",
}
_OUTLYING = 3.5
_LEAST_TO_COMPARE = 8
_STUDY_ORDER = ("screen", "applied", "predict", "criteria", "rating", "apmaps")


def _distances(values: pd.DataFrame) -> pd.DataFrame:
    """How far each of some like scans' measures lies from their median, in robust standard deviations."""
    median = values.median()
    offsets = (values - median).abs()
    # Where all scans are nearly alike, a difference of a few percent is still no outlier.
    spread = np.maximum(1.48 * offsets.median(), 0.01 * median.abs())
    return offsets / spread.where((spread > 0) & (values.count() >= _LEAST_TO_COMPARE))


def _read_quality(output: Path) -> pd.DataFrame:
    """The rows of ``quality.tsv`` with their ``outlying`` measures: the unusable first, and then the furthest out."""
    if not (output / QUALITY_TABLE).exists():
        return pd.DataFrame({"scan": [], "usable": pd.Series([], dtype=bool)})
    quality = read_results(output / QUALITY_TABLE)
    suffixes = quality["scan"].str.rpartition("_")[2]
    alike = quality.filter(list(_SHOWN)).astype(float).groupby(suffixes)
    distances = pd.concat([_distances(values) for _, values in alike]).reindex(quality.index)
    quality["distance"] = distances.max(axis=1).fillna(0)
    quality["outlying"] = [list(distances.columns[row]) for row in distances.to_numpy() > _OUTLYING]
    return quality.sort_values(["usable", "distance"], ascending=[True, False], kind="stable")


def _place_of_study(report: Path) -> tuple[int, str]:
    folder = report.parent.name
    for place, name in enumerate(_STUDY_ORDER):
        if folder.startswith(name):
            return place, folder
    return len(_STUDY_ORDER), folder


def _read_studies(output: Path) -> list[Summary]:
    reports = [page for page in output.glob("group/*/report.html") if not page.parent.name.startswith(".")]
    return [read_summary(output, report) for report in sorted(reports, key=_place_of_study)]


def _read_verdicts(output: Path) -> pd.DataFrame:
    """Read the columns of ``verdicts.tsv`` that the index shows."""
    verdicts = read_results(output / VERDICTS_TABLE) if (output / VERDICTS_TABLE).exists() else pd.DataFrame()
    verdicts = migrate_table(verdicts, "verdicts")
    verdicts = verdicts.reindex(columns=["scan", "verdict", "answer", "unusual_tissue_ml", "not_examined"])
    return verdicts.astype({"not_examined": object}).fillna({"not_examined": ""})


def _unusual(site: Site, verdicts: pd.DataFrame) -> list[Remark]:
    """The scans that are unusual by their own verdict, those with the most unusual tissue first."""
    unusual = verdicts[verdicts["verdict"] == UNUSUAL]
    remarks = []
    for row in rows(unusual.sort_values("unusual_tissue_ml", ascending=False, kind="stable")):
        text = f"{row['answer']} {row['not_examined']}".strip()
        remarks.append(Remark(row["scan"], "On its own", text, site.link(row["scan"])))
    return remarks


def _unusable(site: Site, quality: pd.DataFrame) -> list[Remark]:
    remarks = []
    for row in rows(quality[~quality["usable"]]):
        remarks.append(Remark(row["scan"], "Not usable", f"{row['reason']}.", site.link(row["scan"])))
    return remarks


def _by_scan(remarks: Sequence[Remark]) -> dict[str, list[Remark]]:
    grouped = defaultdict(list)
    for remark in remarks:
        grouped[remark.scan].append(remark)
    return grouped


def _write_navigation(output: Path, studies: Sequence[Summary]) -> None:
    """List the pages for ``site.js``, and for each person what the studies say of them."""
    remarks = defaultdict(list)
    for study in studies:
        for remark in study.remarks:
            entry = {"scan": remark.scan, "source": remark.source, "text": remark.text, "link": remark.link}
            remarks[person_of(remark.scan)].append(entry)
    pages = {page.stem: page.name for page in output.glob(str(participant_report("sub-*")))}
    people = []
    for person in sorted(pages, key=natural_order):
        people.append({"name": person, "page": urllib.parse.quote(pages[person]), "remarks": remarks[person]})
    listed = [{"name": study.name, "page": study.page} for study in studies]
    write_contents(output / NAVIGATION, {"studies": listed, "people": people})


def write_index(output: Path) -> None:
    """Write ``index.html`` in an output folder, and the list from which its pages link to their neighbours."""
    quality = _read_quality(output)
    studies = _read_studies(output)
    site = Site.around(output / INDEX)
    verdicts = _read_verdicts(output)
    incomplete = verdicts[(verdicts["not_examined"] != "") & (verdicts["verdict"] != NO_VERDICT)]
    remarks = _unusual(site, verdicts)
    for study in studies:
        remarks += study.remarks
    remarks += _unusable(site, quality)
    _write_navigation(output, studies)
    write_page(
        output / INDEX,
        "workflows/index.html",
        title="The cohort at a glance",
        simulated=is_simulated(output),
        studies=studies,
        to_look_at=_by_scan(remarks),
        incomplete=rows(incomplete),
        scans=rows(quality),
        measures={name: title for name, title in _SHOWN.items() if name in quality},
        tables=[table for table in (QUALITY_TABLE, REGIONS_TABLE, VERDICTS_TABLE) if (output / table).exists()],
    )
