import errno
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from filelock import FileLock
from safetensors import safe_open
from support import SMALL, noisy_network, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import torchtzmg as tz
from torchtzmg.tracking.archive import read_archive, write_archive

LOGS = tz.collect(SMALL, 40)


def checksum(run):
    with safe_open(Path(run, "profile.safetensors"), "np") as file:
        return file.metadata()["sha256"]


def curves(run):
    events = EventAccumulator(str(run)).Reload()
    return {tag: [(e.step, e.value) for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def interrupt_at(number):
    def callback(now):
        if now.number == number:
            raise KeyboardInterrupt

    return callback


def test_tensorboard_shows_everything(soccer_run):
    shown = curves(soccer_run.path)
    expected = {"value/drl", "value/drl_low", "value/drl_high", "overlap/effective_sample_size", "policy/entropy_1"}
    expected |= {f"held_out_loss/{name}" for name in ("q", "ratio", "behaviour", "model")}
    assert expected | {"exact/exploitability", "holdout/exploitability"} <= shown.keys()
    assert shown["exact/exploitability"][-1] == (
        len(soccer_run.history),
        pytest.approx(tz.score("soccer", soccer_run.path).exploitability),
    )
    assert EventAccumulator(str(soccer_run.path)).Reload().Tags()["images"] == ["pitch/policies"]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"nuisances": "network", "q_network": noisy_network, "policy_network": noisy_network},
        {"method": "minimax-q"},
        {"method": "fitted-q"},
        {"method": "bilevel", "iterate": "mixed", "q_class": "network"},
        {"policy_class": "mixture", "components": ["uniform", lambda obs: ([1, 0], [0, 0, 1])]},
    ],
    ids=["default", "networks", "minimax-q", "fitted-q", "bilevel", "mixture"],
)
def test_resuming_matches_an_unbroken_run(settings):
    train(LOGS, out="whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        train(LOGS, out="broken", callbacks=[interrupt_at(3)], **settings)
    with pytest.raises(tz.InputError, match="--resume"):
        tz.load_profile("broken")
    train(LOGS, out="broken", resume=True, **settings)
    assert checksum("broken") == checksum("whole")
    assert curves("broken") == curves("whole")


def test_a_full_disk(monkeypatch):
    train(LOGS, out="whole")
    calls, fsync = iter(range(99)), os.fsync

    def failing(descriptor):
        if next(calls) >= 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", failing)
        with pytest.raises(OSError, match="No space"):
            train(LOGS, out="broken")
    assert read_archive(Path("broken/checkpoint.safetensors"))["trainer"]["round"] == 1
    assert checksum(train(LOGS, out="broken", resume=True).path) == checksum("whole")


KILLER = """
import os, random, signal, time, torchtzmg as tz
train = tz.train
settings = dict(gamma=0.9, nuisances="network", effort=0.1, rounds=150, progress=False, resume=True)
random.seed(0)
for _ in range(20):
    child = os.fork()
    if not child:  # polars starts threads, so it must first run after the fork
        train("logs.csv", out="broken", **settings)
        os._exit(0)
    time.sleep(random.uniform(0, 0.3))
    os.kill(child, signal.SIGKILL)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
train("logs.csv", out="broken", **settings)
train("logs.csv", out="whole", **settings)
"""


def test_twenty_kills_lose_nothing():
    LOGS.save("logs.csv")
    exits = subprocess.run([sys.executable, "-c", KILLER], capture_output=True, text=True, check=True, timeout=300)
    assert exits.stdout.split().count(str(-signal.SIGKILL)) >= 10
    assert checksum("broken") == checksum("whole")
    assert curves("broken") == curves("whole")


def test_refusals_leave_the_run_alone():
    before = checksum(train(LOGS, out="run").path)
    with pytest.raises(tz.InputError, match="never overwritten"):
        train(LOGS, out="run")
    with pytest.raises(tz.InputError, match=r"gamma was 0\.9, now 0\.8"):
        train(LOGS, 0.8, out="run", resume=True)
    with pytest.raises(tz.InputError, match="logs differ"):
        train(LOGS.to_frame().with_columns(pl.col("reward") + 1e-6), out="run", resume=True)
    with FileLock("run/.lock"), pytest.raises(tz.InputError, match="Another process"):
        train(LOGS, out="run", resume=True)
    assert checksum("run") == before


def test_damaged_archives_are_refused():
    class Hostile:
        def __reduce__(self):
            return os.mkdir, ("executed",)

    path = Path("archive.safetensors")
    write_archive(path, {"weights": np.arange(50.0), "round": 3})
    whole = path.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, len(whole), 7)]
    for damaged in (whole[:-1], b"", pickle.dumps(Hostile()), *flipped):
        path.write_bytes(damaged)
        with pytest.raises(tz.InputError, match="damaged"):
            read_archive(path)
    assert not Path("executed").exists()


def test_the_report_is_self_contained_and_labels_stay_text(soccer_run):
    page = tz.report(soccer_run.path, "soccer.html").read_text()
    assert page.count('src="data:image/') == page.count("src=") == 3
    assert "Exploitability (drl)" in page
    hostile = LOGS.to_frame().with_columns(action_1=pl.format("<script>alert({})</script>", "action_1"))
    page = tz.report(train(hostile).path).read_text()
    assert "&lt;script&gt;alert(1)" in page
    assert "<script" not in page
