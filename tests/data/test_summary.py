import numpy as np
import polars as pl
import pytest
from support import SKEWED, chain

import torchtzmg as tz
from torchtzmg.data.provenance import fingerprints, seen_in_training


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
    assert (seen_in_training(tz.load_logs(frame.select(frame.columns[::-1])), trained) == expected).all()
    renumbered = tz.load_logs(frame.with_columns(pl.col("episode").cast(int) + 5000))
    assert seen_in_training(renumbered, trained)[expected].all()


@pytest.mark.parametrize("seed", range(1, 6))
def test_short_games_that_repeat_by_chance_are_kept(seed):
    trained = fingerprints(tz.collect("rbrps2", 300, seed=0))
    assert not seen_in_training(tz.collect("rbrps2", 300, seed=seed), trained).any()
    assert np.all(seen_in_training(tz.collect("rbrps2", 300, seed=0), trained))
