"""Recognising the episodes that trained a profile, wherever they turn up again."""

from collections.abc import Mapping, Sequence
from hashlib import blake2b

import numpy as np
import polars as pl
from scipy.special import bdtr

from torchtzmg.data.dependence import copy_number
from torchtzmg.data.logs import Logs
from torchtzmg.data.states import find_keys, mix_bits, row_keys

Fingerprints = Mapping[str, np.ndarray]
Keys = tuple[np.ndarray, np.ndarray]  # of the logs at hand, and of those that trained the profile
_TELLING, _LEAST_SAME = 20, 5  # episodes
_LONGEST_RUN = 128
_UNLIKELY = 12.0  # nats
_AGREEING = 0.9  # a correlation


def _text_keys(texts: Sequence[object]) -> np.ndarray:
    digests = b"".join(blake2b(str(text).encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(digests, dtype="<i8")


def _keys(logs: Logs, columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """A key for each episode's actions and these columns. Saved profiles hold such keys, so they must not change."""
    schema, rows = logs.schema, mix_bits(logs.step, logs.step)
    labels: dict[str, Sequence[object]] = {item.name: item.categories for item in schema.features if item.categories}
    labels |= {"action_1": schema.actions[0], "action_2": schema.actions[1]}
    columns = {**columns, "action_1": logs.actions[:, 0], "action_2": logs.actions[:, 1]}
    for (name, values), salt in zip(columns.items(), _text_keys(list(columns)), strict=True):
        keys = (
            _text_keys(labels[name])[values.astype(int)]
            if name in labels
            else row_keys(values.astype(np.float32)[:, None])
        )
        rows = rows + mix_bits(keys ^ salt, logs.step)
    return logs.per_episode(rows)


def content_keys(logs: Logs) -> np.ndarray:
    """For each episode's play. They do not depend on column order or file format."""
    controls = {} if logs.controls is None else dict(zip(logs.schema.controls, logs.controls.T, strict=True))
    return _keys(logs, {"reward": logs.reward} | dict(zip(logs.schema.names, logs.obs.T, strict=True)) | controls)


def move_keys(logs: Logs) -> np.ndarray:
    """For each episode's actions alone."""
    return _keys(logs, {})


def fingerprints(logs: Logs) -> dict[str, np.ndarray]:
    """For each episode. Its moves and rough return outlast rounding, and new or renamed columns."""
    rough = {"moves": move_keys(logs), "returns": logs.returns().astype(np.float32)}
    return {"ids": id_keys(logs.ids), "content": content_keys(logs)} | rough


def joined_fingerprints(parts: Sequence[Fingerprints]) -> dict[str, np.ndarray]:
    names = [name for name in parts[0] if all(name in part for part in parts)]
    return {name: np.concatenate([part[name] for part in parts]) for name in names}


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
        summary.update(b"none" if array is None else np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    for extra in (None if logs.group is None else id_keys(logs.group), logs.weight):
        summary.update(b"" if extra is None else extra.tobytes())
    return summary.hexdigest()


def id_keys(ids: pl.Series) -> np.ndarray:
    runs = ids.rle().struct.unnest()
    characters = runs["value"].to_numpy().astype(str)
    codes = characters.view(np.uint32).reshape(len(characters), -1).astype(np.int64)
    return np.repeat((mix_bits(codes, np.arange(codes.shape[1])) * (codes > 0)).sum(1), runs["len"].to_numpy())


def seen_in_training(own: Fingerprints, trained_on: Fingerprints) -> np.ndarray:
    """Which episodes trained the profile.

    Short games repeat by chance, even under one id, and dropping those would bias what is left. So matches count only
    if there are clearly more than chance explains. Exact play is tried first, and then what outlasts rounding.
    """
    ids = own["ids"], trained_on["ids"]
    found = _matches(ids, (own["content"], trained_on["content"]))
    found = found if found.any() else _by_counts(own["content"], trained_on["content"])
    if found.all() or "moves" not in trained_on:  # runs of format 1 have none
        return found
    # Rounding or recoding leaves some results as they were, and to drop only those games would bias the rest.
    roughly = _matches(ids, (own["moves"], trained_on["moves"]))
    return roughly if roughly.sum() > found.sum() and _results_agree(roughly, own, trained_on) else found


def _matches(ids: Keys, games: Keys) -> np.ndarray:
    found = _by_id(ids, games)
    return found if found.any() else max(_by_order(*games), _by_rare_games(*games), key=np.sum)


def _results_agree(found: np.ndarray, own: Fingerprints, trained_on: Fingerprints) -> bool:
    """The same moves with unrelated returns are a fixed schedule of play, not the same games."""
    length = _run_length(trained_on["moves"]) or 1
    keys = ((each["ids"] + each["moves"], _runs(each["moves"], length), each["moves"]) for each in (own, trained_on))
    for mine, theirs in zip(*keys, strict=True):
        match = find_keys(mine, theirs)
        rows = found & (match >= 0)
        returns = own["returns"][rows], trained_on["returns"][match[rows]]
        if rows.sum() > found.sum() / 2 and all(map(np.ptp, returns)) and abs(np.corrcoef(returns)[0, 1]) > _AGREEING:
            return True
    return False


def _by_id(ids: Keys, games: Keys) -> np.ndarray:
    distinct, repeats = np.unique(games[1], return_counts=True)
    position = find_keys(games[0], distinct)
    times_trained, same_id = np.where(position >= 0, repeats[position], 0), np.isin(*ids)
    same = np.isin(ids[0] + games[0], ids[1] + games[1])
    chance = (times_trained - same)[same_id].sum() / max(1, repeats.sum() - 1)
    # Where the same ids hold other one-off games than in training, these are other logs.
    telling = np.isin(ids[0], ids[1][repeats[find_keys(games[1], distinct)] == 1])
    plausible = telling.sum() < _TELLING or same[telling].any()
    return same & (plausible and (same.sum() == same_id.sum() >= _LEAST_SAME or _beyond_chance(same.sum(), chance)))


def _by_rare_games(own: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """Good-Turing: a fresh episode matches a game that was seen once with probability 2 * (games seen twice) / n."""
    games, repeats = np.unique(trained, return_counts=True)
    position = find_keys(own, games)
    times_trained, once, twice = (
        np.where(position >= 0, repeats[position], 0),
        (repeats == 1).sum(),
        (repeats == 2).sum(),
    )
    matched = len(np.unique(position[times_trained == 1]))
    if not matched or not _beyond_chance(matched, 2 * (twice + 1) * len(own) / len(trained)):
        return np.zeros(len(own), dtype=bool)
    # Of a game that recurs, only as many copies go as the training episodes among these account for.
    return copy_number(own) < np.where(times_trained > 1, np.round(times_trained * matched / once), times_trained)


def _runs(games: np.ndarray, length: int) -> np.ndarray:
    """A key for the run of games that each one ends."""
    return sum((mix_bits(np.roll(games, back), np.array([back])) for back in range(1, length)), games)


def _run_length(games: np.ndarray) -> int | None:
    """How many games in a row do not recur by chance. None if they are too alike, or sorted."""
    shares = np.unique(games, return_counts=True)[1] / len(games)
    alike = max(shares @ shares, np.mean(games == np.roll(games, 1)))
    length = 1 + int((2 * np.log(len(games)) + 2 * _UNLIKELY) / -np.log(min(alike, 1 - 1e-9)))
    return length if length < min(_LONGEST_RUN, len(games)) else None


def _by_order(own: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """Renumbering keeps the order, and a run of short games is as rare as one long game."""
    if not (length := _run_length(trained)):
        return np.zeros(len(own), dtype=bool)
    runs, times = np.unique(_runs(trained, length), return_counts=True)
    ends_run = np.isin(_runs(own, length), runs[times == 1])
    return np.any([np.roll(ends_run, -back) for back in range(length)], axis=0)


def _by_counts(own: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """Shuffled too: logs that hold the others have every game at least as often, which fresh ones seldom do."""
    game = np.unique(np.append(own, trained), return_inverse=True)[1]
    mine, theirs = (np.bincount(part, minlength=game.max() + 1) for part in np.split(game, [len(own)]))
    small, large = (mine, theirs) if len(own) <= len(trained) else (theirs, mine)
    share, total = small.sum() / len(game), small + large
    chance = np.log(bdtr(total // 2, total, share).clip(1e-300)).sum()
    if len(own) == len(trained):  # then each count must be equal, not merely no larger
        chance = min(chance, -np.log(np.pi * total / 2).sum() / 2 + np.log(np.pi * total.sum() / 2) / 2)
    held = (small <= large).all() and chance < -_UNLIKELY and np.ptp(theirs) > 0
    return held & (copy_number(own) < theirs[game[: len(own)]])


def _beyond_chance(matches: int | np.integer, expected: float) -> bool:
    return bool(matches > expected + 6 * np.sqrt(expected) + 2 * (expected > 0))
