"""Keyed pseudonyms for sites and scanners."""

import os
import stat

import pytest

from bids_cnn.bids.deidentify import (
    KEY_VARIABLE,
    has_foreign_pseudonym,
    list_site_aliases,
    load_key,
    pseudonymize,
    pseudonymize_fields,
)
from bids_cnn.errors import UsageError


def test_pseudonymize_ignores_spelling_and_separates_values():
    assert pseudonymize("InstitutionName", "St Mary's") == pseudonymize("InstitutionName", "ST_MARYS")
    assert len({pseudonymize("DeviceSerialNumber", number) for number in range(35000, 35200)}) == 200
    assert pseudonymize("StationName", " ") == pseudonymize("StationName", None) == ""


def test_pseudonymize_fields_is_idempotent_and_keeps_other_fields():
    once = pseudonymize_fields({"InstitutionName": "St Mary's", "DeviceSerialNumber": 35177, "Manufacturer": "GE"})
    assert pseudonymize_fields(once) == once
    assert once["Manufacturer"] == "GE"
    assert "Mary" not in str(once)
    assert "35177" not in str(once)


def test_pseudonymize_cannot_be_reversed_by_candidates_without_key(monkeypatch):
    shared = pseudonymize("DeviceSerialNumber", "417")
    assert not has_foreign_pseudonym(f"Lyon / {shared}")
    monkeypatch.setenv(KEY_VARIABLE, "the key of the recipient")
    assert shared[-6:] not in {pseudonymize("DeviceSerialNumber", number)[-6:] for number in range(1000)}
    assert has_foreign_pseudonym(f"Lyon / {shared}")


def test_load_key_creates_private_file_once(monkeypatch, tmp_path):
    monkeypatch.setenv(KEY_VARIABLE, "")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    key = load_key()
    [path] = (tmp_path / "bids-cnn").iterdir()
    assert path.read_bytes().strip() == key == load_key()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_load_key_exports_temporary_key_without_writable_home(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv(KEY_VARIABLE, "")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "file"))
    assert load_key() == os.environ[KEY_VARIABLE].encode() == load_key()


def test_load_key_rejects_short_key(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "secret")
    with pytest.raises(UsageError, match="at least 16 characters"):
        load_key()


def test_list_site_aliases_covers_plain_names_of_earlier_models():
    site = pseudonymize("InstitutionName", "St Mary's")
    station = pseudonymize("StationName", "MR 2")
    assert site in list_site_aliases("St Mary's")
    assert f"{site} / Siemens Prisma 3 T {station}" in list_site_aliases("St Mary's / Siemens Prisma 3 T MR 2")
    assert f"Lyon / 3 T {station}" in list_site_aliases("Lyon / 3 T MR 2")
    assert site not in list_site_aliases("St Mary's / Siemens Prisma 3 T MR 2")
