"""Making each map meet its own row of the table of people.

A map that has a name, from its file or from a dictionary's key, meets its row by that name. Only maps that nothing
names are matched by their order, and then every name that is known must agree with that order.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from nibabel.spatialimages import SpatialImage

from bids_cnn.api.images import MapLike, as_map, file_of
from bids_cnn.bids.maps import Map, infer_kind
from bids_cnn.bids.names import ScanName, participant_id
from bids_cnn.bids.tables import Table, as_text, column_key, header_of, loosely, read_table, table_from_frame
from bids_cnn.errors import DataError, UsageError, some_of
from bids_cnn.kinds import KINDS

OneKind = Iterable[MapLike] | Mapping[Any, MapLike] | MapLike
"""A list of maps, a dictionary or pandas Series of them by participant id, or a 4D image."""
Maps = OneKind | Mapping[str, OneKind]
"""The maps of one kind, or a dictionary with those of each kind."""
type People = pd.DataFrame | str | Path
"""A table like ``participants.tsv``, or its file."""
Given = dict[str, list[tuple[object, MapLike]]]
"""By kind: each map as it was given, after its key in a dictionary or None."""

_LIKE_AN_ID = re.compile(r"(.*_)?(sub|subj|subject|participant|patient|person|ptid|[er]?id)(_?(id|label|name|code))?")
_BY_NAME = 'give the maps as a dictionary, such as {"sub-01": map}'


@dataclass(frozen=True)
class Matched:
    """Maps that all have names, and the table that knows people by those names."""

    maps: dict[str, list[Map]]
    """By kind, in the order in which they were given."""
    table: Table
    by_order: bool
    """Whether any map got its name from its place in a list."""


def _plain_id(label: object) -> str:
    """An id that can begin a scan's name, in which an underscore would end it."""
    return participant_id(re.sub(r"[^A-Za-z0-9+-]", "-", as_text(label)))


def _stem_in(key: object) -> str:
    """The scan that a dictionary's key names: a person, or with ``_ses-`` one of their sessions."""
    person, mark, rest = as_text(key).partition("_ses-")
    if not mark:
        return _plain_id(person)
    return f"{_plain_id(person)}_{ScanName.of(Path(f'ses-{rest}'), '').stem}"


def _numbered(place: int) -> str:
    """The id of a map that nothing names."""
    return f"sub-{place:06}"


def _holds_labels(index: pd.Index) -> bool:
    """Whether an index may hold ids, and not merely the numbers of a table's rows."""
    return index.nlevels == 1 and (index.name is not None or not pd.api.types.is_integer_dtype(index))


def _renamed(one: Map, stem: str) -> Map:
    return replace(one, name=replace(one.name, stem=stem))


def _with_keys(given: Any) -> list[tuple[object, MapLike]]:
    """Each map of one kind, with its key if it has one."""
    if isinstance(given, Mapping) or (isinstance(given, pd.Series) and _holds_labels(given.index)):
        return list(given.items())
    if isinstance(given, SpatialImage) and len(given.shape) == 4 and given.shape[3] > 1:
        return [(None, one) for one in nib.four_to_three(given)]
    if isinstance(given, str | Path | SpatialImage) or (isinstance(given, np.ndarray) and given.ndim == 3):
        return [(None, given)]
    return [(None, one) for one in given]


def _infer_common_kind(maps: Iterable[MapLike]) -> str:
    """Return the kind that the maps' file names state, or ``md`` if none states any."""
    paths = {infer_kind(path): path for path in map(file_of, maps) if path}
    kinds = [kind for kind in paths if kind]
    if len(kinds) > 1:
        listing = "; ".join(f"{paths[kind].name} is {kind}" for kind in kinds)
        raise DataError(f"The maps are of several kinds ({listing}); give a dictionary with a list of each kind")
    return next(iter(kinds), "md")


def by_kind(maps: Maps, kind: str | None) -> Given:
    """The maps of each kind, with their keys.

    ``kind`` is that of maps that do not come in a dictionary of kinds. If it is None, their file names give it.
    """
    groups: Mapping[Any, Any] = {kind: maps}
    if isinstance(maps, Mapping):
        holds_maps = all(isinstance(one, str | Path | SpatialImage | np.ndarray) for one in maps.values())
        if not holds_maps or maps.keys() & KINDS.keys():
            groups = maps
    found = {}
    for name, own in groups.items():
        if name is not None and name not in KINDS:
            raise UsageError(f"'{name}' is none of the maps {', '.join(KINDS)}")
        keyed = _with_keys(own)
        found[name or _infer_common_kind(one for _, one in keyed)] = keyed
    if not found or not all(found.values()):
        raise DataError("No map was given")
    return found


def _named_by_key(one: Map, key: object) -> Map:
    stem = _stem_in(key)
    if not one.name.stem:
        return _renamed(one, stem)
    if not set(map(loosely, stem.split("_"))) <= set(map(loosely, one.name.stem.split("_"))):
        raise DataError(f"The map under the key {key} is {one.name.stem}'s, by its file {one.path}")
    return one


def _named_by_file(one: Map, path: Path, ids: Sequence[str]) -> Map:
    """A file without a BIDS name is that of the one person whose id is a word of its name, or its folder's name."""
    words = "-" + re.sub(r"[^A-Za-z0-9+]", "-", path.name.partition(".")[0]) + "-"
    owners = {person for person in ids if f"-{person.removeprefix('sub-')}-" in words}
    if not owners:
        owners = {_plain_id(path.parent.name)}.intersection(ids)
    if len(owners) == 1:
        return _renamed(one, owners.pop())
    raise DataError(f"The name of {path} does not say which row of the table is its own; {_BY_NAME}")


def _with_id_column(frame: pd.DataFrame, people: set[str]) -> pd.DataFrame:
    """The table with a ``participant_id`` column, if its index or another column holds the ids of these people."""
    if "participant_id" in header_of(list(frame.columns)):
        return frame
    if "participant_id" in header_of(list(frame.index.names)):
        return frame.reset_index()
    candidates = [frame[name] for name in frame if _LIKE_AN_ID.fullmatch(column_key(str(name)))]
    if _holds_labels(frame.index):
        candidates.append(frame.index.to_series())
    wanted = {loosely(person) for person in people}
    fitting = set()
    for column in candidates:
        ids = tuple(map(_plain_id, column))
        if len(wanted.intersection(map(loosely, ids))) > len(wanted) / 2:
            fitting.add(ids)
    if len(fitting) == 1:
        return frame.assign(participant_id=list(fitting.pop()))
    return frame


def as_table(people: People, name: str) -> Table:
    """A table of people or ratings, with ids as ``match`` gives them to maps. Messages call a pandas table ``name``."""
    if isinstance(people, pd.DataFrame):
        table = table_from_frame(_with_id_column(people, set()), name)
    else:
        table = read_table(Path(people))
    return replace(table, rows=tuple(replace(row, participant=_plain_id(row.participant)) for row in table.rows))


def _stems_in_order(maps: Mapping[str, Sequence[Map]], rows: Sequence[str] | None) -> list[str]:
    """The name of each place in the lists, from the table's row there and from any map there that has one."""
    counts = {len(own) for own in maps.values()}
    if len(counts) > 1:
        raise DataError(f"Give the same people's maps of each kind, in the same order; or {_BY_NAME}")
    count = counts.pop()
    if rows is not None and len(rows) != count:
        raise DataError(f"The table has {len(rows)} people for {count} maps; give a row for each map, or {_BY_NAME}")

    stems = []
    for place in range(count):
        known = [own[place].name.stem for own in maps.values() if own[place].name.stem]
        if rows:
            known.append(rows[place])
        owners = sorted({stem.partition("_")[0] for stem in known})
        if len(owners) > 1:
            raise DataError(
                f"Maps without a name are matched by their order, but {' and '.join(owners)} are both at place "
                f"{place}; put the lists and the table in the same order, or {_BY_NAME}"
            )
        stems.append(next(iter(known), _numbered(place)))
    return stems


def _name_by_order(maps: dict[str, list[Map]], stems: Sequence[str], *, repeats: bool) -> None:
    seen: Counter[str] = Counter()
    for place, stem in enumerate(stems):
        seen[stem] += 1
        for own in maps.values():
            if own[place].name.stem:
                continue
            own[place] = _renamed(own[place], stem)
            if repeats and seen[stem] > 1:
                own[place] = _renamed(own[place], f"{stem}_run-{seen[stem]}")


def _require_distinct(maps: Mapping[str, Sequence[Map]]) -> None:
    for own in maps.values():
        stem, count = Counter(one.name.stem for one in own).most_common(1)[0]
        if count > 1:
            raise DataError(
                f"There are several maps of {stem}; give each scan once, and each person an id of their own"
            )


def _require_listed(maps: Mapping[str, Sequence[Map]], table: Table) -> None:
    people = {one.name.participant for own in maps.values() for one in own}
    table.require_spelt_as(people)
    if not people.intersection(row.participant for row in table.rows):
        listed = some_of([row.participant for row in table.rows])
        raise DataError(f"The maps are of {some_of(sorted(people))}, and none of them is in the table: it has {listed}")


def _read_people(people: People | None, maps: Mapping[str, Sequence[Map]]) -> Table | pd.DataFrame | None:
    """The table; or the pandas table as it is, if it has no ids."""
    if not isinstance(people, pd.DataFrame):
        if people is None:
            return None
        return as_table(people, "")
    frame = _with_id_column(people, {one.name.participant for own in maps.values() for one in own if one.name.stem})
    if "participant_id" in header_of(list(frame.columns)):
        return as_table(frame, "The table of people")
    return frame


def _as_maps(kind: str, given: Sequence[tuple[object, MapLike]]) -> list[Map]:
    maps = []
    for place, (key, one) in enumerate(given):
        if key is None:
            maps.append(as_map(one, kind, f"Map {place}"))
        else:
            maps.append(_named_by_key(as_map(one, kind, f"The map of {key}"), key))
    return maps


def _require_anonymous(given: Given, rows: int) -> None:
    """A table without ids serves only maps without names, in its own order."""
    for own in given.values():
        if rows > 1 and any(key is not None or file_of(one) for key, one in own):
            raise DataError(
                "The table has no participant_id column, so nothing says which row is whose, and files are seldom "
                "listed in a table's order; add that column"
            )
        if rows != len(own):
            raise DataError(f"The table has {rows} people for {len(own)} maps")


def _name_by_files(maps: Mapping[str, list[Map]], given: Given, ids: Sequence[str]) -> None:
    for kind, own in maps.items():
        for place, (_, source) in enumerate(given[kind]):
            file = file_of(source)
            if file and not own[place].name.stem:
                own[place] = _named_by_file(own[place], file, ids)


def match(given: Given, people: People | None, *, repeats: bool = False) -> Matched:
    """Give every map its owner's name.

    Args:
        given: As ``by_kind`` returns it.
        people: Their table, if there is one.
        repeats: Whether several maps without a name may belong to one row's id, as scans to be scored may.

    Returns:
        The maps and the table. Raises ``DataError`` where it would have to guess.
    """
    maps = {kind: _as_maps(kind, own) for kind, own in given.items()}
    table = _read_people(people, maps)
    rows = None
    if isinstance(table, pd.DataFrame):
        _require_anonymous(given, len(table))
    elif table:
        rows = ["_".join(filter(None, [row.participant, row.session])) for row in table.rows]
        _name_by_files(maps, given, [row.participant for row in table.rows])

    by_order = not all(one.name.stem for own in maps.values() for one in own)
    if by_order:
        _name_by_order(maps, _stems_in_order(maps, rows), repeats=repeats)
    _require_distinct(maps)

    if table is None:
        return Matched(maps, Table(Path("The table of people"), ("participant_id",), ()), by_order)
    if isinstance(table, pd.DataFrame):
        owners = [one.name.participant for one in next(iter(maps.values()))]
        table = as_table(table.assign(participant_id=owners), "The table of people")
    _require_listed(maps, table)
    return Matched(maps, table, by_order)


def with_families(matched: Matched, families: Sequence[object] | Mapping[Any, object] | pd.Series) -> Matched:
    """The same maps, with a table that has each one's family: by participant id, or from a list in the maps' order."""
    maps = next(iter(matched.maps.values()))
    if isinstance(families, Mapping):
        families = pd.Series(families, dtype=object).rename_axis("participant_id")
    ids = [one.name.participant for one in maps]
    if isinstance(families, pd.Series) and ids != [_numbered(place) for place in range(len(ids))]:
        if not _holds_labels(families.index):
            raise DataError(
                "The families are in a table's order, and files seldom are; give them by id, as in "
                'people.set_index("participant_id")["family_id"]'
            )
        ids = list(families.index)
    if len(families) != len(ids):
        raise DataError(f"There are {len(families)} families for {len(maps)} maps")
    table = as_table(pd.DataFrame({"participant_id": ids, "family_id": list(families)}), "families")
    _require_listed(matched.maps, table)
    return replace(matched, table=table)
