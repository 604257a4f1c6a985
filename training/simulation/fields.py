"""Smoothing and random fields on one grid, in PyTorch. Images are (..., x, y, z), and lengths are in mm."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from bids_cnn.spatial.grids import Grid

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def to_tensor(values: ArrayLike) -> Tensor:
    """Copy ``values`` to ``DEVICE`` in single precision, without waiting for its queued work."""
    return torch.as_tensor(np.asarray(values, np.float32)).to(DEVICE, non_blocking=True)


def apply_ramp(values: Tensor, width: float) -> Tensor:
    """Map ``values`` linearly from 0 at ``-width / 2`` to 1 at ``width / 2``, and clip beyond that."""
    return torch.nn.functional.hardsigmoid(values * (6 / width))


def apply_affine(matrix: np.ndarray, points: Tensor) -> Tensor:
    """Apply an affine (4, 4) to ``points`` (3, x, y, z), without the reduced precision of a GPU's matrix product."""
    columns = to_tensor(matrix[:3].T)[..., None, None, None]
    return columns[3].addcmul(columns[0], points[0]).addcmul_(columns[1], points[1]).addcmul_(columns[2], points[2])


def multiply_axis(image: Tensor, matrix: Tensor, axis: int) -> Tensor:
    """Multiply spatial ``axis`` (0 to 2) of ``image`` by ``matrix`` (new size, old size)."""
    if axis == 2:
        return image @ matrix.T
    if axis == 1:
        return matrix @ image
    return (matrix @ image.flatten(-2)).unflatten(-1, image.shape[-2:])


def multiply_axes(image: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Multiply each spatial axis of ``image`` by its matrix."""
    for axis in (2, 1, 0):
        image = multiply_axis(image, matrices[axis], axis)
    return image


def make_gaussian_matrix(old_size: int, new_size: int, sigma: float) -> np.ndarray:
    """Return the matrix (new_size, old_size) that smooths by ``sigma`` old voxels and resamples at even steps."""
    positions = (np.arange(new_size) + 0.5) * old_size / new_size - 0.5
    weights = np.exp(-0.5 * ((positions[:, None] - np.arange(old_size)) / max(sigma, 0.15)) ** 2)
    return weights / weights.sum(axis=1, keepdims=True)


@cache
def _get_blur_matrix(size: int, sigma: float) -> Tensor:
    return to_tensor(make_gaussian_matrix(size, size, sigma))


@cache
def _get_noise_matrix(node_count: int, size: int) -> Tensor:
    matrix = make_gaussian_matrix(node_count, size, 0.7)
    return to_tensor(matrix / np.linalg.norm(matrix, axis=1, keepdims=True))


class Fields:
    """The operations that the transforms share, on an isotropic grid in the template's space."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.spacing = float(grid.spacing[0])
        self.points = to_tensor(grid.points())

    def blur(self, image: Tensor, sigma: float) -> Tensor:
        """Smooth ``image`` with a Gaussian of ``sigma`` mm."""
        sigma_voxels = round(20 * sigma / self.spacing) / 20
        return multiply_axes(image, [_get_blur_matrix(size, sigma_voxels) for size in self.grid.shape])

    def draw_noise(self, scale: float, channels: tuple[int, ...] = ()) -> Tensor:
        """Draw Gaussian noise of unit variance that is smooth over about ``scale`` mm."""
        node_counts = [min(int(np.ceil(size * self.spacing / scale)), size) for size in self.grid.shape]
        matrices = [_get_noise_matrix(*sizes) for sizes in zip(node_counts, self.grid.shape, strict=True)]
        return multiply_axes(torch.randn(*channels, *node_counts, device=DEVICE), matrices)

    def draw_symmetric_noise(self, scale: float) -> Tensor:
        """Draw noise as ``draw_noise`` does, but equal in the two hemispheres."""
        noise = self.draw_noise(scale)
        return (noise + noise.flip(0)) * 0.7

    def make_bump(self, center: Sequence[float], sigmas: Sequence[float]) -> Tensor:
        """Return a Gaussian of height 1 at ``center`` in the right hemisphere, together with its mirror image."""
        axes = (self.points[0, :, :1, :1].abs(), self.points[1, :1, :, :1], self.points[2, :1, :1, :])
        x, y, z = (
            torch.exp(-0.5 * ((axis - mean) / sigma) ** 2)
            for axis, mean, sigma in zip(axes, center, sigmas, strict=True)
        )
        return x * y * z

    def draw_point(self, mask: Tensor) -> Tensor:
        """Draw one of the points at which ``mask`` exceeds 0.5, with the shape (3, 1, 1, 1)."""
        index = ((mask > 0.5) * torch.rand_like(mask)).flatten().argmax()
        return self.points.flatten(1).index_select(1, index[None])[..., None, None]
