"""Every kind of profile as a module that can be traced: from states' rows and masks to both players' logits."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from torchtzmg.data.schema import Schema
from torchtzmg.errors import InputError
from torchtzmg.policies.learned import LearnedProfile, look_up
from torchtzmg.policies.profile_tables import TableProfile
from torchtzmg.policies.profiles import BlendedProfile, Profile, UniformProfile


def checked(index: Tensor, valid: Tensor, count: int) -> Tensor:
    """The index, by way of a lookup that raises wherever it is not valid."""
    return torch.arange(count).index_select(0, torch.where(valid, index, count))


class _Listed(nn.Module):
    """A profile table as logits. An unlisted state raises."""

    keys: Tensor
    logits: Tensor

    def __init__(self, keys: np.ndarray, probs: np.ndarray, masked: bool) -> None:
        super().__init__()
        self.masked, order = masked, np.argsort(keys)
        self.register_buffer("keys", torch.tensor(keys[order]))
        self.register_buffer("logits", torch.tensor(probs[order]).log())

    def forward(self, rows: Tensor, legal: Tensor) -> Tensor:
        return self.logits[checked(*look_up(self.keys, rows, legal if self.masked else None), len(self.keys))]


class _Constant(nn.Module):
    logits: Tensor

    def __init__(self, logits: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("logits", torch.tensor(logits))

    def forward(self, rows: Tensor, legal: Tensor) -> Tensor:
        return self.logits.expand(rows.shape[0], -1)


def probabilities(logits: Tensor, legal: Tensor | None, widths: Sequence[int]) -> tuple[Tensor, Tensor]:
    logits = logits if legal is None else logits.masked_fill(~legal, -torch.inf)
    return logits[:, : widths[0]].softmax(1), logits[:, widths[0] :].softmax(1)


class _Part(nn.Module):
    """One player's policy in another profile. Columns, categories and actions match by name."""

    columns: Tensor
    own_actions: Tensor
    their_actions: Tensor

    def __init__(self, profile: Profile, whole: Schema, player: int) -> None:
        super().__init__()
        schema, self.policy, self.player = profile.schema, logits_module(profile), player
        if not set(schema.names) <= set(whole.names) or any(
            set(schema.actions[p]) - set(whole.actions[p]) for p in (0, 1)
        ):
            raise InputError(
                "A part of this profile has columns or actions that the whole lacks, so it cannot be exported."
            )
        columns = [*map(whole.names.index, schema.names), *[len(whole.names)] * bool(profile.horizon)]
        self.register_buffer("columns", torch.tensor(columns, dtype=torch.int64))
        self.widths, offsets = list(schema.n_actions), (0, whole.n_actions[0])
        places = [[offsets[p] + whole.actions[p].index(label) for label in schema.actions[p]] for p in (0, 1)]
        self.register_buffer("own_actions", torch.tensor(places[0] + places[1]))
        self.register_buffer(
            "their_actions", torch.eye(whole.n_actions[player]).double()[np.subtract(places[player], offsets[player])]
        )
        self.recoded = {}
        for column, item in enumerate(schema.features):
            if (known := whole.features[columns[column]].categories) != item.categories:
                if not (known and item.categories):
                    raise InputError(f"{item.name} is a category in one part of this profile and a number in another.")
                self.recoded[column] = [item.categories.index(c) if c in item.categories else -1 for c in known]

    def forward(self, rows: Tensor, legal: Tensor) -> Tensor:
        rows, legal = rows[:, self.columns], legal[:, self.own_actions]
        for column, positions in self.recoded.items():
            position = torch.tensor(positions)[rows[:, column].long()]
            rows[:, column] = checked(position, position >= 0, max(positions) + 1).double()
        return probabilities(self.policy(rows, legal), legal, self.widths)[self.player] @ self.their_actions


class _Mixed(nn.Module):
    def __init__(self, weights: nn.Module, parts: Sequence[Sequence[Profile]], schema: Schema) -> None:
        super().__init__()
        self.weights, self.counts = weights, [len(own) for own in parts]
        self.parts = nn.ModuleList(_Part(part, schema, player) for player, own in enumerate(parts) for part in own)

    def forward(self, rows: Tensor, legal: Tensor) -> Tensor:
        weights, policies = (
            self.weights(rows, legal).split(self.counts, dim=1),
            [part(rows, legal) for part in self.parts],
        )
        by_player = policies[: self.counts[0]], policies[self.counts[0] :]
        mixes = [
            (own.softmax(1)[..., None] * torch.stack(each, 1)).sum(1)
            for own, each in zip(weights, by_player, strict=True)
        ]
        return torch.cat(mixes, dim=1).log()


def parts_of(profile: Profile) -> Sequence[Sequence[Profile]]:
    if isinstance(profile, BlendedProfile):
        return [[part for _, part in own] for own in profile.parts]
    return profile.components if isinstance(profile, LearnedProfile) else ()


def takes_masks(profile: Profile) -> bool:
    """A uniform part needs them wherever the game is known to have any."""
    parts = [part for own in parts_of(profile) for part in own]
    if any(isinstance(part, TableProfile) and part.states.masks for part in parts):
        return True
    in_turns = isinstance(profile, UniformProfile) and bool(profile.schema.seats)
    return profile.needs_masks or in_turns or any(map(takes_masks, parts))


def logits_module(profile: Profile) -> nn.Module:
    module: nn.Module
    if isinstance(profile, LearnedProfile):
        module = deepcopy(profile.module).cpu()
    elif isinstance(profile, TableProfile):
        module = _Listed(profile.keys, np.hstack(profile.policies), profile.needs_masks)
    elif isinstance(profile, UniformProfile):
        module = _Constant(np.zeros(sum(profile.schema.n_actions)))
    elif isinstance(profile, BlendedProfile):
        module = _Constant(torch.tensor([float(w) for own in profile.parts for w, _ in own]).double().log().numpy())
    else:
        raise InputError(
            "A function cannot be exported, nor can 'logged'. Write its table with predict, and export that."
        )
    return _Mixed(module, parts, profile.schema) if (parts := parts_of(profile)) else module
