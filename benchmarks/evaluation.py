"""Errors and coverage of `evaluate` and `exploit`, for soccer's target profile on logs of the logging profile."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tyro
from common import Trials, header, rmse, row

import torchtzmg as tz
from torchtzmg.config import ESTIMATORS
from torchtzmg.envs.scoring import value_error_bound


@dataclass(frozen=True, kw_only=True)
class Evaluation(Trials):
    value_trials: int = 20
    exploit_trials: tuple[int, int] = (10, 5)
    """At 1,000 and at 4,000 games."""

    def trials(self, estimate: Any, games: int, count: int) -> list[Any]:
        def trial(seed: int) -> dict[str, Any]:
            logs = tz.collect("soccer", games, self.soccer("logging"), seed=seed)
            return estimate(logs, self.soccer("target"), gamma=0.9, seed=seed).to_json()

        return self.each(trial, self.seeds(count))

    def run(self) -> None:
        truth = tz.score("soccer", self.soccer("target"))
        bound = value_error_bound(tz.make_game("soccer"), self.soccer("target"), self.soccer("logging"))
        print(
            f"Value {truth.value:.6f}, exploitability {truth.exploitability:.6f}, efficiency bound {bound:.4f}/sqrt(n)"
        )
        header(
            "Games",
            "Estimator",
            "RMSE",
            "RMSE / bound",
            "Covered",
            "Marked unreliable",
            "Missed, unmarked",
            "Mean width",
        )
        for games in (250, 1000, 4000) if self.value_trials else ():
            found = self.trials(tz.evaluate, games, self.value_trials)
            for name in ESTIMATORS:
                error, *rest = summary([each[name] for each in found], truth.value)
                row(games, name, f"{error:.4f}", f"{error * games**0.5 / bound:.2f}", *rest)
        header("Games", "RMSE", "Covered", "Marked unreliable", "Missed, unmarked", "Mean width", "Widest")
        for games, count in zip((1000, 4000), self.exploit_trials, strict=True):
            if count:
                found = self.trials(tz.exploitability, games, count)
                error, *rest = summary([each["drl"] for each in found], truth.exploitability)
                widest = max(each["drl"]["high"] - each["drl"]["low"] for each in found)
                row(games, f"{error:.4f}", *rest, f"{widest:.3f}")


def summary(found: list[dict[str, Any]], truth: float) -> tuple[float, str, int, int, str]:
    estimate, low, high, reliable = (
        np.array([each[key] for each in found]) for key in ("estimate", "low", "high", "reliable")
    )
    covered = (low <= truth) & (truth <= high)
    marks = int((~reliable).sum()), int((reliable & ~covered).sum())
    return rmse(estimate, truth), f"{covered.sum()}/{len(found)}", *marks, f"{np.mean(high - low):.3f}"


if __name__ == "__main__":
    tyro.cli(Evaluation, description=__doc__).run()
