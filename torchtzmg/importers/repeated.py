"""Repeated play, such as penalties and serves: each round is a game whose state is the players' last moves."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from torchtzmg.data.episodes import GROUP, identifiers
from torchtzmg.data.sheet import plain_name
from torchtzmg.data.sources import open_sheet
from torchtzmg.errors import InputError

_NO_MOVE, _MOST_MOVES = "(none)", 20


def import_repeated(
    source: Any,
    last: int = 1,
    *,
    player_1: str = "episode",
    player_2: str | None = None,
    order: str | None = None,
    columns: Mapping[str, str] | None = None,
) -> pl.DataFrame:
    """Logs of one-step games, grouped by who player 1 is. `obs_last_1_2` is player 1's move two rounds ago.

    Args:
        source: a table with a row per round: `action_1`, `action_2`, `reward`, and any other columns.
        last: how many of each player's own earlier moves make the state.
        player_1: the column that says who player 1 is.
        player_2: the same for player 2. Default: they go with player 1, as in a match.
        order: a column of numbers or times. Default: `step` if there is one, else the order of the rows.
        columns: our column names mapped to yours.
    """
    if not 0 <= last <= _MOST_MOVES:
        raise InputError(f"last must be from 0 to {_MOST_MOVES}, not {last}.")
    sheet, people = open_sheet(source, columns), [plain_name(player_1), plain_name(player_2 or player_1)]
    if people[0] == "episode" and "episode" not in sheet:
        raise InputError(f"{sheet.source}: say which column names player 1 or the match, with --player-1 COLUMN.")
    with sheet.locating():
        if order or "step" in sheet:
            sheet = sheet.take(sheet.moments(plain_name(order or "step")).argsort(kind="stable"))
    with sheet.locating():
        reward = pl.Series("reward", sheet.numbers("reward"))
        who = [identifiers(sheet, name) for name in people]
        moves = pl.DataFrame([sheet.labels(f"action_{player}") for player in (1, 2)])
    history = {
        f"obs_last_{player}_{ago}": pl.format(
            "after {}", pl.col(f"action_{player}").shift(ago).over(pl.lit(own))
        ).fill_null(_NO_MOVE)
        for player, own in enumerate(who, 1)
        for ago in range(1, last + 1)
    }
    kept = sheet.frame.drop("episode", "step", "terminated", "truncated", strict=False)
    group = [] if GROUP in sheet else [who[0].alias(GROUP)]
    return kept.with_columns(
        *moves, reward, *moves.select(**history), *group, episode=pl.int_range(pl.len()), terminated=1
    )
