"""The vocabulary of diagnoses: which values and column names denote a control, and which a patient."""

import difflib
import re
from collections.abc import Collection, Mapping

_QUALIFIER = r"(healthy|normal|unaffected|typical|elderly|young|older|old|matched|adult)"
_CONTROL = re.compile(
    rf"{_QUALIFIER}? ?(controls?|volunteers?|healthy|normals?|comparison)"
    r"( (group|subjects?|participants?|volunteers?|adults?))?"
    r"|(unaffected|typical) subjects?"
    r"|hcs?|hv|cn|tdc|cont|ctl|ctr|ctrl|cntrl|no diagnosis|non ?demented|unaffected|neurotypical"
    r"|cognitively (normal|unimpaired)|typically developing"
)
_USUALLY_A_CONTROL = ("cu", "nc", "nl", "td", "con", "none")
"""Beside a surer word, these may be a tremor-dominant patient, a non-converter, or someone not yet diagnosed."""
_GENERIC_CONTROL = re.compile(r"normals?|volunteers?|comparison|cn|hv|cont|ctr")
"""These denote a control in a diagnosis column, and something else in a column such as vision or country."""
_LIKE_A_CONTROL = re.compile(r"(?<![a-z])([ck]ontr[oô]l[a-z]*|healthy|normal|volunteers?|[oy]?hcs?|ctrl|ctl)(?![a-z])")
_FOREIGN_CONTROL = re.compile(r"\b(gesunde?|san[oa]s?|sains?|t[eé]moins?|gezond)\b")
_NO_PATIENT = re.compile(
    r"\b(sham|placebo|other|excluded?|pending|unclear|uncertain|undiagnosed|tbd|siblings?|relatives?|spouses?"
    r"|phantom|pilot|withdrawn|drop ?out|not assessed|gesund|sano|t[eé]moin|ditto)\b"
)
_MISSING_CODES = ("-9", "-1", "88", "99")
_DISEASE_WORD = re.compile(
    r"\b(patients?|patienten|pa[cz]ientes?|cases?|affected|diseased?|disorder|syndrome|parkinson\w*|alzheimer\w*"
    r"|huntington\w*|schizo\w+|psychosis|dement\w+|stroke|tumou?r|\w*(gli|blast|mening)\w*oma|epilep\w+|autis\w+"
    r"|depress(ed|ion|ive)|sclerosis|bipolar|ataxia|migraine|aphasia|impair(ed|ment)|sick|ill(ness)?|lesion|infarct\w*"
    r"|cancer|(er)?krank\w*|schlaganfall|malad\w+|enferm(ad|edad|[oa])|malat\w+|ziekte)\b"
)
_DISEASE_ABBREVIATION = re.compile(
    r"\b(i?pd|ad|[aelsp]?mci|(rr|sp|pp)?ms|sc?z|asd|adhd|mdd|bd|msa|psp|als|(bv)?ftd|m?tbi|tle|ocd|ptsd|dlb|hd|gbm)\b"
)
_NEGATION = re.compile(r"\b(no|non|not|without|free|absent|absence|neg|negative|un(impaired|affected))\b|\bnon[a-z]{3}")
_FLAG_WORDS = re.compile(r"\b(is|was|flag|yn|binary|bin|indicator|participant|subject)\b")


def normalize_term(text: str) -> str:
    """Return ``text`` in lower case, with one space for each run of punctuation."""
    return re.sub(r"[\W_]+", " ", text.casefold()).strip()


def is_control_term(text: str) -> bool:
    """Return whether ``text`` denotes a control in whatever column it occurs."""
    term = normalize_term(text)
    return bool(_CONTROL.fullmatch(term)) and not _GENERIC_CONTROL.fullmatch(term)


def mentions_control(text: str) -> bool:
    """Return whether ``text`` contains a word that may denote a control."""
    term = normalize_term(text)
    return bool(_LIKE_A_CONTROL.search(term) or _FOREIGN_CONTROL.search(term) or _CONTROL.fullmatch(term))


def mentions_disease(text: str, *, abbreviations: bool = True) -> bool:
    """Return whether ``text`` names a patient or a common disease, in full or by one of its ``abbreviations``."""
    term = normalize_term(text)
    if _NEGATION.search(term):
        return False
    return bool(_DISEASE_WORD.search(term) or (abbreviations and _DISEASE_ABBREVIATION.search(term)))


def _find_coded_controls(column: str, description: str, values: Collection[str]) -> set[str] | None:
    """Return the controls in a column of undescribed codes; None if its name or description leaves their sense open.

    1 is the control in ``is_control``, and 0 in ``patient`` or ``group``. It may be either in ``case_control``.
    """
    name = normalize_term(column)
    if _CONTROL.fullmatch(" ".join(_FLAG_WORDS.sub("", name).split())):
        # "control_group" may also number several groups of controls.
        controls = {"1", "true", "yes"}.intersection(values)
        is_binary = set(values) <= {"0", "1", "true", "false", "yes", "no"}
        return controls if is_binary and not mentions_disease(description) else None
    names_control = mentions_control(name) or any(
        _CONTROL.fullmatch(word) or word in _USUALLY_A_CONTROL for word in name.split()
    )
    if names_control or _NEGATION.search(name) or mentions_control(description):
        return None
    codes = {"0", "false", "no"}
    if all(len(value) > 1 or value in "cp" for value in values):  # C is a control beside P or PD, but not beside A.
        codes.add("c")
    return codes.intersection(values)


def _may_be_no_patient(value: str, levels: Mapping[str, str]) -> bool:
    for text in (normalize_term(value), normalize_term(levels.get(value, value))):
        if _LIKE_A_CONTROL.search(text) or _NO_PATIENT.search(text):
            return True
        if difflib.get_close_matches(text, ["control", "controls", "healthy"], cutoff=0.8):
            return True
    return value not in levels and value in (*_USUALLY_A_CONTROL, *_MISSING_CODES)


def _find_named_controls(values: Collection[str], levels: Mapping[str, str]) -> set[str]:
    """Return the values that name a control. A data dictionary overrules an abbreviation, but no whole word."""
    controls = set()
    for value in values:
        meaning = normalize_term(levels.get(value, value))
        described_otherwise = len(value) <= 2 and value != "hc" and not _LIKE_A_CONTROL.search(meaning)
        if _CONTROL.fullmatch(meaning) or (_CONTROL.fullmatch(normalize_term(value)) and not described_otherwise):
            controls.add(value)
    if not controls and "pigd" not in values:
        return {value for value in values if normalize_term(levels.get(value, value)) in _USUALLY_A_CONTROL}
    return controls


def classify_values(
    column: str, values: Collection[str], levels: Mapping[str, str], description: str = ""
) -> tuple[set[str], bool]:
    """Find the values of a diagnosis column that denote a control.

    Args:
        column: The column's key.
        values: Its distinct values, in lower case.
        levels: What its data dictionary says that they mean.
        description: Its ``Description`` there.

    Returns:
        Those values, and whether every other value certainly denotes a patient.
    """
    controls = _find_named_controls(values, levels)
    is_clear = "0" not in set(values) - controls - set(levels)
    if not controls:
        # "0": "no" says no more than the code does.
        meanings = {normalize_term(levels.get(value, value)): value for value in values}
        coded = _find_coded_controls(column, description, meanings)
        controls = {meanings[code] for code in coded or ()}
        has_codes = any(re.fullmatch(r"\d+|[a-z]|true|false|yes|no", meaning) for meaning in meanings)
        is_clear = coded is not None or not has_codes
    is_clear &= bool(controls) or len(values) <= 1
    return controls, is_clear and not any(_may_be_no_patient(value, levels) for value in set(values) - controls)
