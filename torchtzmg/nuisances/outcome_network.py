"""A cross-fitted classifier of what follows a state and a pair of actions."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import optimize, sparse, special
from torch import Tensor
from torch.nn import functional

from torchtzmg.config import FitConfig
from torchtzmg.data.sample import Sample
from torchtzmg.networks.building import StackedMlp, pick_device
from torchtzmg.networks.fitting import Fitter, training_weights
from torchtzmg.nuisances.outcomes import Outcomes, are_amounts

_IMPOSSIBLE = -1e4
_UNLOGGED_PENALTY = 2.5  # on the logit of reaching a state that the logs never show
_SPARSITY = 5e-4
_FEW_ROWS = 6000
_NEGLIGIBLE = 2e-3
_LIKELIEST = 32  # outcomes kept per cell
_KNOTS = np.array([-12, -6, -4, -3, -2, -1.3, 0])  # log-probabilities at which the calibration curve may bend


@dataclass(frozen=True)
class Guess:
    """What one fold expects of every cell."""

    transitions: sparse.csr_array
    reward: np.ndarray


class OutcomeNetwork:
    def __init__(self, sample: Sample, outcomes: Outcomes, config: FitConfig) -> None:
        self._sample, self._outcomes, self._device = sample, outcomes, pick_device(config.device)
        self._successors = outcomes.successors()
        groups = outcomes.coordinates.features()
        self._states, self._factors = self._tensor(np.hstack(groups)), self._tensor(outcomes.factors())
        self._actions = [self._tensor(_action_features(labels)) for labels in sample.states.schema.actions]
        self._groups = self._tensor(np.repeat(np.eye(len(groups)), [group.shape[1] for group in groups], axis=1))
        # Only changes that lead to a state of the sample are candidates, which teaches walls and limits for free.
        offsets = np.where(
            self._successors < 0, _IMPOSSIBLE, _UNLOGGED_PENALTY * (sample.logged[self._successors] - 1.0)
        )
        self._offsets = self._tensor(np.pad(offsets, ((0, 0), (0, len(outcomes.ending_rewards)))))
        along = sample.logs.reward[sample.next_state >= 0]
        self._reward_mean, self._reward_spread = map(float, (along.mean(), along.std()) if len(along) else (0, 0))
        self._contrasts = self._tensor(outcomes.coordinates.amount_contrasts(sample.states.schema))
        self._coordinates = self._tensor(outcomes.coordinates.values)
        inputs = (
            3 * self._contrasts.shape[1] + self._states.shape[1] + sum(actions.shape[1] for actions in self._actions)
        )
        self._network = StackedMlp(sample.n_folds, [inputs, 32, 32, len(self._factors) + 1], gated=True)
        self._fit(config)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self._device)

    def _forward(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """Outcome logits, and the standardised reward of a step that does not end the game."""
        _, first, second = self._sample.shape
        state, *actions = cells // (first * second), cells // second % first, cells % second
        parts = [
            functional.embedding(*part) for part in zip((state, *actions), (self._states, *self._actions), strict=True)
        ]
        if self._contrasts.shape[1]:
            gaps = torch.cat([self._coordinates[state], torch.stack(actions, -1)], -1) @ self._contrasts
            parts += [gaps < 0, gaps == 0, gaps > 0]
        inputs = torch.cat(parts, dim=-1)
        outputs = self._network(inputs)
        return outputs[..., :-1] @ self._factors + functional.embedding(state, self._offsets), outputs[..., -1]

    def _fit(self, config: FitConfig) -> None:
        sample = self._sample
        cell, outcome = (torch.tensor(column, device=self._device) for column in (sample.cell, self._outcomes.of_row))
        reward = self._tensor((sample.logs.reward - self._reward_mean) / (self._reward_spread or 1.0))
        goes_on = self._tensor(sample.next_state >= 0)
        scarcity = np.clip(_FEW_ROWS / sample.usable.sum(), 0.03, 1)  # regularisation eases as logs grow

        def loss(rows: Tensor) -> Tensor:
            logits, predicted = self._forward(cell[rows])
            total = functional.cross_entropy(logits.flatten(0, 1), outcome[rows].flatten())
            if self._reward_spread:
                total = total + 3 * ((predicted - reward[rows]) ** 2 * goes_on[rows]).mean()
            # A group lasso: each hidden unit should look at few columns, so that what it learns holds elsewhere too.
            squares = self._groups @ self._network.weights[0][:, : self._groups.shape[1]] ** 2
            return total + _SPARSITY * scarcity**0.4 * (squares + 1e-8).sqrt().sum() / len(rows)

        # Rare cells matter as much as common ones to a best response, so common ones are drawn less often.
        weights = sample.usable / np.sqrt(sample.cell_counts.ravel()[sample.cell].clip(1))
        weights = training_weights(sample.fold, sample.n_folds, weights)
        steps = config.steps(np.clip(25 * np.sqrt(np.count_nonzero(sample.cell_counts)), 200, 4000))
        Fitter(self._network, self._device, decay=0.5 * scarcity**0.7).fit(loss, weights, steps, rate=0.02, anneal=True)

    @torch.no_grad()
    def guesses(self) -> list[Guess]:
        sample, outcomes = self._sample, self._outcomes
        cells, kept = np.flatnonzero(sample.states.legal_pairs), min(_LIKELIEST, len(outcomes))
        parts = []
        for block in torch.tensor(cells, device=self._device).split(2048):
            logits, paid = self._forward(block.expand(sample.n_folds, -1))
            top, likeliest = logits.log_softmax(-1).topk(kept)
            parts.append((top, likeliest.short(), paid))
        log_probs, outcome, reward = (torch.cat(part, dim=1).cpu().numpy() for part in zip(*parts, strict=True))
        rows = np.flatnonzero(sample.usable)[:: 1 + len(sample.usable) // 400_000]
        held_out = sample.fold[rows], np.searchsorted(cells, sample.cell[rows])
        curve = _calibration(log_probs[held_out], outcome[held_out] == outcomes.of_row[rows, None])
        return [self._guess(cells, curve, *fold) for fold in zip(log_probs, outcome, reward, strict=True)]

    def _guess(
        self, cells: np.ndarray, curve: np.ndarray, log_probs: np.ndarray, outcome: np.ndarray, reward: np.ndarray
    ) -> Guess:
        sample, changes = self._sample, len(self._outcomes.changes)
        probs = special.softmax(np.interp(log_probs, _KNOTS, curve, left=_IMPOSSIBLE), axis=1)
        row, rank = np.nonzero(probs > _NEGLIGIBLE)
        prob, chosen, cell = probs[row, rank], outcome[row, rank], cells[row]
        prob /= np.bincount(row, prob)[row]
        ends = chosen >= changes
        paid = self._reward_mean + self._reward_spread * reward[row].astype(float)
        paid[ends] = self._outcomes.ending_rewards[chosen[ends] - changes]
        successor = np.full(len(cell), -1)
        successor[~ends] = self._successors[cell[~ends] // int(np.prod(sample.shape[1:])), chosen[~ends]]
        on = successor >= 0
        transitions = sparse.csr_array((prob[on], (cell[on], successor[on])), (sample.n_cells, len(sample.states)))
        return Guess(transitions, np.bincount(cell, prob * paid, sample.n_cells))


def _action_features(labels: tuple[int | str, ...]) -> np.ndarray:
    """One-hot, and for amounts their size too."""
    one_hot = np.eye(len(labels))
    if not are_amounts(labels):
        return one_hot
    amounts = np.array(labels)
    return np.column_stack([one_hot, (amounts - amounts.mean()) / amounts.std()])


def _calibration(log_probs: np.ndarray, happened: np.ndarray) -> np.ndarray:
    """The rising curve through `_KNOTS` that, applied to log-probabilities, best predicts held-out outcomes.

    Regularising a network blurs rules that are certain, and memorising sharpens coin tosses. One curve undoes both.
    """
    # Rows that were foreseen with certainty say nothing about the curve.
    telling = np.flatnonzero(happened.any(1) & ((log_probs[:, 0] < -1e-3) | ~happened[:, 0]))
    width = max(2, int((log_probs[telling] > -7).sum(1).max(initial=0)))
    telling = telling[happened[telling, :width].any(1)]
    telling = telling[:: 1 + len(telling) * width // 400_000]
    spans = log_probs[telling, :width, None].clip(_KNOTS[:-1], _KNOTS[1:]) - _KNOTS[1:]
    observed = spans[happened[telling, :width]].sum(0)

    def loss(slopes: np.ndarray) -> tuple[float, np.ndarray]:
        logits = spans @ slopes
        totals = special.logsumexp(logits, axis=1)
        expected = np.exp(logits - totals[:, None]).ravel() @ spans.reshape(-1, len(slopes))
        return totals.sum() - observed @ slopes + (slopes - 1) @ (slopes - 1) / 2, expected - observed + (slopes - 1)

    count = len(_KNOTS) - 1
    fitted = optimize.minimize(loss, np.ones(count), jac=True, bounds=[(0, 20)] * count, options={"maxiter": 60})
    return np.append(0.0, np.cumsum(fitted.x * np.diff(_KNOTS)))
