"""Sites, scanners, what was measured of the scans, and the table of the groups."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from helpers import cohort_of, dataset, edit_participants, finished_maps, md_map, save_md

from bids_cnn.bids.deidentify import pseudonymize
from bids_cnn.bids.maps import Map
from bids_cnn.bids.names import ScanName
from bids_cnn.bids.producers import Provenance
from bids_cnn.bids.records import Record
from bids_cnn.bids.result_tables import write_table
from bids_cnn.cohort.comparability import beyond_ages, describe_reference, differences
from bids_cnn.cohort.groups import describe_groups
from bids_cnn.cohort.sites import match_sites, read_sites
from bids_cnn.settings import Settings
from bids_cnn.spatial.coverage import QC


def sites_of(tmp_path, named=None, **fields):
    sidecars = pd.DataFrame(fields).to_dict("records")
    scans = [Map(ScanName("sub-1", "dwi"), "md", Provenance("x"), tmp_path, tmp_path, None, one) for one in sidecars]
    return read_sites(scans, named and pd.Series(named, name="site", dtype=object))[0]


@pytest.mark.parametrize(
    "field", ["InstitutionName", "Manufacturer", "ManufacturersModelName", "DeviceSerialNumber", "StationName"]
)
def test_any_field_of_the_sidecars_tells_sites_apart(tmp_path, field):
    sites = sites_of(tmp_path, **{field: ["A", "a", "B", "B"]})["site"]
    assert sites.factorize()[0].tolist() == [0, 0, 1, 1]


def test_two_scanners_at_one_named_site_are_two_sites_and_a_later_scan_finds_its_own(tmp_path):
    sites = sites_of(tmp_path, ["Lyon", "Lyon", "Paris"], MagneticFieldStrength=[1.5, 3, 3])["site"]
    lyon, paris, nice = (pseudonymize("InstitutionName", name) for name in ("Lyon", "Paris", "Nice"))
    assert sites.tolist() == [f"{lyon} / 1.5 T", f"{lyon} / 3 T", paris]
    later = sites_of(tmp_path, ["lyon", "Paris", "Nice"], MagneticFieldStrength=[2.89, 3, 3])
    assert match_sites(later, sites).tolist() == [f"{lyon} / 3 T", paris, nice]


def test_match_sites_recognizes_plain_names_in_earlier_models(tmp_path):
    known = ["St Mary / Siemens 3 T 167046", "St Mary / Siemens 3 T 45001", "Lyon / Siemens 3 T 9", "Paris"]
    scanner = {"Manufacturer": "Siemens", "MagneticFieldStrength": 3}
    sites = sites_of(tmp_path, InstitutionName="St Mary", DeviceSerialNumber=["45001", "167046"], **scanner)
    assert match_sites(sites, known).tolist() == [known[1], known[0]]
    sites = sites_of(tmp_path, ["Lyon", "Paris"], DeviceSerialNumber=["9", "8"], **scanner)
    assert match_sites(sites, known).tolist() == known[2:]


@pytest.mark.parametrize("covariates", [(), ("age", "site", "scanner", "hospital")])
def test_describe_discloses_no_site_scanner_or_age_above_89(tmp_path, covariates):
    root = finished_maps(tmp_path / "in", range(4))
    for number in range(4):
        sidecar = {"InstitutionName": f"Mercy{number % 2}", "DeviceSerialNumber": f"Serial{number // 2}"}
        save_md(root, f"sub-{number:03}", md_map(number), sidecar | {"StationName": f"Console{number // 2}"})
    names = {"site": ["Lyon", "Oslo"] * 2, "scanner": ["Magnet A", "Magnet B"] * 2, "hospital": ["Bichat"] * 4}
    edit_participants(root, age=[60, 70, 80, 93.25], diagnosis=["HC"] * 3 + ["AD"], **names)
    cohort = cohort_of(root, covariates=covariates)
    reference = describe_reference(cohort, np.arange(4))
    shared = json.dumps([cohort.describe(Settings(root, tmp_path)), reference])
    assert not re.search(r"Mercy|Serial\d|Console|Lyon|Oslo|Magnet|Bichat|93\.25", shared)
    assert "age 60 to 89 or older" in shared
    assert reference["ages"] == [60, 89]
    assert differences(cohort, reference) == beyond_ages(cohort, reference, np.arange(4), np.arange(0)) == [""] * 4


def test_differences_names_another_pseudonym_key(tmp_path, monkeypatch):
    root = finished_maps(tmp_path / "in", range(2))
    edit_participants(root, site=["Lyon", "B"])
    reference = describe_reference(cohort_of(root), np.arange(2))
    monkeypatch.setenv("BIDS_CNN_KEY", "the key of another machine")
    by_name, by_code = differences(cohort_of(root), reference)
    assert "another BIDS_CNN_KEY" in by_name
    assert by_code == ""


def test_spellings_gaps_and_anonymised_fields_make_no_sites(tmp_path):
    sites = sites_of(
        tmp_path,
        InstitutionName=["St Mary's", "St_Marys"] * 4,
        Manufacturer=["Philips", "Philips Medical Systems"] * 4,
        ManufacturersModelName=["Achieva", ""] * 4,
        MagneticFieldStrength=[3, 2.89] * 4,
        DeviceSerialNumber=list("abcdefgh"),
    )
    assert sites["site"].nunique() == 1


def test_motion_and_head_size_come_from_the_scans_and_are_allowed_for_on_request(tmp_path):
    root = dataset(tmp_path / "in", "bids-cnn")
    for number in range(2):
        name = ScanName(f"sub-{number}", "dwi")
        stats = write_table(root / name.stats("regions"), [{"region": "putamen", "head_size_ml": 1400 + number}])
        files = [path.relative_to(root).as_posix() for path in (stats, save_md(root, name.stem, md_map(number)))]
        Record(name, QC({"mean_motion_mm": 0.5 * number}), files=tuple(files)).write(root)
    cohort = cohort_of(root)
    assert cohort.covariates.to_dict("list") == {"motion": [0, 0.5], "head_size": [1400, 1401]}
    assert (cohort.confounds, cohort.confounds_with("motion")) == ([], ["motion"])
    assert cohort_of(root, covariates=("head_size",)).confounds_with("motion") == ["head_size"]
    assert cohort_of(root, covariates=("head_size_ml", "mean_motion_mm")).confounds == ["head_size", "motion"]
    assert cohort_of(root, covariates=("none",)).confounds_with("motion") == []


def test_a_table_gives_motion_and_head_size_where_the_scans_do_not(tmp_path):
    root = finished_maps(tmp_path / "in", range(2))
    edit_participants(root, mean_fd=[0.1, 0.2], eTIV=[1_400_000, 1_500_000])
    cohort = cohort_of(root)
    assert cohort.covariates[["motion", "head_size"]].to_numpy().tolist() == [[0.1, 1400], [0.2, 1500]]
    assert cohort.confounds == ["age", "sex"]


def test_the_groups_are_described_with_standardised_differences():
    people = pd.DataFrame({"age": [1, 3, 5, 2, 4, 6, np.nan], "sex": [*"FFMFMMM"], "site": [*"aaabbbb"]})
    table = describe_groups(people, pd.Series(["HC"] * 3 + ["AD"] * 4), "HC")
    patients = table[table["group"] == "AD"].fillna({"level": ""}).set_index(["variable", "level"])
    differences = patients["standardised_difference"]
    assert differences["age", ""] == 0.5
    assert differences["sex", "M"] == pytest.approx((3 / 4 - 1 / 3) / np.sqrt((3 / 16 + 2 / 9) / 2))
    assert patients.loc[("age", "missing"), ["people", "count", "percent"]].tolist() == [4, 1, 25]
    assert patients.loc[("site", "b"), "imbalanced"]
