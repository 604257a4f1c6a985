"""Runs that share one output directory. A stub stands in for the scans' workflow, which other tests cover."""

import dataclasses
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import nibabel as nib
import numpy as np
import pytest
from helpers import dataset, finished_maps, run, save, save_dwi, snapshot, table, write
from patients import PATCH, finished_scan, typical_volumes

from bids_cnn.bids.images import sidecar_of
from bids_cnn.bids.names import ScanName
from bids_cnn.bids.origins import SINGLE_FILE, identify_dataset, update_origin
from bids_cnn.bids.records import Record, read_records
from bids_cnn.engine.cache import Cache
from bids_cnn.engine.execution import Engine
from bids_cnn.engine.jobs import Runner
from bids_cnn.preprocessing.derivatives import describe_scan
from bids_cnn.settings import Settings
from bids_cnn.workflows import overview
from bids_cnn.workflows.cleanup import retire_scan
from bids_cnn.workflows.person import Person, ProcessScan
from bids_cnn.workflows.triage import select_scans, triage


@pytest.fixture(autouse=True)
def stub_workflow(monkeypatch):
    """Give every scan a lesion, typical volumes, and a placeholder for each of its images."""

    def make(job):
        root = job.cache.root
        record = finished_scan(root, job.scan.name.stem, typical_volumes(), patches=[PATCH])
        for file in record.files:
            if not (root / file).exists():
                write(root / file, "image")
        dataclasses.replace(record, sources=describe_scan(job.scan)["sources"]).write(root)
        return job.files()

    monkeypatch.setattr(ProcessScan, "make", make)
    monkeypatch.setattr(Engine, "run", Runner.run)
    monkeypatch.setattr("bids_cnn.workflows.answers.write_participant_report", write_stub_page)


def write_stub_page(root, participant):
    return write(root / f"{participant}.html", " ".join(str(record.name) for record in read_records(root, participant)))


def save_image(path, seed):
    return save(
        path, nib.Nifti1Image(np.random.default_rng(seed).random((32, 32, 32), np.float32), np.eye(4) * [5, 5, 5, 1])
    )


def save_dataset(root, **seeds):
    for label, seed in seeds.items():
        save_image(root / f"sub-{label}/anat/sub-{label}_T1w.nii", seed)
    return dataset(root)


def run_file(tmp_path, label, seed, *options):
    image = save_image(tmp_path / f"in/{label}.nii", seed)
    run(image, tmp_path / "out", "participant", "--scan-type", "T1w", "--participant-label", label, *options)


def read_verdicts(tmp_path, column="verdict"):
    return table(tmp_path / "out/group/verdicts.tsv").set_index("participant_id")[column].to_dict()


def list_usable(tmp_path):
    return table(tmp_path / "out/group/quality.tsv").query("usable")["scan"].tolist()


def test_dataset_run_keeps_verdict_of_single_file(tmp_path):
    run_file(tmp_path, "lone", 0)
    run(save_dataset(tmp_path / "raw", a=1), tmp_path / "out", "participant")
    assert read_verdicts(tmp_path) == {"sub-a": "unusual", "sub-lone": "unusual"}
    assert list_usable(tmp_path) == ["sub-a_T1w", "sub-lone_T1w"]
    assert set(table(tmp_path / "out/group/regions.tsv")["participant_id"]) == {"sub-a", "sub-lone"}


def test_dataset_run_keeps_verdicts_of_another_dataset(tmp_path):
    run(save_dataset(tmp_path / "first", a=1), tmp_path / "out", "participant")
    run(save_dataset(tmp_path / "second", b=2), tmp_path / "out", "participant")
    assert read_verdicts(tmp_path) == {"sub-a": "unusual", "sub-b": "unusual"}


def test_dataset_run_refuses_to_overwrite_another_image_of_the_same_name(tmp_path):
    run_file(tmp_path, "a", 0)
    before = snapshot(tmp_path / "out/sub-a")
    message = run(save_dataset(tmp_path / "raw", a=1), tmp_path / "out", "participant", status=64)
    assert "results of other images" in message
    assert snapshot(tmp_path / "out/sub-a") == before


def test_removed_participant_stays_withdrawn_after_move_and_single_file_run(tmp_path):
    run(save_dataset(tmp_path / "raw", a=1, b=2), tmp_path / "out", "participant")
    moved = (tmp_path / "raw").rename(tmp_path / "moved")
    shutil.move(moved / "sub-b", tmp_path)
    run(moved, tmp_path / "out", "participant")
    run_file(tmp_path, "lone", 0)
    assert list_usable(tmp_path) == ["sub-a_T1w", "sub-lone_T1w"]
    assert read_verdicts(tmp_path)["sub-b"] == "no verdict"

    shutil.move(tmp_path / "sub-b", moved)
    run(moved, tmp_path / "out", "participant")
    assert read_verdicts(tmp_path)["sub-b"] == "unusual"


def test_removed_participant_is_withdrawn_by_group_run_that_fails(tmp_path):
    raw = save_dataset(tmp_path / "raw", a=1, b=2)
    run(raw, tmp_path / "out", "participant")
    shutil.move(raw / "sub-b", tmp_path)
    run(raw, tmp_path / "out", "group", "--study", "apmaps", status=66)
    assert list_usable(tmp_path) == ["sub-a_T1w"]

    shutil.move(tmp_path / "sub-b", raw)
    run(raw, tmp_path / "out", "participant")
    assert list_usable(tmp_path) == ["sub-a_T1w", "sub-b_T1w"]


def test_write_overview_drops_removed_finished_map_of_its_own_dataset_only(tmp_path):
    maps = finished_maps(tmp_path / "maps", range(2))
    settings = Settings(maps, tmp_path / "out")
    overview.write_overview(settings, [Record(ScanName(f"sub-00{index}", "dwi")) for index in range(2)])
    shutil.rmtree(maps / "sub-001")
    overview.write_overview(settings)
    assert list_usable(tmp_path) == ["sub-000_dwi"]

    clinic = Settings(finished_maps(tmp_path / "clinic", [2]), tmp_path / "out")
    overview.write_overview(clinic, [Record(ScanName("sub-002", "dwi"))])
    assert list_usable(tmp_path) == ["sub-000_dwi", "sub-002_dwi"]


def test_renamed_scan_leaves_no_old_files_and_keeps_user_files(tmp_path):
    raw = save_dataset(tmp_path / "raw", a=1)
    run(raw, tmp_path / "out", "participant")
    own = write(tmp_path / "out/sub-a/anat/sub-a_desc-mine_mask.nii.gz", "the user's")
    (raw / "sub-a/anat/sub-a_T1w.nii").rename(raw / "sub-a/anat/sub-a_run-1_T1w.nii")
    save_image(raw / "sub-a/anat/sub-a_run-2_T1w.nii", 2)
    run(raw, tmp_path / "out", "participant")
    assert [path for path in snapshot(tmp_path / "out/sub-a") if "_run-" not in path.name] == [own]
    assert table(tmp_path / "out/group/quality.tsv")["scan"].tolist() == ["sub-a_run-1_T1w", "sub-a_run-2_T1w"]
    assert (tmp_path / "out/sub-a.html").read_text() == "sub-a_run-1_T1w sub-a_run-2_T1w"


def test_added_diffusion_run_leaves_no_files_of_the_lone_run(tmp_path, monkeypatch):
    def make(job):
        file = job.scan.name.map("md")
        for path in (file, sidecar_of(file), job.scan.name.verdict):
            write(job.cache.root / path, "{}")
        Record(job.scan.name, files=(str(file),), sources=describe_scan(job.scan)["sources"]).write(job.cache.root)
        return job.files()

    monkeypatch.setattr(ProcessScan, "make", make)
    raw, output = dataset(tmp_path / "raw"), tmp_path / "out"
    for index in (1, 2):
        save_dwi(raw, f"sub-a_run-{index}")
        settings = Settings(raw, output)
        [job] = triage(select_scans(settings), settings)
        Person(Cache(output), "sub-a", (job,), (), stop_on_first_crash=True)._process(job)
        assert any(output.glob("sub-a/dwi/*run-1*")) == (index == 1)
    assert len(list(output.glob("sub-a/dwi/*.nii.gz"))) == 1


def test_retire_scan_keeps_dataset_results_that_a_single_file_only_shares_names_with(tmp_path):
    merged = Record(ScanName("sub-a", "dwi"), sources={f"run-{run}_dwi.nii": {"checksum": run} for run in "12"})
    lone = Record(ScanName("sub-a_run-1", "dwi"), sources={"run-1_dwi.nii": {"checksum": "1"}})
    for record, source in ((merged, identify_dataset(tmp_path)), (lone, SINGLE_FILE)):
        record.write(tmp_path)
        update_origin(tmp_path, record.name, dataset=source)
    retire_scan(tmp_path, merged, lone.name)
    assert len(read_records(tmp_path)) == 2
    retire_scan(tmp_path, lone, merged.name)
    assert [record.name for record in read_records(tmp_path)] == [merged.name]


def test_reprocessed_scan_loses_files_that_its_record_no_longer_lists(tmp_path):
    raw = save_dataset(tmp_path / "raw", a=1)
    run(raw, tmp_path / "out", "participant")
    [record] = read_records(tmp_path / "out")
    stale = [write(tmp_path / "out/sub-a/anat" / name, "old") for name in ("x_T1w.nii.gz", "x_T1w.json")]
    dataclasses.replace(record, files=(*record.files, "sub-a/anat/x_T1w.nii.gz")).write(tmp_path / "out")
    run(save_dataset(raw, a=2), tmp_path / "out", "participant")
    assert not any(path.exists() for path in stale)


def test_given_age_outlasts_later_runs_that_give_none(tmp_path):
    run_file(tmp_path, "a", 0, "--age", 50, "--sex", "M")
    run_file(tmp_path, "a", 0, "--sex", "F")
    assert (read_verdicts(tmp_path, "age"), read_verdicts(tmp_path, "sex")) == ({"sub-a": 50}, {"sub-a": "F"})
    run_file(tmp_path, "a", 0, "--age", 51)
    run(save_dataset(tmp_path / "raw", a=0), tmp_path / "out", "participant")
    assert (read_verdicts(tmp_path, "age"), read_verdicts(tmp_path, "sex")) == ({"sub-a": 51}, {"sub-a": "F"})


def test_write_overview_in_overlapping_runs_loses_nobody(tmp_path, monkeypatch):
    """The first run stalls between reading the records and writing the verdicts, until the second has had its turn."""
    run_file(tmp_path, "early", 0)
    run_file(tmp_path, "late", 1)
    output = tmp_path / "out"
    shutil.move(output / "sub-late", tmp_path)
    first_has_read, second_has_ended = threading.Event(), threading.Event()
    write_verdicts = overview.write_verdicts

    def stall_first_run(*arguments):
        if not first_has_read.is_set():
            first_has_read.set()
            second_has_ended.wait(timeout=2)
        write_verdicts(*arguments)

    monkeypatch.setattr(overview, "write_verdicts", stall_first_run)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(overview.write_overview, Settings(output, output))
        assert first_has_read.wait(timeout=60)
        shutil.move(tmp_path / "sub-late", output)
        overview.write_overview(Settings(output, output))
        second_has_ended.set()
        first.result()
    assert read_verdicts(tmp_path) == {"sub-early": "unusual", "sub-late": "unusual"}
    assert "sub-late" in (output / "index.html").read_text()


def test_single_file_takes_age_from_sidecar_unless_option_gives_one(tmp_path):
    write(tmp_path / "in/a.json", {"PatientAge": 74, "PatientSex": "F"})
    run_file(tmp_path, "a", 0)
    assert (read_verdicts(tmp_path, "age"), read_verdicts(tmp_path, "sex")) == ({"sub-a": 74}, {"sub-a": "F"})
    for text, expected in (("063Y", 63), ("89+", 89)):
        run_file(tmp_path, "a", 0, "--age", text)
        assert read_verdicts(tmp_path, "age") == {"sub-a": expected}
