"""From the raw series of one acquisition to one corrected signal."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bids_cnn.errors import DataError
from bids_cnn.preprocessing.dwi.gains import check_b0s, find_gains
from bids_cnn.preprocessing.dwi.gradients import Gradients, choose_volumes
from bids_cnn.preprocessing.dwi.levels import find_odd_volumes, log_levels
from bids_cnn.preprocessing.dwi.motion import Corrected
from bids_cnn.preprocessing.dwi.qc import assess_motion, assess_signal
from bids_cnn.preprocessing.dwi.series import CorrectedSeries, MismatchError, Series, Target, correct_series
from bids_cnn.spatial.coverage import QC
from bids_cnn.spatial.filters import smooth

_MOST_LOSS_OF_FIT = 0.15


class _Merged(NamedTuple):
    """Some series as one signal."""

    volumes: Corrected
    qc: QC
    notes: list[str]


def _correct_each(acquisition: Sequence[Series], target: Target) -> tuple[list[CorrectedSeries], list[str]]:
    """The series that show the head as the first does, and notes on what was done and left out."""
    chosen, choice_notes = choose_volumes(Gradients.join([series.gradients for series in acquisition]))
    notes = list(choice_notes)
    parts: list[CorrectedSeries] = []
    earlier_b0 = None
    start = 0
    for series in acquisition:
        count = len(series.gradients.bvalues)
        numbers = chosen[(chosen >= start) & (chosen < start + count)] - start
        start += count
        if not numbers.size:
            continue
        try:
            part = correct_series(series, numbers, target, earlier_b0)
        except MismatchError as error:
            notes.append(f"Left out {series.file.name}, which {error}.")
            continue
        parts.append(part)
        notes += part.notes
        earlier_b0 = part.b0
    try:
        choose_volumes(Gradients.join([part.volumes.gradients for part in parts]))
    except DataError:
        raise DataError(f"too few directions are left for a tensor. {' '.join(notes)}".removesuffix(".")) from None
    return parts, notes


def _share_b0(whole: Corrected, series: np.ndarray, keep: np.ndarray, target: Target) -> None:
    """Scale each series, voxel by voxel and in place, to the mean b = 0 image.

    Where the field was steep, opposed series still differ after correction, which a tensor would take for anisotropy.
    """

    def smooth_mean(volumes: np.ndarray) -> np.ndarray:
        image = target.image_of(whole.signal[volumes].mean(axis=0))
        return np.maximum(smooth(image, 2).data[target.brain.data], 1e-6)

    b0s = keep & (whole.gradients.bvalues == 0)
    shared = smooth_mean(b0s)
    for number in np.unique(series[b0s]):
        own = smooth_mean(b0s & (series == number))
        whole.signal[series == number] *= np.clip(shared / own, 0.3, 3)


def _joint_qc(parts: Sequence[CorrectedSeries]) -> QC:
    """Every series' faults, once each, with the measures of the first that has them."""
    measures: dict[str, float] = {}
    for part in reversed(parts):
        measures |= part.qc.measures
    measures["mended_slices"] = sum(part.qc.measures["mended_slices"] for part in parts)
    faults = dict.fromkeys(fault for part in parts for fault in part.qc.faults)
    return QC(measures, tuple(faults)) | assess_motion([part.volumes.motion for part in parts])


def _merge(parts: Sequence[CorrectedSeries], target: Target) -> _Merged:
    """Match the gains of ``parts``, and drop their outlying volumes. A single part's signal is changed in place."""
    notes = []
    whole = Corrected.join([part.volumes for part in parts])
    counts = [len(part.volumes.signal) for part in parts]

    files = [part.source.gradients for part in parts]
    gains = find_gains(log_levels(whole.signal), files, [part.numbers for part in parts])
    np.multiply(whole.signal, (1 / gains[:, None]).astype(np.float32), out=whole.signal)
    if np.ptp(gains) > 0.02:
        spread = gains.max() / gains.min() - 1
        notes.append(f"The gains of the series were matched; they differed by up to {spread:.0%}.")
    for part in parts:
        whole.signal[:, ~part.seen] = 0

    keep, b0_qc = check_b0s(whole.signal, whole.gradients)
    if not keep.all():
        notes.append(f"Left out {(~keep).sum()} b = 0 volume(s) that differ from the others.")
    if target.field is not None and len(parts) > 1:
        _share_b0(whole, np.repeat(np.arange(len(parts)), counts), keep, target)

    kept = np.flatnonzero(keep)
    odd = find_odd_volumes(log_levels(whole.signal)[kept], whole.gradients[kept])
    if odd.size:
        notes.append(f"Left out {odd.size} weighted volume(s) that are brighter or darker than their b-value explains.")
        kept = np.delete(kept, odd)
    if len(kept) < len(keep):
        whole = whole[kept]
    return _Merged(whole, _joint_qc(parts) | b0_qc, notes)


def _assess_subset(parts: Sequence[CorrectedSeries], target: Target) -> QC | None:
    """Return the QC that a scan of only these ``parts`` would get, or None if they give no tensor."""
    try:
        choose_volumes(Gradients.join([part.volumes.gradients for part in parts]))
    except DataError:
        return None
    if len(parts) == 1:
        volumes = parts[0].volumes
        parts = [dataclasses.replace(parts[0], volumes=dataclasses.replace(volumes, signal=volumes.signal.copy()))]
    merged = _merge(parts, target)
    return merged.qc | assess_signal(merged.volumes.signal, merged.volumes.gradients, target.brain)


def _get_fit(qc: QC) -> float:
    return qc.measures.get("tensor_fit", 1)


def _is_degraded(without: QC, including: QC) -> bool:
    """Return whether a sound selection of series fails a check or loses tensor fit by ``including`` one more."""
    return bool(including.faults) or _get_fit(including) < _get_fit(without) - _MOST_LOSS_OF_FIT


def _describe_conflict(without: QC, including: QC, alone: QC | None) -> str:
    """Describe a series that degrades a selection, given the QC ``without`` it, ``including`` it, and of it alone."""
    if alone is not None and alone.faults:
        return alone.reason
    if _get_fit(including) < _get_fit(without) - _MOST_LOSS_OF_FIT:
        return (
            f"lowers the tensor fit from {_get_fit(without):.2f} to {_get_fit(including):.2f}: its gradient directions "
            "contradict the other series', as when the head lay differently, or the scanner turned them with the "
            "phase encoding"
        )
    return f"would give a merged scan that {including.reason}"


def _select_series(parts: list[CorrectedSeries], target: Target) -> tuple[list[CorrectedSeries], list[str]]:
    """Return the first of ``parts`` that is sound on its own, with every other that does not degrade it, and notes.

    If none is sound on its own, as when the directions are split over several files, all are returned.
    """
    # A series without a b = 0 volume uses those of the first series.
    units = [{index} if part.volumes.gradients.b0s().size else {0, index} for index, part in enumerate(parts)]
    cache: dict[frozenset[int], QC | None] = {}

    def assess(indices: set[int]) -> QC | None:
        key = frozenset(indices)
        if key not in cache:
            cache[key] = _assess_subset([parts[index] for index in sorted(key)], target)
        return cache[key]

    selected = next((unit for unit in units if (qc := assess(unit)) is not None and not qc.faults), None)
    if selected is None:
        return parts, []
    notes = []
    for index, part in enumerate(parts):
        without, including = assess(selected), assess(selected | {index})
        assert without is not None
        assert including is not None
        if not _is_degraded(without, including):
            selected = selected | {index}
            continue
        notes.append(
            f"Left out {part.source.file.name}, which {_describe_conflict(without, including, assess({index}))}."
        )
    return [parts[index] for index in sorted(selected)], notes


def correct_acquisition(acquisition: Sequence[Series], target: Target) -> tuple[Corrected, QC, list[str]]:
    """Correct the series of one acquisition, and merge those that are consistent.

    Args:
        acquisition: The series. The first has the b = 0 volume from which the target's reference was made.
        target: The head to bring them to.

    Returns:
        The signal of the brain's voxels on the reference's grid, what is wrong with it, and notes on what was done.
    """
    parts, notes = _correct_each(acquisition, target)
    if len(parts) > 1:
        parts, selection_notes = _select_series(parts, target)
        notes += selection_notes
    merged = _merge(parts, target)
    return merged.volumes, merged.qc, notes + merged.notes
