"""The Muon optimizer (Jordan et al. 2024): momentum whose singular values are all set to about 1.

PyTorch's own always computes in bfloat16, which is tens of times slower on a CPU that lacks it.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.95
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_STEP_COUNT = 5


def orthogonalize(matrices: Tensor) -> Tensor:
    """Move the singular values of ``matrices`` (batch, rows, columns) close to 1, and keep the singular vectors."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    result = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    result = result.to(torch.bfloat16 if matrices.is_cuda else torch.float32)
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_STEP_COUNT):
        gram = result @ result.mT
        result = result.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), result, beta=linear)
    return result


class Muon(torch.optim.Optimizer):
    """Optimizes matrices (outputs, inputs), with Nesterov momentum and decoupled weight decay."""

    def __init__(self, matrices: Iterable[Tensor], learning_rate: float, weight_decay: float) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        groups = [{"params": group} for group in by_shape.values()]
        super().__init__(groups, {"lr": learning_rate, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]  # noqa: ARG002
        for group in self.param_groups:
            matrices = group["params"]
            gradients = torch.stack([matrix.grad for matrix in matrices])
            state = self.state[matrices[0]]
            state["momentum"] = gradients.lerp(state.get("momentum", gradients), _MOMENTUM)
            updates = orthogonalize(gradients.lerp(state["momentum"], _MOMENTUM))
            row_count, column_count = matrices[0].shape
            step_size = group["lr"] * max(row_count / column_count, 1) ** 0.5
            for matrix, update in zip(matrices, updates, strict=True):
                matrix.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=step_size)
