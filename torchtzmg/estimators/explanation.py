"""What states and actions are worth under a profile, and what each player's decisions added."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from torchtzmg.config import FitConfig
from torchtzmg.data.dependence import codes, means_by
from torchtzmg.data.states import States, find_keys
from torchtzmg.data.symmetries import images_of
from torchtzmg.estimators.intervals import clustered_means, jackknife_error, sampling_error, units_within
from torchtzmg.exact.tables import action_values, state_values
from torchtzmg.nuisances.bundle import Fitted
from torchtzmg.nuisances.returns import regressed_values, return_targets
from torchtzmg.progress import announce

_DRAWS, _ROUGH = 16, 1e-3
_ERRORS, _LEAST_ROWS = 1.0, 1000  # by which the regression must beat the model on held-out returns; rows for a try


@dataclass(frozen=True)
class Explanation:
    fitted: Fitted
    config: FitConfig

    @cached_property
    def _blend(self) -> tuple[np.ndarray, float]:
        """Each fold's Q, and the share of its states' values that held-out returns give to a regression on them."""
        fitted, sample = self.fitted, self.fitted.sample
        if sample.usable.sum() < _LEAST_ROWS or fitted.nuisances.source == "tabular":
            return fitted.q, 0.0
        announce("fitting values to whole returns")
        # Only the logged players' images are taken to play as they do.
        shown = images_of(sample) if fitted.logged and not sample.centre else [sample]
        regressed = regressed_values(fitted, targets := return_targets(fitted), shown, self.config)
        own, other = (sample.at_rows(values, sample.state) for values in (fitted.values, regressed))
        agreement = np.bincount(sample.unit, sample.evidence * (targets - own) * (other - own))
        share = agreement.sum() / max(sample.evidence @ (other - own) ** 2, 1e-300)
        share = float(min(share, 1)) * bool(agreement.sum() > _ERRORS * np.linalg.norm(agreement))
        return fitted.q + share * (regressed - fitted.values)[..., None, None], share

    @cached_property
    def _habit_errors(self) -> np.ndarray:
        """`[players, S]`: what it does to a state's value that a logged player's policy there is only counted."""
        fitted, sample, policies = self.fitted, self.fitted.sample, self.fitted.mean_policies
        errors, rows = np.zeros((2, len(sample.states))), fitted.nuisances.rows_by_state
        for player in (
            own for own in fitted.logged if sample.states_recur and not fitted.nuisances.behaviour.is_known(own)
        ):
            errors[player] = sampling_error(
                action_values(fitted.q.mean(0), policies[1 - player], player), policies[player], rows
            )
        return errors * (1 - self._blend[1])

    def _drawn(self) -> np.ndarray:
        """`[draws, S, ...]`: how Q would differ if each move's outcome were off by about its standard error."""
        fitted, dynamics, (q, share) = self.fitted, self.fitted.nuisances.dynamics, self._blend
        if dynamics is None:
            return np.zeros((1, *q.shape[1:]))
        model, policies = dynamics.pooled, fitted.mean_policies
        errors = dynamics.standard_errors(model.by_state(fitted.values.mean(0)), between_folds=False)
        rng, habits = np.random.default_rng([self.config.seed, 13]), model.by_state(np.hypot(*self._habit_errors))
        draws = []
        for _ in range(_DRAWS):
            moves, states = (own * rng.choice([-1.0, 1.0], own.shape) for own in (errors, habits[:, None, None]))
            draws.append(model.by_view(replace(model, reward=moves + states).q(policies, _ROUGH) - states))
        return draws - share * state_values(np.array(draws), policies)[..., None, None]

    def table(self, states: States) -> pl.DataFrame:
        """A row for each of these states, which must be among the sample's."""
        fitted, sample, (q, _) = self.fitted, self.fitted.sample, self._blend
        at, drawn, policies = find_keys(states.keys(), sample.states.keys()), self._drawn(), fitted.mean_policies
        known, span = fitted.nuisances.represented[at], np.ptp(sample.value_range)
        offset = sample.offsets[at]

        def described(
            name: str, by_fold: np.ndarray, by_draw: np.ndarray, habit: np.ndarray, shown: np.ndarray
        ) -> dict[str, np.ndarray]:
            error = np.hypot(
                jackknife_error(by_fold[:, at]), np.sqrt(np.mean(by_draw[:, at] ** 2, axis=0) + habit[at] ** 2)
            )
            found = {name: by_fold.mean(0)[at] + offset, f"{name}_error": error.clip(0, span)}
            return {key: np.where(shown, values, np.nan) for key, values in found.items()}

        columns = described(
            "value",
            state_values(q, fitted.policies),
            state_values(drawn, policies),
            np.hypot(*self._habit_errors),
            known,
        )
        for player in range(sample.logs.schema.players):
            by_fold = (1 - 2 * player) * action_values(q, fitted.policies[1 - player], player)
            by_draw, mover = action_values(drawn, policies[1 - player], player), sample.states.mover
            open_to = (
                sample.states.legal[player][at] & (known & (True if mover is None else mover[at] == player))[:, None]
            )
            for index, action in enumerate(sample.logs.schema.actions[player]):
                columns |= described(
                    f"q{player + 1}_{action}",
                    by_fold[..., index],
                    by_draw[..., index],
                    self._habit_errors[1 - player],
                    open_to[:, index],
                )
        seats, mover = sample.logs.schema.seats, sample.states.mover
        turn = {} if mover is None else {"player": np.array(seats or (1, 2))[mover[at].astype(int)]}
        return pl.DataFrame(states.columns() | turn | columns, nan_to_null=True)

    def decisions(self, labels: pl.Series, seat: int) -> pl.DataFrame:
        """For each labelled decision, from the decider's side: what it added as it turned out, and by the choice alone.

        In turns the mover decides, and otherwise the player in `seat`.
        """
        fitted, sample, (q, _) = self.fitted, self.fitted.sample, self._blend
        values, mover = state_values(q, fitted.policies), sample.states.mover
        decider = np.full(len(sample.state), seat) if mover is None else mover[sample.state]
        choices = [
            sample.at_rows(own := action_values(q, fitted.policies[1 - p], p), sample.state * own.shape[-1] + taken)
            for p, taken in enumerate(sample.logs.actions.T)
        ]
        before, sign = sample.at_rows(values, sample.state), 1 - 2 * decider
        gains = {
            "added": sign * (sample.targets(values) - before),
            "choice": np.where(decider, *choices[::-1]) - sign * before,
        }
        rows = np.flatnonzero(labels.is_not_null().to_numpy() & sample.usable)
        # Under their own values the logged players add nothing overall, so any mean is the values' error.
        drift = {
            name: bool(fitted.logged) * means_by(own, decider.astype(int), sample.evidence)
            for name, own in gains.items()
        }
        columns = {name: (own - drift[name])[rows] for name, own in gains.items()}
        weight = np.ones(len(rows)) if sample.logs.weight is None else sample.logs.weight[sample.logs.episode[rows]]
        columns |= {"unit": sample.unit[rows], "block": sample.block[rows], "weight": weight}
        return pl.DataFrame({"name": labels.gather(rows)} | columns)


def rated(by: str, pieces: list[pl.DataFrame]) -> pl.DataFrame:
    """Each name's mean per decision, from every piece's `Explanation.decisions`. No unit spans two pieces."""
    numbered = (own.with_columns(pl.col("unit", "block") * len(pieces) + index) for index, own in enumerate(pieces))
    decisions = pl.concat(numbered, how="vertical_relaxed")
    key, columns = codes(decisions["name"].rank("dense").to_numpy()), dict[str, np.ndarray]()
    units = units_within(key, decisions["unit"].to_numpy(), decisions["block"].to_numpy())
    for name in ("added", "choice"):
        count, mean, margin = clustered_means(decisions[name].to_numpy(), key, units, decisions["weight"].to_numpy())
        columns |= {"decisions": count, name: mean, f"{name}_low": mean - margin, f"{name}_high": mean + margin}
    names = decisions["name"].gather(np.unique(key, return_index=True)[1])
    frame = pl.DataFrame({"name": names} | columns, nan_to_null=True)
    frame = frame.select(pl.lit(by).alias("by"), pl.all(), total=pl.col("added") * pl.col("decisions"))
    return frame.sort("total", "name", descending=[True, False])
