"""The intensities of a head in a T1w, FLAIR or T2w sequence, with white matter at 1."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bids_cnn.networks.brain import ANATOMICAL_CLASSES
from bids_cnn.preprocessing.anat.structures import FLUID, VENTRICLES
from training.labels import FLUID_LEVEL, GREY_LEVEL, WHITE_LEVEL, get_tissue_levels
from training.simulation.fields import Fields, apply_ramp, to_tensor
from training.simulation.head import DEEP_STRUCTURES, PARENCHYMA, WHITE_MATTER, Head
from training.simulation.lesions import draw_patches

_CLASS_LEVELS = to_tensor(get_tissue_levels()[: len(ANATOMICAL_CLASSES)])
_TABLE_STEPS_PER_UNIT = 256
IRON_CONTENT = {
    "pallidum": 1.0,
    "putamen": 0.45,
    "ventral-diencephalon": 0.4,
    "caudate": 0.15,
    "thalamus": 0.1,
    "cerebellum-white-matter": 0.12,
}
"""Relative to the pallidum's. Iron lowers the T2w signal."""


class Levels(NamedTuple):
    """The intensities that one sequence gives."""

    fluid: float
    grey: float
    lesions: dict[str, float]
    """By the name of a ``LesionTissue``. One that is missing is invisible."""


def draw_t1w_levels(rng: np.random.Generator) -> Levels:
    grey = rng.uniform(0.45, 0.84) if rng.random() < 0.72 else rng.uniform(0.8, 0.94)
    fluid = grey * rng.uniform(0.12, 0.62)
    contrast = max(1 - grey, 0.13)

    def draw_darker(low: float, high: float) -> float:
        return max(1 - contrast * rng.uniform(low, high), fluid + 0.08)

    lesions = {
        "edema": draw_darker(0.55, 1.4),
        "tumor": draw_darker(0.6, 1.9) if rng.random() < 0.85 else rng.uniform(0.9, 1.4),
        "necrosis": fluid + (grey - fluid) * rng.uniform(0.1, 0.8),
        "blood": rng.uniform(1.1, 1.8) if rng.random() < 0.75 else draw_darker(0.5, 2),
        "gliosis": draw_darker(0.7, 1.6),
        "plaque": draw_darker(0.35, 1.5),
        "fluid": fluid * rng.uniform(0.9, 1.3),
    }
    return Levels(fluid, grey, lesions)


def draw_flair_levels(rng: np.random.Generator) -> Levels:
    grey = rng.uniform(1.0, 1.5)
    fluid = rng.uniform(0.04, 0.6)
    base = max(grey, 1.15)
    lesions = {
        "edema": base + rng.uniform(0.12, 1.2),
        "tumor": base + rng.uniform(-0.05, 1.2),
        "necrosis": rng.uniform(0.35, 2.8),
        "blood": rng.uniform(0.2, 0.7) if rng.random() < 0.5 else rng.uniform(1.7, 3),
        "gliosis": base + rng.uniform(0.15, 0.9),
        "plaque": base + rng.uniform(0.1, 1.0),
        "fluid": fluid * rng.uniform(0.9, 1.4),
    }
    return Levels(fluid, grey, lesions)


def draw_t2w_levels(rng: np.random.Generator) -> Levels:
    grey = rng.uniform(1.1, 1.75)
    fluid = rng.uniform(max(1.8, grey + 0.5), 4.4)

    def draw_brighter(low: float, high: float) -> float:
        return grey + (fluid - grey) * rng.uniform(low, high)

    lesions = {
        "edema": draw_brighter(0.15, 0.75),
        "tumor": draw_brighter(-0.05, 0.8),
        "necrosis": draw_brighter(0.6, 1.1),
        "blood": rng.uniform(0.2, 0.8) if rng.random() < 0.6 else draw_brighter(0.4, 1),
        "gliosis": draw_brighter(0.15, 0.6),
        "plaque": draw_brighter(0.08, 0.6),
        "fluid": fluid * rng.uniform(0.9, 1.02),
    }
    return Levels(fluid, grey, lesions)


def map_intensities(image: Tensor, knots: Sequence[float], levels: Sequence[float]) -> Tensor:
    """Map ``image`` through the piecewise linear function from ``knots`` to ``levels``, within 0 to 4."""
    table = to_tensor(np.interp((np.arange(4 * _TABLE_STEPS_PER_UNIT) + 0.5) / _TABLE_STEPS_PER_UNIT, knots, levels))
    return table[(image * _TABLE_STEPS_PER_UNIT).clip(0, len(table) - 1).int()]


def weight_classes(head: Head, weights: Mapping[str, float]) -> Tensor:
    """Sum the fractions of the classes in ``weights``, each times its weight."""
    return head.weight_classes(to_tensor([weights.get(name, 0) for name in ANATOMICAL_CLASSES]))


def draw_anatomical_image(head: Head, fields: Fields, rng: np.random.Generator) -> Tensor:
    """Vary ``head.image`` in sharpness and texture, at the standard T1w levels."""
    intracranial = 1 - head.get_fraction("background")
    if head.is_label_map:  # A painted image lacks the texture of real tissue.
        texture = 0.035 * fields.draw_noise(rng.uniform(3, 8)) + 0.02 * fields.draw_symmetric_noise(rng.uniform(8, 25))
        scalp = 0.3 * rng.random() * fields.draw_noise(rng.uniform(3, 9)) * (1 - intracranial)
        return fields.blur(head.image, rng.uniform(0.2, 0.8)) * (1 + rng.uniform(0.3, 1.2) * texture + scalp)

    image = head.image
    if rng.random() < 0.65:  # Restore some of the sharpness that the source lost at 2 mm.
        painted = head.weight_classes(_CLASS_LEVELS)
        interior = fields.blur(intracranial, 1.0) ** 4
        image = image + rng.uniform(0, 1.2) * (painted - fields.blur(painted, 1.1)) * interior
        if rng.random() < 0.4:
            image = image.lerp(painted, rng.uniform(0, 0.6) * interior)
    return image


def add_perivascular_spaces(image: Tensor, head: Head, fields: Fields, rng: np.random.Generator) -> Tensor:
    """Add the dots of fluid that healthy white matter and putamina have, at the standard T1w levels."""
    sites = weight_classes(head, {"cerebral-white-matter": 0.7, "putamen": 1, "basal-forebrain": 1})
    return image - rng.uniform(0.15, 0.5) * sites * draw_patches(rng.uniform(1.5, 3), rng.uniform(2.3, 3.2), fields)


def paint_lesions(image: Tensor, head: Head, levels: Levels, fields: Fields, rng: np.random.Generator) -> Tensor:
    """Paint the head's lesion tissues over ``image``."""
    for tissue in head.lesion_tissues:
        if tissue.name in levels.lesions:
            level = levels.lesions[tissue.name]
            painted = fields.draw_noise(rng.uniform(3, 12)).mul_(tissue.texture * level).add_(level)
            painted = painted.add_(image - (1 + levels.grey) / 2, alpha=tissue.transparency)
            image = image.lerp(painted, tissue.fraction)
    return image


def _draw_vessels(fields: Fields, rng: np.random.Generator) -> Tensor:
    """Draw thin curves, along which two noise fields are both zero."""
    noise = fields.draw_noise(rng.uniform(6, 14), (2,))
    return torch.exp(noise.square().sum(0) / -rng.uniform(0.03, 0.25))


def _draw_enhancement(head: Head, fields: Fields, rng: np.random.Generator) -> Tensor:
    """Draw what gadolinium brightens in a healthy head: vessels, dura, falx, sinuses and choroid plexus."""
    outer_fluid = fields.blur(head.get_fraction("extracerebral-fluid"), 0.8)
    edge = fields.blur(1 - head.get_fraction("background"), rng.uniform(1, 2))
    dura = torch.exp(-(((edge - 0.4) / 0.2) ** 2)) * draw_patches(25, rng.uniform(-1, 1), fields)
    falx = fields.make_bump((0, 0, 0), (rng.uniform(0.8, 3), 300, 300)) * draw_patches(20, 0, fields) * outer_fluid
    plexus = fields.blur(head.get_fraction(*VENTRICLES), 1.5) ** 3 * draw_patches(7, 1, fields)
    return (_draw_vessels(fields, rng) * (outer_fluid + 0.05) + dura + falx + plexus).clip(max=1.2)


def _vary_structures(image: Tensor, head: Head, deviation: float, fields: Fields, rng: np.random.Generator) -> Tensor:
    """Make each structure a little brighter or darker, as another sequence would."""
    deep_gain = rng.normal(0, deviation)
    gains = {name: rng.normal(0, deviation) + deep_gain * (name in DEEP_STRUCTURES) for name in PARENCHYMA[2:]}
    return image * (1 + fields.blur(weight_classes(head, gains), rng.uniform(0.6, 1.6)))


def render_t1w(image: Tensor, head: Head, fields: Fields, rng: np.random.Generator) -> Tensor:
    """Render ``image``, from ``draw_anatomical_image``, as a T1w scan with or without gadolinium."""
    levels = draw_t1w_levels(rng)
    bright = 1 + (1 - levels.grey) * rng.uniform(0.5, 1.1)
    knots = [0, FLUID_LEVEL, GREY_LEVEL, WHITE_LEVEL, 1.3, 4]
    image = map_intensities(image, knots, [0, levels.fluid, levels.grey, 1, bright, bright + rng.uniform(0.5, 4)])
    if rng.random() < 0.6:
        image = _vary_structures(image, head, 0.1 * (1 - levels.grey), fields, rng)
    if rng.random() < 0.22:
        image = image + rng.uniform(0.3, 1.3) * _draw_enhancement(head, fields, rng)
        levels.lesions["enhancement"] = rng.uniform(1.15, 2.3)
    elif rng.random() < 0.25:  # Inflowing blood is bright in the basal cisterns.
        cisterns = head.get_fraction("extracerebral-fluid") * fields.make_bump((0, 0, -20), (40, 30, 25))
        image = image + rng.uniform(0.5, 2) * cisterns * _draw_vessels(fields, rng)
    return paint_lesions(image, head, levels, fields, rng)


def _render_t2_weighting(image: Tensor, head: Head, levels: Levels, fields: Fields, rng: np.random.Generator) -> Tensor:
    """Render what FLAIR and T2w share: bright grey matter, dark iron, and the scalp."""
    knots = [0, 0.1, FLUID_LEVEL + rng.uniform(0, 0.1), GREY_LEVEL + rng.uniform(-0.08, 0.03), WHITE_LEVEL, 1.3]
    values = [0.7 * levels.fluid, levels.fluid, levels.fluid, levels.grey, 1, 1 - 0.5 * (levels.grey - 1)]
    brain = _vary_structures(map_intensities(image, knots, values), head, 0.04, fields, rng)

    limbic = fields.make_bump((38, 5, -2), (7, 18, 16)) + fields.make_bump((0, 25, 10), (9, 28, 28))
    limbic = (
        limbic + fields.make_bump((26, -8, -22), (12, 20, 12)) - 0.7 * fields.make_bump((25, -45, 45), (40, 40, 35))
    )
    grey = head.get_fraction("cerebral-cortex", "hippocampus", "amygdala", "accumbens-area")
    gain = grey * (rng.uniform(0, 0.22) * limbic + rng.uniform(0, 0.05) * fields.draw_symmetric_noise(22))
    tracts = rng.uniform(0, 0.15) * fields.make_bump((24, -20, 12), (5, 6, 25))
    tracts = tracts + rng.uniform(0, 0.14) * fields.make_bump((28, -48, 25), (12, 16, 14))
    tracts = tracts - rng.uniform(0, 0.18) * fields.make_bump((0, -5, 15), (14, 45, 20))
    tracts = tracts + rng.uniform(0, 0.05) * fields.draw_symmetric_noise(rng.uniform(8, 20))
    gain = gain + head.get_fraction(*WHITE_MATTER) * tracts
    gain = gain - rng.uniform(0.05, 0.5) * fields.blur(weight_classes(head, IRON_CONTENT), rng.uniform(0.8, 1.8))

    muscle = rng.uniform(0.25, 0.9)
    fat = rng.uniform(0.3, 3)
    scalp = map_intensities(image, [0, 0.2, 0.6, 1.3, 4], [0, 0.12, muscle, fat, 1.4 * fat])
    return (brain * (1 + gain)).lerp(scalp, fields.blur(head.get_fraction("background"), rng.uniform(0.3, 0.9)))


def render_flair(image: Tensor, head: Head, fields: Fields, rng: np.random.Generator) -> Tensor:
    """Render ``image``, from ``draw_anatomical_image``, as a FLAIR scan."""
    levels = draw_flair_levels(rng)
    image = _render_t2_weighting(image, head, levels, fields, rng)
    ventricles = head.get_fraction(*VENTRICLES)
    lining = fields.blur(ventricles, rng.uniform(0.8, 1.4)) * (1 - head.get_fraction(*FLUID))
    image = image + rng.uniform(0, 1.6) * lining * (1 + 0.35 * fields.draw_symmetric_noise(18)).relu()
    if rng.random() < 0.5:  # Flowing fluid and the choroid plexus are not suppressed.
        flow = head.get_fraction(*FLUID) * fields.make_bump((0, -18, -18), (9, 24, 28))
        flow = flow + ventricles * fields.make_bump((26, -38, 8), (9, 10, 10))
        image = image + rng.uniform(0.4, 2) * flow * draw_patches(rng.uniform(4, 10), 0.2, fields)
    return paint_lesions(image, head, levels, fields, rng)


def render_t2w(image: Tensor, head: Head, fields: Fields, rng: np.random.Generator) -> Tensor:
    """Render ``image``, from ``draw_anatomical_image``, as a T2w scan."""
    levels = draw_t2w_levels(rng)
    image = _render_t2_weighting(image, head, levels, fields, rng)
    background = head.get_fraction("background")
    # Vessels, dura and fast-flowing fluid give no signal. The eyes and the mucosa are as bright as fluid.
    near_skull = apply_ramp(fields.blur(background, 2) - 0.2, 0.2) * draw_patches(15, rng.uniform(-1, 1.5), fields)
    voids = (_draw_vessels(fields, rng) + near_skull).clip(max=1) * head.get_fraction("extracerebral-fluid")
    image = image * (1 - rng.uniform(0.5, 1) * voids)
    face = apply_ramp(fields.blur(background, 3) - 0.9, 0.1) * fields.make_bump((20, 50, -40), (25, 22, 18))
    image = image + levels.fluid * face * draw_patches(16, 0.3, fields)
    return paint_lesions(image, head, levels, fields, rng)


RENDERERS = {"T1w": render_t1w, "FLAIR": render_flair, "T2w": render_t2w}


def render_contrast(head: Head, contrast: str, fields: Fields, rng: np.random.Generator) -> Tensor:
    """Render ``head`` in one of ``RENDERERS``, without any scanner artefact."""
    image = draw_anatomical_image(head, fields, rng)
    if rng.random() < 0.3:
        image = add_perivascular_spaces(image, head, fields, rng)
    return RENDERERS[contrast](image, head, fields, rng)
