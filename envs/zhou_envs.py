"""The one-player problems of Zhou's paper, as a user would write them: ordinary Gymnasium envs.

Run this file to record random play in each.
"""

import argparse
from typing import Any

import gymnasium as gym
import numpy as np

from torchtzmg.envs import Recorder

Step = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


class Timed(gym.Env):
    """Cuts the log off after `steps`. Subclasses give the start and the move."""

    steps = 100

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, self.time = self.start(), 0
        return self.state.copy(), {}

    def step(self, action: Any) -> Step:
        (self.state, reward), self.time = self.move(action), self.time + 1
        return self.state.copy(), float(reward), self.steps == 1, 1 < self.steps <= self.time, {}

    def start(self) -> np.ndarray:
        raise NotImplementedError

    def move(self, action: Any) -> tuple[np.ndarray, float]:
        raise NotImplementedError


class SimulatedSystem(Timed):
    """The coupling of 1/4, the clipping and the cubic rewards are reconstructions: with coupling 1 it diverges."""

    observation_space = gym.spaces.Box(-3, 3, (2,), np.float64)
    action_space = gym.spaces.Discrete(2)

    def start(self) -> np.ndarray:
        return self.np_random.normal(0, 0.5, 2).clip(-3, 3)

    def move(self, action: int) -> tuple[np.ndarray, float]:
        sign = 2 * action - 1
        drift = 0.75 * sign * self.state * [1, -1] + self.state.prod() / 4
        x, y = following = (drift + self.np_random.normal(0, 0.5, 2)).clip(-3, 3)
        return following, 2 * x + y - sign / 4 + 0.25 * x**3 + 0.5 * y**3


class ShapedCartPole(gym.Wrapper):
    """Pays most for a centred cart and an upright pole, and nothing on falling."""

    def __init__(self) -> None:
        super().__init__(gym.make("CartPole-v1", max_episode_steps=100, disable_env_checker=True))

    def step(self, action: int) -> Step:
        obs, _, fell, cut, info = self.env.step(action)
        limits = self.unwrapped.x_threshold, self.unwrapped.theta_threshold_radians
        return obs, 0.0 if fell else float(np.prod(2 - np.abs(obs[[0, 2]]) / limits) - 1), fell, cut, info


class Quadratic(Timed):
    """One step, paying -|a - B s|^2. The best policy earns 0, so regret is known exactly."""

    steps = 1
    best = np.array([[1.0, -0.5], [0.5, 0.8]])
    observation_space = gym.spaces.Box(-1, 1, (2,), np.float64)
    action_space = gym.spaces.Box(-5, 5, (2,), np.float64)

    def start(self) -> np.ndarray:
        return self.np_random.uniform(-1, 1, 2)

    def move(self, action: np.ndarray) -> tuple[np.ndarray, float]:
        return self.state, -((action - self.best @ self.state) ** 2).sum()


class SyntheticPatient(Timed):
    """A day of hourly glucose, heart rate and carbohydrates, with an insulin dose. It is made up, and models no one."""

    steps = 24
    observation_space = gym.spaces.Box(0, 600, (3,), np.float64)
    action_space = gym.spaces.Box(0, 6, (1,), np.float64)

    def start(self) -> np.ndarray:
        return np.array([self.np_random.normal(170, 25), 75.0, 0.0])

    def move(self, dose: np.ndarray) -> tuple[np.ndarray, float]:
        glucose, pulse, carbs = self.state
        glucose += 0.2 * (200 - glucose) + 0.8 * carbs - 10 * dose[0] - 0.2 * (pulse - 75) + self.np_random.normal(0, 8)
        glucose = np.clip(glucose, 40, 400)
        meal = self.np_random.uniform(20, 60) * (self.np_random.random() < 0.15)
        cost = max(glucose - 140, 0) ** 1.1 + min(glucose - 80, 0) ** 2
        return np.array([glucose, self.np_random.normal(75, 8), meal]), -cost / 30


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    episodes = 2 if parser.parse_args().quick else 50
    for make in (SimulatedSystem, ShapedCartPole, Quadratic, SyntheticPatient):
        env = Recorder(make())
        for episode in range(episodes):
            env.reset(seed=episode)
            while not any(env.step(env.action_space.sample())[2:4]):
                pass
        print(make.__name__, env.logs())
