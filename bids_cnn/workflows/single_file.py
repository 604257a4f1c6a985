"""The participant level for one NIfTI file, which is copied into a small BIDS dataset and processed as any other.

The copy lies in a scratch directory outside OUTPUT_DIR, under a name of our making. So nothing of the file's own name,
which may be the patient's, can reach a record, a message or a page.
"""

import dataclasses
import logging
import math
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from bids_cnn.bids.deidentify import cap_age
from bids_cnn.bids.files import digest, read_json, write_json
from bids_cnn.bids.images import read_volume, require_whole, sidecar_of
from bids_cnn.bids.layout import Scan
from bids_cnn.bids.names import CACHE, ScanName, participant_id, session_id
from bids_cnn.bids.origins import DIGEST_ID_LENGTH, SINGLE_FILE, identify_dataset, read_origin, update_origin
from bids_cnn.bids.output import prepare_output
from bids_cnn.bids.records import read_record
from bids_cnn.bids.scan_types import NOT_USED, stated_type
from bids_cnn.engine.execution import uses_other_nodes
from bids_cnn.engine.scratch import open_scratch_directory
from bids_cnn.errors import DataError, InvalidBidsError, NoMatchError, UsageError
from bids_cnn.patient.people import read_people
from bids_cnn.patient.verdict import read_verdict
from bids_cnn.preprocessing.contrast import apparent_type, is_multi_echo_t1w
from bids_cnn.preprocessing.dwi.gradients import TooFewDirectionsError, choose_volumes, read_gradients
from bids_cnn.preprocessing.dwi.trace import is_trace_series
from bids_cnn.settings import Settings
from bids_cnn.threads import WORKING_DIRECTORY_LOCK
from bids_cnn.workflows.participant import process_scans
from bids_cnn.workflows.triage import find_acquisitions, select_scans

log = logging.getLogger(__name__)

_NOT_FOR_ONE_FILE = ("derivatives", "bids_filter_file", "bids_database_dir", "shard", "reports_only")


def _dataset_of(image: Path) -> Path | None:
    """The BIDS dataset in which a file lies where a scan does."""
    if image.parent.name not in ("anat", "dwi") or not image.name.startswith("sub-"):
        return None
    for root in image.parents[2:4]:
        if (root / "dataset_description.json").exists():
            return root
    return None


def _check_settings(settings: Settings) -> None:
    for name in settings.given(*_NOT_FOR_ONE_FILE):
        raise UsageError(f"--{name.replace('_', '-')} is for a dataset, and not for one file")
    if len(settings.participant_label) > 1 or len(settings.session_label) > 1:
        raise UsageError("One file has one participant label, and one session label")
    for label in (*settings.participant_label, *settings.session_label):
        if not re.fullmatch(r"(?i:sub-|ses-)?[A-Za-z0-9]{1,64}", label):
            raise UsageError(f"A label has only the letters A to Z and digits, unlike '{label}'")
    folder = settings.bids_dir.parent.resolve()
    is_among_results = any(folder.is_relative_to(person) for person in settings.output_dir.glob("sub-*/"))
    if is_among_results or folder in (settings.output_dir, settings.work_dir):
        raise UsageError(f"{settings.bids_dir} lies where we would write; choose a new folder for the output")


def _gradient_tables(image: Path) -> dict[str, Path]:
    """The files of b-values and vectors that lie beside an image, by their role."""
    tables = {}
    for role in ("bval", "bvec"):
        for ending in (f".{role}s", f".{role}"):
            path = sidecar_of(image).with_suffix(ending)
            if path.exists():
                tables[role] = path
    return tables


def _check_series(image: Path, volumes: int, metadata: dict[str, Any], settings: Settings) -> None:
    """Refuse a file of several volumes that gives no tensor, while a message can still name the user's own files."""
    if settings.scan_type not in (None, "dwi"):
        raise DataError(f"{image} has {volumes} volumes, and one of the type {settings.scan_type} has one; split it")
    tables = _gradient_tables(image)
    if not tables and sidecar_of(image).stem.endswith("_ADC"):
        raise DataError(
            f"{image} has {volumes} volumes, so it is no ADC map but dcm2niix's copy of a series with its trace "
            "image; give the file without _ADC in its name"
        )
    if is_trace_series({"image": image, **tables}, metadata, settings.b0_threshold):
        return
    for role in ("bval", "bvec"):
        if role not in tables:
            table = sidecar_of(image).with_suffix(f".{role}")
            raise DataError(f"{image} has {volumes} volumes, like a diffusion series, but no {table.name} beside it")
    try:
        choose_volumes(read_gradients(image, tables["bval"], tables["bvec"], settings.b0_threshold))
    except TooFewDirectionsError as error:
        raise DataError(f"{image}: {error}. Without a full series, give the scanner's ADC map") from None


def _type_of_volume(image: Path, metadata: dict[str, Any]) -> str:
    """The type of a 3D image without ``--scan-type``. One that is said to be of use is checked later on."""
    stated = stated_type(image, metadata)
    if stated in ("T1w", "ADC"):
        return stated
    try:
        apparent = apparent_type(read_volume(image))
    except DataError as error:
        raise DataError(f"{image}: {error}") from None
    way_out = "If it is a T1w scan or an ADC map, say so with --scan-type"
    if stated is None:
        if apparent in NOT_USED:
            raise DataError(f"{image} looks like {NOT_USED[apparent]}. {way_out}")
        return apparent

    # An ADC map may bear only its protocol's name, such as diff_trace, and FA may be someone's initials.
    if apparent == "ADC" and stated != "T2w":
        return apparent
    if apparent == "T1w" and stated in ("FA", "eADC") and not metadata:
        return apparent
    raise DataError(f"By its name or sidecar, {image} is {NOT_USED[stated]}. {way_out}")


def _stem_for(image: Path, settings: Settings) -> str:
    """The entities of the results: the labels given, else those of a BIDS name, else a digest of the content."""
    if settings.participant_label:
        parts = [participant_id(settings.participant_label[0])]
    elif re.fullmatch(r"sub-[A-Za-z0-9]+(_[a-z]+-[A-Za-z0-9]+)*(_[A-Za-z0-9]+)?", sidecar_of(image).stem):
        parts = ScanName.of(image, "").stem.split("_")
    else:
        parts = [participant_id(digest(image)[:DIGEST_ID_LENGTH])]
    if settings.session_label:
        parts = [part for part in parts if not part.startswith("ses-")]
        parts.insert(1, session_id(settings.session_label[0]))
    return "_".join(parts)


def _loose_scan(image: Path, settings: Settings) -> dict[Path, Scan]:
    """The scan that a file holds, with what lies beside it, by its place in a dataset."""
    volumes = require_whole(image)[1]
    metadata = {}
    if sidecar_of(image).exists():
        metadata = read_json(sidecar_of(image))
    files = {"image": image}
    declared_type = settings.scan_type or stated_type(image, metadata)
    if volumes > 1 and not _gradient_tables(image) and is_multi_echo_t1w(image, declared_type):
        scan_type = "T1w"
    elif volumes > 1:
        _check_series(image, volumes, metadata, settings)
        scan_type = "dwi"
        files |= _gradient_tables(image)
    elif settings.scan_type == "dwi":
        raise DataError(f"{image} has one volume, so it is no diffusion series")
    else:
        scan_type = settings.scan_type or _type_of_volume(image, metadata)

    name = ScanName(_stem_for(image, settings), "dwi")
    if scan_type == "T1w":
        name = ScanName(name.stem, "anat")
    extension = ".nii"
    if image.suffix.lower() == ".gz":
        extension = ".nii.gz"
    return {name.file(scan_type, extension): Scan(name, files, metadata)}


def _scan_in_dataset(image: Path, root: Path, settings: Settings) -> dict[Path, Scan]:
    """The acquisition that a file belongs to, with its further runs and fieldmap, by their places in their dataset."""
    own = Settings(root, settings.output_dir, ignore=settings.ignore, b0_threshold=settings.b0_threshold)
    own = dataclasses.replace(own, participant_label=(ScanName.of(image, "").participant,), skip_bids_validation=True)
    try:
        scans = select_scans(own)
    except (NoMatchError, InvalidBidsError):  # The file is then judged as one that lies anywhere.
        return {}
    for scan in find_acquisitions(scans, own):
        if not scan.fault and image in [series.files["image"] for series in scan.series]:
            parts = [*scan.series, *filter(None, [scan.reverse])]
            return {part.files["image"].relative_to(root): part for part in parts}
    return {}


def _merge_given_demographics(name: ScanName, checksum: str, settings: Settings) -> tuple[float | None, str | None]:
    """Return ``--age`` and ``--sex``, each from this run or else from the last run that gave it for the same file."""
    output = settings.output_dir
    origin = read_origin(output, name)
    age, sex = None, None
    if origin.checksum == checksum:
        age, sex = origin.age, origin.sex
    elif origin.dataset is None and (verdict := read_verdict(output, name)):  # 0.4.0 stored them only there.
        age, sex = verdict.age, verdict.sex
    return age if settings.age is None else settings.age, settings.sex or sex


def _fill_demographics(settings: Settings, image: Path, root: Path | None) -> Settings:
    """Return ``settings`` with a missing age or sex taken from the tables of the dataset at ``root``."""
    if root is None:
        return settings
    name = ScanName.of(image, image.parent.name)
    listed = read_people(Settings(root, settings.output_dir), [name])[name]
    if settings.age is None and not math.isnan(listed.age):
        settings = dataclasses.replace(settings, age=listed.age)
    return dataclasses.replace(settings, sex=settings.sex or listed.sex)


def _copy_into(root: Path, scans: dict[Path, Scan]) -> None:
    for place, scan in scans.items():
        copy = root / place
        write_json(sidecar_of(copy), scan.metadata)
        shutil.copyfile(scan.files["image"], copy)
        for role in scan.files.keys() & {"bval", "bvec"}:
            shutil.copyfile(scan.files[role], sidecar_of(copy).with_suffix(f".{role}"))


@contextmanager
def _reserved(name: ScanName, checksum: str, settings: Settings) -> Iterator[None]:
    """Refuse a name that has another file's results, and keep other runs from it meanwhile."""
    with ExitStack() as held:
        if not settings.dry_run:
            held.enter_context(FileLock(settings.output_dir / CACHE / f"{name}.lock"))
        record_file = settings.output_dir / name.record
        if record_file.exists():
            record = read_record(record_file)
            checksums = [source["checksum"] for source in record.sources.values()]
            if record.files and checksum not in checksums:
                raise UsageError(
                    f"{settings.output_dir} has the results of another file as {name}; give this one its own "
                    "--participant-label, or a --session-label if it is of the same person"
                )
        yield


def _process(scans: list[Scan], name: ScanName, settings: Settings) -> None:
    """As ``process_scans``, but the error has the cause, since a Python caller sees no log."""
    try:
        process_scans(scans, settings)
    except DataError:
        record_file = settings.output_dir / name.record
        if settings.dry_run or settings.stop_on_first_crash or not record_file.exists():
            raise
        raise DataError(f"{name} could not be processed: {read_record(record_file).reason}") from None


def _process_file(settings: Settings) -> ScanName:
    _check_settings(settings)
    output = settings.output_dir
    image = settings.bids_dir.parent.resolve() / settings.bids_dir.name
    root = _dataset_of(image)
    parts = {}
    if root and not settings.given("participant_label", "session_label", "scan_type"):
        parts = _scan_in_dataset(image, root, settings)
    dataset = identify_dataset(root) if root and parts else SINGLE_FILE
    parts = parts or _loose_scan(image, settings)
    prepare_output(dataclasses.replace(settings, bids_dir=root or image))

    with open_scratch_directory(settings, shared=uses_other_nodes(settings)) as scratch:
        _copy_into(scratch / "bids", parts)
        copied = dataclasses.replace(settings, bids_dir=scratch / "bids", study=(), skip_bids_validation=True)
        scans = [dataclasses.replace(scan, original_image=image) for scan in select_scans(copied)]
        name = find_acquisitions(scans, copied)[0].name
        log.info("%s is processed as %s.", image.name, name)
        checksum = digest(image)
        with _reserved(name, checksum, settings):
            age, sex = _merge_given_demographics(name, checksum, settings)
            if not settings.dry_run:
                stored_age = None if age is None else cap_age(age)
                update_origin(output, name, dataset=dataset, withdrawn="", checksum=checksum, age=stored_age, sex=sex)
            settings = _fill_demographics(dataclasses.replace(settings, age=age, sex=sex), image, root)
            # The output folder stands for the dataset, so that the results of earlier files stay in its tables.
            _process(scans, name, dataclasses.replace(settings, bids_dir=output, participant_label=(name.participant,)))
    return name


def process_file(settings: Settings) -> ScanName:
    """Run the participant level on one file. Calls from several threads take turns.

    Args:
        settings: Those of the run, with the file as ``bids_dir``.

    Returns:
        The name that its results have.

    Raises:
        DataError: If the file is no scan that we can use, or could not be processed.
    """
    with WORKING_DIRECTORY_LOCK:
        return _process_file(settings)
