"""Scratch directories. They hold raw scans and images with faces, so they are never inside OUTPUT_DIR."""

import fcntl
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bids_cnn.errors import UsageError
from bids_cnn.settings import Settings

_PREFIX = ".bids-cnn-scratch-"
_STALE_SECONDS = 14 * 24 * 3600


def choose_scratch_parent(settings: Settings, *, shared: bool = False) -> Path:
    """Choose the directory in which to create scratch directories.

    Args:
        settings: ``work_dir`` takes precedence. A dry run does not create it.
        shared: Whether a cluster's other nodes must see it. It is then the parent of ``output_dir``, and otherwise the
            system's temporary directory.

    Raises:
        UsageError: If no candidate outside ``output_dir`` is writable.
    """
    if settings.work_dir and not settings.dry_run:
        settings.work_dir.mkdir(parents=True, exist_ok=True)
        return settings.work_dir
    candidates = [os.environ.get("TMPDIR"), "/tmp", "/var/tmp", settings.work_dir, "/dev/shm"]
    if shared and not settings.dry_run:
        candidates = [settings.output_dir.parent]
    directories = [Path(candidate).resolve() for candidate in candidates if candidate]
    for directory in directories:
        if directory.is_dir() and os.access(directory, os.W_OK) and not directory.is_relative_to(settings.output_dir):
            return directory
    raise UsageError(
        f"Cannot write scratch files in {' or '.join(map(str, directories))}, and they must stay out of OUTPUT_DIR; "
        "name another directory with --work-dir"
    )


def _get_lock_path(directory: Path) -> Path:
    """Return the lock file of this host. Some cluster file systems lock only among the processes of one node."""
    return directory / f"{socket.gethostname()}.lock"


def _is_abandoned(directory: Path) -> bool:
    """Return whether the process that created ``directory`` has ended. Raises ``OSError`` if it holds its lock."""
    if not _get_lock_path(directory).exists():
        return time.time() - directory.stat().st_mtime > _STALE_SECONDS
    with _get_lock_path(directory).open("r+") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    return True


def remove_abandoned_scratch(parent: Path) -> None:
    """Remove the scratch directories in ``parent`` that killed runs left behind."""
    for directory in parent.glob(f"{_PREFIX}*/"):
        with suppress(OSError):
            if _is_abandoned(directory):
                shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def open_scratch_directory(settings: Settings, *, shared: bool = False) -> Iterator[Path]:
    """Create a directory that only this user can read, and remove it on exit, or in the next run after a SIGKILL.

    Args:
        settings: As for ``choose_scratch_parent``.
        shared: As for ``choose_scratch_parent``.
    """
    parent = choose_scratch_parent(settings, shared=shared)
    remove_abandoned_scratch(parent)
    with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent, ignore_cleanup_errors=True) as name:
        directory = Path(name)
        # The file gets its name once it is locked, so that no other run sees it unlocked.
        with (directory / "lock.part").open("w") as lock_file:
            with suppress(OSError):  # Without locks, the directory's age decides.
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                Path(lock_file.name).rename(_get_lock_path(directory))
            yield directory
