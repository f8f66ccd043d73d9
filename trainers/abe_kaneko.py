"""Tables 1-4 of Abe & Kaneko, beside the published figures. docs/papers.md lists each departure from the paper."""

import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tyro
from joblib import Parallel, delayed
from printing import table

import torchtzmg as tz
from torchtzmg.config import ESTIMATORS
from torchtzmg.online.minimax_q import learn_minimax_q

PUBLISHED_RMSE = {
    "rbrps1": {
        250: (0.162, 0.217, 2.0e-3, 1.0e-3, 1.8e-3),
        500: (0.057, 0.225, 1.1e-4, 6.0e-5, 9.7e-5),
        1000: (0.053, 0.222, 1.2e-8, 4.7e-9, 9.9e-9),
    },
    "rbrps2": {
        250: (48.2, 9.80, 7.39, 10.8, 6.02),
        500: (16.0, 10.6, 6.00, 5.23, 5.20),
        1000: (10.2, 10.7, 4.45, 3.49, 4.06),
    },
}
PUBLISHED_EXPLOITABILITY = {
    "rbrps1": (1.00, 0.236, 0.738, 0.058, 0.036, 0.054),
    "rbrps2": (39.6, 29.2, 37.4, 22.5, 20.5, 19.4),
}
PUBLISHED_WIN_RATES = (
    (48.9, 31.7, 54.2, 18.2, 22.6, 15.6),
    (81.2, 54.9, 74.9, 46.8, 53.5, 44.7),
    (88.1, 65.5, 79.7, 57.8, 63.2, 55.5),
    (88.8, 65.5, 81.3, 58.3, 67.0, 56.7),
    (89.0, 70.0, 82.0, 60.8, 66.2, 57.5),
    (92.2, 69.8, 82.5, 63.6, 71.0, 62.4),
)
NAMES = ("logging", *ESTIMATORS)


def rock_and_paper(obs: np.ndarray) -> tuple[list[int], list[int]]:
    return [1, 0, 0], [0, 1, 0]


def learn(logs: tz.Logs, gamma: float, seed: int, **settings: Any) -> dict[str, tz.Profile]:
    profiles = {}
    for estimator in ESTIMATORS:
        with tempfile.TemporaryDirectory() as out:
            run = tz.train(logs, gamma, out, estimator=estimator, seed=seed, progress=False, **settings)
            profiles[estimator] = run.profile
    return profiles


def exploitability_errors(game: str, nash: tz.Profile, games: int, seed: int, effort: float) -> list[float]:
    logging, target = (tz.blend(game, nash, rock_and_paper, weights) for weights in ((0.7, 0.7), (0.9, 0.5)))
    logs = tz.collect(game, games, logging, seed=seed)
    found = tz.exploitability(logs, target, "all", gamma=1, plug_in=True, seed=seed, effort=effort)
    default = tz.exploitability(logs, target, gamma=1, seed=seed, effort=effort)["drl"]
    return [each.estimate - tz.score(game, target).exploitability for each in (*found.values(), default)]


def learned_exploitability(game: str, nash: tz.Profile, seed: int, **budget: Any) -> list[float]:
    logging = tz.blend(game, nash, rock_and_paper, (0.5, 0.5))
    policy_class = (
        {"policy_class": "table"}
        if game == "rbrps1"
        else {"policy_class": "state-mixture", "components": [nash, rock_and_paper]}
    )
    learned = learn(tz.collect(game, 250, logging, seed=seed), 1, seed, **policy_class, **budget)
    return [tz.score(game, profile).exploitability for profile in (logging, *learned.values())]


def win_rates(nash: tz.Profile, seed: int, games: int, **budget: Any) -> np.ndarray:
    logging = tz.blend("soccer", nash, "uniform", (0.3, 0.5))
    logs = tz.collect("soccer", 250, logging, seed=seed)
    learned = learn(logs, 0.9, seed, policy_class="mixture", components=[nash, "uniform"], **budget)
    return 100 * tz.tournament("soccer", {"logging": logging} | learned, games, seed).win_rate


def beside(trials: np.ndarray, published: Sequence[float]) -> list[str]:
    errors = trials.std(0, ddof=1) / np.sqrt(len(trials))
    return [
        f"{mean:.3g} ± {error:.2g} ({paper:g})"
        for mean, error, paper in zip(trials.mean(0), errors, published, strict=True)
    ]


def main(trials: int = 10, first_seed: int = 1000, jobs: int = 2, quick: bool = False) -> None:
    seeds = range(first_seed, first_seed + (2 if quick else trials))
    budget: dict[str, Any] = {"effort": 0.02, "rounds": 1} if quick else {"effort": 1.0}

    def over_seeds(trial: Callable[..., Any], *before: Any, **after: Any) -> np.ndarray:
        return np.array(Parallel(1 if quick else jobs)(delayed(trial)(*before, seed, **after) for seed in seeds))

    steps = {"rbrps1": 20_000, "rbrps2": 20_000, "soccer": 5_000 if quick else 6_000_000}
    nash = {game: learn_minimax_q(tz.make_game(game), count) for game, count in steps.items()}
    print(
        "Exploitability of minimax-Q's profiles:",
        {game: round(tz.score(game, p).exploitability, 4) for game, p in nash.items()},
    )
    for number, (game, published) in enumerate(PUBLISHED_RMSE.items(), 1):
        rows = {}
        for games, paper in list(published.items())[: 1 if quick else None]:
            errors = over_seeds(exploitability_errors, game, nash[game], games, effort=budget["effort"])
            *ours, default = np.sqrt((errors**2).mean(0))
            rows[games] = [
                *(f"{own:.2g} ({theirs:g})" for own, theirs in zip(ours, paper, strict=True)),
                f"{default:.2g}",
            ]
        table(f"Table {number}: RMSE of exploitability in {game} (published)", [*ESTIMATORS, "our default"], rows)
    rows = {
        g: beside(over_seeds(learned_exploitability, g, nash[g], **budget), p)
        for g, p in PUBLISHED_EXPLOITABILITY.items()
    }
    table("Table 3: exploitability of learned profiles ± standard error (published)", NAMES, rows)
    rates = over_seeds(win_rates, nash["soccer"], games=100 if quick else 10_000, **budget)
    rows = {name: beside(rates[:, index], PUBLISHED_WIN_RATES[index]) for index, name in enumerate(NAMES)}
    table("Table 4: player 1's (rows) win rate in soccer, percent ± standard error (published)", NAMES, rows)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
