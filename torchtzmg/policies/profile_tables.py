"""Profiles that list their states."""

import io
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from torchtzmg.data.files import as_paths, reading
from torchtzmg.data.provenance import joined_fingerprints
from torchtzmg.data.schema import (
    NO_CHOICE,
    Feature,
    Label,
    Pair,
    Schema,
    as_label,
    category_feature,
    needs_exact_labels,
    sorted_labels,
)
from torchtzmg.data.sheet import Sheet, refuse_first
from torchtzmg.data.sources import open_sheet
from torchtzmg.data.states import States, find_keys, row_keys, spelt_as_in
from torchtzmg.data.writing import write_atomically, write_frames
from torchtzmg.errors import InputError
from torchtzmg.policies.profiles import Profile, checked, not_distributions


class TableProfile(Profile):
    def __init__(self, states: States, policies: Pair) -> None:
        self.schema, self.states, self.policies = states.schema, states, policies
        self.horizon = None if states.step is None else int(states.step.max()) + 1
        self.keys, self.answers = row_keys(states.rows), {}
        # Masks tell states apart only where the observation does not.
        self.needs_masks = states.masks is not None and len(np.unique(self.keys)) < len(states)
        if self.needs_masks:
            self.keys = states.keys()

    def at(self, states: States) -> Pair:
        listed = spelt_as_in(states if self.needs_masks else replace(states, masks=None), self.keys)
        rows = find_keys(listed.keys(), self.keys)
        if (rows < 0).any():
            raise InputError(f"The profile table has no row for the state {states.describe(int(np.argmin(rows)))}.")
        return checked((self.policies[0][rows], self.policies[1][rows]), states)

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        save_tables([traced(self.table(self.states), self)], path, overwrite)


def traced(table: pl.DataFrame, profile: Profile) -> pl.DataFrame:
    """The frame, which now remembers the episodes that trained the profile."""
    if sets := profile.training_sets():
        vars(table)["trained_on"] = joined_fingerprints(sets)
    return table


def save_tables(parts: Iterable[pl.DataFrame], path: str | Path, overwrite: bool) -> None:
    """The training episodes' keys go in a file beside it, so that the table holds nothing but the profile."""
    table = next(parts := iter(parts))
    write_frames(chain([table], parts), path, overwrite)
    beside, buffer = _trace_of(Path(path).expanduser()), io.BytesIO()
    beside.unlink(missing_ok=True)
    if trained_on := vars(table).get("trained_on"):
        np.savez(buffer, **trained_on)
        write_atomically(beside, buffer.getvalue())


def _trace_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.trained-on.npz")


def _trained_on(source: Any) -> Mapping[str, np.ndarray] | None:
    for beside in filter(Path.is_file, (_trace_of(path) for path in as_paths(source) if path.name)):
        with reading(beside), np.load(beside, allow_pickle=False) as arrays:
            return dict(arrays)
    return vars(source).get("trained_on") if isinstance(source, pl.DataFrame) else None


def _steps(sheet: Sheet) -> np.ndarray:
    steps = sheet.numbers("step")
    refuse_first((steps < 0) | (steps >= 2**63) | (steps % 1 != 0), "step", "{} is not a whole number from 0.", steps)
    return steps.astype(np.int64)


def load_profile_table(source: Any, columns: Mapping[str, str] | None = None) -> TableProfile:
    sheet = open_sheet(source, columns)
    with sheet.locating():
        names = [name for name in sheet.frame.columns if name.startswith("obs_")]
        numeric = {name for name in names if sheet.is_numbers(name) and not needs_exact_labels(sheet, name)}
        features = tuple(Feature(name) if name in numeric else category_feature(sheet, name) for name in names)
        (first_labels, first), (second_labels, second) = _policy(sheet, "p1_"), _policy(sheet, "p2_")
        if not first_labels:
            raise InputError(f"{sheet.source} is not a profile table: it has no p1_<action> columns.")
        schema = Schema(features, (first_labels, second_labels or NO_CHOICE), 2 if second_labels else 1)
        step = _steps(sheet) if "step" in sheet else None
        masks = None
        if "legal_1" in sheet and "legal_2" in sheet:
            masks = schema.read_legal(sheet, 0), schema.read_legal(sheet, 1)
        states = States(schema, schema.read_obs(sheet), masks, step)
        _, kept, same_as = np.unique(states.keys(), return_index=True, return_inverse=True)
        both = np.hstack([first, second])
        clash = np.abs(both - both[kept][same_as]).max(1) > 1e-5
        refuse_first(clash, "p1_*", "this state has an earlier row with other probabilities. Keep one.")
    profile = TableProfile(states[kept], (first[kept], second[kept]))
    profile.trained_on = _trained_on(source)
    return profile


def _policy(sheet: Sheet, prefix: str) -> tuple[tuple[Label, ...], np.ndarray]:
    headers = [name for name in sheet.frame.columns if name.startswith(prefix)]
    columns = {as_label(name.removeprefix(prefix)): name for name in headers}
    if len(columns) < len(headers):
        raise InputError(f"{sheet.source}: two {prefix}* columns name the same action.")
    labels = sorted_labels(columns)
    if not labels:
        return (), np.ones((sheet.frame.height, 1))
    probs = np.column_stack([sheet.numbers(columns[label]) for label in labels])
    problem = "probabilities must not be negative and must sum to 1; these sum to {}. Are they logits or percentages?"
    refuse_first(not_distributions(probs), f"{prefix}*", problem, probs.sum(1).round(4))
    return labels, probs
