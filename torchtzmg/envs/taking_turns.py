"""A PettingZoo AEC env as a parallel one. Needs the pettingzoo extra."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from pettingzoo import AECEnv, ParallelEnv

from torchtzmg.errors import InputError


def without_mask(seen: Any) -> Any:
    if not isinstance(seen, Mapping):
        return seen
    rest = {key: value for key, value in seen.items() if key != "action_mask"}
    return rest["observation"] if rest.keys() == {"observation"} else rest


def mask_in(*holders: Any) -> np.ndarray | None:
    masks = [holder["action_mask"] for holder in holders if isinstance(holder, Mapping) and "action_mask" in holder]
    return np.array(masks[-1], dtype=np.int8) if masks else None


class TakingTurns(ParallelEnv):
    """A step is one agent's move. The other's one legal action is the first, and is ignored.

    Boards are usually shown from each agent's own side. With `one_view`, both get the first agent's observation, and
    the two observations must tell the same: otherwise something is hidden.
    """

    def __init__(self, env: AECEnv, one_view: bool) -> None:
        self.env, self.possible_agents, self._one_view = env, list(env.possible_agents), one_view
        self._other_view: tuple[dict[int, int], dict[int, int]] = ({}, {})

    def observation_space(self, agent: Any) -> gym.Space:
        return self.env.observation_space(agent)

    def action_space(self, agent: Any) -> Any:
        return self.env.action_space(agent)

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[Any, Any], dict[Any, Any]]:
        self.env.reset(seed=seed, options=options)
        return self._shown()

    def step(self, actions: dict[Any, Any]) -> tuple[Any, Any, Any, Any, Any]:
        env = self.env
        env.step(int(actions[env.agent_selection]))
        observations, infos = self._shown()
        return observations, dict(env.rewards), dict(env.terminations), dict(env.truncations), infos

    def close(self) -> None:
        self.env.close()

    def _shown(self) -> tuple[dict[Any, Any], dict[Any, Any]]:
        env, seen, infos = self.env, {}, {}
        for agent in self.possible_agents:
            whole, size = env.observe(agent), self.action_space(agent).n
            mask = mask_in(whole, env.infos.get(agent)) if agent == env.agent_selection else np.arange(size) == 0
            seen[agent], infos[agent] = without_mask(whole), {"action_mask": np.ones(size) if mask is None else mask}
        if self._one_view:
            self._check_nothing_hidden([hash(_as_bytes(own)) for own in seen.values()])
            seen = dict.fromkeys(seen, seen[self.possible_agents[0]])
        return seen, infos

    def _check_nothing_hidden(self, views: list[int]) -> None:
        for known, (own, other) in zip(self._other_view, (views, views[::-1]), strict=True):
            if known.setdefault(own, other) != other:
                raise InputError(
                    "One player has seen what the other has not, and hidden information is not supported. If both can "
                    "work out one state, pass shared_state=function."
                )


def _as_bytes(seen: Any) -> bytes:
    return b"".join(map(_as_bytes, seen.values())) if isinstance(seen, Mapping) else np.asarray(seen).tobytes()
