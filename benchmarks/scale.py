"""Time and peak memory of whole commands, at one size of logs and at ten times that."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import tyro
from common import header, row

COMMANDS = {
    "collect": "collect soccer --episodes {n} --profile players.csv --out logs{n}.csv",
    "inspect": "inspect logs{n}.csv",
    "train": "train logs{n}.csv --gamma 0.9 --out run{n}",
    "predict": "predict run{n} logs{n}.csv --out table{n}.csv",
    "evaluate": "evaluate logs{n}.csv --gamma 0.9 --profile players.csv",
    "exploit": "exploit logs{n}.csv --gamma 0.9 --profile players.csv",
    "report": "report run{n}",
}
PLAYERS = """
import torchtzmg as tz
players = tz.blend("soccer", "equilibrium", "uniform", (0.3, 0.5))
players.table(tz.make_game("soccer").tabulated.states).write_csv("players.csv")
"""


def measured(line: str, folder: str) -> tuple[float, float]:
    """Seconds, and peak memory in GB."""
    began, quiet = time.perf_counter(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([sys.executable, "-m", "torchtzmg", *line.split()], cwd=folder, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"torchtzmg {line} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 2**20


def write_continuous_logs(folder: Path, rows: int) -> None:
    """Sixteen drifting columns, five actions each, and episodes of 50 steps."""
    folder.mkdir()
    for part in range(rows // 100_000):
        rng, index = np.random.default_rng(part), np.arange(100_000)
        obs, actions = rng.normal(size=(2000, 50, 16)).cumsum(1).reshape(-1, 16) / 5, rng.integers(5, size=(2, 100_000))
        columns = {"episode": part * 2000 + index // 50, "action_1": actions[0], "action_2": actions[1]}
        columns |= {
            "reward": np.tanh(obs[index, actions[0]] - obs[index, 5 + actions[1]]),
            "truncated": index % 50 == 49,
        }
        pl.DataFrame(columns | {f"obs_x{i}": obs[:, i] for i in range(16)}).write_parquet(folder / f"{part}.parquet")


def main(games: int = 1000, streamed_rows: tuple[int, ...] = (1_000_000, 10_000_000)) -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-c", PLAYERS], cwd=folder, check=True)
        print(f"--help: {min(measured('--help', folder)[0] for _ in range(3)):.2f} s")
        header("Command", f"{games:,} soccer games", f"{10 * games:,}", "Time ratio")
        for name, line in COMMANDS.items() if games else ():
            small, large = (measured(line.format(n=n), folder) for n in (games, 10 * games))
            row(name, *(f"{s:.1f} s, {gb:.2f} GB" for s, gb in (small, large)), f"{large[0] / small[0]:.1f}")
        header("Rows of 16 continuous columns", "train", "evaluate")
        for rows in streamed_rows:
            write_continuous_logs(Path(folder, f"parts{rows}"), rows)
            lines = (f"train parts{rows} --gamma 0.9", f"evaluate parts{rows} --gamma 0.9 --profile uniform")
            row(f"{rows:,}", *("{:.0f} s, {:.2f} GB".format(*measured(line, folder)) for line in lines))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
