"""Lesions whose shapes come from noise and from the head's own anatomy. None comes from a patient."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from bids_cnn.preprocessing.anat.structures import VENTRICLES
from training.simulation.fields import Fields, apply_affine, apply_ramp
from training.simulation.head import INFRATENTORIAL, PARENCHYMA, WHITE_MATTER, Head, LesionTissue


class Sphere(NamedTuple):
    """Where a focal lesion lies, and roughly how large it is."""

    center: Tensor
    """(3, 1, 1, 1) in mm."""
    radius: float


def draw_blob(sphere: Sphere, fields: Fields, rng: np.random.Generator) -> Tensor:
    """Draw a lumpy ellipsoid, as a field that is about 1 at its center, 0 at its surface and negative outside."""
    stretch = np.exp(rng.normal(0, 0.25, 3))
    matrix = np.eye(4)
    matrix[:3, :3] = (
        Rotation.random(rng=rng).as_matrix() / (sphere.radius * stretch / stretch.prod() ** (1 / 3))[:, None]
    )
    distance = apply_affine(matrix, fields.points - sphere.center).norm(dim=0)
    lumps = rng.uniform(0.05, 0.28) * fields.draw_noise(max(sphere.radius * rng.uniform(0.4, 0.9), 4))
    return 1 - distance + lumps + rng.uniform(0, 0.07) * fields.draw_noise(rng.uniform(3, 7))


def draw_domain(head: Head, sphere: Sphere, fields: Fields, rng: np.random.Generator) -> Tensor:
    """Draw where a lesion may spread: the brain with its sulci, mostly without crossing the falx or the tentorium."""
    domain = apply_ramp(fields.blur(head.get_fraction(*PARENCHYMA), 2.5) - 0.45, 0.25)
    domain = domain * (1 - head.get_fraction("background", *VENTRICLES))
    at_center = ((fields.points - sphere.center).norm(dim=0) < 3 * fields.spacing).float()
    if rng.random() < 0.85:
        side = fields.blur(head.side, 2)
        ipsilateral = apply_ramp(side * torch.sign((side * at_center).sum()) + 0.05, 0.2)
        callosal = fields.make_bump((0, -5, 20), (25, 35, 12)) * head.get_fraction("cerebral-white-matter")
        domain = domain * (ipsilateral + rng.uniform(0, 3) * callosal).clip(max=1)
    infratentorial = apply_ramp(fields.blur(head.get_fraction(*INFRATENTORIAL), 1.5) - 0.3, 0.3)
    is_infratentorial = ((infratentorial - 0.5) * at_center).sum() > 0
    return domain * torch.where(is_infratentorial, infratentorial, 1 - infratentorial)


def draw_patches(scale: float, threshold: float, fields: Fields) -> Tensor:
    """Draw the soft mask of where noise of ``scale`` mm exceeds ``threshold`` standard deviations."""
    return apply_ramp(fields.draw_noise(scale) - threshold, 0.8)


def _add_edema(head: Head, sphere: Sphere, domain: Tensor, fields: Fields, rng: np.random.Generator) -> Tensor:
    """Add edema that follows the white matter, and return its extent."""
    white = fields.blur(head.get_fraction(*WHITE_MATTER), rng.uniform(0.6, 1.5))
    depth = draw_blob(sphere, fields, rng)
    depth = depth + rng.uniform(0.1, 0.8) * (white - 0.85) * apply_ramp(0.75 - depth, 0.5)
    edema = apply_ramp(depth, rng.uniform(0.06, 0.5))
    edema = edema * (1 - rng.uniform(0, 0.5) * draw_patches(rng.uniform(12, 30), 0.3, fields))
    cortex = fields.blur(head.get_fraction("cerebral-cortex", "cerebellar-cortex", "extracerebral-fluid"), 0.8)
    edema = edema * (1 - rng.uniform(0, 0.95) * cortex)
    head.lesion_tissues.append(LesionTissue("edema", edema * domain, rng.uniform(0, 0.1), rng.uniform(0, 0.4)))
    return apply_ramp(fields.blur(edema, 1.5) - 0.28, 0.12) * domain


def add_tumor(head: Head, sphere: Sphere, fields: Fields, rng: np.random.Generator) -> None:
    """Add a mass that may be infiltrative, necrotic, hemorrhagic or enhancing, mostly within edema."""
    domain = draw_domain(head, sphere, fields, rng)
    depth = draw_blob(sphere, fields, rng)
    is_infiltrative = rng.random() < 0.35
    if rng.random() < (0.6 if is_infiltrative else 0.92):
        offset = 0.3 * sphere.radius * torch.randn_like(sphere.center)
        surroundings = Sphere(sphere.center + offset, sphere.radius * rng.uniform(1, 1.4) + rng.uniform(1, 14))
        head.add_lesion_label("focal", _add_edema(head, surroundings, domain, fields, rng))

    width = rng.uniform(0.15, 0.7) if is_infiltrative else rng.uniform(0.04, 0.25)
    core = apply_ramp(depth, width) * domain
    head.add_lesion_label("focal", apply_ramp(depth + 0.2 * width, 0.05) * domain)
    if is_infiltrative:
        name = "edema" if rng.random() < 0.6 else "tumor"
        head.lesion_tissues.append(LesionTissue(name, core, rng.uniform(0.02, 0.1), rng.uniform(0, 0.45)))
    else:
        head.lesion_tissues.append(LesionTissue("tumor", core, rng.uniform(0.04, 0.18)))
        enhancement = core * draw_patches(rng.uniform(4, 12), rng.uniform(-2.5, 0.5), fields)
        head.lesion_tissues.append(LesionTissue("enhancement", enhancement, rng.uniform(0.03, 0.15)))
    if rng.random() < (0.3 if is_infiltrative else 0.8):
        interior = depth + rng.uniform(0.03, 0.2) * fields.draw_noise(rng.uniform(4, 12)) - rng.uniform(0.12, 0.7)
        head.lesion_tissues.append(LesionTissue("necrosis", core * apply_ramp(interior, 0.12), rng.uniform(0.02, 0.2)))
    if not is_infiltrative and rng.random() < 0.3:
        blood = core * draw_patches(rng.uniform(4, 14), rng.uniform(-0.5, 1.5), fields)
        head.lesion_tissues.append(LesionTissue("blood", blood, rng.uniform(0.05, 0.25)))


def add_cavity(head: Head, sphere: Sphere, fields: Fields, rng: np.random.Generator) -> None:
    """Add an old infarct or a resection: fluid with strands of tissue, within a rim of gliosis."""
    domain = draw_domain(head, sphere, fields, rng)
    depth = draw_blob(sphere, fields, rng)
    white = fields.blur(head.get_fraction(*WHITE_MATTER), 1.5)
    rim_depth = depth + rng.uniform(0, 0.15) + rng.uniform(0, 0.3) * white
    rim = apply_ramp(rim_depth, rng.uniform(0.08, 0.3)) * domain
    head.lesion_tissues.append(LesionTissue("gliosis", rim * head.get_fraction(*PARENCHYMA), 0.08, 0.3))

    strands = draw_patches(rng.uniform(2.5, 7), rng.uniform(0, 2.5), fields)
    # The cavity reaches the skull, since the fluid around the brain has no border with it.
    extent = domain.maximum(head.get_fraction("extracerebral-fluid") * fields.blur(domain, 2) * 2).clip(max=1)
    cavity = apply_ramp(depth, rng.uniform(0.05, 0.2)) * extent * (1 - 0.7 * strands)
    head.lesion_tissues.append(LesionTissue("fluid", cavity, 0.06))
    head.add_lesion_label("focal", apply_ramp(rim_depth, 0.05) * domain)


def _draw_infarct(head: Head, sphere: Sphere, fields: Fields, rng: np.random.Generator) -> Tensor:
    """Draw the fraction that a ragged infarct takes. It may keep to grey or to white matter."""
    depth = draw_blob(sphere, fields, rng)
    ragged = depth + rng.uniform(0.03, 0.3) * fields.draw_noise(rng.uniform(5, 14))
    infarct = apply_ramp(ragged, rng.uniform(1.5, 5) / sphere.radius) * apply_ramp(depth + 0.5, 0.2)
    infarct = infarct * draw_domain(head, sphere, fields, rng)
    selection = rng.random()
    if selection < 0.15 and sphere.radius > 10:
        infarct = infarct * (1 - head.get_fraction(*WHITE_MATTER))
    elif selection > 0.88:
        infarct = infarct * head.get_fraction(*WHITE_MATTER)
    return infarct * (1 - rng.uniform(0, 1) * head.get_fraction("extracerebral-fluid"))


def add_patch(head: Head, sphere: Sphere, fields: Fields, rng: np.random.Generator) -> None:
    """Add a lesion without mass effect, such as a subacute infarct or a hemorrhage."""
    patch = _draw_infarct(head, sphere, fields, rng)
    name = str(rng.choice(["edema", "tumor", "necrosis", "blood"], p=[0.5, 0.2, 0.15, 0.15]))
    head.lesion_tissues.append(LesionTissue(name, patch, rng.uniform(0, 0.1), 0.6 * rng.random() ** 2))
    head.add_lesion_label("focal", apply_ramp(patch - 0.45, 0.5))


def add_acute_infarct(head: Head, sphere: Sphere, fields: Fields, rng: np.random.Generator) -> None:
    """Add tissue with restricted diffusion: one infarct, a shower of small ones around ``sphere``, or both."""
    infarct = torch.zeros_like(head.image)
    selection = rng.random()
    if selection < 0.65:
        infarct = _draw_infarct(head, sphere, fields, rng)
    if selection > 0.45:
        territory = Sphere(sphere.center, rng.uniform(25, 80))
        score = fields.draw_noise(rng.uniform(4, 9)) + 0.2 * fields.draw_noise(3) - rng.uniform(2, 3.2)
        score = score + 2 * draw_blob(territory, fields, rng).clip(max=0.2)
        foci = apply_ramp(score, rng.uniform(0.4, 0.9)) * head.get_fraction(*PARENCHYMA)
        if rng.random() < 0.7:
            foci = foci * (fields.points[0] * sphere.center[0] > 0)
        infarct = infarct.maximum(foci)
    head.lesion_tissues.append(LesionTissue("acute-infarct", infarct, rng.uniform(0.03, 0.15), rng.uniform(0, 0.5)))
    head.add_lesion_label("acute", apply_ramp(infarct - 0.42, 0.4))


def add_white_matter_lesions(head: Head, fields: Fields, rng: np.random.Generator) -> None:
    """Add the caps, bands and spots of small vessel disease, or the plaques of multiple sclerosis.

    The label follows the half maximum of each lesion, so that its intensity decides its boundary.
    """
    is_demyelinating = rng.random() < 0.45
    ventricles = head.get_fraction("lateral-ventricle")
    proximity = (fields.blur(ventricles, rng.uniform(2, 8)) / rng.uniform(0.1, 0.3)).clip(max=1) ** 0.7
    horns = fields.make_bump((20, 28, 8), (12, 12, 16)) + fields.make_bump((28, -52, 18), (14, 18, 16))
    centrum = fields.make_bump((26, -15, 28), (12, 38, 13))
    variation = fields.draw_noise(12) if is_demyelinating else fields.draw_symmetric_noise(18)
    score = rng.uniform(0, 3.6) * proximity * (0.75 + rng.uniform(0, 0.7) * horns + 0.25 * variation)
    score = score + 2.6 * rng.random() ** 2 * (centrum + 0.6 * horns)

    spots = fields.draw_noise(rng.uniform(4, 9)) + rng.uniform(0, 0.3) * fields.draw_noise(3)
    if not is_demyelinating:  # Confluent disease has smooth borders.
        spots = spots * (1 - rng.uniform(0.2, 0.75) * proximity)
    score = score + spots - rng.uniform(2.3, 3.9)

    white = head.get_fraction("cerebral-white-matter")
    if is_demyelinating:
        white = white + head.get_fraction("brainstem", "cerebellum-white-matter", "thalamus") * (proximity < 0.1)
    else:
        score = score - 4 * fields.make_bump((0, 0, 10), (7, 200, 200))
        score = score - 3 * (1 - fields.blur(white + ventricles + head.get_fraction("caudate"), 2))
    intensity = 1 - rng.uniform(0, 0.45) * draw_patches(rng.uniform(8, 20), 0.2, fields)
    lesions = apply_ramp(score, rng.uniform(0.4, 1.6)) * intensity
    halo = rng.uniform(0, 0.22) * apply_ramp(fields.blur(score, 3) + 1.2, 1.5)
    head.lesion_tissues.append(LesionTissue("plaque", lesions.maximum(halo) * white, rng.uniform(0, 0.06)))
    if rng.random() < 0.2:
        lacunes = apply_ramp(score - 1, 0.5) * draw_patches(6, 1.3, fields) * white
        head.lesion_tissues.append(LesionTissue("fluid", rng.uniform(0.5, 1) * lacunes))
    head.add_lesion_label("white-matter", apply_ramp(score + 0.05, 0.35) * white)
