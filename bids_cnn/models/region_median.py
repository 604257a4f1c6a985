"""A conventional region-of-interest analysis: the one learner that is told where to look."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bids_cnn.bids.files import Arrays
from bids_cnn.models.interface import ALL, Samples

_REFERENCE_STEP = 7
"""One in so many voxels is enough for the median of the rest of the brain."""


def _log_median(values: np.ndarray) -> float:
    positive = values[values > 0]
    if not positive.size:
        return 0.0
    return float(np.log(np.median(positive)))


def _features(samples: Samples, regions: Sequence[np.ndarray]) -> np.ndarray:
    """(samples, 2 × regions): the logarithm of each region's median, raw and relative to the rest of the brain."""
    outside = np.ones(samples.image(0, None).size, bool)
    outside[np.concatenate(regions)] = False
    reference = np.flatnonzero(outside)[::_REFERENCE_STEP]

    rows = []
    for image in samples.each():
        medians = np.array([_log_median(image.take(voxels)) for voxels in regions])
        relative = medians - _log_median(image.take(reference))
        rows.append(np.concatenate([medians, relative]))
    return np.array(rows)


@dataclass(frozen=True)
class RegionMedian:
    """A logistic regression on each region's median. Its methods are those of ``Learner``."""

    regions: Sequence[np.ndarray]
    state: Arrays

    def predict(self, samples: Samples) -> np.ndarray:
        features = _features(samples, self.regions)
        return features @ self.state["weights"][:, None] + self.state["intercept"]

    def explain(self, samples: Samples, outputs: slice = ALL) -> Arrays:  # noqa: ARG002
        return {}


def fit_region_median(regions: Sequence[np.ndarray], train: Samples) -> RegionMedian:
    """Fit the logistic regression.

    Args:
        regions: Each region's voxels, as flat indices into an image.
        train: With one output, which is 0, 1, or NaN for a sample that does not count.

    Returns:
        The fitted learner.
    """
    from sklearn.linear_model import LogisticRegression  # Half a second that no other learner should pay.

    labelled = np.isfinite(train.targets[:, 0])
    features = _features(train, regions)[labelled]
    centre = features.mean(axis=0)
    spread = features.std(axis=0) + 1e-9
    regression = LogisticRegression(alpha=0.1).fit((features - centre) / spread, train.targets[labelled, 0])
    weights = regression.coef_[0] / spread
    intercept = regression.intercept_ - centre @ weights
    return RegionMedian(regions, {"weights": weights, "intercept": intercept})
