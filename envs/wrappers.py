"""Each wrapper in use. The last two parts need the pettingzoo and openspiel extras."""

import gymnasium as gym
import tyro

import torchtzmg as tz
from torchtzmg.envs import FixedOpponent, Recorder, VectorRecorder
from torchtzmg.envs.parallel import FromPettingZoo, ToPettingZoo


def record_random_play(env: gym.Env, episodes: int) -> tz.Logs:
    recorder = Recorder(env)
    for episode in range(episodes):
        recorder.reset(seed=episode)
        over = False
        while not over:
            _, _, terminated, truncated, _ = recorder.step(env.action_space.sample())
            over = terminated or truncated
    return recorder.logs()


def main(quick: bool = False) -> None:
    episodes = 3 if quick else 100
    print("Two players:", record_random_play(gym.make("torchtzmg/Soccer-v0"), episodes))

    opponent = tz.blend("soccer", "equilibrium", "uniform", (0.5, 0.5))
    print("One player:", record_random_play(FixedOpponent(gym.make("torchtzmg/Soccer-v0"), opponent), episodes))

    envs = VectorRecorder(gym.make_vec("torchtzmg/RBRPS2-v0", 4))
    envs.reset(seed=0)
    for _ in range(episodes):
        envs.step(envs.action_space.sample())
    print("A vector env:", envs.logs())

    parallel_env = ToPettingZoo("soccer")  # any two-agent zero-sum parallel env would do
    print("PettingZoo:", record_random_play(FromPettingZoo(parallel_env), episodes))

    print("OpenSpiel, with masks:", tz.collect("goofspiel(num_cards=4,points_order=descending)", episodes))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
