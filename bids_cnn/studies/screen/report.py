"""The screen's report, on the training cohort or on new people."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_cnn.bids.names import view_script
from bids_cnn.formats.result_migrations import migrate_table
from bids_cnn.reporting.folders import read_metadata, rows, table
from bids_cnn.reporting.pages import write_page
from bids_cnn.reporting.roc import roc_chart
from bids_cnn.stats.conformal import chance_of_so_many
from bids_cnn.stats.roc import auc_interval
from bids_cnn.studies.screen.figures import scores_chart, sensitivity_picture
from bids_cnn.studies.screen.finding_view import finding_view
from bids_cnn.studies.screen.voters import DIRECTIONS

MOST_PICTURES = 100
WARNING_CHANCE = 0.01
"""The report warns if so many flagged controls are less likely than this."""
_SHOWN_WITHOUT_VERDICTS = 5


def _read_people(folder: Path, *, applied: bool) -> pd.DataFrame:
    """Everyone, with the most unusual first."""
    if applied:
        people = table(folder, "predictions")
    else:
        people = table(folder, "people")
    people = migrate_table(people, "screen/people")
    people["site"] = people["site_pseudonym"].fillna("all").astype(str)
    return people.sort_values("score", ascending=False, kind="stable")


def _counts(people: pd.DataFrame, controls: int) -> list[dict[str, Any]]:
    """By site and group: how many were flagged, and whether that is too many for healthy people."""
    unnamed = np.where(people["control"].isna(), "no diagnosis", "controls")
    who = people["group"].where(people["group"].notna(), unnamed)
    counts = []
    for (site, name), own in people.groupby([people["site"], who], sort=False):
        is_control = own["control"].eq(True).all()
        # One person's scans are not so many chances.
        verdicts = own.dropna(subset="flagged").sort_index().drop_duplicates("participant_id")["flagged"]
        chance = chance_of_so_many(int(verdicts.sum()), len(verdicts), controls)
        counts.append(
            {
                "site": site,
                "who": name,
                "control": is_control,
                "scans": len(own),
                "judged": own["flagged"].count(),
                "flagged": own["flagged"].eq(True).sum(),
                "score": own["score"].mean(),
                "too_many": is_control and chance < WARNING_CHANCE,
            }
        )
    return sorted(counts, key=lambda row: (row["site"], not row["control"]))


def _separation(people: pd.DataFrame, families: np.ndarray) -> dict[str, Any]:
    """The AUC and the ROC curve, on each diagnosed person's first scan that has a verdict."""
    judged = people.dropna(subset=["control", "flagged"]).sort_index().drop_duplicates("participant_id")
    if judged["control"].nunique() < 2:
        return {"area": None, "roc_chart": None}
    patient = ~judged["control"].to_numpy(bool)
    scores = judged["score"].to_numpy()
    families = families[judged.index]
    chart = roc_chart({"screen": (patient, scores)}, families=families)
    return {"area": auc_interval(scores, patient, families), "roc_chart": chart}


def _cases(folder: Path, people: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """By scan: the findings of the flagged, or of the most unusual if nobody has a verdict. The first have a view."""
    findings = defaultdict(list)
    for finding in rows(migrate_table(table(folder, "findings"), "screen/findings")):
        findings[finding["scan"]].append(finding)
    scored = people.dropna(subset="score")
    shown = scored[scored["flagged"].eq(True)]
    if scored["flagged"].isna().all():
        shown = scored[:_SHOWN_WITHOUT_VERDICTS]
    cases: dict[str, dict[str, Any]] = {}
    for place, person in enumerate(rows(shown)):
        scan = person["scan"]
        cases[scan] = {"person": person, "findings": findings[scan] or [person], "view": None}
        if place < MOST_PICTURES:
            view, backdrop = finding_view(folder, cases[scan]["findings"])
            cases[scan].update(view=view.linked(folder, view_script(scan)), backdrop=backdrop)
    return cases


def _commonest(people: pd.DataFrame) -> list[dict[str, Any]]:
    """The strongest findings that most flagged patients share."""
    patients = people[people["flagged"].eq(True) & people["control"].eq(False)].drop_duplicates("participant_id")
    counts = patients.groupby(["region", "direction", "map"]).size().nlargest(3)
    return rows(counts[counts > 1].reset_index(name="patients"))


def _sensitivity(folder: Path) -> list[dict[str, Any]]:
    """For each kind of map: the regions' thresholds, their median and their pictures."""
    atlas = table(folder, "sensitivity")
    if atlas.empty:
        return []
    found = []
    for kind, own in atlas.groupby("map", sort=False):
        regions = own.pivot(index=["region", "volume_ml"], columns="direction", values="threshold").reset_index()
        pictures = {}
        for direction in DIRECTIONS.values():
            path = folder / f"sensitivity/{kind}_{direction}.nii.gz"
            pictures[direction] = sensitivity_picture(path, own["threshold"])
        found.append(
            {
                "map": kind,
                "rows": rows(regions.sort_values(["increase", "decrease"])),
                "pictures": pictures,
                "median": own["threshold"].fillna(np.inf).median(),
            }
        )
    return found


def write_report(folder: Path) -> None:
    """Write ``report.html`` from the files in a folder of results."""
    about = read_metadata(folder, "screen")
    people = _read_people(folder, applied="study" in about)
    judged = people.dropna(subset="flagged")
    families = np.array(about["families"] or range(len(people)))
    write_page(
        folder / "report.html",
        "studies/screen/report.html",
        title="Who is abnormal, and where?",
        about=about,
        simulated=about["cohort"]["simulated"],
        people=rows(people),
        counts=_counts(people, about["controls"]),
        groups=rows(table(folder, "groups")),
        cautions=people["caution"].dropna().value_counts().to_dict(),
        partly_assessed=judged["not_assessed"].count(),
        estimated=judged["estimated"].dropna().value_counts().to_dict(),
        commonest=_commonest(people),
        scores_chart=scores_chart(people.dropna(subset="score")),
        baseline=[row for row in rows(table(folder, "roc")) if row["target"] == "baseline"],
        cases=_cases(folder, people),
        sensitivity=_sensitivity(folder),
        **_separation(people, families),
    )
