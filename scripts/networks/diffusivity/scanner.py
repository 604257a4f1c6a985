"""An MD map of a head as some scanner would give it, with the artefacts that are no lesion."""

import numpy as np

from bids_cnn.networks.diffusion import DIRECTIONS, MD_GRID
from scripts.networks.diffusivity.heads import POINTS, blur, healthy_diffusivity, near, noise
from scripts.networks.diffusivity.planting import SPACING, Tissue, plant_lesions

_BESIDE_AIR = near((5, 35, -25), (16, 18, 7)) + near((48, -20, -35), (11, 14, 7)) + near((25, 10, -42), (12, 10, 7))
"""Above the sinuses and the ears, where signal is lost or piled up."""


def _along(images, matrix, axis):
    """Multiply one axis of some images (..., x, y, z) by a matrix (new, old)."""
    return np.moveaxis(np.moveaxis(images, axis - 3, -1) @ matrix.T.astype(np.float32), -1, axis - 3)


def _slicing(rng, size):
    """The matrices that average an axis into slices, and that interpolate between those again."""
    step = rng.choice([rng.uniform(2, 3), rng.uniform(3, 7.5)]) * 1.1 / SPACING
    centres = np.arange(-rng.uniform(0, step), size + step, step)
    distances = np.abs(centres[:, None] - np.arange(size))
    averaging = np.clip(step * rng.uniform(0.75, 1) / 2 + 0.5 - distances, 0, 1) + 1e-6
    return averaging / averaging.sum(axis=1, keepdims=True), np.maximum(1 - distances.T / step, 0)


def _signals(tissue, head, bvalue, rng):
    """(2, x, y, z), without and with diffusion weighting."""
    solid = (head.inside - tissue.fluid).clip(0) * tissue.brightness
    fluid = tissue.fluid * rng.uniform(0.9, 3)
    if rng.random() < 0.6:  # Some of what is labelled as fluid is dura, a vein or bone, which give no signal.
        fluid *= 1 - np.clip(noise(rng, 12) + rng.uniform(-1, 0.7), 0, 1) * (blur(head.inside, 5) < 0.9)
    flow = 3 + rng.uniform(0, 0.4) * noise(rng, 12)
    signals = np.stack([solid, solid * np.exp(-bvalue * tissue.diffusivity)])
    signals[0] += fluid
    signals[1] += fluid * np.exp(-bvalue * flow)
    bone = (1 - head.inside) * rng.uniform(0, 0.5) ** 2
    signals[0] += bone
    signals[1] += bone * np.exp(-bvalue * (rng.uniform(0, 1.3) ** 2 + 0.25 * noise(rng, 10)))
    signals *= np.exp(_BESIDE_AIR * (rng.uniform(0, 1.2) * noise(rng, 9) - rng.uniform(0, 2.5)))
    return signals


def _add_ghosts(signals, head, rng):
    axis = rng.choice([0, 1], p=[0.15, 0.85])
    if rng.random() < 0.3:  # The scalp's fat, which hardly diffuses, is shifted into the brain.
        scalp = np.exp(-(((blur(head.inside, 6) - 0.08) / rng.uniform(0.025, 0.06)) ** 2))
        scalp *= np.clip(0.4 + 0.6 * noise(rng, 30), 0, 1.5) * rng.uniform(0.03, 0.25)
        signals += np.roll(scalp, rng.choice([-1, 1]) * rng.integers(5, 25), axis)
    if rng.random() < 0.3:
        ghost = np.roll(signals[0], rng.integers(25, 70), axis)
        signals[rng.integers(2)] += ghost * noise(rng, 25) * rng.uniform(0, 0.02)


def _add_motion(signals, rng):
    """Move the weighted image against the other. Our own maps are corrected for that, and a scanner's are not."""
    spread_mm = rng.choice([0.3, 1.8], p=[0.75, 0.25])
    for axis, size in enumerate(MD_GRID.shape):
        sources = np.arange(size) + rng.normal(0, spread_mm) / SPACING
        signals[1] = _along(signals[1], np.maximum(1 - np.abs(sources[:, None] - np.arange(size)), 0), axis)


def _in_plane(signals, slice_axis, rng):
    """Blur within the slices, or sharpen, which leaves the dark rims of Gibbs ringing beside fluid."""
    weight = rng.uniform(-0.16, 0.22)
    for axis in {0, 1, 2} - {slice_axis}:
        size = MD_GRID.shape[axis]
        matrix = (1 - 2 * weight) * np.eye(size) + weight * (np.eye(size, k=1) + np.eye(size, k=-1))
        signals = _along(signals, matrix, axis)
    return signals


def _measured(head, rng):
    """A brain mask that is too tight here and too wide there, within a field of view that may cut the brain."""
    edge = rng.uniform(0.1, 0.62) + rng.uniform(0.03, 0.15) * noise(rng, rng.uniform(10, 30))
    measured = blur(head.inside, 4) > np.maximum(edge, 0.025)
    height = POINTS[2] + rng.normal(0, 0.15) * POINTS[1]
    if rng.random() < 0.25:
        measured &= height > rng.uniform(-65, -30)
    if rng.random() < 0.2:
        measured &= height < rng.uniform(50, 80)
    if rng.random() < 0.05:
        measured &= np.abs(POINTS[0] + rng.normal(0, 5)) < 64
    return measured


def scan(head, rng):
    """Simulate a map on ``MD_GRID``.

    Returns:
        MD (x, y, z), the mask of its measured voxels, and each voxel's class.
    """
    brightness = (1 - rng.uniform(0.1, 0.35) * head.white) * (1 - rng.uniform(0.2, 0.8) * head.iron)
    lesions = np.zeros((len(DIRECTIONS), *MD_GRID.shape), np.float32)
    tissue = Tissue(healthy_diffusivity(head, rng), brightness, head.fluid.copy(), lesions)
    plant_lesions(tissue, head, rng)

    bvalue = float(rng.choice([rng.uniform(0.7, 1.2), rng.uniform(1, 2.2)], p=[0.7, 0.3]))
    signals = _signals(tissue, head, bvalue, rng)
    _add_ghosts(signals, head, rng)
    _add_motion(signals, rng)
    axis = rng.choice(3, p=[0.06, 0.04, 0.9])
    averaging, interpolating = _slicing(rng, MD_GRID.shape[axis])
    signals = _along(signals, averaging, axis)

    # Parallel imaging makes the middle of the head the noisiest.
    spread = 0.07 * 0.1 ** rng.random() * (1 + rng.uniform(0, 1) * near((0, -20, 0), (35, 35, 35)))
    spread = _along(spread, averaging, axis)
    signals[0] += spread * rng.standard_normal(spread.shape, np.float32)
    signals[1] += spread * rng.uniform(0.2, 0.7) * rng.standard_normal(spread.shape, np.float32)
    signals = np.hypot(_in_plane(signals, axis, rng), spread * rng.uniform(0.3, 1.3))
    gains = rng.normal(1, rng.uniform(0, 0.16) ** 2, len(averaging))
    signals[1] = _along(signals[1], np.diag(gains), axis)

    md = np.clip(np.log(signals[0] / signals[1]) / bvalue, 0, 4)
    md = _along(md, interpolating, axis)
    measured = _measured(head, rng) & (md > 0.02)
    lesions = _along(lesions, interpolating @ averaging, axis)
    classes = (lesions[0] > 0.45) + 2 * (lesions[1] > np.maximum(lesions[0], 0.45)).astype(np.uint8)
    return md, measured, np.minimum(classes, 2) * measured
