"""The verdicts of a cohort: their tables, and their refinement by local controls."""

import numpy as np
import pandas as pd
import pytest
from helpers import dataset, edit_participants, snapshot, table, write
from patients import PATCH, finished_scan, scaled, typical_volumes

from bids_cnn.bids.names import ScanName
from bids_cnn.bids.records import read_records
from bids_cnn.bids.result_tables import write_table
from bids_cnn.engine.cache import Cache
from bids_cnn.engine.execution import Engine
from bids_cnn.engine.jobs import Runner
from bids_cnn.patient.demographics import Demographics
from bids_cnn.patient.verdict import Verdict
from bids_cnn.settings import Settings
from bids_cnn.workflows.answers import Judge
from bids_cnn.workflows.overview import write_overview
from bids_cnn.workflows.refining import refine_verdicts
from bids_cnn.workflows.verdicts import summarize_not_examined


def test_summarize_not_examined_groups_scans_and_counts_the_rest():
    verdicts = {
        ScanName(f"sub-{index}", "anat"): Verdict("not unusual", "", not_examined=(f"Only {index}.", "No FLAIR."))
        for index in range(8)
    }
    lines = summarize_not_examined(verdicts)
    assert lines[0] == "sub-0_T1w, sub-1_T1w, sub-2_T1w and 5 more: No FLAIR."
    assert lines[-1].startswith("More was not examined in 3 scan(s)")


def judge_everyone(out):
    for record in read_records(out):
        Judge(Cache(out), record, Demographics(50.0, "F")).run()


@pytest.fixture
def cohort(tmp_path):
    """A scanner that reads hippocampi 35% large. ``sub-ill`` has lost 30% of both, and so measures as usual."""
    raw = dataset(tmp_path / "raw")
    out = tmp_path / "out"
    rng = np.random.default_rng(0)
    usual = typical_volumes()
    here = scaled(usual, {"left-hippocampus": 1.35, "right-hippocampus": 1.35})
    for number in range(8):
        finished_scan(out, f"sub-{number}", here * rng.normal(1, 0.01, len(here)))
    finished_scan(out, "sub-lesion", usual / 2, patches=[PATCH])
    finished_scan(out, "sub-ill", scaled(here, {"left-hippocampus": 0.7, "right-hippocampus": 0.7}))
    finished_scan(out, "sub-away", usual, scanner="B")
    people = pd.DataFrame({"participant_id": [record.name.participant for record in read_records(out)]})
    people["diagnosis"] = np.where(people["participant_id"].isin(["sub-ill", "sub-away"]), "patient", "control")
    write(raw / "participants.tsv", people.assign(age=50, sex="F").to_csv(sep="\t", index=False))
    judge_everyone(out)
    return Settings(raw, out)


def refined(settings, monkeypatch):
    monkeypatch.setattr(Engine, "run", Runner.run)  # No worker is worth starting for pages without pictures.
    refine_verdicts(settings, Engine(settings, settings.output_dir, training=False))
    write_overview(settings)
    return table(settings.output_dir / "group/verdicts.tsv").set_index("participant_id")


def test_controls_refine_their_own_scanner_until_they_are_no_controls(cohort, monkeypatch):
    out = cohort.output_dir
    verdicts = refined(cohort, monkeypatch)
    assert verdicts["local_controls"][["sub-0", "sub-ill", "sub-away"]].tolist() == [7, 8, 0]
    assert list(verdicts.index[verdicts["verdict"] == "unusual"]) == ["sub-ill", "sub-lesion"]
    assert "adjusted by 8 controls" in (out / "sub-ill.html").read_text()
    centiles = table(out / "group/centiles.tsv").set_index(["participant_id", "region"])["centile"]
    assert centiles["sub-0", "hippocampus"] == pytest.approx(50, abs=15)

    before = snapshot(out / "sub-ill")
    judge_everyone(out)
    refined(cohort, monkeypatch)
    assert snapshot(out / "sub-ill") == before

    edit_participants(cohort.bids_dir, diagnosis="patient")
    verdicts = refined(cohort, monkeypatch)
    assert (verdicts["local_controls"] == 0).all()
    assert verdicts["verdict"]["sub-ill"] == "not unusual"


@pytest.mark.filterwarnings("error:Mean of empty slice")
def test_refine_verdicts_accepts_controls_without_native_volumes(cohort, monkeypatch):
    for record in read_records(cohort.output_dir):
        path = cohort.output_dir / record.name.stats("regions")
        write_table(path, table(path).assign(volume_ml=np.nan, head_size_ml=np.nan, caution="the scan was scaled"))
    judge_everyone(cohort.output_dir)
    verdicts = refined(cohort, monkeypatch)
    assert (verdicts["not_examined"] == "No volume was measured: the scan was scaled.").all()
    assert verdicts["p_volumes"].isna().all()


def test_nobody_is_a_control_without_a_diagnosis_and_a_table_without_ages_takes_none_away(cohort, monkeypatch):
    people = table(cohort.bids_dir / "participants.tsv")[["participant_id"]]
    people.to_csv(cohort.bids_dir / "participants.tsv", sep="\t", index=False)
    verdicts = refined(cohort, monkeypatch)
    assert (verdicts["local_controls"] == 0).all()
    assert (verdicts["age"] == 50).all()

    regions = table(cohort.output_dir / "group/regions.tsv")
    touched = regions.loc[regions["unusual_tissue"], ["participant_id", "region"]]
    assert touched.to_numpy().tolist() == [["sub-lesion", "left-putamen"]]
