from datetime import date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import SMALL, naming_game, one_step

import torchtzmg as tz
from torchtzmg.data.provenance import digest, fingerprints, seen_in_training

GAMES = naming_game(2000)


def test_a_state_without_the_prefix_is_refused_until_it_is_placed():
    frame = GAMES.rename({"obs_side": "Side"})
    with pytest.raises(tz.InputError, match="obs_side=Side"):
        tz.load_logs(frame)
    assert digest(tz.load_logs(frame, columns={"obs_side": "Side"})) == digest(tz.load_logs(GAMES))
    assert tz.load_logs(frame, ignore=["Side"]).schema.names == []


def test_columns_that_matter_only_together():
    x, y, action = np.random.default_rng(0).integers(2, size=(3, 2000))
    with pytest.raises(tz.InputError, match="'x' and 'y'"):
        tz.load_logs(one_step(x=x, y=y, action_1=action, reward=1 * (action == x ^ y)))


def test_half_a_state_marks_the_results():
    frame = GAMES.rename({"obs_side": "side"}).with_columns(obs_other=np.arange(2000) % 3)
    found = tz.exploitability(frame, "uniform")["drl"]
    assert not found.reliable and "obs_side=side" in " ".join(found.warnings)


def test_a_second_player_under_another_name():
    with pytest.raises(tz.InputError, match="action_2=their_move"):
        tz.load_logs(GAMES.rename({"action_2": "their_move"}))


@pytest.mark.parametrize("game", ["soccer", "dribble", "rbrps2", "rbrps1"])
def test_harmless_columns_are_named_and_raise_no_doubt(game):
    logs, rng = tz.collect(game, 600), np.random.default_rng(0)
    frame = logs.to_frame().with_columns(
        won=pl.col("reward").sum().over("episode") > 0,
        score=pl.col("reward").cum_sum().over("episode"),
        done=pl.col("terminated"),
        clock=pl.int_range(pl.len()),
        junk=rng.normal(size=len(logs)),
        referee=rng.choice(list("abcdef"), len(logs)),
        twice=pl.col("action_1").cast(pl.String) + "!",
        reward_2=-pl.col("reward"),
    )
    found = tz.load_logs(frame)
    assert found.doubts == () and "not used: won, score, done" in found.describe()


def test_a_reward_for_each_player():
    frame = GAMES.rename({"reward": "reward_1"})
    constant_sum = frame.with_columns(reward_2=1 - pl.col("reward_1"))
    assert digest(tz.load_logs(constant_sum)) == digest(tz.load_logs(GAMES))
    with pytest.raises(tz.InputError, match="not zero-sum"):
        tz.load_logs(frame.with_columns(reward_2=pl.col("action_2")))


def test_shuffled_rows_whose_order_has_another_name():
    frame = tz.collect(SMALL, 30).to_frame().drop("next_obs_state", "terminated", "truncated").rename({"step": "turn"})
    with pytest.raises(tz.InputError, match="step=turn"):
        tz.load_logs(frame.sample(fraction=1, shuffle=True, seed=0), ends="truncated")


@pytest.mark.parametrize("base", [2**52 + 1, 2**60])
def test_large_ids_stay_apart(base):
    frame = GAMES.with_columns(pl.col("obs_side") + base)
    table = pl.DataFrame({"obs_side": [base, base + 1], "p1_0": [1, 0], "p1_1": [0, 1], "p2_0": 0.5, "p2_1": 0.5})
    assert tz.evaluate(frame, table, "drl")["drl"].estimate == pytest.approx(0.75)
    with pytest.raises(tz.InputError, match="rounded"):
        tz.load_logs(GAMES.with_columns((pl.col("episode") + 2**60).cast(float)))


@pytest.mark.parametrize("marker", ["NaN", "NA", "#N/A", "null"])
def test_a_missing_action_is_no_action_unless_declared(marker):
    frame = one_step(action_1=["left", marker, "right"], reward=[0, 1, 2])
    with pytest.raises(tz.InputError, match=r"row 2, column action_1.*missing"):
        tz.load_logs(frame)
    assert tz.load_logs(frame, actions=[["left", "right", marker]]).actions[:, 0].tolist() == [0, 2, 1]


@pytest.mark.parametrize(
    "values",
    [
        [date(2024, 1, 2), date(2024, 1, 13)],
        [datetime(2024, 1, 2), datetime(2024, 1, 13)],
        ["2024-01-02", "2024-01-13 00:00:00"],
        ["2024-01-02T01:00:00+01:00", "2024-01-13T00:00:00Z"],
        ["02/01/2024", "13/01/2024"],
        ["1/2/2024 0:00", "1/13/2024 12:00 AM"],
        ["02.01.2024", "13.01.2024"],
        ["2 Jan 2024", "January 13, 2024"],
    ],
)
def test_dates_are_seconds(values):
    logs = tz.load_logs(one_step(obs_when=values, action_1=[0, 1], reward=[0, 1]))
    assert logs.obs[:, 0].tolist() == [1704153600, 1704153600 + 11 * 86400]


@pytest.mark.parametrize(
    "values",
    [["1,200.00", "-0.50"], ["1.200,00", "-0,50"], ["1 200,0", "-0,5"], ["$1,200.00", "-$0.50"], ["120000%", "-50 %"]],
)
def test_formatted_numbers_are_not_categories(values):
    assert tz.load_logs(one_step(obs_x=values, action_1=[0, 1], reward=[0, 1])).obs[:, 0].tolist() == [1200, -0.5]


def test_a_date_that_reads_two_ways():
    with pytest.raises(tz.InputError, match="day or the month"):
        tz.load_logs(one_step(obs_when=["01/02/2024", "03/02/2024"], action_1=[0, 1], reward=[0, 1]))


def test_a_named_index_is_a_column():
    frame = pd.DataFrame(GAMES.to_dict(as_series=False)).set_index(["episode", "obs_side"])
    assert digest(tz.load_logs(frame)) == digest(tz.load_logs(GAMES))


def test_groups_and_weights_are_kept_by_splitting_saving_and_streaming():
    frame = GAMES.with_columns(Match=pl.col("episode") // 10, n=1 + pl.col("episode") % 3)
    logs = tz.load_logs(frame, group="Match", weight="n")
    rest, held_out = logs.split(0.25)
    assert held_out.n_episodes == 500 and not set(rest.group) & set(held_out.group)
    logs.save("logs.parquet")
    assert digest(tz.load_logs("logs.parquet")) == digest(logs) != digest(tz.load_logs(GAMES))
    shards = list(tz.stream_logs("logs.parquet", 500))
    assert len(shards) == 4 and sum(shard.group.n_unique() for shard in shards) == 200
    with pytest.raises(tz.InputError, match="row 2, column step"):
        tz.load_logs(tz.collect(SMALL, 5).to_frame(), group="step")


RENUMBERED = pl.col("episode") + 10_000
SHUFFLED = pl.col("episode").shuffle(0) + 10_000
ROUNDED = pl.col("obs_x", "reward").round(1)


@pytest.mark.parametrize(
    ("continuous", "changes"),
    [(False, [RENUMBERED]), (False, [SHUFFLED]), (True, [SHUFFLED]), (True, [ROUNDED]), (True, [ROUNDED, RENUMBERED])],
)
def test_training_games_are_recognised_and_fresh_ones_are_not(continuous, changes):
    def games(seed):
        rng = np.random.default_rng(seed)
        x, reward = rng.normal(size=(2, 1500)) if continuous else rng.integers(6, size=(2, 1500))
        return one_step(obs_x=x, action_1=rng.integers(3, size=1500), reward=reward)

    def seen(frame):
        return seen_in_training(fingerprints(tz.load_logs(frame.with_columns(changes))), trained).mean()

    trained = fingerprints(tz.load_logs(games(0)))
    assert [seen(games(seed)) for seed in range(4)] == [1, 0, 0, 0]
    assert seen(games(0).with_columns(reward=games(1)["reward"])) == 0


def hidden(**columns):
    """The side decides the reward, and only these columns show it."""
    return GAMES.drop("obs_side").with_columns(**columns)


SIDE, NOISE = GAMES["obs_side"].to_numpy(), np.random.default_rng(1).integers(20, size=(7, 2000))


@pytest.mark.parametrize(
    "frame",
    [
        hidden(hand_total=SIDE),
        hidden(board=np.column_stack([SIDE, 1 - SIDE])),
        hidden(x=np.append(np.nan, (SIDE + NOISE[0] / 40)[1:])),
        hidden(cell=SIDE + 2 * NOISE[0]),
        hidden(**{f"n{i}": NOISE[i] for i in range(6)}, x=NOISE[6] % 2, y=SIDE ^ (NOISE[6] % 2)),
        one_step(action_1=SIDE, other=NOISE[0] % 2, reward=np.array([[1, -1], [0.5, -0.5]])[SIDE, NOISE[0] % 2]),
    ],
)
def test_other_shapes_of_a_forgotten_column(frame):
    with pytest.raises(tz.InputError, match="not read"):
        tz.load_logs(frame)


def test_named_folders_count_however_the_files_are_given():
    for prefix in ("obs_side=", ""):
        paths = [Path(f"by-{len(prefix)}/{prefix}{side}/games.parquet") for side in (0, 1)]
        for side, path in enumerate(paths):
            path.parent.mkdir(parents=True)
            GAMES.filter(obs_side=side).drop("obs_side").write_parquet(path)
        columns = {} if prefix else {"obs_side": "folder"}
        assert digest(tz.load_logs(paths, columns=columns)) == digest(tz.load_logs(GAMES))
    with pytest.raises(tz.InputError, match="folder"):
        tz.load_logs(paths)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"episode": [0, 0, 1, 1] * 2}, "comes back"),
        ({"episode": [*"abcdefg", "Total"]}, "totals"),
        ({"timeout": [0, 1] * 4}, "truncated=timeout"),
        ({"reward": ["1,200", "950"] * 4, "prob_1": ["0,5"] * 8}, "thousands"),
        ({"action_2": [0] * 8, "reward_opponent": [0, 1] * 4}, "not zero-sum"),
    ],
)
def test_what_would_be_misread_is_refused(columns, message):
    with pytest.raises(tz.InputError, match=message):
        tz.load_logs({"episode": np.arange(8), "action_1": [0] * 8, "reward": [0] * 8} | columns, ends="terminated")


def test_labels_that_only_look_like_numbers_or_dates():
    frame = one_step(
        obs_shape=["4-4-2", "4-2-3-1"], obs_bits=["0101", "101"], obs_x=[0.5, 1e20], action_1=[0, 1], reward=[0, 1]
    )
    logs = tz.load_logs(frame.with_columns(episode=pl.Series(["1", "1,000"]), blob=b"\xff"))
    assert logs.schema.categorical.tolist() == [True, True, False] and logs.n_episodes == 2


def test_recoded_rewards_do_not_split_the_training_games():
    frame = GAMES.with_columns(pl.col("reward") * 100)
    assert seen_in_training(*(fingerprints(tz.load_logs(each)) for each in (frame, GAMES))).all()
