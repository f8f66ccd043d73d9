"""Which parts of the observation matter, by evidence from held-out episodes."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchtzmg.config import FitConfig
from torchtzmg.data.sample import Sample
from torchtzmg.networks.building import StackedMlp
from torchtzmg.networks.fitting import Fitter, log_loss, take, training_weights

HALVES = 2
_WIDTH, _RATE = 32, 0.02
_MOST_HIDDEN = 0.5  # the largest share of the parts hidden from one row
_GATE_PENALTY = 0.1  # over the root of the number of rows
_HELD_OUT_ROWS, _ROWS_AT_ONCE = 8000, 1000  # in each half
_LEAST_ERROR = 1e-4  # nats per row: smaller gains are not worth a column, however sure


class _Predictor(nn.Module):
    """For each half of the episodes, a body for the payoffs and a body for the changes. Any part can be hidden."""

    groups: Tensor
    own_inputs: Tensor
    bodies: Any

    def __init__(self, groups: Tensor, owner: Sequence[int], n_payoffs: int, classes: int) -> None:
        super().__init__()
        parts, inputs = groups.shape
        self.classes = classes
        self.register_buffer("groups", groups)
        self.register_buffer("own_inputs", groups[list(owner)])
        self.bodies = nn.ModuleList(
            StackedMlp(HALVES, [inputs + parts, _WIDTH, _WIDTH, targets * classes], "gated")
            for targets in (n_payoffs, len(owner))
        )
        self.gates = nn.Parameter(torch.ones(len(self.bodies), HALVES, 1, parts))
        # Noise foretells its own change, back toward its mean. That goes round the body, so it wins no attention.
        self.own = nn.Parameter(torch.zeros(HALVES, inputs, 1, classes))

    def forward(self, inputs: Tensor, shown: Tensor) -> Tensor:
        """Logits, `[halves, rows, targets, classes]`."""
        payoffs, changes = (
            body(torch.cat([inputs * ((gate * shown) @ self.groups), gate * (1 - shown)], dim=-1))
            for body, gate in zip(self.bodies, self.gates, strict=True)
        )
        changes = changes + inputs @ (self.own * self.own_inputs.T[..., None]).flatten(2)
        return torch.cat([payoffs, changes], dim=-1).unflatten(-1, (-1, self.classes))


class Relevance:
    """A quick model that learns with parts of its input hidden at random, so that it can be asked without any.

    Args:
        rows: the sample's rows to judge by. The other arrays have an entry for each.
        parts: each part's inputs. The actions are one more part, after these.
        payoffs: `[rows, k]` labels for what the players care about.
        changes: for the parts that can be foretold, labels of how each changed; -1 where the game ended.
    """

    def __init__(
        self,
        sample: Sample,
        rows: np.ndarray,
        config: FitConfig,
        steps: int,
        parts: Sequence[np.ndarray],
        payoffs: np.ndarray,
        changes: dict[int, np.ndarray],
    ) -> None:
        played = [
            np.eye(n, dtype=bool)[taken]
            for n, taken in zip(sample.logs.schema.n_actions, sample.logs.actions[rows].T, strict=True)
        ]
        blocks, labels = [*parts, np.hstack(played)], np.column_stack([payoffs, *changes.values()])
        groups = np.repeat(np.eye(len(blocks)), [block.shape[1] for block in blocks], axis=1)
        self.payoffs = list(range(payoffs.shape[1]))
        self.change_of = {part: len(self.payoffs) + index for index, part in enumerate(changes)}
        self._network = _Predictor(torch.tensor(groups).float(), list(changes), len(self.payoffs), labels.max() + 1)
        fitter = Fitter(self._network, config, _RATE)
        self._inputs = torch.from_numpy(np.hstack(blocks, dtype=np.float32)).to(fitter.device)
        self._labels, self._n_parts = torch.tensor(labels, device=fitter.device), len(blocks)
        half = np.random.default_rng(config.seed).permutation(sample.unit.max() + 1)[sample.unit[rows]] % HALVES
        fitter.fit(self._loss, training_weights(half, HALVES), steps, anneal=True)
        count = min(np.bincount(half, minlength=HALVES).min(), _HELD_OUT_ROWS)
        held_out = np.array([np.flatnonzero(half == own)[:count] for own in range(HALVES)])
        self._held_out = torch.tensor(held_out, device=fitter.device)
        self._held_out_losses = cache(self._losses_showing)

    def _losses(self, rows: Tensor, shown: Tensor) -> Tensor:
        return log_loss(self._network(take(self._inputs, rows), shown), take(self._labels, rows))

    def _loss(self, rows: Tensor) -> Tensor:
        network, count = self._network, len(self._labels)
        hidden_share = _MOST_HIDDEN * torch.rand(*rows.shape, 1, device=rows.device) ** 2
        shown = (torch.rand(*rows.shape, self._n_parts, device=rows.device) > hidden_share).float()
        prior = sum(body.squared_norm() for body in network.bodies) / count
        return self._losses(rows, shown).mean(1).sum() + prior + _GATE_PENALTY / count**0.5 * network.gates.abs().sum()

    @torch.no_grad()
    def _losses_showing(self, parts: frozenset[int]) -> np.ndarray:
        shown = torch.zeros(*self._held_out.shape, self._n_parts, device=self._held_out.device)
        shown[..., list(parts)] = 1
        blocks = map(self._losses, self._held_out.split(_ROWS_AT_ONCE, 1), shown.split(_ROWS_AT_ONCE, 1), strict=True)
        return torch.cat(list(blocks), dim=1).flatten(0, 1).cpu().numpy()

    def gain(self, parts: set[int], among: set[int], targets: list[int]) -> tuple[float, float]:
        """What `parts` add to the others: in nats per row over all the targets, and in standard errors for one."""
        without, whole = (self._held_out_losses(frozenset(shown)) for shown in (among - parts, among))
        saved = (without - whole)[:, targets]
        clipped = saved.clip(-1, 1)  # a few rows with huge losses would swamp the standard error
        errors = clipped.mean(0) / (clipped.std(0) / len(clipped) ** 0.5 + _LEAST_ERROR)
        return float(saved.mean(0).sum()), float(errors.max())
