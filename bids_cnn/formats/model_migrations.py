"""Migrations of saved models from formats 1 (version 0.1.0), 2 (0.3.0) and 3 (0.4.0).

The names and constants of old formats are repeated here, so that changing the current ones cannot affect them.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bids_cnn.formats.models import MODEL_FORMAT, LegacyBehavior

type Json = Mapping[str, Any]
type Arrays = dict[str, np.ndarray]

_FORMAT_2_STRUCTURES = """
    caudal-anterior-cingulate caudal-middle-frontal cuneus entorhinal fusiform inferior-parietal inferior-temporal
    isthmus-cingulate lateral-occipital lateral-orbitofrontal lingual medial-orbitofrontal middle-temporal
    parahippocampal paracentral pars-opercularis pars-orbitalis pars-triangularis pericalcarine postcentral
    posterior-cingulate precentral precuneus rostral-anterior-cingulate rostral-middle-frontal superior-frontal
    superior-parietal superior-temporal supramarginal transverse-temporal insula brainstem fourth-ventricle
    lateral-ventricle inferior-lateral-ventricle cerebellum-gray-matter cerebellum-white-matter thalamus caudate putamen
    pallidum hippocampus amygdala ventral-diencephalon vermal-lobules-i-v vermal-lobules-vi-vii vermal-lobules-viii-x
    cerebellum pons midbrain medulla middle-cerebellar-peduncle anterior-putamen posterior-putamen frontal-white-matter
    parietal-white-matter temporal-white-matter occipital-white-matter
"""
"""A screen of format 2 stored its measures in this order, without their names."""
_POPULATION_KEYS = {"apmaps": "reference", "predict": "reference", "screen": "population"}
"""The key of the ``StoredPopulation`` in each study's details."""


def get_legacy_behavior(stored: Json) -> LegacyBehavior:
    """Return the behaviour that a model needs, from its ``model.json`` before migration."""
    version, study = stored["format"], stored["study"]
    is_format_2_predict = study == "predict" and version == 2
    is_format_2_screen = study == "screen" and version == 2
    return LegacyBehavior(
        ignores_variant=version == 1,
        has_control_scores=study == "apmaps" and version <= 2,
        has_unclipped_sums=study == "criteria" and version == 1,
        fills_missing_voxels=is_format_2_predict,
        uses_smooth_view=is_format_2_predict and stored["learner"] in ("compact", "linear"),
        has_cohort_networks=is_format_2_screen,
        ignores_max_control_age=is_format_2_screen,
    )


def migrate_model(stored: Json, read_shared: Callable[[], Arrays]) -> dict[str, Any]:
    """Convert a ``model.json`` of any format to a ``StoredModel``, which the caller validates.

    Args:
        stored: The file's content.
        read_shared: Returns the content of ``shared.npz``. It is called only if a value must be derived from it.

    Raises:
        KeyError: If ``stored`` lacks a key of its own format.
    """
    version, study, details = stored["format"], stored["study"], stored["details"]
    maps = {stored["map"]: stored["making"]} if version == 1 else stored["maps"]
    if study == "apmaps" and version <= 2:
        details = _migrate_apmaps_details(details, read_shared()["control_scores"])
    elif study == "criteria" and version <= 2:
        view = "focus" if stored["learner"] == "compact" else "box"
        details = {"view": view, "ordinal": None, "usual": None, **details}
    elif study == "predict" and version == 2:
        details = {"sites": [], "structures": [], **details, "target": migrate_target(details["target"])}
    elif study == "screen" and version == 2:
        details = _migrate_screen_details(details)
    key = _POPULATION_KEYS.get(study)
    if key and key in details:
        details = {**details, key: {"ages_capped": False, "fwhm_mm": {}, **details[key]}}
    return {
        **stored,
        "format": MODEL_FORMAT,
        "kinds": list(maps) if version <= 2 else stored["kinds"],
        "maps": {map_type: {"variant": "", "version": 0, **provenance} for map_type, provenance in maps.items()},
        "details": details,
    }


def migrate_shared_arrays(stored: Json, arrays: Arrays) -> Arrays:
    """Convert the ``arrays`` of a ``shared.npz`` to the current format, given its ``model.json`` before migration."""
    if stored["format"] >= 3:
        return arrays
    map_types = [stored["map"]] if stored["format"] == 1 else list(stored["maps"])
    prefixes = {f"bridge{index or ''}": f"bridge-{map_type}" for index, map_type in enumerate(map_types)}
    migrated = {}
    for name, array in arrays.items():
        prefix, separator, key = name.partition(".")
        migrated[prefixes.get(prefix, prefix) + separator + key] = array
    if stored["study"] == "screen":
        for map_type in map_types:
            migrated |= _migrate_screen_arrays(stored["details"], map_type, arrays)
    return migrated


def migrate_target(stored: Json) -> dict[str, Any]:
    """Convert the target of a predict model or result of any format to a ``StoredTarget``."""
    return {"meanings": [], "unit": "", **stored}


def _migrate_apmaps_details(details: Json, control_scores: np.ndarray) -> Json:
    return {
        "output": 0,
        "reference": {"settings": {}, "ages": None},
        **details,
        "controls": len(control_scores),
        "control_mean": float(control_scores.mean()),
        "control_sd": float(control_scores.std()),
    }


def _list_format_2_measures(details: Json, hippocampus: str = "hippocampus") -> list[str]:
    """Name the columns of a screen's ``MAP_TYPE.measures.*``, except the last, which is the overall level."""
    structures = [hippocampus if name == "hippocampus" else name for name in _FORMAT_2_STRUCTURES.split()]
    names = [f"{side}-{structure}" for structure in structures for side in ("left", "right", "asymmetry")]
    return names + [f"claim-{name}" for name in details["claims"]]


def _list_migrated_measures(details: Json) -> list[str]:
    """Name the columns after migration, when all map types have the same ones."""
    segmented = _list_format_2_measures(details, "segmented-hippocampus")
    return list(dict.fromkeys([*_list_format_2_measures(details), *segmented]))


def _migrate_screen_details(details: Json) -> Json:
    codings = {}
    sources = dict.fromkeys(details["columns"], "a table")
    for map_type, coding in details["codings"].items():
        numbers = {name: summary[:2] for name, summary in coding["numbers"].items()}
        codings[map_type] = {"numbers": numbers, "levels": coding["levels"], "age_degree": 1 + coding["curved"]}
        if "head_size" in numbers:
            sources["head_size"] = "the scans"
    return {
        "codings": codings,
        "claims": [{"name": name, "change": change} for name, change in details["claims"].items()],
        "measures": _list_migrated_measures(details),
        "quantile": 0.5,
        "population": details["reference"],
        "sources": sources,
    }


def _migrate_screen_arrays(details: Json, map_type: str, arrays: Arrays) -> Arrays:
    """Return the three normative models of ``map_type``, from the ``arrays`` of a screen of format 2."""
    # In volume maps with a head size, the segmented hippocampus replaced the atlas region.
    is_segmented = map_type == "volume" and "head_size" in details["codings"][map_type]["numbers"]
    names = _list_format_2_measures(details, "segmented-hippocampus" if is_segmented else "hippocampus")
    indices = np.array([names.index(name) if name in names else -1 for name in _list_migrated_measures(details)])
    missing = np.where(indices < 0, np.float32(np.nan), np.float32(0))

    migrated = {f"{map_type}.level.uncertainty": arrays[f"{map_type}.measures.uncertainty"]}
    for key in ("weights", "spread", "spread_slope"):
        array = arrays[f"{map_type}.measures.{key}"]
        migrated[f"{map_type}.level.{key}"] = array[..., -1:]
        migrated[f"{map_type}.measures.{key}"] = array[..., indices] + missing
    # Format 2 modelled the variance by age alone, and did not track the measures that a covariate's level lacks.
    for prefix in (f"{map_type}.voxels", f"{map_type}.measures", f"{map_type}.level"):
        shape = (arrays | migrated)[f"{prefix}.weights"].shape
        migrated[f"{prefix}.widening"] = np.zeros(shape[0], np.float32)
        migrated[f"{prefix}.lacking"] = np.zeros(shape, bool)
    return migrated
