"""From what a user calls a profile to a `Profile`."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from torchtzmg.config import FitConfig
from torchtzmg.data.logs import Logs
from torchtzmg.data.reading import infer_schema, load_logs
from torchtzmg.data.schema import Schema
from torchtzmg.data.shards import Shards
from torchtzmg.data.sources import open_sheet
from torchtzmg.errors import InputError
from torchtzmg.policies.profile_tables import load_profile_table, traced
from torchtzmg.policies.profiles import BlendedProfile, CallableProfile, LoggedProfile, Profile, UniformProfile

Factory = Callable[..., Any]  # networks.building.Factory, without importing torch


def load_profile(
    source: Any, policy_network: Factory | None = None, columns: Mapping[str, str] | None = None
) -> Profile:
    """Open a run folder or a profile table (a file or a frame).

    Args:
        policy_network: the factory that the run was trained with, if it was your own.
        columns: for a table, our column names mapped to yours.
    """
    if (
        isinstance(source, str | os.PathLike)
        and (path := Path(source).expanduser()).is_dir()
        and ((path / "run.json").exists() or not any(path.glob("*.parquet")))
    ):
        from torchtzmg.tracking.run_folder import RunFolder

        return RunFolder(path).load_profile(policy_network)
    table = load_profile_table(source, columns)
    if policy_network is not None:
        raise InputError("A profile table has no use for policy_network. Leave it out.")
    return table


def as_profile(
    given: Any, schema: Schema, game: Any = None, gamma: float | None = None, horizon: int | None = None
) -> Profile:
    """A profile, a run, a path, a frame, "uniform", "logged", "equilibrium" (given a game), or functions."""
    if isinstance(given, Profile):
        return given
    if isinstance(getattr(given, "profile", None), Profile):
        return given.profile
    if isinstance(given, str) and given == "uniform":
        return UniformProfile(schema)
    if isinstance(given, str) and given == "logged":
        return LoggedProfile(schema)
    if isinstance(given, str) and given == "equilibrium":
        if game is None:
            raise InputError("The profile 'equilibrium' needs a named game: logs alone do not give it.")
        from torchtzmg.envs.scoring import equilibrium_profile

        return equilibrium_profile(game, game.gamma if gamma is None else gamma, horizon)
    if callable(given) or (isinstance(given, tuple | list) and all(map(callable, given))):
        return CallableProfile(schema, given)
    return load_profile(given)


def spelt_out(profile: Profile, logs: Logs, config: FitConfig) -> Profile:
    """For uses that fit no behaviour of their own: "logged" as the logged players' clone."""
    if not isinstance(profile, LoggedProfile):
        return profile
    from torchtzmg.trainers.baselines import cloned

    return cloned(logs, config)


def as_components(given: Any, shards: Shards, config: FitConfig, game: Any = None) -> list[list[Profile]]:
    """One list of profiles for both players, or a list for each."""
    if not len(given):
        return []
    per_player = given if all(isinstance(own, list) for own in given) and len(given) == 2 else [given, given]
    return [[spelt_out(as_profile(part, shards.schema, game), shards[0], config) for part in own] for own in per_player]


def discounting(
    profiles: Sequence[Profile], gamma: float | None, horizon: int | None, fallback: float | None
) -> tuple[float, int | None]:
    """What was asked for, else what the profiles were trained with, else the fallback."""
    gammas = {profile.gamma for profile in profiles if profile.gamma is not None} if gamma is None else {gamma}
    horizons = {profile.horizon for profile in profiles if profile.horizon} if horizon is None else {horizon}
    if len(gammas) > 1 or len(horizons) > 1:
        raise InputError("The profiles were trained with different discounts or horizons. Give --gamma or --horizon.")
    gamma, horizon = next(iter(gammas), fallback), next(iter(horizons), None)
    if gamma is None:
        raise InputError("Give the discount: --gamma G, or gamma=G. Use 1 for undiscounted games that end.")
    if not 0 <= gamma <= 1 or (horizon is not None and horizon < 1):
        raise InputError(f"gamma must be between 0 and 1 and a horizon at least 1, not {gamma} and {horizon}.")
    return float(gamma), horizon


def blend(game: Any, base: Any, other: Any, weights: tuple[float, float]) -> Profile:
    """Player i plays `base` with probability `weights[i]` at each step, and otherwise `other`."""
    from torchtzmg.envs.registry import make_game

    game = make_game(game)
    base, other = (as_profile(part, game.schema, game) for part in (base, other))
    return BlendedProfile(game.schema, *([(weight, base), (1 - weight, other)] for weight in weights))


def predict(profile: Any, states: Any) -> pl.DataFrame:
    """A profile table with one row for each row of `states` (a file or a frame), in order."""
    if isinstance(profile, str) and profile in ("uniform", "equilibrium"):
        if profile == "equilibrium":
            raise InputError("The profile 'equilibrium' needs a named game: states alone do not give it.")
        sheet = open_sheet(states)
        if "action_1" not in sheet:
            raise InputError("'uniform' takes its actions from the table, which has no action_1 column.")
        with sheet.locating():
            profile = UniformProfile(infer_schema(sheet, (), ()))
    if isinstance(profile, str) and profile == "logged":  # the table must then be logs
        if "reward" not in (states := open_sheet(states)):
            raise InputError(
                "The profile 'logged' needs logs, and this table holds states alone. Train --method clone."
            )
        logs = load_logs(states).row_by_row()
        profile = spelt_out(LoggedProfile(logs.schema), logs, FitConfig(gamma=0))
    loaded = profile if isinstance(profile, Profile) else getattr(profile, "profile", None) or load_profile(profile)
    return traced(loaded.table(loaded.read(states)), loaded)
