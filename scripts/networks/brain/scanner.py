"""How another scanner, sequence or skull stripper would show a head."""

import numpy as np
import torch

from bids_cnn.networks.brain import BRAIN_GRID
from scripts.networks.brain.anatomy import IN_VENTRICLE
from scripts.networks.brain.fields import POINTS, along_axes, blur, gaussian_matrix, noise, step, tensor

KNOTS = np.array([0, 0.28, 0.72, 1, 1.3, 3])
"""Air, fluid, grey matter, white matter and fat in the training scans."""
CENTRE = tensor([0, -18, 5])[:, None, None, None]


def with_contrast(image, rng):
    """Move each tissue's intensity, keeping their order."""
    fluid = rng.uniform(0.06, 0.4)
    grey = rng.uniform(max(0.48, fluid + 0.25), 0.88)
    bright = rng.uniform(1.12, 1.45)
    levels = np.array([0, fluid, grey, 1, bright, bright + rng.uniform(0.3, 2.5)])
    if rng.random() < 0.2:
        levels = KNOTS
    slopes = np.diff(levels) / np.diff(KNOTS)
    result = torch.zeros_like(image)
    for knot, change in zip(KNOTS, np.diff(slopes, prepend=0), strict=False):
        result += change * (image - knot).relu()
    return result


def with_gadolinium(image, head, rng):
    """Bright vessels in the fluid, a bright dura, sinuses and choroid plexus, and whatever enhances in a lesion."""
    outer = blur((head.classes == 1).float(), 0.8)
    scale = rng.uniform(5, 10)
    vessels = torch.exp(-(noise(scale) ** 2 + noise(scale) ** 2) / rng.uniform(0.05, 0.3))
    edge = blur((head.classes > 0).float(), rng.uniform(1, 2))
    dura = torch.exp(-(((edge - 0.4) / 0.2) ** 2)) * step(noise(25) + rng.uniform(-1, 1), 1.5)
    falx = torch.exp(-((POINTS[0] / rng.uniform(1, 4)) ** 2)) * step(noise(20), 1) * outer
    plexus = blur(IN_VENTRICLE[head.classes], 1.5) ** 3 * step(noise(7) - 1, 0.7)
    healthy = vessels * (outer + 0.04) + dura + falx + plexus
    return image + rng.uniform(0.3, 1.3) * healthy.clip(max=1.2) + head.enhancing


def with_thick_slices(image, rng):
    """Average over slices of 2 to 6 mm along one axis, and interpolate between them."""
    axis = rng.integers(3)
    size = image.shape[axis]
    slices = round(size * BRAIN_GRID.spacing[axis] / rng.uniform(2, 6))
    matrices = [np.eye(own) for own in image.shape]
    matrices[axis] = gaussian_matrix(slices, size, 0.42) @ gaussian_matrix(size, slices, 0.3 * size / slices)
    return along_axes(image, [tensor(matrix) for matrix in matrices])


def stripping_mask(head, rng):
    """What a skull stripper keeps: anything from the bare brain, a little cut into, to some of the skull."""
    innermost = rng.integers(2)
    inside = blur((head.classes > innermost).float(), rng.uniform(1.5, 4))
    level = rng.uniform(0.1, 0.55) + rng.uniform(0, 0.1) * noise(rng.uniform(10, 40))
    mask = inside > level.clip(0.02, 0.7)
    if rng.random() < 0.85:  # Few strippers take the ventricles away.
        mask |= blur((head.classes > 0).float(), 4) > 0.95
    return blur(mask.float(), rng.uniform(0.3, 0.8))


def field_of_view(rng):
    """Where the scan has values. A plane may cut off the face, the vertex or the lower cerebellum."""
    direction = rng.normal(0, 0.25, 3)
    direction[2] += rng.choice([-1, 1])
    direction[1] += rng.choice([0, 0, 1.2])
    direction /= np.linalg.norm(direction)
    return (tensor(direction)[:, None, None, None] * (POINTS - CENTRE)).sum(0) < rng.uniform(50, 90)


def scan(head, rng):
    """An image of a head, and the mask of the voxels in its field of view."""
    image = with_contrast(head.image, rng)
    if rng.random() < 0.18:
        image = with_gadolinium(image, head, rng)
    if rng.random() < 0.3:  # Fat suppression, or another coil.
        outside = blur((head.classes == 0).float(), 1.5)
        image = image * (1 + outside * (rng.uniform(-0.5, 0.6) + 0.15 * noise(20)))
    if rng.random() < 0.15:
        image = with_thick_slices(image, rng)
    elif rng.random() < 0.08:  # Voxels of up to 3 mm, or an average of several scans.
        image = blur(image, rng.uniform(1, 1.8))
    else:
        image = image + rng.uniform(-0.6, 0.7) * (image - blur(image, 1.3))
    if rng.random() < 0.1:  # The ghost of a head that moved.
        image = image.lerp(image.roll(int(rng.integers(2, 30)), int(rng.integers(2))), rng.uniform(0.02, 0.12))

    bias = rng.uniform(0, 0.22) * noise(rng.uniform(50, 120)) + rng.uniform(0, 0.03) * noise(25)
    bias = bias + rng.normal(0, 0.12) * ((POINTS - CENTRE) ** 2).sum(0).clip(max=100**2) / 80**2
    image = image * torch.exp(bias)
    if rng.random() < 0.2:  # A converter's window, or a sequence with less signal from grey matter.
        image = image.relu() ** rng.uniform(0.8, 1.6)
    grain = blur(torch.randn(2, *image.shape, device=image.device), rng.uniform(0.3, 0.9))
    grain *= 0.09 * rng.random() ** 2
    image = torch.hypot(image.relu() + grain[0], grain[1])

    if rng.random() < 0.45:
        image = image * stripping_mask(head, rng)
    seen = torch.ones_like(image, dtype=torch.bool)
    if rng.random() < 0.12:
        seen = field_of_view(rng)
    return image * seen, seen
