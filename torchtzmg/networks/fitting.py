"""The one training loop. Member k of a network sees no episode of fold k."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.adamw import adamw

from torchtzmg import threads
from torchtzmg.config import FitConfig
from torchtzmg.errors import InputError
from torchtzmg.networks.building import is_matrix, pick_device

_HELD_OUT_BATCH = 2048
_WARM_UP_STEPS, _REDRAW_STEPS = 30, 100
_DRAWS_AT_ONCE = 400_000  # for each member
_WIDE = 32  # classes
_LOOK_EVERY, _EARLIEST_FALL = 25, 300  # steps
# Fits are short, so the second moment must adapt sooner than Adam's default lets it.
_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.99, "eps": 1e-8, "amsgrad": False, "maximize": False}

Loss = Callable[[Tensor], Tensor]  # from row indices [members, batch] to their mean loss


def training_weights(fold: np.ndarray, n_folds: int, weights: np.ndarray | float = 1.0) -> np.ndarray:
    """How often each member draws each row: `[folds, rows]`, 0 in its own fold."""
    return (fold != np.arange(n_folds)[:, None]) * weights


def take(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows]`, several times as fast."""
    return table.index_select(0, rows.flatten()).unflatten(0, rows.shape)


def log_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Per row, from `[members, rows, classes]`. A softmax over a short last axis is slow, so few classes move in."""
    if logits.shape[-1] >= _WIDE:
        losses = functional.cross_entropy(logits.flatten(0, -2), labels.flatten(), reduction="none", ignore_index=-1)
        return losses.view(labels.shape)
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


def drawn_seed() -> int:
    """From torch's generator, for draws that must not depend on which thread comes first."""
    return int(torch.randint(2**62, (), device="cpu"))


class _Annealing:
    """The rate warms up, holds, and falls to 0 over the second half.

    It falls sooner once doubling the steps has gained nothing by `judge`. At a high rate one look is noisy, so the
    looks in the last half of the steps so far are set against those in the quarter before.
    """

    def __init__(self, steps: int, earliest: int, judge: Callable[[], float] | None) -> None:
        self.end, self._falls_from, self._earliest, self._losses = steps, steps / 2, earliest, list[float]()
        self._judge = judge if earliest < self._falls_from else None

    def share(self, step: int) -> float:
        """Of the largest rate. It is to be called once for each step, in order."""
        if self._judge and step % _LOOK_EVERY == 0 and 0 < step < self._falls_from:
            self._losses.append(self._judge())
            _, before, lately = np.split(self._losses, [len(self._losses) // 4, len(self._losses) // 2])
            if step >= self._earliest and lately.mean() >= before.mean():
                self._falls_from, self.end = step, step + step // 2
        return min(1, (step + 1) / _WARM_UP_STEPS, (self.end - step) / (self.end - self._falls_from))


class Fitter:
    """A network with AdamW's moments. `rate` is its usual largest step size, which the user's setting replaces.

    The update is torch's functional one: its optimiser classes take seconds to import, and slow every step.
    """

    def __init__(self, network: nn.Module, config: FitConfig, rate: float, decay: float = 0.0) -> None:
        self.device, self._batch = pick_device(config.device), config.batch_size
        self._earliest_fall = max(_EARLIEST_FALL, config.steps(_EARLIEST_FALL))
        self.network, self._rate = network.to(self.device), config.learning_rate or rate
        parameters: list[Tensor] = [parameter for parameter in network.parameters() if parameter.requires_grad]
        decaying = [p for p in parameters if decay and is_matrix(p)]
        self._groups = [(decaying, decay), ([p for p in parameters if not (decay and is_matrix(p))], 0.0)]
        self._fused = all(parameter.is_contiguous() for parameter in parameters)  # that kernel ignores strides
        self._moments = {p: self._no_moments(p) for group, _ in self._groups for p in group}

    def _no_moments(self, parameter: Tensor) -> dict[str, Tensor]:
        step = torch.zeros((), device=self.device if self._fused else "cpu")
        return {"step": step, "exp_avg": torch.zeros_like(parameter), "exp_avg_sq": torch.zeros_like(parameter)}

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
        seed: int | None = None,
        judge: Callable[[], Tensor] | None = None,
    ) -> None:
        """Take gradient steps on rows drawn by `weights`. With `held_out` weights, keep the best state on those.

        `pace` multiplies the rate. With `anneal` the rate also warms up and falls to 0, sooner if the held-out loss
        from `judge` stops improving.
        `redraw` gives new weights now and then, and each step takes so many `batches`.
        """
        if not weights.any():
            return
        self._rng = np.random.default_rng(drawn_seed() if seed is None else seed)
        trial = None if held_out is None else self._draw(held_out, _HELD_OUT_BATCH)
        best_loss, best_state, misses = np.inf, None, 0
        schedule = _Annealing(steps, self._earliest_fall, judge and partial(self._judged, judge))
        for step, rows in enumerate(self._batches(weights, steps, batches * self._batch, redraw)):
            threads.stop_if_abandoned()
            if step == schedule.end:
                break
            rate, value = self._rate * pace * (schedule.share(step) if anneal else 1), loss(rows)
            self.descend(value, rate)
            if trial is not None and (steps - 1 - step) % max(1, steps // checks) == 0:
                held_out_loss = self._judged(partial(loss, trial))
                misses += 1
                if held_out_loss < best_loss:
                    best_loss, best_state, misses = held_out_loss, deepcopy(self.network.state_dict()), 0
                if misses > checks // 2:
                    break
        if not value.isfinite():
            raise InputError("A network's loss became NaN or infinite. If the network is your own, check its outputs.")
        if best_state is not None:
            self.network.load_state_dict(best_state)

    @torch.no_grad()
    def _judged(self, loss: Callable[[], Tensor]) -> float:
        self.network.eval()
        value = loss().item()
        self.network.train()
        return value

    def _batches(
        self, weights: np.ndarray, steps: int, size: int, redraw: Callable[[], np.ndarray] | None
    ) -> Iterator[Tensor]:
        stretch = _REDRAW_STEPS if redraw else 1 + _DRAWS_AT_ONCE // size
        for done in range(0, steps, stretch):
            weights, count = redraw() if redraw and done else weights, min(stretch, steps - done)
            self.network.train()
            yield from self._draw(weights, count * size).view(len(weights), count, -1).transpose(0, 1).contiguous()

    def descend(self, loss: Tensor, rate: float) -> None:
        for parameter in self._moments:
            parameter.grad = None
        loss.backward()
        with torch.no_grad():
            for group, decay in self._groups:
                if not (used := [p for p in group if p.grad is not None]):
                    continue
                steps, means, squares = map(list, zip(*(self._moments[p].values() for p in used), strict=True))
                gradients: list[Any] = [p.grad for p in used]
                adamw(
                    used, gradients, means, squares, [], steps, fused=self._fused, lr=rate, weight_decay=decay, **_ADAM
                )

    def _draw(self, weights: np.ndarray, count: int) -> Tensor:
        """Systematic sampling, shuffled: each row comes as often as its weight says, to within one."""
        drawn = np.empty((len(weights), count), dtype=np.int64)
        for own, rows in zip(weights, drawn, strict=True):
            cumulative = np.cumsum(own + 1e-300)  # the tiny term lets a member without usable rows draw something
            rows[:] = np.searchsorted(cumulative, (np.arange(count) + self._rng.random()) / count * cumulative[-1])
            self._rng.shuffle(rows)
        return torch.from_numpy(drawn).to(self.device)

    def state_dict(self) -> dict[str, Any]:
        moments = {str(index): own for index, own in enumerate(self._moments.values())}
        return {"network": dict(self.network.state_dict()), "optimiser": moments}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        for index, parameter in enumerate(self._moments):
            self._moments[parameter] = self._no_moments(parameter)
            for name, stored in state["optimiser"].get(str(index), {}).items():
                self._moments[parameter][name].copy_(stored)
