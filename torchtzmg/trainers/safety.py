"""Whether the logs show a trained policy to be harder to exploit than the logged players' clone."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from torchtzmg import threads
from torchtzmg.data.dependence import comparable, means_by, nearest
from torchtzmg.data.schema import Pair
from torchtzmg.estimators.intervals import jackknife_error, standard_error
from torchtzmg.exact.tables import Table, action_values, seated
from torchtzmg.losses.opponents import Opponent
from torchtzmg.losses.policy_class import PolicyClass
from torchtzmg.losses.score import score
from torchtzmg.losses.stage_games import StageGames
from torchtzmg.networks.encoding import Encoder
from torchtzmg.nuisances.bundle import Nuisances
from torchtzmg.nuisances.dynamics import Dynamics

_DRAWS_PER_FOLD, _LEAST_ROWS = 2, 10
_ERRORS = 1.0  # standard errors by which the mean gain must clear 0
_NARROW = 0.4  # the share of its entropy that play lacks when a model of it needs a whole standard error more
_LEAST_FLATTERY = 0.5  # the share of the jackknife's allowance that counts where play is near random
_BEARABLE = 0.2  # of a usual return: what the new policy may lose at worst
_TOLERANCE, _MOST_GAMMA = 1e-3, 0.995  # drawn errors could pay for circling for ever
_CHANCY = 0.25  # where chance explains this share of the errors, the rest cannot be told from it
_UNEXPLAINED = 0.5  # a share of the rewards' variance
_NEIGHBOURS = 32


def keep_to_evidence(
    by_player: list[Nuisances], held: PolicyClass, opponent: Opponent | None, seed: int, drl: StageGames | None = None
) -> list[str]:
    """Replace each policy that shows no gain by its player's clone, and say so. `drl` corrects a Q network's errors."""
    trained, notes = held.policies(held.logits()), []
    better = "does better against this opponent" if opponent else "is harder to exploit"
    for player, nuisances in enumerate(by_player[: by_player[0].sample.logs.schema.players]):
        clone, rng = nuisances.behaviour.clone, np.random.default_rng([seed, player])
        if not _shows_gain(nuisances, trained, clone, player, opponent, rng, drl):
            held.revert(player, clone[player])
            notes.append(
                f"The logs do not show a policy for player {player + 1} that {better} than the logged play, so that "
                "player's policy is a clone of it. More logs, or more varied ones, would help."
            )
    return notes


def _clear(gains: np.ndarray, by_fold: np.ndarray, bearable: float) -> bool:
    """Whether the mean gain clears its error, and the folds' gain is no more than a bearable loss at its worst."""
    return bool(
        gains.mean() >= _ERRORS * standard_error(gains) and by_fold.mean() - jackknife_error(by_fold) >= -bearable
    )


def _shows_gain(
    nuisances: Nuisances,
    new: Pair,
    old: Pair,
    player: int,
    opponent: Opponent | None,
    rng: np.random.Generator,
    drl: StageGames | None,
) -> bool:
    """Whether a best response takes less from the player's new policy than from the old."""
    sample, dynamics, rival = nuisances.sample, nuisances.dynamics, 1 - player
    bearable = _BEARABLE * sample.usual_return
    if dynamics is None:  # without a model, a response looks one step ahead
        fitted, legal = nuisances.follow(opponent.duel(new, player) if opponent else new), sample.states.legal[rival]
        correction = drl(fitted) - fitted.q.mean(0) if drl else 0.0

        def gain(q: np.ndarray) -> float:
            q = opponent.stage_games(q, player) if opponent else q
            taken = [np.where(legal, action_values(q, own[player], rival), -np.inf).max(-1) for own in (old, new)]
            return float(np.average(taken[0] - taken[1], weights=sample.state_counts))

        gains = np.array([gain(q + correction) for q in fitted.q])
        return _clear(gains, gains, bearable)

    def faced(table: Table) -> Table:
        return replace(opponent.table(table, player) if opponent else table, gamma=min(table.gamma, _MOST_GAMMA))

    def values(table: Table, policies: Pair) -> np.ndarray:
        fitted = any(table is own for own in (dynamics.pooled, *dynamics.tables))
        return faced(table).response_values(policies[player], rival, _TOLERANCE, None if fitted else sample.value_range)

    def conceded(table: Table) -> np.ndarray:
        """`[old and new, S]`."""
        return (1 - 2 * rival) * np.array([values(table, old), values(table, new)])

    drawn = list(_plausible_games(dynamics, nuisances.encoder, values(dynamics.pooled, new), rng))
    found = threads.each(conceded, [dynamics.pooled, *dynamics.tables, *drawn], dynamics.pooled.is_large)
    pooled, by_fold, by_draw = np.split(np.array(found), [1, 1 + len(dynamics.tables)])
    start, rows = dynamics.sample.start, dynamics.sample.state_counts
    # One wrong guess near the start can hide every other difference, so the folds' games begin at logged states too.
    judged = by_draw @ start if drawn else by_fold @ (start + rows / rows.sum()) / 2
    gains, gains_by_fold = (own[:, 0] - own[:, 1] for own in (judged, by_fold @ start))
    if not sample.states_recur:
        # The model's errors favour the policy that was fitted to it, and the response to the clone. The folds show by
        # how much, as their errors are 1 / sqrt(folds - 1) as large. What they share, only the logs could show.
        flattery = np.sqrt(len(by_fold) - 1) * ((by_fold - pooled) @ start).mean(0).sum()
        duel = seated(new[player], faced(dynamics.pooled).best_response(new[player], rival, _TOLERANCE)[1], player)
        unseen = standard_error(
            score(nuisances.follow(opponent.duel(duel, player) if opponent else duel), "drl").scores
        )
        # Near-random players try every move everywhere. That leaves the folds few blind spots to share, and much of
        # their spread then comes from their starting weights, which the pooled model averages out.
        narrow = min(1.0, nuisances.behaviour.narrowness / _NARROW)
        allowance = max(narrow, _LEAST_FLATTERY) * max(flattery, 0) + narrow * unseen
        return _clear(gains - allowance, gains_by_fold, bearable)
    if _guesses_well(dynamics):
        return _clear(gains, gains_by_fold, bearable)
    before, after = conceded(dynamics.with_untried_at(sample.value_range[player])) @ start
    return _clear(gains, gains_by_fold, 0.0) and bool(after - before <= bearable)


def _guesses_well(dynamics: Dynamics) -> bool:
    """Whether held-out moves that were tried once show the model to foretell most of their rewards."""
    sample = dynamics.sample
    lone = sample.usable & (sample.cell_counts.ravel()[sample.cell] == 1)
    if lone.sum() < _LEAST_ROWS:
        return False
    missed = dynamics.held_out_errors(np.zeros(len(sample.states)))[0][lone]
    return not np.mean(missed**2) > _UNEXPLAINED * sample.logs.reward[lone].var() > 0


def _plausible_games(
    dynamics: Dynamics, encoder: Encoder, values: np.ndarray, rng: np.random.Generator
) -> Iterator[Table]:
    """Each fold's model, with its untried moves as wrong as it is about held-out moves nearby, tried once.

    The folds share their blind spots, and a best response needs only one. What chance explains is no such error,
    and where it hides the rest there are no such games.
    """
    sample, errors = dynamics.sample, dynamics.held_out_errors(values)[0]
    rows = sample.usable * sample.cell_counts.ravel()[sample.cell]
    if (rows == 1).sum() < _LEAST_ROWS or (rows > 1).sum() < _LEAST_ROWS:
        return
    outcomes = sample.targets(values)[rows > 1]
    chance = np.mean((outcomes - means_by(outcomes, sample.cell[rows > 1])) ** 2 / (1 - 1 / rows[rows > 1]))
    side = np.ones(len(values)) if sample.states.mover is None else 1 - 2 * sample.states.mover
    guessed = (errors * side[sample.state])[rows == 1]
    guessed *= np.sqrt(max(0.0, 1 - chance / max(np.mean(guessed**2), 1e-300)))
    if chance > _CHANCY * np.mean(errors[rows == 1] ** 2):
        return
    if not _guesses_well(dynamics):  # it may then be wrong anywhere
        alike = rng.integers(len(guessed), size=(len(values), _NEIGHBOURS))
    else:
        points = comparable(encoder.encode(sample.states).flatten(1).cpu().numpy())
        alike = nearest(points, points[sample.state[rows == 1]], min(_NEIGHBOURS, len(guessed)))
    near = guessed[alike] * side[:, None]
    for table in dynamics.tables * _DRAWS_PER_FOLD:
        drawn = np.take_along_axis(near[..., None], rng.integers(near.shape[1], size=sample.shape), axis=1)
        yield replace(table, reward=table.reward + dynamics.untried * drawn)
