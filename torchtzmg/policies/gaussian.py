"""One player's policy over bounded continuous actions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from torchtzmg.data.schema import Pair, Schema
from torchtzmg.data.states import States
from torchtzmg.errors import InputError
from torchtzmg.networks.building import Factory, build_network, predict
from torchtzmg.networks.encoding import Encoder
from torchtzmg.policies.learned import HIDDEN
from torchtzmg.policies.profiles import Profile


class GaussianProfile(Profile):
    """A network gives a Gaussian's mean and spread. Draws are clipped to `bounds`, `[2, controls]`."""

    def __init__(
        self,
        schema: Schema,
        encoder: Encoder,
        factory: Factory | None,
        bounds: Sequence[Sequence[float]],
        gamma: float,
        horizon: int | None,
    ) -> None:
        self.schema, self.encoder, self.bounds, self.gamma, self.horizon = (
            schema,
            encoder,
            np.array(bounds),
            gamma,
            horizon,
        )
        self.network = build_network(factory, "policy_network", 1, encoder.shape, 2 * len(schema.controls), HIDDEN)
        self.centre, self.reach = self.bounds.mean(0), (np.ptp(self.bounds, axis=0) / 2).clip(1e-12)

    @staticmethod
    def head(outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the log spread, in units where the bounds are -1 and 1."""
        mean, raw = outputs.chunk(2, dim=-1)
        return 1.2 * torch.tanh(mean), 7 * torch.sigmoid(raw / 2 + 1.5) - 7

    def before_clipping(self, states: States) -> Pair:
        """The Gaussian's mean and standard deviation, in the logs' units. The mean may lie past a bound."""
        mean, log_spread = self.head(predict(self.network, self.encoder.encode(states), 1)[0].double().cpu())
        return self.centre + self.reach * mean.numpy(), self.reach * log_spread.exp().numpy()

    def distribution(self, obs: Any, step: Any = None) -> Pair:
        """The mean, held within the bounds as every draw is, and the standard deviation."""
        mean, spread = self.before_clipping(self.read(obs, step=step))
        return mean.clip(*self.bounds), spread

    def controls(self, states: States, noise: np.ndarray) -> np.ndarray:
        mean, spread = self.before_clipping(self.translate(states, "the logs"))
        return (mean[:, None] + spread[:, None] * noise).clip(*self.bounds)

    def act(self, obs: Any, legal: Any = None, step: Any = None, *, rng: Any = None) -> Any:
        """One drawn action, as an array."""
        mean, spread = self.before_clipping(self.read(obs, step=step))
        return np.random.default_rng(rng).normal(mean[0], spread[0]).clip(*self.bounds)

    def at(self, states: States) -> Pair:
        raise InputError(
            "This profile's actions are continuous, so they have no probabilities. Use distribution or act."
        )

    def table(self, states: States) -> pl.DataFrame:
        parts = zip(("mean", "std"), self.distribution(states, states.step), strict=True)
        named = {
            f"{kind}_{name}": values[:, i] for kind, values in parts for i, name in enumerate(self.schema.controls)
        }
        return pl.DataFrame(states.columns() | named)
