"""Train equilibrium policies from logged soccer games, and check them on episodes that were held out."""

from pathlib import Path

import tyro

import torchtzmg as tz


def main(logs: Path | None = None, out: Path | None = None, quick: bool = False) -> None:
    """Args:
    logs: soccer logs. Default: 1,000 fresh games between middling players.
    out: the run folder.
    quick: a tiny run, to check that the script works.
    """
    players = tz.blend("soccer", "equilibrium", "uniform", (0.3, 0.5))
    games = tz.load_logs(logs) if logs else tz.collect("soccer", 100 if quick else 1000, players)
    run = tz.train(games, gamma=0.9, out=out, holdout=0.2, game="soccer", effort=0.1 if quick else 1.0)
    print(run)
    print(f"Exact exploitability: {run.final['exact/exploitability']:.3f}")
    print(f"Value, from the held-out games:\n{run.held_out['value']}")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
