"""Making the output folder a BIDS derivative dataset, without ever touching an input."""

import dataclasses
import json
import re
import shutil
import time
from contextlib import suppress
from itertools import chain
from pathlib import Path

import tomli_w
from filelock import BaseFileLock, FileLock

from bids_cnn import __version__
from bids_cnn.bids.files import read_text, write_json, write_text
from bids_cnn.bids.layout import describe
from bids_cnn.bids.names import (
    CACHE,
    CENTILES_TABLE,
    INDEX,
    QUALITY_TABLE,
    REGIONS_TABLE,
    VERDICTS_TABLE,
    record_pattern,
)
from bids_cnn.bids.producers import find_products
from bids_cnn.bids.selection import Selection
from bids_cnn.errors import NotWritableError, UsageError
from bids_cnn.settings import Settings

# What the BIDS specification has no words for yet: reports, records, transforms and diffusion models.
_IGNORED: tuple[str, ...] = ("*.html", "group", "log", "logs", "*_xfm.*", "*_dwimap.*", "*_dwiref.*", "*_timeseries.*")
_IGNORED += ("*_displacement.*", "*_jacobian.*", "*_stats.*")
_STALE_SECONDS = 14 * 24 * 3600
_OF_ONE_RUN = ("bids_dir", "output_dir", "age", "sex", "scan_type", "shard", "dry_run", "reports_only", "verbose")
_PAGE_MARKER = " · bids-cnn</title>".encode()
_PAGE_HEAD_BYTES = 4096
_UNENCRYPTED_CACHE = re.compile(r"[0-9a-f]{32}\.result\.npz|array-[0-9a-f]{32}")
"""The names that 0.4.0 and earlier gave to fits and to a job array's copy of the maps."""
_README = """These are results of bids-cnn, a BIDS App for brain MRI. They are for research, not for diagnosis.

index.html      the cohort at a glance, with links to every page
sub-*.html      each participant's page
sub-*/          each scan's maps, masks and tables, and in log/ its quality checks and sources
group/          the tables of all scans, and a directory for each study; a JSON file describes each table's columns
.store/         the encrypted cache of finished work; safe to delete

Images and pages show whole brains, so share them as you would skull-stripped scans.
"""


def is_ours(root: Path) -> bool:
    """Whether ``root`` is a folder whose description says that we made it."""
    if not root.is_dir():
        return False
    makers = describe(root).get("GeneratedBy")
    if not isinstance(makers, list):
        return False
    return any(isinstance(maker, dict) and maker.get("Name") == "bids-cnn" for maker in makers)


def is_simulated(root: Path) -> bool:
    """Whether the description of the dataset at ``root`` says that it, or its contrast, is simulated."""
    if root.is_file():
        return False
    description = describe(root)
    return "simulated" in f"{description.get('Name')} {description.get('GeneratedBy')}".lower()


def _check_folders(settings: Settings) -> None:
    """Refuse to write into an input, or over another dataset."""
    output = settings.output_dir
    written = [folder for folder in (output, settings.work_dir, settings.bids_database_dir) if folder]
    for root in (settings.bids_dir, *settings.derivatives):
        for folder in written:
            inside = folder.is_relative_to(root) and not is_ours(root)
            if inside and (root / "derivatives") not in folder.parents:
                raise UsageError(
                    f"{folder} is inside the input {root}; choose a folder outside it, or under derivatives/"
                )
    for option, directory in {
        "--work-dir": settings.work_dir,
        "--bids-database-dir": settings.bids_database_dir,
    }.items():
        if directory and directory.is_relative_to(output):
            raise UsageError(f"{option} would put raw data into OUTPUT_DIR; choose a directory outside {output}")
    if (output / "dataset_description.json").exists() and not is_ours(output):
        raise UsageError(f"{output} holds another dataset, which would be overwritten; choose a new folder")
    _require_no_foreign_files(output)


def _refuse_overwrite(path: Path) -> None:
    raise UsageError(
        f"{path} was not written by bids-cnn, and would be overwritten; move it, or choose a new OUTPUT_DIR"
    )


def require_own_page(path: Path) -> None:
    """Raise ``UsageError`` if the HTML file at ``path`` has content, and is not a page of ours."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        head = file.read(_PAGE_HEAD_BYTES)
    if head and _PAGE_MARKER not in head:
        _refuse_overwrite(path)


def _require_no_foreign_files(output: Path) -> None:
    """Refuse an output directory in which a user's file has a name that we write."""
    require_own_page(output / INDEX)
    if is_ours(output):
        return
    for page in output.glob("sub-*.html"):
        require_own_page(page)
    tables = [output / table for table in (QUALITY_TABLE, REGIONS_TABLE, VERDICTS_TABLE, CENTILES_TABLE)]
    images = (path for pattern in ("sub-*/**/sub-*_desc-*", "sub-*/**/sub-*_space-*") for path in output.glob(pattern))
    existing = next(filter(Path.exists, chain(tables, images)), None)
    # Users copy participants' directories without the description, and an overlapping run may have just written it.
    if existing and not any(output.glob(record_pattern())) and not is_ours(output):
        _refuse_overwrite(existing)


def lock_overview(output: Path) -> BaseFileLock:
    """Return the lock to hold while reading all records and writing the tables or the index from them."""
    return FileLock(output / CACHE / "overview.lock")


def _remove_leftovers(output: Path) -> None:
    """Remove old drafts of killed runs, and the raw scans and unencrypted fits that 0.4.0 and earlier left."""
    for draft in output.glob("group/.*.part/"):
        with suppress(FileNotFoundError):
            if time.time() - draft.stat().st_mtime > _STALE_SECONDS:  # A newer one may belong to a live run.
                shutil.rmtree(draft, ignore_errors=True)
    unencrypted = [path for path in (output / CACHE).glob("*") if _UNENCRYPTED_CACHE.fullmatch(path.name)]
    for path in (*output.glob(f".scratch-{'[a-z0-9_]' * 8}/"), *unencrypted):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def check_input(settings: Settings, *, raw: bool) -> None:
    """Refuse input folders that are not what the command takes them for.

    Args:
        settings: The run's settings, which name the folders.
        raw: Whether BIDS_DIR must be a BIDS dataset. Other tools' folders, which the group level can read as they
            are, need not be.
    """
    for root in settings.derivatives:
        describe(root)
        everyone = Selection(Settings(root, root))
        if not any(find_products(root, everyone)):
            raise UsageError(f"Nothing in {root} is recognised as a tool's result; check the folder that -d names")
    has_people = any(settings.bids_dir.glob("sub-*/"))
    has_description = (settings.bids_dir / "dataset_description.json").exists()
    is_bids = has_people and (raw or has_description)
    describe(settings.bids_dir, validate=is_bids and not settings.skip_bids_validation)


def _extend_bidsignore(path: Path) -> None:
    lines = []
    if path.exists():
        lines = read_text(path).splitlines()
    lines += [pattern for pattern in _IGNORED if pattern not in lines]
    write_text(path, "\n".join(lines) + "\n")


def _write_description(output: Path, *, simulated: bool) -> None:
    """Create ``dataset_description.json``, or update our version in it and keep what the user has added."""
    path = output / "dataset_description.json"
    if not is_ours(output):
        name = "bids-cnn results from simulated data" if simulated else "bids-cnn results"
        generators = [{"Name": "bids-cnn", "Version": __version__}]
        write_json(
            path, {"Name": name, "BIDSVersion": "1.10.0", "DatasetType": "derivative", "GeneratedBy": generators}
        )
        return
    description = describe(output)
    for generator in description["GeneratedBy"]:
        if (
            isinstance(generator, dict)
            and generator.get("Name") == "bids-cnn"
            and generator.get("Version") != __version__
        ):
            generator["Version"] = __version__
            write_json(path, description)


def prepare_output(settings: Settings, *, simulated: bool = False) -> None:
    """Make the output folder a BIDS derivative dataset. A dry run only checks that it may be one.

    Args:
        settings: The run's settings, which name the folders.
        simulated: Whether to say that the data are simulated, even if the input does not.
    """
    _check_folders(settings)
    if settings.dry_run:
        return
    output = settings.output_dir
    try:
        if is_ours(output):
            _remove_leftovers(output)
        _extend_bidsignore(output / ".bidsignore")
        _write_description(output, simulated=simulated or is_simulated(settings.bids_dir))
        if not any(output.glob("README*")):
            write_text(output / "README", _README)
    except OSError as error:
        raise NotWritableError(f"Cannot write to {settings.output_dir}: {error.strerror}") from None


def write_settings(path: Path, settings: Settings) -> None:
    """Write the ``settings`` to ``path``, as a TOML file that ``--config`` reads."""
    values = json.loads(json.dumps(dataclasses.asdict(settings), default=str))
    chosen = {key: value for key, value in values.items() if value not in (None, []) and key not in _OF_ONE_RUN}
    write_text(path, tomli_w.dumps(chosen))
