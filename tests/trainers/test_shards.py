import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from support import SMALL, train

import torchtzmg as tz
from torchtzmg.config import FitConfig
from torchtzmg.data.logs import join_logs
from torchtzmg.data.preparing import sample_of
from torchtzmg.data.provenance import digest
from torchtzmg.data.shards import Shards
from torchtzmg.nuisances.behaviour import Behaviour
from torchtzmg.nuisances.model import fit_dynamics


def write_folder(frame, files=3):
    """With every episode scattered over the files."""
    Path("parts").mkdir()
    for index, part in enumerate(frame.sample(fraction=1, shuffle=True, seed=0).iter_slices(frame.height // files + 1)):
        part.write_parquet(f"parts/{index}.parquet")
    return "parts"


def blurred(episodes):
    """The small game behind noisy observations, so that no state recurs."""
    frame = tz.collect(SMALL, episodes, seed=1).to_frame().drop("next_obs_state")
    return frame.with_columns(pl.col("obs_state") + np.random.default_rng(0).uniform(-0.05, 0.05, frame.height))


def test_shards_hold_exactly_the_logs():
    frame = (
        tz.collect("pursuit", 200).to_frame().with_columns(obs_kind=pl.format("k{}", pl.col("episode").str.len_bytes()))
    )
    frame = frame.drop(pl.selectors.starts_with("next_"))
    shards = tz.stream_logs(write_folder(frame), 500)
    assert len(shards) > 5
    assert digest(tz.load_logs(join_logs(list(shards)).to_frame())) == digest(tz.load_logs(frame))


@pytest.mark.parametrize("read", [tz.load_logs, lambda path: list(tz.stream_logs(path, 100))])
def test_a_bad_row_is_found_in_its_file(read):
    write_folder(tz.collect(SMALL, 30).to_frame())
    part = pl.read_parquet("parts/1.parquet")
    part[6, "reward"] = np.nan
    part.write_parquet("parts/1.parquet")
    with pytest.raises(tz.InputError, match=r"1\.parquet, row 7, column reward"):
        read("parts")


def test_recurring_states_are_counted_in_every_shard():
    shards = tz.stream_logs(write_folder(tz.collect(SMALL, 3000).to_frame()), 500)
    first, *others = shards.blocks().loaders
    config = FitConfig(gamma=0.6)
    sample = sample_of(first(), config)
    streamed, notes = fit_dynamics([sample], None, config, Shards(shards.schema, others))
    whole = fit_dynamics([sample_of(join_logs(list(shards)), config, sample)], None, config, None)[0]
    assert streamed.pooled.reward == pytest.approx(whole.pooled.reward, abs=2e-4)
    assert not notes
    assert tz.score(SMALL, train(shards, 0.6, rounds=30, nuisances="tabular")).exploitability < 0.01
    found = tz.evaluate(shards, "uniform", gamma=0.6, nuisances="tabular")["drl"]
    assert len(found.scores) == 3000
    assert found.low < tz.score(SMALL, "uniform", gamma=0.6).value < found.high < found.low + 0.03


@pytest.mark.parametrize("nuisances", ["auto", "network"])
def test_learning_across_shards(nuisances, monkeypatch):
    shards = tz.stream_logs(write_folder(blurred(600)), 3000)
    monkeypatch.setattr("torchtzmg.nuisances.streaming.BLOCK_SHARDS", 2)
    run, uniform = (
        train(shards, 0.6, rounds=20, effort=0.5, holdout=0.1, nuisances=nuisances),
        tz.score(SMALL, "uniform", gamma=0.6),
    )
    assert tz.score(SMALL, lambda obs: run.profile.probs(obs), gamma=0.6).exploitability < 0.35 * uniform.exploitability
    assert "Left out the 54" in tz.evaluate(shards, run, "is", effort=0.05, folds=2).notes[0]
    assert tz.evaluate(shards, "uniform", "drl", gamma=0.6, effort=0.5, nuisances=nuisances)[
        "drl"
    ].estimate == pytest.approx(uniform.value, abs=0.03)


def test_more_pieces_do_not_average_out_the_error_of_their_one_model(monkeypatch):
    monkeypatch.setattr("torchtzmg.nuisances.streaming.BLOCK_SHARDS", 1)
    shards = tz.stream_logs(write_folder(tz.collect("dribble", 900).to_frame()), 300)
    whole, first = (
        tz.evaluate(logs, "uniform", "drl", gamma=0.95, effort=0.1, folds=2)["drl"] for logs in (shards, shards[0])
    )
    assert len(shards) > 8 and 0.6 * first.standard_error < whole.standard_error < first.standard_error


def test_later_pieces_are_scored_by_the_first_ones_solved_model(monkeypatch):
    monkeypatch.setattr("torchtzmg.nuisances.streaming.BLOCK_SHARDS", 1)
    shards = tz.stream_logs(write_folder(blurred(600).with_columns(pl.col("obs_state") ** 2)), 3000)
    profiles = {"uniform": "uniform", "leaning": lambda obs: ([0.8, 0.2], [0.2, 0.2, 0.6])}
    monkeypatch.setattr("torchtzmg.estimators.streamed.carried_over", None)
    found = tz.compare(shards, profiles, gamma=0.6, effort=0.1, folds=2, nuisances="model").values
    assert len(shards) > 3
    for name, profile in profiles.items():
        own = found[name]["drl"]
        assert (
            len(own.scores) == 600 and own.low < tz.score(SMALL, profile, gamma=0.6).value < own.high < own.low + 0.08
        )


def test_each_process_reads_its_share_and_a_killed_one_loses_nothing():
    write_folder(blurred(500))
    settings = {"rounds": 3, "effort": 0.1, "nuisances": "network"}
    Path("job.py").write_text(
        "import os, pathlib, torchtzmg as tz\n"
        "from torchtzmg import workers\n"
        "from torchtzmg.trainers.sharded import ShardedTrainer\n"
        "shards, step = tz.stream_logs('parts', 2000), ShardedTrainer.take_part\n"
        "readers = workers.each(lambda logs: os.environ['RANK'], shards)\n"
        "pathlib.Path('readers' + os.environ['RANK']).write_text(''.join(readers))\n"
        "if os.environ['RANK'] == '1':\n"
        "    ShardedTrainer.take_part = lambda own, state: os._exit(9) if state['round'] == 2 else step(own, state)\n"
        f"tz.train(shards, 0.6, 'run', **{settings})\n"
    )
    with pytest.raises(subprocess.CalledProcessError):
        launched(2, "job.py")
    assert Path("readers0").read_text() == Path("readers1").read_text() == "00011"
    shards, rounds = tz.stream_logs("parts", 2000), []
    resumed = train(shards, 0.6, "run", resume=True, callbacks=[lambda now: rounds.append(now.number)], **settings)
    assert 1 not in rounds
    unbroken = train(shards, 0.6, shards_per_round=2, **settings)
    assert resumed.profile.probs([[2.5]])[1] == pytest.approx(unbroken.profile.probs([[2.5]])[1])


def test_two_processes_give_what_one_gives():
    write_folder(blurred(700))
    common = "parts --gamma 0.6 --shard-rows 1200 --effort 0.1 --nuisances network"

    def command(processes, line):
        return launched(processes, f"-m torchtzmg {line}")

    for processes in (1, 2):
        command(processes, f"train {common} --rounds 3 --shards-per-round 2 --out run{processes}")
    one, two = (tz.load_profile(f"run{processes}").probs([[0], [2.5]])[1] for processes in (1, 2))
    assert one == pytest.approx(two, abs=1e-6)
    one, two = (
        json.loads(command(processes, f"evaluate {common} --profile uniform --json"))["drl"] for processes in (1, 2)
    )
    assert (one["estimate"], one["low"]) == pytest.approx((two["estimate"], two["low"]), abs=1e-9)


def test_only_the_first_process_prints_and_saves_responses():
    tz.collect("rbrps1", 300).save("logs.parquet")
    printed = launched(2, "-m torchtzmg exploit logs.parquet --profile uniform --effort 0.05 --out found --json")
    assert "drl" in json.loads(printed) and tz.load_profile("found/best_response_2")


def test_every_process_returns_the_whole_run():
    Path("job.py").write_text(
        "import os, pathlib, torchtzmg as tz\n"
        "run = tz.train(tz.collect('rbrps1', 300), 1, 'run', rounds=2, effort=0.1, holdout=0.3, progress=False)\n"
        "shown = [run.history, run.held_out, run.profile.probs([]), len(run.profile.trained_on['ids'])]\n"
        "pathlib.Path(os.environ['RANK']).write_text(str(shown))\n"
    )
    launched(2, "job.py")
    assert Path("0").read_text() == Path("1").read_text() and "exploitability" in Path("1").read_text()


def launched(processes, line):
    launcher = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()}"
    words, environment = (
        f"{launcher if processes == 2 else ''} {line}".split(),
        os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )
    return subprocess.run(
        [sys.executable, *words], capture_output=True, text=True, check=True, timeout=200, env=environment
    ).stdout


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_a_later_piece_gets_the_behaviour_of_each_rows_own_fold():
    logs, config = tz.load_logs(blurred(60).drop("prob_2")), FitConfig(gamma=0.6, effort=0.1)
    sample = sample_of(logs, config)
    first = Behaviour(sample, config)
    later = Behaviour(sample_of(logs, config, sample), config, earlier=first)
    assert later.taken == pytest.approx(first.taken, rel=1e-5) and "_joint" not in vars(later)
