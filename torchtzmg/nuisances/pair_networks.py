"""Networks for the chance of each pair of actions, with a member for each fold."""

import torch
from torch import Tensor, nn

from torchtzmg.networks.building import Ensemble, Factory, StackedMlp, build_network, pair_head
from torchtzmg.networks.fitting import log_loss, take

_HIDDEN = (48, 48)
_MOST_OUTPUTS = 256  # for a table of pairs
_LINK_PACE = 3.0  # one weight must go as far as a network's many do together
_BARRED = 1e4  # taken from an illegal move's logit


class PairNetwork(nn.Module):
    """An output for each pair."""

    def __init__(self, body: Ensemble, cells: tuple[int, int]) -> None:
        super().__init__()
        self.body, self.cells = body, cells

    def handicaps(self, legal: Tensor) -> list[Tensor]:
        """Per state, from its legal pairs."""
        return [_BARRED * ~legal.flatten(-2)]

    def _logits_of_pairs(self, inputs: Tensor, handicaps: list[Tensor]) -> Tensor:
        return pair_head(self.body(inputs), *self.cells).flatten(-2) - handicaps[0]

    def losses(self, inputs: Tensor, handicaps: list[Tensor], pair: Tensor) -> Tensor:
        return log_loss(self._logits_of_pairs(inputs, handicaps), pair)

    def joint(self, inputs: Tensor, handicaps: list[Tensor]) -> Tensor:
        """`[members, states, A1, A2]`."""
        return self._logits_of_pairs(inputs, handicaps).softmax(-1).unflatten(-1, self.cells)


class ChainedPairNetwork(PairNetwork):
    """Player 1's action, then player 2's given that. How the two go together is the same at every state."""

    def __init__(self, members: int, inputs: int, cells: tuple[int, int]) -> None:
        super().__init__(StackedMlp(members, [inputs, *_HIDDEN, sum(cells)]), cells)
        self.links = nn.Parameter(torch.zeros(members, *cells))

    def handicaps(self, legal: Tensor) -> list[Tensor]:
        return [_BARRED * ~legal.any(-1), _BARRED * ~legal.any(-2)]

    def _logits(self, outputs: Tensor, handicaps: list[Tensor]) -> list[Tensor]:
        return [own - barred for own, barred in zip(outputs.split(list(self.cells), -1), handicaps, strict=True)]

    def losses(self, inputs: Tensor, handicaps: list[Tensor], pair: Tensor) -> Tensor:
        (first, second), (own, others) = self._logits(self.body(inputs), handicaps), self.cells
        members = own * torch.arange(len(pair), device=pair.device)[:, None]
        linked = second + _LINK_PACE * take(self.links.flatten(0, 1), members + pair // others)
        return log_loss(first, pair // others) + log_loss(linked, pair % others)

    def joint(self, inputs: Tensor, handicaps: list[Tensor]) -> Tensor:
        first, second = self._logits(self.body(inputs), handicaps)
        return first.softmax(-1)[..., None] * (second[..., None, :] + _LINK_PACE * self.links[:, None]).softmax(-1)


def pair_network(factory: Factory | None, members: int, shape: tuple[int, ...], cells: tuple[int, int]) -> PairNetwork:
    if factory is None and cells[0] * cells[1] > _MOST_OUTPUTS and min(cells) > 1:
        return ChainedPairNetwork(members, torch.Size(shape).numel(), cells)
    return PairNetwork(build_network(factory, "behaviour_network", members, shape, cells[0] * cells[1], _HIDDEN), cells)
