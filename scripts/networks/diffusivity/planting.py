"""Lesions for the MD network. Their shapes come from noise, and none from a patient."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from bids_cnn.networks.diffusion import DIRECTIONS, MD_GRID
from scripts.networks.diffusivity.heads import noise

SPACING = MD_GRID.spacing[0]


class Tissue(NamedTuple):
    """Images (x, y, z) that lesions change in place."""

    diffusivity: np.ndarray
    brightness: np.ndarray
    """At b = 0."""
    fluid: np.ndarray
    lesions: np.ndarray
    """(directions, x, y, z), the share of each voxel that is to be outlined."""


def _box_around(centre, radius):
    reach = int(2 * radius / SPACING) + 4
    starts = np.maximum(centre - reach, 0)
    stops = np.minimum(centre + reach, MD_GRID.shape)
    return tuple(slice(start, stop) for start, stop in zip(starts, stops, strict=True))


def _depth(rng, grid, centre, radius):
    """About how many mm each voxel lies inside a ragged ellipsoid, which may be in pieces."""
    stretch = np.exp(rng.normal(0, 0.3, 3))
    matrix = Rotation.random(rng=rng).as_matrix() * (stretch / stretch.prod() ** (1 / 3))[:, None]
    offsets = (np.indices(grid.shape, np.float32).T - centre.astype(np.float32)).T * np.float32(SPACING)
    depth = radius - np.linalg.norm(np.tensordot(matrix.astype(np.float32), offsets, 1), axis=0)
    depth += rng.uniform(0.05, 0.3) * radius * noise(rng, max(radius, 5), grid)
    depth += rng.uniform(0, 2.5) * noise(rng, rng.uniform(4, 8), grid)
    if radius > 10 and rng.random() < 0.25:
        depth = np.minimum(depth, 4 * (noise(rng, rng.uniform(6, 12), grid) - rng.uniform(-0.3, 0.9)))
    return depth


def _plant_one(tissue, head, direction, rng):
    radius = 5.5 * 6 ** rng.random()
    candidates = np.argwhere((head.inside[::3, ::3, ::3] > 0.9) & (head.fluid[::3, ::3, ::3] < 0.3))
    centre = 3 * rng.choice(candidates)
    box = _box_around(centre, radius)
    grid = MD_GRID.cropped(box)
    depth = _depth(rng, grid, centre - [axis.start for axis in box], radius)

    profile = np.clip(0.5 + depth / rng.uniform(1.5, 3 + radius / 4), 0, 1)
    profile *= head.inside[box] * (1 - head.ventricles[box])
    if rng.random() < 0.8:
        profile *= (grid.points()[0] > 0) == (centre[0] >= MD_GRID.shape[0] / 2)
    confined = rng.random()
    if confined < 0.15 and radius > 9:
        profile *= 1 - head.white[box]
    elif confined > 0.8:
        profile *= head.white[box]
    texture = 1 + rng.uniform(0.03, 0.25) * noise(rng, rng.uniform(4, 12), grid)

    if direction == "lowered":
        change = np.log(rng.uniform(0.42, 0.8))
    else:
        change = rng.uniform(np.log(1.25), np.log(2.6))
        if radius > 11 and rng.random() < 0.3:  # A cavity, or a dead core.
            core = np.clip((depth - rng.uniform(0, 0.5) * radius) / 3, 0, 1)
            texture += core * (np.log(3.5) / change - 1)
    untouched = 1 - tissue.lesions[:, *box].max(axis=0)
    profile *= untouched
    tissue.diffusivity[box] *= np.exp(change * profile * texture)
    tissue.brightness[box] *= 1 + rng.uniform(0, 0.7) * profile
    tissue.fluid[box] *= 1 - profile * rng.choice([0, rng.uniform(0, 0.9)])  # Swelling narrows the sulci.
    tissue.lesions[DIRECTIONS.index(direction)][box] += profile * (tissue.fluid[box] < 0.5)


def plant_lesions(tissue, head, rng):
    """Change a ``Tissue`` in place. A fifth of the heads stay healthy."""
    if rng.random() < 0.2:
        return
    for _ in range(rng.integers(2, 10)):
        _plant_one(tissue, head, rng.choice(DIRECTIONS, p=[0.55, 0.45]), rng)
    np.minimum(tissue.diffusivity, 3.1, out=tissue.diffusivity)
