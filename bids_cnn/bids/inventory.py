"""Which finished maps a study may use: those of the input dataset's own people, made from the scans that it has now."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bids_cnn.bids.images import read_header
from bids_cnn.bids.layout import PEOPLE_FOLDERS
from bids_cnn.bids.maps import Map, maps_in, recorded_maps
from bids_cnn.bids.names import ScanName, datatype_of
from bids_cnn.bids.raw_scans import has_images, is_adc_name, raw_images
from bids_cnn.bids.records import Record, is_unchanged, read_records
from bids_cnn.bids.scan_types import SCANNER
from bids_cnn.bids.selection import Selection
from bids_cnn.errors import DataError
from bids_cnn.kinds import title_of
from bids_cnn.settings import Settings
from bids_cnn.spatial.fingerprints import fingerprint, same_person

_CHANGED = "has changed since it was processed; run the participant level again"


@dataclass
class Inventory:
    """The maps that a study may choose from."""

    maps: list[Map] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """Scans that have no current map, and why."""
    changed: list[str] = field(default_factory=list)
    """A sentence for each scan that has changed since it was processed."""
    outdated: list[Record] = field(default_factory=list)
    """The records of the scans that have changed or gone."""
    clashes: dict[str, tuple[Path, Path]] = field(default_factory=dict)
    """The ids that two datasets use for different heads, with those datasets. Their maps are not among ``maps``."""
    notes: list[str] = field(default_factory=list)

    def __add__(self, other: "Inventory") -> "Inventory":
        return Inventory(
            self.maps + other.maps,
            self.left_out | other.left_out,
            self.changed + other.changed,
            self.outdated + other.outdated,
            self.clashes | other.clashes,
            self.notes + other.notes,
        )


class _Sources:
    """Compares records with the files in the input datasets."""

    def __init__(self, settings: Settings, listed: Collection[str]) -> None:
        self._settings = settings
        self._roots = (settings.bids_dir, *settings.derivatives)
        folders = (path for root in self._roots for place in PEOPLE_FOLDERS for path in root.glob(place))
        self._people = {*listed, *(folder.name for folder in folders)}

    def _state_by_grid(self, record: Record) -> str:
        """Format 1 kept no checksums, but the native images lie on their input's grid."""
        name = record.name
        images = raw_images(self._settings.bids_dir, name.participant, name.datatype)
        own = [path for path in images if ScanName.of(path, name.datatype) == name and not is_adc_name(path)]
        if not own:
            return "absent"
        if record.producer != "bids-cnn" or not record.has(name.mask) or not own[0].exists():
            return "same"
        if read_header(own[0])[0].matches(read_header(self._settings.output_dir / name.mask)[0]):
            return "same"
        return "changed"

    def _state(self, record: Record) -> str:
        """Whether a record's scan is the ``same``, ``changed`` or ``absent``."""
        if not record.sources:
            return self._state_by_grid(record)
        state = "same"
        for file, described in record.sources.items():
            paths = [root / file for root in self._roots if os.path.lexists(root / file)]
            if not paths and ".nii" in file:
                state = "absent"
            # A DataLad link whose content was dropped still stands for the same scan.
            if paths and paths[0].exists() and not is_unchanged(paths[0], described):
                return "changed"
        return state

    def _was_archived(self, record: Record) -> bool:
        """Raw scans may be cleared away to save space, and another tool's results need not be named again."""
        person = record.name.participant
        root = self._settings.bids_dir
        if self._people and person not in self._people:
            return False
        if record.producer not in ("bids-cnn", SCANNER):
            return True
        # Beside the scanner's other images, an ADC map was not archived but withdrawn, or renamed to what it is.
        if record.producer == SCANNER and has_images(root, person, "dwi"):
            return False
        if raw_images(root, person, record.name.datatype):  # It was replaced.
            return False
        if not any(raw_images(root, person, datatype) for datatype in ("dwi", "anat")):
            return True
        # The dataset has other scans under this id, which must be ones that were processed with it.
        others = [one for one in read_records(self._settings.output_dir, person) if one.name != record.name]
        return any(self._state(one) == "same" for one in others)

    def objection(self, record: Record) -> str:
        """Why a record is not about a scan of the input; empty if it is."""
        try:
            state = self._state(record)
        except DataError:
            state = "changed"
        if state == "changed":
            return _CHANGED
        if state == "absent" and not self._was_archived(record):
            return "is not in the input dataset"
        return ""


def _from_output(settings: Settings, kind: str, listed: Collection[str], finished: Collection[str]) -> Inventory:
    """The maps that our records in the output folder vouch for. ``finished`` people have a map in the input too."""
    found = Inventory()
    if settings.output_dir == settings.bids_dir:
        return found
    sources = _Sources(settings, listed)
    for one in recorded_maps(settings.output_dir, kind, Selection(settings)):
        assert one.record is not None
        person = one.name.participant
        if person in finished and not raw_images(settings.bids_dir, person, one.name.datatype):
            continue
        objection = sources.objection(one.record)
        if not objection:
            found.maps.append(one)
            continue
        found.left_out[str(one.name)] = objection
        found.outdated.append(one.record)
        if objection == _CHANGED:
            found.changed.append(f"{one.name} {objection}")
    return found


def _are_different_heads(kept: Sequence[Map], passed_over: Sequence[Map]) -> bool:
    """Whether two folders' maps under one id are seen to be of two people. Only maps made alike can be compared."""
    pairs = [(first, second) for first in kept for second in passed_over if first.provenance == second.provenance]
    pairs.sort(key=lambda pair: pair[0].name != pair[1].name)
    for first, second in pairs:
        if first.path is None or second.path is None:
            continue
        try:
            if filecmp.cmp(first.path, second.path, shallow=False):
                return False
            prints = np.array([fingerprint(first.read()), fingerprint(second.read())])
        except (DataError, OSError):  # It is reported if the map is read for a study.
            continue
        return not same_person(prints[:1], prints[1:]).item()
    return False


def _by_person(maps: Sequence[Map]) -> dict[str, list[Map]]:
    grouped = defaultdict(list)
    for one in maps:
        grouped[one.name.participant].append(one)
    return grouped


def _add_new_people(found: Inventory, maps: Sequence[Map]) -> None:
    """Add one folder's maps. Someone whose maps are known already keeps those, if they are of the same head."""
    known = _by_person(found.maps)
    passed_over = 0
    for person, own in _by_person(maps).items():
        if person not in known:
            found.maps += own
        elif _are_different_heads(known[person], own):
            found.clashes[person] = (known[person][0].root, own[0].root)
        elif known[person][0].root != own[0].root:
            passed_over += 1
    if passed_over:
        found.notes.append(
            f"The maps of {title_of(maps[0].kind)} in {maps[0].root.name} are passed over for {passed_over} people, "
            "whose ids have such maps in the output folder or in an earlier -d folder."
        )


def _note_unprocessed(found: Inventory, root: Path, kind: str, selection: Selection) -> None:
    visits = {(one.name.participant, one.name.session) for one in found.maps}
    for folder in sorted(root.glob("sub-*/")):
        if not selection.enters(folder.name) or (folder.name, "") in visits:
            continue
        for image in raw_images(root, folder.name, datatype_of(kind)):
            name = ScanName.of(image, datatype_of(kind))
            if name.gives(kind) and selection.admits(name) and (name.participant, name.session) not in visits:
                found.left_out.setdefault(str(name), "has not been processed; run the participant level")


def take_inventory(settings: Settings, kind: str, listed: Collection[str] = ()) -> Inventory:
    """Find each person's maps: from our records in the output folder, or else in the first input that has them.

    Args:
        settings: They name the folders, and select people and sessions.
        kind: The kind of map.
        listed: The people of ``participants.tsv``, whose results count even if their scans were cleared away.

    Returns:
        The maps, and the scans that have none.
    """
    selection = Selection(settings)
    roots = dict.fromkeys((*settings.derivatives, settings.bids_dir))
    inputs = {root: maps_in(root, kind, selection) for root in roots}
    found = _from_output(settings, kind, listed, {one.name.participant for one in inputs[settings.bids_dir]})
    for maps in inputs.values():
        _add_new_people(found, maps)
    _note_unprocessed(found, settings.bids_dir, kind, selection)
    found.maps = [one for one in found.maps if one.name.participant not in found.clashes]
    found.left_out |= dict.fromkeys(found.clashes, "is the id of two different people")
    return found
