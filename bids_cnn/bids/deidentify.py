"""De-identification of everything that is written: keyed pseudonyms for sites and scanners, and capped ages.

A plain hash of a serial number or a hospital's name is reversed by trying candidates. A pseudonym is therefore an HMAC
under a secret key that is never stored in OUTPUT_DIR or in a model. Runs with the same key give the same pseudonyms, so
a saved model recognises its own sites for whoever has that key.
"""

import hmac
import os
import re
import secrets
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from bids_cnn.errors import UsageError

KEY_VARIABLE = "BIDS_CNN_KEY"
MIN_KEY_LENGTH = 16
MAX_AGE_YEARS = 89
"""BIDS and HIPAA report all higher ages as one category."""
PSEUDONYM_PREFIXES = {"InstitutionName": "site", "DeviceSerialNumber": "scanner", "StationName": "station"}
"""The sidecar fields that are written only as pseudonyms."""

_PSEUDONYM = re.compile(r"\b(?:site|scanner|station)-(?P<key_id>[0-9a-f]{4})-[0-9a-f]{6}\b")


def _create_key_file(path: Path) -> None:
    """Write a random key to ``path``, unless a concurrent process has done so first."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        temporary_path.touch(mode=0o600)
        temporary_path.write_text(secrets.token_hex(32) + "\n")
        path.hardlink_to(temporary_path)
    except FileExistsError:
        pass
    finally:
        temporary_path.unlink(missing_ok=True)


@cache
def _read_key_file(path: Path) -> str:
    if not path.exists():
        _create_key_file(path)
    return path.read_text().strip()


def load_key() -> bytes:
    """Return the secret key: ``BIDS_CNN_KEY``, or else ``~/.config/bids-cnn/key``, which is created on first use.

    Where that file cannot be created, as in a read-only container, the key lasts for this process and its workers.
    """
    key = os.environ.get(KEY_VARIABLE)
    source = KEY_VARIABLE
    if not key:
        try:
            path = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "bids-cnn" / "key"
            key, source = _read_key_file(path), str(path)
        except (OSError, RuntimeError):  # Path.home raises RuntimeError for a user id without a passwd entry.
            key = os.environ[KEY_VARIABLE] = secrets.token_hex(32)
    if len(key) < MIN_KEY_LENGTH:
        raise UsageError(f"The key in {source} must have at least {MIN_KEY_LENGTH} characters, and has {len(key)}")
    return os.fsencode(key)


def _sign(message: str) -> str:
    return hmac.new(load_key(), message.encode(), "sha256").hexdigest()


def get_key_id() -> str:
    """Return the four digits that identify the present key in a pseudonym."""
    return _sign("key id")[:4]


def pseudonymize(field: str, value: object) -> str:
    """Return the pseudonym of a site or scanner, such as ``site-1a2b-3c4d5e``. Its first four digits identify the key.

    Args:
        field: A key of ``PSEUDONYM_PREFIXES``.
        value: The sidecar's value. Case, spaces and punctuation are ignored.

    Returns:
        The pseudonym; ``value`` itself if it already is one; an empty string if it has no letter or digit.
    """
    text = "" if value is None else str(value)
    if _PSEUDONYM.fullmatch(text):
        return text
    normalized = re.sub(r"[\W_]", "", text.casefold())
    if not normalized:
        return ""
    prefix = PSEUDONYM_PREFIXES[field]
    return f"{prefix}-{get_key_id()}-{_sign(f'{prefix}:{normalized}')[:6]}"


def pseudonymize_fields(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``metadata`` with pseudonyms for the fields in ``PSEUDONYM_PREFIXES``. Other fields are unchanged."""
    return {key: pseudonymize(key, value) if key in PSEUDONYM_PREFIXES else value for key, value in metadata.items()}


def list_key_ids(text: str) -> set[str]:
    """Return the key id of each pseudonym in ``text``."""
    return {match["key_id"] for match in _PSEUDONYM.finditer(text)}


def has_foreign_pseudonym(text: str) -> bool:
    """Return whether ``text`` contains a pseudonym made with another key, which cannot be compared with ours."""
    return any(key_id != get_key_id() for key_id in list_key_ids(text))


def list_site_aliases(name: str) -> list[str]:
    """List the names that a saved model's site can have in a new cohort.

    Models of 0.4.0 and earlier store ``INSTITUTION / MANUFACTURER MODEL 3 T SERIAL``, or a part of it, in plain text.
    They do not record which words came from which field, so every reading is listed.

    Args:
        name: A site name from a saved model.

    Returns:
        ``name``, and its variants with a pseudonym for the institution, for the trailing device name, or for both.
    """
    institution, separator, scanner = name.rpartition(" / ")
    words = scanner.split()
    scanners = [scanner]
    for index in range(len(words)):
        for field in ("DeviceSerialNumber", "StationName"):
            scanners.append(" ".join([*words[:index], pseudonymize(field, " ".join(words[index:]))]))
    institutions = [institution, pseudonymize("InstitutionName", institution)]
    aliases = [first + separator + second for first in institutions for second in scanners]
    return [alias for alias in dict.fromkeys([*aliases, pseudonymize("InstitutionName", name)]) if alias]


def cap_age(age_years: float) -> float:
    """Return the age that may be written: at most ``MAX_AGE_YEARS``. NaN stays NaN.

    >>> cap_age(93.5), cap_age(63.5)
    (89.0, 63.5)
    """
    return float(MAX_AGE_YEARS) if age_years > MAX_AGE_YEARS else age_years


def format_age(age_years: float) -> str:
    """Format an age for a page or a message.

    >>> format_age(63.0), format_age(89), format_age(93)
    ('63 years', '89 or older', '89 or older')
    """
    if age_years >= MAX_AGE_YEARS:
        return f"{MAX_AGE_YEARS} or older"
    return f"{age_years:g} years"
