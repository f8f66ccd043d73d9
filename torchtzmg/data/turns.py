"""Games played in turns. Inside, they are simultaneous games in which the waiting player has one legal action."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import polars as pl

from torchtzmg.data.arrays import mask_lists
from torchtzmg.data.episodes import by_episode, check_steps
from torchtzmg.data.recorded import numbered
from torchtzmg.data.schema import Pair, Schema, as_label, label_codes, sorted_labels
from torchtzmg.data.sheet import Sheet, refuse_first
from torchtzmg.errors import InputError

_CHANCE = r"(?i)^(chance|nature|-1)$"
_ONE_SIDED = 0.9  # the squared mean of the signs
RewardOf = Literal["player-1", "mover"]


def by_moves(sheet: Sheet) -> bool:
    """Whether it has a row per move."""
    return "player" in sheet and "action" in sheet and "action_1" not in sheet


def has_chance(sheet: Sheet) -> bool:
    """Beside just one other label, -1 is a player."""
    players = sheet.labels("player", required=False).unique() if by_moves(sheet) else pl.Series([""])
    return len(players) > 2 and bool(players.str.contains(_CHANCE).any())


def without_chance(sheet: Sheet) -> Sheet:
    """A chance move is part of what follows the move before it, which takes over its reward and its flags."""
    if not has_chance(sheet):
        return sheet
    sheet, _, lengths, _ = by_episode(sheet)
    with sheet.locating():
        check_steps(sheet, lengths)
        moves = ~sheet.labels("player").str.contains(_CHANCE).to_numpy()
        episode = np.repeat(np.arange(len(lengths)), lengths)
        owner = np.maximum.accumulate(np.where(moves, np.arange(len(moves)), 0))
        owned = moves[owner] & (episode[owner] == episode)
        merged = {name: sheet.flags(name) for name in ("terminated", "truncated") if name in sheet}
        merged["reward"] = np.nan_to_num(sheet.numbers("reward", required=False))
        refuse_first(~owned & np.any(list(merged.values()), axis=0), "player", "chance pays or ends before any move.")
        refuse_first(moves & np.isnan(sheet.numbers("reward", required=False)), "reward", "is blank. Give a number.")
    totals = {name: np.bincount(owner, values, len(moves)) for name, values in merged.items()}
    # What a row says of the next state may be the state before chance, so it is left to the next move.
    frame = sheet.frame.with_columns(**totals).select(pl.exclude("step", "^next_.*$"))
    return (
        replace(sheet, frame=frame).take(np.flatnonzero(moves)).remarking(f"{(~moves).sum():,} chance moves folded in")
    )


def seat_labels(sheet: Sheet, first_player: Any) -> tuple[str, ...]:
    """The labels in `player`, player 1's first: as given, else as numbered, else whoever opens every game."""
    labels = [str(label) for label in sorted_labels(map(as_label, sheet.labels("player").unique()))]
    if len(labels) != 2:
        raise InputError(
            f"{sheet.source}: player must name the two sides, such as 1 and 2, but it holds {labels[:6]}. Write "
            "chance for a chance move, and put people's names in a column for --group."
        )
    if first_player is None and not numbered(labels):
        ordered, _, lengths, _ = by_episode(sheet)
        openers = ordered.labels("player").gather(lengths.cumsum() - lengths).unique()
        if len(openers) > 1:
            raise InputError(f"{sheet.source}: which of {labels} is player 1? Say so with --first-player.")
        first_player = openers.item()
    if first_player is not None and str(first_player) not in labels:
        raise InputError(f"{sheet.source}: first_player must be one of {labels}, not {first_player!r}.")
    return tuple(sorted(labels, key=lambda label: label != str(first_player)))


def masks_of_moves(sheet: Sheet, schema: Schema, prefix: str = "") -> Pair:
    """From `player` and `legal`. The waiting player has the first action alone, and a blank player has none."""
    required, labels = not prefix, schema.actions[0]
    seat = label_codes(sheet.labels(f"{prefix}player", required), schema.seats, f"{prefix}player", "player", required)
    legal = schema.read_masks(sheet, f"{prefix}legal", labels) if f"{prefix}legal" in sheet else True
    waiting = np.arange(len(labels)) == 0
    first, second = ((seat == own)[:, None] & legal | (seat == 1 - own)[:, None] & waiting for own in (0, 1))
    return first, second


def as_simultaneous(sheet: Sheet, schema: Schema, reward_of: RewardOf | None) -> Sheet:
    """With a column for each player in place of `player`, `action`, `legal` and `prob`."""
    labels, action, masks = schema.actions[0], sheet.labels("action"), masks_of_moves(sheet, schema)
    second_moves = sheet.labels("player") != schema.seats[0]
    chosen = np.where(second_moves.to_numpy()[:, None], masks[1], masks[0])
    illegal = ~chosen[np.arange(len(chosen)), label_codes(action, labels, "action", "action")]
    refuse_first(illegal, "action", "is an illegal move: legal (actions between spaces, or JSON) does not list it.")
    columns = {"reward": _first_players_reward(sheet, second_moves.to_numpy(), reward_of)}
    following = "next_player" in sheet and ("next_legal" in sheet or "legal" not in sheet)
    for player, moves in enumerate((~second_moves, second_moves)):
        own: dict[str, Any] = {"action": pl.when(moves).then(action).otherwise(pl.lit(str(labels[0])))}
        own["legal"] = mask_lists(masks[player], labels)
        if following:
            own["next_legal"] = mask_lists(masks_of_moves(sheet, schema, "next_")[player], labels)
        if "prob" in sheet:
            own["prob"] = np.where(moves, sheet.numbers("prob"), 1.0)
        columns |= {f"{name}_{player + 1}": values for name, values in own.items()}
    replaced = ("player", "action", "legal", "prob", "next_player", "next_legal")
    headers = {f"prob_{p}": sheet.headers.get("prob", "prob") for p in (1, 2) if "prob" in sheet}
    frame = sheet.frame.drop(replaced, strict=False).with_columns(**columns)
    return replace(sheet, frame=frame, headers={**sheet.headers, **headers})


def _first_players_reward(sheet: Sheet, second_moves: np.ndarray, reward_of: RewardOf | None) -> Any:
    reward = sheet.numbers("reward")
    if reward_of not in (None, "player-1", "mover"):
        raise InputError(f"reward_of must be 'player-1' or 'mover', not {reward_of!r}.")
    if reward_of is None and reward[second_moves].sum() * reward[~second_moves].sum() > 0:
        one_sided = all(
            np.mean(np.sign(own[own != 0])) ** 2 > _ONE_SIDED for own in (reward[second_moves], reward[~second_moves])
        )
        if one_sided:
            raise InputError(
                f"{sheet.source}: the rewards have one sign whoever moves. Say whose they are: --reward-of mover, or "
                "--reward-of player-1."
            )
    return np.where(second_moves & (reward_of == "mover"), -reward, reward)
