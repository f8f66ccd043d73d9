"""Mirror steps on many matrix games at once."""

import numpy as np

from torchtzmg.data.schema import Pair
from torchtzmg.exact.tables import action_values

ILLEGAL = -1e4  # a logit whose probability is exactly 0
_FLOOR = -25.0  # from here a legal action can still come back
_LEAST_INTERPLAY = 0.05  # of a game's range: it caps the step where the players hardly interact
_PROXIMAL = 0.002  # of a game's range, toward where the steps began: it damps circling and adds no bias


def log_policy(policy: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(policy, 1e-12))


def mirror_steps(games: np.ndarray, logits: Pair, priors: Pair, legal: Pair, kl_weight: np.ndarray, steps: int) -> Pair:
    """Move toward the saddle point of `p1' G p2 - kl_weight * (KL(p1, prior1) - KL(p2, prior2))`.

    Each step is `l <- (l + size * (advantage + kl_weight * log prior)) / (1 + size * kl_weight)`. Each player looks
    ahead to the other's next move (extragradient).
    """
    if games.shape[-1] == legal[1].shape[1]:
        return _side_by_side(games, logits, priors, legal, kl_weight, steps)
    first, second = np.zeros(logits[0].shape), np.zeros(logits[1].shape)
    for player, moved in enumerate((first, second)):  # in turns, each plays alone at the states where they move
        if (moves := legal[player].sum(1) > 1).any():
            waits = np.ones((moves.sum(), 1), dtype=bool)
            alone = action_values(games[moves], legal[1 - player][moves], player)[..., None]
            pairs = ((own[player][moves], waits) for own in (logits, priors, legal))
            moved[moves] = _side_by_side(alone, next(pairs), next(pairs), next(pairs), kl_weight[moves], steps)[0]
    return first, second


def _side_by_side(
    games: np.ndarray, logits: Pair, priors: Pair, legal: Pair, kl_weight: np.ndarray, steps: int
) -> Pair:
    centred, size, span = _step_sizes(games, legal)
    decay = np.where(size > 0, size * (kl_weight + _PROXIMAL * span), 1.0)
    keep = _by_state(1 / (1 + decay))
    scaled = _by_state(centred * size[:, None, None]) * keep
    steadying = np.where(size > 0, size * _PROXIMAL * span, 0.0)[:, None]
    bases = [
        _by_state((decay[:, None] - steadying) * log_policy(prior) + steadying * own * mask) * keep
        for prior, own, mask in zip(priors, logits, legal, strict=True)
    ]
    barred = [_by_state(np.where(mask, 0.0, ILLEGAL)) for mask in legal]

    def moved(player: int, own: np.ndarray, other: np.ndarray) -> np.ndarray:
        weights = np.exp(other + barred[1 - player])
        gain = np.einsum("ijs,js->is" if player == 0 else "ijs,is->js", scaled, weights / weights.sum(0))
        own = keep * own + bases[player] + barred[player] + (gain if player == 0 else -gain)
        return np.maximum(own - own.max(0), _FLOOR)

    first, second = (_by_state(np.where(mask, own, ILLEGAL)) for own, mask in zip(logits, legal, strict=True))
    first, second = first - first.max(0), second - second.max(0)
    for _ in range(steps):
        ahead = moved(0, first, second), moved(1, second, first)
        first, second = moved(0, first, ahead[1]), moved(1, second, ahead[0])
    return first.T.astype(float), second.T.astype(float)


def _by_state(values: np.ndarray) -> np.ndarray:
    """States along the last axis, so that every operation is one long vector."""
    return np.ascontiguousarray(np.moveaxis(values, 0, -1), dtype=np.float32)


def _step_sizes(games: np.ndarray, legal: Pair) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The games shifted to start at 0, a safe step for each (0 for a flat game), and their ranges."""
    allowed = legal[0][:, :, None] & legal[1][:, None, :]
    centred = np.where(allowed, games - np.where(allowed, games, np.inf).min((1, 2), keepdims=True), 0.0)
    span = centred.max((1, 2))
    # Only the part of a game in which the players interact can make them circle, so only it limits the step.
    first, second = (mask.sum(1)[:, None, None] for mask in legal)
    rows, columns = centred.sum(2, keepdims=True) / second, centred.sum(1, keepdims=True) / first
    interplay = np.abs(allowed * (centred - rows - columns + rows.sum(1, keepdims=True) / first)).max((1, 2))
    flat = span <= 1e-9 * np.abs(games * allowed).max() + 1e-300
    return centred, ~flat / np.maximum(interplay, _LEAST_INTERPLAY * span).clip(1e-300), span
