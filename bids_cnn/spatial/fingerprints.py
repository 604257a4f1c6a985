"""Recognising a person from their map, without keeping an id or anything to rebuild the map from.

A fingerprint says, at fixed points, whether the map is higher there than at the mirror-image point. The template
is symmetric, so these bits are the person's own. The first 1,024 compare the values, and know a copy again. The
rest compare the fine detail, which follows the folds of the cortex, and know a second scan of the same head too.
"""

from functools import cache

import numpy as np

from bids_cnn.spatial.filters import regrid, smooth
from bids_cnn.spatial.grids import Volume
from bids_cnn.spatial.interpolation import sample

_VALUE_POINTS = 1024
_DETAIL_POINTS = 8192
_COPY = 0.78
_RESCAN = 0.24
"""Correlations of the bits. Strangers reach 0.13 in grey matter and 0.22 in MD, and rescans start at 0.27."""
_STANDING_OUT = 6
"""A rescan must also lie this many robust standard deviations above the others."""
_BRAIN_CORNERS = np.array([[6, -85, -45], [55, 40, 55]])
_HIPPOCAMPUS_CORNERS = np.array([[12, -42, -36], [48, 10, 0]])


@cache
def _points(count: int, every: int = 2) -> np.ndarray:
    """One in ``every`` lies around the hippocampus, for maps that hold only that. They are part of the model format."""
    steps = np.arange(count)[:, None] * np.sqrt([2, 3, 5]) % 1
    hippocampal = (np.arange(count) % every == 1)[:, None]
    low, high = np.where(hippocampal, _HIPPOCAMPUS_CORNERS[:, None], _BRAIN_CORNERS[:, None])
    return (low + steps * (high - low)).T


def _both_sides(volume: Volume, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return sample(volume, points), sample(volume, points * np.array([[-1], [1], [1]]))


def fingerprint(volume: Volume) -> np.ndarray:
    """The packed bits (bytes,) of a map in an MNI space."""
    here, mirrored = _both_sides(volume, _points(_VALUE_POINTS))
    coarse = regrid(volume, volume.grid.with_spacing(np.maximum(volume.grid.spacing, 3)), 1.0)
    fine = coarse.holding(coarse.data - smooth(coarse, 4).data)
    detail, other = _both_sides(fine, _points(_DETAIL_POINTS, 6))
    floor = 1e-4 * here.max()
    return np.packbits(np.concatenate([here > 1.001 * mirrored + floor, detail > other + floor]))


def same_person(fingerprints: np.ndarray, known: np.ndarray) -> np.ndarray:
    """(n, known): which of ``fingerprints`` (n, bytes) and of the ``known`` ones come from one head.

    Models of format 1 hold the first bits alone.
    """
    has_detail = known.shape[1] > _VALUE_POINTS // 8
    part = slice(_VALUE_POINTS // 8)
    if has_detail:
        part = slice(_VALUE_POINTS // 8, None)
    ours = np.unpackbits(fingerprints[:, part], axis=1).astype(np.float32)
    theirs = np.unpackbits(known[:, part], axis=1).astype(np.float32)
    # Points outside a map give 0 in both, so only those where either has a 1 are counted.
    alike = 4 * (ours @ theirs.T) / np.maximum(ours.sum(axis=1)[:, None] + theirs.sum(axis=1), 1) - 1
    usual = np.median(alike, axis=1, keepdims=True)
    spread = 1.48 * np.median(np.abs(alike - usual), axis=1, keepdims=True)
    rescans = alike > np.maximum(_RESCAN, usual + _STANDING_OUT * spread)
    return (alike > _COPY) | (has_detail & rescans)
