import bz2
import csv
import gzip
import lzma
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from support import naming_game, one_step

import torchtzmg as tz
from torchtzmg.data import files
from torchtzmg.data.provenance import digest

FRAME = naming_game(60).with_columns(
    obs_fine=np.random.default_rng(0).normal(size=60) * 1e-12,
    action_1=pl.col("action_1").replace_strict([0, 1], ["é", "€"]),
)
TEXT = FRAME.write_csv()


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("week/part-2.csv", FRAME[:20].write_csv())
        archive.writestr("week/part-10.csv", FRAME[20:].write_csv())
        archive.writestr("__MACOSX/._part-2.csv", b"\0")


def workbook(path):
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("Notes").write(0, 0, "Reward is in points")
        FRAME[:20].write_excel(book, "Monday", position="B3")
        FRAME[20:].write_excel(book, "Tuesday")


def pandas_json(orient):
    return lambda path: pd.DataFrame(FRAME.drop("obs_fine").to_dict(as_series=False)).to_json(path, orient=orient)


WRITERS = {
    "games.csv.gz": lambda path: path.write_bytes(gzip.compress(TEXT.encode())),
    "games.csv.bz2": lambda path: path.write_bytes(bz2.compress(TEXT.encode())),
    "games.jsonl.xz": lambda path: path.write_bytes(lzma.compress(FRAME.write_ndjson().encode())),
    "windows.csv": lambda path: path.write_bytes(TEXT.replace("\n", "\r\n").encode("cp1252")),
    "unicode.txt": lambda path: path.write_bytes(FRAME.write_csv(separator="\t").encode("utf-16")),
    "games.zip": zipped,
    "games.xlsx": workbook,
    "games.json": FRAME.write_json,
    "games.feather": FRAME.write_ipc,
    "games.arrows": FRAME.write_ipc_stream,
    "games[v2].PARQ": FRAME.write_parquet,
} | {f"pandas-{orient}.json": pandas_json(orient) for orient in ("columns", "split", "table")}


@pytest.mark.parametrize("name", WRITERS)
def test_every_kind_of_file_gives_the_same_logs(name):
    WRITERS[name](Path(name))
    found, wanted = tz.load_logs(name), tz.load_logs(FRAME.drop("obs_fine") if "pandas" in name else FRAME)
    assert found.schema == wanted.schema
    np.testing.assert_allclose(found.obs, wanted.obs, rtol=1e-14)
    assert (found.actions.tolist(), found.reward.tolist()) == (wanted.actions.tolist(), wanted.reward.tolist())


def test_a_folder_says_what_it_left_out_and_refuses_what_it_cannot_place():
    Path("logs/obs_pitch=very%20wet").mkdir(parents=True)
    Path("logs/obs_pitch=dry").mkdir()
    FRAME[:20].write_parquet("logs/obs_pitch=very%20wet/a.parquet")
    FRAME[20:].write_csv("logs/obs_pitch=dry/b.csv")
    for name in ("README.md", "_SUCCESS", "notes.txt"):
        Path("logs", name).write_text("Week 3")
    logs = tz.load_logs("logs")
    assert logs.to_frame()["obs_pitch"].to_list() == ["very wet"] * 20 + ["dry"] * 40
    assert "README.md" in logs.describe() and "notes.txt" in logs.describe()
    Path("logs/more.dat").write_text(TEXT)
    with pytest.raises(tz.InputError, match=r"more\.dat"):
        tz.load_logs("logs")


def days(with_step, flags, seeds=(0, 1)):
    for day, seed in enumerate(seeds):
        step = np.arange(90) % 3
        frame = pl.DataFrame(
            {"episode": np.arange(90) // 3, "action_1": np.random.default_rng(seed).integers(4, size=90)}
        )
        frame = frame.with_columns(reward=1, **({"step": step} if with_step else {}))
        (frame.with_columns(terminated=step == 2) if flags else frame).write_parquet(f"day-{day}.parquet")
    return [f"day-{day}.parquet" for day in range(len(seeds))]


@pytest.mark.parametrize("read", [tz.load_logs, lambda paths, **options: tz.stream_logs(paths, **options)[0]])
def test_ids_that_restart_in_each_file(read):
    for evidence in ((True, False), (False, True)):
        assert read(days(*evidence), ends="terminated").returns().tolist() == [3] * 60
    assert read(days(True, True, seeds=(0, 0))).n_episodes == 30
    with pytest.raises(tz.InputError, match=r"day-1.*earlier file"):
        read(days(False, False), ends="terminated")


def test_an_episode_may_run_on_into_the_next_file():
    frame = pl.read_parquet(days(False, False)[0])
    frame[:40].write_csv("part-2.csv")
    frame[40:].write_csv("part-10.csv")
    for name in Path().glob("day-*"):
        name.unlink()
    assert digest(tz.load_logs(".", ends="terminated")) == digest(tz.load_logs(frame, ends="terminated"))


def test_a_quotation_mark_inside_a_cell_is_text_and_an_open_one_is_refused():
    rows = [f"{row},0,{row},1,{note}" for row, note in enumerate(['6"', "x", '5"', "y"])]
    Path("logs.csv").write_text("\n".join(["episode,action_1,reward,terminated,note", *rows]))
    assert tz.load_logs("logs.csv").reward.tolist() == [0, 1, 2, 3]
    Path("logs.csv").write_text(Path("logs.csv").read_text().replace(",x", ',"x').replace('5"', "5"))
    with pytest.raises(tz.InputError, match=r"row 3.*quotation"):
        tz.load_logs("logs.csv")


def test_labels_stay_text_in_a_spreadsheet():
    labels = ["+A1", "-B2", "@x", "=1", "-1", "pass"]
    tz.load_logs(one_step(action_1=labels, reward=[0] * 6)).save("logs.csv")
    written = [row["action_1"] for row in csv.DictReader(Path("logs.csv").read_text().splitlines())]
    assert written == ["'+A1", "'-B2", "'@x", "'=1", "-1", "pass"]
    assert tz.load_logs("logs.csv").to_frame()["action_1"].to_list() == labels


def test_a_compressed_file_past_the_limit(monkeypatch):
    monkeypatch.setattr(files, "MAX_UNPACKED_BYTES", 100)
    WRITERS["games.csv.gz"](Path("games.csv.gz"))
    with pytest.raises(tz.InputError, match="limit"):
        tz.load_logs("games.csv.gz")


def test_a_killed_process_leaves_no_copy_of_streamed_logs(monkeypatch):
    FRAME.write_parquet("games.parquet")
    Path("scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("scratch").resolve()))
    code = "import os, torchtzmg as tz; s = tz.stream_logs('games.parquet'); print(len(s[0]), flush=True); os._exit(9)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "60\n"
    assert list(Path("scratch").iterdir()) == []
