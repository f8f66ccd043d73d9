"""The experiments of Zhou's paper, on the problems that need no download. docs/papers.md lists the departures."""

import json
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import tyro
from joblib import Parallel, delayed
from printing import table
from zhou_logs import (
    EPISODES,
    GAMMA,
    Policy,
    Quadratic,
    as_policy,
    cautious_doses,
    logging_policies,
    mean_return,
    noisy_optimum,
    record,
)

import torchtzmg as tz

RIVALS = Path(__file__).resolve().parents[1] / "benchmarks" / "cache" / "d3rlpy.json"


def with_error(values: Sequence[float] | np.ndarray) -> str:
    return f"{np.mean(values):.2f} ± {np.std(values, ddof=1) / np.sqrt(len(values)):.2f}"


@dataclass(frozen=True)
class Experiments:
    """Figures are means ± standard errors over seeds."""

    seeds: int = 5
    first_seed: int = 1000
    jobs: int = 2
    quick: bool = False

    def over_seeds(self, trial: Callable[..., Any], *arguments: Any, **settings: Any) -> np.ndarray:
        seeds = range(self.first_seed, self.first_seed + (2 if self.quick else self.seeds))
        return np.array(
            Parallel(1 if self.quick else self.jobs)(delayed(trial)(seed, *arguments, **settings) for seed in seeds)
        )

    def learn(self, logs: tz.Logs, seed: int, **settings: Any) -> tz.Profile:
        budget = {"rounds": 1, "effort": 0.02} if self.quick else {}
        with tempfile.TemporaryDirectory() as out:
            return tz.train(logs, GAMMA, out, method="bilevel", seed=seed, progress=False, **budget, **settings).profile

    def returns(self, seed: int, name: str, logging: Policy, **settings: Any) -> tuple[float, float, float]:
        """The logging policy's return, the learned one's on the same starts and noise, and the seconds to learn."""
        logs, began = record(name, logging, 5 if self.quick else EPISODES, seed), time.perf_counter()
        learned, seconds = as_policy(self.learn(logs, seed, **settings)), time.perf_counter() - began
        logged, earned = (mean_return(name, policy, seed, logs.n_episodes) for policy in (logging, learned))
        return logged, earned, seconds

    def control(self, policies: dict[tuple[str, float | None], Policy]) -> None:
        rows, cached = {}, json.loads(RIVALS.read_text()) if RIVALS.exists() and not self.quick else {}
        for (name, level), logging in policies.items():
            logged, learned, seconds = self.over_seeds(self.returns, name, logging).T
            ours = {str(self.first_seed + index): earned for index, earned in enumerate(learned)}
            rivals = []
            for algorithm, runs in cached.get(f"{name} {level}", {}).items():
                if runs.keys() <= ours.keys():
                    rivals.append(f"{algorithm} {with_error([ours[seed] - own for seed, own in runs.items()])}")
            cells = [with_error(logged), with_error(learned), with_error(learned - logged), f"{seconds.mean():.1f}"]
            rows[f"{name} {level or ''}"] = [*cells, "; ".join(rivals)]
        table("Discounted returns", ["logging", "learned", "gain", "seconds", "lead over d3rlpy"], rows)

    def sensitivity(self, logging: Policy) -> None:
        values = (1.0,) if self.quick else (1.0, 10.0, 100.0)
        gains = {}
        for lam, c in product(values, values):
            logged, learned, _ = self.over_seeds(self.returns, "simulated", logging, lam=lam, c=c).T
            gains[lam, c] = with_error(learned - logged)
        rows = {f"lambda {lam:g}": [gains[lam, c] for c in values] for lam in values}
        table("Gain over the logging policy in the simulated system, level 1", [f"c {c:g}" for c in values], rows)

    def regret(self, seed: int, noise: float, rows: int) -> float:
        """Of the Gaussian policy as it is, its spread included."""
        profile = self.learn(record("quadratic", noisy_optimum(noise), rows, seed), seed)
        states = np.random.default_rng(seed).uniform(-1, 1, (5000, 2))
        mean, spread = profile.distribution(states)
        return float(((mean - states @ Quadratic.best.T) ** 2 + spread**2).sum(1).mean())

    def regret_rates(self) -> None:
        sizes, rows = (50, 100) if self.quick else (128, 512, 2048, 8192, 32768), {}
        for noise in (0.5,) if self.quick else (0.25, 0.5, 0.75):
            regrets = [self.over_seeds(self.regret, noise, size).mean() for size in sizes]
            slope = np.polyfit(np.log(sizes), np.log(regrets), 1)[0]
            rows[f"noise {noise}"] = [*(f"{regret:.4f}" for regret in regrets), f"{slope:.2f}"]
        table("Regret in the quadratic problem", [*(f"n {size}" for size in sizes), "log-log slope"], rows)

    def patient(self, seed: int) -> float:
        """The mean gain over ten resamples of 20 days, each drawn from one table of 15 days (360 rows)."""
        days, rng, gains = (
            record("patient", cautious_doses, 15, seed).to_frame().partition_by("episode"),
            np.random.default_rng(seed),
            [],
        )
        for _ in range(1 if self.quick else 10):
            drawn = [days[day].with_columns(episode=index) for index, day in enumerate(rng.integers(15, size=20))]
            learned = as_policy(self.learn(tz.load_logs(pl.concat(drawn)), seed))
            gains.append(mean_return("patient", learned, seed) - mean_return("patient", cautious_doses, seed))
        return float(np.mean(gains))

    def run(self) -> None:
        policies = logging_policies(self.quick)
        self.control(policies)
        self.sensitivity(policies["simulated", 1.0])
        self.regret_rates()
        print(
            f"\nSynthetic patient, gain in return over the logged dosing: {with_error(self.over_seeds(self.patient))}"
        )


if __name__ == "__main__":
    tyro.cli(Experiments, description=__doc__).run()
