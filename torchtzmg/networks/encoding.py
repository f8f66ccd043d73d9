"""From raw observations to what networks are fed."""

from typing import Any
from weakref import WeakValueDictionary, ref

import numpy as np
import torch
from torch import Tensor, nn

from torchtzmg.data.states import States
from torchtzmg.networks.building import in_blocks
from torchtzmg.networks.coordinates import Coordinates
from torchtzmg.networks.taming import Taming

_MOST_LEVELS = 32  # a number column with at most this many values is also given as one-hot
_MOST_EXTRA_INPUTS = 512
_UNLIKE_RANGES = 10  # slices of an array whose ranges differ by this factor hold different quantities
_FLOAT32_STEP = 2e-7  # relative: a level is recognised in either float width
_in_use = WeakValueDictionary[object, Tensor]()


class Encoder(nn.Module):
    """Standardised numbers, then one-hot categories and few-valued numbers. Images keep their shape.

    It takes `States.rows`, and encodes either their columns or their `coordinates` and the contrasts between those.
    Under a horizon an image gains a constant plane for the step.
    """

    scaled: Tensor
    mean: Tensor
    spread: Tensor
    level_column: Tensor
    level: Tensor
    slack: Tensor

    def __init__(self, layout: dict[str, Any]) -> None:
        super().__init__()
        self.layout, self.taming = layout, Taming(layout.get("limits"))
        self.image: tuple[int, ...] = tuple(layout["image"])
        self.coordinates: Coordinates = layout["coordinates"] and Coordinates(layout["coordinates"])
        for name in ("scaled", "mean", "spread", "level_column", "level"):
            dtype = torch.int64 if name in ("scaled", "level_column") else torch.float64
            self.register_buffer(name, torch.tensor(layout[name], dtype=dtype), persistent=False)
        self.register_buffer("slack", _FLOAT32_STEP * self.level.abs() * (self.level % 1 != 0), persistent=False)

    @classmethod
    def fit(cls, states: States) -> Encoder:
        """Of every column as it stands."""
        schema, limits = states.schema, Taming.limits_of(states.rows)
        rows = Taming(limits).of(states.rows)
        categorical = np.pad(schema.categorical, (0, rows.shape[1] - len(schema.features)))
        if len(schema.shape) > 1:
            pixels, mean, spread = len(schema.features), rows.mean(0), rows.std(0)
            mean[:pixels], spread[:pixels] = _array_scales(rows[:, :pixels].reshape(-1, *schema.shape))
            return cls(_layout(np.arange(len(mean)), mean, spread, [], image=list(schema.shape), limits=limits))
        named, room = categorical.copy(), _MOST_EXTRA_INPUTS
        for column, values in enumerate(rows.T):
            count = len(np.unique(values))
            named[column] |= 2 < count <= min(_MOST_LEVELS, room)
            room -= count * named[column]
        return cls(_vector_layout(rows, ~categorical, named) | {"limits": limits})

    @classmethod
    def through(cls, coordinates: Coordinates, rows: np.ndarray) -> Encoder:
        """Of the coordinates alone. `rows` set the scales."""
        columns = coordinates.with_contrasts(torch.tensor(coordinates.of(rows))).numpy()
        return cls(_vector_layout(columns, *coordinates.roles()) | {"coordinates": coordinates.layout})

    def suited_to(self, factory: object, states: States) -> Encoder:
        """This one, unless a network of the user's own is to see images."""
        return Encoder.fit(states) if factory and len(states.schema.shape) > 1 else self

    @property
    def groups(self) -> Tensor:
        """`[columns, inputs]`: 1 where the input describes the column."""
        column = torch.cat([self.scaled, self.level_column])
        return (column.unique()[:, None] == column).float()

    @property
    def shape(self) -> tuple[int, ...]:
        if not self.image:
            return (max(1, len(self.scaled) + len(self.level)),)
        return (self.image[0] + len(self.scaled) - int(np.prod(self.image)), *self.image[1:])

    def forward(self, rows: Tensor) -> Tensor:
        rows = self.taming(rows)
        if self.coordinates:
            rows = self.coordinates.with_contrasts(self.coordinates(rows))
        numbers = ((rows.index_select(1, self.scaled) - self.mean) / self.spread).float()
        if self.image:
            pixels = int(np.prod(self.image))
            return with_extra_inputs(numbers[:, :pixels].reshape(-1, *self.image), numbers[:, pixels:])
        if not len(self.scaled) + len(self.level):
            return numbers.new_ones((rows.shape[0], 1))
        return torch.cat(
            [numbers, ((rows.index_select(1, self.level_column) - self.level).abs() <= self.slack).float()], dim=1
        )

    def encode(self, states: States) -> Tensor:
        """Networks that are fed the same states share one tensor, which they must not change."""
        key = ref(self), ref(states), self.mean.device
        if (inputs := _in_use.get(key)) is None:
            inputs = _in_use[key] = in_blocks(self, states.rows, self.mean.device)
        return inputs


def _array_scales(arrays: np.ndarray) -> list[np.ndarray]:
    """Each entry's mean and spread. An image has one scale, so that convolutions see a pattern alike everywhere.

    Along an axis of unlike quantities, such as the features in a table of units, each has its own.
    """
    shared = [0]
    for axis in range(1, arrays.ndim):
        ranges = np.ptp(arrays, axis=tuple(other for other in range(arrays.ndim) if other != axis))
        shared += [axis] * bool(ranges.max() <= _UNLIKE_RANGES * ranges.min(initial=np.inf, where=ranges > 0))
    moments = (of(arrays, axis=tuple(shared), keepdims=True)[0] for of in (np.mean, np.std))
    return [np.broadcast_to(own, arrays.shape[1:]).ravel() for own in moments]


def _vector_layout(rows: np.ndarray, ordered: np.ndarray, named: np.ndarray) -> dict[str, Any]:
    numbers = rows[:, ordered]
    flags = ((numbers == 0) | (numbers == 1)).all(0) & (numbers.std(0) > 0)  # a rare flag would be scaled up hugely
    levels = [(column, value) for column in np.flatnonzero(named).tolist() for value in np.unique(rows[:, column])]
    return _layout(np.flatnonzero(ordered), numbers.mean(0), np.where(flags, 0.5, numbers.std(0)), levels)


def _layout(
    scaled: np.ndarray, mean: np.ndarray, spread: np.ndarray, levels: list[tuple[int, float]], **more: Any
) -> dict[str, Any]:
    return {
        "image": [],
        "coordinates": None,
        "scaled": scaled.tolist(),
        "mean": mean.tolist(),
        "spread": np.where(spread <= 1e-12 * np.abs(mean), 1.0, spread).tolist(),
        "level_column": [column for column, _ in levels],
        "level": [float(value) for _, value in levels],
    } | more


def with_extra_inputs(inputs: Tensor, extra: Tensor) -> Tensor:
    """Append `[batch, k]` values: as columns to a vector, as constant planes to an image."""
    planes = extra[(..., *[None] * (inputs.dim() - 2))].expand(-1, -1, *inputs.shape[2:])
    return torch.cat([inputs, planes], dim=1)
