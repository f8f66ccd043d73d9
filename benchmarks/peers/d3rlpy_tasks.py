"""d3rlpy on the transitions in input.npz: `learn ALGORITHM SEED GAMMA POLICY_PATH`, or `speed WIDTH`."""

import json
import sys
import time
import timeit
from typing import Any

import d3rlpy
import numpy as np
import torch
from d3rlpy import algos

QUIET = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
DATASET = d3rlpy.dataset.MDPDataset(**np.load("input.npz"))


def seconds_to_fit(learner: Any, steps: int) -> float:
    began = time.perf_counter()
    learner.fit(DATASET, n_steps=steps, n_steps_per_epoch=steps, **QUIET)
    return time.perf_counter() - began


def learn(algorithm: str, seed: str, gamma: str, policy_path: str) -> dict[str, float]:
    d3rlpy.seed(int(seed))
    settings = {"gamma": float(gamma), "observation_scaler": d3rlpy.preprocessing.StandardObservationScaler()}
    if algorithm in ("IQL", "TD3PlusBC"):
        settings["action_scaler"] = d3rlpy.preprocessing.MinMaxActionScaler()
    if algorithm in ("DiscreteCQL", "DiscreteBCQ"):
        # Its defaults suit millions of steps: in 5,000 the target network would never be refreshed.
        settings |= {"target_update_interval": 100, "learning_rate": 3e-4}
    learner = getattr(algos, f"{algorithm}Config")(**settings).create()
    seconds = seconds_to_fit(learner, 5000)
    learner.save_policy(policy_path)
    return {"seconds": seconds}


def speed(width: str) -> dict[str, float]:
    encoder = d3rlpy.models.VectorEncoderFactory([int(width)] * 2)
    policy = algos.DQNConfig(encoder_factory=encoder).create()
    policy.build_with_dataset(DATASET)
    evaluator = d3rlpy.ope.DiscreteFQE(policy, d3rlpy.ope.FQEConfig(encoder_factory=encoder, batch_size=256))
    seconds_to_fit(evaluator, 20)
    policy.save_policy("policy.pt")
    exported, row = torch.jit.load("policy.pt"), DATASET.episodes[0].observations[:1]
    tensor = torch.tensor(row)
    return {
        "step": seconds_to_fit(evaluator, 500) / 500,
        "action": min(timeit.repeat(lambda: policy.predict(row), number=1000, repeat=3)) / 1000,
        "exported action": min(timeit.repeat(lambda: exported(tensor), number=1000, repeat=3)) / 1000,
    }


if __name__ == "__main__":
    print(json.dumps({"learn": learn, "speed": speed}[sys.argv[1]](*sys.argv[2:])))
