from dataclasses import replace

import numpy as np
import pytest
from support import SMALL

import torchtzmg as tz
from torchtzmg.config import FitConfig
from torchtzmg.data.preparing import make_sample
from torchtzmg.data.states import find_keys, row_keys
from torchtzmg.losses.score import score
from torchtzmg.nuisances.choice import fit_nuisances


def skewed(obs):
    return [0.7, 0.3], [0.2, 0.3, 0.5]


@pytest.mark.parametrize("kind", ["tabular", "model", "network"])
def test_each_nuisance_is_right_on_its_own(kind):
    frame = tz.collect(SMALL, 500, seed=2).to_frame().drop("prob_1", "prob_2")
    found = tz.evaluate(frame, skewed, gamma=0.7, nuisances=kind)
    truth = tz.score(SMALL, skewed, gamma=0.7).value
    for estimate in found.values():
        assert estimate.estimate == pytest.approx(truth, abs=0.1)
        assert estimate.low - 0.02 < truth < estimate.high + 0.02


def test_the_ratio_network_learns_where_a_profile_goes():
    """Far from the logged players, so that a ratio which ignores the state is plainly wrong."""
    game = tz.make_game("random(states=6,actions=(2,1),branching=1,seed=5)")
    sample = make_sample(tz.collect(game, 400), 0.8)
    states, table = game.tabulated.table(0.8)
    policy = np.tile([0.97, 0.03], (len(states), 1)), np.ones((len(states), 1))
    exact = table.visits(policy)[find_keys(row_keys(sample.states.obs), row_keys(states.obs))]

    def error(**settings):
        fitted = fit_nuisances(sample, FitConfig(nuisances="network", **settings)).follow(policy, final=True)
        return np.abs(fitted.visits[0] - exact).sum() / exact.sum()

    assert error() < 0.1 < 0.3 < error(learning_rate=1e-12)


@pytest.mark.parametrize("kind", ["tabular", "model", "network"])
def test_a_fold_never_sees_its_own_episodes(kind):
    sample = make_sample(tz.collect(SMALL, 60), 0.5)
    # Rewards are shuffled within fold 0, which keeps their range.
    reward, own = sample.logs.reward.copy(), sample.fold == 0
    reward[own] = np.random.default_rng(0).permutation(reward[own])
    config = FitConfig(nuisances=kind, effort=0.3)
    fits = [fit_nuisances(each, config) for each in (sample, replace(sample, logs=replace(sample.logs, reward=reward)))]
    pairs = [[fit.follow(sample.states.uniform(), final=True).q for fit in fits]]
    if kind == "model":  # its networks too, which the counts might hide
        pairs.append([np.array([prior.reward for prior in fit.model.priors]) for fit in fits])
    for before, after in pairs:
        moved = np.abs(after - before).reshape(5, -1).mean(1)
        assert moved[0] < 0.5 * moved[1:].min()


def test_correlated_players():
    rng = np.random.default_rng(0)
    first = rng.integers(2, size=4000)
    second = np.where(rng.random(4000) < 0.8, first, 1 - first)
    columns = {"episode": np.arange(4000), "action_1": first, "action_2": second, "reward": 1.0 * (first == second)}
    logs = tz.load_logs(columns | {"prob_1": np.full(4000, 0.5), "prob_2": np.full(4000, 0.5)}, ends="terminated")
    found = tz.evaluate(logs, "uniform")
    assert [estimate.estimate for estimate in found.values()] == pytest.approx([0.5] * 5, abs=0.01)
    assert "correlated" in found.notes[0]


def test_unlogged_states_get_the_right_masks():
    game = tz.make_game("oshi_zumo(coins=6,size=1,min_bid=1)")
    sample = make_sample(tz.collect(game, 100), 1.0)
    planned = fit_nuisances(sample, FitConfig(), for_planning=True).sample.states
    added, real = planned[~np.isin(planned.keys(), sample.states.keys())], game.tabulated.states
    same_obs = (added.obs[:, None] == real.obs).all(2).any(1)
    assert same_obs.any()
    assert np.isin(added.keys()[same_obs], real.keys()).all()


def test_the_model_beats_tables_where_cells_are_untried(soccer_logs):
    sample, truth = make_sample(soccer_logs, 0.9), tz.score("soccer", "uniform").value
    fitted = {kind: fit_nuisances(sample, FitConfig(nuisances=kind)) for kind in ("model", "tabular")}
    assert fitted["model"].dynamics.held_out_loss < 0.2 * fitted["tabular"].dynamics.held_out_loss
    assert score(fitted["model"].follow(sample.states.uniform()), "dm").scores.mean() == pytest.approx(truth, abs=0.02)


def test_a_single_sweep_does_not_clear_a_failure_to_converge():
    sample = make_sample(tz.collect(SMALL, 20), 0.5)
    ratio = fit_nuisances(sample, FitConfig(nuisances="network", effort=0.1)).ratio
    ratio.settled = False
    ratio.follow(tuple(policy[None] for policy in sample.states.uniform()), final=False)
    assert not ratio.settled
