"""Where each person was scanned: the site that a table names, the dataset that they come from, and the scanner."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from bids_cnn.bids.deidentify import list_site_aliases, pseudonymize
from bids_cnn.bids.maps import Map
from bids_cnn.cohort.roles import role_of

_MODEL_FIELDS = ["Manufacturer", "ManufacturersModelName", "MagneticFieldStrength"]
_DEVICE_FIELDS = ["DeviceSerialNumber", "StationName"]
"""They tell two scanners of one model apart. The first that the sidecars have is used."""
_ANONYMOUS_LABEL = re.compile(r"\d{1,3}|[A-Za-z]{1,2}|[A-Za-z]\d{1,2}")
"""A label such as 12, B or S3 names no institution, and serves as its own pseudonym."""
_IDENTIFYING_COLUMN = re.compile(
    r"(.*_)?(institut(e|ion)|hospital|clinic|station|serial|scanner|device)(_?(id|name|code|serial|number|no))*"
)


def pseudonymize_label(label: str, field: str = "InstitutionName") -> str:
    """Return the pseudonym for a table's or a directory's name of a site or scanner. ``field`` sets its prefix."""
    if _ANONYMOUS_LABEL.fullmatch(label):
        return label
    return pseudonymize(field, label) or label


def is_identifying_column(column: str) -> bool:
    """Return whether a column's name says that it holds the names of sites or scanners."""
    return role_of(column) == "site" or bool(_IDENTIFYING_COLUMN.fullmatch(column))


def pseudonymize_column(column: str, values: pd.Series) -> pd.Series:
    """Return a column's ``values``, with pseudonyms if they are the names of sites or scanners."""
    if values.dtype == float or not is_identifying_column(column):
        return values
    return pd.Series([pseudonymize_label(label) if isinstance(label, str) else None for label in values], dtype=object)


def _letters_and_digits(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())


def _stated(scan: Map, field: str) -> str:
    """A field of a scan's sidecar; empty if it is not there."""
    text = str(scan.acquisition.get(field) or "").strip()
    if field == "MagneticFieldStrength":
        with suppress(ValueError, OverflowError):
            tesla = round(2 * float(text)) / 2  # Siemens gives 2.89 T for what it sells as 3 T.
            return f"{tesla:g} T"
    if field == "Manufacturer":
        return re.split(r"[\s_]", text)[0]  # "Philips" and "Philips Medical Systems" are one.
    return text


def _sidecar_column(scans: Sequence[Map], field: str) -> pd.Series:
    """A field for each scan. Values that differ only in case, spaces or punctuation get one spelling."""
    values = pd.Series([_stated(scan, field) for scan in scans], dtype=object)
    return values.groupby(values.map(_letters_and_digits)).transform("min")


def _is_each_scans_own(values: pd.Series) -> bool:
    """An anonymiser may give every scan a code of its own, and a cluster a folder. Neither names a site."""
    known = values[values != ""]
    return len(known) >= 8 and known.nunique() > len(known) / 2


def _scanner_fields(scans: Sequence[Map]) -> pd.DataFrame:
    """What tells scanners apart, with a row for each scan."""
    fields = pd.DataFrame({field: _sidecar_column(scans, field) for field in _MODEL_FIELDS})
    for field in _DEVICE_FIELDS:
        values = _sidecar_column(scans, field)
        if values.any() and not _is_each_scans_own(values):
            fields[field] = values
            break
    return fields


def dataset_names(roots: Collection[Path]) -> dict[Path, str]:
    """The shortest endings of their paths that tell some folders apart.

    >>> list(dataset_names([Path("/data/lyon/out"), Path("/data/paris/out")]).values())
    ['lyon/out', 'paris/out']
    """
    length = 1
    while len({root.parts[-length:] for root in roots}) < len(set(roots)):
        length += 1
    return {root: "/".join(root.parts[-length:]) for root in roots}


def _places(scans: Sequence[Map], named: pd.Series | None) -> tuple[pd.Series, list[str]]:
    """Each scan's site before scanners are told apart, or empty; and what that was read from."""
    places = pd.Series("", index=range(len(scans)), dtype=object)
    sources = []
    if named is not None:
        places = named.fillna("")
        sources.append(str(named.name))

    names = dataset_names({scan.root for scan in scans if scan.root != Path()})
    datasets = pd.Series([names.get(scan.root, "") for scan in scans], dtype=object)
    if len(names) > 1 and not places.all() and not _is_each_scans_own(datasets):
        places = places.mask(places == "", datasets)
        sources.append("the folder that each map is in")

    institutions = _sidecar_column(scans, "InstitutionName")
    if not sources and institutions.any() and not _is_each_scans_own(institutions):
        places = institutions
        sources.append("the sidecars' InstitutionName")
    return places, sources


def _with_scanner(place: str, scanner: pd.Series) -> str:
    described = " ".join(value for value in scanner if value)
    return " / ".join(part for part in (place, described) if part)


def read_sites(
    scans: Sequence[Map], named: pd.Series | None, named_scanners: pd.Series | None = None
) -> tuple[pd.DataFrame, str]:
    """Each scan's site. One that has several scanners is divided into a site for each.

    Args:
        scans: A map for each row of the cohort.
        named: The tables' site column for those rows, if they have one.
        named_scanners: Their scanner column, if they have that too.

    Returns:
        A table with a row for each scan, and words for where the sites were read from. The column ``site`` has the
        name to use, ``place`` the same without the scanner, and ``scanner`` the same with it. Unknown is None.
        These hold pseudonyms. ``labelled_site``, ``labelled_place`` and ``labelled_scanner`` have the user's labels.
    """
    places, sources = _places(scans, named)
    fields = _scanner_fields(scans)
    fields.insert(0, "scanner", "" if named_scanners is None else named_scanners.fillna(""))
    labelled = _name_sites(places, fields)
    fields["scanner"] = [pseudonymize_label(label, "StationName") for label in fields["scanner"]]
    sites = _name_sites(places.map(pseudonymize_label), fields)
    if (sites["site"] != sites["place"]).any():
        sources.append("the scanner")
    sites = sites.join(labelled.add_prefix("labelled_"))
    return sites.where(sites != "", None), " and ".join(sources)


def _name_sites(places: pd.Series, fields: pd.DataFrame) -> pd.DataFrame:
    """Return the columns ``site``, ``place`` and ``scanner`` of ``read_sites``, with empty strings for unknown."""
    scanners = [_with_scanner(places[row], fields.loc[row]) for row in fields.index]
    sites = pd.DataFrame({"site": places, "place": places, "scanner": scanners}, dtype=object)

    for _, own in fields.groupby(places):
        # A field that some sidecars merely lack divides nobody.
        known = own.mask(own == "")
        varying = known.columns[known.nunique() > 1]
        if varying.empty:
            continue
        for _, alike in own.groupby(list(varying)):
            sites.loc[alike.index, "site"] = max(sites.loc[alike.index, "scanner"], key=len)
    return sites


def explain_pseudonyms(sites: pd.DataFrame) -> str:
    """Return a sentence for the terminal that gives each site label's pseudonym; empty if none has one."""
    pairs = sites[["labelled_site", "site"]].dropna().drop_duplicates().to_numpy()
    listing = "; ".join(f"{label} is {pseudonym}" for label, pseudonym in pairs if label != pseudonym)
    return listing and f"In reports and models, {listing}."


def match_sites(sites: pd.DataFrame, known: Collection[str]) -> pd.Series:
    """New people's sites, under the names that a saved model has for them.

    Args:
        sites: What ``read_sites`` gave for the new people.
        known: The sites of the people whom the model learnt from.

    Returns:
        For each row, the known site that is its scanner or its place; or else its own site.
    """
    spellings = {_letters_and_digits(alias): name for name in known for alias in list_site_aliases(name)}
    matched = sites["site"].copy()
    # Models of 0.4.0 and earlier hold the labels.
    for column in ("labelled_place", "place", "labelled_site", "site", "labelled_scanner", "scanner"):
        for row, name in sites[column].dropna().items():
            matched[row] = spellings.get(_letters_and_digits(name), matched[row])
    return matched
