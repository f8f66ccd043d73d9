"""Whether logs can answer the question."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from torchtzmg.data.blocks import originals
from torchtzmg.data.checks import contradictions, players_correlated
from torchtzmg.data.logs import Logs
from torchtzmg.data.shards import Shards, open_logs
from torchtzmg.data.states import States, mix_bits

ShardTally = tuple[dict[str, np.ndarray], tuple[str, ...]]  # its numbers, and its doubts


def inspect_logs(logs: Any) -> dict[str, Any]:
    """Sizes, outcomes, action counts, coverage and warnings, ready for JSON."""
    opened = open_logs(logs)
    shards = opened if isinstance(opened, Shards) else Shards.of(opened)
    return summary_of(shards, map(tally_of, shards))


def summary_of(shards: Shards, tallies: Iterable[ShardTally]) -> dict[str, Any]:
    first, whole = shards[0], _Tally(tallies)
    schema, cut, coverage = first.schema, int((~whole["terminated"]).sum()), _coverage(whole)
    lengths, ended = whole["lengths"], whole["returns"][whole["terminated"]]
    players = range(0 if schema.controls else schema.players)
    counts = [whole[f"actions_{p}"].sum(0) for p in players]
    actions = {
        f"player_{p + 1}": dict(zip(map(str, schema.actions[p]), counts[p].tolist(), strict=True)) for p in players
    }
    uncovered = {f"player_{p + 1}": [schema.actions[p][a] for a in np.flatnonzero(counts[p] == 0)] for p in players}
    warnings = [*whole.doubts, *contradictions(first).values()]
    if copies := (originals(first) != np.arange(first.n_episodes)).sum():
        warnings.append(f"{copies:,} episodes are copies of others.")
    warnings += [
        f"{who} never played {labels}: these actions are uncovered." for who, labels in uncovered.items() if labels
    ]
    if cut:
        warnings.append(f"{cut:,} of {len(lengths):,} episodes were cut off, not ended by the rules.")
    if players_correlated(first):
        warnings.append("The two players' actions are correlated, given the state.")
    if coverage["rows_at_unrepeated_states"] > 0.4:
        warnings.append("States seldom recur, so every result rests on how well networks generalise.")
    elif coverage["share_tried"] < 0.5:
        warnings.append(f"Only {coverage['share_tried']:.0%} of the legal moves at logged states were ever tried.")
    if not whole["pays"].any():
        warnings.append("Every reward is 0, so there is nothing to learn.")
    if len(shards) > 1:
        warnings.append(
            f"Wrong probabilities, correlated players and copies were sought in the first of {len(shards):,} shards."
        )
    return {
        "read": shards.describe(),
        "episodes": len(lengths),
        "transitions": int(lengths.sum()),
        "players": schema.players,
        "mean_return": float(np.average(whole["returns"], weights=whole["weight"])),
        "lengths": {"min": int(lengths.min()), "median": float(np.median(lengths)), "max": int(lengths.max())},
        "outcomes": {"won": int((ended > 0).sum()), "drawn": int((ended == 0).sum()), "lost": int((ended < 0).sum())},
        "cut_off": cut,
        "observations": schema.names,
        "actions": actions,
        "uncovered_actions": uncovered,
        "logged_probabilities": [f"prob_{p + 1}" for p, probs in enumerate(first.probs) if probs is not None],
        "coverage": coverage,
        "warnings": warnings,
    }


class _Tally:
    """A few numbers for each episode and each distinct state of every shard."""

    def __init__(self, tallies: Iterable[ShardTally]) -> None:
        self._parts, doubts = zip(*tallies, strict=True)
        self.doubts = dict.fromkeys(doubt for own in doubts for doubt in own)

    def __getitem__(self, name: str) -> np.ndarray:
        return np.concatenate([part[name] for part in self._parts])


def tally_of(logs: Logs) -> ShardTally:
    return _numbers_of(logs), logs.doubts


def _numbers_of(logs: Logs) -> dict[str, np.ndarray]:
    states, sizes = States(logs.schema, logs.obs, logs.legal), logs.schema.n_actions
    keys = states.keys()
    distinct, first, rows = np.unique(keys, return_index=True, return_counts=True)
    return {
        "lengths": logs.lengths,
        "returns": logs.returns(),
        "terminated": logs.terminated,
        "weight": np.ones(logs.n_episodes) if logs.weight is None else logs.weight,
        "pays": np.array([logs.reward.any()]),
        "states": distinct,
        "lone": rows == 1,
        "legal": states.n_legal_pairs[first].astype(np.int32),
        "moves": pl.Series(mix_bits(keys, logs.actions[:, 0] * sizes[1] + logs.actions[:, 1])).unique().to_numpy(),
    } | {f"actions_{p}": np.bincount(logs.actions[:, p], minlength=sizes[p])[None] for p in (0, 1)}


def _coverage(whole: _Tally) -> dict[str, Any]:
    """Keys are sorted in place: `np.unique` would hold several copies of them."""
    moves, states = whole["moves"], whole["states"]
    moves.sort()
    order = states.argsort()
    states.sort()
    first = np.append(True, states[1:] != states[:-1])
    tried, possible = 1 + int((moves[1:] != moves[:-1]).sum()), int(whole["legal"][order][first].sum())
    lone = whole["lone"][order] & first & np.append(first[1:], True)
    return {
        "states": int(first.sum()),
        "moves_tried": tried,
        "moves_legal": possible,
        "share_tried": tried / possible,
        "rows_at_unrepeated_states": float(lone.sum() / whole["lengths"].sum()),
    }
