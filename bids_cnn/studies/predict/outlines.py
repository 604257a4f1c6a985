"""What the shipped anomaly network outlines in each person's maps, as features.

A ridge on voxels needs an effect to lie in the same place in everyone. These features say how strongly anything is
outlined, wherever it lies, and in which eighth of the brain.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from scipy import special

from bids_cnn.bids.files import Arrays, read_arrays
from bids_cnn.cohort.splits import deal
from bids_cnn.engine.stacks import Stack
from bids_cnn.models import anomaly
from bids_cnn.models.interface import nested, part
from bids_cnn.networks.inference import TrainedLayers, shipped_layers
from bids_cnn.studies.predict.features import FeatureRidge, fit_features
from bids_cnn.studies.predict.inputs import LEAST_SEEN
from bids_cnn.studies.predict.promise import is_explained, shows_promise
from bids_cnn.studies.predict.references import Comparisons, Reference
from bids_cnn.studies.predict.target import Labelled, Target

_INNER_FOLDS = 6
_LEAST_CONTROLS = 10
"""Families. With fewer, everyone is in the reference."""
_POSITION_SHARE = 0.3


@cache
def _eighths() -> list[np.ndarray]:
    """The places among the brain's voxels of those in each eighth of it."""
    points = anomaly.GRID.points()[:, anomaly.brain()]
    sides = points > np.median(points, axis=1, keepdims=True)
    numbers = np.array([4, 2, 1]) @ sides
    return [np.flatnonzero(numbers == number) for number in range(8)]


def _logits(observed: np.ndarray, reference: Reference, layers: TrainedLayers) -> np.ndarray:
    """(2, voxels): of an increase and of a decrease."""
    return anomaly.anomaly_logits(observed, reference.expected, reference.spread, layers)[:, anomaly.brain()]


def _pooled(logits: np.ndarray, reference: Reference) -> Arrays:
    """One map's features: its ``strength`` anywhere, and its ``position``. Those of a part not seen are NaN."""
    peaks = logits.max(axis=1)
    sizes = np.log1p(special.expit(logits).sum(axis=1))
    strength = np.array([*peaks, peaks.max(), *sizes, sizes.max()])
    seen = logits[0] > anomaly.NOT_SEEN
    if not seen.any():
        strength[:] = np.nan

    position = np.full((8, 2), np.nan)
    for number, voxels in enumerate(_eighths()):
        if seen[voxels].sum() > LEAST_SEEN * np.isfinite(reference.spread[voxels]).sum():
            position[number] = logits[:, voxels].max(axis=1)
    return {"strength": strength, "position": position.ravel()}


def _stacked(kind: str, pooled: list[Arrays]) -> Arrays:
    return {f"{name}-{kind}": np.array([person[name] for person in pooled]) for name in pooled[0]}


@dataclass(frozen=True)
class Outlines:
    """The network, a reference for each kind of map that it looks at, and a ridge on what it outlines."""

    weights: Arrays
    """The network's. A saved model keeps its own, so that it outlives those that are shipped."""
    references: Mapping[str, Reference]
    ridge: FeatureRidge
    healthy: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    """(people,): which of the training people are in the references."""
    association: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    """(outputs, voxels): the covariance in the training people of each output with the probability of a change."""

    @property
    def state(self) -> Arrays:
        """All that is needed to predict."""
        state = nested("network", self.weights) | nested("ridge", self.ridge.state)
        for kind, reference in self.references.items():
            state[f"expected.{kind}"] = reference.expected
            state[f"spread.{kind}"] = reference.spread
        return state

    @classmethod
    def restore(cls, state: Arrays) -> "Outlines":
        """The inverse of ``state``."""
        spreads = part("spread", state)
        references = {kind: Reference(expected, spreads[kind]) for kind, expected in part("expected", state).items()}
        return cls(part("network", state), references, FeatureRidge(part("ridge", state)))

    def scores(self, maps: Mapping[str, Stack]) -> np.ndarray:
        """(people, outputs), from people's relative ``maps`` by kind."""
        layers = TrainedLayers(self.weights)
        features: Arrays = {}
        for kind, reference in self.references.items():
            rows = range(len(maps[kind]))
            features |= _stacked(
                kind, [_pooled(_logits(maps[kind][row], reference, layers), reference) for row in rows]
            )
        return self.ridge.scores(features)


def strongest_outlines(maps: Stack, families: np.ndarray, seed: int) -> np.ndarray:
    """Compare each person with the other families, knowing nothing of the target.

    Args:
        maps: People's view ``relative`` of one kind of map.
        families: (people,), a number that relatives share.
        seed: For the split.

    Returns:
        An array (people, 3): the network's highest logit of an increase, of a decrease, and of either.
    """
    everyone = np.arange(len(maps))
    parts = deal(everyone, families, _INNER_FOLDS, np.random.default_rng(seed))
    layers = shipped_layers(anomaly.WEIGHTS)
    peaks = np.zeros((len(maps), 3))
    for row, observed, reference in Comparisons.of(maps, parts, np.ones(len(maps), bool)).each():
        peaks[row] = _pooled(_logits(observed, reference, layers), reference)["strength"][:3]
    return peaks


def _healthy(people: Labelled, target: Target) -> np.ndarray:
    """(people,): the controls if there are enough, and otherwise everyone."""
    controls = people.values == 0
    if target.has_controls and len(set(people.families[controls])) >= _LEAST_CONTROLS:
        return controls
    return np.ones(len(people), bool)


def _promising(
    maps: Mapping[str, Stack], scores: np.ndarray, people: Labelled, target: Target, seed: int
) -> dict[str, Comparisons]:
    """Those kinds of map that are worth the network's time."""
    if is_explained(scores, people, target):
        return {}
    healthy = _healthy(people, target)
    parts = deal(np.arange(len(people)), people.families, _INNER_FOLDS, np.random.default_rng(seed), healthy)
    promising = {}
    for kind in sorted(maps):
        comparisons = Comparisons.of(maps[kind], parts, healthy)
        if shows_promise(comparisons, scores, people, target):
            promising[kind] = comparisons
    return promising


def fit_outlines(
    maps: Mapping[str, Stack], scores: np.ndarray, people: Labelled, target: Target, seed: int
) -> Outlines | None:
    """Learn a target from what the network outlines, if there is a sign that this would add to a ridge on voxels.

    Args:
        maps: By kind, the training people's view ``relative``.
        scores: (people, outputs), that ridge's left-out scores.
        people: Their targets, families and sites.
        target: What is learnt.
        seed: For the inner split.

    Returns:
        What was learnt; or None, without having run the network.
    """
    promising = _promising(maps, scores, people, target, seed)
    if not promising:
        return None
    weights = read_arrays(anomaly.WEIGHTS)
    layers = TrainedLayers(weights)
    columns = target.columns(people.values)
    deviations = (columns - columns.mean(axis=0)) / len(people)
    association = np.zeros((columns.shape[1], anomaly.brain().sum()))
    features: Arrays = {}
    for kind, comparisons in promising.items():
        pooled = {}
        for row, observed, reference in comparisons.each():
            logits = _logits(observed, reference, layers)
            pooled[row] = _pooled(logits, reference)
            association += np.outer(deviations[row], special.expit(logits.max(axis=0)))
        features |= _stacked(kind, [pooled[row] for row in range(len(people))])

    shares = {f"position-{kind}": _POSITION_SHARE for kind in promising}
    references = {kind: comparisons.whole for kind, comparisons in promising.items()}
    ridge = fit_features(features, people, target, shares)
    return Outlines(weights, references, ridge, _healthy(people, target), association)
