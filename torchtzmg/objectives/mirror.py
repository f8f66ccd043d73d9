"""Mirror steps on many matrix games at once."""

import numpy as np

from torchtzmg.data.schema import Pair

ILLEGAL = -1e4  # a logit whose probability is exactly 0
_FLOOR = -25.0  # from here a legal action can still come back
_LEAST_PULL = 0.002  # of a game's range: without some pull, mirror steps circle the equilibrium


def log_policy(policy: np.ndarray) -> np.ndarray:
    return np.log(policy.clip(1e-12))


def mirror_steps(games: np.ndarray, logits: Pair, anchors: Pair, legal: Pair, pulls: Pair, steps: int) -> Pair:
    """Move toward the saddle point of `p1' G p2 - pull1 * KL(p1, anchor1) + pull2 * KL(p2, anchor2)`.

    Each step is `l <- (l + size * (advantage + pull * log anchor)) / (1 + size * pull)`, with the advantage taken
    against a look-ahead of the opponent (extragradient).
    """
    allowed = legal[0][:, :, None] & legal[1][:, None, :]
    low = np.where(allowed, games, np.inf).min((1, 2), keepdims=True)
    centred = np.where(allowed, games - low, 0.0)
    span = centred.max((1, 2))
    # Only the part of a game in which the players interact can make them circle, so only it limits the step.
    counts = [mask.sum(1)[:, None, None] for mask in legal]
    rows, columns = centred.sum(2, keepdims=True) / counts[1], centred.sum(1, keepdims=True) / counts[0]
    interplay = np.abs(allowed * (centred - rows - columns + rows.sum(1, keepdims=True) / counts[0])).max((1, 2))
    flat = span <= 1e-9 * np.abs(games * allowed).max() + 1e-300
    size = np.where(flat, 0.0, 1 / np.maximum(interplay, 0.05 * span).clip(1e-300))
    decays = [np.where(flat, 1.0, size * (pull + _LEAST_PULL * span)) for pull in pulls]
    first_keep, second_keep = ((1 / (1 + decay)).astype(np.float32) for decay in decays)
    # States run along the last axis, so that every operation is one long vector.
    scaled = np.ascontiguousarray(centred.transpose(1, 2, 0) * size, dtype=np.float32)
    first_base, second_base = (
        np.ascontiguousarray(np.where(mask.T, decay * log_policy(anchor).T, ILLEGAL * (1 + decay)), dtype=np.float32)
        for anchor, mask, decay in zip(anchors, legal, decays, strict=True)
    )
    first, second = (
        np.ascontiguousarray(np.where(m, own, ILLEGAL).T, dtype=np.float32)
        for own, m in zip(logits, legal, strict=True)
    )
    floors = [np.ascontiguousarray(np.where(mask.T, _FLOOR, ILLEGAL), dtype=np.float32) for mask in legal]
    for _ in range(steps):
        first_rest, second_rest = first + first_base, second + second_base
        for _ in range(2):
            first, second = (
                first_keep * (first_rest + np.einsum("ijs,js->is", scaled, _softmax(second))),
                second_keep * (second_rest - np.einsum("ijs,is->js", scaled, _softmax(first))),
            )
        first, second = (
            np.maximum(own - own.max(0), floor) for own, floor in zip((first, second), floors, strict=True)
        )
    return first.T.clip(_FLOOR).astype(float), second.T.clip(_FLOOR).astype(float)


def _softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(0))
    return weights / weights.sum(0)
