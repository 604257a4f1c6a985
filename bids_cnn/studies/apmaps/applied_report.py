"""The report on people scored with saved models."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from bids_cnn.formats.result_migrations import migrate_table
from bids_cnn.kinds import title_of
from bids_cnn.reporting.applied import write_applied_page
from bids_cnn.reporting.folders import read_metadata, rows, table
from bids_cnn.reporting.roc import roc_chart
from bids_cnn.studies.apmaps.applied import column_of


def _roc_chart(predictions: pd.DataFrame, families: Mapping[str, int]) -> str:
    """A curve for each learner, on each person's first map. ``families`` is empty if they were not recorded."""
    judged = predictions.dropna(subset=["patient", "any_region"]).drop_duplicates(["model", "participant_id"])
    curves = {}
    for model, people in judged.groupby("model", sort=False):
        curves[str(model)] = (people["patient"].to_numpy(bool), people["any_region"].to_numpy())
    if not families:
        return roc_chart(curves)
    of_first_curve = judged.loc[judged["model"] == next(iter(curves)), "participant_id"]
    return roc_chart(curves, families=of_first_curve.map(families).to_numpy())


def write_applied_report(folder: Path) -> None:
    """Write ``report.html``.

    Args:
        folder: Holds what ``--apply`` wrote.
    """
    about = read_metadata(folder, "apmaps")
    predictions = table(folder, "predictions")
    lead = predictions[predictions["model"] == predictions["model"].iloc[0]]
    lead = lead.sort_values("any_region", ascending=False, kind="stable")
    columns = dict.fromkeys(column_of(model["region"]) for model in about["models"])

    cautions = migrate_table(lead, "apmaps/predictions")["caution"].value_counts().to_dict()
    roc = table(folder, "roc")
    chart = None
    if not roc.empty:
        chart = _roc_chart(predictions, about["families"])

    write_applied_page(
        folder,
        "studies/apmaps/applied.html",
        predictions,
        title="Scores for each person",
        quantity=title_of(about["map"]),
        columns=[*columns, "any_region"],
        endings=[""],
        lead=rows(lead),
        pictures={},
        cautions=cautions,
        roc=rows(roc),
        roc_chart=chart,
    )
