"""Keeping one wild value, or one far outside the logs, from swamping a network's inputs."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchtzmg.data.axes import FEW_VALUES
from torchtzmg.networks.building import in_blocks

_USUAL = (0.05, 0.95)  # quantiles of a column's distinct values, so that a sentinel counts once however common it is
_FENCE, _SQUEEZE = 1.5, 0.05  # in spans between those quantiles
_MOST_ROWS = 100_000


class Taming(nn.Module):
    """Values are held within the logged range. Past a column's fences they grow as a logarithm, so none are merged."""

    limits: Tensor

    def __init__(self, limits: Any) -> None:
        """`limits` is `[5, columns]`: the least, the most, both fences and a unit. With None, nothing is changed."""
        super().__init__()
        self.active = limits is not None
        self.register_buffer(
            "limits", torch.tensor(np.asarray(limits if self.active else [], float).copy()), persistent=False
        )
        self.squeezes = self.active and bool((self.limits[:2] != self.limits[2:4]).any())

    @staticmethod
    def limits_of(rows: np.ndarray) -> np.ndarray:
        least, most = rows.min(0), rows.max(0)
        limits = np.stack([least, most, least, most, np.ones(len(least))])
        for column, values in enumerate(rows[:: 1 + len(rows) // _MOST_ROWS].T):
            if len(distinct := np.unique(values)) > FEW_VALUES:
                low, high = np.quantile(distinct, _USUAL)
                fences = np.clip([low - _FENCE * (high - low), high + _FENCE * (high - low)], *limits[:2, column])
                limits[2:, column] = *fences, _SQUEEZE * (high - low)
        return limits

    def forward(self, rows: Tensor) -> Tensor:
        if not self.active:
            return rows
        rows = rows.clamp(self.limits[0], self.limits[1])
        if not self.squeezes:
            return rows
        inside, unit = rows.clamp(self.limits[2], self.limits[3]), self.limits[4]
        return inside + (rows - inside).sign() * unit * ((rows - inside).abs() / unit).log1p()

    def of(self, rows: np.ndarray) -> np.ndarray:
        return in_blocks(self, rows, self.limits.device).cpu().numpy()
