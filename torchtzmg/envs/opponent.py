"""A two-player env with one seat taken."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from torchtzmg.envs.gym_env import TwoPlayerEnv
from torchtzmg.envs.play import policies_in_game
from torchtzmg.errors import InputError
from torchtzmg.policies.profiles import Profile, sample_rows


class FixedOpponent(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """An ordinary one-player env: you are `player`, rewards are yours, and the profile takes the other seat."""

    def __init__(self, env: gym.Env, opponent: Profile, player: int = 1) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, opponent=opponent, player=player, _disable_deepcopy=True)
        super().__init__(env)
        if player not in (1, 2) or not isinstance(env.action_space, gym.spaces.MultiDiscrete):
            raise InputError("FixedOpponent needs an env whose action is a MultiDiscrete pair, and a player of 1 or 2.")
        self._opponent, self._seat, self._first_actions = opponent, player - 1, env.action_space.start
        self.action_space = gym.spaces.Discrete(
            env.action_space.nvec[self._seat], start=self._first_actions[self._seat]
        )
        self._seen: tuple[Any, dict[str, Any]] | None = None
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._seen, self._steps = self.env.reset(seed=seed, options=options), 0
        return self._seen[0], self._own(self._seen[1])

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        pair = np.full(2, self._reply())
        pair[self._seat] = action
        obs, reward, terminated, truncated, info = self.env.step(pair)
        self._seen, self._steps = (obs, info), self._steps + 1
        return obs, (1 - 2 * self._seat) * float(reward), terminated, truncated, self._own(info)

    def _reply(self) -> Any:
        if self._seen is None:
            raise gym.error.ResetNeeded("Call reset before step.")
        (obs, info), other, inner = self._seen, 1 - self._seat, self.unwrapped
        if isinstance(inner, TwoPlayerEnv):
            rows = np.reshape(obs, (1, -1))[:, : len(inner.game.schema.features)]
            policies = policies_in_game(self._opponent, inner.game.states(rows, np.array([self._steps])))
            return sample_rows(policies[other], self.np_random)[0]
        legal = (info.get("legal_1"), info.get("legal_2"))
        return self._opponent.act(obs, legal, self._steps, rng=self.np_random)[other]

    def _own(self, info: dict[str, Any]) -> dict[str, Any]:
        mask = info.get(f"legal_{self._seat + 1}")
        rest = {key: value for key, value in info.items() if key not in ("legal_1", "legal_2")}
        return rest if mask is None else rest | {"action_mask": mask}
