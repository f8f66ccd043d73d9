"""A best response trained in the simulator, for games that have no tables."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from torchtzmg.config import FitConfig
from torchtzmg.data.schema import Pair, Schema
from torchtzmg.data.states import States
from torchtzmg.envs.game import Game
from torchtzmg.envs.play import play, policies_in_game
from torchtzmg.estimators.intervals import standard_error
from torchtzmg.exact.tables import greedy, seated
from torchtzmg.networks.building import StackedMlp, predict, seeded
from torchtzmg.networks.encoding import Encoder
from torchtzmg.networks.fitting import Fitter
from torchtzmg.policies.profiles import BlendedProfile, Profile, UniformProfile, sample_rows

_GAMES = 300  # per round
_TEST_GAMES = 5000
_STATES = 4000  # kept from them, each tried with every action


@dataclass(frozen=True)
class TrainedScore:
    """What the responses earned in fresh games. A better response may exist, so exploitability is at least this."""

    exploitability: float
    best_response_1: float
    best_response_2: float
    error_1: float
    error_2: float


class _Greedy(Profile):
    def __init__(self, schema: Schema, encoder: Encoder, player: int, horizon: int | None) -> None:
        self.schema, self.encoder, self.horizon, self._player = schema, encoder, horizon, player
        self.network = StackedMlp(1, [int(np.prod(encoder.shape)), 96, 96, schema.n_actions[player]])

    def q(self, states: States) -> np.ndarray:
        return np.where(
            states.legal[self._player], predict(self.network, self.encoder.encode(states), 1)[0].numpy(), -np.inf
        )

    def at(self, states: States) -> Pair:
        policies = list(states.uniform())
        policies[self._player] = greedy(self.q(states), states.legal[self._player])
        return policies[0], policies[1]


def trained_score(
    game: Game, profile: Profile, gamma: float, horizon: int | None, seed: int, rounds: int
) -> TrainedScore:
    profile = BlendedProfile(game.schema, [(1.0, profile)], [(1.0, profile)])
    profile.horizon = horizon
    returns = []
    for player in (0, 1):
        with seeded(seed, 7, player):
            response = _train_response(game, profile, player, gamma, rounds, np.random.default_rng([seed, player]))
        logs = play(game, _matchup(game, [(1.0, response)], profile, player), _TEST_GAMES, seed)
        returns.append((1 - 2 * player) * logs.returns(gamma))
    first, second = (float(own.mean()) for own in returns)
    return TrainedScore(first + second, first, second, standard_error(returns[0]), standard_error(returns[1]))


def _matchup(game: Game, own: list[tuple[float, Profile]], profile: Profile, player: int) -> Profile:
    return BlendedProfile(game.schema, *((own, [(1.0, profile)]) if player == 0 else ([(1.0, profile)], own)))


def _train_response(
    game: Game, profile: Profile, player: int, gamma: float, rounds: int, rng: np.random.Generator
) -> Profile:
    """Fitted Q iteration on fresh games, which explore less as it goes."""
    uniform = UniformProfile(game.schema)

    def visited(own: list[tuple[float, Profile]]) -> States:
        logs = play(
            game,
            _matchup(game, own, profile, player),
            _GAMES,
            int(rng.integers(2**31)),
            profile.horizon or min(40, game.max_steps),
        )
        rows = rng.integers(len(logs), size=_STATES)
        return game.states(logs.obs[rows], logs.step[rows] if profile.horizon else None)

    response = _Greedy(game.schema, Encoder.fit(visited([(1.0, uniform)])), player, profile.horizon)
    fitter = Fitter(response.network, FitConfig(device="cpu"), rate=5e-3)
    for index in range(rounds):
        exploring = max(0.25, 1 - 3 * index / rounds)
        states = visited([(exploring, uniform), (1 - exploring, response)])
        targets = _targets(game, states, policies_in_game(profile, states)[1 - player], response, player, gamma, rng)
        _regress(fitter, response.encoder.encode(states), targets, min(1, 2 - 2 * index / rounds))
    return response


def _targets(
    game: Game,
    states: States,
    opponent: np.ndarray,
    response: _Greedy,
    player: int,
    gamma: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """A simulated one-step return for every legal action; NaN for the others."""
    row, action = np.nonzero(states.legal[player])
    reply = sample_rows(opponent, rng)[row]
    first, second = seated(action, reply, player)
    obs, reward, ended = game.step(states.obs[row], first, second, rng)
    following = game.states(obs)
    if states.step is not None:
        following, ended = (
            replace(following, step=states.step[row] + 1),
            ended | (states.step[row] + 1 == response.horizon),
        )
    targets = np.full(states.legal[player].shape, np.nan)
    targets[row, action] = (1 - 2 * player) * reward + gamma * np.where(ended, 0.0, response.q(following).max(1))
    return targets


def _regress(fitter: Fitter, inputs: Tensor, targets: np.ndarray, pace: float) -> None:
    wanted, known = torch.tensor(np.nan_to_num(targets), dtype=torch.float32), torch.tensor(~np.isnan(targets))

    def loss(rows: Tensor) -> Tensor:
        return functional.mse_loss(fitter.network(inputs[rows]) * known[rows], wanted[rows])

    fitter.fit(loss, np.ones((1, len(inputs))), 80, pace)
