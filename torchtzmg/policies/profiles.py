"""Profiles: a policy for each player, and how they are asked for probabilities."""

import inspect
import os
from abc import ABC, abstractmethod
from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from torchtzmg.data.arrays import mask_lists
from torchtzmg.data.provenance import Fingerprints
from torchtzmg.data.queries import read_states
from torchtzmg.data.schema import Label, Pair, Schema
from torchtzmg.data.sheet import Sheet
from torchtzmg.data.states import States
from torchtzmg.errors import InputError

_MOST_ANSWERS = 20_000
ROUNDING = 0.005  # per action: what writing probabilities with two decimals can lose


@cache
def _process_rng(process: int) -> np.random.Generator:
    """Kept apart from the profiles, so that copies of one, forked or pickled, do not all draw alike."""
    return np.random.default_rng()


def sample_rows(probs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    cumulative = probs.cumsum(1)
    return (cumulative <= rng.random((len(probs), 1)) * cumulative[:, -1:]).sum(1)


def not_distributions(probs: np.ndarray) -> np.ndarray:
    tolerance = min(ROUNDING * probs.shape[1], 0.025)
    return ~((probs >= 0).all(1) & (np.abs(probs.sum(1) - 1) <= tolerance))


class Profile(ABC):
    schema: Schema
    gamma: float | None = None
    horizon: int | None = None
    needs_masks: bool = False
    trained_on: Fingerprints | None = None  # which episodes, for a profile from a run
    from_rules: bool = False  # whether it is known to owe nothing to any logs
    answers: dict[Any, list[list[float]]] | None = None  # what `act` has worked out, if the policies cannot change

    @abstractmethod
    def at(self, states: States) -> Pair:
        """Both policies at states that are in this profile's own schema."""

    @property
    def actions(self) -> tuple[list[Label], list[Label]]:
        """Each player's labels, in the order of the columns of `probs`."""
        return list(self.schema.actions[0]), list(self.schema.actions[1])

    def probs(self, obs: Any, legal: Any = None, step: Any = None) -> Pair:
        """Both players' action probabilities, one row per observation.

        Args:
            obs: a data frame, or raw rows in the logs' column order.
            legal: a mask per player, `[rows, actions]`. A frame may hold `legal_1` and `legal_2` instead.
            step: counted from 0. A frame may hold `step` instead.
        """
        return self.at(self.read(obs, legal, step))

    def act(self, obs: Any, legal: Any = None, step: Any = None, *, rng: Any = None) -> tuple[Label, Label]:
        """Draw both players' actions at one observation. `rng` is a NumPy generator or a seed."""
        rng = _process_rng(os.getpid()) if rng is None else np.random.default_rng(rng)
        first, second = self._cumulative(obs, legal, step)
        return self.schema.actions[0][bisect(first, rng.random())], self.schema.actions[1][bisect(second, rng.random())]

    def _cumulative(self, obs: Any, legal: Any, step: Any) -> list[list[float]]:
        key = None
        if self.answers is not None and isinstance(obs, np.ndarray) and obs.dtype != object:
            more = (
                None
                if legal is None and step is None
                else repr([np.asarray(x).tolist() for x in (step, *([] if legal is None else legal))])
            )
            key = obs.tobytes(), obs.dtype, obs.shape, more
            if key in self.answers:
                return self.answers[key]
        policies = self.probs(obs, legal, step)
        if len(policies[0]) != 1:
            raise InputError(f"act takes one observation, not {len(policies[0])}. Use probs for a batch.")
        found = [(total / total[-1]).tolist() for total in map(np.cumsum, policies)]
        if key and self.answers is not None and len(self.answers) < _MOST_ANSWERS:
            self.answers[key] = found
        return found

    def training_sets(self) -> list[Fingerprints]:
        """The episodes that are known to have trained it, or its parts."""
        return [] if self.trained_on is None else [self.trained_on]

    @property
    def origin_known(self) -> bool:
        return self.from_rules or self.trained_on is not None

    def export(self, path: str | Path, overwrite: bool = False) -> None:
        """Save a `torch.export` program, or ONNX if the name ends in `.onnx`. Neither needs this package to run."""
        from torchtzmg.policies.export import export_profile

        export_profile(self, Path(path), overwrite)

    def controls(self, states: States, noise: np.ndarray) -> np.ndarray:
        """Continuous actions, `[S, draws, controls]`, made from standard normal noise of that shape."""
        raise InputError("The logs have continuous actions, and this profile does not.")

    def draw(self, rng: Any = None) -> Profile:
        """The profile to play one episode with: this one, unless it is a mixed iterate."""
        return self

    def read(self, obs: Any, legal: Any = None, step: Any = None) -> States:
        states = read_states(self.schema, obs, legal, step, self.horizon)
        if self.needs_masks and states.masks is None:
            raise InputError(
                "This profile was trained with legal-action masks: give legal (legal_1, legal_2)"
                + ", or the column player." * bool(self.schema.seats)
            )
        return states

    def translate(self, states: States, source: str) -> States:
        """States of some logs or game in this profile's schema. Columns and actions match by name."""
        for name in self.schema.names:
            if name not in states.schema.names:
                raise InputError(f"The profile reads {name}, but {source} has only {states.schema.names}.")
        if self.horizon and states.step is None:
            raise InputError(
                f"The profile depends on the step, so {source} must be taken with --horizon {self.horizon}."
            )
        legal = states.masks and [
            _reordered(states.masks[p], states.schema.actions[p], self.schema.actions[p]) for p in (0, 1)
        ]
        if self.schema.features == states.schema.features:
            return self.read(replace(states, schema=self.schema, masks=None), legal, states.step)
        frame = pl.DataFrame({"row": np.arange(len(states))} | states.columns())
        return self.read(Sheet(frame, f"the states of {source}"), legal, states.step)

    def on(self, states: States, source: str = "the logs") -> Pair:
        """Both policies at the states of some logs or game, in their order of actions."""
        if self.schema.players != states.schema.players:
            raise InputError(f"The profile has {self.schema.players} player(s), {source} {states.schema.players}.")
        own = self.at(self.translate(states, source))
        first, second = (_reordered(own[p], self.schema.actions[p], states.schema.actions[p]) for p in (0, 1))
        for player, probs in enumerate((first, second)):
            if (probs.sum(1) < 1 - 1e-6).any():
                unknown = [label for label in self.actions[player] if label not in states.schema.actions[player]]
                raise InputError(f"Player {player + 1} of the profile plays {unknown}, which {source} does not have.")
        return first, second

    def table(self, states: States) -> pl.DataFrame:
        """The profile table for these states, a row each."""
        policies, schema = self.at(states), self.schema
        probs = {
            f"p{p + 1}_{a}": policies[p][:, i] for p in range(schema.players) for i, a in enumerate(schema.actions[p])
        }
        masks = states.masks if self.needs_masks and states.masks else ()
        legal = {f"legal_{p + 1}": mask_lists(mask, schema.actions[p]) for p, mask in enumerate(masks)}
        return pl.DataFrame(states.columns() | legal | probs)


def _reordered(values: np.ndarray, labels: Sequence[Label], wanted: Sequence[Label]) -> np.ndarray:
    """Columns in the wanted order; zero for a label that has none."""
    position = {label: index for index, label in enumerate(labels)}
    return np.pad(values, ((0, 0), (0, 1)))[:, [position.get(label, -1) for label in wanted]]


def checked(policies: Pair, states: States) -> Pair:
    """Refuse weight on illegal actions; remove rounding error."""
    for player, (probs, legal) in enumerate(zip(policies, states.legal, strict=True)):
        illegal = np.flatnonzero((probs * ~legal).sum(1) > 1e-6)
        if len(illegal):
            raise InputError(
                f"Player {player + 1} of the profile plays an illegal action at {states.describe(illegal[0])}."
            )
    first, second = (probs * legal for probs, legal in zip(policies, states.legal, strict=True))
    return first / first.sum(1, keepdims=True), second / second.sum(1, keepdims=True)


class UniformProfile(Profile):
    from_rules = True

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    def at(self, states: States) -> Pair:
        return states.uniform()


class LoggedProfile(Profile):
    """Stands for the players in whatever logs it is used with. Their policies are fitted there, errors and all."""

    from_rules = True

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    def at(self, states: States) -> Pair:
        raise InputError("The profile 'logged' needs logs. To use it elsewhere, train it with --method clone.")


class CallableProfile(Profile):
    """A function from raw observation rows to both players' probabilities, or a function per player.

    A function that has a `legal` or `step` parameter is given those too.
    """

    def __init__(self, schema: Schema, policy: Callable[..., Any] | Sequence[Callable[..., Any]]) -> None:
        self.schema, self._policy = schema, policy

    def read(self, obs: Any, legal: Any = None, step: Any = None) -> States:
        states = super().read(obs, legal)
        return states if step is None else replace(states, step=np.broadcast_to(step, len(states)))

    def at(self, states: States) -> Pair:
        if callable(self._policy):
            answer = _call(self._policy, states, states.legal)
            if self.schema.players == 1 and not isinstance(answer, tuple):
                answer = [answer]
            elif np.ndim(answer[0]) == 1 and not isinstance(answer, tuple) and self._follows_rows(states):
                answer = ()
        else:
            answer = [_call(policy, states, legal) for policy, legal in zip(self._policy, states.legal, strict=False)]
        if len(answer) not in (2, self.schema.players):
            raise InputError("The policy must return a pair: player 1's probabilities and player 2's.")
        first = self._as_probabilities(answer[0], states, 0)
        second = self._as_probabilities(answer[1], states, 1) if len(answer) == 2 else states.uniform()[1]
        return checked((first, second), states)

    def _follows_rows(self, states: States) -> bool:
        """Two rows may be the players' or two observations'. A batch of three tells which."""
        three = states[np.zeros(3, dtype=int)]
        return callable(self._policy) and len(_call(self._policy, three, three.legal)) == 3

    def controls(self, states: States, noise: np.ndarray) -> np.ndarray:
        """With continuous actions the function returns the actions themselves. It may draw them at random."""
        policy = self._policy if callable(self._policy) else self._policy[0]
        drawn = np.stack([np.asarray(_call(policy, states, None), dtype=float) for _ in range(noise.shape[1])], axis=1)
        if drawn.size != noise.size or not np.isfinite(drawn).all():
            raise InputError(f"The policy must return finite actions of shape {noise[:, 0].shape}.")
        return drawn.reshape(noise.shape)

    def _as_probabilities(self, answer: Any, states: States, player: int) -> np.ndarray:
        probs = np.asarray(answer.detach().cpu() if hasattr(answer, "detach") else answer, dtype=float)
        shape = (len(states), self.schema.n_actions[player])
        if probs.shape not in (shape, shape[1:]):
            raise InputError(
                f"Player {player + 1}'s policy returned shape {probs.shape}, not {shape}: a row per observation and "
                f"a column for each of {self.actions[player]}."
            )
        probs = np.broadcast_to(probs, shape)
        bad = np.flatnonzero(not_distributions(probs))
        if len(bad):
            raise InputError(
                f"Player {player + 1}'s policy returned {probs[bad[0]].round(3).tolist()} at "
                f"{states.describe(bad[0])}, which are not probabilities. If they are logits, apply a softmax."
            )
        return probs


def _call(policy: Callable[..., Any], states: States, legal: Any) -> Any:
    parameters = inspect.signature(policy).parameters
    extras = {name: value for name, value in (("legal", legal), ("step", states.step)) if name in parameters}
    if states.schema.categorical.any():
        columns = states.schema.obs_columns(states.obs).values()
        return policy(np.array([column.to_list() for column in columns], dtype=object).T, **extras)
    return policy(states.obs.reshape(len(states), *states.schema.shape).copy(), **extras)


class BlendedProfile(Profile):
    """Each player's policy is a weighted average of that player's policies in other profiles."""

    def __init__(
        self, schema: Schema, first: Sequence[tuple[float, Profile]], second: Sequence[tuple[float, Profile]]
    ) -> None:
        self.schema, self.parts = schema, (first, second)
        self.horizon = max((part.horizon or 0 for _, part in (*first, *second)), default=0) or None
        if any(not np.isclose(sum(weight for weight, _ in own), 1) for own in self.parts):
            raise InputError("Each player's weights must sum to 1.")

    def training_sets(self) -> list[Fingerprints]:
        return [episodes for own in self.parts for _, part in own for episodes in part.training_sets()]

    @property
    def origin_known(self) -> bool:
        return all(part.origin_known for own in self.parts for _, part in own)

    def at(self, states: States) -> Pair:
        first, second = (
            np.sum([w * part.on(states)[p] for w, part in own], axis=0) for p, own in enumerate(self.parts)
        )
        return first, second


class EpisodeMixture(Profile):
    """Several profiles, of which one is drawn for each episode."""

    def __init__(self, members: Sequence[Profile]) -> None:
        self.members, self.schema = members, members[0].schema
        self.gamma, self.horizon = members[0].gamma, members[0].horizon

    def draw(self, rng: Any = None) -> Profile:
        member = self.members[int(np.random.default_rng(rng).integers(len(self.members)))]
        member.trained_on = self.trained_on
        return member

    def read(self, obs: Any, legal: Any = None, step: Any = None) -> States:
        raise InputError(
            "This profile is a mixed iterate, which has no single policy at a state. Call profile.draw() at the start "
            "of each episode, or use each of profile.members."
        )

    def at(self, states: States) -> Pair:
        return self.probs(states)
