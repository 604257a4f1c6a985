"""The schema of ``study.json`` in each result directory. ``result_migrations`` converts earlier formats to it.

The file also has ``format``. A key that is ``NotRequired`` is added after the others, when its value is known.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

from bids_cnn.formats.models import StoredTarget
from bids_cnn.formats.scales import StoredScale

RESULT_FORMAT = 3
"""The version of a result directory: its file names, keys and columns."""


class StoredCohort(TypedDict):
    people: int
    producer: str
    preprocessed: bool
    distortion_corrected: bool
    simulated: bool
    described: list[dict[Any, Any]]
    """The rows of ``groups_described.tsv``."""
    family: str | None
    cautions: list[str]
    notes: list[str]
    left_out: dict[str, str]
    kept_in: dict[str, str]
    groups: dict[str, dict[str, list[str]]]


class StoredApmapsResults(TypedDict):
    cohort: StoredCohort
    preset: str
    map: str
    trained_once: bool
    patchy_range: Sequence[float]
    local_contrast: bool
    asked: bool
    corrected_tests: bool
    folds: int
    folds_fitted: int
    epochs: int | None
    precision: dict[str, str]
    regions: dict[str, dict[str, Any]]
    """Each has ``voxels`` and ``percentile``."""
    unsaved: NotRequired[list[str]]


class StoredCondition(TypedDict):
    """The first columns of the APMap study's ``scores.tsv`` and ``fits.tsv``."""

    experiment: str
    model: str
    trained_on: str
    tested_on: str
    intensity: float
    second_intensity: float | None
    levels: str | None
    train_people: int | None


class StoredCriteriaResults(TypedDict):
    cohort: StoredCohort
    preset: str
    cross_validated: bool
    folds_fitted: int
    epochs: int | None
    precision: dict[str, str]
    scale: StoredScale
    with_shape: bool
    segmented: bool
    raters: list[str]
    chosen: int
    cuts: NotRequired[list[float]]
    judged: NotRequired[int]
    representative: NotRequired[bool]
    unsaved: NotRequired[list[str]]
    cases: NotRequired[list[str]]
    saliency: NotRequired[dict[str, list[str]]]


class StoredRatingResults(TypedDict):
    cohort: StoredCohort
    cases: NotRequired[list[str]]
    pictures: NotRequired[int]
    queue: NotRequired[int]
    name: NotRequired[str]


class StoredPredictResults(TypedDict):
    cohort: StoredCohort
    target: StoredTarget
    maps: list[str]
    outputs: list[str]
    labelled: int
    covariates: list[str]
    with_covariates: int
    folds: int
    repeats: int
    sites: int
    sites_removed: int
    permutation_p: float
    permutation_p_given_covariates: float | None
    outline_p: float | None
    verdict: str
    lacking: str
    epochs: int | None
    precision: dict[str, str]
    views: list[str]
    with_volumes: bool
    saliency: NotRequired[dict[str, list[str]]]
    contrasts: NotRequired[list[dict[str, Any]]]
    """Each has ``name``, ``map`` and ``ml``."""
    unsaved: NotRequired[list[str]]


class StoredScreenResults(TypedDict):
    maps: list[str]
    claims: dict[str, Sequence[float]]
    controls: int
    families: list[int]
    covariates: list[str]
    cohort: NotRequired[StoredCohort]
    sites: NotRequired[list[str]]
    networks: NotRequired[int]
    """Only if the model has networks that were trained on its controls."""


class StoredAppliedResults(TypedDict):
    """The directory ``applied``. A screen adds a ``StoredScreenResults``, and each other study some of these keys."""

    study: str
    cohort: StoredCohort
    map: NotRequired[str]
    models: NotRequired[list[dict[str, Any]]]
    """Each has ``learner``, ``region`` and ``controls``."""
    families: NotRequired[dict[str, int]]
    scale: NotRequired[StoredScale]
    representative: NotRequired[bool]
    target: NotRequired[StoredTarget]
    maps: NotRequired[list[str]]
    visit_note: NotRequired[str]


@dataclass(frozen=True)
class LegacyMethods:
    """How old results were computed, which their report must say. It is not stored, and all is false for new ones."""

    has_pooled_selection: bool = False
    """APMaps: choices were pooled over the folds, and the bootstrap did not resample folds."""
    has_warped_pictures: bool = False
    """Criteria: the slices of the cases are in MNI space."""
    has_plain_bootstrap: bool = False
    """Criteria: the agreement has no expanded percentile intervals."""
    has_uncorrected_tests: bool = False
    """Predict: the permutation test ignored the covariates, and no verdict is stored."""
