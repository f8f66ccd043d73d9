"""How the logged players chose their actions."""

from functools import cached_property

import numpy as np
import torch
from scipy.special import entr
from torch import Tensor

from torchtzmg.config import FitConfig
from torchtzmg.data.checks import contradictions, players_correlated
from torchtzmg.data.dependence import copy_number
from torchtzmg.data.sample import Sample
from torchtzmg.data.schema import Pair
from torchtzmg.errors import InputError
from torchtzmg.networks.building import Factory, pick_device, seeded
from torchtzmg.networks.encoding import Encoder
from torchtzmg.networks.fitting import Fitter, take, training_weights
from torchtzmg.nuisances.pair_networks import PairNetwork, pair_network

_PRIOR_ROWS = np.array([0.01, 0.1, 0.3, 1, 3, 10, 30, 100, 1000])
_FEW_STATES = 30  # counts alone serve these
_LEAST_LEFT = 1e-3  # for untried actions, so that a learner can still move to them
_STEPS_PER_ROOT_ROW, _STEPS = 4, (200, 1500)
_NEVER, _SHORTFALL_ERRORS = 0.005, 4.0  # a fitted probability; standard errors
_STATES_AT_ONCE = 2048
_RATE, _DECAY = 0.01, 0.1


class Behaviour:
    """Logged probabilities where they can be trusted, and a cross-fitted joint distribution for the rest.

    Fitting the pair of actions together lets the players be correlated. Nothing is fitted until it is needed.
    """

    def __init__(
        self,
        sample: Sample,
        config: FitConfig,
        factory: Factory | None = None,
        earlier: Behaviour | None = None,
        encoder: Encoder | None = None,
    ) -> None:
        """`earlier` is the behaviour of another shard, whose judgement of the probabilities and network are kept."""
        self._sample, self._config, self._factory, self._earlier = sample, config, factory, earlier
        self._encoder, logs = encoder, sample.logs
        self.notes, self._prior_rows = list[str](), 0.0
        self._distrusted: set[int] = earlier._distrusted if earlier else self._judge_probabilities()
        self.logged = [None if player in self._distrusted else probs for player, probs in enumerate(logs.probs)]
        if logs.schema.players == 1:
            self.logged[1] = np.ones(len(logs))
        self.is_logged = all(probs is not None for probs in self.logged)
        if config.behaviour == "logged" and not self.is_logged:
            raise InputError("Logged behaviour was asked for, but the logs lack prob_1 or prob_2.")
        if self.is_logged and factory is not None:
            raise InputError(
                "behaviour_network would go unused: the logs hold probabilities. Set behaviour to 'fitted'."
            )

    def _judge_probabilities(self) -> set[int]:
        logs = self._sample.logs
        if self._config.behaviour != "auto":
            return {0, 1} if self._config.behaviour == "fitted" else set()
        contradicted = contradictions(logs)
        self.notes += [f"{evidence} Fitted probabilities are used instead." for evidence in contradicted.values()]
        if not contradicted and all(probs is not None for probs in logs.probs) and players_correlated(logs):
            self.notes.append("The players' actions are correlated, so a fitted joint distribution is used.")
            return {0, 1}
        return set(contradicted)

    @cached_property
    def taken(self) -> np.ndarray:
        """The probability of each row's pair of actions."""
        sample, (first, second) = self._sample, self.logged
        if first is not None and second is not None:
            return first * second
        joint, index = self._out_of_fold
        pair = joint.reshape(len(joint), -1)[index, sample.pair]
        for player, logged in enumerate(self.logged):
            if logged is not None:
                pair = pair * logged / sample.by_action(joint, player)[index, sample.logs.actions[:, player]]
        return pair

    def unsupported(self, policies: Pair) -> float:
        """The share of the policies' play, at the logged rows, on moves that the logged players would never make."""
        sample = self._sample
        if not self.is_logged:
            joint, index = self._out_of_fold
            rare = (
                (own[sample.fold % len(own), sample.state] * (sample.by_action(joint, p) < _NEVER)[index]).sum(-1)
                for p, own in enumerate(policies)
            )
            return float(np.average(sum(rare), weights=sample.weight))
        shortfall = sample.weight * (1 - sample.taken(policies) / self.taken)  # right ratios average 1
        clear = shortfall.sum() > _SHORTFALL_ERRORS * np.linalg.norm(shortfall - shortfall.mean())
        return float(clear * shortfall.sum() / sample.weight.sum())

    @cached_property
    def held_out_loss(self) -> float:
        return float(-np.log(self.taken).mean())

    @cached_property
    def clone(self) -> Pair:
        """Each player's policy at every state."""
        first, second = (self._clone(player) for player in (0, 1))
        return first, second

    @cached_property
    def narrowness(self) -> float:
        """The share of uniform play's entropy that the logged players lack."""
        states, rows = self._sample.states, self._sample.state_counts
        own, most = (sum(entr(p).sum(1) @ rows for p in pair) for pair in (self.clone, states.uniform()))
        return float(1 - own / max(most, 1e-300))

    def is_known(self, player: int) -> bool:
        """Whether the clone holds the player's logged probabilities, and so has no error."""
        return self.logged[player] is not None and (
            self._sample.states_recur or self._sample.logs.schema.players <= player
        )

    @cached_property
    def by_fold(self) -> Pair:
        """Each player's policy, `[folds, S, A]`, as fitted without each fold."""
        shape = (self._sample.n_folds, len(self._sample.states), -1)
        first, second = (
            np.tile(self.clone[p], (shape[0], 1)).reshape(shape)
            if self.is_known(p)
            else self._sample.by_action(self._joint, p)
            for p in (0, 1)
        )
        return first / first.sum(-1, keepdims=True), second / second.sum(-1, keepdims=True)

    def drawn(self, player: int, rng: np.random.Generator) -> np.ndarray:
        """A policy that the player may really have had, given the counts at each state."""
        clone = self.clone[player]
        if self.is_known(player) or not self._sample.states_recur:
            return self.by_fold[player][rng.integers(self._sample.n_folds)]
        drawn = rng.gamma(clone * (self._sample.state_counts[:, None] + self._prior_rows)) + 1e-9 * clone
        return drawn / drawn.sum(1, keepdims=True)

    def _clone(self, player: int) -> np.ndarray:
        sample, logged = self._sample, self.logged[player]
        fitted = sample.by_action(self._joint.mean(0), player)
        if logged is None or not sample.states_recur:
            return fitted
        # One logged probability says more than many counts. Untried actions share what is left.
        # Where loggers are pooled, the harmonic mean of an action's probabilities is its overall share.
        rows, inverses = (
            sample.by_action(sample.by_cell(sample.weight * values), player) for values in (1.0, 1 / logged)
        )
        stated, untried = rows / inverses.clip(1e-300), fitted * (rows == 0)
        left = (1 - stated.sum(1, keepdims=True)).clip(_LEAST_LEFT)
        merged = stated + left * untried / untried.sum(1, keepdims=True).clip(1e-300)
        return merged / merged.sum(1, keepdims=True)

    @cached_property
    def _out_of_fold(self) -> tuple[np.ndarray, np.ndarray]:
        """Some of `_joint`'s `[A1, A2]` tables, and which is each row's.

        A later piece whose states do not recur seldom needs the others, so each network sees its own rows alone.
        """
        sample = self._sample
        if self._earlier is None or sample.states_recur or self._by_counts:
            return self._joint.reshape(-1, *sample.shape[1:]), sample.fold * len(sample.states) + sample.state
        place = copy_number(sample.fold)
        asked = np.zeros((sample.n_folds, place.max() + 1), dtype=np.int64)
        asked[sample.fold, place] = sample.state
        return self._network_prior(asked).reshape(-1, *sample.shape[1:]), sample.fold * asked.shape[1] + place

    @property
    def _by_counts(self) -> bool:
        source = self._config.nuisances
        few = len(self._sample.states) <= _FEW_STATES and source != "network"
        return self._factory is None and (source == "tabular" or few)

    @cached_property
    def _joint(self) -> np.ndarray:
        """`[folds, S, A1, A2]`."""
        sample = self._sample
        legal = sample.states.legal_pairs
        if self._by_counts:
            prior = np.broadcast_to(legal / legal.sum((1, 2), keepdims=True), (sample.n_folds, *sample.shape))
        else:
            prior = self._network_prior(np.tile(np.arange(len(legal)), (sample.n_folds, 1)))
            if not sample.states_recur:
                return prior
        counts = np.stack([sample.by_cell(own) for own in training_weights(sample.fold, sample.n_folds, sample.weight)])
        visits = counts.sum((2, 3), keepdims=True)
        seen, guessed = sample.at_rows(counts, sample.cell), sample.at_rows(prior, sample.cell)
        visited = sample.at_rows(visits, sample.state)
        weight = max(_PRIOR_ROWS, key=lambda w: sample.weight @ np.log((seen + w * guessed) / (visited + w)))
        self._prior_rows = float(weight)
        return (counts + weight * prior) / (visits + weight)

    def _network_prior(self, asked: np.ndarray) -> np.ndarray:
        """Each fold's, at its own row of the `[folds, count]` states."""
        states, (encoder, network) = self._sample.states, (self._earlier or self)._trained
        inputs, device = encoder.encode(states), pick_device(self._config.device)
        legal, prior = torch.tensor(states.legal_pairs, device=device), np.empty((*asked.shape, *states.cell_shape))
        for start in range(0, asked.shape[1], _STATES_AT_ONCE):
            block = np.s_[:, start : start + _STATES_AT_ONCE]
            at = torch.tensor(asked[block], device=device)
            with torch.no_grad():
                joint = network.eval().joint(take(inputs, at), network.handicaps(take(legal, at)))
            prior[block] = joint.cpu().numpy() + 1e-9 * states.legal_pairs[asked[block]]
        return prior

    @cached_property
    def _trained(self) -> tuple[Encoder, PairNetwork]:
        sample, device = self._sample, pick_device(self._config.device)
        encoder = (self._encoder or Encoder.fit(sample.states)).suited_to(self._factory, sample.states).to(device)
        inputs, legal = encoder.encode(sample.states), torch.tensor(sample.states.legal_pairs, device=device)
        state, pair = (torch.tensor(part, device=device) for part in (sample.state, sample.pair))

        def loss(rows: Tensor) -> Tensor:
            at = state.take(rows)
            return network.losses(take(inputs, at), [take(own, at) for own in handicaps], pair.take(rows)).mean()

        weights = training_weights(sample.fold, sample.n_folds, sample.weight)
        steps = self._config.steps(np.clip(_STEPS_PER_ROOT_ROW * np.sqrt(len(state)), *_STEPS))
        with seeded(self._config.seed, 2):
            network = pair_network(self._factory, sample.n_folds, encoder.shape, sample.states.cell_shape)
            handicaps = network.handicaps(legal)
            Fitter(network, self._config, _RATE, _DECAY).fit(
                loss, weights, steps, anneal=True, held_out=sample.weight - weights
            )
        return encoder, network
