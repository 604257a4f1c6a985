"""The phase encoding of a scan, from its sidecar and its header."""

from typing import Literal

import numpy as np

from bids_cnn.bids.images import read_header
from bids_cnn.bids.layout import Scan
from bids_cnn.bids.names import entities_of

_ALIGNED = 0.9  # A cosine.
_VOXEL_AXES = {"i": 0, "j": 1, "k": 2}
_LABEL_DIRECTIONS = {
    "LR": (1, 0, 0),
    "RL": (-1, 0, 0),
    "PA": (0, 1, 0),
    "AP": (0, -1, 0),
    "IS": (0, 0, 1),
    "SI": (0, 0, -1),
}
"""The RAS direction that a ``dir`` label conventionally stands for."""
_TIMING_KEYS = (
    "TotalReadoutTime",
    "EffectiveEchoSpacing",
    "EstimatedTotalReadoutTime",
    "EstimatedEffectiveEchoSpacing",
)
"""In order of preference. dcm2niix writes the last two for Philips scanners."""


def _get_stated_direction(scan: Scan) -> str | None:
    """Return a scan's ``PhaseEncodingDirection``, if it is one that BIDS allows."""
    direction = str(scan.metadata.get("PhaseEncodingDirection"))
    return direction if direction.removesuffix("-") in _VOXEL_AXES else None


def _encoded_axis(scan: Scan) -> int | None:
    """Return the voxel axis, as stored, that ``PhaseEncodingDirection`` or else ``PhaseEncodingAxis`` names."""
    stated = _get_stated_direction(scan) or str(scan.metadata.get("PhaseEncodingAxis"))
    return _VOXEL_AXES.get(stated.removesuffix("-"))


def get_direction_label(scan: Scan) -> str:
    """Return the ``dir`` entity of a scan's file name in capitals, or an empty string."""
    return entities_of(scan.files["image"]).get("dir", "").upper()


def get_encoding_axis(scan: Scan) -> np.ndarray | None:
    """Return the unit vector (3,) in the RAS world of a scan's phase-encoding axis, if its sidecar names one.

    Its sign is that of ``PhaseEncodingDirection``, or else that of the ``dir`` label, or else arbitrary.
    """
    axis = _encoded_axis(scan)
    if axis is None:
        return None
    direction = read_header(scan.files["image"])[0].affine[:3, axis]
    if stated := _get_stated_direction(scan):
        is_negative = stated.endswith("-")
    else:
        is_negative = direction @ _LABEL_DIRECTIONS.get(get_direction_label(scan), (0, 0, 0)) < 0
    return (-direction if is_negative else direction) / np.linalg.norm(direction)


def phase_encoding(scan: Scan) -> np.ndarray | None:
    """The unit vector (3,) in the RAS world along which a ``scan`` was phase encoded, if its sidecar says."""
    if _get_stated_direction(scan) is None:
        return None
    return get_encoding_axis(scan)


def _compute_mm_per_hz(scan: Scan) -> dict[str, float]:
    """Return how far a field of 1 Hz moves a scan's signal, by each of the ``_TIMING_KEYS`` in its sidecar."""
    axis = _encoded_axis(scan)
    if axis is None:
        return {}
    grid = read_header(scan.files["image"])[0]
    shifts = {}
    for key in _TIMING_KEYS:
        seconds = scan.metadata.get(key)
        if isinstance(seconds, int | float) and seconds > 0:
            interval_count = grid.shape[axis] - 1 if key.endswith("EchoSpacing") else 1
            shifts[key] = float(seconds * interval_count * grid.spacing[axis])
    return shifts


def _compute_distortion_ratio(scan: Scan, first: Scan) -> float:
    """Return how many times as distorted ``scan`` is as ``first``, or 1 if a sidecar has no timing."""
    shifts = _compute_mm_per_hz(scan)
    first_shifts = _compute_mm_per_hz(first)
    if not shifts or not first_shifts:
        return 1.0
    # An estimate's bias cancels against the same estimate of the other scan.
    for key in shifts:
        if key in first_shifts:
            return shifts[key] / first_shifts[key]
    return next(iter(shifts.values())) / next(iter(first_shifts.values()))


def encoding_of(scan: Scan, first: Scan) -> list[float]:
    """A scan's phase encoding, as much longer than a unit vector as the scan is more distorted than ``first``.

    Args:
        scan: A series of the acquisition, or its fieldmap. If its sidecar gives no axis, it has that of ``first``.
        first: The series for which the field is estimated, whose sidecar gives an axis. Swapping the signs of both
            changes no corrected image, so only their relative sign must be known.

    Returns:
        A vector (3,) in the RAS world.
    """
    first_direction = get_encoding_axis(first)
    assert first_direction is not None
    direction = get_encoding_axis(scan)
    if direction is None:
        direction = first_direction
    elif phase_encoding(scan) is None or phase_encoding(first) is None:
        is_series = any(scan.files["image"] == series.files["image"] for series in first.series)
        is_reverse = not is_series or polarity(scan, first) == "opposed"
        if is_reverse != (direction @ first_direction < 0):
            direction = -direction
    return (direction * _compute_distortion_ratio(scan, first)).tolist()


def get_series_encodings(scan: Scan) -> list[list[float]] | None:
    """Return ``encoding_of`` each series of an acquisition, or None if the first sidecar names no axis."""
    if _encoded_axis(scan) is None:
        return None
    return [encoding_of(series, scan) for series in scan.series]


def polarity(one: Scan, other: Scan) -> Literal["same", "opposed", "across", "unknown"]:
    """Compare the phase encodings of two scans.

    Args:
        one: A series or a fieldmap.
        other: Another.

    Returns:
        How they lie to each other. Where a sidecar gives no sign, scans with the same ``dir`` count as the same. Those
        with one axis and different ``dir`` labels count as opposed, which the field's own checks then verify.
    """
    first = get_encoding_axis(one)
    second = get_encoding_axis(other)
    has_same_label = get_direction_label(one) == get_direction_label(other)
    if first is None or second is None:
        return "same" if has_same_label else "unknown"
    if abs(first @ second) <= _ALIGNED:
        return "across"
    if _get_stated_direction(one) and _get_stated_direction(other):
        return "same" if first @ second > 0 else "opposed"
    return "same" if has_same_label else "opposed"
