"""Offline learning and evaluation in two-player zero-sum Markov games.

Names load on first use, so importing the package does not import torch.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "InputError": "errors",
    "Logs": "data.logs",
    "load_logs": "data.reading",
    "stream_logs": "data.shards",
    "inspect_logs": "data.summary",
    "import_football": "importers.football",
    "import_repeated": "importers.repeated",
    "Profile": "policies.profiles",
    "load_profile": "api.profiles",
    "blend": "api.profiles",
    "predict": "api.profiles",
    "make_game": "envs.registry",
    "collect": "api.games",
    "score": "api.games",
    "tournament": "api.games",
    "trained_score": "api.simulation",
    "searched_score": "api.simulation",
    "train": "api.training",
    "report": "api.reporting",
    "evaluate": "api.evaluation",
    "explain": "api.explaining",
    "ratings": "api.explaining",
    "compare": "api.evaluation",
    "exploitability": "api.evaluation",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'torchtzmg' has no attribute {name!r}")
    return getattr(import_module(f"torchtzmg.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
