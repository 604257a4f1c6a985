"""Heads for the MD network: a real person's tissues, bent and aged at random, with a diffusivity for each voxel.

Images are (x, y, z) on ``MD_GRID``. Lengths are in mm, and diffusivities in 10⁻³ mm²/s.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from bids_cnn.networks.diffusion import MD_GRID
from bids_cnn.preprocessing.anat.structures import FLUID, VENTRICLES, class_numbers
from bids_cnn.spatial.filters import regrid, smooth
from bids_cnn.spatial.grids import Volume
from bids_cnn.spatial.interpolation import sample

POINTS = MD_GRID.points()
_IRON = {"pallidum": 1.0, "putamen": 0.5, "ventral-diencephalon": 0.4, "caudate": 0.2, "cerebellum-white-matter": 0.3}
"""How much of the pallidum's loss of signal and of MD each structure has."""
_WHITE = ("cerebral-white-matter", "cerebellum-white-matter", "brainstem", "ventral-diencephalon")


class Head(NamedTuple):
    """Shares from 0 to 1."""

    inside: np.ndarray
    """Of the skull."""
    fluid: np.ndarray
    white: np.ndarray
    iron: np.ndarray
    ventricles: np.ndarray


def blur(image, sigma):
    return smooth(Volume(image, MD_GRID.affine), sigma).data


def noise(rng, scale, grid=MD_GRID):
    """Smooth noise of unit variance, which changes over about ``scale``."""
    nodes = grid.with_spacing(scale)
    values = Volume(rng.standard_normal(nodes.shape, np.float32), nodes.affine)
    field = regrid(values, grid, 0.5 * scale).data
    return field / field[::2, ::2, ::2].std()


def symmetric_noise(rng, scale):
    field = noise(rng, scale)
    return (field + field[::-1]) * 0.7


def near(centre, radii):
    """A Gaussian bump, and its mirror image."""
    x, y, z = POINTS[0, :, :1, :1], POINTS[1, :1, :, :1], POINTS[2, :1, :1, :]
    factors = [
        np.exp(-0.5 * ((axis - middle) / radius) ** 2)
        for axis, middle, radius in zip((np.abs(x), y, z), centre, radii, strict=True)
    ]
    return factors[0] * factors[1] * factors[2]


def unpack(packed, person):
    """A person's ``Head`` on their own grid, as the channels of a volume in the template's world."""
    classes = packed[f"{person}.codes"] // 3
    affine = np.linalg.inv(packed[f"{person}.to_voxels"])
    image = packed[f"{person}.image"].astype(np.float32)
    white = np.isin(classes, class_numbers(*_WHITE))
    ventricles = np.isin(classes, class_numbers(*VENTRICLES))
    labelled_fluid = np.isin(classes, class_numbers(*FLUID))

    # The labels miss narrow sulci, which the scan shows as darker grey matter.
    sums = smooth(Volume(np.stack([image * white, white]), affine), 20).data
    image /= (sums[0] + 1e-3) / (sums[1] + 1e-5)
    grey_level = np.median(image[classes == class_numbers("cerebral-cortex")[0]])
    fluid_level = np.percentile(image[labelled_fluid], 30)
    fluid = np.clip((grey_level - image) / (grey_level - fluid_level), 0, 1) * (classes > 0)
    fluid = np.maximum(fluid, 0.8 * labelled_fluid)

    iron = sum(share * (classes == class_numbers(name)[0]) for name, share in _IRON.items())
    return Volume(np.stack(Head(classes > 0, fluid, white, iron, ventricles), dtype=np.float16), affine)


def _bent_points(rng):
    """Where each voxel is read: a poor alignment, another shape, and the distortion of echo-planar imaging."""
    matrix = Rotation.from_rotvec(rng.normal(0, 1.5, 3), degrees=True).as_matrix() * rng.normal(1, 0.02, 3)
    matrix[0] *= rng.choice([-1, 1])
    points = np.tensordot(matrix.astype(np.float32), POINTS, 1)
    for axis in points:
        axis += rng.normal(0, 1) + rng.uniform(0.5, 2) * noise(rng, 30)
    field = near((0, 40, -20), (25, 20, 14)) + near((45, -15, -35), (14, 18, 12)) + 0.2 * noise(rng, 40)
    points[rng.choice([0, 1], p=[0.15, 0.85])] += rng.normal(0, 6) * field
    return points


def draw_head(person, rng):
    """A ``Head`` with anything from a young brain's sulci and ventricles to a very old one's."""
    head = Head(*sample(person, _bent_points(rng)))
    ventricles = head.ventricles
    if rng.random() < 0.3:
        reach = rng.uniform(0.1, 0.35) * np.exp(0.25 * noise(rng, 35))
        ventricles = np.maximum(ventricles, np.clip((blur(ventricles, rng.uniform(3, 7)) / reach - 1) * 4, 0, 1))

    threshold = rng.uniform(0, 0.3)
    fluid = (head.fluid - threshold) * rng.uniform(0.8, 1.8)
    if rng.random() < 0.4:
        fluid += rng.uniform(0.3, 2) * blur(head.fluid, 2) * (1 - head.white) * np.exp(0.3 * noise(rng, 30))
    fluid = np.maximum(np.clip(fluid, 0, 1), ventricles)
    return head._replace(fluid=fluid, ventricles=ventricles)


def healthy_diffusivity(head, rng):
    """The diffusivity of the tissue in each voxel, without its fluid."""
    white = head.white
    log_md = white * rng.uniform(-0.3, 0.03)
    log_md -= head.iron * rng.uniform(0, 0.7) ** 2 * (1 + 0.3 * noise(rng, 5))

    # Dense and crossing tracts are nearly alike on the two sides.
    log_md += white * rng.uniform(0.01, 0.09) * symmetric_noise(rng, rng.uniform(6, 16))
    log_md -= white * rng.uniform(0, 0.25) * near((0, -38, 15), (18, 8, 8))
    log_md -= white * rng.uniform(0, 0.2) * near((25, -20, 25), (8, 20, 22))
    log_md += rng.uniform(-0.22, 0.08) * near((20, -62, -38), (30, 22, 15))
    log_md += rng.uniform(-0.12, 0.25) * near((0, -28, -35), (12, 12, 20))
    log_md += rng.uniform(0.005, 0.04) * noise(rng, rng.uniform(5, 14))
    log_md += rng.uniform(0, 0.045) * noise(rng, 50)

    if rng.random() < 0.4:  # The white matter of old people is more fluid around the ventricles.
        lining = np.minimum(blur(head.ventricles, rng.uniform(3, 9)) * rng.uniform(3, 8), 1)
        patches = np.clip(0.6 + 0.4 * symmetric_noise(rng, 12) + 0.15 * noise(rng, 6), 0, 1)
        log_md += white * lining * patches * rng.uniform(0.1, 0.55)
    return rng.uniform(0.75, 0.9) * np.exp(log_md)
