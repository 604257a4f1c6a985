"""New heads from the training people's: turned, bent, with structures that have grown or shrunk, and with lesions."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn import functional

from bids_cnn.networks.brain import BRAIN_GRID
from bids_cnn.preprocessing.anat.structures import CLASSES, FLUID, LESION, VENTRICLES, class_numbers
from scripts.networks.brain.fields import (
    COARSE_POINTS,
    POINTS,
    along_axes,
    blur,
    members,
    noise,
    random_point,
    sample,
    step,
    tensor,
)
from scripts.networks.brain.prepare import WHITE_LEVEL
from scripts.networks.torch_layers import DEVICE

GROWTH_STEPS = 5
COARSE = BRAIN_GRID.halved()
TISSUE = members(*CLASSES[2:]) - members(*VENTRICLES)
WHITE = members("cerebral-white-matter", "cerebellum-white-matter")
CORTEX = members("cerebral-cortex")
DEEP = members(*CLASSES[8:18])
IN_VENTRICLE = members(*VENTRICLES)
IN_FLUID = members(*FLUID)
YIELDING = members("cerebral-white-matter") + 0.4 * CORTEX + 2 * members("extracerebral-fluid")
"""How readily each class gives way to what grows."""


@dataclass
class Person:
    image: torch.Tensor
    """At 1 mm, with white matter at 1."""
    codes: torch.Tensor
    """Each voxel's class times 3, plus its side."""
    to_voxels: np.ndarray
    means: torch.Tensor
    """Each class's intensity."""
    ventricles_ml: float


@dataclass
class Head:
    """On ``BRAIN_GRID``."""

    image: torch.Tensor
    classes: torch.Tensor
    sides: torch.Tensor
    """0 is left, 1 right and 2 neither."""
    enhancing: torch.Tensor
    """How much brighter each voxel of a lesion becomes with gadolinium."""


def lanczos_matrix(size):
    """(2 * size, size): interpolation at every half voxel."""
    distance = np.arange(2 * size)[:, None] / 2 - np.arange(size)
    weights = np.sinc(distance) * np.sinc(distance / 3) * (np.abs(distance) < 3)
    return tensor(weights / weights.sum(axis=1, keepdims=True))


def unpack(packed, name):
    """A person from ``prepare.py``'s file, with twice the voxels along each axis."""
    image = tensor(packed[f"{name}.image"]) / WHITE_LEVEL
    codes = tensor(packed[f"{name}.codes"]).long()
    classes = codes // 3
    means = torch.stack([image[classes == number].mean() for number in range(len(CLASSES))]).nan_to_num()

    doubling = [lanczos_matrix(size) for size in image.shape]
    shares = functional.one_hot(classes, len(CLASSES)).movedim(-1, 0).float()
    fine_classes = along_axes(shares, doubling).max(0).indices
    sides = functional.one_hot(codes % 3, 3).movedim(-1, 0).float()
    fine_sides = along_axes(sides, doubling).max(0).indices
    fine_image = along_axes(image, doubling).clip(0)

    to_voxels = np.diag([2, 2, 2, 1]) @ packed[f"{name}.to_voxels"]
    ventricles_ml = float(IN_VENTRICLE[fine_classes].sum()) / np.linalg.det(to_voxels) / 1000
    fine_codes = 3 * fine_classes + fine_sides
    return Person(fine_image[None].half(), fine_codes[None].byte(), to_voxels, means, ventricles_ml)


def _inverse_divergence():
    axes = [2 * np.pi * np.fft.fftfreq(size, COARSE.spacing[0]) for size in COARSE.shape]
    waves = np.stack(np.meshgrid(*axes, indexing="ij"))
    squared = (waves**2).sum(axis=0)
    kernel = -1j * waves / np.maximum(squared, 1e-9) * np.exp(-squared * 1.5**2 / 2)
    return torch.as_tensor(kernel.astype(np.complex64), device=DEVICE)


INVERSE_DIVERGENCE = _inverse_divergence()


def flow(growth, classes):
    """The velocity (3, x, y, z) with which each voxel grows at its own rate, inside a skull that hardly moves."""
    yielding = YIELDING[classes]
    balanced = growth - yielding * growth.sum() / yielding.sum()
    velocity = torch.fft.ifftn(torch.fft.fftn(balanced) * INVERSE_DIVERGENCE, dim=(1, 2, 3)).real
    inside = functional.avg_pool3d((classes > 0).float()[None], 5, 1, 2)
    return velocity * inside


def growth_rates(person, rng):
    """The logarithm of each class's and side's change of volume (classes, 3), and that of the ventricles."""
    rates = np.zeros((len(CLASSES), 3))
    for number in range(CLASSES.index("thalamus"), LESION):
        if rng.random() < 0.3:
            rates[number] = rng.normal(-0.1, 0.16) + rng.normal(0, 0.1, 3)
    rates[class_numbers("cerebellar-cortex", "cerebellum-white-matter", "brainstem")] *= 0.7
    enlargement = rng.normal(0, 0.15)
    if rng.random() < 0.3:
        enlargement = rng.uniform(0.1, 1) * np.log(330 / person.ventricles_ml)
    shares = np.array([1, rng.uniform(0.8, 2.2), rng.uniform(0.4, 1), rng.uniform(0, 0.5)])
    rates[class_numbers(*VENTRICLES)] = enlargement * shares[:, None] * rng.normal(1, 0.08, 3)
    # The flow is smooth, so it would stretch the ventricles' neighbours too.
    rates[CLASSES.index("caudate")] -= enlargement * rng.uniform(0.2, 0.45)
    rates[class_numbers("thalamus", "hippocampus")] -= enlargement * rng.uniform(0.03, 0.15)
    return rates, enlargement


def random_pose(rng):
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_rotvec(rng.normal(0, 2.5, 3), degrees=True).as_matrix() * rng.normal(1, 0.025, 3)
    pose[:3, 3] = rng.normal(0, 1.3, 3)
    return pose


def blob(centre, radius, points, rng):
    """A lumpy shape: positive inside, 1 at its centre and 0 at about ``radius`` mm."""
    axes = tensor(Rotation.random(random_state=rng).as_matrix() / (radius * np.exp(rng.normal(0, 0.25, 3))))
    reach = (axes @ (points - centre).flatten(1)).norm(dim=0).reshape(points.shape[1:])
    lumps = rng.uniform(0.05, 0.3) * noise(max(radius * 0.7, 4), reach.shape)
    fringe = rng.uniform(0, 0.08) * noise(4, reach.shape)
    return 1 - reach + lumps + fringe


def within_brain(classes):
    """The brain's tissue with its sulci, but without the ventricles."""
    return step(blur(TISSUE[classes], 2.5) - 0.5, 0.25) * (1 - IN_VENTRICLE[classes]) * (classes > 0)


def plant_tumour(head, centre, radius, rng):
    """A core that may be necrotic, bloody or enhancing, in oedema that follows the white matter."""
    inside = within_brain(head.classes)
    depth = blob(centre, radius, POINTS, rng)
    core = step(depth, rng.uniform(0.05, 0.4)) * inside

    spread = blob(centre, radius * rng.uniform(1, 1.5) + rng.uniform(0, 10), POINTS, rng)
    white = blur(WHITE[head.classes], 1.0)
    spread = spread + rng.uniform(0.1, 0.7) * (white - 0.8)
    oedema = step(spread, rng.uniform(0.1, 0.5)) * inside * float(rng.random() < 0.8)
    swollen = rng.uniform(0.55, 0.86) * (1 + rng.uniform(0, 0.07) * noise(rng.uniform(4, 12)))
    swollen = swollen + rng.uniform(0, 0.3) * (head.image - 0.85)
    head.image = torch.lerp(head.image, swollen, oedema)

    level = rng.choice([rng.uniform(0.45, 0.8), rng.uniform(0.8, 1.5)], p=[0.88, 0.12])
    solid = level * (1 + rng.uniform(0.02, 0.14) * noise(rng.uniform(3, 10)))
    necrosis = step(depth + 0.2 * noise(rng.uniform(4, 10)) - rng.uniform(0.15, 1.1), 0.15)
    solid = torch.lerp(solid, torch.full_like(solid, rng.uniform(0.25, 0.6)), necrosis)
    head.image = torch.lerp(head.image, solid, core)

    patches = step(noise(rng.uniform(4, 12)) + rng.uniform(-0.5, 2.5), 1)
    head.enhancing = core * (1 - necrosis) * patches * rng.uniform(0.3, 1.3)
    return torch.maximum(core, oedema)


def plant_cavity(head, centre, radius, rng):
    """An old infarct or a resection: fluid with strands of tissue, in a rim of gliosis."""
    depth = blob(centre, radius, POINTS, rng)
    side = torch.sign(centre[0])
    inside = within_brain(head.classes) * (POINTS[0] * side > 0)
    rim = step(depth + rng.uniform(0, 0.3), 0.25) * inside
    scarred = head.image.clip(max=rng.uniform(0.5, 0.78))
    head.image = torch.lerp(head.image, scarred, rim)

    strands = step(noise(rng.uniform(2.5, 6)) - rng.uniform(0, 2.5), 1.2)
    fluid = rng.uniform(0.12, 0.45) + 0.3 * strands + 0.02 * noise(3)
    head.image = torch.lerp(head.image, fluid, step(depth, rng.uniform(0.05, 0.25)) * inside)
    return rim


def plant_patch(head, centre, radius, rng):
    """A ragged patch that pushes nothing aside, as a recent infarct, a bleed or an infiltrating tumour may be."""
    raggedness = rng.uniform(0.05, 0.35) * noise(rng.uniform(5, 14))
    depth = blob(centre, radius, POINTS, rng) + raggedness
    patch = step(depth, rng.uniform(0.05, 0.4)) * step(depth - raggedness + 0.5, 0.2) * within_brain(head.classes)

    level = rng.choice([rng.uniform(0.3, 0.8), rng.uniform(1.15, 1.6)], p=[0.85, 0.15])
    texture = 1 + rng.uniform(0, 0.08) * noise(rng.uniform(2, 10))
    faded = level * texture + rng.uniform(0, 0.6) * rng.random() * (head.image - 0.85)
    head.image = torch.lerp(head.image, faded, patch)
    return patch


def plant_plaques(head, rng):
    """Several small dark spots in the white matter."""
    white = blur(WHITE[head.classes], 1.0)
    spots = step(noise(rng.uniform(4, 10)) + 0.2 * noise(3) - rng.uniform(1.9, 2.9), 0.35)
    spots = spots * step(white - 0.6, 0.4)
    head.image = head.image * (1 - spots * rng.uniform(0.25, 0.55))
    return spots


def displacement(person, to_voxels, rates, mass, rng):
    """Where each point comes from (3, x, y, z), as the structures and a ``mass`` grow."""
    offsets = rng.uniform(0, 1.5) * noise(rng.uniform(12, 30), COARSE_POINTS.shape)
    rates = tensor(rates).flatten()
    to_coarse = np.linalg.inv(COARSE.affine)
    for _ in range(GROWTH_STEPS):
        codes = sample(person.codes, to_voxels, COARSE_POINTS + offsets, "nearest")[0].long()
        classes = codes // 3
        velocity = flow((rates[codes] + mass * (classes > 0)) / GROWTH_STEPS, classes)
        offsets = sample(offsets, to_coarse, COARSE_POINTS - velocity) - velocity
    return functional.interpolate(offsets[None], scale_factor=2, mode="trilinear")[0]


def turn_to_fluid(head, lost, name, fluid):
    head.classes = head.classes.masked_fill(lost, CLASSES.index(name))
    head.image = torch.lerp(head.image, head.image.clip(max=fluid), blur(lost.float(), 0.7))


def widen_ventricles(head, fluid, rng):
    """Turn the white matter around the lateral ventricles to fluid."""
    nearness = blur((head.classes == CLASSES.index("lateral-ventricle")).float(), rng.uniform(2, 5))
    white = head.classes == CLASSES.index("cerebral-white-matter")
    lost = white & (head.sides < 2) & (nearness * (1 + 0.2 * noise(30)) > rng.uniform(0.04, 0.25))
    turn_to_fluid(head, lost, "lateral-ventricle", fluid)


def wither_hippocampi(head, fluid, rng):
    """Turn the upper and outer rim of the hippocampi to fluid, which widens the temporal horns."""
    hippocampi = head.classes == CLASSES.index("hippocampus")
    depth = blur(hippocampi.float(), 2).roll(-1, 2) + 0.08 * noise(25)
    turn_to_fluid(head, hippocampi & (depth < rng.uniform(0.25, 0.5)), "inferior-lateral-ventricle", fluid)


def widen_sulci(head, fluid, rng):
    """Turn the surface of the cortex to fluid, in some places more than in others."""
    nearness = blur((head.classes <= 1).float() + (head.image < 0.55) * (head.classes == 2), rng.uniform(1.2, 2.2))
    cortex = (head.classes == 2) | (head.classes == CLASSES.index("cerebellar-cortex"))
    lost = cortex & (nearness + 0.06 * noise(30) > rng.uniform(0.22, 0.45))
    turn_to_fluid(head, lost, "extracerebral-fluid", fluid)


def darken_around_ventricles(head, rng):
    """The caps and bands of old age. They look like the caudate, and they are white matter."""
    nearness = blur((head.classes == CLASSES.index("lateral-ventricle")).float(), rng.uniform(2, 4))
    band = step(nearness * (1 + 0.6 * noise(20)) - rng.uniform(0.06, 0.2), 0.15)
    white = blur(WHITE[head.classes], 0.8) * (POINTS[0].abs() > 9)
    head.image = torch.lerp(head.image, head.image.clip(max=rng.uniform(0.65, 0.88)), band * white)


def restore_edges(head, person, rng):
    """Give back some of the sharpness that the training scans lost when they were resampled to 2 mm."""
    painted = person.means[head.classes]
    detail = blur(painted, 0.6) - blur(painted, 1.3)
    head.image = head.image + rng.uniform(0, 1.3) * detail * blur((head.classes > 0).float(), 1.0) ** 4


def draw_head(person, rng):
    """One new head from a training person."""
    to_voxels = person.to_voxels @ random_pose(rng)
    rates, enlargement = growth_rates(person, rng)
    lesion = rng.choice(["none", "tumour", "cavity", "patch", "plaques"], p=[0.48, 0.23, 0.12, 0.12, 0.05])
    radius = rng.uniform(6, 32)
    classes = sample(person.codes, to_voxels, COARSE_POINTS, "nearest")[0].long() // 3
    seat = (WHITE, CORTEX, DEEP, TISSUE)[rng.choice(4, p=[0.35, 0.3, 0.15, 0.2])]
    centre = random_point(seat[classes], COARSE_POINTS)
    swelling = {"tumour": rng.uniform(0, 1.6), "cavity": rng.uniform(-0.7, 0)}.get(lesion, 0)
    mass = swelling * step(radius - (COARSE_POINTS - centre).norm(dim=0), 6)
    if lesion == "cavity" and enlargement < 0.5:
        rates[CLASSES.index("lateral-ventricle")] += rng.uniform(0, 0.6)

    points = POINTS + displacement(person, to_voxels, rates, mass, rng)
    codes = sample(person.codes, to_voxels, points, "nearest")[0].long()
    image = sample(person.image, to_voxels, points)[0]
    head = Head(image, codes // 3, codes % 3, torch.zeros_like(image))

    fluid = rng.uniform(0.2, 0.4)
    if enlargement > 0.5:  # A stretched ventricle would otherwise keep the grey of its narrow self.
        plexus = step(noise(6) - rng.uniform(1.5, 4), 1) * 0.35
        head.image = torch.lerp(head.image, fluid + plexus, blur(IN_VENTRICLE[head.classes], 0.7) ** 2)
    if rng.random() < 0.15:
        widen_sulci(head, fluid + 0.08, rng)
    if rng.random() < 0.12:
        widen_ventricles(head, fluid, rng)
    if rng.random() < 0.15:
        darken_around_ventricles(head, rng)
    if rng.random() < 0.12:
        wither_hippocampi(head, fluid, rng)
    if rng.random() < 0.6:
        restore_edges(head, person, rng)
    if rng.random() < 0.5:  # Each nucleus is a little brighter or darker in another sequence.
        gains = tensor(rng.normal(0, 0.03, len(CLASSES))) * (1 - IN_FLUID)
        head.image = head.image * (1 + blur(gains[head.classes], 1.2))

    if lesion == "tumour":
        share = plant_tumour(head, centre, radius, rng)
    elif lesion == "cavity":
        share = plant_cavity(head, centre, radius * rng.uniform(1, 1.4), rng)
    elif lesion == "patch":
        share = plant_patch(head, centre, radius, rng)
    elif lesion == "plaques":
        share = plant_plaques(head, rng)
    else:
        return head
    head.classes = head.classes.masked_fill(share > 0.5, LESION)
    head.sides = head.sides.masked_fill(share > 0.5, 2)
    return head
