"""The licence notices that must go with a saved model which holds a copy of shipped weights."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from bids_cnn.bids.files import read_arrays, read_text

_PACKAGE = Path(__file__).parents[1]
_DATA = _PACKAGE / "models/data"
_REFERENCED_NOTICE = _PACKAGE / "preprocessing/anat/data/NOTICE"
"""The notice of the weights in ``_DATA`` refers to this one, which the recipient of a model does not have."""
_MIN_COMPARED_SIZE = 100
"""Smaller arrays could be equal by chance."""


def compose_notice(arrays: Iterable[np.ndarray]) -> str:
    """Return the text of a model's ``NOTICE``; an empty string if none of its ``arrays`` is a shipped one."""
    candidates = [array for array in arrays if array.size >= _MIN_COMPARED_SIZE and array.dtype.kind == "f"]
    copied_files = []
    for path in sorted(_DATA.glob("*.npz")):
        shipped_arrays = read_arrays(path).values()
        if any(np.array_equal(array, shipped) for shipped in shipped_arrays for array in candidates):
            copied_files.append(path.name)
    if not copied_files:
        return ""
    sections = [
        f"This model holds an unmodified copy of bids-cnn's weights {', '.join(copied_files)}. Keep this file with it."
    ]
    for path in (_DATA / "NOTICE", _REFERENCED_NOTICE):
        sections.append(f"==== {path.relative_to(_PACKAGE.parent)}\n\n{read_text(path).strip()}")
    return "\n\n".join(sections) + "\n"
