"""A folder of results: its description and its tables."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from bids_cnn.bids.files import read_json, write_json
from bids_cnn.bids.result_tables import read_results
from bids_cnn.errors import DataError
from bids_cnn.formats.result_migrations import is_supported_result, migrate_metadata
from bids_cnn.formats.results import RESULT_FORMAT


def read_about(folder: Path) -> dict[str, Any]:
    """What a folder's ``study.json`` says, as it is stored."""
    about = read_json(folder / "study.json")
    if not is_supported_result(about):
        raise DataError(f"{folder} was not written by this or an earlier bids-cnn; upgrade to read it")
    return about


def read_metadata(directory: Path, study: str) -> dict[str, Any]:
    """Read the ``study.json`` in a result ``directory`` of ``study``, as ``migrate_metadata`` returns it."""
    return migrate_metadata(read_about(directory), study)


def table(folder: Path, name: str) -> pd.DataFrame:
    """One of the study's tables; empty if its experiment was not run."""
    path = folder / f"{name}.tsv"
    if not path.exists():
        return pd.DataFrame()
    return read_results(path)


def rows(frame: pd.DataFrame) -> list[dict[Any, Any]]:
    """A table as a template takes it."""
    return frame.to_dict("records")


def write_about(folder: Path, about: Mapping[str, object]) -> None:
    """Add to what a folder's ``study.json`` says."""
    known = {"format": RESULT_FORMAT}
    if (folder / "study.json").exists():
        known = read_about(folder)
    write_json(folder / "study.json", {**known, **about})
