"""The job that updates one participant's directory: under a lock, and leaving no superseded file."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from bids_cnn.bids.names import CACHE
from bids_cnn.bids.origins import SINGLE_FILE, list_checksums, read_source_dataset
from bids_cnn.bids.records import Record, read_records
from bids_cnn.workflows.answers import Report
from bids_cnn.workflows.cleanup import remove_files, remove_scan_outputs
from bids_cnn.workflows.person import Person


def _is_renamed(root: Path, record: Record, successors: Sequence[Record], input_roots: Collection[Path]) -> bool:
    """Return whether the images of ``record`` have left their dataset under that name, and gone into ``successors``."""
    checksums = list_checksums(record)
    if not checksums or read_source_dataset(root, record) == SINGLE_FILE:
        return False
    if any((input_root / file).exists(follow_symlinks=False) for input_root in input_roots for file in record.sources):
        return False
    return checksums <= {checksum for successor in successors for checksum in list_checksums(successor)}


@dataclass(frozen=True)
class UpdateParticipant:
    """The job of running a ``Person`` while no other run does, and then removing the files that it has superseded."""

    person: Person
    previous_records: tuple[Record, ...]
    """The participant's records before the run."""
    input_roots: tuple[Path, ...]
    """The datasets of the run; none for a single file."""

    @property
    def seconds(self) -> float:
        return self.person.seconds

    @property
    def memory_mb(self) -> float:
        return self.person.memory_mb

    def _remove_superseded(self) -> None:
        root, participant = self.person.cache.root, self.person.participant
        records = {record.name: record for record in read_records(root, participant)}
        finished = [records[job.scan.name] for job in self.person.scans if records[job.scan.name].files]
        for previous in self.previous_records:
            record = records.get(previous.name)
            if record in finished:
                remove_files(root, participant, set(previous.files) - set(record.files))
            elif record and self.input_roots and _is_renamed(root, record, finished, self.input_roots):
                remove_scan_outputs(root, previous)

    def run(self) -> None:
        cache, participant = self.person.cache, self.person.participant
        with FileLock(cache.root / CACHE / f"{participant}.lock"):
            self.person.run()
            self._remove_superseded()
            Report(cache, participant).run()
