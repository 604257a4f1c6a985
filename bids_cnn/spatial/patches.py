"""Shapes for a change as a disease might make it: soft, uneven, and following no atlas's edge."""

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.spatial.transform import Rotation

from bids_cnn.spatial.filters import regrid, smooth
from bids_cnn.spatial.grids import Volume, bounding_box


@dataclass(frozen=True)
class Patch:
    box: tuple[slice, ...]
    weight: np.ndarray
    """Within the box, from 0 to 1 at the peak."""

    def apply(self, image: np.ndarray, percent: float) -> None:
        """Change an image in place, by so many percent at the peak."""
        image[self.box] *= 1 + np.float32(percent / 100) * self.weight


def _noise(shape: tuple[int, ...], sigma: float, rng: np.random.Generator) -> np.ndarray:
    """Smooth over ``sigma`` voxels, with unit variance."""
    margin = int(2 * sigma)
    wider = Volume(rng.standard_normal([size + 2 * margin for size in shape], np.float32), np.eye(4))
    noise = regrid(wider, wider.grid.cropped(tuple(slice(margin, margin + size) for size in shape)), sigma).data
    return noise / (noise.std() + np.float32(1e-9))


def surroundings(mask: np.ndarray) -> Patch:
    """A region as a patch with room around it, from which ``patchy`` draws."""
    box = tuple(
        slice(max(axis.start - 3, 0), min(axis.stop + 3, size))
        for axis, size in zip(bounding_box(mask), mask.shape, strict=True)
    )
    return Patch(box, mask[box].astype(np.float32))


def patchy(region: Patch, rng: np.random.Generator) -> Patch:
    """A region shifted by up to a voxel, blurred, and with up to half of it taken out in smooth patches."""
    moved = Volume(np.roll(region.weight, rng.integers(-1, 2, 3), (0, 1, 2)), np.eye(4))
    weight = smooth(moved, round(rng.uniform(0.4, 1.2), 1)).data
    patches = _noise(region.weight.shape, 2.5, rng)
    spared_below = np.quantile(patches[region.weight > 0], rng.uniform(0, 0.5))
    weight *= np.clip(0.5 + patches - spared_below, 0, 1)
    return Patch(region.box, weight / max(weight.max(), np.float32(1e-6)))


def blob(centre: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator) -> Patch:
    """A ragged ellipsoid of 1 to 60 ml on a 3 mm grid, around a voxel, with an edge from sharp to faint."""
    radii = np.exp(rng.uniform(np.log(2.2), np.log(7.5)) + rng.normal(0, 0.25, 3))
    reach = 2 * int(0.8 * radii.max()) + 2
    box = tuple(
        slice(max(at - reach, 0), min(at + reach, size)) for at, size in zip(centre.tolist(), shape, strict=True)
    )
    axes = Rotation.from_quat(rng.standard_normal(4)).as_matrix() / radii
    offsets = (np.mgrid[box].T - centre).astype(np.float32) @ axes.astype(np.float32)
    distance = np.sqrt(np.einsum("...i,...i", offsets, offsets)).T
    distance += np.float32(rng.uniform(0, 0.35)) * np.minimum(distance, 1) * _noise(distance.shape, 1.5, rng)
    sharpness = np.exp(rng.uniform(np.log(3), np.log(20)))
    weight = special.expit((1 - distance) * np.float32(sharpness))
    return Patch(box, weight / weight.max())
