"""At the group level, refining each T1w scan's verdict with the controls from its scanner."""

import dataclasses
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from bids_cnn.bids.inventory import take_inventory
from bids_cnn.bids.maps import Map
from bids_cnn.bids.names import ScanName, visit_order
from bids_cnn.bids.records import Record
from bids_cnn.bids.selection import Selection
from bids_cnn.bids.tables import read_participants
from bids_cnn.cohort.covariates import read_covariates
from bids_cnn.cohort.diagnosis import read_diagnosis
from bids_cnn.cohort.phenotype import Phenotype
from bids_cnn.cohort.pooling import read_phenotype
from bids_cnn.cohort.rekeying import unify_pseudonyms
from bids_cnn.engine.execution import Engine
from bids_cnn.errors import DataError, some_of
from bids_cnn.patient.demographics import Demographics
from bids_cnn.patient.local import LocalControls, Refinement
from bids_cnn.patient.people import read_people
from bids_cnn.patient.reference import shipped_reference
from bids_cnn.patient.verdict import Verdict, read_verdict
from bids_cnn.patient.volumes import has_volumes, read_volumes
from bids_cnn.settings import Settings
from bids_cnn.stats.conformal import LEAST_LOCAL_CONTROLS
from bids_cnn.workflows.answers import Judge, Report

log = logging.getLogger(__name__)


def _filled(person: Demographics, earlier: Verdict) -> Demographics:
    """What the tables do not give stays as it was. It may have come from the command line, or from another table."""
    if np.isnan(person.age) and earlier.age is not None:
        person = dataclasses.replace(person, age=earlier.age)
    return dataclasses.replace(person, sex=person.sex or earlier.sex)


def _can_be_judged(output: Path, record: Record) -> bool:
    """Users copy just the maps to where the group level runs, so a record's tables need not be there."""
    tables = [output / record.name.stats(title) for title in ("regions", "unusual")]
    return has_volumes(record) and all(table.exists() for table in tables)


def _named_controls(settings: Settings, phenotype: Phenotype, names: Sequence[ScanName]) -> set[ScanName]:
    """Only a diagnosis column makes a control here. A folder of patients has none, and they must not set the norm."""
    diagnosis = read_diagnosis(phenotype, settings.diagnosis)
    diagnosis.require_clear()
    if diagnosis.column is None:
        return set()
    excluded = Selection(settings).excluded
    controls = set()
    for name, group in zip(names, diagnosis.groups(phenotype, names), strict=True):
        if diagnosis.is_control(group) and name.participant not in excluded:
            controls.add(name)
    return controls


def _by_scanner(phenotype: Phenotype, maps: Sequence[Map], verdicts: Mapping[ScanName, Verdict]) -> list[list[Record]]:
    """The scans in groups that share a site, a scanner, a voxel size, and whether they were stripped."""
    scanners = read_covariates(phenotype, {"gm": maps}, ()).sites["scanner"].fillna("")
    groups = defaultdict(list)
    for one, scanner in zip(maps, scanners, strict=True):
        assert one.record is not None
        groups[scanner, one.acquisition["VoxelSize"], verdicts[one.name].head_size_estimated].append(one.record)
    return list(groups.values())


def _local_controls(
    settings: Settings, controls: Sequence[Record], people: Mapping[ScanName, Demographics]
) -> LocalControls:
    """Those of one scanner's ``controls`` that can serve, each person at their first visit."""
    reference = shipped_reference()
    chosen = {}
    with_lesion = []
    for record in sorted(controls, key=lambda record: visit_order(record.name.session)):
        person = people[record.name]
        if record.quality.measures["unusual_tissue_ml"]:
            with_lesion.append(str(record.name))
        elif reference.covers(person.age) and not record.reason and record.name.participant not in chosen:
            chosen[record.name.participant] = (read_volumes(settings.output_dir, record), person)
    if with_lesion:
        log.info("These controls have unusual tissue, so they do not refine the centiles: %s.", some_of(with_lesion))
    return LocalControls(reference, chosen)


def _refinements(
    settings: Settings,
    maps: Sequence[Map],
    verdicts: Mapping[ScanName, Verdict],
    people: Mapping[ScanName, Demographics],
) -> dict[ScanName, Refinement | None]:
    phenotype = read_phenotype(settings)
    controls = _named_controls(settings, phenotype, list(verdicts))
    if len(controls) < LEAST_LOCAL_CONTROLS:
        return {}
    refinements = {}
    for records in _by_scanner(phenotype, unify_pseudonyms(maps, settings.bids_dir), verdicts):
        local = _local_controls(settings, [record for record in records if record.name in controls], people)
        for record in records:
            refinements[record.name] = local.refinement_for(record.name.participant)
    return refinements


def refine_verdicts(settings: Settings, running: Engine) -> None:
    """Bring the verdicts on the output folder's T1w scans, and their pages, up to date with the tables.

    Args:
        settings: Those of the group level. All scans count, and not only the selected.
        running: Its engine.
    """
    output = settings.output_dir
    everyone = dataclasses.replace(settings, participant_label=(), session_label=())
    listed = [row.participant for row in read_participants(settings.bids_dir).rows]
    maps = []
    verdicts = {}
    for one in take_inventory(everyone, "gm", listed).maps:
        if one.root == output and one.record and _can_be_judged(output, one.record):
            verdict = read_verdict(output, one.name)
            if verdict:
                maps.append(one)
                verdicts[one.name] = verdict
    if not maps:
        return

    people = read_people(everyone, list(verdicts))
    people = {name: _filled(people[name], verdict) for name, verdict in verdicts.items()}
    try:
        refinements = _refinements(everyone, maps, verdicts, people)
    except DataError as error:
        log.info("No local controls refine the centiles. %s.", error)
        refinements = {}

    changed = set()
    for one in maps:
        assert one.record is not None
        plain = Judge(running.cache, one.record, people[one.name])
        local = refinements.get(one.name)
        if verdicts[one.name].local_controls and not local:
            running.cache.forget(plain.subject)
        for job in (plain, dataclasses.replace(plain, local=local)):
            if not job.is_done():
                job.run()
                changed.add(one.name.participant)
    if changed:
        log.info("Writing the pages of %d people, whose centiles have changed.", len(changed))
        running.run([Report(running.cache, participant) for participant in sorted(changed)])
