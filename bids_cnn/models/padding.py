"""Convolutions whose padding is a step of its own.

Without AVX-512, oneDNN has only reference code for the weights' gradient of a padded 3D convolution. That is 200
times slower than padding first.
"""

from functools import partial

import keras
import tensorflow as tf


def _same_padding(length: int, size: int, stride: int, dilation: int) -> tuple[int, int]:
    """The zeros before and after one axis."""
    last_start = (length - 1) // stride * stride
    reach = (size - 1) * dilation + 1
    total = max(last_start + reach - length, 0)
    return total // 2, total - total // 2


def convolve(layer: keras.layers.Conv3D, images: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """What the layer's own ``convolution_op`` gives.

    Args:
        layer: Gives the padding, strides and dilation.
        images: (batch, x, y, z, channels).
        kernel: (x, y, z, channels, filters).

    Returns:
        (batch, x, y, z, filters), without the bias.
    """
    if layer.padding == "same":
        widths = map(_same_padding, images.shape[1:4], layer.kernel_size, layer.strides, layer.dilation_rate)
        images = tf.pad(images, [(0, 0), *widths, (0, 0)])
    return keras.ops.conv(images, kernel, layer.strides, "valid", layer.data_format, layer.dilation_rate)


def pad_separately(model: keras.Model) -> None:
    """Make a model's plain convolutions pad first.

    Args:
        model: It is changed in place. Its weights, outputs and stored architecture stay the same.
    """
    for layer in model._flatten_layers():
        if type(layer) is keras.layers.Conv3D and layer.data_format == "channels_last":
            layer.convolution_op = partial(convolve, layer)
