"""One participant's age and sex, from an option or a sidecar. They are read as the cells of a table are."""

from collections.abc import Callable, Mapping
from typing import Any

from bids_cnn.bids.tables import as_text
from bids_cnn.cohort.ages import MAX_PLAUSIBLE_AGE_YEARS, convert_to_years
from bids_cnn.cohort.columns import match_level
from bids_cnn.errors import DataError


def parse_age(text: str) -> float:
    """Return an age such as ``63``, ``063Y``, ``89+`` or ``18 months`` in years, or raise ``DataError``."""
    years = convert_to_years(as_text(text))
    if not 0 <= years <= MAX_PLAUSIBLE_AGE_YEARS:
        raise DataError(f"'{text}' is no age from 0 to {MAX_PLAUSIBLE_AGE_YEARS} years, such as 63, 063Y or 89+")
    return years


def parse_sex(text: str) -> str:
    """Return ``F`` or ``M`` for a word such as ``female``, or raise ``DataError``."""
    sex = match_level(text, "sex")
    if sex is None:
        raise DataError(f"'{text}' is neither F nor M")
    return sex


def _parse_field[T](parse: Callable[[str], T], value: object) -> T | None:
    try:
        return parse(as_text(value))
    except DataError:
        return None


def read_sidecar_demographics(metadata: Mapping[str, Any]) -> tuple[float | None, str | None]:
    """Return a sidecar's ``PatientAge`` in years and its ``PatientSex``; None for one that is absent or invalid.

    Anonymisers write the age ``000Y`` and the sex ``O``, which count as absent.
    """
    age = _parse_field(parse_age, metadata.get("PatientAge"))
    return age or None, _parse_field(parse_sex, metadata.get("PatientSex"))
