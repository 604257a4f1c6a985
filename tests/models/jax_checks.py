"""Tests that need Keras on JAX. A process has one backend, so ``test_backends.py`` runs these in another."""

import jax
import keras
import numpy as np
import pytest
from keras import layers

from bids_cnn.engine.stacks import Stack
from bids_cnn.models import jax_loaders, network, scaling
from bids_cnn.models.interface import Samples, Spec
from bids_cnn.models.jax_trainer import JaxTrainer
from bids_cnn.spatial.grids import GRID_3MM
from bids_cnn.spatial.template import brain_mask
from bids_cnn.studies.apmaps.samples import Alteration, altered, twins
from bids_cnn.studies.regions import load_region

TARGETS = np.float32([[0], [1]] * 4)


class AdamWithCoupledDecay(keras.optimizers.Adam):
    """PyTorch's ``Adam(weight_decay=1e-4)``, which adds the decay to the gradient."""

    def update_step(self, gradient, variable, learning_rate):
        super().update_step(gradient + 1e-4 * variable.value, variable, learning_rate)


@pytest.fixture(autouse=True)
def _configure_random():
    with JaxTrainer.configure_random():
        yield


def build_small_network(task, shape):
    """Build two blocks of the published network for ``task``, with few filters and non-trivial biases and scales."""
    keras.utils.set_random_seed(0)
    stack = [keras.Input(shape)]
    sizes = shape[:3]
    for filters in (3, 4):
        if task == "detect":
            convolution = layers.Conv3D(filters, 3, kernel_regularizer=keras.regularizers.L2(0.01))
            stack += [convolution, layers.BatchNormalization(momentum=0.9), layers.ELU(), layers.AveragePooling3D(2)]
        else:
            stack += [layers.Conv3D(filters, 3, padding="same"), layers.BatchNormalization(momentum=0.9), layers.ReLU()]
            stack += [layers.ZeroPadding3D([(size % 2, 0) for size in sizes]), layers.MaxPooling3D(2)]
            sizes = [(size + 1) // 2 for size in sizes]
    model = keras.Sequential([*stack, layers.Flatten(), layers.Dense({"detect": 2, "rate": 1}[task])])
    rng = np.random.default_rng(1)
    for weight in model.weights:
        if len(weight.shape) == 1:
            weight.assign(weight.numpy() + rng.uniform(0, 0.2, weight.shape).astype(np.float32))
    return model


@pytest.mark.parametrize(("task", "shape"), [("detect", (13, 12, 15, 2)), ("rate", (9, 6, 7, 1))])
def test_step_equals_keras_train_on_batch(task, shape):
    images = np.random.default_rng(0).random((8, *shape), np.float32)
    plain = build_small_network(task, shape)
    trainer = network.make_trainer(build_small_network(task, shape), Spec("paper", task))
    if task == "detect":
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        plain.compile(keras.optimizers.Adam(0.01, epsilon=1e-8, amsgrad=True), loss)
    else:
        plain.compile(AdamWithCoupledDecay(0.01, epsilon=1e-8), "mse")

    expected = plain.predict_on_batch(images)
    if task == "detect":
        expected = np.diff(expected, axis=1)
    np.testing.assert_allclose(trainer.infer(images), expected, atol=1e-5)
    for count in range(1, 6):
        plain.reset_metrics()
        expected_loss = plain.train_on_batch(images, TARGETS)
        assert float(trainer.step(images, TARGETS, 0.01, float(count))) == pytest.approx(expected_loss, rel=2e-3)
    for weight, ours in zip(plain.weights, trainer.copy_weights(), strict=True):
        # The gradient of a convolution's bias is rounding error, which Adam amplifies, and the moving mean follows it.
        if not (weight.name == "moving_mean" or ("conv" in weight.path and weight.name == "bias")):
            np.testing.assert_allclose(ours, weight.numpy(), atol=1e-3, err_msg=weight.path)


def test_fit_reuses_compiled_steps_and_repeats_exactly(caplog):
    images = np.random.default_rng(0).random((8, 9, 6, 7, 1), np.float32)
    samples = Samples(TARGETS, lambda index, _: images[index])
    model = build_small_network("rate", images.shape[1:])
    initial_values = [variable.numpy() for variable in model.variables]
    trainer = network.make_trainer(model, Spec("paper", "rate"))
    with jax.log_compiles():
        _, first_history = trainer.fit(samples, samples, 1, seed=0)
        assert "Compiling" in caplog.text
        caplog.clear()
        trainer.start_from(initial_values)
        weights, second_history = trainer.fit(samples, samples, 1, seed=0)
    assert "Compiling" not in caplog.text
    np.testing.assert_allclose(second_history, first_history, rtol=1e-5)

    # After one epoch of one batch, the moving mean is that batch's mean, with the convolution's bias.
    batch_mean = np.mean(model.layers[0](images), axis=(0, 1, 2, 3))
    np.testing.assert_allclose(weights[4], batch_mean, atol=2e-3)


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    rng = np.random.default_rng(0)
    stack = Stack.begin(tmp_path_factory.mktemp("maps") / "stack", np.zeros(GRID_3MM.shape, np.float32))
    for _ in range(4):
        stack = stack.extended(rng.uniform(0.5, 1, GRID_3MM.shape).astype(np.float32) * brain_mask(GRID_3MM))
    return stack


@pytest.mark.parametrize("fit_scaling", [scaling.by_maximum, scaling.by_voxel_and_value])
def test_device_loader_equals_host_batches(maps, fit_scaling, monkeypatch):
    regions = (load_region("cerebellum"), load_region("putamen"))
    alterations = [
        Alteration(regions, ((30, 90), (-40, -10))),
        Alteration(regions, ((3, 20), (30, 60)), patchy=True),
        Alteration.fixed(regions[1:], [-120]),
    ]
    train = twins(maps, [(alteration,) for alteration in alterations], mirrored=True)
    fitted_scaling = fit_scaling(train)
    moments = np.float32([[0], [1]])
    scaled_train = network._for_training(train, fitted_scaling, moments)
    scaled_test = network._for_testing(altered(maps, [None, *alterations]), fitted_scaling, moments)
    monkeypatch.setattr(jax_loaders, "get_max_resident_bytes", lambda: 1e9)

    indices = np.array([13, 0, 6, 15, 5, 10, 3, 9])
    for samples, seed in ((scaled_train, 1), (scaled_train, None), (scaled_test, None)):
        host_rng, device_rng = (seed and np.random.default_rng(seed) for _ in range(2))
        expected, _ = samples.batch(indices, host_rng)
        without_host_images = Samples(samples.targets, None, edited=samples.edited)
        load = jax_loaders.make_loader(without_host_images, expected.shape[1:], is_repeated=seed is None)
        np.testing.assert_allclose(load(indices, device_rng), expected, atol=2e-5)
