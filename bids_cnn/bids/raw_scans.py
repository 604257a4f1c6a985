"""Finding raw scans with pybids, each with the gradient tables and metadata that it inherits."""

import dataclasses
import re
import tempfile
import warnings
from collections.abc import Collection
from pathlib import Path

from bids import BIDSLayout, BIDSLayoutIndexer
from bids_validator import BIDSValidator
from pathspec import GitIgnoreSpec
from sqlalchemy.exc import DatabaseError

from bids_cnn.bids.files import read_text
from bids_cnn.bids.layout import Inheritance, Scan, suffix_of
from bids_cnn.bids.names import ScanName, entities_of, natural_order
from bids_cnn.bids.producers import files_under
from bids_cnn.bids.selection import Selection
from bids_cnn.errors import DataError, InvalidBidsError, UsageError
from bids_cnn.settings import Settings

_DATABASE = "layout_index.sqlite"
_DATATYPES = {"dwi": "dwi", "ADC": "dwi", "adc": "dwi", "T1w": "anat", "UNIT1": "anat"}
"""The folder of each suffix that is read. Public stroke datasets spell ADC in small letters."""
_EXTENSIONS = (".nii", ".nii.gz")


def _is_bids(relative: Path) -> bool:
    return bool(BIDSValidator.is_bids(f"/{relative.as_posix()}"))


def is_adc_name(image: Path) -> bool:
    """Return whether the suffix of ``image`` is that of a scanner's ADC map."""
    return suffix_of(image).upper() == "ADC"


def _has_valid_name(relative: Path) -> bool:
    """Return whether BIDS allows a scan's path. An ADC map must only lie in a participant's ``dwi`` directory."""
    if is_adc_name(relative):
        return relative.parent.name == "dwi" and relative.parts[0].startswith("sub-")
    return _is_bids(relative)


def _index(root: Path, participants: set[str]) -> BIDSLayout:
    """Only people's folders are entered, and only images indexed: each file costs pybids about a millisecond."""
    ignore = [r"^/(?!sub-)", r"/\.", r"^/sub-[^/]+(/ses-[^/]+)?/(?!ses-|anat|dwi)", r"\.(json|tsv|bval|bvec)$"]
    if participants:
        wanted = "|".join(re.escape(participant) for participant in participants)
        ignore.append(f"^/(?!({wanted})(/|$))")
    patterns = [re.compile(f"(?!^/\\.?$){pattern}") for pattern in ignore]  # The root itself is never ignored.
    indexer = BIDSLayoutIndexer(validate=False, ignore=patterns, index_metadata=False)
    return BIDSLayout(root, validate=False, indexer=indexer)


def _stored_index(root: Path, folder: Path, selection: Selection) -> BIDSLayout:
    """Other tools may use the index after us, so one that we make is complete."""
    try:
        if not (folder / _DATABASE).exists():
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as draft:
                BIDSLayout(root, validate=False, database_path=draft)
                Path(draft, _DATABASE).replace(folder / _DATABASE)
        layout = BIDSLayout(database_path=folder)
    except (DatabaseError, ValueError) as error:
        raise DataError(f"The index in {folder} cannot be used ({error}); leave out --bids-database-dir") from None
    if Path(layout.root) != root:
        raise UsageError(f"{folder} is an index of {layout.root}, not of {root}; name another folder")
    indexed = set(layout.get(return_type="file"))
    for path in files_under(root, selection):
        is_scan = path.name.endswith(_EXTENSIONS) and suffix_of(path) in _DATATYPES
        if is_scan and str(path) not in indexed and _has_valid_name(path.relative_to(root)):
            raise UsageError(f"The index in {folder} is out of date, since it lacks {path}; delete it")
    return layout


def _scan(image: Path, name: ScanName, inheritance: Inheritance, root: Path) -> Scan:
    """A series without its tables is no fault yet, since it may be a lone b = 0 image or a scanner's own map."""
    suffix = suffix_of(image)
    files = {"image": image}
    if name.datatype == "dwi":
        for role in ("bval", "bvec"):
            tables = inheritance.files(image, suffix, f".{role}")
            if tables:
                files[role] = tables[-1]
    try:
        return Scan(name, files, inheritance.metadata(image, suffix), root=root)
    except DataError as error:
        return Scan(name, files, fault=str(error), root=root)


def _ignored(root: Path) -> GitIgnoreSpec:
    lines = []
    if (root / ".bidsignore").exists():
        lines = read_text(root / ".bidsignore").splitlines()
    return GitIgnoreSpec.from_lines(lines)


def _images_of(person: Path, folder: str) -> list[Path]:
    """The NIfTI files in one kind of folder of a person, in any session."""
    paths = [*person.glob(f"{folder}/sub-*.nii*"), *person.glob(f"ses-*/{folder}/sub-*.nii*")]
    return sorted(path for path in paths if path.name.endswith(_EXTENSIONS))


def find_field_images(scan: Scan, directory: str, suffixes: Collection[str] = ()) -> list[Scan]:
    """Find the images from which a susceptibility field might be estimated, in all sessions of one participant.

    Args:
        scan: One of that participant's diffusion series.
        directory: ``fmap`` or ``dwi``.
        suffixes: The BIDS suffixes to keep. By default, all but the magnitudes of a gradient-echo fieldmap.
    """
    assert scan.root is not None
    paths = [path for path in _images_of(scan.root / scan.name.participant, directory) if "_magnitude" not in path.name]
    paths = [path for path in paths if not suffixes or suffix_of(path) in suffixes]
    if not paths:
        return []
    ignored = _ignored(scan.root)
    inheritance = Inheritance(scan.root)
    kept = [path for path in paths if not ignored.match_file(path.relative_to(scan.root))]
    return [_scan(path, ScanName.of(path, "dwi"), inheritance, scan.root) for path in kept]


def has_images(root: Path, participant: str, datatype: str) -> bool:
    """Return whether a ``participant`` has a NIfTI file of any suffix in a ``datatype`` directory under ``root``."""
    return bool(_images_of(root / participant, datatype))


def raw_images(root: Path, participant: str, datatype: str) -> list[Path]:
    """Take a quick look, without an index, at one person's raw images.

    Args:
        root: The dataset's folder.
        participant: Such as ``sub-01``.
        datatype: ``dwi`` or ``anat``.

    Returns:
        The images' paths, sorted.
    """
    images = _images_of(root / participant, datatype)
    return [path for path in images if _DATATYPES.get(suffix_of(path)) == datatype and _is_raw(path)]


def _is_raw(image: Path) -> bool:
    entities = entities_of(image)
    return entities.get("part", "mag") == "mag" and "desc" not in entities and "space" not in entities


def _images(settings: Settings, selection: Selection) -> list[Path]:
    """The dataset's diffusion series, ADC maps and T1w images.

    pybids reads entities from the whole path, so in /data/dwi/study it takes every scan for a diffusion scan. Only
    the suffix and the extension, which end the path, are left to it.
    """
    database = settings.bids_database_dir
    with warnings.catch_warnings(action="ignore"):
        if database and (not settings.dry_run or (database / _DATABASE).exists()):
            layout = _stored_index(settings.bids_dir, database, selection)
        else:
            layout = _index(settings.bids_dir, selection.participants)
    files = layout.get(return_type="file", suffix=list(_DATATYPES), extension=list(_EXTENSIONS))
    return [Path(file) for file in files]


def find_scans(settings: Settings, selection: Selection, datatypes: Collection[str]) -> list[Scan]:
    """Find the raw magnitude images.

    Args:
        settings: The run's settings, which name the dataset.
        selection: The people, sessions and filters to keep.
        datatypes: Any of ``dwi`` and ``anat``.

    Returns:
        A scan for each image, in the order of their names. An ADC map may have the same name as a series.

    Raises:
        InvalidBidsError: If one of them has a name that BIDS does not allow.
    """
    root = settings.bids_dir
    inheritance = Inheritance(root)
    ignored = _ignored(root)
    scans: dict[tuple[ScanName, bool], Scan] = {}
    invalid = []
    for image in _images(settings, selection):
        relative = image.relative_to(root)
        name = ScanName.of(image, image.parent.name)
        if name.datatype not in datatypes or _DATATYPES.get(suffix_of(image)) != name.datatype:
            continue
        if not _is_raw(image) or not relative.parts[0].startswith("sub-"):
            continue
        if not selection.admits(name) or ignored.match_file(relative):
            continue
        is_adc = is_adc_name(image)
        is_valid = settings.skip_bids_validation or _has_valid_name(relative)
        if name.participant != relative.parts[0] or not is_valid:
            invalid.append(str(relative))
        elif (name, is_adc) in scans:
            other = scans[name, is_adc]
            fault = f"{image} and {other.files['image']} are one scan; remove one"
            scans[name, is_adc] = dataclasses.replace(other, fault=fault)
        else:
            scans[name, is_adc] = _scan(image, name, inheritance, root)
    if invalid:
        raise InvalidBidsError(f"These names are not valid BIDS; rename them: {', '.join(invalid)}")
    return sorted(scans.values(), key=lambda scan: natural_order(str(scan.name)))
