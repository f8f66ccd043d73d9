"""What a training learned, as plain data for people to read: strategies at the commonest states, and maps."""

from typing import Any

import numpy as np

from torchtzmg.data.axes import FEW_VALUES
from torchtzmg.data.cells import as_tables
from torchtzmg.data.schema import Pair
from torchtzmg.estimators.intervals import jackknife_error
from torchtzmg.exact.tables import action_values, solve_stages, state_values
from torchtzmg.nuisances.bundle import Fitted, Nuisances

_SMALL_GAME, _SHOWN_STATES, _MOST_ACTIONS = 12, 3, 12
_DRAWS, _Z = 1000, 1.96
_BINS, _LEAST_ROWS = (24, 16), 10


def lessons(nuisances: Nuisances, policies: Pair, seed: int, solved: bool) -> dict[str, Any]:
    """`solved` says whether an equilibrium was the aim."""
    sample, fitted, clone = nuisances.sample, nuisances.follow(policies), nuisances.behaviour.clone
    order, rng = np.argsort(-sample.state_counts, kind="stable"), np.random.default_rng([seed, 14])
    logged = int((sample.state_counts > 0).sum())
    shown, errors = order[: logged if logged <= _SMALL_GAME else _SHOWN_STATES], _errors(fitted)
    change = sum(np.abs(own - theirs).sum(1) for own, theirs in zip(policies, clone, strict=True)) / 2
    deciders = 1 if sample.states.in_turns else sample.logs.schema.players
    return {
        "remarks": nuisances.remarks(),
        "logged_states": logged,
        "change": float(np.average(change, weights=sample.state_counts)) / deciders,
        "states": [_at_state(fitted, errors[state], state, rng, solved) for state in shown],
        "maps": _maps(fitted),
    }


def _errors(fitted: Fitted) -> np.ndarray:
    dynamics = fitted.nuisances.dynamics
    if dynamics is None:
        return jackknife_error(fitted.q)
    counted = dynamics.standard_errors(dynamics.pooled.by_state(fitted.values.mean(0)), between_folds=False)
    return np.maximum(dynamics.pooled.by_view(counted), jackknife_error(fitted.q))


def _at_state(fitted: Fitted, errors: np.ndarray, state: int, rng: np.random.Generator, solved: bool) -> dict[str, Any]:
    """A strategy's interval spans the equilibria of payoffs drawn within their errors, and the strategy itself."""
    sample, schema, clone = fitted.sample, fitted.sample.logs.schema, fitted.nuisances.behaviour.clone
    q, rows = fitted.q.mean(0)[state], int(sample.state_counts[state])
    q = q + sample.offsets[state]
    legal = sample.states.legal[0][[state]], sample.states.legal[1][[state]]
    small, own = max(map(np.sum, legal)) <= _MOST_ACTIONS, [policy[state] for policy in fitted.mean_policies]
    draws = q + errors * rng.normal(size=(_DRAWS if small and solved else 1, *q.shape))
    plausible = solve_stages(draws, (legal[0].repeat(len(draws), 0), legal[1].repeat(len(draws), 0)))[1:]
    players = []
    for player in (p for p in range(schema.players) if legal[p].sum() > 1):
        low, high = np.quantile(plausible[player], [0.025, 0.975], axis=0)
        worth, usual = (1 - 2 * player) * action_values(q, own[1 - player], player), clone[player][state]
        margin = _Z * np.sqrt(usual * (1 - usual) / max(rows, 1)) * (fitted.nuisances.behaviour.logged[player] is None)
        listed = np.sort(
            np.argsort(-(own[player] + usual) - legal[player][0])[: min(_MOST_ACTIONS, legal[player].sum())]
        )
        actions = [
            {
                "action": str(schema.actions[player][a]),
                "learned": own[player][a],
                "learned_interval": [min(low[a], own[player][a]), max(high[a], own[player][a])]
                if len(draws) > 1
                else None,
                "logged": usual[a],
                "logged_interval": [max(0.0, usual[a] - margin[a]), min(1.0, usual[a] + margin[a])],
                "value": worth[a],
            }
            for a in listed
        ]
        players.append({"player": player + 1, "actions": actions})
    payoffs = None
    if small and len(players) == 2:
        mean, margin = (
            as_tables(values[None], legal)[0][np.ix_(legal[0][0], legal[1][0])] for values in (q, _Z * errors)
        )
        payoffs = {"mean": mean.tolist(), "margin": margin.tolist()}
    value = float(state_values(q, (own[0], own[1])))
    return {
        "state": sample.states.describe(state),
        "rows": rows,
        "value": value,
        "payoffs": payoffs,
        "players": players,
    }


def _maps(fitted: Fitted) -> dict[str, Any] | None:
    """Means over player 1's logged decisions in each part of the plane, if two columns are a position."""
    schema, sample, obs = fitted.sample.logs.schema, fitted.sample, fitted.sample.logs.obs
    numeric = [i for i, feature in enumerate(schema.features[:FEW_VALUES]) if feature.categories is None]
    named = [i for axis in "xy" for i in numeric if schema.names[i] == f"obs_{axis}"]
    plane = named if len(named) == 2 else [i for i in numeric if len(np.unique(obs[:, i])) > FEW_VALUES]
    if len(plane) != 2 or schema.n_actions[0] > _MOST_ACTIONS:
        return None
    rows = np.flatnonzero(np.ones(len(obs)) if sample.states.mover is None else sample.states.mover[sample.state] == 0)
    state, points = sample.state[rows], obs[rows][:, plane]
    bins = [min(count, len(np.unique(own))) for count, own in zip(_BINS, points.T, strict=True)]
    counts, edges = np.histogramdd(points, bins)

    def mean(values: np.ndarray) -> list[Any]:
        found = np.histogramdd(points, edges, weights=values[state])[0] / counts.clip(1)
        return list(np.ma.array(found.round(5), mask=counts < _LEAST_ROWS).tolist())

    policies = {"learned": fitted.mean_policies[0], "logged": fitted.nuisances.behaviour.clone[0]}
    return {
        "columns": [schema.names[i] for i in plane],
        "football": len(named) == 2
        and "shot" in schema.actions[0]
        and bool(points.min() >= 0 and 90 < points.max() <= 100),
        "edges": [own.tolist() for own in edges],
        "value": mean(fitted.values.mean(0) + sample.offsets),
        "actions": {
            str(action): {name: mean(policy[:, index]) for name, policy in policies.items()}
            for index, action in enumerate(schema.actions[0])
        },
    }
