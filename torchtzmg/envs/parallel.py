"""PettingZoo envs, in and out. Needs the pettingzoo extra."""

from collections.abc import Callable
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.conversions import aec_to_parallel

from torchtzmg.envs.game import Game
from torchtzmg.envs.gym_env import TwoPlayerEnv
from torchtzmg.envs.taking_turns import TakingTurns, mask_in, without_mask
from torchtzmg.errors import InputError


class FromPettingZoo(gym.Env):
    """A two-agent parallel or AEC env as a two-player env. The first agent is player 1.

    Args:
        shared_state: makes the state that both players see from the dict of observations, where those differ.
    """

    def __init__(self, env: ParallelEnv | AECEnv, shared_state: Callable[[dict[Any, Any]], Any] | None = None) -> None:
        if isinstance(env, AECEnv):
            at_once = env.metadata.get("is_parallelizable")
            env = aec_to_parallel(env) if at_once else TakingTurns(env, one_view=shared_state is None)
        self.env, self._shared_state, self._agents = env, shared_state, list(env.possible_agents)
        spaces = [env.action_space(agent) for agent in self._agents]
        choices = [space for space in spaces if isinstance(space, gym.spaces.Discrete)]
        if len(spaces) != 2 or len(choices) != 2:
            raise InputError("The env needs exactly two agents, each with a Discrete action space.")
        self.action_space = gym.spaces.MultiDiscrete([s.n for s in choices], start=[s.start for s in choices])
        space = env.observation_space(self._agents[0])
        if shared_state:
            self.observation_space = gym.spaces.Box(-np.inf, np.inf, np.shape(shared_state(env.reset()[0])), np.float64)
        else:
            self.observation_space = without_mask(space.spaces) if isinstance(space, gym.spaces.Dict) else space
            if isinstance(self.observation_space, dict):
                self.observation_space = gym.spaces.Dict(self.observation_space)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._shown(*self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observations, rewards, terminated, truncated, infos = self.env.step(
            dict(zip(self._agents, action, strict=True))
        )
        first, second = (float(rewards[agent]) for agent in self._agents)
        if abs(first + second) > 1e-6 * abs(first):
            raise InputError(f"The rewards {first} and {second} do not sum to zero.")
        obs, info = self._shown(observations, infos)
        return obs, first, any(terminated.values()), any(truncated.values()), info

    def close(self) -> None:
        self.env.close()

    def _shown(self, observations: dict[Any, Any], infos: dict[Any, Any]) -> tuple[Any, dict[str, Any]]:
        info = {}
        for player, agent in enumerate(self._agents, 1):
            if (mask := mask_in(observations[agent], infos.get(agent))) is not None:
                info[f"legal_{player}"] = mask
        if self._shared_state:
            return np.array(self._shared_state(observations), dtype=float), info
        first, second = (without_mask(observations[agent]) for agent in self._agents)
        if not data_equivalence(first, second, exact=True):
            raise InputError(
                "The players have different observations, and hidden information is not supported. "
                "If both can work out one state, pass shared_state=function."
            )
        return first, info


class ToPettingZoo(ParallelEnv):
    """One of our games, or any two-player env, as a parallel env. Masks are in the infos."""

    metadata: ClassVar[dict[str, Any]] = {"name": "torchtzmg", "render_modes": []}

    def __init__(self, game: str | Game | gym.Env) -> None:
        self.env = game if isinstance(game, gym.Env) else TwoPlayerEnv(game)
        self.possible_agents, self.render_mode = ["player_1", "player_2"], None
        self.agents: list[str] = []
        pair: Any = self.env.action_space
        self.action_spaces = {agent: pair[seat] for seat, agent in enumerate(self.possible_agents)}

    def observation_space(self, agent: str) -> gym.Space:
        return self.env.observation_space

    def action_space(self, agent: str) -> gym.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        self.agents = list(self.possible_agents)
        obs, info = self.env.reset(seed=seed)
        return self._both(obs), self._infos(info)

    def step(self, actions: dict[str, Any]) -> tuple[Any, Any, Any, Any, Any]:
        obs, reward, terminated, truncated, info = self.env.step(np.array([actions[a] for a in self.possible_agents]))
        if terminated or truncated:
            self.agents = []
        rewards = {"player_1": float(reward), "player_2": -float(reward)}
        return self._both(obs), rewards, self._both(terminated), self._both(truncated), self._infos(info)

    def _both(self, value: Any) -> dict[str, Any]:
        return dict.fromkeys(self.possible_agents, value)

    def _infos(self, info: dict[str, Any]) -> dict[str, Any]:
        return {f"player_{p}": {"action_mask": info[f"legal_{p}"]} if f"legal_{p}" in info else {} for p in (1, 2)}
