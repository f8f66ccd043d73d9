"""The networks that a user plugs in."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any

import torch

from torchtzmg.config import FitConfig
from torchtzmg.errors import InputError
from torchtzmg.networks.building import Factory, one_thread, pick_device, plain_torch


@dataclass(frozen=True)
class Networks:
    """The user's factories. One that is given is always used, or refused."""

    model_network: Factory | None = None
    q_network: Factory | None = None
    ratio_network: Factory | None = None
    behaviour_network: Factory | None = None
    policy_network: Factory | None = None

    @classmethod
    def taken_from(cls, settings: dict[str, Any]) -> Networks:
        """Remove the factories from a function's keywords."""
        return cls(**{field.name: settings.pop(field.name, None) for field in fields(cls)})

    @contextmanager
    def torch_settings(self, config: FitConfig) -> Iterator[None]:
        """Ours, until the block ends. A user's networks may be large, so they keep the user's thread settings."""
        device, built_in = pick_device(config.device), all(factory is None for factory in vars(self).values())
        with plain_torch(), one_thread(built_in), torch.cuda.device(device if device.type == "cuda" else -1):
            yield

    def refuse_unused(self, user: str, *used: str) -> None:
        for role, factory in vars(self).items():
            if factory is not None and role not in used:
                raise InputError(f"{user} has no use for {role}. Leave it out.")
