"""Scoring a saliency map against the region that was really changed."""

from functools import cache

import numpy as np

from bids_cnn.spatial.grids import GRID_3MM
from bids_cnn.spatial.regions import atlas_labels, atlas_mask, is_part_of_cerebellum
from bids_cnn.spatial.template import brain_mask

_SMALLEST_RIVAL = 10
"""In voxels."""


@cache
def _structures() -> list[np.ndarray]:
    return [atlas_mask(name, GRID_3MM) for name in atlas_labels() if not is_part_of_cerebellum(name)]


def _rivals(region: np.ndarray) -> list[np.ndarray]:
    """The atlas's structures less the region itself, so that the rest of the cerebellum rivals an eroded one."""
    rests = [structure & ~region for structure in _structures()]
    return [rest for rest in rests if rest.sum() >= _SMALLEST_RIVAL]


def score_saliency(relevance: np.ndarray, region: np.ndarray, sign: int) -> dict[str, float]:
    """Measure how well a learner looks where the change is.

    A learner compares a region with its neighbours, whose relevance is then large but of the other sign. So the rank
    goes by the relevance in the direction of the change, and the share by its size.

    Args:
        relevance: (x, y, z) on the 3 mm grid, positive where a higher value makes a map look more altered.
        region: (x, y, z), the mask of what was changed.
        sign: 1 if it was increased, and -1 if it was decreased.

    Returns:
        The columns of ``saliency.tsv``: the share of the brain's relevance in the region, the share to be expected by
        chance, and the region's rank by mean relevance among the atlas's structures. A tie counts against it.
    """
    size = np.abs(relevance)
    brain = brain_mask(GRID_3MM) | region
    share = np.nan
    if size[brain].any():
        share = float(size[region].sum() / size[brain].sum())

    directed = sign * relevance
    rivals = np.array([directed[rival].mean() for rival in _rivals(region)])
    return {
        "share_inside": share,
        "share_by_chance": region.sum() / brain.sum(),
        "region_rank": 1 + int(np.sum(rivals >= directed[region].mean())),
        "regions_ranked": 1 + len(rivals),
    }
