"""Games by name."""

import ast
import pkgutil
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from torchtzmg.envs.continuous import Dribble, Raid, Sumo
from torchtzmg.envs.game import Game
from torchtzmg.envs.matrix import MatrixGame, Rbrps1, Rbrps2
from torchtzmg.envs.openspiel import OpenSpielGame
from torchtzmg.envs.soccer import ContinuousSoccer, Soccer
from torchtzmg.envs.synthetic import Pursuit, RandomGame
from torchtzmg.errors import InputError, suggest

GAMES: dict[str, Callable[..., Game]] = {
    "soccer": Soccer,
    "continuous_soccer": ContinuousSoccer,
    "rbrps1": Rbrps1,
    "rbrps2": Rbrps2,
    "matrix": MatrixGame,
    "pursuit": Pursuit,
    "random": RandomGame,
    "dribble": Dribble,
    "sumo": Sumo,
    "raid": Raid,
}


def import_named(reference: str) -> Any:
    """What `module:name` names. The working folder is searched too, as it is for a script."""
    sys.path.append("")
    try:
        return pkgutil.resolve_name(reference)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import {reference!r} (written module:function): {error}") from None
    finally:
        sys.path.pop(len(sys.path) - 1 - sys.path[::-1].index(""))


def make_game(game: str | Game) -> Game:
    """`soccer`, `soccer(rows=6,columns=7)`, `matrix([[2,-1],[-1,1]])`, an OpenSpiel game, or `module:function`."""
    if isinstance(game, Game):
        return game
    name, bracket, arguments = game.strip().removeprefix("openspiel:").partition("(")
    if name.lower() in GAMES or ":" in name:
        build = GAMES.get(name.lower()) or import_named(name)
        try:
            call = ast.parse(f"game({arguments if bracket else ')'}", mode="eval").body
            if not isinstance(call, ast.Call):
                raise SyntaxError("expected name(arguments)")
            keywords = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
            built = build(*map(ast.literal_eval, call.args), **keywords)
        except (SyntaxError, TypeError, ValueError) as error:
            raise InputError(f"Cannot build the game {game!r}: {error}") from None
        if not isinstance(built, Game):
            raise InputError(f"{name} gave a {type(built).__name__}, not a torchtzmg.envs.Game.")
        return built
    if find_spec("pyspiel") and name in import_named("pyspiel:registered_names")():
        return OpenSpielGame(name + bracket + arguments)
    raise InputError(
        f"Unknown game {name!r}.{suggest(name, GAMES)} Built in: {', '.join(GAMES)}. "
        "OpenSpiel's games need the openspiel extra."
    )
