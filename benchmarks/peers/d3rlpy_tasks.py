"""d3rlpy on input.npz: `learn ALGORITHM SEED GAMMA POLICY_PATH`, `speed WIDTH` or `job SEED GAMMA`."""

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
GIVEN = dict(np.load("input.npz"))
STATES = GIVEN.pop("states", None)
DATASET = d3rlpy.dataset.MDPDataset(**GIVEN)
STAGES = (250, 250, 500, 1000, 2000, 4000, 8000)  # of gradient steps


def seconds_to_fit(learner: Any, steps: int) -> float:
    began = time.perf_counter()
    learner.fit(DATASET, n_steps=steps, n_steps_per_epoch=steps, **QUIET)
    return time.perf_counter() - began


def settings_for(algorithm: str, gamma: str) -> dict[str, Any]:
    settings = {"gamma": float(gamma), "observation_scaler": d3rlpy.preprocessing.StandardObservationScaler()}
    if algorithm in ("IQL", "TD3PlusBC"):
        settings["action_scaler"] = d3rlpy.preprocessing.MinMaxActionScaler()
    if algorithm in ("DiscreteCQL", "DiscreteBCQ", "DoubleDQN", "FQE"):
        # Its defaults suit millions of steps: in 5,000 the target network would never be refreshed.
        settings |= {"target_update_interval": 100, "learning_rate": 3e-4}
    return settings


def learn(algorithm: str, seed: str, gamma: str, policy_path: str) -> dict[str, float]:
    d3rlpy.seed(int(seed))
    learner = getattr(algos, f"{algorithm}Config")(**settings_for(algorithm, gamma)).create()
    seconds = seconds_to_fit(learner, 5000)
    learner.save_policy("policy.pt")
    # The caller's torch no longer loads TorchScript.
    traced, row = torch.jit.load("policy.pt"), torch.tensor(DATASET.episodes[0].observations[:1])
    torch.onnx.export(traced, row, policy_path, input_names=["obs"], dynamic_axes={"obs": [0]}, dynamo=False)
    return {"seconds": seconds}


def job(seed: str, gamma: str) -> dict[str, list[Any]]:
    """After each stage: its seconds, and the greedy actions at the states or, for FQE, the last policy's value."""
    d3rlpy.seed(int(seed))
    found, quicker = {}, {"learning_rate": 1e-3, "batch_size": 128}
    for algorithm in ("DiscreteCQL", "DoubleDQN"):
        learner = getattr(algos, f"{algorithm}Config")(**settings_for(algorithm, gamma) | quicker).create()
        found[algorithm] = [(seconds_to_fit(learner, steps), learner.predict(STATES).tolist()) for steps in STAGES]
    evaluator = d3rlpy.ope.DiscreteFQE(learner, d3rlpy.ope.FQEConfig(**settings_for("FQE", gamma) | quicker))
    starts = np.array([episode.observations[0] for episode in DATASET.episodes])
    found["FQE"] = [
        (seconds_to_fit(evaluator, steps), float(evaluator.predict_value(starts, learner.predict(starts)).mean()))
        for steps in STAGES
    ]
    return found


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
    print(json.dumps({"learn": learn, "speed": speed, "job": job}[sys.argv[1]](*sys.argv[2:])))
