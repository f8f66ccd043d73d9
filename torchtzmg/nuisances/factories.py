"""The networks that a user plugs in."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from typing import Any

from torchtzmg.errors import InputError
from torchtzmg.networks.building import Factory, one_thread


@dataclass(frozen=True)
class Networks:
    """The user's factories. One that is given is always used, or refused."""

    model_network: Factory | None = None
    q_network: Factory | None = None
    ratio_network: Factory | None = None
    behaviour_network: Factory | None = None
    policy_network: Factory | None = None

    @classmethod
    def taken_from(cls, settings: dict[str, Any]) -> "Networks":
        """Remove the factories from a function's keywords."""
        return cls(**{field.name: settings.pop(field.name, None) for field in fields(cls)})

    def threads(self) -> AbstractContextManager[None]:
        """A user's networks may be large, so they keep the user's thread settings."""
        return one_thread(all(factory is None for factory in vars(self).values()))

    def refuse_unused(self, user: str, *used: str) -> None:
        for role, factory in vars(self).items():
            if factory is not None and role not in used:
                raise InputError(f"{user} has no use for {role}. Leave it out.")
