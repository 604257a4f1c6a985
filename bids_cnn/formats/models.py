"""The schema of saved models. ``model_migrations`` converts earlier formats to it.

``model.json``    a ``StoredModel``, after the ``version`` that wrote it and before the ``checksum`` of both
``fold-N.npz``    ``memberN.*``, the state of each of the fold's learners, and ``fingerprints``
``shared.npz``    the study's arrays, which its details list, and a ``StoredTransform`` as ``bridge-MAP_TYPE.*``
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from bids_cnn.formats.parameters import StoredCoding, StoredOrdinal
from bids_cnn.formats.scales import StoredScale

MODEL_FORMAT = 3


class StoredProvenance(TypedDict):
    producer: str
    space: str
    modulated: bool
    smoothing: str
    variant: str
    version: int


class StoredModel(TypedDict):
    format: int
    study: str
    learner: str
    kinds: list[str]
    """The keys of ``maps`` in the order of the channels, since a JSON object has no order."""
    maps: dict[str, StoredProvenance]
    folds: int
    details: dict[str, Any]
    """The study's schema, such as ``StoredScreenDetails``."""
    precision: str
    files: dict[str, str]
    """The checksum of each npz file."""


class StoredTransform(TypedDict):
    """The transform from another MNI space to the template's."""

    matrix: np.ndarray
    warp: np.ndarray
    affine: np.ndarray


class StoredPopulation(TypedDict):
    """The acquisition settings and ages of a model's training participants."""

    settings: dict[str, list[str]]
    ages: list[int] | None
    ages_capped: bool
    fwhm_mm: dict[str, float]


class StoredApmapsDetails(TypedDict):
    """``shared.npz`` has ``region``, the indices of the region's voxels."""

    region: str
    change: list[float]
    for_patients: bool
    controls: int
    control_mean: float
    control_sd: float
    output: int
    reference: StoredPopulation


class StoredCriteriaDetails(TypedDict):
    scale: StoredScale
    view: str
    with_shape: bool
    cuts: list[float]
    ordinal: StoredOrdinal | None
    usual: list[list[float]] | None


class StoredTarget(TypedDict):
    name: str
    classes: list[str]
    has_controls: bool
    meanings: list[str]
    unit: str


class StoredPredictDetails(TypedDict):
    """``shared.npz`` has ``calibration.*``, and either an ensemble's state or a network's ``usual``."""

    target: StoredTarget
    sites: list[str]
    structures: list[str]
    reference: StoredPopulation


class StoredHypothesisRegion(TypedDict):
    name: str
    change: Sequence[float]


class StoredScreenDetails(TypedDict):
    """``shared.npz`` has these arrays.

    ``calibration.*``                                                    a ``StoredCalibration``
    ``controls``                                                         the controls' scores
    ``MAP_TYPE.voxels.*``, ``MAP_TYPE.measures.*``, ``MAP_TYPE.level.*``    each a ``StoredNormative``
    ``claim.N``                                                          the mask of each of ``claims``
    """

    codings: dict[str, StoredCoding]
    claims: list[StoredHypothesisRegion]
    measures: list[str]
    """The name of each column of ``MAP_TYPE.measures.*``."""
    quantile: float
    population: StoredPopulation
    sources: dict[str, str]


@dataclass(frozen=True)
class LegacyBehavior:
    """How an old model must be applied to predict as it did. It is not stored, and all is false for a new model."""

    ignores_variant: bool = False
    """The provenance has no ``variant``, so only a distortion correction counts as a different one."""
    has_control_scores: bool = False
    """APMaps: ``shared.npz`` has ``control_scores`` and ``control_fingerprints``, which give a threshold."""
    has_unclipped_sums: bool = False
    """Criteria: the ``cuts`` apply to sums of predictions that are not clipped to the scale."""
    fills_missing_voxels: bool = False
    """Predict: it was trained on maps without NaN."""
    uses_smooth_view: bool = False
    """Predict: its ``linear`` or ``compact`` learner is a ``Predictor`` on the ``smooth`` view."""
    has_cohort_networks: bool = False
    """Screen: each fold is a Keras network that was trained on the controls, and not the shipped network."""
    ignores_max_control_age: bool = False
    """Screen: a participant in late life who is older than every control still gets a verdict."""
