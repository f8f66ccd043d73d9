"""The replay buffer: ragged episodes in flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from torchtzmg.data.arrays import mask_lists
from torchtzmg.data.episodes import GROUP, SYMMETRIES, WEIGHT
from torchtzmg.data.schema import Label, Pair, Schema
from torchtzmg.data.sheet import plain_name, refuse_first
from torchtzmg.data.writing import write_frame
from torchtzmg.errors import InputError, suggest


@dataclass(frozen=True, eq=False, repr=False)
class Logs:
    """Logged play. Build it with `load_logs`, `collect` or a recorder."""

    schema: Schema
    # One entry per episode.
    ids: pl.Series
    lengths: np.ndarray
    terminated: np.ndarray  # False where the log was cut
    last_obs: np.ndarray  # what followed the last row; NaN where unknown
    # One entry per row.
    obs: np.ndarray
    actions: np.ndarray  # [rows, 2] positions in schema.actions
    reward: np.ndarray
    probs: tuple[np.ndarray | None, np.ndarray | None] = (None, None)
    legal: Pair | None = None
    last_legal: Pair | None = None  # per episode, like last_obs
    controls: np.ndarray | None = None  # continuous actions
    # One entry per episode again.
    group: pl.Series | None = None  # equal for episodes that belong together
    weight: np.ndarray | None = None  # how many episodes each stands for
    arrival: np.ndarray | None = None  # its place in the source, which may be the order of play where ids are not
    labels: pl.DataFrame | None = None  # per row: unread columns that may say who moved, for ratings and audits
    symmetries: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()  # on how they were read
    doubts: tuple[str, ...] = ()  # reasons to trust no result from them

    def __post_init__(self) -> None:
        if not len(self.lengths):
            raise InputError("The logs are empty.")
        refuse_first(~np.isfinite(self.reward), "reward", "is not a finite number.")
        for player, probs in enumerate(self.probs):
            if probs is not None:
                self._check_probabilities(probs, f"prob_{player + 1}")
        for player, legal in enumerate(self.legal or ()):
            illegal = ~legal[np.arange(len(self)), self.actions[:, player]]
            refuse_first(
                illegal,
                f"action_{player + 1}",
                f"is an illegal move: legal_{player + 1} (actions between spaces, or JSON) does not list it.",
            )

    def _check_probabilities(self, probs: np.ndarray, column: str) -> None:
        refuse_first(probs < 0, column, "{} is negative. If these are log-probabilities, exponentiate them.", probs)
        refuse_first(
            probs == 0, column, "is 0, yet the action was taken. Was it rounded, or logged for another action?"
        )
        if self.controls is None:
            refuse_first(probs > 1 + 1e-6, column, "{} is above 1. If these are percentages, divide by 100.", probs)

    def __len__(self) -> int:
        return len(self.reward)

    def __repr__(self) -> str:
        return f"Logs({self.n_episodes:,} episodes, {len(self):,} transitions)"

    def describe(self) -> str:
        """How they were read, in a line."""
        cut, probs = (~self.terminated).sum(), [f"prob_{p}" for p, own in enumerate(self.probs, 1) if own is not None]
        parts = [f"{self.n_episodes:,} episodes ({cut:,} cut off) of {len(self):,} rows", self.schema.describe()]
        parts += [f"probabilities {' and '.join(probs)}" if probs else "no probabilities"]
        parts += [] if self.group is None else [f"{self.group.n_unique():,} groups"]
        parts += [f"symmetries {' and '.join(self.symmetries)}"] * bool(self.symmetries)
        parts += [] if self.weight is None else [f"weighted as {self.weight.sum():,.0f} episodes"]
        return "; ".join([*parts, *self.remarks])

    @property
    def n_episodes(self) -> int:
        return len(self.lengths)

    @cached_property
    def first_rows(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def last_rows(self) -> np.ndarray:
        return np.cumsum(self.lengths) - 1

    @cached_property
    def episode(self) -> np.ndarray:
        return np.repeat(np.arange(self.n_episodes), self.lengths)

    @cached_property
    def step(self) -> np.ndarray:
        return np.arange(len(self)) - self.first_rows[self.episode]

    @cached_property
    def group_index(self) -> np.ndarray:
        """For each episode, from 0. Without groups, each is one of its own."""
        return np.arange(self.n_episodes) if self.group is None else self.group.rank("dense").to_numpy().astype(int) - 1

    @cached_property
    def relative_weight(self) -> np.ndarray:
        """For each episode, with a mean of 1."""
        return np.ones(self.n_episodes) if self.weight is None else self.weight / self.weight.mean()

    def label(self, name: str, required: bool = True) -> pl.Series:
        """An unread column, an observation or the group, as text for each row. A shard may lack a sparse one."""
        offered = self.schema.obs_columns(self.obs) | ({} if self.labels is None else self.labels.to_dict())
        blank = None if required else pl.repeat(None, len(self), eager=True)
        if (found := offered.get(plain_name(name), blank)) is None:
            raise InputError(f"The logs have no column of names called {name!r}.{suggest(name, offered)}")
        return found.cast(pl.String).alias(name)

    def per_episode(self, values: np.ndarray) -> np.ndarray:
        """Sum rows by episode."""
        return np.add.reduceat(values, self.first_rows)

    def returns(self, gamma: float = 1.0) -> np.ndarray:
        return self.per_episode(gamma**self.step * self.reward)

    def select(self, keep: np.ndarray, steps: int | None = None) -> Logs:
        """The episodes that a mask keeps. With `steps`, a game that gets that far ends there."""
        rows = keep[self.episode] if steps is None else keep[self.episode] & (self.step < steps)
        first, second = (None if probs is None else probs[rows] for probs in self.probs)
        return Logs(
            self.schema,
            self.ids.filter(keep),
            np.minimum(self.lengths, steps or len(self))[keep],
            (self.terminated if steps is None else self.terminated | (self.lengths >= steps))[keep],
            self.last_obs[keep],
            self.obs[rows],
            self.actions[rows],
            self.reward[rows],
            (first, second),
            self.legal and (self.legal[0][rows], self.legal[1][rows]),
            self.last_legal and (self.last_legal[0][keep], self.last_legal[1][keep]),
            None if self.controls is None else self.controls[rows],
            None if self.group is None else self.group.filter(keep),
            None if self.weight is None else self.weight[keep],
            None if self.arrival is None else self.arrival[keep],
            None if self.labels is None else self.labels.filter(rows),
            self.symmetries,
            self.remarks,
            self.doubts,
        )

    def row_by_row(self) -> Logs:
        """Each row as a game of its own, for when only the choices matter."""
        ones, weight = np.ones(len(self), dtype=int), None if self.weight is None else self.weight[self.episode]
        ids = pl.int_range(len(self), eager=True).cast(pl.String)
        rows = replace(self, ids=ids, lengths=ones, terminated=ones > 0, last_obs=self.obs, last_legal=self.legal)
        return replace(rows, group=None, weight=weight, arrival=None)

    def split(self, fraction: float, seed: int = 0) -> tuple[Logs, Logs]:
        """The rest, and a random `fraction` of the episodes, or of their groups."""
        total, what = self.group_index.max() + 1, "episodes" if self.group is None else "groups"
        count = round(fraction * total) if 0 < fraction < 1 else 0
        if not 0 < count < total:
            raise InputError(f"Holding out {fraction} of {total} {what} leaves one side empty.")
        held_out = np.random.default_rng(seed).permutation(total)[self.group_index] < count
        return self.select(~held_out), self.select(held_out)

    def with_actions(self, more: tuple[tuple[Label, ...], ...]) -> Logs:
        """With further actions declared after the known ones. Under masks they are never legal."""
        extra = (*more, ())
        first, second = (tuple(dict.fromkeys(own + extra[p])) for p, own in enumerate(self.schema.actions))
        if (first, second) == self.schema.actions:
            return self
        for known, labels in zip(self.schema.actions, (first, second), strict=True):
            spelt = {plain_name(str(label)): label for label in known}
            for label in labels[len(known) :]:
                if len(name := plain_name(str(label))) > 1 and name in spelt:
                    raise InputError(
                        f"The profile's action {label!r} is spelt {spelt[name]!r} in the logs. Use one spelling."
                    )

        def widened(masks: Pair | None) -> Pair | None:
            return masks and (
                np.pad(masks[0], ((0, 0), (0, len(first) - masks[0].shape[1]))),
                np.pad(masks[1], ((0, 0), (0, len(second) - masks[1].shape[1]))),
            )

        schema = replace(self.schema, actions=(first, second))
        return replace(self, schema=schema, legal=widened(self.legal), last_legal=widened(self.last_legal))

    def following(self, rows: np.ndarray, last: np.ndarray) -> np.ndarray:
        """Each row's successor, taken from `last` at the end of an episode."""
        shifted = np.roll(rows, -1, axis=0)
        shifted[self.last_rows] = last
        return shifted

    def to_frame(self) -> pl.DataFrame:
        schema, players = self.schema, range(self.schema.players)
        is_last = self.step == self.lengths[self.episode] - 1
        columns: dict[str, pl.Series | np.ndarray] = {"episode": self.ids.gather(self.episode), "step": self.step}
        columns |= schema.obs_columns(self.obs)
        if self.controls is not None:
            columns |= dict(zip(schema.controls, self.controls.T, strict=True))
        else:
            for p in players:
                columns[f"action_{p + 1}"] = pl.Series(schema.actions[p], strict=False).gather(self.actions[:, p])
        columns["reward"] = self.reward
        columns["terminated"] = (is_last & self.terminated[self.episode]).astype(np.int8)
        columns["truncated"] = (is_last & ~self.terminated[self.episode]).astype(np.int8)
        columns |= {f"prob_{p + 1}": probs for p in players if (probs := self.probs[p]) is not None}
        columns |= schema.obs_columns(self.following(self.obs, self.last_obs), "next_")
        if self.legal and self.last_legal:
            for p in players:
                columns[f"legal_{p + 1}"] = mask_lists(self.legal[p], schema.actions[p])
                following = self.following(self.legal[p], self.last_legal[p])
                columns[f"next_legal_{p + 1}"] = mask_lists(following, schema.actions[p])
        columns |= {} if self.group is None else {GROUP: self.group.gather(self.episode)}
        columns |= {} if self.weight is None else {WEIGHT: self.weight[self.episode]}
        if self.symmetries:
            columns[SYMMETRIES] = pl.Series(["; ".join(self.symmetries), None]).gather(1 * (self.step > 0))
        return pl.DataFrame(columns)

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Write CSV, TSV, Parquet, JSON Lines or NPZ, by the name's ending."""
        write_frame(self.to_frame(), path, overwrite)


def join_logs(parts: Sequence[Logs]) -> Logs:
    """Logs of one schema, one after another."""

    def joined(values: Sequence[Any]) -> Any:
        if isinstance(values[0], tuple):
            return tuple(map(joined, zip(*values, strict=True)))
        if len({value is None for value in values}) > 1:
            raise InputError("Some parts of the logs have probabilities or masks, and others do not.")
        if isinstance(values[0], pl.Series):
            return pl.concat(values)
        return None if values[0] is None else np.concatenate(values)

    if len(parts) == 1:
        return parts[0]
    names = {field.name for field in fields(Logs)} - {"schema", "labels", "symmetries", "remarks", "doubts"}
    doubts = tuple(dict.fromkeys(doubt for part in parts for doubt in part.doubts))
    some = next((part.labels for part in parts if part.labels is not None), None)
    labels = None
    if some is not None:
        frames = (some.clear(len(part)) if part.labels is None else part.labels for part in parts)
        labels = pl.concat(frames, how="diagonal_relaxed")
    return replace(
        parts[0],
        doubts=doubts,
        labels=labels,
        **{name: joined([getattr(part, name) for part in parts]) for name in names},
    )
