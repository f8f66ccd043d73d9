import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import chain

import torchtzmg as tz
from torchtzmg.data.provenance import digest

HEADER = "episode,step,obs_x,action_1,action_2,reward,terminated,truncated,prob_1"
ROWS = ["a,0,1.5,left,0,0.25,0,0,0.5", "a,1,2.5,right,2,-1,1,0,0.5", "b,0,1.5,left,3,0,0,1,0.5"]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"


def load(text, name="logs.csv", **options):
    Path(name).write_bytes(text.encode())
    return tz.load_logs(name, **options)


def test_a_clean_file():
    logs = load(CLEAN)
    assert logs.lengths.tolist() == [2, 1]
    assert logs.terminated.tolist() == [True, False]
    assert logs.reward.tolist() == [0.25, -1, 0]
    assert logs.schema.actions == (("left", "right"), (0, 2, 3))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(HEADER, HEADER.upper().replace("_", " ")),
        "Episode results, week 3\n\n" + CLEAN.replace("\nb", "\n,,,,,,,,\n\nb"),
        CLEAN.replace(",0,0,0.5", ",FALSE,False,0.5").replace(",1,0,0.5", ",TRUE,FALSE,0.5"),
        CLEAN.replace("right,2,", "right,2.0,"),
        CLEAN.replace("-1,1,0", "-1,1,1"),
        CLEAN.replace("0,0,1,0.5", "0,0,0,0.5"),
        CLEAN.replace("\n", ",\n"),
        "\n".join([HEADER, *ROWS[::-1]]),
        "\n".join([HEADER + ",note", *(row + ',"two\nlines, ""quoted"""' for row in ROWS)]),
    ],
)
def test_files_as_people_save_them(text):
    assert digest(load(text)) == digest(load(CLEAN))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.25", "NaN", "row 2, column reward"),
        ("0.25", "", "row 2, column reward"),
        ("0.25", "inf", "row 2, column reward"),
        ("0.25", '"1,250"', "row 2, column reward"),
        ("2.5", "n/a", "row 3, column obs_x.*--categorical"),
        ("1,0,0.5", "1,0", "row 3, column prob_1"),
        ("1,0,0.5", "1,0,0.5,9", "row 3, column prob_1"),
        ("truncated", "reward", "row 1, column reward"),
        ("a,1,", "a,0,", "row 3, column step"),
        ("a,1,", "a,2,", "row 3, column step"),
        ("1,0,0.5", "1,0,-0.69", "row 3.*log-probabilities"),
        ("1,0,0.5", "1,0,0", "row 3.*yet the action was taken"),
        ("1,0,0.5", "1,0,50", "row 3.*percentages"),
        ("0.25,0,0", "0.25,1,0", "row 2, column terminated"),
        ("0.25,0,0", "0.25,maybe,0", "row 2, column terminated"),
        ("right,2", "right,0.3", "row 3, column action_2"),
        ("right", "Left", "row 3, column action_1.*spelt differently"),
        ("b,0", "#N/A,0", "row 4, column episode"),
        ("reward", "points", "no column 'reward'"),
        ("terminated,truncated", "x,y", "--ends"),
        ("\n".join(ROWS), "", "empty"),
    ],
)
def test_bad_input_names_its_place(old, new, message):
    with pytest.raises(tz.InputError, match=f"logs.csv.*{message}"):
        load(CLEAN.replace(old, new))


def test_missing_and_undecodable_files():
    with pytest.raises(tz.InputError, match="does not exist"):
        tz.load_logs("absent.csv")
    Path("wide.csv").write_text(CLEAN, encoding="utf-16-le")  # with no byte-order mark to say so
    with pytest.raises(tz.InputError, match="UTF-8"):
        tz.load_logs("wide.csv")


def test_bad_json_lines_name_their_row():
    good = '{"episode": 0, "action_1": 0, "reward": 1, "terminated": true}\n'
    with pytest.raises(tz.InputError, match="row 2, column reward"):
        load(good + good.replace('"reward": 1', '"reward": NaN'), "logs.jsonl")
    with pytest.raises(tz.InputError, match="row 2: this is not a JSON object"):
        load(good + good[:-5], "logs.jsonl")


def test_labels_and_ids_are_kept_as_written():
    logs = load("episode,action_1,action_2,reward\n007,None,10,1\n7,pass,9,2\n", ends="terminated")
    assert logs.ids.to_list() == ["7", "007"]
    assert logs.schema.actions == (("None", "pass"), (9, 10))


def test_a_late_decimal_is_not_rounded():
    rows = [f"{i},0,0,0" for i in range(30_000)]
    assert (
        load("\n".join(["episode,action_1,action_2,reward", *rows, "x,0,0,0.5"]), ends="terminated").reward.sum() == 0.5
    )


def test_own_column_names_and_declared_actions():
    logs = load(
        CLEAN.replace("reward", "Points Won"), columns={"reward": "Points Won"}, actions=[["right", "up", "left"]]
    )
    assert logs.reward[0] == 0.25
    assert logs.actions[:, 0].tolist() == [2, 0, 2]
    assert tz.inspect_logs(logs)["uncovered_actions"]["player_1"] == ["up"]


def test_masks_and_an_illegal_move():
    text = 'episode,action_1,action_2,reward,legal_1,legal_2\n0,a,0,1,a b,[0]\n1,b,1,1,"[""b"", ""c d""]",0 1\n'
    assert load(text, ends="terminated").legal[0].tolist() == [[True, True, False], [False, True, True]]
    with pytest.raises(tz.InputError, match=r"row 2, column action_1.*illegal"):
        load(text.replace("a b,", "b,"), ends="terminated")


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, float])
def test_mask_arrays(dtype):
    columns = {"episode": [0, 1], "action_1": [0, 1], "reward": [0, 0], "legal_1": np.eye(2, dtype=dtype)}
    assert tz.load_logs(columns, ends="terminated").legal[0].tolist() == [[True, False], [False, True]]


def test_next_observations_must_match_the_next_row():
    with pytest.raises(tz.InputError, match="row 1, column next_obs_s"):
        tz.load_logs(chain([0, 0], states=[0, 1], next_obs_s=[5, 2]))


def test_limits():
    many = {"episode": np.arange(5000), "action_1": np.zeros(5000, int), "reward": np.zeros(5000)}
    with pytest.raises(tz.InputError, match=r"actions.*limit"):
        tz.load_logs(many | {"action_1": np.arange(5000)}, ends="terminated")
    with pytest.raises(tz.InputError, match=r"categories.*limit"):
        tz.load_logs(many | {"obs_name": np.char.add("n", np.arange(5000).astype(str))}, ends="terminated")


def random_logs(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 6, 12)
    rows, last = lengths.sum(), np.cumsum(lengths) - 1
    labels = np.array(["None", "=1+1", "a,b", 'say "hi"', "é"])
    action = rng.choice(labels, rows)
    return tz.load_logs(
        {
            "episode": np.repeat([f"g{i}" for i in range(12)], lengths),
            "obs_real": rng.normal(size=rows) * 10.0 ** rng.integers(-8, 8),
            "obs_kind": rng.choice(labels, rows),
            "action_1": action,
            "action_2": rng.choice([-1, 4, 10], rows),
            "reward": rng.normal(size=rows),
            "terminated": np.isin(np.arange(rows), last[rng.random(12) < 0.5]),
            "prob_2": rng.uniform(0.1, 1, rows),
            "legal_1": [json.dumps(sorted({own, rng.choice(labels)})) for own in action],
        }
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "jsonl", "npz"])
def test_files_round_trip(seed, suffix):
    logs = random_logs(seed)
    logs.save(f"logs.{suffix}")
    assert digest(tz.load_logs(f"logs.{suffix}")) == digest(logs)
    with pytest.raises(tz.InputError, match="already exists"):
        logs.save(f"logs.{suffix}")


@pytest.mark.parametrize("seed", range(4))
def test_frames_folders_and_row_order(seed):
    logs = random_logs(seed)
    frame = logs.to_frame().sample(fraction=1, shuffle=True, seed=seed)
    Path("parts").mkdir()
    frame[:9].write_parquet("parts/a.parquet")
    frame[9:].write_parquet("parts/b.parquet")
    listed = frame.with_columns(pl.col("legal_1").str.json_decode(pl.List(pl.String)))
    for source in (frame, listed, pd.DataFrame(frame.to_dict(as_series=False)), "parts"):
        assert digest(tz.load_logs(source)) == digest(logs)


def test_written_labels_are_not_formulas():
    random_logs(0).save("logs.csv")
    assert ",'=1+1" in Path("logs.csv").read_text()
    assert ",=1+1" not in Path("logs.csv").read_text()


def test_images_keep_their_shape():
    columns = chain([1]) | {"obs": np.random.default_rng(0).random((40, 2, 3, 4))}
    tz.load_logs(columns).save("images.csv")
    assert tz.load_logs("images.csv").schema.shape == (2, 3, 4)


def test_d4rl_layout():
    import h5py

    with h5py.File("d4rl.hdf5", "w") as file:
        file["observations"], file["actions"] = np.arange(10.0).reshape(5, 2), np.linspace(-1, 1, 5)[:, None]
        file["rewards"], file["terminals"], file["timeouts"] = np.ones(5), [0, 1, 0, 0, 0], [0, 0, 0, 1, 0]
        file["infos/qpos"] = np.zeros(5)
    logs = tz.load_logs("d4rl.hdf5")
    assert (logs.lengths.tolist(), logs.terminated.tolist()) == ([2, 2, 1], [True, False, False])
    assert logs.controls[:, 0].tolist() == [-1, -0.5, 0, 0.5, 1]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari(monkeypatch, tmp_path):
    import gymnasium as gym
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    ends = {"terminations": [False, False, True], "truncations": [False] * 3}
    seen, played = np.arange(4.0)[:, None], np.zeros((3, 2), dtype=int)
    episodes = [EpisodeBuffer(id=i, observations=seen, actions=played, rewards=[1, 10, 100], **ends) for i in range(6)]
    spaces = {"observation_space": gym.spaces.Box(0, 9, (1,), float), "action_space": gym.spaces.MultiDiscrete([1, 1])}
    dataset = minari.create_dataset_from_buffers("own/chain-v0", episodes, **spaces)
    for source in (dataset, tmp_path / "own" / "chain-v0"):
        assert tz.evaluate(source, "uniform", gamma=0.5)["drl"].estimate == pytest.approx(31)


def test_bins_durations_and_arrays_in_a_frame():
    frame = pd.DataFrame(chain([1], episodes=3)).assign(
        obs_bin=pd.cut([0, 1, 2], 2),
        obs_wait=pd.to_timedelta([0, 1, 2.5], unit="s"),
        obs=list(np.arange(6.0).reshape(3, 2)),
    )
    logs = tz.load_logs(frame)
    assert logs.schema.names == ["obs_bin", "obs_wait", "obs_0", "obs_1"]
    assert logs.obs.tolist() == [[0, 0, 0, 1], [0, 1, 2, 3], [1, 2.5, 4, 5]]
    with pytest.raises(tz.InputError, match="row 2, column obs"):
        tz.load_logs(frame.assign(obs=[[1, 2], [1], [1, 2]]))
