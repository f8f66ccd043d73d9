import contextlib
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from support import naming_game, one_step, train
from torch import nn

import torchtzmg as tz
from torchtzmg.cli.main import main
from torchtzmg.data.states import States
from torchtzmg.networks.encoding import Encoder


def exported(profile):
    profile.export("policy.pt2")
    program = torch.export.load("policy.pt2").module()
    return lambda rows: program(torch.tensor(rows, dtype=torch.float64))[0].detach().numpy()


def test_export_and_report_replace_nothing_unasked():
    profile = train(naming_game(), 1, "run").profile
    writers = {"a.pt2": profile.export, "a.html": lambda path, **more: tz.report("run", path, **more)}
    for name, write in writers.items():
        Path(name).write_text("mine")
        with pytest.raises(tz.InputError, match="already exists"):
            write(name)
        assert Path(name).read_text() == "mine"
        write(name, overwrite=True)
    assert tz.report("run", "a.html") == Path("a.html")
    with zipfile.ZipFile("a.pt2") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert not any(str(path).encode() in content for path in (Path(tz.__file__).parent, Path(sys.prefix, "lib")))


@pytest.mark.parametrize("zones", [[1, 2, 3], [10, 2, 30], [10, 20, 30]])
def test_an_exported_program_takes_numbered_categories_as_logged(zones):
    zone, action = np.random.default_rng(0).integers(3, size=(2, 900))
    frame = one_step(obs_zone=np.take(zones, zone), action_1=action, reward=1 * (action == zone))
    program = exported(train(tz.load_logs(frame, categorical="obs_zone"), 1, effort=0.5).profile)
    assert program([[label] for label in zones]).argmax(1).tolist() == [0, 1, 2]
    with pytest.raises(IndexError):
        program([[7]])


def test_an_exported_table():
    program = exported(tz.load_profile(pl.DataFrame({"obs_x": [5, 1], "p1_a": [1.0, 0.2], "p1_b": [0.0, 0.8]})))
    np.testing.assert_allclose(program([[1], [5]]), [[0.2, 0.8], [1, 0]])
    with pytest.raises(IndexError):
        program([[2]])


@pytest.mark.parametrize("settings", [{"policy_class": "table"}, {"method": "fitted-q"}])
@pytest.mark.parametrize("width", [np.float32, np.float64])
def test_a_level_is_the_same_in_either_float_width(settings, width):
    level, action = np.random.default_rng(0).integers(3, size=(2, 600))
    frame = one_step(obs_x=width([0.1, 0.2, 0.3])[level], action_1=action, reward=1 * (action == level))
    profile = train(frame, 1, **settings).profile
    np.testing.assert_allclose(
        *(profile.probs(each([0.1, 0.2, 0.3]))[0] for each in (np.float32, np.float64)), atol=1e-4
    )


def test_copies_of_a_profile_draw_apart():
    profile = tz.load_profile(pl.DataFrame({"p1_a": [0.5], "p1_b": [0.5]}))
    profile.act([])
    copies = [pickle.loads(pickle.dumps(profile)) for _ in range(2)]
    assert len({tuple(copy.act([])[0] for _ in range(60)) for copy in copies}) == 2


def test_one_players_rows_are_not_two_players():
    with pytest.raises(tz.InputError, match="pair"):
        tz.evaluate(naming_game(), lambda obs: np.where(obs == 0, [0.9, 0.1], [0.2, 0.8]))
    assert tz.evaluate(naming_game(), lambda obs: np.eye(2), "drl")["drl"].estimate == pytest.approx(0.5, abs=0.1)


def test_a_bounded_action_has_its_mean_within_its_bounds():
    rng = np.random.default_rng(0)
    throttle = rng.normal(0.9, 0.4, 300).clip(0, 1)
    profile = train(
        one_step(obs_x=rng.normal(size=300), action_1_0=throttle, reward=throttle), method="bilevel", rounds=8
    ).profile
    assert profile.before_clipping(profile.read([0.0]))[0] > 1
    assert tz.predict(profile, {"obs_x": [0.0]})["mean_action_1_0"].item() == 1


def test_each_feature_of_a_table_of_units_has_its_own_scale():
    units = np.random.default_rng(0).uniform(0, [5000, 30, 1], (200, 4, 3))
    logs = tz.load_logs(
        {"episode": np.arange(200), "obs": units, "action_1": [0] * 200, "reward": [0] * 200}, ends="terminated"
    )
    states = States(logs.schema, logs.obs)
    np.testing.assert_allclose(Encoder.fit(states).encode(states).std(0), 1, atol=0.15)


@contextlib.contextmanager
def doubles():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("setting", [torch.no_grad, torch.inference_mode, doubles])
def test_the_callers_torch_settings_change_nothing(setting):
    usual = train(naming_game(), 1).profile.probs([0, 1])
    with setting():
        train(naming_game(), 1, "run")
        np.testing.assert_allclose(tz.load_profile("run").probs([0, 1]), usual)


def test_a_network_may_change_its_input_in_place():
    def played(in_place):
        def network(shape, outputs):
            return nn.Sequential(nn.LeakyReLU(0.5, in_place), nn.Linear(shape[0], outputs))

        return train(tz.collect("dribble", 30), rounds=2, policy_network=network).profile.probs([[0.5, 0.2, 0.7]])[0]

    np.testing.assert_allclose(played(True), played(False), atol=1e-5)


def test_a_memory_format_changes_nothing():
    rng = np.random.default_rng(0)
    images, action = rng.normal(size=(200, 3, 3, 3)), rng.integers(2, size=200)
    columns = {"episode": np.arange(200), "obs": images, "action_1": action, "reward": action * images[:, 0, 0, 0]}

    def played(layout):
        def network(shape, outputs):
            return nn.Sequential(nn.Conv2d(shape[0], outputs, 3), nn.Flatten()).to(memory_format=layout)

        return train(tz.load_logs(columns, ends="terminated"), 1, policy_network=network).profile.probs(images)[0]

    np.testing.assert_allclose(played(torch.channels_last), played(torch.contiguous_format), atol=0.01)


def test_commands_say_how_they_read_and_print_labels_as_text(capsys):
    one_step(action_1=["\x1b[2Jgone", "b"], reward=[0, 1], note=["x", "y"]).write_csv("logs.csv")
    main(["inspect", "logs.csv"])
    printed = capsys.readouterr()
    assert "\\x1b[2Jgone" in printed.out and "\x1b" not in printed.out + printed.err
    assert (
        printed.err.startswith("read: 2 episodes") and "one player" in printed.err and "not used: note" in printed.err
    )
