"""A trained profile as a `torch.export` program, which needs torch alone to run."""

import io
import json
from copy import deepcopy
from pathlib import Path

import torch
from torch import Tensor, nn

from torchtzmg.data.schema import Schema
from torchtzmg.data.sources import write_atomically


class _Deployed(nn.Module):
    def __init__(self, policy: nn.Module, widths: tuple[int, int], masked: bool, timed: bool) -> None:
        super().__init__()
        self.policy, self.widths, self.masked, self.timed = policy, list(widths), masked, timed

    def forward(self, obs: Tensor, *more: Tensor) -> tuple[Tensor, Tensor]:
        rows = obs.flatten(1).to(torch.float64, copy=True)
        if self.timed:
            rows = torch.cat([rows, more[-1].to(torch.float64, copy=True)[:, None]], dim=1)
        everything = torch.ones((rows.shape[0], sum(self.widths)), dtype=torch.bool)
        legal = torch.cat([more[0], more[1]], dim=1) != 0 if self.masked else everything
        first, second = self.policy(rows, legal).masked_fill(~legal, -torch.inf).split(self.widths, dim=1)
        return first.softmax(1), second.softmax(1)


def export_profile(schema: Schema, policy: nn.Module, horizon: int | None, path: Path) -> None:
    """The program takes float64 `obs`, then both masks if trained with masks, then `step` if with a horizon."""
    masked = bool(policy.masked)
    example = [torch.zeros((2, *schema.shape), dtype=torch.float64)]
    example += [torch.ones((2, width), dtype=torch.bool) for width in schema.n_actions if masked]
    example += [] if horizon is None else [torch.zeros(2, dtype=torch.int64)]
    batch = {0: torch.export.Dim("batch")}
    shapes = {"obs": batch, "more": tuple(batch for _ in example[1:])} if example[1:] else {"obs": batch}
    deployed = _Deployed(deepcopy(policy).cpu(), schema.n_actions, masked, horizon is not None).eval()
    buffer = io.BytesIO()
    program = torch.export.export(deployed, tuple(example), dynamic_shapes=shapes)
    torch.export.save(program, buffer, extra_files={"schema.json": json.dumps(schema.to_json())})
    write_atomically(path, buffer.getvalue())
