"""The training loop's steps as TensorFlow graphs."""

from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from bids_cnn.models import fast_path
from bids_cnn.models.interface import Samples, Spec
from bids_cnn.models.learners import native_precision
from bids_cnn.models.padding import pad_separately
from bids_cnn.models.training import BETA_1, BETA_2, EPSILON, Loader, Trainer


class TensorFlowTrainer(Trainer):
    """A ``Trainer`` whose state is in the model's variables. The model's convolutions are changed to pad separately."""

    def __init__(self, model: keras.Model, spec: Spec) -> None:
        super().__init__(model, spec)
        pad_separately(model)
        has_gpu = bool(tf.config.list_physical_devices("GPU"))
        if has_gpu:
            # TensorFlow otherwise rounds float32 operands to TF32's 10 bits of mantissa. The setting is global.
            tf.config.experimental.enable_tensor_float_32_execution(False)
        self._has_fast_path = self._recipe.published and not has_gpu
        self._weights = [weight.value for weight in model.trainable_weights]
        self._moments = [self._create_moments(weight) for weight in self._weights]

        images = tf.TensorSpec((None, *model.inputs[0].shape[1:]))
        targets = tf.TensorSpec((None, None))
        scalar = tf.TensorSpec(())

        def trace(function: Callable[..., tf.Tensor], *signature: tf.TensorSpec) -> Callable[..., tf.Tensor]:
            traced: Callable[..., tf.Tensor] = tf.function(function, input_signature=signature, autograph=False)
            return traced

        self.step = trace(self._step, images, targets, scalar, scalar)
        self.infer = trace(lambda x: self._forward(x, False), images)
        self._update_statistics = trace(lambda x: self._forward(x, True), images)
        self.compute_input_gradient = trace(self._differentiate_input, images, tf.TensorSpec((None,)))

    @staticmethod
    def supports_bfloat16() -> bool:
        return not tf.config.list_physical_devices("GPU") and native_precision() == "bfloat16"

    def _create_moments(self, weight: tf.Variable) -> dict[str, tf.Variable]:
        """Create Adam's averages for one weight, under the names that TensorFlow's operation gives them."""
        names = ["m", "v"]
        if self._recipe.amsgrad:
            names.append("vhat")
        return {name: tf.Variable(tf.zeros_like(weight)) for name in names}

    def _call_model(self, images: tf.Tensor, training: bool) -> tf.Tensor:
        if self._has_fast_path:
            return fast_path.forward(self.model, images, training, self.precision)
        return self.model(images, training=training)

    def gradients(self, images: tf.Tensor, targets: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """Differentiate the loss of one batch, with the model's penalties.

        Args:
            images: (batch, x, y, z, channels).
            targets: (batch, outputs).

        Returns:
            The loss, and its gradient for each trainable weight.
        """
        with tf.GradientTape() as tape:
            loss = self._compute_training_loss(images, targets)
        gradients = tape.gradient(loss, self._weights)
        for index, weight in enumerate(self._weights):
            if gradients[index] is None:
                gradients[index] = tf.zeros_like(weight)
        return loss, gradients

    def _step(self, images: tf.Tensor, targets: tf.Tensor, rate: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        """Keras's Adam, through the operation that does in one pass what Keras does in a dozen."""
        loss, gradients = self.gradients(images, targets)
        adam = tf.raw_ops.ResourceApplyAdam
        if self._recipe.amsgrad:
            adam = tf.raw_ops.ResourceApplyAdamWithAmsgrad
        constants = {"beta1": BETA_1, "beta2": BETA_2, "beta1_power": BETA_1**count, "beta2_power": BETA_2**count}
        for weight, moments, gradient in zip(self._weights, self._moments, gradients, strict=True):
            if self._recipe.weight_decay:
                gradient += self._recipe.weight_decay * weight
            handles = {name: moment.handle for name, moment in moments.items()}
            adam(var=weight.handle, grad=gradient, lr=rate, epsilon=EPSILON, **handles, **constants)
        return loss

    def _differentiate_input(self, images: tf.Tensor, direction: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            tape.watch(images)
            total = self._sum_outputs(images, direction)
        return tf.reduce_sum(tape.gradient(total, images), axis=0)

    def _assign(self, variables: Sequence[keras.Variable], values: Sequence[np.ndarray]) -> None:
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)

    def copy_weights(self) -> list[np.ndarray]:
        return list(self.model.get_weights())

    def _reset_optimizer(self) -> None:
        for moments in self._moments:
            for moment in moments.values():
                moment.assign(tf.zeros_like(moment))

    def _scale_statistics(self, factor: Callable[[float], float]) -> None:
        for norm in self._norms:
            if norm.trainable:
                norm.moving_mean.assign(norm.moving_mean * factor(norm.momentum))
                norm.moving_variance.assign(norm.moving_variance * factor(norm.momentum))

    def _evaluate(self, targets: np.ndarray, outputs: np.ndarray) -> tf.Tensor:
        return self._compute_validation_loss(targets, outputs)

    def _make_loader(self, samples: Samples, *, is_repeated: bool) -> Loader:  # noqa: ARG002
        def load(indices: np.ndarray, rng: np.random.Generator | None) -> tf.Tensor:
            # The tensor shares the array's memory. Given an array, TensorFlow would copy it twice.
            images, _ = samples.batch(indices, rng)
            return tf.experimental.dlpack.from_dlpack(images.__dlpack__())

        return load
