"""Devices, threads, and games with many actions."""

import time

import numpy as np
import pytest
import torch
from support import one_step, train
from torch._subclasses.fake_tensor import FakeTensorMode

import torchtzmg as tz
from torchtzmg import threads
from torchtzmg.config import FitConfig
from torchtzmg.data.preparing import make_sample
from torchtzmg.networks.building import StackedMlp
from torchtzmg.networks.fitting import Fitter
from torchtzmg.nuisances.behaviour import Behaviour
from torchtzmg.nuisances.calibration import _KNOTS, Calibration


def test_no_gradient_step_reads_a_value_back(monkeypatch):
    """A fake tensor has no values, so a trip through NumPy or to the host raises."""
    real_fit, checked = Fitter.fit, set()

    def fit(self, loss, weights, *more, **settings):
        real_fit(self, loss, weights, *more, **settings)
        if loss.__qualname__ not in checked:
            checked.add(loss.__qualname__)
            with FakeTensorMode(allow_non_fake_inputs=True):
                rows = torch.zeros((len(weights), 8), dtype=torch.int64, device=self.device)
                torch.autograd.grad(loss(rows), list(self.network.parameters()), allow_unused=True)

    monkeypatch.setattr(Fitter, "fit", fit)
    logs = tz.collect("dribble", 350)
    for settings in ({"effort": 0.5}, {"nuisances": "network"}, {"method": "bilevel", "q_class": "network"}):
        train(logs, rounds=1, folds=2, **settings)
    owners = {"Relevance", "TransitionModel", "Behaviour", "NetworkQ", "NetworkRatio", "NetworkPolicies"}
    assert owners < {name.split(".")[0] for name in checked}


def test_the_update_is_adamw():
    ours, theirs = (StackedMlp(2, [3, 4, 2]) for _ in range(2))
    theirs.load_state_dict(ours.state_dict())
    groups = [{"params": theirs.weights, "weight_decay": 0.3}, {"params": theirs.biases, "weight_decay": 0}]
    fitter, optimiser = Fitter(ours, FitConfig(device="cpu"), 0.1, 0.3), torch.optim.AdamW(groups, 0.1, (0.9, 0.99))
    for inputs in torch.randn(5, 2, 6, 3, generator=torch.Generator().manual_seed(0)):
        fitter.descend(ours(inputs).sin().sum(), 0.1)
        optimiser.zero_grad()
        theirs(inputs).sin().sum().backward()
        optimiser.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize(("trend", "steps"), [(-0.01, 2000), (0.01, 450)])
def test_a_fit_ends_early_only_if_held_out_rows_stop_gaining(trend, steps):
    """The held-out loss jitters by three times what it gains from one look to the next."""
    fitter, rates = Fitter(StackedMlp(1, [1, 1]), FitConfig(device="cpu"), 1.0), []
    looks = iter(torch.arange(99) * trend + torch.arange(99) % 3 * 0.015)
    fitter.descend = lambda loss, rate: rates.append(rate)
    fitter.fit(lambda rows: torch.zeros(()), np.ones((1, 9)), 2000, anneal=True, judge=lambda: next(looks))
    assert len(rates) == steps and rates[299] == 1 and 0 < rates[-1] < 0.01


def test_threads_change_nothing(monkeypatch):
    monkeypatch.setattr("torchtzmg.exact.tables._LARGE", 0)
    logs, found, before = tz.collect("dribble", 100), [], torch.get_num_threads()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            found.append(train(logs, rounds=2, effort=0.1, caution=0).profile.probs(logs.obs))
    finally:
        torch.set_num_threads(before)
    np.testing.assert_array_equal(*found)


def test_an_error_stops_the_other_tasks():
    waits = []

    def task(fails):
        for _ in range(500):
            time.sleep(0.01)
            assert not fails
            threads.stop_if_abandoned()
            waits.append(fails)

    with threads.allowed(2), pytest.raises(AssertionError):
        threads.each(task, [True, False])
    assert len(waits) < 500


def test_training_needs_no_array_over_every_states_pairs(monkeypatch):
    """Player 1 is paid for naming the side's action, among 20."""
    monkeypatch.setattr("torchtzmg.data.states.MAX_CELLS", 500_000)
    rng = np.random.default_rng(0)
    place, (first, second) = rng.uniform(-1, 1, 4000), rng.integers(20, size=(2, 4000))
    logs = one_step(obs_place=place, action_1=first, action_2=second, reward=1 * (first == 7 + 5 * (place > 0)))
    policy = train(logs, 1, effort=0.4, folds=2).profile.probs([[-0.6], [0.6]])[0]
    assert policy[[0, 1], [7, 12]].min() > 0.8
    with pytest.raises(tz.InputError, match="past the limit"):
        tz.evaluate(logs, "uniform")


def test_players_with_many_actions_may_be_correlated():
    rng = np.random.default_rng(0)
    first, copies = rng.integers(20, size=4000), rng.random(4000) < 0.5
    second = np.where(copies, first, rng.integers(20, size=4000))
    logs = tz.load_logs(one_step(obs_place=rng.random(4000), action_1=first, action_2=second, reward=0 * first))
    taken = Behaviour(make_sample(logs, 1), FitConfig()).taken
    assert np.median(taken[first == second]) == pytest.approx(0.525 / 20, rel=0.2)


def test_a_few_draws_keep_a_forecasts_chances():
    chances = np.array([0.05, 0.5, 0.15, 0.3])
    logits, offsets = torch.tensor(chances).log().expand(100, -1), (np.arange(100) + 0.5) / 100
    _, classes, probs = Calibration(_KNOTS).sampled(logits, 2, offsets)
    assert np.bincount(classes, probs) / 100 == pytest.approx(chances)
