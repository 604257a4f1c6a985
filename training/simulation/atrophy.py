"""Tissue loss that leaves fluid in its place."""

import numpy as np
from torch import Tensor

from bids_cnn.preprocessing.anat.structures import VENTRICLES
from training.labels import FLUID_LEVEL
from training.simulation.fields import Fields, apply_ramp
from training.simulation.head import Head

FLUID_BESIDE = {
    "hippocampus": "inferior-lateral-ventricle",
    "amygdala": "inferior-lateral-ventricle",
    "caudate": "lateral-ventricle",
    "thalamus": "extracerebral-fluid",
    "putamen": "extracerebral-fluid",
    "pallidum": "extracerebral-fluid",
    "brainstem": "extracerebral-fluid",
    "cerebellar-cortex": "extracerebral-fluid",
    "cerebral-cortex": "extracerebral-fluid",
}
"""The class that takes the place of what each structure loses."""


def convert_to_fluid(
    head: Head, name: str, fluid_name: str, proportion: Tensor, fields: Fields, rng: np.random.Generator
) -> None:
    """Move ``proportion`` (x, y, z) of class ``name`` to class ``fluid_name``, in the labels and in the image."""
    lost = head.get_fraction(name) * proportion
    head.get_fraction(name).sub_(lost)
    head.get_fraction(fluid_name).add_(lost)
    fluid = head.image.clip(max=FLUID_LEVEL + rng.uniform(-0.04, 0.1))
    head.image = head.image.lerp(fluid, fields.blur(lost, rng.uniform(0.3, 0.9)))


def erode_structure(head: Head, name: str, fields: Fields, rng: np.random.Generator) -> None:
    """Turn up to about half of a structure to fluid, from its surface inwards and more on one side."""
    depth = fields.blur(head.get_fraction(name), rng.uniform(1.4, 2.4))
    shifted = depth.roll(-1, 2) if rng.random() < 0.6 else depth.roll(int(rng.choice([-1, 1])), int(rng.integers(3)))
    depth = depth.lerp(shifted, rng.random()) + 0.07 * fields.draw_noise(50) + 0.03 * fields.draw_noise(6)
    proportion = apply_ramp(rng.uniform(0.3, 0.62) - depth, rng.uniform(0.05, 0.2))
    convert_to_fluid(head, name, FLUID_BESIDE[name], proportion, fields, rng)


def widen_ventricle(head: Head, name: str, fields: Fields, rng: np.random.Generator) -> None:
    """Turn the white matter around the ventricle ``name`` to fluid."""
    proximity = fields.blur(head.get_fraction(name), rng.uniform(2, 5))
    proximity = proximity * (1 + rng.uniform(0.1, 0.4) * fields.draw_noise(30))
    threshold = rng.uniform(0.05, 0.25) if name == "lateral-ventricle" else rng.uniform(0.02, 0.08)
    proportion = apply_ramp(proximity / threshold - 1, 0.4) * head.side.abs() * (fields.points[0].abs() > 2)
    convert_to_fluid(head, "cerebral-white-matter", name, proportion, fields, rng)


def fill_ventricles(head: Head, fields: Fields, rng: np.random.Generator) -> None:
    """Repaint stretched ventricles, which would otherwise keep the partial volume of their narrow source."""
    plexus = apply_ramp(fields.draw_noise(6) - rng.uniform(1.5, 4), 1)
    ventricles = fields.blur(head.get_fraction(*VENTRICLES), 0.6)
    head.image = head.image.lerp(FLUID_LEVEL + 0.35 * plexus, ventricles**2)


def add_atrophy(head: Head, fields: Fields, rng: np.random.Generator) -> None:
    """Apply a random subset of this module's transforms."""
    for name in FLUID_BESIDE:
        if rng.random() < {"hippocampus": 0.25, "cerebral-cortex": 0.04}.get(name, 0.06):
            erode_structure(head, name, fields, rng)
    for name in VENTRICLES[:2]:
        if rng.random() < 0.12:
            widen_ventricle(head, name, fields, rng)
