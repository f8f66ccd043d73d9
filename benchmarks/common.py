"""What the benchmarks share: soccer's logging profiles, trials in parallel, and tables."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed

import torchtzmg as tz

SOCCER_BLENDS = {"logging": (0.3, 0.5), "narrow": (0.9, 0.9), "target": (0.9, 0.5)}
# A small parent, since a child's peak memory starts from its parent's.
_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
CACHE = Path(__file__).parent / "cache"


@dataclass(frozen=True, kw_only=True)
class Trials:
    first_seed: int = 4000
    """Defaults were tuned on seeds below this."""
    jobs: int = 2
    """Trials run through joblib, one thread each, so its Ray and Dask back ends apply too."""

    def seeds(self, count: int) -> range:
        return range(self.first_seed, self.first_seed + count)

    def each(self, trial: Callable[..., Any], cases: Iterable[Any]) -> list[Any]:
        return list(self.stream(trial, cases))

    def stream(self, trial: Callable[..., Any], cases: Iterable[Any]) -> Iterator[Any]:
        return Parallel(self.jobs, return_as="generator")(delayed(trial)(case) for case in cases)

    def soccer(self, name: str) -> tz.Profile:
        return tz.blend("soccer", "equilibrium", "uniform", SOCCER_BLENDS[name])


def train(logs: tz.Logs, gamma: float, **settings: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        return tz.train(logs, gamma, folder, progress=False, **settings)


def measured(folder: Any, *arguments: object, checkout: Path | None = None, processes: int = 0) -> tuple[float, float]:
    """A command's seconds and peak GB. It may be another checkout's, or run in some `processes` of one thread each."""
    launcher = f"-m torch.distributed.run --nproc-per-node {processes} --master-addr 127.0.0.1".split() * (
        processes > 1
    )
    began, command = time.perf_counter(), [sys.executable, *launcher, "-m", "torchtzmg", *map(str, arguments)]
    environment = os.environ | ({"PYTHONPATH": str(checkout.resolve())} if checkout else {})
    environment |= {"OMP_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1"} if processes else {}
    peak = subprocess.run(
        [sys.executable, "-c", _PEAK, *command], cwd=folder, env=environment, check=True, capture_output=True
    )
    return time.perf_counter() - began, int(peak.stdout) / 1e6


def cost(seconds: float, gigabytes: float) -> str:
    return f"{seconds:.{int(seconds < 20)}f} s, {gigabytes:.2f} GB"


def spread(values: Sequence[float]) -> str:
    """The mean and the standard deviation over trials."""
    return f"{np.mean(values):.3f} ± {np.std(values, ddof=len(values) > 1):.3f}"


def rmse(estimates: Sequence[float], truth: float) -> float:
    return float(np.sqrt(np.mean((np.array(estimates) - truth) ** 2)))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))
