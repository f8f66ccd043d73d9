"""How often a value's interval misses the truth without a mark, on clean logs and on troubled ones."""

from dataclasses import dataclass

import numpy as np
import tyro
from common import Trials, header, row
from troubles import CLEAN, TROUBLES

from torchtzmg.config import ESTIMATORS

KINDS = CLEAN | TROUBLES


@dataclass(frozen=True, kw_only=True)
class Coverage(Trials):
    trials: int = 100
    kinds: tuple[str, ...] = tuple(KINDS)

    def trial(self, kind: str, seed: int) -> list[tuple[bool, bool]]:
        trial = KINDS[kind](np.random.default_rng(seed))
        found = trial.results(*ESTIMATORS, seed=seed).values()
        return [(own.reliable and not own.low <= trial.truth <= own.high, not own.reliable) for own in found]

    def run(self) -> None:
        header("Logs", *(f"{name}: missed / marked" for name in ESTIMATORS))
        for kind in self.kinds:
            counts = np.sum(self.each(lambda seed, kind=kind: self.trial(kind, seed), self.seeds(self.trials)), axis=0)
            row(kind, *(f"{missed} / {marked}" for missed, marked in counts))


if __name__ == "__main__":
    tyro.cli(Coverage, description=__doc__).run()
