import numpy as np
import polars as pl
import pytest
from support import SKEWED, SMALL, chain

import torchtzmg as tz


def estimates(results, *names):
    return [results[name].estimate for name in names or results]


@pytest.mark.parametrize("extra", [{"next_obs_s": [0, 0, 0]}, {}])
def test_cut_off_logs_are_not_taken_for_ended_games(extra):
    columns = chain([1, 1, 1], states=[0, 0, 0], ends="truncated", **extra)
    found = tz.evaluate(columns, "uniform", gamma=0.9)
    assert estimates(found, "dm", "drl", "mis", "dr") == pytest.approx([10] * 4)
    assert not found["is"].reliable
    assert "covers 3 steps only" in found["is"].warnings[0]
    assert estimates(tz.evaluate(columns, "uniform", gamma=0.9, horizon=3)) == pytest.approx([2.71] * 5)


@pytest.mark.parametrize("normalise", [False, True])
@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl", "npz"])
def test_three_states_by_hand(suffix, normalise):
    tz.load_logs(chain([1, 10, 100], states=[0, 1, 2])).save(f"logs.{suffix}")
    assert estimates(tz.evaluate(f"logs.{suffix}", "uniform", gamma=0.5, self_normalise=normalise)) == pytest.approx(
        [31] * 5
    )


def test_a_hidden_clock_is_refused():
    with pytest.raises(tz.InputError, match="--horizon 3"):
        tz.evaluate(chain([1, 10, 100]), "uniform", gamma=0.5)
    assert estimates(tz.evaluate(chain([1, 10, 100]), "uniform", gamma=0.5, horizon=3)) == pytest.approx([31] * 5)


@pytest.mark.parametrize("normalise", [False, True])
def test_ragged_episodes_on_policy(normalise):
    rng = np.random.default_rng(0)
    parts = [pl.DataFrame(chain(rng.normal(size=n), 1, np.arange(n))) for n in [1, 2, 50] * 4]
    logs = tz.load_logs(pl.concat(part.with_columns(episode=index) for index, part in enumerate(parts)))
    found = tz.evaluate(logs, "uniform", "is", gamma=0.9, self_normalise=normalise, nuisances="tabular")
    assert found["is"].estimate == pytest.approx(logs.returns(0.9).mean())


def test_importance_sampling_by_hand():
    columns = {
        "episode": [0, 0, 1],
        "obs_s": [0, 1, 0],
        "action_1": [0, 1, 1],
        "reward": [1, 4, 2],
        "prob_1": [0.5, 0.2, 0.5],
    }
    logs, settings = tz.load_logs(columns, ends="terminated"), {"gamma": 0.5, "folds": 2, "nuisances": "tabular"}
    # The cumulative ratios are 1.2 and 2.4, then 0.8.
    assert tz.evaluate(logs, lambda obs: [0.6, 0.4], "is", **settings)["is"].estimate == pytest.approx(
        (1.2 + 4.8 + 1.6) / 2
    )
    normalised = tz.evaluate(logs, lambda obs: [0.6, 0.4], "is", self_normalise=True, **settings)
    assert normalised["is"].estimate == pytest.approx((1.2 + 1.6) / 2 + 4.8 / 3.2)


def test_no_overlap_and_unplayed_actions():
    logs = tz.load_logs(tz.collect(SKEWED, 200, lambda obs: ([1, 0], [0.5, 0.5])).to_frame(), actions=[[0, 1]])
    with pytest.raises(tz.InputError, match="No overlap"):
        tz.evaluate(logs, lambda obs: ([0, 1], [0.5, 0.5]))
    assert not any(estimate.reliable for estimate in tz.evaluate(logs, "uniform").values())
    assert not tz.exploitability(logs, lambda obs: ([1, 0], [0.5, 0.5]))["drl"].worst_case_high < 1


def test_huge_ratios_do_not_overflow():
    columns = chain(np.ones(300), 10, ends="truncated", prob_1=np.full(300, 1 / 9))
    with np.errstate(over="raise", invalid="raise"):
        found = tz.evaluate(columns, "uniform", gamma=0.9, behaviour="logged")["is"]
    assert np.isfinite([found.estimate, found.low, found.high]).all()
    assert found.clipped_share > 0.9
    assert "effective sample size" in found.warnings[0]


def test_clear_refusals():
    with pytest.raises(tz.InputError, match="5 folds need at least 5 episodes"):
        tz.evaluate(chain([1], episodes=3), "uniform")
    with pytest.raises(tz.InputError, match="--gamma"):
        tz.evaluate(tz.collect(SMALL, 10), "uniform")
    with pytest.raises(tz.InputError, match="games that end"):
        tz.evaluate(tz.collect(SMALL, 10), "uniform", gamma=1)


def test_training_episodes_are_left_out(soccer_logs, soccer_run):
    kept, _ = soccer_logs.split(0.2)
    quick = {"estimator": "drl", "nuisances": "tabular"}
    found = tz.evaluate(soccer_logs, tz.load_profile(soccer_run.path), **quick)
    assert len(found["drl"].scores) == 80
    assert "Left out the 320" in found.notes[0]
    with pytest.raises(tz.InputError, match="--in-sample"):
        tz.exploitability(kept, soccer_run.path)
    assert len(tz.evaluate(kept, soccer_run, in_sample=True, **quick)["drl"].scores) == 320


def test_intervals_cover_and_pairing_narrows_them():
    profiles = {"a": lambda obs: ([0.6, 0.4], [0.3, 0.3, 0.4]), "b": lambda obs: ([0.65, 0.35], [0.3, 0.3, 0.4])}
    truth = {name: tz.score(SMALL, profile, gamma=0.6).value for name, profile in profiles.items()}
    covered = []
    for seed in range(30):
        found = tz.compare(tz.collect(SMALL, 200, seed=seed), profiles, "all", gamma=0.6, nuisances="tabular")
        alone, paired = found.values["a"], found.differences["b - a"]["drl"]
        covered.append(
            [e.low < truth["a"] < e.high for e in alone.values()] + [paired.low < truth["b"] - truth["a"] < paired.high]
        )
    assert np.sum(covered, axis=0).min() >= 25
    assert paired.high - paired.low < 0.5 * (alone["drl"].high - alone["drl"].low)


@pytest.mark.parametrize("seed", range(3))
def test_seat_swaps_and_reward_scaling(seed):
    frame, settings = tz.collect(SMALL, 100, seed=seed).to_frame(), {"gamma": 0.7, "nuisances": "tabular"}
    seats = {"action_1": "action_2", "action_2": "action_1", "prob_1": "prob_2", "prob_2": "prob_1"}
    swapped = frame.rename(seats).with_columns(reward=-100 * pl.col("reward"))
    first, second = [0.7, 0.3], [0.2, 0.3, 0.5]
    cases = ((frame, lambda obs: (first, second)), (swapped, lambda obs: (second, first)))
    value, mirrored = (np.array(estimates(tz.evaluate(*case, **settings))) for case in cases)
    assert mirrored == pytest.approx(-100 * value)
    gap, mirrored_gap = (tz.exploitability(*case, **settings)["drl"] for case in cases)
    assert (mirrored_gap.estimate, mirrored_gap.share_2) == pytest.approx((100 * gap.estimate, 100 * gap.share_1))


@pytest.mark.parametrize("q_class", ["auto", "linear", "rbf"])
def test_the_bilevel_interval_holds_and_tightens(q_class):
    truth = tz.score(SMALL, "uniform", gamma=0.6).value
    few, many = (
        tz.evaluate(tz.collect(SMALL, n), "uniform", "bilevel", gamma=0.6, q_class=q_class)["bilevel"]
        for n in (50, 2000)
    )
    assert few.low < many.low < truth < many.high < few.high


def leaky_logs(episodes, seed, two_states):
    """Reward 1 and a 10% chance of ending per step, cut after 3 steps. At discount 0.9 the value is 1 / 0.19."""
    rng = np.random.default_rng(seed)
    lived = rng.geometric(0.1, episodes)
    lengths = np.minimum(lived, 3)
    episode = np.repeat(np.arange(episodes), lengths)
    step = np.arange(len(episode)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    columns = {
        "episode": episode,
        "action_1": 0 * step,
        "reward": 1.0 + 0 * step,
        "terminated": step == lived[episode] - 1,
    }
    return columns | ({"obs_s": step % 2} if two_states else {})


def test_unknown_next_states_do_not_inflate_the_chance_of_ending():
    found = tz.evaluate(leaky_logs(10_000, 0, two_states=True), "uniform", "drl", gamma=0.9)["drl"]
    assert found.estimate == pytest.approx(1 / 0.19, abs=0.2)


def test_dr_owns_up_to_the_error_of_q_after_a_cut():
    found = [tz.evaluate(leaky_logs(1000, seed, False), "uniform", "dr", gamma=0.9)["dr"] for seed in range(40)]
    assert sum(each.low < 1 / 0.19 < each.high for each in found) >= 35


def test_an_action_that_one_state_never_shows_is_flagged():
    rng = np.random.default_rng(0)
    state = rng.random(4000) < 0.4
    columns = {"episode": np.arange(4000), "obs_s": state, "action_1": rng.integers(2, size=4000) * ~state}
    logs = tz.load_logs(columns | {"reward": np.ones(4000), "prob_1": np.where(state, 1, 0.5)}, ends="terminated")
    assert not any(estimate.reliable for estimate in tz.evaluate(logs, "uniform").values())


def test_agreeing_episodes_do_not_give_certainty():
    wins, nothing = (tz.evaluate(chain([reward], episodes=300), "uniform")["drl"] for reward in (1, 0))
    assert wins.low == pytest.approx(0.99)
    assert not nothing.reliable
    assert not tz.evaluate(chain([1], episodes=6), "uniform")["drl"].reliable


def test_a_category_can_show_the_clock():
    columns = chain([1, 1, 1], states=["mid", "early", "late"]) | {"obs_x": np.random.default_rng(0).normal(size=120)}
    assert tz.evaluate(columns, "uniform", "is", gamma=1, effort=0.05)["is"].estimate == pytest.approx(3)
    with pytest.raises(tz.InputError, match="--horizon 3"):
        tz.evaluate(columns | {"obs_s": np.full(120, "same")}, "uniform", gamma=1)


def test_few_continuous_rows_are_weighted_by_the_behaviour():
    """Every row is its own anchor, so no held-out row meets a count, and counts cannot say how often a move is made."""
    logs = tz.collect("dribble", 500)
    found = tz.evaluate(logs, "uniform", "drl", gamma=0.95, effort=0.3)["drl"]
    assert found.reliable
    assert found.low < 0.024665 < found.high


def test_a_profile_may_heed_past_moves_that_change_no_payoff():
    """Playing 1 pays 1. The profile plays 1 twice, then copies its move from two steps back, so it always does."""
    played = (np.random.default_rng(0).random((250, 12)) < 0.4).astype(int)
    past = np.pad(played, ((0, 0), (2, 0)), constant_values=1)
    columns = {"episode": np.arange(3000) // 12, "action_1": played.ravel(), "reward": played.ravel()}
    columns |= {"obs_last": past[:, 1:-1].ravel(), "obs_before": past[:, :-2].ravel()}
    logs = tz.load_logs(columns, ends="truncated")
    found = tz.evaluate(
        logs, lambda obs: np.eye(2)[obs[:, 1].astype(int)], "dm", gamma=0.5, nuisances="model", effort=0.5
    )
    assert found["dm"].estimate == pytest.approx(2, abs=0.03)
