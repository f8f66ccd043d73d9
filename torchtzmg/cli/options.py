"""Flags that several commands share. Heavy imports wait until a command runs, so that --help is quick."""

import json
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tyro.conf import Positional, UseAppendAction

from torchtzmg import workers
from torchtzmg.errors import InputError

Repeated = UseAppendAction[tuple[str, ...]]


def printable(line: str) -> str:
    """With control characters spelt out, so that a label cannot move the cursor or forge a line."""
    return "".join(mark if mark.isprintable() else mark.encode("unicode_escape").decode() for mark in line)


def tell(kind: str, messages: Iterable[str]) -> None:
    """Every process comes to the same results, but an error may be one's alone."""
    for message in messages if kind == "error" or not workers.rank() else ():
        print(f"{kind}: {printable(message)}", file=sys.stderr)


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line))


def warn(messages: Iterable[str]) -> None:
    tell("warning", messages)


def print_fields(fields: dict[str, Any], as_json: bool) -> None:
    def shown(value: Any) -> str:
        if isinstance(value, dict):
            return "; ".join(
                f"{key}: {shown(item)}" if isinstance(item, dict | list) else f"{key} {shown(item)}"
                for key, item in value.items()
            )
        if isinstance(value, list):
            return ", ".join(map(str, value[:12])) + (", ..." if len(value) > 12 else "") or "-"
        return f"{value:.6g}" if isinstance(value, float) else "none" if value is None else str(value)

    lines = (
        f"{name.replace('_', ' '):<28} {shown(value)}"
        for name, value in fields.items()
        if name not in ("read", "warnings")
    )
    print(json.dumps(fields) if as_json else "\n".join(map(printable, lines)))


def column_mapping(pairs: Iterable[str]) -> dict[str, str]:
    if any("=" not in pair for pair in pairs):
        raise InputError("Write --column as OURS=YOURS, such as --column reward=points.")
    mapping = dict(pair.split("=", 1) for pair in pairs)
    if len(mapping) < len(set(pairs)):
        raise InputError("--column gives one of our names twice. Map each once.")
    return mapping


def imported(reference: str | None) -> Any:
    if reference is None:
        return None
    from torchtzmg.envs.registry import import_named

    return import_named(reference)


def opened(profile: str, policy_network: str | None) -> Any:
    """The name as it is, unless loading it takes a factory."""
    from torchtzmg.api.profiles import load_profile

    return load_profile(profile, imported(policy_network)) if policy_network and profile != "logged" else profile


def opened_each(profiles: Iterable[str], policy_network: str | None) -> dict[str, Any]:
    """Of several profiles, those that were trained with a network of the user's own get the factory."""
    names = list(profiles)
    if not names:
        raise InputError("Name a profile with --profile.")
    if policy_network is None or len(names) == 1:
        return {name: opened(name, policy_network) for name in names}
    custom = [name for name in names if _has_own_network(name)]
    return {name: opened(name, policy_network if name in (custom or names) else None) for name in names}


def opened_as_needed(profile: str | None, policy_network: str | None) -> Any:
    """Where the factory is there for another purpose, and this profile may or may not need it too."""
    return profile and opened(profile, policy_network if _has_own_network(profile) else None)


def _has_own_network(profile: str) -> bool:
    from torchtzmg.tracking.run_folder import RunFolder

    path = Path(profile).expanduser()
    return (path / "run.json").is_file() and bool(RunFolder(path).record().get("code", {}).get("policy_network"))


@dataclass(frozen=True, kw_only=True)
class ReadsLogs:
    logs: Positional[tuple[str, ...]]
    """Files or folders: CSV, TSV, Excel, JSON, Parquet, Arrow, NPZ, HDF5 or Minari, compressed or not."""
    column: Repeated = ()
    """OURS=YOURS, such as reward=points. Repeat for each column."""
    categorical: Repeated = ()
    """An observation column whose numbers are names. Repeat for each."""
    ends: Literal["terminated", "truncated"] | None = None
    """What an episode's last row means, where no column says."""
    actions_1: str | None = None
    """All of player 1's actions, separated by commas, if some were never played."""
    actions_2: str | None = None
    """The same for player 2."""
    group: str | None = None
    """A column that ties episodes together, such as the match or the player. Folds, splits and errors go by it."""
    weight: str | None = None
    """A column that says how many episodes each one stands for, in subsampled logs."""
    ignore: Repeated = ()
    """A column to leave out. Repeat for each."""
    first_player: str | None = None
    """With a row per move: player 1's label in the column player."""
    reward_of: Literal["player-1", "mover"] | None = None
    """With a row per move: whose the reward is. Default: player 1's."""
    symmetry: Repeated = ()
    """A change that leaves the game as it is, such as swap or "obs_y=100-obs_y, left=right". Repeat for each."""
    shard_rows: int | None = None
    """Work through the logs in shards of about this many rows. Default: 50,000 for large Parquet logs."""

    def reading_options(self) -> dict[str, Any]:
        actions = [None if own is None else own.split(",") for own in (self.actions_1, self.actions_2)]
        return {
            "columns": column_mapping(self.column),
            "categorical": self.categorical,
            "ends": self.ends,
            "actions": actions,
            "group": self.group,
            "weight": self.weight,
            "ignore": self.ignore,
            "first_player": self.first_player,
            "reward_of": self.reward_of,
            "symmetries": self.symmetry,
        }

    def load(self) -> Any:
        from torchtzmg.data.shards import open_logs

        if not self.logs:
            raise InputError("Name the logs to read.")
        logs = open_logs(self.logs, self.shard_rows, **self.reading_options())
        tell("read", [logs.describe()])
        return logs


@dataclass(frozen=True, kw_only=True)
class TakesPolicyNetwork:
    policy_network: str | None = None
    """module:function that builds your own policy network."""


@dataclass(frozen=True, kw_only=True)
class TakesNetworks(TakesPolicyNetwork):
    model_network: str | None = None
    """module:function that builds your own body for the transition model."""
    q_network: str | None = None
    """module:function that builds your own Q network."""
    ratio_network: str | None = None
    """module:function that builds your own density-ratio network."""
    behaviour_network: str | None = None
    """module:function that builds your own behaviour network."""

    def nuisance_factories(self) -> dict[str, Any]:
        roles = ("model_network", "q_network", "ratio_network", "behaviour_network")
        return {role: imported(getattr(self, role)) for role in roles}


@dataclass(frozen=True, kw_only=True)
class PrintsJson:
    json: bool = False
    """Print JSON."""
