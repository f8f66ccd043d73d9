"""The value of states and actions, and ratings of those who chose them."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from torchtzmg.api.evaluation import prepare
from torchtzmg.config import EvaluateConfig, make_config
from torchtzmg.data.preparing import sample_of
from torchtzmg.data.queries import read_states
from torchtzmg.data.sample import Sample
from torchtzmg.data.states import States, spelt_as_in
from torchtzmg.errors import InputError
from torchtzmg.estimators.explanation import Explanation, rated
from torchtzmg.estimators.overlap import refuse_no_overlap
from torchtzmg.networks.building import seeded
from torchtzmg.nuisances.choice import fit_nuisances
from torchtzmg.nuisances.factories import Networks
from torchtzmg.nuisances.streaming import LARGE_PIECE, carried_over, pieces
from torchtzmg.progress import showing


class Explained(NamedTuple):
    table: pl.DataFrame
    ratings: pl.DataFrame | None
    warnings: list[str]
    remarks: list[str]


def explain(logs: Any, profile: Any = "logged", states: Any = None, **settings: Any) -> pl.DataFrame:
    """A row per state: its `value`, and `q1_<action>` and `q2_<action>`, each with its standard error.

    All are player 1's values. `q2_left` is the value if player 2 goes left now, and the profile plays otherwise.

    Args:
        states: a table of states. Default: the logs' distinct states, in the order of their first rows.
        settings: `progress`, fields of `EvaluateConfig`, and any network factory but `policy_network`.
    """
    return _warned(explained(logs, profile, states, (), 1, settings)).table


def ratings(
    logs: Any, by: str | Sequence[str], profile: Any = "logged", *, seat: int = 1, **settings: Any
) -> pl.DataFrame:
    """The value added by the decisions of each name in the columns `by`, with intervals that go by group.

    Args:
        seat: where both players move at once, which of them the columns name.
    """
    found = _warned(
        explained(logs, profile, None, [by] if isinstance(by, str) else by, seat, settings, tabulate=False)
    ).ratings
    if found is None:
        raise InputError("Name a column to rate by.")
    return found


def _warned(found: Explained) -> Explained:
    for warning in found.warnings:
        warnings.warn(warning, stacklevel=3)
    return found


def explained(
    logs: Any, profile: Any, states: Any, by: Sequence[str], seat: int, settings: dict[str, Any], tabulate: bool = True
) -> Explained:
    """Without `tabulate`, the table holds only the first piece's states."""
    progress, networks = settings.pop("progress", True), Networks.taken_from(settings)
    networks.refuse_unused("explain", "model_network", "q_network", "ratio_network", "behaviour_network")
    # A table of values claims no gain, so the episodes that trained the profile do no harm.
    shards, (loaded,), config, _ = prepare(logs, [profile], make_config(EvaluateConfig, settings | {"in_sample": True}))
    if seat not in range(1, shards.schema.players + 1):
        raise InputError(f"seat must be 1 or 2, and a player of these logs, not {seat!r}.")
    parts, tables, decisions = pieces(shards, LARGE_PIECE), [], {name: list[pl.DataFrame]() for name in by}
    with showing(progress), networks.torch_settings(config), seeded(config.seed, 7):
        sample, seen = sample_of(parts[0], config), np.zeros(0, dtype=np.int64)
        for name in by:
            sample.logs.label(name)  # a wrong name is refused before any training
        asked = None if states is None else _asked(sample, states)
        first = fit_nuisances(sample, config, networks, also=asked, later=parts.after_first())
        for index in range(len(parts) if by or asked is None else 1):
            nuisances = carried_over(first, parts[index], config, networks) if index else first
            refuse_no_overlap(fitted := nuisances.follow_profile(loaded, final=True))
            explanation, own = Explanation(fitted, config), fitted.sample
            for name, found in decisions.items():
                found.append(explanation.decisions(own.logs.label(name, required=False), seat - 1))
            if not index or (asked is None and tabulate):
                listed = _logged_states(own) if asked is None else asked
                tables.append(explanation.table(listed[~np.isin(listed.keys(), seen)]))
                seen = np.append(seen, listed.keys())
    table = pl.concat(tables, how="vertical_relaxed")
    unknown = table["value"].null_count()
    notes = [
        *first.notes,
        *first.sample.doubts,
        *[f"{unknown:,} states are unlike any in the logs, and have no values."] * bool(unknown),
    ]
    by_name = pl.concat(rated(*own) for own in decisions.items()) if by else None
    return Explained(table, by_name, notes, first.remarks())


def _logged_states(sample: Sample) -> States:
    return sample.states[sample.state[np.sort(np.unique(sample.state, return_index=True)[1])]]


def _asked(sample: Sample, states: Any) -> States:
    asked = read_states(sample.logs.schema, states, None, None, sample.horizon)
    if (asked.masks is None) != (sample.states.masks is None):
        needed = "the column player" if sample.logs.schema.seats else "legal_1 and legal_2"
        raise InputError(f"The states need {needed} if the logs have legal moves, and otherwise must not have them.")
    return sample.like_logged(spelt_as_in(asked, sample.states.keys()))
