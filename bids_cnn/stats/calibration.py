"""From a learner's scores to probabilities. Each is fitted on scores that are out of fold."""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy import special

from bids_cnn.formats.parameters import StoredOrdinal

_LEAST_WEIGHT = 0.05
# The pull of the stacking weights towards the first member alone, in people.
_PULL_ON_FIRST = 5
_PULL_ON_OTHERS = 20
_LEAST_SLOPE = 0.01
_SLOPE_PENALTY = 0.01
_LEAST_GAP = 1e-3


def stacking_weights(scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Find the weights of 0 or more with which several learners' centred scores best give the targets.

    They are drawn towards the first member alone, which therefore leads unless another clearly adds to it.

    Args:
        scores: (members, people, outputs).
        targets: (people, outputs).

    Returns:
        An array (members,).
    """
    centred = scores - scores.mean(axis=1, keepdims=True)
    columns = centred.reshape(len(scores), -1).T
    wanted = (targets - targets.mean(axis=0)).ravel()
    first_alone = np.eye(len(scores))[0]
    pull = np.where(first_alone, _PULL_ON_FIRST, _PULL_ON_OTHERS)
    prior = np.diag(np.sqrt(np.mean(columns**2, axis=0) * targets.shape[1] * pull) + 1e-9)
    weights = scipy.optimize.nnls(np.vstack([columns, prior]), np.concatenate([wanted, prior @ first_alone]))[0]
    return np.maximum(weights, _LEAST_WEIGHT * first_alone)


def fit_temperature(scores: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    """Calibrate the softmax of a classifier's scores.

    As in Platt's method, the labels are softened by one person, so that a perfect split gives no certainty.

    Args:
        scores: (people, classes).
        labels: (people,), the index of each one's class.

    Returns:
        The factor on the scores, and the offsets (classes,) to add to them.
    """
    classes = scores.shape[1]
    spread = scores.std() + 1e-12
    indicators = np.eye(classes)[labels]
    class_sizes = indicators.sum(axis=0)[labels, None]
    softened = (class_sizes * indicators + 2 / classes) / (class_sizes + 2)

    def loss(values: np.ndarray) -> float:
        logarithms = special.log_softmax(values[0] * scores / spread + values[1:], axis=1)
        return -float((softened * logarithms).sum()) + 1e-3 * float(values @ values)

    start = np.eye(1 + classes)[0]
    bounds = [(_LEAST_SLOPE, None)] + [(None, None)] * classes
    found = scipy.optimize.minimize(loss, start, bounds=bounds).x
    return float(found[0] / spread), found[1:]


def _ordinal_loss(
    values: np.ndarray, predicted: np.ndarray, levels: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """The penalised loss and its gradient. ``values`` are the slope, the first threshold and the gaps to the next."""
    slope = values[0]
    edges = np.concatenate([[-np.inf], np.cumsum(values[1:]), [np.inf]])
    below = special.expit(edges[levels] - slope * predicted)
    at_most = special.expit(edges[levels + 1] - slope * predicted)
    likelihoods = at_most - below + 1e-12
    loss = _SLOPE_PENALTY * slope**2 - weights @ np.log(likelihoods)

    by_lower = weights * below * (1 - below) / likelihoods
    by_upper = weights * at_most * (1 - at_most) / likelihoods
    by_slope = 2 * _SLOPE_PENALTY * slope + (by_upper - by_lower) @ predicted
    by_edge = np.bincount(levels, by_lower, len(edges)) - np.bincount(levels + 1, by_upper, len(edges))
    by_gap = np.cumsum(by_edge[-2:0:-1])[::-1]  # A gap moves every threshold above it.
    return float(loss), np.concatenate([[by_slope], by_gap])


@dataclass(frozen=True)
class Ordinal:
    """A proportional-odds model of an ordered verdict, given one predicted number."""

    slope: float
    thresholds: tuple[float, ...]

    @classmethod
    def from_stored(cls, stored: StoredOrdinal) -> "Ordinal":
        return cls(slope=stored["slope"], thresholds=tuple(stored["thresholds"]))

    def to_stored(self) -> StoredOrdinal:
        return {"slope": self.slope, "thresholds": list(self.thresholds)}

    @classmethod
    def fit(cls, predicted: np.ndarray, levels: np.ndarray, count: int) -> "Ordinal":
        """Fit by maximum likelihood. An imagined person, spread over the levels, keeps a rare one finite.

        Args:
            predicted: (people,).
            levels: (people,), from 0 to ``count`` - 1.
            count: The number of levels.

        Returns:
            The model.
        """
        centre = predicted.mean()
        spread = predicted.std() + 1e-9
        standard = np.append((predicted - centre) / spread, np.zeros(count))
        weights = np.append(np.ones(len(levels)), np.full(count, 1 / count))
        levels = np.append(levels, np.arange(count)).astype(int)
        bounds = [(_LEAST_SLOPE, None), (None, None)] + [(_LEAST_GAP, None)] * (count - 2)
        found = scipy.optimize.minimize(
            _ordinal_loss, np.ones(count), args=(standard, levels, weights), jac=True, bounds=bounds
        ).x
        slope = float(found[0] / spread)
        thresholds = np.cumsum(found[1:]) + slope * centre
        return cls(slope, tuple(thresholds.tolist()))

    def probabilities(self, predicted: np.ndarray) -> np.ndarray:
        """The probability of each level.

        Args:
            predicted: An array of any shape.

        Returns:
            An array of that shape, with a last axis for the levels.
        """
        at_most = special.expit(np.array(self.thresholds) - self.slope * predicted[..., None])
        return np.diff(at_most, axis=-1, prepend=0, append=1)

    def cuts(self, predicted: np.ndarray) -> tuple[float, ...]:
        """Find the cuts that call as many of some people at each level as the probabilities expect.

        Calling everyone's likeliest level would find too few of a rare one.

        Args:
            predicted: (people,).

        Returns:
            A cut between each two levels.
        """
        shares = np.cumsum(self.probabilities(predicted).mean(axis=0))[:-1]
        return tuple(np.quantile(predicted, shares.clip(0, 1)).tolist())
