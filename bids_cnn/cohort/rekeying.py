"""Making a cohort's site and scanner pseudonyms comparable, if its scans were processed under several keys.

Each container without ``BIDS_CNN_KEY`` has a key of its own. One scanner would then count as many.
"""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

from bids_cnn.bids.deidentify import KEY_VARIABLE, PSEUDONYM_PREFIXES, get_key_id, list_key_ids, pseudonymize_fields
from bids_cnn.bids.layout import Inheritance, suffix_of
from bids_cnn.bids.maps import Map
from bids_cnn.errors import DataError

log = logging.getLogger(__name__)


def _collect_key_ids(maps: Sequence[Map]) -> set[str]:
    values = {str(one.record.acquisition.get(field)) for one in maps if one.record for field in PSEUDONYM_PREFIXES}
    return list_key_ids(" ".join(values))


def _replace_pseudonyms(one: Map, pseudonyms: dict[str, str]) -> Map:
    if one.record is None:
        return one
    other_fields = {field: value for field, value in one.record.acquisition.items() if field not in PSEUDONYM_PREFIXES}
    return dataclasses.replace(one, record=dataclasses.replace(one.record, acquisition=other_fields | pseudonyms))


def _rekey_map(one: Map, bids_dir: Path, inheritance: Inheritance) -> Map:
    """Return the map with pseudonyms under the present key, if the dataset still has its raw scan's sidecar."""
    if one.record is None or _collect_key_ids([one]) <= {get_key_id()}:
        return one
    image = next((bids_dir / file for file in one.record.sources if ".nii" in file), None)
    if image is None or not image.exists(follow_symlinks=False):
        return one
    try:
        metadata = inheritance.metadata(image, suffix_of(image))
    except DataError:
        return one
    fields = {field: metadata[field] for field in PSEUDONYM_PREFIXES if field in metadata}
    return _replace_pseudonyms(one, pseudonymize_fields(fields)) if fields else one


def unify_pseudonyms(maps: Sequence[Map], bids_dir: Path) -> list[Map]:
    """Return ``maps`` with all pseudonyms under one key, or with none where the raw sidecars cannot give that.

    Args:
        maps: Their records on disk are not changed.
        bids_dir: The dataset of their raw scans.
    """
    if all(key_id == get_key_id() for key_id in _collect_key_ids(maps)):
        return list(maps)
    inheritance = Inheritance(bids_dir)
    for candidate in ([_rekey_map(one, bids_dir, inheritance) for one in maps], list(maps)):
        if len(_collect_key_ids(candidate)) == 1:
            return candidate
    log.warning(
        "The scans were processed under different keys (%s), and their raw sidecars are not in %s. So their sites "
        "are told apart only by the tables and the scanner models.",
        KEY_VARIABLE,
        bids_dir,
    )
    return [_replace_pseudonyms(one, {}) for one in maps]
