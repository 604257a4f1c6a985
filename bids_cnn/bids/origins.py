"""Which input each processed scan came from, so that a run withdraws only the results of its own dataset."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import cast

from bids_cnn.bids.files import digest, read_json, write_json
from bids_cnn.bids.layout import describe
from bids_cnn.bids.names import ScanName
from bids_cnn.bids.records import Record, is_unchanged, read_records
from bids_cnn.errors import DataError
from bids_cnn.formats.scans import StoredOrigin
from bids_cnn.spatial.coverage import QC

SINGLE_FILE = "file"
"""The ``dataset`` of a scan that was given as one file."""
DIGEST_ID_LENGTH = 10
"""A file without a label gets this many digits of its checksum as its participant label."""


@dataclass(frozen=True)
class Origin:
    """What runs with other inputs must know about a scan's results."""

    dataset: str | None = None
    """From ``identify_dataset``, or ``SINGLE_FILE``. It is None for the results of 0.4.0 and earlier."""
    withdrawn: str = ""
    """Why the results no longer describe their dataset; empty if they do."""
    checksum: str = ""
    """Of the file for which ``age`` and ``sex`` were given."""
    age: float | None = None
    """The last ``--age``, capped."""
    sex: str | None = None
    """The last ``--sex``."""

    @classmethod
    def from_stored(cls, stored: StoredOrigin) -> "Origin":
        return cls(
            dataset=stored["dataset"],
            withdrawn=stored["withdrawn"],
            checksum=stored["checksum"],
            age=stored["age"],
            sex=stored["sex"],
        )

    def to_stored(self) -> StoredOrigin:
        return {
            "dataset": self.dataset,
            "withdrawn": self.withdrawn,
            "checksum": self.checksum,
            "age": self.age,
            "sex": self.sex,
        }


def identify_dataset(root: Path) -> str:
    """Return an id for the dataset at ``root``. Its name counts too, since containers mount all at one path."""
    return f"{digest(describe(root).get('Name'))[:8]}-{digest(str(root))[:8]}"


def _have_same_name(first_id: str, second_id: str) -> bool:
    return first_id.partition("-")[0] == second_id.partition("-")[0]


def list_checksums(record: Record) -> set[str]:
    """Return the checksums of the images that a scan was made from."""
    return {source["checksum"] for file, source in record.sources.items() if ".nii" in file}


def read_origin(root: Path, name: ScanName) -> Origin:
    """Read the origin of the scan ``name`` in the output directory ``root``; the default one if none is stored."""
    path = root / name.origin
    if not path.exists():
        return Origin()
    values = read_json(path)
    if values.keys() != StoredOrigin.__required_keys__:
        raise DataError(f"{path} is damaged, or was written by a later bids-cnn; delete it")
    return Origin.from_stored(cast("StoredOrigin", values))


def update_origin(root: Path, name: ScanName, **changes: object) -> None:
    """Store ``changes`` to the fields of a scan's origin. An unchanged file keeps its modification time."""
    stored = read_origin(root, name)
    updated = dataclasses.replace(stored, **changes)  # type: ignore[arg-type]
    if updated != stored:
        write_json(root / name.origin, updated.to_stored())


def read_source_dataset(root: Path, record: Record) -> str | None:
    """Return ``Origin.dataset`` for a scan. An earlier version's single file is recognised by its participant label."""
    dataset = read_origin(root, record.name).dataset
    generated_ids = {f"sub-{checksum[:DIGEST_ID_LENGTH]}" for checksum in list_checksums(record)}
    if dataset is None and record.name.participant in generated_ids:
        return SINGLE_FILE
    return dataset


def may_supersede(root: Path, successor: Record, record: Record) -> bool:
    """Return whether ``successor`` may replace ``record``: it has the same input, or was made from all its images."""
    dataset = read_source_dataset(root, record)
    if dataset is None or list_checksums(record) <= list_checksums(successor):
        return True
    return dataset != SINGLE_FILE and _have_same_name(dataset, read_source_dataset(root, successor) or dataset)


class DatasetMembership:
    """Decides which scans in an output directory came from one dataset, which may have been moved or renamed since.

    Args:
        output_dir: It has the records.
        bids_dir: The dataset.
    """

    def __init__(self, output_dir: Path, bids_dir: Path) -> None:
        self._output_dir = output_dir
        self._bids_dir = bids_dir
        self._dataset = identify_dataset(bids_dir)

    def _list_images(self, record: Record) -> list[str]:
        """List those of a scan's source images whose paths exist in the dataset."""
        return [file for file in record.sources if ".nii" in file and (self._bids_dir / file).is_file()]

    @cached_property
    def _earlier_ids(self) -> set[str | None]:
        """The ids under which any image that the dataset holds was processed."""
        ids = set()
        for record in read_records(self._output_dir):
            dataset = read_origin(self._output_dir, record.name).dataset
            images = [] if dataset in ids else self._list_images(record)
            if any(is_unchanged(self._bids_dir / file, record.sources[file]) for file in images):
                ids.add(dataset)
        return ids

    def includes(self, record: Record) -> bool:
        """Return whether a scan came from this dataset. That is assumed for the results of 0.4.0 and earlier."""
        dataset = read_source_dataset(self._output_dir, record)
        if dataset == SINGLE_FILE:
            return False
        if dataset is None or dataset == self._dataset:
            return True
        has_path_here = _have_same_name(dataset, self._dataset) and bool(self._list_images(record))
        return has_path_here or dataset in self._earlier_ids

    def adopt(self, names: Iterable[ScanName]) -> None:
        """Note that the scans ``names`` come from this dataset, as do all that were processed under its earlier ids."""
        root = self._output_dir
        datasets = {name: read_origin(root, name).dataset for name in names}
        if set(datasets.values()) - {None, SINGLE_FILE, self._dataset}:
            earlier_ids = self._earlier_ids - {None, SINGLE_FILE}
            for record in read_records(root):
                if read_origin(root, record.name).dataset in earlier_ids:
                    update_origin(root, record.name, dataset=self._dataset)
        for name in datasets:
            update_origin(root, name, dataset=self._dataset, withdrawn="")


def mark_withdrawn(root: Path, records: Iterable[Record]) -> list[Record]:
    """Return those of ``records`` that are withdrawn, each with the reason as a QC failure."""
    withdrawn = []
    for record in records:
        if reason := read_origin(root, record.name).withdrawn:
            withdrawn.append(dataclasses.replace(record, quality=record.quality | QC(faults=(reason,))))
    return withdrawn
