"""Declared symmetries, such as mirroring the pitch. Each logged move then teaches its images too."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from torchtzmg.data.dependence import Evidence, codes, depends, neighbourhoods, thinned
from torchtzmg.data.logs import join_logs
from torchtzmg.data.sample import Sample
from torchtzmg.data.schema import Label, Pair, Schema, as_label
from torchtzmg.data.states import States, join_states, row_keys
from torchtzmg.errors import InputError, suggest

_MOST_IMAGES, _MOST_ROWS = 16, 400_000
_PROBED, _TESTED_ROWS, _DECIMALS = 500, 30_000, 9
_CONTRADICTED = Evidence(errors=6.0, share=0.02)
_ASSIGNMENT = re.compile(r"(obs_\w+)=(?:(-?[\d.]*)([+-]))?(obs_\w+)")
_EXCHANGE = re.compile(r"(?:(action_[12]|obs_\w+):)?([^=:]+)=([^=:]+)")


@dataclass(frozen=True, eq=False)
class Symmetry:
    source: np.ndarray  # for each column, the one that its value comes from
    sign: np.ndarray
    offset: np.ndarray
    categories: dict[int, np.ndarray]  # by column: what each becomes
    actions: Pair  # what each becomes, before any swap
    swaps: bool  # whether the players change places, so that rewards change sign

    @classmethod
    def parse(cls, text: str, schema: Schema) -> Symmetry:
        count, terms = (
            len(schema.names),
            [re.sub(r"\s*([=:]|[+-](?=\s*obs_))\s*", r"\1", term.strip()) for term in text.split(",")],
        )
        actions = np.arange(schema.n_actions[0]), np.arange(schema.n_actions[1])
        found = cls(np.arange(count), np.ones(count), np.zeros(count), {}, actions, "swap" in terms)
        try:
            for term in (term for term in terms if term != "swap"):
                found._add(term, schema)
            if len(set(found.source)) < count:
                raise InputError("columns must change places, so name both directions")
            if found.swaps and (schema.players == 1 or schema.actions[0] != schema.actions[1]):
                raise InputError("swap needs two players with the same actions")
        except (InputError, ValueError) as error:
            raise InputError(f"The symmetry {text.strip()!r}: {error}" + "." * (str(error)[-1] not in ".?")) from None
        return found

    def _add(self, term: str, schema: Schema) -> None:
        if assigned := _ASSIGNMENT.fullmatch(term):
            column, source = (_position(name, schema.names) for name in (assigned[1], assigned[4]))
            own, other = schema.features[column].categories, schema.features[source].categories
            if own != other or (own and assigned[3]):
                raise InputError(f"{term} treats categories as numbers, or mixes two sets of them")
            self.source[column], self.offset[column] = source, float(assigned[2] or 0)
            self.sign[column] = -1 if assigned[3] == "-" else 1
        elif not (exchanged := _EXCHANGE.fullmatch(term)):
            raise InputError(f"{term!r} is none of swap, obs_y=100-obs_y, left=right and obs_foot:left=right")
        elif (exchanged[1] or "").startswith("obs_"):
            labels = schema.features[column := _position(exchanged[1], schema.names)].categories or ()
            _exchange(self.categories.setdefault(column, np.arange(len(labels))), exchanged.groups()[1:], labels)
        else:
            for player in [int(exchanged[1][-1]) - 1] if exchanged[1] else range(schema.players):
                _exchange(self.actions[player], list(map(as_label, exchanged.groups()[1:])), schema.actions[player])

    def of(self, sample: Sample) -> Sample:
        states, logs, seats = sample.states, sample.logs, slice(None, None, -1 if self.swaps else 1)
        obs = states.obs[:, self.source] * self.sign + self.offset
        obs = np.where(self.offset != 0, obs.round(_DECIMALS), obs)
        for column, becomes in self.categories.items():
            obs[:, column] = becomes[obs[:, column].astype(int)]
        masks = [mask[:, np.argsort(becomes)] for mask, becomes in zip(states.legal, self.actions, strict=True)]
        actions = np.column_stack([becomes[own] for becomes, own in zip(self.actions, logs.actions.T, strict=True)])
        if states.mover is not None:  # whoever waits still does so with the first action
            for player, mask in enumerate(masks):
                mask[states.mover != player] = np.arange(mask.shape[1]) == 0
                actions[states.mover[sample.state] != player, player] = 0
        mover = 1 - states.mover if self.swaps and states.mover is not None else states.mover
        states = States(states.schema, obs, states.masks and (masks[seats][0], masks[seats][1]), states.step, mover)
        reward = -logs.reward - 2 * sample.centre if self.swaps else logs.reward
        logs = replace(logs, actions=actions[:, seats], reward=reward, legal=None, last_legal=None, labels=None)
        return replace(sample, states=states, logs=logs, swapped=sample.swapped != self.swaps)


def _position(name: Label, among: Sequence[Label]) -> int:
    if name not in among:
        raise InputError(f"the logs have no {name!r}.{suggest(str(name), list(map(str, among)))}")
    return list(among).index(name)


def _exchange(becomes: np.ndarray, pair: Sequence[Label], labels: Sequence[Label]) -> None:
    first, second = (_position(label, labels) for label in pair)
    becomes[first], becomes[second] = second, first


def images_of(sample: Sample) -> list[Sample]:
    """The sample, then its images under all that the symmetries generate. Those are for fitting the game alone.

    The logged players and the start need not be symmetric, so scores keep to the rows themselves.
    """
    declared = {text: Symmetry.parse(text, sample.logs.schema) for text in sample.logs.symmetries}
    images, seen = [sample], {_signature(sample)}
    for image in images:
        for text, symmetry in declared.items():
            if (signature := _signature(found := symmetry.of(image))) not in seen:
                if image is sample:
                    _refuse_contradicted(sample, found, text)
                seen.add(signature)
                images.append(found)
        if len(images) > _MOST_IMAGES:
            raise InputError(f"The symmetries give each state over {_MOST_IMAGES} images. Declare fewer.")
    return images


def with_images(images: list[Sample]) -> Sample:
    """As one sample, in like folds. Where that would be very long, each episode is shown in one image only."""
    first = images[0]
    if len(images) == 1:
        return first
    states, places = shared_states(images)
    if len(images) * len(first.state) <= _MOST_ROWS:
        shown, rows = np.divmod(np.arange(len(images) * len(first.state)), len(first.state))
        logs = join_logs([replace(first.logs, legal=None, last_legal=None, labels=None)] * len(images))
    else:
        shown, rows, logs = first.logs.episode % len(images), np.arange(len(first.state)), first.logs
    actions, reward = (
        np.stack([getattr(own.logs, name) for own in images])[shown, rows] for name in ("actions", "reward")
    )
    logs = replace(logs, actions=actions, reward=reward, legal=None, last_legal=None)
    kept: dict[str, Any] = {
        name: getattr(first, name)[rows] for name in ("ended", "fold", "block", "unit", "donor", "balance")
    }
    following = np.where(first.next_state[rows] >= 0, places[shown, first.next_state[rows]], -1)
    return replace(
        first, logs=logs, states=states, state=places[shown, first.state[rows]], next_state=following, **kept
    )


def shared_states(images: list[Sample]) -> tuple[States, np.ndarray]:
    """The distinct states of them all, and `[images, states]`: where each image's are among those."""
    states, which = reduce(join_states, (image.states for image in images)).distinct()
    return states, which.reshape(len(images), -1)


def _signature(sample: Sample) -> bytes:
    some = slice(None, None, 1 + len(sample.state) // _PROBED)
    rows = sample.states.rows[sample.state[some]].round(_DECIMALS - 2)
    return row_keys(np.column_stack([rows, sample.logs.actions[some], sample.logs.reward[some]])).tobytes()


def _refuse_contradicted(sample: Sample, image: Sample, text: str) -> None:
    rows = np.flatnonzero(sample.usable)
    rows = thinned(rows, _TESTED_ROWS)
    (states, places), both = shared_states([sample, image]), (sample, image)
    place, exact = neighbourhoods(states.rows[places[:, sample.state[rows]].ravel()])
    cell = codes(place, np.concatenate([own.pair[rows] for own in both]))
    apart, blocks = [codes(cell, np.repeat([0, 1], len(rows)))], np.tile(sample.block[rows], 2)
    following = (
        np.random.default_rng(0).normal(size=len(states))[places[:, sample.next_state[rows]]] * ~sample.ended[rows]
    )
    outcomes = [np.concatenate([own.logs.reward[rows] for own in both]), *[following.ravel()] * exact]
    if any(depends(own, [cell], apart, blocks, _CONTRADICTED) for own in outcomes):
        raise InputError(f"The logs contradict the symmetry {text!r}: moves and their images turn out differently.")
