"""Writing files whole or not at all, and telling whether anything has changed."""

import dataclasses
import hashlib
import io
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np

from bids_cnn.errors import DataError

Arrays = dict[str, np.ndarray]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden file to write, which takes the name ``path`` once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Write ``content`` to ``path``, whole or not at all. Missing folders are made."""
    with replacing(path) as draft:
        draft.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Write ``text`` to ``path`` in UTF-8, as ``write_bytes`` does."""
    write_bytes(path, text.encode(errors="replace"))


def write_json(path: Path, value: object) -> None:
    """Write a plain ``value`` to ``path`` as indented JSON, as ``write_bytes`` does."""
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def write_arrays(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """Write named ``arrays`` to ``path`` in NumPy's npz format, whole or not at all."""
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def read_arrays(path: Path) -> Arrays:
    """Read all arrays of the npz file at ``path``. Pickled ones are refused."""
    with np.load(path, allow_pickle=False) as file:
        return dict(file)


def require_file(path: Path) -> None:
    """Raise a ``DataError`` with the cause, unless ``path`` is a file that can be read."""
    if path.is_symlink() and not path.exists():
        raise DataError(f"{path} is a link to content that is not here; fetch it with `datalad get`")
    if not path.is_file():
        raise DataError(f"{path} does not exist; check its name")
    if not os.access(path, os.R_OK):
        raise DataError(f"{path} may not be read by this user; change its permissions")


def read_text(path: Path) -> str:
    """The text at ``path``, which may be in UTF-8, UTF-16 or Windows-1252, with every line ending as a newline."""
    require_file(path)
    encodings = ["utf_8", "utf_16", "cp1252"]
    decoded = charset_normalizer.from_bytes(path.read_bytes(), cp_isolation=encodings, threshold=100).best()
    if decoded is None:
        raise DataError(f"{path} is not text; save it again as UTF-8")
    return io.StringIO(str(decoded), newline=None).read()


def read_json(path: Path) -> dict[str, Any]:
    """The JSON object at ``path``. Anything else raises a ``DataError`` that names the file."""
    try:
        value = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON ({error}); correct it") from None
    if not isinstance(value, dict):
        raise DataError(f"{path} must hold a JSON object, in braces")
    return value


def _plain(value: object) -> object:
    """What stands for a value that JSON cannot hold."""
    if isinstance(value, np.ndarray):
        return [value.shape, value.dtype.str, hashlib.sha256(value.tobytes()).hexdigest()]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Path):
        require_file(value)
        with value.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    if dataclasses.is_dataclass(value):
        fields = [field.name for field in dataclasses.fields(value) if field.compare]
        return [type(value).__name__, {name: getattr(value, name) for name in fields}]
    raise TypeError(f"cannot take the digest of {type(value)}")


def digest(*values: object) -> str:
    """Make a key that changes whenever a value does.

    Args:
        *values: JSON values, arrays, files and dataclasses, nested in any way. A file counts by its content, and a
            dataclass without its fields that have ``compare=False``.

    Returns:
        32 hexadecimal digits.
    """
    text = json.dumps(values, default=_plain, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]
