"""Which coordinates are found in views of a game whose true state is known."""

from dataclasses import replace

import numpy as np
import pytest

import torchtzmg as tz
from torchtzmg.config import FitConfig
from torchtzmg.data.axes import valleys
from torchtzmg.data.preparing import make_sample
from torchtzmg.data.schema import Feature
from torchtzmg.data.states import row_keys
from torchtzmg.nuisances.anchors import Anchors
from torchtzmg.nuisances.representation import learn_encoder


def seen_as(logs, obs):
    schema = replace(logs.schema, features=tuple(Feature(f"obs_c{i}") for i in range(obs.shape[1])))
    return make_sample(
        replace(logs, schema=schema, obs=obs, last_obs=np.full((logs.n_episodes, obs.shape[1]), np.nan)), 0.9
    )


def n_distinct(*columns):
    return len(np.unique(row_keys(np.column_stack(columns))))


VIEWS = {
    "extra columns": lambda obs, rng: np.column_stack(
        [rng.normal(size=len(obs)), obs, rng.integers(7, size=len(obs)), 1.7e9 + np.arange(len(obs))]
    ),
    "blurred and mixed": lambda obs, rng: (obs + rng.uniform(-0.1, 0.1, obs.shape)) @ rng.normal(size=(5, 7)),
}


@pytest.mark.parametrize("name", VIEWS)
def test_coordinates_are_the_true_state_and_no_more(soccer_logs, name):
    obs = VIEWS[name](soccer_logs.obs, np.random.default_rng(0))
    points = learn_encoder(seen_as(soccer_logs, obs), FitConfig()).coordinates.of(obs)
    assert n_distinct(points) == n_distinct(soccer_logs.obs) == n_distinct(points, soccer_logs.obs)


@pytest.mark.parametrize("weights", [(0.9, 0.9), (0.3, 0.5)])
def test_thin_logs_lose_no_column_but_noise(weights):
    logs = tz.collect("soccer", 100, tz.blend("soccer", "equilibrium", "uniform", weights), seed=2)
    obs = np.column_stack([logs.obs, np.random.default_rng(0).integers(7, size=len(logs))])
    points = learn_encoder(seen_as(logs, obs), FitConfig(seed=2)).coordinates.of(obs)
    assert n_distinct(points) == n_distinct(logs.obs)


def test_positions_ids_and_rare_flags():
    rng, count = np.random.default_rng(0), 6000
    place, who, flag = rng.integers(30, size=count), rng.integers(30, size=count), rng.random(count) < 0.002
    reward = place / 10 + rng.normal(size=30)[who] + rng.normal(0, 0.3, count)
    columns = {"episode": np.arange(count), "obs": np.column_stack([place, who, flag]), "action_1": 0 * who}
    sample = make_sample(tz.load_logs(columns | {"reward": reward}, ends="terminated"), 1.0)
    assert learn_encoder(sample, FitConfig()).coordinates.layout["named"] == [False, True, False]


def test_rounded_measurements_stay_continuous():
    logs = tz.collect("dribble", 1500)
    for obs in (logs.obs.round(1), (1000 * logs.obs).round(-1)):
        coordinates = learn_encoder(seen_as(logs, obs), FitConfig(effort=0.5)).coordinates
        assert np.array_equal(coordinates.of(obs), obs)


@pytest.mark.parametrize("seed", range(5))
def test_valleys_part_modes_and_leave_spread_out_values_alone(seed):
    rng = np.random.default_rng(seed)
    level = rng.choice(6, 5000, p=[0.02, 0.4, 0.2, 0.2, 0.1, 0.08])
    values = np.round(3 * level + rng.normal(0, 0.3, 5000), 2)
    assert np.mean(np.searchsorted(valleys(values), values) == level) > 0.999
    for spread_out in (rng.normal(size=5000), rng.exponential(size=5000), rng.integers(60, size=5000) * 1.0):
        assert not len(valleys(spread_out))


def test_short_moves_keep_their_mean_between_anchors():
    rng = np.random.default_rng(0)
    logs = tz.collect("dribble", 100)
    sample = seen_as(logs, rng.random((len(logs), 2)))
    anchors = Anchors.chosen(sample, learn_encoder(sample, FitConfig()).coordinates, 0)
    origins, step = anchors.points[(np.abs(anchors.points - 0.5) < 0.4).all(1)], np.array([0.01, 0])
    moved = anchors.landing(origins, origins + step) @ anchors.points - origins
    assert moved.mean(0) == pytest.approx(step, abs=0.005)
