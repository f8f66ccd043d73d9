"""Where the logged players lose most, and who among them does."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from torchtzmg.data.dependence import codes
from torchtzmg.data.schema import Pair
from torchtzmg.estimators.intervals import FED_BACK, clustered_means, jackknife_error, sampling_error, units_within
from torchtzmg.exact.matrix_games import Solution
from torchtzmg.exact.tables import action_values, greedy, seated, solve_stages, state_values
from torchtzmg.nuisances.bundle import Nuisances
from torchtzmg.nuisances.dynamics import Dynamics

_TOLERANCE, _MOST_GAMMA = 1e-4, 0.999
_SITUATIONS, _LEAST_ROWS, _ERRORS = 10, 5, 2.0
_PRIOR_ROWS = 5.0  # of everyone's play, beside one player's own at a state


@dataclass(frozen=True)
class Audit:
    """A decision's loss is what the rival's best reply to it takes from the state's value, if both then play well."""

    nuisances: Nuisances
    dynamics: Dynamics

    @cached_property
    def _solved(self) -> list[tuple[np.ndarray, Solution]]:
        """The stage games and their solutions: the folds' mean first, then each fold's."""
        model = self.dynamics.pooled.by_states_alone(_MOST_GAMMA)
        values = model.values(model.equilibrium(_TOLERANCE), _TOLERANCE)
        games = (table.backup(values) for table in (model, *self.dynamics.tables))
        return [(q, solve_stages(q, model.legal)) for q in games]

    def _losses(self, policy: np.ndarray, player: int) -> np.ndarray:
        """`[1 + folds, S]`."""
        legal, sign = self.dynamics.pooled.legal[1 - player], 1 - 2 * player
        taken = [np.where(legal, action_values(q, policy, 1 - player), -np.inf).max(1) for q, _ in self._solved]
        return np.array([sign * solved.value + own for (_, solved), own in zip(self._solved, taken, strict=True)])

    def situations(self) -> list[dict[str, Any]]:
        """Those where a best response surely wins most, with the logged policy and a better one."""
        sample, model = self.dynamics.sample, self.dynamics.pooled.by_states_alone(_MOST_GAMMA)
        found: list[dict[str, Any]] = []
        for player in range(sample.logs.schema.players):
            logged = self.dynamics.pooled.by_state(self.nuisances.behaviour.clone[player])
            reply = model.best_response(logged, 1 - player, _TOLERANCE)[1]
            visits, losses = model.visits(seated(logged, reply, player), _TOLERANCE), self._losses(logged, player)
            games, rows = self._solved[0][0], sample.state_counts
            spread = sampling_error(action_values(games, reply, player), logged, rows)
            errors = np.hypot(jackknife_error(losses[1:]), spread)
            sure = visits * (losses[0] - _ERRORS * errors) * (rows >= _LEAST_ROWS)
            for state in np.argsort(-sure)[: min(_SITUATIONS, (sure > _TOLERANCE * sample.scale).sum())]:
                actions, better = sample.logs.schema.actions[player], self._solved[0][1][1 + player][state]
                found.append(
                    {
                        "player": player + 1,
                        "state": sample.states.describe(state),
                        "rows": int(rows[state]),
                        "lost_per_game": float(visits[state] * losses[0, state]),
                        "error": float(visits[state] * errors[state]),
                        "logged": named_shares(actions, logged[state]),
                        "better": named_shares(actions, better),
                    }
                )
        return sorted(found, key=lambda own: _ERRORS * own["error"] - own["lost_per_game"])[:_SITUATIONS]

    def by(self, labels: pl.Series) -> pl.DataFrame:
        """For each label and seat, the mean loss per decision. In turns a label's seats are taken together."""
        sample, parts = self.dynamics.sample, []
        mover = sample.states.mover
        who = labels.rank("dense").fill_null(0).to_numpy().astype(np.int64)
        for player in range(sample.logs.schema.players):
            rows = np.flatnonzero((who > 0) & (True if mover is None else mover[sample.state] == player))
            parts.append((rows, np.full(len(rows), player + 1), *self._row_losses(rows, who[rows], player)))
        rows, seat, held_out, in_sample = (np.concatenate(own, axis=-1) for own in zip(*parts, strict=True))
        keys = pl.DataFrame([labels.gather(rows).alias("name"), *[pl.Series("seat", seat)] * (mover is None)])
        key = codes(who[rows], seat * (mover is None))
        units = units_within(key, sample.unit[rows], sample.block[rows])
        count, low_side, margin = clustered_means(held_out, key, units, sample.weight[rows])
        by_fold = np.array([clustered_means(own, key, units, sample.weight[rows])[1] for own in in_sample])
        # A maximum over noisy values is too high, by about this much.
        bias = (len(by_fold) - 2) * (by_fold[1:].mean(0) - by_fold[0]).clip(0)
        margin = np.hypot(margin * (FED_BACK if mover is None else 1), _ERRORS * jackknife_error(by_fold[1:]))
        low_side, high_side = low_side - bias, np.maximum(by_fold[0], low_side)
        return (
            keys[np.unique(key, return_index=True)[1]]
            .with_columns(
                decisions=count,
                loss=((low_side + high_side - bias) / 2).clip(0),
                low=np.nan_to_num(low_side - margin).clip(0),
                high=np.nan_to_num(high_side + margin, nan=np.ptp(sample.value_range)),
            )
            .sort(*keys.columns[1:], -pl.col("low"), -pl.col("loss"), "name")
        )

    def _row_losses(self, rows: np.ndarray, who: np.ndarray, player: int) -> Pair:
        """Against a reply to the label's other rows at that state; and to them all, for each of `_solved`."""
        sample, legal = self.dynamics.sample, self.dynamics.pooled.legal
        state, action = sample.state[rows], sample.logs.actions[rows, player]
        played = np.eye(legal[player].shape[1])[action]
        everyone = self.dynamics.pooled.by_state(self.nuisances.behaviour.clone[player])[state]

        def own_play(*within: np.ndarray) -> np.ndarray:
            situation = codes(who, state, *within)
            return np.column_stack([np.bincount(situation, sample.weight[rows] * own)[situation] for own in played.T])

        def losses(habit: np.ndarray, q: np.ndarray, solved: Solution) -> np.ndarray:
            reply = greedy(
                action_values(q[state], habit + _PRIOR_ROWS * everyone, 1 - player), legal[1 - player][state]
            )
            return (1 - 2 * player) * (solved.value[state] - state_values(q[state], seated(played, reply, player)))

        habit = own_play()
        held_out = losses(habit - own_play(sample.block[rows] % 2), *self._solved[0])
        return held_out, np.array([losses(habit, *own) for own in self._solved])


def named_shares(actions: tuple[Any, ...], policy: np.ndarray) -> dict[str, float]:
    return {str(action): round(float(share), 3) for action, share in zip(actions, policy, strict=True) if share >= 5e-4}
