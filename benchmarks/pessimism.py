"""The bi-level method on soccer: its policies, its value interval and its bound on exploitability."""

from dataclasses import dataclass

import numpy as np
import tyro
from common import Trials, header, row, spread, train

import torchtzmg as tz


@dataclass(frozen=True, kw_only=True)
class Pessimism(Trials):
    trials: int = 20
    """At 1,000 games of the logging profile. Other rows use five, and two at 16,000 games."""
    largest: int = 16_000
    """Leave out logs of more games than this."""

    def learn(self, players: str, games: int, seed: int) -> tuple[float, float, float]:
        logs = tz.collect("soccer", games, self.soccer(players), seed=seed)
        run = train(logs, 0.9, method="bilevel", seed=seed)
        clone = (
            tz.score("soccer", train(logs, 0.9, method="clone", seed=seed)).exploitability
            if players == "narrow"
            else np.nan
        )
        return tz.score("soccer", run).exploitability, run.final["bound/exploitability"], clone

    def interval(self, games: int, seed: int) -> tuple[bool, float]:
        """One-player soccer: the logs forget player 2, whose policy is the same in the logging and target profiles."""
        frame = tz.collect("soccer", games, self.soccer("logging"), seed=seed).to_frame().drop("action_2", "prob_2")
        target = self.soccer("target")
        found = tz.evaluate(frame, lambda obs: target.probs(obs)[0], "bilevel", gamma=0.9, seed=seed)["bilevel"]
        return found.low <= tz.score("soccer", target).value <= found.high, found.high - found.low

    def run(self) -> None:
        sizes = [size for size in ((1000, self.trials), (4000, 5), (16_000, 2)) if size[0] <= self.largest]
        header("Logs", "Runs", "Exploitability", "Worst excess over cloning", "Bound", "Bound held")
        for players, games, count in (("narrow", 1000, 5), *(("logging", *size) for size in sizes)):
            found = self.each(lambda seed, case=(players, games): self.learn(*case, seed), self.seeds(count))
            exact, bound, clone = np.array(found).T
            excess = f"{(exact - clone).max():+.3f}" if players == "narrow" else ""
            row(
                f"{games:,} {players}", count, spread(exact), excess, spread(bound), f"{(bound >= exact).sum()}/{count}"
            )
        header("Games", "Interval held", "Width")
        for games, count in sizes:
            held, width = zip(
                *self.each(lambda seed, games=games: self.interval(games, seed), self.seeds(max(5, count))), strict=True
            )
            row(f"{games:,}", f"{sum(held)}/{len(held)}", spread(width))


if __name__ == "__main__":
    tyro.cli(Pessimism, description=__doc__).run()
