"""What other libraries promise, and what they leave unsaid."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import torchtzmg as tz
from torchtzmg.envs import Recorder, VectorRecorder


class Kick(gym.Env):
    """One step, with its mask in the observation."""

    observation_space = spaces.Dict({"observation": spaces.Discrete(1), "action_mask": spaces.MultiBinary(3)})
    action_space = spaces.Discrete(3, start=1)

    def reset(self, *, seed=None, options=None):
        return {"observation": 0, "action_mask": np.int8([1, 0, 1])}, {}

    def step(self, action):
        return self.reset()[0], 1.0, True, False, {}


def test_a_mask_in_the_observation():
    single, vector = Recorder(Kick()), VectorRecorder(gym.vector.SyncVectorEnv([Kick]))
    for env, action in ((single, 3), (vector, np.array([3]))):
        env.reset()
        env.step(action)
        assert env.logs().to_frame().select("action_1", "legal_1").row(0) == (3, "[1, 3]")


def test_sorted_keys_do_not_say_who_is_first():
    env = gym.wrappers.FilterObservation(Kick(), ["observation"])
    env.action_space = spaces.Dict({"striker": spaces.Discrete(3), "keeper": spaces.Discrete(2)})
    with pytest.raises(tz.InputError, match="first_player"):
        Recorder(env)
    recorder = Recorder(env, first_player="striker")
    recorder.reset()
    recorder.step({"keeper": 0, "striker": 2})
    assert (recorder.logs().schema.n_actions, recorder.logs().actions.tolist()) == ((3, 2), [[2, 0]])


def test_make_takes_a_step_limit_and_a_render_mode_and_autoreset_adds_no_moves():
    env = Recorder(gym.wrappers.Autoreset(gym.make("torchtzmg/Soccer-v0", max_episode_steps=120, render_mode="ansi")))
    env.reset(seed=0)
    for _ in range(126):
        env.step([4, 4])
    assert env.logs().lengths.tolist() == [120, 5] and "obs_ball=0" in env.render()
    assert gym.make("torchtzmg/Soccer-v0").spec.max_episode_steps == 100


@pytest.mark.parametrize("name", ["go(board_size=2)", "repeated_game(stage_game=matrix_brps(),num_repetitions=10)"])
def test_an_openspiel_tensor_that_is_not_the_whole_state(name):
    with pytest.raises(tz.InputError, match="whole state"):
        tz.make_game(name)


@pytest.mark.parametrize(("reset", "lengths"), [(False, [6, 6]), (True, [4, 1, 1] * 2)])
def test_d4rl_terminals_end_an_episode_only_with_a_reset(reset, lengths):
    step = np.tile(np.arange(6), 2)
    position = np.where(reset & (step > 3), 9 * (step % 2), np.minimum(step, 3))
    arrays = {
        "observations": position,
        "actions": step * 0,
        "rewards": step,
        "terminals": step >= 3,
        "timeouts": step == 5,
    }
    assert tz.load_logs(arrays).lengths.tolist() == lengths


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_declares_its_actions_and_may_carry_masks(monkeypatch, tmp_path):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    seen = {"observation": np.zeros(2, dtype=int), "action_mask": np.int8([[1, 0, 1]] * 2)}
    episode = EpisodeBuffer(
        id=0, observations=seen, actions=np.array([3]), rewards=[1], terminations=[True], truncations=[False]
    )
    declared = {"observation_space": Kick.observation_space, "action_space": Kick.action_space}
    logs = tz.load_logs(minari.create_dataset_from_buffers("own/kick-v0", [episode], **declared))
    assert (logs.schema.actions[0], logs.legal[0].tolist()) == ((1, 2, 3), [[True, False, True]])
