"""A game as a Gymnasium env."""

from typing import Any

import gymnasium as gym
import numpy as np

from torchtzmg.envs.game import Game
from torchtzmg.envs.registry import GAMES, make_game
from torchtzmg.errors import InputError


class TwoPlayerEnv(gym.Env[np.ndarray, np.ndarray]):
    """An action is both players' positions in `game.schema.actions`, and the reward is player 1's.

    Games with masks put them in the info, as `legal_1` and `legal_2`. There an illegal move raises.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 2}  # noqa: RUF012

    def __init__(self, game: str | Game, render_mode: str | None = None, step_limit: bool = True) -> None:
        """With `step_limit`, games are cut off at the game's own `max_steps`."""
        self.game, self.render_mode = make_game(game), render_mode
        self._max_steps = self.game.max_steps if step_limit else np.inf
        # Gymnasium has no empty observation, so a one-state game shows a constant.
        shape = self.game.schema.shape if self.game.schema.features else (1,)
        self.observation_space = gym.spaces.Box(*self.game.bounds, shape, np.float64)
        self.action_space = gym.spaces.MultiDiscrete(list(self.game.schema.n_actions))
        self._obs: np.ndarray | None = None
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._obs, self._steps = self.game.reset(1, self.np_random), 0
        return self._shown(self._obs)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._obs is None:
            raise gym.error.ResetNeeded("Call reset before step.")
        action = np.asarray(action)
        if action not in self.action_space:
            raise InputError(f"The action {action.tolist()} is not in {self.action_space}.")
        if not self.game.states(self._obs).legal_pairs[0, action[0], action[1]]:
            raise InputError(f"The action {action.tolist()} is illegal here. See legal_1 and legal_2 in the info.")
        self._obs, reward, ended = self.game.step(self._obs, action[:1], action[1:], self.np_random)
        self._steps += 1
        obs, info = self._shown(self._obs)
        return obs, float(reward[0]), bool(ended[0]), not ended[0] and self._steps >= self._max_steps, info

    def render(self) -> Any:
        return self.game.states(self._obs).describe(0) if self.render_mode == "ansi" and self._obs is not None else None

    def _shown(self, obs: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        info = {f"legal_{p}": mask[0].astype(np.int8) for p, mask in enumerate(self.game.legal(obs) or (), 1)}
        return obs.reshape(self.game.schema.shape).astype(float) if obs.size else np.zeros(1), info


def named_env(name: str, render_mode: str | None = None, **settings: Any) -> TwoPlayerEnv:
    """The entry point of the registered envs. `gymnasium.make` adds the step limit, so that users can change it."""
    return TwoPlayerEnv(GAMES[name](**settings), render_mode, step_limit=False)
