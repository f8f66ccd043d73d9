"""Running d3rlpy and SCOPE-RL in an environment of their own: d3rlpy needs TorchScript and an older Gymnasium."""

import json
import os
import subprocess
import tempfile
import venv
from pathlib import Path
from typing import Any

import numpy as np

import torchtzmg as tz

HERE = Path(__file__).parent
ENVIRONMENT = Path(os.environ.get("TORCHTZMG_PEERS", HERE.parent / ".venv-peers"))


def peer_python() -> Path:
    python = ENVIRONMENT / "bin" / "python"
    if not (ENVIRONMENT / "installed").exists():
        venv.create(ENVIRONMENT, with_pip=True)
        install = [python, "-m", "pip", "install", "--quiet"]
        subprocess.run([*install, "torch==2.13.0", "onnx", "d3rlpy==2.8.1", "pandas", "seaborn"], check=True)
        subprocess.run([*install, "--no-deps", "scope-rl==0.2.1", "pytorch-revgrad==0.2.0"], check=True)
        (ENVIRONMENT / "installed").touch()
    return python


def transitions(logs: tz.Logs, actions: np.ndarray) -> dict[str, np.ndarray]:
    """As d3rlpy takes them."""
    frame = logs.to_frame()
    arrays = {
        "observations": logs.obs.astype(np.float32),
        "actions": actions,
        "rewards": logs.reward.astype(np.float32),
    }
    return arrays | {"terminals": frame["terminated"].to_numpy(), "timeouts": frame["truncated"].to_numpy()}


def run_peer(script: str, arrays: dict[str, Any], *arguments: object) -> dict[str, Any]:
    """Run `peers/<script>.py` on one thread, and return the JSON on its last line."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "input.npz"), **arrays)
        command = [peer_python(), HERE.resolve() / "peers" / f"{script}.py", *map(str, arguments)]
        printed = subprocess.check_output(command, cwd=folder, env=os.environ | {"OMP_NUM_THREADS": "1"}, text=True)
    return json.loads(printed.splitlines()[-1])
