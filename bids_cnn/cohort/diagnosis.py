"""Who is a control, and who is a patient."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from bids_cnn.bids.names import ScanName, natural_order
from bids_cnn.cohort.ages import BASELINE_COLUMN
from bids_cnn.cohort.columns import is_code, read_cells, read_column
from bids_cnn.cohort.diagnosis_columns import find_diagnosis_candidates, find_diagnostic_id_prefixes
from bids_cnn.cohort.diagnosis_terms import classify_values, mentions_disease
from bids_cnn.cohort.phenotype import Phenotype
from bids_cnn.cohort.roles import role_of
from bids_cnn.errors import DataError, some_of

_ASK_FOR_COLUMN = (
    "Name the diagnosis and its controls, as in --diagnosis {}=VALUE,VALUE; if everyone is a control, give "
    "--diagnosis none"
)


@dataclass(frozen=True)
class Diagnosis:
    """How the diagnosis is read."""

    column: str | None = None
    """With none, everyone is a control."""
    controls: frozenset[str] = frozenset()
    """The values that mean a control, in lower case."""
    doubt: str = ""
    """Why it is not clear who is a control. Only a study that needs to know is refused."""

    def require_clear(self) -> None:
        """Refuse to go on if it is not clear who is a control."""
        if self.doubt:
            raise DataError(self.doubt)

    def is_control(self, group: str | None) -> bool:
        """Whether someone with this value in the column is a control."""
        return self.column is None or (group or "").casefold() in self.controls

    def groups(self, phenotype: Phenotype, names: Sequence[ScanName]) -> list[str | None]:
        """Each scan's value in the column; None where it has none."""
        if self.column is None:
            return [None] * len(names)
        return list(read_column(phenotype, self.column, "diagnosis", names))


def _list_labels(phenotype: Phenotype, column: str) -> list[str]:
    return sorted(set(read_cells(phenotype, column, "diagnosis").values.values()) - {None}, key=natural_order)


def _classify_column(phenotype: Phenotype, column: str) -> Diagnosis:
    """Return the diagnosis in a column whose controls nobody has named."""
    labels = _list_labels(phenotype, column)
    description = str(phenotype.about(column).get("Description", ""))
    values = {label.casefold() for label in labels}
    controls, is_clear = classify_values(column, values, phenotype.levels(column), description)
    if is_clear:
        return Diagnosis(column, frozenset(controls))
    doubt = (
        f"It is not clear which values of the column {column} ({', '.join(labels[:12])}) mean a control. Name them, as "
        f"in --diagnosis {column}=VALUE,VALUE, and write n/a for anyone who is no patient either. If none does, give "
        f"--diagnosis {column}=, and if all do, --diagnosis none"
    )
    return Diagnosis(column, frozenset(controls), doubt)


def _find_column(phenotype: Phenotype, participants: Collection[str]) -> str | None:
    """Return the diagnosis column, by its name or else by its values.

    Raises:
        DataError: If none is recognised, and yet something in the tables may separate patients from controls.
    """
    column = phenotype.find("diagnosis", "--diagnosis")
    if column:
        return column
    candidates = find_diagnosis_candidates(phenotype)
    if candidates.recognized:
        return candidates.recognized[0]
    if candidates.ambiguous:
        column = candidates.ambiguous[0]
        listing = some_of(sorted(phenotype.list_distinct_cells(column), key=natural_order))
        raise DataError(
            f"The column {column} ({listing[:200]}) may be a diagnosis, and it is not clear who is a control. "
            + _ASK_FOR_COLUMN.format(column)
        )
    prefixes = find_diagnostic_id_prefixes([*phenotype.people, *participants])
    if prefixes:
        raise DataError(
            f"The ids begin with {', '.join(prefixes)}, which may be groups, and no column gives a diagnosis. Add a "
            "column diagnosis; if everyone is a control, give --diagnosis none"
        )
    if phenotype.instrument_errors:
        raise DataError(
            f"{phenotype.instrument_errors[0]}. That table may hold a diagnosis; if everyone is a control, give "
            "--diagnosis none"
        )
    return None


def _require_no_contradiction(phenotype: Phenotype, diagnosis: Diagnosis) -> None:
    """Raise if another column calls a patient someone whom an automatically chosen column calls a control."""
    assert diagnosis.column is not None
    recognized = find_diagnosis_candidates(phenotype).recognized
    is_named = role_of(diagnosis.column) == "diagnosis" and not any(map(is_code, diagnosis.controls))
    for other in phenotype.columns:
        is_diagnosis = other in recognized or role_of(other) == "diagnosis"
        if other == diagnosis.column or not is_diagnosis or BASELINE_COLUMN.search(other):
            continue
        levels = phenotype.levels(other)
        other_controls = _classify_column(phenotype, other).controls
        cells = phenotype.cells(other)
        # Each key as a scan's name, so that a participant's value is compared with that at each session.
        names = [ScanName("_".join(filter(None, key)), "") for key in cells]
        groups = phenotype.values(diagnosis.column, names)
        for name, group, cell in zip(names, groups, cells.values(), strict=True):
            if not group or not diagnosis.is_control(group) or cell.casefold() in other_controls:
                continue
            if mentions_disease(levels.get(cell.casefold(), cell)) or (other in recognized and not is_named):
                raise DataError(
                    f"{name.participant} is a control by the column {diagnosis.column} ({group[:40]}), and not by the "
                    f"column {other} ({cell[:40]}); name the one that counts with --diagnosis"
                )


def _detect_diagnosis(phenotype: Phenotype, participants: Collection[str]) -> Diagnosis:
    """Return the diagnosis without ``--diagnosis``. Any ambiguity or error in the tables becomes its ``doubt``."""
    diagnosis = Diagnosis()
    try:
        column = _find_column(phenotype, participants)
        if column:
            diagnosis = _classify_column(phenotype, column)
            if not diagnosis.doubt:
                _require_no_contradiction(phenotype, diagnosis)
    except DataError as error:
        return replace(diagnosis, doubt=str(error))
    return replace(diagnosis, doubt=diagnosis.doubt or next(iter(phenotype.diagnosis_doubts), ""))


def read_diagnosis(phenotype: Phenotype, asked: str | None, participants: Collection[str] = ()) -> Diagnosis:
    """Find the diagnosis column, and the values in it that mean a control.

    Args:
        phenotype: The tables.
        asked: ``--diagnosis``: ``COLUMN``, ``COLUMN=CONTROL,CONTROL`` or ``none``. What it leaves open is found by the
            usual words.
        participants: The ids of those who have maps, whom the tables need not list.

    Returns:
        The diagnosis, with its ``doubt`` where that would be a guess.
    """
    if asked == "none":
        return Diagnosis()
    if not asked:
        return _detect_diagnosis(phenotype, participants)
    name, explicit, named = asked.partition("=")
    column = phenotype.require(name) if name else _find_column(phenotype, participants)
    if column is None:
        return Diagnosis()
    if not explicit:
        return _classify_column(phenotype, column)

    labels = _list_labels(phenotype, column)
    controls = {word.strip().casefold().removesuffix(".0") for word in named.split(",") if word.strip()}
    absent = controls - {label.casefold() for label in labels}
    if absent:
        raise DataError(f"Nobody has '{min(absent)}' in the column {column}, whose values are {', '.join(labels[:12])}")
    return Diagnosis(column, frozenset(controls))


def explain_diagnosis(diagnosis: Diagnosis, phenotype: Phenotype, people: Sequence[ScanName]) -> str:
    """A sentence on how each value of the diagnosis column is read, and how many of ``people`` have it."""
    if diagnosis.column is None:
        return "There is no diagnosis column, so everyone counts as a control."
    counts = Counter(diagnosis.groups(phenotype, people))
    parts = []
    for value in sorted(filter(None, counts), key=natural_order):
        status = "control" if diagnosis.is_control(value) else "patient"
        parts.append(f"{value} is a {status} ({counts[value]})")
    if counts[None]:
        parts.append(f"{counts[None]} have no diagnosis, and count as neither")
    return f"In the column {diagnosis.column}: {'; '.join(parts)}."
