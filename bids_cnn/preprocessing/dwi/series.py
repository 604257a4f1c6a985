"""One raw series on the reference's grid: mended, realigned, and without the volumes that are not of its kind."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bids_cnn.bids.images import read_series
from bids_cnn.preprocessing.dwi.agreement import (
    LEAST_AGREEMENT_TO_MERGE,
    LEAST_EDGE_MATCH,
    LEAST_OVERLAP,
    agreement,
    edge_match,
)
from bids_cnn.preprocessing.dwi.distortion import Undistortion
from bids_cnn.preprocessing.dwi.eddy import remove_eddy_currents
from bids_cnn.preprocessing.dwi.gradients import Gradients
from bids_cnn.preprocessing.dwi.levels import find_drift, log_levels
from bids_cnn.preprocessing.dwi.motion import Corrected, align_series, estimate_motion, undo_motion
from bids_cnn.preprocessing.dwi.qc import assess_background
from bids_cnn.preprocessing.dwi.slices import mend_lost_slices
from bids_cnn.preprocessing.qc import assess_saturation
from bids_cnn.spatial.coverage import QC
from bids_cnn.spatial.grids import Volume, move
from bids_cnn.spatial.interpolation import in_view, sample, sample_labels


@dataclass(frozen=True)
class Series:
    """One file of an acquisition."""

    file: Path
    gradients: Gradients
    encoding: np.ndarray | None = None
    """(3,): its phase-encoding direction, as ``displacement`` takes it."""


@dataclass(frozen=True)
class Target:
    """The head to which every series is brought. All three images lie on one grid."""

    reference: Volume
    """The first b = 0 volume of the first series, undistorted if there is a field."""
    brain: Volume
    head: Volume
    """A mask of the brain with a margin around it."""
    field: Volume | None = None

    def image_of(self, values: np.ndarray) -> Volume:
        """The image (x, y, z) with some ``values`` (voxels,) in the brain, and 0 around it."""
        image = np.zeros(self.brain.data.shape, np.float32)
        image[self.brain.data] = values
        return self.brain.holding(image)


@dataclass(frozen=True)
class CorrectedSeries:
    """What has become of one series."""

    source: Series
    numbers: np.ndarray
    """The indices in its file of the volumes that were kept."""
    volumes: Corrected
    b0: Volume
    """Its first b = 0 volume, as acquired."""
    seen: np.ndarray
    """(voxels,): which of the brain's voxels lie in its field of view, and were not erased by a mask."""
    qc: QC
    notes: list[str]


class MismatchError(Exception):
    """A further series does not show the head as the first does. The message says how."""


def _place(b0: Volume, target: Target, start: Undistortion) -> tuple[Undistortion, np.ndarray]:
    """Align a further series by its b = 0 image. Returns how to read it, and which of the brain's voxels it shows."""
    undistortion = align_series(b0, target.reference, target.head, start)
    seen = in_view(b0.grid, move(undistortion.pose, target.brain.mask_points()))
    if seen.mean() < LEAST_OVERLAP:
        raise MismatchError(f"shows only {seen.mean():.0%} of what the first series does")
    aligned = undistortion.apply(b0, target.reference.grid)
    correlation = agreement(target.reference, aligned, target.image_of(seen).data > 0)
    if correlation < LEAST_AGREEMENT_TO_MERGE:
        raise MismatchError(
            f"differs from the first series (agreement {correlation:.2f}), as another phase encoding or head does"
        )
    return undistortion, seen


def _erased(b0: Volume, target: Target, undistortion: Undistortion) -> np.ndarray:
    """(voxels,): where a mask has taken part of the brain from the series. Realignment would smear signal into it."""
    points, _ = undistortion.footprint(target.brain)
    blank = sample_labels(b0.holding(b0.data == 0), points)
    return np.asarray(blank.all(axis=0))


def _unlike_b0s(series: Volume, gradients: Gradients, matrices: np.ndarray, brain: np.ndarray) -> list[int]:
    """The b = 0 volumes that do not show the head as the first does, once they are aligned with it."""
    b0s = gradients.b0s()
    if len(b0s) == 1:
        return []
    first = series.holding(series.data[b0s[0]])
    points = series.grid.points()
    unlike = []
    for index in b0s[1:]:
        aligned = sample(series.holding(series.data[index]), move(matrices[index], points), outside=None)
        if agreement(first, series.holding(aligned), brain) < LEAST_AGREEMENT_TO_MERGE:
            unlike.append(int(index))
    return unlike


def _volumes_of_one_kind(corrected: Corrected, unlike: list[int], target: Target) -> np.ndarray:
    """The volumes to keep of a file with two kinds of b = 0 volume, such as one with both phase encodings.

    A block of weighted volumes is of the second kind if it matches that better, and does not match the first.
    """
    gradients = corrected.gradients
    first = target.image_of(corrected.signal[gradients.b0s()[0]])
    second = target.image_of(corrected.signal[unlike[0]])
    keep = np.ones(len(gradients.bvalues), bool)
    keep[unlike] = False
    first_is_better = False
    for block in gradients.blocks():
        weighted = block[gradients.bvalues[block] > 0]
        if not weighted.size:
            continue
        mean = target.image_of(corrected.signal[weighted].mean(axis=0))
        match = edge_match(first, mean, target.brain.data)
        if match > edge_match(second, mean, target.brain.data):
            first_is_better = True
        elif match < LEAST_EDGE_MATCH:
            keep[weighted] = False
    outnumbered = 2 * len(unlike) > len(gradients.b0s())
    if not gradients.bvalues[keep].any() or (outnumbered and not first_is_better):
        # The first may be the odd one, which is for the comparison of all b = 0 volumes to say.
        keep[:] = True
    return np.flatnonzero(keep)


def _assess_match(corrected: Corrected, target: Target) -> QC:
    """Judge the realignment by whether the weighted volumes now have the edges of the first b = 0 volume."""
    shells = corrected.gradients.shells()
    if sum(len(shell) for shell in shells) < 6:  # With fewer, the fibres have edges of their own.
        return QC()
    b0 = target.image_of(corrected.signal[corrected.gradients.b0s()[0]])
    mean = target.image_of(corrected.signal[np.concatenate(shells)].mean(axis=0))
    match = edge_match(b0, mean, target.brain.data)
    if match >= LEAST_EDGE_MATCH:
        return QC({"b0_match": match})
    fault = (
        f"has weighted volumes that do not match its b = 0 volume once aligned (match {match:.2f}); check that they "
        "show the same head with the same phase encoding and slice order"
    )
    return QC({"b0_match": match}, (fault,))


def _remove_drift(corrected: Corrected, numbers: np.ndarray) -> float:
    """Undo, in place, a drift over the volumes with these numbers in their file. Returns it, as a share."""
    times = (numbers - numbers[0]) / max(np.ptp(numbers), 1)
    drift = find_drift(log_levels(corrected.signal), corrected.gradients, times)
    if drift:
        np.multiply(corrected.signal, np.exp(-drift * times[:, None]).astype(np.float32), out=corrected.signal)
    return float(np.expm1(drift))


def correct_series(source: Series, numbers: np.ndarray, target: Target, earlier_b0: Volume | None) -> CorrectedSeries:
    """Correct one series for lost slices, motion, eddy currents, the susceptibility field and signal drift.

    Args:
        source: The series.
        numbers: The indices of the volumes to use, in rising order.
        target: The head to bring them to.
        earlier_b0: The b = 0 image of the series before, or None for the first. The motion of a series without a
            b = 0 volume is measured from it.

    Returns:
        The signal of the brain's voxels, with what was found and done.

    Raises:
        MismatchError: If a further series does not prove to show the same head in the same way.
    """
    series = read_series(source.file, numbers)
    gradients = source.gradients[numbers]
    borrows_b0 = not gradients.b0s().size
    if borrows_b0:
        borrowed = sample(earlier_b0 or target.reference, series.grid.points())
        series = series.holding(np.concatenate([borrowed[None], series.data]))
        gradients = Gradients.join([Gradients(np.zeros(1), np.zeros((1, 3))), gradients])
        numbers = np.concatenate([[-1], numbers])
    b0 = series.holding(series.data[gradients.b0s()[0]].copy())

    undistortion = Undistortion(np.eye(4), target.field, source.encoding)
    seen = np.ones(target.brain.data.sum(), bool)
    brain = target.brain.data
    head = target.head.data
    if earlier_b0 is not None:
        undistortion, seen = _place(b0, target, undistortion)
        points = move(np.linalg.inv(undistortion.pose), series.grid.points())
        brain = sample_labels(target.brain, points)
        head = sample_labels(target.head, points)
    seen &= ~_erased(b0, target, undistortion)

    qc = assess_saturation(b0.data[brain]) | assess_background(series.data, gradients, brain, head)
    qc = qc | mend_lost_slices(series.data, gradients, brain)
    matrices = estimate_motion(series, gradients, head)
    corrected = undo_motion(series, gradients, matrices, target.brain, undistortion)
    notes = []
    unlike = _unlike_b0s(series, gradients, matrices, brain)
    kept = np.arange(len(numbers))
    if unlike:
        kept = _volumes_of_one_kind(corrected, unlike, target)
    if len(kept) < len(numbers):
        notes.append(
            f"Left out {len(numbers) - len(kept)} volume(s) of {source.file.name} that are unlike its first b = 0 "
            "volume, as those of another phase encoding or with a wrong b-value are."
        )
        # They have had a part in the others' realignment, which is therefore done again.
        numbers = numbers[kept]
        series = series.holding(series.data[kept])
        gradients = gradients[kept]
        matrices = estimate_motion(series, gradients, head)
        corrected = undo_motion(series, gradients, matrices, target.brain, undistortion)

    match = _assess_match(corrected, target)
    if match.faults and earlier_b0 is not None:
        raise MismatchError(match.reason)
    encoding_axes = series.affine[:3, :3].T if source.encoding is None else source.encoding[None]
    corrected = replace(corrected, motion=remove_eddy_currents(corrected.motion, gradients, encoding_axes))
    if borrows_b0:
        corrected = corrected[np.arange(1, len(numbers))]
        numbers = numbers[1:]
    drift = _remove_drift(corrected, numbers)
    if drift:
        notes.append(f"The signal of {source.file.name} drifted by {drift:+.0%}, which was corrected.")
    return CorrectedSeries(source, numbers, corrected, b0, seen, qc | match, notes)
