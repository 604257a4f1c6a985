"""Removing the files that a scan's newer results supersede. Only files that a record listed are ever removed."""

from collections.abc import Iterable
from pathlib import Path

from bids_cnn.bids.layout import stem_of
from bids_cnn.bids.names import ScanName
from bids_cnn.bids.origins import may_supersede
from bids_cnn.bids.records import Record, read_record


def remove_files(root: Path, participant: str, files: Iterable[str | Path]) -> None:
    """Remove ``files``, which are relative to ``root``, each with its sidecar and its table of labels."""
    for file in map(Path, files):
        if file.parts[0] != participant or ".." in file.parts:  # A record may have been edited.
            continue
        for name in (file.name, f"{stem_of(file)}.json", f"{stem_of(file)}.tsv"):
            (root / file).with_name(name).unlink(missing_ok=True)


def remove_scan_outputs(root: Path, record: Record) -> None:
    """Remove a superseded scan from the output directory ``root``. Its record goes last, so that a rerun resumes."""
    name = record.name
    verdict_files = (name.verdict, name.stats("centiles"), name.stats("curves"))
    remove_files(root, name.participant, [*record.files, *(apmap["file"] for apmap in record.apmaps), *verdict_files])
    (root / name.origin).unlink(missing_ok=True)
    (root / name.record).unlink(missing_ok=True)


def retire_scan(root: Path, record: Record, successor: ScanName) -> None:
    """Remove a scan whose series are now part of ``successor``, unless they are another input's with the same names."""
    if may_supersede(root, read_record(root / successor.record), record):
        remove_scan_outputs(root, record)
