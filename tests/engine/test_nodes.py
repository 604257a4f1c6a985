"""Graphs of steps under interrupts and threads."""

import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest
from helpers import dataset, run
from nipype import Workflow

from bids_cnn.cli.parser import file_path
from bids_cnn.engine.nodes import Step, add_node, run_graph
from bids_cnn.errors import InterruptedWorkError

ACTIONS = {}


class Outputs(NamedTuple):
    out_file: Path


def run_action(action: str) -> Outputs:
    ACTIONS[action]()
    Path("label.txt").write_text(action)
    return Outputs(Path("label.txt"))


class RunAction(Step, function=run_action): ...


def run_actions(directory, **actions):
    ACTIONS.update(actions)
    workflow = Workflow("graph")
    for name in actions:
        add_node(workflow, RunAction, node_name=name, action=name)
    return run_graph(workflow, directory)


def interrupt():
    raise KeyboardInterrupt


def interrupt_compiled_code():
    raise SystemError("returned a result with an exception set") from KeyboardInterrupt()


@pytest.mark.parametrize(
    ("action", "expected"),
    [(interrupt, KeyboardInterrupt), (interrupt_compiled_code, KeyboardInterrupt), (sys.exit, SystemExit)],
)
def test_run_graph_propagates_interrupt_and_starts_no_other_node(tmp_path, action, expected):
    with pytest.raises(expected):
        run_actions(tmp_path, first=action, second=action)
    assert len(list(tmp_path.glob("graph/*/"))) == 1


def test_main_returns_130_for_sigterm_in_step(tmp_path, monkeypatch):
    def run_level(_settings):
        run_actions(tmp_path, first=lambda: signal.raise_signal(signal.SIGTERM))

    monkeypatch.setattr("bids_cnn.workflows.participant.run_participant_level", run_level)
    assert "Interrupted" in run(dataset(tmp_path / "raw"), tmp_path / "out", "participant", status=130)


def test_main_returns_130_for_error_that_sigterm_causes(tmp_path, monkeypatch):
    def run_level(_settings):
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            raise InterruptedWorkError("A worker was killed")

    monkeypatch.setattr("bids_cnn.workflows.participant.run_participant_level", run_level)
    assert "Interrupted" in run(dataset(tmp_path / "raw"), tmp_path / "out", "participant", status=130)


def test_run_graph_in_threads_keeps_working_directories_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_thread(label):
        assert run_actions(tmp_path / label, **{label: lambda: time.sleep(0.2)}) == {}
        return file_path("relative")

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run_thread, "ab")) == [tmp_path / "relative"] * 2
    assert [(tmp_path / label / f"graph/{label}/label.txt").read_text() for label in "ab"] == ["a", "b"]
