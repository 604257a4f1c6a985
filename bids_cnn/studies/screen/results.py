"""From everyone's findings to their verdicts, and the files that show them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_cnn.bids.files import Arrays
from bids_cnn.bids.images import write_volume
from bids_cnn.bids.result_tables import read_meanings, write_table
from bids_cnn.cohort.cohort import Cohort
from bids_cnn.cohort.comparability import sites_of
from bids_cnn.kinds import KINDS, title_of
from bids_cnn.models.anomaly import GRID, from_values, on_brain
from bids_cnn.spatial.grids import Volume
from bids_cnn.stats.conformal import highest, is_flagged
from bids_cnn.studies.screen.claims import Claim
from bids_cnn.studies.screen.groups import group_table, people_q_values
from bids_cnn.studies.screen.model import ScreenModel
from bids_cnn.studies.screen.outlines import CELLS
from bids_cnn.studies.screen.scoring import NO_VALUE, PROBABILITY_STEPS, Z_STEPS
from bids_cnn.studies.screen.voters import DIRECTIONS, Voter, list_voters

_LEAST_COMPARED = 0.5
"""Of the brain, for a verdict."""
_ELONGATION = 1.5
"""How much further than a ball of its volume a finding may reach."""
SHOWN_WITHOUT_VERDICTS = 5
_IMAGES = {
    "z": (Z_STEPS, "Local mean of the z-scores"),
    "outline": (PROBABILITY_STEPS, "The network's probability of a change, negative for a decrease"),
}


def column_meanings(claims: Sequence[Claim] = ()) -> dict[str, Any]:
    """What the columns of the screen's tables mean, with one for each region of a hypothesis."""
    meaning = "The evidence for a change in this region, in standard deviations above the controls"
    named = {f"{claim.name}{ending}": meaning for claim in claims for ending in ("", "_region")}
    return named | read_meanings(Path(__file__).parent)


def first_reasons(*reasons: Sequence[str]) -> list[str]:
    """For each person, the first that is not empty of several lists' reasons."""
    return [next(filter(None, own), "") for own in zip(*reasons, strict=True)]


def lie_together(centres: np.ndarray, volumes: np.ndarray) -> bool:
    """Whether two findings are near enough, for their sizes, to be one change.

    Args:
        centres: (2, 3), in mm.
        volumes: (2,), in ml.

    >>> lie_together(np.array([[-24, 2, 0], [-40, 10, 10]]), np.array([5, 60]))
    True
    >>> lie_together(np.array([[-24, 2, 0], [24, 2, 0]]), np.array([5, 5]))
    False
    """
    radii = np.cbrt(3 * 1000 * volumes / (4 * np.pi))
    return bool(np.linalg.norm(centres[0] - centres[1]) <= _ELONGATION * radii.sum())


def finding_image(scan: str, kind: str, name: str) -> Path:
    """Where in the results a scan's ``z``, ``outline`` or ``map`` image of one kind is."""
    return Path("maps", f"{scan}_{kind}_{name}.nii.gz")


@dataclass(frozen=True)
class Verdicts:
    cohort: Cohort
    covariates: pd.DataFrame
    """As the model takes them."""
    model: ScreenModel
    found: Arrays
    """As ``score_person`` gives, for every row."""
    standard: np.ndarray
    """(rows, voters): in the controls' standard deviations, less each voter's handicap."""
    p_values: np.ndarray
    cuts: np.ndarray
    """(rows,): the highest of ``standard`` that is not flagged."""
    cautions: Sequence[str]
    """Why each row cannot be compared with the controls; empty if it can."""
    outline_leads: bool = True
    """False for a screen of format 2, which always named the strongest finding."""

    @cached_property
    def voters(self) -> list[Voter]:
        return list_voters(list(self.model.codings), self.model.claims)

    def people(self) -> pd.DataFrame:
        """The rows of ``people.tsv``."""
        cohort = self.cohort
        scores = highest(self.standard)
        cautions = first_reasons(self.cautions, self._too_little_seen())
        p_values = np.where(np.array(cautions, bool), np.nan, self.p_values)
        table = cohort.rows()
        table["control"] = pd.Series(cohort.controls, dtype="boolean").where(cohort.controls | cohort.patients)
        table["group"] = cohort.groups or None
        table["site"] = sites_of(cohort, labelled=True)
        table["site_pseudonym"] = sites_of(cohort)
        table["score"] = (scores - self.model.control_scores.mean()) / self.model.control_scores.std()
        table["p_value"] = p_values
        table["q_value"] = people_q_values(p_values, cohort.controls & (cohort.diagnosis.column is not None))
        table["flagged"] = pd.Series(is_flagged(p_values), dtype="boolean").mask(np.isnan(p_values))

        leading = np.array([self._leading(row) for row in range(len(cohort))], int)
        findings = self._findings(np.arange(len(cohort)), leading)
        table = table.join(findings[np.isfinite(scores)])
        table["coverage"] = self.found["coverage"].min(axis=1)
        table["not_assessed"] = [text or None for text in self._not_assessed()]
        table["estimated"] = self._estimated()
        for claim in self.model.claims:
            name = claim.name
            if name in (*table, "any_region", "cut", "caution"):
                name += "_region"
            table[name] = highest(self.standard[:, [voter.claim == claim.name for voter in self.voters]])
        if self.model.claims:
            table["any_region"] = scores
            table["cut"] = self.cuts
        table["caution"] = [caution or None for caution in cautions]
        return table

    def _leading(self, row: int) -> int:
        """The voter whose finding stands for a person: the strongest, or the network where it outlines that change.

        A gross lesion drives a small region's z-score beyond any logit, though the region is only a part of it.
        """
        order = np.argsort(-self.standard[row], kind="stable")
        strongest = int(order[0])
        if not self.outline_leads or self.voters[strongest].evidence not in ("value", "asymmetry"):
            return strongest
        volumes = self.found["volume_ml"][row]
        for voter in order[self.standard[row, order] > self.cuts[row]]:
            if self.voters[voter].evidence != "network" or self.voters[voter].claim:
                continue
            centres = np.array([self.found["centre"][row, voter], self.found["peak"][row, strongest]])
            if lie_together(centres, volumes[[voter, strongest]]):
                return int(voter)
        return strongest

    def _not_assessed(self) -> list[str]:
        kinds = list(self.model.codings)
        if len(kinds) == 1:
            return [str(names) for names in self.found["not_assessed"][:, 0]]
        texts = []
        for own in self.found["not_assessed"]:
            texts.append("; ".join(f"{kind}: {names}" for kind, names in zip(kinds, own, strict=True) if names))
        return texts

    def _too_little_seen(self) -> list[str]:
        """Why it would mislead to say of each row that nothing was found; empty if it would not."""
        reasons = []
        coverages = self.found["coverage"].min(axis=1)
        for coverage, missed, p_value in zip(coverages, self._not_assessed(), self.p_values, strict=True):
            if coverage < _LEAST_COMPARED or np.isnan(p_value):
                reasons.append("too little of the brain could be compared with the controls")
            elif self.model.claims and missed and not is_flagged(p_value):
                reasons.append(f"a region of the hypothesis is not covered ({missed})")
            else:
                reasons.append("")
        return reasons

    def _estimated(self) -> list[str | None]:
        """The covariates that each row lacks, and that were so estimated from its maps."""
        missing = self.covariates.reindex(columns=self.model.covariates).isna()
        return [", ".join(missing.columns[row]) or None for row in missing.to_numpy(bool)]

    def _findings(self, people: np.ndarray, voters: np.ndarray) -> pd.DataFrame:
        """A row for each of some pairs of a person and a voter."""
        table = pd.DataFrame({"region": self.found["region"][people, voters]})
        table["direction"] = [DIRECTIONS.get(sign) for sign in self.found["sign"][people, voters]]
        table["map"] = [self.voters[voter].kind for voter in voters]
        table["evidence"] = [self.voters[voter].evidence for voter in voters]
        table[["peak_x", "peak_y", "peak_z"]] = self.found["peak"][people, voters].reshape(-1, 3)
        for name in ("observed", "expected", "unit"):
            table[name] = self.found[name][people, voters]
        table["percent"] = 100 * (table["observed"] / table["expected"].where(table["expected"] > 0) - 1)
        table["volume_ml"] = self.found["volume_ml"][people, voters]
        return table

    def write(self, folder: Path, people: pd.DataFrame) -> None:
        """Write the findings, the tests of the groups, everyone's images, and the own maps of the flagged.

        Args:
            folder: Of the results.
            people: What ``people`` gave.
        """
        flagged = people["flagged"].fillna(False).to_numpy(bool)
        strongest = self.standard == highest(self.standard)[:, None]
        beyond = self.standard > self.cuts[:, None]
        rows, voters = np.nonzero((beyond | strongest) & flagged[:, None])
        findings = self.cohort.rows().iloc[rows].reset_index(drop=True).join(self._findings(rows, voters))
        findings["deviations"] = self.standard[rows, voters]
        findings = findings.sort_values(["scan", "deviations"], ascending=[True, False])
        write_table(folder / "findings.tsv", findings, column_meanings())
        if self.cohort.patients.any():
            groups = group_table(people, self.covariates, self.cohort.families)
            write_table(folder / "groups.tsv", groups, column_meanings())
        for scan, pictures in zip(people["scan"], self.found["pictures"], strict=True):
            for kind, own in zip(self.model.codings, pictures, strict=True):
                _write_images(folder, scan, kind, own)
        shown = people[flagged]
        if people["flagged"].isna().all():
            shown = people.nlargest(SHOWN_WITHOUT_VERDICTS, "score")
        for row, scan in shown["scan"].items():
            for kind in self.model.codings:
                self._write_own_map(folder / finding_image(scan, kind, "map"), row, kind)

    def _write_own_map(self, path: Path, row: int, kind: str) -> None:
        """The brain of the map that was compared, on which the report shows a finding."""
        level = self.cohort.stacks[f"{kind}-scales"][row][0]
        voxels = from_values(kind, self.cohort.stacks[kind][row]).clip(0) * level
        sidecar = {"Description": f"The person's {title_of(kind)}, as it was compared", "Units": KINDS[kind].unit}
        write_volume(path, Volume(on_brain(voxels), GRID.affine), sidecar)


def _write_images(folder: Path, scan: str, kind: str, pictures: np.ndarray) -> None:
    for picture, name in zip(pictures, _IMAGES, strict=True):
        steps, meaning = _IMAGES[name]
        data = np.where(picture == NO_VALUE, np.nan, picture / np.float32(steps))
        sidecar = {"Description": f"{meaning}. It is NaN where there was nothing to compare."}
        write_volume(folder / finding_image(scan, kind, name), Volume(data, CELLS.affine), sidecar)
