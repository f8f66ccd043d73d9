"""Estimates with their intervals and diagnostics."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
import polars as pl

from torchtzmg.errors import InputError, suggest
from torchtzmg.estimators.intervals import half_width, standard_error
from torchtzmg.losses.confounding import erasing_odds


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
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0), repr=False)  # per episode, group or block
    least_margin: float = field(default=0.0, repr=False)  # for events too rare to have shown up
    episodes: float = field(default=0.0, repr=False)  # how many the logs stand for
    exposure: np.ndarray = field(default_factory=lambda: np.zeros(0), repr=False)  # per row, to unlogged causes
    # For a gain, from logs without probabilities: how far such a cause must shift the odds of a move to erase it,
    erased_at: float | None = None
    interval_erased_at: float | None = None  # and to bring 0 into its interval

    def to_json(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self) if item.repr}

    @property
    def guessed_variance(self) -> float:
        """The part of the squared standard error that the scores do not show."""
        return max(0.0, (self.standard_error or 0) ** 2 - standard_error(self.scores) ** 2)

    def details(self) -> list[str]:
        """Lines to print under this estimate's row."""
        if self.erased_at is None:
            return []
        return [
            f"an unlogged cause that shifts the odds of a move by a factor of {self.erased_at:.3g} could erase this "
            f"({self.interval_erased_at or 1:.3g} for the interval)"
        ]

    def with_sensitivity(self, exposure: float) -> Self:
        nearest = max(self.low, -self.high, 0.0)
        if not exposure:
            return self
        return replace(
            self,
            erased_at=erasing_odds(abs(self.estimate), exposure),
            interval_erased_at=erasing_odds(nearest, exposure),
        )

    def exposure_beside(self, other: Estimate) -> float:
        """What both profiles do alike is confounded alike."""
        return float(np.abs(self.exposure - other.exposure).sum()) if len(self.exposure) == len(other.exposure) else 0.0

    def __sub__(self, other: Estimate) -> Estimate:
        """The difference on the same episodes, with a paired interval."""
        if not len(self.scores) or len(self.scores) != len(other.scores):
            raise InputError("A paired difference needs per-episode scores from the same episodes. Use compare.")
        scores, difference = self.scores - other.scores, self.estimate - other.estimate
        # Pairing cancels as much of a rare event as it does of the noise that was seen.
        alone, floor = (
            max(standard_error(self.scores), standard_error(other.scores)),
            max(self.least_margin, other.least_margin),
        )
        floor *= min(1.0, standard_error(scores) / alone) if alone > 1e-6 * floor else 1.0
        centre, margin = (
            float(scores.mean()),
            max(floor, half_width(scores, self.guessed_variance + other.guessed_variance)),
        )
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
            floor,
        ).with_sensitivity(self.exposure_beside(other))


@dataclass(frozen=True, eq=False, repr=False)
class Results[Item: Estimate](Mapping[str, Item]):
    """One estimate per estimator. It prints as a table, and two on the same episodes subtract."""

    estimates: dict[str, Item]
    notes: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()  # what the results rest on; unlike notes, no faults
    # From an audit of the logged players: where they lose most, and for each column asked for, who loses how much.
    situations: tuple[dict[str, Any], ...] = ()
    by: dict[str, pl.DataFrame] = field(default_factory=dict)

    def __getitem__(self, estimator: str) -> Item:
        if estimator not in self.estimates:
            raise KeyError(f"{estimator!r} is not among {list(self.estimates)}.{suggest(estimator, self.estimates)}")
        return self.estimates[estimator]

    def __iter__(self) -> Iterator[str]:
        return iter(self.estimates)

    def __len__(self) -> int:
        return len(self.estimates)

    def __sub__(self, other: Results[Item]) -> Results[Estimate]:
        return Results(
            {name: own - other[name] for name, own in self.items()},
            self.notes,
            tuple(dict.fromkeys(self.remarks + other.remarks)),
        )

    def portable(self) -> Results[Item]:
        """Without the functions that its estimates hold, so that it can be sent to another process."""
        plain = {}
        for name, own in self.items():
            functions: dict[str, Any] = {key: None for key, value in vars(own).items() if callable(value)}
            plain[name] = replace(own, **functions)
        return replace(self, estimates=plain)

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
        return "\n".join([self.table(), *self.remarks, *self.warnings()])


def pooled(parts: Sequence[Estimate], shared: float = 0.0) -> Estimate:
    """One estimate from those of separate shards. They have an error in common: `shared` times the first one's."""
    if len(parts) == 1:
        return parts[0]
    sizes, counts = np.array([(part.episodes, len(part.scores)) for part in parts]).T
    centre = np.average([part.scores.mean() for part in parts], weights=sizes)
    influence = sizes / counts / (sizes.sum() / counts.sum())  # of a unit in each shard: 1 for plain episodes
    scores = centre + np.concatenate([own * (part.scores - centre) for own, part in zip(influence, parts, strict=True)])

    def mean(values: Iterable[float]) -> float:
        return float(np.average(list(values), weights=sizes))

    estimate = mean(part.estimate for part in parts)
    # Each shard's own stretch toward its estimate is noise, so only the pooled estimate is reached for.
    unsampled = mean(part.guessed_variance for part in parts) / len(parts)
    unsampled += (shared * (parts[0].standard_error or 0)) ** 2 * (1 - 1 / len(parts))
    floor = mean(part.least_margin for part in parts) / len(parts)
    margin = max(floor, half_width(scores, unsampled))
    flawed = [part for part in parts if not part.reliable]
    return Estimate(
        estimate,
        min(estimate, float(scores.mean()) - margin),
        max(estimate, float(scores.mean()) + margin),
        float(np.sqrt(standard_error(scores) ** 2 + unsampled)),
        sum(part.effective_sample_size for part in parts),
        mean(part.clipped_share for part in parts),
        not flawed,
        tuple(
            f"In {len(flawed)} of {len(parts)} shards. {warning}" for part in flawed[:1] for warning in part.warnings
        ),
        scores,
        floor,
        exposure=np.concatenate(
            [part.exposure * float(size / sizes.sum()) for part, size in zip(parts, sizes, strict=True)]
        ),
    )
