"""The predict study's report, on cross-validation or on new people."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_cnn.bids.deidentify import MAX_AGE_YEARS
from bids_cnn.bids.images import read_volume
from bids_cnn.bids.names import file_label, saliency_image
from bids_cnn.bids.result_tables import read_results
from bids_cnn.formats.result_migrations import derive_predict_verdict
from bids_cnn.reporting.folders import read_metadata, rows, table
from bids_cnn.reporting.layers import BLUE_TO_RED, HEAT, YELLOW, Layer, Outline, template_layer
from bids_cnn.reporting.pages import write_page
from bids_cnn.reporting.slices import STANDARD_CUTS, mosaic
from bids_cnn.spatial.filters import smooth
from bids_cnn.spatial.grids import Volume, move
from bids_cnn.stats.intervals import CROSS_VALIDATED
from bids_cnn.studies.predict.charts import MOST_REGIONS, calibration_chart, regions_chart, roc_curves, scatter_chart
from bids_cnn.studies.predict.evidence import SIGNIFICANT
from bids_cnn.studies.predict.results import BASELINE, difference_image
from bids_cnn.studies.predict.target import Target


def _verdict(about: Mapping[str, Any], gain: Mapping[str, Any] | None) -> str | None:
    """Return the verdict, or None for applied models. ``gain`` is as ``_gain`` returns it."""
    if about["legacy"].has_uncorrected_tests:
        return derive_predict_verdict(about["permutation_p"], gain)
    stored_verdict: str | None = about["verdict"]
    return stored_verdict


def _cuts_through_peak(image: Volume) -> tuple[tuple[int, float], ...]:
    peak = np.unravel_index(np.abs(image.data).argmax(), image.data.shape)
    place = move(image.affine, np.array(peak)).tolist()
    return (*enumerate(place), *STANDARD_CUTS[3:5])


def _saliency(folder: Path, about: Mapping[str, Any], model: str) -> list[tuple[str, str, str]]:
    """For each method and output of a learner, those two and a picture."""
    pictures = []
    for method, output in product(about.get("saliency", {}).get(model, []), about.get("outputs", [])):
        image = read_volume(folder / saliency_image(model, file_label(output), method))
        size = smooth(image.holding(np.abs(image.data)), 2)
        size = size.holding(size.data / (size.data.max() or 1))
        layers = [template_layer(), Layer(size, 0, 1, HEAT, 0.45, "Relevance")]
        pictures.append((method, output, mosaic(layers, _cuts_through_peak(size))))
    return pictures


def _differences(folder: Path, about: Mapping[str, Any]) -> list[dict[str, Any]]:
    found = []
    for contrast in about.get("contrasts", []):
        t = read_volume(folder / difference_image(contrast["name"], contrast["map"], "t"))
        p = read_volume(folder / difference_image(contrast["name"], contrast["map"], "p"))
        layers: list[Layer | Outline] = [
            template_layer(),
            Layer(t, -6, 6, BLUE_TO_RED, 2.5, "t"),
            Outline(p.holding(p.data <= SIGNIFICANT), YELLOW, "Family-wise p ≤ 0.05"),
        ]
        found.append(contrast | {"picture": mosaic(layers, _cuts_through_peak(t))})
    return found


def _regions(folder: Path, target: Target) -> list[dict[str, Any]]:
    path = folder / "regional_effects.tsv"
    if not path.exists():
        return []
    found = []
    for name, own in read_results(path, ("contrast",)).dropna(subset="p").groupby("contrast", sort=False):
        significant = (own["q"] <= SIGNIFICANT).sum()
        found.append({"name": name, "tested": len(own), "found": significant, "chart": regions_chart(own, target)})
    return found


def _figures(predictions: pd.DataFrame, target: Target, inflation: float) -> dict[str, str]:
    judged = predictions[np.isfinite(target.values(predictions["truth"])) & predictions["prediction"].notna()]
    if "in_metrics" in judged:
        judged = judged[judged["in_metrics"]]
    judged = judged.drop_duplicates(["model", "participant_id"])
    if not target.classes:
        return {"scatter": scatter_chart(judged, target.name)}
    figures = {}
    if (target.values(judged["truth"]) == 0).any():
        figures["roc"] = roc_curves(judged, target, inflation)
    figures["calibration"] = calibration_chart(judged, target)
    return figures


def _gain(gains: Sequence[Mapping[str, Any]], lead: str, headline: str) -> Mapping[str, Any] | None:
    """The row of ``differences.tsv`` that sets the first learner against the covariates."""
    for row in gains:
        if (row["model"], row["other_model"], row["metric"]) == (lead, BASELINE, headline):
            return row
    return None


def write_report(folder: Path) -> None:
    """Write ``report.html`` from the files in a folder of the study, or of its models on new people."""
    about = read_metadata(folder, "predict")
    target = Target.from_stored(about["target"])
    headline = "mae"
    as_text: tuple[str, ...] = ()
    if target.classes:
        headline = "auc"
        as_text = ("truth", "prediction")
    title = f"Can {target.name} be learnt from the scans?"
    inflation = CROSS_VALIDATED
    if "study" in about:
        title = f"Predicted {target.name}"
        inflation = 1

    predictions = read_results(folder / "predictions.tsv", as_text)
    predictions["truth"] = target.deidentify(predictions["truth"])  # Results of 0.4.0 hold the true ages.
    predictions["is_age_capped"] = target.is_age and predictions["truth"] == MAX_AGE_YEARS
    lead = predictions["model"].iloc[0]
    people = predictions[predictions["model"] == lead]
    metrics = [
        row for row in rows(table(folder, "metrics")) if not row["metric"].startswith(("permutation_p", "outline_p"))
    ]
    gains = rows(table(folder, "differences"))
    gain = _gain(gains, lead, headline)
    figures = {}
    if metrics:
        figures = _figures(predictions, target, inflation)
    write_page(
        folder / "report.html",
        "studies/predict/report.html",
        title=title,
        about=about,
        simulated=about["cohort"]["simulated"],
        target=target,
        lead=lead,
        headline=headline,
        cells={(row["model"], row["metric"]): row for row in metrics},
        models=list(dict.fromkeys(row["model"] for row in metrics)),
        metrics=list(dict.fromkeys(row["metric"] for row in metrics)),
        gains=gains,
        gain=gain,
        verdict=_verdict(about, gain),
        figures=figures,
        people=rows(people),
        cautions=people.reindex(columns=["caution"])["caution"].value_counts().to_dict(),
        saliency=_saliency(folder, about, lead),
        differences=_differences(folder, about),
        regions=_regions(folder, target),
        most_regions=MOST_REGIONS,
    )
