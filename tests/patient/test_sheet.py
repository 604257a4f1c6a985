"""The sheet at the top of a person's page, in a browser."""

import dataclasses
import re

import numpy as np
import pytest
from helpers import write
from patients import PATCH, finished_scan, scaled, typical_volumes

from bids_cnn.patient.demographics import Demographics
from bids_cnn.patient.judging import judge_scan
from bids_cnn.preprocessing.report import write_participant_report


def open_page(browser, out, person, factors, **scan):
    record = finished_scan(out, "sub-a", scaled(typical_volumes(), factors), **scan)
    judge_scan(out, record, person).write(out, record.name)
    page = browser.new_page()
    page.goto(write_participant_report(out, "sub-a").as_uri())
    return page


def test_a_volume_is_drawn_where_its_centile_says(browser, tmp_path):
    page = open_page(browser, tmp_path, Demographics(50, "F"), {"left-hippocampus": 0.6})
    assert page.locator(".flagged > strong").all_inner_texts() == ["Hippocampus"]
    assert "<1st" in page.locator(".flagged tr").first.inner_text()
    in_band = """side => {
        const tip = side.querySelector("path").getPointAtLength(0);
        return side.querySelector("polygon").isPointInFill(tip);
    }"""
    assert [page.locator(f".flagged g.{side}").evaluate(in_band) for side in "LR"] == [False, True]
    assert not re.search(r"\bnan\b|None", page.locator(".sheet").inner_html())


def test_page_hides_scanner_identifiers_and_age_above_89(tmp_path):
    identifiers = {"InstitutionName": "St Mary", "DeviceSerialNumber": "167025", "StationName": "MRC35177"}
    record = finished_scan(tmp_path, "sub-a", typical_volumes(85))
    dataclasses.replace(record, acquisition=record.acquisition | identifiers).write(tmp_path)
    judge_scan(tmp_path, record, Demographics(93.0, "F")).write(tmp_path, record.name)
    page = write_participant_report(tmp_path, "sub-a").read_text()
    assert "89 or older" in page
    assert not [text for text in (*identifiers.values(), "93 years", "Serial number") if text in page]
    assert '"age": 89' in (tmp_path / record.name.verdict).read_text()


@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_the_fullest_sheet_prints_on_one_page(browser, tmp_path, paper):
    write(tmp_path / "dataset_description.json", {"Name": "Simulated"})
    cautions = dict.fromkeys(
        ["left-putamen", "left-caudate", "left-precentral", "left-cerebral-white-matter"], "holds unusual tissue"
    )
    cautions["right-cerebellum"] = "lies partly outside the scan"
    patch = PATCH | {"regions": "frontal-white-matter, rostral-middle-frontal, caudal-anterior-cingulate"}
    person = Demographics(np.nan, None, ("The column age has '<b>', which is no age in years.",))
    scan = {
        "patches": [patch] * 30,
        "cautions": cautions,
        "stripped": True,
        "uncovered": ("covers 80% of the putamen",),
    }
    page = open_page(browser, tmp_path, person, {}, **scan)
    assert "'<b>'" in page.locator(".sheet").inner_text()
    page.add_style_tag(content=".sheet .box { margin-bottom: 58mm !important }")  # These scans have no picture.
    assert len(re.findall(rb"/Type /Page\b", page.pdf(format=paper))) == 1
