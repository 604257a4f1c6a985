"""What differs between the networks: their examples, their forward pass and their loss."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bids_cnn.networks import brain, diffusion
from bids_cnn.networks.layers import fold
from bids_cnn.networks.priors import make_priors
from bids_cnn.spatial.grids import Grid
from training.layers import TorchLayers
from training.losses import compute_cross_entropy, compute_dice, compute_volume_error, prepend_complement
from training.simulation.acquisition import acquire_scan
from training.simulation.contrasts import render_contrast
from training.simulation.diffusion import acquire_diffusion, get_direction_labels
from training.simulation.fields import DEVICE, Fields, to_tensor
from training.simulation.head import DEEP_STRUCTURES, PARENCHYMA, Head

_THICK_SLICE_PROBABILITIES = {"T1w": 0.17, "FLAIR": 0.5, "T2w": 0.5}
_CONVENTION_DEPENDENT_CLASSES = (
    *(name for name in DEEP_STRUCTURES if name not in ("caudate", "hippocampus")),
    "brainstem",
    "cerebellum-white-matter",
)
"""The label maps and DLMUSE draw these differently, along boundaries that a scan hardly shows."""


class Task(Protocol):
    fields: Fields

    def make_targets(self, head: Head) -> Tensor:
        """Return the targets (2, voxels, channels) of each hemisphere, which all scans of ``head`` share."""

    def make_inputs(self, head: Head, contrast: str, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Simulate a scan, and return the network's input and the mask (2, voxels, 1) of the voxels with a value."""

    def compute_logits(self, inputs: Tensor, layers: TorchLayers) -> Tensor:
        """Run the network on a batch, and return its logits (batch, 2, voxels, channels)."""

    @staticmethod
    def compute_loss(logits: Tensor, targets: Tensor, valid_mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss, and the mean Dice coefficient of each class."""


class BrainTask:
    """Segmenting the anatomy and the lesions of a T1w, FLAIR or T2w scan."""

    def __init__(self, grid: Grid = brain.BRAIN_GRID) -> None:
        self.fields = Fields(grid)
        priors = make_priors(grid)
        self._masks = (to_tensor(priors.brain_mask), to_tensor(priors.head_mask))
        self._priors = to_tensor(priors.channels)
        # Only the blocks in the head are classified. In this order, those of the left hemisphere come first.
        block_indices = np.flatnonzero(fold(priors.head_mask[..., None]).any(axis=-1))
        self._block_indices = torch.as_tensor(block_indices, device=DEVICE)
        voxel_indices = fold(np.arange(priors.head_mask.size).reshape(*grid.shape, 1)).reshape(-1, 8)[block_indices]
        self._voxel_indices = torch.as_tensor(voxel_indices.reshape(2, -1), device=DEVICE)

    def _select_voxels(self, images: Tensor) -> Tensor:
        """Convert images (channels, x, y, z) to (2, voxels, channels)."""
        return images.flatten(1).T[self._voxel_indices]

    def _weight_anatomy(self, head: Head) -> Tensor:
        """Return how far each voxel's anatomical label follows DLMUSE's convention."""
        if not head.is_label_map:
            return torch.ones_like(head.image)
        near_skull = self.fields.blur(head.get_fraction(*PARENCHYMA), 2.5) < 0.2
        near_skull &= self.fields.blur(head.get_fraction("background"), 4) < 0.97
        outer_layers = near_skull * head.get_fraction("background", "extracerebral-fluid")
        return (1 - outer_layers - 2 * head.get_fraction(*_CONVENTION_DEPENDENT_CLASSES)).relu()

    def make_targets(self, head: Head) -> Tensor:
        zeros = torch.zeros_like(head.image)
        focal = head.lesion_labels.get("focal", zeros)
        white_matter = head.lesion_labels.get("white-matter", zeros) * (1 - focal)
        others = torch.stack([focal, white_matter, head.side, self._weight_anatomy(head)])
        return self._select_voxels(torch.cat([head.fractions, others]).half())

    def make_inputs(self, head: Head, contrast: str, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        image = render_contrast(head, contrast, self.fields, rng)
        image, field_of_view = acquire_scan(image, head, _THICK_SLICE_PROBABILITIES[contrast], self.fields, rng)
        return brain.encode_image(image, *self._masks), self._select_voxels(field_of_view[None])

    def compute_logits(self, inputs: Tensor, layers: TorchLayers) -> Tensor:
        features = brain.compute_features(inputs, self._priors, layers).flatten(1, 3)
        logits = brain.compute_logits(features.index_select(1, self._block_indices), layers)
        return logits.view(len(inputs), 2, -1, logits.shape[-1])

    @staticmethod
    def compute_loss(logits: Tensor, targets: Tensor, valid_mask: Tensor) -> tuple[Tensor, Tensor]:
        logits = logits.float()
        anatomy, lesions, side, weights = targets.float().split([len(brain.ANATOMICAL_CLASSES), 2, 1, 1], dim=-1)
        # What a lesion or the edge of the scan hides can only be guessed, and counts for less.
        weights = weights * (1 - 0.85 * lesions[..., :1]) * (0.15 + 0.85 * valid_mask)
        log_probabilities = logits[..., brain.ANATOMY_LOGITS].log_softmax(-1)
        probabilities = log_probabilities.exp()
        anatomy_dice = compute_dice(probabilities, anatomy, weights, 20).mean(0)
        loss = 3 * compute_cross_entropy(log_probabilities, anatomy, weights) + 2.5 * (1 - anatomy_dice).mean()
        loss = loss + compute_volume_error(probabilities, anatomy, weights, 100).mean()

        side_weights = weights * side.abs()
        is_left = (side > 0).float()
        side_loss = functional.binary_cross_entropy_with_logits(
            logits[..., -1:], is_left, side_weights, reduction="sum"
        )
        loss = loss + 0.5 * side_loss / (side_weights.sum() + 1)

        lesions = prepend_complement(lesions * valid_mask)
        log_probabilities = logits[..., brain.LESION_LOGITS].log_softmax(-1)
        ones = torch.ones_like(weights)
        loss = loss + 6 * compute_cross_entropy(log_probabilities, lesions, ones)
        # The complement of the first class is either type of lesion, so confusing the two costs less than a miss.
        is_first = torch.arange(len(brain.LESION_CLASSES), device=logits.device) == 0
        probabilities, lesions = (torch.where(is_first, 1 - part, part) for part in (log_probabilities.exp(), lesions))
        lesion_dice = compute_dice(probabilities, lesions, ones, 100).mean(0)
        return loss + 0.8 * (1 - lesion_dice).mean(), torch.cat([anatomy_dice, lesion_dice]).detach()


class DiffusionTask:
    """Outlining lowered and raised diffusivity."""

    def __init__(self, grid: Grid = diffusion.MD_GRID) -> None:
        self.fields = Fields(grid)
        self._priors = to_tensor(make_priors(grid).channels)

    @staticmethod
    def _select_voxels(images: Tensor) -> Tensor:
        """Convert images (channels, x, y, z) to (2, voxels, channels)."""
        return fold(images.movedim(0, -1)).reshape(2, -1, len(images))

    def make_targets(self, head: Head) -> Tensor:
        return self._select_voxels(get_direction_labels(head))

    def make_inputs(self, head: Head, contrast: str, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        scan = acquire_diffusion(head, self.fields, rng)
        trace = scan.trace * (contrast == "ADC+trace")
        inputs = diffusion.encode_maps(scan.diffusivity, trace, scan.valid_mask, TorchLayers())
        return inputs, self._select_voxels(scan.valid_mask[None])

    def compute_logits(self, inputs: Tensor, layers: TorchLayers) -> Tensor:
        logits = diffusion.compute_logits(inputs, self._priors, layers)
        return logits.view(len(inputs), 2, -1, logits.shape[-1])

    @staticmethod
    def compute_loss(logits: Tensor, targets: Tensor, valid_mask: Tensor) -> tuple[Tensor, Tensor]:
        # Channels first, since a softmax over three adjacent values is slow on a GPU.
        log_probabilities = logits.float().movedim(-1, 0).log_softmax(0).movedim(0, -1)
        weights = valid_mask.float()
        entropy = compute_cross_entropy(log_probabilities, prepend_complement(targets), weights)
        dice = compute_dice(log_probabilities[..., 1:].exp(), targets, weights, 40).mean(0)
        return 10 * entropy + 0.6 * (1 - dice).mean(), dice.detach()


TASKS: dict[str, type[BrainTask | DiffusionTask]] = {"brain": BrainTask, "diffusion": DiffusionTask}
