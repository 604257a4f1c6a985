"""The participant level: every scan through its workflow, and a report for each person."""

import dataclasses
import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path

from nipype import Node, Workflow

from bids_cnn.bids.files import digest
from bids_cnn.bids.layout import Scan
from bids_cnn.bids.names import ScanName, participant_report
from bids_cnn.bids.origins import DatasetMembership, list_checksums, read_origin
from bids_cnn.bids.output import lock_overview, write_settings
from bids_cnn.bids.records import Record, read_record, read_records
from bids_cnn.bids.selection import Selection
from bids_cnn.cohort.demographics import read_sidecar_demographics
from bids_cnn.engine.cache import Cache
from bids_cnn.engine.execution import Engine, engine
from bids_cnn.engine.resources import time_needed, worker_count
from bids_cnn.errors import DataError, NoInputError, UsageError, some_of
from bids_cnn.patient.demographics import Demographics
from bids_cnn.patient.people import read_people
from bids_cnn.patient.verdict import UNUSUAL, read_verdict
from bids_cnn.preprocessing.dwi.steps import NOT_CORRECTED
from bids_cnn.preprocessing.report import write_participant_report
from bids_cnn.settings import Settings
from bids_cnn.studies import studies_of
from bids_cnn.studies.base import ScanHook
from bids_cnn.workflows.index import write_index
from bids_cnn.workflows.overview import write_overview
from bids_cnn.workflows.participant_job import UpdateParticipant
from bids_cnn.workflows.person import Person, ProcessScan, describe_failure
from bids_cnn.workflows.reruns import data_files, unless_done
from bids_cnn.workflows.triage import select_scans, triage
from bids_cnn.workflows.verdicts import summarize_not_examined

log = logging.getLogger(__name__)


def run_participant_level(settings: Settings) -> None:
    """Process the selected scans, and write their reports.

    Args:
        settings: The run's settings.

    Raises:
        DataError: At the end, if any scan could not be processed.
    """
    if settings.reports_only:
        _write_reports(settings)
    else:
        unless_done(_process_selected, settings, (), lambda: data_files([settings.output_dir], settings))


def _write_reports(settings: Settings) -> None:
    output = settings.output_dir
    selection = Selection(settings)
    participants = {record.name.participant for record in read_records(output) if selection.admits(record.name)}
    if not participants:
        raise NoInputError(f"{output} has no processed scan to report on; run without --reports-only")
    for participant in participants:
        write_participant_report(output, participant)
    with lock_overview(output):
        write_index(output)


def _by_person(
    jobs: list[ProcessScan], hooks: Sequence[ScanHook], known: Mapping[ScanName, Demographics], settings: Settings
) -> list[Person]:
    cache = Cache(settings.output_dir)
    people = []
    for participant, own in groupby(jobs, key=lambda job: job.scan.name.participant):
        scans = tuple(own)
        demographics = {job.scan.name: known[job.scan.name] for job in scans}
        people.append(Person(cache, participant, scans, tuple(hooks), settings.stop_on_first_crash, demographics))
    return people


def _describe_work(jobs: list[ProcessScan], waiting: list[Person], seconds: float, settings: Settings) -> str:
    """A sentence on what was found, and how long it will take."""
    if not jobs:
        return "No scan needs processing."
    counts = Counter(job.scan.name.suffix for job in jobs if not job.scan.fault)
    scans = " and ".join(f"{count} {suffix}" for suffix, count in counts.items()) or "No usable"
    participants = {job.scan.name.participant for job in jobs}
    found = f"{scans} scan(s) of {len(participants)} participant(s)"
    able = [person for person in waiting if not all(job.scan.fault for job in person.scans)]
    if not able:
        return f"{found}; none to process."
    workers = worker_count(settings, max(person.memory_mb for person in waiting))
    return f"{found}; {len(able)} to process, in about {time_needed(seconds, min(workers, len(waiting)))}."


def _process_selected(settings: Settings) -> None:
    scans = select_scans(settings)
    datatypes = {scan.name.datatype for scan in scans}
    hooks = [hook for study in studies_of(settings) for hook in study.scan_hooks(settings, datatypes)]
    process_scans(scans, settings, hooks)


def _compute_checksums(scan: Scan) -> set[str]:
    return {digest(path) for path in scan.sources() if path.is_file()}


def _require_free_names(jobs: Sequence[ProcessScan], settings: Settings) -> None:
    """Refuse to replace the results of a single file, or of another dataset, with those of a different image."""
    output = settings.output_dir
    membership = DatasetMembership(output, settings.bids_dir)
    clashes = []
    for job in jobs:
        if not (output / job.scan.name.record).exists():
            continue
        record = read_record(output / job.scan.name.record)
        checksums = list_checksums(record)
        if checksums and not membership.includes(record) and not checksums & _compute_checksums(job.scan):
            clashes.append(str(record.name))
    if clashes:
        raise UsageError(
            f"{output} has the results of other images, from single files or another dataset, as {some_of(clashes)}; "
            "use another OUTPUT_DIR, or delete those participants' directories from this one"
        )


def _complete_demographics(listed: Demographics, scan: Scan, output: Path) -> Demographics:
    """Fill a missing age or sex from an earlier ``--age`` or ``--sex`` for the same image, or else from the sidecar."""
    fallbacks = [read_sidecar_demographics(scan.metadata)]
    origin = read_origin(output, scan.name)
    if origin.checksum and origin.checksum in _compute_checksums(scan):
        fallbacks.insert(0, (origin.age, origin.sex))
    for age, sex in fallbacks:
        if math.isnan(listed.age) and age is not None:
            listed = dataclasses.replace(listed, age=age)
        listed = dataclasses.replace(listed, sex=listed.sex or sex)
    return listed


def process_scans(scans: list[Scan], settings: Settings, hooks: Sequence[ScanHook] = ()) -> None:
    """Bring some scans' results, verdicts and pages up to date, and then the overview.

    Args:
        scans: Each person's together.
        settings: The run's settings. For a single file, ``bids_dir`` is the output directory.
        hooks: What the studies add to a scan.

    Raises:
        DataError: At the end, if any scan could not be processed.
    """
    jobs = triage(scans, settings)
    output = settings.output_dir
    known = read_people(settings, [job.scan.name for job in jobs])
    input_roots: tuple[Path, ...] = ()
    if settings.bids_dir != output:
        input_roots = (settings.bids_dir, *settings.derivatives)
        _require_free_names(jobs, settings)
    known = {job.scan.name: _complete_demographics(known[job.scan.name], job.scan, output) for job in jobs}
    waiting = [person for person in _by_person(jobs, hooks, known, settings) if not person.is_done()]
    seconds = sum(person.seconds for person in waiting)
    log.info("%s", _describe_work(jobs, waiting, seconds, settings))
    if settings.dry_run:
        _raise_for([job.scan.name for job in jobs if job.scan.fault])
        return
    write_settings(output / "logs/participant.toml", settings)
    if input_roots:
        DatasetMembership(output, settings.bids_dir).adopt(job.scan.name for job in jobs)
    previous_records = {person.participant: tuple(read_records(output, person.participant)) for person in waiting}
    with engine(settings) as running:
        running.expect("Scans", seconds)
        left = [dataclasses.replace(job, scratch=running.scratch) for person in waiting for job in person.scans]
        if running.queue:
            left = _submit(left, running)
        people = _by_person(left, hooks, known, settings)
        running.run([UpdateParticipant(one, previous_records[one.participant], input_roots) for one in people])
    _conclude(jobs, settings)


def _submit(jobs: list[ProcessScan], running: Engine) -> list[ProcessScan]:
    """Give a cluster's queue all scans as one graph. Returns the jobs, done or with their fault."""
    assert running.queue is not None
    waiting = [job for job in jobs if not job.scan.fault and not job.is_done()]
    if not waiting:
        return jobs
    graphs = {job.subject: job.workflow() for job in waiting}
    whole = Workflow("scans")
    whole.add_nodes(list(graphs.values()))
    seconds_per_node = {}
    for job in waiting:
        running.cache.forget(job.subject)
        graph = graphs[job.subject]
        seconds_per_node[graph.name] = job.seconds / len(graph.list_node_names())

    def show_progress(node: Node) -> None:
        graph_name = node.fullname.split(".")[-2]
        running.advance(seconds_per_node[graph_name])

    errors = running.queue.run_graph(whole, running.scratch, show_progress)
    failed = {}
    for job in waiting:
        graph_name = graphs[job.subject].name
        if graph_name in errors:
            scan = dataclasses.replace(job.scan, fault=describe_failure(errors[graph_name]))
            failed[job.subject] = dataclasses.replace(job, scan=scan)
        elif any(running.scratch.glob(f"scans/{graph_name}/record/result_*")):
            running.cache.record(job.subject, job.key, job.files())
    return [failed.get(job.subject, job) for job in jobs]


def _conclude(jobs: list[ProcessScan], settings: Settings) -> None:
    """Write the overview, and say what became of the scans."""
    output = settings.output_dir
    records = [read_record(output / job.scan.name.record) for job in jobs]
    if not settings.shard:  # Each task of an array would read every other's records.
        write_overview(settings)
    for job, record in zip(jobs, records, strict=True):
        if record.reason and not job.scan.fault:
            level = logging.ERROR
            if record.files:  # It was processed, so this is a finding.
                level = logging.WARNING
            log.log(level, "%s is not usable: %s.", record.name, record.reason)
        for note in record.notes:
            if note.startswith(NOT_CORRECTED):
                log.warning("%s: %s", record.name, note)
    if records:
        usable = sum(not record.reason for record in records)
        log.info("%d of %d scans are usable. Reports: %s", usable, len(records), output / "index.html")
    _announce_verdicts(output, records)
    _raise_for([record.name for record in records if not record.files])


def _announce_verdicts(output: Path, records: Sequence[Record]) -> None:
    """Give the answer for one person's scans, and for a cohort name those that are unusual."""
    participants = {record.name.participant for record in records}
    unusual = []
    judged = {}
    for record in records:
        verdict = read_verdict(output, record.name)
        if verdict is None or not record.files:
            continue
        if len(participants) == 1:
            page = output / participant_report(record.name.participant)
            answer = " ".join((verdict.answer, *verdict.not_examined))
            log.info("%s: %s. %s See %s", record.name, verdict.verdict, answer, page)
            continue
        if verdict.verdict == UNUSUAL:
            unusual.append(str(record.name))
        if not record.quality.faults:
            judged[record.name] = verdict
    if unusual:
        log.info("%d scan(s) look unusual: %s.", len(unusual), some_of(unusual))
    for line in summarize_not_examined(judged):
        log.info("%s", line)


def _raise_for(failed: Sequence[ScanName]) -> None:
    if failed:
        raise DataError(f"{len(failed)} scan(s) could not be processed: {', '.join(map(str, failed))}")
