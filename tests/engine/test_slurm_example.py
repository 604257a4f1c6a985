"""The SLURM example's scripts, with mocks of ``sbatch`` and of the container."""

import os
import subprocess

import pytest
from helpers import REPOSITORY, write

EXAMPLE = REPOSITORY / "examples/slurm"


def run_script(script, *arguments, **variables):
    environment = {"PATH": os.environ["PATH"]} | variables
    return subprocess.run(["bash", script, *arguments], env=environment, capture_output=True, text=True, check=True)


@pytest.mark.parametrize("devices", ["2,3", ""])
def test_job_passes_gpus_and_backend_through_cleanenv(devices, tmp_path):
    container = write(tmp_path / "container.sh", "env")
    variables = {"BIDS_CNN": f"bash {container}", "CUDA_VISIBLE_DEVICES": devices, "KERAS_BACKEND": "jax"}
    lines = run_script(EXAMPLE / "job.sbatch", **variables).stdout.splitlines()
    assert {f"APPTAINERENV_CUDA_VISIBLE_DEVICES={devices}", "APPTAINERENV_KERAS_BACKEND=jax"} <= set(lines)
    assert "APPTAINERENV" not in run_script(EXAMPLE / "job.sbatch", BIDS_CNN=f"bash {container}").stdout


def test_submit_requests_gpus_for_group_level_only(tmp_path):
    write(tmp_path / "sbatch", '#!/bin/sh\necho "$@" >&2\necho 1').chmod(0o755)
    search_path = f"{tmp_path}:{os.environ['PATH']}"
    submissions = run_script(EXAMPLE / "submit.sh", "in", "out", PATH=search_path, GRES="gpu:1").stderr.splitlines()
    assert ["--gres=gpu:1" in line for line in submissions] == [False, True, True]
