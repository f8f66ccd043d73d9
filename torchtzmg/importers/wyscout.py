"""Wyscout's events, as a flat table, in the terms that all providers share."""

import numpy as np
import polars as pl

from torchtzmg.data.episodes import identifiers
from torchtzmg.data.sheet import Sheet, refuse_first

_PERIODS = {"1h": 1, "2h": 2, "e1": 3, "e2": 4, "p": 5} | {str(number): number for number in range(1, 6)}
_OTHER_EVENTS = ["duel", "foul", "goalkeeper leaving line", "interruption", "offside", "others on the ball"]
_KIND_OF_EVENT = {"pass": "pass", "free kick": "pass", "shot": "shot", "save attempt": "save"}
_KIND_OF_EVENT |= dict.fromkeys(_OTHER_EVENTS, "other")
_SUBEVENTS = {
    "cross": ["cross", "free kick cross", "corner"],
    "long": ["high pass", "launch", "clearance"],
    "shot": ["free kick shot", "penalty"],
    "dribble": ["ground attacking duel", "acceleration"],
}
_RESTARTS = {"corner": "corner", "goal kick": "goal_kick", "penalty": "penalty", "throw in": "throw_in"}
_GOAL, _OWN_GOAL, _BLOCKED = 101, 102, 2101


def wyscout_events(sheet: Sheet) -> pl.DataFrame:
    """See `football.EVENT_COLUMNS`."""
    with sheet.locating():
        event, period = _known(sheet, "event", list(_KIND_OF_EVENT)), _known(sheet, "period", list(_PERIODS))
        places = {name: sheet.numbers(name, required=name in ("x", "y")) for name in ("x", "y", "end_x", "end_y")}
        for name, values in places.items():
            refuse_first(np.abs(values - 50) > 55, name, "{} is off the pitch. Give percentages of it.", values)
        refuse_first(np.array([0 < places["x"].max() <= 1]), "x", "never exceeds 1. Give percentages of the pitch.")
        frame = pl.DataFrame(
            {
                "match": identifiers(sheet, "match"),
                "period": period.replace_strict(_PERIODS),
                "seconds": sheet.numbers("sec"),
                "team": sheet.labels("team"),
                "player_id": sheet.labels("player", required=False).replace("0", None),
                "event": event,
                "subevent": sheet.text("subevent").str.to_lowercase().fill_null(""),
                "tags": _tags(sheet),
                **places,
            },
            nan_to_null=True,
        )
    subevent, tagged = pl.col("subevent"), pl.col("tags").list.contains
    by_subevent = {name: kind for kind, names in _SUBEVENTS.items() for name in names}
    kind = subevent.replace_strict(by_subevent, default=pl.col("event").replace_strict(_KIND_OF_EVENT))
    restart = subevent.replace_strict(_RESTARTS, default="free_kick")
    # The beaten keeper's event has the goal's tag too, and is sometimes all that is left of it.
    goal = pl.when(tagged(_OWN_GOAL)).then(-1).when(tagged(_GOAL)).then(1 - 2 * (kind == "save")).otherwise(0)
    has_start, has_end = ~_is_blank("x", "y") | (subevent == "corner"), ~_is_blank("end_x", "end_y") & ~tagged(_BLOCKED)
    return frame.with_columns(
        pl.when(has_start).then(pl.col("x", "y")),
        pl.when(has_end).then(pl.col("end_x", "end_y")),
        kind=kind,
        restart=pl.when(pl.col("event") == "free kick").then(restart).otherwise(pl.lit("open")),
        goal=goal,
    )


def _known(sheet: Sheet, column: str, known: list[str]) -> pl.Series:
    labels = sheet.labels(column)
    plain = labels.str.to_lowercase()
    refuse_first(~plain.is_in(known), column, f"{{}} is not one of Wyscout's: {', '.join(known)}.", labels)
    return plain


def _tags(sheet: Sheet) -> pl.Series:
    """From lists of ids or of records, or from text that holds them."""
    tags = sheet.column("tags")
    if not tags.dtype.is_nested():
        # A spreadsheet takes "101,402" for one number.
        text = sheet.labels("tags", required=False)
        refuse_first(text.str.contains(r"\d{5}").fill_null(False), "tags", "{} has lost its separators.", text)
        tags = text.str.extract_all(r"\d+")
    elif getattr(tags.dtype, "inner", None) == pl.Struct:
        tags = tags.list.eval(pl.element().struct.field("id"))
    return tags.cast(pl.List(pl.Int64)).fill_null([])


def _is_blank(x: str, y: str) -> pl.Expr:
    """Two corners stand for "no position"."""
    return (pl.col(x) == pl.col(y)) & ((pl.col(x) == 0) | (pl.col(x) == 100))
