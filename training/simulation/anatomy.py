"""Composes the transforms that turn a source into a new head."""

from collections.abc import Mapping

import numpy as np
from torch.nn import functional

from training.simulation import deformation, lesions
from training.simulation.atrophy import add_atrophy, fill_ventricles
from training.simulation.fields import Fields, apply_ramp
from training.simulation.head import DEEP_STRUCTURES, PARENCHYMA, Head, get_indicator
from training.simulation.sources import CLASS_OF_CODE, Source

FOCAL_LESIONS = {"tumor": lesions.add_tumor, "cavity": lesions.add_cavity, "patch": lesions.add_patch}
_GROWTH_RATE_RANGES = {"tumor": (0.0, 1.7), "cavity": (-0.7, 0.0)}
_LESION_SITES = (("cerebral-white-matter",), ("cerebral-cortex",), DEEP_STRUCTURES, PARENCHYMA)
_LESION_SITE_PROBABILITIES = (0.4, 0.25, 0.12, 0.23)


def draw_head(
    source: Source, lesion_probabilities: Mapping[str, float], fields: Fields, coarse: Fields, rng: np.random.Generator
) -> Head:
    """Draw a new head from ``source``.

    Args:
        source: A healthy head.
        lesion_probabilities: Of each of ``FOCAL_LESIONS``, which exclude each other; and of ``white-matter`` and
            ``acute``, which are independent.
        fields: The grid of the result.
        coarse: That grid with voxels twice as large, on which growth is computed.
        rng: The generator of the random parameters.
    """
    pose = deformation.draw_pose(rng)
    probabilities = [lesion_probabilities[name] for name in FOCAL_LESIONS]
    focal_type = str(rng.choice([*FOCAL_LESIONS, "none"], p=[*probabilities, 1 - sum(probabilities)]))
    site = get_indicator(*_LESION_SITES[rng.choice(len(_LESION_SITES), p=_LESION_SITE_PROBABILITIES)])
    center = coarse.draw_point(site[CLASS_OF_CODE[deformation.sample_codes(source, pose, coarse.points)]])
    sphere = lesions.Sphere(center, rng.uniform(6, 42 if focal_type == "cavity" else 33))

    mass = apply_ramp(sphere.radius - (coarse.points - center).norm(dim=0), 6)
    local_rate = rng.uniform(*_GROWTH_RATE_RANGES.get(focal_type, (0, 0))) * mass
    ventricle_growth = deformation.draw_ventricle_growth(source, rng)
    rates = deformation.draw_growth_rates(ventricle_growth, rng)
    displacement = deformation.integrate_growth(source, pose, rates, local_rate, coarse, rng)
    points = fields.points + functional.interpolate(displacement[None], scale_factor=2, mode="trilinear")[0]
    if rng.random() < 0.25:
        points = deformation.shrink_gyri(source, pose, points, fields, rng)
    head = deformation.resample_source(source, pose, points)
    if ventricle_growth > 0.5 and not source.is_label_map:
        fill_ventricles(head, fields, rng)
    add_atrophy(head, fields, rng)

    if rng.random() < lesion_probabilities["white-matter"]:
        lesions.add_white_matter_lesions(head, fields, rng)
    if focal_type != "none":
        FOCAL_LESIONS[focal_type](head, sphere, fields, rng)
    if focal_type == "tumor" and rng.random() < 0.12:
        satellite = lesions.Sphere(fields.draw_point(head.get_fraction(*PARENCHYMA)), rng.uniform(4, 12))
        lesions.add_tumor(head, satellite, fields, rng)
    if rng.random() < lesion_probabilities["acute"]:
        for _ in range(rng.choice([1, 1, 2, 3])):
            infarct = lesions.Sphere(fields.draw_point(head.get_fraction(*PARENCHYMA)), 4 * 9 ** (rng.random() ** 1.4))
            lesions.add_acute_infarct(head, infarct, fields, rng)
    return head
