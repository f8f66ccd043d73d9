"""Statements that hold for all logs, with recurring and with continuous states."""

from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import polars as pl
import pytest
import troubles
from hypothesis import given, settings
from hypothesis import strategies as st
from support import one_step, train

import torchtzmg as tz
from torchtzmg.config import ESTIMATORS
from torchtzmg.data.logs import join_logs
from torchtzmg.data.provenance import content_keys, fingerprints, seen_in_training

SEEDS = st.integers(0, 10_000)
MANY, FEW = settings(max_examples=12), settings(max_examples=2)
BOTH = pytest.mark.parametrize("continuous", [False, True])


def endless(seed, continuous, games=60, steps=25):
    return troubles.walks(np.random.default_rng(seed), np.full(games, steps), np.zeros(games, dtype=bool), continuous)


def values(frame, profile="uniform", **more):
    return tz.evaluate(frame, profile, gamma=0.6, effort=0.1, **more)


def alike(first, second, errors):
    return all(
        abs(first[e].estimate - second[e].estimate) <= errors * first[e].standard_error + 1e-9 for e in ESTIMATORS
    )


def written(frame, kind, pieces):
    folder, size = Path(mkdtemp(dir=".")), -(-frame.height // pieces)
    for index, part in enumerate(frame.iter_slices(size)):
        write = {"csv": part.write_csv, "json": part.write_json, "arrow": part.write_ipc, "xlsx": part.write_excel}
        write.get(kind, part.write_parquet)(folder / f"part-{index}.{kind.replace('streamed', 'parquet')}")
    return join_logs(list(tz.stream_logs(folder, 100))) if kind == "streamed" else tz.load_logs(folder)


@settings(max_examples=40)
@given(
    SEEDS,
    st.booleans(),
    st.sampled_from(["csv", "json", "arrow", "xlsx", "parquet", "streamed"]),
    st.integers(1, 12),
    st.data(),
)
def test_how_logs_are_stored_changes_neither_them_nor_their_faults(seed, continuous, kind, pieces, data):
    frame = endless(seed, continuous, 120, 3).with_columns(step=np.arange(360) % 3)
    stored = frame.select(data.draw(st.permutations(frame.columns))).sample(fraction=1, shuffle=True, seed=seed)
    stored = stored.cast({pl.Float64: data.draw(st.sampled_from([pl.Float32, pl.Float64]))})
    assert sorted(content_keys(written(stored, kind, pieces))) == sorted(content_keys(tz.load_logs(frame)))
    faults = {"reward": None, "prob_1": 50, "step": 7, "action_1": None}
    column = data.draw(st.sampled_from(list(faults)))
    spoilt = pl.when(pl.int_range(pl.len()) == seed % 360).then(faults[column]).otherwise(column).alias(column)
    with pytest.raises(tz.InputError, match=rf"part-\d+.*row \d+, column {column}"):
        written(stored.with_columns(spoilt), kind, pieces)


@BOTH
@FEW
@given(SEEDS)
def test_renumbering_and_renaming_change_only_the_folds(continuous, seed):
    frame = endless(seed, continuous)
    renumbered = frame.with_columns(episode=np.repeat(np.random.default_rng(seed).permutation(60) + 500, 25))
    renamed = renumbered.with_columns(pl.col("action_1").replace_strict([0, 1], ["z", "a"]))
    assert alike(values(frame), values(renamed), errors=2)
    assert seen_in_training(*(fingerprints(tz.load_logs(each)) for each in (renumbered, frame))).all()


@BOTH
@FEW
@given(SEEDS, st.sampled_from([-300.0, 64.0]), st.sampled_from([None, 4]))
def test_a_constant_in_the_rewards_shifts_the_value_alone(continuous, seed, constant, horizon):
    frame = endless(seed, continuous, 200, 6)
    shifted, settings = frame.with_columns(pl.col("reward") + constant), {"horizon": horizon, "effort": 0.1}
    before, after = (values(each, horizon=horizon, self_normalise=True) for each in (frame, shifted))
    for name in ESTIMATORS if horizon else ESTIMATORS[1:]:  # IS cannot see past a cut
        gain = after[name].estimate - before[name].estimate
        assert gain == pytest.approx(constant * (1 - 0.6 ** (horizon or np.inf)) / 0.4)
        assert after[name].standard_error == pytest.approx(before[name].standard_error, rel=1e-4)
    gaps = [tz.exploitability(each, "uniform", gamma=0.6, **settings)["drl"] for each in (frame, shifted)]
    assert (gaps[0].estimate, gaps[0].high) == pytest.approx((gaps[1].estimate, gaps[1].high), abs=1e-5)
    played = [train(each, 0.6, rounds=1, **settings).profile.probs([-1, 1], step=0)[0] for each in (frame, shifted)]
    np.testing.assert_allclose(*played, atol=1e-6)


COLUMN_CHANGES = {
    "rescaled": lambda frame, rng: frame.with_columns(pl.col("obs_x") * 1e6 + 1e9),
    "constant": lambda frame, rng: frame.with_columns(obs_more=7),
    "clock": lambda frame, rng: frame.with_columns(obs_more=1.7e9 + pl.int_range(pl.len()) * 60),
    "noise": lambda frame, rng: frame.with_columns(obs_more=rng.normal(size=frame.height)),
    "wild": lambda frame, rng: frame.with_columns(frame["obs_x"].scatter(int(rng.integers(frame.height)), 1e12)),
}


@pytest.mark.parametrize("change", COLUMN_CHANGES)
@settings(max_examples=2)
@given(SEEDS, st.booleans())
def test_columns_that_say_nothing_new_blind_no_one(change, seed, continuous):
    rng = np.random.default_rng(seed)
    x, action = rng.uniform(-1, 1, 600) if continuous else rng.choice([-0.6, 0.6], 600), rng.integers(2, size=600)
    frame = one_step(obs_x=x, action_1=action, reward=1.0 * (action == (x > 0)), prob_1=np.full(600, 0.5))
    changed = COLUMN_CHANGES[change](frame, rng)
    asked = changed.with_columns(pl.col("^obs_more$") * 50)  # far from anything in the logs
    right = train(changed, 1, effort=0.4).profile.probs(asked)[0][np.arange(600), 1 * (x > 0)]
    assert right.mean() > 0.85
    assert all(abs(found.estimate - 0.5) < 0.08 for found in values(changed).values())


@pytest.mark.parametrize(("continuous", "examples"), [(False, MANY), (True, FEW)])
def test_cutting_games_off_keeps_the_truth_in_reach(continuous, examples):
    @examples
    @given(SEEDS, st.booleans())
    def check(seed, with_next):
        trial = troubles.cut_at_random(rng := np.random.default_rng(seed), continuous)
        fresh = pl.Series(rng.permutation(trial.frame["obs_x"]))
        following = {"next_obs_x": pl.col("obs_x").shift(-1).over("episode").fill_null(fresh)} if with_next else {}
        found = tz.evaluate(trial.frame.with_columns(**following), "uniform", gamma=troubles.GAMMA, effort=0.1)
        assert found["drl"].reliable and not found["is"].reliable
        assert abs(found["drl"].estimate - trial.truth) < 4 * found["drl"].standard_error

    check()


@BOTH
@FEW
@given(SEEDS)
def test_games_included_twice_add_no_evidence(continuous, seed):
    frame = endless(seed, continuous, steps=40)
    once, twice = values(frame), values(pl.concat([frame, frame.with_columns(pl.col("episode") + 60)]))
    assert "60 episodes are copies" in str(twice.warnings())
    assert all(twice[name].standard_error > 0.85 * once[name].standard_error for name in ESTIMATORS)


@MANY
@given(SEEDS, st.sampled_from([troubles.drifting, troubles.pooled]), st.booleans())
def test_pooled_or_drifting_logs_are_right_or_marked(seed, make, continuous):
    trial = make(rng := np.random.default_rng(seed))
    frame = trial.frame.with_columns(obs_x=rng.normal(size=3000) if continuous else rng.integers(2, size=3000))
    for found in tz.evaluate(frame, trial.profile, effort=0.05).values():
        slack = (found.high - found.low) / 2
        assert not found.reliable or found.low - slack <= trial.truth <= found.high + slack
