import subprocess
import sys
from pathlib import Path

import pytest
from helpers import dataset, edit_participants, finished_maps, run, save_dwi, snapshot, write

from bids_cnn.bids.names import ScanName
from bids_cnn.bids.output import write_settings
from bids_cnn.bids.records import Record
from bids_cnn.cli.arguments import read_arguments
from bids_cnn.cli.parser import build_parser
from bids_cnn.engine.resources import worker_count
from bids_cnn.settings import Settings


def settings(*words):
    return read_arguments(build_parser(), ["in", "out", "group", *map(str, words)])[1]


def test_help_loads_nothing_heavy():
    code = "import sys; from bids_cnn.cli.main import build_parser; build_parser().format_help(); print(*sys.modules)"
    assert not {"numpy", "tensorflow", "nipype"} & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )


def test_the_usual_spellings_mean_the_same():
    usual = settings(
        "--participant-label", "a_b", "--nprocs", 3, "--mem", 2048, "--session-label", 1, "--intensities", -2.5
    )
    assert (
        settings("--participant_label=a_b", "--n_cpus", 3, "--mem_gb", 2, "--session-id", 1, "--intensities", -2.5)
        == usual
    )
    assert (usual.participant_label, usual.mem_mb, settings("--mem", "2G").mem_mb) == (("a_b",), 2048, 2048)


def test_written_settings_read_back_and_flags_override_them(tmp_path):
    chosen = settings(
        "--intensities", -5, 0.5, "--model", "n.py:f", "linear", "--skip-bids-validation", "--mem", 900, "-d", "x"
    )
    write_settings(tmp_path / "s.toml", chosen)
    assert settings("--config", tmp_path / "s.toml") == chosen
    assert settings("--model", "paper", "--config", tmp_path / "s.toml").model == ("paper",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("random_sede = 1", "did you mean 'random-seed'"),
        ("preset = 'slow'", "invalid choice"),
        ("folds = [3, 4]", "cannot be"),
        ("a b", "Cannot read"),
    ],
)
def test_a_wrong_setting_is_refused(tmp_path, text, message):
    assert message in run("in", "out", "group", "--config", write(tmp_path / "s.toml", text), status=64)


@pytest.fixture
def raw(tmp_path):
    save_dwi(dataset(tmp_path / "raw"), "sub-01")
    return tmp_path / "raw"


def test_each_kind_of_failure_has_its_exit_status(raw, tmp_path):
    out = tmp_path / "out"
    run(raw, out, "session", status=17)
    run(raw, out, "participant", "--participant-label", "02", status=18)
    assert "did you mean --regions" in run(raw, out, "group", "--regoins", "x", status=64)
    run(tmp_path / "absent", out, "participant", status=66)
    assert "participant level makes them" in run(raw, out, "group", status=66)
    run(raw, write(tmp_path / "file", "") / "out", "participant", status=73)
    assert "at least 10 people" in run(finished_maps(tmp_path / "few", range(3)), out, "group", status=65)
    (raw / "dataset_description.json").unlink()
    run(raw, out, "participant", status=16)


def test_no_dataset_is_ever_written_into(raw, tmp_path):
    other = dataset(tmp_path / "fmriprep", "fMRIPrep")
    before = snapshot(tmp_path)
    for output in (raw, raw / "sub-01/out", other):
        run(raw, output, "participant", status=64)
    run(raw, tmp_path / "out", "participant", "-w", raw / "work", status=64)
    assert snapshot(tmp_path) == before


def test_a_dry_run_gives_the_plan_and_writes_nothing(raw, tmp_path):
    assert "1 dwi scan(s) of 1 participant(s); 1 to process" in run(raw, tmp_path / "out", "participant", "--dry-run")
    assert "about 1760 fits" in run(
        finished_maps(tmp_path / "maps", range(13)),
        tmp_path / "out",
        "group",
        "--dry-run",
        "--preset",
        "paper",
        "--experiments",
        "curves",
    )
    assert not (tmp_path / "out").exists()


def test_the_grant_limits_the_workers(monkeypatch, tmp_path):
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "6")
    assert worker_count(Settings(tmp_path, tmp_path), 1) == 6
    assert worker_count(Settings(tmp_path, tmp_path, omp_nthreads=2), 1) == 3
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")
    assert worker_count(Settings(tmp_path, tmp_path), 250) == 2


@pytest.mark.parametrize(
    ("own", "limit"), [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/memory.limit_in_bytes")]
)
def test_a_memory_limit_anywhere_above_the_process_limits_the_workers(monkeypatch, tmp_path, own, limit):
    monkeypatch.setattr("bids_cnn.engine.resources._OWN_CGROUPS", write(tmp_path / "own", own))
    monkeypatch.setattr("bids_cnn.engine.resources._CGROUPS", tmp_path)
    write(tmp_path / "job/step/memory.max", "max")
    write(tmp_path / limit, str(300 * 2**20))
    assert worker_count(Settings(tmp_path, tmp_path, nprocs=8), 100) == 3


def test_all_that_headers_and_tables_give_away_is_said_before_any_work(raw, tmp_path):
    save_dwi(raw, "sub-few", slice(0, 5))
    save_dwi(raw, "sub-nob0", slice(1, None))
    write(save_dwi(raw, "sub-short").with_name("sub-short_dwi.bval"), "0 1000")
    write(save_dwi(raw, "sub-empty"), b"")
    cut = save_dwi(raw, "sub-cut")
    write(cut, cut.read_bytes()[:-2000])
    link = save_dwi(raw, "sub-link")
    link.unlink()
    link.symlink_to("absent")
    said = run(raw, tmp_path / "out", "participant", "--stop-on-first-crash", status=65).splitlines()
    causes = {"few": "fewer than 6", "nob0": "no b = 0", "short": "2 values", "link": "datalad get"}
    for name, cause in (causes | {"empty": "empty", "cut": "cut short"}).items():
        assert [cause in line for line in said if f"sub-{name}_dwi.nii.gz" in line] == [True], name
    assert not list(tmp_path.glob("out/sub-*"))


def test_a_record_from_a_newer_version_is_not_overwritten(raw, tmp_path):
    record = write(tmp_path / "out/sub-01/log/sub-01_dwi.json", '{"format": 99}')
    assert "upgrade" in run(raw, tmp_path / "out", "participant", status=65)
    assert record.read_text() == '{"format": 99}'


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--mem", "9" * 400, "not a size"),
        ("--use-plugin", "plugin: SLURMGraph", "does not wait"),
        ("--use-plugin", "plugin: Slurm", "names a nipype plugin"),
        ("--hypothesis", "a = " + "[" * 5000, "not valid TOML"),
    ],
    ids=lambda value: value[:20],
)
def test_an_option_that_cannot_work_is_refused(raw, tmp_path, option, value, message):
    given = write(tmp_path / "file", value) if " " in value else value
    assert message in run(raw, tmp_path / "out", "group", option, given, status=64)


def test_an_incomplete_result_folder_gets_a_message(raw, tmp_path):
    write(tmp_path / "out/group/apmaps/study.json", {"format": 1})
    assert "incomplete" in run(raw, tmp_path / "out", "group", "--reports-only", status=65)


def test_a_b0_only_run_is_passed_over_beside_a_real_one_and_refused_alone(raw, tmp_path):
    for stem in ("sub-01_acq-b0", "sub-02"):
        save_dwi(raw, stem, slice(0, 1))
    said = run(raw, tmp_path / "out", "participant", "--dry-run", status=65)
    assert "Left out sub-01_acq-b0_dwi" in said
    assert "sub-02_dwi.nii.gz: it has no direction" in said
    assert "1 to process" in said


def test_markup_in_a_record_stays_text(raw, tmp_path):
    Record(ScanName("sub-01", "dwi"), notes=("<b>bold",)).write(tmp_path / "out")
    run(raw, tmp_path / "out", "participant", "--reports-only")
    assert "&lt;b&gt;bold" in (tmp_path / "out/sub-01.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--study", "criteria", "--map", "md"), "--map names another"),
        (("--study", "screen", "--regions", "putamen"), "--regions would have no effect"),
        (("--study", "apmaps", "--target", "age"), "--target would have no effect"),
        (("-d", "empty"), "Nothing in"),
    ],
)
def test_an_option_is_used_or_refused(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    Path("empty").mkdir()
    assert message in run(finished_maps(tmp_path / "maps", range(2), grey=True), "out", "group", *options, status=64)


def test_a_study_that_nobody_asked_for_is_left_out_of_a_cohort_too_small_for_it(tmp_path):
    maps = finished_maps(tmp_path / "maps", range(20))
    edit_participants(maps, diagnosis=["control"] * 8 + ["PD"] * 12)
    said = run(maps, tmp_path / "out", "group", "--dry-run")
    assert "too small for. The APMap study needs at least 10" in said
    assert "Predict (diagnosis from md): 20 people" in said
    run(maps, tmp_path / "out", "group", "--dry-run", "--study", "apmaps", "predict", status=65)
