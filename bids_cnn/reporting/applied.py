"""What every study's report on applied models shares."""

from pathlib import Path

import pandas as pd

from bids_cnn.reporting.folders import read_about, read_metadata, rows
from bids_cnn.reporting.pages import write_page

MOST_PICTURES = 300


def write_applied_page(folder: Path, template: str, predictions: pd.DataFrame, **context: object) -> None:
    """Write ``report.html`` for models that were applied.

    Args:
        folder: The one that ``apply`` wrote.
        template: It gets ``about``, and as ``scans`` each scan's rows.
        predictions: The rows of ``predictions.tsv``.
        context: Whatever else the template needs.
    """
    about = read_metadata(folder, read_about(folder)["study"])
    scans = {scan: rows(own) for scan, own in predictions.groupby("scan", sort=False)}
    write_page(
        folder / "report.html", template, about=about, simulated=about["cohort"]["simulated"], scans=scans, **context
    )
