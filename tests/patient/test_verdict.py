"""One scan's verdict, from its tables."""

import json

import numpy as np
import pytest
from helpers import dataset, write
from patients import PATCH, finished_scan, scaled, typical_volumes

from bids_cnn.bids.names import ScanName
from bids_cnn.patient.demographics import Demographics
from bids_cnn.patient.judging import judge_scan
from bids_cnn.patient.measures import parts_of
from bids_cnn.patient.people import read_people
from bids_cnn.patient.reference import shipped_reference
from bids_cnn.patient.verdict import read_verdict
from bids_cnn.settings import Settings


@pytest.fixture
def judge(tmp_path):
    def verdict_of(factors=None, age=50, true_age=50, **scan):
        record = finished_scan(tmp_path, "sub-a", scaled(typical_volumes(true_age), factors or {}), **scan)
        judgement = judge_scan(tmp_path, record, Demographics(age, "F"))
        judgement.write(tmp_path, record.name)
        assert read_verdict(tmp_path, record.name) == judgement.verdict
        return judgement.verdict

    return verdict_of


def test_a_typical_brain_is_not_unusual(judge):
    verdict = judge()
    assert (verdict.verdict, verdict.findings, verdict.limits) == ("not unusual", (), ())
    assert (verdict.side, verdict.lesion_count, verdict.not_examined) == (None, 0, ())
    assert verdict.answer == "No unusual tissue was found, and no volume stands out."


@pytest.mark.parametrize("age", [15, 17, 88, 89, 95])
@pytest.mark.parametrize(("structure", "factor"), [("hippocampus", 0.5), ("lateral-ventricle", 6)])
def test_judge_scan_tests_volumes_at_nearest_covered_age(judge, age, structure, factor):
    regions = parts_of(structure)
    covered_age = shipped_reference().oldest if age > 50 else 18
    verdict = judge(dict.fromkeys(regions, factor), age, covered_age)
    assert {finding.region for finding in verdict.findings} == set(regions)
    assert verdict.side == "both"
    assert f"at the age of {covered_age:.0f}" in verdict.answer


def test_judge_scan_says_that_no_volume_of_child_was_tested(judge):
    verdict = judge(dict.fromkeys(parts_of("hippocampus"), 0.5), 9)
    assert verdict.answer.endswith("no volume was tested.")
    assert "No volume was tested" in verdict.not_examined_text


@pytest.mark.parametrize(
    ("patches", "expected"),
    [
        ({"L": 12}, "left"),
        ({"R": 50, "L": 1}, "right"),
        ({"R": 15, "L": 8}, "both"),
        ({"both": 30, "L": 2}, "both"),
        ({"unknown": 3}, "unknown"),
    ],
)
def test_judge_scan_gives_side_of_all_lesions_by_volume(judge, patches, expected):
    rows = [PATCH | {"side": side, "volume_ml": volume_ml} for side, volume_ml in patches.items()]
    verdict = judge({"right-hippocampus": 0.6}, patches=rows)
    assert (verdict.side, verdict.lesion_count) == (expected, len(patches))


def test_read_verdict_opens_earlier_format_without_claiming_full_coverage(judge, tmp_path):
    judge()
    name = ScanName("sub-a", "anat")
    stored = json.loads((tmp_path / name.verdict).read_text())
    earlier = {key: value for key, value in stored.items() if key not in ("side", "lesion_count", "not_examined")}
    write(tmp_path / name.verdict, earlier | {"age": 93.0})
    verdict = read_verdict(tmp_path, name)
    assert (verdict.verdict, verdict.age, verdict.lesion_count) == ("not unusual", 89, None)
    assert "did not record" in verdict.not_examined_text


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("age", [50, np.nan, 12, 95])
def test_a_small_hippocampus_is_named_at_any_age(judge, side, age):
    true_age = shipped_reference().oldest if age == 95 else 50
    (finding,) = judge({f"{side}-hippocampus": 0.72}, age, true_age).findings
    assert finding.region == f"{side}-hippocampus"
    assert finding.text.startswith(f"The {side} hippocampus is")
    assert finding.percent == pytest.approx(-28, abs=4)


def test_both_hippocampi_are_named_if_both_are_small_and_neither_if_both_are_large(judge):
    small = judge({"left-hippocampus": 0.68, "right-hippocampus": 0.68})
    assert {finding.region for finding in small.findings} == {"left-hippocampus", "right-hippocampus"}
    assert judge({"left-hippocampus": 1.5, "right-hippocampus": 1.5}).verdict == "not unusual"


def test_large_ventricles_are_a_volume(judge):
    verdict = judge({"left-lateral-ventricle": 6, "right-lateral-ventricle": 6})
    assert {finding.kind for finding in verdict.findings} == {"volume"}
    assert "lateral ventricle is 6.0 times as large as expected" in verdict.answer


def test_an_old_brain_is_unusual_at_20_and_not_if_the_age_is_unknown(judge):
    wide = {"left-lateral-ventricle": 1.7, "right-lateral-ventricle": 1.7}
    assert judge(wide, 20, 85).verdict == "unusual"
    unknown = judge(wide, np.nan, 85)
    assert unknown.verdict == "not unusual"
    assert "The age is not known" in unknown.limits[0]


def test_lost_cortex_counts_only_if_no_stripper_can_have_taken_it(judge):
    thin = dict.fromkeys(parts_of("frontal-cortex"), 0.65)
    assert {finding.region for finding in judge(thin).findings} == {"left-frontal-cortex", "right-frontal-cortex"}
    stripped = judge(thin, stripped=True)
    assert stripped.verdict == "not unusual"
    assert "were not judged" in stripped.not_examined[0]
    assert "none of the volumes that were tested stands out" in stripped.answer


def test_unusual_tissue_comes_first(judge):
    verdict = judge({"right-hippocampus": 0.6}, patches=[PATCH], cautions={"left-putamen": "holds unusual tissue"})
    assert verdict.answer == "There is 12.3 ml of unusual tissue on the left (putamen, frontal white matter)."
    assert verdict.findings[1].region == "right-hippocampus"
    assert verdict.limits == ("There is no volume for the left putamen: it holds unusual tissue.",)


def test_a_resected_hippocampus_is_a_finding_and_one_outside_the_scan_is_a_limit(judge):
    assert judge(cautions={"left-hippocampus": "looks resected or lesioned"}).findings[0].region == "left-hippocampus"
    cut = judge(cautions=dict.fromkeys(["left-hippocampus", "right-cuneus"], "lies partly outside the scan"))
    assert cut.verdict == "not unusual"
    assert "the left hippocampus and right occipital cortex: each lies partly outside" in cut.limits[0]


def test_thick_slices_are_judged_by_their_tissue_alone(judge, tmp_path):
    judge()
    thick = dict.fromkeys(typical_volumes().index, "slices of 5.0 mm are too thick")
    verdict = judge(cautions=thick)
    assert (verdict.answer, verdict.p_volumes) == ("No unusual tissue was found. No volume was tested.", None)
    assert verdict.limits == ("No volume was measured: slices of 5.0 mm are too thick.",)
    assert not list(tmp_path.rglob("*centiles*"))
    assert judge(cautions=thick, patches=[PATCH]).verdict == "unusual"


def test_an_unusable_scan_gets_no_verdict(judge):
    verdict = judge({"left-hippocampus": 0.5}, patches=[PATCH], faults=("covers 50% of the brain",))
    assert (verdict.verdict, verdict.findings) == ("no verdict", ())
    assert "covers 50% of the brain" in verdict.answer


def test_ages_come_from_the_sessions_and_a_bad_cell_spoils_no_other(tmp_path):
    raw = dataset(tmp_path / "raw")
    rows = ["participant_id\tAge\tgender", "sub-a\t40\tfemale", "sub-b\t450\tm", "sub-c\t061Y\tx", "sub-d\tn/a\tM"]
    write(raw / "participants.tsv", "\n".join(rows))
    write(raw / "sub-a/sub-a_sessions.tsv", "session_id\tage\nses-2\t43.5\n")
    names = [ScanName(stem, "anat") for stem in ("sub-a_ses-1", "sub-a_ses-2", "sub-b", "sub-c", "sub-d", "sub-e")]
    people = read_people(Settings(raw, tmp_path), names).values()
    np.testing.assert_equal([person.age for person in people], [40, 43.5, np.nan, 61, np.nan, np.nan])
    assert [person.sex for person in people] == ["F", "F", "M", None, "M", None]
    assert [len(person.doubts) for person in people] == [0, 0, 1, 1, 0, 0]
    assert read_people(Settings(raw, tmp_path, age=70), names)[names[0]].age == 70
