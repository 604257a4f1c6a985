"""What was found, in words. No disease is ever named."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bids_cnn.patient.measures import structure_of
from bids_cnn.patient.verdict import Finding
from bids_cnn.spatial.regions import MIN_ONE_SIDED_FRACTION, SIDES

_SIDES = {"L": "on the left", "R": "on the right", "both": "on both sides", "unknown": "on an unknown side"}
_LEFT_FRACTIONS = {"L": 1.0, "both": 0.5, "R": 0.0}


def in_words(region: str) -> str:
    """A region's name as a sentence has it.

    >>> in_words("left-lateral-ventricle")
    'left lateral ventricle'
    """
    return region.replace("-", " ")


def listed(words: Sequence[str]) -> str:
    """Some words as a sentence lists them.

    >>> listed(["a"]), listed(["a", "b", "c"])
    ('a', 'a, b and c')
    """
    if len(words) == 1:
        return words[0]
    return f"{', '.join(words[:-1])} and {words[-1]}"


def find_lesion_side(patches: pd.DataFrame) -> str | None:
    """Return the side of all unusual tissue in the table ``patches``, by volume; None if it has no rows."""
    if patches.empty:
        return None
    if (patches["side"] == "unknown").any():
        return "unknown"
    left_fraction = np.average(patches["side"].map(_LEFT_FRACTIONS), weights=patches["volume_ml"])
    if left_fraction > MIN_ONE_SIDED_FRACTION:
        return "left"
    if left_fraction < 1 - MIN_ONE_SIDED_FRACTION:
        return "right"
    return "both"


def find_region_side(findings: Sequence[Finding]) -> str | None:
    """Return the side of the regions that ``findings`` name, or None. A midline region lies on both sides."""
    prefixes = {finding.region.partition("-")[0] for finding in findings if finding.region}
    if not prefixes:
        return None
    return next((side for side in SIDES if prefixes == {side}), "both")


def lesion_findings(patches: pd.DataFrame, *, native_size: bool = True) -> list[Finding]:
    """A finding for each row of a scan's table of unusual tissue. Without ``native_size``, its ml are a template's."""
    unit = "ml" if native_size else "ml (at a template's size)"
    findings = []
    for patch in patches.to_dict("records"):
        text = f"There is {patch['volume_ml']:.1f} {unit} of unusual tissue {_SIDES[patch['side']]}"
        if "direction" in patch:
            text += f", with {patch['direction']} diffusivity"
        if pd.notna(patch["regions"]):
            text += f" ({in_words(patch['regions'])})"
        findings.append(Finding("unusual tissue", f"{text}.", volume_ml=patch["volume_ml"]))
    return findings


def damage_findings(cautions: pd.Series) -> list[Finding]:
    """A finding for each hippocampus that has no volume because it is damaged, from the ``cautions`` by region."""
    findings = []
    for side in SIDES:
        region = f"{side}-hippocampus"
        if "resected" in cautions.get(region, ""):
            text = f"Part of the {in_words(region)} is missing, or is unusual tissue."
            findings.append(Finding("unusual tissue", text, region))
    return findings


def _size_finding(region: str, row: pd.Series, age_phrase: str) -> Finding:
    volume = float(np.exp(row["value"]))
    expected = float(np.exp(row["mean"]))
    percent = 100 * (volume / expected - 1)
    if percent < 0:
        change = f"{-percent:.0f}% smaller than expected"
    elif percent < 100:
        change = f"{percent:.0f}% larger than expected"
    else:
        change = f"{volume / expected:.1f} times as large as expected"
    text = f"The {in_words(region)} is {change}{age_phrase}: {volume:.1f} ml against {expected:.1f}."
    return Finding("volume", text, region, volume, expected, percent)


def _asymmetry_finding(structure: str, row: pd.Series, measures: pd.Series) -> Finding:
    smaller, larger = SIDES
    if row["z"] > 0:
        larger, smaller = SIDES
    region = f"{smaller}-{structure}"
    volume = float(np.exp(measures[region]))
    other = float(np.exp(measures[f"{larger}-{structure}"]))
    expected = volume * float(np.exp(abs(row["value"] - row["mean"])))
    percent = 100 * (volume / expected - 1)
    text = (
        f"The {in_words(region)} is {-percent:.0f}% smaller than expected from the {larger}: "
        f"{volume:.1f} ml beside {other:.1f}."
    )
    return Finding("asymmetry", text, region, volume, expected, percent)


def volume_findings(flagged: pd.DataFrame, measures: pd.Series, age_phrase: str) -> list[Finding]:
    """A finding for each region whose size or asymmetry is flagged.

    Args:
        flagged: Those rows of ``rank_measures``, the most unusual first.
        measures: All of the scan's.
        age_phrase: Such as " at any age"; empty if the sizes were judged at the participant's own age.
    """
    findings: dict[str | None, Finding] = {}
    for measure in flagged.index:
        if measure.endswith("-asymmetry"):
            finding = _asymmetry_finding(structure_of(measure), flagged.loc[measure], measures)
        else:
            finding = _size_finding(measure, flagged.loc[measure], age_phrase)
        findings.setdefault(finding.region, finding)
    return list(findings.values())
