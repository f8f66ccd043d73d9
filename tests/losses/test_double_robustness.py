"""Exact and wrong nuisances are handed in, so that nothing here depends on how well a network trains."""

from dataclasses import replace

import numpy as np
import pytest
from support import SMALL

import torchtzmg as tz
from torchtzmg.config import TrainConfig
from torchtzmg.data.cells import joint
from torchtzmg.data.preparing import make_sample
from torchtzmg.data.states import find_keys, row_keys
from torchtzmg.losses.score import score
from torchtzmg.losses.stage_games import StageGames
from torchtzmg.nuisances.choice import fit_nuisances
from torchtzmg.nuisances.q_functions import Given, of_fold
from torchtzmg.trainers.minimax import MinimaxTrainer

GAME = tz.make_game(SMALL)
CONFIG = TrainConfig(gamma=0.7, nuisances="tabular", policy_class="table")


@pytest.fixture(scope="module")
def world():
    sample = make_sample(tz.collect(GAME, 1500, seed=1), 0.7)
    states, table = GAME.tabulated.table(0.7)
    order = find_keys(row_keys(sample.states.obs), row_keys(states.obs))

    def in_game_order(policies):
        return tuple(policy[np.argsort(order)] for policy in of_fold(policies, 0))

    def right_ratio(policies):
        flow = table.visits(in_game_order(policies))[order, None, None] * joint(of_fold(policies, 0))
        return (flow / sample.cell_counts * 1500).ravel()[sample.cell]

    wrong = np.random.default_rng(0).uniform(-3, 3, (1, *sample.shape))
    fitted = fit_nuisances(sample, CONFIG)
    return {
        "wrong q": replace(fitted, q=Given(lambda _: wrong), ratio=Given(right_ratio)),
        "wrong ratio": replace(
            fitted,
            q=Given(lambda policies: table.q(in_game_order(policies))[order][None]),
            ratio=Given(lambda _: (1.0 + sample.state) ** 2 / 15),
        ),
    }


def test_drl_reaches_the_equilibrium_with_a_frozen_wrong_q_and_dm_does_not(world):
    def exploitability(estimator):
        profile = MinimaxTrainer(world["wrong q"], replace(CONFIG, estimator=estimator)).train()
        return tz.score(GAME, profile, gamma=0.7).exploitability

    assert exploitability("drl") < 0.15
    assert exploitability("dm") > 1


@pytest.mark.parametrize(("case", "fooled"), [("wrong q", "dm"), ("wrong ratio", "mis")])
def test_one_right_nuisance_is_enough(world, case, fooled):
    def profile(obs):
        return [0.8, 0.2], [0.1, 0.2, 0.7]

    states = len(world[case].sample.states)
    fitted = world[case].follow(tuple(np.tile(policy, (states, 1)) for policy in profile(None)))
    truth = tz.score(GAME, profile, gamma=0.7).value
    assert score(fitted, "drl").scores.mean() == pytest.approx(truth, abs=0.04)
    assert abs(score(fitted, fooled).scores.mean() - truth) > 0.15


@pytest.mark.parametrize("estimator", ["is", "dr", "mis", "drl"])
def test_stage_games_point_along_the_gradient_of_the_score(world, estimator):
    nuisances = world["wrong q"]
    first, second = nuisances.sample.states.uniform()
    fitted = nuisances.follow((first, second))
    games = StageGames(nuisances, estimator, shrink=False)(fitted)
    predicted = fitted.visits[0] * ((games[:, 0] - games[:, 1]) * second).sum(1)
    nudges = (first + 1e-5 * np.outer(state, [1, -1]) for state in np.eye(len(first)))
    moved = np.array([score(nuisances.follow((nudged, second)), estimator).scores.mean() for nudged in nudges])
    assert (moved - score(fitted, estimator).scores.mean()) / 1e-5 == pytest.approx(predicted, rel=0.06, abs=0.02)
