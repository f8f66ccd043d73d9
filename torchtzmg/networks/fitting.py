"""The one training loop. Member k of a network sees no episode of fold k."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from torchtzmg.errors import InputError

BATCH = 256
_HELD_OUT_BATCH = 2048

Loss = Callable[[Tensor], Tensor]  # from row indices [members, batch] to their mean loss


def training_weights(fold: np.ndarray, n_folds: int, weights: np.ndarray | float = 1.0) -> np.ndarray:
    """How often each member draws each row: `[folds, rows]`, 0 in its own fold."""
    return (fold != np.arange(n_folds)[:, None]) * weights


@contextmanager
def _without_denormals() -> Iterator[None]:
    """Weights that decay toward zero pass through numbers that processors multiply a hundred times slower."""
    was_on = bool(torch.tensor(1e-30) * 1e-10 == 0)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_on)


class Fitter:
    """A network with its optimiser."""

    def __init__(self, network: nn.Module, device: torch.device, decay: float = 0.0) -> None:
        self.network, self.device = network.to(device), device
        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        matrices = [p for p in parameters if p.dim() > 1 and p.shape[-2:-1] != (1,)]
        others = [p for p in parameters if not any(p is matrix for matrix in matrices)]
        self.optimiser = Adam([(matrices, decay), (others, 0.0)])

    @_without_denormals()
    def fit(
        self,
        loss: Loss,
        weights: np.ndarray,
        steps: int,
        rate: float,
        anneal: bool = False,
        held_out: np.ndarray | None = None,
        checks: int = 12,
    ) -> None:
        """Take gradient steps on rows drawn by `weights`. With `held_out` weights, keep the best state on those."""
        if not weights.any():
            return
        batches = self._draw(weights, steps * BATCH).view(len(weights), steps, BATCH).transpose(0, 1).contiguous()
        trial = None if held_out is None else self._draw(held_out, _HELD_OUT_BATCH)
        best_loss, best_state, misses = np.inf, None, 0
        self.network.train()
        for step, rows in enumerate(batches):
            value = loss(rows)
            self.optimiser.step(value, rate * min(1, (step + 1) / 30, 2 * (1 - step / steps)) if anneal else rate)
            if trial is not None and (steps - 1 - step) % max(1, steps // checks) == 0:
                with torch.no_grad():
                    self.network.eval()
                    held_out_loss = loss(trial).item()
                    self.network.train()
                misses += 1
                if held_out_loss < best_loss:
                    best_loss, best_state, misses = held_out_loss, deepcopy(self.network.state_dict()), 0
                if misses > checks // 2:
                    break
        if not value.isfinite():
            raise InputError("A network's loss became NaN or infinite. If the network is your own, check its outputs.")
        if best_state is not None:
            self.network.load_state_dict(best_state)

    def _draw(self, weights: np.ndarray, count: int) -> Tensor:
        # The tiny term lets a member whose folds hold no usable row draw something.
        cumulative = torch.from_numpy(np.cumsum(weights + 1e-300, axis=1))
        points = torch.rand(len(weights), count, dtype=torch.float64) * cumulative[:, -1:]
        return torch.searchsorted(cumulative, points).to(self.device)

    def state_dict(self) -> dict[str, Any]:
        return {"network": dict(self.network.state_dict()), "optimiser": self.optimiser.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.optimiser.load(state["optimiser"])


class Adam:
    """Torch's fused AdamW, called directly: on small networks the optimiser class costs more than the update."""

    def __init__(self, groups: list[tuple[list[nn.Parameter], float]]) -> None:
        self._groups = [(parameters, decay) for parameters, decay in groups if parameters]
        self._parameters = [parameter for parameters, _ in self._groups for parameter in parameters]
        self.state = [
            {
                "mean": [torch.zeros_like(p) for p in parameters],
                "square": [torch.zeros_like(p) for p in parameters],
                "steps": [torch.zeros((), device=p.device) for p in parameters],
            }
            for parameters, _ in self._groups
        ]

    def step(self, loss: Tensor, rate: float) -> None:
        found = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        gradients = iter(gradient.contiguous() for gradient in found)
        with torch.no_grad():
            for (parameters, decay), state in zip(self._groups, self.state, strict=True):
                adamw(
                    list(parameters),
                    [next(gradients) for _ in parameters],
                    state["mean"],
                    state["square"],
                    [],
                    state["steps"],
                    fused=True,
                    amsgrad=False,
                    beta1=0.9,
                    beta2=0.99,
                    lr=rate,
                    weight_decay=decay,
                    eps=1e-8,
                    maximize=False,
                )

    def load(self, state: list[dict[str, list[Tensor]]]) -> None:
        for own, stored in zip(self.state, state, strict=True):
            for name, tensors in own.items():
                for tensor, value in zip(tensors, stored[name], strict=True):
                    tensor.copy_(value)
