"""Log columns from episodes as other libraries record them: Gymnasium steps, Minari and the D4RL layout."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from torchtzmg.data.arrays import frame_from_arrays, mask_lists
from torchtzmg.errors import InputError

Columns = dict[str, np.ndarray]
MASK_KEYS = ("legal_1", "legal_2", "action_mask")
_RESET_STEP = 0.25  # of the distance between unrelated rows: a shorter step after a terminal row is no reset


def observation_columns(observations: Any, prefix: str) -> Columns:
    """Stacked observations as columns. Dict and tuple observations give one group of columns per part."""
    if isinstance(observations, Mapping | tuple):
        parts = observations.items() if isinstance(observations, Mapping) else enumerate(observations)
        return {k: v for name, part in parts for k, v in observation_columns(part, f"{prefix}_{name}").items()}
    array = np.asarray(observations)
    return {prefix: array[:, None] if prefix in ("obs", "next_obs") and array.ndim == 1 else array}


def masks_in(*holders: Any) -> Columns:
    """The masks in observations or infos, as `legal_1` and `legal_2`. A pair of masks is one for each player."""
    found: dict[str, Any] = {}
    for key, mask in (item for holder in holders if isinstance(holder, Mapping) for item in holder.items()):
        if key == "action_mask":
            found |= {f"legal_{p}": own for p, own in enumerate(mask if isinstance(mask, tuple) else [mask], 1)}
        elif key in MASK_KEYS:
            found[key] = mask
    return {name: np.array(mask, dtype=bool) for name, mask in found.items()}


def players_in_order(keys: Iterable[Any], first: Any = None) -> list[Any] | None:
    """The keys of a Dict of actions, or None if they do not say who is player 1.

    Gymnasium sorts the keys of a plain dict, so sorted keys say it only if they are numbered or lettered.
    """
    keys = list(keys)
    if first is not None and first not in keys:
        raise InputError(f"first_player must be one of {keys}, not {first!r}.")
    if first is not None:
        return sorted(keys, key=lambda key: key != first)
    return keys if numbered(keys) or keys != sorted(keys) else None


def numbered(names: Iterable[Any]) -> bool:
    """Whether they differ only in a last number, or in a last letter that is A or B."""
    return len({re.sub(r"\d+$|(?<![a-z])[ab]$|[AB]$", "", str(name)) for name in names}) == 1


def declared_actions(space: Any) -> list[list[int]]:
    """Each player's actions in a Gymnasium space, or in a list of them."""
    if isinstance(space, Mapping | Sequence):
        parts = space.values() if isinstance(space, Mapping) else space
        return [labels for part in parts for labels in declared_actions(part)]
    if not hasattr(space, "start"):
        return []
    sizes = space.nvec if hasattr(space, "nvec") else space.n
    return [list(range(start, start + n)) for start, n in zip(np.ravel(space.start), np.ravel(sizes), strict=True)]


def action_columns(actions: Any) -> Columns:
    """One player's labels, one player's continuous controls, or two players' labels."""
    if isinstance(actions, Mapping | tuple):
        parts = list(actions.values() if isinstance(actions, Mapping) else actions)
        stacked = np.column_stack(parts)
        if isinstance(actions, Mapping) and stacked.dtype.kind != "f" and not players_in_order(actions):
            return {f"action_{key}": part for key, part in actions.items()}  # the user maps these
        actions = stacked
    actions = np.asarray(actions)
    if actions.ndim == 1 or actions.dtype.kind == "f":
        return {"action_1": actions}
    if actions.shape[1] > 2:
        raise InputError(f"Actions have {actions.shape[1]} parts, but a game has one or two players.")
    return {f"action_{player + 1}": actions[:, player] for player in range(actions.shape[1])}


def episode_columns(
    episode: Any, observations: Any, actions: Any, rewards: Any, terminated: bool, masks: Columns
) -> Columns:
    """One episode of T actions, and T + 1 observations and masks."""
    steps = len(rewards)
    seen, played = observation_columns(observations, "obs") | masks, action_columns(actions)
    if any(len(part) != steps + 1 for part in seen.values()) or any(len(part) != steps for part in played.values()):
        raise InputError(
            f"Episode {episode} has {steps} rewards, so it needs as many actions, and one more observation or mask."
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


def join_episodes(episodes: Iterable[Columns], declared: Sequence[Sequence[Any]]) -> dict[str, Any]:
    """Masks become lists of the declared actions."""
    parts = list(episodes)
    if not parts:
        raise InputError("No episodes were recorded.")
    if any(part.keys() != parts[0].keys() for part in parts):
        raise InputError("Some episodes were recorded with probabilities or masks, and some without.")
    columns: dict[str, Any] = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    for player, labels in enumerate(declared, 1):
        for name in {f"legal_{player}", f"next_legal_{player}"} & columns.keys():
            if columns[name].shape[1:] != (len(labels),):
                raise InputError(
                    f"Player {player}'s mask has shape {columns[name].shape[1:]}, for {len(labels)} actions. Give a "
                    "mask for each player, as legal_1 and legal_2."
                )
            columns[name] = mask_lists(columns[name], labels)
    return columns


def minari_frame(dataset: Any) -> pl.DataFrame:
    def columns(episode: Any) -> Columns:
        # Infos have T + 1 entries: a mask describes the state it came with, a probability the step that led there.
        infos, steps, ended = episode.infos or {}, len(episode.rewards), bool(episode.terminations[-1])
        masks = masks_in(episode.observations, infos)
        found = episode_columns(episode.id, episode.observations, episode.actions, episode.rewards, ended, masks)
        return found | {name: np.asarray(infos[name])[-steps:] for name in ("prob_1", "prob_2") if name in infos}

    return frame_from_arrays(
        join_episodes(map(columns, dataset.iterate_episodes()), declared_actions(dataset.action_space))
    )


def frame_of_arrays(arrays: Mapping[Any, Any]) -> pl.DataFrame:
    """Of arrays under our names, or in the D4RL layout."""
    d4rl = {"observations", "actions", "rewards", "terminals"} <= arrays.keys()
    return frame_from_arrays(_d4rl_columns(arrays) if d4rl else arrays)


def _d4rl_columns(arrays: Mapping[str, Any]) -> Columns:
    terminated = np.asarray(arrays["terminals"]).reshape(-1).astype(bool)
    truncated = np.asarray(arrays.get("timeouts", np.zeros_like(terminated))).reshape(-1).astype(bool)
    seen = observation_columns(arrays["observations"], "obs")
    if (
        truncated.any()
        and len(truncated) == len(terminated)
        and _play_goes_on(seen, terminated & ~truncated, terminated)
    ):
        terminated = np.zeros_like(terminated)
    ends = terminated | truncated
    following = observation_columns(arrays["next_observations"], "next_obs") if "next_observations" in arrays else {}
    return {
        "episode": np.cumsum(ends) - ends,
        **seen,
        **action_columns(arrays["actions"]),
        "reward": np.asarray(arrays["rewards"]).reshape(-1),
        "terminated": terminated,
        "truncated": truncated,
        **following,
    }


def _play_goes_on(seen: Columns, resets: np.ndarray, terminated: np.ndarray) -> bool:
    """Whether `terminals` only marks the rows at a goal, as in AntMaze: such a row is followed by another, nearby."""
    rows = np.flatnonzero(resets[:-1])
    if not len(rows) or terminated[rows + 1].mean() < 0.5:
        return False
    obs = np.hstack([part.reshape(len(part), -1) for part in seen.values()], dtype=float)
    unrelated = np.random.default_rng(0).integers(len(obs), size=len(rows))
    step, usual = (np.abs(obs[rows] - obs[other]).mean() for other in (rows + 1, unrelated))
    return bool(step < _RESET_STEP * usual)
