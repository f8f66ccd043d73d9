"""Whether logs can answer the question."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from torchtzmg.data.blocks import originals
from torchtzmg.data.checks import contradictions, players_correlated
from torchtzmg.data.logs import Logs
from torchtzmg.data.shards import Shards, open_logs
from torchtzmg.data.states import States, distinct_keys, mix_bits

_KEY_EDGES = np.arange(-15, 16) * 2**59  # they divide the 64-bit keys evenly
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

    def by_key(self, keys: str, *more: str) -> Iterator[list[np.ndarray]]:
        """Every shard's sorted `keys`, and the entries that go with them, for one range of keys after another."""
        split = [
            [np.split(part[name], np.searchsorted(part[keys], _KEY_EDGES)) for part in self._parts]
            for name in (keys, *more)
        ]
        for index in range(len(_KEY_EDGES) + 1):
            yield [np.concatenate([shard[index] for shard in own]) for own in split]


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
        "moves": distinct_keys(mix_bits(keys, logs.actions[:, 0] * sizes[1] + logs.actions[:, 1])),
    } | {f"actions_{p}": np.bincount(logs.actions[:, p], minlength=sizes[p])[None] for p in (0, 1)}


def _coverage(whole: _Tally) -> dict[str, Any]:
    """A range of keys at a time: all of them together would take several times the tallies' room."""
    tried = sum(len(distinct_keys(moves)) for (moves,) in whole.by_key("moves"))
    distinct = possible = lone_rows = 0
    for states, legal, lone in whole.by_key("states", "legal", "lone"):
        _, first, shards = np.unique(states, return_index=True, return_counts=True)
        distinct, possible = distinct + len(first), possible + int(legal[first].sum())
        lone_rows += int(lone[first[shards == 1]].sum())
    return {
        "states": distinct,
        "moves_tried": tried,
        "moves_legal": possible,
        "share_tried": tried / possible,
        "rows_at_unrepeated_states": float(lone_rows / whole["lengths"].sum()),
    }
