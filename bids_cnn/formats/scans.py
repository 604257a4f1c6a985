"""What the participant level stores for each scan: its record, its origin and its verdict."""

from collections.abc import Mapping
from typing import Any, TypedDict, cast

RECORD_FORMAT = 3

_MIN_COVERAGE_BEFORE_FORMAT_3 = 0.95
"""Formats 1 and 2 have only ``coverage_brain``, which is a little under 1 in any skull-stripped scan."""
_NOT_RECORDED = "An earlier version wrote this verdict, and did not record what was not examined."


class StoredScanName(TypedDict):
    stem: str
    datatype: str
    suffix: str


class StoredQC(TypedDict):
    measures: dict[str, float]
    faults: list[str]
    uncovered: list[str]
    unscanned_regions: list[str]


class StoredRecord(TypedDict):
    """The JSON file at ``ScanName.record``."""

    format: int
    name: StoredScanName
    quality: StoredQC
    producer: str
    acquisition: dict[str, str]
    notes: list[str]
    files: list[str]
    apmaps: list[dict[str, Any]]
    """Each has ``region``, ``intensity``, ``map`` and ``file``."""
    preprocessing: int
    variant: str
    sources: dict[str, dict[str, Any]]
    """Each has ``stamp`` and ``checksum``. Empty for format 1, which stored no checksums."""
    unread_suffixes: list[str]


class StoredOrigin(TypedDict):
    """The JSON file at ``ScanName.origin``. Versions up to 0.4.0 wrote none."""

    dataset: str | None
    withdrawn: str
    checksum: str
    age: float | None
    sex: str | None


class StoredFinding(TypedDict):
    kind: str
    text: str
    region: str | None
    volume_ml: float | None
    expected_ml: float | None
    percent: float | None


class StoredVerdict(TypedDict):
    """The JSON file at ``ScanName.verdict``. Formats 1 and 2 have none."""

    verdict: str
    answer: str
    findings: list[StoredFinding]
    limits: list[str]
    unusual_tissue_ml: float | None
    p_volumes: float | None
    age: float | None
    sex: str | None
    head_size_ml: float | None
    head_size_estimated: bool | None
    local_controls: int
    compared_with: str
    side: str | None
    lesion_count: int | None
    not_examined: list[str]


def is_supported_record(stored: Mapping[str, Any]) -> bool:
    """Return whether ``stored`` has a format that ``migrate_record`` accepts."""
    return stored.get("format") in range(1, RECORD_FORMAT + 1)


def migrate_record(stored: Mapping[str, Any]) -> StoredRecord:
    """Return a record of any format with every key of the current one.

    Raises:
        KeyError: If ``name`` or ``quality`` is missing.
        TypeError: If either is not a JSON object.
    """
    datatype = stored["name"]["datatype"]
    name = {"suffix": "T1w" if datatype == "anat" else datatype} | stored["name"]
    quality = {"unscanned_regions": []} | stored["quality"]
    defaults = {"preprocessing": 1, "variant": "", "sources": {}, "unread_suffixes": []}
    return cast("StoredRecord", {**defaults, **stored, "format": RECORD_FORMAT, "name": name, "quality": quality})


def derive_unscanned_fraction(measures: Mapping[str, float]) -> float:
    """Return the fraction of the brain without data, from the QC ``measures`` of a record of any format.

    ``migrate_record`` does not add it to the measures, because ``quality.tsv`` would then show it as measured.
    """
    if "unscanned_fraction" in measures:
        return measures["unscanned_fraction"]
    coverage = measures.get("coverage_brain", 1.0)
    return 1 - coverage if coverage < _MIN_COVERAGE_BEFORE_FORMAT_3 else 0.0


def migrate_verdict(stored: Mapping[str, Any]) -> StoredVerdict:
    """Return a verdict of any version with every key of the current one."""
    return cast("StoredVerdict", {"side": None, "lesion_count": None, "not_examined": [_NOT_RECORDED], **stored})
