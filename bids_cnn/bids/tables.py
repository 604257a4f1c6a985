"""Tables of people, as users save them."""

import csv
import io
import re
import unicodedata
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile, is_zipfile

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

from bids_cnn.bids.files import read_json, read_text, require_file
from bids_cnn.bids.names import participant_id, session_id
from bids_cnn.errors import DataError

MOST_TABLE_BYTES = 256 * 2**20
MOST_ROWS = 500_000
MOST_CELLS = 20_000_000
MISSING_WORDS = frozenset(
    {"", "n/a", "n.a.", "na", "nan", "<na>", "null", "?", ".", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}"}
    | {"unknown", "missing", "not available", "not known", "not recorded", "not reported"}
    | {"#n/a", "#nv", "#null!", "#num!", "#ref!", "#value!", "#div/0!"}
)
"""What people, pandas and spreadsheets write where there is no value, in lower case."""
_ALIASES = {"participant_id": r"participant_?id", "session_id": r"(ses|session|visit)(_?id)?"}
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
"""East Asian keyboards type these forms of the ASCII characters."""
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

Lines = Sequence[Sequence[Any]]
"""The cells of a sheet, row by row."""
Cells = dict[tuple[str, str], str]
"""A column's values by person and session. The session is empty for a value that holds for all of them."""


@dataclass(frozen=True)
class Row:
    """What a table says of one person, or of one of their sessions."""

    line: int
    """As a spreadsheet or an editor numbers it."""
    participant: str
    session: str
    cells: dict[str, str]
    """By lower-case column name; missing values are left out."""


@dataclass(frozen=True)
class Table:
    """A table of people, with every cell as text."""

    path: Path
    """What messages call it."""
    columns: tuple[str, ...]
    rows: tuple[Row, ...]
    dictionary: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """What its JSON data dictionary says of each column."""

    def column(self, name: str) -> dict[str, str]:
        """Each person's first value in a column."""
        key = column_key(name)
        return {row.participant: row.cells[key] for row in reversed(self.rows) if key in row.cells}

    @cached_property
    def distinct_cells(self) -> dict[str, set[str]]:
        """Each column's distinct values."""
        values: dict[str, set[str]] = {name: set() for name in self.columns}
        for row in self.rows:
            for name, cell in row.cells.items():
                values[name].add(cell)
        return values

    def rename_columns(self, names: Mapping[str, str]) -> "Table":
        """Return the table with the columns in ``names`` under their new keys."""

        def rename(values: Mapping[str, Any]) -> dict[str, Any]:
            return {names.get(key, key): value for key, value in values.items()}

        if not names:
            return self
        rows = tuple(replace(row, cells=rename(row.cells)) for row in self.rows)
        return Table(self.path, tuple(names.get(key, key) for key in self.columns), rows, rename(self.dictionary))

    def require_spelt_as(self, people: Collection[str]) -> None:
        """Refuse ids that match none of ``people`` only because a spreadsheet dropped their zeros, or by their case."""
        listed = {row.participant for row in self.rows}
        unlisted = {loosely(person): person for person in people if person not in listed}
        if not unlisted:
            return
        for row in self.rows:
            meant = unlisted.get(loosely(row.participant))
            if meant and row.participant not in people:
                raise DataError(
                    f"{self.path}, row {row.line}, has {row.participant} where the dataset has {meant}; spell ids as "
                    "the dataset does, and keep them as text, or a spreadsheet and pandas drop their leading zeros"
                )


def loosely(label: str) -> str:
    """An id without what spreadsheets and typists change: case, punctuation and leading zeros.

    >>> loosely("sub-IXI012") == loosely("sub-ixi_12")
    True
    """
    return re.sub(r"\.0$|(?<!\d)0+(?=\d)|[\W_]", "", label.casefold())


def column_key(name: str) -> str:
    """A column's name in lower case, with underscores for spaces and hyphens."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def is_missing(cell: str) -> bool:
    """Whether a cell's text is one of the usual ways to say that there is no value."""
    return cell.lower() in MISSING_WORDS


def number(cell: str) -> float:
    """The value of a cell, with a decimal point or comma; NaN if it is not a number.

    BIDS writes the oldest ages as 89+, and some datasets give a range, which counts as its middle.

    >>> number("1,5"), number("89+"), number("20-25"), number("two")
    (1.5, 89.0, 22.5, nan)
    """
    plain = cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    plain = re.sub(r"^[>≥]=? ?|(?<=\d\d)\+$", "", plain)
    ends = re.fullmatch(r"(\d\d) ?(?:-|\N{EN DASH}|to) ?(\d\d)", plain)
    if ends:
        return (int(ends[1]) + int(ends[2])) / 2
    if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?0?\d{1,2})?", plain):
        return float(plain)
    return float("nan")


def _too_large(path: Path) -> DataError:
    limits = f"{MOST_TABLE_BYTES >> 20} MB, {MOST_ROWS:,} rows and {MOST_CELLS:,} cells"
    return DataError(f"{path} is past the limits of {limits}; keep only the people and columns needed")


def _require_small(path: Path) -> None:
    """calamine fills a sheet out to its farthest cell, so a stray one in a corner has to be found first."""
    with ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MOST_TABLE_BYTES:
            raise _too_large(path)
        for name in archive.namelist():
            cells = re.findall(rb'<c r="([A-Z]+)(\d+)"[^>/]*>', archive.read(name))
            if cells and 26 ** max(len(cell[0]) for cell in cells) * int(cells[-1][1]) > MOST_CELLS:
                raise _too_large(path)


def _fill_down(lines: list[list[Any]], merges: Sequence[tuple[tuple[int, int], tuple[int, int]]]) -> None:
    """A cell that is merged down several people's rows, as a group's name often is, holds for all of them."""
    for (top, column), (bottom, _) in merges:
        for line in lines[top + 1 : bottom + 1]:
            if column < len(line) and "participant_id" not in header_of(lines[top]):
                line[column] = lines[top][column]


def _workbook_sheets(path: Path) -> Iterator[Lines]:
    knows_merges = path.suffix.lower() != ".ods"
    try:
        if is_zipfile(path):
            _require_small(path)
        with CalamineWorkbook.from_path(path) as book:
            for name in book.sheet_names:
                sheet = book.get_sheet_by_name(name, load_merged_cells=knows_merges)
                lines = sheet.to_python(skip_empty_area=False)
                if knows_merges:
                    _fill_down(lines, sheet.merged_cell_ranges)
                yield lines
    except (CalamineError, BadZipFile, zlib.error) as error:
        raise DataError(f"{path} is not a readable workbook ({error}); save it again") from None


def _text_lines(path: Path) -> Lines:
    """The rows of a text file, divided by the separator that stands beside ``participant_id``."""
    text = read_text(path)
    for mark in "\t;,":
        if not re.search(rf'(?im)(^|{mark})[ "]{{0,9}}participant.?id[ "]*({mark}|$)', text):
            continue
        # A lone quotation mark means "as above", and would swallow the rows up to the next one.
        text = re.sub(rf'(?<![^{mark}\n])"(?![^{mark}\n])', "ditto", text)
        reader = csv.reader(io.StringIO(text), delimiter=mark, skipinitialspace=True, strict=True)
        try:
            return list(islice(reader, MOST_ROWS + 1))
        except csv.Error as error:
            raise DataError(f"{path} has a quotation mark that is not closed ({error}); correct it") from None
    return []


def _sheets(path: Path) -> Iterator[Lines]:
    """Each sheet of a workbook, or a text file as the only one."""
    require_file(path)
    if path.stat().st_size > MOST_TABLE_BYTES:
        raise _too_large(path)
    if path.suffix.lower() in _WORKBOOKS:
        yield from _workbook_sheets(path)
    else:
        yield _text_lines(path)


def header_of(line: Sequence[Any]) -> list[str]:
    """The names by which a header's columns are known.

    >>> header_of(["Participant ID", "Visit", "Age"])
    ['participant_id', 'session_id', 'age']
    """
    keys = [column_key(str(cell)) for cell in line]
    for name, pattern in _ALIASES.items():
        if name not in keys:
            keys = [re.sub(f"^({pattern})$", name, key) for key in keys]
    return keys


def _find_header(path: Path) -> tuple[Lines, int]:
    """The one sheet that has a ``participant_id`` column, and the index of its header."""
    found = []
    for lines in _sheets(path):
        if len(lines) > MOST_ROWS or sum(map(len, lines)) > MOST_CELLS:
            raise _too_large(path)
        for index, line in enumerate(lines):
            if "participant_id" in header_of(line):
                found.append((lines, index))
                break
    if not found:
        raise DataError(f"{path} has no participant_id column; add one")
    if len(found) > 1:
        raise DataError(f"{path} has several sheets with a participant_id column; keep one")
    return found[0]


def as_text(cell: object) -> str:
    """A cell of a workbook or a pandas table as it would be typed.

    >>> as_text(7.0), as_text(" F "), as_text(None)
    ('7', 'F', '')
    """
    if isinstance(cell, str):
        if cell.isascii():
            return cell.strip()
        return unicodedata.normalize("NFC", cell).translate(_FULL_WIDTH).strip()
    if cell is None:
        return ""
    return str(cell).removesuffix(".0")


@lru_cache(maxsize=4096)
def _value_of(text: str) -> str:
    """What a cell says, or nothing if it is missing. Programs write the code 1 as 1.0, 1.00 or 1.0E+00.

    1.000 stays, since only its column can tell it from a thousand.
    """
    if is_missing(text):
        return ""
    if re.fullmatch(r"[+-]?\d([.,]\d+)?[eE][+-]\d+", text) and number(text).is_integer():
        return str(int(number(text)))
    return re.sub(r"^(-?\d+)[.,](?:00?|0{4,})$", r"\1", text)


def _cells(columns: Sequence[str], texts: Sequence[str]) -> dict[str, str]:
    cells = {}
    for column, text in zip(columns, texts, strict=False):
        if column == "participant_id":
            if not is_missing(text):
                cells[column] = text
        elif column and _value_of(text):
            cells[column] = _value_of(text)
    return cells


def _as_table(path: Path, lines: Lines, top: int = 0, person: str = "") -> Table:
    """The rows below the header, which is ``lines[top]``. ``person`` stands in for a ``participant_id`` column."""
    columns = header_of(lines[top])
    named = [name for name in columns if name]
    if len(set(named)) < len(named):
        raise DataError(f"{path} has the column '{max(named, key=named.count)}' twice; remove one")

    rows = []
    for line, given in enumerate(lines[top + 1 :], start=top + 2):
        values = [as_text(cell) for cell in given]
        swallowed_rows = any(re.search(r"\n.*\t|\nsub-\w+[,;]", cell) for cell in values if "\n" in cell)
        if any(values[len(columns) :]) or swallowed_rows:
            raise DataError(
                f"{path}, row {line}, has more cells than the header; check its separators and quotation marks"
            )
        cells = _cells(columns, values)
        is_decoration = not any(map(str.isalnum, "".join(cells.values())))  # Such as a rule, or a code fence.
        if is_decoration or given == lines[top]:
            continue
        if not person and "participant_id" not in cells:
            raise DataError(f"{path}, row {line}, has no participant_id; add it or remove the row")
        session = ""
        if "session_id" in cells:
            session = session_id(cells["session_id"])
        rows.append(Row(line, person or participant_id(cells["participant_id"]), session, cells))
    return Table(path, tuple(named), tuple(rows))


def _with_dictionary(table: Table, *paths: Path) -> Table:
    """A table with what those of the JSON files that exist say of its columns. Later files overrule."""
    dictionary: dict[str, Any] = {}
    for path in paths:
        if path.exists():
            dictionary |= {column_key(name): about for name, about in read_json(path).items()}
    return replace(table, dictionary={name: about for name, about in dictionary.items() if isinstance(about, dict)})


def read_table(path: Path) -> Table:
    """Read a table of people.

    Args:
        path: A text table or workbook with a ``participant_id`` column. Whatever stands above its header is skipped.

    Returns:
        The table. One that is called ``participants`` has the data dictionary that lies beside it.
    """
    lines, top = _find_header(path)
    table = _as_table(path, lines, top)
    if path.stem == "participants":
        return _with_dictionary(table, path.with_suffix(".json"))
    return table


def read_sessions(path: Path) -> Table:
    """Read a person's sessions file, which lies in their folder, with the data dictionary that it inherits."""
    lines = [line.split("\t") for line in read_text(path).splitlines()]
    table = _as_table(path, lines or [[]], person=path.parent.name)
    return _with_dictionary(table, path.parents[1] / "sessions.json", path.with_suffix(".json"))


def read_described_table(path: Path) -> Table:
    """Read a table such as ``phenotype/clinical.tsv``, with the data dictionary that lies beside it."""
    return _with_dictionary(read_table(path), path.with_suffix(".json"))


def read_participants(root: Path) -> Table:
    """Read a dataset's participants.tsv, which BIDS lets it do without."""
    path = root / "participants.tsv"
    if path.is_symlink() or path.exists():
        return read_table(path)
    return Table(path, ("participant_id",), ())


def table_from_frame(frame: pd.DataFrame, name: str) -> Table:
    """Read a pandas table by the same rules as a file.

    Args:
        frame: It has a ``participant_id`` column.
        name: What messages call it.

    Returns:
        The table.
    """
    if "participant_id" not in header_of(list(frame.columns)):
        raise DataError(f"{name} has no participant_id column; add one")
    cells = frame.astype(object).where(frame.notna(), None)
    return _as_table(Path(name), [list(frame.columns), *cells.to_numpy().tolist()])
