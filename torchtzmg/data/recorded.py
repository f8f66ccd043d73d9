"""Log columns from episodes as other libraries record them: Gymnasium steps, Minari and the D4RL layout."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from torchtzmg.errors import InputError

Columns = dict[str, np.ndarray]


def observation_columns(observations: Any, prefix: str) -> Columns:
    """Stacked observations as columns. Dict and tuple observations give one group of columns per part."""
    if isinstance(observations, Mapping | tuple):
        parts = observations.items() if isinstance(observations, Mapping) else enumerate(observations)
        return {k: v for name, part in parts for k, v in observation_columns(part, f"{prefix}_{name}").items()}
    array = np.asarray(observations)
    return {prefix: array[:, None] if prefix in ("obs", "next_obs") and array.ndim == 1 else array}


def action_columns(actions: Any) -> Columns:
    """One player's labels, one player's continuous controls, or two players' labels."""
    if isinstance(actions, Mapping | tuple):
        actions = np.column_stack(list(actions.values() if isinstance(actions, Mapping) else actions))
    actions = np.asarray(actions)
    if actions.ndim == 1 or actions.dtype.kind == "f":
        return {"action_1": actions}
    if actions.shape[1] > 2:
        raise InputError(f"Actions have {actions.shape[1]} parts, but a game has one or two players.")
    return {f"action_{player + 1}": actions[:, player] for player in range(actions.shape[1])}


def episode_columns(episode: Any, observations: Any, actions: Any, rewards: Any, terminated: bool) -> Columns:
    """One episode of T actions and T + 1 observations."""
    steps = len(rewards)
    seen, played = observation_columns(observations, "obs"), action_columns(actions)
    if any(len(part) != steps + 1 for part in seen.values()) or len(played["action_1"]) != steps:
        raise InputError(
            f"Episode {episode} has {steps} rewards, so it needs as many actions and one more observation."
        )
    last = np.arange(steps) == steps - 1
    return {
        "episode": np.full(steps, episode),
        **{name: part[:-1] for name, part in seen.items()},
        **played,
        "reward": np.asarray(rewards, dtype=float),
        "terminated": last & terminated,
        "truncated": last & (not terminated),
        **{f"next_{name}": part[1:] for name, part in seen.items()},
    }


def join_episodes(episodes: Iterable[Columns]) -> Columns:
    parts = list(episodes)
    if not parts:
        raise InputError("No episodes were recorded.")
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def minari_columns(dataset: Any) -> Columns:
    def columns(episode: Any) -> Columns:
        found = episode_columns(
            episode.id, episode.observations, episode.actions, episode.rewards, bool(episode.terminations[-1])
        )
        # Infos have T + 1 entries: a mask describes the state it came with, a probability the step that led there.
        for player in "12":
            infos = episode.infos or {}
            if f"legal_{player}" in infos:
                masks = np.asarray(infos[f"legal_{player}"], dtype=bool)
                found[f"legal_{player}"], found[f"next_legal_{player}"] = masks[:-1], masks[1:]
            if f"prob_{player}" in infos:
                found[f"prob_{player}"] = np.asarray(infos[f"prob_{player}"])[-len(episode.rewards) :]
        return found

    return join_episodes(map(columns, dataset.iterate_episodes()))


def d4rl_columns(arrays: Mapping[str, Any]) -> Columns:
    terminated = np.asarray(arrays["terminals"]).reshape(-1).astype(bool)
    truncated = np.asarray(arrays.get("timeouts", np.zeros_like(terminated))).reshape(-1).astype(bool)
    ends = terminated | truncated
    following = observation_columns(arrays["next_observations"], "next_obs") if "next_observations" in arrays else {}
    return {
        "episode": np.cumsum(ends) - ends,
        **observation_columns(arrays["observations"], "obs"),
        **action_columns(arrays["actions"]),
        "reward": np.asarray(arrays["rewards"]).reshape(-1),
        "terminated": terminated,
        "truncated": truncated,
        **following,
    }
