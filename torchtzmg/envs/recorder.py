"""Wrappers that turn play into logs."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
import polars as pl
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import iterate

from torchtzmg.data.logs import Logs
from torchtzmg.data.reading import load_logs, logs_from_sheet
from torchtzmg.data.recorded import Columns, episode_columns, join_episodes
from torchtzmg.data.schema import Schema
from torchtzmg.data.sheet import Sheet
from torchtzmg.data.sources import frame_from_arrays, mask_lists
from torchtzmg.errors import InputError

_MASK_KEYS = {"legal_1": "legal_1", "legal_2": "legal_2", "action_mask": "legal_1"}


def _stacked(items: list[Any]) -> Any:
    if isinstance(items[0], Mapping):
        return {key: _stacked([item[key] for item in items]) for key in items[0]}
    if isinstance(items[0], tuple):
        return tuple(_stacked(list(part)) for part in zip(*items, strict=True))
    return np.asarray(items)


@dataclass
class _Episode:
    observations: list[Any] = field(default_factory=list)
    masks: list[dict[str, np.ndarray]] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    probs: list[Any] = field(default_factory=list)
    terminated: bool = False

    def see(self, obs: Any, info: Mapping[str, Any]) -> "_Episode":
        self.observations.append(deepcopy(obs))  # envs may reuse their buffers
        self.masks.append({ours: np.array(info[key], dtype=bool) for key, ours in _MASK_KEYS.items() if key in info})
        return self

    def add(self, action: Any, probs: Any, reward: SupportsFloat, terminated: bool) -> None:
        self.actions.append(deepcopy(action) if isinstance(action, Mapping) else np.array(action))
        self.probs.append(None if probs is None else np.array(probs, dtype=float, ndmin=1))
        self.rewards.append(float(reward))
        self.terminated = bool(terminated)

    def columns(self, number: int) -> Columns:
        found = episode_columns(
            number, _stacked(self.observations), _stacked(self.actions), self.rewards, self.terminated
        )
        for name, first in self.masks[0].items():
            masks = np.array([shown.get(name, np.zeros_like(first)) for shown in self.masks])
            found[name], found[f"next_{name}"] = masks[:-1], masks[1:]
        if all(probs is not None for probs in self.probs):
            found |= {f"prob_{player}": probs for player, probs in enumerate(np.array(self.probs).T, 1)}
        return found


def _declared_actions(space: gym.Space) -> list[list[int]]:
    if isinstance(space, gym.spaces.Discrete):
        return [list(range(space.start, space.start + space.n))]
    if isinstance(space, gym.spaces.MultiDiscrete):
        return [list(range(start, start + n)) for start, n in zip(space.start, space.nvec, strict=True)]
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        parts = space.spaces.values() if isinstance(space, gym.spaces.Dict) else space.spaces
        return [labels for part in parts for labels in _declared_actions(part)]
    return []


def _to_logs(episodes: list[_Episode], action_space: gym.Space, schema: Schema | None) -> Logs:
    played = [episode for episode in episodes if episode.rewards]
    if len({probs is None for episode in played for probs in episode.probs}) > 1:
        raise InputError("Some steps were recorded with probabilities and some without. Give them always, or never.")
    columns: dict[str, Any] = join_episodes(episode.columns(number) for number, episode in enumerate(played))
    declared: Any = schema.actions if schema else _declared_actions(action_space)
    for player, labels in enumerate(declared, 1):
        for name in {f"legal_{player}", f"next_legal_{player}"} & columns.keys():
            columns[name] = mask_lists(columns[name], labels)
    if schema is None:
        return load_logs(columns, actions=declared)
    for prefix in ("", "next_"):
        obs = columns.pop(f"{prefix}obs")
        columns |= schema.obs_columns(obs.reshape(len(obs), -1)[:, : len(schema.features)].astype(float), prefix)
    for player, labels in enumerate(declared, 1):
        columns[f"action_{player}"] = pl.Series(labels, strict=False).gather(columns[f"action_{player}"])
    return logs_from_sheet(Sheet(frame_from_arrays(columns), "the recording"), schema, None)


def _own_schema(env: gym.Env) -> Schema | None:
    """Our games name their columns and actions, unless a wrapper has changed what is seen or played."""
    inner = env.unwrapped
    unchanged = (env.observation_space, env.action_space) == (inner.observation_space, inner.action_space)
    return getattr(getattr(inner, "game", None), "schema", None) if unchanged else None


class Recorder(gym.Wrapper):
    """Records any env with one player, or with two (a pair of actions, and player 1's reward)."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._episodes: list[_Episode] = []

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._episodes.append(_Episode().see(obs, info))
        return obs, info

    def step(self, action: Any, probs: Any = None) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """`probs` holds each player's probability of the action taken, where it is known."""
        obs, reward, terminated, truncated, info = self.env.step(action)
        if not self._episodes or self._episodes[-1].terminated:
            raise gym.error.ResetNeeded("Call reset before step.")
        if isinstance(action, Mapping):
            action = {key: action[key] for key in self.action_space.keys()}  # type: ignore[attr-defined]  # noqa: SIM118
        self._episodes[-1].see(obs, info).add(action, probs, reward, terminated)
        return obs, reward, terminated, truncated, info

    def logs(self) -> Logs:
        """Everything so far. A game in progress counts as cut off."""
        return _to_logs(self._episodes, self.action_space, _own_schema(self))


class VectorRecorder(gym.vector.VectorWrapper):
    """The recorder for vector envs, in any autoreset mode."""

    def __init__(self, env: gym.vector.VectorEnv) -> None:
        super().__init__(env)
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._episodes: list[_Episode] = []
        self._open: dict[int, _Episode] = {}

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        chosen = (options or {}).get("reset_mask", np.ones(self.num_envs, dtype=bool))
        obs, info = self.env.reset(seed=seed, options=options)
        for index, seen in enumerate(iterate(self.observation_space, obs)):
            if chosen[index]:
                self._begin(index, seen, info)
        return obs, info

    def step(self, actions: Any, probs: Any = None) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        obs, rewards, terminated, truncated, info = self.env.step(actions)
        each = zip(iterate(self.observation_space, obs), iterate(self.action_space, actions), strict=True)
        for index, (seen, action) in enumerate(each):
            if index not in self._open:  # this step only reset the env
                self._begin(index, seen, info)
                continue
            over, episode = terminated[index] or truncated[index], self._open[index]
            episode.add(action, None if probs is None else probs[index], rewards[index], terminated[index])
            if over and self._mode == AutoresetMode.SAME_STEP:
                episode.see(info["final_obs"][index], _info_of(info["final_info"], index))
                self._begin(index, seen, info)
            else:
                episode.see(seen, _info_of(info, index))
                if over:
                    del self._open[index]
        return obs, rewards, terminated, truncated, info

    def logs(self) -> Logs:
        members = getattr(self.unwrapped, "envs", None)
        unchanged = members and members[0].observation_space == self.single_observation_space
        return _to_logs(
            self._episodes, self.single_action_space, _own_schema(members[0]) if members and unchanged else None
        )

    def _begin(self, index: int, obs: Any, info: Mapping[str, Any]) -> None:
        self._open[index] = _Episode().see(obs, _info_of(info, index))
        self._episodes.append(self._open[index])


def _info_of(info: Mapping[str, Any], index: int) -> dict[str, Any]:
    return {key: info[key][index] for key in _MASK_KEYS if key in info}
