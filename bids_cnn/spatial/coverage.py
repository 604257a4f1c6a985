"""The result of quality control (QC), and the checks of how much of the brain an image covers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

LEAST_BRAIN_COVERAGE = 0.85
LEAST_REGION_COVERAGE = 0.9
UNKNOWN_SIDES_REASON = (
    "has unknown sides, because its header's orientation is a placeholder or contradicts the head's registered pose; "
    "convert it again from DICOM"
)


@dataclass(frozen=True)
class QC:
    measures: dict[str, float] = field(default_factory=dict)
    faults: tuple[str, ...] = ()
    """Why no study should use the map."""
    uncovered: tuple[str, ...] = ()
    """Why a study of the regions that were checked should not."""
    unscanned_regions: tuple[str, ...] = ()
    """The structures in which most of the measure ``unscanned_fraction`` lies. They exclude the map from no study."""

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "QC":
        """The inverse of ``dataclasses.asdict``, in which form a verdict passes between nodes."""
        unscanned_regions = tuple(values["unscanned_regions"])
        return cls(dict(values["measures"]), tuple(values["faults"]), tuple(values["uncovered"]), unscanned_regions)

    @property
    def has_known_sides(self) -> bool:
        """Whether the header and the registered pose agree, so that left and right may be reported."""
        return not self.measures.get("orientation_conflict")

    @property
    def has_native_size(self) -> bool:
        """Whether the scan has the participant's own size, and was not scaled to a template's."""
        return not self.measures.get("template_space")

    @property
    def reason(self) -> str:
        """Why no study should use the map; empty if it may. A map with unknown sides may be mirrored."""
        reasons = self.faults + self.uncovered
        if not self.has_known_sides and not self.faults:
            reasons += (UNKNOWN_SIDES_REASON,)
        return "; ".join(reasons)

    def __or__(self, other: "QC") -> "QC":
        return QC(
            self.measures | other.measures,
            self.faults + other.faults,
            self.uncovered + other.uncovered,
            self.unscanned_regions + other.unscanned_regions,
        )


def region_coverage(seen: np.ndarray, regions: Mapping[str, np.ndarray]) -> QC:
    """How much of each region lies in the voxels that were seen; all on one grid."""
    shares = {name: float(seen[mask].mean()) for name, mask in regions.items()}
    missed = [f"covers {share:.0%} of the {name}" for name, share in shares.items() if share < LEAST_REGION_COVERAGE]
    return QC({f"coverage_{name}": share for name, share in shares.items()}, uncovered=tuple(missed))


def brain_coverage(seen: np.ndarray, brain: np.ndarray, least: float = LEAST_BRAIN_COVERAGE) -> QC:
    """How much of the mask ``brain`` lies in the voxels that were ``seen``. Under ``least``, it is a fault."""
    share = float(seen[brain].mean())
    measures = {"coverage_brain": share}
    if share < least:
        return QC(measures, (f"covers {share:.0%} of the brain",))
    return QC(measures)
