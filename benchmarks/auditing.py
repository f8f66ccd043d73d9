"""Audits of the logged players, and plans against a known opponent."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import tyro
from common import Trials, header, row, spread, train

import torchtzmg as tz
from torchtzmg.policies.profiles import BlendedProfile

SCORING = np.array([[0.5830, 0.9497], [0.9291, 0.6992]])  # Palacios-Huerta (2003), from 1,417 penalties
OBSERVED, EQUILIBRIUM, EXPLOITABILITY = (0.3998, 0.4231), (0.3854, 0.4199), 0.00574


def blind(logs: tz.Logs) -> pl.DataFrame:
    return logs.to_frame().drop("prob_1", "prob_2")


def accused(seed: int) -> bool:
    logs = blind(tz.collect("matrix([[0,-1,1],[1,0,-1],[-1,1,0]])", 2000, seed=seed))
    return tz.exploitability(logs, "logged", seed=seed)["drl"].low > 0


def penalties(seed: int) -> list[bool]:
    rng = np.random.default_rng(seed)
    kick, dive = (1 * (rng.random(1417) > left) for left in OBSERVED)
    logs = {"episode": np.arange(1417), "action_1": kick, "action_2": dive, "terminated": np.ones(1417)}
    logs["reward"] = 1 * (rng.random(1417) < SCORING[kick, dive])
    audit, (state,) = tz.exploitability(logs, "logged", seed=seed)["drl"], train(logs, 1, seed=seed).learned["states"]
    spans = [*(player["actions"][0]["learned_interval"] for player in state["players"]), (audit.low, audit.high)]
    return [low <= truth <= high for (low, high), truth in zip(spans, (*EQUILIBRIUM, EXPLOITABILITY), strict=True)]


@dataclass(frozen=True, kw_only=True)
class Auditing(Trials):
    parts: tuple[str, ...] = ("audits", "plans")
    trials: int = 5

    def run(self) -> None:
        for part in self.parts:
            getattr(self, part)()

    def audits(self) -> None:
        audits, truth = self.each(self.audit, self.seeds(self.trials)), tz.score("soccer", self.soccer("logging"))
        header("Soccer's audit", "Exact", "Largest miss", "Covered", "Uniform players accused", "Penalties covered")
        estimates = np.array([own[0] for own in audits])
        covered = sum(low <= truth.exploitability <= high for _, low, high in audits)
        counts = sum(self.each(accused, self.seeds(100))), np.sum(self.each(penalties, self.seeds(20)), axis=0)
        miss, exact = f"{np.abs(estimates - truth.exploitability).max():.3f}", f"{truth.exploitability:.3f}"
        row(
            spread(estimates),
            exact,
            miss,
            f"{covered}/{self.trials}",
            f"{counts[0]}/100",
            f"{counts[1].tolist()} of 20",
        )

    def plans(self) -> None:
        header("Trust", "Short of the best response: player 1", "player 2", "Conceded at worst: player 1", "player 2")
        for trust in (1.0, 0.15):
            found = self.each(lambda seed, trust=trust: self.plan(trust, seed), self.seeds(self.trials))
            row(trust, *map(spread, np.transpose(found)))

    def audit(self, seed: int) -> tuple[float, ...]:
        logs = blind(tz.collect("soccer", 2000, self.soccer("logging"), seed=seed))
        found = tz.exploitability(logs, "logged", gamma=0.9, seed=seed, progress=False)["drl"]
        return found.estimate, found.low, found.high

    def plan(self, trust: float, seed: int) -> list[float]:
        rival = self.soccer("logging")
        plan = train(tz.collect("soccer", 4000, rival, seed=seed), 0.9, against=rival, trust=trust, seed=seed).profile
        pairings = (BlendedProfile(rival.schema, [(1, a)], [(1, b)]) for a, b in ((plan, rival), (rival, plan)))
        (first, second), fair = (
            (tz.score("soccer", own).value for own in pairings),
            tz.score("soccer", "equilibrium").value,
        )
        best, own = tz.score("soccer", rival), tz.score("soccer", plan)
        short = [best.best_response_1 - first, best.best_response_2 + second]
        return [*short, own.best_response_2 + fair, own.best_response_1 - fair]


if __name__ == "__main__":
    tyro.cli(Auditing, description=__doc__).run()
