"""From the transition model's networks to games that can be solved: a table on the anchors, for each fold."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np
from scipy import sparse

from torchtzmg import threads, workers
from torchtzmg.config import FitConfig
from torchtzmg.data.preparing import sample_of
from torchtzmg.data.sample import Sample
from torchtzmg.data.shards import Shards
from torchtzmg.data.states import find_keys, row_keys
from torchtzmg.data.symmetries import images_of
from torchtzmg.exact.tables import Views
from torchtzmg.networks.building import Factory, seeded
from torchtzmg.networks.encoding import Encoder
from torchtzmg.nuisances.anchors import Anchors
from torchtzmg.nuisances.dynamics import Counts, Dynamics, Prior, blend
from torchtzmg.nuisances.legality import Abstentions, Legality
from torchtzmg.nuisances.rulebook import Board
from torchtzmg.nuisances.rules import Facts
from torchtzmg.nuisances.transition_model import Forecast, TransitionModel
from torchtzmg.progress import announce

_IMAGINED_STEPS, _LEAST_ROOM = 3, 1000  # how far beyond the logged states; as many again may be added, or this many
_BOARD_STEPS, _BOARD_ROOM = 40, 20_000  # the same on a board, where rules stay true far from the logs
_LIKENESS = 0.7  # the share of the nearest anchor's value that a position without an anchor is given
_LIKELY = 0.5  # the chance of reaching a new state, summed over all cells, that earns it an anchor
_UNVISITED = 1e-6  # the weight of a view that no row starts from
_SHARDS_AT_ONCE = 4
_OUTSIZED = 1.0  # how far a later piece's rewards may lie outside the first one's range, as a multiple of it
_NOTABLE = 1e-3  # a share of unused rows that is worth a warning


@dataclass(frozen=True)
class _Tally:
    """Of some pieces of the logs."""

    counts: list[Counts]  # by fold
    rows: np.ndarray  # how many were left out, had outsized rewards, and were seen
    value_range: tuple[float, float]

    def __add__(self, other: _Tally) -> _Tally:
        counts, ends = list(map(add, self.counts, other.counts, strict=True)), self.value_range + other.value_range
        return _Tally(counts, self.rows + other.rows, (min(ends), max(ends)))


@dataclass(frozen=True)
class Model:
    anchors: Anchors
    priors: list[Prior]  # by fold
    abstentions: Abstentions | None = None  # if the anchors' legal moves were worked out from what was played

    @classmethod
    def fit(
        cls,
        sample: Sample,
        encoder: Encoder,
        anchors: Anchors,
        config: FitConfig,
        factory: Factory | None,
        imagine: bool,
    ) -> Model:
        """With `imagine`, unlogged states that the networks expect to reach become anchors too."""
        listable = imagine and bool(encoder.coordinates.discrete.all())
        on_board = sample.states.in_turns and encoder.coordinates.is_board
        ruled = sample.states.masks and (listable or on_board)
        legality = Legality.learned(anchors.states, encoder.coordinates) if ruled else None
        announce("fitting the transition model")
        board = Board(Facts.about(encoder.coordinates), legality, sample.states.cells_per_state)
        with seeded(config.seed, 1):
            networks = TransitionModel(sample, encoder, config, factory, board if on_board else None)
        depth, room = (_BOARD_STEPS, _BOARD_ROOM) if on_board else (_IMAGINED_STEPS, _LEAST_ROOM)
        parts, most = [networks.forecasts(anchors.states)], len(anchors) + max(len(anchors), room)
        for _ in range(depth * listable):
            added = anchors.imagined(_likely_new_points(anchors, networks, parts[-1]), legality)
            if not len(added := added[: most - len(anchors)]):
                break
            anchors += added
            parts.append(networks.forecasts(added))
        rewards = np.hstack([[fold.reward for fold in part] for part in parts])
        moves = [_joined([part.moves for part in fold]) for fold in zip(*parts, strict=True)]
        del parts
        used, points, _ = _destinations(anchors.points, networks, moves)
        landing = anchors.landing(anchors.points[used // len(networks.changes)], points)
        if on_board:  # a like position is a poor guide, and play that lands on one could circle for ever
            known = find_keys(row_keys(points), row_keys(anchors.points)) >= 0
            landing = sparse.diags_array(np.where(known, 1.0, _LIKENESS)) @ landing
        if sample.horizon:  # nothing follows the last step, whatever the networks expect
            goes_on = np.repeat(anchors.states.rows[:, -1] < sample.horizon - 1, anchors.states.cells_per_state)
            moves = [sparse.diags_array(1.0 * goes_on) @ own for own in moves]
        return cls(anchors, [Prior(moves.pop(0)[:, used] @ landing, reward) for reward in rewards])

    def viewed(self, sample: Sample, dynamics: Dynamics) -> tuple[Sample, Dynamics]:
        """For policies that may tell apart the states which an anchor stands for: those become its views.

        The dynamics' sample must be this one as the anchors represent it.
        """
        sample = sample.including(self.anchors.states)
        states, anchor = sample.states, np.full(len(sample.states), -1)
        anchor[sample.state] = dynamics.sample.state
        anchor[anchor < 0] = self.anchors.nearest(states[anchor < 0])[1]
        rows = np.bincount(sample.state, minlength=len(states))
        return sample, dynamics.seen_through(Views(anchor, rows + _UNVISITED))


def _joined(blocks: list[sparse.csr_array]) -> sparse.csr_array:
    return sparse.block_diag(blocks, format="csr") if len(blocks) > 1 else blocks[0]


def _destinations(
    points: np.ndarray, networks: TransitionModel, moves: list[sparse.csr_array]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The columns of `Forecast.moves` that are in use, the points that they lead to, and the chance of each."""
    mass = np.mean([own.sum(0) for own in moves], axis=0)
    used = np.flatnonzero(mass)
    state, change = np.divmod(used, len(networks.changes))
    return used, networks.changes.applied(points[state], change), mass[used]


def _likely_new_points(anchors: Anchors, networks: TransitionModel, latest: list[Forecast]) -> np.ndarray:
    """Those reached from the anchors that were added last, likeliest first."""
    origins = anchors.points[-latest[0].moves.shape[1] // len(networks.changes) :]
    _, points, mass = _destinations(origins, networks, [fold.moves for fold in latest])
    keys, first, which = np.unique(row_keys(points), return_index=True, return_inverse=True)
    total = np.bincount(which, mass, len(keys)) * (find_keys(keys, row_keys(anchors.points)) < 0)
    return points[first[np.argsort(-total, kind="stable")[: (total > _LIKELY).sum()]]]


def fit_dynamics(
    images: list[Sample], model: Model | None, config: FitConfig, later: Shards | None
) -> tuple[Dynamics, list[str]]:
    """Counted moves, blended with the model's priors if there is one; and notes. The first image is the sample."""
    sample = images[0]

    def placed(own: Sample) -> tuple[Sample, np.ndarray]:
        if model:
            return model.anchors.represent(model.abstentions.narrowing(own) if model.abstentions else own)
        which = find_keys(own.states.keys(), sample.states.keys())
        return own.merged(sample.states, which.clip(0), which), 1.0 * (which < 0)

    announce("counting moves")
    coarse, distance = placed(sample) if model else (sample, np.zeros(1))
    counts, unused = Counts.by_fold(coarse), 0.0
    for image in images[1:]:
        moved, far = placed(image)
        counts = list(map(add, counts, Counts.by_fold(moved, _within(image, far, distance.max())), strict=True))
    if later:
        ends = sample.logs.reward.min(), sample.logs.reward.max()
        least, most = np.add(ends, _OUTSIZED * np.array([-1, 1]) * np.ptp([*ends, 0]))

        def tally(shard: Sample) -> _Tally:
            moved, far = placed(shard)
            inside, reward = _within(shard, far, distance.max()), shard.logs.reward * (1 - 2 * shard.swapped)
            rows = [(~inside).sum(), ((reward < least) | (reward > most)).sum(), len(inside)]
            return _Tally(Counts.by_fold(moved, inside), np.array(rows), shard.value_range)

        def counted(index: int) -> _Tally:
            return reduce(add, map(tally, images_of(sample_of(later[index], config, sample))))

        total = _with_later_shards(_Tally(counts, np.zeros(3), sample.value_range), counted, len(later))
        counts, (outside, outsized, seen) = total.counts, total.rows
        unused = float(outside / seen)
        doubt = (
            "Later shards hold rewards far outside the first piece's, by which errors are judged. Raise --shard-rows."
        )
        coarse = replace(coarse, doubts=coarse.doubts + (doubt,) * bool(outsized), counted_range=total.value_range)
    note = (
        f"{unused:.1%} of the later shards' rows are at states that the model does not hold, and went unused. "
        "Raise --shard-rows, or pass --nuisances network."
    )
    return blend(coarse, counts, model.priors if model else None), [note] * (unused > _NOTABLE)


def _within(sample: Sample, distance: np.ndarray, reach: float) -> np.ndarray:
    """The rows that start and end near enough to an anchor."""
    near = np.append(distance <= reach, True)
    return near[sample.state] & near[sample.next_state]


def _with_later_shards(first: _Tally, counted: Callable[[int], _Tally], shards: int) -> _Tally:
    """Every process's counts added."""
    own, share = list[_Tally](), workers.my_share(shards)
    for start in range(0, len(share), _SHARDS_AT_ONCE):
        own = [reduce(add, own + threads.each(counted, share[start : start + _SHARDS_AT_ONCE]))]
    return reduce(add, (tally for tallies in workers.gathered({workers.rank(): own}) for tally in tallies), first)
