"""Exact exploitability of the default trainer and of five baselines, on the same logs."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tyro
from common import CACHE, Trials, header, row, spread, train
from matplotlib.figure import Figure

import torchtzmg as tz

# name: the game, its logging profile, and the number of games
CASES = {
    "soccer 250": ("soccer", "logging", 250),
    "soccer 1,000": ("soccer", "logging", 1000),
    "soccer 4,000": ("soccer", "logging", 4000),
    "soccer narrow": ("soccer", "narrow", 1000),
    "soccer 6x7": ("soccer(rows=6,columns=7)", "blend", 1000),
    "rbrps2": ("rbrps2", "uniform", 1000),
    "oshi_zumo": ("oshi_zumo(coins=10,size=2,min_bid=1)", "uniform", 1000),
    "pursuit": ("pursuit(length=10,lanes=3)", "uniform", 1000),
    "random": ("random(states=80,seed=7)", "uniform", 1000),
}
SEARCH: dict[str, list[dict[str, Any]]] = {
    "clone": [{}, {"nuisances": "tabular"}],
    "tabular": [{}],
    "vi-lcb": [{"caution": caution} for caution in (0.003, 0.01, 0.03, 0.1, 0.3)],
    "minimax-q": [{"rounds": rounds} for rounds in (10, 30, 100)],
    "fitted-q": [{}, {"caution": 0.2}, {"caution": 2.0}, {"width": 32}, {"width": 128, "effort": 2.0}],
}


@dataclass(frozen=True, kw_only=True)
class Learning(Trials):
    """Each baseline's settings are the best on one further log of each game, and are cached."""

    cases: tuple[str, ...] = tuple(CASES)
    trials: int = 5
    plot: Path = Path(__file__).parents[1] / "docs" / "learning.png"
    extras: bool = True
    """Also train without the probability columns, and on 16,000 soccer games."""

    def logs(self, case: str, seed: int, episodes: int | None = None) -> tz.Logs:
        game, players, usual = CASES[case]
        if players == "blend":
            return tz.collect(game, usual, tz.blend(game, "equilibrium", "uniform", (0.3, 0.5)), seed=seed)
        return tz.collect(game, episodes or usual, players if players == "uniform" else self.soccer(players), seed=seed)

    def exploitability(self, case: str, logs: tz.Logs, **settings: Any) -> float:
        game = tz.make_game(CASES[case][0])
        return tz.score(game, train(logs, game.gamma, **settings)).exploitability

    def best_settings(self, case: str) -> dict[str, dict[str, Any]]:
        path = CACHE / "baseline_settings.json"
        cached = json.loads(path.read_text()) if path.exists() else {}
        if case not in cached:
            logs, cached[case] = self.logs(case, 99), {}
            for method, candidates in SEARCH.items():
                found = self.each(
                    lambda s, method=method: self.exploitability(case, logs, method=method, **s), candidates
                )
                cached[case][method] = candidates[int(np.argmin(found))]
            path.write_text(json.dumps(cached, indent=1) + "\n")
        return cached[case]

    def compare(self, case: str) -> np.ndarray:
        """`[trials, methods]`, the default first."""
        methods = [{}, *({"method": method} | settings for method, settings in self.best_settings(case).items())]
        jobs = [(seed, settings) for settings in methods for seed in self.seeds(self.trials)]
        found = self.each(lambda job: self.exploitability(case, self.logs(case, job[0]), seed=job[0], **job[1]), jobs)
        return np.reshape(found, (len(methods), self.trials)).T

    def run(self) -> None:
        header("Logs", "Uniform", "Default", *SEARCH, "Default / best baseline")
        figure = Figure(figsize=(9, 4), layout="constrained")
        axes = figure.subplots()
        for position, case in enumerate(self.cases):
            found, uniform = self.compare(case), tz.score(CASES[case][0], "uniform").exploitability
            means = found.mean(0)
            row(
                case,
                f"{uniform:.3f}",
                *map(spread, found.T),
                f"{means[0] / means[1:].min():.2f}" if means[1:].min() > 1e-6 else "-",
            )
            for index, method in enumerate(["default", *SEARCH]):
                label = method if position == 0 else None
                axes.bar(position + index / 7.5, means[index] / uniform, 1 / 7.5, color=f"C{index}", label=label)
        axes.set_xticks(np.arange(len(self.cases)) + 1 / 3, self.cases, size=8)
        axes.set(ylabel="exploitability / uniform play's")
        figure.legend(loc="outside upper center", ncols=6)
        figure.savefig(self.plot, dpi=100)
        if self.extras:
            self.run_extras("soccer 1,000")

    def run_extras(self, case: str) -> None:
        def without_probabilities(seed: int) -> float:
            return self.exploitability(
                case, tz.load_logs(self.logs(case, seed).to_frame().drop("prob_1", "prob_2")), seed=seed
            )

        header("Logs", "Default")
        row("soccer 1,000 without probabilities", spread(self.each(without_probabilities, self.seeds(self.trials))))
        plentiful = self.each(
            lambda seed: self.exploitability(case, self.logs(case, seed, 16_000), seed=seed), self.seeds(2)
        )
        row("soccer 16,000", spread(plentiful))


if __name__ == "__main__":
    tyro.cli(Learning, description=__doc__).run()
