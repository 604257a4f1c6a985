"""Which folds may be saved, so that nobody's map can be solved for.

Two things in a fit are made of the training maps, voxel by voxel.

- The scaling holds each voxel's median and spread. The difference between two folds' shows the people whom only one
  of them trained on, which with many folds is a single person.
- A map of weights, as in a ridge, is a weighted sum of the training maps. With about as many sums as people, over all
  folds, regions and learners, every map is a combination of them.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bids_cnn.bids.files import Arrays
from bids_cnn.cohort.splits import Fold
from bids_cnn.models.interface import part
from bids_cnn.models.scaling import MOST_MAPS
from bids_cnn.spatial.grids import GRID_3MM

_LEAST_APART = 10
"""Two saved scalings must differ by at least so many people."""
_PEOPLE_PER_SUM = 3


@dataclass(frozen=True)
class Exposure:
    """What one fold of a learner's saved models holds of the training maps, over all regions."""

    has_scaling: bool
    sums: int


def _weight_maps(state: Arrays) -> int:
    if "intercepts" in state:
        return len(state["intercepts"])
    # A user's network may have a dense layer on the voxels themselves.
    voxels = math.prod(GRID_3MM.shape)
    dense = [weights for weights in part("weights", state).values() if weights.ndim and len(weights) == voxels]
    return sum(weights.size // voxels for weights in dense)


def exposure_of(states: Sequence[Arrays]) -> Exposure:
    """Count what a learner's fits would give away.

    Args:
        states: One fold's, for each region.

    Returns:
        Whether they scale each voxel, and how many maps of weights they hold.
    """
    has_scaling = any(np.ndim(state.get("scaling.centre", 0)) > 0 for state in states)
    return Exposure(has_scaling, sum(map(_weight_maps, states)))


def _scalings_are_far_apart(folds: Sequence[Fold], covering: np.ndarray) -> bool:
    measured = []
    for fold in folds:
        people = np.sort(fold.train)[: MOST_MAPS // 2]  # The other half are mirror images.
        measured.append(set(people[covering[people]]))
    for number, people_of_fold in enumerate(measured):
        for others in measured[:number]:
            if len(people_of_fold ^ others) < 2 * _LEAST_APART:
                return False
    return True


def folds_to_save(exposures: Mapping[str, Exposure], folds: Sequence[Fold], covering: np.ndarray) -> dict[str, int]:
    """Decide for each learner between all folds, the first alone, and no model.

    Args:
        exposures: By learner.
        folds: Those that were fitted.
        covering: (people,), who covers the region that the fewest people do.

    Returns:
        How many of the first folds to save, by learner.
    """
    far_apart = _scalings_are_far_apart(folds, covering)
    counts = {}
    sums = 0
    for learner, exposure in exposures.items():
        counts[learner] = 0
        for count in (len(folds), 1):
            if count > 1 and exposure.has_scaling and not far_apart:
                continue
            trained = np.unique(np.concatenate([fold.train for fold in folds[:count]]))
            if exposure.sums and (sums + count * exposure.sums) * _PEOPLE_PER_SUM > covering[trained].sum():
                continue
            counts[learner] = count
            sums += count * exposure.sums
            break
    return counts
