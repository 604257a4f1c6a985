"""Networks that we did not write: built by a user's function, or read from a saved model without running code."""

import json
import runpy
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import keras

from bids_cnn.errors import DataError, UsageError
from bids_cnn.models.interface import GivenFunction, Spec

_PLAIN_MODULES = {"keras.layers", "keras.initializers", "keras.regularizers", "keras.constraints", "keras.activations"}
_PLAIN_MODULES |= {"keras.src.ops.numpy", "keras.src.ops.nn"}
_PLAIN_CLASSES = {
    "Sequential",
    "Functional",
    "DTypePolicy",
    "__keras_tensor__",
    "__tuple__",
    "__slice__",
    "__ellipsis__",
}
# These run code or open files that their configuration names.
_UNSAFE_CLASSES = {"Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
_UNSAFE_CLASSES |= {"StringLookup", "IntegerLookup", "TextVectorization"}


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Whatever a user's code raises becomes a ``UsageError``, which begins with ``what`` was being done."""
    try:
        yield
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        cause = textwrap.shorten(str(error), 400)
        raise UsageError(f"{what} failed with {type(error).__name__}: {cause}") from error


def _function_of(spec: Spec) -> Callable[..., object]:
    if isinstance(spec.file, GivenFunction):
        return spec.file.build
    function: Callable[..., object] | None = runpy.run_path(str(spec.file)).get(spec.name)
    if not callable(function):
        raise UsageError(f"{spec.file} has no function '{spec.name}'; --model takes FILE.py:FUNCTION")
    return function


def _call_function(spec: Spec, input_shape: tuple[int, ...], outputs: int) -> object:
    model = _function_of(spec)(input_shape, outputs)
    if isinstance(model, keras.Model) and not getattr(model, "inputs", None):
        images = keras.Input(input_shape)
        return keras.Model(images, model(images))
    return model


def _ends_linearly(model: keras.Model) -> bool:
    last = model
    while isinstance(last, keras.Model):
        last = last.layers[-1]
    if isinstance(last, keras.layers.Softmax):
        return False
    return getattr(last, "activation", None) in (None, keras.activations.linear)


def build_own(spec: Spec, input_shape: tuple[int, ...], outputs: int) -> keras.Model:
    """Call a user's function.

    Args:
        spec: Names the file and the function.
        input_shape: Of one image, (x, y, z, channels).
        outputs: How many the network must have.

    Returns:
        The untrained network.

    Raises:
        UsageError: If the function fails, or what it returns cannot be trained here.
    """
    name = f"{spec.file}:{spec.name}"
    with blaming(f"{name}({input_shape}, {outputs})"):
        model = _call_function(spec, input_shape, outputs)
    if not isinstance(model, keras.Model):
        raise UsageError(f"{name} must return a keras.Model, not {type(model).__name__}")
    shapes = [tuple(tensor.shape[1:]) for tensor in (*model.inputs, *model.outputs)]
    if shapes != [input_shape, (outputs,)]:
        raise UsageError(f"{name} must take images of {input_shape} and give ({outputs},); its shapes are {shapes}")
    if not _ends_linearly(model):
        raise UsageError(f"{name} must end in linear outputs; remove the last layer's activation")
    if not model.trainable_weights:
        raise UsageError(f"{name} has no weights to train")
    return model


def _objects(config: object) -> Iterator[dict[str, object]]:
    """Every part of a configuration from which Keras would make an object."""
    if isinstance(config, dict):
        if "class_name" in config:
            yield config
        yield from _objects(list(config.values()))
    elif isinstance(config, list):
        for value in config:
            yield from _objects(value)


def _is_plain_object(item: dict[str, object]) -> bool:
    module = str(item.get("module", "keras"))
    name = item["class_name"]
    if name in _UNSAFE_CLASSES or name == "function":
        return False
    if module in _PLAIN_MODULES:
        return True
    return name in _PLAIN_CLASSES and module.split(".")[0] == "keras"


def _is_plain(config: object) -> bool:
    return all(map(_is_plain_object, _objects(config)))


def describe(model: keras.Model) -> str:
    """A network's architecture, to be saved.

    Args:
        model: Any network.

    Returns:
        JSON, or nothing if it cannot be rebuilt from Keras's own layers.
    """
    try:
        architecture = str(model.to_json())
    except (NotImplementedError, TypeError, ValueError):
        return ""
    if not _is_plain(json.loads(architecture)):
        return ""
    return architecture


def rebuild(architecture: str) -> keras.Model:
    """Build a saved network, without running any code that it names.

    Args:
        architecture: From ``describe``.

    Returns:
        The untrained network.

    Raises:
        DataError: If it has more than Keras's own layers, or Keras cannot read it.
    """
    try:
        config = json.loads(architecture)
        if _is_plain(config):
            return keras.saving.deserialize_keras_object(config, safe_mode=True)
    except (TypeError, ValueError, KeyError) as error:
        advice = "If it was saved with a later Keras, upgrade; otherwise copy the model again"
        raise DataError(f"Keras {keras.__version__} cannot rebuild the saved network. {advice}") from error
    raise DataError("The saved network names code outside Keras's own layers, so it was not loaded")
