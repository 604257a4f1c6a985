"""Sites of scans that were processed under different keys."""

import shutil

import pytest
from helpers import write

from bids_cnn.bids.deidentify import KEY_VARIABLE, pseudonymize, pseudonymize_fields
from bids_cnn.bids.maps import Map
from bids_cnn.bids.names import ScanName
from bids_cnn.bids.producers import Provenance
from bids_cnn.bids.records import Record
from bids_cnn.cohort.rekeying import unify_pseudonyms

INSTITUTIONS = ["Lyon", "Lyon", "Paris"]


@pytest.fixture
def maps(tmp_path, monkeypatch):
    """Three scans, each processed under its own key."""
    maps = []
    for index, institution in enumerate(INSTITUTIONS):
        name = ScanName(f"sub-{index}", "anat")
        write(tmp_path / name.file("T1w"), "image")
        write(tmp_path / name.file("T1w", ".json"), {"InstitutionName": institution})
        with monkeypatch.context() as container:
            container.setenv(KEY_VARIABLE, f"the key of container {index}")
            acquisition = pseudonymize_fields({"InstitutionName": institution, "Manufacturer": "GE"})
        record = Record(name, acquisition=acquisition, sources={name.file("T1w").as_posix(): {}})
        maps.append(Map(name, "gm", Provenance("bids-cnn"), tmp_path, None, record))
    return maps


def test_unify_pseudonyms_rederives_them_from_raw_sidecars(maps, tmp_path):
    unified = [one.acquisition["InstitutionName"] for one in unify_pseudonyms(maps, tmp_path)]
    assert unified == [pseudonymize("InstitutionName", institution) for institution in INSTITUTIONS]


def test_unify_pseudonyms_drops_incomparable_ones_without_raw_sidecars(maps, tmp_path):
    shutil.rmtree(tmp_path / "sub-0")
    assert [one.acquisition for one in unify_pseudonyms(maps, tmp_path)] == [{"Manufacturer": "GE"}] * 3
    assert unify_pseudonyms(maps[:1], tmp_path) == maps[:1]
