"""Smoothing, noise and sampling on the network's grid, in PyTorch. Images are (..., x, y, z), and lengths in mm."""

from functools import cache

import numpy as np
import torch
from torch.nn import functional

from bids_cnn.networks.brain import BRAIN_GRID
from bids_cnn.preprocessing.anat.structures import CLASSES, class_numbers
from scripts.networks.torch_layers import DEVICE

SPACING = float(BRAIN_GRID.spacing[0])
EXTENT = SPACING * np.array(BRAIN_GRID.shape)


def tensor(values):
    return torch.as_tensor(np.asarray(values, np.float32)).to(DEVICE, non_blocking=True)


POINTS = tensor(BRAIN_GRID.points())
COARSE_POINTS = tensor(BRAIN_GRID.halved().points())


def members(*names):
    """A table that is 1 for some classes, to be indexed by an image of classes."""
    return tensor(np.isin(range(len(CLASSES)), class_numbers(*names)))


def along_axes(image, matrices):
    """Multiply each axis by its own matrix (new, old)."""
    x, y, z = matrices
    image = y @ (image @ z.T)
    return (x @ image.flatten(-2)).unflatten(-1, image.shape[-2:])


def gaussian_matrix(old, new, sigma):
    """(new, old): smooth by ``sigma`` old voxels, and read the result at ``new`` even steps."""
    positions = (np.arange(new) + 0.5) * old / new - 0.5
    weights = np.exp(-0.5 * ((positions[:, None] - np.arange(old)) / max(sigma, 0.15)) ** 2)
    return weights / weights.sum(axis=1, keepdims=True)


@cache
def _blur_matrix(size, sigma):
    return tensor(gaussian_matrix(size, size, sigma))


@cache
def _noise_matrix(nodes, size):
    matrix = gaussian_matrix(nodes, size, 0.7)
    return tensor(matrix / np.linalg.norm(matrix, axis=1, keepdims=True))


def blur(image, sigma):
    """Smooth an image on the network's grid."""
    return along_axes(image, [_blur_matrix(size, round(sigma / SPACING, 2)) for size in BRAIN_GRID.shape])


def noise(scale, shape=BRAIN_GRID.shape):
    """Smooth noise of unit variance, which changes over about ``scale``."""
    nodes = np.ceil(EXTENT / scale).astype(int)
    matrices = [_noise_matrix(*axis) for axis in zip(nodes, shape[-3:], strict=True)]
    return along_axes(torch.randn(*shape[:-3], *nodes, device=DEVICE), matrices)


def move(matrix, points):
    """Apply an affine (4, 4) to points (3, x, y, z), without the rounding of a GPU's matrix products."""
    matrix = tensor(matrix)[:3, :, None, None, None]
    return matrix[:, 0] * points[0] + matrix[:, 1] * points[1] + matrix[:, 2] * points[2] + matrix[:, 3]


def sample(image, to_voxels, points, mode="bilinear"):
    """An image (channels, x, y, z) at points (3, ...), given the affine from the points to its voxels."""
    to_unit = np.diag([*(2 / (np.array(image.shape[1:]) - 1)), 1])
    to_unit[:3, 3] = -1
    backwards = (to_unit @ to_voxels)[[2, 1, 0, 3]]
    grid = move(backwards, points).movedim(0, -1)
    return functional.grid_sample(image[None].float(), grid[None], mode, "border", align_corners=True)[0]


def step(level, width):
    """0 where ``level`` is well below 0, and 1 where it is well above."""
    return (level / width + 0.5).clip(0, 1)


def random_point(weights, points):
    """One of the points (3, x, y, z) at which ``weights`` is 1, with the shape (3, 1, 1, 1)."""
    chosen = (weights * torch.rand_like(weights)).flatten().argmax()
    return points.flatten(1).index_select(1, chosen[None])[..., None, None]
