"""Recognising the episodes that trained a profile, wherever they turn up again."""

from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b

import numpy as np
import polars as pl

from torchtzmg.data.logs import Logs
from torchtzmg.data.states import find_keys, mix_bits, row_keys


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
    return {"ids": id_keys(logs.ids), "content": logs.per_episode(rows)}


def all_fingerprints(shards: Iterable[Logs]) -> dict[str, np.ndarray]:
    parts = [fingerprints(logs) for logs in shards]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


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
    for array in (id_keys(logs.ids), *arrays, *logs.probs, *(logs.legal or ()), logs.controls):
        summary.update(b"none" if array is None else np.ascontiguousarray(array).tobytes())
    return summary.hexdigest()


def id_keys(ids: pl.Series) -> np.ndarray:
    runs = ids.rle().struct.unnest()
    characters = runs["value"].to_numpy().astype(str)
    codes = characters.view(np.uint32).reshape(len(characters), -1).astype(np.int64)
    return np.repeat((mix_bits(codes, np.arange(codes.shape[1])) * (codes > 0)).sum(1), runs["len"].to_numpy())


def seen_in_training(own: Mapping[str, np.ndarray], trained_on: Mapping[str, np.ndarray]) -> np.ndarray:
    """Which episodes trained the profile.

    Short games repeat by chance, even under one id, and dropping those would bias what is left. So matches count only
    if there are clearly more than chance explains: of id and play together or, in renumbered logs, of the games that
    were unique in training.
    """
    games, repeats = np.unique(trained_on["content"], return_counts=True)
    position = find_keys(own["content"], games)
    times_trained, same_id = np.where(position >= 0, repeats[position], 0), np.isin(own["ids"], trained_on["ids"])
    same = np.isin(own["ids"] + own["content"], trained_on["ids"] + trained_on["content"])
    chance = (times_trained - same)[same_id].sum() / max(1, repeats.sum() - 1)
    # Where the same ids hold other one-off games than in training, these are other logs.
    one_offs = trained_on["ids"][repeats[find_keys(trained_on["content"], games)] == 1]
    telling = np.isin(own["ids"], one_offs)
    if (
        same.any()
        and (telling.sum() < 20 or same[telling].any())
        and (same.sum() == same_id.sum() >= 5 or _beyond_chance(same.sum(), chance))
    ):
        return same
    # Good-Turing: a fresh episode matches a game that was seen once with probability 2 * (games seen twice) / n.
    once, twice = (repeats == 1).sum(), (repeats == 2).sum()
    matched = len(np.unique(position[times_trained == 1]))
    if not matched or not _beyond_chance(matched, 2 * (twice + 1) * len(position) / repeats.sum()):
        return np.zeros(len(position), dtype=bool)
    # Of a game that recurs, only as many copies go as the training episodes among these account for.
    copy = pl.Series(position).to_frame("game").select(pl.int_range(pl.len()).over("game")).to_series().to_numpy()
    return copy < np.where(times_trained > 1, np.round(times_trained * matched / once), times_trained)


def _beyond_chance(matches: int, expected: float) -> bool:
    return bool(matches > expected + 6 * np.sqrt(expected) + 2 * (expected > 0))
