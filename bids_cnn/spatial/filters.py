"""Smoothing, and resampling between grids with parallel axes.

Both are one banded matrix for each axis. BLAS multiplies by the blocks along its diagonal several times faster
than a sliding filter runs.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from bids_cnn.spatial.grids import Grid, Volume
from bids_cnn.threads import map_parts

_BLOCK_ROWS = (8, 8, 16)
"""For each axis. The last is the one along which memory runs, where narrow blocks are slow."""


class _Block(NamedTuple):
    """Some rows of a banded matrix, without the columns in which they are all zero."""

    rows: slice
    columns: slice
    values: np.ndarray


def _axis_matrix(size: int, sigma: float, start: float, step: float, count: int) -> np.ndarray:
    """(count, size): smooth by ``sigma`` voxels, then interpolate at ``start``, ``start + step``, ..."""
    positions = np.clip(start + step * np.arange(count), 0, size - 1)
    matrix = np.maximum(1 - np.abs(positions[:, None] - np.arange(size)), 0)
    if sigma:
        matrix = matrix @ ndimage.gaussian_filter1d(np.eye(size), sigma, axis=0, mode="nearest")
    return matrix.astype(np.float32)


@lru_cache(maxsize=256)
def _axis_blocks(axis: int, size: int, sigma: float, start: float, step: float, count: int) -> list[_Block]:
    """The blocks of ``_axis_matrix``."""
    matrix = _axis_matrix(size, sigma, start, step, count)
    blocks = []
    for first in range(0, count, _BLOCK_ROWS[axis]):
        rows = slice(first, min(first + _BLOCK_ROWS[axis], count))
        used = np.flatnonzero(matrix[rows].any(axis=0))
        columns = slice(used[0], used[-1] + 1)
        blocks.append(_Block(rows, columns, matrix[rows, columns].copy()))
    return blocks


def _multiply(blocks: list[_Block], image: np.ndarray, axis: int, out: np.ndarray) -> np.ndarray:
    """Apply a matrix along one axis of an ``image`` (x, y, z), into a contiguous ``out``, and return that."""
    before = math.prod(image.shape[:axis])
    source: np.ndarray
    target: np.ndarray
    if axis == 2:
        source = image.reshape(before, -1).T
        target = out.reshape(before, -1).T
    else:
        source = image.reshape(before, image.shape[axis], -1)
        target = out.reshape(before, out.shape[axis], -1)
    for block in blocks:
        part = source[..., block.columns, :].astype(np.float32, copy=False)
        np.matmul(block.values, part, out=target[..., block.rows, :])
    return out


def regrid(volume: Volume, grid: Grid, sigma: float = 0.0) -> Volume:
    """Smooth an image, and then interpolate it linearly on another grid.

    Args:
        volume: (x, y, z) or (channels, x, y, z).
        grid: Its axes must be parallel to the image's. The image's edges continue outwards.
        sigma: Of the Gaussian, in mm.
    """
    old = volume.grid
    to_old = np.linalg.solve(old.affine, grid.affine)
    if np.abs(to_old[:3, :3] - np.diag(to_old.diagonal()[:3])).max() > 1e-3:
        raise ValueError("regrid needs grids whose axes are parallel; use sample for others")
    sigmas = sigma / old.spacing
    blocks = [_axis_blocks(a, old.shape[a], sigmas[a], to_old[a, 3], to_old[a, a], grid.shape[a]) for a in range(3)]
    # The last axis is the slowest, so it goes when the image is smallest.
    order = (0, 1, 2)
    if math.prod(grid.shape) > math.prod(old.shape):
        order = (2, 1, 0)
    result = np.empty(volume.data.shape[:-3] + grid.shape, np.float32)

    def fill(channel: tuple[int, ...]) -> None:
        image = np.ascontiguousarray(volume.data[channel])
        for axis in order[:2]:
            shape = list(image.shape)
            shape[axis] = grid.shape[axis]
            image = _multiply(blocks[axis], image, axis, np.empty(shape, np.float32))
        _multiply(blocks[order[2]], image, order[2], result[channel])

    map_parts(fill, np.ndindex(volume.data.shape[:-3]))
    return Volume(result, grid.affine)


def smooth(volume: Volume, sigma: float) -> Volume:
    """Gaussian smoothing by ``sigma`` mm, with the edges repeated."""
    return regrid(volume, volume.grid, sigma)


def coarsened(volume: Volume, grid: Grid, resolution: float) -> Volume:
    """The image on ``grid``, blurred as a scanner would see it with voxels of ``resolution`` mm."""
    finest = volume.grid.spacing.min()
    return regrid(volume, grid, 0.45 * np.sqrt(max(resolution**2 - finest**2, 0)))


def shrink(volume: Volume, spacing: float) -> Volume:
    """The image as a scanner would see it with voxels of at least ``spacing`` mm."""
    grid = volume.grid
    if grid.spacing.min() > 0.95 * spacing:
        return volume
    # Sampled at half the resolution asked for, so that reading it off the grid does not blur it again.
    coarse = grid.with_spacing(np.maximum(grid.spacing, spacing / 2))
    return coarsened(volume, coarse, spacing)


def filter_band(volume: Volume, resolution: float, sigma: float) -> Volume:
    """Remove what is finer than ``resolution`` mm, and what a Gaussian of ``sigma`` mm keeps, such as a bias field."""
    low_pass = shrink(volume, resolution)
    return low_pass.holding(low_pass.data - smooth(low_pass, sigma).data)


def antialiased(volume: Volume, grid: Grid) -> Volume:
    """The image, averaged if it is to be read on a much coarser grid, whose voxels would otherwise only sample it."""
    # A little over 1.5, so that the rounding of a header's 1 or 2 mm decides nothing.
    if grid.spacing.min() > 1.501 * volume.grid.spacing.min():
        return shrink(volume, grid.spacing.min())
    return volume
