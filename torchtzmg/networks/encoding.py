"""From raw observations to what networks are fed."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchtzmg.data.states import States

_MOST_LEVELS = 32  # a number column with at most this many values is also given as one-hot
_MOST_EXTRA_INPUTS = 512


class Encoder(nn.Module):
    """Standardised numbers, then one-hot categories and few-valued numbers. Images keep their shape.

    It takes `States.rows`. Under a horizon an image gains a constant plane for the step.
    """

    scaled: Tensor
    mean: Tensor
    spread: Tensor
    level_column: Tensor
    level: Tensor

    def __init__(self, layout: dict[str, Any]) -> None:
        super().__init__()
        self.layout = layout
        self.image: tuple[int, ...] = tuple(layout["image"])
        for name in ("scaled", "mean", "spread", "level_column", "level"):
            dtype = torch.int64 if name in ("scaled", "level_column") else torch.float64
            self.register_buffer(name, torch.tensor(layout[name], dtype=dtype), persistent=False)

    @classmethod
    def fit(cls, states: States, weights: np.ndarray | None = None) -> "Encoder":
        schema, rows = states.schema, states.rows
        categorical = np.pad(schema.categorical, (0, rows.shape[1] - len(schema.features)))
        image = schema.shape if len(schema.shape) > 1 else ()
        scaled = np.flatnonzero(~categorical)
        mean = np.average(rows[:, scaled], axis=0, weights=weights) if len(scaled) else np.zeros(0)
        spread = np.sqrt(np.average((rows[:, scaled] - mean) ** 2, axis=0, weights=weights)) if len(scaled) else mean
        if image:  # one scale for the whole image, so that convolutions see a pattern alike everywhere
            pixels = len(schema.features)
            mean[:pixels], spread[:pixels] = states.obs.mean(), states.obs.std()
        flags = ((rows == 0) | (rows == 1)).all(0)[scaled] & (not image)  # a rare flag would be scaled up hugely
        constant = spread <= 1e-12 * np.abs(mean)
        levels: list[tuple[int, float]] = []
        for column in range(0 if image else rows.shape[1]):
            values = np.unique(rows[:, column])
            few = 2 < len(values) <= min(_MOST_LEVELS, _MOST_EXTRA_INPUTS - len(levels))
            if categorical[column] or few:
                levels += [(column, float(value)) for value in values]
        return cls(
            {
                "image": list(image),
                "scaled": scaled.tolist(),
                "mean": mean.tolist(),
                "spread": np.where(constant, 1.0, np.where(flags, 0.5, spread)).tolist(),
                "level_column": [column for column, _ in levels],
                "level": [value for _, value in levels],
            }
        )

    @property
    def shape(self) -> tuple[int, ...]:
        if not self.image:
            return (max(1, len(self.scaled) + len(self.level)),)
        return (self.image[0] + len(self.scaled) - int(np.prod(self.image)), *self.image[1:])

    def forward(self, rows: Tensor) -> Tensor:
        numbers = ((rows[:, self.scaled] - self.mean) / self.spread).float()
        if self.image:
            pixels = int(np.prod(self.image))
            return with_extra_inputs(numbers[:, :pixels].reshape(-1, *self.image), numbers[:, pixels:])
        if not len(self.scaled) + len(self.level):
            return numbers.new_ones((rows.shape[0], 1))
        return torch.cat([numbers, (rows[:, self.level_column] == self.level).float()], dim=1)

    def encode(self, states: States) -> Tensor:
        return self(torch.tensor(states.rows, dtype=torch.float64, device=self.mean.device))


def with_extra_inputs(inputs: Tensor, extra: Tensor) -> Tensor:
    """Append `[batch, k]` values: as columns to a vector, as constant planes to an image."""
    planes = extra[(..., *[None] * (inputs.dim() - 2))].expand(-1, -1, *inputs.shape[2:])
    return torch.cat([inputs, planes], dim=1)
