"""Made-up matches in the form of Wyscout's flat table. Run it with the name of a Parquet file to write."""

import sys

import numpy as np
import polars as pl

SKILL = {"Ashby": 0.88, "Brook": 0.75, "Carne": 0.75, "Dale": 0.62}  # the chance that a team's pass arrives
COLUMNS = ["match", "period", "sec", "team", "player", "event", "subevent", "x", "y", "end_x", "end_y", "tags"]


def events(matches: int = 24, per_half: int = 200, seed: int = 0) -> pl.DataFrame:
    rng, rows = np.random.default_rng(seed), []
    for match in range(matches):
        teams = rng.choice(list(SKILL), 2, replace=False).tolist()
        for half in (0, 1):
            side, spot, seconds = half, np.array([50, 50]), 0.0
            for _ in range(per_half):
                team, seconds = teams[side], seconds + 4
                who = [match, f"{half + 1}H", seconds, team, 10 * list(SKILL).index(team) + int(rng.integers(1, 4))]
                chance = np.exp(-np.hypot(100 - spot[0], 0.65 * (spot[1] - 50)) / 14)
                if rng.random() < 2 * chance - 0.1:
                    scores = rng.random() < chance
                    rows.append([*who, "Shot", "Shot", *spot.tolist(), 0, 0, [101] * int(scores)])
                    side, spot, seconds = 1 - side, np.array([50 if scores else 5, 50]), seconds + 40 * scores
                    continue
                end = (spot + rng.normal([8, 0], [12, 15])).round().clip(1, 99).astype(int)
                arrives = rng.random() < SKILL[team]
                rows.append([*who, "Pass", "Simple pass", *spot.tolist(), *end.tolist(), [1801 if arrives else 1802]])
                side, spot = (side, end) if arrives else (1 - side, 100 - end)
    return pl.DataFrame(rows, COLUMNS, orient="row", schema_overrides={"tags": pl.List(pl.Int64)})


if __name__ == "__main__":
    events().write_parquet(sys.argv[1])
