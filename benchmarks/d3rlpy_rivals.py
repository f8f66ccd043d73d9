"""d3rlpy's learners on the logs of `trainers/zhou.py`. Their returns go to the cache, which that script reads."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import tyro
from common import CACHE, Trials
from peer import run_peer, transitions

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "trainers"))
from zhou_logs import EPISODES, GAMMA, logging_policies, mean_return, record

DISCRETE, CONTINUOUS = ("DiscreteCQL", "DiscreteBCQ", "DiscreteBC"), ("IQL", "TD3PlusBC")


def main(trials: Trials) -> None:
    found: dict[str, dict[str, dict[str, float]]] = {}
    for (name, level), policy in logging_policies().items():
        for seed in () if level == 0.5 else trials.seeds(3):
            logs = record(name, policy, EPISODES, seed)
            arrays = transitions(
                logs, logs.actions[:, 0] if logs.controls is None else logs.controls.astype(np.float32)
            )
            for algorithm in DISCRETE if logs.controls is None else CONTINUOUS:
                with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
                    run_peer("d3rlpy_tasks", arrays, "learn", algorithm, seed, GAMMA, file.name)
                    rival = onnxruntime.InferenceSession(file.name)
                earned = mean_return(name, lambda obs, _, f=rival: f.run(None, {"obs": np.float32(obs)})[0], seed)
                found.setdefault(f"{name} {level}", {}).setdefault(algorithm, {})[str(seed)] = earned
                print(name, level, algorithm, seed, round(earned, 2), flush=True)
    (CACHE / "d3rlpy.json").write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    main(tyro.cli(Trials, description=__doc__))
