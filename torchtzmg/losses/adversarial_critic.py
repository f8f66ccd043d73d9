"""Steps 6-12 of Zhou's Algorithm A.1: q against a ratio network tau, for any detection function."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from torchtzmg.config import BilevelSettings
from torchtzmg.data.dependence import thinned
from torchtzmg.data.sample import Sample
from torchtzmg.errors import InputError
from torchtzmg.losses.bilevel_loss import Critic, Detection, Penalty, Play, Solved
from torchtzmg.losses.feature_critic import FeatureCritic
from torchtzmg.losses.features import Features
from torchtzmg.networks.building import StackedMlp, build_network, pick_device, predict
from torchtzmg.networks.encoding import Encoder
from torchtzmg.networks.fitting import Fitter
from torchtzmg.nuisances.factories import Networks

_INNER_ROUNDS = 10
_LARGEST_RATIO = 50.0
_Q_RATE, _TAU_RATE = 3e-3, 1e-3
_DUEL_PACE = 1 / 30  # of q's rate, while it plays against tau


class AdversarialCritic(Critic):
    """Plain alternation diverges. So q starts each round at the closed-form solution and stays within feasible
    values, and tau takes several proximal steps for each of q's.

    Both networks map a state to weights on the action's features.
    """

    def __init__(
        self,
        sample: Sample,
        penalty: Penalty,
        features: Features,
        config: BilevelSettings,
        networks: Networks,
        detection: Detection,
    ) -> None:
        self._sample, self._penalty, self._config, self._detection = sample, penalty, config, detection
        self._device = device = pick_device(config.device)
        _check_detection(detection)
        self._closed_form = FeatureCritic(sample, penalty, features, device)
        encoder, width = Encoder.fit(sample.states).to(device), features.taken.shape[1]
        self._inputs = encoder.encode(sample.states)
        q_network: nn.Module
        if config.q_class == "network":
            self._q_inputs, q_network = (
                self._inputs,
                build_network(networks.q_network, "q_network", 1, encoder.shape, width, [config.width] * 2),
            )
        else:  # the closed form is already linear in the features, so only a correction is learned
            self._q_inputs, q_network = self._tensor(features.states), StackedMlp(1, [features.states.shape[1], width])
        self._q = Fitter(q_network, config, _Q_RATE)
        self._tau = Fitter(
            build_network(networks.ratio_network, "ratio_network", 1, encoder.shape, width, (64, 64)), config, _TAU_RATE
        )
        self._taken, self._reward = self._tensor(features.taken), self._tensor(sample.logs.reward)
        self._path = torch.tensor(
            np.column_stack(
                [sample.state, sample.next_state, sample.state[sample.logs.first_rows][sample.logs.episode]]
            ),
            device=device,
        )
        # A row's start counts once per episode, however long the episode is.
        self._start_weight = self._tensor(
            sample.usable.sum()
            / sample.logs.n_episodes
            / sample.logs.per_episode(1.0 * sample.usable).clip(1)[sample.logs.episode]
        )
        self._weights = 1.0 * sample.usable[None]

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self._device)

    def solve(self, play: Play, side: int) -> Solved:
        penalty, (least, most) = self._penalty, self._sample.value_range
        warm, actions = self._tensor(self._closed_form.solve(play, side).q), self._tensor(play.features)
        base, scale = self._restart(warm)

        def objective(rows: Tensor) -> Tensor:
            """The lower problem for rewards times -side, over c / (1 - gamma)."""
            path = self._path[rows[0]]
            q = base[path] + scale * self._q.network(self._q_inputs[path.flatten()][None])[0].unflatten(0, (-1, 3))
            taken = (q[:, 0] * self._taken[rows[0]]).sum(1).clamp(least, most)
            following, start = (q[:, 1:] * actions[path[:, 1:]]).sum(2).clamp(least, most).T
            errors = (taken - self._reward[rows[0]] - self._sample.gamma * (path[:, 1] >= 0) * following) / penalty.unit
            raw = (self._tau.network(self._inputs[path[:, 0]][None])[0] * self._taken[rows[0]]).sum(1)
            tau = (functional.softplus(raw) / np.log(2)).clamp(max=_LARGEST_RATIO)
            bracket = (tau * errors).mean().abs() - penalty.lam / penalty.c * self._detection(tau).mean()
            return -side * (self._start_weight[rows[0]] * start).mean() / penalty.unit / penalty.slope + bracket

        for inner in range(1, self._config.steps(_INNER_ROUNDS) + 1):
            decay = 1 / (1 + 0.3 * inner**0.25)
            self._tau.fit(lambda rows: -objective(rows), self._weights, 4, decay)
            self._q.fit(objective, self._weights, 1, _DUEL_PACE * decay)
        q = base + scale * predict(self._q.network, self._q_inputs, 1)[0]
        with torch.no_grad():
            self._tau.network.eval()
            rows = torch.tensor(thinned(np.flatnonzero(self._sample.usable), 50_000), device=self._device)
            return Solved(-side * objective(rows[None]).item() * penalty.slope * penalty.unit, q.double().cpu().numpy())

    def _restart(self, warm: Tensor) -> tuple[Tensor, float]:
        """Set q to the closed form. Then q is the returned base plus the scale times its network."""
        if self._config.q_class != "network":
            for parameter in self._q.network.parameters():
                nn.init.zeros_(parameter)
            return warm, self._penalty.unit
        base, scale = warm.mean(0).expand_as(warm), float(warm.std(0).mean().nan_to_num()) + self._penalty.unit
        wanted = (warm - base) / scale

        def loss(rows: Tensor) -> Tensor:
            gap = self._q.network(self._inputs[rows]) - wanted[rows]
            return (gap**2).mean() + 10 * gap.var(-1, correction=0).mean()  # differences between actions matter most

        self._q.fit(loss, self._sample.state_counts[None], self._config.steps(150), anneal=True)
        return base, scale

    def state_dict(self) -> dict[str, Any]:
        return {"q": self._q.state_dict(), "tau": self._tau.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._q.load_state_dict(state["q"])
        self._tau.load_state_dict(state["tau"])


def _check_detection(detection: Detection) -> None:
    values = detection(torch.tensor([0.5, 1.0, 2.0]))
    if not isinstance(values, Tensor) or values.shape != (3,) or abs(values[1]) > 1e-6 or not (values[::2] > 0).all():
        raise InputError(
            "The detection function must map a tensor of ratios to a tensor: 0 at 1, and positive elsewhere."
        )
