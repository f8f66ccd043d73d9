"""Whether logs can answer the question."""

from typing import Any

import numpy as np

from torchtzmg.data.blocks import originals
from torchtzmg.data.checks import contradictions, players_correlated
from torchtzmg.data.logs import Logs
from torchtzmg.data.reading import load_logs
from torchtzmg.data.states import States


def inspect_logs(logs: Any) -> dict[str, Any]:
    """Sizes, outcomes, action counts, coverage and warnings, ready for JSON."""
    logs = load_logs(logs)
    schema, returns, cut = logs.schema, logs.returns(), int((~logs.terminated).sum())
    players = range(0 if schema.controls else schema.players)
    counts = [np.bincount(logs.actions[:, p], minlength=schema.n_actions[p]) for p in players]
    actions = {
        f"player_{p + 1}": dict(zip(map(str, schema.actions[p]), counts[p].tolist(), strict=True)) for p in players
    }
    uncovered = {f"player_{p + 1}": [schema.actions[p][a] for a in np.flatnonzero(counts[p] == 0)] for p in players}
    coverage, ended = _coverage(logs), returns[logs.terminated]
    warnings = [*logs.doubts, *contradictions(logs).values()]
    if copies := (originals(logs) != np.arange(logs.n_episodes)).sum():
        warnings.append(f"{copies:,} episodes are copies of others.")
    warnings += [
        f"{who} never played {labels}: these actions are uncovered." for who, labels in uncovered.items() if labels
    ]
    if cut:
        warnings.append(f"{cut:,} of {logs.n_episodes:,} episodes were cut off, not ended by the rules.")
    if players_correlated(logs):
        warnings.append("The two players' actions are correlated, given the state.")
    if coverage["rows_at_unrepeated_states"] > 0.4:
        warnings.append("States seldom recur, so every result rests on how well networks generalise.")
    elif coverage["share_tried"] < 0.5:
        warnings.append(f"Only {coverage['share_tried']:.0%} of the legal moves at logged states were ever tried.")
    if not logs.reward.any():
        warnings.append("Every reward is 0, so there is nothing to learn.")
    return {
        "read": logs.describe(),
        "episodes": logs.n_episodes,
        "transitions": len(logs),
        "players": schema.players,
        "mean_return": float(np.average(returns, weights=logs.weight)),
        "lengths": {
            "min": int(logs.lengths.min()),
            "median": float(np.median(logs.lengths)),
            "max": int(logs.lengths.max()),
        },
        "outcomes": {"won": int((ended > 0).sum()), "drawn": int((ended == 0).sum()), "lost": int((ended < 0).sum())},
        "cut_off": cut,
        "observations": schema.names,
        "actions": actions,
        "uncovered_actions": uncovered,
        "logged_probabilities": [f"prob_{p + 1}" for p, probs in enumerate(logs.probs) if probs is not None],
        "coverage": coverage,
        "warnings": warnings,
    }


def _coverage(logs: Logs) -> dict[str, Any]:
    states, state = States(logs.schema, logs.obs, logs.legal).distinct()
    first, second = logs.schema.n_actions
    tried = len(np.unique((state * first + logs.actions[:, 0]) * second + logs.actions[:, 1]))
    possible = int(states.legal[0].sum(1) @ states.legal[1].sum(1))
    return {
        "states": len(states),
        "moves_tried": tried,
        "moves_legal": possible,
        "share_tried": tried / possible,
        "rows_at_unrepeated_states": float((np.bincount(state) == 1).sum() / len(logs)),
    }
