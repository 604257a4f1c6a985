"""Running a shipped network in NumPy, so that no scan waits for TensorFlow."""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bids_cnn.bids.files import Arrays, read_arrays
from bids_cnn.networks.layers import fold
from bids_cnn.threads import map_parts, slices_of

_WINDOW_BYTES = 1 << 19
"""The windows are copied in pieces that stay in the processor's cache."""


def convolve_3d(image: np.ndarray, kernel: np.ndarray, stride: int) -> np.ndarray:
    """TensorFlow's ``SAME`` convolution.

    Args:
        image: (x, y, z, in), with even sides if ``stride`` is 2.
        kernel: (k, k, k, in, out), where k is 1 or 3.
        stride: 1 or 2.

    Returns:
        (x / stride, y / stride, z / stride, out).
    """
    matrix = kernel.reshape(-1, kernel.shape[-1])
    if len(kernel) == 1:
        products = image.reshape(-1, len(matrix)) @ matrix
        return products.reshape(*image.shape[:-1], -1)

    padded = np.pad(image, [(2 - stride, 1)] * 3 + [(0, 0)])
    windows = sliding_window_view(padded, kernel.shape[:4])[::stride, ::stride, ::stride, 0]
    result = np.empty((*windows.shape[:3], kernel.shape[-1]), image.dtype)
    rows = max(_WINDOW_BYTES // windows[0, 0].nbytes, 2)

    def convolve_plane(x: int) -> None:
        for part in slices_of(windows.shape[1], rows):
            piece = windows[x, part].reshape(-1, len(matrix))
            np.matmul(piece, matrix, out=result[x, part].reshape(len(piece), -1))

    map_parts(convolve_plane, range(len(windows)))
    return result


class TrainedLayers:
    """The ``Layers`` of an architecture, with trained weights."""

    def __init__(self, weights: Arrays) -> None:
        self._weights = {name: values.astype(np.float32) for name, values in weights.items()}

    def convolve(self, name: str, features: np.ndarray, channels: int, size: int = 3, stride: int = 1) -> np.ndarray:
        result = convolve_3d(features, self._weights[f"{name}.kernel"], stride)
        result += self._weights[f"{name}.bias"].reshape(channels)
        if size == 3:
            np.maximum(result, 0, out=result)
        return result

    def downsample(self, name: str, features: np.ndarray, channels: int) -> np.ndarray:
        return self.rectify(self.convolve(name, fold(features), channels, size=1))

    def expand(self, name: str, features: np.ndarray, channels: int) -> np.ndarray:
        return self.convolve(name, features, 8 * channels, size=1)

    def project(self, name: str, features: np.ndarray, channels: int, odd_channels: int = 0) -> np.ndarray:  # noqa: ARG002
        return self.convolve(name, features, channels, size=1)

    def flip(self, features: np.ndarray) -> np.ndarray:
        return np.flip(features, -4)

    def rectify(self, features: np.ndarray) -> np.ndarray:
        return np.maximum(features, 0, out=features)

    def repeat(self, features: np.ndarray) -> np.ndarray:
        return features.repeat(2, 0).repeat(2, 1).repeat(2, 2)

    def join(self, parts: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(parts, axis=-1)


@cache
def shipped_layers(path: Path) -> TrainedLayers:
    """The layers whose weights are in an ``.npz`` file, which is read once."""
    return TrainedLayers(read_arrays(path))
