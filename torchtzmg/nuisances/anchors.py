"""Anchors: the states on which a model is solved. Every other state is represented by its nearest anchor."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from scipy.spatial import KDTree

from torchtzmg.data.sample import Sample
from torchtzmg.data.schema import Pair
from torchtzmg.data.states import States, find_keys, join_states, row_keys
from torchtzmg.networks.coordinates import Coordinates
from torchtzmg.nuisances.legality import Legality
from torchtzmg.nuisances.outcomes import roaming_axes

# The budget for anchors that one episode alone visits: as many as make _LONE_CELLS, within these limits.
_LONE_CELLS, _LEAST_LONE, _MOST_LONE = 100_000, 400, 5000
_MOST_LONE_CELLS = 200_000  # with very many actions, this comes before _LEAST_LONE
_PER_AXIS = 40  # on one or two continuous axes, more than this along each add only time
_NEIGHBOUR = 10  # the distance to this neighbour measures how sparse the logs are at a point
_SPREADING = 1.5  # the power of that distance by which points are drawn
_POOL = 60_000  # the most points to draw from
_SLACK_PER_AXIS = 0.1  # how much further than the nearest an anchor may be: exact search is slow on many axes
_SHORT = 0.25  # of a move's length: the most that rounding it to one anchor may miss by
_MOST_SHARERS, _LEAST_SHARE, _SHARING_STEPS, _SHARING_RATE = 10, 0.02, 25, 2.0
_BLUR_ROWS = 5000
_OTHER_MASK = 1e3  # the distance between states with different legal moves


@dataclass(frozen=True, eq=False)
class Anchors:
    states: States
    coordinates: Coordinates
    unit: np.ndarray  # per axis: the step that counts as a distance of 1

    @classmethod
    def chosen(cls, sample: Sample, coordinates: Coordinates, seed: int) -> Anchors:
        """A state for each point that several episodes visit, and for the others as far as the budget goes.

        Best responses go where the logs are sparse, so those points are drawn first.
        """
        states, points = sample.states, coordinates.of(sample.states.rows)
        unit = np.where(coordinates.layout["named"], 1.0, points.std(0).clip(1e-300))
        _, first, point = np.unique(row_keys(points) + states.mask_keys, return_index=True, return_inverse=True)
        kept = np.isin(np.arange(len(first)), np.flatnonzero(sample.blocks_visiting(point[sample.state]) > 1))
        roaming = roaming_axes(sample, points, coordinates)
        if kept.sum() > _MOST_LONE and roaming.any():
            kept[:] = False  # the model cannot tell neighbouring levels apart there, however often they recur
        kept[np.unique(states.mask_keys[first], return_index=True)[1]] = True
        rng, lone = np.random.default_rng(seed), np.flatnonzero(~kept)
        pairs = states.cells_per_state
        budget = min(np.clip(_LONE_CELLS // pairs, _LEAST_LONE, _MOST_LONE), _MOST_LONE_CELLS // pairs + _NEIGHBOUR)
        if roaming.any():
            budget = min(budget, max(_LEAST_LONE, _PER_AXIS ** min(4, int((~coordinates.few_levels).sum()))))
        if coordinates.is_board and states.in_turns:  # one move from a position, another is no guide to it
            budget = len(lone)
        if len(lone) > max(budget, kept.sum()):
            lone = rng.permutation(lone)[:_POOL]
            scaled = points[first[lone]] / unit
            sparsity = _nearest(KDTree(scaled), scaled, _NEIGHBOUR)[0] ** _SPREADING + 1e-9
            lone = rng.choice(lone, budget, replace=False, p=sparsity / sparsity.sum())
        kept[lone] = True
        return cls(states[np.sort(first[kept])], coordinates, unit)

    @cached_property
    def points(self) -> np.ndarray:
        return self.coordinates.of(self.states.rows)

    def __len__(self) -> int:
        return len(self.states)

    def __add__(self, more: States) -> Anchors:
        return replace(self, states=join_states(self.states, more))

    def reaching(self, logged: States, asked: States) -> Anchors:
        """With the asked states too, where every logged point is an anchor and so a near one is no guide."""
        if not self.coordinates.discrete.all() or self.nearest(logged)[0].any():
            return self
        new = asked[self.nearest(asked)[0] > 0]
        first = np.unique(row_keys(self.coordinates.of(new.rows)) + new.mask_keys, return_index=True)[1]
        return self + new[first[:_MOST_LONE]]

    def nearest(self, states: States) -> tuple[np.ndarray, np.ndarray]:
        """The distance to each state's anchor, and that anchor. It has the same legal moves, if any has."""
        patterns = np.unique(self.states.mask_keys)
        own, others = (
            np.column_stack(
                [self.coordinates.of(each.rows) / self.unit, _OTHER_MASK * find_keys(each.mask_keys, patterns)]
            )
            for each in (self.states, states)
        )
        return _nearest(KDTree(own), others)

    def represent(self, sample: Sample) -> tuple[Sample, np.ndarray]:
        """The sample on the anchors, and how far each of its states is from its anchor."""
        (distance, which), states = self.nearest(sample.states), sample.states
        return sample.merged(
            self.states, which, row_keys(self.coordinates.of(states.rows)) + states.mask_keys
        ), distance

    def blur(self, sample: Sample) -> float:
        """How far one fold's rows are from the others' anchors: the root mean square per axis, in `unit`s."""
        held_out, points = sample.fold == 0, self.coordinates.of(sample.states.rows)
        others = self.points[np.isin(row_keys(self.points), row_keys(points[sample.state[~held_out]]))]
        if not others.size:
            return 0.0
        distance = _nearest(KDTree(others / self.unit), points[sample.state[held_out][:_BLUR_ROWS]] / self.unit)[0]
        return float(np.sqrt(np.mean(distance**2) / len(self.unit)))

    def landing(self, origins: np.ndarray, points: np.ndarray) -> sparse.csr_array:
        """`[points, anchors]`: where moves from the origins to the points arrive.

        That is the nearest anchor, unless the move is so short that this would round it away. Then it is shared among
        several, whose mean is the point. Anchors that differ in legal moves alone share equally.
        """
        keys, first, place = np.unique(row_keys(self.points), return_index=True, return_inverse=True)
        tree, found = KDTree(_padded(self.points[first] / self.unit)), find_keys(row_keys(points), keys)
        targets, miss = _padded(points.clip(self.points.min(0), self.points.max(0)) / self.unit), np.zeros(len(points))
        miss[found < 0], found[found < 0] = _nearest(tree, targets[found < 0])
        short = np.flatnonzero(miss > _SHORT * np.linalg.norm((points - origins) / self.unit, axis=1))
        if self.coordinates.few_levels.all():  # levels have nothing between them
            short = short[:0]
        whole = np.delete(np.arange(len(points)), short)
        shares, among = _barycentric(tree, targets[short])
        entries = (
            np.append(np.ones(len(whole)), shares),
            (np.append(whole, short.repeat(among.shape[1])), np.append(found[whole], among)),
        )
        arrivals = sparse.csr_array(entries, (len(points), len(keys)))
        arrivals.eliminate_zeros()
        landing = arrivals @ sparse.csr_array((1 / np.bincount(place)[place], (place, np.arange(len(self)))))
        narrow = landing.indices.astype(np.int32), landing.indptr.astype(np.int32)  # every table inherits the type
        return sparse.csr_array((landing.data, *narrow), landing.shape)

    def imagined(self, points: np.ndarray, legality: Legality | None) -> States:
        """States at new combinations of the anchors' levels. They are left out if their legal moves are unclear."""
        states = self.states.like(self.coordinates.rows_at(points, self.states.rows))
        if legality:
            states = legality.applied(states, points)
        elif self.states.masks:
            return self.states[:0]
        return states[states.legal_pairs.any((1, 2)) & (self.coordinates.of(states.rows) == points).all(1)]


def _nearest(tree: KDTree, points: np.ndarray, rank: int = 1) -> tuple[np.ndarray, np.ndarray]:
    distance, index = tree.query(points, [rank], eps=_SLACK_PER_AXIS * tree.m)
    return distance[:, 0], index[:, 0]


def _padded(points: np.ndarray) -> np.ndarray:
    return points if points.shape[1] else np.zeros((len(points), 1))


def _barycentric(tree: KDTree, points: np.ndarray) -> Pair:
    """Shares of the nearest anchors whose mean is about each point, and those anchors."""
    count = min(tree.n, _MOST_SHARERS, 2 * tree.m + 2)
    among = tree.query(points, list(range(1, count + 1)), eps=_SLACK_PER_AXIS * tree.m)[1]
    offsets = torch.tensor(tree.data[among] - points[:, None], dtype=torch.float32)
    gram = (offsets @ offsets.mT).permute(1, 2, 0).contiguous()
    lengths = gram.diagonal().T.clamp(min=1e-12)
    gram, shares = gram / lengths.mean(0), 1 / lengths / (1 / lengths).sum(0)
    for _ in range(_SHARING_STEPS):  # mirror descent on the squared miss
        shares = shares * (-_SHARING_RATE * (gram * shares).sum(1)).exp()
        shares /= shares.sum(0)
    shares *= shares > _LEAST_SHARE
    return (shares / shares.sum(0)).T.numpy(), among
