"""Age, sex, site and whatever else a study allows for, as numbers and categories."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from bids_cnn.bids.maps import Map
from bids_cnn.bids.names import ScanName, natural_order
from bids_cnn.bids.tables import column_key
from bids_cnn.cohort.columns import explain_column, is_code, read_column, summarise
from bids_cnn.cohort.measured import measured_covariates
from bids_cnn.cohort.phenotype import Phenotype
from bids_cnn.cohort.roles import ROLES, role_of
from bids_cnn.cohort.sites import is_identifying_column, pseudonymize_column, pseudonymize_label, read_sites
from bids_cnn.errors import DataError

CONFOUNDS = ("age", "sex", "site")
"""What is allowed for by default."""
OF_THE_SCAN = ("motion", "head_size")
"""What a study may choose to allow for as well."""
FROM_THE_SCANS = "the scans"
_FOR_MATCHING = ("handedness", "height", "weight")


@dataclass
class Covariates:
    """All that is known of a cohort's people and scans."""

    table: pd.DataFrame
    """A row for each scan, with the usual covariates under their roles' names."""
    confounds: list[str] = field(default_factory=list)
    """Those that every study allows for."""
    sources: dict[str, str] = field(default_factory=dict)
    """Where each was read from."""
    sites: pd.DataFrame = field(default_factory=pd.DataFrame)
    """As ``read_sites`` gives it."""
    notes: list[str] = field(default_factory=list)
    """What had to be interpreted, and what could not be read."""

    def explain(self) -> list[str]:
        """Sentences on where each covariate came from, and on what it was found to hold."""
        if not self.sources:
            return self.notes
        origins = "; ".join(f"{name} is read from {source}" for name, source in self.sources.items())
        values = "; ".join(f"{name} {summarise(self.table[name])}" for name in self.sources)
        return [f"Columns: {origins}.", f"Values: {values}.", *self.notes]


def _resolve_names(phenotype: Phenotype, asked: Sequence[str]) -> list[str]:
    """Return the keys of ``--covariates``. A synonym such as ``head_size_ml`` that names no column becomes its role."""
    roles = {synonym: role for role in (*CONFOUNDS, *OF_THE_SCAN) for synonym in ROLES[role].sure}
    return [name if name in phenotype.columns else roles.get(name, name) for name in map(column_key, asked)]


def _wanted_columns(phenotype: Phenotype, asked: Sequence[str]) -> dict[str, str | None]:
    """The column for each confound, under its role; None where the tables have none."""
    if not asked:
        return {role: phenotype.find(role, "--covariates") for role in CONFOUNDS}
    if tuple(asked) == ("none",):
        return {}
    columns: dict[str, str | None] = {}
    for name in _resolve_names(phenotype, asked):
        role = role_of(name)
        if name in (*CONFOUNDS, *OF_THE_SCAN) and name not in phenotype.columns:
            columns[name] = phenotype.find(name, "--covariates")
        elif role in CONFOUNDS and role not in columns and role not in asked:
            columns[role] = phenotype.require(name)
        else:
            columns[name] = phenotype.require(name)
    return columns


def _add_column(found: Covariates, phenotype: Phenotype, name: str, column: str, scans: Sequence[ScanName]) -> None:
    values = read_column(phenotype, column, role_of(column), scans)
    if values.dtype != float and values.nunique() > max(10, 0.8 * values.count()):
        raise DataError(
            f"The column {column} has another text for nearly everyone, such as '{values.dropna().iloc[0][:40]}', so "
            "it holds neither numbers nor categories; write plain numbers"
        )
    # ``read_sites`` needs the labels of the sites, and replaces them itself.
    found.table[name] = values if name == "site" else pseudonymize_column(column, values)
    found.sources[name] = column
    found.notes += explain_column(phenotype, column, role_of(column))


def _add_optional_columns(found: Covariates, phenotype: Phenotype, scans: Sequence[ScanName]) -> None:
    """Nobody asked for these, so one that is in doubt is passed over and stops nothing."""
    for role in (*_FOR_MATCHING, *OF_THE_SCAN):
        if role in found.table:
            continue
        try:
            column = phenotype.find(role, "--covariates")
            if column:
                _add_column(found, phenotype, role, column, scans)
        except DataError as error:
            found.notes.append(f"The {role.replace('_', ' ')} is not used. {error}.")


def _add_sites(found: Covariates, phenotype: Phenotype, scans: Sequence[Map]) -> None:
    named = None
    scanners = None
    if "site" in found.table:
        named = found.table["site"].rename(found.sources["site"])
        if "scanner" in phenotype.columns and found.sources["site"] != "scanner":
            scanners = read_column(phenotype, "scanner", "site", [scan.name for scan in scans])
    found.sites, source = read_sites(scans, named, scanners)
    if "site" in found.confounds and (named is not None or found.sites["site"].nunique() > 1):
        found.table["site"] = found.sites["site"]
        found.sources["site"] = source


def read_covariates(phenotype: Phenotype, maps: Mapping[str, Sequence[Map]], asked: Sequence[str]) -> Covariates:
    """Read the covariates from the tables, the sidecars and the scans' records.

    Args:
        phenotype: The tables.
        maps: For each kind of map, one for each row of the cohort.
        asked: ``--covariates``. These stand in place of age, sex and site.

    Returns:
        The covariates, with ages in years, head sizes in ml, and the motion that we measured in mm. One that was asked
        for by its role, and that nothing gives, is not among them.
    """
    scans = next(iter(maps.values()), [])
    names = [scan.name for scan in scans]
    wanted = _wanted_columns(phenotype, asked)
    found = Covariates(pd.DataFrame(index=range(len(scans))), list(wanted))
    measured = measured_covariates(maps)

    for name, column in wanted.items():
        # What the scans measure gives way only to a column of that very name.
        if column and (name not in measured or column == name):
            _add_column(found, phenotype, name, column, names)
    _add_sites(found, phenotype, scans)
    for name, values in measured.items():
        if name not in found.table:
            found.table[name] = values
            found.sources[name] = FROM_THE_SCANS
    _add_optional_columns(found, phenotype, names)

    found.confounds = [name for name in wanted if name in found.table]
    return found


def require_found(found: Covariates, phenotype: Phenotype, asked: Sequence[str]) -> None:
    """Refuse a role in ``--covariates`` that neither the tables nor the scans give."""
    for name in _resolve_names(phenotype, asked):
        if name == "site" and found.sites["scanner"].any():
            continue
        if name in (*CONFOUNDS, *OF_THE_SCAN) and name not in found.table:
            phenotype.require(name)


def require_same_coding(name: str, values: pd.Series, known: Collection[str], *, vouched: bool = False) -> None:
    """Refuse new people's categories unless they can be matched with those that a saved model learnt.

    Args:
        name: The covariate or target.
        values: The new people's.
        known: The model's categories.
        vouched: Whether the user has said that the codes for sex mean the same in both tables.
    """
    present = values.dropna()
    if values.dtype == float:
        present = present.map("{:g}".format)
    new = {str(label).casefold() for label in present}
    if is_identifying_column(name):
        known = [pseudonymize_label(label) for label in known]
    old = {label.casefold() for label in known}
    if not new or not old or not any(map(is_code, new | old)):
        return
    listings = [", ".join(sorted(labels, key=natural_order)[:8]) for labels in (set(known), set(present))]
    both = f"The model knows {name} as {listings[0]}, and these people have {listings[1]}"
    if not new <= old:
        raise DataError(f"{both}; write them as the model's people had them")
    if role_of(name) == "sex" and not vouched:
        raise DataError(
            f"{both}. Datasets differ in what such codes mean. If they mean the same in both, say so with "
            f"--covariates {name}"
        )


def stands_for(covariate: pd.Series, target: pd.Series) -> bool:
    """Whether a covariate is the target itself, under another name or coding, and so belongs in no baseline."""
    both = pd.DataFrame({"covariate": covariate.to_numpy(), "target": target.to_numpy()}).dropna()
    if both["target"].nunique() < 2 or both["covariate"].nunique() < 2:
        return False
    if covariate.dtype == float and target.dtype == float:
        return bool(abs(both["covariate"].corr(both["target"])) > 0.99)
    pairs = len(both.drop_duplicates())
    one_to_one = pairs == both["covariate"].nunique() == both["target"].nunique()
    return one_to_one and pairs < len(both) / 2
