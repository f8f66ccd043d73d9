import json
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from support import SKEWED

from torchtzmg.cli.main import main


@pytest.fixture
def run(capsys):
    def command(line):
        main(line.split())
        return capsys.readouterr().out

    return command


def test_from_logs_to_scores(run):
    run(f"collect {SKEWED} --episodes 600 --out logs.csv")
    assert json.loads(run("inspect logs.csv --json"))["episodes"] == 600
    run("train logs.csv --gamma 1 --holdout 0.5 --out run --rounds 5")
    assert json.loads(run(f"score {SKEWED} --profile run --json"))["exploitability"] < 0.01
    values = json.loads(run("evaluate logs.csv --profile run --json"))
    assert list(values) == ["is", "mis", "dm", "dr", "drl"]
    assert values["drl"]["estimate"] == pytest.approx(0.2, abs=0.01)
    assert json.loads(run("exploit logs.csv --profile uniform --json"))["drl"]["estimate"] == pytest.approx(0.5)
    assert "uniform - run" in run("evaluate logs.csv --profile run --profile uniform --estimator dm")
    run("predict run logs.csv --out table.csv")
    assert pl.read_csv("table.csv")["p1_0"].to_list() == pytest.approx([0.4] * 600, abs=0.01)
    assert json.loads(run(f"tournament {SKEWED} table.csv uniform --json"))["win_rate"][1][1] == pytest.approx(
        0.5, abs=0.03
    )
    assert Path(run("report run").strip()).is_file()


def test_own_columns_and_networks(run):
    Path("mine.py").write_text("from torch import nn\ndef small(shape, n): return nn.Linear(shape[0], n)\n")
    rows = [f"{i};{i % 2};{'ab'[i // 2 % 2]};{i // 4 % 2};{i % 3},5" for i in range(60)]
    Path("mine.csv").write_text("\n".join(["Game;Zone;Us;Them;Points", *rows]))
    names = "episode=Game obs_zone=Zone action_1=Us action_2=Them reward=Points"
    names = " ".join(f"--column {pair}" for pair in names.split())
    run(f"train mine.csv {names} --categorical Zone --ends terminated --policy-network mine:small --rounds 2 --out run")
    run("predict run mine.csv --column obs_zone=Zone --policy-network mine:small --out table.csv")
    assert pl.read_csv("table.csv").columns == ["obs_zone", "p1_a", "p1_b", "p2_0", "p2_1"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train absent.csv --gamma 0.9", "absent.csv does not exist"),
        ("train logs.csv", "--gamma"),
        ("train logs.csv --gamma 1.5", "between 0 and 1"),
        ("train logs.csv --gamma 1 --q-network nowhere:f", "Cannot import"),
        ("train logs.csv --gamma 1 --game soccer", "obs_stage"),
        ("train logs.csv --gamma 1 --device quantum", "device"),
        ("evaluate logs.csv --profile equilibrium --gamma 1", "named game"),
        ("evaluate logs.csv --profile uniform --gamma 1 --estimator best", "must be one of"),
        ("collect soccer --episodes 0 --out more.csv", "at least 1"),
        ("collect soccer --episodes 1 --out logs.csv", "already exists"),
        ("score continuous_soccer --profile uniform", "no exact scores"),
        ("score soccer --profile logs.csv", "not a profile table"),
        ("tournament soccer uniform --games 0", "at least 1"),
        ("report .", "not a run folder"),
    ],
)
def test_mistakes_exit_with_2_and_one_message(run, capsys, line, message):
    run("collect rbrps2 --episodes 20 --out logs.csv")
    with pytest.raises(SystemExit) as stopped:
        main(line.split())
    printed = capsys.readouterr()
    assert (stopped.value.code, printed.out, printed.err.count("error:")) == (2, "", 1)
    assert message in printed.err


def test_inspect_does_not_import_torch(run):
    run("collect rbrps1 --episodes 5 --out logs.csv")
    script = "import sys, torchtzmg.cli.main as m; m.main(['inspect', 'logs.csv']); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_demo(run):
    assert "tensorboard --logdir runs/demo" in run("demo --episodes 60")
