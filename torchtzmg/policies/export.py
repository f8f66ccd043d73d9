"""A profile as a `torch.export` program, which needs torch alone to run, or as ONNX."""

import io
import json
import warnings
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from torchtzmg.data.writing import refuse_existing, write_atomically
from torchtzmg.networks.building import plain_torch
from torchtzmg.policies.gaussian import GaussianProfile
from torchtzmg.policies.onnx_file import onnx_bytes
from torchtzmg.policies.profiles import EpisodeMixture, Profile
from torchtzmg.policies.programs import checked, logits_module, probabilities, takes_masks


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
        return checked(matches.int().argmax(1) % self.count, matches.any(1), self.count).double()


class _Discrete(nn.Module):
    def __init__(self, profile: Profile) -> None:
        super().__init__()
        self.policy, self.widths = logits_module(profile), profile.schema.n_actions

    def forward(self, rows: Tensor, masks: list[Tensor]) -> tuple[Tensor, Tensor]:
        everything = torch.ones((rows.shape[0], sum(self.widths)), dtype=torch.bool)
        legal = torch.cat(masks, dim=1) != 0 if masks else everything
        return probabilities(self.policy(rows, legal), legal if masks else None, self.widths)


class _Gaussian(nn.Module):
    """The mean and the standard deviation, as `distribution` gives them."""

    scales: Tensor

    def __init__(self, profile: GaussianProfile) -> None:
        super().__init__()
        self.encoder, self.network = deepcopy(profile.encoder).cpu(), deepcopy(profile.network).cpu()
        self.register_buffer("scales", torch.tensor(np.vstack([profile.centre, profile.reach, profile.bounds])))

    def forward(self, rows: Tensor, masks: list[Tensor]) -> tuple[Tensor, Tensor]:
        mean, log_spread = GaussianProfile.head(self.network(self.encoder(rows)[None])[0].double())
        centre, reach, least, most = self.scales
        return (centre + reach * mean).clamp(least, most), reach * log_spread.exp()


class _Deployed(nn.Module):
    """It takes float64 `obs`, then `legal_1` and `legal_2`, `step` and `member`, each only if the profile needs it."""

    def __init__(self, profile: Profile) -> None:
        super().__init__()
        schema, drawn = profile.schema, isinstance(profile, EpisodeMixture)
        members = profile.members if isinstance(profile, EpisodeMixture) else [profile]
        self.members = nn.ModuleList(
            _Gaussian(own) if isinstance(own, GaussianProfile) else _Discrete(own) for own in members
        )
        self.categories = nn.ModuleDict(
            {str(column): _Category(item.categories) for column, item in enumerate(schema.features) if item.categories}
        )
        self.outputs = ["mean", "std"] if schema.controls else ["p1", "p2"]
        self.inputs = ["obs", *["legal_1", "legal_2"] * any(map(takes_masks, members))]
        self.inputs += ["step"] * (profile.horizon is not None) + ["member"] * drawn

    def forward(self, obs: Tensor, *more: Tensor) -> tuple[Tensor, Tensor]:
        rows, given = obs.flatten(1).to(torch.float64, copy=True), dict(zip(self.inputs[1:], more, strict=True))
        for column, position in self.categories.items():
            rows[:, int(column)] = position(rows[:, int(column)])
        if "step" in given:
            rows = torch.cat([rows, given["step"].to(torch.float64, copy=True)[:, None]], dim=1)
        found = [
            member(rows, [given[name] for name in ("legal_1", "legal_2") if name in given]) for member in self.members
        ]
        if "member" not in given:
            return found[0][0], found[0][1]
        index = checked(given["member"], given["member"] >= 0, len(found)), torch.arange(rows.shape[0])
        first, second = (torch.stack(own)[index] for own in zip(*found, strict=True))
        return first, second


@plain_torch()
def export_profile(profile: Profile, path: Path, overwrite: bool) -> None:
    path, schema = path.expanduser(), profile.schema
    refuse_existing(path, overwrite)
    deployed, batch = _Deployed(profile).eval(), {0: torch.export.Dim("batch")}
    examples = {"obs": torch.zeros((2, *schema.shape), dtype=torch.float64)}
    examples |= {f"legal_{p}": torch.ones((2, width), dtype=torch.bool) for p, width in enumerate(schema.n_actions, 1)}
    example = tuple(examples.get(name, torch.zeros(2, dtype=torch.int64)) for name in deployed.inputs)
    shapes = {"obs": batch, "more": tuple(batch for _ in example[1:])} if example[1:] else {"obs": batch}
    program, buffer = torch.export.export(deployed, example, dynamic_shapes=shapes), io.BytesIO()
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)  # it holds this machine's paths
    if path.suffix.lower() == ".onnx":
        return write_atomically(
            path, onnx_bytes(program, deployed.inputs, deployed.outputs, json.dumps(schema.to_json()))
        )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No complete tensor found")  # about empty buffers, which save well
        torch.export.save(program, buffer, extra_files={"schema.json": json.dumps(schema.to_json())})
    write_atomically(path, buffer.getvalue())
