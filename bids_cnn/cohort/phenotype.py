"""What a dataset's tables say of its people, and which column serves for what."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

from bids_cnn.bids.names import ScanName, visit_order
from bids_cnn.bids.selection import Selection
from bids_cnn.bids.tables import (
    Cells,
    Table,
    column_key,
    is_missing,
    loosely,
    read_described_table,
    read_participants,
    read_sessions,
)
from bids_cnn.cohort.ages import append_unit, find_age_unit, has_age_shift, merge_scan_ages, select_scan_age_column
from bids_cnn.cohort.roles import ROLES, role_of
from bids_cnn.errors import DataError

_DESCRIBED_CODE = re.compile(r"(?<![\w.])(-?\d+) ?= ?([^\W\d][^,;.()=]*?)(?= *(?:[,;.()]|$|(?:and |or )?-?\d+ ?=))")
"""A code and its meaning in a description such as "1 = control, 2 = patient"."""


def _levels(table: Table, column: str) -> dict[str, str]:
    """What a column's codes mean, by its data dictionary or by a header such as ``sex (1=m, 2=f)``."""
    meanings = dict(re.findall(r"(-?\d+)_?=_?([^,;)\]=]*[a-z])", column))
    described = table.dictionary.get(column, {}).get("Levels")
    if not described and not meanings:
        in_description = dict(_DESCRIBED_CODE.findall(str(table.dictionary.get(column, {}).get("Description", ""))))
        # The ends of a scale, as in "0 = none, 10 = worst", are no list of categories.
        if table.distinct_cells.get(column, set()) <= in_description.keys():
            meanings = in_description
    if isinstance(described, dict):
        for code, level in described.items():
            text = level
            if isinstance(level, dict):
                text = level.get("Description", code)
            meanings[code.casefold().removesuffix(".0")] = str(text)
    return meanings


def _cells_of(table: Table, column: str) -> Cells:
    """One table's values. An age that is not in years gets its unit, since another table may have another."""
    levels = _levels(table, column)
    unit = ""
    if role_of(column) == "age":
        unit = find_age_unit(column, table.dictionary.get(column, {}), table.distinct_cells[column])
    cells: Cells = {}
    for row in table.rows:
        cell = row.cells.get(column)
        if cell is None or is_missing(levels.get(cell.casefold()) or cell):
            continue
        cell = append_unit(cell, unit)
        known = cells.setdefault((row.participant, row.session), cell)
        if known.casefold() != cell.casefold():
            raise DataError(f"{table.path}, row {row.line}, gives {row.participant} a second {column}; keep one")
    return cells


def _at_session(own: Mapping[str, str], session: str) -> str | None:
    """The value that holds at a session, from one person's values by session."""
    if session in own:
        return own[session]
    for listed, cell in own.items():
        if loosely(listed) == loosely(session):
            return cell
    if "" in own:
        return own[""]
    # A value that changes between visits is not known at a visit that has none.
    if not own or (session and len({cell.casefold() for cell in own.values()}) > 1):
        return None
    return own[min(own, key=visit_order)]


def _is_listed(own: Mapping[str, str], session: str) -> bool:
    return loosely(session) in map(loosely, own)


def _is_age_specific_to(session: str, by_person: Mapping[str, Mapping[str, str]]) -> bool:
    """Return whether the participants who have an age at ``session`` show that their other ages do not hold there."""
    pairs = []
    for own in by_person.values():
        if _is_listed(own, session):
            others = {listed: cell for listed, cell in own.items() if loosely(listed) != loosely(session)}
            pairs.append((_at_session(own, session) or "", _at_session(others, session) or ""))
    return has_age_shift(pairs)


def _read_instruments(root: Path) -> tuple[list[Table], list[str]]:
    """Return the tables in a dataset's ``phenotype`` directory, and the error of each that is unreadable."""
    tables = []
    errors = []
    for path in sorted(root.glob("phenotype/[!.]*.[tc]sv")):
        try:
            tables.append(read_described_table(path))
        except DataError as error:
            errors.append(str(error))
    return tables, errors


def _qualify_shared_columns(instruments: Sequence[Table], others: Sequence[Table]) -> list[Table]:
    """Prefix an instrument's column with its file's name if another table has that column too."""
    counts = Counter(name for table in [*instruments, *others] for name in table.columns)
    shared = {name for name, count in counts.items() if count > 1} - {"participant_id", "session_id"}
    return [
        table.rename_columns({name: f"{column_key(table.path.stem)}_{name}" for name in shared & set(table.columns)})
        for table in instruments
    ]


class Phenotype:
    """``participants.tsv``, each person's sessions file, and any further tables. Later ones overrule.

    Args:
        participants: The main table.
        others: Further tables, such as those of ratings.
        sessions: The sessions files.
        pooled: The tables of other datasets, which all of the above overrule.
        instruments: The tables in ``phenotype/``. Their columns take a role only where no other column does.
        instrument_errors: Why each further table there is unreadable.
        diagnosis_doubts: Why it is not clear who is a control in each of the pooled datasets where it is not.
    """

    def __init__(
        self,
        participants: Table,
        others: Sequence[Table] = (),
        sessions: Sequence[Table] = (),
        pooled: Sequence[Table] = (),
        *,
        instruments: Sequence[Table] = (),
        instrument_errors: Sequence[str] = (),
        diagnosis_doubts: Sequence[str] = (),
    ) -> None:
        self.participants = participants
        self.sessions = sessions
        self._pooled = pooled
        self.instruments = instruments
        self.instrument_errors = instrument_errors
        self.diagnosis_doubts = diagnosis_doubts
        self._main_tables = [*pooled, participants, *sessions, *others]
        self._main_columns = list(dict.fromkeys(name for table in self._main_tables for name in table.columns))
        self._tables = [*self._main_tables, *_qualify_shared_columns(instruments, self._main_tables)]
        self.columns = list(dict.fromkeys(name for table in self._tables for name in table.columns))

    @classmethod
    def read(cls, root: Path, selection: Selection) -> "Phenotype":
        """The tables of one dataset."""
        files = sorted(root.glob("sub-*/sub-*_sessions.tsv"))
        sessions = [read_sessions(path) for path in files if selection.enters(path.parent.name)]
        instruments, errors = _read_instruments(root)
        return cls(read_participants(root), sessions=sessions, instruments=instruments, instrument_errors=errors)

    def with_tables(self, tables: Sequence[Table]) -> "Phenotype":
        """The same, with further tables that overrule it."""
        return Phenotype(
            self.participants,
            tables,
            self.sessions,
            self._pooled,
            instruments=self.instruments,
            instrument_errors=self.instrument_errors,
            diagnosis_doubts=self.diagnosis_doubts,
        )

    @property
    def people(self) -> list[str]:
        """Everyone who has a row."""
        return list(dict.fromkeys(row.participant for table in self._tables for row in table.rows))

    def require(self, name: str) -> str:
        """The key of a column that a user has named."""
        if column_key(name) not in self.columns:
            raise DataError(
                f"{self.participants.path} has no column '{name}'; its columns are {', '.join(self.columns)}"
            )
        return column_key(name)

    def require_spelt_as(self, people: set[str]) -> None:
        """Refuse ids that are those of ``people`` but for their zeros or their case."""
        self.participants.require_spelt_as(people - {row.participant for table in self._pooled for row in table.rows})
        for table in self._pooled:
            table.require_spelt_as(people - set(self.people))

    def cells(self, column: str) -> Cells:
        """All values of a column. Those of ``age`` are the ages at each scan, wherever any column gives them."""
        if column == "age" and column in self.columns:
            return self.scan_ages[0]
        return self._read_cells(column)

    def list_distinct_cells(self, column: str) -> set[str]:
        """Return a column's distinct values, without checking that each participant has only one."""
        return {cell for table in self._tables for cell in table.distinct_cells.get(column, ())}

    @cached_property
    def scan_ages(self) -> tuple[Cells, list[str]]:
        """The column ``age``, as ``merge_scan_ages`` returns it."""
        return merge_scan_ages(self._read_cells("age"), self._read_other_ages(), self._read_cells("acq_time"))

    def _read_other_ages(self) -> dict[str, Cells]:
        names = [name for name in self._main_columns if name != "age" and role_of(name) == "age"]
        return {name: self._read_cells(name) for name in names}

    def _read_cells(self, column: str) -> Cells:
        found: Cells = {}
        for table in self._tables:
            if column in table.columns:
                found |= _cells_of(table, column)
        return found

    def values(self, column: str, names: Sequence[ScanName]) -> list[str | None]:
        """For each scan, the value at its session, or else the person's own, or else that of all their sessions."""
        by_person: dict[str, dict[str, str]] = defaultdict(dict)
        for (person, session), cell in self.cells(column).items():
            by_person[person][session] = cell
        values = [_at_session(by_person[name.participant], name.session) for name in names]
        if role_of(column) != "age":
            return values
        # The age at entry is no substitute for a missing age at a later session.
        unlisted = [bool(name.session) and not _is_listed(by_person[name.participant], name.session) for name in names]
        sessions = {name.session for name in compress(names, unlisted)}
        sessions &= {session for own in by_person.values() for session in own}
        shifted = {session for session in sessions if _is_age_specific_to(session, by_person)}
        return [
            None if is_unlisted and name.session in shifted else value
            for name, value, is_unlisted in zip(names, values, unlisted, strict=True)
        ]

    def find(self, role: str, option: str) -> str | None:
        """The column for a role. Where several might serve and they disagree, ``option`` has to say which."""
        candidates = [name for name in self.columns if role_of(name) == role and self.list_distinct_cells(name)]
        candidates = [name for name in candidates if name in self._main_columns] or candidates
        for name in ROLES[role].sure:
            if name in candidates and self.cells(name):
                return name
        candidates = [name for name in candidates if self.cells(name)]
        if not candidates:
            return None
        if role == "age" and (at_scan := select_scan_age_column({name: self.cells(name) for name in candidates})):
            return at_scan
        if any(self.cells(name) != self.cells(candidates[0]) for name in candidates[1:]):
            raise DataError(f"Any of the columns {', '.join(candidates)} might be the {role}; name one with {option}")
        return candidates[0]

    def about(self, column: str) -> Mapping[str, Any]:
        """What the data dictionaries say of a column."""
        return {key: value for table in self._tables for key, value in table.dictionary.get(column, {}).items()}

    def levels(self, column: str) -> dict[str, str]:
        """What the data dictionaries say that a column's codes mean, by code in lower case."""
        tables = [table for table in self._tables if column in table.distinct_cells or column in table.dictionary]
        return {code: text for table in tables for code, text in _levels(table, column).items()}
