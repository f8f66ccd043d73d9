import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from support import SKEWED, SMALL, noisy_network, plain_network, train
from torch import nn

import torchtzmg as tz

TABLE = "obs_mood,obs_n,p1_10,p1_9,p2_Left,p2_right\nsad,1,0.25,0.75,1,0\nglad,2,0.333,0.666,0.5,0.5\n"


def table(text=TABLE):
    Path("profile.csv").write_text(text)
    return tz.load_profile("profile.csv")


def test_tables_match_by_name():
    profile = table("My profile\n" + TABLE.replace(",", ";").replace(".", ",").replace("obs_n", "Obs N"))
    assert profile.actions == ([9, 10], ["Left", "right"])
    assert profile.probs([["sad", 1]])[0].tolist() == [[0.75, 0.25]]
    assert profile.probs(pl.DataFrame({"obs_n": [2], "obs_mood": ["glad"]}))[0][0] == pytest.approx([2 / 3, 1 / 3])
    assert profile.act(["sad", 1], rng=0)[1] == "Left"


def test_table_errors_name_the_state():
    with pytest.raises(tz.InputError, match="obs_mood=sad, obs_n=2"):
        table().probs([["sad", 2]])
    with pytest.raises(tz.InputError, match="'mad' is an unknown category"):
        table().probs([["mad", 1]])
    with pytest.raises(tz.InputError, match=r"row 2.*sum to 1"):
        table(TABLE.replace("0.75", "0.6"))
    with pytest.raises(tz.InputError, match="earlier row"):
        table(TABLE + "sad,1,1,0,1,0\n")


def test_logits_are_refused():
    with pytest.raises(tz.InputError, match="softmax"):
        tz.score(SKEWED, lambda obs: ([2.0, -1.0], [0.5, 0.5]))


def test_masks_and_steps_are_required_and_exported():
    logs = tz.collect("oshi_zumo(coins=4,size=1,min_bid=1)", 200)
    profile = train(logs, 1, horizon=4).profile
    with pytest.raises(tz.InputError, match="masks"):
        profile.probs(logs.obs, step=logs.step)
    with pytest.raises(tz.InputError, match="step"):
        profile.probs(logs.obs, logs.legal)
    first, _ = profile.probs(logs.obs, logs.legal, logs.step)
    assert not first[~logs.legal[0]].any()
    assert tz.load_profile(tz.predict(profile, logs.to_frame())).probs(logs.to_frame())[0] == pytest.approx(
        first, abs=1e-5
    )
    profile.export("policy.pt2")
    inputs = (torch.tensor(part) for part in (logs.obs, *logs.legal, logs.step))
    assert torch.export.load("policy.pt2").module()(*inputs)[0].detach().numpy() == pytest.approx(first, abs=1e-5)


def test_an_exported_profile_runs_without_the_package(soccer_run):
    soccer_run.profile.export("policy.pt2")
    script = (
        "import sys, torch; sys.modules['torchtzmg'] = None;"
        "print(*torch.export.load('policy.pt2').module()(torch.tensor([[2., 1, 1, 3, 0]]).double())[1][0].tolist())"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert list(map(float, printed.split())) == pytest.approx(soccer_run.profile.probs([2, 1, 1, 3, 0])[1][0], abs=1e-5)


def test_every_factory_is_used_and_dropout_survives_a_new_process():
    calls = []

    def counted(role):
        def factory(shape, outputs):
            network = noisy_network(shape, outputs)
            network.register_forward_hook(lambda module, *_: calls.append(role) if module.training else None)
            return network

        return factory

    roles = ("model_network", "q_network", "ratio_network", "behaviour_network", "policy_network")
    run = train(tz.collect(SMALL, 30), out="run", behaviour="fitted", **{role: counted(role) for role in roles})
    assert set(calls) == set(roles)
    with pytest.raises(tz.InputError, match="--policy-network"):
        tz.load_profile("run")
    with pytest.raises(tz.InputError, match="does not build"):
        tz.load_profile("run", plain_network)
    script = "import support, torchtzmg as tz; print(*tz.load_profile('run', support.noisy_network).probs([[1]])[0][0])"
    setup = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r}); "
    printed = subprocess.run([sys.executable, "-c", setup + script], capture_output=True, text=True, check=True).stdout
    assert list(map(float, printed.split())) == pytest.approx(run.profile.probs([[1]])[0][0], abs=1e-7)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"q_network": lambda shape, n: nn.Linear(shape[0], n + 1)}, "q_network.*gave shape"),
        ({"policy_network": lambda shape, n: nn.Linear(99, n)}, "policy_network.*dummy batch"),
        ({"ratio_network": lambda shape, n: "network"}, "ratio_network.*str"),
        ({"q_network": lambda shape, n, shared=nn.LazyLinear(6): shared}, "new network"),  # noqa: B008
        ({"q_network": plain_network, "nuisances": "tabular"}, "no use for q_network"),
        ({"model_network": plain_network, "nuisances": "network"}, "no use for model_network"),
        ({"behaviour_network": plain_network}, "unused"),
        ({"q_netwrok": plain_network}, "Unknown setting"),
    ],
)
def test_bad_factories_are_refused_and_leave_the_folder_free(settings, message):
    logs = tz.collect(SMALL, 30)
    with pytest.raises(tz.InputError, match=message):
        train(logs, out="run", **settings)
    assert not Path("run").exists()
    assert np.isfinite(train(logs, out="run", method="clone", rounds=1).profile.probs([[0]])[0]).all()


@pytest.mark.parametrize("continuous", [False, True])
def test_act_draws_from_the_probabilities(soccer_run, continuous):
    run = train(tz.collect("continuous_soccer", 30), caution=0, effort=1.0) if continuous else soccer_run
    profile, rng = tz.load_profile(run.path), np.random.default_rng(0)
    with pytest.raises(tz.InputError, match="NaN"):
        profile.act(np.array([2, 1, np.nan, 3, 0]))
    for obs in np.array([[2, 1, 1, 3, 0], [1, 3, 1, 4, 0]]):
        drawn = np.array([profile.act(obs, rng=rng) for _ in range(3000)])
        for player, probs in enumerate(profile.probs(obs)):
            assert np.bincount(drawn[:, player], minlength=5) / 3000 == pytest.approx(probs[0], abs=0.03)


def test_observations_by_name():
    profile = table("obs_kind,obs_at_0,obs_at_1,p1_a,p1_b\nx,1,2,1,0\ny,3,4,0,1\n")
    flat = {"obs_at_1": 4, "obs_kind": "y", "obs_at_0": 3}
    for one in (
        flat,
        [flat],
        pd.Series(flat),
        {"at": np.array([3, 4]), "kind": "y"},
        {k: [v] for k, v in flat.items()},
    ):
        assert profile.act(one)[0] == "b"
    assert profile.probs({"at": np.array([[3, 4], [1, 2]]), "kind": np.array(["y", "x"])})[0].tolist() == [
        [0, 1],
        [1, 0],
    ]


def test_a_respelt_action_is_not_taken_for_a_new_one():
    with pytest.raises(tz.InputError, match="'Rock' is spelt 'rock'"):
        tz.evaluate(tz.collect("rbrps1", 50), table("p1_Rock,p2_paper\n1,1\n"))


def test_predicting_uniform_play():
    assert tz.predict("uniform", tz.collect(SKEWED, 20).to_frame()).unique().rows() == [(0.5,) * 4]


@pytest.mark.parametrize("step", [0.5, -1.0, 1e30])
def test_a_table_with_an_impossible_step_is_refused(step):
    with pytest.raises(tz.InputError, match="whole number"):
        tz.load_profile(pl.DataFrame({"step": [1.0, step], "p1_a": [1, 0], "p1_b": [0, 1]}))
