import numpy as np
import onnxruntime
import pytest
from support import one_step, train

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
