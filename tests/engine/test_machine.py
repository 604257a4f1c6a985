"""What a machine and a user's own settings may not change. GPUs are mocked."""

import os
from contextlib import closing

import keras
import numpy as np
from helpers import VisibleGpu, write

from bids_cnn.bids.files import digest, write_arrays
from bids_cnn.engine import resources
from bids_cnn.engine.execution import engine
from bids_cnn.engine.resources import worker_count
from bids_cnn.engine.scratch import choose_scratch_parent
from bids_cnn.engine.workers import Workers
from bids_cnn.models import learners, network, tensorflow_trainer
from bids_cnn.models.interface import Samples, Spec
from bids_cnn.models.learners import fit_learner, parse_models
from bids_cnn.models.network import _starting_values, _trainer
from bids_cnn.settings import Settings


def test_a_driver_without_a_granted_gpu_costs_no_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "_GPU_DRIVER", write(tmp_path / "nvidiactl", ""))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(resources, "list_gpu_names", resources.list_gpu_names.__wrapped__)
    assert worker_count(Settings(tmp_path, tmp_path, nprocs=64, mem_mb=10**6), 1, training=True) == 64


def test_gpu_probe_uses_requested_backend(tmp_path, monkeypatch):
    write(tmp_path / "tensorflow.py", "raise ModuleNotFoundError('tensorflow')")
    write(
        tmp_path / "jax.py",
        "import types\ndef devices(): return [types.SimpleNamespace(platform='gpu', device_kind='Mock 80GB')] * 2",
    )
    monkeypatch.setattr(resources, "_GPU_DRIVER", write(tmp_path / "nvidiactl", ""))
    monkeypatch.setattr(resources, "list_gpu_names", resources.list_gpu_names.__wrapped__)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert resources.describe_device() == "TensorFlow on the CPU"
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    assert resources.describe_device() == "JAX on Mock 80GB, Mock 80GB"
    assert resources.granted_gpus() == ("3", "5")


def test_precision_is_resolved_by_running_node(monkeypatch):
    def set_processor(precision):
        monkeypatch.setattr(learners, "native_precision", lambda: precision)
        monkeypatch.setattr(tensorflow_trainer, "native_precision", lambda: precision)

    monkeypatch.setattr(network, "resolve_precision", network.resolve_precision.__wrapped__)
    planned = []
    for precision in ("float32", "bfloat16"):
        set_processor(precision)
        planned += parse_models(("paper",), Spec("", "rate", epochs=1, precision="auto"))
    assert digest(planned[0]) == digest(planned[1])
    assert network._Design.of(planned[0], (4, 4, 4, 1), 1).spec.precision == "bfloat16"

    set_processor("float32")
    images = np.random.default_rng(0).random((2, 4, 4, 4, 1), np.float32)
    samples = Samples(np.float32([[0], [1]]), lambda index, _: images[index])
    learner = fit_learner(planned[1], samples, samples, 0)
    assert learner.state["precision"].item() == b"float32"
    expected = learner.predict(samples)
    set_processor("bfloat16")
    np.testing.assert_array_equal(learner.predict(samples), expected)


def test_workers_take_the_gpus_in_turn():
    with closing(Workers(2, ("3", "5"))) as workers:
        found = workers.run([[VisibleGpu()]] * 8, lambda _: None)
    assert {gpu for (gpu,) in found} == {"3", "5"}


def test_nipypes_local_plugin_respects_nprocs(tmp_path):
    plugin = write(tmp_path / "plugin.yml", "plugin: MultiProc\nplugin_args: {n_procs: 8}")
    with engine(Settings(tmp_path, tmp_path, nprocs=3, mem_mb=10**6, use_plugin=plugin)) as running:
        assert (running.queue, running._local(1).count) == (None, 3)


def test_a_users_keras_settings_change_nothing():
    images = np.random.default_rng(0).uniform(1, 2, (8, 12, 12, 12, 1)).astype(np.float32)
    samples = Samples(np.float32([[0], [1]] * 4), lambda index, _: images[index], 2)

    def scores():
        for remembered in (_trainer, _starting_values):
            remembered.cache_clear()
        learner = fit_learner(Spec("compact", "detect", epochs=1), samples, samples, 0)
        return learner.predict(samples)

    usual = scores()
    keras.config.set_image_data_format("channels_first")
    try:
        np.testing.assert_array_equal(scores(), usual)
        assert keras.config.image_data_format() == "channels_first"
    finally:
        keras.config.set_image_data_format("channels_last")


def test_arrays_are_stored_without_an_argument_that_an_older_numpy_would_store_too(tmp_path, monkeypatch):
    monkeypatch.setattr(np, "savez", lambda file, **arrays: file.write(" ".join(arrays).encode()))
    write_arrays(tmp_path / "a.npz", {"weights": np.ones(2)})
    assert (tmp_path / "a.npz").read_text() == "weights"


def test_a_dry_run_needs_no_writable_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    assert os.access(choose_scratch_parent(Settings(tmp_path, tmp_path / "out", dry_run=True)), os.W_OK)
    assert not (tmp_path / "out").exists()
