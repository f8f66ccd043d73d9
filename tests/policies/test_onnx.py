import numpy as np
import onnxruntime
import pytest
from support import SMALL, one_step, train

import torchtzmg as tz


def noisy_logs():
    rng = np.random.default_rng(0)
    first, second = rng.integers(3, size=(2, 300))
    place, size = rng.choice([-0.3, 0, 2.5], 300), rng.lognormal(0, 2, 300)
    return tz.load_logs(one_step(obs_place=place, obs_size=size, action_1=first, action_2=second, reward=first * place))


@pytest.mark.parametrize("kind", ["network", "table", "turns"])
def test_onnx_runtime_gives_the_same_probabilities(kind):
    logs = tz.collect("nim(pile_sizes=2;3)", 100) if kind == "turns" else noisy_logs()
    settings = {"turns": {"horizon": 5}, "network": {}, "table": {"policy_class": "table"}}[kind]
    profile = train(logs, 1, **settings).profile
    profile.export("policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    given = {"obs": logs.obs.reshape(-1, *logs.schema.shape)}
    given |= {"legal_1": logs.legal[0], "legal_2": logs.legal[1], "step": logs.step} if logs.legal else {}
    expected = profile.probs(logs.obs, logs.legal, logs.step)
    assert np.ptp(expected[0], axis=0).max() > 0.3
    np.testing.assert_allclose(session.run(None, given), expected, atol=1e-5)
    np.testing.assert_allclose(session.run(["p1"], {k: v[:1] for k, v in given.items()})[0], expected[0][:1], atol=1e-5)
    with open("policy.onnx", "rb") as file:
        assert b".py" not in file.read()


def exported(profile, **inputs):
    profile.export("policy.onnx")
    return onnxruntime.InferenceSession("policy.onnx").run(None, inputs)


@pytest.mark.parametrize("kind", ["mixture", "state-mixture"])
def test_mixtures_match_their_parts_by_name(kind):
    """The table lacks a column and an action, and lists a category that the logs lack."""
    rng = np.random.default_rng(0)
    side, (first, second) = rng.choice(["left", "right"], 300), rng.integers(3, size=(2, 300))
    columns = {"obs_size": rng.integers(2, size=300), "obs_side": side, "action_1": first, "action_2": second}
    logs = tz.load_logs(one_step(**columns, reward=(first - second) * (side == "left")))
    table = {"obs_side": ["centre", "left", "right"], "p1_1": [0.5, 0.1, 0.7], "p1_2": [0.5, 0.9, 0.3]}
    table = tz.load_profile(table | {"p2_0": [1, 0.2, 0.6], "p2_2": [0, 0.8, 0.4]})
    profile = train(logs, 1, policy_class=kind, components=[table, "uniform"]).profile
    np.testing.assert_allclose(exported(profile, obs=logs.obs), profile.probs(logs.to_frame()), atol=1e-6)


def test_a_blend_keeps_to_legal_moves():
    game = tz.make_game("nim(pile_sizes=2;3)")
    profile, logs = tz.blend(game, "equilibrium", "uniform", (0.3, 1.0)), tz.collect(game, 20)
    found = exported(profile, obs=logs.obs, legal_1=logs.legal[0], legal_2=logs.legal[1])
    np.testing.assert_allclose(found, profile.probs(logs.obs, logs.legal), atol=1e-6)


def test_a_mixed_iterate_takes_each_rows_member():
    profile = train(tz.collect(SMALL, 50), method="bilevel", iterate="mixed").profile
    expected = np.vstack([profile.members[index].probs([[2]])[1] for index in (3, 0, 1)])
    assert np.ptp(expected, axis=0).max() > 1e-3
    found = exported(profile, obs=np.full((3, 1), 2.0), member=np.array([3, 0, 1]))
    np.testing.assert_allclose(found[1], expected, atol=1e-5)


def test_a_gaussian_policy():
    place, push = np.random.default_rng(0).uniform(-2, 3, (2, 300))
    logs = one_step(obs_place=place, action_1_0=push, reward=-abs(push - place))
    profile = train(logs, 1, method="bilevel").profile
    np.testing.assert_allclose(exported(profile, obs=place[:, None]), profile.distribution(logs), atol=1e-5)
