"""From a name on the command line to a fitted learner."""

import dataclasses
import importlib
import os
import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from bids_cnn.bids.files import Arrays
from bids_cnn.errors import UsageError
from bids_cnn.models import scaling
from bids_cnn.models.interface import ALL, GivenFunction, Learner, Samples, Spec, Task, nested, part
from bids_cnn.models.region_median import RegionMedian, fit_region_median
from bids_cnn.models.ridge import Ridge, fit_ridge, pooled
from bids_cnn.settings import LEARNERS


@dataclasses.dataclass(frozen=True)
class Blend:
    """The mean of a network and a ridge regression, which err differently. It explains itself by both."""

    network: Learner
    ridge: Learner

    @property
    def state(self) -> Arrays:
        return nested("network", self.network.state) | nested("ridge", self.ridge.state)

    def predict(self, samples: Samples) -> np.ndarray:
        return np.mean([self.network.predict(samples), self.ridge.predict(samples)], axis=0)

    def explain(self, samples: Samples, outputs: slice = ALL) -> Arrays:
        return self.network.explain(samples, outputs) | self.ridge.explain(samples, outputs)


@cache
def load_keras() -> None:
    """Import Keras, which takes seconds, without the notices that TensorFlow's C++ prints whatever its log level."""
    stderr = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            importlib.import_module("keras")
    except ModuleNotFoundError as error:
        backend = os.environ["KERAS_BACKEND"]
        raise UsageError(
            f"Keras cannot load its {backend} backend: {error}. Install it, or set KERAS_BACKEND to an installed one "
            "of tensorflow and jax"
        ) from error
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


def _is_blend(spec: Spec) -> bool:
    return spec.name == "compact" and spec.task == "rate"


def _fit_ridge(task: Task, train: Samples) -> Learner:
    if task == "detect":
        return fit_ridge(train, scaling.by_voxel(train, limit=scaling.WIDE_LIMIT), detect=True)
    return fit_ridge(train, scaling.by_channel(train))


def fit_learner(spec: Spec, train: Samples, validation: Samples, seed: int) -> Learner:
    """Fit any learner.

    Args:
        spec: Names the learner and its task.
        train: What it learns from.
        validation: Chooses a network's epoch, where its recipe does that. It may be empty.
        seed: For a network's starting weights and the order of its samples.

    Returns:
        The fitted learner.
    """
    if spec.name == "region-median":
        return fit_region_median(spec.regions, train)
    if not spec.is_network:
        return _fit_ridge(spec.task, train)

    load_keras()
    from bids_cnn.models.network import fit_network

    network = fit_network(spec, train, validation, seed)
    if _is_blend(spec):
        return Blend(network, _fit_ridge(spec.task, train))
    return network


def restore(spec: Spec, state: Arrays) -> Learner:
    """Rebuild a fitted learner.

    Args:
        spec: The one that it was fitted with.
        state: Its ``state``.

    Returns:
        A learner that predicts the same.
    """
    if spec.name == "region-median":
        return RegionMedian(spec.regions, state)
    if not spec.is_network:
        return Ridge(state)

    load_keras()
    from bids_cnn.models.network import Network

    if _is_blend(spec):
        return Blend(Network(spec, part("network", state)), Ridge(part("ridge", state)))
    return Network(spec, state)


def with_one_ridge(name: str, states: Sequence[Arrays]) -> list[Arrays]:
    """Put the mean of all folds' ridges in place of each fold's own, so that they cannot be solved for the maps.

    Args:
        name: The rating learner, ``linear`` or ``compact``.
        states: Each fold's.

    Returns:
        A new state for each fold.
    """
    if name == "linear":
        return [pooled(states)] * len(states)
    ridge = pooled([part("ridge", state) for state in states])
    return [nested("network", part("network", state)) | nested("ridge", ridge) for state in states]


def native_precision() -> str:
    """bfloat16 where the processor multiplies in it; elsewhere it is emulated, slowly and with wrong gradients."""
    description = Path("/proc/cpuinfo")
    if description.exists() and {"avx512_bf16", "amx_bf16"} & set(description.read_text().split()):
        return "bfloat16"
    return "float32"


def _named(model: str | Callable[..., object], common: Spec) -> Spec:
    """``common``, with the learner's name, and for a user's network the place of its function."""
    if callable(model):
        name = re.sub(r"\W", "", getattr(model, "__name__", "own"))
        return dataclasses.replace(common, name=name, file=GivenFunction(model))
    file, _, name = model.rpartition(":")
    if file:
        if not Path(file).is_file():
            raise UsageError(f"{file} does not exist; --model takes FILE.py:FUNCTION")
        return dataclasses.replace(common, name=name, file=Path(file))
    if name not in LEARNERS:
        raise UsageError(f"'{name}' is none of {', '.join(LEARNERS)} or FILE.py:FUNCTION")
    return dataclasses.replace(common, name=name, file=None)


def _parse_model(model: str | Callable[..., object], common: Spec) -> Spec:
    spec = _named(model, common)
    if spec.name != "paper":
        spec = dataclasses.replace(spec, precision="float32")
    if not spec.is_network:
        return dataclasses.replace(spec, epochs=None)
    return spec


def parse_models(names: Sequence[str | Callable[..., object]], common: Spec) -> list[Spec]:
    """Read ``--model``.

    Args:
        names: Each a learner's name, ``FILE.py:FUNCTION``, or a function. A user's network goes by its function's name.
        common: The task, epochs and precision.

    Returns:
        A spec for each name.
    """
    specs: list[Spec] = []
    for model in names:
        spec = _parse_model(model, common)
        taken = [other.name for other in specs]
        if spec.name in taken or (spec.file and spec.name in LEARNERS):
            raise UsageError(f"{spec.name} would share its name with another learner; rename the function")
        specs.append(spec)
    return specs


@dataclasses.dataclass(frozen=True)
class CheckNetwork:
    """The job of trying a user's network once, so that a wrong one is refused before any training."""

    spec: Spec
    shape: tuple[int, ...]
    outputs: int
    seconds: float = 1.0
    memory_mb: float = 1000

    def run(self) -> None:
        load_keras()
        from bids_cnn.models.network import try_out

        try_out(self.spec, self.shape, self.outputs)
