"""What a saved criteria model holds, and the check that it cannot give back a training map."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
from scipy import linalg

from bids_cnn.bids.names import model_folder
from bids_cnn.cohort.cohort import Cohort
from bids_cnn.engine.stacks import Stack
from bids_cnn.formats.models import StoredCriteriaDetails
from bids_cnn.models.learners import with_one_ridge
from bids_cnn.models.saved import SavedModel
from bids_cnn.stats.calibration import Ordinal
from bids_cnn.studies.criteria.scale import Scale
from bids_cnn.studies.criteria.training import Training
from bids_cnn.studies.crossval.saving import save_fits

MOST_RECOVERED = 0.8
"""The largest share of what sets one training map apart from the mean that a saved model may give back."""


@dataclass(frozen=True)
class Details:
    """What a criteria model needs beside its learners."""

    scale: Scale
    view: str
    with_shape: bool
    """Whether a ``focus`` view also has the unwarped map and the warp."""
    cuts: tuple[float, ...]
    ordinal: Ordinal | None
    """From the sum to the verdict's probabilities. Format 1 has none."""
    usual: list[list[float]] | None
    """As ``usual_range`` gives it. Format 1 has none."""

    @classmethod
    def of(cls, model: SavedModel) -> "Details":
        """Read those of a saved ``model``."""
        stored = cast("StoredCriteriaDetails", model.details)
        return cls(
            scale=Scale.model_validate(stored["scale"]),
            view=stored["view"],
            with_shape=stored["with_shape"],
            cuts=tuple(stored["cuts"]),
            ordinal=Ordinal.from_stored(stored["ordinal"]) if stored["ordinal"] else None,
            usual=stored["usual"],
        )

    def to_stored(self) -> StoredCriteriaDetails:
        return {
            "scale": self.scale.to_stored(),
            "view": self.view,
            "with_shape": self.with_shape,
            "cuts": list(self.cuts),
            "ordinal": self.ordinal.to_stored() if self.ordinal else None,
            "usual": self.usual,
        }


def recovered_share(arrays: Iterable[np.ndarray], views: Stack) -> float:
    """Try to read each training map back from a model, with the map in hand to find the best way.

    Ridge weights and mean maps are weighted sums of the training maps. Some sum of them is one person's map if there
    are nearly as many of them as people, or if one person alone has some rating.

    Args:
        arrays: Everything that the model stores. Those that end in the shape of a view's part are used.
        views: The training people's, each (parts, x, y, z, channels). The first channel is the map.

    Returns:
        The largest share, from 0 to 1, of the variance of a map about the mean map that such a sum explains.
    """
    shape = views.shape[1:]
    voxels = int(np.prod(shape[:3]))
    stored = [array[..., 0].reshape(-1, voxels) for array in arrays if array.shape[-4:] == shape]
    if not stored:
        return 0.0

    def maps_of(person: int) -> np.ndarray:
        return views[person][..., 0].reshape(-1, voxels).astype(np.float64)

    mean = np.zeros(voxels)
    for person in range(len(views)):
        mean += maps_of(person).mean(axis=0) / len(views)
    sums = np.vstack([*stored, mean])
    lengths = np.linalg.norm(sums, axis=1, keepdims=True)
    basis = linalg.orth((sums / np.where(lengths > 0, lengths, 1)).T, rcond=1e-6)
    largest = 0.0
    for person in range(len(views)):
        own = maps_of(person) - mean
        explained = ((own @ basis) ** 2).sum(axis=1)
        largest = max(largest, float(np.max(explained / ((own**2).sum(axis=1) + 1e-12))))
    return largest


def save_learner(folder: Path, learner: Training, details: Details, cohort: Cohort) -> bool:
    """Save a learner, unless that would give away a training map.

    Args:
        folder: The study's.
        learner: Its jobs are done.
        details: What it needs beside its weights.
        cohort: The people of the study.

    Returns:
        Whether it was saved.
    """
    name = learner.spec.name
    by_fold = list(zip(*(member.saved for member in learner.members), strict=True))
    states = [[fit.load() for fit in fits] for fits in by_fold]
    if name in ("compact", "linear"):
        # Every fold has seen the whole learning set, so a prediction is always the mean of all folds.
        states = [[state] for state in with_one_ridge(name, [members[0] for members in states])]
    saved = learner.members[0].saved
    seen = np.unique(np.concatenate([fit.fold.seen for fit in saved]))
    arrays = [array for members in states for state in members for array in state.values()]
    if recovered_share(arrays, cohort.stacks[learner.view].of(seen)) > MOST_RECOVERED:
        return False
    save_fits(folder / model_folder(name), "criteria", cohort, saved, dict(details.to_stored()), states=states)
    return True
