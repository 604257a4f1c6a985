"""What a scanner and later processing do to an image: resolution, motion, bias, noise, stripping and cropping."""

import numpy as np
import torch
from torch import Tensor

from bids_cnn.preprocessing.anat.structures import VENTRICLES
from training.simulation.fields import Fields, multiply_axis, to_tensor
from training.simulation.head import PARENCHYMA, Head

_BRAIN_CENTER = to_tensor([0, -18, 5])[:, None, None, None]
_TEMPLATE_SCALE = 1.1
"""The template is this much larger than a typical head along each axis."""


def make_slice_matrices(size: int, step: float, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Return the matrices that average ``size`` voxels into slices ``step`` voxels apart, and interpolate them back."""
    centers = np.arange(-rng.uniform(0, step), size + step, step)
    distances = np.abs(centers[:, None] - np.arange(size))
    averaging = np.clip(step * rng.uniform(0.7, 1) / 2 + 0.5 - distances, 0, 1) + 1e-6
    interpolation = np.maximum(1 - distances.T / step, 0)
    return to_tensor(averaging / averaging.sum(axis=1, keepdims=True)), to_tensor(interpolation)


def resample_slices(image: Tensor, axis: int, thickness_mm: float, fields: Fields, rng: np.random.Generator) -> Tensor:
    """Acquire ``image`` in slices of ``thickness_mm`` along ``axis``, and interpolate between them."""
    step = max(thickness_mm * _TEMPLATE_SCALE / fields.spacing, 1)
    averaging, interpolation = make_slice_matrices(fields.grid.shape[axis], step, rng)
    return multiply_axis(image, interpolation @ averaging, axis)


def add_motion(image: Tensor, fields: Fields, rng: np.random.Generator) -> Tensor:
    """Shift some lines of k-space along one axis, which gives ghosts and ringing."""
    axis = int(rng.integers(3))
    frequencies = np.fft.rfftfreq(image.shape[axis], fields.spacing)
    start = rng.uniform(0.04, 0.2)
    moved = (frequencies > start) & (frequencies < start + rng.uniform(0.01, 0.08))
    phases = to_tensor(2 * np.pi * frequencies * moved * rng.normal(0, 1.5))
    spectrum = torch.fft.rfft(image.movedim(axis, -1)) * torch.polar(torch.ones_like(phases), phases)
    image = torch.fft.irfft(spectrum).movedim(-1, axis)
    return image.lerp(image.roll(int(rng.integers(2, 30)), axis), rng.uniform(0, 0.08))


def draw_bias_field(fields: Fields, rng: np.random.Generator) -> Tensor:
    """Draw a multiplicative bias. One in ten is as strong as that of a surface coil without normalization."""
    log_bias = rng.uniform(0, 0.2) * fields.draw_noise(rng.uniform(50, 120))
    log_bias = log_bias + rng.uniform(0, 0.025) * fields.draw_noise(25)
    radial = rng.uniform(0.2, 0.8) if rng.random() < 0.1 else rng.normal(-0.03, 0.13)
    radius_squared = (fields.points - _BRAIN_CENTER).square().sum(0).clip(max=100**2)
    return torch.exp(log_bias + radial / 80**2 * radius_squared)


def add_noise(image: Tensor, deviation: float, fields: Fields, rng: np.random.Generator) -> Tensor:
    """Add Rician noise of standard ``deviation``, slightly correlated between voxels."""
    noise = deviation * fields.blur(torch.randn(2, *image.shape, device=image.device), rng.uniform(0.3, 0.75))
    return torch.hypot(image.relu() + noise[0], noise[1])


def draw_stripping_mask(head: Head, fields: Fields, rng: np.random.Generator) -> Tensor:
    """Draw what skull stripping keeps: anything from the bare brain, a little cut into, to some of the skull."""
    intracranial = 1 - head.get_fraction("background")
    kept = intracranial if rng.random() < 0.5 else head.get_fraction(*PARENCHYMA, *VENTRICLES)
    threshold = rng.uniform(0.1, 0.55) + rng.uniform(0, 0.12) * fields.draw_noise(rng.uniform(10, 40))
    mask = fields.blur(kept, rng.uniform(1.5, 4)) > threshold.clip(0.02, 0.7)
    if rng.random() < 0.8:
        mask |= fields.blur(intracranial, 4) > 0.97
    return fields.blur(mask.float(), rng.uniform(0.3, 0.8))


def draw_field_of_view(fields: Fields, rng: np.random.Generator) -> Tensor:
    """Draw the mask of the scanned voxels. A plane may cut off the face, vertex or cerebellum, or leave a slab."""
    selection = rng.random()
    if selection < 0.07:
        normal = np.array([0, 0, 1]) + rng.normal(0, [0.05, 0.2, 0])
        center, half_width = rng.uniform(-30, 15), rng.uniform(26, 50)
    elif selection < 0.2:
        normal = rng.normal(0, 0.2, 3) + np.array([0, rng.choice([0, 0, 1.2]), rng.choice([-1, 1])])
        center, half_width = -100, 100 + rng.uniform(50, 90)
    else:
        return torch.ones_like(fields.points[0], dtype=torch.bool)
    direction = to_tensor(normal / np.linalg.norm(normal))[:, None, None, None]
    return ((direction * (fields.points - _BRAIN_CENTER)).sum(0) - center).abs() < half_width


def acquire_scan(
    image: Tensor, head: Head, thick_slice_probability: float, fields: Fields, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Apply a random subset of this module's transforms to a rendered image.

    Returns:
        The scan, and the mask of its field of view.
    """
    if rng.random() < 0.3:  # Fat suppression, or another coil.
        scalp = fields.blur(head.get_fraction("background"), 1.5)
        image = image * (1 + scalp * (rng.uniform(-0.5, 0.6) + 0.15 * fields.draw_noise(20)))
    image = image + rng.uniform(-0.5, 0.6) * (image - fields.blur(image, 1.3))
    if rng.random() < 0.12:
        image = add_motion(image, fields, rng)
    image = image * draw_bias_field(fields, rng)
    image = add_noise(image, 0.005 + 0.1 * rng.random() ** 3, fields, rng)

    selection = rng.random()
    if selection < thick_slice_probability:
        image = resample_slices(image, int(rng.choice(3, p=[0.15, 0.15, 0.7])), rng.uniform(2, 7.2), fields, rng)
        image = add_noise(image, 0.04 * rng.random() ** 2, fields, rng)
    elif selection > (0.7 if head.is_label_map else 0.93):  # The other sources already have voxels of 2 mm.
        voxel_size_mm = rng.uniform(1.6, 2.8)
        for axis in range(3):
            image = resample_slices(image, axis, voxel_size_mm, fields, rng)
    elif rng.random() < 0.06:  # A smoothed scan, or an average of several.
        image = fields.blur(image, rng.uniform(0.9, 1.8))

    if rng.random() < 0.2:  # A converter's intensity window.
        image = image ** rng.uniform(0.8, 1.4)
    if rng.random() < 0.45:
        image = image * draw_stripping_mask(head, fields, rng)
    field_of_view = draw_field_of_view(fields, rng)
    return image * field_of_view, field_of_view
