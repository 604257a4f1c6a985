"""Choosing the scans to work on, and finding what is wrong with them before any work starts."""

import dataclasses
import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from bids_cnn.bids.discovery import gather_scans
from bids_cnn.bids.images import read_header, require_whole
from bids_cnn.bids.layout import PEOPLE_FOLDERS, Scan
from bids_cnn.bids.raw_scans import is_adc_name
from bids_cnn.bids.records import read_record, read_records
from bids_cnn.bids.scan_types import NOT_USED, SCANNER, is_described_as_b0, stated_type
from bids_cnn.bids.selection import Selection
from bids_cnn.engine.cache import Cache
from bids_cnn.errors import DataError, NoInputError, NoMatchError
from bids_cnn.preprocessing.anat.loading import MAX_ECHO_COUNT
from bids_cnn.preprocessing.dwi.acquisitions import Visit
from bids_cnn.preprocessing.dwi.gradients import choose_volumes, read_gradients
from bids_cnn.preprocessing.dwi.trace import is_trace_series
from bids_cnn.settings import Settings
from bids_cnn.studies import studies_of
from bids_cnn.workflows.person import ProcessScan

log = logging.getLogger(__name__)


def _everyone(settings: Settings) -> set[str]:
    """The names of all people's folders in the inputs."""
    people = set()
    for root in (settings.bids_dir, *settings.derivatives):
        for pattern in PEOPLE_FOLDERS:
            people |= {folder.name for folder in root.glob(pattern)}
    return people


def _what_is_there(root: Path) -> str:
    """The end of a sentence on a folder without scans, if its images suggest what went wrong."""
    for image in sorted([*root.glob("sub-*/dwi/*.nii*"), *root.glob("sub-*/ses-*/dwi/*.nii*")]):
        stated = stated_type(image, {})
        if stated in NOT_USED:
            return f"; {image.name} is {NOT_USED[stated]}"
    if any(root.glob("*.nii*")):
        return " in BIDS's folders; to process a NIfTI file that lies in it, give that file in place of the folder"
    return ""


def select_scans(settings: Settings) -> list[Scan]:
    """Find the scans that the participant level should process.

    Args:
        settings: The run's settings. In a job array, only this task's people are looked for.

    Returns:
        The scans of the kinds that the chosen studies need. Each diffusion series is still one of its own.

    Raises:
        NoMatchError: If a person who was asked for has no scan, or the filters leave none.
        NoInputError: If the dataset has none.
    """
    datatypes = sorted({datatype for study in studies_of(settings) for datatype in study.datatypes(settings)})
    selection = Selection(settings)
    if settings.shard:  # Chosen by folder name, so that no task indexes more than its own people.
        index, count = settings.shard
        people = sorted(selection.participants or _everyone(settings))
        selection.participants = set(people[index - 1 :: count])
        if not selection.participants:
            return []
        return gather_scans(settings, selection, datatypes)[0]
    scans, finished = gather_scans(settings, selection, datatypes)
    if finished:
        log.info("%d scans already have maps in an MNI space, which the group level reads as they are.", len(finished))
    found = {scan.name.participant for scan in scans} | {name.participant for name in finished}
    absent = sorted(selection.participants - found)
    if absent:
        raise NoMatchError(f"No DWI or T1w scan of {', '.join(absent)} matches in {settings.bids_dir}")
    if not found and selection:
        raise NoMatchError(f"{settings.bids_dir} has no DWI or T1w scan that matches the filters")
    if not found:
        raise NoInputError(f"{settings.bids_dir} has no DWI or T1w scan{_what_is_there(settings.bids_dir)}")
    return scans


def _check(scan: Scan, settings: Settings) -> int:
    """Read the headers and the gradient table. Returns the number of values."""
    if scan.fault:
        raise DataError(scan.fault)
    headers = {path: require_whole(path) for path in scan.sources() if ".nii" in path.name}
    image = scan.files["image"]
    volumes = headers[image][1]
    max_volume_count = MAX_ECHO_COUNT if scan.name.datatype == "anat" and not scan.producer else 1
    if "bval" in scan.files and scan.producer not in ("", SCANNER):
        choose_volumes(read_gradients(image, scan.files["bval"], scan.files["bvec"], settings.b0_threshold))
    elif "bval" not in scan.files and volumes > max_volume_count:
        raise DataError(f"{image} has {volumes} volumes where one is expected; split it")
    return sum(math.prod(grid.shape) * count for grid, count in headers.values())


def _map_type(scan: Scan) -> str | None:
    """What a raw diffusion image is said to be, if it is one of the scanner's own maps."""
    image = scan.files["image"]
    if is_adc_name(image) and not is_described_as_b0(scan.metadata):
        return "ADC"
    with suppress(DataError):  # Its fault is reported as that of a series.
        if read_header(image)[1] == 1:
            return stated_type(image, scan.metadata)
    return None


def _as_adc_source(scan: Scan, *roles: str) -> Scan:
    """Return an ADC map or a trace series as a scan to process, with only the files of these ``roles``."""
    return dataclasses.replace(scan, files={role: scan.files[role] for role in roles}, producer=SCANNER)


def _sort_visit(scans: Sequence[Scan], settings: Settings) -> tuple[list[Scan], list[Scan]]:
    """One visit's diffusion scans to process, and the spare images that give no MD, each with the reason.

    A tensor series takes precedence over an ADC map, and that over a trace series.
    """
    types = {scan.files["image"]: _map_type(scan) for scan in scans}
    maps = [scan for scan in scans if types[scan.files["image"]] == "ADC"]
    others = [scan for scan in scans if scan not in maps]
    present = [scan for scan in others if not _was_dropped(scan, settings.output_dir)]
    misnamed = [scan for scan in present if is_adc_name(scan.files["image"])]
    visit = Visit([scan for scan in present if scan not in misnamed], settings)
    traces = []
    if not visit.acquisitions:
        readable = [scan for scan in present if not scan.fault]
        traces = [scan for scan in readable if is_trace_series(scan.files, scan.metadata, settings.b0_threshold)]
    trace_images = {scan.files["image"] for scan in traces}
    refused = [scan for scan in visit.refused if scan.files["image"] not in trace_images]
    spare = []
    for scan in (*visit.spare, *misnamed):
        image = scan.files["image"]
        if scan in misnamed or types[image] in NOT_USED:
            scan = dataclasses.replace(scan, fault=f"{image} is {NOT_USED[types[image] or 'T2w']}")
        if image not in trace_images:
            spare.append(scan)

    if visit.acquisitions or refused or len(present) < len(others):
        for scan in maps:
            log.debug("Left out %s: the series takes its place.", scan.files["image"].name)
        return visit.acquisitions + refused, spare
    by_name = {scan.name: _as_adc_source(scan, "image") for scan in maps}
    return list(by_name.values()) or [_as_adc_source(scan, "image", "bval") for scan in traces], spare


def find_acquisitions(scans: Sequence[Scan], settings: Settings) -> list[Scan]:
    """Merge raw diffusion series, and pass over what a better image makes needless.

    Args:
        scans: What ``select_scans`` found.
        settings: The run's settings.

    Returns:
        The scans to process. An ADC map is among them only if its visit has no series that could give a tensor, and
        an image that gives no MD only if the person has none that does.
    """
    series_by_visit = defaultdict(list)
    found = []
    for scan in scans:
        if scan.name.datatype == "dwi" and not scan.producer:
            series_by_visit[scan.name.participant, scan.name.session].append(scan)
        else:
            found.append(scan)
    spare = []
    for series in series_by_visit.values():
        chosen, unused = _sort_visit(series, settings)
        found += chosen
        spare += unused
    with_a_run = {scan.name.participant for scan in found if scan.name.datatype == "dwi"}
    for scan in spare:
        if scan.name.participant in with_a_run:
            log.info("Left out %s: it has too few diffusion directions for a tensor.", scan.name)
        else:
            found.append(scan)
    return [scan for scan in found if not _was_dropped(scan, settings.output_dir)]


def _was_dropped(scan: Scan, output: Path) -> bool:
    """Whether a scan was processed before its content was dropped from a DataLad dataset."""
    image = scan.files.get("image")
    if image is None or not image.is_symlink() or image.exists():
        return False
    records = read_records(output, scan.name.participant)
    return any(Path(file).name == image.name for record in records for file in record.sources)


def triage(scans: list[Scan], settings: Settings) -> list[ProcessScan]:
    """Make a job for each scan. Every fault that is already plain is reported before any image is read through.

    Args:
        scans: What ``select_scans`` found.
        settings: The run's settings.

    Returns:
        The jobs, sorted by person. Merged series share one, and that of a refused scan carries the fault.
    """
    cache = Cache(settings.output_dir)
    sound = []
    refused = []
    for scan in find_acquisitions(scans, settings):
        for note in scan.notes:
            log.info("%s: %s", scan.name, note)
        record_file = cache.root / scan.name.record
        if record_file.exists():
            read_record(record_file)  # One from a newer version must not be overwritten.
        b0_threshold = 0.0  # So that a scan without b-values is not done again when the option changes.
        if "bval" in scan.files:
            b0_threshold = settings.b0_threshold
        try:
            sound.append(ProcessScan(cache, scan, b0_threshold, _check(scan, settings)))
        except DataError as error:
            log.error("%s", error)
            refused.append(ProcessScan(cache, dataclasses.replace(scan, fault=str(error))))
    if refused and settings.stop_on_first_crash:
        raise DataError("Stopped before any work, because of the faults above")

    with ThreadPoolExecutor(4) as pool:  # Each job keeps its key. Hashing leaves Python's lock free.
        list(pool.map(lambda job: job.key, sound))
    return sorted(sound + refused, key=lambda job: job.scan.name.participant)
