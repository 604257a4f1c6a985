"""Numbers as people type them, and the codes that they type for a missing one."""

import re
from collections.abc import Collection

import numpy as np

from bids_cnn.bids.tables import number

SURELY_MISSING = (-99999, -9999, -999, -99, 999, 9999, 99999)
"""Codes for a missing value, wherever they lie far from the other values."""
PERHAPS_MISSING = (-9, -8, -7, -4, -1, 77, 88, 99, 777, 888, 998)
_LEAST_TO_JUDGE = 5

_IN_THOUSANDS = r"[+-]?[1-9]\d{0,2}(?P<mark>[,.'\u2019 \u00a0\u202f])\d{3}((?P=mark)\d{3})*((?!(?P=mark))[.,]\d+)?"
_EITHER_WAY = r"[+-]?[1-9]\d{0,2}(?P<mark>[,.])\d{3}"


def _thousands_mark(cell: str) -> str:
    """The mark between a cell's thousands, if it can be nothing else."""
    found = re.fullmatch(_IN_THOUSANDS, cell)
    if found is None or re.fullmatch(_EITHER_WAY, cell):
        return ""
    return found["mark"]


def _clear_decimal_marks(cells: Collection[str]) -> set[str]:
    found = (re.fullmatch(r"[+-]?\d*([.,])\d+", cell) for cell in cells if not re.fullmatch(_EITHER_WAY, cell))
    return {match[1] for match in found if match}


def _is_decimal(mark: str, cells: Collection[str]) -> bool:
    """Whether a column shows that ``mark`` is no thousands mark in a cell such as 1,234 or 1.234."""
    clear = _clear_decimal_marks(cells)
    if clear or mark == ",":
        return mark in clear
    # A point is one by default, but not in a column such as 987 and 1.234.
    whole = [int(cell) for cell in cells if cell.isdecimal()]
    pointed = [number(cell) for cell in cells if re.fullmatch(_EITHER_WAY, cell)]
    return not whole or min(whole) < 100 or max(pointed) > 10


def read_numbers(cells: Collection[str]) -> tuple[dict[str, float], set[str]]:
    """Read a column's cells as numbers, by the marks that the column as a whole uses.

    Args:
        cells: The column's distinct cells.

    Returns:
        Each cell's value, or NaN; and the cells whose mark may stand for decimals or thousands, read as decimals.

    >>> read_numbers(["1,234", "2,345.5"])
    ({'1,234': 1234.0, '2,345.5': 2345.5}, set())
    >>> read_numbers(["1,234", "987"])[1]
    {'1,234'}
    """
    thousands_marks = {_thousands_mark(cell) for cell in cells}
    is_decimal = {mark: _is_decimal(mark, cells) for mark in ",." if any(_either_way(cell) == mark for cell in cells)}
    values = {}
    unclear = set()
    for cell in cells:
        mark = _thousands_mark(cell) or _either_way(cell)
        if mark and mark in thousands_marks:
            values[cell] = number(cell.replace(mark, ""))
            continue
        values[cell] = number(cell)
        if mark and not is_decimal[mark]:
            unclear.add(cell)
    return values, unclear


def _either_way(cell: str) -> str:
    """The mark in a cell such as 1,234 or 1.234; empty for any other."""
    found = re.fullmatch(_EITHER_WAY, cell)
    if found is None:
        return ""
    return found["mark"]


def missing_codes(values: Collection[float]) -> tuple[set[float], set[float]]:
    """Find the values of a column that stand for a missing one.

    Args:
        values: The column's values, without NaN.

    Returns:
        Those that surely do, and those that may.

    >>> missing_codes([21, 25, 24, 30, 28, -999, 99])
    ({-999}, {99})
    """
    distinct = set(values)
    others = np.array([value for value in distinct if value not in (*SURELY_MISSING, *PERHAPS_MISSING)])
    if not others.size:
        return set(), set()

    def is_apart(code: float) -> bool:
        gap = max(others.min() - code, code - others.max())
        return bool(gap > np.ptp(others))

    def is_only_negative(code: float) -> bool:
        return bool(code < 0 <= others.min()) and (code < -8 or code == -1) and -2 not in distinct

    sure = {code for code in distinct if code in SURELY_MISSING and (is_apart(code) or is_only_negative(code))}
    unsure = set()
    for code in distinct.intersection(PERHAPS_MISSING):
        if others.size >= _LEAST_TO_JUDGE and (is_apart(code) or is_only_negative(code)):
            unsure.add(code)
        elif len(values) > _LEAST_TO_JUDGE and abs(code) > 5 * np.abs(others).max():
            unsure.add(code)  # Among a few small codes, such as 0 and 1.
    return sure, unsure
