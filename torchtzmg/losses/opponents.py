"""A rival who at each step follows a known profile with some probability, the trust, and otherwise plays their best."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from torchtzmg.data.cells import cell_actions, expected
from torchtzmg.data.schema import Pair
from torchtzmg.exact.tables import Table, seated

_TRUSTS = (0.0, 0.15, 0.3, 0.5, 0.75, 1.0)
_TOLERANCE, _MOST_GAMMA = 1e-4, 0.999


@dataclass(frozen=True)
class Opponent:
    known: Pair
    trust: float

    def duel(self, policies: Pair, player: int) -> Pair:
        """The player's policy, and the rival's as it comes out."""
        rival = self.trust * self.known[1 - player] + (1 - self.trust) * policies[1 - player]
        return seated(policies[player], rival, player)

    def stage_games(self, games: np.ndarray, player: int) -> np.ndarray:
        """As the player sees them: the rival's choice counts only when the profile does not overrule it."""
        overruled = expected(games, self.known[1 - player], player)[:, self._actions(games.shape)[player]]
        return self.trust * overruled.reshape(games.shape) + (1 - self.trust) * games

    def table(self, table: Table, player: int) -> Table:
        """The same for a whole game."""
        (states, width), actions = table.legal[player].shape, self._actions(table.reward.shape)
        chosen = (np.arange(states)[:, None] * width + actions[player]).ravel()
        choices = sparse.csr_array((np.ones(len(chosen)), (np.arange(len(chosen)), chosen)))
        known = replace(self, known=(table.by_state(self.known[0]), table.by_state(self.known[1])))
        overruled = choices @ (
            choices.T
            @ (sparse.diags_array(known.known[1 - player][:, actions[1 - player]].ravel()) @ table.transitions)
        )
        moves = self.trust * overruled + (1 - self.trust) * table.transitions
        return replace(table, transitions=sparse.csr_array(moves), reward=known.stage_games(table.reward, player))

    def _actions(self, shape: tuple[int, ...]) -> np.ndarray:
        widths = self.known[0].shape[1], self.known[1].shape[1]
        return cell_actions(widths, in_turns=shape[-1] != widths[1])

    def plan(self, model: Table, trained: np.ndarray, player: int, offset: float) -> dict[str, Any]:
        """What the player gets against the profile and against a best response: as trained, and at several trusts."""
        model, sign = replace(model, gamma=min(model.gamma, _MOST_GAMMA)), 1 - 2 * player

        def outcome(policy: np.ndarray) -> dict[str, float]:
            against = model.value(seated(policy, self.known[1 - player], player), _TOLERANCE)
            conceded = model.best_response(policy, 1 - player, _TOLERANCE)[0]
            return {"against": sign * (against + offset), "worst_case": sign * offset - conceded}

        games = {
            own: replace(self, trust=own).table(model, player).by_states_alone()
            for own in sorted({*_TRUSTS, self.trust})
        }
        curve = [
            {"trust": own} | outcome(model.by_view(game.equilibrium(_TOLERANCE)[player])) for own, game in games.items()
        ]
        return {"player": player + 1, "trained": outcome(trained), "curve": curve}
