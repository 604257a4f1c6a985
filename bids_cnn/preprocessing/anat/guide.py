"""What the segmentation tells the registration and the tissue model: where things lie, and what to leave alone."""

from functools import cache

import numpy as np

from bids_cnn.bids.files import read_arrays
from bids_cnn.networks.brain import BRAIN_GRID
from bids_cnn.preprocessing.anat.architectures import WEIGHTS
from bids_cnn.preprocessing.anat.segmentation import Segmentation
from bids_cnn.preprocessing.anat.structures import FLUID, VENTRICLES, WHOLE
from bids_cnn.preprocessing.anat.tissues import Limits
from bids_cnn.spatial.demons import match_shares
from bids_cnn.spatial.filters import regrid, smooth
from bids_cnn.spatial.grids import Volume
from bids_cnn.spatial.interpolation import sample
from bids_cnn.spatial.registration import Guide

TEMPLATE_LANDMARKS = WEIGHTS / "template_landmarks.npz"
_GRID = BRAIN_GRID.halved()
_LANDMARKS = (
    ("background",),
    VENTRICLES,
    ("caudate", "accumbens-area", "hippocampus", "amygdala"),
    ("putamen", "pallidum", "brainstem"),
    ("thalamus", "cerebellar-cortex", "cerebellum-white-matter"),
)
"""Structures that lie far apart share a channel, which saves time."""
_LESION_MARGIN_MM = 3.0
_NEVER_GREY = ("background", *FLUID, "cerebral-white-matter", "unusual-tissue")
_GREY_MARGIN_MM = 1.0
"""The tissue model sees finer detail than the network, so it may find grey matter a little beyond the network's."""


def _on_coarse_grid(segmentation: Segmentation, names: tuple[str, ...], sigma: float = 0.0) -> np.ndarray:
    share = Volume(segmentation.share_of(*names).data, BRAIN_GRID.affine)
    return regrid(share, _GRID, sigma).data


def landmarks_of(segmentation: Segmentation) -> np.ndarray:
    """The shares (channels, x, y, z) that the registration matches first, at 3 mm."""
    return np.stack([_on_coarse_grid(segmentation, names) for names in _LANDMARKS])


@cache
def _template_landmarks() -> Volume:
    return Volume(read_arrays(TEMPLATE_LANDMARKS)["shares"] / np.float32(WHOLE), _GRID.affine)


def healthy_weight(segmentation: Segmentation) -> Volume:
    """0 in a lesion and just around it, and 1 elsewhere, placed in the scan's world."""
    nearness = _on_coarse_grid(segmentation, ("unusual-tissue",), _LESION_MARGIN_MM)
    return Volume(np.clip(1 - 4 * nearness, 0, 1), segmentation.matrix @ _GRID.affine)


def guide_from(segmentation: Segmentation) -> Guide:
    """The start of a scan's registration to the template."""
    healthy = healthy_weight(segmentation)
    moving = Volume(landmarks_of(segmentation), _GRID.affine)
    warp = match_shares(_template_landmarks(), moving, moving.holding(healthy.data))
    return Guide(segmentation.matrix, warp, healthy)


def tissue_limits(segmentation: Segmentation, points: np.ndarray) -> Limits:
    """What the tissue model must respect at points (3, n) of the scan."""
    never_grey = smooth(segmentation.share_of(*_NEVER_GREY), _GREY_MARGIN_MM)
    most_grey = np.clip(5 * (1 - never_grey.data), 0, 1)
    most_grey *= 1 - segmentation.share_of("unusual-tissue", *VENTRICLES).data
    return Limits(
        healthy=sample(healthy_weight(segmentation), points, outside=1) > 0.5,
        most_grey=sample(never_grey.holding(most_grey), points),
    )
