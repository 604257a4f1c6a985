"""The APMap study and its models through the command, on simulated maps."""

import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import (
    QUICKLY,
    REPOSITORY,
    assert_sound_results,
    dataset,
    edit_participants,
    finished_maps,
    md_map,
    run,
    save,
    save_md,
    strings_in,
    table,
    write,
)
from scipy import ndimage, stats

import bids_cnn
from bids_cnn.bids.deidentify import pseudonymize
from bids_cnn.bids.maps import Map
from bids_cnn.cohort import map_checks
from bids_cnn.engine.cache import Cache
from bids_cnn.engine.jobs import Runner
from bids_cnn.engine.stacks import Stack
from bids_cnn.models.saved import open_models
from bids_cnn.settings import Settings
from bids_cnn.spatial.grids import GRID_3MM, Volume
from bids_cnn.studies.apmaps.curves import LEVELS
from bids_cnn.studies.apmaps.experiments import run_pairs
from bids_cnn.studies.apmaps.inference import Cases, anova
from bids_cnn.studies.apmaps.levels import Levels
from bids_cnn.studies.apmaps.measuring import Answer, Bench
from bids_cnn.studies.apmaps.protocol import read_design
from bids_cnn.studies.regions import load_region

EVERYTHING = ("--preset", "quick", "--model", "compact", "linear", "region-median")
EVERYTHING += ("--regions", "cerebellum", "putamen", "--intensities", 0.05, 30)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    maps = finished_maps(tmp_path_factory.mktemp("apmaps") / "maps", range(20))
    edit_participants(maps, family=[f"<b>{number // 2}" for number in range(20)], site=["<i>A", "B"] * 10)
    run(maps, maps.parent / "out", "group", *EVERYTHING, "--family", "family", "--epochs", 6)
    return SimpleNamespace(maps=maps, results=maps.parent / "out/group/apmaps")


def test_a_large_change_is_seen_and_a_tiny_one_is_not(study):
    curves = table(study.results / "fits.tsv").query("experiment == 'curves'")
    accuracy = curves.groupby(["intensity", "model", "trained_on"])["accuracy"].mean()
    assert accuracy[0.05].between(0.4, 0.6).all()
    assert (accuracy[30] > 0.9).all()


def test_families_stay_together_and_everyone_is_tested_once(study):
    folds = table(study.results / "split.tsv").set_index("participant_id")["fold"]
    assert folds.tolist()[::2] == folds.tolist()[1::2]
    scores = table(study.results / "scores.tsv")
    assert scores["fold"].tolist() == folds[scores["participant_id"]].tolist()
    points = scores.query("experiment == 'curves'").groupby(["model", "trained_on", "intensity"])
    assert set(points.size()) == {40}


def test_the_tables_follow_from_the_scores(study):
    scores = table(study.results / "scores.tsv").query("model == 'linear' and experiment == 'pairs'")
    fits = table(study.results / "fits.tsv").query("model == 'linear' and experiment == 'pairs'")
    pairs = table(study.results / "pairs.tsv").query("model == 'linear'")

    twins = scores.query("levels == 'H/H' and fold == 2 and altered == 1")
    sensitivity = fits.query("levels == 'H/H' and fold == 2")["sensitivity"].item()
    assert sensitivity == pytest.approx((twins["score"] > 0).mean(), abs=1e-5)

    scores = scores.assign(right=(scores["score"] > 0) == scores["altered"])
    accuracies = scores.pivot_table("right", "levels", ["fold", "participant_id"])
    families = [int(person[-3:]) // 2 for _, person in accuracies.columns]
    cases = Cases(accuracies.columns.get_level_values("fold").to_numpy(), np.array(families))
    assert len(pairs) == 16
    assert pairs["anova_p"].iloc[0] == pytest.approx(anova(accuracies.to_numpy(), cases), rel=1e-3)
    assert len(table(study.results / "transfer.tsv")) == 3 * 7


def test_saliency_finds_the_putamen_and_random_weights_do_not(study):
    saliency = table(study.results / "saliency.tsv").query("region == 'putamen'")
    ranks = saliency.set_index(["model", "method"])["region_rank"]
    assert ranks["compact", "gradient"] == ranks["linear", "weights"] == 1
    assert ranks["compact", "random"] > 1


def test_the_report_stands_alone_and_can_be_drawn_again(study):
    page = (study.results / "report.html").read_text()
    assert "The data is simulated" in page
    assert f"{pseudonymize('InstitutionName', '<i>A')} (10)" in page
    assert "&lt;i&gt;" not in page
    assert "<i>" not in page
    assert_sound_results(study.results)
    assert "earlier version" not in page
    assert not re.search(r"[a-z]\.[A-Z]", page.partition("<h2>Methods")[2]), "two sentences run together"
    (study.results / "report.html").unlink()
    run(study.maps, study.results.parents[1], "group", "--reports-only")
    assert (study.results / "report.html").read_text() == page


def test_a_saved_model_holds_no_id_or_map(study, tmp_path):
    folder = next((study.results / "models").glob("linear-putamen-*"))
    assert "sub-0" not in strings_in(folder)
    leaking = shutil.copytree(folder, tmp_path / "model")
    np.savez(leaking / "shared.npz", people=np.array(["sub-000"]))
    assert "sub-000" in strings_in(leaking), "the search for an id cannot fail"
    brain = md_map(0) > 0
    deviations = np.stack([md_map(number)[brain] / np.median(md_map(number)[brain]) for number in range(20)])
    centre = np.zeros(brain.shape)
    stored = np.load(folder / "fold-0.npz")
    centre[tuple(slice(*ends) for ends in stored["member0.scaling.box"])] = stored["member0.scaling.centre"][..., 0]
    centre = centre[brain]
    assert np.isclose(deviations, centre, rtol=0.002).mean(axis=1).max() < 0.3


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """Twelve new people, half with a changed putamen, and one from the training study with a second session."""
    root = finished_maps(tmp_path_factory.mktemp("clinic") / "maps", range(30, 42))
    for number in range(30, 36):
        save_md(root, f"sub-{number:03}", bids_cnn.alter(md_map(number), {"putamen": 40}))
    edit_participants(root, diagnosis=["MSA"] * 6 + ["control"] * 6)
    save_md(root, "sub-old_ses-1", md_map(0))
    save_md(root, "sub-old_ses-2", md_map(50))
    return root


def test_patients_are_told_from_controls(study, clinic, tmp_path):
    run(clinic, tmp_path, "group", "--apply", study.results / "models", "--nprocs", 1)
    every = table(tmp_path / "group/applied/predictions.tsv").set_index(["model", "scan"])
    assert (every.loc["region-median"]["any_region"][:12] > 3).tolist() == [True] * 6 + [False] * 6
    assert not {"flagged", "cut"} & set(every)
    assert every.loc["linear"]["putamen"][:6].min() > every.loc["linear"]["any_region"][6:].max()
    predictions = every.loc["compact"]
    assert predictions.index[predictions["seen_in_training"]].tolist() == ["sub-old_ses-1_dwi", "sub-old_ses-2_dwi"]
    assert (predictions["putamen"] > predictions["cerebellum"]).iloc[:6].all()
    roc = table(tmp_path / "group/applied/roc.tsv").set_index(["model", "target"])
    assert roc.loc[("compact", "any_region"), "auc"] > 0.9
    assert ("age, sex alone", "baseline") in roc.index
    assert "For research only" in (tmp_path / "group/applied/report.html").read_text()

    model = bids_cnn.load_model(*(study.results / "models").glob("compact-*"))
    assert model.predict([md_map(40)])["any_region"].item() == pytest.approx(
        predictions.loc["sub-040_dwi", "any_region"], rel=1e-3
    )


def test_a_person_is_scored_only_by_the_fold_that_never_saw_them(study):
    folder = next((study.results / "models").glob("region-median-putamen-*"))
    found = bids_cnn.load_model(folder).predict(map(md_map, range(20)))["putamen"].to_numpy()
    originals = table(study.results / "scores.tsv").query(
        "experiment == 'patchy' and model == 'region-median' and trained_on == 'putamen' and altered == 0"
    )
    # Within a fold, the table's scores and the model's differ only by the cut and the unit.
    for _, tested in originals.query("intensity == 10").groupby("fold"):
        numbers = [int(person[-3:]) for person in tested["participant_id"]]
        assert stats.pearsonr(found[numbers], tested["score"]).statistic == pytest.approx(1, abs=1e-7)
    assert found.std() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(
    "resaved",
    [
        lambda data: data,
        lambda data: bids_cnn.alter(data, {"cerebellum": 27}),
        lambda data: np.round(data, 5),
        lambda data: ndimage.gaussian_filter(data, 0.7) * (data > 0),
    ],
    ids=["as it was", "altered", "rounded", "smoothed"],
)
def test_a_model_of_one_fold_scores_only_the_people_whom_it_never_saw(study, resaved, monkeypatch):
    # Smoothed maps would be refused before the model looks for its training participants among them.
    monkeypatch.setattr(map_checks, "MAX_FWHM_RATIO_BETWEEN_SITES", np.inf)
    folder = next((study.results / "models").glob("linear-putamen-*"))
    assert open_models([folder])[0].folds == 1
    found = bids_cnn.load_model(folder).predict([resaved(md_map(number)) for number in range(8)])
    tested = table(study.results / "split.tsv")["fold"][:8] == 1
    assert tested.any()
    assert found["putamen"].notna().tolist() == tested.tolist()


def test_the_better_single_region_is_chosen_on_the_validation_people(tmp_path):
    """The two regions' answers are made up, so that validation and test people disagree on which is better."""
    design = read_design(Settings(tmp_path, tmp_path, model=("linear",), regions=("cerebellum", "putamen")))
    maps = Stack("", "<f4", (), (), ())
    bench = Bench(design, maps, np.ones((20, 2, 2), bool), design.split(np.arange(20)), Runner(Cache(tmp_path)))
    levels = Levels({("linear", name): [dict.fromkeys(LEVELS, 5.0)] * 5 for name in design.signs})
    good = np.array([[-1.0, 1], [-2, 2]])

    def made_up(question):
        if question.tested_on == ("putamen",):
            return Answer(validation=good, test=-good, people=np.arange(2), cut=0)
        return Answer(validation=-good, test=good, people=np.arange(2), cut=0)

    bench.answer = lambda questions: {question: made_up(question) for question in questions}
    singles = [trial.condition for trial in run_pairs(bench, levels) if trial.condition.experiment == "single"]
    assert {condition.tested_on for condition in singles} == {"putamen"}


def test_the_patchy_threshold_stands_beside_the_exact_one(study):
    found = table(study.results / "thresholds.tsv").dropna(subset="patchy_threshold")
    assert len(found) >= 4
    assert (found["patchy_ci_low"] <= found["patchy_threshold"]).all()


def test_damaged_newer_and_mismatched_models_are_refused(study, clinic, tmp_path):
    model = shutil.copytree(next((study.results / "models").glob("linear-putamen-*")), tmp_path / "model")
    other = dataset(shutil.copytree(clinic, tmp_path / "other"), "QSIRecon")
    assert "make them the same way" in run(other, tmp_path / "out", "group", "--apply", model, status=65)
    write(model / "fold-0.npz", (model / "fold-0.npz").read_bytes()[:-9])
    assert "damaged" in run(clinic, tmp_path / "out", "group", "--apply", model, status=65)
    write(model / "model.json", json.loads((model / "model.json").read_text()) | {"format": 99})
    assert "upgrade" in run(clinic, tmp_path / "out", "group", "--apply", model, status=65)


def test_shards_and_any_number_of_workers_give_the_same_tables(study, tmp_path):
    options = ("group", *QUICKLY[:-2], "--model", "compact", "linear", "--epochs", 2)
    run(study.maps, tmp_path / "whole", *options, "--nprocs", 2)
    run(study.maps, tmp_path / "parts", *options, "--shard", "2/2", "--nprocs", 1)
    assert len(list(tmp_path.glob("parts/.store/*.result.npz"))) == 3
    assert not (tmp_path / "parts/group").exists()
    run(study.maps, tmp_path / "parts", *options, "--nprocs", 1)
    assert not list(tmp_path.glob("parts/.store/array-*"))
    for name in ("scores", "thresholds", "split"):
        assert len({(tmp_path / out / f"group/apmaps/{name}.tsv").read_text() for out in ("whole", "parts")}) == 1


def test_the_tasks_of_an_array_read_the_maps_once_unless_one_changes(study, tmp_path, monkeypatch):
    data = shutil.copytree(study.maps, tmp_path / "data")
    opened = []
    read = Map.read

    def noting(one):
        opened.append(one.path)
        return read(one)

    monkeypatch.setattr(Map, "read", noting)
    command = (data, tmp_path / "out", "group", *QUICKLY[:-2], "--model", "linear")

    def task(number):
        opened.clear()
        run(*command, "--shard", f"{number}/3")
        return sorted(opened), set(tmp_path.glob("out/.store/*.result.npz"))

    first, fits = task(1)
    assert len(first) >= 10
    second, more_fits = task(2)
    assert second == []
    assert len(more_fits) == 2 * len(fits)
    first[0].touch()
    assert task(3)[0] == first
    stored = {path: path.stat().st_mtime_ns for path in task(3)[1]}
    run(*command)
    assert {path: path.stat().st_mtime_ns for path in stored} == stored
    assert len(list(tmp_path.glob("out/.store/*.result.npz"))) == 6  # Three fits, and their scores.


def test_a_users_network_is_checked_first_then_trained_and_applied(study, clinic, tmp_path):
    file = write(
        tmp_path / "net.py", (REPOSITORY / "examples/my_network.py").read_text().replace("Dense(outputs", "Dense(7")
    )
    options = ("group", *QUICKLY, "--model", f"{file}:pooled", "--epochs", 2, "--first-folds", 1)
    assert "its shapes are" in run(study.maps, tmp_path / "out", *options, status=64)
    assert not (tmp_path / "out/.store").exists()
    shutil.copy(REPOSITORY / "examples/my_network.py", file)
    run(study.maps, tmp_path / "out", *options)
    file.unlink()
    model = bids_cnn.load_model(tmp_path / "out/group/apmaps")
    scores = model.predict(sorted(clinic.glob("sub-03*/dwi/*.nii.gz")))["putamen"]
    assert scores[:6].mean() > scores[6:].mean()


def test_the_papers_protocol_holds_a_fifth_out_of_ten_folds(tmp_path):
    options = ("--preset", "paper", "--model", "region-median", "--regions", "putamen", "--first-folds", 1)
    run(finished_maps(tmp_path / "maps", range(20)), tmp_path, "group", *options, "--nprocs", 1)
    split = table(tmp_path / "group/apmaps/split.tsv")
    fits = table(tmp_path / "group/apmaps/fits.tsv")
    assert (split["set"] == "test").sum() == 4
    assert split["fold"].nunique() == 10
    assert set(fits["intensity"]) > set(range(3, 100, 3))
    tested = table(tmp_path / "group/apmaps/scores.tsv")["participant_id"]
    assert set(tested) == set(split.query("set == 'test'")["participant_id"])


def test_a_decrease_is_measured_at_several_sample_sizes(study, tmp_path):
    options = ("--regions", "left-thalamus", "--direction", "decrease", "--experiments", "sample-size", "--folds", 3)
    run(study.maps, tmp_path, "group", *options, "--model", "region-median")
    found = table(tmp_path / "group/apmaps/thresholds.tsv").iloc[0]
    assert -60 < found["ci_low"] < found["threshold"] <= found["ci_high"] < 0
    assert table(tmp_path / "group/apmaps/sample_sizes.tsv")["train_people"].nunique() == 2
    assert_sound_results(tmp_path / "group/apmaps")


def test_a_mask_may_be_named_like_a_column(study, tmp_path):
    mask = save(tmp_path / "scan.nii.gz", Volume(load_region("putamen").mask().astype(np.uint8), GRID_3MM.affine))
    options = ("--experiments", "curves", "--intensities", 20, 20, "--first-folds", 1, "--nprocs", 1)
    run(study.maps, tmp_path, "group", "--regions", mask, "--model", "region-median", *options)
    assert len(table(tmp_path / "group/apmaps/scores.tsv")) == 2 * 4
    assert bids_cnn.load_model(tmp_path / "group/apmaps").predict([md_map(40)])["scan_score"].notna().all()
