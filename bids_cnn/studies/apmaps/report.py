"""The APMap study's report."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_cnn.bids.images import read_volume
from bids_cnn.bids.names import region_image, saliency_image
from bids_cnn.formats.result_migrations import migrate_table
from bids_cnn.kinds import title_of
from bids_cnn.reporting.folders import read_metadata, rows, table
from bids_cnn.reporting.layers import HEAT, SKY, Layer, Outline, template_layer
from bids_cnn.reporting.pages import write_page
from bids_cnn.reporting.slices import cuts_through, mosaic
from bids_cnn.spatial.grids import Volume
from bids_cnn.studies.apmaps import charts
from bids_cnn.studies.apmaps.analysis import MEASURES

_MOST_PICTURES = 8
_PICTURED_METHODS = ("gradient", "weights", "random")
Rows = list[dict[Any, Any]]


def _verdict(blind_spot: object) -> str:
    if pd.isna(blind_spot):
        return "unclear"
    if blind_spot:
        return "blind"
    return "seen"


def _regions_alone(transfer: pd.DataFrame) -> Rows:
    """For each region of each pair: how the pair's model and the mixed one do on it alone, and their verdicts."""
    if transfer.empty:
        return []
    alone = transfer.dropna(subset="single_accuracy")
    alone = alone.assign(verdict=alone["blind_spot"].map(_verdict))
    keys = ["model", "trained_on", "tested_on"]
    paired = alone[alone["experiment"] == "transfer"]
    mixed = alone.loc[alone["experiment"] == "mixed", [*keys, "accuracy", "verdict"]]
    return rows(paired.merge(mixed, on=keys, suffixes=("", "_mixed")))


def _table_one(transfer: pd.DataFrame, fits: pd.DataFrame) -> dict[Any, Rows]:
    """By learner: the paper's median and IQR over folds, beside the interval over people."""
    if transfer.empty:
        return {}
    keys = ["experiment", "model", "trained_on", "tested_on"]
    folds = fits.groupby(keys)[MEASURES]
    medians = folds.median().add_suffix("_median")
    ranges = (folds.quantile(0.75) - folds.quantile(0.25)).add_suffix("_iqr")
    joined = transfer.join(medians, on=keys).join(ranges, on=keys)
    joined = joined.sort_values("experiment", ascending=False, kind="stable")
    return {model: rows(of_model) for model, of_model in joined.groupby("model", sort=False)}


def _saliency_picture(relevance: Volume, mask: Volume) -> str:
    size = np.abs(relevance.data)
    if size.any():
        size /= np.percentile(size[size > 0], 99.8)
    heat = Layer(relevance.holding(size), 0, 1, HEAT, 0.3, "Relevance")
    return mosaic([template_layer(), heat, Outline(mask, SKY, "The altered region")], cuts_through(mask))


def _saliency_pictures(folder: Path, saliency: pd.DataFrame) -> dict[Any, Rows]:
    """By learner: for each of the first regions, its methods and their pictures."""
    pictures: dict[Any, Rows] = {}
    if saliency.empty:
        return pictures
    shown = saliency[saliency["region"].isin(saliency["region"].unique()[:_MOST_PICTURES])]
    for (model, region), scored in shown.groupby(["model", "region"], sort=False):
        mask = read_volume(folder / region_image(str(region)))
        methods = [method for method in _PICTURED_METHODS if method in set(scored["method"])]
        sources = []
        for method in methods:
            relevance = read_volume(folder / saliency_image(str(model), str(region), method))
            sources.append(_saliency_picture(relevance, mask))
        pictures.setdefault(model, []).append({"region": region, "methods": methods, "sources": sources})
    return pictures


def _pairs(fits: pd.DataFrame, pairs: pd.DataFrame) -> dict[Any, tuple[str, Rows]]:
    """By learner: its chart and its rows."""
    if pairs.empty:
        return {}
    by_model = pairs.groupby("model", sort=False)
    return {model: (charts.pairs(fits, pairs, str(model)), rows(of_model)) for model, of_model in by_model}


def _models_for_patients(fits: pd.DataFrame) -> Rows:
    """The experiment ``patients`` of format 1, which tested a range of patchy changes at once."""
    by_model = fits[fits["experiment"] == "patients"].groupby(["model", "trained_on"], sort=False)
    return rows(by_model[["intensity", "second_intensity", "accuracy"]].mean().reset_index())


def write_report(folder: Path) -> None:
    """Write ``report.html``.

    Args:
        folder: A finished study's, of any format.
    """
    about = read_metadata(folder, "apmaps")
    fits = table(folder, "fits")
    thresholds = table(folder, "thresholds")
    transfer = migrate_table(table(folder, "transfer"), "apmaps/transfer")
    saliency = table(folder, "saliency")
    sample_sizes = table(folder, "sample_sizes")
    levels = table(folder, "levels").groupby(["model", "region"], sort=False)

    patchy_chart = None
    if "patchy_threshold" in thresholds:
        patchy_chart = charts.curves(fits, "accuracy", "patchy")
    sample_size_chart = None
    if not sample_sizes.empty:
        sample_size_chart = charts.sample_sizes(sample_sizes)

    write_page(
        folder / "report.html",
        "studies/apmaps/report.html",
        title="How small a change can be seen?",
        about=about,
        simulated=about["cohort"]["simulated"],
        quantity=title_of(about["map"]),
        models=list(thresholds["model"].unique()),
        thresholds=rows(thresholds),
        curves={measure: charts.curves(fits, measure) for measure in MEASURES},
        patchy=patchy_chart,
        levels={key: rows(of_region) for key, of_region in levels},
        pairs=_pairs(fits, table(folder, "pairs")),
        alone=_regions_alone(transfer),
        transfer=_table_one(transfer, fits),
        saliency=rows(saliency),
        saliency_pictures=_saliency_pictures(folder, saliency),
        sample_sizes=sample_size_chart,
        sample_rows=rows(sample_sizes),
        needed=rows(table(folder, "people_needed")),
        patients=_models_for_patients(fits),
    )
