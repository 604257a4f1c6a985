"""What a shipped network is written in, so that one architecture serves both its training and NumPy, which runs it.

Arrays have the shape (..., x, y, z, channels).
"""

from typing import Any, Protocol

Array = Any


class Layers(Protocol):
    """What a library supplies."""

    def convolve(self, name: str, features: Array, channels: int, size: int = 3, stride: int = 1) -> Array:
        """A convolution with TensorFlow's ``SAME`` padding. It ends in a ReLU if its size is 3."""

    def rectify(self, features: Array) -> Array:
        """A ReLU, which may overwrite its input."""

    def repeat(self, features: Array) -> Array:
        """Each voxel twice along each axis."""

    def join(self, parts: list[Array]) -> Array:
        """The channels of several arrays, one after another."""


class EquivariantLayers(Protocol):
    """Layers that commute with a left-right flip, so that a mirrored scan gives exactly the mirrored result.

    Flipping the image flips every feature map along x and reverses its channel order. Training constrains the kernels
    to that symmetry, and inference uses them as ordinary kernels.
    """

    def convolve(self, name: str, features: Array, channels: int, size: int = 3) -> Array:
        """Apply a convolution with ``SAME`` padding, followed by a ReLU if ``size`` is 3."""

    def downsample(self, name: str, features: Array, channels: int) -> Array:
        """Apply a 2×2×2 convolution with a stride of 2, followed by a ReLU."""

    def expand(self, name: str, features: Array, channels: int) -> Array:
        """Map features (..., in) linearly to the eight voxels of their block: (..., 8 * channels)."""

    def project(self, name: str, features: Array, channels: int, odd_channels: int = 0) -> Array:
        """Map features linearly to outputs that a flip leaves unchanged, or negates for the last ``odd_channels``."""

    def rectify(self, features: Array) -> Array:
        """Apply a ReLU, which may overwrite its input."""

    def flip(self, features: Array) -> Array:
        """Reverse the x axis."""

    def join(self, parts: list[Array]) -> Array:
        """Concatenate along the channel axis."""


def join_symmetric(outer: Array, inner: Array, layers: EquivariantLayers) -> Array:
    """Insert the channels of ``inner`` in the middle of ``outer``, so that reversing the result reverses both."""
    half = outer.shape[-1] // 2
    return layers.join([outer[..., :half], inner, outer[..., half:]])


def fold_symmetric(image: Array) -> Array:
    """Fold an image (..., x, y, z) into blocks of eight channels, in the order that ``EquivariantLayers`` needs."""
    return fold(image[..., None])[..., [0, 1, 2, 3, 7, 6, 5, 4]]


def fold(features: Array) -> Array:
    """Halve each axis, and keep the eight voxels of each block as channels."""
    *batch, x, y, z, channels = features.shape
    blocks = features.reshape(*batch, x // 2, 2, y // 2, 2, z // 2, 2 * channels)
    blocks = blocks.swapaxes(-5, -4).swapaxes(-4, -2).swapaxes(-3, -2)
    return blocks.reshape(*batch, x // 2, y // 2, z // 2, 8 * channels)


def unfold(features: Array) -> Array:
    """The inverse of ``fold``."""
    *batch, x, y, z, channels = features.shape
    blocks = features.reshape(*batch, x, y, z, 2, 2, channels // 4)
    blocks = blocks.swapaxes(-3, -2).swapaxes(-4, -2).swapaxes(-5, -4)
    return blocks.reshape(*batch, 2 * x, 2 * y, 2 * z, channels // 8)
