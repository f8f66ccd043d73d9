"""The least variance that any regular estimator of a value can have, in a game whose tables are known."""

from dataclasses import replace

import numpy as np

from torchtzmg.data.schema import Pair
from torchtzmg.exact.tables import Table


def efficiency_bound(
    table: Table, target: Pair, logging: Pair, target_variance: np.ndarray, logged_steps: int
) -> float:
    """Var V(s_1) + sum over cells of d_target^2 / d_logged * Var(r + gamma V(s') | cell), per episode.

    On a table unrolled over a horizon this is Theorem 1 of Abe & Kaneko. On a plain one it is the stationary form,
    in which all steps share one model. Logged games are cut off after `logged_steps`.
    """
    values, wanted = table.values(target), table.visits(target)[:, None, None] * table.played(target)
    chain, here, logged = replace(table, gamma=1.0).chain(logging).T, table.start, 0.0
    for _ in range(logged_steps):
        here, logged = chain @ here, logged + here
    numerator = wanted**2 * target_variance
    needed = numerator > 0
    with np.errstate(divide="ignore"):
        later = (numerator[needed] / (np.reshape(logged, (-1, 1, 1)) * table.played(logging))[needed]).sum()
    return float(table.start @ (values - table.start @ values) ** 2 + later)
