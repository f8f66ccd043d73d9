"""The states that a user asks a profile about."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from torchtzmg.data.recorded import masks_in, observation_columns
from torchtzmg.data.schema import Pair, Schema
from torchtzmg.data.sheet import Sheet, plain_name
from torchtzmg.data.sources import open_sheet
from torchtzmg.data.states import States
from torchtzmg.data.turns import masks_of_moves
from torchtzmg.errors import InputError


def read_states(schema: Schema, obs: Any, legal: Any, step: Any, horizon: int | None) -> States:
    """States from a file, a frame or raw rows. The step is kept under a horizon only."""
    if legal is None and isinstance(obs, Mapping) and "action_mask" in obs:
        masks = masks_in(obs)
        legal = masks["legal_1"], masks.get("legal_2")
    obs = _as_table(schema, obs)
    if isinstance(obs, States):
        rows = obs.obs
    elif isinstance(obs, Sheet | str | os.PathLike | pl.DataFrame) or hasattr(obs, "items"):
        sheet = open_sheet(obs)
        with sheet.locating():
            rows = schema.read_obs(sheet)
            if legal is None and ("legal_1" in sheet or "legal_2" in sheet):
                legal = [schema.read_legal(sheet, p) if f"legal_{p + 1}" in sheet else None for p in (0, 1)]
            if legal is None and schema.seats and "player" in sheet:
                legal = masks_of_moves(sheet, schema)
            if step is None and horizon is not None and "step" in sheet:
                step = sheet.numbers("step")
    else:
        rows = _raw_rows(schema, obs)
    allowed = None if legal is None else _masks(schema, legal, len(rows))
    return States(schema, rows, allowed, None if horizon is None else _steps(step, horizon, len(rows)))


def _as_table(schema: Schema, obs: Any) -> Any:
    """One observation given by name, such as a frame's row or a Dict env's, or a list of them, as columns."""
    if isinstance(obs, list) and obs and isinstance(obs[0], Mapping):
        return pl.DataFrame(obs, strict=False)
    if not hasattr(obs, "items") or getattr(obs, "ndim", 1) > 1:
        return obs
    named = dict(obs.items())
    if schema.features and not any(plain_name(str(key)).startswith("obs") for key in named):
        named = observation_columns(named, "obs")
    single = {key: np.asarray(value)[None] for key, value in named.items() if not str(key).startswith("legal")}
    is_single = any(np.ndim(value) == 0 for value in named.values()) or sum(map(np.size, single.values())) == len(
        schema.names
    )
    return (
        single | {key: [value] for key, value in named.items() if key not in single}
        if is_single and _fits(schema, single)
        else named
    )


def _fits(schema: Schema, columns: dict[str, Any]) -> bool:
    return set(schema.names) <= set(open_sheet(columns).frame.columns)


def _raw_rows(schema: Schema, obs: Any) -> np.ndarray:
    try:
        rows = np.asarray(obs)
        rows = (
            rows.astype(float) if rows.dtype.kind in "biuf" and not schema.categorical.any() else np.array(obs, object)
        )
    except ValueError as error:
        raise InputError(f"Observations must be rows of numbers for {schema.names}: {error}") from None
    width = len(schema.features)
    if not width:
        return np.zeros((len(rows) if rows.ndim > 1 else 1, 0))
    if rows.shape in ((width,), schema.shape) or (width == 1 and rows.ndim < 2) or rows.shape[1:] == schema.shape:
        rows = rows.reshape(-1, width)
    if rows.shape[1:] != (width,):
        raise InputError(f"Observations have shape {rows.shape}, but each must have shape {schema.shape}.")
    if rows.dtype == object:
        frame = pl.DataFrame(rows.astype(str), schema=schema.names, orient="row")
        return read_states(schema, Sheet(frame, "the observations"), None, None, None).obs
    if not np.isfinite(rows).all():
        raise InputError("An observation is NaN or infinite.")
    return rows


def _masks(schema: Schema, legal: Any, count: int) -> Pair:
    if schema.players == 1 and not (isinstance(legal, tuple | list) and len(legal) == 2 and np.ndim(legal[0])):
        legal = (legal, None)
    if len(legal) != 2:
        raise InputError("legal must be a pair: player 1's mask and player 2's.")

    def mask(player: int) -> np.ndarray:
        shape = (count, schema.n_actions[player])
        given = np.ones(shape) if legal[player] is None else np.asarray(legal[player])
        if given.shape not in (shape, shape[1:]) or not ((given == 0) | (given == 1)).all():
            raise InputError(f"Player {player + 1}'s legal must be a mask of 0 and 1 with shape {shape}.")
        allowed = np.broadcast_to(given != 0, shape)
        if not allowed.any(1).all():
            raise InputError(f"Player {player + 1} has no known legal action in row {np.argmin(allowed.any(1)) + 1}.")
        return allowed

    return mask(0), mask(1)


def _steps(step: Any, horizon: int, count: int) -> np.ndarray:
    if step is None:
        raise InputError(f"This profile has a horizon of {horizon}, so it needs a step column or argument, from 0.")
    steps = np.asarray(step)
    if steps.shape not in ((), (count,)) or ((steps < 0) | (steps >= horizon) | (steps % 1 != 0)).any():
        raise InputError(f"Give one step per observation, each a whole number from 0 to {horizon - 1}.")
    return np.broadcast_to(steps, count).astype(np.int64)
