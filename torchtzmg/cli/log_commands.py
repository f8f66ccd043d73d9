"""Commands that work from logs alone."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tyro.conf import Positional

import torchtzmg as tz
from torchtzmg import workers
from torchtzmg.cli.options import (
    PrintsJson,
    ReadsLogs,
    Repeated,
    TakesNetworks,
    TakesPolicyNetwork,
    column_mapping,
    imported,
    opened,
    opened_as_needed,
    opened_each,
    print_fields,
    print_lines,
    tell,
    warn,
)
from torchtzmg.cli.reading_out import learned_lines, situation_lines, table_lines
from torchtzmg.config import ESTIMATORS, EvaluateConfig, ExploitConfig, TrainConfig, shared_settings
from torchtzmg.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Inspect(PrintsJson, ReadsLogs):
    """Say what the logs hold, and whether they can answer the question."""

    def run(self) -> None:
        summary = tz.inspect_logs(self.load())
        print_fields(summary, self.json)
        warn(summary["warnings"])


@dataclass(frozen=True, kw_only=True)
class Train(TakesNetworks, TrainConfig, ReadsLogs):
    """Learn a policy for each player."""

    out: str | None = None
    """The run folder. Default: a new one under runs/."""
    resume: bool = False
    """Carry on with the run in --out."""
    game: str | None = None
    """Show exact scores in TensorBoard. It has no effect on learning."""
    component: Repeated = ()
    """A profile to mix, for the mixture classes. Repeat for each."""
    against: str | None = None
    """A known opponent's profile, to plan against. It goes with --trust."""
    start_from: str | None = None
    """A run or profile to begin with, in place of the logged players' clone."""
    detection: str | None = None
    """Bi-level only: module:function for the detection function D."""

    def run(self) -> None:
        logs = self.load()
        run = tz.train(
            logs,
            out=self.out,
            resume=self.resume,
            game=self.game,
            components=self.component,
            against=opened_as_needed(self.against, self.policy_network),
            start_from=opened_as_needed(self.start_from, self.policy_network),
            detection=imported(self.detection),
            policy_network=imported(self.policy_network),
            **self.nuisance_factories(),
            **shared_settings(self, TrainConfig),
        )
        print_fields({"run": str(run.path), **run.final}, as_json=False)
        print_lines(learned_lines(run.learned))
        tell("note", run.learned.get("remarks", ()))
        warn(run.warnings)


@dataclass(frozen=True, kw_only=True)
class Evaluate(PrintsJson, TakesNetworks, EvaluateConfig, ReadsLogs):
    """Estimate a profile's value."""

    profile: Repeated = ()
    """A run folder, a profile table, uniform or logged. Repeat to compare profiles, with paired intervals."""
    estimator: Repeated = ()
    """is, mis, dm, dr, drl or bilevel. Repeat for several. Default: the first five."""

    def run(self) -> None:
        logs, profiles = self.load(), opened_each(self.profile, self.policy_network)
        settings = shared_settings(self, EvaluateConfig) | self.nuisance_factories()
        found = tz.compare(logs, profiles, self.estimator or ESTIMATORS, **settings)
        _print_results(found.values | found.differences, self.json)


@dataclass(frozen=True, kw_only=True)
class Exploit(PrintsJson, TakesNetworks, ExploitConfig, ReadsLogs):
    """Estimate a profile's exploitability."""

    profile: str
    """A run folder, a profile table, uniform or logged."""
    estimator: Repeated = ()
    """is, mis, dm, dr, drl or all. Default: drl."""
    component: Repeated = ()
    """A profile to mix, for the mixture classes. Repeat for each."""
    response_network: str | None = None
    """module:function that builds your own network for the best responses."""
    out: str | None = None
    """Save the best responses in this folder, as profiles."""
    by: Repeated = ()
    """With --profile logged: a column that names players or teams, to audit each. Repeat for several."""

    def run(self) -> None:
        logs, profile = self.load(), opened(self.profile, self.policy_network)
        settings = shared_settings(self, ExploitConfig) | self.nuisance_factories()
        if self.response_network:
            settings |= {"policy_network": imported(self.response_network), "policy_class": "network"}
        found = tz.exploitability(
            logs, profile, self.estimator or "drl", components=self.component, out=self.out, by=self.by, **settings
        )
        _print_results({"": found}, self.json)


def _print_results(named: dict[str, Any], as_json: bool) -> None:
    only = next(iter(named.values())) if len(named) == 1 else None
    if as_json:
        found = only.to_json() if only else {name: results.to_json() for name, results in named.items()}
        found |= {"situations": only.situations} if only and only.situations else {}
        print(
            json.dumps(
                found | ({"by": {name: own.to_dicts() for name, own in only.by.items()}} if only and only.by else {})
            )
        )
    else:
        print(only.table() if only else "\n\n".join(f"{name}\n{results.table()}" for name, results in named.items()))
        print_lines(situation_lines(only.situations) if only else ())
        for name, frame in only.by.items() if only else ():
            print_lines(table_lines(frame, f"Loss per decision, by {name}"))
    tell("note", dict.fromkeys(remark for results in named.values() for remark in results.remarks))
    warn(dict.fromkeys(warning for results in named.values() for warning in results.warnings()))


@dataclass(frozen=True, kw_only=True)
class Explain(TakesNetworks, EvaluateConfig, ReadsLogs):
    """Write the value of each state and action under a profile, and rate those who made the decisions."""

    profile: str = "logged"
    """A run folder, a profile table, uniform or logged."""
    states: str | None = None
    """A table of states. Default: the logs' own."""
    out: str | None = None
    """The table of values to write: CSV or Parquet."""
    by: Repeated = ()
    """A column that names players or teams, to rate each. Repeat for several."""
    seat: int = 1
    """Where both players move at once, which of them --by names."""
    ratings: str | None = None
    """The table of all the ratings to write."""
    overwrite: bool = False
    """Replace those tables if they exist."""

    def run(self) -> None:
        from torchtzmg.api.explaining import explained
        from torchtzmg.data.sources import open_sheet
        from torchtzmg.data.writing import check_table_path, write_frame

        if not (self.out or self.by) or (self.ratings and (not self.by or self.ratings == self.out)):
            raise InputError(
                "Give --out for the values, or --by for ratings. --ratings needs --by, and a file of its own."
            )
        paths = (None, None) if workers.rank() else (self.out, self.ratings)
        for path in filter(None, paths):
            check_table_path(Path(path).expanduser(), self.overwrite)
        states = self.states and open_sheet(self.states).mapped_where_found(column_mapping(self.column))
        settings = shared_settings(self, EvaluateConfig) | self.nuisance_factories()
        found = explained(
            self.load(), opened(self.profile, self.policy_network), states, self.by, self.seat, settings, bool(self.out)
        )
        for table, name in zip((found.table, found.ratings), paths, strict=True):
            if name and table is not None:
                write_frame(table, name, self.overwrite)
                print_lines([f"{name}: {table.height:,} rows"])
        for frame in () if found.ratings is None else found.ratings.partition_by("by"):
            print_lines(table_lines(frame.drop("by"), f"Value added per decision, by {frame['by'][0]}"))
        tell("note", found.remarks)
        warn(found.warnings)


@dataclass(frozen=True, kw_only=True)
class Predict(TakesPolicyNetwork):
    """Write a profile's probabilities for each row of a table of states."""

    profile: Positional[str]
    """A run folder or a profile table."""
    states: Positional[str]
    """A table with the obs_* columns, and step or legal_* if the profile was trained with them."""
    out: str
    """The profile table to write."""
    column: Repeated = ()
    """OURS=YOURS, for the table of states."""
    overwrite: bool = False
    """Replace --out if it exists."""

    def run(self) -> None:
        from torchtzmg.data.shards import sheets_of
        from torchtzmg.data.writing import check_table_path
        from torchtzmg.policies.profile_tables import save_tables

        check_table_path(Path(self.out).expanduser(), self.overwrite)
        from_table = self.profile in ("uniform", "logged", "equilibrium")  # these are worked out from all its rows
        profile = self.profile if from_table else tz.load_profile(self.profile, imported(self.policy_network))
        remarks, used, count = dict[str, None](), list[str](), 0

        def tables() -> Iterator[Any]:
            nonlocal used, count
            for states in sheets_of(self.states, column_mapping(self.column), whole=from_table):
                yield (table := tz.predict(profile, states))
                used, count = [name for name in table.columns if name in states], count + table.height
                remarks.update(dict.fromkeys(states.remarks))

        save_tables(tables(), self.out, self.overwrite)
        tell("read", ["; ".join([f"{count:,} states from {', '.join(used) or 'no columns'}", *remarks])])


@dataclass(frozen=True, kw_only=True)
class Report(TakesPolicyNetwork):
    """Write one self-contained HTML page about a run."""

    run_folder: Positional[str]
    """A finished run."""
    out: str | None = None
    """Default: report.html in the run folder."""
    game: str | None = None
    """Draw the policies on this soccer pitch. Default: the game that the run named."""
    overwrite: bool = False
    """Replace --out if it exists."""

    def run(self) -> None:
        print(tz.report(self.run_folder, self.out, self.game, imported(self.policy_network), self.overwrite))
