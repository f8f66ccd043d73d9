"""Estimates with their intervals and diagnostics."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Generic, TypeVar

import numpy as np

from torchtzmg.errors import InputError, suggest
from torchtzmg.estimators.intervals import half_width, standard_error


@dataclass(frozen=True, eq=False)
class Estimate:
    estimate: float
    low: float
    high: float
    standard_error: float | None
    effective_sample_size: float
    clipped_share: float = 0.0
    reliable: bool = True
    warnings: tuple[str, ...] = ()
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0), repr=False)  # per episode

    def to_json(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self) if item.repr}

    def details(self) -> list[str]:
        """Lines to print under this estimate's row."""
        return []

    def __sub__(self, other: "Estimate") -> "Estimate":
        """The difference on the same episodes. Whatever widened either interval beyond sampling error is kept."""
        if not len(self.scores) or len(self.scores) != len(other.scores):
            raise InputError("A paired difference needs two results on the same episodes. Use compare.")
        scores, difference = self.scores - other.scores, self.estimate - other.estimate
        extra = (((e.high - e.low) / 2) ** 2 - half_width(e.scores) ** 2 for e in (self, other))
        margin = float(np.sqrt(half_width(scores) ** 2 + sum(max(0.0, part) for part in extra)))
        centre = (self.high + self.low - other.high - other.low) / 2
        return Estimate(
            difference,
            min(centre - margin, difference),
            max(centre + margin, difference),
            standard_error(scores),
            min(self.effective_sample_size, other.effective_sample_size),
            max(self.clipped_share, other.clipped_share),
            self.reliable and other.reliable,
            tuple(dict.fromkeys(self.warnings + other.warnings)),
            scores,
        )


Item = TypeVar("Item", bound=Estimate)


@dataclass(frozen=True, eq=False, repr=False)
class Results(Mapping[str, Item], Generic[Item]):
    """One estimate per estimator. It prints as a table, and two on the same episodes subtract."""

    estimates: dict[str, Item]
    notes: tuple[str, ...] = ()

    def __getitem__(self, estimator: str) -> Item:
        if estimator not in self.estimates:
            raise KeyError(f"{estimator!r} is not among {list(self.estimates)}.{suggest(estimator, self.estimates)}")
        return self.estimates[estimator]

    def __iter__(self) -> Iterator[str]:
        return iter(self.estimates)

    def __len__(self) -> int:
        return len(self.estimates)

    def __sub__(self, other: "Results[Item]") -> "Results[Estimate]":
        return Results({name: own - other[name] for name, own in self.items()}, self.notes)

    def to_json(self) -> dict[str, Any]:
        return {name: estimate.to_json() for name, estimate in self.items()}

    def warnings(self) -> list[str]:
        named: dict[str, list[str]] = {}
        for name, estimate in self.items():
            for warning in estimate.warnings:
                named.setdefault(warning, []).append(name)
        return [*self.notes, *(f"{', '.join(names)}: {warning}" for warning, names in named.items())]

    def table(self) -> str:
        lines = [f"{'estimator':<10}{'estimate':>11}{'95% interval':>26}{'effective n':>13}{'clipped':>9}"]
        for name, e in self.items():
            interval = f"[{e.low:.4g}, {e.high:.4g}]"
            row = f"{name:<10}{e.estimate:>11.4g}{interval:>26}{e.effective_sample_size:>13.1f}{e.clipped_share:>9.1%}"
            lines += [row + ("" if e.reliable else "  unreliable"), *(f"  {line}" for line in e.details())]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return "\n".join([self.table(), *self.warnings()])
