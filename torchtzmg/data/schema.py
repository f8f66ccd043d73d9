"""What a log's columns mean: its observations and each player's actions."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any
from unicodedata import normalize

import numpy as np
import polars as pl

from torchtzmg.data.limits import MAX_ACTIONS, MAX_CATEGORIES, check_limit
from torchtzmg.data.sheet import Sheet, refuse_first
from torchtzmg.errors import InputError, RowError

Label = int | str
Pair = tuple[np.ndarray, np.ndarray]
_NAMES_SHOWN = 8
_RESOLUTION = 1e-14  # the least gap between two values, relative to their size, that survives arithmetic
NO_CHOICE: tuple[Label, ...] = (0,)  # the actions of an absent second player


def as_label(value: Any) -> Label:
    """Whole numbers, however written, as ints; anything else as text."""
    text = normalize("NFC", str(value)).strip()
    whole = re.fullmatch(r"(0|-?[1-9]\d{0,17})(?:[.,]0+)?", text)
    return int(whole[1]) if whole else text


def sorted_labels(labels: Iterable[Label]) -> tuple[Label, ...]:
    return tuple(sorted(set(labels), key=lambda label: (isinstance(label, str), label)))


@dataclass(frozen=True)
class Feature:
    name: str  # the column, with its obs_ prefix
    categories: tuple[str, ...] | None = None  # None for a number; else the stored value is an index into these


@dataclass(frozen=True)
class Schema:
    features: tuple[Feature, ...]
    actions: tuple[tuple[Label, ...], tuple[Label, ...]]
    players: int = 2
    controls: tuple[str, ...] = ()  # the columns of a continuous action
    seats: tuple[str, ...] = field(default=(), repr=False)  # in logs with a row per move: `player`, player 1's first

    def __post_init__(self) -> None:
        for player, labels in enumerate(self.actions, 1):
            check_limit(len(labels), MAX_ACTIONS, f"actions for player {player}")
            if not labels or len(set(labels)) < len(labels):
                raise InputError(f"Player {player}'s actions must be distinct, and at least one: {list(labels)}.")

    @cached_property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @cached_property
    def n_actions(self) -> tuple[int, int]:
        return len(self.actions[0]), len(self.actions[1])

    @cached_property
    def categorical(self) -> np.ndarray:
        return np.array([feature.categories is not None for feature in self.features], dtype=bool)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """(C, H, W) or the like where the columns are obs_0_0_0, obs_0_0_1, ...; else (columns,)."""
        if self.features and not self.categorical.any() and re.fullmatch(r"obs(_\d+){2,}", self.names[-1]):
            shape = tuple(int(index) + 1 for index in self.names[-1].split("_")[1:])
            if np.prod(shape, dtype=float) == len(self.names) and self.names == grid_names(shape):
                return shape
        return (len(self.features),)

    def describe(self) -> str:
        shown = [item.name + " (categories)" * bool(item.categories) for item in self.features[:_NAMES_SHOWN]]
        more = f" and {len(self.features) - len(shown):,} more" * (len(self.features) > len(shown))
        counts = " and ".join(map(str, self.n_actions[: self.players]))
        actions = f"continuous actions {', '.join(self.controls)}" if self.controls else f"{counts} actions"
        state = f"state {', '.join(shown)}{more}" if shown else "one state (no obs_* columns)"
        actions += f", in turns (player 1 is {self.seats[0]})" if self.seats else ""
        return f"{state}; {'two players' if self.players == 2 else 'one player'} with {actions}"

    def read_obs(self, sheet: Sheet, prefix: str = "", required: bool = True) -> np.ndarray:
        """The observation columns as numbers; NaN where an optional cell is blank."""
        obs = np.empty((sheet.frame.height, len(self.features)), order="F")
        for index, feature in enumerate(self.features):
            column = prefix + feature.name
            if feature.categories is None:
                obs[:, index] = sheet.numbers(column, required, _not_a_number(feature.name))
            else:
                labels = sheet.labels(column, required)
                obs[:, index] = label_codes(labels, feature.categories, column, "category", strict=required)
        return np.ascontiguousarray(obs)

    def obs_columns(self, obs: np.ndarray, prefix: str = "") -> dict[str, pl.Series]:
        """The inverse of `read_obs`."""
        columns = {}
        for feature, values in zip(self.features, obs.T, strict=True):
            column = pl.Series(np.ascontiguousarray(values), nan_to_null=True)
            if feature.categories is not None:
                column = pl.Series(feature.categories, dtype=pl.String).gather(column.cast(pl.Int64))
            elif ((column == column.round()) & (column.abs() < 2**53)).all():
                column = column.cast(pl.Int64)
            columns[prefix + feature.name] = column
        return columns

    def read_legal(self, sheet: Sheet, player: int, prefix: str = "") -> np.ndarray:
        return self.read_masks(sheet, f"{prefix}legal_{player + 1}", self.actions[player])

    @staticmethod
    def read_masks(sheet: Sheet, column: str, actions: Sequence[Label]) -> np.ndarray:
        """A mask per row; all False where the cell is blank."""
        lists, list_of = legal_lists(sheet, column)
        position = {label: index for index, label in enumerate(actions)}
        masks = np.zeros((len(lists), len(position)), dtype=bool)
        for index, labels in enumerate(lists):
            for unknown in set(labels) - position.keys():
                problem = f"{unknown!r} is not among the actions {list(position)}."
                raise RowError(int(np.argmax(list_of == index)), column, problem)
            masks[index, [position[label] for label in labels]] = True
        return masks[list_of]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Schema:
        features = tuple(
            Feature(item["name"], None if item["categories"] is None else tuple(item["categories"]))
            for item in stored["features"]
        )
        first, second = stored["actions"]
        return cls(
            features,
            (tuple(first), tuple(second)),
            stored["players"],
            tuple(stored["controls"]),
            tuple(stored.get("seats", ())),
        )


def grid_names(shape: Sequence[int]) -> list[str]:
    return ["_".join(["obs", *map(str, index)]) for index in np.ndindex(*shape)]


def label_codes(labels: pl.Series, known: Sequence[Label], column: str, what: str, strict: bool = True) -> np.ndarray:
    codes = labels.cast(pl.Enum([normalize("NFC", str(label)) for label in known]), strict=False).to_physical()
    if strict:
        shown = ", ".join(map(str, known[:12])) + (", ..." if len(known) > 12 else "")
        refuse_first(codes.is_null(), column, f"{{}} is an unknown {what}. Known: {shown}.", labels)
    return codes.to_numpy()


def category_feature(sheet: Sheet, name: str) -> Feature:
    columns = [column for column in (name, f"next_{name}") if column in sheet]
    seen = pl.concat([sheet.labels(column, required=False) for column in columns]).drop_nulls().unique()
    check_limit(len(seen), MAX_CATEGORIES, f"categories in {name}", "Leave identifiers and free text out of obs_*.")
    return Feature(name, tuple(seen.sort()))


def needs_exact_labels(sheet: Sheet, name: str) -> bool:
    """Whether the numbers are ids that floats would merge, or nearly: very large ones, or 0101 beside 101."""
    values, column = sheet.numbers(name, required=False, remedy=_not_a_number(name)), sheet.column(name)
    padded = column.dtype == pl.String and column.str.contains(r"^0\d+$").any()
    if not (padded or np.fmax.reduce(np.abs(values)) * _RESOLUTION > 1) or (values % 1 > 0).any():
        return False
    distinct = np.unique(values[~np.isnan(values)])
    merged = len(distinct) < sheet.labels(name, required=False).drop_nulls().n_unique()
    crowded = len(distinct) <= MAX_CATEGORIES and (np.diff(distinct) < _RESOLUTION * np.abs(distinct[1:])).any()
    return bool(merged or crowded)


def _not_a_number(name: str) -> str:
    return f"Correct it, or read the column as categories with --categorical {name}."


def legal_lists(sheet: Sheet, column: str) -> tuple[list[list[Label]], np.ndarray]:
    """The distinct lists of legal actions in a column, and which one each row holds."""
    cells = sheet.column(column)
    if cells.dtype == pl.Struct or getattr(cells.dtype, "inner", pl.String).is_nested():
        raise RowError(0, column, "holds records or nested lists. List the legal actions.")
    if cells.dtype.is_nested():
        cells = cells.cast(pl.List(pl.String)).list.join("\x1f") + "\x1f"
    cells = cells.cast(pl.String).fill_null("")
    distinct = cells.unique().sort()
    list_of = cells.cast(pl.Enum(distinct)).to_physical().to_numpy()
    lists = []
    for index, cell in enumerate(distinct):
        try:
            items = (
                json.loads(cell) if cell.lstrip().startswith("[") else cell.split("\x1f" if "\x1f" in cell else None)
            )
        except ValueError, RecursionError:
            problem = f'{cell!r} is not a list of actions. Write 0 1 2, or ["left", "right"].'
            raise RowError(int(np.argmax(list_of == index)), column, problem) from None
        if any(isinstance(item, bool) for item in items) or len(set(map(str, items))) < len(items):
            problem = (
                f"{cell!r} repeats a word. List the legal actions, not a mask; as a JSON array if they hold spaces."
            )
            raise RowError(int(np.argmax(list_of == index)), column, problem)
        lists.append([as_label(item) for item in items if item != ""])
    return lists, list_of
