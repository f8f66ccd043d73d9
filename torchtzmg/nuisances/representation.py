"""Choosing a state's coordinates from the logs.

Each axis offers up to three parts: its position, the identity of its level, and its offset within that level. A part
is kept if held-out episodes show that it foretells the payoffs, or the changes of parts that are kept. A position
that lasts, and that the players steer, is kept without that proof, which thin logs often fail to give. Where payoffs
are too rare to rule anything out, so is any position with few levels that is not mere noise.
A policy from elsewhere may heed any axis, so for one of those every axis that play can move is kept.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from torchtzmg.config import FitConfig
from torchtzmg.data.axes import (
    FEW_VALUES,
    between,
    entropy,
    independent_directions,
    level_means,
    one_hot_groups,
    quantile_edges,
    valleys,
)
from torchtzmg.data.dependence import thinned
from torchtzmg.data.limits import MAX_CATEGORIES
from torchtzmg.data.sample import Sample
from torchtzmg.data.states import row_keys
from torchtzmg.networks.building import seeded
from torchtzmg.networks.coordinates import Axis, Coordinates
from torchtzmg.networks.encoding import Encoder
from torchtzmg.networks.taming import Taming
from torchtzmg.nuisances.outcomes import Endings
from torchtzmg.nuisances.relevance import Relevance

_MOST_AXES, _MOST_CONTINUOUS_AXES = 512, 64
WIDTH_LIMIT = f"at most {_MOST_AXES} columns may vary, and {_MOST_CONTINUOUS_AXES} take many values"
_ALWAYS_NAMED = 12  # levels: so few inputs cost nothing
_ROWS_PER_LEVEL = 4  # with fewer, values do not recur enough to be levels
_PILOT_STEPS, _LEAST_PILOT_STEPS, _LEAST_ROWS, _MOST_ROWS = 600, 300, 1000, 60_000
_MOST_IDENTITIES = 256  # inputs for one axis in the pilot; further levels share them
_ROWS_PER_IDENTITY = 20
_BUMPS = 10  # smooth inputs for a position with many levels
_NEAR = 0.8  # a usual step, beside the usual gap between unrelated rows
_DENSE = 0.95
_CLASSES = 6  # per target of the pilot
_EVIDENCE = {"position": 3.0, "identity": 3.0, "offset": 6.0}  # standard errors, on the best of several targets
# Of the axis's whole gain. Under noise an offset hints at misread levels, and positions have their favourite numbers.
_LEAST_SHARE = {"offset": 0.1, "identity": 0.4}
_TELLING_PAYOFFS = 600  # rows with an unusual payoff: with fewer, a part that matters often shows no gain
_SLIGHT_SPLIT = 0.35  # nats: it costs less than wrongly merging states might
_STEERED_GAIN, _STEERED_ERRORS, _LASTING = 0.01, 4.0, 0.5  # in nats; in standard errors; as an autocorrelation


@dataclass(frozen=True, eq=False)
class _Part:
    axis: int
    kind: Literal["position", "identity", "offset"]
    inputs: np.ndarray  # per judged row


def fits_coordinates(sample: Sample) -> bool:
    """Whether the observations are narrow enough. Wide ones, such as photographs, are left to networks of their own."""
    rows = sample.states.rows[:_MOST_ROWS]
    counts = 1 + (np.diff(np.sort(rows, axis=0), axis=0) != 0).sum(0)
    return bool((counts > 1).sum() <= _MOST_AXES and (counts > FEW_VALUES).sum() <= _MOST_CONTINUOUS_AXES)


def learn_encoder(sample: Sample, config: FitConfig, any_policy: bool = False) -> Encoder:
    raw, limits = sample.states.rows, Taming.limits_of(sample.states.rows)
    rows, judged = Taming(limits).of(raw), np.flatnonzero(sample.usable)
    sample = replace(sample, states=sample.states.like(rows, sample.states.masks))
    judged = thinned(judged, _MOST_ROWS)
    logged, fine = rows[sample.state[judged]], _axes(sample, np.random.default_rng(config.seed))
    fine = [axis if _may_be_ids(axis, logged) else replace(axis, edges=None) for axis in fine]
    coarse = [_denoised(axis, logged) for axis in fine]
    parts = [part for index, pair in enumerate(zip(fine, coarse, strict=True)) for part in _parts(index, *pair, logged)]
    kept = {(part.axis, part.kind) for part in _relevant(sample, judged, config, parts, coarse, any_policy)}
    chosen = {}
    for index, axis in enumerate(coarse):
        named = axis.named or (index, "identity") in kept
        if (index, "offset") in kept:
            chosen[index] = fine[index]
        elif (index, "identity") in kept or (index, "position") in kept:
            chosen[index] = replace(axis, named=named)
        if index in chosen and _has_gaps(chosen[index], logged) and chosen[index].edges is fine[index].edges:
            chosen[index] = replace(chosen[index], edges=None)
    for index, axis in enumerate(fine):  # whose turn it is always matters
        if sample.states.in_turns and axis.weights[sample.states.obs.shape[1]]:
            chosen[index] = axis
    if sample.horizon is not None and np.ptp(rows[:, -1]):
        chosen[len(fine) - 1] = replace(fine[-1], named=True)
    return Encoder.through(Coordinates.along(_with_cheap_axes(chosen, coarse, logged), logged, limits), raw)


def lossless_encoder(sample: Sample) -> Encoder:
    """For policies that copy a table: where states recur, every level of every column gets an input."""
    if not (sample.states_recur and fits_coordinates(sample)):
        return Encoder.fit(sample.states)
    axes = [replace(axis, named=axis.named or axis.n_levels > 2) for axis in _axes(sample, np.random.default_rng(0))]
    return Encoder.through(Coordinates.along(axes, sample.states.rows), sample.states.rows)


def _axes(sample: Sample, rng: np.random.Generator) -> list[Axis]:
    """At full resolution, in the order of the columns. A one-hot group is one axis, and a constant is none."""
    rows, schema = sample.states.rows, sample.states.schema
    unit, counts = np.eye(rows.shape[1]), np.array([len(np.unique(values)) for values in rows.T], dtype=int)
    categorical = np.pad(schema.categorical, (0, len(unit) - len(schema.features)))
    flag, observed = ((rows == 0) | (rows == 1)).all(0) & ~categorical, np.arange(len(unit)) < len(schema.features)
    spread_out, on = np.flatnonzero((counts > FEW_VALUES) & ~categorical & observed), sample.next_state >= 0
    if len(spread_out) > 1 and on.sum() >= _LEAST_ROWS:
        before, after = (rows[state[on]][:, spread_out] for state in (sample.state, sample.next_state))
        directions = independent_directions(before, after, rng)
        unit[spread_out] = 0
        unit[np.ix_(spread_out[: directions.shape[1]], spread_out)] = directions.T
    axes = []
    for columns in one_hot_groups(rows, flag & observed, schema.shape):
        column, width = columns[0], len(columns)
        weights = np.arange(1, width + 1) @ unit[columns]
        edges = between(rows @ weights)
        recurs = len(edges) < np.clip(len(sample.state) / _ROWS_PER_LEVEL, FEW_VALUES, MAX_CATEGORIES)
        exact = categorical[column] or not observed[column] or (recurs and np.count_nonzero(weights) <= width)
        named = bool(categorical[column] or (exact and 1 < len(edges) < _ALWAYS_NAMED))
        axes += [Axis(weights, edges if exact else None, not categorical[column], named)] if len(edges) else []
    return axes


def _may_be_ids(axis: Axis, logged: np.ndarray) -> bool:
    """Many values that are not whole are a rounded measurement, however often they recur."""
    return axis.n_levels <= FEW_VALUES or not (logged @ axis.weights % 1).any()


def _has_gaps(axis: Axis, logged: np.ndarray) -> bool:
    """Whether a position with many levels skips so many numbers that its ranks would distort distances."""
    return not axis.named and FEW_VALUES < axis.n_levels < _DENSE * np.ptp(logged @ axis.weights)


def _denoised(axis: Axis, logged: np.ndarray) -> Axis:
    """By the modes of its density, if it has many values that gather in several."""
    if not axis.ordered or 0 < axis.n_levels <= FEW_VALUES or not len(edges := valleys(logged @ axis.weights)):
        return axis
    return Axis(axis.weights, edges, named=1 < len(edges) < _ALWAYS_NAMED)


def _parts(index: int, fine: Axis, coarse: Axis, rows: np.ndarray) -> list[_Part]:
    def standardised(values: np.ndarray) -> np.ndarray:
        return ((values - values.mean()) / (values.std() or 1))[:, None]

    position = coarse.of(rows)
    one_hot = position[:, None] % _MOST_IDENTITIES == np.arange(min(coarse.n_levels, _MOST_IDENTITIES))
    # Else identities would be kept merely because the pilot learns a curve faster from them.
    bumps = np.exp(-((position[:, None] * _BUMPS / max(coarse.n_levels, 1) - np.arange(_BUMPS + 1)) ** 2))
    described = [one_hot] if coarse.named else [bumps] * (coarse.n_levels > FEW_VALUES)
    parts = [_Part(index, "position", np.hstack([standardised(position), *described]))]
    if not coarse.named and coarse.n_levels > 2:
        parts.append(_Part(index, "identity", one_hot))
    if coarse is not fine and coarse.edges is not None:
        values = rows @ fine.weights
        if (offsets := values - level_means(values, coarse.edges)).std() > 1e-6 * values.std():
            parts.append(_Part(index, "offset", standardised(offsets)))
    return parts


def _relevant(
    sample: Sample, rows: np.ndarray, config: FitConfig, parts: list[_Part], axes: list[Axis], any_policy: bool
) -> list[_Part]:
    """Backward elimination for the payoffs, then for the changes of what that kept, and so on."""
    steps = config.steps(_PILOT_STEPS)
    if len(axes) < 2 or len(rows) < _LEAST_ROWS or steps < _LEAST_PILOT_STEPS:
        # Too little to rule anything out. Identities cost little where each has many rows.
        return [p for p in parts if p.kind != "identity" or len(rows) >= _ROWS_PER_IDENTITY * axes[p.axis].n_levels]
    positions = {part.axis: index for index, part in enumerate(parts) if part.kind == "position"}
    changes = {index: _change_labels(sample, axes[axis])[rows] for axis, index in positions.items()}
    inputs, payoffs = [part.inputs for part in parts], _payoff_labels(sample)[rows]
    with seeded(config.seed, 11):
        relevance = Relevance(sample, rows, config, steps, inputs, payoffs, changes)

    def evidence(index: int, among: set[int]) -> float:
        """As a multiple of what is needed."""
        part = parts[index]
        gain, errors = relevance.gain({index}, among | {len(parts)}, targets)
        if part.kind == "offset" or (part.kind == "identity" and axes[part.axis].n_levels > FEW_VALUES):
            whole = relevance.gain({index, positions[part.axis]}, among | {len(parts)}, targets)[0]
            errors *= gain > _LEAST_SHARE[part.kind] * whole
        return errors / _EVIDENCE[part.kind]

    def foretold(axis: int, by: set[int], among: set[int]) -> bool:
        gain, errors = relevance.gain(by, among, [relevance.change_of[positions[axis]]])
        return gain > _STEERED_GAIN and errors > _STEERED_ERRORS

    def presumed(axis: int) -> bool:
        everything, actions, own = set(range(len(parts) + 1)), {len(parts)}, {positions[axis]}
        if changes[positions[axis]].max() <= 0:  # it never moves
            return False
        lasts, few = _lasts(sample, axes[axis]), 0 < axes[axis].n_levels <= FEW_VALUES
        unproven = few and unusual < _TELLING_PAYOFFS
        if (unproven and lasts) or (few and (unproven or any_policy) and foretold(axis, everything - own, everything)):
            return True
        # Narrow play is foretold by the state, so the actions are judged without the other axes too.
        return (any_policy or lasts) and (foretold(axis, actions, everything) or foretold(axis, actions, actions | own))

    unusual = len(rows) - np.unique(row_keys(payoffs[:, :2]), return_counts=True)[1].max()
    kept = {index for axis, index in positions.items() if presumed(axis)}
    targets = relevance.payoffs + [relevance.change_of[index] for index in sorted(kept)]
    while targets:
        standing = set(range(len(parts)))
        for index in sorted(standing - kept, key=lambda i: (parts[i].kind == "position", evidence(i, standing))):
            if evidence(index, standing) < 1:
                standing.remove(index)
        targets, kept = sorted({relevance.change_of[positions[parts[i].axis]] for i in standing - kept}), standing
    return [parts[index] for index in kept]


def _lasts(sample: Sample, axis: Axis) -> bool:
    """Whether a value carries over to the next step. One with many levels may leap now and then."""
    position, on = axis.of(sample.states.rows), sample.next_state >= 0
    before, shift = position[sample.state[on]], position[sample.next_state[on]] - position[sample.state[on]]
    usually_near = np.median(np.abs(shift)) < _NEAR * np.median(np.abs(before - np.roll(before, len(before) // 2)))
    return bool(
        shift.var() < 2 * (1 - _LASTING) * before.var() or (usually_near and not 0 < axis.n_levels <= FEW_VALUES)
    )


def _classes(values: np.ndarray) -> np.ndarray:
    return np.searchsorted(quantile_edges(values, _CLASSES), values) if len(values) else values.astype(int)


def _change_labels(sample: Sample, axis: Axis) -> np.ndarray:
    position, on = axis.of(sample.states.rows), sample.next_state >= 0
    labels = np.full(len(on), -1)
    labels[on] = _classes(position[sample.next_state[on]] - position[sample.state[on]])
    return labels


def _payoff_labels(sample: Sample) -> np.ndarray:
    """How the step ended, the rest of its reward, and which of the commonest sets of moves was legal."""
    endings, legal = Endings.of(sample), np.unique(sample.states.mask_keys[sample.state], return_inverse=True)[1]
    commonness = np.argsort(np.argsort(-np.bincount(legal)))[legal]
    return np.column_stack([endings.of_row, _classes(endings.remainder), commonness.clip(max=_CLASSES - 1)])


def _with_cheap_axes(chosen: dict[int, Axis], offered: list[Axis], logged: np.ndarray) -> list[Axis]:
    """Put back discrete axes that split the states only slightly.

    A rare flag, or one that the other axes nearly give away in the logs, may matter off the logged path, where no
    held-out row can show it.
    """
    axes = {index: axis for index, axis in chosen.items() if axis.n_levels}
    keys = row_keys(np.column_stack([np.zeros(len(logged)), *(axis.of(logged) for axis in axes.values())]))
    for index, axis in enumerate(offered):
        if index not in chosen and axis.n_levels:
            finer = keys + row_keys(np.column_stack([keys % 2**32, axis.of(logged)]))
            lone = (np.unique(keys, return_counts=True)[1] == 1).sum() / len(keys)  # these rows cannot show a split
            if 1e-9 < entropy(finer) - entropy(keys) < _SLIGHT_SPLIT * (1 - lone):
                axes[index], keys = axis, finer
    return [axis for _, axis in sorted((chosen | axes).items())]
