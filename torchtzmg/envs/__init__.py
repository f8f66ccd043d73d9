"""Games, their Gymnasium envs and wrappers. Importing this registers `torchtzmg/Soccer-v0` and the others."""

from typing import Any

import gymnasium

from torchtzmg.envs.game import Game, Step
from torchtzmg.envs.gym_env import TwoPlayerEnv
from torchtzmg.envs.opponent import FixedOpponent
from torchtzmg.envs.recorder import Recorder, VectorRecorder
from torchtzmg.envs.registry import GAMES, make_game

__all__ = ["FixedOpponent", "Game", "Recorder", "Step", "TwoPlayerEnv", "VectorRecorder", "make_game"]

_REGISTERED: dict[str, dict[str, Any]] = {
    "Soccer": {"name": "soccer"},
    "ContinuousSoccer": {"name": "continuous_soccer"},
    "RBRPS1": {"name": "rbrps1"},
    "RBRPS2": {"name": "rbrps2"},
    "MatrixGame": {"name": "matrix", "payoffs": [[1, -1], [-1, 1]]},
    "Pursuit": {"name": "pursuit"},
    "RandomGame": {"name": "random"},
    "Dribble": {"name": "dribble"},
    "Sumo": {"name": "sumo"},
    "Raid": {"name": "raid"},
}
for _id, _settings in _REGISTERED.items():
    _steps = getattr(GAMES[_settings["name"]], "max_steps", None)
    gymnasium.register(
        f"torchtzmg/{_id}-v0", "torchtzmg.envs.gym_env:named_env", max_episode_steps=_steps, kwargs=_settings
    )
