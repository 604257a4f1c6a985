"""One reading of a cohort's maps for all the tasks of a job array.

The first task gathers the cohort, and stores an encrypted copy. The others decrypt it into their scratch directories,
which also verifies every byte. A task that finds the copy damaged gathers the cohort again, and replaces the copy.
"""

import dataclasses
import json
import logging
import math
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from bids_cnn.bids.files import replacing
from bids_cnn.bids.inventory import Inventory
from bids_cnn.cohort.cohort import Cohort
from bids_cnn.engine.encryption import (
    OVERHEAD_BYTES,
    DamagedFileError,
    decrypt_bytes,
    derive_public_name,
    encrypt_bytes,
    read_encrypted_arrays,
    write_encrypted_arrays,
)
from bids_cnn.engine.stacks import Stack

log = logging.getLogger(__name__)

_LOCK_TIMEOUT_SECONDS = 1800
_COPIED_FIELDS = ("unit", "notes", "left_out", "unreadable")
_MANIFEST = "cohort.npz"


def _count_row_bytes(stack: Stack) -> int:
    return np.dtype(stack.dtype).itemsize * math.prod(stack.shape)


def _encrypt_stack(stack: Stack, path: Path, secret: str) -> None:
    """Write each row under a secret that includes its digest, so that it decrypts in no other position."""
    row_bytes = _count_row_bytes(stack)
    with Path(stack.path).open("rb") as source, replacing(path) as draft, draft.open("wb") as target:
        for row, key in zip(stack.rows, stack.keys, strict=True):
            source.seek(row * row_bytes)
            target.write(encrypt_bytes(source.read(row_bytes), secret + key))


def _decrypt_stack(path: Path, stack: Stack, secret: str) -> None:
    """Fill the file of ``stack``, whose rows are consecutive, from ``path``."""
    if not path.is_file():
        raise DamagedFileError(path)
    with path.open("rb") as source, Path(stack.path).open("wb") as target:
        for key in stack.keys:
            target.write(decrypt_bytes(source.read(_count_row_bytes(stack) + OVERHEAD_BYTES), secret + key))


def _store_cohort(cohort: Cohort, directory: Path, secret: str) -> None:
    for name, stack in cohort.stacks.items():
        _encrypt_stack(stack, directory / name, secret)
    manifest = {
        "maps": {kind: [one.name.stem for one in maps] for kind, maps in cohort.maps.items()},
        "stacks": {name: dataclasses.asdict(stack) for name, stack in cohort.stacks.items()},
        **{name: getattr(cohort, name) for name in _COPIED_FIELDS},
    }
    fingerprints = {kind: cohort.prints(kind) for kind in cohort.maps}
    write_encrypted_arrays(directory / _MANIFEST, {"manifest": np.array(json.dumps(manifest)), **fingerprints}, secret)


def _restore_cohort(directory: Path, secret: str, inventory: Inventory, scratch: Path) -> Cohort:
    arrays = read_encrypted_arrays(directory / _MANIFEST, secret)
    manifest = json.loads(arrays["manifest"].item())
    maps_by_name = {(one.kind, one.name.stem): one for one in inventory.maps}
    cohort = Cohort(**{name: manifest[name] for name in _COPIED_FIELDS})
    for kind, stems in manifest["maps"].items():
        cohort.maps[kind] = [maps_by_name[kind, stem] for stem in stems]
        cohort.bridges[kind] = None  # The stacks are already in our space.
        cohort.fingerprints[kind] = list(arrays[kind])
    for name, stored in manifest["stacks"].items():
        keys = tuple(stored["keys"])
        stack = Stack(str(scratch / name), stored["dtype"], tuple(stored["shape"]), tuple(range(len(keys))), keys)
        _decrypt_stack(directory / name, stack, secret)
        cohort.stacks[name] = stack
    return cohort


@dataclasses.dataclass(frozen=True)
class SharedCohorts:
    """The encrypted copies that the tasks of one job array share."""

    directory: Path
    secret: str
    """A digest of the inputs' paths, sizes and times, which every task can compute and which is never written."""

    def load(self, index: int, gather: Callable[[Path], Cohort], inventory: Inventory, scratch: Path) -> Cohort:
        """Restore a cohort from its copy, or gather it and store the copy.

        Args:
            index: Counts the cohorts that a task has loaded.
            gather: Reads the maps into a directory.
            inventory: The maps that the copy names.
            scratch: An empty directory for this task's stacks.

        Returns:
            The cohort. A restored one has what fits need, and lacks what only reports do.
        """
        secret = f"{self.secret}:{index}:"
        directory = self.directory / derive_public_name(secret)
        with suppress(DamagedFileError):
            return _restore_cohort(directory, secret, inventory, scratch)
        directory.mkdir(parents=True, exist_ok=True)
        with ExitStack() as held:
            # The lock only saves work. On a disk without locks several tasks gather, and each write is atomic.
            with suppress(NotImplementedError, OSError):
                held.enter_context(FileLock(directory.with_suffix(".lock"), timeout=_LOCK_TIMEOUT_SECONDS))
            if (directory / _MANIFEST).exists():
                with suppress(DamagedFileError):
                    return _restore_cohort(directory, secret, inventory, scratch)
                log.warning("The job array's shared copy of the maps is damaged, and is rebuilt.")
            cohort = gather(scratch)
            _store_cohort(cohort, directory, secret)
        return cohort
