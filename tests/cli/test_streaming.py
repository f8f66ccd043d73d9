"""Commands on logs in shards, against the same logs held whole."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import SMALL, one_step, train

import torchtzmg as tz
from torchtzmg.cli.main import main
from torchtzmg.data.shards import Shards
from torchtzmg.data.sources import open_sheet
from torchtzmg.nuisances.streaming import as_many_as_fit

SETTINGS = {"gamma": 0.6, "nuisances": "tabular", "progress": False}


@pytest.fixture
def shards(monkeypatch):
    monkeypatch.setattr("torchtzmg.nuisances.streaming.BLOCK_SHARDS", 2)
    frame = tz.collect(SMALL, 1200).to_frame().with_columns(pl.col("obs_state", "next_obs_state") / 2)
    frame.with_columns(team=pl.when(pl.col("action_1") == 0).then(pl.lit("a")).otherwise(pl.lit("b"))).write_parquet(
        "logs.parquet"
    )
    return tz.stream_logs("logs.parquet", frame.height // 6 + 1)


def test_inspect(capsys):
    tz.collect("soccer", 60).save("logs.parquet")
    main(["inspect", "logs.parquet", "--shard-rows", "1000", "--json"])
    streamed, whole = json.loads(capsys.readouterr().out), tz.inspect_logs("logs.parquet")
    assert "shards" in streamed["warnings"].pop() and 0 < whole["coverage"]["rows_at_unrepeated_states"] < 0.4
    assert streamed.pop("mean_return") == pytest.approx(whole.pop("mean_return"))
    assert streamed | {"read": ""} == whole | {"read": ""}


def test_exploit_says_what_it_scored(shards):
    found = tz.exploitability(shards, "uniform", **SETTINGS)
    assert found["drl"].low < tz.score(SMALL, "uniform", gamma=0.6).exploitability < found["drl"].high
    assert "first of 3 pieces" in found.notes[0]


def test_explain_and_ratings_cover_every_piece(shards):
    streamed, whole = (tz.explain(logs, **SETTINGS).sort("obs_state") for logs in (shards, "logs.parquet"))
    assert streamed["value"].to_numpy() == pytest.approx(whole["value"].to_numpy(), abs=0.02)
    streamed, whole = (tz.ratings(logs, "team", **SETTINGS).sort("name") for logs in (shards, "logs.parquet"))
    assert_frame_equal(streamed, whole, abs_tol=0.01, rel_tol=0.03)
    assert streamed["decisions"].to_list() == whole["decisions"].to_list()


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl", "npz"])
def test_predict_keeps_the_order_of_rows(suffix, monkeypatch):
    states = pl.DataFrame({"obs_state": np.append(np.random.default_rng(0).integers(5, size=999), 0.5)})
    states.write_parquet("states.parquet")
    train(tz.collect(SMALL, 50), out="run", method="clone", policy_class="table")
    main(f"predict run states.parquet --out whole.{suffix}".split())
    for name, cells in (("_STREAM_ABOVE", 100), ("_CELLS_AT_ONCE", 300)):
        monkeypatch.setattr(f"torchtzmg.data.shards.{name}", cells)
    sizes, predict = [], tz.predict
    monkeypatch.setattr(tz, "predict", lambda profile, sheet: sizes.append(len(sheet.frame)) or predict(profile, sheet))
    main(f"predict run states.parquet --out parts.{suffix}".split())
    assert sizes == [300, 300, 300, 100]
    assert_frame_equal(*(open_sheet(f"{name}.{suffix}").frame.cast(pl.Float64) for name in ("parts", "whole")))
    pl.concat([states, pl.DataFrame({"obs_state": [None]}, states.schema)]).write_parquet("states.parquet")
    with pytest.raises(SystemExit):
        main(f"predict run states.parquet --out bad.{suffix}".split())
    assert not list(Path().glob("*bad*"))


def test_ratings_by_a_sparse_column_keep_weights_across_pieces(monkeypatch):
    monkeypatch.setattr("torchtzmg.nuisances.streaming.BLOCK_SHARDS", 2)
    first, second = np.random.default_rng(0).integers(2, size=(2, 1200))
    first[:2], weight = (0, 1), np.append(30.0, np.ones(1199))
    logs = one_step(action_1=first, action_2=second, reward=first, times=weight, sub=["x", "x"] + [None] * 1198)
    logs.write_parquet("logs.parquet")
    shards = tz.stream_logs("logs.parquet", 200, weight="times")
    start = next(index for index, own in enumerate(shards) if own.labels is not None)
    shards = replace(shards, loaders=[*shards.loaders[start:], *shards.loaders[:start]])
    (found,) = tz.ratings(shards, "sub", "uniform", **SETTINGS).to_dicts()
    assert (found["decisions"], found["added"]) == (2, pytest.approx((0.5 - 30 * 0.5) / 31))


def matching(jackpot=False):
    """Three shards of matching pennies."""
    first, second = np.random.default_rng(0).integers(2, size=(2, 1200))
    shards = Shards.of(tz.load_logs(one_step(action_1=first, action_2=second, reward=1.0 * (first == second))), 400)
    lucky = replace(shards[2], reward=np.append(3000.0, shards[2].reward[1:]))
    return replace(shards, loaders=[*shards.loaders[:2], lambda: lucky]) if jackpot else shards


@pytest.mark.parametrize("nuisances", ["tabular", "model"])
def test_a_jackpot_outside_the_first_piece_marks_exploit(nuisances, monkeypatch):
    monkeypatch.setattr("torchtzmg.nuisances.streaming.BLOCK_SHARDS", 1)
    usual, marked = (
        tz.exploitability(matching(jackpot), "uniform", nuisances=nuisances, effort=0.05)["drl"]
        for jackpot in (False, True)
    )
    assert usual.reliable and any("far outside" in warning for warning in marked.warnings)


def test_the_bilevel_method_counts_what_it_cannot_hold(monkeypatch):
    """The first shard is matching pennies. With the others, heads on heads pays 2, so player 2 plays heads less."""
    monkeypatch.setattr("torchtzmg.nuisances.streaming.MOST_HELD_ROWS", 500)
    shards = matching()
    richer = shards.mapped(lambda logs: replace(logs, reward=logs.reward * (2 - logs.actions[:, 0])))
    mixed = replace(shards, loaders=[shards.loaders[0], *richer.loaders[1:]])
    run = train(mixed, 1, method="bilevel", rounds=20, caution=0)
    assert run.profile.probs([])[1].ravel()[0] == pytest.approx(1 / (1 + 5 / 3), abs=0.04)
    assert f"took {shards[0].n_episodes} episodes" in run.warnings[-1] and "were counted" in run.warnings[-1]
    assert run.final["bound/exploitability"] > 0
    assert "bound/exploitability" not in train(matching(jackpot=True), 1, method="bilevel").final


@pytest.mark.parametrize("settings", [{"method": "fitted-q"}, {"method": "bilevel", "q_class": "rbf"}])
def test_methods_that_hold_their_rows_say_how_many(settings, monkeypatch):
    shards = matching()
    assert not any("holds its rows" in warning for warning in train(shards, 1, rounds=1, **settings).warnings)
    monkeypatch.setattr("torchtzmg.nuisances.streaming.MOST_HELD_ROWS", 1000)
    said = f"took {len(shards[0]) + len(shards[1])} episodes at random. The rest went unused."
    assert train(shards, 1, rounds=1, **settings).warnings[-1].endswith(said)
    assert tz.evaluate(shards, "uniform", "bilevel").notes[-1].endswith(said)


def test_a_later_shard_need_not_be_enough_by_itself(monkeypatch):
    monkeypatch.setattr("torchtzmg.nuisances.streaming.MOST_HELD_ROWS", 1)
    shards = matching()
    few = shards[1].select(np.arange(shards[1].n_episodes) < 3)
    run = train(replace(shards, loaders=[shards.loaders[0], lambda: few]), 1, method="bilevel", rounds=1)
    assert "were counted" in run.warnings[0]


def test_states_that_shards_share_take_room_once(monkeypatch):
    monkeypatch.setattr("torchtzmg.nuisances.streaming._MOST_HELD_CELLS", 4 * 200)
    place, first, second = np.random.default_rng(0).integers([[200], [2], [2]], size=(3, 1200))
    logs = tz.load_logs(one_step(obs_place=place, action_1=first, action_2=second, reward=first))
    held, rest = as_many_as_fit(Shards.of(logs, 100))
    assert (len(held), len(rest)) == (1200, 0)
    monkeypatch.setattr("torchtzmg.nuisances.streaming._MOST_HELD_CELLS", 4 * 150)
    held, rest = as_many_as_fit(Shards.of(logs, 100))
    assert 100 < len(np.unique(held.obs)) <= 150 and len(held) + sum(map(len, rest)) == 1200
