import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from pettingzoo.test import parallel_api_test
from support import SKEWED

import torchtzmg as tz
from torchtzmg.data.provenance import digest
from torchtzmg.envs import FixedOpponent, Recorder, TwoPlayerEnv, VectorRecorder
from torchtzmg.envs.parallel import FromPettingZoo, ToPettingZoo
from torchtzmg.policies.profiles import CallableProfile, UniformProfile

OSHI_ZUMO = "oshi_zumo(coins=10,size=2,min_bid=1)"


class Counter(gym.Env):
    """Pays 1, 10 and 100, reuses its observation buffer, and numbers its actions from 5."""

    observation_space = gym.spaces.Box(0, 3, (1,))
    action_space = gym.spaces.Discrete(1, start=5)

    def reset(self, *, seed=None, options=None):
        self.obs = np.zeros(1, np.float32)
        return self.obs, {}

    def step(self, action):
        self.obs += 1
        return self.obs, 10.0 ** (self.obs[0] - 1), self.obs[0] == 3, False, {}


def recorded(env, episodes=5):
    env, rng = Recorder(env), np.random.default_rng(0)
    for episode in range(episodes):
        (_, info), over = env.reset(seed=episode), False
        while not over:
            masks = [info.get(f"legal_{p + 1}", np.ones(n)) for p, n in enumerate(env.action_space.nvec)]
            *_, ended, cut, info = env.step(np.array([rng.choice(np.flatnonzero(mask)) for mask in masks]))
            over = ended or cut
    return env.logs()


@pytest.mark.parametrize("name", [name for name in gym.registry if name.startswith("torchtzmg/")])
def test_registered_envs(name):
    with warnings.catch_warnings(action="error"):
        check_env(gym.make(name).unwrapped)
    assert digest(recorded(gym.make(name))) == digest(recorded(gym.make(name)))


@pytest.mark.parametrize(
    ("obs", "actions", "outcomes"),
    [
        ([1, 4, 0, 0, 0], (3, 4), "goal"),
        ([0, 4, 0, 0, 0], (3, 4), [[0, 4, 0, 0, 0]] * 2),
        ([1, 1, 1, 2, 0], (3, 4), [[1, 1, 1, 2, 1]] * 2),
        ([1, 1, 1, 3, 1], (3, 2), [[1, 2, 1, 3, 0], [1, 1, 1, 2, 1]]),
    ],
)
def test_soccer_rules(obs, actions, outcomes):
    step = tz.make_game("soccer").transition(np.array([obs] * 2), *(np.full(2, a) for a in actions), np.arange(2))
    assert step.reward.tolist() == [outcomes == "goal"] * 2
    assert outcomes == "goal" or step.obs.tolist() == outcomes


@pytest.mark.parametrize("horizon", [None, 12])
def test_sampling_agrees_with_the_tables(soccer_players, horizon):
    profile = soccer_players if horizon is None else "equilibrium"
    returns = tz.collect("soccer", 6000, profile, horizon=horizon).returns(0.9)
    assert returns.mean() == pytest.approx(tz.score("soccer", profile, horizon=horizon).value, abs=0.015)


def test_the_recorder_copies_observations_and_keeps_labels():
    env = Recorder(Counter())
    for _ in range(6):
        env.reset()
        for _ in range(3):
            env.step(5, probs=1.0)
    assert env.logs().schema.actions[0] == (5,)
    assert [e.estimate for e in tz.evaluate(env.logs(), "uniform", gamma=0.5).values()] == pytest.approx([31] * 5)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_vector_envs(mode):
    envs = VectorRecorder(SyncVectorEnv([lambda: gym.wrappers.TimeLimit(Counter(), 2)] * 2, autoreset_mode=mode))
    envs.reset()
    for _ in range(6):
        envs.step(np.array([5, 5]))
    logs = envs.logs()
    assert set(logs.returns()) == {11}
    assert set(logs.last_obs[:, 0]) == {2}


def test_a_fixed_opponent():
    inner = TwoPlayerEnv(SKEWED)
    env = FixedOpponent(inner, CallableProfile(inner.game.schema, lambda obs: ([1, 0], [0, 1])), player=2)
    env.reset(seed=0)
    assert env.step(0)[1] == -2
    soccer = gym.make("torchtzmg/Soccer-v0").unwrapped
    with warnings.catch_warnings(action="ignore"):
        check_env(
            FixedOpponent(soccer, UniformProfile(soccer.game.schema)), skip_render_check=True, skip_close_check=True
        )


@pytest.mark.parametrize("game", ["soccer", OSHI_ZUMO])
def test_pettingzoo_out_and_back(game):
    parallel_api_test(ToPettingZoo(game), num_cycles=50)
    direct, through = recorded(TwoPlayerEnv(game)), recorded(FromPettingZoo(ToPettingZoo(game)))
    assert np.array_equal(direct.obs, through.obs)
    assert np.array_equal(direct.reward, through.reward)
    assert np.array_equal(direct.legal, through.legal)


def test_hidden_information_and_other_sums_are_refused():
    class Unlike(ToPettingZoo):
        def reset(self, seed=None, options=None):
            seen, infos = super().reset(seed)
            return seen | {"player_2": -seen["player_2"]}, infos

        def step(self, actions):
            seen, _, *rest = super().step(actions)
            return seen, {"player_1": 1, "player_2": 1}, *rest

    with pytest.raises(tz.InputError, match="different observations"):
        FromPettingZoo(Unlike("soccer")).reset()
    env = FromPettingZoo(Unlike("soccer"), shared_state=lambda seen: seen["player_1"])
    env.reset()
    with pytest.raises(tz.InputError, match="sum to zero"):
        env.step(np.array([0, 0]))
    with pytest.raises(tz.InputError, match="hidden information"):
        tz.make_game("kuhn_poker")


@pytest.mark.parametrize(
    ("game", "nash_conv"), [(OSHI_ZUMO, 1.9180731922), ("goofspiel(num_cards=5,points_order=descending)", 1.6)]
)
def test_openspiel_scores(game, nash_conv):
    assert tz.score(game, "uniform").exploitability == pytest.approx(nash_conv, abs=1e-9)


def test_turn_taking():
    game = tz.make_game("tic_tac_toe")
    assert (np.minimum(*(mask.sum(1) for mask in tz.collect(game, 20).legal)) == 1).all()
    assert tz.score(game, "equilibrium").value == pytest.approx(0)


@pytest.mark.parametrize("game", ["markov_soccer", "laser_tag"])
def test_openspiel_games_with_chance(game):
    logs = tz.collect(game, 30, horizon=60)
    assert len(logs.schema.shape) == 3
    assert {0} < set(logs.reward) <= {-2, -1, 0, 1, 2}


def test_laser_tag_shows_which_way_the_players_face():
    game, turn = tz.make_game("laser_tag"), np.zeros(1, dtype=int)
    start = game.starts()[0][:1]
    assert not np.array_equal(game.step(start, turn, turn, np.random.default_rng(0)).obs, start)


def test_an_unknown_game_gets_a_suggestion():
    with pytest.raises(tz.InputError, match="Did you mean 'soccer'"):
        tz.make_game("socer")
