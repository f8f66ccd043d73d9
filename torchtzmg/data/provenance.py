"""Recognising the episodes that trained a profile, wherever they turn up again."""

from collections.abc import Mapping, Sequence
from hashlib import blake2b

import numpy as np

from torchtzmg.data.logs import Logs
from torchtzmg.data.states import mix_bits, row_keys


def _text_keys(texts: Sequence[object]) -> np.ndarray:
    digests = b"".join(blake2b(str(text).encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(digests, dtype="<i8")


def fingerprints(logs: Logs) -> dict[str, np.ndarray]:
    """A key for each episode's id, and one for its play. Neither depends on column order or file format."""
    schema = logs.schema
    rows = mix_bits(logs.step, logs.step)
    columns = {"reward": logs.reward} | dict(zip(schema.names, logs.obs.T, strict=True))
    columns |= {} if logs.controls is None else dict(zip(schema.controls, logs.controls.T, strict=True))
    labels: dict[str, Sequence[object]] = {item.name: item.categories for item in schema.features if item.categories}
    for player in (0, 1):
        columns[f"action_{player + 1}"] = logs.actions[:, player]
        labels[f"action_{player + 1}"] = schema.actions[player]
    for (name, values), salt in zip(columns.items(), _text_keys(list(columns)), strict=True):
        keys = (
            _text_keys(labels[name])[values.astype(int)]
            if name in labels
            else row_keys(values.astype(np.float32)[:, None])
        )
        rows = rows + mix_bits(keys ^ salt, logs.step)
    return {"ids": _id_keys(logs), "content": logs.per_episode(rows)}


def digest(logs: Logs) -> str:
    """Changes whenever anything in the logs does."""
    summary = blake2b(repr(logs.schema).encode(), digest_size=16)
    arrays = (
        logs.lengths,
        logs.terminated,
        np.nan_to_num(logs.last_obs[~logs.terminated], nan=np.inf),
        logs.obs,
        logs.actions,
        logs.reward,
    )
    for array in (_id_keys(logs), *arrays, *logs.probs, *(logs.legal or ()), logs.controls):
        summary.update(b"none" if array is None else np.ascontiguousarray(array).tobytes())
    return summary.hexdigest()


def _id_keys(logs: Logs) -> np.ndarray:
    characters = logs.ids.to_numpy().astype(str)
    codes = characters.view(np.uint32).reshape(len(characters), -1).astype(np.int64)
    return (mix_bits(codes, np.arange(codes.shape[1])) * (codes > 0)).sum(1)


def seen_in_training(logs: Logs, trained_on: Mapping[str, np.ndarray]) -> np.ndarray:
    """Which episodes trained the profile.

    Short games repeat by chance, even under one id, and dropping those would bias what is left. So matches count only
    if there are clearly more than chance explains: first of id and play together, then, for renumbered logs, of play.
    """
    own = fingerprints(logs)
    games, repeats = np.unique(trained_on["content"], return_counts=True)
    same_play, same_id = np.isin(own["content"], games), np.isin(own["ids"], trained_on["ids"])
    same = np.isin(own["ids"] + own["content"], trained_on["ids"] + trained_on["content"])
    chance_of_both = (repeats * (repeats - 1)).sum() / max(1, repeats.sum() * (repeats.sum() - 1))
    if same.any() and (same.sum() == same_id.sum() >= 5 or _beyond_chance(same.sum(), same_id.sum(), chance_of_both)):
        return same
    chance_of_play = repeats[repeats > 1].sum() / repeats.sum()
    return same_play & _beyond_chance(same_play.sum(), len(same_play), chance_of_play, repeats.sum())


def _beyond_chance(matches: int, tries: int, chance: float, basis: float = np.inf) -> bool:
    """`basis` is how many episodes the chance was estimated from."""
    variance = tries * chance * (1 - chance) * (1 + 2 * tries / basis)
    return bool(matches > tries * chance + 5 * np.sqrt(variance) + (2 if chance else 0))
