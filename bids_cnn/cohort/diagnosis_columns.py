"""Detection of the columns that could change who is a control, whatever their names."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from bids_cnn.bids.tables import is_missing
from bids_cnn.cohort.diagnosis_terms import is_control_term, mentions_control, mentions_disease, normalize_term
from bids_cnn.cohort.phenotype import Phenotype
from bids_cnn.cohort.roles import role_of

_UNRELATED_NAME = re.compile(
    r"\b(mother|father|parents?|parental|[mp]aternal|family|relatives?|history|hx|vision|visual|hearing|bmi|weight"
    r"|pressure|glucose|sleep|delivery|education|degree|occupation|country|nationality|language|state of|rater|reader"
    r"|operator|initials|qc|quality|notes?|comments?|remarks?|files?|filename|path|task|order|stimulus|birth"
    r"|inhibitory|cognitive control|motor control|self control|locus|matched|match|pair)\b"
)
"""Occurs in the name of a column that says nothing about the participant's own diagnosis."""
_GROUPING_NAME = re.compile(
    r"((clinical|subject|participant|study|research|health|cognitive) ?)?(status|label|class|cohort|category|phenotype)"
    r"|(subject|participant) ?type|dx\w+|diag\w*|grp|gruppe|groupe|grupp?o|cdr( global)?"
    r"|[ck]at[eé]gor[ií][ea]|kohorte|cohorte|groep"
)
_CODE = re.compile(r"-?\d([.,]5)?|[a-z]|true|false|yes|no|ja|nein|nee|oui|non|s[iíì]")
_DIAGNOSTIC_CODE_NAME = re.compile(r"\b(icd|dsm|snomed)")
_ICD_CODE = re.compile(r"[a-z]\d\d\.\d+")
_TRIAL_ARM = re.compile(r"\b(arm|interventions?|treat\w*|training|exercise|experimental|active|placebo|sham|drug)\b")
_MAX_CATEGORY_COUNT = 12
_MAX_CODE_COUNT = 5


@dataclass
class DiagnosisCandidates:
    """The columns that hold a diagnosis, or may."""

    recognized: list[str] = field(default_factory=list)
    """Those with a value such as ``control`` or ``HC``."""
    ambiguous: list[str] = field(default_factory=list)
    """Those whose name or values suggest a diagnosis, without showing who is a control."""


def _may_hold_diagnosis(name: str, description: str, terms: Collection[str]) -> bool:
    """Return whether a column without a certain word for a control may still separate patients from controls."""
    if _DIAGNOSTIC_CODE_NAME.search(name) or any(map(_ICD_CODE.fullmatch, terms)):
        return True
    if len(terms) <= _MAX_CODE_COUNT and all(_CODE.fullmatch(term) for term in terms):
        words = [name, *name.split()]
        if any(map(mentions_control, words)) or mentions_disease(name) or mentions_control(description):
            return True
        return len(terms) > 1 and bool(_GROUPING_NAME.fullmatch(name) or re.search(r"diagnos[ie]s", description))
    if len(terms) > _MAX_CATEGORY_COUNT:
        return 2 * sum(map(mentions_disease, terms)) > len(terms)
    is_score = all(term[0].isdigit() for term in terms)
    if mentions_disease(name, abbreviations=False) and not is_score:
        return True
    if any(mentions_disease(term, abbreviations=False) for term in terms):
        return True
    # An abbreviation may also be a degree or a state, and "normal" the result of any test.
    diseases = sum(map(mentions_disease, terms))
    controls = [term for term in terms if mentions_control(term)]
    if any(not re.search(r"\b(normal|cn)\b", normalize_term(term)) for term in controls):
        return True
    if controls and (diseases or _GROUPING_NAME.fullmatch(name)):
        return True
    return 2 * diseases >= len(terms)


def find_diagnosis_candidates(phenotype: Phenotype) -> DiagnosisCandidates:
    """Inspect the name, description and values of every column that has no other role."""
    candidates = DiagnosisCandidates()
    for column in phenotype.columns:
        name = normalize_term(column)
        has_other_role = role_of(column) not in (None, "diagnosis") or column in ("participant_id", "session_id")
        if has_other_role or _UNRELATED_NAME.search(name):
            continue
        levels = phenotype.levels(column)
        terms = {levels.get(cell.casefold(), cell).casefold() for cell in phenotype.list_distinct_cells(column)}
        terms = {term for term in terms if not is_missing(term)}
        words = [term for term in terms if not term[0].isdigit()]
        if not terms or (not words and len(terms) > _MAX_CATEGORY_COUNT):
            continue
        if any(map(is_control_term, words)):
            is_trial = any(_TRIAL_ARM.search(normalize_term(text)) for text in (name, *words))
            (candidates.ambiguous if is_trial else candidates.recognized).append(column)
        elif _may_hold_diagnosis(name, str(phenotype.about(column).get("Description", "")).casefold(), terms):
            candidates.ambiguous.append(column)
    return candidates


def find_diagnostic_id_prefixes(participants: Collection[str]) -> list[str]:
    """Return the prefixes of ids such as ``sub-HC01`` and ``sub-PD01`` if they name groups; otherwise none."""
    prefixes = {re.sub(r"^sub-|\d.*", "", participant) for participant in participants}
    has_controls = any(map(is_control_term, prefixes))
    has_patients = any(mentions_disease(prefix) and prefix.casefold() not in ("case", "cases") for prefix in prefixes)
    if 1 < len(prefixes) <= _MAX_CATEGORY_COUNT and (has_controls or has_patients):
        return sorted(f"sub-{prefix}" for prefix in prefixes)
    return []
