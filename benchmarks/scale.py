"""Time and peak memory of whole commands on logs of many shapes. Run it on an otherwise idle machine."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import tyro
from common import cost, header, measured, row
from shapes import SHAPES

import torchtzmg as tz

COMMANDS = {
    "inspect": "inspect logs",
    "train": "train logs --gamma {gamma} --out {run}",
    "predict": "predict {run} logs --out {run}.parquet",
    "evaluate": "evaluate logs --gamma {gamma} --profile uniform",
    "exploit": "exploit logs --gamma {gamma} --profile uniform",
    "explain": "explain logs --gamma {gamma} --profile uniform --out {run}-values.parquet",
    "report": "report {run}",
}


@dataclass(frozen=True)
class Scale:
    parts: tuple[str, ...] = ("shapes", "growth", "processes")
    """The part "devices" needs a GPU."""
    shapes: tuple[str, ...] = tuple(SHAPES)
    commands: tuple[str, ...] = ("train",)
    """For the part "shapes"."""
    growing: tuple[str, ...] = ("soccer",)
    """The shapes for the part "growth", which runs every command on them and on ten times their rows."""
    released: Path | None = None
    """A checkout of another release, to time beside this one."""
    seed: int = 4000

    def run(self) -> None:
        if "shapes" in self.parts:
            header(
                "Logs", "Command", "Cost", "Exploitability", *["Released", "Its exploitability"] * bool(self.released)
            )
            for shape in self.shapes:
                self.beside_released(shape)
        if "devices" in self.parts:
            header("Logs", "Training on the CPU", "Exploitability", "On the GPU", "Exploitability")
            for shape in self.shapes:
                with self.written(shape, 1) as folder:
                    found = (
                        self.outcome(folder, shape, "train", own, None, "--device", own) for own in ("cpu", "cuda")
                    )
                    row(shape, *chain(*found))
        if "processes" in self.parts:
            header("Command, on five million rows", "One process", "Two", "Times as fast")
            with self.written("streamed", 0.5) as folder:
                for name in ("train", "evaluate"):
                    one, two = (measured(folder, *self.words(name, "streamed", f"run{n}"), processes=n) for n in (1, 2))
                    row(name, cost(*one), cost(*two), f"{one[0] / two[0]:.2f}")
        for shape in self.growing if "growth" in self.parts else ():
            header(f"Command, on {shape}", "Cost", "Ten times the rows", "Time ratio")
            with self.written(shape, 1) as few, self.written(shape, 10) as many:
                for name in COMMANDS:
                    small, large = (measured(own, *self.words(name, shape, "run")) for own in (few, many))
                    row(name, cost(*small), cost(*large), f"{large[0] / small[0]:.1f}")

    def beside_released(self, shape: str) -> None:
        with self.written(shape, 1) as folder:
            for name in self.commands:
                cells = self.outcome(folder, shape, name, "run", None)
                row(
                    shape,
                    name,
                    *cells,
                    *(self.outcome(folder, shape, name, "old", self.released) if self.released else ()),
                )

    def outcome(
        self, folder: Path, shape: str, name: str, run: str, checkout: Path | None, *more: str
    ) -> tuple[str, str]:
        try:
            spent = cost(*measured(folder, *self.words(name, shape, run), *more, checkout=checkout))
        except subprocess.CalledProcessError:
            return "fails", ""
        return spent, f"{SHAPES[shape].exploitability(tz.load_profile(folder / run)):.3f}" if name == "train" else ""

    @staticmethod
    def words(name: str, shape: str, run: str) -> list[str]:
        return COMMANDS[name].format(gamma=SHAPES[shape].gamma, run=run).split()

    @contextmanager
    def written(self, shape: str, share: float) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "logs").mkdir()
            SHAPES[shape].write(Path(folder, "logs"), self.seed, share)
            yield Path(folder)


if __name__ == "__main__":
    tyro.cli(Scale, description=__doc__).run()
