"""Runs as the first release wrote them, one for each kind of profile, beside what that release predicted."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import plain_network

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
