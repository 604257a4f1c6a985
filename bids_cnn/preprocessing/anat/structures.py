"""The structures that the whole-brain network tells apart."""

from bids_cnn.networks.brain import ANATOMICAL_CLASSES

CLASSES = (*ANATOMICAL_CLASSES, "unusual-tissue")
"""The network's classes, in the order of its outputs. All but the first make up the intracranial volume."""

VENTRICLES = ("lateral-ventricle", "inferior-lateral-ventricle", "third-ventricle", "fourth-ventricle")
FLUID = ("extracerebral-fluid", *VENTRICLES)
MIDLINE = ("extracerebral-fluid", "third-ventricle", "fourth-ventricle", "brainstem", "unusual-tissue")
"""The classes that the network gives no side."""
LESION = CLASSES.index("unusual-tissue")
WHOLE = 255
"""A share of 1, in the bytes that hold each class's share of a voxel."""


def class_numbers(*names: str) -> list[int]:
    """The positions of some classes in ``CLASSES``.

    >>> class_numbers("background", "cerebral-cortex")
    [0, 2]
    """
    return [CLASSES.index(name) for name in names]
