"""A trained profile as a `torch.export` program, which needs torch alone to run, or as ONNX."""

import io
import json
import warnings
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from torchtzmg.data.schema import Schema
from torchtzmg.data.writing import refuse_existing, write_atomically
from torchtzmg.networks.building import plain_torch
from torchtzmg.policies.learned import look_up
from torchtzmg.policies.onnx_file import onnx_bytes


def _checked(index: Tensor, valid: Tensor, count: int) -> Tensor:
    """The index, by way of a lookup that raises wherever it is not valid."""
    return torch.arange(count).index_select(0, torch.where(valid, index, count))


class Listed(nn.Module):
    """A profile table as logits. An unlisted state raises."""

    keys: Tensor
    logits: Tensor

    def __init__(self, keys: np.ndarray, probs: np.ndarray, masked: bool) -> None:
        super().__init__()
        self.masked, order = masked, np.argsort(keys)
        self.register_buffer("keys", torch.tensor(keys[order]))
        self.register_buffer("logits", torch.tensor(probs[order]).log())

    def forward(self, rows: Tensor, legal: Tensor) -> Tensor:
        return self.logits[_checked(*look_up(self.keys, rows, legal if self.masked else None), len(self.keys))]


class _Category(nn.Module):
    """From a category as the program takes it to its position. Anything else raises.

    Numbers are taken as logged. Text is taken by position, and so are numbers wherever no position is also a label.
    """

    accepted: Tensor

    def __init__(self, categories: tuple[str, ...]) -> None:
        super().__init__()
        self.count, positions = len(categories), np.arange(len(categories), dtype=float)
        try:
            labels = np.array(categories, dtype=float)
        except ValueError:
            labels = positions
        labels = labels if len(np.unique(labels)) == len(labels) else positions  # ids too large for floats
        accepted = labels if np.isin(positions, labels).any() else np.append(labels, positions)
        self.register_buffer("accepted", torch.tensor(accepted))

    def forward(self, values: Tensor) -> Tensor:
        matches = values[:, None] == self.accepted
        return _checked(matches.int().argmax(1) % self.count, matches.any(1), self.count).double()


class _Deployed(nn.Module):
    def __init__(self, policy: nn.Module, schema: Schema, masked: bool, timed: bool) -> None:
        super().__init__()
        self.policy, self.widths, self.masked, self.timed = policy, list(schema.n_actions), masked, timed
        self.categories = nn.ModuleDict(
            {str(column): _Category(item.categories) for column, item in enumerate(schema.features) if item.categories}
        )

    def forward(self, obs: Tensor, *more: Tensor) -> tuple[Tensor, Tensor]:
        rows = obs.flatten(1).to(torch.float64, copy=True)
        for column, position in self.categories.items():
            rows[:, int(column)] = position(rows[:, int(column)])
        if self.timed:
            rows = torch.cat([rows, more[-1].to(torch.float64, copy=True)[:, None]], dim=1)
        everything = torch.ones((rows.shape[0], sum(self.widths)), dtype=torch.bool)
        legal = torch.cat([more[0], more[1]], dim=1) != 0 if self.masked else everything
        first, second = self.policy(rows, legal).masked_fill(~legal, -torch.inf).split(self.widths, dim=1)
        return first.softmax(1), second.softmax(1)


@plain_torch()
def export_profile(schema: Schema, policy: nn.Module, horizon: int | None, path: Path, overwrite: bool) -> None:
    """The program takes float64 `obs`, then both masks if trained with masks, then `step` if with a horizon."""
    path, masked = path.expanduser(), bool(policy.masked)
    refuse_existing(path, overwrite)
    example = [torch.zeros((2, *schema.shape), dtype=torch.float64)]
    example += [torch.ones((2, width), dtype=torch.bool) for width in schema.n_actions if masked]
    example += [] if horizon is None else [torch.zeros(2, dtype=torch.int64)]
    batch = {0: torch.export.Dim("batch")}
    shapes = {"obs": batch, "more": tuple(batch for _ in example[1:])} if example[1:] else {"obs": batch}
    deployed = _Deployed(deepcopy(policy).cpu(), schema, masked, horizon is not None).eval()
    program, buffer = torch.export.export(deployed, tuple(example), dynamic_shapes=shapes), io.BytesIO()
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)  # it holds this machine's paths
    if path.suffix.lower() == ".onnx":
        names = ["obs", *["legal_1", "legal_2"] * masked, *["step"] * (horizon is not None)]
        return write_atomically(path, onnx_bytes(program, names, json.dumps(schema.to_json())))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No complete tensor found")  # about empty buffers, which save well
        torch.export.save(program, buffer, extra_files={"schema.json": json.dumps(schema.to_json())})
    write_atomically(path, buffer.getvalue())
