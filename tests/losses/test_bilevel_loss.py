import numpy as np
import pytest
from scipy.optimize import minimize

import torchtzmg as tz
from torchtzmg.config import BilevelSettings
from torchtzmg.data.preparing import make_sample
from torchtzmg.losses.bilevel_loss import LOWER, UPPER, Penalty, Play
from torchtzmg.losses.feature_critic import FeatureCritic
from torchtzmg.losses.features import Features
from torchtzmg.losses.table_critic import TableCritic


@pytest.mark.parametrize("side", [LOWER, UPPER])
@pytest.mark.parametrize("c", [0.5, 6.0])
def test_closed_forms_match_a_direct_search_over_q(side, c):
    sample = make_sample(tz.collect("random(states=3,actions=(2,1),branching=3,seed=1)", 100), 0.6)
    penalty = Penalty.of(sample, BilevelSettings(c=c, lam=0.5 * c))
    policy = np.tile([0.9, 0.1], (len(sample.states), 1))
    play = Play.discrete((policy, np.ones((len(policy), 1))), sample.shape)

    def objective(q):
        values = (q.reshape(policy.shape) * policy).sum(1)
        errors = q[sample.cell] - sample.logs.reward - 0.6 * values[sample.next_state]
        by_cell = (np.bincount(sample.cell, errors) / np.bincount(sample.cell))[sample.cell]
        return -side * values @ sample.start + penalty(errors.mean(), np.mean(by_cell**2))

    found = np.zeros(sample.n_cells)
    for _ in range(6):
        found = minimize(
            objective, found, method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-12, "adaptive": True}
        ).x
    table = TableCritic(sample, penalty).solve(play, side)
    linear = FeatureCritic(sample, penalty, Features(sample, kernel=False, seed=0), "cpu", steadied=False).solve(
        play, side
    )
    assert table.objective == pytest.approx(-side * objective(found), abs=1e-3)
    assert linear.objective == pytest.approx(table.objective, abs=1e-3)  # one-hot inputs make it a table
