"""A short study under TensorFlow, in this process, and under JAX, in one where TensorFlow cannot be imported."""

import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import QUICKLY, REPOSITORY, finished_maps, md_map, run, table, write

import bids_cnn

STUDY = (*QUICKLY, "--first-folds", 1, "--epochs", 4, "--experiments", "saliency")
STUDY += ("--model", f"{REPOSITORY}/examples/my_network.py:pooled")
PREDICT = """
import sys, bids_cnn, numpy as np
from helpers import md_map
for model in sys.argv[1:]:
    predictions = bids_cnn.load_model(f"{model}/group/apmaps").predict([md_map(40), md_map(41)])
    np.save(f"{model}/jax.npy", predictions["putamen"])
"""


@pytest.fixture(scope="module")
def run_without_tensorflow(tmp_path_factory):
    stubs = tmp_path_factory.mktemp("stubs")
    write(stubs / "tensorflow.py", "raise ModuleNotFoundError(\"No module named 'tensorflow'\", name='tensorflow')")
    search_path = os.pathsep.join(map(str, (stubs, REPOSITORY, REPOSITORY / "tests")))

    def run_python(*arguments, backend="jax", status=0):
        variables = {"PYTHONPATH": search_path, "KERAS_BACKEND": backend, "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, cwd=REPOSITORY)
        assert process.returncode == status, process.stdout + process.stderr
        return process.stdout + process.stderr

    return run_python


def test_study_runs_and_model_loads_under_both_backends(run_without_tensorflow, tmp_path):
    maps = finished_maps(tmp_path / "maps", range(12))
    outputs = [tmp_path / "tensorflow", tmp_path / "jax"]
    assert "Networks run with TensorFlow on" in run(maps, outputs[0], "group", *STUDY)
    assert "Networks run with JAX on" in run_without_tensorflow("-m", "bids_cnn", maps, outputs[1], "group", *STUDY)
    run_without_tensorflow("-c", PREDICT, *outputs)
    for output in outputs:
        results = output / "group/apmaps"
        saliency = table(results / "saliency.tsv").set_index("method")
        assert saliency.loc["gradient", "share_inside"] > 2 * saliency.loc["gradient", "share_by_chance"]
        expected = bids_cnn.load_model(results).predict([md_map(40), md_map(41)])["putamen"]
        np.testing.assert_allclose(np.load(output / "jax.npy"), expected, atol=1e-2)


def test_jax_checks_pass(run_without_tensorflow):
    checks = REPOSITORY / "tests/models/jax_checks.py"
    assert "5 passed" in run_without_tensorflow("-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider", checks)


def test_load_keras_names_missing_backend(run_without_tensorflow):
    code = "from bids_cnn.models.learners import load_keras; load_keras()"
    message = run_without_tensorflow("-c", code, backend="", status=1)
    assert "UsageError: Keras cannot load its tensorflow backend" in message
