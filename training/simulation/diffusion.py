"""A diffusivity map and a trace image of a head, with the artefacts that are no lesion.

Diffusivities are in 10⁻³ mm²/s, and b-values in 10³ s/mm².
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bids_cnn.preprocessing.anat.structures import FLUID, VENTRICLES
from training.labels import FLUID_LEVEL, GREY_LEVEL
from training.simulation.acquisition import draw_bias_field, make_slice_matrices
from training.simulation.contrasts import IRON_CONTENT, weight_classes
from training.simulation.fields import Fields, multiply_axis, to_tensor
from training.simulation.head import WHITE_MATTER, Head

_LESION_RANGES = {
    "edema": ((1.3, 2.3), (1.3, 2.2)),
    "tumor": ((1.05, 2.0), (1.2, 2.0)),
    "necrosis": ((2.0, 3.4), (1.6, 2.6)),
    "gliosis": ((1.3, 2.0), (1.2, 1.9)),
    "fluid": ((3.0, 3.8), (1.5, 3.0)),
    "plaque": ((1.15, 1.8), (1.2, 1.9)),
    "acute-infarct": ((0.45, 0.92), (1.05, 1.7)),
}
"""For each lesion tissue, the ranges of its diffusivity and of its b = 0 signal, relative to healthy tissue."""


@dataclass
class TissueMaps:
    """Images (x, y, z) of a model with one tissue and one fluid compartment in each voxel."""

    diffusivity: Tensor
    b0_signal: Tensor
    fluid_fraction: Tensor


class DiffusionScan(NamedTuple):
    diffusivity: Tensor
    trace: Tensor
    valid_mask: Tensor


def draw_healthy_tissue(head: Head, fields: Fields, rng: np.random.Generator) -> TissueMaps:
    """Draw the tissue maps without any lesion. The diffusivity is relative to that of grey matter."""
    white = head.get_fraction(*WHITE_MATTER, "ventral-diencephalon")
    iron = weight_classes(head, IRON_CONTENT)
    # Dense and crossing tracts are nearly alike on the two sides.
    tracts = rng.uniform(-0.3, 0.03) + rng.uniform(0.01, 0.09) * fields.draw_symmetric_noise(rng.uniform(6, 16))
    tracts = tracts - rng.uniform(0, 0.25) * fields.make_bump((0, -38, 15), (18, 8, 8))
    tracts = tracts - rng.uniform(0, 0.2) * fields.make_bump((25, -20, 25), (8, 20, 22))
    log_ratio = white * tracts - iron * rng.uniform(0, 0.7) ** 2 * (1 + 0.3 * fields.draw_noise(5))
    log_ratio += rng.uniform(-0.22, 0.08) * fields.make_bump((20, -62, -38), (30, 22, 15))
    log_ratio += rng.uniform(-0.12, 0.25) * fields.make_bump((0, -28, -35), (12, 12, 20))
    log_ratio += rng.uniform(0.005, 0.04) * fields.draw_noise(rng.uniform(5, 14))
    log_ratio += rng.uniform(0, 0.045) * fields.draw_noise(50)

    limbic = fields.make_bump((38, 5, -2), (7, 18, 16)) + fields.make_bump((0, 25, 10), (9, 28, 28))
    cortex = head.get_fraction("cerebral-cortex", "hippocampus", "amygdala")
    b0_signal = (1 - rng.uniform(0.05, 0.38) * white) * (1 - rng.uniform(0.2, 0.8) * iron)
    b0_signal *= 1 + cortex * (rng.uniform(0, 0.3) * limbic + rng.uniform(0, 0.08) * fields.draw_noise(12))

    # The labels miss narrow sulci, which the source's image shows as darker grey matter.
    darkness = ((GREY_LEVEL - head.image) / (GREY_LEVEL - FLUID_LEVEL) - rng.uniform(0, 0.3)) * rng.uniform(0.8, 1.8)
    fluid = darkness.clip(0, 1).maximum(head.get_fraction(*VENTRICLES)).maximum(0.7 * head.get_fraction(*FLUID))
    return TissueMaps(log_ratio.exp(), b0_signal, fluid * (1 - head.get_fraction("background")))


def paint_lesions(maps: TissueMaps, head: Head, fields: Fields, rng: np.random.Generator) -> None:
    """Paint the head's lesion tissues into ``maps``."""
    for tissue in head.lesion_tissues:
        if tissue.name in _LESION_RANGES:
            ratio, signal = (rng.uniform(*limits) for limits in _LESION_RANGES[tissue.name])
            texture = torch.exp(tissue.texture * fields.draw_noise(rng.uniform(4, 12)))
            maps.diffusivity = maps.diffusivity.lerp(0.9 * ratio * texture, tissue.fraction)
            maps.b0_signal = maps.b0_signal.lerp(0.85 * signal * texture**0.5, tissue.fraction)
            maps.fluid_fraction = maps.fluid_fraction * (1 - (1 - tissue.transparency) * tissue.fraction)


def compute_signals(maps: TissueMaps, head: Head, bvalue: float, fields: Fields, rng: np.random.Generator) -> Tensor:
    """Compute the signals (2, x, y, z) without and with diffusion weighting."""
    background = head.get_fraction("background")
    tissue = (1 - background - maps.fluid_fraction).relu() * maps.b0_signal
    fluid = maps.fluid_fraction * rng.uniform(0.9, 3)
    if rng.random() < 0.6:  # Some of what is labelled as fluid is dura, a vein or bone, which give no signal.
        fluid *= 1 - (fields.draw_noise(12) + rng.uniform(-1, 0.7)).clip(0, 1) * (fields.blur(background, 5) > 0.1)
    scalp = background * rng.uniform(0, 0.5) ** 2
    weighted = tissue * torch.exp(-bvalue * rng.uniform(0.75, 0.9) * maps.diffusivity)
    weighted += fluid * torch.exp(-bvalue * (3 + rng.uniform(0, 0.4) * fields.draw_noise(12)))
    weighted += scalp * torch.exp(-bvalue * (rng.uniform(0, 1.3) ** 2 + 0.25 * fields.draw_noise(10)))
    return torch.stack([tissue + fluid + scalp, weighted])


def add_susceptibility(signals: Tensor, fields: Fields, rng: np.random.Generator) -> Tensor:
    """Lose and pile up signal above the sinuses and the ears."""
    near_air = fields.make_bump((5, 35, -25), (16, 18, 7)) + fields.make_bump((48, -20, -35), (11, 14, 7))
    near_air += fields.make_bump((25, 10, -42), (12, 10, 7)) + 0.6 * fields.make_bump((12, 66, -8), (14, 6, 10))
    log_gain = near_air * (rng.uniform(0, 1.3) * fields.draw_noise(9) - rng.uniform(-0.5, 2.2))
    return signals * log_gain.clip(max=1).exp()


def add_ghosts(signals: Tensor, head: Head, fields: Fields, rng: np.random.Generator) -> Tensor:
    """Add the shifted fat of the scalp, which hardly diffuses, and the ghost of echo-planar imaging."""
    axis = int(rng.choice([0, 1], p=[0.15, 0.85]))
    if rng.random() < 0.3:
        depth = fields.blur(1 - head.get_fraction("background"), 6)
        fat = torch.exp(-(((depth - 0.08) / rng.uniform(0.025, 0.06)) ** 2))
        fat *= (0.4 + 0.6 * fields.draw_noise(30)).clip(0, 1.5) * rng.uniform(0.03, 0.25)
        signals = signals + fat.roll(int(rng.choice([-1, 1]) * rng.integers(5, 25)), axis)
    if rng.random() < 0.3:
        ghost = signals[0].roll(int(rng.integers(25, 70)), axis)
        signals[rng.integers(2)] += ghost * fields.draw_noise(25) * rng.uniform(0, 0.02)
    return signals


def shift_image(image: Tensor, deviation_mm: float, fields: Fields, rng: np.random.Generator) -> Tensor:
    """Translate ``image`` by a random offset of standard deviation ``deviation_mm`` along each axis."""
    for axis, size in enumerate(fields.grid.shape):
        sources = np.arange(size) + rng.normal(0, deviation_mm) / fields.spacing
        image = multiply_axis(image, to_tensor(np.maximum(1 - np.abs(sources[:, None] - np.arange(size)), 0)), axis)
    return image


def filter_in_plane(signals: Tensor, slice_axis: int, rng: np.random.Generator) -> Tensor:
    """Blur within the slices, or sharpen, which leaves the dark rims of Gibbs ringing beside fluid."""
    weight = rng.uniform(-0.16, 0.22)
    for axis in {0, 1, 2} - {slice_axis}:
        size = signals.shape[axis - 3]
        matrix = (1 - 2 * weight) * np.eye(size) + weight * (np.eye(size, k=1) + np.eye(size, k=-1))
        signals = multiply_axis(signals, to_tensor(matrix), axis)
    return signals


def draw_valid_mask(head: Head, fields: Fields, rng: np.random.Generator) -> Tensor:
    """Draw a brain mask that is too tight here and too wide there, within a field of view that may cut the brain."""
    threshold = rng.uniform(0.1, 0.62) + rng.uniform(0.03, 0.15) * fields.draw_noise(rng.uniform(10, 30))
    mask = fields.blur(1 - head.get_fraction("background"), 4) > threshold.clip(min=0.025)
    height = fields.points[2] + rng.normal(0, 0.15) * fields.points[1]
    if rng.random() < 0.25:
        mask &= height > rng.uniform(-65, -25)
    if rng.random() < 0.2:
        mask &= height < rng.uniform(45, 80)
    if rng.random() < 0.05:
        mask &= (fields.points[0] + rng.normal(0, 5)).abs() < 64
    return mask


def acquire_diffusion(head: Head, fields: Fields, rng: np.random.Generator) -> DiffusionScan:
    """Simulate the two maps of one diffusion scan."""
    maps = draw_healthy_tissue(head, fields, rng)
    paint_lesions(maps, head, fields, rng)
    bvalue = rng.uniform(0.7, 1.2) if rng.random() < 0.7 else rng.uniform(1, 2.6)
    signals = add_susceptibility(compute_signals(maps, head, bvalue, fields, rng), fields, rng)
    signals = add_ghosts(signals, head, fields, rng) * draw_bias_field(fields, rng)
    # Our own maps are corrected for motion, and a scanner's are not.
    signals[1] = shift_image(signals[1], 0.3 if rng.random() < 0.78 else 1.6, fields, rng)

    axis = int(rng.choice(3, p=[0.06, 0.04, 0.9]))
    thickness_mm = rng.uniform(2.2, 3.3) if rng.random() < 0.5 else rng.uniform(3.3, 8)
    averaging, interpolation = make_slice_matrices(fields.grid.shape[axis], max(thickness_mm / fields.spacing, 1), rng)
    signals = multiply_axis(signals, averaging, axis)
    # Parallel imaging makes the middle of the head the noisiest.
    deviation = 0.07 * 0.1 ** rng.random() * (1 + rng.random() * fields.make_bump((0, -20, 0), (35, 35, 35)))
    deviation = multiply_axis(deviation, averaging, axis)
    signals += deviation * torch.randn_like(signals) * to_tensor([1, rng.uniform(0.2, 0.7)])[:, None, None, None]
    signals = torch.hypot(filter_in_plane(signals, axis, rng), deviation * rng.uniform(0.3, 1.3))
    slice_gains = rng.normal(1, rng.uniform(0, 0.16) ** 2, len(averaging))
    trace = multiply_axis(signals[1], to_tensor(np.diag(slice_gains)), axis)

    diffusivity = (torch.log(signals[0] / trace) / bvalue).clip(0, 4)
    diffusivity, trace = multiply_axis(torch.stack([diffusivity, trace]), interpolation, axis)
    return DiffusionScan(diffusivity, trace, draw_valid_mask(head, fields, rng) & (diffusivity > 0.02))


def get_direction_labels(head: Head) -> Tensor:
    """Return the fractions (2, x, y, z) of lowered and raised diffusivity. White matter lesions are neither."""
    zeros = torch.zeros_like(head.image)
    lowered = head.lesion_labels.get("acute", zeros)
    raised = head.lesion_labels.get("focal", zeros) * (1 - lowered)
    return torch.stack([lowered, raised])
