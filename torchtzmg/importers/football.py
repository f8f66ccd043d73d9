"""Football as a game played in turns: a row for each on-ball decision, and an episode for each run to a goal."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from torchtzmg.data.episodes import GROUP, SYMMETRIES
from torchtzmg.data.files import as_paths
from torchtzmg.data.sources import open_sheet
from torchtzmg.errors import InputError, suggest
from torchtzmg.importers.providers import file_events, kloppy_events
from torchtzmg.importers.wyscout import wyscout_events

# Positions are percentages of the pitch as the acting team sees it, or null. `goal` is 1 if that team scores and -1
# if it concedes. `kind` is pass, cross, long, shot, dribble, carry, save or other.
EVENT_COLUMNS = [
    "match",
    "period",
    "seconds",
    "team",
    "player_id",
    "kind",
    "restart",
    "x",
    "y",
    "end_x",
    "end_y",
    "goal",
]
STATE = ("x", "y", "restart")
Rule = pl.Expr | Callable[[pl.DataFrame], Any]  # gives a value for each row of the decisions

_LENGTH, _WIDTH = 1.05, 0.68  # metres in a unit of x, and of y
_LONG_PASS, _LEAST_CARRY, _SIDEWAYS = 35.0, 10.0, 0.5  # metres; metres; the most gain as a share of the length
_SAME_GOAL = 20.0  # seconds: no two goals come so close together, nor a goal and the kick-off
_SHOOT_OUT = 5  # a period
_IDLE = pl.col("kind").is_in(["save", "other"])  # events that are no decision
_SPOTS = {"goal_kick": (5.0, 50.0), "penalty": (89.5, 50.0)}  # where a restart without a position was taken
_PASSES = "back forward long sideways"
_LEGAL = {"throw_in": _PASSES, "goal_kick": _PASSES, "free_kick": f"{_PASSES} cross shot", "penalty": "shot"}
_LEGAL |= {"corner": "cross", "open": f"{_PASSES} cross dribble shot"}
_UNCHANGED_BY_MIRROR = {"x", "restart", "lead", "minute", "period", "distance", "angle"}


def import_football(
    source: Any,
    provider: str | None = None,
    *,
    state: Sequence[str] | Mapping[str, Rule] = STATE,
    actions: Rule | None = None,
    columns: Mapping[str, str] | None = None,
) -> pl.DataFrame:
    """Logs with a row per move, grouped by match. Save the frame, or pass it wherever logs are taken.

    Args:
        source: a flat table of Wyscout's events, a provider's files, or kloppy data sets.
        provider: "table", or one of kloppy's. Default: "wyscout" for JSON files, else "table".
        state: columns of the decisions, or a name and a rule for each part of the state.
        actions: a rule that names each decision's action.
        columns: for a table, our column names mapped to yours.
    """
    decisions = _decisions(_events(source, provider, columns))
    state = [state] if isinstance(state, str) else state
    rules = dict(state) if isinstance(state, Mapping) else {name: _column(name) for name in state}
    logs = decisions.with_columns(
        **{f"obs_{name}": _applied(rule, decisions) for name, rule in rules.items()},
        action=pl.col("action") if actions is None else _applied(actions, decisions).cast(pl.String),
    )
    usual = pl.col("restart").replace_strict({key: value.split() for key, value in _LEGAL.items()})
    played = pl.col("action").unique().sort().implode().over("restart")
    legal = (usual.list.set_union(pl.concat_list("action")) if actions is None else played).list.sort()
    # A rule of the user's own may tell left from right, or one team from the other.
    ours = actions is None and not isinstance(state, Mapping)
    mirrored = ours and "y" in rules and set(rules) <= _UNCHANGED_BY_MIRROR | {"y"}
    declared = "; ".join(["swap"] * ours + ["obs_y=100-obs_y"] * mirrored) or None
    return logs.select(
        *("episode", "step", "player", "^obs_.*$", "action"),
        pl.format('["{}"]', legal.list.eval(pl.element().str.replace_all(r'(["\\])', r"\$1")).list.join('","')).alias(
            "legal"
        ),
        *("reward", "terminated", "match", "team", "player_id"),
        pl.col("match").alias(GROUP),
        pl.when(pl.col("step") == 0).then(pl.lit(declared, pl.String)).alias(SYMMETRIES),
    )


def _events(source: Any, provider: str | None, columns: Mapping[str, str] | None) -> pl.DataFrame:
    given, paths = source if isinstance(source, list | tuple) else [source], _files(as_paths(source))
    is_json = bool(paths) and all(path.name.lower().removesuffix(".gz").endswith(".json") for path in paths)
    if given and all(hasattr(own, "metadata") and hasattr(own, "events") for own in given):
        frames = [kloppy_events(own, str(number)) for number, own in enumerate(given, 1)]
    elif (provider := provider or ("wyscout" if is_json else "table")) == "table":
        return wyscout_events(open_sheet(source, columns)).select(EVENT_COLUMNS)
    else:
        frames = list(file_events(paths, provider))
    if not frames:
        raise InputError("Name the files of at least one match.")
    return pl.concat([frame.select(EVENT_COLUMNS) for frame in frames], how="vertical_relaxed")


def _files(paths: Sequence[Path]) -> list[Path]:
    return [file for path in paths for file in (sorted(path.glob("[!.]*")) if path.is_dir() else [path])]


def _decisions(events: pl.DataFrame) -> pl.DataFrame:
    events = _with_goals(_in_order(events.filter(pl.col("period") < _SHOOT_OUT)))
    gain, sideways = (pl.col("end_x") - pl.col("x")) * _LENGTH, (pl.col("end_y") - pl.col("y")) * _WIDTH
    kind, length = pl.col("kind"), (gain**2 + sideways**2).sqrt()
    action = (
        pl.when(kind == "carry").then(pl.when(length >= _LEAST_CARRY).then(pl.lit("dribble")))
        .when(_IDLE).then(None)
        .when(kind != "pass").then(kind)
        .when(length >= _LONG_PASS).then(pl.lit("long"))
        .when(gain < -_SIDEWAYS * length).then(pl.lit("back"))
        .when(gain < _SIDEWAYS * length).then(pl.lit("sideways"))
        .otherwise(pl.lit("forward"))  # as is a pass that was blocked, and so has no end
    )  # fmt: skip
    decisions = _placed(events.with_columns(action=action)).filter(pl.col("action").is_not_null())
    if decisions.is_empty():
        raise InputError("The events hold no pass, shot or dribble.")
    last = pl.col("episode").is_last_distinct()
    ahead, across = (100 - pl.col("x")) * _LENGTH, (pl.col("y") - 50).abs() * _WIDTH
    return decisions.with_columns(
        step=pl.int_range(pl.len()).over("episode"),
        player=pl.when(pl.col("side") > 0).then(1).otherwise(2),
        reward=pl.when(last).then("result").otherwise(0),
        terminated=last.cast(pl.Int8),
        minute=(pl.col("seconds") // 60).cast(pl.Int64),
        distance=(ahead**2 + across**2).sqrt(),
        angle=pl.arctan2(across, ahead),
    )


def _in_order(events: pl.DataFrame) -> pl.DataFrame:
    teams = events.group_by("match").agg(pl.col("team").unique().sort(), pl.len())
    for match, names, _ in teams.filter(pl.col("team").list.len() != 2).sort("match").rows():
        raise InputError(f"Match {match} must have two teams, but its events name {names[:6]}.")
    repeats = events.group_by("match").agg(share=1 - pl.struct(pl.all()).n_unique() / pl.len())
    for match in repeats.filter(pl.col("share") >= 1 / 3)["match"].sort():
        raise InputError(f"Match {match} is there more than once. Give each match once.")
    return events.sort("match", "period", "seconds", maintain_order=True)


def _with_goals(events: pl.DataFrame) -> pl.DataFrame:
    """With player 1, the team that kicks off, as side 1; each event's episode and its result; and the team's lead."""
    opener = pl.col("team").sort_by(_IDLE, maintain_order=True).first().over("match")
    events = events.with_row_index("row").with_columns(side=2 * (pl.col("team") == opener).cast(pl.Int64) - 1)
    resumes, taker = (
        pl.when(~_IDLE).then(name).backward_fill().over("match", "period") for name in ("seconds", "team")
    )
    # Keepers are marked as beaten by some goals that did not count. After a real one, their own team kicks off.
    kicks_off = ((resumes - pl.col("seconds") >= _SAME_GOAL) & (taker == pl.col("team"))).fill_null(True)
    marks = events.filter(pl.col("goal") != 0, (pl.col("kind") != "save") | kicks_off).with_columns(
        scored=pl.col("goal") * pl.col("side")
    )
    first_mark = pl.col("seconds").diff().over("match", "period").fill_null(_SAME_GOAL) >= _SAME_GOAL
    # Of the events that mark one goal, a keeper's is the least to be trusted.
    goals = marks.with_columns(number=first_mark.cum_sum()).sort(
        "number", pl.col("kind") == "save", maintain_order=True
    )
    goals = goals.unique("number", keep="first").select("row", "scored")
    scored = pl.col("scored").fill_null(0)
    number = (scored.abs().cum_sum() - scored.abs()).over("match", "period")
    return (
        events.join(goals, on="row", how="left", maintain_order="left")
        .with_columns(
            episode=pl.format("{}-{}-{}", "match", "period", number + 1),
            lead=(scored.cum_sum() - scored).over("match") * pl.col("side"),
        )
        .with_columns(result=scored.sum().over("episode"))
    )


def _placed(events: pl.DataFrame) -> pl.DataFrame:
    """An event without a position is at its restart's spot, or else where the ball last was."""

    def placed(axis: str, index: int) -> pl.Expr:
        spot = pl.col("restart").replace_strict({key: at[index] for key, at in _SPOTS.items()}, default=None)
        last = ((pl.col(axis) - 50) * pl.col("side")).forward_fill().over("match") * pl.col("side") + 50
        return pl.coalesce(axis, spot, last, 50).clip(0, 100)

    return events.with_columns(placed("x", 0), placed("y", 1))


def _column(name: str) -> pl.Expr:
    if name not in (offered := sorted(_UNCHANGED_BY_MIRROR | {"y"})):
        raise InputError(f"The state can hold {', '.join(offered)}, not {name!r}.{suggest(name, offered)}")
    return pl.col(name)


def _applied(rule: Rule, decisions: pl.DataFrame) -> pl.Series:
    try:
        found = rule if isinstance(rule, pl.Expr) else rule(decisions)
        values = decisions.select(found).to_series() if isinstance(found, pl.Expr) else pl.Series(found)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"A rule fails on the decisions: {str(error).splitlines()[0]}") from error
    if len(values) != decisions.height or values.has_nulls():
        raise InputError(f"A rule must give a value for each of the {decisions.height:,} decisions, and no blanks.")
    return values
