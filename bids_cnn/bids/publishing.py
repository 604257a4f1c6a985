"""Putting a finished folder of results in its place, without losing anything that was there."""

import filecmp
import logging
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import SoftFileLock, Timeout

from bids_cnn.bids.files import read_json, write_json
from bids_cnn.bids.names import PREVIOUS
from bids_cnn.errors import InterruptedWorkError
from bids_cnn.formats.result_migrations import FORMAT_1_FILES

log = logging.getLogger(__name__)

_LISTING = ".files.json"
_STALE_LOCK_SECONDS = 60


def _files(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_symlink() or path.is_file()}


def _own_files(folder: Path) -> set[str]:
    """The files that we wrote there, and a user did not."""
    if (folder / _LISTING).exists():
        return {*read_json(folder / _LISTING)["files"], _LISTING}
    return {name for name in _files(folder) if FORMAT_1_FILES.fullmatch(name)}


@contextmanager
def _alone(folder: Path) -> Iterator[None]:
    """Two runs must not swap one folder at once. The lock is a plain file, since cluster disks may have no other."""
    lock = SoftFileLock(folder.with_name(f".{folder.name}.lock"))
    try:
        lock.acquire(timeout=_STALE_LOCK_SECONDS)
    except Timeout:
        Path(lock.lock_file).unlink(missing_ok=True)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _move_to_previous(folder: Path) -> Path:
    (folder.parent / PREVIOUS).mkdir(exist_ok=True)
    suffix = f"{time.strftime('%Y%m%dT%H%M%S')}-{uuid.uuid4().hex[:4]}"
    return folder.rename(folder.parent / PREVIOUS / f"{folder.name}-{suffix}")


def archive_results(folder: Path) -> None:
    """Move a superseded ``folder`` of results, if it exists, under ``previous``."""
    if not folder.exists():
        return
    with _alone(folder):
        if folder.exists():
            log.info("%s is superseded, and was moved to %s", folder, _move_to_previous(folder))


def _swap(draft: Path, folder: Path) -> None:
    """Put a draft in a folder's place. Earlier results that differ are kept beside it, under ``previous``."""
    if not folder.exists():
        draft.rename(folder)
        return
    present = _files(folder)
    new = _files(draft)
    own = _own_files(folder) & present
    changed = {name for name in own if name not in new or not filecmp.cmp(folder / name, draft / name, shallow=False)}
    aside = _move_to_previous(folder)
    try:
        draft.rename(folder)
    except OSError:
        aside.rename(folder)
        raise
    for name in present - own - new:  # The user's own files stay where they were.
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (aside / name).rename(folder / name)
    if changed - {"settings.toml", _LISTING} or (present - own) & new:
        log.info("The earlier results in %s differ, and were moved to %s", folder, aside)
    else:
        aside.rename(draft)  # Deleting takes a while, and a stopped run must not leave half of a study in view.
        with suppress(OSError):
            aside.parent.rmdir()
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def publishing(folder: Path) -> Iterator[Path]:
    """A hidden folder to fill, which then takes the place of ``folder``, so that two runs' results never mix."""
    draft = folder.with_name(f".{folder.name}.{uuid.uuid4().hex[:8]}.part")
    draft.mkdir(parents=True)
    try:
        yield draft
        write_json(draft / _LISTING, {"files": sorted(_files(draft))})
    except BaseException:
        shutil.rmtree(draft, ignore_errors=True)
        raise
    try:
        with _alone(folder):
            _swap(draft, folder)
    except OSError as error:
        raise InterruptedWorkError(
            f"The new results could not take the place of {folder} ({error}). They are in {draft}"
        ) from None
