"""Commands that work from logs alone."""

import json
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
    StreamsLogs,
    TakesNetworks,
    TakesPolicyNetwork,
    column_mapping,
    imported,
    opened,
    opened_each,
    print_fields,
    tell,
    warn,
)
from torchtzmg.config import ESTIMATORS, EvaluateConfig, ExploitConfig, TrainConfig, shared_settings


@dataclass(frozen=True, kw_only=True)
class Inspect(PrintsJson, ReadsLogs):
    """Say what the logs hold, and whether they can answer the question."""

    def run(self) -> None:
        summary = tz.inspect_logs(self.load())
        print_fields(summary, self.json)
        warn(summary["warnings"])


@dataclass(frozen=True, kw_only=True)
class Train(TakesNetworks, TrainConfig, StreamsLogs):
    """Learn a policy for each player."""

    out: str | None = None
    """The run folder. Default: a new one under runs/."""
    resume: bool = False
    """Carry on with the run in --out."""
    game: str | None = None
    """Show exact scores in TensorBoard. It has no effect on learning."""
    component: Repeated = ()
    """A profile to mix, for the mixture classes. Repeat for each."""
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
            detection=imported(self.detection),
            policy_network=imported(self.policy_network),
            **self.nuisance_factories(),
            **shared_settings(self, TrainConfig),
        )
        if workers.rank() == 0:
            print_fields({"run": str(run.path), **run.final}, as_json=False)
            warn(run.warnings)


@dataclass(frozen=True, kw_only=True)
class Evaluate(PrintsJson, TakesNetworks, EvaluateConfig, StreamsLogs):
    """Estimate a profile's value."""

    profile: Repeated = ()
    """A run folder, a profile table, or uniform. Repeat to compare profiles, with paired intervals."""
    estimator: Repeated = ()
    """is, mis, dm, dr, drl or bilevel. Repeat for several. Default: the first five."""

    def run(self) -> None:
        logs, profiles = self.load(), opened_each(self.profile, self.policy_network)
        settings = shared_settings(self, EvaluateConfig) | self.nuisance_factories()
        found = tz.compare(logs, profiles, self.estimator or ESTIMATORS, **settings)
        if workers.rank() == 0:
            _print_results(found.values | found.differences, self.json)


@dataclass(frozen=True, kw_only=True)
class Exploit(PrintsJson, TakesNetworks, ExploitConfig, ReadsLogs):
    """Estimate a profile's exploitability."""

    profile: str
    """A run folder, a profile table, or uniform."""
    estimator: Repeated = ()
    """is, mis, dm, dr, drl or all. Default: drl."""
    component: Repeated = ()
    """A profile to mix, for the mixture classes. Repeat for each."""
    response_network: str | None = None
    """module:function that builds your own network for the best responses."""
    out: str | None = None
    """Save the best responses in this folder, as profiles."""

    def run(self) -> None:
        logs, profile = self.load(), opened(self.profile, self.policy_network)
        settings = shared_settings(self, ExploitConfig) | self.nuisance_factories()
        if self.response_network:
            settings |= {"policy_network": imported(self.response_network), "policy_class": "network"}
        found = tz.exploitability(
            logs, profile, self.estimator or "drl", components=self.component, out=self.out, **settings
        )
        _print_results({"": found}, self.json)


def _print_results(named: dict[str, Any], as_json: bool) -> None:
    only = next(iter(named.values())) if len(named) == 1 else None
    if as_json:
        print(json.dumps(only.to_json() if only else {name: results.to_json() for name, results in named.items()}))
    else:
        print(only.table() if only else "\n\n".join(f"{name}\n{results.table()}" for name, results in named.items()))
    tell("note", dict.fromkeys(remark for results in named.values() for remark in results.remarks))
    warn(dict.fromkeys(warning for results in named.values() for warning in results.warnings()))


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
        from torchtzmg.data.sources import open_sheet
        from torchtzmg.data.writing import check_table_path
        from torchtzmg.policies.profile_tables import save_table

        check_table_path(Path(self.out).expanduser(), self.overwrite)
        states = open_sheet(self.states, column_mapping(self.column))
        table = tz.predict(opened(self.profile, self.policy_network), states)
        used = [name for name in table.columns if name in states]
        tell("read", ["; ".join([f"{table.height:,} states from {', '.join(used) or 'no columns'}", *states.remarks])])
        save_table(table, self.out, self.overwrite)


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
