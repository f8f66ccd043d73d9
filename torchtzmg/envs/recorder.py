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

from torchtzmg.data.arrays import frame_from_arrays
from torchtzmg.data.logs import Logs
from torchtzmg.data.reading import load_logs, logs_from_sheet
from torchtzmg.data.recorded import (
    MASK_KEYS,
    Columns,
    declared_actions,
    episode_columns,
    join_episodes,
    masks_in,
    players_in_order,
)
from torchtzmg.data.schema import Schema
from torchtzmg.data.sheet import Sheet
from torchtzmg.errors import InputError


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

    def see(self, obs: Any, info: Mapping[str, Any]) -> _Episode:
        self.observations.append(deepcopy(obs))  # envs may reuse their buffers
        self.masks.append(masks_in(obs, info))
        return self

    def add(self, action: Any, probs: Any, reward: SupportsFloat, terminated: bool) -> None:
        self.actions.append(deepcopy(action) if isinstance(action, Mapping) else np.array(action))
        self.probs.append(None if probs is None else np.array(probs, dtype=float, ndmin=1))
        self.rewards.append(float(reward))
        self.terminated = bool(terminated)

    def columns(self, number: int, players: list[Any]) -> Columns:
        actions = _stacked(self.actions)
        actions = tuple(actions[key] for key in players) if players else actions
        masks = {
            name: np.array([shown.get(name, np.zeros_like(first)) for shown in self.masks])
            for name, first in self.masks[0].items()
        }
        found = episode_columns(number, _stacked(self.observations), actions, self.rewards, self.terminated, masks)
        if all(probs is not None for probs in self.probs):
            found |= {f"prob_{player}": probs for player, probs in enumerate(np.array(self.probs).T, 1)}
        return found


def _players(space: gym.Space, first_player: Any) -> list[Any]:
    """The keys of a Dict of actions, player 1's first."""
    if not isinstance(space, gym.spaces.Dict):
        if first_player is not None:
            raise InputError("first_player names a key of a Dict action space, and this env has none.")
        return []
    players = players_in_order(space.keys(), first_player) if declared_actions(space) else list(space.keys())
    if players is None:
        raise InputError(
            f"Which of {list(space.keys())} is player 1, who gets the reward? Gymnasium sorts these keys, so pass "
            "first_player=KEY."
        )
    return players


def _to_logs(episodes: list[_Episode], action_space: Any, players: list[Any], schema: Schema | None) -> Logs:
    played = [episode for episode in episodes if episode.rewards]
    if len({probs is None for episode in played for probs in episode.probs}) > 1:
        raise InputError("Some steps were recorded with probabilities and some without. Give them always, or never.")
    declared: Any = (
        schema.actions if schema else declared_actions([action_space[key] for key in players] or action_space)
    )
    columns = join_episodes((episode.columns(number, players) for number, episode in enumerate(played)), declared)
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
    """Records any env with one player, or with two (a pair of actions, and player 1's reward).

    Args:
        first_player: where the action is a Dict, player 1's key.
    """

    def __init__(self, env: gym.Env, first_player: Any = None) -> None:
        super().__init__(env)
        self._episodes: list[_Episode] = []
        self._players, self._resets_next = _players(env.action_space, first_player), False
        while isinstance(env, gym.Wrapper) and not isinstance(env, gym.wrappers.Autoreset):
            env = env.env
        self._resets_itself = isinstance(env, gym.wrappers.Autoreset)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._begin(obs, info)
        return obs, info

    def _begin(self, obs: Any, info: Mapping[str, Any]) -> None:
        self._episodes.append(_Episode().see(obs, info))
        self._resets_next = False

    def step(self, action: Any, probs: Any = None) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """`probs` holds each player's probability of the action taken, where it is known."""
        obs, reward, terminated, truncated, info = self.env.step(action)
        if self._resets_next:  # this step only reset the env
            self._begin(obs, info)
        elif not self._episodes or self._episodes[-1].terminated:
            raise gym.error.ResetNeeded("Call reset before step.")
        else:
            self._episodes[-1].see(obs, info).add(action, probs, reward, terminated)
            self._resets_next = self._resets_itself and (terminated or truncated)
        return obs, reward, terminated, truncated, info

    def logs(self) -> Logs:
        """Everything so far. A game in progress counts as cut off."""
        return _to_logs(self._episodes, self.action_space, self._players, _own_schema(self))


class VectorRecorder(gym.vector.VectorWrapper):
    """The recorder for vector envs, in any autoreset mode."""

    def __init__(self, env: gym.vector.VectorEnv, first_player: Any = None) -> None:
        super().__init__(env)
        # In Gymnasium 1.1 the metadata is shared by every vector env of one class, so the env's own mode comes first.
        mode = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._mode, self._players = AutoresetMode(mode), _players(env.single_action_space, first_player)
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
            self._episodes,
            self.single_action_space,
            self._players,
            _own_schema(members[0]) if members and unchanged else None,
        )

    def _begin(self, index: int, obs: Any, info: Mapping[str, Any]) -> None:
        self._open[index] = _Episode().see(obs, _info_of(info, index))
        self._episodes.append(self._open[index])


def _info_of(info: Mapping[str, Any], index: int) -> dict[str, Any]:
    return {key: info[key][index] for key in MASK_KEYS if key in info and info.get(f"_{key}", {index: True})[index]}
