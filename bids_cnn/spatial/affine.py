"""Affine registration by regression.

An image is aligned when its values at the moved points are well explained by a few reference images at the
unmoved ones. The choice of references makes this a correlation, a correlation with a bias field, or a
correlation ratio between two contrasts, so one optimiser serves head motion and the template alike.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from bids_cnn.spatial.grids import Volume, move
from bids_cnn.spatial.interpolation import sample

# Each row is one way in which the top 3×4 of the matrix may change.
AFFINE = np.eye(12)
_TURNS = np.pad(np.cross(np.eye(3)[:, None], np.eye(3)), ((0, 0), (0, 0), (0, 1))).reshape(3, 12)
RIGID = np.vstack([_TURNS, AFFINE[3::4]])

_SETTLED_MM = 0.02
_LEAST_OVERLAP = 0.2


@dataclass(frozen=True)
class Alignment:
    matrix: np.ndarray
    """From the references' world to the image's."""
    explained: float
    """The share of the image's variance that the references explain, from 0 to 1."""
    overlap: float
    """The share of the points that fall in the image."""


def _unexplained(columns: np.ndarray, references: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cross-products of the centred rows of ``columns``: what regression on the references leaves, and all."""
    stacked = np.vstack([references, columns], dtype=np.float64)
    stacked -= stacked.mean(axis=1, keepdims=True)
    products = stacked @ stacked.T
    k = len(references)
    fitted = products[k:, :k] @ np.linalg.lstsq(products[:k, :k], products[:k, k:], rcond=1e-10)[0]
    return products[k:, k:] - fitted, products[k:, k:]


def _judge(image: Volume, points: np.ndarray, references: np.ndarray, matrix: np.ndarray) -> Alignment:
    values = sample(image, move(matrix, points), outside=np.nan)
    seen = np.isfinite(values)
    if seen.mean() < _LEAST_OVERLAP or np.ptp(values[seen]) == 0:
        return Alignment(matrix, 0.0, seen.mean())
    left, total = _unexplained(values[None, seen], references.compress(seen, axis=1))
    return Alignment(matrix, 1 - left.item() / total.item(), seen.mean())


def _direction(image: Volume, points: np.ndarray, references: np.ndarray, motions: np.ndarray) -> np.ndarray:
    """The Gauss-Newton change (3×4) to a matrix that acts on ``points``, which are in the image's world."""
    values = sample(image, points, outside=np.nan)
    seen = np.isfinite(values)
    points = points.compress(seen, axis=1)
    reach = np.float32(image.grid.spacing.min() / 2)
    offsets = reach * np.eye(3, dtype=np.float32)[:, None, :, None] * np.array([[[1]], [[-1]]], np.float32)
    ahead, behind = sample(image, points[:, None, None] + offsets, outside=None)
    slope = (ahead - behind) / (2 * reach)
    lifted = np.vstack([points, np.ones_like(points[:1])])
    jacobian = motions.astype(np.float32) @ (slope[:, None] * lifted).reshape(12, -1)
    left, total = _unexplained(np.vstack([values[seen], jacobian]), references.compress(seen, axis=1))
    # Shrinking the image's variance explains nothing, so that part of each motion is taken out.
    basis = np.vstack([-total[0, 1:] / total[0, 0], np.eye(len(motions))])
    step = np.linalg.lstsq(basis.T @ left @ basis, -basis.T @ left[:, 0], rcond=1e-12)[0]
    return (step @ motions).reshape(3, 4)


def align(
    image: Volume,
    points: np.ndarray,
    references: np.ndarray,
    start: np.ndarray,
    motions: np.ndarray = AFFINE,
    iterations: int = 20,
) -> Alignment:
    """Improve an affine until an image, read at the moved points, best fits the references.

    Args:
        image: The image to align.
        points: (3, n) in mm, in the references' world.
        references: (k, n), the values of k images at those points.
        start: (4, 4), from the references' world to the image's.
        motions: The ways in which the affine may change, such as ``RIGID``.
        iterations: The most steps to take.
    """
    best = _judge(image, points, references, start)
    if best.explained <= 0:
        return best
    length = 1.0
    for _ in range(iterations):
        origin = best
        moved = move(origin.matrix, points)
        change = np.vstack([_direction(image, moved, references, motions), np.zeros(4)])
        travel = np.abs(move(change, moved[:, ::16])).max()
        # Detail that the references lack inflates the curvature, so the best step is often a longer one.
        for _ in range(4):
            trial = _judge(image, points, references, linalg.expm(length * change) @ origin.matrix)
            if trial.explained > best.explained:
                best = trial
                break
            length /= 2.5
        if best is origin or length * travel < _SETTLED_MM:
            break
        length = min(1.5 * length, 8.0)
    return best


def rotation_of(matrix: np.ndarray) -> np.ndarray:
    """The rotation (3×3) nearest to an affine's linear part."""
    left, _, right = np.linalg.svd(matrix[:3, :3])
    return left @ right


def scatter(mask: Volume, count: int) -> np.ndarray:
    """Random points in a mask. Off the voxel centres, so that interpolation blurs every pose alike."""
    rng = np.random.default_rng(0)
    voxels = rng.choice(np.argwhere(mask.data), count).T
    return move(mask.affine, voxels + rng.uniform(-0.5, 0.5, voxels.shape))
