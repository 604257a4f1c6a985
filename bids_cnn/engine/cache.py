"""The one answer to "is it done?", for a scan, a report, a fit and a whole command alike.

Finished work leaves an entry with its key, a digest of all that went into it, and with the files that it made. It
is done for as long as the key is the same and those files are there. The key also encrypts a computation's result, so
an entry holds only a name that is derived from it.
"""

import ast
import importlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from bids_cnn.bids.files import Arrays, digest, read_json, write_json
from bids_cnn.bids.names import CACHE
from bids_cnn.engine.encryption import (
    DamagedFileError,
    derive_public_name,
    read_encrypted_arrays,
    write_encrypted_arrays,
)
from bids_cnn.errors import DataError

_PACKAGE = Path(__file__).parents[1]


def _source_of(module: str) -> Path:
    """Where a module of ours would have its source."""
    base = _PACKAGE.joinpath(*module.split(".")[1:])
    if base.is_dir():
        return base / "__init__.py"
    return base.with_suffix(".py")


@dataclass(frozen=True)
class _Module:
    digest: str
    """Of its code, without comments and docstrings."""
    imports: list[Path]
    """The sources of the modules of ours that it imports."""


@cache
def _read_module(source: Path) -> _Module:
    tree = ast.parse(source.read_bytes())
    imports = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
        elif isinstance(node, ast.ImportFrom) and str(node.module).startswith("bids_cnn."):
            imports.append(_source_of(str(node.module)))
            # What is imported from a package may be a module itself.
            imports += [_source_of(f"{node.module}.{alias.name}") for alias in node.names]
    code = ast.dump(tree).replace("Expr(value=Constant(value='')), ", "")
    return _Module(digest(code), [path for path in imports if path.exists()])


@cache
def code_digest(module: str) -> str:
    """Make a key for what a module computes.

    Args:
        module: Its dotted name.

    Returns:
        A digest of its code, of all of ours that it imports, and of their data files.
    """
    sources = [Path(str(importlib.import_module(module).__file__))]
    for source in sources:  # The list grows as it is walked.
        for imported in _read_module(source).imports:
            if imported not in sources:
                sources.append(imported)
    data_files = {path for source in sources[1:] for path in source.parent.glob("data/*")}
    return digest([_read_module(source).digest for source in sources], sorted(data_files))


@dataclass(frozen=True)
class Cache:
    """The entries of finished work. Each has a ``subject``, which says what was made, and a ``key``, from what."""

    root: Path
    """The output folder."""

    def _entry(self, subject: str) -> Path:
        return self.root / CACHE / f"{digest(subject)}.json"

    def is_done(self, subject: str, key: str) -> bool:
        """Whether ``subject`` was last made with this ``key``, and none of its files is missing or empty."""
        try:
            entry = read_json(self._entry(subject))
            if entry["key"] != derive_public_name(key):
                return False
            return all((self.root / name).stat().st_size > 0 for name in entry["files"])
        except (DataError, FileNotFoundError, KeyError):
            return False

    def forget(self, subject: str) -> None:
        """Remove the entry of ``subject``, before its files are written again."""
        self._entry(subject).unlink(missing_ok=True)

    def record(self, subject: str, key: str, files: Iterable[Path]) -> None:
        """Note that a piece of work is done.

        Args:
            subject: What was made.
            key: A digest of all that went into it.
            files: What it wrote, all within the output folder.
        """
        names = [str(path.relative_to(self.root)) for path in files]
        write_json(self._entry(subject), {"key": derive_public_name(key), "files": names})


@dataclass(frozen=True)
class Cached:
    """A job that is not done twice. Subclasses add their inputs as fields, and ``make``."""

    cache: Cache = field(compare=False, repr=False)

    @property
    def code(self) -> str:
        """The module that does the work."""
        return type(self).__module__

    @cached_property
    def key(self) -> str:
        """A digest of the job's fields and of its code."""
        return digest(self, code_digest(self.code))

    @property
    def subject(self) -> str:
        """What is made. Jobs that write the same files share it, so that only the last one counts as done."""
        return self.key

    @property
    def seconds(self) -> float:
        """A rough estimate for one core."""
        return 0.5

    @property
    def memory_mb(self) -> float:
        """A rough estimate of a worker's peak."""
        return 1200

    def make(self) -> Iterable[Path]:
        """Do the work, and return the files that it wrote."""
        raise NotImplementedError

    def is_done(self) -> bool:
        """Whether this job has run, and its files are still there."""
        return self.cache.is_done(self.subject, self.key)

    def run(self) -> None:
        """Do the work unless it is done, and record it."""
        if not self.is_done():  # Another run may share the folder.
            self.cache.forget(self.subject)
            self.cache.record(self.subject, self.key, self.make())


@dataclass(frozen=True)
class Computation(Cached):
    """A cached job whose result is a few arrays. Subclasses add ``compute``."""

    @property
    def path(self) -> Path:
        """The file of the result."""
        return self.cache.root / CACHE / f"{derive_public_name(self.key)}.result.npz"

    def compute(self) -> Arrays:
        """Do the work, and return its arrays by name."""
        raise NotImplementedError

    def make(self) -> Iterable[Path]:
        write_encrypted_arrays(self.path, self.compute(), self.key)
        return [self.path]

    def load(self) -> Arrays:
        """Read the stored result. A damaged one is computed again."""
        try:
            return read_encrypted_arrays(self.path, self.key)
        except DamagedFileError:
            self.make()
            return read_encrypted_arrays(self.path, self.key)
