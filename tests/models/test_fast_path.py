"""The fast path against plain Keras, on the papers' own networks."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import signal
from tensorflow.python.framework import config

from bids_cnn.models.architectures import conv5_fc3, mattia
from bids_cnn.models.interface import Spec
from bids_cnn.models.network import make_trainer, resolve_precision
from bids_cnn.models.padding import pad_separately
from bids_cnn.models.training import Plateau
from bids_cnn.models.winograd import convolve_by_winograd

NETWORKS = {"detect": (mattia, (44, 48, 44, 1)), "rate": (conv5_fc3, (37, 22, 18, 1))}


def batch(task):
    rng = np.random.default_rng(0)
    images = rng.random((8, *NETWORKS[task][1]), np.float32) * rng.uniform(0.5, 1, (8, 1, 1, 1, 1)).astype(np.float32)
    images[:, :9] = images[:, :, -13:] = images[::2, :, :, 30:] = 0
    return images, np.float32([[0], [1]] * 4)


def network(task):
    build, shape = NETWORKS[task]
    keras.utils.set_random_seed(0)
    model, rng = build(shape, 1), np.random.default_rng(1)
    for weight in model.weights:  # Away from 0 and 1, where a forgotten bias or scale would not show.
        if len(weight.shape) == 1:
            weight.assign(weight + rng.uniform(0, 0.2, weight.shape).astype(np.float32))
    return model


def plain_loss(model, task, images, targets):
    outputs = model(images, training=True)
    if task == "rate":
        return keras.losses.MeanSquaredError()(targets, outputs)
    return keras.losses.SparseCategoricalCrossentropy()(targets, keras.ops.softmax(outputs)) + sum(model.losses)


def distance(ours, theirs):
    return np.linalg.norm(np.asarray(ours) - theirs) / np.linalg.norm(theirs)


def test_the_networks_have_the_published_sizes():
    assert mattia((60, 72, 60, 1), 1).count_params() == 4_911_298
    flatten = next(layer for layer in conv5_fc3((73, 54, 34, 1), 1).layers if isinstance(layer, keras.layers.Flatten))
    assert flatten.output.shape[1] == 1536


# Against double precision, plain Keras's own gradients are off by 0.2% in the first network, ten times as much as
# ours. In the second both are off by up to 1%, where rounding changes which voxel is a cell's maximum.
@pytest.mark.parametrize(
    ("task", "precision", "tolerance"),
    [("detect", "float32", 5e-3), ("detect", "bfloat16", 0.1), ("rate", "float32", 2e-2)],
)
def test_loss_gradients_statistics_and_inference_equal_plain_keras(task, precision, tolerance):
    if resolve_precision(precision) != precision:
        pytest.skip("This processor has no bfloat16, so it is never used here")
    (images, targets), plain, fast = batch(task), network(task), network(task)
    trainer = make_trainer(fast, Spec("paper", task, precision=precision))

    expected = plain(images, training=False).numpy()
    expected = expected[:, 1:] - expected[:, :1] if task == "detect" else expected
    assert distance(trainer.infer(images), expected) < tolerance

    @tf.function(autograph=False)  # As Keras's own fit runs it: eager max-pooling gives its gradient to every tie.
    def plain_gradients(images, targets):
        with tf.GradientTape() as tape:
            loss = plain_loss(plain, task, images, targets)
        return loss, tape.gradient(loss, plain.trainable_weights)

    expected_loss, expected_gradients = plain_gradients(images, targets)
    loss, gradients = tf.function(trainer.gradients, autograph=False)(images, targets)
    assert float(loss) == pytest.approx(float(expected_loss), rel=tolerance / 10)
    largest = max(np.linalg.norm(gradient) for gradient in expected_gradients)
    for weight, ours, theirs in zip(plain.trainable_weights, gradients, expected_gradients, strict=True):
        if (
            "conv" in weight.path and weight.name == "bias"
        ):  # Batch norm removes it: Keras has only rounding error here.
            assert not np.any(ours)
            assert np.linalg.norm(theirs) < 1e-3 * largest
        else:
            assert np.linalg.norm(ours - theirs) < tolerance * (np.linalg.norm(theirs) + 0.01 * largest), weight.path
    for ours, theirs in zip(fast.non_trainable_weights, plain.non_trainable_weights, strict=True):
        assert distance(ours.numpy(), theirs.numpy()) < tolerance / 100, theirs.path


def test_the_optimiser_equals_keras_amsgrad():
    def build():
        keras.utils.set_random_seed(0)
        stack = [
            keras.layers.Flatten(),
            *(keras.layers.Dense(n, activation="tanh") for n in (5, 4)),
            keras.layers.Dense(2),
        ]
        return keras.Sequential([keras.Input((3, 3, 3, 1)), *stack])

    images, targets = np.random.default_rng(0).random((8, 3, 3, 3, 1), np.float32), np.float32([[0], [1]] * 4)
    plain, ours = build(), build()
    plain.compile(
        keras.optimizers.Adam(0.05, epsilon=1e-8, amsgrad=True),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    )
    trainer = make_trainer(ours, Spec("paper", "detect"))
    for count in range(1, 31):
        plain.train_on_batch(images, targets)
        trainer.step(images, targets, 0.05, float(count))
    for mine, theirs in zip(ours.get_weights(), plain.get_weights(), strict=True):
        np.testing.assert_allclose(mine, theirs, atol=2e-3)


def test_the_rate_falls_when_keras_would_lower_it():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(1.0), "mse")
    callback = keras.callbacks.ReduceLROnPlateau("loss", factor=0.25, patience=5, cooldown=1)
    callback.set_model(model)
    callback.on_train_begin()
    plateau, rng = Plateau(), np.random.default_rng(0)
    for epoch, loss in enumerate(1 / np.arange(1, 61) + rng.random(60)):
        callback.on_epoch_end(epoch, {"loss": loss})
        plateau.update(loss)
        assert plateau.factor == pytest.approx(float(model.optimizer.learning_rate))
    assert plateau.factor < 0.1


@pytest.fixture
def determinism():
    tf.config.experimental.enable_op_determinism()
    yield
    config.disable_op_determinism()


@pytest.mark.usefixtures("determinism")
def test_the_path_that_a_gpu_takes_trains_through_max_pooling_when_determinism_is_asked_for(monkeypatch):
    """XLA, which Keras would choose on a GPU, has no deterministic gradient of max-pooling there."""
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: ["a GPU"])
    trainer = make_trainer(network("rate"), Spec("paper", "rate"))
    losses = [float(trainer.step(*batch("rate"), 1e-4, count)) for count in (1.0, 2.0)]
    assert losses[1] < losses[0]
    assert not trainer.step.get_concrete_function().function_def.attr["_XlaMustCompile"].b


@pytest.mark.parametrize(("size", "stride", "step"), [(3, 1, 1), (4, 3, 1), (2, 2, 1), (3, 1, 2), (1, 2, 1)])
def test_padding_separately_changes_neither_the_outputs_nor_the_stored_architecture(size, stride, step):
    layer = keras.layers.Conv3D(2, size, stride, "same", dilation_rate=step)
    model, images = (
        keras.Sequential([keras.Input((7, 8, 9, 2)), layer]),
        np.random.default_rng(0).random((1, 7, 8, 9, 2)),
    )
    expected, architecture = model(images), model.to_json()
    pad_separately(model)
    np.testing.assert_allclose(model(images), expected, atol=1e-5)
    assert model.to_json() == architecture


@pytest.mark.parametrize("length", [3, 5, 6, 9, 11, 29])
def test_winograds_convolution_is_scipys_for_whole_and_cut_tiles(length):
    rng = np.random.default_rng(length)
    images = rng.normal(size=(2, length, 4, 5, 3)).astype(np.float32)
    kernel = rng.normal(size=(3, 3, 3, 3, 2)).astype(np.float32)
    found = convolve_by_winograd(tf.constant(images), tf.constant(kernel))
    expected = signal.correlate(images[1].astype(float), kernel[..., 1], "valid")[..., 0]
    np.testing.assert_allclose(found[1, ..., 1], expected, atol=1e-4)
