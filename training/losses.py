"""Segmentation losses for fractional targets. Each is least where the probabilities equal the fractions.

Tensors are (batch, hemisphere, voxels, classes), and weights have 1 in the place of the classes.
"""

import torch
from torch import Tensor


def compute_cross_entropy(log_probabilities: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Compute the weighted mean cross-entropy."""
    return -(log_probabilities * targets * weights).sum() / (weights.sum() + 1)


def compute_dice(probabilities: Tensor, targets: Tensor, weights: Tensor, smoothing: float) -> Tensor:
    """Compute the soft Dice coefficient (batch, classes), with ``smoothing`` voxels added to both of its terms."""
    overlap = (2 * probabilities * targets * weights).sum((1, 2))
    total = ((probabilities.square() + targets.square()) * weights).sum((1, 2))
    return (overlap + smoothing) / (total + smoothing)


def compute_volume_error(probabilities: Tensor, targets: Tensor, weights: Tensor, smoothing: float) -> Tensor:
    """Compute the relative error of the volume (batch, hemisphere, classes), which is at most 1."""
    error = ((probabilities - targets) * weights).sum(2).abs()
    return error / (((probabilities + targets) * weights).sum(2) + smoothing)


def prepend_complement(fractions: Tensor) -> Tensor:
    """Prepend the class that takes whatever ``fractions`` leave of each voxel."""
    return torch.cat([1 - fractions.sum(-1, keepdim=True), fractions], dim=-1)
