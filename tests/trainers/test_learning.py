import random

import numpy as np
import polars as pl
import pytest
import torch
from support import SKEWED, SMALL, plain_network, train

import torchtzmg as tz
from torchtzmg.losses.mirror import mirror_steps

FULL = {"rounds": None, "effort": 1.0}


def exploitability(game, run):
    return tz.score(game, run).exploitability


@pytest.fixture(scope="module")
def small_logs():
    return tz.collect(SMALL, 600, seed=4)


def test_soccer_with_defaults(soccer_run):
    assert soccer_run.final["exact/exploitability"] < 0.3  # the logged players have 0.85


def test_narrow_logs_do_not_make_it_worse_than_its_teachers():
    players = tz.blend("soccer", "equilibrium", "uniform", (0.9, 0.9))
    logs = tz.collect("soccer", 1000, players, seed=5)
    for method in ("minimax", "bilevel"):
        assert exploitability("soccer", train(logs, method=method, **FULL)) < tz.score("soccer", players).exploitability


@pytest.mark.parametrize("estimator", ["is", "mis", "dm", "dr", "drl"])
@pytest.mark.parametrize("kind", ["network", "table", "mixture", "state-mixture"])
def test_every_estimator_with_every_policy_class(estimator, kind):
    components = [lambda obs: ([1, 0], [1, 0]), lambda obs: ([0, 1], [0, 1])] if "mixture" in kind else []
    run = train(tz.collect(SKEWED, 3000), 1, estimator=estimator, policy_class=kind, components=components, rounds=8)
    assert exploitability(SKEWED, run.path) < 0.1


@pytest.mark.parametrize(
    "settings",
    [
        {"estimator": "dr"},
        {"estimator": "mis"},
        {"nuisances": "network"},
        {"q_network": plain_network, "policy_network": plain_network, "effort": 0.3},
        {"method": "tabular"},
        {"method": "vi-lcb", "caution": 0.05},
        {"method": "minimax-q"},
        {"method": "fitted-q"},
        {"method": "bilevel"},
        {"method": "bilevel", "q_class": "table"},
        {"method": "bilevel", "q_class": "linear"},
    ],
    ids=lambda settings: "-".join(getattr(value, "__name__", str(value)) for value in settings.values()),
)
def test_a_game_of_several_steps(small_logs, settings):
    run = train(small_logs, 0.6, **(FULL | settings))
    assert exploitability(SMALL, run) < 0.25 * tz.score(SMALL, "uniform", gamma=0.6).exploitability
    if settings.get("method") == "bilevel":
        assert exploitability(SMALL, run) <= run.final["bound/exploitability"] <= run.final["bound/trivial"]
        assert (run.final["bound/exploitability"] < 0.5 * run.final["bound/trivial"]) == (
            "linear" not in settings.values()
        )


def test_cloning():
    logs = tz.collect(SKEWED, 2000, lambda obs: ([0.8, 0.2], [0.3, 0.7]))
    for frame in (logs.to_frame(), logs.to_frame().drop("prob_1", "prob_2")):
        first, second = train(frame, 1, method="clone", rounds=1).profile.probs([[]])
        assert (first[0, 0], second[0, 0]) == pytest.approx((0.8, 0.3), abs=0.03)


def test_a_horizon_gives_each_step_its_own_policy(small_logs):
    run = train(small_logs, 1, horizon=3, **FULL)
    assert exploitability(SMALL, run.path) < 0.2 * tz.score(SMALL, "uniform", gamma=1, horizon=3).exploitability


def test_one_seed_one_result_and_the_callers_generators_untouched(small_logs):
    def states():
        return (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            torch.get_rng_state().tolist(),
            torch.get_num_threads(),
        )

    results = []
    for _ in range(2):
        torch.rand(3), np.random.rand(3)
        before = states()
        run = train(small_logs, nuisances="network", holdout=0.1, effort=0.05)
        results.append(tz.load_profile(run.path).probs([[0], [1], [7.5]]))
        assert states() == before
    assert np.array_equal(results[0][1], results[1][1])


@pytest.mark.parametrize("nuisances", ["auto", "network"])
def test_units_do_not_matter(small_logs, nuisances):
    frame, obs = small_logs.to_frame(), np.unique(small_logs.obs)[:, None]
    rescaled = frame.with_columns(pl.col("reward") * 100, pl.col("obs_state", "next_obs_state") + 1000)
    plain, scaled = (train(each, nuisances=nuisances, rounds=10).profile for each in (frame, rescaled))
    assert scaled.probs(obs + 1000)[0] == pytest.approx(plain.probs(obs)[0], abs=0.05)


def test_an_illegal_action_has_no_effect():
    legal, zeros, uniform = np.array([[True, True, False]]), np.zeros((1, 3)), np.full((1, 3), 1 / 3)
    games = np.array([[[2, -1, -100], [-1, 1, -100], [100, 100, 100.0]]])
    first, _ = mirror_steps(games, (zeros, zeros), (uniform, uniform), (legal, legal), np.zeros(1), 200)
    assert 1 / (1 + np.exp(first[0, 1] - first[0, 0])) == pytest.approx(0.4, abs=0.002)


def test_callbacks_and_early_stopping():
    logs = tz.collect(SKEWED, 300)
    assert len(train(logs, callbacks=[lambda now: now.number == 2], rounds=9).history) == 2
    assert len(train(logs, patience=2, rounds=50, effort=1.0).history) < 10


def test_an_unsure_gain_is_not_worth_a_large_risk():
    players = tz.blend("rbrps2", "equilibrium", "uniform", (0.9, 0.9))
    run = tz.train(tz.collect("rbrps2", 100, players, seed=4), 1, seed=4, progress=False)
    assert tz.score("rbrps2", run).exploitability < 1.1 * tz.score("rbrps2", players).exploitability
