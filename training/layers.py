"""``EquivariantLayers`` in PyTorch."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bids_cnn.networks.layers import fold
from training.simulation.fields import DEVICE, to_tensor

_OUTPUT_GAIN = 0.1


class TorchLayers(nn.Module):
    """Layers that are created when the architecture first calls them.

    A kernel is stored as a matrix (outputs, inputs), which is what Muon optimizes. Each use averages it with its mirror
    image, which makes the layer equivariant.
    """

    def __init__(self) -> None:
        super().__init__()
        self.kernels = nn.ParameterDict()
        self.output_kernels = nn.ParameterDict()
        self.biases = nn.ParameterDict()
        self._last_weights: dict[str, tuple[Tensor, Tensor]] = {}

    def _get_weights(
        self, name: str, shape: tuple[int, ...], output_axis_count: int, mirror_axes: tuple[int, ...]
    ) -> tuple[Tensor, Tensor]:
        """Return the symmetric kernel of ``shape``, whose output axes come first, and the bias of each channel."""
        if name not in self.kernels:
            kernel = torch.randn(shape, device=DEVICE) / math.sqrt(math.prod(shape[output_axis_count:]))
            kernel = (kernel + kernel.flip(mirror_axes)) / math.sqrt(2)
            self.kernels[name] = kernel.reshape(math.prod(shape[:output_axis_count]), -1)
            self.biases[name] = torch.zeros(shape[output_axis_count - 1], device=DEVICE)
        kernel = self.kernels[name].view(shape)
        bias = self.biases[name]
        return kernel.lerp(kernel.flip(mirror_axes), 0.5), bias.lerp(bias.flip(0), 0.5)

    def _apply_linear(self, name: str, features: Tensor, matrix: Tensor, bias: Tensor) -> Tensor:
        self._last_weights[name] = (matrix.detach().T[None, None, None], bias.detach())
        return functional.linear(features, matrix, bias)

    def convolve(self, name: str, features: Tensor, channels: int, size: int = 3) -> Tensor:
        kernel, bias = self._get_weights(name, (channels, size, size, size, features.shape[-1]), 1, (0, 1, 4))
        if size == 1:
            return self._apply_linear(name, features, kernel.flatten(1), bias)
        self._last_weights[name] = (kernel.detach().movedim(0, -1), bias.detach())
        return functional.conv3d(features.movedim(-1, 1), kernel.movedim(-1, 1), bias, padding=1).relu_().movedim(1, -1)

    def downsample(self, name: str, features: Tensor, channels: int) -> Tensor:
        kernel, bias = self._get_weights(name, (channels, 2, 2, 2, features.shape[-1]), 1, (0, 1, 4))
        return self._apply_linear(name, fold(features), kernel.flatten(1), bias).relu()

    def expand(self, name: str, features: Tensor, channels: int) -> Tensor:
        kernel, bias = self._get_weights(name, (2, 2, 2, channels, features.shape[-1]), 4, (0, 3, 4))
        return self._apply_linear(name, features, kernel.flatten(0, 3), bias.repeat(8))

    def project(self, name: str, features: Tensor, channels: int, odd_channels: int = 0) -> Tensor:
        if name not in self.output_kernels:
            kernel = torch.randn(channels, features.shape[-1], device=DEVICE)
            self.output_kernels[name] = kernel * _OUTPUT_GAIN / math.sqrt(features.shape[-1])
            self.biases[name] = torch.zeros(channels, device=DEVICE)
        parity = to_tensor([1] * (channels - odd_channels) + [-1] * odd_channels)
        kernel = self.output_kernels[name]
        matrix = kernel.lerp(parity[:, None] * kernel.flip(1), 0.5)
        return self._apply_linear(name, features, matrix, self.biases[name] * (parity > 0))

    def rectify(self, features: Tensor) -> Tensor:
        return features.relu()

    def flip(self, features: Tensor) -> Tensor:
        return features.flip(-4)

    def join(self, parts: list[Tensor]) -> Tensor:
        return torch.cat([part.to(parts[1].dtype) for part in parts], dim=-1)

    def export_weights(self) -> dict[str, np.ndarray]:
        """Return the kernels (k, k, k, in, out) and biases of the last forward pass, for ``TrainedLayers``."""
        arrays = {}
        for name, (kernel, bias) in self._last_weights.items():
            arrays[f"{name}.kernel"] = kernel.half().cpu().contiguous().numpy()
            arrays[f"{name}.bias"] = bias.half().cpu().numpy()
        return arrays
