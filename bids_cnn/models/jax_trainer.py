"""The training loop's steps as XLA programs, compiled by JAX."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import jax
import keras
import numpy as np
from jax import numpy as jnp

from bids_cnn.models import jax_fast_path
from bids_cnn.models.interface import Samples, Spec
from bids_cnn.models.jax_loaders import make_loader, split_into_equal_batches
from bids_cnn.models.training import BETA_1, BETA_2, EPSILON, Loader, Trainer

Values = list[jax.Array]
_MIN_BFLOAT16_COMPUTE_CAPABILITY = 8.0
"""NVIDIA's Ampere."""


@jax.jit
def _copy_arrays(values: Values) -> Values:
    return [jnp.copy(value) for value in values]


@jax.jit
def _create_zeros_like(values: Values) -> Values:
    return [jnp.zeros_like(value) for value in values]


@jax.jit
def _multiply_each(values: Values, factors: jax.Array) -> Values:
    return [value * factors[index] for index, value in enumerate(values)]


class JaxTrainer(Trainer):
    """A ``Trainer`` whose state is in device arrays. The model's own variables keep their initial values.

    Each step is compiled once for each batch size, and serves every later fit of the process.
    """

    def __init__(self, model: keras.Model, spec: Spec) -> None:
        super().__init__(model, spec)
        self._trainable_variables = model.trainable_variables
        self._state_variables = model.non_trainable_variables
        self._values: dict[int, jax.Array] = {}
        """By the ``id`` of each variable."""
        self._assign(model.variables, [variable.numpy() for variable in model.variables])
        self._moments: list[Values] = []
        """Adam's first and second moments, and for AMSGrad the maximum of the second."""

        compiled_step = jax.jit(self._step, donate_argnums=(0, 1, 2))
        compiled_update = jax.jit(self._compute_state)

        def step(images: jax.Array, targets: jax.Array, rate: float, count: float) -> jax.Array:
            if not self._moments:
                self._reset_optimizer()
            loss, weights, state, self._moments = compiled_step(
                *self._get_arguments(), self._moments, images, targets, rate, count
            )
            self._store(self._trainable_variables, weights)
            self._store(self._state_variables, state)
            return loss

        def update_statistics(images: jax.Array) -> None:
            self._store(self._state_variables, compiled_update(*self._get_arguments(), images))

        self.step = step
        self._update_statistics = update_statistics
        self.infer = self._compile(lambda images: self._forward(images, False))
        self.compute_input_gradient = self._compile(lambda *inputs: jax.grad(self._sum_outputs)(*inputs).sum(axis=0))
        self._compiled_validation_loss = self._compile(self._compute_validation_loss)

    @staticmethod
    def supports_bfloat16() -> bool:
        device = jax.devices()[0]
        is_cuda = "cuda" in device.client.platform_version.lower()
        return is_cuda and float(device.compute_capability) >= _MIN_BFLOAT16_COMPUTE_CAPABILITY

    @staticmethod
    def configure_random() -> AbstractContextManager[object]:
        # On a CPU, XLA takes minutes to compile the partitionable generator for the five axes of a 3D kernel.
        return jax.threefry_partitionable(False)

    def _get_values(self, variables: Sequence[keras.Variable]) -> Values:
        return [self._values[id(variable)] for variable in variables]

    def _get_arguments(self) -> tuple[Values, Values]:
        return self._get_values(self._trainable_variables), self._get_values(self._state_variables)

    def _store(self, variables: Sequence[keras.Variable], values: Values) -> None:
        self._values.update(zip(map(id, variables), values, strict=True))

    @contextmanager
    def _bind(self, weights: Values, state: Values) -> Iterator[keras.StatelessScope]:
        """Trace the model with these values in its variables, and with float32 products that do not use TF32."""
        mapping = list(zip(self._trainable_variables + self._state_variables, weights + state, strict=True))
        scope = keras.StatelessScope(mapping, collect_losses=True)
        with jax.default_matmul_precision("float32"), self.configure_random(), scope:
            yield scope

    def _compile(self, function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
        """Compile a ``function`` that reads the model's variables and changes none."""

        @jax.jit
        def call(weights: Values, state: Values, *inputs: jax.Array) -> jax.Array:
            with self._bind(weights, state):
                return function(*inputs)

        return lambda *inputs: call(*self._get_arguments(), *inputs)

    def _call_model(self, images: jax.Array, training: bool) -> Any:
        if self._recipe.published:
            return jax_fast_path.forward(self.model, images, training, self.precision)
        return self.model(images, training=training)

    def _compute_state(self, weights: Values, state: Values, images: jax.Array) -> Values:
        with self._bind(weights, state) as scope:
            self._forward(images, True)
        return [scope.get_current_value(variable) for variable in self._state_variables]

    def _compute_loss_and_state(
        self, weights: Values, state: Values, images: jax.Array, targets: jax.Array
    ) -> tuple[jax.Array, Values]:
        with self._bind(weights, state) as scope:
            loss = self._compute_training_loss(images, targets)
        return loss, [scope.get_current_value(variable) for variable in self._state_variables]

    def _step(
        self,
        weights: Values,
        state: Values,
        moments: list[Values],
        images: jax.Array,
        targets: jax.Array,
        rate: jax.Array,
        count: jax.Array,
    ) -> tuple[jax.Array, Values, Values, list[Values]]:
        """Apply Keras's Adam, and return the loss with the new ``weights``, ``state`` and ``moments``."""
        differentiate = jax.value_and_grad(self._compute_loss_and_state, has_aux=True)
        (loss, state), gradients = differentiate(weights, state, images, targets)
        step_size = rate * jnp.sqrt(1 - BETA_2**count) / (1 - BETA_1**count)
        new_weights = []
        new_moments = []
        for weight, gradient, first, second, *maximum in zip(weights, gradients, *moments, strict=True):
            if self._recipe.weight_decay:
                gradient += self._recipe.weight_decay * weight
            updated = [first + (gradient - first) * (1 - BETA_1), second + (gradient**2 - second) * (1 - BETA_2)]
            if self._recipe.amsgrad:
                updated.append(jnp.maximum(maximum[0], updated[1]))
            new_weights.append(weight - step_size * updated[0] / (jnp.sqrt(updated[-1]) + EPSILON))
            new_moments.append(updated)
        return loss, new_weights, state, [list(values) for values in zip(*new_moments, strict=True)]

    def _assign(self, variables: Sequence[keras.Variable], values: Sequence[np.ndarray]) -> None:
        # A step overwrites its arguments, so they must not share memory with the caller's arrays.
        copies = [np.array(value, variable.dtype) for variable, value in zip(variables, values, strict=True)]
        self._store(variables, jax.device_put(copies))

    def copy_weights(self) -> Values:
        return list(_copy_arrays(self._get_values(self.model.weights)))

    def _reset_optimizer(self) -> None:
        weights = self._get_values(self._trainable_variables)
        self._moments = [_create_zeros_like(weights) for _ in range(2 + self._recipe.amsgrad)]

    def _scale_statistics(self, factor: Callable[[float], float]) -> None:
        norms = [norm for norm in self._norms if norm.trainable]
        if norms:
            variables = [variable for norm in norms for variable in (norm.moving_mean, norm.moving_variance)]
            factors = np.array([factor(norm.momentum) for norm in norms], np.float32).repeat(2)
            self._store(variables, _multiply_each(self._get_values(variables), factors))

    def _evaluate(self, targets: np.ndarray, outputs: np.ndarray) -> jax.Array:
        return self._compiled_validation_loss(targets, outputs)

    def _split_for_inference(self, sample_count: int) -> list[np.ndarray]:
        return split_into_equal_batches(sample_count)

    def _make_loader(self, samples: Samples, *, is_repeated: bool) -> Loader:
        return make_loader(samples, self.model.inputs[0].shape[1:], is_repeated=is_repeated)
