"""Choosing the maps of a cohort, and noting who is left out and why."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

from bids_cnn.bids.inventory import Inventory
from bids_cnn.bids.maps import Map
from bids_cnn.bids.names import ScanName, natural_order, person_of
from bids_cnn.bids.selection import Selection
from bids_cnn.cohort.choice import choose_protocol, choose_visits, sort_by_visit
from bids_cnn.cohort.cohort import Cohort, Reader, Unit
from bids_cnn.cohort.phenotype import Phenotype
from bids_cnn.cohort.reading import Reading, Runs, common_bridge, read_rows
from bids_cnn.errors import UsageError
from bids_cnn.settings import Settings
from bids_cnn.spatial.transforms import Registration

Rows = dict[str, Runs]
"""By the label of a row, which is a participant id or a scan's stem."""

_FAILED_FIELDMAP = (
    "is not corrected for distortion as the others are, since its fieldmap failed (--ignore fieldmaps corrects nobody)"
)


def _require_known(selection: Selection, known: Collection[str], root: Path) -> None:
    both = selection.excluded & selection.included
    if both:
        raise UsageError(f"{', '.join(sorted(both))} cannot be both excluded and included")
    named = selection.excluded | selection.included
    unknown = sorted(person for person in named if person not in known and not (root / person).exists())
    if unknown:
        raise UsageError(f"--exclude or --include names {', '.join(unknown)}, whom the dataset does not have")


def _left_out_at_once(inventory: Inventory, listed: Iterable[str], selection: Selection) -> dict[str, str]:
    """Who has no map to choose from, and why."""
    present = {one.name.participant for one in inventory.maps}
    explained = {person_of(label) for label in inventory.left_out}
    left_out = {}
    for person in listed:
        if person not in present | explained and selection.enters(person):
            left_out[person] = "has no map"
    for label, reason in inventory.left_out.items():
        if person_of(label) not in selection.excluded:
            left_out[label] = reason
    for person in sorted(selection.excluded & (present | explained)):
        left_out[person] = "excluded by request"
    return left_out


def _row_for_each_person(
    cohort: Cohort, maps: Sequence[Map], kinds: Iterable[str], visits: Mapping[str, str]
) -> tuple[Rows, dict[str, str]]:
    """Each person's runs at their visit, and who has another protocol than the rest."""
    rows: Rows = {one.name.participant: {} for one in maps}
    unlike: dict[str, str] = {}
    for kind in kinds:
        at_visit: dict[str, list[Map]] = {person: [] for person in rows}
        for one in maps:
            if one.kind == kind and one.name.session in (visits.get(one.name.participant), ""):
                at_visit[one.name.participant].append(one)
        choice = choose_protocol(at_visit)
        unlike |= choice.unlike
        cohort.note(choice.note)
        for person, runs in choice.runs.items():
            rows[person][kind] = runs
    return rows, unlike


def _row_for_each_scan(maps: Sequence[Map], kinds: Sequence[str]) -> Rows:
    """A row for each map of the first kind, with the other kinds from the same scan or at least the same session."""
    own = defaultdict(list)
    for one in maps:
        own[one.name.participant, one.kind].append(one)

    def beside(lead: Map, kind: str) -> list[Map]:
        near = [one for one in own[lead.name.participant, kind] if one.name.session in (lead.name.session, "")]
        return [one for one in near if one.name == lead.name] or near

    leads = [one for one in maps if one.kind == kinds[0]]
    return {lead.name.stem: {kind: beside(lead, kind) for kind in kinds} for lead in leads}


def _all_maps(runs: Runs) -> list[Map]:
    return [one for own in runs.values() for one in own]


def _failed_fieldmaps(rows: Rows) -> dict[str, str]:
    """The rows that alone stayed uncorrected. They are left out, where the mixture would otherwise stop the study."""
    if not any("distortion" in one.provenance.variant for runs in rows.values() for one in _all_maps(runs)):
        return {}
    failed = {}
    for label, runs in rows.items():
        for kind, own in runs.items():
            runs[kind] = [one for one in own if one.quality.measures.get("fieldmap_used") != 0]
            if own and not runs[kind]:
                failed[label] = _FAILED_FIELDMAP
    return failed


def _leave_out(cohort: Cohort, rows: Rows, reasons: Mapping[str, str]) -> None:
    for label, reason in reasons.items():
        if reason and label in rows:
            cohort.left_out[label] = reason
            del rows[label]


def _to_be_used(rows: Rows, kind: str, included: Collection[str]) -> list[Map]:
    maps = [one for runs in rows.values() for one in runs[kind] if one.path]
    return [one for one in maps if not one.quality.reason or one.name.participant in included]


def _admit(cohort: Cohort, label: str, readings: Sequence[Reading], folder: Path, *, requested: bool) -> None:
    """Add a row to the cohort, or note why not. A request overrules any verdict, but cannot supply a map."""
    reasons = [reading.quality.reason for reading in readings if reading.quality.reason]
    reason = "; ".join(dict.fromkeys(reasons))
    for reading in readings:
        if reading.unreadable:
            cohort.unreadable.append(reading.quality.reason)
        if reading.map:
            cohort.quality.append((reading.map, reading.verdict))

    if not all(reading.arrays for reading in readings) or (reason and not requested):
        cohort.left_out[label] = reason
        return
    for reading in readings:
        assert reading.map is not None
        cohort.add(reading.map, reading.arrays, reading.fingerprint, folder)
        cohort.fwhm_mm[reading.map.kind].append(reading.fwhm_mm)
    if requested:
        cohort.kept_in[label] = reason or "passed the checks anyway"


def gather(
    inventory: Inventory,
    settings: Settings,
    readers: Mapping[str, Reader],
    folder: Path,
    phenotype: Phenotype,
    *,
    unit: Unit = "person",
    sessions: Mapping[str, str] | None = None,
    bridges: Mapping[str, Registration | None] | None = None,
    unwanted: Callable[[ScanName], str] = lambda _: "",
) -> Cohort:
    """Choose and read the maps of a study.

    Args:
        inventory: The maps that there are, of all the kinds in ``readers``.
        settings: Those of the run.
        readers: What the study takes from each kind of map.
        folder: An empty one, for the arrays that they take.
        phenotype: The tables, which say who is expected and in what order their visits were.
        unit: Whether a row is a person, at one visit and with one protocol, or any scan.
        sessions: The visits of those people for whom the study knows which it wants.
        bridges: For each kind, the transform to our space that a saved model was trained with.
        unwanted: Says why the study has no use for a scan, or nothing.

    Returns:
        The cohort, with its maps and arrays and who was left out. ``describe_people`` adds the rest.
    """
    selection = Selection(settings)
    present = {one.name.participant for one in inventory.maps}
    _require_known(selection, {*present, *phenotype.people, *map(person_of, inventory.left_out)}, settings.bids_dir)

    cohort = Cohort(unit=unit, notes=list(dict.fromkeys(inventory.notes)))
    cohort.left_out = _left_out_at_once(inventory, phenotype.people, selection)
    changed = dict.fromkeys(inventory.changed)
    cohort.unreadable = [fault for fault in changed if person_of(fault) not in selection.excluded]

    maps = [one for one in inventory.maps if one.name.participant not in selection.excluded]
    maps.sort(key=lambda one: natural_order(one.name.stem))
    unlike: dict[str, str] = {}
    if unit == "scan":
        maps = sort_by_visit(maps, phenotype)
        rows = _row_for_each_scan(maps, list(readers))
    else:
        visits, note = choose_visits(maps, phenotype, sessions or {})
        cohort.note(note)
        rows, unlike = _row_for_each_person(cohort, maps, readers, visits)

    _leave_out(cohort, rows, {label: unwanted(one.name) for label in rows for one in _all_maps(rows[label])[:1]})
    _leave_out(cohort, rows, {label: reason for label, reason in unlike.items() if label not in selection.included})
    _leave_out(cohort, rows, _failed_fieldmaps(rows))

    for kind in readers:
        cohort.bridges[kind] = common_bridge(_to_be_used(rows, kind, selection.included), (bridges or {}).get(kind))
    for label, readings in zip(rows, read_rows(list(rows.values()), readers, cohort.bridges), strict=True):
        _admit(cohort, label, readings, folder, requested=person_of(label) in selection.included)
    cohort.kept_in |= {label: unlike[label] for label in cohort.kept_in if label in unlike}
    return cohort
