"""Training each paper's network on a GPU: bids-cnn's loop against plain Keras ``fit``, both with JAX.

    KERAS_BACKEND=jax python benchmarks/gpu.py [--epochs 10] [--repeats 3]

Each contestant trains on 128 images and validates on 16 after each epoch, from arrays in host memory. Mattia's network
gets the MD-like maps, and Conv5-FC3 a hippocampus-sized array tiled from them. The contestants compile at the same
time, each in its own process, and are then timed one at a time. The first fit, which compiles, is reported apart.
"""

import argparse
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import nibabel as nib
import numpy as np
from timing import data_folder

TRAIN_COUNT = 128
VALIDATION_COUNT = 16
TASKS = {"Mattia": "detect", "Conv5-FC3": "rate"}
CONTESTANTS = (
    ("Keras fit", "default (TF32)"),
    ("Keras fit", "float32"),
    ("Keras fit", "mixed_bfloat16"),
    ("bids-cnn", "float32"),
    ("bids-cnn", "auto"),
)


def load_samples(task: str) -> tuple[np.ndarray, np.ndarray]:
    """Return images (144, x, y, z, 1) and targets (144, 1). Every second image is 10% brighter."""
    paths = sorted((data_folder() / "md-like").rglob("*.nii.gz"))[: (TRAIN_COUNT + VALIDATION_COUNT) // 2]
    images = np.stack([nib.load(path).get_fdata(dtype=np.float32) for path in paths]).repeat(2, axis=0)
    if task == "rate":
        images = np.concatenate([images, images], axis=1)[:, 20:93, 9:63, 13:47]
    images[1::2] *= 1.1
    targets = np.float32([[0], [1]] * len(paths))
    return np.ascontiguousarray(images[..., None] / images.max()), targets


def build_model(task: str, shape: tuple[int, ...]):
    from bids_cnn.models.architectures import conv5_fc3, mattia
    from bids_cnn.models.jax_trainer import JaxTrainer

    with JaxTrainer.configure_random():
        return {"detect": mattia, "rate": conv5_fc3}[task](shape, 1)


def prepare_keras_fit(task: str, precision: str, images: np.ndarray, targets: np.ndarray) -> Callable[[int], float]:
    """Return a function that trains for some epochs with plain Keras, and returns the last training loss."""
    import jax
    import keras

    if precision == "float32":
        jax.config.update("jax_default_matmul_precision", "float32")
    if precision == "mixed_bfloat16":
        keras.config.set_dtype_policy(precision)
    model = build_model(task, images.shape[1:])
    if task == "detect":
        batch_size = 8
        optimizer = keras.optimizers.Adam(5e-5, epsilon=1e-8, amsgrad=True)
        model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    else:
        batch_size = 16
        model.compile(keras.optimizers.Adam(1e-4, epsilon=1e-8, weight_decay=1e-4), "mse")
    train = (images[:TRAIN_COUNT], targets[:TRAIN_COUNT])
    validation = (images[TRAIN_COUNT:], targets[TRAIN_COUNT:])

    def fit(epochs: int) -> float:
        return model.fit(*train, batch_size, epochs, verbose=0, validation_data=validation).history["loss"][-1]

    return fit


def prepare_our_fit(task: str, precision: str, images: np.ndarray, targets: np.ndarray) -> Callable[[int], float]:
    """Return a function that trains for some epochs with our loop, and returns the last training loss."""
    from bids_cnn.models.interface import Samples, Spec
    from bids_cnn.models.network import make_trainer, resolve_precision

    spec = Spec("paper", task, precision=resolve_precision(precision))
    trainer = make_trainer(build_model(task, images.shape[1:]), spec)
    train = Samples(targets[:TRAIN_COUNT], lambda index, _: images[index])
    validation = Samples(targets[TRAIN_COUNT:], lambda index, _: images[TRAIN_COUNT + index])

    def fit(epochs: int) -> float:
        _, history = trainer.fit(train, validation, epochs, seed=0)
        return history[-1, 0]

    return fit


def time_contestant(network: str, loop: str, precision: str, arguments: argparse.Namespace, barrier, lock) -> None:
    """Compile, wait at ``barrier`` until every contestant has, and then time the fits while holding ``lock``."""
    prepare = {"Keras fit": prepare_keras_fit, "bids-cnn": prepare_our_fit}[loop]
    try:
        fit = prepare(TASKS[network], precision, *load_samples(TASKS[network]))
        start = time.perf_counter()
        fit(1)
        first_seconds = time.perf_counter() - start
    finally:
        barrier.wait()
    epoch_ms = []
    with lock:
        for _ in range(arguments.repeats):
            start = time.perf_counter()
            loss = fit(arguments.epochs)
            epoch_ms.append(1000 * (time.perf_counter() - start) / arguments.epochs)
    print(
        f"{network:10} {loop:10} {precision:15} {statistics.median(epoch_ms):7.1f} ms an epoch "
        f"({min(epoch_ms):.1f} to {max(epoch_ms):.1f}); first fit {first_seconds:.0f} s; loss {loss:.3f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    os.environ["KERAS_BACKEND"] = "jax"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    from bids_cnn.engine.resources import describe_device

    print(describe_device(), flush=True)
    runs = [(network, *contestant) for network, contestant in product(TASKS, CONTESTANTS)]
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(runs), context) as pool:
        synchronization = (manager.Barrier(len(runs)), manager.Lock())
        for future in [pool.submit(time_contestant, *run, arguments, *synchronization) for run in runs]:
            future.result()


if __name__ == "__main__":
    main()
