"""The one training loop. A subclass of ``Trainer`` for each Keras backend supplies the compiled steps."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from bids_cnn.errors import DataError
from bids_cnn.models.interface import Samples, Spec
from bids_cnn.models.losses import LOSSES, Tensor
from bids_cnn.models.recipes import recipe_for

Loader = Callable[[np.ndarray, np.random.Generator | None], Tensor]
"""Maps sample indices, and a generator for random variants, to images (batch, x, y, z, channels)."""

BETA_1 = 0.9
BETA_2 = 0.999
EPSILON = 1e-8
INFERENCE_BATCH_SIZE = 8
_SETTLING_BATCHES = 8


@dataclass
class Plateau:
    """Keras's ``ReduceLROnPlateau(factor=0.25, patience=5, cooldown=1)``."""

    factor: float = 1.0
    best: float = math.inf
    waited: int = 0

    def update(self, loss: float) -> None:
        """Take note of an epoch's training loss."""
        if loss < self.best - 1e-4:
            self.best = loss
            self.waited = 0
        else:
            self.waited += 1
        if self.waited == 5:
            self.factor /= 4
            self.waited = 0


class Trainer(ABC):
    """A model with its compiled steps. It serves one fit after another, since compiling costs more than a small fit.

    Args:
        model: An untrained network.
        spec: Selects the loss and the recipe. Its precision is ``float32`` or ``bfloat16``.

    Attributes:
        step: From images, targets, the rate and the step's number from 1, to the loss. It applies one Adam update.
        infer: From images (batch, x, y, z, channels) to outputs (batch, outputs).
        compute_input_gradient: From images and a weight for each of the model's units, to the gradient
            (x, y, z, channels) of the units' weighted sum, summed over the batch.
    """

    step: Callable[[Tensor, Tensor, Any, Any], Tensor]
    infer: Callable[[Tensor], Tensor]
    compute_input_gradient: Callable[[Tensor, Tensor], Tensor]
    _update_statistics: Callable[[Tensor], object]
    """Runs images through the model in training mode, without an optimizer update."""

    def __init__(self, model: keras.Model, spec: Spec) -> None:
        self.model = model
        self.precision = spec.precision
        self._loss = LOSSES[spec.task]
        self._recipe = recipe_for(spec)
        self._has_two_logits = self._recipe.published and spec.task == "detect"
        self._held: Sequence[np.ndarray] = ()
        self._norms = [layer for layer in model._flatten_layers() if isinstance(layer, keras.layers.BatchNormalization)]

    @staticmethod
    @abstractmethod
    def supports_bfloat16() -> bool:
        """Return whether this process's device computes the published networks' convolutions in bfloat16."""

    @staticmethod
    def configure_random() -> AbstractContextManager[object]:
        """Return the context in which layers draw random numbers, their initial weights included."""
        return nullcontext()

    @abstractmethod
    def _call_model(self, images: Tensor, training: bool) -> Tensor:
        """Compute ``model(images, training)`` by the backend's fastest route."""

    @abstractmethod
    def _assign(self, variables: Sequence[keras.Variable], values: Sequence[np.ndarray]) -> None:
        """Set each of ``variables`` to its entry in ``values``."""

    @abstractmethod
    def copy_weights(self) -> list[Tensor]:
        """Return a copy of the current values of ``model.weights``, which may stay on the device."""

    @abstractmethod
    def _reset_optimizer(self) -> None:
        """Set Adam's moments to zero."""

    @abstractmethod
    def _scale_statistics(self, factor: Callable[[float], float]) -> None:
        """Multiply each trainable batch norm's moving averages by ``factor(momentum)``."""

    @abstractmethod
    def _evaluate(self, targets: np.ndarray, outputs: np.ndarray) -> Tensor:
        """Return ``_compute_validation_loss`` with the current weights."""

    @abstractmethod
    def _make_loader(self, samples: Samples, *, is_repeated: bool) -> Loader:
        """Return the loader of ``samples``. If ``is_repeated``, each epoch requests identical images."""

    def _split_for_inference(self, sample_count: int) -> list[np.ndarray]:
        """Return the indices of each inference batch. Outputs beyond ``sample_count`` are discarded."""
        return np.split(np.arange(sample_count), range(INFERENCE_BATCH_SIZE, sample_count, INFERENCE_BATCH_SIZE))

    def _forward(self, images: Tensor, training: bool) -> Tensor:
        """Compute the outputs (batch, outputs) that the loss takes."""
        outputs = self._call_model(images, training)
        if self._has_two_logits:
            # The cross-entropy of a softmax over two logits is that of a sigmoid of their difference.
            return outputs[:, 1:] - outputs[:, :1]
        return keras.ops.cast(outputs, "float32")

    def _compute_training_loss(self, images: Tensor, targets: Tensor) -> Tensor:
        outputs = self._forward(images, True)
        return self._loss(targets, outputs) + sum(self.model.losses)

    def _compute_validation_loss(self, targets: Tensor, outputs: Tensor) -> Tensor:
        # ``model.losses`` also holds the penalties of the last call, which are lost outside its graph.
        penalty = sum(weight.regularizer(weight) for weight in self.model.trainable_weights if weight.regularizer)
        return self._loss(targets, outputs) + penalty

    def _sum_outputs(self, images: Tensor, direction: Tensor) -> Tensor:
        """Compute the scalar that ``compute_input_gradient`` differentiates, with plain Keras in float32."""
        outputs = keras.ops.cast(self.model(images, training=False), "float32")
        return keras.ops.sum(outputs * direction)

    def start_from(self, values: Sequence[np.ndarray]) -> None:
        """Set each of the model's variables, including the states of the layers' random generators."""
        self._held = ()
        self._assign(self.model.variables, values)

    def hold(self, weights: Sequence[np.ndarray]) -> None:
        """Take trained weights, unless these very arrays are in place. That takes a third as long as a prediction."""
        if list(map(id, weights)) != list(map(id, self._held)):
            self._assign(self.model.weights, weights)
            self._held = weights

    def _predict(self, load: Loader, sample_count: int) -> np.ndarray:
        outputs = [self.infer(load(batch, None)) for batch in self._split_for_inference(sample_count)]
        return np.concatenate([np.asarray(output) for output in outputs])[:sample_count]

    def predict(self, samples: Samples) -> np.ndarray:
        """Run the model with the weights that are in place.

        Args:
            samples: Scaled images.

        Returns:
            (samples, outputs).
        """
        return self._predict(self._make_loader(samples, is_repeated=False), len(samples))

    def _batches(self, train: Samples, rng: np.random.Generator) -> list[np.ndarray]:
        """With a person's samples in one batch, all that they share cancels from the gradient."""
        together = train.per_person
        if self._recipe.published:
            together = 1
        order = rng.permutation(np.arange(len(train)).reshape(-1, together)).ravel()
        size = together * max(self._recipe.batch // together, 1)
        # A last batch of one sample joins the one before, since a batch norm needs two.
        return np.split(order, range(size, len(order) - 1, size))

    def _epoch(self, train: Samples, load: Loader, rng: np.random.Generator, rates: list[float], done: int) -> float:
        """One pass, after which the batch norms hold the statistics of this epoch's batches alone.

        With few steps, a moving average of momentum 0.99 is still mostly its arbitrary starting value. So it
        starts each epoch from 0, and is then divided by the weight that it has gathered.
        """
        batches = self._batches(train, rng)
        batch_sizes = [len(batch) for batch in batches]
        variation = None
        if not self._recipe.published:
            variation = rng
        self._scale_statistics(lambda _: 0)
        losses = []
        for index, batch in enumerate(batches):
            images = load(batch, variation)
            losses.append(
                self.step(images, train.targets[batch], np.float32(rates[index]), np.float32(done + index + 1))
            )

        if self._norms and not self._recipe.published:  # At higher rates the weights outrun even one epoch's average.
            self._scale_statistics(lambda _: 0)
            batches = batches[:_SETTLING_BATCHES]
            for batch in batches:
                self._update_statistics(load(batch, None))
        self._scale_statistics(lambda momentum: 1 / (1 - momentum ** len(batches)))
        # Reading a loss blocks until its step has run, so none is read before all steps are dispatched.
        return float(np.average([float(loss) for loss in losses], weights=batch_sizes))

    def fit(self, train: Samples, validation: Samples, epochs: int, seed: int) -> tuple[list[np.ndarray], np.ndarray]:
        """Train from the weights that are in place.

        Args:
            train: Scaled images, and their targets.
            validation: Chooses the epoch, unless it is empty or the recipe keeps the last.
            epochs: How many passes to make.
            seed: For the order of the samples and their random variants.

        Returns:
            The chosen epoch's weights, and the training and validation losses (epochs, 2).
        """
        self._reset_optimizer()
        rng = np.random.default_rng(seed)
        plateau = Plateau()
        steps = len(self._batches(train, rng))
        load_train = self._make_loader(train, is_repeated=self._recipe.published or not train.varies)
        load_validation = None
        if self._recipe.validates and len(validation) > 0:
            load_validation = self._make_loader(validation, is_repeated=True)

        best_weights = None
        best_loss = math.inf
        history = []
        for epoch in range(epochs):
            done = epoch * steps
            rates = [plateau.factor * self._recipe.rate_at(done + step, epochs * steps) for step in range(steps)]
            training_loss = self._epoch(train, load_train, rng, rates, done)
            if self._recipe.plateau:
                plateau.update(training_loss)
            loss = training_loss
            if load_validation:
                loss = float(self._evaluate(validation.targets, self._predict(load_validation, len(validation))))
            history.append((training_loss, loss))
            if math.isfinite(loss) and (loss <= best_loss or not load_validation):
                best_weights = self.copy_weights()
                best_loss = loss
        if best_weights is None:
            raise DataError("The network's loss was never a finite number; check the network and the maps")
        return [np.asarray(weight) for weight in best_weights], np.array(history)
