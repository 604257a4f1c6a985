"""Any Keras network as a learner."""

import dataclasses
import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property, lru_cache
from pathlib import Path

import keras
import numpy as np

from bids_cnn.bids.files import Arrays
from bids_cnn.errors import UsageError
from bids_cnn.models import architectures
from bids_cnn.models.interface import ALL, EditedImages, Samples, Spec, nested, part
from bids_cnn.models.own_networks import blaming, build_own, describe, rebuild
from bids_cnn.models.recipes import recipe_for
from bids_cnn.models.scaling import Scaling
from bids_cnn.models.training import Trainer

_ARCHITECTURES = {
    ("compact", "detect"): architectures.compact_detector,
    ("compact", "rate"): architectures.compact_rater,
    ("paper", "detect"): architectures.mattia,
    ("paper", "classify"): architectures.mattia_predictor,
    ("paper", "regress"): architectures.mattia_predictor,
    ("paper", "rate"): architectures.conv5_fc3,
}
_SMOOTHGRAD_COPIES = 4
_SMOOTHGRAD_NOISE = 0.5
"""In standard deviations of the scaled images."""
_MOST_EXPLAINED = 64
_EXPLAINED_AT_ONCE = 4
_CACHE_BYTES = 128 * 2**20


@contextmanager
def plain_keras() -> Iterator[None]:
    """Keras's defaults, whatever ``~/.keras/keras.json`` or a notebook has set. Apptainer mounts the home folder."""
    data_format = keras.config.image_data_format()
    floatx = keras.config.floatx()
    epsilon = keras.config.epsilon()
    policy = keras.config.dtype_policy()
    _configure_keras("channels_last", "float32", 1e-7, "float32")
    try:
        yield
    finally:
        _configure_keras(data_format, floatx, epsilon, policy)


def _configure_keras(data_format: str, floatx: str, epsilon: float, policy: object) -> None:
    keras.config.set_image_data_format(data_format)
    keras.config.set_floatx(floatx)
    keras.config.set_epsilon(epsilon)
    keras.config.set_dtype_policy(policy)


def _get_trainer_class() -> type[Trainer]:
    """Import the trainer of the active backend only, since the other's library may be absent."""
    backend = keras.backend.backend()
    if backend == "tensorflow":
        from bids_cnn.models.tensorflow_trainer import TensorFlowTrainer

        return TensorFlowTrainer
    if backend == "jax":
        from bids_cnn.models.jax_trainer import JaxTrainer

        return JaxTrainer
    raise UsageError(f"Keras was imported with the {backend} backend; set KERAS_BACKEND to tensorflow or jax first")


@cache
def resolve_precision(requested: str) -> str:
    """Return ``float32`` or ``bfloat16``: what a ``requested`` value of ``--precision`` means on this device."""
    if requested != "float32" and _get_trainer_class().supports_bfloat16():
        return "bfloat16"
    return "float32"


@dataclasses.dataclass(frozen=True)
class _Design:
    """The key under which a worker keeps a traced network."""

    spec: Spec
    shape: tuple[int, ...]
    outputs: int
    source: bytes | str

    @classmethod
    def of(cls, spec: Spec, shape: tuple[int, ...], outputs: int) -> "_Design":
        source: bytes | str = spec.architecture
        if isinstance(spec.file, Path) and not spec.architecture:
            source = spec.file.read_bytes()
        return cls(
            dataclasses.replace(spec, regions=(), precision=resolve_precision(spec.precision)), shape, outputs, source
        )

    def build(self, seed: int) -> keras.Model:
        # Keras draws its layers' seeds from here. Its own set_random_seed would also drop every traced function.
        before = random.getstate()
        random.seed(seed)
        try:
            with _get_trainer_class().configure_random():
                if self.spec.architecture:
                    return rebuild(self.spec.architecture)
                if self.spec.file:
                    return build_own(self.spec, self.shape, self.outputs)
                return _ARCHITECTURES[self.spec.name, self.spec.task](self.shape, self.outputs)
        finally:
            random.setstate(before)


def make_trainer(model: keras.Model, spec: Spec) -> Trainer:
    """Give a Keras model its loss, its recipe and the active backend's fastest way to run it.

    Args:
        model: An untrained network, which the trainer may change in place.
        spec: Names the task and the recipe. Its precision is ``float32`` or ``bfloat16``.

    Returns:
        A trainer that holds ``model``.
    """
    return _get_trainer_class()(model, spec)


@lru_cache(maxsize=6)
def _trainer(design: _Design) -> Trainer:
    return make_trainer(design.build(0), design.spec)


@lru_cache(maxsize=10)
def _starting_values(design: _Design, seed: int) -> list[np.ndarray]:
    return [variable.numpy() for variable in design.build(seed).variables]


def _untrained(design: _Design, seed: int) -> Trainer:
    trainer = _trainer(design)
    trainer.start_from(_starting_values(design, seed))
    return trainer


def _mean_gradient(design: _Design, images: np.ndarray, directions: np.ndarray, noise: float = 0.0) -> np.ndarray:
    """(directions, x, y, z, channels), with the weights that are in place. With noise, this is SmoothGrad."""
    rng = np.random.default_rng(0)
    copies = 1
    if noise:
        copies = _SMOOTHGRAD_COPIES
    batches = np.array_split(images, math.ceil(len(images) / _EXPLAINED_AT_ONCE))

    compute_gradient = _trainer(design).compute_input_gradient
    total = np.zeros((len(directions), *design.shape), np.float32)
    for batch in copies * batches:
        shown = batch
        if noise:
            shown = batch + np.float32(noise) * rng.standard_normal(batch.shape, np.float32)
        total += np.stack([compute_gradient(shown, direction) for direction in directions])
    return total / (copies * len(images))


@plain_keras()
def try_out(spec: Spec, shape: tuple[int, ...], outputs: int) -> None:
    """Do once, on noise, all that a study does with a user's network.

    Args:
        spec: Names the user's function.
        shape: Of one image, (x, y, z, channels).
        outputs: How many the network must have.

    Raises:
        UsageError: With whatever went wrong.
    """
    design = _Design.of(spec, shape, outputs)
    images = np.random.default_rng(0).standard_normal((3, *shape), np.float32)
    with blaming(f"Training {spec.file}:{spec.name}"):
        trainer = _untrained(design, 0)
        trainer.step(images, np.zeros((3, outputs), np.float32), np.float32(0), np.float32(1))
        trainer.infer(images[:1])
        trainer.compute_input_gradient(images, np.ones(outputs, np.float32))


def _standardised(targets: np.ndarray, moments: np.ndarray) -> np.ndarray:
    mean, deviation = moments
    return ((targets - mean) / deviation).astype(np.float32)


def _target_moments(spec: Spec, targets: np.ndarray) -> np.ndarray:
    """(2, outputs): the mean and standard deviation that are taken from the targets, which for labels are 0 and 1."""
    is_rating = spec.task == "rate" and not recipe_for(spec).published
    if spec.task == "regress" or is_rating:
        return np.array([np.nanmean(targets, axis=0), np.nanstd(targets, axis=0) + 1e-6])
    return np.repeat(np.array([[0], [1]], np.float32), targets.shape[1], axis=1)


def _add_scaling(samples: Samples, scaling: Scaling, *, uses_source_level: bool = False) -> EditedImages | None:
    if samples.edited is None:
        return None
    return dataclasses.replace(samples.edited, scaling=scaling, uses_source_level=uses_source_level)


def _for_testing(samples: Samples, scaling: Scaling, moments: np.ndarray) -> Samples:
    """The samples with their images scaled and their targets standardised."""

    def image(index: int, rng: np.random.Generator | None) -> np.ndarray:
        return scaling(samples.image(index, rng))

    targets = _standardised(samples.targets, moments)
    return dataclasses.replace(samples, targets=targets, image=image, edited=_add_scaling(samples, scaling))


def _for_training(samples: Samples, scaling: Scaling, moments: np.ndarray) -> Samples:
    """As ``_for_testing``, but with ``level_from``, and with images that never vary kept in memory."""

    def scale(index: int, unscaled: np.ndarray) -> np.ndarray:
        if samples.level_from:
            return scaling(unscaled, samples.level_from(index))
        return scaling(unscaled)

    @lru_cache(maxsize=_CACHE_BYTES // scaling(samples.image(0, None)).nbytes)
    def unvaried(index: int) -> np.ndarray:
        return scale(index, samples.image(index, None))

    def image(index: int, rng: np.random.Generator | None) -> np.ndarray:
        if rng and samples.varies:
            return scale(index, samples.image(index, rng))
        return unvaried(index)

    edited = _add_scaling(samples, scaling, uses_source_level=samples.level_from is not None)
    return dataclasses.replace(samples, image=image, targets=_standardised(samples.targets, moments), edited=edited)


@plain_keras()
def fit_network(spec: Spec, train: Samples, validation: Samples, seed: int) -> "Network":
    """Train a network by its recipe.

    Args:
        spec: Names the network and its task.
        train: What it learns from.
        validation: Chooses the epoch, where the recipe does that. It may be empty.
        seed: For the starting weights, the order of the samples and their random variants.

    Returns:
        The trained network.
    """
    recipe = recipe_for(spec)
    moments = _target_moments(spec, train.targets)
    if spec.task == "rate":
        # The mean map is saved with a model. If each fold had its own, their differences would be a few people's maps.
        scaling = recipe.scale(train.followed_by(validation))
    else:
        scaling = recipe.scale(train)

    train = _for_training(train, scaling, moments)
    if len(validation):
        validation = _for_testing(validation, scaling, moments)
    design = _Design.of(spec, train.image(0, None).shape, moments.shape[1])
    trainer = _untrained(design, seed)
    epochs = spec.epochs or recipe.epochs_for(len(train), train.per_person)
    weights, history = trainer.fit(train, validation, epochs, seed)

    state = {"targets": moments}
    state.update(nested("scaling", scaling.arrays))
    state.update(nested("weights", {str(index): weight for index, weight in enumerate(weights)}))
    state["history"] = history
    if recipe.published:
        state["precision"] = np.array(trainer.precision.encode())
    state["architecture"] = np.array(describe(trainer.model).encode())
    return Network(spec, state)


@dataclasses.dataclass(frozen=True)
class Network:
    """A trained network. Its methods are those of ``Learner``."""

    spec: Spec
    state: Arrays

    @cached_property
    def _scaling(self) -> Scaling:
        return Scaling.restore(part("scaling", self.state))

    def _design_for(self, scaled: Samples) -> _Design:
        spec = self.spec
        if "precision" in self.state:  # A network that trained in float32 also predicts in it, on any device.
            spec = dataclasses.replace(spec, precision=self.state["precision"].item().decode())
        return _Design.of(spec, scaled.image(0, None).shape, self.state["targets"].shape[1])

    def _scaled(self, samples: Samples) -> Samples:
        edited = _add_scaling(samples, self._scaling)
        return Samples(samples.targets, lambda index, rng: self._scaling(samples.image(index, rng)), edited=edited)

    def _trained(self, design: _Design) -> Trainer:
        weights = part("weights", self.state)
        trainer = _trainer(design)
        trainer.hold([weights[str(index)] for index in range(len(weights))])
        return trainer

    @plain_keras()
    def predict(self, samples: Samples) -> np.ndarray:
        scaled = self._scaled(samples)
        trainer = self._trained(self._design_for(scaled))
        mean, deviation = self.state["targets"]
        return trainer.predict(scaled) * deviation + mean

    @plain_keras()
    def explain(self, samples: Samples, outputs: slice = ALL) -> Arrays:
        """The gradient with respect to the scaled image, its SmoothGrad average, and that of an untrained network.

        Gradients keep their sign when averaged, so that what is noise in one person or fold cancels.
        """
        scaled = self._scaled(samples)
        design = self._design_for(scaled)
        count = min(len(scaled), _MOST_EXPLAINED)
        images = np.stack([scaled.image(index, None) for index in range(count)])

        units = self._trained(design).model.outputs[0].shape[-1]
        if units == design.outputs:
            directions = np.eye(units, dtype=np.float32)[outputs]
        else:  # Mattia's network gives two logits for its one output.
            directions = np.array([[-1, 1]], np.float32)

        gradients = {}
        gradients["gradient"] = _mean_gradient(design, images, directions)
        gradients["smoothgrad"] = _mean_gradient(design, images, directions, _SMOOTHGRAD_NOISE * images.std())
        _untrained(design, 0)
        gradients["random"] = _mean_gradient(design, images, directions)

        shape = samples.image(0, None).shape
        return {
            method: self._scaling.relevance(gradient, shape, samples.spatial) for method, gradient in gradients.items()
        }
