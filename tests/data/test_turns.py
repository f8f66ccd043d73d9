import numpy as np
import polars as pl
import pytest
import torch
from support import train

import torchtzmg as tz
from torchtzmg.data.provenance import digest
from torchtzmg.envs import Recorder

NIM = "nim(pile_sizes=2;3)"
LOGS = tz.collect(NIM, 500)


def a_row_per_move(logs, names=(1, 2)):
    second = pl.col("step") % 2 == 1
    own = {name: pl.when(second).then(f"{name}_2").otherwise(f"{name}_1") for name in ("action", "legal", "prob")}
    player = pl.when(second).then(pl.lit(names[1])).otherwise(pl.lit(names[0]))
    return logs.to_frame().select("episode", "step", "^obs_.*$", "reward", "terminated", player=player, **own)


@pytest.mark.parametrize("names", [(1, 2), (0, 1), ("X", "O")])
def test_a_row_per_move_gives_the_same_logs(names):
    frame, actions = a_row_per_move(LOGS, names), LOGS.schema.actions
    frame.write_parquet("moves.parquet")
    for logs in (tz.load_logs(frame, actions=actions), tz.stream_logs("moves.parquet", actions=actions)[0]):
        assert digest(logs) == digest(LOGS) and logs.schema.seats == tuple(map(str, names))


def test_rows_for_chance_are_folded_into_the_move_before():
    rows = [("chance", "deal", 0, 0), ("1", "a", 1, 0), ("chance", "6", 2, 0), ("2", "b", 0, 0), ("chance", "3", -4, 1)]
    frame = pl.DataFrame(rows * 2, ["player", "action", "reward", "terminated"], orient="row")
    logs = tz.load_logs(frame.with_columns(episode=np.arange(10) // 5, step=np.arange(10) % 5))
    assert (logs.reward.tolist(), logs.terminated.tolist(), logs.schema.actions[0]) == (
        [3, -4] * 2,
        [True] * 2,
        ("a", "b"),
    )


def test_who_is_first_and_whose_reward_it_is_are_asked_where_unclear():
    frame = a_row_per_move(LOGS, ("home", "away"))
    own_rewards = frame.with_columns(pl.col("reward") * (1 - 2 * (pl.col("step") % 2)))
    with pytest.raises(tz.InputError, match="--reward-of"):
        tz.load_logs(own_rewards)
    assert tz.load_logs(own_rewards, reward_of="mover").reward.tolist() == LOGS.reward.tolist()
    either_opens = frame.filter((pl.col("episode") != "0") | (pl.col("step") > 0)).drop("step")
    with pytest.raises(tz.InputError, match="--first-player"):
        tz.load_logs(either_opens)
    assert tz.load_logs(either_opens, first_player="away").schema.seats == ("away", "home")
    with pytest.raises(tz.InputError, match=r"row 1, column action.*illegal"):
        tz.load_logs(frame.with_columns(legal=pl.lit("99")))


def test_a_turn_taking_game_is_learned_and_deployed():
    frame = a_row_per_move(LOGS)
    run = train(frame, 1, "run", effort=0.5, rounds=12)
    assert tz.score(NIM, "run").exploitability < 0.1 < 1 < tz.score(NIM, "uniform").exploitability
    assert run.final["overlap/untried_against_response"] < 0.01
    run.profile.export("policy.pt2")
    states = run.profile.read(frame[:6])
    found = torch.export.load("policy.pt2").module()(
        *map(torch.tensor, (states.obs.reshape(6, *states.schema.shape), *states.legal))
    )
    np.testing.assert_allclose(found[1].detach(), tz.predict(run, frame[:6]).select("^p2_.*$"), atol=1e-6)


def test_a_pettingzoo_env_in_turns():
    from gymnasium import spaces
    from pettingzoo import AECEnv

    from torchtzmg.envs.parallel import FromPettingZoo

    class Countdown(AECEnv):
        """Take 1 or 2 from 4, and the last one wins. A 2 earns another turn."""

        metadata, possible_agents = {}, ["ann", "bob"]

        def observation_space(self, agent):
            return spaces.Box(-9, 9, (1,))

        def action_space(self, agent):
            return spaces.Discrete(2)

        def observe(self, agent):
            return np.float32([self.left if agent == "ann" else -self.left * self.shown])

        def reset(self, seed=None, options=None):
            self.left, self.agent_selection, self.infos = 4, "ann", {}
            self.truncations = dict.fromkeys(self.possible_agents, False)

        def step(self, action):
            mover, self.left = self.agent_selection, self.left - 1 - action
            self.rewards = {agent: (self.left <= 0) * (1 if agent == mover else -1) for agent in self.possible_agents}
            self.terminations = dict.fromkeys(self.possible_agents, self.left <= 0)
            self.agent_selection = mover if action else {"ann": "bob", "bob": "ann"}[mover]

    def recorded(shown):
        Countdown.shown = shown
        env = Recorder(FromPettingZoo(Countdown()))
        env.reset()
        for actions in ([0, 0], [0, 1], [0, 0]):
            env.step(actions)
        return env.logs()

    logs = recorded(1)
    assert (logs.obs.ravel().tolist(), logs.reward.tolist()) == ([4, 3, 1], [0, 0, -1])
    assert logs.legal[1].sum(1).tolist() == [1, 2, 2]
    with pytest.raises(tz.InputError, match="hidden information"):
        recorded(0)


def test_search_finds_nearly_all_that_a_best_response_does():
    exact, found = tz.score(NIM, "uniform"), tz.searched_score(NIM, "uniform", games=150, simulations=200)
    assert found.exploitability == pytest.approx(exact.exploitability, abs=0.3)


def test_a_huge_game_is_refused_without_being_listed():
    game = tz.make_game("connect_four")
    with pytest.raises(tz.InputError, match="--search"):
        tz.score(game, "uniform")
    assert len(game._states) < 100_000
