import numpy as np
import polars as pl
import pytest
import troubles
from scipy.signal import lfilter
from scipy.special import expit
from support import naming_game, one_step, train

import torchtzmg as tz
from torchtzmg.cli.main import main
from torchtzmg.config import ESTIMATORS, FitConfig
from torchtzmg.data.preparing import sample_of
from torchtzmg.estimators.intervals import heavy_tailed

MARKED = {
    "A deterministic logger, continuous states": "never make",
    "A drifting logger, without probabilities": "Drift",
    "Heavy tails (lognormal, 1.5)": "Heavy tails",
    "Heavy tails (lognormal, 2.5)": "Heavy tails",
}


def near(found, truth):
    return abs(found.estimate - truth) < 4 * found.standard_error


@pytest.mark.parametrize("kind", troubles.CLEAN | troubles.TROUBLES)
def test_the_right_answer_or_the_right_mark(kind):
    trial = (troubles.CLEAN | troubles.TROUBLES)[kind](np.random.default_rng(1))
    results = trial.results(*ESTIMATORS, effort=0.3)
    if kind in MARKED:
        assert not any(found.reliable for found in results.values()) and MARKED[kind] in str(results.warnings())
    else:
        assert results["drl"].reliable and near(results["drl"], trial.truth)
        assert all(not found.reliable or near(found, trial.truth) for found in results.values())
    assert kind in troubles.TROUBLES or not results.warnings()


def test_a_deterministic_logger_is_noticed_without_probabilities_and_by_exploit():
    assert not troubles.deterministic(np.random.default_rng(0), logged=False).results("drl")["drl"].reliable
    frame = troubles.deterministic(np.random.default_rng(0)).frame
    as_logged = tz.exploitability(frame, lambda obs: np.where(obs > 0, [0, 1.0], [1.0, 0]), effort=0.2)
    assert not as_logged["drl"].reliable


@pytest.mark.parametrize("logged", [True, False])
def test_drift_does_not_train_the_worse_action(logged):
    run = train(troubles.drifting(np.random.default_rng(0), logged).frame, 1, effort=1)
    assert run.profile.probs([0])[0][0, 0] > 0.9 and bool(run.warnings) != logged


@pytest.mark.parametrize(("periods", "ids_in_order"), [(2, True), (2, False), (20, True)])
def test_sharp_or_repeated_drift_is_marked_whatever_the_ids(periods, ids_in_order):
    rng, late = np.random.default_rng(0), np.arange(4000) * periods // 4000 % 2
    action = troubles.chosen(rng, 0.1 + 0.8 * late)["action_1"]
    frame = one_step(action_1=action, reward=0.5 * late - 0.1 * action + rng.normal(0, 0.1, 4000))
    frame = frame if ids_in_order else frame.with_columns(episode=rng.permutation(4000))
    assert "Drift" in str(tz.evaluate(frame, "uniform", "drl").warnings())


def test_a_ladder_of_prizes_is_a_heavy_tail_and_a_rare_goal_is_not():
    draws = np.random.default_rng(0).geometric(0.7, 500)
    assert heavy_tailed(10.0**draws) and not heavy_tailed(1.0 * (draws > 4))


def test_skewed_scores_get_an_interval_that_leans():
    reward = 1.0 * (np.arange(200) < 12)
    found = tz.evaluate(one_step(action_1=[0] * 200, reward=reward, prob_1=[1] * 200), "uniform", "is")["is"]
    assert found.high - found.estimate > 1.15 * (found.estimate - found.low)


def test_logs_sorted_by_result_have_not_drifted():
    frame = naming_game(2000).sort("reward").with_columns(episode=np.arange(2000))
    assert tz.evaluate(frame, "uniform", "drl").warnings() == []


def test_the_error_by_group_is_that_of_the_groups_means():
    trial = troubles.players(np.random.default_rng(0))
    means = trial.frame.group_by("player").agg(pl.col("reward").mean())["reward"]
    assert trial.results("is")["is"].standard_error == pytest.approx(means.std() / 20**0.5)


@pytest.mark.parametrize("nuisances", ["tabular", "model", "network"])
def test_weights_reach_every_nuisance(nuisances):
    trial = troubles.subsampled(np.random.default_rng(0), continuous=nuisances != "tabular")
    results = trial.results(*ESTIMATORS, nuisances=nuisances, effort=0.4)
    assert [found.estimate for found in results.values()] == pytest.approx([trial.truth] * 5, abs=0.02)


def test_weights_decide_what_is_learned():
    """Action 1 wins 0.2 less often, but nearly all its losses were thrown away."""
    rng = np.random.default_rng(0)
    action = rng.integers(2, size=6000)
    won = rng.random(6000) < 0.6 - 0.2 * action
    thinned = (action == 1) & ~won
    frame = one_step(action_1=action, reward=1 * won, n=np.where(thinned, 10, 1)).filter(
        ~thinned | (rng.random(6000) < 0.1)
    )
    for method in ("minimax", "tabular", "minimax-q"):
        assert train(tz.load_logs(frame, weight="n"), 1, method=method).profile.probs([0])[0][0, 0] > 0.8


def test_rewards_on_cut_off_rows_count():
    rng = np.random.default_rng(0)
    lengths = rng.geometric(0.2, 600)
    frame = troubles.walks(rng, lengths, np.zeros(600, dtype=bool)).with_columns(reward=pl.col("truncated"))
    found = tz.evaluate(frame, "uniform", "drl", gamma=0.9)["drl"]
    assert found.estimate == pytest.approx(2, abs=0.25) and "next_obs" in str(found.warnings)


def test_a_hidden_state_shows_as_a_contradiction():
    """The first move is paid on the second step, and the observation has forgotten it."""
    moves = np.random.default_rng(0).integers(2, size=(3000, 2))
    columns = {"episode": np.arange(6000) // 2, "obs_stage": np.arange(6000) % 2, "action_1": moves.ravel()}
    logs = tz.load_logs(
        columns | {"reward": (moves[:, :1] * [0, 1]).ravel(), "prob_1": np.full(6000, 0.5)}, ends="terminated"
    )
    assert "contradict" in str(tz.evaluate(logs, lambda obs: [0.1, 0.9], "drl", gamma=1)["drl"].warnings)


@pytest.mark.parametrize("estimator", ["is", "dr", "drl"])
def test_self_normalised_errors_agree_with_the_spread_over_logs(estimator):
    def found(seed):
        frame = troubles.clean(np.random.default_rng(seed), games=150).frame.filter(
            pl.int_range(pl.len()).over("episode") < 2
        )
        logs = tz.load_logs(frame.drop("terminated", "truncated").with_columns(pl.col("reward") + 1), ends="terminated")
        return tz.evaluate(logs, "uniform", estimator, gamma=1, horizon=2, self_normalise=True, nuisances="tabular")[
            estimator
        ]

    results = [found(seed) for seed in range(60)]
    spread = np.std([each.estimate for each in results])
    assert np.mean([each.standard_error for each in results]) == pytest.approx(spread, rel=0.25)


def test_training_games_are_left_out_after_predict_and_blending(capsys):
    naming_game().write_csv("games.csv")
    run = train("games.csv", 1, "run")
    main(["predict", "run", "games.csv", "--out", "table.csv"])
    for profile in ("table.csv", tz.predict(run, "games.csv")):
        with pytest.raises(tz.InputError, match="trained the profile"):
            tz.evaluate("games.csv", profile)
    results = tz.evaluate("games.csv", pl.read_csv("table.csv"), "drl", nuisances="tabular")
    assert "not known which games" in str(results) and "were fitted" in str(results) and not results.warnings()
    logs = tz.collect("rbrps2", 200)
    with pytest.raises(tz.InputError, match="trained the profile"):
        tz.evaluate(logs, tz.blend("rbrps2", train(logs, 1), "uniform", (0.5, 0.5)), gamma=1)


def test_an_untraceable_profile_fitted_to_these_logs_still_gets_a_true_interval():
    rng = np.random.default_rng(0)
    payoffs = rng.uniform(-0.4, 0.4, size=(100, 2, 2))
    cell = np.unravel_index(rng.integers(payoffs.size, size=3000), payoffs.shape)
    frame = one_step(
        obs_s=cell[0], action_1=cell[1], action_2=cell[2], reward=np.sign(payoffs[cell] - rng.uniform(-1, 1, 3000))
    )
    profile = train(frame, 1, method="tabular", policy_class="table").profile
    first, second = profile.probs(np.arange(100))
    truth = np.mean(np.einsum("sab,sb->sa", payoffs, second).max(1) - np.einsum("sab,sa->sb", payoffs, first).min(1))
    found = tz.exploitability(frame, lambda obs: profile.probs(obs), nuisances="tabular")["drl"]
    assert found.in_sample < truth / 2 and found.low <= truth <= found.high


@pytest.mark.parametrize("games", [1, 40])
def test_a_state_that_moves_slowly_is_neither_drift_nor_a_forgotten_column(games):
    rng, steps = np.random.default_rng(0), 6000 // games
    obs = lfilter([0.14], [1, -0.99], rng.normal(size=(games, 300 + steps, 6)), axis=1)[:, 300:].reshape(-1, 6)
    play, episode = troubles.chosen(rng, expit(2 * obs[:, 0])), np.arange(6000) // steps
    columns = {
        "episode": episode,
        "match": episode // 2,
        "obs": obs,
        "reward": obs[:, 1] + play["action_1"] * obs[:, 2],
    }
    assert sample_of(tz.load_logs(columns | play, ends="truncated"), FitConfig(gamma=0.9)).doubts == ()


@pytest.mark.parametrize("make", [troubles.drifting, troubles.pooled])
def test_probabilities_cannot_undo_drift_in_games_of_several_steps(make):
    frame = make(np.random.default_rng(0)).frame.with_columns(terminated=False)
    games = pl.col("episode").gather_every(3).repeat_by(3).explode()
    found = tz.evaluate(frame.with_columns(episode=games), "uniform", "drl", gamma=0.5)["drl"]
    assert not found.reliable and "Drift" in str(found.warnings)
