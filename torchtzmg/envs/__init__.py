"""Games, their Gymnasium envs and wrappers. Importing this registers `torchtzmg/Soccer-v0` and the others."""

import gymnasium

from torchtzmg.envs.game import Game, Step
from torchtzmg.envs.gym_env import TwoPlayerEnv
from torchtzmg.envs.opponent import FixedOpponent
from torchtzmg.envs.recorder import Recorder, VectorRecorder
from torchtzmg.envs.registry import make_game

__all__ = ["FixedOpponent", "Game", "Recorder", "Step", "TwoPlayerEnv", "VectorRecorder", "make_game"]

for _id, _settings in {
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
}.items():
    gymnasium.register(f"torchtzmg/{_id}-v0", "torchtzmg.envs.gym_env:named_env", kwargs=dict(_settings))  # type: ignore[call-overload]
