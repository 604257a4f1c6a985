"""Tables of ratings, checked cell by cell against their scale, and the consensus of several raters."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bids_cnn.bids.files import digest
from bids_cnn.bids.maps import Map
from bids_cnn.bids.names import natural_order, visit_order
from bids_cnn.bids.tables import Row, Table, column_key, loosely
from bids_cnn.errors import DataError
from bids_cnn.stats.agreement import nearest_grade
from bids_cnn.studies.criteria.scale import Criterion, Scale

_MOST_LISTED = 20
_RATER_COLUMNS = ("rater", "rater_id", "rater_name", "reader")
# A spreadsheet saves "true" in its own language.
YES = ("true", "1", "yes", "y", "x", "vrai", "wahr", "verdadero", "vero", "waar", "verdadeiro")
NO = ("false", "0", "no", "n", "faux", "falsch", "falso", "onwaar")


@dataclass(frozen=True)
class Ratings:
    """What all raters said of one session of each person."""

    scale: Scale
    """Without its overall verdict, if nobody was given one."""
    values: pd.DataFrame
    """The consensus by participant id, with a column for each of the scale's targets; NaN where a rating is missing."""
    sessions: dict[str, str]
    """The rated session of those for whom a table names one."""
    raters: dict[str, pd.DataFrame]
    """Each rater's own, like ``values``."""
    chosen: frozenset[str]
    """Those who were rated because they looked unusual or uncertain, and so are no random sample."""
    unratable: frozenset[tuple[str, str]]
    """Pairs of a person and a column's ending that a rater could not rate."""


@dataclass(frozen=True)
class _Entry:
    """What one row of a table says."""

    path: Path
    row: Row
    rater: str
    grades: dict[str, float]
    unratable: list[str]
    """The endings of the sides that are marked so."""


def _rated_columns(scale: Scale) -> dict[str, Criterion]:
    columns = {}
    for ending in scale.endings:
        for name, criterion in scale.rated.items():
            columns[name + ending] = criterion
    return columns


def _has_grades(row: Row, scale: Scale) -> bool:
    return any(column_key(column) in row.cells for column in _rated_columns(scale))


def has_ratings(table: Table, scale: Scale) -> bool:
    """Whether any cell of a table is a rating on a scale."""
    return any(_has_grades(row, scale) for row in table.rows)


def _named_rater(row: Row) -> str:
    for column in _RATER_COLUMNS:
        if column in row.cells:
            return " ".join(row.cells[column].split())
    return ""


def _read_row(row: Row, scale: Scale) -> tuple[dict[str, float], list[str], list[str]]:
    """A row's grades, the endings of its unratable sides, and what is wrong with it."""
    grades = {}
    faults = []
    for column, criterion in _rated_columns(scale).items():
        cell = row.cells.get(column_key(column))
        if cell is None:
            continue
        value = criterion.value_of(cell)
        if criterion.admits(value):
            grades[column] = value
        else:
            faults.append(f"row {row.line}, column {column}: '{cell[:40]}' is not {criterion.allowed}")
    unratable = []
    for ending in scale.endings:
        where = f"row {row.line}, column unratable{ending}"
        mark = row.cells.get(column_key(f"unratable{ending}"), "no").lower()
        if mark in NO:
            continue
        if mark not in YES:
            faults.append(f"{where}: '{mark[:40]}' is neither true nor false")
        elif any(name + ending in grades for name in scale.rated):
            faults.append(f"{where}: the side cannot be rated, and yet it has grades")
        unratable.append(ending)
    return grades, unratable, faults


def _read_entries(table: Table, scale: Scale, default_rater: str) -> list[_Entry]:
    """The rows that rate someone. Raises with the row and column of every bad rating."""
    names_raters = any(_named_rater(row) for row in table.rows)
    entries = []
    faults = []
    first_given: dict[tuple[str, ...], tuple[float, int]] = {}
    for row in table.rows:
        grades, unratable, own_faults = _read_row(row, scale)
        faults += own_faults
        if not grades and not unratable:
            continue
        if names_raters and not _named_rater(row):
            faults.append(f"row {row.line} names no rater, and other rows do")
        rater = _named_rater(row) or default_rater
        for column, value in grades.items():
            key = (rater.casefold(), row.participant, loosely(row.session), column)
            earlier, line = first_given.setdefault(key, (value, row.line))
            if earlier != value:
                where = f"row {row.line}, column {column}"
                faults.append(f"{where}: {row.participant} has {value:g} here and {earlier:g} in row {line}")
        entries.append(_Entry(table.path, row, rater, grades, unratable))
    if len(faults) > _MOST_LISTED:
        faults = [*faults[:_MOST_LISTED], f"and {len(faults) - _MOST_LISTED} more"]
    if faults:
        raise DataError("\n  ".join([f"Correct these ratings in {table.path}:", *faults]))
    return entries


def _default_rater(table: Table, tables: Sequence[Table]) -> str:
    """The file's name, with a number if other files have it too."""
    namesakes = [other for other in tables if other.path.stem == table.path.stem]
    if len(namesakes) == 1:
        return table.path.stem
    return f"{table.path.stem}-{namesakes.index(table) + 1}"


def _require_columns(table: Table, scale: Scale) -> None:
    required = [name + ending for ending in scale.endings for name in scale.criteria]
    absent = [name for name in required if column_key(name) not in table.columns]
    if absent:
        raise DataError(f"{table.path} has no column {', '.join(absent)}; add it, or name a --scale without it")


def _rated_sessions(entries: Iterable[_Entry]) -> dict[str, str]:
    """Each person's first session with grades, or else with a mark. It is empty where no row names one."""

    def priority(entry: _Entry) -> tuple[object, ...]:
        return not entry.grades, not entry.row.session, visit_order(entry.row.session)

    sessions: dict[str, str] = {}
    for entry in sorted(entries, key=priority):
        sessions.setdefault(entry.row.participant, entry.row.session)
    return sessions


def _grades_by_rater(entries: Iterable[_Entry]) -> dict[str, dict[str, dict[str, float]]]:
    """By rater, person and column. A rater's name counts as it is first spelt."""
    spellings: dict[str, str] = {}
    raters: dict[str, dict[str, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    for entry in entries:
        if not entry.grades:
            continue
        rater = spellings.setdefault(entry.rater.casefold(), entry.rater)
        person = entry.row.participant
        for column, value in entry.grades.items():
            if raters[rater][person].setdefault(column, value) != value:
                raise DataError(
                    f"{entry.path}, row {entry.row.line}, has another {column} of {person} by {rater} than an earlier "
                    "row or file; keep only the newer"
                )
    return raters


def _chosen_people(entries: Iterable[_Entry]) -> frozenset[str]:
    """Those who came up other than at random for some rater, and at random for none."""
    selections = defaultdict(set)
    for entry in entries:
        if "selection" in entry.row.cells:
            selections[entry.row.participant].add(entry.row.cells["selection"].lower())
    return frozenset(person for person, own in selections.items() if "random" not in own)


def consensus(values: np.ndarray, grades: Sequence[float]) -> np.ndarray:
    """The grade nearest to the raters' median. Of two that are equally near, it is that on the first rater's side.

    Args:
        values: (raters, people), with NaN where a rater gave none.
        grades: The scale's grades, or none if it is continuous.

    Returns:
        An array (people,), with NaN where nobody gave a grade.

    >>> consensus(np.array([[0, 2, np.nan], [0.5, 1, 1]]), (0, 0.5, 1, 1.5, 2)).tolist()
    [0.0, 1.5, 1.0]
    """
    medians = pd.DataFrame(values).median().to_numpy()
    if not grades:
        return medians
    first = pd.DataFrame(values).bfill().iloc[0].to_numpy()
    leaning = medians + 1e-6 * (first - medians)
    nearest = np.array(grades)[nearest_grade(np.nan_to_num(leaning), grades)]
    return np.where(np.isnan(medians), np.nan, nearest)


def _with_sums(values: pd.DataFrame, scale: Scale) -> pd.DataFrame:
    values = values.copy()
    if scale.sum:
        for ending in scale.endings:
            parts = [name + ending for name in scale.summed]
            values[scale.sum.name + ending] = values[parts].sum(axis=1, skipna=False)
    return values[scale.targets]


def _has_verdicts(tables: Sequence[Table], scale: Scale) -> bool:
    if not scale.overall:
        return False
    return any(table.column(scale.overall.name + ending) for table in tables for ending in scale.endings)


def read_ratings(tables: Sequence[Table], scale: Scale) -> Ratings:
    """Check tables of ratings, and join them.

    Args:
        tables: One without a ``rater`` column is one rater's. Of a person's rated sessions, the first counts.
        scale: What the ratings may be.

    Returns:
        The ratings.
    """
    if not _has_verdicts(tables, scale):
        scale = scale.model_copy(update={"overall": None})
    entries = []
    for table in tables:
        _require_columns(table, scale)
        entries += _read_entries(table, scale, _default_rater(table, tables))
    sessions = _rated_sessions(entries)
    entries = [one for one in entries if loosely(one.row.session) in ("", loosely(sessions[one.row.participant]))]

    columns = _rated_columns(scale)
    people = sorted({entry.row.participant for entry in entries if entry.grades}, key=natural_order)
    raters = {}
    for rater, grades in _grades_by_rater(entries).items():
        own = pd.DataFrame([grades[person] for person in people], people, list(columns), float)
        raters[rater] = _with_sums(own, scale)
    agreed = pd.DataFrame(np.nan, people, list(columns))
    if raters:
        for column, criterion in columns.items():
            agreed[column] = consensus(np.array([own[column] for own in raters.values()]), criterion.grades)
    return Ratings(
        scale=scale,
        values=_with_sums(agreed, scale),
        sessions={person: session for person, session in sessions.items() if session},
        raters=raters,
        chosen=_chosen_people(entries),
        unratable=frozenset((entry.row.participant, ending) for entry in entries for ending in entry.unratable),
    )


def scan_checksum(scan: Map) -> str:
    """A short mark of the raw scan behind a map, if that is known. No spreadsheet reads it as a number."""
    if not scan.record or not scan.record.sources:
        return ""
    images = [source["checksum"] for path, source in scan.record.sources.items() if ".nii" in path]
    return "scan" + digest(sorted(images))[:8]


def require_same_scans(table: Table, maps: Sequence[Map], listed: Iterable[str]) -> None:
    """Refuse ratings that the page exported for other scans, as when two datasets both have a sub-01.

    Args:
        table: The ratings. Without the page's column ``scan_checksum``, only their ids can be checked.
        maps: All maps that this run takes.
        listed: The dataset's participants, of whom a filter may have left some out.
    """
    people = {scan.name.participant for scan in maps} | set(listed)
    if table.rows and not any(row.participant in people for row in table.rows):
        raise DataError(
            f"{table.path} rates nobody in this dataset: it has {table.rows[0].participant}, and the dataset has "
            f"{min(people)}; name this dataset's ratings"
        )
    owners = defaultdict(set)
    for scan in maps:
        if scan_checksum(scan):
            owners[scan_checksum(scan)].add(scan.name.participant)
    checkable = set().union(*owners.values())
    checked = [row for row in table.rows if row.participant in checkable and "scan_checksum" in row.cells]
    for row in checked:
        others = owners.get(row.cells["scan_checksum"])
        if others and row.participant not in others:
            raise DataError(
                f"{table.path}, row {row.line}, rates as {row.participant} the scan that is now {min(others)}'s; "
                "correct the id"
            )
    # A few scans may have been converted again, or passed over for another run.
    unknown = [row for row in checked if row.cells["scan_checksum"] not in owners]
    if 2 * len(unknown) > len(checked):
        raise DataError(
            f"{table.path} was exported for other scans than this dataset's, such as in row {unknown[0].line}; name "
            "this dataset's ratings, or delete the column scan_checksum if the people are the same"
        )
