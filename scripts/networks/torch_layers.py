"""The layers of ``bids_cnn.networks.layers`` in PyTorch, which trains the shipped networks."""

import math

import numpy as np
import torch
from torch import nn
from torch.nn import functional

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
WARM_UP = 0.03


class Layers(nn.Module):
    """Layers that are made when the architecture first asks for them."""

    def __init__(self):
        super().__init__()
        self.linear = nn.ModuleDict()
        self.norms = nn.ModuleDict()

    def convolve(self, name, features, channels, size=3, stride=1):
        if size == 1:
            if name not in self.linear:
                self.linear[name] = nn.Linear(features.shape[-1], channels, device=DEVICE)
            return self.linear[name](features)

        if name not in self.linear:
            layer = nn.Conv3d(features.shape[-1], channels, 3, stride, 2 - stride, bias=False, device=DEVICE)
            self.linear[name] = layer.to(memory_format=torch.channels_last_3d)
            self.norms[name] = nn.BatchNorm3d(channels, momentum=0.02, device=DEVICE)
        if stride == 2:
            features = functional.pad(features, (0, 0, 0, 1, 0, 1, 0, 1))
        features = self.linear[name](features.movedim(-1, 1))
        return self.norms[name](features).relu().movedim(1, -1)

    def rectify(self, features):
        return features.relu()

    def repeat(self, features):
        return functional.interpolate(features.movedim(-1, 1), scale_factor=2).movedim(1, -1)

    def join(self, parts):
        return torch.cat([part.to(parts[-1].dtype) for part in parts], dim=-1)

    @torch.no_grad()
    def weights(self):
        """The kernels (k, k, k, in, out) and biases, with each batch norm folded into its convolution."""
        arrays = {}
        for name, layer in self.linear.items():
            if name in self.norms:
                norm = self.norms[name]
                gain = norm.weight / (norm.running_var + norm.eps).sqrt()
                arrays[f"{name}.kernel"] = layer.weight.permute(2, 3, 4, 1, 0) * gain
                arrays[f"{name}.bias"] = norm.bias - norm.running_mean * gain
            else:
                arrays[f"{name}.kernel"] = layer.weight.T[None, None, None]
                arrays[f"{name}.bias"] = layer.bias
        return {name: np.ascontiguousarray(array.half().cpu()) for name, array in arrays.items()}


def learning_rate(progress, peak):
    """A short rise to ``peak``, and then a cosine's fall, as ``progress`` goes from 0 to 1."""
    return peak * min(progress / WARM_UP, 1) * (1 + math.cos(math.pi * progress)) / 2
