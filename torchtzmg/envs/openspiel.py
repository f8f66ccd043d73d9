"""OpenSpiel's two-player zero-sum games of perfect information, simultaneous or turn-taking."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from torchtzmg.data.schema import Feature, Pair, Schema, grid_names
from torchtzmg.envs.game import Game, Step
from torchtzmg.errors import InputError
from torchtzmg.policies.profiles import sample_rows

_CHECKED_STEPS = 2000


class OpenSpielGame(Game):
    """The state is player 1's observation tensor. A player who waits has the one legal action 0."""

    quick_to_tabulate = False
    bounds = (-1e6, 1e6)

    def __init__(self, name: str) -> None:
        try:
            import pyspiel
        except ImportError:
            raise InputError("OpenSpiel is not installed. Install the openspiel extra.") from None
        try:
            self.game = pyspiel.load_game(name)
            if name.startswith("laser_tag") and "zero_sum" not in name:
                self.game = pyspiel.load_game("laser_tag", self.game.get_parameters() | {"zero_sum": True})
        except pyspiel.SpielError as error:
            raise InputError(f"OpenSpiel cannot load {name}: {str(error).splitlines()[0]}") from None
        kind, parameters = self.game.get_type(), self.game.get_parameters()
        if not kind.provides_observation_tensor:
            raise InputError(f"{name} has no observation tensor.")
        if self.game.num_players() != 2 or kind.utility != pyspiel.GameType.Utility.ZERO_SUM:
            raise InputError(f"{name} is not a two-player zero-sum game.")
        hidden = kind.information == pyspiel.GameType.Information.IMPERFECT_INFORMATION
        if hidden or not parameters.get("fully_obs", True):
            raise InputError(f"{name} has hidden information, which is not supported.")
        if parameters.get("horizon") != kind.parameter_specification.get("horizon"):
            raise InputError(f"{name}: its observations do not show that horizon. Leave it out and use --horizon.")
        self._has_facing = kind.short_name == "laser_tag"
        # Players of these can wander for ever; the other games end by their rules.
        wanders = kind.short_name in ("markov_soccer", "laser_tag")
        self.gamma, self.max_steps = (0.9, 100) if wanders else (1.0, self.game.max_game_length())
        try:
            self._lay_out(show_mover=False)
        except InputError:  # with extra turns or passes, the board alone does not say whose turn it is
            self._lay_out(show_mover=True)

    def _lay_out(self, show_mover: bool) -> None:
        (planes, *rest), actions = self.game.observation_tensor_shape(), tuple(range(self.game.num_distinct_actions()))
        names = grid_names([planes + 2 * self._has_facing + show_mover, *rest])
        self.schema, self._shows_mover = Schema(tuple(map(Feature, names)), (actions, actions)), show_mover
        self._states: dict[bytes, Any] = {}
        self._check_whole_state()

    def _check_whole_state(self) -> None:
        """Play at random. Whatever came before, one observation and move must always lead to the same."""
        rng, seen, steps = np.random.default_rng(0), dict[Any, Any](), 0
        while steps < _CHECKED_STEPS:
            outcomes = list(_settle(self.game.new_initial_state()))
            for _ in range(self.max_steps):
                state, steps = outcomes[rng.integers(len(outcomes))][1], steps + 1
                if state.is_terminal():
                    break
                actions = tuple(int(rng.choice(state.legal_actions(player) or [0])) for player in (0, 1))
                outcomes = list(_settle(_after(state, actions)))
                summary = {
                    (self.observe(s).tobytes(), s.is_terminal(), round(s.returns()[0] - state.returns()[0], 6))
                    for _, s in outcomes
                }
                if seen.setdefault((self.observe(state).tobytes(), actions), summary) != summary:
                    raise InputError(self._partly_hidden)

    @property
    def _partly_hidden(self) -> str:
        return f"{self.game}: its observations do not show the whole state, which is not supported."

    def observe(self, state: Any) -> np.ndarray:
        obs = np.array(state.observation_tensor(0))
        if self._has_facing:  # laser tag's tensor leaves out which way the players face, so each gets a plane
            facing = str(state).partition("Orientations:")[2].split()[:2]
            obs = np.append(obs, np.repeat(np.array(facing, dtype=float), np.prod(self.schema.shape[1:])))
        if self._shows_mover:
            obs = np.append(obs, np.full(int(np.prod(self.schema.shape[1:])), state.current_player() == 1))
        if state.is_terminal():
            return obs
        key = obs.astype(np.float32).tobytes()
        known = self._states.setdefault(key, state)
        if known is not state and any(known.legal_actions(p) != state.legal_actions(p) for p in (0, 1)):
            raise InputError(self._partly_hidden)
        if state.move_number() < known.move_number():  # the youngest is furthest from OpenSpiel's own step limit
            self._states[key] = state
        return obs

    def starts(self) -> Pair:
        probs, states = zip(*_settle(self.game.new_initial_state()), strict=True)
        obs, which = np.unique([self.observe(state) for state in states], axis=0, return_inverse=True)
        return obs, np.bincount(which, probs)

    def legal(self, obs: np.ndarray) -> Pair:
        masks = np.zeros((2, len(obs), self.schema.n_actions[0]), dtype=bool)
        for row, key in enumerate(obs.astype(np.float32)):
            state = self._states.get(key.tobytes())
            for player in (0, 1):
                masks[player, row, (state and state.legal_actions(player)) or [0]] = True
        return masks[0], masks[1]

    def branches(self, obs: np.ndarray, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray, Step]:
        found = []
        for row, (key, *actions) in enumerate(
            zip(obs.astype(np.float32), first.tolist(), second.tolist(), strict=True)
        ):
            state = self._states[key.tobytes()]
            before, state = state.returns()[0], _after(state, actions)
            found += [(row, p, self.observe(s), s.returns()[0] - before, s.is_terminal()) for p, s in _settle(state)]
        rows, probs, *step = map(np.array, zip(*found, strict=True))
        return rows, probs, Step(*step)

    def step(self, obs: np.ndarray, first: np.ndarray, second: np.ndarray, rng: np.random.Generator) -> Step:
        rows, probs, step = self.branches(obs, first, second)
        offsets = np.searchsorted(rows, np.arange(len(obs)))
        cases = np.arange(len(rows)) - offsets[rows]
        by_row = np.zeros((len(obs), cases.max() + 1))
        by_row[rows, cases] = probs
        drawn = offsets + sample_rows(by_row, rng)
        return Step(*(part[drawn] for part in step))

    def transition(self, obs: np.ndarray, first: np.ndarray, second: np.ndarray, chance: np.ndarray) -> Step:
        raise TypeError("OpenSpiel's chance events are not equally likely cases. Use step or branches.")


def _after(state: Any, actions: Sequence[int]) -> Any:
    state = state.clone()
    if state.is_simultaneous_node():
        state.apply_actions(list(actions))
    else:
        state.apply_action(actions[state.current_player()])
    return state


def _settle(state: Any, prob: float = 1.0) -> Iterator[tuple[float, Any]]:
    """Play out chance nodes."""
    if state.is_chance_node():
        for action, chance in state.chance_outcomes():
            yield from _settle(state.child(action), prob * chance)
    else:
        yield prob, state
