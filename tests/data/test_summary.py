import numpy as np
import polars as pl
import pytest
from support import SKEWED, chain

import torchtzmg as tz
from torchtzmg.data.dependence import nearest
from torchtzmg.data.provenance import fingerprints, seen_in_training


def seen(logs, trained):
    return seen_in_training(fingerprints(logs), trained)


def test_counts():
    summary = tz.inspect_logs(tz.load_logs(chain([1, 2], episodes=3, states=[0, 1], ends="truncated")))
    assert (summary["episodes"], summary["transitions"], summary["mean_return"], summary["cut_off"]) == (3, 6, 3, 3)
    assert summary["coverage"]["states"] == 2


def test_true_probabilities_raise_no_alarm(soccer_logs):
    assert not any("contradict" in w or "correlated" in w for w in tz.inspect_logs(soccer_logs)["warnings"])


@pytest.mark.parametrize("wrong", [0.2, 0.9])
def test_false_probabilities_are_found(wrong):
    frame = tz.collect(SKEWED, 1000).to_frame().with_columns(prob_2=pl.lit(wrong))
    (warning,) = tz.inspect_logs(tz.load_logs(frame))["warnings"]
    assert "contradict prob_2" in warning


def test_training_episodes_are_recognised_in_other_files(soccer_logs):
    kept, _ = soccer_logs.split(0.25)
    frame, trained = soccer_logs.to_frame(), fingerprints(kept)
    expected = soccer_logs.ids.is_in(kept.ids.implode()).to_numpy()
    assert (seen(tz.load_logs(frame.select(frame.columns[::-1])), trained) == expected).all()
    renumbered = tz.load_logs(frame.with_columns(pl.col("episode").cast(int) + 5000))
    assert seen(renumbered, trained)[expected].all()


@pytest.mark.parametrize("seed", range(1, 6))
def test_short_games_that_repeat_by_chance_are_kept(seed):
    trained = fingerprints(tz.collect("rbrps2", 300, seed=0))
    assert not seen(tz.collect("rbrps2", 300, seed=seed), trained).any()
    assert np.all(seen(tz.collect("rbrps2", 300, seed=0), trained))


def test_renumbered_logs_lose_only_as_many_short_games_as_were_trained_on():
    def games(count, short, first_id, seed):
        lengths = np.where(np.arange(count) < short, 1, 8)
        episode = np.repeat(np.arange(count), lengths)
        action = np.random.default_rng(seed).integers(9, size=len(episode)) * (episode >= short)
        return pl.DataFrame({"episode": episode + first_id, "action_1": action, "reward": 0.0})

    def load(*frames):
        return tz.load_logs(pl.concat(frames), ends="terminated")

    trained = fingerprints(load(games(1000, 300, 0, seed=0)))
    assert seen(load(games(1000, 300, 5000, seed=0), games(1000, 300, 7000, seed=1)), trained).sum() == 1000
    assert not seen(load(games(1000, 600, 0, seed=1)), trained).any()


@pytest.mark.parametrize("axes", [2, 12])
def test_the_nearest_row_is_found_on_few_axes_and_many(axes):
    among = np.random.default_rng(0).normal(size=(2000, axes))
    assert nearest(among[::-3] + 1e-6, among)[:, 0].tolist() == list(range(1999, -1, -3))
