"""Giving a cohort its covariates, groups and families, and noting how each was read."""

import logging

from bids_cnn.bids.names import ScanName
from bids_cnn.cohort.cohort import Cohort
from bids_cnn.cohort.columns import explain_column, read_column
from bids_cnn.cohort.covariates import read_covariates, require_found
from bids_cnn.cohort.diagnosis import explain_diagnosis, read_diagnosis
from bids_cnn.cohort.map_checks import require_uniform_smoothness
from bids_cnn.cohort.phenotype import Phenotype
from bids_cnn.cohort.relatives import codes_for_no_family, find_relatives
from bids_cnn.cohort.sites import explain_pseudonyms
from bids_cnn.errors import some_of
from bids_cnn.settings import Settings

log = logging.getLogger(__name__)


def _note_unlisted(cohort: Cohort, phenotype: Phenotype) -> None:
    listed = set(phenotype.people)
    unlisted = [person for person in dict.fromkeys(cohort.people) if person not in listed]
    if listed and unlisted:
        cohort.notes.append(f"The tables have no row for {some_of(unlisted)}.")


def _add_covariates(cohort: Cohort, phenotype: Phenotype, settings: Settings) -> None:
    found = read_covariates(phenotype, cohort.maps, settings.covariates)
    if cohort:
        require_found(found, phenotype, settings.covariates)
        cohort.notes += found.explain()
    cohort.covariates = found.table
    cohort.confounds = found.confounds
    cohort.covariates_named = bool(settings.covariates)
    cohort.sources = found.sources
    cohort.sites = found.sites
    if key := explain_pseudonyms(found.sites):
        log.info("%s", key)  # No note, since the notes are stored in study.json.


def _add_diagnosis(cohort: Cohort, phenotype: Phenotype, settings: Settings) -> None:
    diagnosis = cohort.diagnosis = read_diagnosis(phenotype, settings.diagnosis, cohort.people)
    if diagnosis.column:
        cohort.groups = diagnosis.groups(phenotype, cohort.names)
        cohort.notes += explain_column(phenotype, diagnosis.column, "diagnosis")
    if not diagnosis.doubt:
        left_out = [ScanName(label, "") for label in cohort.left_out]
        everyone = {name.participant: name for name in [*left_out, *cohort.names]}
        cohort.notes.append(explain_diagnosis(diagnosis, phenotype, list(everyone.values())))


def _family_ids(cohort: Cohort, phenotype: Phenotype) -> list[str | None]:
    column = cohort.family_column
    if column is None:
        return [None] * len(cohort)
    by_person = {person: cell for (person, _), cell in phenotype.cells(column).items()}
    none = codes_for_no_family(by_person.values())
    values = read_column(phenotype, column, "family", cohort.names)
    values[values.str.casefold().isin([code.casefold() for code in none])] = None
    note = f"Families are read from {column}"
    if none:
        note += f", where {' or '.join(sorted(none))} means that someone has no relative here"
    cohort.notes.append(f"{note}.")
    return list(values)


def _add_families(cohort: Cohort, phenotype: Phenotype, settings: Settings) -> None:
    if settings.family:
        cohort.family_column = phenotype.require(settings.family)
    else:
        cohort.family_column = phenotype.find("family", "--family")
    if not cohort:
        return
    fingerprints = [cohort.prints(kind) for kind in cohort.maps]
    cohort.families, copies = find_relatives(cohort.people, _family_ids(cohort, phenotype), fingerprints)
    if copies:
        listing = "; ".join(" and ".join(group) for group in copies)
        cohort.notes.append(f"These look like one person, and stay on one side of every split: {listing}.")


def describe_people(cohort: Cohort, phenotype: Phenotype, settings: Settings) -> None:
    """Fill in what the tables say of a cohort whose maps have been gathered.

    Args:
        cohort: It gains its covariates, diagnosis, groups and families, and notes on how they were read.
        phenotype: The tables.
        settings: For ``--covariates``, ``--diagnosis`` and ``--family``.
    """
    _note_unlisted(cohort, phenotype)
    _add_covariates(cohort, phenotype, settings)
    require_uniform_smoothness(cohort)  # Its limit depends on the sites.
    _add_diagnosis(cohort, phenotype, settings)
    _add_families(cohort, phenotype, settings)
