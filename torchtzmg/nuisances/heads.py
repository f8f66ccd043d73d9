"""The transition model's two heads. Each turns a network's outputs into a loss, and later into probabilities."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from torchtzmg.data.sample import Sample
from torchtzmg.data.states import States, find_keys, row_keys
from torchtzmg.networks.coordinates import Coordinates
from torchtzmg.networks.fitting import log_loss, take
from torchtzmg.nuisances.calibration import Calibration
from torchtzmg.nuisances.cell_inputs import CellInputs
from torchtzmg.nuisances.outcomes import Changes, Endings

_NOVELTY_COSTS = (0.0, 4.0, 100.0)  # on the logit of reaching a logged point, a new one, and one out of range
_CONTRAST_SHARE, _CONTRAST_ROWS = 0.015, 300  # the weight of unlogged states: a share of the rows, up to this many
_CONTRAST_POOL, _SWAP_CHANCE = 4000, 0.3
_NARROW = 0.1  # past this narrowness, that weight grows in proportion
_LARGEST_SLOPE = 1.5


@dataclass(frozen=True)
class Payoffs:
    """An ending head, calibrated on held-out rows."""

    endings: Endings
    calibration: Calibration
    remainder_scales: np.ndarray  # per class

    def __call__(self, outputs: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The expected reward, and the chance that the game goes on."""
        logits, regressed = outputs.chunk(2, dim=1)
        row, label, prob = self.calibration(logits)
        paid = self.endings.reward[label] + self.remainder_scales[label] * regressed.cpu().numpy()[row, label]
        return np.bincount(row, prob * paid), np.bincount(row, prob * self.endings.goes_on[label])


class EndingHead:
    """A logit for each class of ending, and for each a regression on the remainder of the reward.

    It has a noise contrastive prior (Hafner et al. 2019): at unlogged combinations of levels, a pair of actions ends
    the game as often as it does on average. Without it, narrow logs teach rules with conditions missing.
    """

    def __init__(self, sample: Sample, inputs: CellInputs) -> None:
        self.endings = endings = Endings.of(sample)
        self.width, self._unit = 2 * len(endings.reward), float(endings.remainder.std())
        self.labels, self._remainder = (
            inputs.tensor(endings.of_row).long(),
            inputs.tensor(endings.remainder / (self._unit or 1)),
        )
        pairs, rows = sample.states.cells_per_state, sample.usable.sum()
        counts = np.zeros((pairs, len(endings.reward)))
        np.add.at(counts, (sample.pair, endings.of_row), sample.evidence)
        counts += counts.sum(0) / rows
        self._usual = inputs.tensor(counts / counts.sum(1, keepdims=True))
        narrowness = _narrowness(sample, inputs.coordinates)
        self._contrast_weight = min(_CONTRAST_SHARE, _CONTRAST_ROWS / rows) * max(1, narrowness / _NARROW)
        self._goes_on = inputs.tensor(np.pad(endings.goes_on, (0, len(endings.reward))))

    def among_changes(self, outputs: Tensor, total: Tensor) -> Tensor:
        """With the endings and the changes in one softmax, so that a move off the edge of the logs suggests an end.

        `total` is the log of the sum of the changes' weights.
        """
        return outputs + self._goes_on * total[..., None]

    def loss(self, outputs: Tensor, rows: Tensor, unlogged_cells: Tensor) -> Tensor:
        """Of the outputs for the rows, followed by those for the unlogged cells."""
        logged, unlogged = outputs.split([rows.shape[1], unlogged_cells.shape[1]], dim=1)
        loss, usual = self.misfit(logged, rows).mean(), take(self._usual, unlogged_cells % len(self._usual))
        if usual.numel():
            loss = loss + self._contrast_weight * functional.cross_entropy(unlogged.chunk(2, dim=-1)[0].mT, usual.mT)
        return loss

    def misfit(self, outputs: Tensor, rows: Tensor) -> Tensor:
        (logits, regressed), labels = outputs.chunk(2, dim=-1), self.labels.take(rows)
        if not self._unit:
            return log_loss(logits, labels)
        return (
            log_loss(logits, labels)
            + (regressed.gather(-1, labels[..., None])[..., 0] - self._remainder.take(rows)) ** 2 / 2
        )

    def calibrated(self, outputs: Tensor, rows: np.ndarray) -> Payoffs:
        """From out-of-fold outputs. A class's regression counts only if it beats chance by two standard errors."""
        (logits, regressed), label = outputs.chunk(2, dim=1), self.endings.of_row[rows]
        predicted = self._unit * regressed.cpu().numpy()[np.arange(len(rows)), label]
        products = predicted * self.endings.remainder[rows]
        agreement, spread, squares = (
            np.bincount(label, terms, self.width // 2) for terms in (products, products**2, predicted**2)
        )
        slopes = (agreement > 2 * np.sqrt(spread)) * (agreement / squares.clip(1e-300)).clip(0, _LARGEST_SLOPE)
        return Payoffs(self.endings, Calibration.fit(logits, label), self._unit * slopes)


def _narrowness(sample: Sample, coordinates: Coordinates) -> float:
    """How much likelier than under uniform play two rows at one point are to have the same pair of actions."""
    point = row_keys(coordinates.of(sample.states.rows))[sample.state]
    cells, points = (np.unique(keys, return_counts=True)[1] for keys in (point + sample.pair, point))
    return float(
        cells @ (cells - 1) / max(int(points @ (points - 1)), 1)
        - np.mean(1 / sample.states.n_legal_pairs[sample.state])
    )


def unlogged_states(sample: Sample, coordinates: Coordinates, rng: np.random.Generator) -> States:
    """Logged states with some levels swapped for those of others, where that gives a new combination."""
    logged, few = coordinates.of(sample.states.rows), coordinates.few_levels
    own, other = logged[rng.choice(sample.state, (2, _CONTRAST_POOL))]
    points = np.where(few & (rng.random(own.shape) < _SWAP_CHANCE), other, own)
    points = points[find_keys(row_keys(points * few), row_keys(logged * few)) < 0]
    return sample.states.like(coordinates.rows_at(points, sample.states.rows))


class ChangeHead:
    """A change that leads where the logs have not been is handicapped, which teaches walls and limits for free."""

    def __init__(self, sample: Sample, inputs: CellInputs, unlogged: States, seed: int) -> None:
        self._logged = inputs.coordinates.of(sample.states.rows)
        self.changes = changes = Changes.of(sample, self._logged, inputs.coordinates, seed)
        self.factors, self._costs = inputs.tensor(changes.factors()), inputs.tensor(np.array(_NOVELTY_COSTS))
        self.width, listed = len(self.factors), changes.of_row >= 0
        _, first, point = np.unique(row_keys(self._logged * changes.exact), return_index=True, return_inverse=True)
        self._handicaps = self.handicaps(np.vstack([inputs.coordinates.of(unlogged.rows), self._logged[first]]))
        # A row must not find its own next point logged, or the handicap would give the answer away.
        arrivals = np.bincount(point[sample.next_state[listed]], minlength=len(first))
        self._alone = inputs.tensor(listed * (arrivals[point[sample.next_state]] == 1) * _NOVELTY_COSTS[1])
        self.labels, self._point = (
            torch.tensor(each, device=self._costs.device)
            for each in (changes.of_row, len(unlogged) + point[sample.state])
        )

    def handicaps(self, points: np.ndarray) -> Tensor:
        return self._costs[torch.tensor(self.changes.novelty(points, self._logged), device=self._costs.device).int()]

    def of_rows(self, rows: Tensor, unlogged: Tensor) -> Tensor:
        """The handicaps of logged rows, followed by those of some unlogged states."""
        own = self.labels.take(rows).clamp(min=0)[..., None], self._alone.take(rows)[..., None]
        return take(self._handicaps, torch.cat([self._point.take(rows), unlogged], dim=1)).scatter_add_(-1, *own)

    @staticmethod
    def log_total(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The logsumexp, whose own exp is slow where it underflows; and the labels' losses, which give it."""
        losses = log_loss(logits, known := labels.clamp(min=0))
        return logits.gather(-1, known[..., None])[..., 0] + losses, losses * (labels >= 0)
