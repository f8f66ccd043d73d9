"""The profile that learners produce."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchtzmg.data.cells import has_choice
from torchtzmg.data.provenance import Fingerprints
from torchtzmg.data.schema import Pair, Schema
from torchtzmg.data.states import States, mix_bits, spelt_as_in
from torchtzmg.networks.building import Factory, StackedMlp, build_network
from torchtzmg.networks.encoding import Encoder
from torchtzmg.policies.profiles import Profile
from torchtzmg.policies.single_step import SingleStep

HIDDEN = (64, 64)
_ROWS_AT_ONCE = 8192


def masked_softmax(logits: np.ndarray, legal: np.ndarray) -> np.ndarray:
    masked = np.where(legal, logits, -np.inf)
    weights = np.exp(masked - masked.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


class PolicyModule(nn.Module):
    """Both players' logits: a network each, or else a bias plus a table of offsets for known states.

    Runs of format 1 may hold networks and offsets together, which add up.
    """

    keys: Tensor
    offsets: Tensor
    bias: Tensor

    def __init__(
        self,
        widths: Sequence[int],
        masked: bool,
        keys: np.ndarray | None = None,
        encoder: Encoder | None = None,
        factory: Factory | None = None,
    ) -> None:
        super().__init__()
        self.widths, self.encoder, self.masked = list(widths), encoder, masked
        self.networks = nn.ModuleDict(
            {
                str(player): build_network(factory, "policy_network", 1, encoder.shape, width, HIDDEN)
                for player, width in enumerate(widths)
                if encoder is not None and (width > 1 or player == 0)
            }
        )
        keys = np.zeros(0) if keys is None else np.sort(keys)
        self.register_buffer("keys", torch.tensor(keys, dtype=torch.int64))
        self.register_buffer("offsets", torch.zeros(len(keys), sum(widths), dtype=torch.float64))
        self.register_buffer("bias", torch.zeros(sum(widths), dtype=torch.float64))

    def set_logits(self, player: int, known: np.ndarray, elsewhere: np.ndarray | float = 0.0) -> None:
        """Of a table: at the known states in the order of their keys, and at all others."""
        self.bias.split(self.widths)[player].copy_(torch.tensor(elsewhere))
        self.offsets.split(self.widths, dim=1)[player].copy_(torch.tensor(known - elsewhere))

    def network_logits(self, rows: Tensor) -> Tensor:
        inputs = self.encoder(rows)[None] if self.encoder is not None else rows
        parts = [
            self.networks[str(player)](inputs)[0].double()
            if str(player) in self.networks
            else rows.new_zeros((rows.shape[0], width))
            for player, width in enumerate(self.widths)
        ]
        return torch.cat(parts, dim=1)

    def forward(self, rows: Tensor, legal: Tensor) -> Tensor:
        """`rows` as in `States.rows`, and both players' masks side by side."""
        shown = rows
        if self.encoder is not None and (at := self.encoder.layout.get("mover")) is not None:
            mover = has_choice(legal[:, self.widths[0] :])
            shown = torch.cat([rows[:, :at], mover[:, None], rows[:, at:]], dim=1)
        logits = self.network_logits(shown) + self.bias
        if not len(self.keys):
            return logits
        nearest, known = look_up(self.keys, rows, legal if self.masked else None)
        return logits + self.offsets[nearest] * known[:, None]


def look_up(keys: Tensor, rows: Tensor, legal: Tensor | None) -> tuple[Tensor, Tensor]:
    """Each state's place among sorted keys, and whether it is there."""
    described = (rows if legal is None else torch.cat([rows, legal.double()], dim=1)) + 0.0
    own = mix_bits(described.view(torch.int64), torch.arange(described.shape[1], device=rows.device))
    own = own.cumsum(1)[:, -1] if own.shape[1] else own.sum(1)  # ONNX Runtime's sum would round them
    nearest = torch.searchsorted(keys, own.contiguous()).clamp(max=len(keys) - 1)
    return nearest, keys[nearest] == own


class LearnedProfile(Profile):
    """A softmax over actions or, with `components`, over those profiles."""

    def __init__(
        self,
        schema: Schema,
        module: PolicyModule,
        gamma: float,
        horizon: int | None,
        components: Sequence[Sequence[Profile]] = (),
    ) -> None:
        self.schema, self.module, self.gamma, self.horizon = schema, module, gamma, horizon
        self.components, self.needs_masks = components, module.masked

    @torch.inference_mode()
    def logits(self, states: States) -> Pair:
        module, states = self.module, states.without_mover()
        if any(network.training for network in module.networks.values()):
            module.eval()
        if len(module.keys) and module.masked == (states.masks is not None):
            states = spelt_as_in(states, module.keys.cpu().numpy())
        rows, legal = np.array(states.rows, dtype=float), np.concatenate(states.legal, axis=1)
        parts = [
            module(
                *(
                    torch.from_numpy(part[start : start + _ROWS_AT_ONCE]).to(module.bias.device)
                    for part in (rows, legal)
                )
            )
            .cpu()
            .numpy()
            for start in range(0, max(1, len(rows)), _ROWS_AT_ONCE)
        ]
        logits, width = np.concatenate(parts), module.widths[0]
        return logits[:, :width], logits[:, width:]

    def basis(self, states: States) -> Pair:
        """The components' policies, `[S, components, A]` for each player."""
        first, second = (np.stack([c.on(states)[p] for c in own], axis=1) for p, own in enumerate(self.components))
        return first, second

    def at(self, states: States) -> Pair:
        logits = self.logits(states)
        if self.components:
            return mixed(logits, self.basis(states))
        return masked_softmax(logits[0], states.legal[0]), masked_softmax(logits[1], states.legal[1])

    def _cumulative(self, obs: Any, legal: Any, step: Any) -> list[list[float]]:
        plain = (
            legal is None and isinstance(obs, np.ndarray) and obs.dtype.kind in "fiu" and obs.shape == self.schema.shape
        )
        quick = self._single_step.cumulative(obs) if plain and self.answers is not None and self._single_step else None
        return quick or super()._cumulative(obs, legal, step)

    @cached_property
    def _single_step(self) -> SingleStep | None:
        """For a finished profile that is nothing but the built-in networks on a vector of numbers."""
        module, schema = self.module, self.schema
        networks = [network for network in module.networks.values() if isinstance(network, StackedMlp)]
        more = len(module.keys) or module.masked or self.horizon or schema.categorical.any() or len(schema.shape) > 1
        usable = module.encoder and networks and len(module.encoder.scaled) and not more
        return SingleStep(module.encoder, networks) if module.encoder and usable else None

    def training_sets(self) -> list[Fingerprints]:
        parts = (part for own in self.components for part in own)
        return super().training_sets() or [episodes for part in parts for episodes in part.training_sets()]


def mixed(logits: Pair, basis: Pair) -> Pair:
    first, second = (
        np.einsum("...sc,sca->...sa", masked_softmax(own, np.array(True)), policies)
        for own, policies in zip(logits, basis, strict=True)
    )
    return first, second
