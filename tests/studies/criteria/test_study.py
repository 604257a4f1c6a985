"""The criteria study through the command, on simulated boxes whose shape follows their ratings."""

import shutil

import numpy as np
import pytest
from helpers import (
    REPOSITORY,
    assert_sound_results,
    edit_participants,
    finished_maps,
    grey_box,
    person,
    run,
    save_box,
    table,
    write,
)
from scipy import ndimage

from bids_cnn.bids.images import read_volume
from bids_cnn.spatial.grids import HIPPOCAMPI_BOX
from bids_cnn.spatial.regions import atlas_mask


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    maps = finished_maps(tmp_path_factory.mktemp("criteria") / "maps", range(42), md=False, grey=True)
    people = table(maps / "participants.tsv")
    people.loc[0, "C1_L"] = np.nan
    people.iloc[:40].to_csv(maps.parent / "ratings.csv", sep=";", decimal=",", index=False)
    options = ("--ratings", maps.parent / "ratings.csv", "--folds", 3, "--epochs", 8)
    run(maps, maps.parent / "out", "group", *options)
    return maps, maps.parent / "out/group/criteria", options


def test_every_target_is_measured_and_the_sum_is_learnt(study):
    metrics = table(study[1] / "metrics.tsv").set_index(["model", "target", "metric"])
    names = ("C1", "C2", "C3", "C5", "SC_add", "SC", "C0", "C0_from_SC_add", "C0_from_SC")
    assert set(metrics.loc["linear"].index.get_level_values("target")) == {
        f"{name}_{side}" for name in names for side in "LR"
    }
    assert all(metrics.loc["compact", f"SC_add_{side}", "icc"]["value"] > 0.7 for side in "LR")
    page = (study[1] / "report.html").read_text()
    assert "age, sex alone" in page
    assert "compact-ridge" in page
    assert_sound_results(study[1])


def test_every_rated_person_is_tested_and_everyone_gets_a_grade_within_the_scale(study):
    split, people = table(study[1] / "split.tsv"), table(study[1] / "people.tsv")
    assert (len(split), split["fold"].nunique()) == (40, 3)
    assert people["source"].tolist() == ["rater"] * 80 + ["model"] * 4
    assert people["SC"].between(0, 8).all()
    assert people["call"].isin([0, 0.5, 1]).all()
    np.testing.assert_allclose(people[["p_none", "p_partial", "p_total"]].sum(axis=1), 1, atol=1e-4)
    found = table(study[1] / "prevalence.tsv").set_index(["side", "class"]).loc["L", "total"]
    truth = np.mean([person(number).ratings()["C0_L"] == 1 for number in range(42)])
    assert found["ci_low"] < truth < found["ci_high"]
    assert found["prevalence"] == pytest.approx(truth, abs=0.03)


def test_ratings_of_new_people_validate_a_saved_model_and_a_missing_hippocampus_is_not_graded(study, tmp_path):
    new = finished_maps(tmp_path / "new", range(50, 66), md=False, grey=True)
    save_box(new, "sub-050", grey_box(50) * ~ndimage.binary_dilation(atlas_mask("left-hippocampus", HIPPOCAMPI_BOX)))
    ratings = write(tmp_path / "r.tsv", table(new / "participants.tsv")[1:].to_csv(sep="\t", index=False))
    run(new, tmp_path / "out", "group", "--apply", study[1] / "models/compact", "--ratings", ratings, "--nprocs", 1)
    folder = tmp_path / "out/group/applied"
    assert table(folder / "metrics.tsv").query("target == 'SC_add_L' and metric == 'icc'")["value"].item() > 0.6
    left, right = table(folder / "people.tsv")[:2].to_dict("records")
    assert np.isnan(left["call"])
    assert "too little grey matter" in left["flag"]
    assert right["source"] == "model"
    found = table(folder / "prevalence.tsv").query("`class` == 'total'").set_index("side")
    assert found["left_out"].to_dict() == {"L": 1, "R": 0, "either": 1, "both": 1}
    assert_sound_results(folder)


def test_a_saved_model_repeats_its_predictions_and_withholds_those_it_learnt(study, tmp_path):
    run(study[0], tmp_path, "group", "--apply", study[1] / "models", "--nprocs", 1)
    applied, trained = (table(path / "predictions.tsv") for path in (tmp_path / "group/applied", study[1]))
    seen = trained["seen_in_training"]
    assert applied["seen_in_training"].equals(seen)
    assert applied.loc[seen, "SC_add_L"].isna().all()
    np.testing.assert_allclose(applied.loc[~seen, "SC_add_L"], trained.loc[~seen, "SC_add_L"], atol=1e-4)


def test_under_the_papers_preset_a_quarter_is_held_out_and_never_touches_the_models(study, tmp_path):
    maps, options = (
        shutil.copytree(study[0], tmp_path / "maps"),
        ("--preset", "paper", "--model", "linear", "--nprocs", 1),
    )
    run(maps, tmp_path / "first", "group", *study[2][:2], *options)
    split = table(tmp_path / "first/group/criteria/split.tsv")
    assert split["set"].value_counts().to_dict() == {"train": 30, "test": 10}
    for number, name in enumerate(split.query("set == 'test'")["participant_id"]):
        save_box(maps, name, grey_box(100 + number) ** 2)
    run(maps, tmp_path / "second", "group", *study[2][:2], *options)
    first, second = (np.load(tmp_path / run / "group/criteria/models/linear/fold-0.npz") for run in ("first", "second"))
    assert all(np.array_equal(first[name], second[name]) for name in first)


def test_one_head_under_two_ids_does_not_make_random_ratings_look_learnt(tmp_path):
    maps, rng = finished_maps(tmp_path / "maps", range(100), md=False, grey=True), np.random.default_rng(0)
    for number in range(50):  # With 50 heads, a chance ICC has a standard deviation of about 0.14.
        save_box(maps, f"sub-{number + 50:03}", grey_box(number))
    edit_participants(maps, **{f"C{n}_{side}": np.tile(rng.integers(0, 3, 50), 2) for n in "1235" for side in "LR"})
    options = ("--study", "criteria", "--model", "linear", "--nprocs", 1)
    assert "look like one person" in run(maps, tmp_path / "out", "group", *options)
    metrics = table(tmp_path / "out/group/criteria/metrics.tsv").query("metric == 'icc'")
    assert metrics["value"].max() < 0.4
    folds = list(table(tmp_path / "out/group/criteria/split.tsv")["fold"])
    assert folds[:50] == folds[50:]


def test_a_change_planted_on_the_left_moves_the_left_prediction_and_shows_there(tmp_path):
    maps, left = (
        finished_maps(tmp_path / "maps", range(32), md=False, grey=True),
        atlas_mask("left-hippocampus", HIPPOCAMPI_BOX),
    )
    grades, rows = np.random.default_rng(0).integers(0, 3, (32, 2)), ["participant_id,loss_L,loss_R"]
    for number, (on_left, on_right) in enumerate(grades):
        save_box(maps, f"sub-{number:03}", grey_box(number) * (1 - 0.3 * np.float32(on_left) * left))
        rows.append(f"{number:03},{on_left},{on_right * 0}")
    box = "box = {origin = [-54, -45, -48], shape = [73, 54, 34], spacing = 1.5}"
    scale = write(
        tmp_path / "s.toml", f'name = "<b>Loss"\nsides = ["L", "R"]\n{box}\n[criteria.loss]\ngrades = [0, 1, 2]\n'
    )
    run(
        maps,
        tmp_path / "out",
        "group",
        "--scale",
        scale,
        "--ratings",
        write(tmp_path / "r.csv", "\n".join(rows)),
        "--preset",
        "quick",
        "--epochs",
        12,
        "--nprocs",
        1,
    )
    folder = tmp_path / "out/group/criteria"
    unseen = table(folder / "predictions.tsv")
    slopes = [np.polyfit(grades[unseen.index, 0], unseen[f"loss_{side}"], 1)[0] for side in "LR"]
    assert slopes[0] > 0.7
    assert abs(slopes[1]) < 0.15
    weights = np.abs(read_volume(folder / "saliency/compact_loss_L_weights.nii.gz").data)
    assert left.flat[np.argsort(weights, axis=None)[-100:]].mean() > 0.8
    assert "<b>Loss" not in (folder / "report.html").read_text()


@pytest.mark.parametrize("model", ["paper", f"{REPOSITORY}/examples/my_network.py:pooled"], ids=["paper", "own"])
def test_other_networks_run_through_the_study(study, tmp_path, model):
    box = "box = {origin = [-39, -36, -33], shape = [18, 17, 16], spacing = 2}"
    scale = write(
        tmp_path / "s.toml", f'name = "x"\n{box}\n[criteria.C1_L]\nrange = [0, 2]\n[criteria.C3_L]\nrange = [0, 2]\n'
    )
    run(
        study[0],
        tmp_path / "out",
        "group",
        "--scale",
        scale,
        "--preset",
        "quick",
        "--model",
        model,
        "--epochs",
        25,
        "--nprocs",
        1,
    )
    assert table(tmp_path / "out/group/criteria/metrics.tsv").query("metric == 'pearson_r'")["value"].mean() > 0.4


def test_bad_ratings_stop_the_study_before_any_training(study, tmp_path):
    ratings = write(tmp_path / "r.csv", study[2][1].read_text() + "sub-041;30;F;3;0;0;0;0;0;0;0;0;0\n")
    assert "row 42, column C1_L" in run(study[0], tmp_path / "out", "group", "--ratings", ratings, status=65)
    assert {path.name for path in tmp_path.glob("out/.store/*")} <= {"overview.lock"}


def test_ids_that_lost_their_zeros_stop_the_study(study, tmp_path):
    ratings = write(tmp_path / "r.csv", study[2][1].read_text().replace("sub-00", ""))
    assert "leading zeros" in run(study[0], tmp_path / "out", "group", "--ratings", ratings, status=65)


def test_no_weighted_sum_of_a_models_arrays_gives_a_training_map(study):
    """The best sum is found here with the map in hand, which nobody who wanted to read it back would have."""
    people = table(study[1] / "split.tsv").query("set == 'train'")["participant_id"].str[4:].astype(int)
    boxes = np.stack([grey_box(number).ravel() / grey_box(number).max() for number in people], axis=1)
    arrays = [array for path in study[1].glob("models/linear/*.npz") for array in np.load(path).values()]
    saved = np.concatenate([array.reshape(-1, len(boxes)) for array in arrays if array.size >= len(boxes)]).T
    known = np.column_stack([saved / saved.std(axis=0), boxes.mean(axis=1)]).astype(float)
    left = boxes - known @ np.linalg.lstsq(known, boxes, rcond=1e-6)[0]
    assert (left.var(axis=0) / (boxes - boxes.mean(axis=1, keepdims=True)).var(axis=0)).min() > 0.2


def test_a_ridge_that_would_span_its_few_maps_is_not_saved(study, tmp_path):
    options = ("--preset", "quick", "--model", "linear", "--participant-label", *(f"{n:03}" for n in range(13)))
    assert "linear model was not saved" in run(study[0], tmp_path, "group", *options, "--nprocs", 1)
    assert not (tmp_path / "group/criteria/models").exists()


@pytest.fixture(scope="module")
def grouped(study, tmp_path_factory):
    """A study in which the patients are those inverted on the left, 8 were queued, and sub-007 alone has C5_R."""
    root = tmp_path_factory.mktemp("grouped")
    maps = shutil.copytree(study[0], root / "maps")
    people = table(maps / "participants.tsv")
    edit_participants(maps, group=np.where(people["C0_L"] > 0, "patient", "control"))
    ratings = people[:38].assign(selection=["random"] * 30 + ["queue"] * 8, C5_R=2 * (np.arange(38) == 7))
    path = write(root / "r.csv", ratings.to_csv(index=False))
    run(maps, root / "out", "group", "--ratings", path, "--preset", "quick", "--model", "linear", "--nprocs", 1)
    return root / "out/group/criteria"


def test_a_grade_that_one_person_alone_has_does_not_put_their_map_in_the_model(grouped):
    boxes = np.stack([grey_box(number).ravel() / grey_box(number).max() for number in range(38)])
    own = boxes[7] - boxes.mean(axis=0)
    weights = np.load(grouped / "models/linear/fold-0.npz")["member0.weights"].reshape(12, -1)
    unexplained = own - weights.T @ np.linalg.lstsq(weights.T, own, rcond=1e-6)[0]
    assert unexplained.var() / own.var() > 0.5


def test_applied_ratings_are_about_the_session_that_training_would_take(study, tmp_path):
    """``ses-post`` sorts before ``ses-pre``. Half are rated at the later visit, and half name none."""
    new = finished_maps(tmp_path / "new", range(50, 56), md=False, grey=True)
    for number in range(50, 56):
        shutil.rmtree(new / f"sub-{number:03}")
        save_box(new, f"sub-{number:03}_ses-pre", grey_box(number))
        save_box(new, f"sub-{number:03}_ses-post", grey_box(number + 6))
    ratings = table(new / "participants.tsv").assign(session=["post"] * 3 + [None] * 3, C0_L=1)
    path = write(tmp_path / "r.csv", ratings.to_csv(index=False))
    run(new, tmp_path / "out", "group", "--apply", study[1] / "models/linear", "--ratings", path, "--nprocs", 1)
    people = table(tmp_path / "out/group/applied/people.tsv").query("side == 'L' and source == 'rater'")
    assert people["session_id"].tolist() == ["ses-post"] * 3 + ["ses-pre"] * 3
    found = table(tmp_path / "out/group/applied/prevalence.tsv").iloc[0]
    assert found[["side", "prevalence", "people", "rated"]].tolist() == ["L", 1, 6, 6]


def test_a_new_cohort_without_ratings_gets_no_interval_and_its_flagged_sides_are_not_counted(study, tmp_path):
    new = finished_maps(tmp_path / "new", range(50, 56), md=False, grey=True)
    save_box(new, "sub-050", np.sqrt(grey_box(50)))
    write(new / "participants.tsv", "participant_id\n" + "".join(f"sub-{n:03}\n" for n in range(50, 56)))
    run(new, tmp_path / "out", "group", "--apply", study[1] / "models/linear", "--nprocs", 1)
    folder = tmp_path / "out/group/applied"
    people = table(folder / "people.tsv").query("side == 'L'")
    assert people["flag"].notna().tolist() == [True] + [False] * 5
    found = table(folder / "prevalence.tsv").iloc[0]
    assert found["prevalence"] == pytest.approx(people["p_total"][1:].mean(), abs=1e-4)
    assert np.isnan(found["ci_low"])
    assert "3 or more of these people, rated at random" in (folder / "report.html").read_text()
    assert_sound_results(folder)


def test_groups_are_compared_and_queued_people_do_not_judge_the_model(grouped):
    assert set(table(grouped / "metrics.tsv")["n"]) == {30}
    found = table(grouped / "comparisons.tsv").set_index(["comparison", "class", "side", "group"]).sort_index()
    assert found.loc[("groups", "any", "L", "patient"), "q_value"] < 0.01
    assert found.loc[("groups", "any", "L", "patient"), "difference"] > 0.8
    assert found.loc[("sides", "any", "L", "patient"), "difference"] > 0
    assert "The groups differ" in (grouped / "report.html").read_text()
    assert_sound_results(grouped)


def test_ratings_of_another_dataset_are_refused(study, tmp_path):
    path = write(tmp_path / "r.csv", study[2][1].read_text().replace("sub-", "sub-x"))
    options = ("--apply", study[1] / "models/linear", "--ratings", path, "--nprocs", 1)
    assert "rates nobody in this dataset" in run(study[0], tmp_path / "out", "group", *options, status=65)
