"""The tissue codes of the source heads, and how each data set's labels map to them.

A code is ``3 * tissue index + side index``.
"""

import numpy as np

from bids_cnn.networks.brain import ANATOMICAL_CLASSES

FLUID_LEVEL, GREY_LEVEL, WHITE_LEVEL = 0.25, 0.7, 1.0
"""Every source image is scaled to these T1w intensities."""
SIDES = ("left", "right", "midline")

UNSEGMENTED_TISSUES = {
    "choroid-plexus": ("lateral-ventricle", 0.55),
    "temporal-choroid-plexus": ("inferior-lateral-ventricle", 0.5),
    "perivascular-space": ("cerebral-white-matter", 0.55),
    "optic-chiasm": ("extracerebral-fluid", 0.9),
    "artery": ("background", 0.8),
    "vein": ("background", 0.5),
    "eye": ("background", 0.2),
    "muscle": ("background", 0.6),
    "fat": ("background", 1.3),
    "spinal-cord": ("background", 0.9),
    "cortical-bone": ("background", 0.1),
    "bone-marrow": ("background", 0.8),
}
"""Tissues that the networks do not segment, each with the class that includes it and its T1w intensity."""
TISSUES = (*ANATOMICAL_CLASSES, *UNSEGMENTED_TISSUES)

CLASS_LEVELS = {
    "background": 0.0,
    "cerebral-cortex": GREY_LEVEL,
    "cerebral-white-matter": WHITE_LEVEL,
    "thalamus": 0.88,
    "caudate": 0.77,
    "putamen": 0.83,
    "pallidum": 0.95,
    "accumbens-area": 0.73,
    "amygdala": 0.71,
    "hippocampus": 0.71,
    "ventral-diencephalon": 0.94,
    "basal-forebrain": 0.73,
    "brainstem": 0.95,
    "cerebellar-cortex": 0.73,
    "cerebellum-white-matter": 0.97,
}
"""Typical T1w intensities. The other classes are fluid."""

type LabelTable = dict[str, tuple[list[int], list[int], list[int]]]
"""For each tissue, a data set's labels on each of ``SIDES``."""

DLMUSE: LabelTable = {
    "extracerebral-fluid": ([], [], [1, 46, 69]),
    "cerebral-cortex": ([*range(101, 208, 2)], [*range(100, 208, 2)], []),
    "cerebral-white-matter": ([*range(82, 95, 2)], [*range(81, 95, 2)], [95]),
    "lateral-ventricle": ([52], [51], []),
    "inferior-lateral-ventricle": ([50], [49], []),
    "third-ventricle": ([], [], [4]),
    "fourth-ventricle": ([], [], [11]),
    "thalamus": ([60], [59], []),
    "caudate": ([37], [36], []),
    "putamen": ([58, 64], [57, 63], []),
    "pallidum": ([56], [55], []),
    "accumbens-area": ([30], [23], []),
    "amygdala": ([32], [31], []),
    "hippocampus": ([48], [47], []),
    "ventral-diencephalon": ([62], [61], []),
    "basal-forebrain": ([75], [76], []),
    "brainstem": ([], [], [35]),
    "cerebellar-cortex": ([39], [38], [71, 72, 73]),
    "cerebellum-white-matter": ([41], [40], []),
}
SYNTHSEG: LabelTable = {
    "extracerebral-fluid": ([], [], [24, 72]),
    "cerebral-cortex": ([3], [42], []),
    # 25 and 57 are hypointensities. They are painted as white matter, so that every lesion in training is simulated.
    "cerebral-white-matter": ([2, 25], [41, 57], []),
    "lateral-ventricle": ([4], [43], []),
    "inferior-lateral-ventricle": ([5], [44], []),
    "third-ventricle": ([], [], [14]),
    "fourth-ventricle": ([], [], [15]),
    "thalamus": ([10], [49], []),
    "caudate": ([11], [50], []),
    "putamen": ([12], [51], []),
    "pallidum": ([13], [52], []),
    "accumbens-area": ([26], [58], []),
    "amygdala": ([18], [54], []),
    "hippocampus": ([17], [53], []),
    "ventral-diencephalon": ([28], [60], []),
    "brainstem": ([], [], [16]),
    "cerebellar-cortex": ([8], [47], []),
    "cerebellum-white-matter": ([7], [46], []),
    "choroid-plexus": ([136], [163], []),
    "temporal-choroid-plexus": ([137], [164], []),
    "perivascular-space": ([30], [62], []),
    "optic-chiasm": ([], [], [85]),
    "artery": ([], [], [502]),
    "vein": ([], [], [514]),
    "eye": ([], [], [506]),
    "muscle": ([], [], [507, 508, 509, 530]),
    "fat": ([], [], [511]),
    "spinal-cord": ([], [], [512]),
    "cortical-bone": ([], [], [515]),
    "bone-marrow": ([], [], [516]),
}


def encode_labels(labels: np.ndarray, table: LabelTable) -> np.ndarray:
    """Convert a data set's label image to tissue codes. Labels that ``table`` lacks become background."""
    codes = np.full(1024, SIDES.index("midline"), np.uint8)
    for tissue, labels_by_side in table.items():
        for side_index, side_labels in enumerate(labels_by_side):
            codes[side_labels] = 3 * TISSUES.index(tissue) + side_index
    return codes[labels]


def get_tissue_classes() -> np.ndarray:
    """Return the index in ``ANATOMICAL_CLASSES`` of each of ``TISSUES``."""
    names = [*ANATOMICAL_CLASSES, *(name for name, _ in UNSEGMENTED_TISSUES.values())]
    return np.array([ANATOMICAL_CLASSES.index(name) for name in names])


def get_tissue_levels() -> np.ndarray:
    """Return the T1w intensity of each of ``TISSUES``."""
    class_levels = [CLASS_LEVELS.get(name, FLUID_LEVEL) for name in ANATOMICAL_CLASSES]
    return np.array([*class_levels, *(level for _, level in UNSEGMENTED_TISSUES.values())], np.float32)
