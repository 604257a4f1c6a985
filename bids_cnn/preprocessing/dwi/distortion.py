"""Susceptibility distortion, from two b = 0 images with opposite phase encodings.

The field moves each voxel along the phase-encoding axis, one way in one image and the other way in the other, and
piles up or spreads out its signal. It is found by Gauss-Newton steps that make the two corrected images equal, from
coarse to fine, with the head's motion between them estimated in turn (Chang and Fitzpatrick 1992; Ruthotto 2012).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import nibabel as nib
import numpy as np

from bids_cnn.spatial.affine import RIGID, align, scatter
from bids_cnn.spatial.filters import regrid, smooth
from bids_cnn.spatial.grids import Grid, Volume, move
from bids_cnn.spatial.interpolation import in_view, sample
from bids_cnn.spatial.speed import with_one_thread
from bids_cnn.spatial.transforms import Chain

_LEVELS = ((16.0, 8), (8.0, 8), (4.0, 6), (0.0, 4))
"""Resolution in mm, where 0 is the scan's own, and the number of steps."""
_SMOOTHNESS = 0.05
_STEEPEST = 0.8
"""A slope of 1 would fold the image, so slopes beyond this are held back."""
_FOLD_PENALTY = 5.0
_SOLVER_STEPS = 8
_STEP_LENGTHS = (1, 0.4, 0.15)


def displacement(field: Volume, encoding: np.ndarray) -> Volume:
    """Make the step of a ``Chain`` from the undistorted head to an image.

    Args:
        field: (x, y, z), in mm.
        encoding: The image's phase-encoding direction (3,) in the world. It is as much longer than a unit vector as
            the image is more distorted than the one for which the field was estimated.

    Returns:
        Displacements (3, x, y, z) in mm.
    """
    return field.holding(np.multiply.outer(encoding.astype(np.float32), field.data))


def stretch(field: Volume, encoding: np.ndarray, points: np.ndarray, reach: float) -> np.ndarray:
    """Measure how much the field stretches an image, which dilutes its signal as much.

    Args:
        field: (x, y, z), in mm.
        encoding: As ``displacement`` takes it.
        points: (3, ...) in the undistorted head.
        reach: The length in mm over which to measure.

    Returns:
        Factors (...), of at least 0.05.
    """
    length = np.linalg.norm(encoding)
    half = (reach / 2 * encoding / length).astype(np.float32)
    half = half.reshape(3, *[1] * (points.ndim - 1))
    ahead = sample(field, points + half, outside=None)
    behind = sample(field, points - half, outside=None)
    return np.maximum(1 + np.float32(length / reach) * (ahead - behind), 0.05)


def _roughness(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The negative Laplacian across axes 1 and 2."""
    out = np.zeros_like(values)
    for axis, weight in enumerate(weights, start=1):
        step = np.moveaxis(np.diff(values, axis=axis) * weight, axis, 0)
        view = np.moveaxis(out, axis, 0)
        view[:-1] -= step
        view[1:] += step
    return out


def _solve(diagonal: np.ndarray, off_diagonal: np.ndarray, across: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve by conjugate gradients a system that is tridiagonal along axis 0, and a Laplacian across it.

    Solving each line exactly, as the preconditioner, leaves little for the iterations to do.
    """
    pivots = diagonal + 2 * across.sum()
    factors = np.empty_like(off_diagonal)
    for i in range(len(factors)):
        factors[i] = off_diagonal[i] / pivots[i]
        pivots[i + 1] -= factors[i] * off_diagonal[i]

    def precondition(values: np.ndarray) -> np.ndarray:
        out = values.copy()
        for i in range(len(factors)):
            out[i + 1] -= factors[i] * out[i]
        out /= pivots
        for i in reversed(range(len(factors))):
            out[i] -= factors[i] * out[i + 1]
        return out

    solution = np.zeros_like(right)
    residual = right.copy()
    direction = precondition(residual)
    size = np.vdot(residual, direction)
    if not size > 0:
        return solution
    for _ in range(_SOLVER_STEPS):
        product = diagonal * direction + _roughness(direction, across)
        product[:-1] += off_diagonal * direction[1:]
        product[1:] += off_diagonal * direction[:-1]
        length = size / np.vdot(direction, product)
        solution += length * direction
        residual -= length * product
        preconditioned = precondition(residual)
        new_size = np.vdot(residual, preconditioned)
        direction = preconditioned + new_size / size * direction
        size = new_size
    return solution


class _Level:
    """The problem at one resolution. Axis 0 is the phase-encoding axis, and the field lies between its voxels.

    Side 0 is the scan's image and side 1 the reverse one, which ``motion`` (4, 4) carries the head to.
    """

    def __init__(self, images: Sequence[Volume], encodings: np.ndarray, grid: Grid, resolution: float) -> None:
        self.encodings = encodings
        self.images = list(images)
        if resolution:
            self.images = [smooth(image, 0.4 * resolution) for image in images]
        self.grid = grid.with_spacing(np.maximum(grid.spacing, resolution / 1.5))
        self.points = self.grid.points()
        half_voxel_back = nib.affines.from_matvec(np.eye(3), [-0.5, 0, 0])
        self.faces = Grid((self.grid.shape[0] + 1, *self.grid.shape[1:]), self.grid.affine @ half_voxel_back)
        self._step = np.float32(self.grid.spacing[0])
        self._along = (encodings @ self.grid.affine[:3, 0] / self._step).astype(np.float32)
        self._across = (_SMOOTHNESS / self.grid.spacing[1:] ** 2).astype(np.float32)

    def _read(self, side: int, shift: np.ndarray, motion: np.ndarray) -> np.ndarray:
        points = self.points
        if side == 1:
            points = move(motion, points)
        direction = self.encodings[side].astype(np.float32).reshape(3, 1, 1, 1)
        return sample(self.images[side], points + direction * shift, outside=None)

    def _shift(self, field: np.ndarray) -> np.ndarray:
        return (field[1:] + field[:-1]) / 2

    def _slope(self, field: np.ndarray) -> np.ndarray:
        return np.diff(field, axis=0) / self._step

    def _shared_view(self, motion: np.ndarray) -> np.ndarray:
        return in_view(self.images[1].grid, move(motion, self.points))

    def corrected(self, field: np.ndarray, motion: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Both images where the field has moved each voxel, and how much it has stretched each."""
        shift = self._shift(field)
        slope = self._slope(field)
        values = [self._read(side, shift, motion) for side in (0, 1)]
        stretches = [1 + along * slope for along in self._along]
        return values, stretches

    def _cost(self, field: np.ndarray, motion: np.ndarray, weight: np.ndarray) -> float:
        values, stretches = self.corrected(field, motion)
        residual = values[0] * stretches[0] - values[1] * stretches[1]
        slope = np.abs(self._slope(field))
        terms = weight * residual**2 + _SMOOTHNESS * slope**2
        terms += _FOLD_PENALTY * np.maximum(slope - _STEEPEST, 0) ** 2
        return float(terms.sum() + np.vdot(field, _roughness(field, self._across)))

    def _derivative(self, side: int, shift: np.ndarray, motion: np.ndarray) -> np.ndarray:
        """How one side's values change with the shift."""
        ahead = self._read(side, shift + self._step / 2, motion)
        behind = self._read(side, shift - self._step / 2, motion)
        return (ahead - behind) / self._step

    def improve(self, field: np.ndarray, motion: np.ndarray) -> np.ndarray:
        """The field after one Gauss-Newton step, or as it was if no step lowers the cost."""
        values, stretches = self.corrected(field, motion)
        residual = values[0] * stretches[0] - values[1] * stretches[1]
        # Fluid is bright and pulses, so differences count relative to the signal; and only where both images see.
        weight = self._shared_view(motion) / (np.float32(0.3) + values[0] + values[1])

        # The residual's derivatives by the field at the faces below and above each voxel.
        shift = self._shift(field)
        derivatives = [self._derivative(side, shift, motion) for side in (0, 1)]
        moving = (derivatives[0] * stretches[0] - derivatives[1] * stretches[1]) / 2
        piling = (values[0] * self._along[0] - values[1] * self._along[1]) / self._step
        below = moving - piling
        above = moving + piling

        slope = self._slope(field)
        excess = np.sign(slope) * np.maximum(np.abs(slope) - _STEEPEST, 0)
        stiffness = (_SMOOTHNESS + _FOLD_PENALTY * (excess != 0).astype(np.float32)) / self._step**2
        pull = (_SMOOTHNESS * slope + _FOLD_PENALTY * excess) / self._step

        gradient = _roughness(field, self._across)
        gradient[:-1] += weight * below * residual - pull
        gradient[1:] += weight * above * residual + pull
        diagonal = np.full_like(field, 1e-7)
        diagonal[:-1] += weight * below**2 + stiffness
        diagonal[1:] += weight * above**2 + stiffness
        step = _solve(diagonal, weight * below * above - stiffness, self._across, -gradient)

        cost = self._cost(field, motion, weight)
        for length in _STEP_LENGTHS:
            trial = field + length * step
            if self._cost(trial, motion, weight) < cost:
                return trial
        return field

    def realign(self, field: np.ndarray, motion: np.ndarray) -> np.ndarray:
        """A better motion. A shift along the phase-encoding axis cannot be told from a field, so that is left out."""
        values, stretches = self.corrected(field, motion)
        first = Volume(values[0] * stretches[0], self.grid.affine)
        second = Volume(values[1] * stretches[1], self.grid.affine)
        head = (first.data > first.data.mean()) & self._shared_view(motion)
        points = scatter(first.holding(head), 8000)
        found = align(second, points, sample(first, points)[None], np.eye(4), RIGID, 6).matrix
        centre = points.mean(axis=1)
        along = self.encodings[0]
        found[:3, 3] -= along * (along @ (move(found, centre) - centre))
        return motion @ found


@dataclass(frozen=True)
class FieldEstimate:
    """What makes two opposed images equal."""

    field: Volume
    """The displacement in mm of each point of the head in the first image, along its phase-encoding direction."""
    motion: np.ndarray
    """(4, 4): the head's rigid motion from the first image to the second."""


def _with_equal_gains(image: Volume, reverse: Volume) -> list[Volume]:
    """Both images with tissue at about 1. The field moves signal and loses none, so the totals give their ratio."""
    reverse_values = sample(reverse, image.grid.points(), outside=np.nan)
    shared = np.isfinite(reverse_values)
    ratio = image.data[shared].sum() / reverse_values[shared].sum()
    level = image.data[image.data > image.data.mean()].mean()
    return [
        image.holding(np.maximum(image.data, 0) * np.float32(1 / level)),
        reverse.holding(np.maximum(reverse.data, 0) * np.float32(ratio / level)),
    ]


@with_one_thread
def estimate_field(image: Volume, reverse: Volume, encodings: np.ndarray) -> FieldEstimate:
    """Estimate the susceptibility field. Whether it is fit for use is for ``field_qc`` to say.

    Args:
        image: A b = 0 image (x, y, z).
        reverse: One with the opposite phase encoding, on any grid.
        encodings: Both images' directions (2, 3) in the world. The first is a unit vector along one of its image's
            axes. The second is about its opposite, and as much longer as its image is more distorted.

    Returns:
        The field in mm, and the head's motion between the images.
    """
    voxel_axes = image.affine[:3, :3] / image.grid.spacing
    encoded_axis = int(np.abs(encodings[0] @ voxel_axes).argmax())
    order = [encoded_axis] + [axis for axis in range(3) if axis != encoded_axis]
    grid = Grid(tuple(image.grid.shape[axis] for axis in order), image.affine[:, [*order, 3]])
    images = _with_equal_gains(image, reverse)

    field = Volume(np.zeros((2, 2, 2), np.float32), grid.affine)
    motion = np.eye(4)
    for resolution, steps in _LEVELS:
        level = _Level(images, encodings, grid, resolution)
        values = regrid(field, level.faces).data
        for step in range(steps):
            values = level.improve(values, motion)
            if resolution and step % 2:
                motion = level.realign(values, motion)
        field = Volume(values, level.faces.affine)

    back = np.argsort(order)
    data = np.ascontiguousarray(np.transpose(field.data, back))
    return FieldEstimate(Volume(data, field.affine[:, [*back, 3]]), motion)


@dataclass(frozen=True)
class Undistortion:
    """How to read one series in the undistorted head of the reference, by one interpolation."""

    pose: np.ndarray
    """(4, 4): the head's rigid motion from the reference to the series' first b = 0 volume."""
    field: Volume | None = None
    """(x, y, z), in mm."""
    encoding: np.ndarray | None = None
    """(3,): the series' phase-encoding direction, as ``displacement`` takes it."""

    def footprint(self, mask: Volume) -> tuple[np.ndarray, np.ndarray]:
        """Find where a mask's voxels lie in the series.

        A voxel that the field has stretched is read at two points, so that all of its signal counts.

        Args:
            mask: (x, y, z), in the undistorted head.

        Returns:
            The points (3, samples, voxels) in mm, and the factor (voxels,) on the mean of their signal.
        """
        points = mask.mask_points()[:, None]
        if self.field is None or self.encoding is None:
            return move(self.pose, points), np.ones(points.shape[-1], np.float32)
        encoding = np.linalg.solve(self.pose[:3, :3], self.encoding)
        edges = mask.affine[:3, :3].T
        edge = edges[np.argmax(np.abs(edges @ encoding) / mask.grid.spacing)]
        ends = points + np.outer(edge, [-0.25, 0.25])[..., None].astype(np.float32)
        chain = Chain((displacement(self.field, encoding), self.pose))
        factor = stretch(self.field, encoding, points[:, 0], float(np.linalg.norm(edge)))
        return chain(ends), factor

    def apply(self, image: Volume, grid: Grid) -> Volume:
        """Undistort one volume of the series.

        Args:
            image: The volume (x, y, z).
            grid: Where to read it, in the undistorted head.

        Returns:
            The image on that grid.
        """
        points, factor = self.footprint(Volume(np.ones(grid.shape, bool), grid.affine))
        values = sample(image, points, outside=None, cubic=True).mean(axis=0) * factor
        return Volume(values.reshape(grid.shape), grid.affine)


def _tissue_quantiles(image: Volume) -> list[float]:
    bright = image.data[image.data > image.data.mean()]
    return [0, *np.quantile(bright, np.linspace(0, 1, 33))]


def match_contrast(image: Volume, other: Volume) -> Volume:
    """Give an image the histogram of another, for a fieldmap whose echo time is not the scan's.

    Args:
        image: The image (x, y, z) to change.
        other: One of the same head, on any grid.

    Returns:
        The first on its own grid. It is unchanged if either is blank.
    """
    if np.ptp(image.data) == 0 or np.ptp(other.data) == 0:
        return image
    matched = np.interp(image.data, _tissue_quantiles(image), _tissue_quantiles(other))
    return image.holding(matched.astype(np.float32))
