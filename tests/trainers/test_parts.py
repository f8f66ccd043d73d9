"""Each part of the default learner does work: the result is worse when it is frozen or broken."""

from dataclasses import replace

import numpy as np
import pytest
from real_states import Blind
from support import SKEWED, SMALL, train

import torchtzmg as tz
from torchtzmg.config import TrainConfig
from torchtzmg.data.preparing import sample_of
from torchtzmg.losses import mirror
from torchtzmg.losses.policy_class import NetworkPolicies
from torchtzmg.losses.stage_games import pessimism
from torchtzmg.nuisances.choice import fit_nuisances
from torchtzmg.nuisances.q_functions import Given
from torchtzmg.trainers.minimax import MinimaxTrainer


def test_the_policy_is_its_network_alone(monkeypatch):
    logs, uniform = tz.collect(SMALL, 600, seed=4), tz.score(SMALL, "uniform", gamma=0.6).exploitability
    assert tz.score(SMALL, train(logs, 0.6, rounds=15, effort=1.0)).exploitability < 0.1 * uniform
    monkeypatch.setattr(NetworkPolicies, "_project", lambda *_: None)
    assert tz.score(SMALL, train(logs, 0.6, rounds=15, effort=1.0)).exploitability > 0.7 * uniform


def test_player_2_answers_player_1s_new_policy(monkeypatch):
    asked = []

    def watched(games, logits, *rest):
        asked.append(logits)
        return mirror.mirror_steps(games, logits, *rest)

    monkeypatch.setattr("torchtzmg.trainers.minimax.mirror_steps", watched)
    train(tz.collect(SKEWED, 300), 1, rounds=1, caution=0)
    (first_before, second_before), (first_after, second_after) = asked
    assert np.abs(first_after - first_before).max() > 0.05
    assert np.array_equal(second_after, second_before)


def test_each_player_fears_the_untried_moves_on_which_folds_disagree():
    config = TrainConfig(gamma=1)
    columns = {
        "episode": np.arange(90),
        "action_1": np.arange(90) % 2,
        "action_2": [0] * 90,
        "reward": [-1, 0, 0, 1, 0, 0] * 15,
    }
    logs = tz.load_logs(columns, ends="terminated", actions=[[0, 1, 2]])
    nuisances = fit_nuisances(sample_of(logs, config), replace(config, nuisances="tabular"))
    for table, guess in zip(nuisances.dynamics.tables, [-0.9, -0.9, -0.5, 0, 0], strict=True):
        table.reward[0, 1:, 0] = guess
    uniform = nuisances.sample.states.uniform()
    first, second = (pessimism(nuisances.follow(uniform), uniform, player, 0.1)[0, :, 0] for player in (0, 1))
    assert first[:2] == pytest.approx([0, 0]) and first[2] < -0.05 < 0.05 < second[2]


def test_the_model_network_generalises_on_continuous_states():
    logs, game = tz.collect("dribble", 1200, seed=3), tz.make_game("dribble")
    states, table = game.tabulated.table(game.gamma)

    def exploitability(**settings):
        first, second = train(logs, game.gamma, rounds=8, effort=0.4, folds=3, **settings).profile.at(
            game.views(states)[0]
        )
        return table.best_response(second, 0, 1e-3)[0] + table.best_response(first, 1, 1e-3)[0]

    assert exploitability() < 0.35 < 0.5 < exploitability(model_network=Blind)  # uniform play has 0.59


def test_drl_repairs_a_q_network_that_cannot_see_the_state():
    logs = tz.collect(SMALL, 600, seed=4)
    drl, dm = (
        tz.score(SMALL, train(logs, 0.6, rounds=20, effort=0.5, nuisances="network", q_network=Blind, estimator=name))
        for name in ("drl", "dm")
    )
    assert drl.exploitability < 0.25 * dm.exploitability


def test_the_check_against_the_clone_sees_drls_correction_too():
    game = tz.make_game("random(states=30,seed=7)")
    run = train(tz.collect(game, 400), game.gamma, rounds=8, effort=0.3, folds=3, nuisances="network", q_network=Blind)
    assert tz.score(game, run).exploitability < 0.25 * tz.score(game, "uniform").exploitability


@pytest.mark.parametrize("visited", [0, 1])
def test_the_ratio_says_which_states_a_limited_policy_must_serve(visited):
    """Each of two states wants its own action, and the policy cannot tell them apart."""
    rng = np.random.default_rng(0)
    state, action = rng.integers(2, size=(2, 2000))
    columns = {"episode": np.arange(2000), "obs_s": state, "action_1": action, "reward": 1.0 * (state == action)}
    config = TrainConfig(gamma=1, rounds=4, caution=0)
    nuisances = fit_nuisances(sample_of(tz.load_logs(columns, ends="terminated"), config), config)
    nuisances = replace(nuisances, ratio=Given(lambda _: 2.0 * (state == visited)))
    assert MinimaxTrainer(nuisances, config, Blind).train().probs([[0]])[0][0, visited] > 0.6


@pytest.mark.parametrize("setting", [{"learning_rate": 1e-4}, {"batch_size": 8}])
def test_optimiser_settings_reach_the_networks(setting):
    logs = tz.collect(SMALL, 300)
    usual, changed = (train(logs, **own).profile.probs([[0], [1]])[1] for own in ({}, setting))
    assert np.abs(np.log(usual / changed)).max() > 0.1
