"""Optimise many affines at once, by the regression criterion of ``affine.align``.

A pose search tries hundreds of starts on a few thousand points each. One compiled pass gives the score and the normal
equations of a start, and NumPy solves those of all starts together.
"""

from typing import NamedTuple

import numpy as np

from bids_cnn.spatial.grids import Volume
from bids_cnn.spatial.speed import compiled

MIN_OVERLAP = 0.2
_CONVERGED_MM = 0.02
_RADIUS_MM = 70.0
"""Of a brain. It converts a change of the linear part into a displacement."""
_BLOCK_SIZE = 512
"""Points whose rows fit in the processor's cache, and whose sums are exact enough in single precision."""


class Alignments(NamedTuple):
    matrices: np.ndarray
    """(starts, 4, 4), from the references' world to the image's."""
    explained: np.ndarray
    """(starts,): the fraction of the image's variance that the references explain."""
    overlap: np.ndarray
    """(starts,): the fraction of the points that fall in the image."""
    covariances: np.ndarray
    """(starts, k): of the image with each reference."""


@compiled
def _fill_rows(image: np.ndarray, matrix: np.ndarray, points: np.ndarray, rows: np.ndarray) -> None:
    """Set ``rows`` (5, n) to 1, the trilinear value and its gradient per mm of ``points`` (3, n); 0 out of view."""
    nx, ny, nz = image.shape
    zero = np.float32(0)
    for n in range(points.shape[1]):
        a, b, c = points[0, n], points[1, n], points[2, n]
        x = matrix[0, 0] * a + matrix[0, 1] * b + matrix[0, 2] * c + matrix[0, 3]
        y = matrix[1, 0] * a + matrix[1, 1] * b + matrix[1, 2] * c + matrix[1, 3]
        z = matrix[2, 0] * a + matrix[2, 1] * b + matrix[2, 2] * c + matrix[2, 3]
        if not (-0.5 <= x <= nx - 0.5 and -0.5 <= y <= ny - 0.5 and -0.5 <= z <= nz - 0.5):
            for row in range(5):
                rows[row, n] = 0
            continue
        i, j, k = min(int(x), nx - 2), min(int(y), ny - 2), min(int(z), nz - 2)
        u, v, w = x - np.float32(i), y - np.float32(j), z - np.float32(k)
        value = slope_x = slope_y = slope_z = zero
        for side in range(2):
            step_near = image[i + side, j, k + 1] - image[i + side, j, k]
            step_far = image[i + side, j + 1, k + 1] - image[i + side, j + 1, k]
            near = image[i + side, j, k] + w * step_near
            step_y = image[i + side, j + 1, k] + w * step_far - near
            weight = u if side else np.float32(1) - u
            slope_x = near + v * step_y - slope_x
            value += weight * (near + v * step_y)
            slope_y += weight * step_y
            slope_z += weight * (step_near + v * (step_far - step_near))
        rows[0, n] = 1
        rows[1, n] = value
        for axis in range(3):
            rows[2 + axis, n] = slope_x * matrix[0, axis] + slope_y * matrix[1, axis] + slope_z * matrix[2, axis]


@compiled
def _accumulate_products(
    image: np.ndarray, to_voxels: np.ndarray, points: np.ndarray, references: np.ndarray, products: np.ndarray
) -> None:
    """Add one block of points to each start's cross-products of 1, the references, the value and its Jacobian."""
    reference_count, point_count = references.shape
    sampled = np.empty((5, point_count), np.float32)
    rows = np.empty((reference_count + 14, point_count), np.float32)
    for start in range(len(to_voxels)):
        _fill_rows(image, to_voxels[start], points, sampled)
        for index in range(reference_count):
            for n in range(point_count):
                rows[1 + index, n] = references[index, n] * sampled[0, n]
        for n in range(point_count):
            rows[0, n] = sampled[0, n]
            rows[1 + reference_count, n] = sampled[1, n]
        for axis in range(3):
            first = 2 + reference_count + 4 * axis
            for column in range(3):
                for n in range(point_count):
                    rows[first + column, n] = sampled[2 + axis, n] * points[column, n]
            for n in range(point_count):
                rows[first + 3, n] = sampled[2 + axis, n]
        for row in range(len(rows)):
            for column in range(row + 1):
                total = np.float32(0)
                for n in range(point_count):
                    total += rows[row, n] * rows[column, n]
                products[start, row, column] += total
                products[start, column, row] = products[start, row, column]


def _solve(matrices: np.ndarray, right_sides: np.ndarray) -> np.ndarray:
    """Solve a stack of positive semi-definite systems. A small ridge keeps the singular ones finite."""
    ridge = 1e-5 * np.einsum("sii->si", matrices) + 1e-9
    return np.linalg.solve(matrices + ridge[..., None] * np.eye(matrices.shape[1]), right_sides)


def _evaluate(
    image: Volume, blocks: list[tuple[np.ndarray, np.ndarray]], matrices: np.ndarray, motions: np.ndarray
) -> tuple[Alignments, np.ndarray]:
    """Return how well each matrix fits, and its Gauss-Newton step (3, 4) in the points' world."""
    first = 1 + len(blocks[0][1])
    products = np.zeros((len(matrices), first + 13, first + 13))
    to_voxels = (np.linalg.inv(image.affine) @ matrices).astype(np.float32)
    for points, references in blocks:
        _accumulate_products(image.data, to_voxels, points, references, products)
    counts = products[:, :1, :1]
    overlap = counts[:, 0, 0] / sum(points.shape[1] for points, _ in blocks)
    cross = products[:, :first, first:]
    total = products[:, first, first:] - cross[:, 0, :1] * cross[:, 0] / np.maximum(counts[:, 0], 1)
    residual = products[:, first:, first:] - cross.mT @ _solve(products[:, :first, :first], cross)
    is_valid = (overlap >= MIN_OVERLAP) & (total[:, 0] > 1e-6 * counts[:, 0, 0])
    variance = np.where(is_valid, total[:, 0], np.inf)

    # Shrinking the image's variance explains nothing, so that part of each motion is taken out.
    basis = np.empty((len(matrices), len(motions), 13))
    basis[..., 0] = -total[:, 1:] @ motions.T / variance[:, None]
    basis[..., 1:] = motions
    projected = basis @ residual
    steps = _solve(projected @ basis.mT, -projected[..., :1])[..., 0] @ motions
    means = products[:, 0] / np.maximum(counts[:, 0], 1)
    covariances = cross[:, 1:, 0] / np.maximum(counts[:, 0], 1) - means[:, 1:first] * means[:, first, None]
    explained = is_valid * (1 - residual[:, 0, 0] / variance)
    return Alignments(matrices, explained, overlap, covariances), is_valid[:, None, None] * steps.reshape(-1, 3, 4)


def _exponentiate(steps: np.ndarray) -> np.ndarray:
    """Return the matrix exponentials (starts, 4, 4) of small ``steps`` (starts, 3, 4), to the third order."""
    generator = np.zeros((len(steps), 4, 4))
    generator[:, :3] = steps
    identity = np.eye(4)
    return identity + generator @ (identity + generator @ (identity + generator / 3) / 2)


def align_starts(
    image: Volume,
    points: np.ndarray,
    references: np.ndarray,
    starts: np.ndarray,
    motions: np.ndarray,
    iterations: int,
    max_step_mm: float,
) -> Alignments:
    """Improve each affine until the image, read at the moved points, best fits the references.

    Args:
        image: (x, y, z), with at least two voxels along each axis.
        points: (3, n) in mm, in the references' world, whose origin is near their centre.
        references: (k, n), the values of k images at those points.
        starts: (starts, 4, 4), from the references' world to the image's.
        motions: The ways in which an affine may change, such as ``affine.RIGID``.
        iterations: The maximum number of steps.
        max_step_mm: The maximum displacement in one step.
    """
    image = image.holding(np.ascontiguousarray(image.data, np.float32))
    blocks = []
    for first in range(0, points.shape[1], _BLOCK_SIZE):
        block = np.s_[:, first : first + _BLOCK_SIZE]
        blocks.append((points[block].astype(np.float32, order="C"), references[block].astype(np.float32, order="C")))

    best, steps = _evaluate(image, blocks, np.array(starts, float), motions)
    # Detail that the references lack inflates the curvature, so the best step is often a longer one.
    lengths = np.full(len(starts), 2.0)
    for _ in range(iterations):
        travel = np.linalg.norm(steps * [_RADIUS_MM, _RADIUS_MM, _RADIUS_MM, 1], axis=2).max(axis=1)
        lengths = np.minimum(lengths, max_step_mm / (travel + 1e-9))
        active = np.flatnonzero(lengths * travel > _CONVERGED_MM)
        if not active.size:
            break
        matrices = best.matrices[active] @ _exponentiate(lengths[active, None, None] * steps[active])
        trial, trial_steps = _evaluate(image, blocks, matrices, motions)
        is_better = trial.explained > best.explained[active]
        for current, proposed in zip((*best, steps), (*trial, trial_steps), strict=True):
            current[active[is_better]] = proposed[is_better]
        lengths[active] = np.minimum(lengths[active] * np.where(is_better, 1.5, 0.4), 8)
    return best
