"""Cross-fitted networks for what follows a state and a pair of actions.

A gated network with sparse inputs learns rules: the change, and the ending. A smooth one with a Gaussian prior learns
chances: the ending again, since endings are rare and decide the game. Held-out episodes choose between the two endings.
If neither is clearly better, the folds use them in turn, so that where they differ a learner is cautious.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torchtzmg import threads
from torchtzmg.config import FitConfig
from torchtzmg.data.sample import Sample
from torchtzmg.data.states import States, row_keys
from torchtzmg.networks.building import Ensemble, Factory, Layers, build_network, pick_device
from torchtzmg.networks.encoding import Encoder
from torchtzmg.networks.fitting import Fitter, drawn_seed, training_weights
from torchtzmg.nuisances.calibration import Calibration
from torchtzmg.nuisances.cell_inputs import CellInputs
from torchtzmg.nuisances.heads import ChangeHead, EndingHead, unlogged_states
from torchtzmg.nuisances.rulebook import Authority, Board, Moves, Rulebook
from torchtzmg.nuisances.rules import MOST_CASES

_HIDDEN, _RATE, _OWN_NETWORK_RATE = (32, 32), 0.02, 0.005
_LEAST_STEPS, _MOST_STEPS = 200, 3000
_SMOOTH_STEPS, _GATED_STEPS = 8, 16  # times the root of the number of distinct cells
_SMOOTH_PRIOR, _SMOOTH_LASSO = 0.6, 6.0  # over the number of rows
_GATED_DECAY, _GATED_LASSO = 0.3, 3e-3  # at _FEW_ROWS; both ease as logs grow, by these powers and down to a floor
_FEW_ROWS, _DECAY_POWER, _LASSO_POWER, _LEAST_SCARCITY = 6000, 0.7, 0.4, 0.03
_UNLOGGED_BATCH = 32
_CLEARLY = 2.0  # standard errors
_CALIBRATION_ROWS = 100_000
_LEAST_TRIAL_ROWS, _TRIAL_ROWS = 1000, 5000  # held out, to judge when to stop
_CELLS_AT_ONCE = 2048
_MANY_PAIRS, _DRAWS_PER_STATE, _LEAST_DRAWS = 256, 4096, 4  # past so many pairs, each keeps only a few changes

Misfit = Callable[[Tensor, Tensor, Tensor], Tensor]  # from rows, and what `_batch` gives for them


@dataclass(frozen=True)
class Forecast:
    """What one fold expects of every cell of some states."""

    moves: sparse.csr_array  # [cells, states * changes]: the chance of going on from the cell's state by each change
    reward: np.ndarray


class TransitionModel:
    def __init__(
        self, sample: Sample, encoder: Encoder, config: FitConfig, factory: Factory | None, board: Board | None
    ) -> None:
        """On a `board`, rules are sought too, and overrule the networks as far as held-out rows bear them out."""
        self._sample, self._config, self._factory, self._device = sample, config, factory, pick_device(config.device)
        self._inputs = inputs = CellInputs(sample.states, encoder, factory, self._device)
        unlogged = unlogged_states(sample, encoder.coordinates, np.random.default_rng(config.seed))
        self._ending, self._change = EndingHead(sample, inputs), ChangeHead(sample, inputs, unlogged, config.seed)
        outputs = torch.eye(self._ending.width + self._change.width, device=self._device)
        self._heads = outputs[:, : self._ending.width], outputs[:, self._ending.width :] @ self._change.factors
        self.changes, self._pairs = self._change.changes, sample.states.cells_per_state
        self._feed, self._cells = inputs.of(sample.states), torch.tensor(sample.cell, device=self._device)
        cell = row_keys(encoder.coordinates.of(sample.states.rows))[sample.state] + sample.pair
        _, cell, rows = np.unique(cell, return_inverse=True, return_counts=True)
        self._points, self._board, self._authorities = (
            encoder.coordinates.of(sample.states.rows),
            board,
            list[Authority](),
        )
        # Rare cells matter as much as common ones to a best response, so common ones are drawn less often.
        self._weights = training_weights(sample.fold, sample.n_folds, sample.evidence / np.sqrt(rows[cell]))
        self._unlogged_feed, self._unlogged_cells = inputs.of(unlogged), len(unlogged) * self._pairs
        fits = self._gated_fit(_GATED_STEPS * len(rows) ** 0.5), self._smooth_fit(_SMOOTH_STEPS * len(rows) ** 0.5)
        self._gated, self._smooth = threads.each(lambda fit: fit(), fits)
        self._rulebooks = [self._fit_rules(board, fold, cell) for fold in range(sample.n_folds)] if board else []
        self._calibrate()

    def _batch(self, rows: Tensor, generator: torch.Generator | None) -> tuple[Tensor, Tensor]:
        """The inputs for the rows and, with a generator, for some unlogged cells; and those cells."""
        fed, count = self._feed(self._cells.take(rows)), self._unlogged_cells
        if not (count and generator):
            return fed, rows[:, :0]
        unlogged = torch.randint(count, (len(rows), _UNLOGGED_BATCH), generator=generator, device=self._device)
        return torch.cat([fed, self._unlogged_feed(unlogged)], dim=1), unlogged

    def _foretold(self, gated: Ensemble, fed: Tensor, handicaps: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
        """The ending head's outputs, the changes' logits, and their losses for the labels."""
        endings, changes = gated.through(fed, *self._heads)
        total, losses = self._change.log_total(changes := changes.sub_(handicaps), labels)
        # Rules need the change that a last move makes, which one softmax with the endings would suppress.
        return endings if self._board else self._ending.among_changes(endings, total), changes, losses

    def _network(self, outputs: int, layers: Layers) -> Ensemble:
        shape = tuple(self._feed(self._cells[:1]).shape[1:])
        return build_network(self._factory, "model_network", self._config.folds, shape, outputs, _HIDDEN, layers)

    def _fit(
        self, network: Ensemble, misfit: Misfit, penalty: Callable[[], Any], steps: float, decay: float = 0.0
    ) -> Callable[[], Ensemble]:
        """Everything is drawn or seeded here, so that the fit itself can run beside another."""
        generator, seed = torch.Generator(self._device).manual_seed(drawn_seed()), drawn_seed()
        fitter = Fitter(network, self._config, _OWN_NETWORK_RATE if self._factory else _RATE, decay)
        count = self._config.steps(np.clip(steps, _LEAST_STEPS, _MOST_STEPS))
        trial = torch.tensor(self._held_out(_TRIAL_ROWS), device=self._device)

        def loss(rows: Tensor) -> Tensor:
            return misfit(rows, *self._batch(rows, generator)) + penalty()

        def judge() -> Tensor:
            return misfit(trial, *self._batch(trial, None))

        def fit() -> Ensemble:
            # A network of the user's own may be slow to start, so it takes all its steps.
            judged = trial.numel() >= _LEAST_TRIAL_ROWS and not self._factory
            fitter.fit(loss, self._weights, count, anneal=True, seed=seed, judge=judge if judged else None)
            return network.eval()

        return fit

    def _gated_fit(self, steps: float) -> Callable[[], Ensemble]:
        ending, columns = self._ending, self._inputs.encoder.groups
        network = self._network(ending.width + self._change.width, "gated")
        scarcity = np.clip(_FEW_ROWS / self._sample.usable.sum(), _LEAST_SCARCITY, 1)

        def misfit(rows: Tensor, fed: Tensor, unlogged: Tensor) -> Tensor:
            labels = torch.cat([self._change.labels.take(rows), torch.full_like(unlogged, -1)], dim=1)
            endings, _, losses = self._foretold(
                network, fed, self._change.of_rows(rows, unlogged // self._pairs), labels
            )
            moving = losses.sum() / rows.numel()
            return ending.loss(endings, rows, unlogged) + moving

        def lasso() -> Tensor | float:
            """Each hidden unit should look at few columns, so that what it learns holds elsewhere too."""
            weight = _GATED_LASSO * scarcity**_LASSO_POWER
            return weight * network.input_norms(columns, per_unit=True) / self._config.folds

        return self._fit(network, misfit, lasso, steps, _GATED_DECAY * scarcity**_DECAY_POWER)

    def _smooth_fit(self, steps: float) -> Callable[[], Ensemble]:
        network, columns = self._network(self._ending.width, "smooth"), self._inputs.encoder.groups
        count = self._sample.usable.sum() * self._config.folds

        def misfit(rows: Tensor, fed: Tensor, unlogged: Tensor) -> Tensor:
            return self._ending.loss(network(fed), rows, unlogged)

        def prior() -> Tensor | float:
            squares = _SMOOTH_PRIOR * network.squared_norm()
            return (squares + _SMOOTH_LASSO * network.input_norms(columns, per_unit=False)) / count

        return self._fit(network, misfit, prior, steps)

    def _held_out(self, most: int) -> np.ndarray:
        """`[folds, count]`: equally many rows of each fold, and at most so many in all."""
        sample = self._sample
        folds = [np.flatnonzero(sample.usable & (sample.fold == fold)) for fold in range(sample.n_folds)]
        count = min(*map(len, folds), most // len(folds))
        return np.array([sample.drawn(own, count) for own in folds])

    @torch.no_grad()
    def _fit_rules(self, board: Board, fold: int, distinct_cell: np.ndarray) -> Rulebook:
        sample, endings = self._sample, self._ending.endings
        rows = np.flatnonzero(sample.usable & (sample.fold != fold))
        cases = row_keys(np.column_stack([distinct_cell, endings.of_row, self.changes.of_row])[rows])
        rows = rows[np.unique(cases, return_index=True)[1][:MOST_CASES]]
        guessed = self._row_outputs(np.tile(rows, (sample.n_folds, 1)))[2][fold].argmax(-1).cpu().numpy()
        moves = Moves(self._points[sample.state[rows]], sample.pair[rows], guessed)
        return Rulebook(board, self.changes, moves, self.changes.of_row[rows], endings.of_row[rows], ~endings.goes_on)

    def _verdicts(self, points: np.ndarray, pair: np.ndarray, change_logits: Tensor) -> list[Tensor]:
        """Each fold's rules on that fold's moves, in the order of `_outputs`."""
        moves = map(Moves, points, pair, change_logits.argmax(-1).cpu().numpy(), strict=True)
        found = np.stack([book.verdicts(own) for book, own in zip(self._rulebooks, moves, strict=True)], axis=1)
        return list(torch.tensor(found[[0, 0, 1]], device=self._device))

    def _overruled(self, outputs: list[Tensor], verdicts: list[Tensor]) -> list[Tensor]:
        return [authority(*own) for authority, *own in zip(self._authorities, outputs, verdicts, strict=True)]

    def _row_outputs(self, rows: np.ndarray) -> list[Tensor]:
        """`_outputs` for logged rows, `[folds, count]`."""
        blocks = [
            self._outputs(self._feed(self._cells.take(block)), self._change.of_rows(block, block[:, :0]))
            for block in torch.tensor(rows, device=self._device).split(_CELLS_AT_ONCE, dim=1)
        ]
        return [torch.cat(own, dim=1) for own in zip(*blocks, strict=True)]

    @torch.no_grad()
    def _calibrate(self) -> None:
        """On rows as foretold by the members that never saw them."""
        sample, held_out = self._sample, self._held_out(_CALIBRATION_ROWS)
        rows, outputs = torch.tensor(held_out, device=self._device), self._row_outputs(held_out)
        if self._rulebooks and held_out.size:
            verdicts = self._verdicts(self._points[sample.state[held_out]], sample.pair[held_out], outputs[2])
            ending = self._ending.labels.take(rows), self._inputs.tensor(~self._ending.endings.goes_on)
            change = self._change.labels.take(rows), self._inputs.tensor(np.zeros(len(self.changes)))
            heads = zip(outputs, verdicts, (ending, ending, change), strict=True)
            self._authorities = [Authority.fit(own, named, *truth) for own, named, truth in heads]
            outputs = self._overruled(outputs, verdicts)
        *endings, changes = outputs
        excess = self._ending.misfit(endings[1], rows) - self._ending.misfit(endings[0], rows)
        clear = bool(excess.sum().abs() > _CLEARLY * excess.norm())
        self._ending_of_fold = [int(excess.sum() < 0) if clear else fold % 2 for fold in range(sample.n_folds)]
        self._payoffs = [self._ending.calibrated(own.flatten(0, 1), held_out.ravel()) for own in endings]
        self._change_calibration = Calibration.fit(changes.flatten(0, 1), self.changes.of_row[held_out.ravel()])

    def _outputs(self, fed: Tensor, handicaps: Tensor) -> list[Tensor]:
        """The smooth network's endings, the gated one's, and its changes."""
        any_label = torch.zeros(fed.shape[:2], dtype=torch.int64, device=self._device)
        return [self._smooth(fed), *self._foretold(self._gated, fed, handicaps, any_label)[:2]]

    def _likely_changes(self, logits: Tensor, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where cells are many, a state's share their random numbers, so that chance favours no action."""
        draws = max(_LEAST_DRAWS, _DRAWS_PER_STATE // self._pairs)
        if self._pairs > _MANY_PAIRS and len(self.changes) > draws and not self._board:
            return self._change_calibration.sampled(logits, draws, offsets)
        return self._change_calibration(logits)

    def forecasts(self, states: States) -> list[Forecast]:
        """One for each fold."""
        legal, feed, points = states.legal_pairs, self._inputs.of(states), self._inputs.coordinates.of(states.rows)
        rewards, handicaps = np.zeros((self._config.folds, legal.size)), self._change.handicaps(points)
        offsets = np.random.default_rng(self._config.seed).random((len(rewards), len(states)))

        @torch.no_grad()
        def entries_of(cells: np.ndarray) -> list[tuple[np.ndarray, ...]]:
            fed, state = feed(torch.tensor(cells, device=self._device).expand(len(rewards), -1)), cells // self._pairs
            outputs, found = self._outputs(fed, handicaps[state]), []
            if self._authorities:
                moves = (np.stack([own] * len(rewards)) for own in (points[state], cells % self._pairs))
                outputs = self._overruled(outputs, self._verdicts(next(moves), next(moves), outputs[2]))
            *endings, change_logits = outputs
            for fold, chosen in enumerate(self._ending_of_fold):
                rewards[fold, cells], goes_on = self._payoffs[chosen](endings[chosen][fold])
                row, change, prob = self._likely_changes(change_logits[fold], offsets[fold, state])
                place = cells[row], state[row] * len(self.changes) + change
                found.append((prob * goes_on[row], *(own.astype(index) for own in place)))
            return found

        index = sparse.get_index_dtype(maxval=len(states) * max(self._pairs, len(self.changes)))
        blocks = np.array_split(np.flatnonzero(legal), 1 + legal.sum() // _CELLS_AT_ONCE)
        entries = zip(*threads.each(entries_of, blocks), strict=True)
        forecasts = []
        for own, reward in zip(entries, rewards, strict=True):
            prob, *place = map(np.concatenate, zip(*own, strict=True))
            moves = sparse.csr_array((prob, place), (legal.size, len(states) * len(self.changes)))
            moves.eliminate_zeros()
            forecasts.append(Forecast(moves, reward))
        return forecasts
