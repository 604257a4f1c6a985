"""``group/regions.tsv``: each region's volume and values, in every usable scan."""

import io
import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm import tqdm

from bids_cnn.bids.files import read_text
from bids_cnn.bids.maps import Map, fit_bridge, on_grid
from bids_cnn.bids.names import REGIONS_TABLE
from bids_cnn.bids.result_tables import parse_results, read_results, remove_table, write_table
from bids_cnn.cohort.choice import choose_protocol
from bids_cnn.engine.execution import seconds_between_updates
from bids_cnn.errors import DataError
from bids_cnn.formats.result_migrations import migrate_regions_table
from bids_cnn.settings import TENSOR_MAPS
from bids_cnn.spatial.coverage import LEAST_REGION_COVERAGE
from bids_cnn.spatial.grids import GRID_3MM
from bids_cnn.spatial.regions import RegionVoxels, labels_at, sided_regions
from bids_cnn.spatial.template import brain_mask
from bids_cnn.spatial.transforms import Registration

log = logging.getLogger(__name__)

KINDS_SUMMARISED = ("gm", *TENSOR_MAPS)
_KEYS = ["participant_id", "session_id", "region"]
_SIZES = ["volume_ml", "head_size_ml", "head_size_estimated", "caution"]
"""What the tables of both a T1w and a diffusion scan may have."""
_WORTH_ANNOUNCING = 100
"""With so many people, the table may take a second or more."""


@cache
def _brain_regions() -> RegionVoxels:
    """The regions within the brain, among all voxels of the 3 mm grid."""
    brain = brain_mask(GRID_3MM)
    labels = [(own * brain).ravel() for own in labels_at(GRID_3MM.points())]
    return RegionVoxels(labels, GRID_3MM.spacing.prod() / 1000)


def _summarise_map(one: Map, bridge: Registration | None) -> tuple[str, np.ndarray] | None:
    """The column of another tool's map, and its figures (regions,). Regions that the map does not reach have NaN."""
    try:
        values, reached = on_grid(one.read(), GRID_3MM, bridge)
    except DataError:  # A study that needs the map says what is wrong with it.
        return None
    kind = one.kind
    if kind == "gm" and one.provenance.modulated:
        kind = "gm_volume"
    column, figures = _brain_regions().summarise(kind, values.ravel())
    if not reached.all():
        figures[_brain_regions().means(reached.ravel()) < LEAST_REGION_COVERAGE] = np.nan
    return column, figures


def _from_maps(maps: Sequence[Map]) -> pd.DataFrame:
    """The rows of maps that one other tool made in one way, and that have no table of their own."""
    summarise = partial(_summarise_map, bridge=fit_bridge(maps))
    with ThreadPoolExecutor(4) as pool:
        summaries = pool.map(summarise, maps)
        progress = tqdm(summaries, REGIONS_TABLE.name, len(maps), delay=1, mininterval=seconds_between_updates())
        read = [(one.name, summary) for summary, one in zip(progress, maps, strict=True) if summary]
    if not read:
        return pd.DataFrame()
    scans = pd.DataFrame([(name.participant, name.session) for name, _ in read], columns=_KEYS[:2])
    table = scans.merge(pd.Series(list(sided_regions()), name="region"), how="cross")
    column = read[0][1][0]
    table[column] = np.concatenate([figures for _, (_, figures) in read])
    return table


def _own_tables(maps: Sequence[Map]) -> Iterator[pd.DataFrame]:
    """The rows that the participant level wrote, in one table for each set of columns.

    pandas takes as long to start on a table as to parse thousands of rows, so the files are joined as text.
    """
    rows: dict[str, list[str]] = defaultdict(list)
    for one in maps:
        try:
            header, _, body = read_text(one.root / one.name.stats("regions")).partition("\n")
        except DataError:
            continue
        scan = f"{one.name.participant}\t{one.name.session}\t"
        rows[header] += [scan + row for row in body.split("\n") if row]
    for header, own in rows.items():
        table = parse_results(io.StringIO("\n".join([f"participant_id\tsession_id\t{header}", *own])))
        yield migrate_regions_table(table)


def _one_run_each(maps: Sequence[Map]) -> list[Map]:
    """Each session's run of the cohort's protocol."""
    runs = defaultdict(list)
    for one in maps:
        runs[f"{one.name.participant} {one.name.session}"].append(one)
    return [own[0] for own in choose_protocol(runs).runs.values() if own]


def _regional_values(maps: Sequence[Map]) -> pd.DataFrame:
    """The values of one kind of map, indexed by person, session and region."""
    chosen = _one_run_each(maps)
    with_table = []
    without = defaultdict(list)
    for one in chosen:
        if one.has(one.name.stats("regions")):
            with_table.append(one)
        else:
            without[one.provenance].append(one)
    tables = [*_own_tables(with_table), *map(_from_maps, without.values())]
    table = pd.concat([pd.DataFrame(columns=_KEYS, dtype=str), *tables])
    position = {one.name.participant: number for number, one in enumerate(chosen)}
    table = table.sort_values("participant_id", key=lambda people: people.map(position), kind="stable")
    return table.set_index(_KEYS)


def _joined(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """The tables of all kinds side by side. A row's sizes all come from the first scan that has a head size."""
    joined = pd.DataFrame()
    for own in tables.values():
        table = own.copy()
        if "head_size_ml" in joined:
            measured = table.index.isin(joined.index[joined["head_size_ml"].notna()])
            table.loc[measured, table.columns.intersection(_SIZES)] = None
        joined = table if joined.empty else joined.combine_first(table)
    columns = dict.fromkeys(["volume_ml", *(name for table in tables.values() for name in table)])
    return joined.reindex(columns=list(columns)).infer_objects().reset_index()


def _with_lesions(table: pd.DataFrame, maps: Sequence[Map]) -> pd.DataFrame:
    """Add whether unusual tissue touches each region, for the visits whose ``maps`` were searched for it."""
    searched = set()
    touched: set[tuple[str, ...]] = set()
    for one in maps:
        patches = one.root / one.name.stats("unusual")
        if not (one.has(one.name.unusual) and patches.exists()):
            continue
        visit = (one.name.participant, one.name.session)
        searched.add(visit)
        if one.quality.measures["unusual_tissue_ml"]:
            for regions in read_results(patches)["regions_touched"].dropna():
                touched.update((*visit, region) for region in regions.split(", "))
    if not searched:
        return table
    rows = pd.MultiIndex.from_frame(table[_KEYS])
    flags = pd.Series(rows.isin(touched), table.index, "boolean")
    return table.assign(unusual_tissue=flags.where(rows.droplevel("region").isin(searched)))


def write_regions(output: Path, maps: Mapping[str, Sequence[Map]], kept_by_request: Collection[str]) -> None:
    """Write a row for each person, session and region, or remove the table if no scan gives any.

    Args:
        output: The output folder.
        maps: For each of ``KINDS_SUMMARISED``, the maps to use.
        kept_by_request: The people whose unusable scans are among them.
    """
    people = {one.name.participant for own in maps.values() for one in own}
    if len(people) >= _WORTH_ANNOUNCING:
        log.info("Writing %s for %d people.", REGIONS_TABLE, len(people))
    tables = {}
    for kind in KINDS_SUMMARISED:
        # A scan's own table has all of its maps' values.
        own = [one for one in maps[kind] if kind in ("gm", "md") or not one.has(one.name.stats("regions"))]
        values = _regional_values(own)
        if len(values):
            tables[kind] = values

    path = output / REGIONS_TABLE
    if not tables:
        remove_table(path)
        return
    table = _with_lesions(_joined(tables), [*_one_run_each(maps["gm"]), *_one_run_each(maps["md"])])
    if kept_by_request:
        table["kept_by_request"] = table["participant_id"].isin(kept_by_request)
    write_table(path, table.replace({"session_id": {"": None}}))
