"""A cohort's arrays in one file, which every worker maps into memory."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np

from bids_cnn.bids.files import digest


@lru_cache(maxsize=8)
def _mapped(path: str, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    return np.asarray(np.memmap(path, dtype, "r")).reshape(-1, *shape)


@dataclass(frozen=True)
class Stack:
    """Some people's arrays. It pickles small, and its digest is that of their content."""

    path: str = field(compare=False)
    dtype: str
    shape: tuple[int, ...]
    """Of one person's array."""
    rows: tuple[int, ...] = field(compare=False)
    """Where in the file each person's array lies."""
    keys: tuple[str, ...]
    """The digest of each person's array."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int | tuple[int, int]) -> np.ndarray:
        """One person's array, or one part of it, in single precision. It must not be written to."""
        arrays = _mapped(self.path, self.dtype, self.shape)
        if isinstance(index, tuple):
            person, part = index
            array = arrays[self.rows[person], part]
        else:
            array = arrays[self.rows[index]]
        return array.astype(np.float32, copy=False)

    def of(self, people: Iterable[int]) -> "Stack":
        """The stack of some ``people``, given by their indices in this one. Nothing is copied."""
        chosen = list(people)
        rows = tuple(self.rows[index] for index in chosen)
        keys = tuple(self.keys[index] for index in chosen)
        return dataclasses.replace(self, rows=rows, keys=keys)

    @classmethod
    def begin(cls, path: Path, like: np.ndarray) -> "Stack":
        """Start an empty stack.

        Args:
            path: The file to write, which is emptied.
            like: An array with the shape and type that each person's will have.

        Returns:
            A stack of nobody.
        """
        path.write_bytes(b"")
        return cls(str(path), like.dtype.str, like.shape, (), ())

    def extended(self, array: np.ndarray) -> "Stack":
        """Append one person's ``array``, of the stack's shape and type, and return the stack that includes it."""
        with Path(self.path).open("ab") as file:
            file.write(array.tobytes())
        rows = (*self.rows, len(self.rows))
        keys = (*self.keys, digest(array))
        return dataclasses.replace(self, rows=rows, keys=keys)
