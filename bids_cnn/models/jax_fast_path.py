"""The papers' networks for XLA: the mathematics and weights of the Keras model, in an order that suits a GPU.

The first convolution has too few input channels for a GPU's matrix units. It is computed on the space-to-depth
transform of the images, which has eight times the channels and gives the 2³ voxels of each pooling cell side by side.
Pooling is a reduction over a reshaped array, whose gradient XLA fuses with those of the activation and batch norm.
"""

import math
from itertools import product

import jax
import keras
import numpy as np
from jax import lax
from jax import numpy as jnp
from keras import layers

from bids_cnn.models.losses import Tensor

_CELL_AXES = (2, 4, 6)
"""Of an array (batch, x, 2, y, 2, z, 2, channels)."""


def _convolve(images: jax.Array, kernel: jax.Array, padding: str) -> jax.Array:
    """Convolve in the dtype of ``images``. The highest precision is what keeps float32 from using TF32."""
    precision = lax.Precision.DEFAULT
    if images.dtype == jnp.float32:
        precision = lax.Precision.HIGHEST
    axes = ("NHWDC", "HWDIO", "NHWDC")
    return lax.conv_general_dilated(
        images, kernel.astype(images.dtype), (1, 1, 1), padding.upper(), dimension_numbers=axes, precision=precision
    )


def _split_into_cells(images: Tensor) -> Tensor:
    """Reshape (batch, x, y, z, channels), with even sides, to (batch, x / 2, 2, y / 2, 2, z / 2, 2, channels)."""
    batch, x, y, z, channels = images.shape
    return images.reshape(batch, x // 2, 2, y // 2, 2, z // 2, 2, channels)


def _convert_space_to_depth(images: Tensor) -> Tensor:
    """Convert (batch, x, y, z, channels), with even sides, to (batch, x / 2, y / 2, z / 2, 8 × channels)."""
    cells = _split_into_cells(images).transpose(0, 1, 3, 5, *_CELL_AXES, 7)
    return cells.reshape(*cells.shape[:4], -1)


def _convolve_into_cells(images: jax.Array, kernel: jax.Array) -> jax.Array:
    """Convolve images with even sides by a 3³ ``kernel``, without padding, to (batch, x, y, z, 8, filters).

    Each voxel of a cell sees the cell's 4³ window through the kernel at one of eight offsets.
    """
    filters = kernel.shape[-1]
    shifted = [
        jnp.pad(kernel, [*((offset, 1 - offset) for offset in offsets), (0, 0), (0, 0)])
        for offsets in product((0, 1), repeat=3)
    ]
    by_filter = jnp.moveaxis(jnp.concatenate(shifted, axis=-1), -1, 0)
    cell_kernel = jnp.moveaxis(_convert_space_to_depth(by_filter), 0, -1)
    outputs = _convolve(_convert_space_to_depth(images), cell_kernel, "valid")
    return outputs.reshape(*outputs.shape[:4], 8, filters)


def _normalize(
    values: jax.Array, count: int, convolution: layers.Conv3D, norm: layers.BatchNormalization, training: bool
) -> jax.Array:
    """Apply batch norm in float32 to a convolution's ``values``: ``count`` for each channel, and any others zero.

    The norm removes the convolution's bias, which therefore only enters the moving mean.
    """
    values = values.astype(jnp.float32)
    bias = convolution.bias.value
    if training:
        axes = tuple(range(values.ndim - 1))
        mean = values.sum(axes) / count
        variance = jnp.maximum(jnp.square(values).sum(axes) / count - jnp.square(mean), 0)
        for moving, current in ((norm.moving_mean, mean + bias), (norm.moving_variance, variance)):
            moving.assign(moving.value * norm.momentum + current * (1 - norm.momentum))
    else:
        mean = norm.moving_mean.value - bias
        variance = norm.moving_variance.value
    gain = norm.gamma.value * lax.rsqrt(variance + norm.epsilon)
    return values * gain + (norm.beta.value - mean * gain)


def _pool(cells: jax.Array, pooling: layers.Layer, axes: tuple[int, ...]) -> jax.Array:
    """Reduce three ``axes`` of length 2, given in rising order."""
    if isinstance(pooling, layers.AveragePooling3D):
        return cells.mean(axes)
    # The gradient of ``max`` compares its input with its output, which XLA may compute with different rounding.
    for axis in reversed(axes):
        first, second = jnp.unstack(cells, axis=axis)
        cells = jnp.where(first >= second, first, second)
    return cells


def _get_leading_padding(block: list[layers.Layer]) -> list[int]:
    """Return the count of zero planes, 0 or 1, that a block puts before each axis when it pools."""
    if isinstance(block[-2], layers.ZeroPadding3D):
        return [before for before, _ in block[-2].padding]
    return [0, 0, 0]


def _run_first_block(images: jax.Array, block: list[layers.Layer], training: bool) -> jax.Array:
    """Compute a convolution, its batch norm, activation, optional zero padding and pooling, cell by cell."""
    convolution, norm, activation, *_, pooling = block
    sizes = convolution.output.shape[1:4]
    leading = _get_leading_padding(block)
    margin = int(convolution.padding == "same")
    trailing = [(before + size) % 2 for before, size in zip(leading, sizes, strict=True)]
    widths = list(zip(leading, trailing, strict=True))
    padded = jnp.pad(images, [(0, 0), *((before + margin, after + margin) for before, after in widths), (0, 0)])
    cells = _convolve_into_cells(padded, convolution.kernel.value)

    # The planes that complete the cells are no output of the convolution.
    valid_mask = _convert_space_to_depth(np.pad(np.ones(sizes, bool), widths)[None, ..., None])[..., None]
    is_padded = np.any(widths)
    if is_padded:
        cells = jnp.where(valid_mask, cells, 0)
    active = activation(_normalize(cells, len(images) * math.prod(sizes), convolution, norm, training))
    if is_padded:
        active = jnp.where(valid_mask, active, 0)
    _, x, y, z, _ = pooling.output.shape
    return _pool(active.reshape(*active.shape[:4], 2, 2, 2, -1), pooling, (4, 5, 6))[:, :x, :y, :z]


def _run_block(images: jax.Array, block: list[layers.Layer], training: bool) -> jax.Array:
    """Compute a convolution, its batch norm and activation, and any zero padding and pooling."""
    convolution, norm, activation, *others = block
    values = _convolve(images, convolution.kernel.value, convolution.padding)
    active: jax.Array = activation(_normalize(values, math.prod(values.shape[:4]), convolution, norm, training))
    if not others:
        return active
    pooling = others[-1]
    padded = jnp.pad(active, [(0, 0), *((before, 0) for before in _get_leading_padding(block)), (0, 0)])
    _, x, y, z, _ = pooling.output.shape
    return _pool(_split_into_cells(padded[:, : 2 * x, : 2 * y, : 2 * z]), pooling, _CELL_AXES)


def forward(model: keras.Sequential, images: jax.Array, training: bool, precision: str) -> jax.Array:
    """Compute ``model(images, training)``, within a ``keras.StatelessScope``.

    Args:
        model: Blocks of a 3³ convolution, batch norm and activation, of which at least the first ends in 2³ pooling,
            and then a ``Flatten`` and any other layers.
        images: (batch, x, y, z, channels).
        training: Whether the batch norms use, and track, the batch's own statistics.
        precision: Of the convolutions, ``float32`` or ``bfloat16``.

    Returns:
        (batch, units).
    """
    head_start = next(index for index, layer in enumerate(model.layers) if isinstance(layer, layers.Flatten))
    blocks: list[list[layers.Layer]] = []
    for layer in model.layers[:head_start]:
        if isinstance(layer, layers.Conv3D):
            blocks.append([])
        blocks[-1].append(layer)

    features = _run_first_block(images.astype(precision), blocks[0], training)
    for block in blocks[1:]:
        features = _run_block(features.astype(precision), block, training)
    for layer in model.layers[head_start:]:
        features = layer(features, training=training)
    return features
