"""The one training loop. Member k of a network sees no episode of fold k."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from torchtzmg.config import FitConfig
from torchtzmg.errors import InputError
from torchtzmg.networks.building import is_matrix, pick_device

_HELD_OUT_BATCH = 2048
_WARM_UP_STEPS, _REDRAW_STEPS = 30, 100
_DRAWS_AT_ONCE = 400_000  # for each member
_MOMENTA = (0.9, 0.99)  # fits are short, so the second moment must adapt sooner than Adam's default lets it

Loss = Callable[[Tensor], Tensor]  # from row indices [members, batch] to their mean loss


def training_weights(fold: np.ndarray, n_folds: int, weights: np.ndarray | float = 1.0) -> np.ndarray:
    """How often each member draws each row: `[folds, rows]`, 0 in its own fold."""
    return (fold != np.arange(n_folds)[:, None]) * weights


def take(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows]`, several times as fast."""
    return table.index_select(0, rows.flatten()).unflatten(0, rows.shape)


def log_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Per row, from `[members, rows, classes]`. A softmax over a short last axis is slow, so the classes move in."""
    return functional.cross_entropy(logits.movedim(-1, 1), labels, reduction="none", ignore_index=-1)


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
    """A network with its optimiser. `rate` is its usual largest step size, which the user's setting replaces."""

    def __init__(self, network: nn.Module, config: FitConfig, rate: float, decay: float = 0.0) -> None:
        self.device, self._batch = pick_device(config.device), config.batch_size
        self.network, self._rate = network.to(self.device), config.learning_rate or rate
        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        matrices, others = ([p for p in parameters if is_matrix(p) == wanted] for wanted in (True, False))
        groups: list[dict[str, Any]] = [{"params": matrices, "weight_decay": decay}, {"params": others}]
        fused = all(parameter.is_contiguous() for parameter in parameters)  # that kernel ignores strides
        self._optimiser = torch.optim.AdamW(
            groups if decay else parameters, betas=_MOMENTA, weight_decay=0.0, fused=fused
        )

    @_without_denormals()
    def fit(
        self,
        loss: Loss,
        weights: np.ndarray,
        steps: int,
        pace: float = 1.0,
        anneal: bool = False,
        held_out: np.ndarray | None = None,
        checks: int = 12,
        redraw: Callable[[], np.ndarray] | None = None,
        batches: int = 1,
    ) -> None:
        """Take gradient steps on rows drawn by `weights`. With `held_out` weights, keep the best state on those.

        `pace` multiplies the rate. With `anneal` the rate also warms up, and falls to 0 over the second half.
        `redraw` gives new weights now and then, and each step takes so many `batches`.
        """
        if not weights.any():
            return
        trial = None if held_out is None else self._draw(held_out, _HELD_OUT_BATCH)
        best_loss, best_state, misses = np.inf, None, 0
        for step, rows in enumerate(self._batches(weights, steps, batches * self._batch, redraw)):
            value = loss(rows)
            schedule = min(1, (step + 1) / _WARM_UP_STEPS, 2 * (1 - step / steps)) if anneal else 1
            self._descend(value, self._rate * pace * schedule)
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

    def _batches(
        self, weights: np.ndarray, steps: int, size: int, redraw: Callable[[], np.ndarray] | None
    ) -> Iterator[Tensor]:
        stretch = _REDRAW_STEPS if redraw else 1 + _DRAWS_AT_ONCE // size
        for done in range(0, steps, stretch):
            weights, count = redraw() if redraw and done else weights, min(stretch, steps - done)
            self.network.train()
            yield from self._draw(weights, count * size).view(len(weights), count, -1).transpose(0, 1).contiguous()

    def _descend(self, loss: Tensor, rate: float) -> None:
        for group in self._optimiser.param_groups:
            group["lr"] = rate
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()

    def _draw(self, weights: np.ndarray, count: int) -> Tensor:
        # The tiny term lets a member whose folds hold no usable row draw something.
        cumulative = torch.from_numpy(np.cumsum(weights + 1e-300, axis=1))
        points = torch.rand(len(weights), count, dtype=torch.float64) * cumulative[:, -1:]
        return torch.searchsorted(cumulative, points).to(self.device)

    def state_dict(self) -> dict[str, Any]:
        moments = self._optimiser.state_dict()["state"]
        return {"network": dict(self.network.state_dict()), "optimiser": {str(i): own for i, own in moments.items()}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        moments = {int(index): deepcopy(own) for index, own in state["optimiser"].items()}
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})
