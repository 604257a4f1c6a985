"""Migrations of ``study.json`` and of result tables from formats 1 (version 0.1.0), 2 (0.3.0) and 3 (0.4.0)."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bids_cnn.formats.model_migrations import migrate_target
from bids_cnn.formats.results import RESULT_FORMAT, LegacyMethods

FORMAT_1_FILES = re.compile(
    r"report\.html|study\.json|settings\.toml|models/[^/]+/(model\.json|shared\.npz|fold-\d+\.npz)"
    r"|(saliency|regions|cases)/[^/]+\.(json|nii\.gz)"
    r"|(split|fits|scores|thresholds|sample_sizes|levels|pairs|transfer|saliency|balance|metrics|baseline|differences"
    r"|predictions|ratings|roc)\.tsv"
)
"""The files that we wrote in a result directory of format 1, which has no ``.files.json`` to list them."""

_ADDED_COHORT_KEYS = {"distortion_corrected": False, "described": [], "cautions": []}
_ADDED_KEYS: dict[str, dict[str, Any]] = {
    "apmaps": {
        "trained_once": False,
        "patchy_range": [5, 40],
        "local_contrast": False,
        "corrected_tests": False,
        "unsaved": [],
        "families": {},
    },
    "criteria": {"cross_validated": False, "segmented": False, "judged": None, "representative": True, "unsaved": []},
    "predict": {
        "sites_removed": 0,
        "permutation_p_given_covariates": None,
        "outline_p": None,
        "verdict": None,
        "views": [],
        "with_volumes": False,
        "unsaved": [],
        "visit_note": "",
    },
    "screen": {"families": None, "networks": None},
}
"""For each study, the value of each key of ``study.json`` in a format that lacks it. None means not recorded."""

_SIZE_COLUMNS = dict.fromkeys(["observed", "expected", "unit", "percent", "volume_ml"], np.nan)
_ADDED_COLUMNS: dict[str, dict[str, Any]] = {
    "apmaps/predictions": {"caution": np.nan},
    "apmaps/transfer": {"blind_spot": np.nan},
    "criteria/calls": {"lacking": "ratings"},
    "criteria/prevalence": {"lacking": "ratings", "left_out": "n/a"},
    "screen/findings": _SIZE_COLUMNS,
    "screen/people": {"q_value": np.nan, "not_assessed": np.nan, "estimated": np.nan, **_SIZE_COLUMNS},
    "verdicts": {"not_examined": np.nan},
}
"""For each table, the value of each column in a format that lacks it."""

_NOT_SEGMENTED = "comes from a warped atlas, which ageing and disease mislead; run the participant level again"
_FORMAT_2_ALPHA = 0.05


def is_supported_result(stored: Mapping[str, Any]) -> bool:
    """Return whether the ``stored`` content of a ``study.json`` has a format that ``migrate_metadata`` accepts."""
    return stored.get("format") in range(1, RESULT_FORMAT + 1)


def migrate_metadata(stored: Mapping[str, Any], study: str) -> dict[str, Any]:
    """Convert a ``study.json`` of any format to what a report reads.

    Args:
        stored: The file's content.
        study: The study that wrote it, or whose models were applied.

    Returns:
        The content with the keys that later formats added, and with its ``LegacyMethods`` as ``legacy``.
    """
    migrated = {**_ADDED_KEYS.get(study, {}), **stored, "format": RESULT_FORMAT}
    migrated["cohort"] = _ADDED_COHORT_KEYS | stored["cohort"]
    if study == "predict":
        migrated["target"] = migrate_target(stored["target"])
    version = stored["format"]
    migrated["legacy"] = LegacyMethods(
        has_pooled_selection=study == "apmaps" and version == 1,
        has_warped_pictures=study == "criteria" and version == 1,
        has_plain_bootstrap=study == "criteria" and version <= 2,
        has_uncorrected_tests=study == "predict" and version == 2 and "permutation_p" in stored,
    )
    return migrated


def derive_predict_verdict(permutation_p: float, gain: Mapping[str, Any] | None) -> str:
    """Return the verdict that the report of a predict study with ``has_uncorrected_tests`` gave.

    Args:
        permutation_p: From ``study.json``.
        gain: The row of ``differences.tsv`` that compares the first learner with the covariates, if there is one.
    """
    if permutation_p > _FORMAT_2_ALPHA:
        return "chance"
    if gain is None:
        return "finding"
    beats_covariates = gain["ci_high"] < 0 if gain["metric"] == "mae" else gain["ci_low"] > 0
    return "finding" if beats_covariates else "confounded"


def migrate_table(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return ``table`` with the columns that later formats added.

    Args:
        table: A result table of any format.
        name: ``STUDY/TABLE``, or ``TABLE`` for one directly in ``group``, without the extension.
    """
    added = {column: value for column, value in _ADDED_COLUMNS.get(name, {}).items() if column not in table}
    if name == "screen/people" and "site_pseudonym" not in table:
        added["site_pseudonym"] = table["site"]
    if name == "criteria/prevalence":  # Format 2 corrected every group by the error on all rated participants.
        added["is_corrected_by_group"] = "left_out" in table
    return table.assign(**added)


def migrate_regions_table(table: pd.DataFrame) -> pd.DataFrame:
    """Return a scan's table of regions, with a caution if it has the warped atlas's volumes, as up to format 2."""
    if "volume_ml" in table and "head_size_estimated" not in table:
        return table.assign(head_size_estimated=True, caution=_NOT_SEGMENTED)
    return table
