"""The screen through the command, on simulated maps with changes made here."""

import re

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import (
    assert_sound_results,
    edit_participants,
    finished_maps,
    md_map,
    run,
    save_md,
    snapshot,
    strings_in,
    table,
    write,
)
from scipy import ndimage, stats
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score

import bids_cnn
from bids_cnn.api.running import TemporaryFolder
from bids_cnn.api.studies import Screened
from bids_cnn.bids.deidentify import pseudonymize
from bids_cnn.bids.images import read_volume
from bids_cnn.errors import DataError
from bids_cnn.models import anomaly
from bids_cnn.models.anomaly import CROP, brain
from bids_cnn.models.saved import open_models
from bids_cnn.spatial.grids import GRID_3MM
from bids_cnn.spatial.regions import atlas_mask
from bids_cnn.studies.screen import model, plan
from bids_cnn.studies.screen.inputs import paired_structures
from bids_cnn.studies.screen.jobs import Screener
from bids_cnn.studies.screen.model import open_screen

OPTIONS = ("--preset", "quick")
PEAK = (-24, 2, 0)


def with_blob(image, percent, centre=PEAK):
    distance = np.linalg.norm(GRID_3MM.points() - np.reshape(centre, (3, 1, 1, 1)), axis=0)
    return (image * (1 + percent / 100 * np.exp(-((distance / 11) ** 4)))).astype(np.float32)


def site(root, numbers, change=1, **sidecar):
    """Healthy people but for the last, who has a raised left putamen."""
    finished_maps(root, numbers)
    for number in numbers:
        image = md_map(number) * np.float32(change)
        save_md(root, f"sub-{number:03}", with_blob(image, 50) if number == numbers[-1] else image, sidecar)
    edit_participants(root, diagnosis=["control"] * (len(numbers) - 1) + ["<b>MSA"])
    return root


def without_cerebellum(image):
    return image * (GRID_3MM.points()[2] > -28)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """24 controls and 3 patients; a control and a patient at a small site; and a healthy person with much missing."""
    maps = site(tmp_path_factory.mktemp("screen") / "maps", [*range(27), 50, 51, 52], ManufacturersModelName="Prisma")
    save_md(maps, "sub-024", with_blob(md_map(24), -45, (12, -18, 8)))
    save_md(maps, "sub-025", 1.3 * md_map(25))
    save_md(maps, "sub-026", with_blob(md_map(26), 50))
    save_md(maps, "sub-052", without_cerebellum(md_map(52)))
    edit_participants(
        maps,
        diagnosis=["control"] * 24 + ["<b>MSA"] * 3 + ["control", "<b>MSA", None],
        site=["Lyon"] * 27 + ["Oslo", "Oslo", "Lyon"],
        age=[*table(maps / "participants.tsv")["age"][:-1], None],
    )
    write(maps.parent / "out/sub-026.html", "<title>sub-026 · bids-cnn</title>")
    run(maps, maps.parent / "out", "group", "--study", "screen", *OPTIONS)
    return maps, maps.parent / "out/group/screen"


def test_each_patient_is_flagged_with_the_place_and_direction_of_the_change(study):
    people = table(study[1] / "people.tsv")
    assert people["flagged"][24:27].tolist() == [True] * 3
    assert people["flagged"][:24].eq(False).sum() >= 23
    assert people["direction"][24:27].tolist() == ["decrease", "increase", "increase"]
    assert people["region"][24] == "right-thalamus"
    assert people["region"][25] == "whole-brain"
    assert np.linalg.norm(people.loc[26, ["peak_x", "peak_y", "peak_z"]].to_numpy(float) - PEAK) < 12


def test_the_report_starts_with_the_answer_and_the_atlas_has_every_region(study):
    page = (study[1] / "report.html").read_text()
    assert "3 of 3 patients" in page
    assert "<b>MSA" not in page
    assert_sound_results(study[1])
    atlas = table(study[1] / "sensitivity.tsv").set_index(["region", "direction"])["threshold"]
    assert 6 <= atlas["cerebellum", "increase"] < 40
    assert not atlas["amygdala", "increase"] < atlas["cerebellum", "increase"]
    image = read_volume(study[1] / "sensitivity/md_increase.nii.gz").data
    for region in ("anterior-putamen", "posterior-putamen", "pons"):
        drawn = np.median(image[atlas_mask(region, GRID_3MM)])
        assert drawn == pytest.approx(atlas.fillna(100)[region, "increase"], rel=1e-4)


def test_a_finding_has_the_size_of_the_change_that_was_made(study):
    findings = table(study[1] / "findings.tsv").set_index(["participant_id", "evidence"])
    level = findings.loc["sub-025", "level"]
    assert level["observed"] == pytest.approx(1.3 * np.median(md_map(25)[md_map(25) > 0]), rel=0.01)
    assert level["expected"] == pytest.approx(
        np.mean([np.median(md_map(n)[md_map(n) > 0]) for n in range(24)]), rel=0.02
    )
    assert level["unit"] == "mm^2/s"
    blob = findings.loc["sub-026", "network"]
    assert 15 < blob["percent"] < 50
    assert 3 < blob["volume_ml"] < 25  # The blob has 4 ml above half of its peak, and 12 ml above a fiftieth.
    assert blob["percent"] == pytest.approx(100 * (blob["observed"] / blob["expected"] - 1), rel=1e-3)
    page = (study[1] / "report.html").read_text()
    assert f"{1000 * blob['observed']:.3f} × 10⁻³ mm²/s" in page
    assert '<a href="../../sub-026.html">' in page
    assert "sub-025.html" not in page


def test_q_values_are_scipys_among_the_patients_and_a_small_group_is_not_tested(study):
    people = table(study[1] / "people.tsv")
    others = people[people["control"].ne(True)].dropna(subset="p_value")
    np.testing.assert_allclose(others["q_value"], stats.false_discovery_control(others["p_value"]), rtol=1e-4)
    group = table(study[1] / "groups.tsv").iloc[0]
    assert group[["group", "patients", "controls", "flagged"]].tolist() == ["<b>MSA", 3, 24, 3]
    assert np.isnan(group["p_value"])
    assert "5 unrelated people" in group["caution"]


def test_no_combination_of_a_saved_screens_arrays_gives_back_a_controls_map(study):
    stored = []
    for path in (study[1] / "models/compact").glob("*.npz"):
        stored += [array for array in np.load(path).values() if array.shape[-1:] == (brain().sum(),)]
    logarithms = np.log([md_map(number)[CROP][brain()] for number in [*range(24), 50]])
    logarithms -= np.median(logarithms, axis=1, keepdims=True)
    arrays = np.nan_to_num(np.vstack(stored)).T
    own = logarithms - logarithms.mean(axis=0)
    assert len(stored) >= 3
    assert r2_score(own.T, LinearRegression().fit(arrays, own.T).predict(arrays), multioutput="raw_values").max() < 0.5
    assert "Oslo" not in strings_in(study[1] / "models/compact")


def test_a_site_with_one_control_gets_no_verdicts(study):
    people = table(study[1] / "people.tsv")[27:29]
    assert people["flagged"].isna().all()
    assert people["site"].tolist() == ["Oslo / Prisma"] * 2
    assert people["caution"].str.contains(pseudonymize("InstitutionName", "Oslo")).all()


def test_screen_shares_sites_only_as_pseudonyms(study):
    for name in ("report.html", "study.json", "models/compact/model.json"):
        text = (study[1] / name).read_text()
        assert pseudonymize("InstitutionName", "Lyon") in text
        assert not re.search(r"\b(Lyon|Oslo)\b", text)


def test_results_people_can_be_queried_when_a_verdict_is_missing(study):
    people = Screened(study[1], "screen", TemporaryFolder(), []).people
    assert people["flagged"].isna().sum() == 2
    assert people.query("flagged and not control")["participant_id"].tolist() == ["sub-024", "sub-025", "sub-026"]


def test_applied_screen_rejects_maps_smoother_than_its_controls(study):
    maps = [ndimage.gaussian_filter(md_map(number), 6 / 2.355 / 3) for number in range(31, 34)]
    with pytest.raises(DataError, match="measured smoothness"):
        bids_cnn.load_model(study[1]).predict(maps, pd.DataFrame({"age": [23] * 3}))


def test_what_was_not_seen_is_no_finding_and_is_named(study):
    person = table(study[1] / "people.tsv").iloc[-1]
    assert person["flagged"] is False
    assert person["peak_z"] > -28 or person["evidence"] == "level"
    assert 0.7 < person["coverage"] < 0.9
    assert {"left-cerebellum", "right-medulla"} < set(person["not_assessed"].split(", "))
    assert "putamen" not in person["not_assessed"]
    assert person["estimated"] == "age"
    z = nib.load(study[1] / "maps/sub-052_dwi_md_z.nii.gz")
    cerebellum = np.rint(nib.affines.apply_affine(np.linalg.inv(z.affine), (20, -60, -42))).astype(int)
    assert np.isnan(z.get_fdata()[tuple(cerebellum)])
    assert "some regions could not be assessed" in (study[1] / "report.html").read_text()


def applied(study, root):
    run(root, root.parent / "out", "group", "--apply", study[1] / "models", "--nprocs", 1)
    assert_sound_results(root.parent / "out/group/applied")
    return table(root.parent / "out/group/applied/predictions.tsv")


def test_a_new_scanner_is_recentred_on_its_own_controls(study, tmp_path):
    bias = 1.1 * (1 + 0.1 * atlas_mask("cerebellum", GRID_3MM))
    people = applied(study, site(tmp_path / "new", range(30, 43), bias, ManufacturersModelName="Achieva"))
    assert abs(people["score"][:12].mean()) < 0.5
    assert people["flagged"][:12].eq(False).sum() >= 10
    assert people["flagged"].tolist()[12] is True


def test_a_site_gets_the_same_scores_however_its_people_are_divided_among_jobs(study, monkeypatch):
    screen = bids_cnn.load_model(study[1])
    maps = [1.1 * md_map(number) for number in range(30, 41)]
    known = pd.DataFrame({"age": 23, "diagnosis": ["MSA"] + ["control"] * 10})
    together = screen.predict(maps, known)
    monkeypatch.setattr(Screener, "people_in_a_job", 4)
    pd.testing.assert_frame_equal(screen.predict(maps, known), together)
    assert abs(together["score"][1:].mean()) < 0.5


def test_a_new_scanner_without_controls_gets_scores_and_no_verdict(study, tmp_path):
    people = applied(study, site(tmp_path / "new", range(30, 33), ManufacturersModelName="Achieva"))
    assert people["score"].notna().all()
    assert people["flagged"].isna().all()
    assert "Achieva where the model's people had Prisma" in people["caution"][0]


def test_from_python_a_model_withholds_its_verdict_on_its_own_controls_and_on_other_ages(study):
    maps = [md_map(0), md_map(31), with_blob(md_map(32), 50)]
    people = bids_cnn.load_model(study[1]).predict(maps, pd.DataFrame({"age": [20, 70, 23], "sex": [*"FMF"]}))
    assert people["caution"].tolist()[:2] == [
        "the model learnt from this person",
        "the age lies outside the controls' 20 to 26 years",
    ]
    assert people["flagged"][2]


def test_in_late_life_a_person_older_than_the_controls_gets_no_verdict(study, monkeypatch):
    monkeypatch.setattr(plan, "_LATE_LIFE", 20)  # These controls are aged 20 to 26.
    people = bids_cnn.load_model(study[1]).predict([md_map(31)] * 2, pd.DataFrame({"age": [27, 28]}))
    assert people["flagged"].isna().tolist() == [False, True]
    assert people["caution"][1] == "older than the controls, of whom the oldest is 26"


def test_an_applied_model_reads_covariates_as_training_did(study):
    screen = bids_cnn.load_model(study[1])
    known = pd.DataFrame({"age": [23] * 4, "sex": ["F", "female", "X", "F"], "site": ["Lyon", "LYON", "Lyon", "Oslo"]})
    people = screen.predict([md_map(31)] * 4, known)
    assert people["score"][1] == people["score"][0]
    assert people["flagged"].isna().tolist() == [False, False, True, True]
    assert people["caution"][2] == "too few controls have the sex X"
    with pytest.raises(DataError, match="takes age as a number"):
        screen.predict([md_map(31)], pd.DataFrame({"age": ["young"]}))


def test_one_head_under_many_ids_is_no_new_site_to_recentre_on(study):
    maps = [with_blob(md_map(32), percent) for percent in range(45, 54)]
    people = bids_cnn.load_model(study[1]).predict(maps, pd.DataFrame({"age": [23] * len(maps)}))
    assert people["flagged"].tolist() == [True] * len(maps)


def test_a_saved_screen_keeps_its_network_whatever_is_shipped_later(study, monkeypatch):
    monkeypatch.setattr(anomaly, "WEIGHTS", None)
    people = bids_cnn.load_model(study[1]).predict([with_blob(md_map(32), 50)], pd.DataFrame({"age": [23]}))
    assert people.loc[0, ["flagged", "evidence"]].tolist() == [True, "network"]


def test_a_saved_models_regions_are_matched_by_name(study, monkeypatch):
    saved = open_models([study[1]])[0]
    before = open_screen(saved).references[0].measures
    present = paired_structures()
    monkeypatch.setattr(model, "paired_structures", lambda: ["claustrum", *reversed(present[1:])])
    after = open_screen(saved).references[0].measures
    assert np.isnan(after.spread[:3]).all()
    np.testing.assert_array_equal(after.spread[3:].reshape(-1, 3)[::-1], before.spread[3:].reshape(-1, 3))


def test_shards_find_the_work_done_and_too_few_controls_are_refused(study, tmp_path):
    before = snapshot(study[1].parents[1], "*.result.npz")
    run(study[0], study[1].parents[1], "group", "--study", "screen", *OPTIONS, "--shard", "1/2")
    assert snapshot(study[1].parents[1], "*.result.npz") == before
    assert "needs 20 controls" in run(
        site(tmp_path / "few", range(20)), tmp_path / "out", "group", "--study", "screen", status=66
    )


def test_a_hypothesis_narrows_the_screen_and_its_models_apply_as_documented(study, tmp_path):
    hypothesis = write(
        tmp_path / "h.toml", 'region = [{name = "putamen", change = [10, 40]}, {name = "pons", change = [-30, -10]}]'
    )
    options = (
        "--hypothesis",
        hypothesis,
        "--model",
        "region-median",
        "--epochs",
        1,
        "--preset",
        "quick",
        "--label",
        "h",
    )
    run(study[0], tmp_path / "out", "group", *options)
    assert len(table(tmp_path / "out/group/apmaps-h/thresholds.tsv")) == 2
    new = site(tmp_path / "new", range(30, 33))
    save_md(new, "sub-031", with_blob(md_map(31), 50, (24, 2, 0)))
    save_md(new, "sub-030", without_cerebellum(md_map(30)))
    people = applied((None, tmp_path / "out/group/apmaps-h"), new)
    assert people["caution"][0] == "a region of the hypothesis is not covered (pons)"
    assert people.loc[0, ["pons", "flagged"]].isna().all()
    assert people["flagged"].tolist()[2] is True
    assert people["putamen"][2] == people["any_region"][2] > people["cut"][2] > people["pons"][2]
    assert people["region"][1] == "putamen"
    assert people["peak_x"][2] < 0 < people["peak_x"][1]
