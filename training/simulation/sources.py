"""The source heads in the file of ``training.prepare``, at 1 mm."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from bids_cnn.networks.brain import ANATOMICAL_CLASSES
from training.labels import SIDES, get_tissue_classes, get_tissue_levels
from training.simulation.fields import DEVICE, multiply_axes, to_tensor

BYTES_PER_UNIT = 64
"""An intensity of 1 in a stored image."""

CLASS_OF_CODE = to_tensor(get_tissue_classes().repeat(len(SIDES))).long()
SIDE_OF_CODE = to_tensor(np.tile([1, -1, 0], len(get_tissue_classes())))
"""1 on the left, -1 on the right and 0 in the midline."""


@dataclass(frozen=True)
class Source:
    image: Tensor
    """(x, y, z), a T1w image at the standard levels of ``training.labels``."""
    codes: Tensor
    """(x, y, z), as in ``training.labels``."""
    template_to_voxels: np.ndarray
    is_label_map: bool
    """If true, ``image`` was painted from the labels, and these follow FreeSurfer's boundaries."""
    ventricle_volume_ml: float
    """Of the lateral ventricles, in the template's space."""


def _make_lanczos_matrix(size: int, offset: float = 0.0) -> Tensor:
    """Return the matrix (2 * size, size) that interpolates at every half voxel, plus ``offset`` voxels."""
    distance = np.arange(2 * size)[:, None] / 2 + offset - np.arange(size)
    weights = np.sinc(distance) * np.sinc(distance / 3) * (np.abs(distance) < 3)
    return to_tensor(weights / weights.sum(axis=1, keepdims=True))


def _upsample_labels(labels: Tensor, label_count: int, offset: np.ndarray) -> Tensor:
    matrices = [_make_lanczos_matrix(*axis) for axis in zip(labels.shape, offset, strict=True)]
    indicators = labels == torch.arange(label_count, device=DEVICE)[:, None, None, None]
    return multiply_axes(indicators.float(), matrices).max(0).indices


def load_source(arrays: Mapping[str, np.ndarray], name: str) -> Source:
    """Load one source head. A scan's 2 mm voxels are halved, and a label map is painted."""
    codes = torch.as_tensor(arrays[f"{name}.codes"]).to(DEVICE).long()
    template_to_voxels = arrays[f"{name}.template_to_voxels"]
    is_label_map = f"{name}.image" not in arrays
    if is_label_map:
        image = to_tensor(get_tissue_levels())[codes // 3]
    else:
        image = to_tensor(arrays[f"{name}.image"]) / BYTES_PER_UNIT
        image = multiply_axes(image, [_make_lanczos_matrix(size) for size in image.shape]).relu()
        offset = arrays[f"{name}.label_offset"]
        classes = _upsample_labels(codes // 3, len(ANATOMICAL_CLASSES), offset)
        codes = 3 * classes + _upsample_labels(codes % 3, len(SIDES), offset)
        template_to_voxels = np.diag([2, 2, 2, 1]) @ template_to_voxels
    voxel_count = int((CLASS_OF_CODE[codes] == ANATOMICAL_CLASSES.index("lateral-ventricle")).sum())
    volume_ml = voxel_count / abs(np.linalg.det(template_to_voxels)) / 1000
    return Source(image.half(), codes.byte(), template_to_voxels, is_label_map, volume_ml)


class SourceSampler:
    """Draws source heads, and loads each when it is first drawn."""

    def __init__(self, arrays: Mapping[str, np.ndarray], label_map_probability: float) -> None:
        names = sorted(key.removesuffix(".codes") for key in arrays if key.endswith(".codes"))
        self._scan_names = [name for name in names if f"{name}.image" in arrays]
        self._label_map_names = [name for name in names if f"{name}.image" not in arrays]
        self._label_map_probability = label_map_probability
        self._load = cache(lambda name: load_source(arrays, name))

    def draw(self, rng: np.random.Generator) -> Source:
        names = self._label_map_names if rng.random() < self._label_map_probability else self._scan_names
        return self._load(names[rng.integers(len(names))])
