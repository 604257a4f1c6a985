"""Reading a cohort's maps, and judging whether each serves the study."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from bids_cnn.bids.maps import Map, fit_bridge
from bids_cnn.cohort.cohort import Reader
from bids_cnn.cohort.map_checks import inspect_map
from bids_cnn.errors import DataError
from bids_cnn.kinds import title_of
from bids_cnn.spatial.coverage import QC
from bids_cnn.spatial.fingerprints import fingerprint
from bids_cnn.spatial.transforms import Registration

Runs = dict[str, list[Map]]
"""For one row of a cohort, by kind of map: the runs to try in turn."""

_THREADS = 4
_ROWS_AT_ONCE = 8


def common_bridge(maps: Sequence[Map], known: Registration | None) -> Registration | None:
    """The transform from the maps' space to ours. They must all have been made alike.

    Args:
        maps: All of one kind.
        known: The transform that a saved model was trained with, if any.

    Returns:
        None if they are in our space already.
    """
    groups = defaultdict(list)
    for one in maps:
        groups[one.provenance].append(one.name.participant)
    if len(groups) > 1:
        several_versions = len({made.version for made in groups if made.version}) > 1
        message = "The maps were not all made the same way. Use --exclude, or process all alike"
        if any("distortion" in made.variant for made in groups):
            message += " (--ignore fieldmaps corrects nobody)"
        message += ":"
        for made, people in groups.items():
            message += f"\n  {made}"
            if several_versions:
                message += f", preprocessing version {made.version}"
            message += f": {', '.join(people)}"
        raise DataError(message)
    if known or not maps:
        return known
    return fit_bridge(maps)


@dataclass(frozen=True)
class Reading:
    """What a study took from one map."""

    map: Map | None
    quality: QC
    """The scan's own verdict, with the study's on whether it covers what that needs."""
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    fingerprint: np.ndarray = field(default_factory=lambda: np.zeros(0))
    unreadable: bool = False
    fwhm_mm: float = np.nan
    """The map's measured smoothness."""

    @property
    def verdict(self) -> QC:
        """Whether the scan is usable, which does not depend on the regions that a study happens to need."""
        assert self.map is not None
        faults = self.quality.faults
        if self.map.record and not self.unreadable:
            faults = self.map.quality.faults
        return QC(self.quality.measures, faults, self.map.quality.uncovered)


def _read(one: Map, read: Reader, bridge: Registration | None) -> Reading:
    if one.path is None and not one.fault:
        if one.quality.reason:
            return Reading(one, one.quality)
        return Reading(one, QC(faults=(f"has no map of {title_of(one.kind)}",)))
    try:
        volume = one.read()
        arrays, coverage = read(one, volume, bridge)
    except DataError as error:
        return Reading(one, QC(faults=(str(error),)), unreadable=True)
    uncovered = tuple(reason for reason in coverage.uncovered if reason not in one.quality.uncovered)
    fwhm_mm, failure = inspect_map(one.kind, volume)
    faults = (*coverage.faults, failure) if failure else coverage.faults
    quality = one.quality | QC(coverage.measures, faults, uncovered)
    return Reading(one, quality, arrays, fingerprint(volume), fwhm_mm=fwhm_mm)


def _first_sound(kind: str, runs: Sequence[Map], read: Reader, bridge: Registration | None) -> Reading:
    """The first of some runs that serves the study, or else the first with what is wrong with it."""
    failed = []
    for run in runs:
        reading = _read(run, read, bridge)
        if not reading.quality.reason:
            return reading
        failed.append(reading)
    if failed:
        return failed[0]
    return Reading(None, QC(faults=(f"has no map of {title_of(kind)} in the session studied",)))


def read_rows(
    rows: Sequence[Runs], readers: Mapping[str, Reader], bridges: Mapping[str, Registration | None]
) -> Iterator[list[Reading]]:
    """Read one map of each kind for each row.

    Args:
        rows: The runs to choose from.
        readers: What the study takes from each kind of map.
        bridges: For each kind, the transform to our space.

    Yields:
        For each row in turn, a reading for each of ``readers``.
    """

    def read_row(runs: Runs) -> list[Reading]:
        return [_first_sound(kind, runs[kind], read, bridges[kind]) for kind, read in readers.items()]

    with ThreadPoolExecutor(_THREADS) as pool:  # Decompression and interpolation leave Python's lock free.
        for start in range(0, len(rows), _ROWS_AT_ONCE):  # A few at a time, so that the maps do not pile up in memory.
            yield from pool.map(read_row, rows[start : start + _ROWS_AT_ONCE])
