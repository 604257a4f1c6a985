"""New anatomy from a source head: another pose, and structures that have grown or shrunk inside the same skull."""

from functools import cache
from itertools import product

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from bids_cnn.networks.brain import ANATOMICAL_CLASSES
from bids_cnn.preprocessing.anat.structures import VENTRICLES
from training.simulation.fields import DEVICE, Fields, apply_affine, to_tensor
from training.simulation.head import DEEP_STRUCTURES, INFRATENTORIAL, PARENCHYMA, Head, get_indicator
from training.simulation.sources import CLASS_OF_CODE, SIDE_OF_CODE, Source

_FLOW_STEP_COUNT = 4
_MAX_VENTRICLE_VOLUME_ML = 300
_COMPLIANCE = (
    get_indicator("cerebral-white-matter")
    + 0.4 * get_indicator("cerebral-cortex")
    + 2 * get_indicator("extracerebral-fluid")
)
"""How much each class shrinks or grows to make up for the change of the others."""


def draw_pose(rng: np.random.Generator) -> np.ndarray:
    """Draw the error (4, 4) of an affine registration. One in eight is twice as large, as for a slab."""
    size = 2.0 if rng.random() < 0.125 else 1.0
    rotation = Rotation.from_rotvec(rng.normal(0, 2.2 * size, 3), degrees=True).as_matrix()
    pose = np.eye(4)
    pose[:3, :3] = rotation * rng.normal(1, 0.025 * size, 3)
    pose[:3, 3] = rng.normal(0, 1.3 * size, 3)
    return pose


def draw_ventricle_growth(source: Source, rng: np.random.Generator) -> float:
    """Draw the logarithm of the lateral ventricles' change of volume."""
    if rng.random() < 0.3:
        return rng.uniform(0.1, 1) * np.log(_MAX_VENTRICLE_VOLUME_ML / source.ventricle_volume_ml)
    return rng.normal(-0.05, 0.2)


def draw_growth_rates(ventricle_growth: float, rng: np.random.Generator) -> np.ndarray:
    """Draw the logarithm of the change of volume (classes, sides)."""
    index = ANATOMICAL_CLASSES.index
    rates = np.zeros((len(ANATOMICAL_CLASSES), 3))
    for name in (*DEEP_STRUCTURES, *INFRATENTORIAL):
        if rng.random() < (0.6 if name == "hippocampus" else 0.35):
            size = 0.5 if name in INFRATENTORIAL else 1.0
            rates[index(name)] = size * (rng.normal(-0.16, 0.25) + rng.normal(0, 0.17, 3))
    proportions = [1, rng.uniform(0.8, 2.2), rng.uniform(0.4, 1), rng.uniform(0, 0.5)]
    for name, proportion in zip(VENTRICLES, proportions, strict=True):
        rates[index(name)] = ventricle_growth * proportion * rng.normal(1, 0.1, 3) + rng.normal(0, 0.1, 3)
    # The flow is smooth, so it would otherwise stretch the ventricles' neighbours too.
    rates[index("caudate")] -= ventricle_growth * rng.uniform(0.2, 0.45)
    rates[[index("thalamus"), index("hippocampus")]] -= ventricle_growth * rng.uniform(0.03, 0.15)
    return rates


def _interpolate(image: Tensor, to_voxels: np.ndarray, points: Tensor, mode: str) -> Tensor:
    """Sample ``image`` (channels, x, y, z) at ``points`` (3, x, y, z), given the affine from those to its voxels."""
    to_unit = np.diag([*(2 / (np.array(image.shape[1:]) - 1)), 1])
    to_unit[:3, 3] = -1
    coordinates = apply_affine((to_unit @ to_voxels)[[2, 1, 0, 3]], points).movedim(0, -1)
    return functional.grid_sample(image[None].float(), coordinates[None], mode, "border", align_corners=True)[0]


def sample_codes(source: Source, pose: np.ndarray, points: Tensor) -> Tensor:
    """Return the nearest voxel's code at each of the template's ``points``."""
    return _interpolate(source.codes[None], source.template_to_voxels @ pose, points, "nearest")[0].long()


@cache
def _get_inverse_divergence(fields: Fields) -> Tensor:
    """Return the Fourier kernel (3, x, y, z) from a divergence to the curl-free field that has it."""
    frequencies = [2 * np.pi * np.fft.fftfreq(size, fields.spacing) for size in fields.grid.shape]
    waves = np.stack(np.meshgrid(*frequencies, indexing="ij"))
    squared = (waves**2).sum(axis=0)
    kernel = -1j * waves / np.maximum(squared, 1e-9) * np.exp(-squared * 1.3**2 / 2)
    return torch.as_tensor(kernel.astype(np.complex64), device=DEVICE)


def integrate_growth(
    source: Source, pose: np.ndarray, rates: np.ndarray, local_rate: Tensor, coarse: Fields, rng: np.random.Generator
) -> Tensor:
    """Compute the displacement from each point to where it lay before the structures grew.

    Args:
        source: The head before the change.
        pose: (4, 4), from ``draw_pose``.
        rates: (classes, sides), from ``draw_growth_rates``.
        local_rate: (x, y, z), a further growth rate, such as a tumour's.
        coarse: The grid of ``local_rate`` and of the result.
        rng: The generator of the random parameters.

    Returns:
        (3, x, y, z) in mm.
    """
    displacement = rng.uniform(0, 1.6) * coarse.draw_noise(rng.uniform(10, 30), (3,))
    class_rates = to_tensor(rates)
    # Uneven growth balloons one horn of a ventricle more than the others.
    unevenness = 1 + rng.uniform(0, 0.3) * coarse.draw_noise(35) - rng.normal(0.001, 0.004) * (coarse.points[1] + 15)
    world_to_coarse = np.linalg.inv(coarse.grid.affine)
    for _ in range(_FLOW_STEP_COUNT):
        codes = sample_codes(source, pose, coarse.points + displacement)
        classes = CLASS_OF_CODE[codes]
        intracranial = (classes > 0).float()
        growth = (class_rates[classes, codes % 3] * unevenness + local_rate * intracranial) / _FLOW_STEP_COUNT
        compliance = _COMPLIANCE[classes]
        growth = growth - compliance * (growth.sum() / compliance.sum())
        velocity = torch.fft.ifftn(torch.fft.fftn(growth) * _get_inverse_divergence(coarse), dim=(1, 2, 3)).real
        velocity = velocity * coarse.blur(intracranial, 4)
        displacement = _interpolate(displacement, world_to_coarse, coarse.points - velocity, "bilinear") - velocity
    return displacement


def shrink_gyri(source: Source, pose: np.ndarray, points: Tensor, fields: Fields, rng: np.random.Generator) -> Tensor:
    """Return ``points`` moved so that the brain's surface recedes, which widens the sulci."""
    classes = CLASS_OF_CODE[sample_codes(source, pose, points)]
    sigma = rng.uniform(1.8, 3)
    density = fields.blur(get_indicator(*PARENCHYMA, *VENTRICLES)[classes], sigma)
    amplitude = rng.uniform(1, 2.6) * sigma**2 * (1 + 0.3 * fields.draw_noise(40)).clip(0, 1.4)
    amplitude = amplitude * fields.blur((classes > 0).float(), 2) ** 3
    return points - amplitude * torch.stack(torch.gradient(density, spacing=fields.spacing))


def resample_source(source: Source, pose: np.ndarray, points: Tensor) -> Head:
    """Interpolate a source's image and labels trilinearly at ``points``, so that partial volume is a fraction."""
    shape = source.codes.shape
    voxels = apply_affine(source.template_to_voxels @ pose, points).flatten(1)
    voxels = voxels.clip(min=0).minimum(to_tensor(shape)[:, None] - 1.001)
    floor = voxels.floor()
    x, y, z = floor.long()
    corners = to_tensor(np.array([*product((0, 1), repeat=3)]) @ source.codes.stride()).long()
    indices = (x * shape[1] + y) * shape[2] + z + corners[:, None]
    remainder = voxels - floor
    wx, wy, wz = torch.stack([1 - remainder, remainder], dim=1)
    weights = (wx[:, None, None] * (wy[:, None] * wz)).flatten(0, 2)

    codes = source.codes.flatten()[indices].int()
    fractions = weights.new_zeros(len(ANATOMICAL_CLASSES), len(x)).scatter_add_(0, CLASS_OF_CODE[codes], weights)
    side = (SIDE_OF_CODE[codes] * weights).sum(0)
    image = (source.image.flatten()[indices] * weights).sum(0)
    grid_shape = points.shape[1:]
    return Head(fractions.view(-1, *grid_shape), side.view(grid_shape), image.view(grid_shape), source.is_label_map)
