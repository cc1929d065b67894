"""The Muon optimiser, in fp32.

torch.optim.Muon works in bf16, which a CPU without bf16 instructions runs many times slower, and
on one matrix at a time.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, with each matrix's update made orthogonal and as large as Adam's."""

    def __init__(self, matrices: Iterable[Tensor], lr: Tensor, momentum: float, decay: float):
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        groups = [{"params": group} for group in by_shape.values()]
        super().__init__(groups, {"lr": lr, "momentum": momentum, "decay": decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            matrices, lr = group["params"], group["lr"]
            gradients = torch.stack([matrix.grad for matrix in matrices])
            velocity = self.state[matrices[0]].setdefault("velocity", torch.zeros_like(gradients))
            velocity.lerp_(gradients, 1 - group["momentum"])
            updates = _orthogonalise(gradients.lerp(velocity, group["momentum"]))
            size = lr * 0.2 * max(matrices[0].shape) ** 0.5
            moved = torch.stack(matrices) * (1 - lr * group["decay"]) - updates * size
            torch._foreach_copy_(matrices, moved.contiguous().unbind())


def _orthogonalise(x: Tensor) -> Tensor:
    """Five Newton-Schulz steps push the singular values of each matrix towards one."""
    if x.shape[1] > x.shape[2]:
        return _orthogonalise(x.mT).mT
    x = x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    return x
