"""The tables in ``group`` and ``index.html``, for the scans of every run that shares the output directory."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from bids_cnn.bids.inventory import Inventory, take_inventory
from bids_cnn.bids.maps import Map, recorded_maps
from bids_cnn.bids.names import QUALITY_TABLE, ScanName
from bids_cnn.bids.origins import DatasetMembership, identify_dataset, mark_withdrawn, read_origin, update_origin
from bids_cnn.bids.output import lock_overview
from bids_cnn.bids.records import Record, read_records, update_quality_table
from bids_cnn.bids.result_tables import read_results, remove_table, write_table
from bids_cnn.bids.selection import Selection
from bids_cnn.bids.tables import read_participants
from bids_cnn.kinds import KINDS
from bids_cnn.settings import Settings
from bids_cnn.workflows.index import write_index
from bids_cnn.workflows.regions import KINDS_SUMMARISED, write_regions
from bids_cnn.workflows.verdicts import write_verdicts


def _unusable_scans(output: Path) -> set[str]:
    if not (output / QUALITY_TABLE).exists():
        return set()
    quality = read_results(output / QUALITY_TABLE)
    return set(quality.loc[~quality["usable"], "scan"])


def _update_withdrawals(settings: Settings, inventories: Iterable[Inventory]) -> None:
    """Withdraw this dataset's scans that have changed or gone, and restore those that are back."""
    output = settings.output_dir
    membership = DatasetMembership(output, settings.bids_dir)
    reasons: dict[ScanName, tuple[Record, str]] = {}
    for inventory in inventories:
        reasons |= {one.name: (one.record, "") for one in inventory.maps if one.record and one.root == output}
        reasons |= {record.name: (record, inventory.left_out[str(record.name)]) for record in inventory.outdated}
    for name, (record, reason) in reasons.items():
        if reason != read_origin(output, name).withdrawn and membership.includes(record):
            update_origin(output, name, withdrawn=reason)


def _list_absent_maps(settings: Settings, scans: Iterable[str], inventories: Iterable[Inventory]) -> set[str]:
    """List those of ``scans``, which are other tools' maps in ``quality.tsv``, that this dataset no longer has."""
    datasets = {}
    for scan in scans:
        stem, _, suffix = scan.rpartition("_")
        datasets[scan] = read_origin(settings.output_dir, ScanName(stem, "", suffix)).dataset
    present = {str(one.name) for inventory in inventories for one in inventory.maps}
    # A dataset that was moved is known by the earlier id of any map that it still has.
    own_ids = {None, identify_dataset(settings.bids_dir), *(datasets[scan] for scan in datasets.keys() & present)}
    absent = {scan for scan, dataset in datasets.items() if dataset in own_ids} - present
    unfiltered = Settings(settings.bids_dir, settings.output_dir, derivatives=settings.derivatives)
    for kind in KINDS:
        if absent:
            absent -= {str(one.name) for one in take_inventory(unfiltered, kind).maps}
    return absent


def _drop_absent_rows(settings: Settings, inventories: Iterable[Inventory]) -> None:
    path = settings.output_dir / QUALITY_TABLE
    if not path.exists():
        return
    try:
        quality = read_results(path)
        unrecorded = quality.loc[~quality["recorded"], "scan"]
    except (ValueError, KeyError, TypeError):  # A table that was edited past reading is replaced.
        return
    absent = _list_absent_maps(settings, unrecorded, inventories)
    if len(absent) == len(quality):
        remove_table(path)
    elif absent:
        write_table(path, quality[~quality["scan"].isin(absent)])


def _write_regions(settings: Settings, candidates: Mapping[str, Iterable[Map]]) -> None:
    selection = Selection(settings)
    unusable = _unusable_scans(settings.output_dir)
    kept_by_request = set()
    maps: dict[str, list[Map]] = {kind: [] for kind in candidates}
    for kind, candidate_maps in candidates.items():
        for one in candidate_maps:
            participant = one.name.participant
            if not one.path or participant in selection.excluded:
                continue
            if str(one.name) not in unusable:
                maps[kind].append(one)
            elif participant in selection.included:
                maps[kind].append(one)
                kept_by_request.add(participant)
    write_regions(settings.output_dir, maps, kept_by_request)


def _write_overview(settings: Settings, judged: Sequence[Record]) -> None:
    output = settings.output_dir
    unfiltered = Settings(
        settings.bids_dir, output, derivatives=settings.derivatives, bids_filter_file=settings.bids_filter_file
    )
    listed = [row.participant for row in read_participants(settings.bids_dir).rows]
    inventories = {kind: take_inventory(unfiltered, kind, listed) for kind in KINDS_SUMMARISED}
    if settings.bids_dir != output:
        _update_withdrawals(settings, inventories.values())
        _drop_absent_rows(settings, inventories.values())
        dataset = identify_dataset(settings.bids_dir)
        for record in judged:
            if not (output / record.name.record).exists():
                update_origin(output, record.name, dataset=dataset)

    records = {record.name: record for record in read_records(output)}
    withdrawn = {record.name: record for record in mark_withdrawn(output, records.values())}
    records |= withdrawn
    maps = {}
    for kind, inventory in inventories.items():
        maps[kind] = [one for one in inventory.maps if one.root != output or one.name not in withdrawn]
        if other_inputs := {record.name for record in inventory.outdated} - withdrawn.keys():
            recorded = recorded_maps(output, kind, Selection(unfiltered))
            maps[kind] += [one for one in recorded if one.name in other_inputs]
        records |= {one.name: one.record for one in maps[kind] if one.record}

    update_quality_table(output, [*records.values(), *judged])
    _write_regions(settings, maps)
    write_verdicts(output, records.values())
    write_index(output)


def write_overview(settings: Settings, judged: Iterable[Record] = ()) -> None:
    """Bring the tables in ``group`` and ``index.html`` up to date, for all participants and not only the selected.

    Args:
        settings: Those of the run. For a single file, ``bids_dir`` is the output directory.
        judged: The verdicts on the maps that its studies read.
    """
    with lock_overview(settings.output_dir):
        _write_overview(settings, list(judged))
