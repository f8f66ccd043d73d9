"""Logging policies and logs for the experiments of `zhou.py`. Run this file to see each policy's return."""

import argparse
import sys
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from scipy.special import softmax
from torch import nn

import torchtzmg as tz
from torchtzmg.envs import VectorRecorder
from torchtzmg.policies.profiles import sample_rows

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "envs"))
from zhou_envs import Quadratic as Quadratic
from zhou_envs import ShapedCartPole, SimulatedSystem, SyntheticPatient

Policy = Callable[[np.ndarray, np.random.Generator], np.ndarray]  # from a batch of observations to actions
ENVS: dict[str, Callable[[], gym.Env]] = {
    "simulated": SimulatedSystem,
    "cartpole": ShapedCartPole,
    "pendulum": lambda: gym.make("Pendulum-v1", disable_env_checker=True),
    "quadratic": Quadratic,
    "patient": SyntheticPatient,
}
GAMMA = 0.95
EPISODES = 100


def record(name: str, policy: Policy, episodes: int, seed: int) -> tz.Logs:
    """Whole episodes, played side by side."""
    width, rng = min(episodes, 100), np.random.default_rng(seed)
    envs = VectorRecorder(gym.vector.SyncVectorEnv([ENVS[name]] * width))
    (obs, _), finished = envs.reset(seed=seed * 1000), np.zeros(width)
    while finished.min() < -(-episodes // width):
        obs, _, terminated, truncated, _ = envs.step(policy(obs, rng))
        finished += terminated | truncated
    logs = envs.logs()
    # Episodes are numbered as they begin, so the first ones favour neither short nor long play.
    whole = logs.terminated | (logs.lengths == logs.lengths.max())
    return logs.select(whole & (np.cumsum(whole) <= episodes))


def mean_return(name: str, policy: Policy, seed: int, episodes: int = EPISODES) -> float:
    return float(record(name, policy, episodes, seed + 10_000).returns(GAMMA).mean())


def as_policy(profile: tz.Profile, greedy: bool = False) -> Policy:
    """Draws from the profile, or takes its likeliest action."""

    def policy(obs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if profile.schema.controls:
            mean, spread = profile.distribution(obs)
            return (mean if greedy else rng.normal(mean, spread)).clip(*profile.bounds)
        probs = profile.probs(obs)[0]
        return probs.argmax(1) if greedy else sample_rows(probs, rng)

    return policy


def train_dqn(name: str, steps: int, seed: int = 0) -> nn.Module:
    """A short DQN run, which is meant to be far from perfect."""
    torch.manual_seed(seed)
    env, rng, memory = ENVS[name](), np.random.default_rng(seed), []
    q = nn.Sequential(
        nn.Linear(env.observation_space.shape[0], 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)
    )
    target, optimiser, (obs, _) = deepcopy(q), torch.optim.Adam(q.parameters(), 1e-3), env.reset(seed=seed)
    for step in range(steps):
        exploring = rng.random() < max(0.1, 1 - 2 * step / steps)
        action = int(rng.integers(2) if exploring else q(torch.tensor(obs).float()).argmax())
        following, reward, ended, cut, _ = env.step(action)
        memory.append((obs, action, reward, following, ended))
        obs = env.reset()[0] if ended or cut else following
        batch = zip(*(memory[i] for i in rng.integers(len(memory), size=64)), strict=True)
        s, a, r, s2, end = (torch.tensor(np.array(part)).float() for part in batch)
        wanted = r + GAMMA * (1 - end) * target(s2).max(1).values.detach()
        optimiser.zero_grad()
        nn.functional.mse_loss(q(s).gather(1, a.long()[:, None])[:, 0], wanted).backward()
        optimiser.step()
        if step % 100 == 0:
            target.load_state_dict(q.state_dict())
    return q


def softmax_policy(q: nn.Module, temperature: float) -> Policy:
    return lambda obs, rng: sample_rows(
        softmax(q(torch.tensor(obs).float()).detach().numpy() / temperature, axis=1), rng
    )


def pendulum_policy(obs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Pumps energy in, then balances, with a shaky hand."""
    angle, speed = np.arctan2(obs[:, 1], obs[:, 0]), obs[:, 2]
    energy = speed**2 / 2 + 15 * (obs[:, 0] - 1)
    torque = np.where(obs[:, 0] > 0.85, -8 * angle - 1.5 * speed, -0.05 * energy * speed)
    return rng.normal(torque.clip(-2, 2) * 0.6, 1.0).clip(-2, 2)[:, None]


def cautious_doses(obs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.normal(0.8 + 0.02 * obs[:, 2], 0.6).clip(0, 6)[:, None]


def noisy_optimum(noise: float) -> Policy:
    return lambda obs, rng: rng.normal(obs @ Quadratic.best.T, noise)


def logging_policies(quick: bool = False) -> dict[tuple[str, float | None], Policy]:
    """By env and exploration level."""
    networks = {name: train_dqn(name, 50 if quick else 2000) for name in ("simulated", "cartpole")}
    levels = (1.0,) if quick else (0.1, 0.5, 1.0)
    policies = {(name, level): softmax_policy(q, level) for name, q in networks.items() for level in levels}
    return policies | {("pendulum", None): pendulum_policy}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    for (env_name, level), logging_policy in logging_policies(quick).items():
        print(env_name, level, round(mean_return(env_name, logging_policy, 0, 3 if quick else 100), 2))
