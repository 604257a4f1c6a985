"""The reports of the criteria study and of its applied models, from the files in their folders."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from bids_cnn.bids.images import read_volume
from bids_cnn.bids.names import saliency_image
from bids_cnn.bids.result_tables import read_results
from bids_cnn.formats.result_migrations import migrate_table
from bids_cnn.reporting.applied import MOST_PICTURES, write_applied_page
from bids_cnn.reporting.folders import read_about, read_metadata, rows, table
from bids_cnn.reporting.pages import write_page
from bids_cnn.studies.criteria import charts
from bids_cnn.studies.criteria.metrics import Outcome, outcomes
from bids_cnn.studies.criteria.pictures import case_picture
from bids_cnn.studies.criteria.scale import Scale

_MOST_DISAGREEMENTS = 200


def _rows(folder: Path, name: str) -> list[dict[Any, Any]]:
    """A table's rows, or none if the study has no such table. A group or a rater may be named 01."""
    path = folder / f"{name}.tsv"
    if not path.exists():
        return []
    return rows(migrate_table(read_results(path, as_text=("other_group", "other_rater")), f"criteria/{name}"))


def _grade_tables(folder: Path) -> dict[str, Any]:
    """What both reports show."""
    return {name: _rows(folder, name) for name in ("prevalence", "comparisons", "calls", "people")}


def _headline(scale: Scale) -> list[Outcome]:
    """What the report opens with: the sum of the predicted criteria, or without one each criterion."""
    if not scale.sum:
        return list(outcomes(scale))
    added = scale.columns(f"{scale.sum.name}_add")
    return [one for one in outcomes(scale) if one.target in added]


def _agreement(folder: Path, scale: Scale) -> dict[str, Any]:
    metrics = _rows(folder, "metrics")
    baseline = _rows(folder, "baseline")
    verdict_columns = []
    if scale.overall:
        verdict_columns = scale.columns(scale.overall.name)
    main_metric = {one.target: next(iter(one.metrics)) for one in outcomes(scale)}
    return {
        "models": list(dict.fromkeys(row["model"] for row in metrics)),
        "baselines": list(dict.fromkeys(row["model"] for row in baseline)),
        "cells": {(row["model"], row["target"], row["metric"]): row for row in metrics + baseline},
        "headline": _headline(scale),
        "tables": {
            "Criteria and their sum": [one for one in outcomes(scale) if one.truth not in verdict_columns],
            "The overall verdict, by each route": [one for one in outcomes(scale) if one.truth in verdict_columns],
        },
        "differences": [row for row in _rows(folder, "differences") if row["metric"] == main_metric[row["target"]]],
        "raters": _rows(folder, "raters"),
        "disagreements": _rows(folder, "disagreements")[:_MOST_DISAGREEMENTS],
    }


def _against_the_rater(folder: Path, scale: Scale, about: Mapping[str, Any]) -> dict[str, Any]:
    """The numbers of people, each model's confusion matrices, and the hardest cases."""
    split = table(folder, "split")
    if about["cross_validated"]:
        tested = split.loc[split["fold"].notna(), "participant_id"]
        learning = len(split)
    else:
        tested = split.loc[split["set"] == "test", "participant_id"]
        learning = len(split) - len(tested)
    ratings = table(folder, "ratings").set_index("participant_id")
    predictions = table(folder, "predictions").set_index("participant_id")
    by_model = dict(list(predictions.groupby("model", sort=False)))
    headline = _headline(scale)
    shown = [one for one in outcomes(scale) if one.target == one.truth or one.target in (h.target for h in headline)]
    confusions = {}
    for model, own in by_model.items():
        confusions[model] = charts.confusions(shown, ratings.loc[tested], own.loc[tested])
    first = next(iter(by_model.values()))
    cases = []
    for person in about["cases"]:
        cases.append((person, case_picture(folder, person), ratings.loc[person], first.loc[person]))
    counts = {
        "test": len(tested),
        "judged": len(tested) if about["judged"] is None else about["judged"],
        "learning": learning,
        "unrated": len(ratings) - len(split),
    }
    return {"counts": counts, "confusions": confusions, "cases": cases}


def _saliency(folder: Path, scale: Scale, methods: Mapping[str, list[str]]) -> dict[tuple[str, str], list[str]]:
    """By learner and method, a picture for each criterion on the first side."""
    pictures = {}
    for model, own in methods.items():
        for method in own:
            if method == "smoothgrad":
                continue
            paths = [folder / saliency_image(model, name + scale.endings[0], method) for name in scale.criteria]
            pictures[model, method] = [charts.top_voxels(read_volume(path)) for path in paths]
    return pictures


def write_report(folder: Path) -> None:
    """Write ``report.html`` in a finished study's folder, of any format."""
    about = read_metadata(folder, "criteria")
    scale = Scale.model_validate(about["scale"])
    curve = None
    points = table(folder, "learning_curve")
    if not points.empty:
        curve = (charts.learning_curve(points), rows(points))
    write_page(
        folder / "report.html",
        "studies/criteria/report.html",
        title=scale.name,
        about=about,
        scale=scale,
        simulated=about["cohort"]["simulated"],
        crossed=about["cross_validated"],
        curve=curve,
        balance=_rows(folder, "balance"),
        saliency=_saliency(folder, scale, about["saliency"]),
        **_grade_tables(folder),
        **_agreement(folder, scale),
        **_against_the_rater(folder, scale, about),
    )


def _main_metrics(metrics: pd.DataFrame, targets: list[str]) -> list[dict[Any, Any]]:
    if metrics.empty:
        return []
    return rows(metrics[metrics["target"].isin(targets)].drop_duplicates(["model", "target"]))


def write_applied_report(folder: Path) -> None:
    """Write ``report.html`` in a finished ``applied`` folder, of any format."""
    scale = Scale.model_validate(read_about(folder)["scale"])
    names = list(scale.criteria)
    if scale.sum:
        names.append(f"{scale.sum.name}_add")
    if scale.overall:
        names.append(f"{scale.overall.name}_from_{names[-1]}")
    targets = [column for name in names for column in scale.columns(name)]
    predictions = table(folder, "predictions")
    first = rows(predictions[predictions["model"] == predictions["model"].iloc[0]])
    pictures = {row["scan"]: case_picture(folder, row["scan"]) for row in first[:MOST_PICTURES]}
    write_applied_page(
        folder,
        "studies/criteria/applied.html",
        predictions,
        title=f"Predicted ratings: {scale.name}",
        columns=names,
        endings=scale.endings,
        lead=first,
        pictures={scan: picture for scan, picture in pictures.items() if picture},
        scale=scale,
        metrics=_main_metrics(table(folder, "metrics"), targets),
        **_grade_tables(folder),
    )
