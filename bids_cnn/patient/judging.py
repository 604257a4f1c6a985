"""From a finished scan's tables to its verdict and centiles, and the files that hold them."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from bids_cnn.bids.deidentify import cap_age
from bids_cnn.bids.names import ScanName
from bids_cnn.bids.records import Record
from bids_cnn.bids.result_tables import read_results, remove_table, write_table
from bids_cnn.patient.centiles import COLUMNS, Norms, centile_table, compare, curve_table, judged_measures
from bids_cnn.patient.demographics import Demographics
from bids_cnn.patient.findings import (
    damage_findings,
    find_lesion_side,
    find_region_side,
    lesion_findings,
    volume_findings,
)
from bids_cnn.patient.limits import (
    describe_unread_images,
    describe_unscanned_brain,
    describe_untested_volumes,
    get_unscanned_fraction,
    limits_of_person,
)
from bids_cnn.patient.local import Refinement
from bids_cnn.patient.measures import CHARTED, JUDGED, is_asymmetry
from bids_cnn.patient.reference import Reference, shipped_reference
from bids_cnn.patient.verdict import NO_VERDICT, NOT_UNUSUAL, UNUSUAL, Finding, Verdict, rank_measures
from bids_cnn.patient.volumes import Volumes, has_volumes, read_volumes
from bids_cnn.spatial.orientation import MAX_UPRIGHT_YAW_DEGREES

_TABLES = ("centiles", "curves")
_LIMIT_OF_DIFFUSION = (
    "Diffusivity gives no volumes. A change is often missed if it is under 5 ml, thin, under a third of the usual "
    "value, or alike on both sides. So a scan that is not unusual does not rule out a stroke."
)
_LIMIT_OF_UNKNOWN_SIDES = (
    "No side is reported: the header's orientation is a placeholder, or contradicts the head's registered pose."
)
_LIMIT_OF_LATERAL_POSE = (
    "By its header, the head lies on its side. If the participant lay on their back, the file's axes were swapped, "
    "and left and right may be too."
)
_LIMIT_OF_HEAD_SIZE = "The scan does not show the whole skull, so the head size is an estimate."
_NOTHING_EXAMINED = "Nothing in this scan was examined."


@dataclass(frozen=True)
class Judgement:
    """A scan's verdict, with the tables behind it."""

    verdict: Verdict
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    """The ``centiles`` and the ``curves``, if the scan has volumes."""

    def write(self, root: Path, name: ScanName) -> list[Path]:
        """Store it as that of the scan ``name`` in the output folder ``root``, and return the files."""
        (root / name.verdict).unlink(missing_ok=True)
        files = []
        for title in _TABLES:
            path = root / name.stats(title)
            if title in self.tables:
                files.append(write_table(path, self.tables[title], COLUMNS))
            else:
                remove_table(path)
        return [*files, self.verdict.write(root, name)]


def _with_findings(verdict: Verdict, findings: list[Finding]) -> Verdict:
    everything = (*verdict.findings, *findings)
    if not everything:
        return verdict
    side = verdict.side or find_region_side(everything)
    return dataclasses.replace(verdict, verdict=UNUSUAL, answer=everything[0].text, findings=everything, side=side)


def _add_not_examined(verdict: Verdict, sentences: list[str]) -> Verdict:
    return dataclasses.replace(
        verdict, limits=(*verdict.limits, *sentences), not_examined=(*verdict.not_examined, *sentences)
    )


def _extend_negative_answer(tissue_answer: str, tested: pd.Index, age_phrase: str) -> str:
    """Add to ``tissue_answer`` that none of the ``tested`` measures stands out, and claim nothing of the others."""
    if tested.empty:
        return f"{tissue_answer} No volume was tested."
    if is_asymmetry(tested).all():
        return f"{tissue_answer} No asymmetry stands out, and no volume was tested."
    subject = "no volume" if len(tested) == len(JUDGED) else "none of the volumes that were tested"
    return f"{tissue_answer.removesuffix('.')}, and {subject} stands out{age_phrase}."


def _describe_reference_age(age: float, reference_age: float) -> str:
    """Return the end of a clause on volumes that were not compared at the participant's own ``age``."""
    if np.isnan(age):
        return " at any age"
    return "" if reference_age == age else f" at the age of {reference_age:.0f}"


def _describe_reference(reference: Reference, local: Refinement | None) -> str:
    youngest, oldest = reference.ages
    text = f"Volumes are compared with {len(reference.scores)} healthy adults aged {youngest:.0f} to {oldest:.0f} (IXI)"
    if local:
        return f"{text}, adjusted by {local.controls} controls from this scanner."
    return f"{text}, with an allowance for an unknown scanner."


def judge_volumes(
    tissue: Verdict, volumes: Volumes, person: Demographics, reference: Reference, local: Refinement | None = None
) -> Judgement:
    """Add what a scan's volumes show to the verdict on its tissue.

    Args:
        tissue: The verdict from the lesions alone.
        volumes: The scan's.
        person: Who was scanned.
        reference: The healthy people.
        local: What the controls of the same scanner tell, if there are any.
    """
    allowance = reference.unknown_scanner(volumes.voxel_mm, stripped=volumes.stripped)
    if local:
        allowance = local.in_place_of(allowance)
    norms = Norms(reference, allowance, person.sex, volumes.head_size_ml)
    reference_age = reference.find_reference_age(person.age)
    age_phrase = _describe_reference_age(person.age, reference_age)
    ranked = rank_measures(judged_measures(volumes.trusted, reference_age, norms), reference.scores)
    findings = damage_findings(volumes.cautions)
    findings += volume_findings(ranked[ranked["flagged"]], volumes.measures, age_phrase)

    verdict = _add_not_examined(tissue, describe_untested_volumes(volumes, person.age, reference))
    if np.isfinite(volumes.head_size_ml):
        verdict = dataclasses.replace(verdict, head_size_ml=volumes.head_size_ml, head_size_estimated=volumes.stripped)
        if volumes.stripped:
            verdict = dataclasses.replace(verdict, limits=(*verdict.limits, _LIMIT_OF_HEAD_SIZE))
    if verdict.verdict == NOT_UNUSUAL:
        phrase = ", though the age is unknown" if np.isnan(person.age) else age_phrase
        verdict = dataclasses.replace(verdict, answer=_extend_negative_answer(verdict.answer, ranked.index, phrase))
    if ranked.empty:
        return Judgement(_with_findings(verdict, findings))
    verdict = dataclasses.replace(
        verdict,
        limits=(*limits_of_person(person, reference), *verdict.limits),
        p_volumes=float(ranked["p"].min()),
        local_controls=local.controls if local else 0,
        compared_with=_describe_reference(reference, local),
    )
    tables = {
        "centiles": centile_table(compare(volumes.measures, person.age, norms)),
        "curves": curve_table(CHARTED, norms),
    }
    return Judgement(_with_findings(verdict, findings), tables)


def _decline_verdict(record: Record, answer: str) -> Verdict:
    return _add_not_examined(Verdict(NO_VERDICT, answer), [_NOTHING_EXAMINED, *describe_unread_images(record)])


def unusable(record: Record) -> Verdict:
    """The lack of a verdict on the scan of a ``record`` with faults."""
    return _decline_verdict(record, f"The scan is not usable: {record.reason}.")


def _judge_tissue(root: Path, record: Record) -> Verdict:
    quality = record.quality
    if quality.faults:
        return unusable(record)
    if not record.has(record.name.stats("unusual")):
        return _decline_verdict(record, "The scan was not searched for unusual tissue.")
    patches = read_results(root / record.name.stats("unusual"))
    limits = [f"The scan {gap}." for gap in quality.uncovered]
    if not quality.has_known_sides:
        limits.append(_LIMIT_OF_UNKNOWN_SIDES)
    elif quality.measures.get("head_yaw_degrees", 0) > MAX_UPRIGHT_YAW_DEGREES:
        limits.append(_LIMIT_OF_LATERAL_POSE)
    if record.name.datatype == "dwi":
        limits.append(_LIMIT_OF_DIFFUSION)
    answer = "No unusual tissue was found."
    if fraction := get_unscanned_fraction(record):
        answer = f"No unusual tissue was found in the {min(1 - fraction, 0.99):.0%} of the brain that was scanned."
    verdict = Verdict(
        NOT_UNUSUAL,
        answer,
        limits=tuple(limits),
        unusual_tissue_ml=float(patches["volume_ml"].sum()),
        side=find_lesion_side(patches),
        lesion_count=len(patches),
    )
    verdict = _add_not_examined(verdict, [*describe_unscanned_brain(record), *describe_unread_images(record)])
    return _with_findings(verdict, lesion_findings(patches, native_size=quality.has_native_size))


def judge_scan(root: Path, record: Record, person: Demographics, local: Refinement | None = None) -> Judgement:
    """Say whether a scan is unusual, where, and by how much.

    Args:
        root: The output folder.
        record: The scan's.
        person: Who was scanned.
        local: What the controls of the same scanner tell, if there are any.
    """
    age = None if np.isnan(person.age) else cap_age(person.age)
    tissue = dataclasses.replace(_judge_tissue(root, record), age=age, sex=person.sex)
    if not has_volumes(record):
        return Judgement(tissue)
    return judge_volumes(tissue, read_volumes(root, record), person, shipped_reference(), local)
