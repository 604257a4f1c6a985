"""The participant level's units of work: a scan, what the studies add to it, and all that one person needs."""

import dataclasses
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nipype import Workflow

from bids_cnn.bids.layout import Scan
from bids_cnn.bids.names import ScanName
from bids_cnn.bids.records import Record, read_record, read_records
from bids_cnn.bids.unread_images import find_unread_suffixes
from bids_cnn.engine.cache import Cache, Cached
from bids_cnn.engine.nodes import run_graph
from bids_cnn.errors import DataError, InterruptedWorkError
from bids_cnn.patient.demographics import Demographics
from bids_cnn.spatial.coverage import QC
from bids_cnn.studies.base import ScanHook
from bids_cnn.workflows.answers import Judge, Report
from bids_cnn.workflows.cleanup import retire_scan
from bids_cnn.workflows.scans import anatomy_workflow, diffusion_workflow

_SEGMENTATION_MB = 950
"""The whole-brain network has a grid of its own, so it needs as much for a coarse scan as for a fine one."""


@dataclass(frozen=True)
class ProcessScan(Cached):
    """The job of taking one scan through its workflow."""

    scan: Scan
    b0_threshold: float = 0
    values: int = field(default=0, compare=False)
    """Voxels times volumes."""
    scratch: Path | None = field(default=None, compare=False)

    @property
    def code(self) -> str:
        return "bids_cnn.workflows.scans"

    @property
    def subject(self) -> str:
        return str(self.scan.name)

    @property
    def seconds(self) -> float:
        if self.scan.name.datatype == "dwi":
            return 3 + self.values / 1e7
        return 6 + self.values / 1e7

    @property
    def memory_mb(self) -> float:
        if self.scan.name.datatype == "dwi":
            return 500 + self.values * 12 / 2**20
        return max(_SEGMENTATION_MB, 500 + self.values * 50 / 2**20)

    def workflow(self) -> Workflow:
        """The scan's nipype graph."""
        if self.scan.name.datatype == "dwi":
            return diffusion_workflow(self.scan, self.cache.root, self.b0_threshold)
        return anatomy_workflow(self.scan, self.cache.root)

    def files(self) -> list[Path]:
        """The finished scan's record, and all that it lists."""
        record = self.cache.root / self.scan.name.record
        return [record, *(self.cache.root / file for file in read_record(record).files)]

    def make(self) -> list[Path]:
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            for error in run_graph(self.workflow(), Path(folder)).values():
                raise error
        return self.files()


@dataclass(frozen=True)
class AfterScan(Cached):
    """What a study adds to a finished scan."""

    name: ScanName
    scan_key: str
    hook: ScanHook

    @property
    def code(self) -> str:
        return type(self.hook).__module__

    @property
    def subject(self) -> str:
        return f"{self.name} {self.code}"

    def make(self) -> list[Path]:
        return self.hook(read_record(self.cache.root / self.name.record), self.cache.root)


def describe_failure(error: Exception) -> str:
    """Say why a scan failed. An ``error`` that is not the scan's own, and would stop the others too, is raised."""
    if isinstance(error, OSError | MemoryError | InterruptedWorkError):
        raise error
    if isinstance(error, DataError):
        return str(error)
    return f"could not be processed ({error})"


def _series_names(files: Iterable[Path]) -> set[ScanName]:
    return {ScanName.of(path, "dwi") for path in files if "_dwi.nii" in path.name}


@dataclass(frozen=True)
class Person:
    """The job of bringing one person's scans and report up to date."""

    cache: Cache
    participant: str
    scans: tuple[ProcessScan, ...]
    hooks: tuple[ScanHook, ...]
    stop_on_first_crash: bool
    demographics: Mapping[ScanName, Demographics] = field(default_factory=dict)
    """At each scan, where they are known."""

    @property
    def seconds(self) -> float:
        """A rough estimate for one core, of what is still to do."""
        waiting = [job for job in self.scans if not job.scan.fault and not job.is_done()]
        return 0.3 + sum(job.seconds for job in waiting)

    @property
    def memory_mb(self) -> float:
        """A rough estimate of the worker's peak."""
        return max(job.memory_mb for job in self.scans)

    def _with_hooks(self, job: ProcessScan) -> list[Cached]:
        """A scan's job, and then those that the studies add to it."""
        name = job.scan.name
        hooks = [hook for hook in self.hooks if hook.datatype == name.datatype]
        return [job, *(AfterScan(self.cache, name, job.key, hook) for hook in hooks)]

    def _record_unread_images(self, scan: Scan) -> None:
        """Store which images of the session are not read. A new one changes the verdict, and not the scan's maps."""
        record = read_record(self.cache.root / scan.name.record)
        suffixes = find_unread_suffixes(scan)
        if suffixes != record.unread_suffixes:
            dataclasses.replace(record, unread_suffixes=suffixes).write(self.cache.root)

    def _judge(self, job: ProcessScan) -> Judge:
        record = read_record(self.cache.root / job.scan.name.record)
        return Judge(self.cache, record, self.demographics.get(record.name, Demographics()))

    def is_done(self) -> bool:
        """Whether all is up to date. A scan with a fault is never done, so that it is reported each time."""
        if any(job.scan.fault for job in self.scans):
            return False
        for job in self.scans:
            if not all(step.is_done() for step in self._with_hooks(job)):
                return False
            judge = self._judge(job)
            if judge.record.unread_suffixes != find_unread_suffixes(job.scan) or not judge.is_done():
                return False
        return Report(self.cache, self.participant).is_done()

    def _retire_others(self, scan: Scan) -> None:
        """Remove the results of series that are or were merged into this scan, so that none counts twice."""
        current = {job.scan.name for job in self.scans}
        series = _series_names(scan.sources())
        for record in read_records(self.cache.root, self.participant):
            theirs = _series_names(Path(file) for file in record.sources) | {record.name}
            if record.name not in current and record.name.session == scan.name.session and theirs & series:
                retire_scan(self.cache.root, record, scan.name)

    def _process(self, job: ProcessScan) -> None:
        if job.scan.fault:
            raise DataError(job.scan.fault)
        for step in self._with_hooks(job):
            step.run()
        self._retire_others(job.scan)

    def run(self) -> None:
        """Process and judge the scans, and write the report. A scan that fails gets a record with the reason."""
        for job in self.scans:
            try:
                self._process(job)
            except Exception as error:  # Whatever one scan does, the others go on.
                if self.stop_on_first_crash:
                    raise
                reason = describe_failure(error)
                self.cache.forget(job.subject)
                Record(job.scan.name, QC(faults=(reason,))).write(self.cache.root)
            self._record_unread_images(job.scan)
            self._judge(job).run()
        Report(self.cache, self.participant).run()
