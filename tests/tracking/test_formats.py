"""Runs as the first release wrote them, one for each kind of profile, beside what that release predicted."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import plain_network, train

import torchtzmg as tz

STORED = Path(__file__).parent / "format_1"


@pytest.mark.parametrize("name", sorted(path.parent.name for path in STORED.glob("*/expected.csv")))
def test_format_1_opens_whole(name):
    expected = pl.read_csv(STORED / name / "expected.csv")
    profile = tz.load_profile(STORED / name, plain_network if name == "own_network" else None)
    assert len(profile.trained_on["ids"]) >= 20
    found = tz.predict(profile.members[-1] if name == "mixed_iterate" else profile, expected)
    found.write_csv("found.csv")
    assert_frame_equal(pl.read_csv("found.csv"), expected, abs_tol=1e-5, check_dtypes=False)


def test_a_newer_format_is_refused():
    shutil.copytree(STORED / "table", "run")
    record = json.loads(Path("run/run.json").read_text())
    Path("run/run.json").write_text(json.dumps(record | {"format_version": 99}))
    with pytest.raises(tz.InputError, match="Upgrade"):
        tz.load_profile("run")


def test_an_unfinished_format_1_run_resumes_and_a_finished_one_is_kept():
    logs = STORED / "unfinished_logs.csv"
    shutil.copytree(STORED / "unfinished", "unfinished")
    resumed = train(logs, out="unfinished", policy_class="table", resume=True)
    fresh = train(logs, out="fresh", policy_class="table")
    assert resumed.history == fresh.history
    assert tz.load_profile("unfinished").probs([[0]])[1] == pytest.approx(fresh.profile.probs([[0]])[1])
    shutil.copytree(STORED / "table", "finished")
    kept = train(logs, out="finished", policy_class="table", resume=True)
    assert len(kept.history) == 4
    assert Path("finished/profile.safetensors").read_bytes() == (STORED / "table/profile.safetensors").read_bytes()
    assert "<html" in tz.report("finished").read_text()
