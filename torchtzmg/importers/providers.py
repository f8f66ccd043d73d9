"""Events from any provider that kloppy reads."""

from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import polars as pl

from torchtzmg.data.files import reading
from torchtzmg.data.sheet import Sheet
from torchtzmg.errors import InputError, suggest
from torchtzmg.importers.wyscout import wyscout_events

# kloppy's function for each provider, and the files that it takes for one match.
PROVIDERS = {
    "wyscout": ("load", ["events"]),
    "datafactory": ("load", ["events"]),
    "statsbomb": ("load", ["events", "lineups"]),
    "opta": ("load", ["F7", "F24"]),
    "statsperform": ("load_event", ["MA1", "MA3"]),
    "sportec": ("load_event", ["events", "match information"]),
    "metrica": ("load_event", ["events", "metadata"]),
    "impect": ("load", ["events", "lineups"]),
}
_KINDS = {"PASS": "pass", "SHOT": "shot", "CLEARANCE": "long", "TAKE_ON": "dribble", "CARRY": "carry"}
_RESTARTS = {"CORNER_KICK": "corner", "GOAL_KICK": "goal_kick", "THROW_IN": "throw_in"}
_RESTARTS |= {"PENALTY": "penalty", "FREE_KICK": "free_kick"}
_LONG, _GOALS = {"HIGH_PASS", "LAUNCH", "LONG_BALL"}, {"GOAL": 1, "OWN_GOAL": -1}
_PLACES = ("x", "y", "end_x", "end_y")


class _Keeping:
    """A kloppy event factory that keeps all that it builds: kloppy drops the event before an intercepting duel."""

    def __init__(self) -> None:
        self.events, self._factory = list[Any](), import_module("kloppy.domain").EventFactory()

    def __getattr__(self, name: str) -> Any:
        def build(**fields: Any) -> Any:
            self.events.append(getattr(self._factory, name)(**fields))
            return self.events[-1]

        return build


def file_events(paths: Sequence[Path], provider: str) -> Iterator[pl.DataFrame]:
    """Match by match."""
    if provider not in PROVIDERS:
        raise InputError(f"The provider must be table or one of {', '.join(PROVIDERS)}.{suggest(provider, PROVIDERS)}")
    function, roles = PROVIDERS[provider]
    if len(paths) % len(roles):
        raise InputError(f"{provider} takes {len(roles)} files for each match, in this order: {', '.join(roles)}.")
    try:
        load = getattr(import_module(f"kloppy.{provider}"), function)
    except ImportError:
        raise InputError("kloppy is not installed. Install the football extra.") from None
    for start in range(0, len(paths), len(roles)):
        files, factory = paths[start : start + len(roles)], _Keeping()
        with reading(f"{', '.join(map(str, files))}, as {provider}'s {' and '.join(roles)},"):
            dataset = load(*(path.resolve(strict=True) for path in files), event_factory=factory)
        yield kloppy_events(dataset, files[0].name.partition(".")[0], factory.events)


def kloppy_events(dataset: Any, name: str, built: Sequence[Any] = ()) -> pl.DataFrame:
    """See `football.EVENT_COLUMNS`. `name` stands in where the provider gives the match no id."""
    match = str(dataset.metadata.game_id or name)
    if any("eventSec" in (event.raw_event or ()) for event in dataset.events[:1] if isinstance(event.raw_event, dict)):
        return _from_raw_wyscout(built or dataset.events, match)
    dataset = dataset.transform(to_coordinate_system="wyscout", to_orientation="ACTION_EXECUTING_TEAM")
    rows = [_event(event) | {"match": match} for event in dataset.events if event.team is not None]
    return pl.DataFrame(rows, schema_overrides=dict.fromkeys(_PLACES, pl.Float64), infer_schema_length=None)


def _event(event: Any) -> dict[str, Any]:
    marks = {getattr(qualifier.value, "name", None) for qualifier in event.qualifiers or ()}
    kind = _KINDS.get(event.event_type.name, "other")
    if kind == "pass":
        kind = "cross" if marks & {"CROSS", "CORNER_KICK"} else "long" if marks & _LONG else kind
    end = getattr(event, "receiver_coordinates", None) or getattr(event, "end_coordinates", None)
    places = (getattr(point, axis, None) for point in (event.coordinates, end) for axis in "xy")
    return dict(zip(_PLACES, places, strict=True)) | {
        "period": event.period.id,
        "seconds": event.timestamp.total_seconds(),
        "team": event.team.name,
        "player_id": event.player and str(event.player.player_id),
        "kind": kind,
        "restart": next((restart for mark, restart in _RESTARTS.items() if mark in marks), "open"),
        "goal": _GOALS.get(getattr(event.result, "name", ""), 0),
    }


def _from_raw_wyscout(events: Sequence[Any], match: str) -> pl.DataFrame:
    """kloppy's own terms lose this format's own goals and dribbles, so the records that it keeps are read instead."""
    rows = {}
    for event in events:
        raw, places = event.raw_event, event.raw_event["positions"] + [{}]
        rows[raw["id"]] = dict(
            zip(_PLACES, (place.get(axis) for place in places[:2] for axis in "xy"), strict=True)
        ) | {
            "match": match,
            "period": raw["matchPeriod"],
            "sec": float(raw["eventSec"]),
            "team": event.team.name.removesuffix(" FC"),
            "player": raw["playerId"],
            "event": raw["eventName"],
            "subevent": raw["subEventName"],
            "tags": [tag["id"] for tag in raw["tags"]],
        }
    return wyscout_events(Sheet(pl.DataFrame(list(rows.values()), infer_schema_length=None), f"match {match}"))
