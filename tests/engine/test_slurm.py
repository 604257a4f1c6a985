"""The SLURM plugin, with mock ``sbatch``, ``squeue`` and ``scancel`` commands."""

import os
from dataclasses import dataclass

import pytest
from helpers import REPOSITORY, write

from bids_cnn.engine.execution import engine
from bids_cnn.errors import InterruptedWorkError, UsageError
from bids_cnn.settings import Settings

RUN_LAST_ARGUMENT = 'for script; do :; done\nprintf "%s\\n" "$@" > "$0.arguments"\nsh "$script" >&2\n'
ACCEPT = 'echo "Submitted batch job 7"'


@dataclass(frozen=True)
class MockCluster:
    directory: object

    def configure(self, sbatch, output_dir, plugin="SLURM"):
        """Install the commands, and return settings that use them."""
        for name, script in {"sbatch": sbatch, "squeue": "echo 'Invalid job id' >&2; exit 1", "scancel": ""}.items():
            write(self.directory / name, f"#!/bin/sh\n{script}\n").chmod(0o755)
        arguments = "{sbatch_args: --mem=3G --comment='two words', retry_timeout: 0}"
        plugin_file = write(self.directory / "plugin.yml", f"plugin: {plugin}\nplugin_args: {arguments}")
        output_dir.mkdir(parents=True)
        return Settings(self.directory, output_dir, use_plugin=plugin_file)


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(REPOSITORY), str(tmp_path / "bin")]))
    monkeypatch.syspath_prepend(write(tmp_path / "bin/queued_job.py", JOB_MODULE).parent)
    monkeypatch.chdir(tmp_path)
    return MockCluster(tmp_path / "bin")


JOB_MODULE = """class Job:
    seconds = memory_mb = 1

    def run(self):
        return 6 * 7
"""


def run_job(settings):
    from queued_job import Job

    with engine(settings) as running:
        return running.run([Job()])


def test_slurm_plugin_keeps_path_as_text(cluster, tmp_path):
    parent = tmp_path / "it's a $(touch expanded) `touch expanded` [100%]"
    assert run_job(cluster.configure(RUN_LAST_ARGUMENT + ACCEPT, parent / "out")) == [42]
    assert not list(tmp_path.rglob("expanded"))
    *_, output_option, memory, comment, script = (tmp_path / "bin/sbatch.arguments").read_text().splitlines()
    assert (memory, comment) == ("--mem=3G", "--comment=two words")
    assert script.startswith(f"{parent}/.bids-cnn-scratch-")
    assert "[100%%]" in output_option


def test_slurm_plugin_reports_sbatch_refusal(cluster, tmp_path):
    settings = cluster.configure("echo 'sbatch: error: invalid partition specified' >&2; exit 1", tmp_path / "out")
    with pytest.raises(UsageError, match="sbatch: error: invalid partition specified"):
        run_job(settings)


def test_slurm_plugin_reports_cancelled_job(cluster, tmp_path):
    cancel = 'for script; do :; done\necho 143 > "${script%.sh}.status"\n'
    with pytest.raises(InterruptedWorkError, match="cancelled"):
        run_job(cluster.configure(cancel + ACCEPT, tmp_path / "out"))


def test_other_batch_plugin_refuses_path_with_shell_characters(cluster, tmp_path):
    with pytest.raises(UsageError, match="unquoted"):
        run_job(cluster.configure("", tmp_path / "a b/out", plugin="PBS"))
