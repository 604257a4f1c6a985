"""The people of a study, each with any number of maps, and with their covariates, group and family."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from bids_cnn.bids.maps import Map
from bids_cnn.bids.names import ScanName, natural_order
from bids_cnn.bids.output import is_simulated
from bids_cnn.bids.producers import Provenance
from bids_cnn.bids.records import ACQUISITION
from bids_cnn.cohort.covariates import CONFOUNDS, OF_THE_SCAN
from bids_cnn.cohort.diagnosis import Diagnosis
from bids_cnn.cohort.groups import describe_groups
from bids_cnn.engine.stacks import Stack
from bids_cnn.formats.results import StoredCohort
from bids_cnn.settings import Settings
from bids_cnn.spatial.coverage import QC
from bids_cnn.spatial.grids import Volume
from bids_cnn.spatial.transforms import Registration

_AS_THEY_WERE = "The maps were taken as they were: no preprocessing or registration was run on them."

Reader = Callable[[Map, Volume, Registration | None], tuple[dict[str, np.ndarray], QC]]
"""What a study takes from a map, by name, and whether the map covers what the study needs."""
Unit = Literal["person", "scan"]


@dataclass
class Cohort:
    """The rows of a study, in the same order in every field."""

    unit: Unit = "person"
    """What a row is. A study learns from one row for each person, and a saved model is applied to every scan."""
    maps: dict[str, list[Map]] = field(default_factory=lambda: defaultdict(list))
    """By kind, such as ``md``."""
    stacks: dict[str, Stack] = field(default_factory=dict)
    """What the study's readers took from the maps."""
    fingerprints: dict[str, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))
    fwhm_mm: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """By kind: each row's measured smoothness, or NaN."""
    bridges: dict[str, Registration | None] = field(default_factory=dict)
    """For each kind, the registration from another MNI space to ours."""
    covariates: pd.DataFrame = field(default_factory=pd.DataFrame)
    confounds: list[str] = field(default_factory=list)
    """Those of the covariates that every study allows for: age, sex and site, or what ``--covariates`` names."""
    covariates_named: bool = False
    """Whether ``--covariates`` was given."""
    sources: dict[str, str] = field(default_factory=dict)
    """Where each covariate was read from."""
    sites: pd.DataFrame = field(default_factory=pd.DataFrame)
    """As ``read_sites`` gives it."""
    diagnosis: Diagnosis = field(default_factory=Diagnosis)
    groups: list[str | None] = field(default_factory=list)
    """Each row's value in the diagnosis column."""
    families: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    """A number for each row, shared by those that must stay on one side of every split."""
    family_column: str | None = None
    notes: list[str] = field(default_factory=list)
    """How the visit and the protocol were chosen, and how the tables were read."""
    cautions: list[str] = field(default_factory=list)
    """How the maps differ from those that an applied model learnt from."""
    left_out: dict[str, str] = field(default_factory=dict)
    kept_in: dict[str, str] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)
    quality: list[tuple[Map, QC]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.scans)

    @property
    def scans(self) -> list[Map]:
        """Each row's map of the first kind."""
        return next(iter(self.maps.values()), [])

    @property
    def names(self) -> list[ScanName]:
        """Each row's scan."""
        return [one.name for one in self.scans]

    @property
    def people(self) -> list[str]:
        """Each row's participant id."""
        return [name.participant for name in self.names]

    @property
    def provenance(self) -> dict[str, Provenance]:
        """How each kind of map was made."""
        return {kind: maps[0].provenance for kind, maps in self.maps.items()}

    def add(self, one: Map, arrays: Mapping[str, np.ndarray], fingerprint: np.ndarray, folder: Path) -> None:
        """Append one map of a row, and write what a reader took from it to the stacks in ``folder``."""
        self.maps[one.kind].append(one)
        self.fingerprints[one.kind].append(fingerprint)
        for name, array in arrays.items():
            if name not in self.stacks:
                self.stacks[name] = Stack.begin(folder / name, array)
            self.stacks[name] = self.stacks[name].extended(array)

    def note(self, sentence: str) -> None:
        """Add a sentence to the notes, unless it is empty or there already."""
        if sentence and sentence not in self.notes:
            self.notes.append(sentence)

    @property
    def controls(self) -> np.ndarray:
        """(rows,): whether each is a control. With no diagnosis column, everyone is."""
        self.diagnosis.require_clear()
        if self.diagnosis.column is None:
            return np.ones(len(self), bool)
        return np.array([self.diagnosis.is_control(group) for group in self.groups], bool)

    @property
    def patients(self) -> np.ndarray:
        """(rows,): whether each is a patient. Someone whose diagnosis is missing is neither that nor a control."""
        if self.diagnosis.column is None:
            return ~self.controls
        return ~self.controls & np.array([group is not None for group in self.groups], bool)

    def confounds_with(self, *further: str) -> list[str]:
        """The confounds of a study that allows for more than the usual ones.

        Args:
            further: ``motion``, ``head_size`` or both. Each is added if it is known, unless ``--covariates`` was given.

        Returns:
            Names of columns of ``covariates``.
        """
        if self.covariates_named:
            return list(self.confounds)
        return [*self.confounds, *(name for name in further if name in self.covariates)]

    def _diagnostic_groups(self) -> tuple[pd.Series, str | None]:
        """Each row's group, and the name of the controls' group. All words for a control are one group."""
        if self.diagnosis.column is None:
            return pd.Series("everyone", index=range(len(self))), None
        groups = pd.Series(self.groups, dtype=object)
        if self.diagnosis.doubt or not self.controls.any():
            return groups, None
        control = groups[self.controls].mode()[0]
        return groups.mask(self.controls, control), control

    def groups_described(self, groups: pd.Series | None = None, first: str | None = None) -> pd.DataFrame:
        """The table of the groups, in which each person counts once.

        Args:
            groups: A label or a missing value for each row, in place of the diagnosis.
            first: The label of the group that the others are compared with.

        Returns:
            The rows of ``groups_described.tsv``.
        """
        if groups is None:
            groups, first = self._diagnostic_groups()
        once = ~pd.Series(self.people).duplicated().to_numpy()
        shown = [name for name in dict.fromkeys([*CONFOUNDS, *self.confounds, *OF_THE_SCAN]) if name in self.covariates]
        covariates = self.covariates[shown]
        if "site" in shown and not self.sites.empty:  # An applied model of 0.4.0 gives the sites its plain names.
            covariates = covariates.assign(site=self.sites["site"])
        return describe_groups(covariates[once], groups[once], first)

    def place(self, row: int) -> str | None:
        """A row's site, whichever scanner was used there."""
        if "site" not in self.covariates:
            return None
        if self.sites.empty:
            return self.covariates["site"][row]
        return self.sites["place"][row]

    def prints(self, kind: str) -> np.ndarray:
        """(rows, bytes): the fingerprints of one kind of map."""
        return np.array(self.fingerprints[kind])

    def rows(self) -> pd.DataFrame:
        """The columns that begin a table with a row for each scan."""
        sessions = [name.session or None for name in self.names]
        return pd.DataFrame({"participant_id": self.people, "session_id": sessions, "scan": list(map(str, self.names))})

    def _acquired_differently(self) -> dict[str, dict[str, list[str]]]:
        """For each field of the acquisition in which the scans differ, the people who have each value."""
        groups: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for row, scan in enumerate(self.scans):
            stated = scan.acquisition
            values = {title: stated[key] for key, title in ACQUISITION.items() if key in stated and key != "Directions"}
            if self.place(row):
                values["Site"] = self.place(row)
            for title, value in values.items():
                groups[title][str(value)].append(scan.name.participant)
        return {title: values for title, values in groups.items() if len(values) > 1}

    def _notes_on_other_tools(self) -> list[str]:
        notes: list[str] = []
        for kind, maps in self.maps.items():
            first = maps[0]
            if first.provenance.producer != "bids-cnn" and first.record:
                notes += first.record.notes[:1]
            elif first.provenance.producer != "bids-cnn":
                notes.append(_AS_THEY_WERE)
            if self.bridges[kind]:
                space = first.provenance.space
                notes.append(
                    f"Their mean was registered once from {space} to our template, and each map resampled once."
                )
        return notes

    def _producers(self) -> str:
        makers = list(dict.fromkeys(map(str, self.provenance.values())))
        repeated = {f"{maker}, modulated" for maker in makers}
        return " and ".join(maker for maker in makers if maker not in repeated)

    def describe(self, settings: Settings, classes: pd.Series | None = None, first: str | None = None) -> StoredCohort:
        """What a report says about the cohort.

        Args:
            settings: Those of the run.
            classes: As ``groups`` in ``groups_described``.
            first: As in ``groups_described``.

        Returns:
            Plain values for ``study.json``, which the macro ``cohort`` in ``parts.html`` draws.
        """
        described = self.groups_described(classes, first).astype(object)
        roots = {settings.bids_dir, *(scan.root for scan in self.scans)}
        return {
            "people": len(set(self.people)),
            "producer": self._producers(),
            "preprocessed": self.scans[0].provenance.producer == "bids-cnn",
            "distortion_corrected": any("distortion" in made.variant for made in self.provenance.values()),
            "simulated": any(map(is_simulated, roots)),
            "described": described.where(described.notna(), None).to_dict("records"),
            "family": self.family_column,
            "cautions": self.cautions,
            "notes": list(dict.fromkeys([*self.notes, *self._notes_on_other_tools()])),
            "left_out": {label: self.left_out[label] for label in sorted(self.left_out, key=natural_order)},
            "kept_in": self.kept_in,
            "groups": self._acquired_differently(),
        }
