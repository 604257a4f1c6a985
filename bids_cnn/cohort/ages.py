"""The unit of an age column, and the participant's age at each scan."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bids_cnn.bids.tables import Cells, number
from bids_cnn.cohort.numbers import SURELY_MISSING
from bids_cnn.errors import DataError

MAX_PLAUSIBLE_AGE_YEARS = 120
UNITS_PER_YEAR = {"y": 1.0, "m": 12.0, "w": 52.18, "d": 365.25}
"""By the first letter of the unit."""
AGE_WITH_UNIT = re.compile(r"(?i)(.*?[\d+]) ?(y|yo|yrs?|years?(?: old)?|m|mos?|months?|w|wks?|weeks?|d|days?)\.?")
BASELINE_COLUMN = re.compile(r"(?<![a-z])(bl|sc|base(line)?|screen\w*|entry|enrol\w*|inclusion|consent|first)(?![a-z])")
"""Occurs in the name of a column whose value is that at study entry."""

_UNIT = re.compile(r"(?<![a-z])(?:age)?(years?|yrs?|months?|mos?|weeks?|wks?|days?)(?![a-z])")
_DESCRIBED_UNIT = re.compile(r"\bin (years|months|weeks|days)\b")
_CAPPED_AGE = re.compile(r"[>≥]=? ?[89]\d|[89]\d\+")
_ADULT_YEARS = (18, 100)
_MIN_DISTINCT_AGES = 8
_MAX_AGE_RATIO = 4
_MAX_AGE_GAP_YEARS = 15
"""Two ages of one participant have different units if they exceed both this gap and ``_MAX_AGE_RATIO``."""
_SCAN_WORD = re.compile(r"scan(?!ner)|(?<![a-z])(mri?|imaging|acq\w*)(?![a-z])")
_SESSION_WORD = re.compile(r"(?<![a-z])(ses|session|visit|timepoint)$|(ses|session|visit|timepoint)_(age|in_|[ymwd])")
_PLAIN_AGE_COLUMN = re.compile(
    r"((age|at|in|current|exact|test|testing|assessment|exam|interview|years?|yrs|months?|weeks?|days?)[\W_]*)+"
)
_SESSION_LABEL = re.compile(r"(?:ses(?:sion)?_?(\w+)|(pre|post|bl|baseline|follow_?up\d*|fu\d*|[tv]?\d+))")
_SECONDS_PER_YEAR = 365.25 * 86400
_MIN_ELAPSED_YEARS = 0.1


def convert_to_years(cell: str) -> float:
    """Return the age in a cell in years, or NaN. A number without a unit is in years.

    >>> convert_to_years("045Y"), convert_to_years("18 months"), convert_to_years("89+")
    (45.0, 1.5, 89.0)
    """
    match = AGE_WITH_UNIT.fullmatch(cell)
    if match is None:
        return number(cell)
    return number(match[1]) / UNITS_PER_YEAR[match[2][0].lower()]


def find_age_unit(column: str, metadata: Mapping[str, Any], cells: Collection[str]) -> str:
    """Return the unit of the plain numbers in one table's age column; empty for years.

    Args:
        column: The column's key.
        metadata: Its entry in the table's data dictionary.
        cells: Its distinct cells.

    Raises:
        DataError: If its name, ``Units``, ``Description`` and values imply different units.
    """
    matches = {
        "its Units": _UNIT.search(str(metadata.get("Units", "")).lower()),
        "its name": _UNIT.search(column),
        "its Description": _DESCRIBED_UNIT.search(str(metadata.get("Description", "")).lower()),
    }
    units = {source: match[1] for source, match in matches.items() if match}
    if not units:
        return ""

    numbers = [number(cell) for cell in cells if not _CAPPED_AGE.fullmatch(cell)]
    plain_ages = [value for value in numbers if value > 0 and value not in SURELY_MISSING]
    (source, unit), *others = units.items()
    could_be_years = bool(plain_ages) and max(plain_ages) <= MAX_PLAUSIBLE_AGE_YEARS
    for other_source, other_unit in others:
        if other_unit[0] != unit[0] and (could_be_years or "y" not in (unit[0], other_unit[0])):
            raise DataError(
                f"The column {column} is in {unit} by {source}, and in {other_unit} by {other_source}; correct one"
            )
    if unit[0] == "y":
        return ""
    if could_be_years:
        _require_no_years(column, f"{unit} by {source}", cells, plain_ages, is_confirmed=list(units) != ["its Units"])
    return unit


def _require_no_years(
    column: str, declared: str, cells: Collection[str], plain_ages: Collection[float], *, is_confirmed: bool
) -> None:
    """Raise if the small numbers of a column that is ``declared`` in months, weeks or days look like years."""
    for cell in sorted(cells):
        match = AGE_WITH_UNIT.fullmatch(cell)
        in_years = match is not None and match[2][0] in "yY" and convert_to_years(cell) >= _ADULT_YEARS[0]
        if in_years or _CAPPED_AGE.fullmatch(cell):
            raise DataError(
                f"The column {column} is in {declared}, but its value '{cell}' is in years, and its other values, "
                f"{min(plain_ages):g} to {max(plain_ages):g}, could be years too; correct the unit or the values"
            )
    is_adult_range = _ADULT_YEARS[0] <= min(plain_ages) and max(plain_ages) <= _ADULT_YEARS[1]
    if is_adult_range and len(plain_ages) >= _MIN_DISTINCT_AGES and not is_confirmed:
        raise DataError(
            f"The column {column} is in {declared}, but its values, {min(plain_ages):g} to {max(plain_ages):g}, look "
            "like adults' ages in years; correct the Units, or confirm them in the column's name, as in age_months"
        )


def append_unit(cell: str, unit: str) -> str:
    """Return an age cell with its column's unit, unless it has its own. A capped age such as ``89+`` is in years."""
    if unit and not _CAPPED_AGE.fullmatch(cell) and np.isfinite(number(cell.replace(",", ""))):
        return f"{cell} {unit}"
    return cell


def _group_by_participant(cells: Cells) -> dict[str, list[str]]:
    grouped = defaultdict(list)
    for (participant, _), cell in cells.items():
        grouped[participant].append(cell)
    return grouped


def _varies_by_session(cells: Cells) -> bool:
    by_session = {key: cell for key, cell in cells.items() if key[1]}
    return any(len(set(own)) > 1 for own in _group_by_participant(by_session).values())


def select_scan_age_column(columns: Mapping[str, Cells], *, is_age_by_session: bool = False) -> str | None:
    """Return the column that holds the age at each scan, if its name or its variation between sessions shows that.

    Args:
        columns: The cells of each age column other than ``age``.
        is_age_by_session: Whether the column ``age`` has a value for each session.

    Raises:
        DataError: If several columns could hold it and they disagree.
    """
    current = [name for name, cells in columns.items() if cells and not BASELINE_COLUMN.search(name)]
    current = [name for name in current if not re.search(r"\d", name)]
    candidates = [name for name in current if _SCAN_WORD.search(name)]
    if not candidates and not is_age_by_session:
        candidates = [name for name in current if _SESSION_WORD.search(name) or _varies_by_session(columns[name])]
    for name in candidates:
        if not (_SCAN_WORD.search(name) or _SESSION_WORD.search(name) or _PLAIN_AGE_COLUMN.fullmatch(name)):
            raise DataError(
                f"The column {name} changes between sessions, and may be the age at the scan; if it is, rename it "
                "age_at_scan, and if not, give it a name without the word age"
            )
    if any(columns[name] != columns[candidates[0]] for name in candidates[1:]):
        raise DataError(
            f"Any of the columns {', '.join(candidates)} might be the age at the scan; name one with --covariates"
        )
    return next(iter(candidates), None)


def parse_acquisition_times(cells: Cells) -> dict[tuple[str, str], float]:
    """Return the valid cells of an ``acq_time`` column as POSIX timestamps."""
    parsed = pd.to_datetime(pd.Series(list(cells.values())), format="ISO8601", utc=True, errors="coerce")
    return {key: date.timestamp() for key, date in zip(cells, parsed, strict=True) if pd.notna(date)}


def _read_wide_ages(columns: Mapping[str, Cells]) -> Cells:
    """Return the cells of columns such as ``age_ses2`` and ``age_post``, each under the session that it names."""
    cells: Cells = {}
    for name, own in columns.items():
        match = _SESSION_LABEL.fullmatch(re.sub(r"^age_(at_)?|_age$", "", name))
        if match:
            session = f"ses-{match[1] or match[2]}"
            cells |= {(participant, session): cell for (participant, listed), cell in own.items() if not listed}
    return cells


def _extrapolate_ages(ages: Cells, times: Mapping[tuple[str, str], float]) -> Cells:
    """Return an age for each dated session that lacks one, from the participant's earliest dated age.

    An age that names no session is that at the participant's first session.
    """
    timelines = defaultdict(list)
    for (participant, session), time in sorted(times.items(), key=lambda item: item[1]):
        timelines[participant].append((session, time))
    cells = {}
    for participant, timeline in timelines.items():
        known = [(ages[participant, session], time) for session, time in timeline if (participant, session) in ages]
        cell, start = next(iter(known), (ages.get((participant, ""), ""), timeline[0][1]))
        years = convert_to_years(cell)
        if len(timeline) < 2 or not 0 < years <= MAX_PLAUSIBLE_AGE_YEARS:
            continue
        for session, time in timeline:
            elapsed = (time - start) / _SECONDS_PER_YEAR
            if (participant, session) not in ages:
                is_same_age = abs(elapsed) < _MIN_ELAPSED_YEARS
                cells[participant, session] = cell if is_same_age else f"{years + elapsed:.2f} years"
    return cells


def _require_one_unit(column_names: str, *sources: Cells) -> None:
    """Raise if a participant has two ages that are too far apart to be in one unit."""
    ages: dict[str, dict[float, str]] = defaultdict(dict)
    for cells in sources:
        for (participant, _), cell in cells.items():
            years = convert_to_years(cell)
            if 0 < years <= MAX_PLAUSIBLE_AGE_YEARS:
                ages[participant][years] = cell
    for participant, own in ages.items():
        lowest, highest = min(own), max(own)
        if highest > _MAX_AGE_RATIO * lowest and highest - lowest > _MAX_AGE_GAP_YEARS:
            raise DataError(
                f"{participant} has both '{own[lowest]}' and '{own[highest]}' in {column_names}; correct the value, or "
                "give each table's Units in its data dictionary"
            )


def has_age_shift(pairs: Collection[tuple[str, str]]) -> bool:
    """Return whether the typical pair of age cells differs by more than half a year."""
    gaps = np.array([abs(convert_to_years(first) - convert_to_years(second)) for first, second in pairs])
    gaps = gaps[np.isfinite(gaps)]
    return bool(gaps.size and np.median(gaps) > 0.5)


def merge_scan_ages(ages: Cells, other_columns: Mapping[str, Cells], dates: Cells) -> tuple[Cells, list[str]]:
    """Replace the age at study entry by the age at each scan, wherever the tables give that.

    Args:
        ages: The cells of the column ``age``.
        other_columns: Those of every other age column.
        dates: Those of ``acq_time``.

    Returns:
        The cells, and a remark on each source that they have besides ``ages``.
    """
    remarks = []
    merged = _read_wide_ages(other_columns) | ages
    if len(merged) > len(ages):
        remarks.append("a session that has an age column of its own takes its age from that")

    column = select_scan_age_column(other_columns, is_age_by_session=_varies_by_session(ages))
    if column:
        at_scan = other_columns[column]
        _require_one_unit(f"the columns age and {column}", ages, at_scan)
        replaced = {participant for participant, session in at_scan if not session}
        merged = {key: cell for key, cell in merged.items() if key[0] not in replaced} | at_scan
        remarks.append(f"each scan's age is taken from {column}, where that has one")
    _require_one_unit("the column age", merged)

    extrapolated = _extrapolate_ages(merged, parse_acquisition_times(dates)) if dates else {}
    if set(extrapolated.values()) - set(merged.values()):
        remarks.append("the time between sessions, by acq_time, is added where a session has no age")
    return merged | extrapolated, remarks
