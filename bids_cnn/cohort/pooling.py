"""Joining the tables of several datasets, each of which has its own columns, codes and units."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from bids_cnn.bids.selection import Selection
from bids_cnn.bids.tables import Cells, Row, Table, number
from bids_cnn.cohort.columns import is_code, read_cells
from bids_cnn.cohort.diagnosis import Diagnosis, read_diagnosis
from bids_cnn.cohort.phenotype import Phenotype
from bids_cnn.cohort.roles import role_of
from bids_cnn.cohort.sites import dataset_names
from bids_cnn.errors import DataError
from bids_cnn.settings import Settings

_SHARED_NAMES = {"age": "age", "sex": "sex", "site": "site", "diagnosis": "diagnosis", "family": "family_id"}
"""The column under which each role is pooled."""
_MOST_YEARS_APART = 15


def home_of_tables(root: Path) -> Path | None:
    """The folder with the tables for a ``-d`` folder: itself, or the dataset in whose ``derivatives`` it lies."""
    homes = [root, *(folder.parent for folder in root.parents if folder.name == "derivatives")]
    return next((home for home in homes if (home / "participants.tsv").exists()), None)


def _decoded(phenotype: Phenotype, column: str, role: str, dataset: str) -> Cells:
    """A column's cells in a form that needs no data dictionary, and means the same beside another dataset's."""
    cells = phenotype.cells(column)
    if role == "age":
        return cells  # Each has its unit.
    labels = read_cells(phenotype, column, role).values
    levels = phenotype.levels(column)
    decoded = {}
    for key, cell in cells.items():
        label = labels[cell]
        if label is None:
            continue
        if role == "sex" and is_code(label) and label not in levels:
            raise DataError(
                f"{phenotype.participants.path} has the code {cell} in the column {column}, which need not mean the "
                "same in the other datasets; write F and M, or give the Levels in participants.json"
            )
        if role == "site" and is_code(label):
            label = f"{dataset} {levels.get(label, label)}"
        elif is_code(label):
            label = levels.get(label.casefold(), label)
        decoded[key] = label
    return decoded


def _with_shared_names(phenotype: Phenotype, dataset: str, diagnosis: Diagnosis) -> Table:
    """All of a dataset's tables as one, with its age, sex, site, diagnosis and family under the usual names."""
    columns = {column: phenotype.cells(column) for column in phenotype.columns if role_of(column) not in _SHARED_NAMES}
    for role, name in _SHARED_NAMES.items():
        column = phenotype.find(role, f"the header '{name}' in {phenotype.participants.path}")
        if role == "diagnosis":
            column = diagnosis.column
        if column:
            columns[name] = columns[column] = _decoded(phenotype, column, role, dataset)
    if diagnosis.controls & {"1", "true", "yes"} and diagnosis.column != "diagnosis":
        # The sense of a code in a column such as is_control would be lost with the column's name.
        assert diagnosis.column is not None
        cells_by_key = phenotype.cells(diagnosis.column)
        columns["diagnosis"] = {
            key: ("control" if diagnosis.is_control(cells_by_key[key]) else "patient") if is_code(label) else label
            for key, label in columns["diagnosis"].items()
        }
    for column in phenotype.columns:
        columns.setdefault(column, phenotype.cells(column))

    cells: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for name, own in columns.items():
        for key, cell in own.items():
            cells[key][name] = cell
    lines = {row.participant: row.line for row in phenotype.participants.rows}
    rows = [Row(lines.get(person, 0), person, session, own) for (person, session), own in cells.items()]
    # The ages now carry their units, and the other columns' Levels hold for this dataset alone.
    limits = {
        column: {key: value for key, value in about.items() if key in ("Minimum", "Maximum")}
        for column, about in phenotype.participants.dictionary.items()
    }
    return Table(phenotype.participants.path, tuple(columns), tuple(rows), limits)


def _require_same_people(tables: Mapping[Path, Table], excluded: set[str]) -> None:
    """Refuse an id to which two datasets give another sex or a quite different age."""
    first_seen: dict[tuple[str, str], tuple[Table, str]] = {}
    for table in tables.values():
        for column in ("sex", "age"):
            for person, cell in table.column(column).items():
                other, known = first_seen.setdefault((person, column), (table, cell))
                differs = abs(number(cell) - number(known)) > _MOST_YEARS_APART or (column == "sex" and cell != known)
                if differs and person not in excluded:
                    raise DataError(
                        f"{person} has the {column} {known} in {other.path}, and {cell} in {table.path}. If these are "
                        "two people, give one dataset's people other ids; if not, correct a table"
                    )


def read_phenotype(settings: Settings) -> Phenotype:
    """Read the tables of the input dataset, and of each ``-d`` folder that has people whom those do not list.

    Args:
        settings: Those of the run.

    Returns:
        The tables. Where there are several datasets, each one's columns and codes have been read by its own dictionary.
    """
    selection = Selection(settings)
    own = Phenotype.read(settings.bids_dir, selection)
    homes = dict.fromkeys(filter(None, map(home_of_tables, settings.derivatives)))
    others = {home: Phenotype.read(home, selection) for home in homes if home != settings.bids_dir}
    others = {home: one for home, one in others.items() if one.columns != ["participant_id"]}
    if not others:
        return own
    if not own.people and len(others) == 1:
        return next(iter(others.values()))
    are_copies = all(one.participants.rows == own.participants.rows for one in others.values())  # Tools copy the table.
    if are_copies and (own.instruments or not any(one.instruments for one in others.values())):
        return own

    datasets = {settings.bids_dir: own, **others}
    names = dataset_names(datasets)
    diagnoses = {home: read_diagnosis(one, None) for home, one in datasets.items()}
    tables = {home: _with_shared_names(one, names[home], diagnoses[home]) for home, one in datasets.items()}
    _require_same_people(tables, selection.excluded)
    participants = tables.pop(settings.bids_dir)
    overruled = participants.column("diagnosis").keys()
    doubts = [
        f"In {names[home]}: {diagnosis.doubt}"
        for home, diagnosis in diagnoses.items()
        if diagnosis.doubt and (home == settings.bids_dir or set(datasets[home].people) - overruled)
    ]
    return Phenotype(participants, pooled=list(reversed(tables.values())), diagnosis_doubts=doubts)
