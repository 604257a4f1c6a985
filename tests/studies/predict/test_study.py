"""The predict study, on simulated maps with changes made here."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import (
    REPOSITORY,
    assert_sound_results,
    dataset,
    edit_participants,
    finished_maps,
    md_map,
    run,
    save,
    save_md,
    table,
)
from scipy import linalg, ndimage
from sklearn.metrics import roc_auc_score

import bids_cnn
from bids_cnn.bids.images import read_volume
from bids_cnn.bids.maps import map_at
from bids_cnn.bids.names import ScanName
from bids_cnn.errors import DataError
from bids_cnn.spatial.grids import GRID_3MM, Volume
from bids_cnn.spatial.regions import atlas_mask, labels_at, sided_regions
from bids_cnn.studies.predict import results
from bids_cnn.studies.predict.inputs import predict_readers

THALAMUS, CEREBELLUM = (atlas_mask(name, GRID_3MM) for name in ("thalamus", "cerebellum"))
GROUPS = ["control"] * 16 + ["PD"] * 8 + ["MSA"] * 8


def changed(number, group):
    return md_map(number) * (1 + np.float32(0.6) * {"PD": THALAMUS, "MSA": CEREBELLUM}.get(group, 0))


def patients(root, numbers, groups):
    finished_maps(root, numbers)
    for number, group in zip(numbers, groups, strict=True):
        save_md(root, f"sub-{number:03}", changed(number, group).astype(np.float32))
    edit_participants(root, diagnosis=groups, site=["A", "A", "B", "B"] * (len(groups) // 4))
    return root


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    maps = patients(tmp_path_factory.mktemp("predict") / "maps", range(32), GROUPS)
    run(maps, maps.parent / "out", "group", "--study", "predict", "--preset", "quick")
    return maps, maps.parent / "out/group/predict"


def test_subtypes_are_learnt_beyond_the_covariates_and_at_a_site_left_out(study):
    metrics = table(study[1] / "metrics.tsv").set_index(["model", "metric"])["value"]
    for model in ("compact", "linear"):
        assert metrics[model][["auc", "auc_PD", "auc_MSA", "auc_left_out_site"]].min() > 0.9
    assert metrics["covariates", "auc"] < 0.7
    assert metrics["linear", "permutation_p"] < 0.01
    assert "<strong>Yes.</strong>" in (study[1] / "report.html").read_text()
    assert_sound_results(study[1])


def test_the_metrics_follow_from_the_predictions_and_the_folds_are_stratified(study):
    own, metrics = (table(study[1] / f"{name}.tsv").query("model == 'linear'") for name in ("predictions", "metrics"))
    expected = roc_auc_score(
        own["truth"], own[["p_MSA", "p_PD", "p_control"]].apply(lambda p: p / p.sum(), axis=1), multi_class="ovr"
    )
    assert metrics.query("metric == 'auc'")["value"].item() == pytest.approx(expected, abs=1e-4)
    counts = pd.crosstab(
        table(study[1] / "split.tsv").sort_values("participant_id")["fold"].to_numpy(), np.array(GROUPS)
    )
    assert np.ptp(counts.to_numpy(), axis=0).max() <= 1


def test_the_group_difference_is_where_the_change_was_made(study):
    found = read_volume(study[1] / "differences/PD_md_p.nii.gz")
    near = ndimage.binary_dilation(atlas_mask("thalamus", found.grid), iterations=2)
    assert near[found.data <= 0.05].mean() > 0.95
    assert (found.data[atlas_mask("thalamus", found.grid)] <= 0.05).mean() > 0.5


def test_regional_effects_are_where_the_change_was_made_and_are_statsmodels(study):
    effects = table(study[1] / "regional_effects.tsv").set_index(["contrast", "region"])
    assert set(effects.loc["PD"].nlargest(2, "t").index) == {"left-thalamus", "right-thalamus"}
    assert effects.loc[("MSA", "left-thalamus"), "q"] > 0.05 > effects.loc[("MSA", "left-cerebellum"), "q"]

    people = table(study[0] / "participants.tsv")
    atlas, labels = sided_regions()["left-thalamus"]
    voxels = np.flatnonzero(np.isin(labels_at(GRID_3MM.points())[atlas], labels))
    people["md"] = [np.median(changed(number, group).flat[voxels]) for number, group in enumerate(GROUPS)]
    people["patient"] = (people["diagnosis"] == "PD").astype(float)
    fit = sm.OLS.from_formula("md ~ patient + age + sex + site", people.query("diagnosis != 'MSA'")).fit(cov_type="HC2")
    found = effects.loc[("PD", "left-thalamus"), ["estimate", "se"]]
    assert found.tolist() == pytest.approx([fit.params["patient"], fit.bse["patient"]], rel=1e-3)


def best_recovery(model, maps):
    """The largest share that one person's map has in any combination of a model's images, found by solving for them.

    The scaling is not stored, but is given away here as if it had been guessed exactly.
    """
    read = predict_readers(["md"], ["voxels"])["md"]
    files = [map_at(path, "md") for path in sorted(maps.glob("sub-*/dwi/*.nii.gz"))]
    people = np.array([read(one, one.read(), None)[0]["voxels-md"] for one in files], float)
    arrays = {name: array for path in model.glob("*.npz") for name, array in np.load(path).items()}
    spread = people.std(axis=0)
    used = spread > 0
    gain = 1 / (spread + 0.3 * np.median(spread[used])) ** 2
    stored = [one.reshape(-1, gain.size) for one in arrays.values() if one.size and one.size % gain.size == 0]
    images = np.vstack(stored)[:, used]
    images = np.vstack([images, images / gain[used]]).T.astype(float)
    parts, errors, *_ = np.linalg.lstsq(people[:, used].T, images)
    sums = parts[:, errors < 1e-6 * (images**2).sum(axis=0)]
    assert sums.shape[1] >= 2  # The mean and the ridge's weights.
    return (linalg.orth(sums / np.linalg.norm(sums, axis=0), rcond=1e-3) ** 2).sum(axis=1).max()


@pytest.mark.parametrize("learner", ["linear", "compact"])
def test_no_map_can_be_recovered_from_a_saved_model(study, learner):
    assert best_recovery(study[1] / "models" / learner, study[0]) < 0.75


def test_a_model_that_would_give_away_an_outliers_map_is_not_saved(tmp_path, monkeypatch):
    maps = finished_maps(tmp_path / "maps", range(20))
    edit_participants(maps, lesions=[90, *np.arange(19) % 3])
    options = ("--target", "lesions", "--model", "linear", "--preset", "quick", "--nprocs", 1)
    assert "is not saved" in run(maps, tmp_path / "out", "group", *options)
    assert not (tmp_path / "out/group/predict/models").exists()

    monkeypatch.setattr(results, "MOST_EXPOSURE", 1)
    run(maps, tmp_path / "out", "group", *options, "--label", "saved")
    assert best_recovery(tmp_path / "out/group/predict-saved/models/linear", maps) > 0.9


def test_patients_whose_scans_merely_miss_the_cerebellum_are_no_finding():
    clipped = np.ones(GRID_3MM.shape, np.float32)
    clipped[:, :, :14] = 0
    maps = [md_map(number) * clipped ** (number % 2) for number in range(24)]
    found = bids_cnn.predict(maps, pd.DataFrame({"ill": [0, 1] * 12}), "ill", preset="quick")
    assert found.verdict == "chance"
    assert found.metrics.query("metric == 'auc'")["ci_low"].max() < 0.5
    assert found.images["differences/1_md_p"].get_fdata().min() > 0.05
    assert found.tables["regional_effects"].set_index("region")["people"]["left-cerebellum"] == 12


def test_classes_that_coincide_with_the_site_get_no_verdict():
    people = pd.DataFrame({"treatment": ["a", "b"] * 10, "site": ["Lyon", "Oslo"] * 10})
    maps = [changed(number, "MSA" * (number % 2)) for number in range(20)]
    about = bids_cnn.predict(maps, people, "treatment", model="linear", preset="quick").about
    assert about["verdict"] == "undecided"
    assert "The site all but determines treatment" in about["lacking"]


def test_a_saved_model_removes_the_effect_of_a_site_that_it_knows():
    ill = np.arange(36) % 2
    second = np.where(np.arange(36) % 8 < 6, ill, 1 - ill)
    people = pd.DataFrame({"ill": ill, "site": np.where(second, "Oslo", "Lyon")})
    maps = [md_map(n) * (1 + np.float32(0.5 * ill[n] + second[n]) * CEREBELLUM) for n in range(36)]
    model = bids_cnn.predict(maps[:28], people[:28], "ill", model="linear", preset="quick").model
    new = people[28:].assign(site=people["site"].str.upper())
    assert model.predict(maps[28:], new)["prediction"].tolist() == list(map(str, ill[28:]))


def test_a_saved_model_is_validated_on_new_people_and_withholds_those_it_learnt_from(study, tmp_path):
    groups = ["control", "PD", "MSA", "control"] * 2
    new = patients(tmp_path / "new", [*range(40, 47), 0], groups)
    run(new, tmp_path / "out", "group", "--apply", study[1] / "models", "--nprocs", 1)
    found = table(tmp_path / "out/group/applied/predictions.tsv").query("model == 'compact'")
    assert found["prediction"].fillna("seen").tolist() == ["seen", *groups[:7]]
    assert_sound_results(tmp_path / "out/group/applied")
    scores = bids_cnn.load_model(study[1] / "models/compact").predict([changed(41, "PD")])
    assert scores["p_PD"].item() == pytest.approx(found["p_PD"].iloc[2], abs=1e-3)


def test_applied_model_is_validated_on_first_visit(study, tmp_path):
    root = dataset(tmp_path / "new", "Manual")
    groups = ["control", "PD"] * 2
    for number, group in enumerate(groups):
        other = groups[number - 1]
        save_md(root, f"sub-{number}_ses-pre", changed(40 + number, group).astype(np.float32))
        save_md(root, f"sub-{number}_ses-post", changed(40 + number, other).astype(np.float32))
    save_md(root, "sub-4_ses-post", changed(44, "PD").astype(np.float32))
    people = pd.DataFrame({"participant_id": range(5), "diagnosis": [*groups, "control"]})
    applied = bids_cnn.load_model(study[1] / "models/linear").apply(sorted(root.rglob("*.nii.gz")), people)
    assert applied.tables["metrics"].set_index("metric")["value"]["auc_PD"] == 1
    assert applied.tables["predictions"].query("in_metrics")["session_id"].tolist() == ["ses-pre"] * 4
    assert "Visit: ses-pre" in applied.save(tmp_path / "saved").read_text()


def test_predict_infers_kind_from_file_names_and_caps_ages_in_report(tmp_path):
    root = dataset(tmp_path / "maps", "Manual")
    people = pd.DataFrame({"participant_id": range(20), "age": [*range(60, 79), 97.5]})
    paths = [
        save(root / ScanName(f"sub-{number}", "dwi").map("rd", standard=True), Volume(md_map(number), GRID_3MM.affine))
        for number in range(20)
    ]
    found = bids_cnn.predict(paths, people, "age", model="linear", preset="quick")
    assert found.about["maps"] == ["rd"]
    page = found.save(tmp_path / "saved").read_text()
    assert ">89 or older<" in page
    assert found.predictions["truth"].max() == 89
    assert not re.search(r"[ >\"]97\.5[ <\".]", page + json.dumps(found.about))
    with pytest.raises(DataError, match="no diffusivity"):
        bids_cnn.predict([1000 * md_map(number) for number in range(20)], people, "age")


@pytest.mark.parametrize("confound", ["age", "site"])
def test_patients_who_differ_only_in_a_confound_are_no_finding(tmp_path, confound):
    maps, rng = finished_maps(tmp_path / "maps", range(30)), np.random.default_rng(0)
    ill = np.arange(30) >= 15
    values = {"age": rng.normal(45, 6, 30) + 20 * ill, "site": np.where(ill ^ (np.arange(30) % 15 == 0), "B", "A")}[
        confound
    ]
    for number, effect in enumerate(values == "B" if confound == "site" else (values - 45) / 20):
        save_md(maps, f"sub-{number:03}", (md_map(number) * (1 + 0.3 * effect * CEREBELLUM)).astype(np.float32))
    edit_participants(maps, diagnosis=np.where(ill, "PD", "control"), **{confound: values})
    run(maps, tmp_path / "out", "group", "--model", "linear", "--preset", "quick", "--study", "predict", "--nprocs", 1)
    assert "This is not a finding" in (tmp_path / "out/group/predict/report.html").read_text()


def test_from_python_a_number_is_learnt_and_shuffled_labels_are_not():
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"severity": rng.uniform(0, 40, 30)})
    maps = [bids_cnn.alter(md_map(number), {"cerebellum": value}) for number, value in enumerate(people["severity"])]
    found, shuffled = (
        bids_cnn.predict(maps, own, "severity", model="linear", preset="quick")
        for own in (people, people.sample(frac=1, random_state=0))
    )
    assert found.metrics.set_index("metric")["value"]["mae"] < 5
    assert found.p_value < 0.01 < 0.05 < shuffled.p_value


def test_a_users_network_predicts_from_two_kinds_of_map(tmp_path):
    maps = {"md": [changed(n, "MSA" * (n % 2)) for n in range(24)], "gm": [md_map(n) > 1e-3 for n in range(24)]}
    people, model = pd.DataFrame({"ill": [0, 1] * 12}), f"{REPOSITORY}/examples/my_network.py:pooled"
    found = bids_cnn.predict(maps, people, "ill", model=model, preset="quick", save_to=tmp_path / "saved")
    assert found.metrics.set_index("metric")["value"]["auc"] > 0.9
    with pytest.raises(DataError, match="needs the maps md, gm"):
        bids_cnn.load_model(tmp_path / "saved").predict(maps["md"])
