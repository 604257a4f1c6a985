"""One answer for one scan, from its lesions and its volumes, with 5% false alarms in all."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bids_cnn.bids.deidentify import cap_age
from bids_cnn.bids.files import read_json, write_json
from bids_cnn.bids.names import ScanName
from bids_cnn.formats.scans import StoredFinding, StoredVerdict, migrate_verdict
from bids_cnn.stats.conformal import is_flagged, p_values

UNUSUAL = "unusual"
NOT_UNUSUAL = "not unusual"
NO_VERDICT = "no verdict"
LESION_FALSE_ALARMS = 0.02
"""The share of healthy scans in which tissue may be outlined. The volumes have the rest of the 5%."""


@dataclass(frozen=True)
class Finding:
    """One thing that is unusual."""

    kind: str
    """``unusual tissue``, ``volume`` or ``asymmetry``."""
    text: str
    """A sentence."""
    region: str | None = None
    """Such as ``left-hippocampus``. A patch of unusual tissue has its regions in the text."""
    volume_ml: float | None = None
    expected_ml: float | None = None
    percent: float | None = None
    """How much larger than expected the volume is."""

    @classmethod
    def from_stored(cls, stored: StoredFinding) -> "Finding":
        return cls(
            kind=stored["kind"],
            text=stored["text"],
            region=stored["region"],
            volume_ml=stored["volume_ml"],
            expected_ml=stored["expected_ml"],
            percent=stored["percent"],
        )

    def to_stored(self) -> StoredFinding:
        return {
            "kind": self.kind,
            "text": self.text,
            "region": self.region,
            "volume_ml": self.volume_ml,
            "expected_ml": self.expected_ml,
            "percent": self.percent,
        }


@dataclass(frozen=True)
class Verdict:
    """What one scan shows, and what that rests on."""

    verdict: str
    """``unusual``, ``not unusual`` or ``no verdict``."""
    answer: str
    """A sentence: the first finding, or that there is none, or why there is no verdict."""
    findings: tuple[Finding, ...] = ()
    """Unusual tissue comes first, and then the most unusual volumes."""
    limits: tuple[str, ...] = ()
    """A sentence for each thing that the scan could not show."""
    unusual_tissue_ml: float | None = None
    p_volumes: float | None = None
    """The share of healthy people whose most unusual volume or asymmetry is at least as unusual."""
    age: float | None = None
    sex: str | None = None
    head_size_ml: float | None = None
    head_size_estimated: bool | None = None
    local_controls: int = 0
    """How many of them refined the centiles."""
    compared_with: str = ""
    """A sentence on the reference."""
    side: str | None = None
    """``left``, ``right``, ``both`` or ``unknown``: of the unusual tissue, or else of the unusual volumes."""
    lesion_count: int | None = None
    """The number of patches of unusual tissue."""
    not_examined: tuple[str, ...] = ()
    """Those of the ``limits`` that name a scan, a part of the brain or a volume on which there is no verdict."""

    @classmethod
    def from_stored(cls, stored: StoredVerdict) -> "Verdict":
        return cls(
            verdict=stored["verdict"],
            answer=stored["answer"],
            findings=tuple(map(Finding.from_stored, stored["findings"])),
            limits=tuple(stored["limits"]),
            unusual_tissue_ml=stored["unusual_tissue_ml"],
            p_volumes=stored["p_volumes"],
            age=None if stored["age"] is None else cap_age(stored["age"]),
            sex=stored["sex"],
            head_size_ml=stored["head_size_ml"],
            head_size_estimated=stored["head_size_estimated"],
            local_controls=stored["local_controls"],
            compared_with=stored["compared_with"],
            side=stored["side"],
            lesion_count=stored["lesion_count"],
            not_examined=tuple(stored["not_examined"]),
        )

    def to_stored(self) -> StoredVerdict:
        return {
            "verdict": self.verdict,
            "answer": self.answer,
            "findings": [finding.to_stored() for finding in self.findings],
            "limits": list(self.limits),
            "unusual_tissue_ml": self.unusual_tissue_ml,
            "p_volumes": self.p_volumes,
            "age": self.age,
            "sex": self.sex,
            "head_size_ml": self.head_size_ml,
            "head_size_estimated": self.head_size_estimated,
            "local_controls": self.local_controls,
            "compared_with": self.compared_with,
            "side": self.side,
            "lesion_count": self.lesion_count,
            "not_examined": list(self.not_examined),
        }

    @property
    def not_examined_text(self) -> str:
        """The sentences of ``not_examined`` as one text, which goes wherever the answer does."""
        return " ".join(self.not_examined)

    def write(self, root: Path, name: ScanName) -> Path:
        """Store it as that of the scan ``name`` in the output folder ``root``, and return the file."""
        write_json(root / name.verdict, self.to_stored())
        return root / name.verdict


def read_verdict(root: Path, name: ScanName) -> Verdict | None:
    """The verdict on the scan ``name`` in the output folder ``root``; None if an earlier version processed it."""
    if not (root / name.verdict).exists():
        return None
    return Verdict.from_stored(migrate_verdict(read_json(root / name.verdict)))


def rank_measures(judged: pd.DataFrame, scores: np.ndarray) -> pd.DataFrame:
    """Rank each of a person's departures among the greatest departure of each healthy person.

    Args:
        judged: From ``judged_measures``.
        scores: (people,), those of the ``Reference``.

    Returns:
        The same rows, the most unusual first, with ``p`` and whether each is ``flagged``.
    """
    ranked = judged.sort_values("departure", ascending=False)
    p = p_values(ranked["departure"].to_numpy(float), scores)
    return ranked.assign(p=p, flagged=is_flagged(p + LESION_FALSE_ALARMS))
