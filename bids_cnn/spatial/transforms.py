"""Spatial transforms that compose, so that an image is interpolated once however many corrections apply to it."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bids_cnn.spatial.filters import antialiased, regrid
from bids_cnn.spatial.grids import Grid, Volume, move
from bids_cnn.spatial.interpolation import sample

_SETTLED_MM = 0.1


@dataclass(frozen=True)
class Chain:
    """Steps that carry world points from a target space to an image, in order.

    Each step is an affine (4, 4), or a displacement field (3, x, y, z) in mm whose edges continue outwards.
    """

    steps: tuple[np.ndarray | Volume, ...] = ()

    def then(self, *steps: np.ndarray | Volume) -> "Chain":
        return Chain((*self.steps, *steps))

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Where points (3, ...) in mm end up."""
        for step in self.steps:
            if isinstance(step, Volume):
                points = points + sample(step, points, outside=None)
            else:
                points = move(step, points)
        return points

    def resample(self, image: Volume, grid: Grid) -> Volume:
        """The image on a grid of the target space, by one linear interpolation."""
        return Volume(sample(antialiased(image, grid), self(grid.points())), grid.affine)


def _iterate_inverse(warp: Volume, points: np.ndarray, inverse: np.ndarray, rate: float, steps: int) -> np.ndarray:
    for _ in range(steps):
        inverse = inverse - rate * (inverse + sample(warp, points + inverse, outside=None))
    return inverse


def invert(warp: Volume) -> Volume:
    """The displacement field (3, x, y, z) that undoes a warp, on the same grid."""
    points = warp.grid.points()
    # Half steps, because whole ones diverge where the warp doubles lengths.
    inverse = _iterate_inverse(warp, points, -warp.data, 0.5, 20)
    # Across a very large ventricle it stretches them several times, and only much shorter steps settle.
    errors = np.linalg.norm(inverse + sample(warp, points + inverse, outside=None), axis=0)
    unsettled = errors > _SETTLED_MM
    inverse[:, unsettled] = _iterate_inverse(warp, points[:, unsettled], inverse[:, unsettled], 0.12, 150)
    return warp.holding(inverse)


@dataclass(frozen=True)
class Registration:
    """The template point ``p`` lies at ``matrix @ (p + warp(p))`` in the scan."""

    matrix: np.ndarray
    warp: Volume
    """Displacements in mm, shape (3, x, y, z)."""
    known_inverse: Volume | None = field(default=None, compare=False)

    @cached_property
    def inverse_warp(self) -> Volume:
        return self.known_inverse or invert(self.warp)

    def volume_change(self, grid: Grid) -> np.ndarray:
        """The Jacobian determinant on a template grid: the scan's volume for each unit of the template's."""
        slopes = np.stack(np.gradient(self.warp.data, *self.warp.grid.spacing, axis=(1, 2, 3)), axis=1)
        x, y, z = slopes + np.eye(3, dtype=np.float32)[..., None, None, None]
        determinant = (x * np.cross(y, z, axis=0)).sum(axis=0) * np.float32(np.linalg.det(self.matrix))
        return regrid(self.warp.holding(determinant), grid).data

    @property
    def to_scan(self) -> Chain:
        return Chain((self.warp, self.matrix))

    @property
    def to_template(self) -> Chain:
        return Chain((np.linalg.inv(self.matrix), self.inverse_warp))
