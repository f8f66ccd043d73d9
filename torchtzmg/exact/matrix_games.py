"""Zero-sum matrix games, solved many at a time by one simplex method."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from torchtzmg.data.schema import Pair
from torchtzmg.errors import InputError

_PIVOT_TOLERANCE = 1e-11
_GAP_TOLERANCE = 1e-9  # relative to each game's range of payoffs
_CACHED_ENTRIES = 100_000  # tableaus are worked in blocks that fit the processor's cache


class Solution(NamedTuple):
    value: np.ndarray
    row: np.ndarray  # the maximiser's strategy
    column: np.ndarray


def solve_matrix_games(payoffs: ArrayLike, legal: Pair | None = None) -> Solution:
    """Solve `[..., rows, columns]` games. Illegal actions get probability 0, whatever their payoffs."""
    payoffs = np.asarray(payoffs, dtype=float)
    if payoffs.ndim < 2 or 0 in payoffs.shape[-2:]:
        raise InputError(f"A matrix game needs at least one row and one column, not shape {payoffs.shape}.")
    *batch, m, n = payoffs.shape
    games = payoffs.reshape(-1, m, n)
    rows, columns = (np.ones((1, m), bool), np.ones((1, n), bool)) if legal is None else legal
    rows, columns = (
        np.broadcast_to(np.reshape(mask, (-1, k)), (len(games), k)) for mask, k in ((rows, m), (columns, n))
    )
    size = max(1, _CACHED_ENTRIES // (m * n))
    blocks = [slice(start, start + size) for start in range(0, len(games), size)]
    solved = [_solve_block(games[b].transpose(1, 2, 0), rows[b].T != 0, columns[b].T != 0) for b in blocks]
    value, row, column = (np.concatenate(part, axis=-1).T for part in zip(*solved, strict=True))
    return Solution(value.reshape(batch), row.reshape(*batch, m), column.reshape(*batch, n))


def _solve_block(games: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, ...]:
    """Games run along the last axis, so that every operation is one long vector."""
    allowed = rows[:, None] & columns[None]
    games = np.ascontiguousarray(games)
    if not allowed.any((0, 1)).all():
        raise InputError("Each player needs a legal action in every game.")
    if not np.isfinite(games).all(where=allowed):
        raise InputError("A payoff is NaN or infinite.")
    low = np.where(allowed, games, np.inf).min((0, 1))
    span = np.where(allowed, games, -np.inf).max((0, 1)) - low
    scaled = np.where(allowed, (games - low) / np.where(span > 0, span, 1.0) + 1.0, 0.0)
    row, column = _simplex(scaled, columns)
    guaranteed = np.where(columns, np.einsum("ig,ijg->jg", row, scaled), np.inf).min(0)
    conceded = np.einsum("ijg,jg->ig", scaled, column).max(0)
    for game in np.flatnonzero(~(conceded - guaranteed <= _GAP_TOLERANCE)):
        conceded[game], row[:, game], column[:, game] = _highs(scaled[..., game], columns[:, game])
    return (conceded - 1.0) * span + low, row, column


def _simplex(payoffs: np.ndarray, columns: np.ndarray) -> Pair:
    """Maximise sum(y) subject to payoffs @ y <= 1, y >= 0. The dual solution is the row player's."""
    m, n, count = payoffs.shape
    tableau = np.zeros((m + 1, n + 1, count))
    tableau[:m, :n], tableau[:m, n], tableau[m, :n] = payoffs, 1.0, -1.0 * columns
    variables = np.repeat(np.arange(n + m)[:, None], count, axis=1)  # n out of the basis, then m in it
    primal, dual = np.zeros((n + m, count)), np.zeros((n + m, count))
    open_games = np.arange(count)
    for _ in range(10 * (m + n)):
        solved = tableau[m, :n].min(0) > -_PIVOT_TOLERANCE
        if solved.any():
            done = np.flatnonzero(solved)
            primal[variables[n:, done], open_games[done]] = tableau[:m, n].take(done, axis=1)
            dual[variables[:n, done], open_games[done]] = tableau[m, :n].take(done, axis=1)
            tableau, variables = tableau.compress(~solved, axis=2), variables.compress(~solved, axis=1)
            open_games = open_games[~solved]
            if not len(open_games):
                break
        games = np.arange(len(open_games))
        entering = tableau[m, :n].argmin(0)
        pivot_column = tableau[:, entering, games]
        usable = pivot_column[:m] > _PIVOT_TOLERANCE
        leaving = np.where(usable, tableau[:m, n] / np.where(usable, pivot_column[:m], 1.0), np.inf).argmin(0)
        pivot = pivot_column[leaving, games]
        tableau[:, entering, games] = 0.0
        pivot_row = np.ascontiguousarray(tableau[leaving, :, games].T)
        pivot_row[entering, games] = 1.0
        pivot_column[leaving, games] -= 1.0
        tableau -= pivot_column[:, None] * (pivot_row / pivot)[None]
        tableau[leaving, entering, games] = 1.0 / pivot
        swapped = variables[n + leaving, games]
        variables[n + leaving, games] = variables[entering, games]
        variables[entering, games] = swapped
    row, column = dual[n:].clip(0), primal[:n].clip(0)
    with np.errstate(invalid="ignore"):  # a game that cycled gives NaN, and fails the gap check
        return row / row.sum(0), column / column.sum(0)


def _highs(payoffs: np.ndarray, columns: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The rare degenerate game on which the plain pivot rule cycles or loses precision."""
    from scipy.optimize import linprog

    bounds = [(0, None if legal else 0) for legal in columns]
    result = linprog(-np.ones(len(columns)), A_ub=payoffs, b_ub=np.ones(len(payoffs)), bounds=bounds)
    row = np.abs(result.ineqlin.marginals)
    return -1.0 / result.fun, row / row.sum(), result.x / result.x.sum()
