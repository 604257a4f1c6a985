"""What the participant level found for each scan.

A record is written after all of its scan's images, so a scan with a current record is complete.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from bids_cnn.bids.deidentify import pseudonymize_fields
from bids_cnn.bids.files import digest, read_json, write_json
from bids_cnn.bids.names import QUALITY_TABLE, ScanName, natural_order, record_pattern
from bids_cnn.bids.result_tables import read_results, write_table
from bids_cnn.errors import DataError
from bids_cnn.formats.scans import RECORD_FORMAT, StoredRecord, is_supported_record, migrate_record
from bids_cnn.spatial.coverage import QC

PREPROCESSING = 4
"""The version of the preprocessing. Raise it with any change to the maps that a sound scan gives."""
ACQUISITION = {
    "InstitutionName": "Site",
    "Manufacturer": "Manufacturer",
    "ManufacturersModelName": "Scanner",
    "MagneticFieldStrength": "Field strength (T)",
    "DeviceSerialNumber": "Serial number",
    "StationName": "Station",
    "Shells": "b-values (s/mm²)",
    "Directions": "Diffusion-weighted volumes",
    "VoxelSize": "Voxel size (mm)",
    "PhaseEncoding": "Phase encoding",
    "PhaseEncodingDirection": "Phase encoding",
}
"""What reports call the fields in which scans may differ. The last is that of other tools' sidecars."""


@dataclass(frozen=True)
class Record:
    name: ScanName
    quality: QC = field(default_factory=QC)
    producer: str = "bids-cnn"
    acquisition: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    """Relative to the output folder; none if the scan was not finished."""
    apmaps: tuple[dict[str, Any], ...] = ()
    """For each example APMap, its ``region``, ``intensity``, ``map`` and ``file``."""
    preprocessing: int = PREPROCESSING
    variant: str = ""
    """As in ``Provenance``."""
    sources: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The input files, by their path in their dataset, as ``describe_source`` saw them."""
    unread_suffixes: tuple[str, ...] = ()
    """The BIDS suffixes of the session's images that no workflow reads, such as ``FLAIR``."""

    @property
    def reason(self) -> str:
        return self.quality.reason

    def write(self, root: Path) -> Path:
        write_json(root / self.name.record, _encode_record(self))
        return root / self.name.record

    def has(self, file: Path) -> bool:
        return file.as_posix() in self.files


def _stamp(path: Path) -> list[int]:
    found = path.stat()
    return [found.st_size, found.st_mtime_ns, found.st_ctime_ns]


def describe_source(path: Path) -> dict[str, Any]:
    return {"stamp": _stamp(path), "checksum": digest(path)}


def is_unchanged(path: Path, described: Mapping[str, Any]) -> bool:
    """Whether a file holds what it held. It is read only if its size or times differ."""
    return _stamp(path) == described["stamp"] or digest(path) == described["checksum"]


def _encode_record(record: Record) -> StoredRecord:
    name, qc = record.name, record.quality
    return {
        "format": RECORD_FORMAT,
        "name": {"stem": name.stem, "datatype": name.datatype, "suffix": name.suffix},
        "quality": {
            "measures": qc.measures,
            "faults": list(qc.faults),
            "uncovered": list(qc.uncovered),
            "unscanned_regions": list(qc.unscanned_regions),
        },
        "producer": record.producer,
        "acquisition": record.acquisition,
        "notes": list(record.notes),
        "files": list(record.files),
        "apmaps": list(record.apmaps),
        "preprocessing": record.preprocessing,
        "variant": record.variant,
        "sources": record.sources,
        "unread_suffixes": list(record.unread_suffixes),
    }


def _decode_record(stored: StoredRecord) -> Record:
    name, qc = stored["name"], stored["quality"]
    return Record(
        name=ScanName(stem=name["stem"], datatype=name["datatype"], suffix=name["suffix"]),
        quality=QC(
            measures=dict(qc["measures"]),
            faults=tuple(qc["faults"]),
            uncovered=tuple(qc["uncovered"]),
            unscanned_regions=tuple(qc["unscanned_regions"]),
        ),
        producer=stored["producer"],
        acquisition=pseudonymize_fields(stored["acquisition"]),
        notes=tuple(stored["notes"]),
        files=tuple(stored["files"]),
        apmaps=tuple(stored["apmaps"]),
        preprocessing=stored["preprocessing"],
        variant=stored["variant"],
        sources=stored["sources"],
        unread_suffixes=tuple(stored["unread_suffixes"]),
    )


def read_record(path: Path) -> Record:
    """Read a record of any format. Site and scanner names that were stored in plain text become pseudonyms."""
    stored = read_json(path)
    if not is_supported_record(stored):
        raise DataError(f"{path} was not written by this or an earlier bids-cnn; upgrade, or use another folder")
    try:
        return _decode_record(migrate_record(stored))
    except (AttributeError, KeyError, TypeError):
        raise DataError(f"{path} is damaged; delete it and run the participant level again") from None


def read_records(root: Path, participant: str = "sub-*") -> list[Record]:
    paths = sorted(root.glob(record_pattern(participant)), key=lambda path: natural_order(path.name))
    return [read_record(path) for path in paths]


def update_quality_table(root: Path, judged: Iterable[Record] = ()) -> None:
    """Write a row for every record, and for every other tool's map that this run or an earlier one has ``judged``."""
    records = {record.name: record for record in [*read_records(root), *judged]}
    rows = [
        {
            "participant_id": record.name.participant,
            "session_id": record.name.session or None,
            "scan": str(record.name),
            "usable": not record.reason,
            "reason": record.reason or None,
            "recorded": (root / record.name.record).exists(),
            **record.quality.measures,
        }
        for record in records.values()
    ]
    if (root / QUALITY_TABLE).exists():
        with suppress(ValueError, KeyError):  # A table that was edited past reading is simply replaced.
            earlier = read_results(root / QUALITY_TABLE)
            kept = ~earlier["scan"].isin(map(str, records)) & ~earlier.get("recorded", pd.Series(False, earlier.index))
            rows += [{str(name): value for name, value in row.items()} for row in earlier[kept].to_dict("records")]
    if rows:
        write_table(root / QUALITY_TABLE, sorted(rows, key=lambda row: natural_order(str(row["scan"]))))
