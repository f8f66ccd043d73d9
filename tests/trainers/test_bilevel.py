import numpy as np
import pytest
import torch
from support import SMALL, plain_network, train

import torchtzmg as tz

STATES = np.array([[-0.8], [0.8]])


def one_step_logs(continuous, rows=1500):
    """The best action is the state itself, or its sign."""
    rng = np.random.default_rng(0)
    state = rng.uniform(-1, 1, rows)
    action = rng.uniform(-1.5, 1.5, rows) if continuous else rng.choice([-1, 1], rows)
    columns = {
        "episode": np.arange(rows),
        "obs_x": state,
        "reward": -((action - state) ** 2) + rng.normal(0, 0.1, rows),
    }
    return tz.load_logs(columns | {"action_1_0" if continuous else "action_1": action}, ends="terminated")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"q_class": "linear"},
        {"q_network": plain_network, "ratio_network": plain_network},
        {"detection": lambda x: torch.xlogy(x, x) - x + 1},
    ],
    ids=["rbf", "linear", "networks", "own detection"],
)
def test_one_player_with_discrete_actions(settings):
    run = train(one_step_logs(False), method="bilevel", rounds=8, effort=0.5, **settings)
    assert run.profile.probs(STATES)[0].diagonal().min() > 0.9


def test_a_gaussian_policy_and_its_value_interval():
    logs = one_step_logs(True)
    profile = tz.load_profile(train(logs, method="bilevel", rounds=12, effort=1.0).path)
    mean, spread = profile.distribution(STATES)
    assert mean == pytest.approx(STATES, abs=0.15)
    assert spread.max() < 0.5
    assert all(abs(profile.act([5.0], rng=seed)[0]) <= 1.5 for seed in range(20))
    found = tz.evaluate(logs, lambda obs: obs + 0.5, "bilevel", q_class="rbf")["bilevel"]
    assert found.low < -0.25 < found.high < found.low + 1
    with pytest.raises(tz.InputError, match="--method bilevel"):
        train(logs)


def test_pessimism_avoids_a_lucky_rare_action():
    rng = np.random.default_rng(0)
    reward = np.append(rng.normal(0, 1, 2000), [0.6, 0.8])
    logs = tz.load_logs(
        {"episode": np.arange(2002), "action_1": ["safe"] * 2000 + ["rare"] * 2, "reward": reward}, ends="terminated"
    )
    careful, bold = (
        train(logs, method="bilevel", q_class="table", rounds=20, lam=lam, c=7.0).profile for lam in (7.0, 1e-4)
    )
    assert careful.probs([[]])[0][0, 0] < 0.1
    assert bold.probs([[]])[0][0, 0] > 0.5


def test_the_mixed_iterate():
    run = train(tz.collect(SMALL, 50), method="bilevel", iterate="mixed")
    profile = tz.load_profile(run.path)
    assert len({profile.draw(seed).probs([[0]])[0][0, 0] for seed in range(40)}) == 4
    with pytest.raises(tz.InputError, match="draw"):
        profile.probs([[0]])
