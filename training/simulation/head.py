"""A simulated head, before any contrast or scanner is chosen."""

from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
from torch import Tensor

from bids_cnn.networks.brain import ANATOMICAL_CLASSES
from bids_cnn.preprocessing.anat.structures import FLUID
from training.simulation.fields import to_tensor

PARENCHYMA = tuple(name for name in ANATOMICAL_CLASSES[1:] if name not in FLUID)
WHITE_MATTER = ("cerebral-white-matter", "cerebellum-white-matter", "brainstem")
INFRATENTORIAL = ("brainstem", "cerebellar-cortex", "cerebellum-white-matter")
DEEP_STRUCTURES = ANATOMICAL_CLASSES[ANATOMICAL_CLASSES.index("thalamus") : ANATOMICAL_CLASSES.index("brainstem")]


@cache
def get_indicator(*names: str) -> Tensor:
    """Return the vector over ``ANATOMICAL_CLASSES`` that is 1 at these class names."""
    return to_tensor(np.isin(ANATOMICAL_CLASSES, names))


class LesionTissue(NamedTuple):
    """One component of a lesion. Each contrast gives it an intensity by its ``name``."""

    name: str
    fraction: Tensor
    """(x, y, z), how far each voxel takes that intensity."""
    texture: float = 0.0
    """The relative standard deviation of the intensity."""
    transparency: float = 0.0
    """How much of the underlying anatomy stays visible."""


@dataclass
class Head:
    """Images (x, y, z) on the simulation's grid. Transforms change a head in place."""

    fractions: Tensor
    """(classes, x, y, z), the partial volume of each of ``ANATOMICAL_CLASSES``."""
    side: Tensor
    """1 in the left hemisphere, -1 in the right, and 0 in midline structures and outside the brain."""
    image: Tensor
    """A T1w image without lesions, at the standard levels of ``training.labels``."""
    is_label_map: bool
    lesion_tissues: list[LesionTissue] = field(default_factory=list)
    """In the order in which they are painted."""
    lesion_labels: dict[str, Tensor] = field(default_factory=dict)
    """The fraction that a network should outline, by the type of lesion."""

    def weight_classes(self, weights: Tensor) -> Tensor:
        """Sum the classes' fractions with ``weights`` (classes,)."""
        return (weights @ self.fractions.flatten(1)).view(self.image.shape)

    def get_fraction(self, *names: str) -> Tensor:
        """Return the total fraction of these classes. For one class, that is a view of ``fractions``."""
        if len(names) == 1:
            return self.fractions[ANATOMICAL_CLASSES.index(names[0])]
        return self.weight_classes(get_indicator(*names))

    def add_lesion_label(self, lesion_type: str, fraction: Tensor) -> None:
        """Add ``fraction`` (x, y, z) to the label of ``lesion_type``, as far as it lies inside the skull."""
        fraction = fraction.minimum(1 - self.get_fraction("background"))
        self.lesion_labels[lesion_type] = fraction.maximum(self.lesion_labels.get(lesion_type, fraction))
