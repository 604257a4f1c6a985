"""The one rule by which a column of the tables becomes numbers or categories.

It goes by the whole column, so a value is read alike whoever else is in the study. What it had to interpret is said in
a sentence, and a value that is in doubt is refused.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bids_cnn.bids.deidentify import MAX_AGE_YEARS, format_age
from bids_cnn.bids.names import ScanName, natural_order
from bids_cnn.bids.tables import number
from bids_cnn.cohort.ages import AGE_WITH_UNIT, MAX_PLAUSIBLE_AGE_YEARS, UNITS_PER_YEAR
from bids_cnn.cohort.numbers import SURELY_MISSING, missing_codes, read_numbers
from bids_cnn.cohort.phenotype import Phenotype
from bids_cnn.cohort.roles import role_of
from bids_cnn.errors import DataError

_CATEGORIES = ("sex", "site", "diagnosis", "family")
_QUANTITIES = ("height", "weight", "head_size", "motion")
_WORDS = {
    "sex": {
        "F": r"f|wom[ae]n|w|girl|f[eé]m\w+|weiblich|frau|mujer|v|vrouw",
        "M": r"m|males?|m[ae]n|boy|masc\w+|männlich|mann|h|homme|hombre",
    },
    "handedness": {"R": r"r|right.*", "L": r"l|left.*", "A": r"a|ambi.*|both|mixed"},
}
_MOST_CLASSES = 12
_FINAL_PUNCTUATION = ".,;"


@dataclass
class Reading:
    """How the distinct cells of a column are read."""

    values: dict[str, Any]
    """A float or a label for each cell; None for one that stands for a missing value."""
    is_number: bool
    doubts: dict[str, str] = field(default_factory=dict)
    """For each cell that cannot be used, why not and what to do."""
    remarks: list[str] = field(default_factory=list)

    def drop(self, cells: Sequence[str]) -> None:
        """Take some cells for missing values, and say so."""
        if cells:
            self.values.update(dict.fromkeys(cells))
            self.remarks.append(f"{' or '.join(sorted(cells, key=natural_order))} is taken for a missing value")


def _as_labels(cells: Sequence[str]) -> Reading:
    """Categories, whatever their case or final punctuation. Each has the first of its shortest spellings."""
    keys = {cell: cell.casefold().rstrip(_FINAL_PUNCTUATION) for cell in cells}
    spellings = {keys[cell]: cell for cell in sorted(keys, key=len)[::-1]}
    return Reading({cell: spellings[key] for cell, key in keys.items()}, is_number=False)


def match_level(text: str, role: str) -> str | None:
    """Return the letter that a word stands for in the role ``sex`` or ``handedness``, or None."""
    for level, pattern in _WORDS[role].items():
        if re.fullmatch(pattern, text.strip().lower().rstrip(_FINAL_PUNCTUATION)):
            return level
    return None


def _sex_in_name(column: str) -> dict[str, str]:
    """What yes and no mean in a column such as ``is_male``."""
    named = re.fullmatch(r"(?:is_|sex_|gender_)?(female|male)", column)
    if named is None:
        return {}
    other = {"female": "male", "male": "female"}[named[1]]
    return dict.fromkeys(("1", "true", "yes"), named[1]) | dict.fromkeys(("0", "false", "no"), other)


def _as_words(cells: Sequence[str], levels: Mapping[str, str], role: str) -> Reading:
    """Sex or handedness in our letters. What a data dictionary says comes before what a cell seems to."""
    reading = _as_labels(cells)
    decoded = {}
    for cell in dict.fromkeys(cells):
        meaning = levels.get(cell.casefold(), "")
        first_word = re.split(r"\W", meaning)[0]
        word = match_level(meaning, role) or match_level(first_word, role) or match_level(cell, role)
        if word:
            reading.values[cell] = word
        if word and not match_level(cell, role):
            decoded[cell] = word
    if decoded:
        reading.remarks.append(", ".join(f"{cell} is {word}" for cell, word in sorted(decoded.items())))
    return reading


def is_code(label: str) -> bool:
    """Whether a category is a number or a truth value, whose meaning only its own table knows."""
    return re.fullmatch(r"-?\d+|true|false|yes|no", label.casefold()) is not None


def _as_sex(cells: Sequence[str], levels: Mapping[str, str]) -> Reading:
    reading = _as_words(cells, levels, "sex")
    codes = [cell for cell, label in reading.values.items() if is_code(label)]
    reading.drop([cell for cell in codes if number(cell) < -1 or number(cell) >= 9])
    codes = [cell for cell in codes if reading.values[cell] and cell.casefold() not in levels]
    advice = "write F and M, or give the Levels in participants.json"
    if codes and {"F", "M"} & set(reading.values.values()):
        reading.doubts = dict.fromkeys(codes, f"among words for the sexes; {advice}")
    elif codes:
        reading.remarks.append(f"the codes {', '.join(sorted(codes))} are not described, so each is a category")
    if {"h", "m"} <= {cell.casefold() for cell in cells} - set(levels):
        # M is a woman beside the Spanish H.
        reading.doubts |= {cell: f"beside H, so it may mean either sex; {advice}" for cell in cells if cell in "Mm"}
    return reading


def _without_common_unit(cells: Sequence[str]) -> dict[str, str]:
    """Each cell's text without its unit, if all that have one have the same."""
    found = {cell: re.fullmatch(r"(.*\d) ?([%a-zA-Zµ][a-zA-Z/]{0,5}[23²³]?)", cell) for cell in cells}
    with_unit = {cell: match for cell, match in found.items() if match and np.isnan(number(cell))}
    if len({match[2].casefold() for match in with_unit.values()}) != 1:
        return {}
    return {cell: match[1] for cell, match in with_unit.items()}


def _as_numbers(cells: Sequence[str], texts: Mapping[str, str], about: Mapping[str, Any]) -> Reading | None:
    """Numbers, if most cells are. ``texts`` has the number alone for the cells that also have a unit."""
    texts = {cell: texts.get(cell, cell) for cell in cells}
    numbers, unclear = read_numbers(set(texts.values()))
    reading = Reading({cell: numbers[text] for cell, text in texts.items()}, is_number=True)
    known = [reading.values[cell] for cell in cells if not np.isnan(reading.values[cell])]
    if len(known) <= sum(cell.casefold() != "none" for cell in cells) / 2:
        return None

    sure, unsure = missing_codes(known)
    lowest = number(str(about.get("Minimum")))
    highest = number(str(about.get("Maximum")))
    missing = []
    for cell, value in reading.values.items():
        if (value >= lowest and value < 0) or (value <= highest and value > 0):
            pass  # The data dictionary vouches for it.
        elif value in sure or cell.casefold() == "none":
            missing.append(cell)
        elif value in unsure:
            reading.doubts[cell] = (
                "far from its other values, which may stand for a missing one; write n/a, or if it is a value, give "
                "the column a Minimum or Maximum in participants.json that admits it"
            )
        elif np.isnan(value):
            reading.doubts[cell] = "among its numbers; correct it, or write n/a"
        if texts[cell] in unclear:
            reading.doubts[cell] = "with a mark that may be for decimals or for thousands; write it as 1234 or 1.2340"
    reading.drop(missing)
    return reading


def _as_ages(cells: Sequence[str], about: Mapping[str, Any]) -> Reading | None:
    """Ages in years, from cells such as ``45``, ``045Y`` or ``540 months``."""
    found = {cell: AGE_WITH_UNIT.fullmatch(cell) for cell in cells}
    with_unit = {cell: match for cell, match in found.items() if match}
    reading = _as_numbers(cells, {cell: match[1] for cell, match in with_unit.items()}, about)
    if reading is None:
        return None

    per_year = {cell: UNITS_PER_YEAR[match[2][0].lower()] for cell, match in with_unit.items()}
    ages = {cell: value / per_year.get(cell, 1) for cell, value in reading.values.items() if value is not None}
    reading.values.update(ages)
    if any(count != 1 for count in per_year.values()):
        reading.remarks.append("the ages are converted to years")

    youngest = min((age for age in ages.values() if age > 0), default=0)
    impossible = [cell for cell, age in ages.items() if youngest > 0 > age or (age == 0 and youngest >= 3)]
    reading.drop(impossible)
    for cell, age in ages.items():
        if cell in impossible or (cell not in per_year and re.fullmatch(r"\d\d?,\d{3}", cell)):
            reading.doubts.pop(cell, None)  # Nobody is thousands of years old.
        elif age > MAX_PLAUSIBLE_AGE_YEARS or age < 0:
            reading.doubts[cell] = "which is no age in years; correct it, or give its Units in participants.json"
    if ages and min(ages.values()) < 0 < sum(age < 0 for age in ages.values()) - 2:
        reading.doubts |= dict.fromkeys(impossible, "which is no age in years; give the ages, not their z-scores")
    return reading


def _to_millilitres(reading: Reading) -> None:
    """FreeSurfer gives a head's size in mm³, SPM in litres, and CAT12 in ml."""
    for cell, size in reading.values.items():
        if size is not None and size > 100_000:
            reading.values[cell] = size / 1000
        elif size is not None and 0 < size < 3:
            reading.values[cell] = size * 1000
    reading.drop([cell for cell, size in reading.values.items() if size == 0])


def read_cells(phenotype: Phenotype, column: str, role: str | None) -> Reading:
    """Decide how each distinct cell of a column is read.

    Args:
        phenotype: The tables.
        column: The column's key.
        role: What it holds, as ``role_of`` names it; anything else is read as numbers if most cells are.

    Returns:
        The reading.
    """
    cells = list(phenotype.cells(column).values())
    if role == "sex":
        return _as_sex(cells, _sex_in_name(column) | phenotype.levels(column))
    if role in _CATEGORIES:
        labels = _as_labels(cells)
        codes = [cell for cell in labels.values if number(cell) in SURELY_MISSING]
        labels.drop([cell for cell in codes if cell not in phenotype.levels(column)])
        return labels
    if role == "handedness":
        words = _as_words(cells, phenotype.levels(column), role)
        if set(words.values.values()) & set(_WORDS[role]):
            return words
    if role == "age":
        return _as_ages(cells, phenotype.about(column)) or _as_labels(cells)

    texts = {}
    if role in _QUANTITIES or len(set(cells)) > _MOST_CLASSES:
        texts = _without_common_unit(cells)
    numbers = _as_numbers(cells, texts, phenotype.about(column))
    if numbers and role == "head_size":
        _to_millilitres(numbers)
    return numbers or _as_labels(cells)


def read_column(phenotype: Phenotype, column: str, role: str | None, names: Sequence[ScanName]) -> pd.Series:
    """A column's value for each of some scans.

    Args:
        phenotype: The tables.
        column: The column's key.
        role: As for ``read_cells``.
        names: The scans.

    Returns:
        Floats with NaN for missing values, or labels with None. Ages are in years, and head sizes in ml.
    """
    reading = read_cells(phenotype, column, role)
    cells = phenotype.values(column, names)
    for name, cell in zip(names, cells, strict=True):
        if cell in reading.doubts:
            raise DataError(f"The column {column} has '{cell[:40]}' for {name.participant}, {reading.doubts[cell]}")
    values = [reading.values.get(cell or "") for cell in cells]
    if reading.is_number:
        return pd.Series(values, dtype=float)
    return pd.Series(values, dtype=object)


def explain_column(phenotype: Phenotype, column: str, role: str | None) -> list[str]:
    """A sentence on whatever had to be interpreted in a column; none if its cells speak for themselves."""
    remarks = read_cells(phenotype, column, role).remarks
    if column == "age":
        remarks = [*phenotype.scan_ages[1], *remarks]
    if not remarks:
        return []
    return [f"In the column {column}, {'; '.join(remarks)}."]


def format_range(column: str, lowest: float, highest: float) -> str:
    """Format the range of a column's numbers. An age above 89 is not disclosed.

    >>> format_range("age", 20, 93), format_range("age", 90, 93), format_range("weight", 20, 93)
    ('20 to 89 or older', '89 or older', '20 to 93')
    """
    if role_of(column) != "age" or highest < MAX_AGE_YEARS:
        return f"{lowest:.4g} to {highest:.4g}"
    if lowest >= MAX_AGE_YEARS:
        return format_age(lowest)
    return f"{lowest:.4g} to {format_age(highest)}"


def summarise(values: pd.Series) -> str:
    """A column that has been read, in a few words.

    >>> summarise(pd.Series([20.0, 61.5, None])), summarise(pd.Series(["M", "F", "F"], dtype=object))
    ('20 to 61.5, 1 missing', '2 F, 1 M')
    """
    known = values.dropna()
    parts = []
    if values.dtype == float and len(known):
        parts.append(format_range(str(values.name), known.min(), known.max()))
    elif known.nunique() > _MOST_CLASSES:
        parts.append(f"{known.nunique()} values")
    else:
        counts = Counter(known)
        parts += [f"{counts[label]} {label}" for label in sorted(counts, key=natural_order)]
    if len(known) < len(values):
        parts.append(f"{len(values) - len(known)} missing")
    return ", ".join(parts)
