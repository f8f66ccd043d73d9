"""Profiles as plain data for an archive, and back."""

from typing import Any

from torch import nn

from torchtzmg.data.schema import Schema
from torchtzmg.data.states import States
from torchtzmg.errors import InputError
from torchtzmg.networks.building import Factory, Members, plain_torch, seeded
from torchtzmg.networks.encoding import Encoder
from torchtzmg.policies.gaussian import GaussianProfile
from torchtzmg.policies.learned import LearnedProfile, PolicyModule
from torchtzmg.policies.profile_tables import TableProfile
from torchtzmg.policies.profiles import EpisodeMixture, Profile, UniformProfile


def store_profile(profile: Profile, logged: States | None = None) -> dict[str, Any]:
    """A function cannot be stored, so it becomes a table of the `logged` states."""
    stored: dict[str, Any] = {"schema": profile.schema.to_json(), "gamma": profile.gamma, "horizon": profile.horizon}
    if isinstance(profile, UniformProfile):
        return stored | {"kind": "uniform"}
    if isinstance(profile, EpisodeMixture):
        return stored | {"kind": "episode-mixture", "components": [[store_profile(part) for part in profile.members]]}
    if isinstance(profile, GaussianProfile):
        return stored | {
            "kind": "gaussian",
            "bounds": profile.bounds.tolist(),
            "encoder": profile.encoder.layout,
            "custom": isinstance(profile.network, Members),
            "weights": dict(profile.network.state_dict()),
        }
    if isinstance(profile, LearnedProfile):
        module = profile.module
        return stored | {
            "kind": "learned",
            "widths": module.widths,
            "masked": module.masked,
            "encoder": module.encoder and module.encoder.layout,
            "custom": any(isinstance(network, Members) for network in module.networks.values()),
            "weights": dict(module.state_dict()),
            "components": [[store_profile(part, logged) for part in own] for own in profile.components],
        }
    if isinstance(profile, TableProfile):
        states, policies = profile.states, profile.policies
    elif logged is not None:
        states, policies = logged, profile.on(logged)
    else:
        raise InputError(f"A {type(profile).__name__} cannot be saved. Write its table with predict.")
    table = {"obs": states.obs, "masks": states.masks, "step": states.step, "policies": policies}
    return stored | {"kind": "table", "schema": states.schema.to_json(), **table}


def restore_profile(stored: dict[str, Any], policy_network: Factory | None) -> Profile:
    if policy_network is not None and not _is_custom(stored):
        raise InputError("This profile has no network of your own, so it has no use for policy_network. Leave it out.")
    with plain_torch(), seeded(0):  # building networks draws weights
        return _restore(stored, policy_network)


def finished_profile(content: dict[str, Any], policy_network: Factory | None) -> Profile:
    """From a run's archive."""
    profile = restore_profile(content["profile"], policy_network)
    profile.trained_on, profile.answers = {name: keys.numpy() for name, keys in content["trained_on"].items()}, {}
    return profile


def from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 1's encoders read the columns as they stand."""
    encoder = stored.get("encoder") and stored["encoder"] | {"coordinates": None}
    components = [[from_format_1(part) for part in own] for own in stored.get("components", ())]
    return stored | {"encoder": encoder, "components": components}


def _is_custom(stored: dict[str, Any]) -> bool:
    return stored.get("custom", False) or any(_is_custom(part) for own in stored.get("components", ()) for part in own)


def _restore(stored: dict[str, Any], factory: Factory | None) -> Profile:
    schema = Schema.from_json(stored["schema"])
    if stored["kind"] == "uniform":
        return UniformProfile(schema)
    if stored["kind"] == "table":
        masks = stored["masks"] and tuple(mask.numpy() for mask in stored["masks"])
        states = States(
            schema, stored["obs"].numpy(), masks, None if stored["step"] is None else stored["step"].numpy()
        )
        return TableProfile(states, (stored["policies"][0].numpy(), stored["policies"][1].numpy()))
    components = [[_restore(part, factory) for part in own] for own in stored.get("components", ())]
    if stored["kind"] == "episode-mixture":
        return EpisodeMixture(components[0])
    if stored["custom"] and factory is None:
        raise InputError(
            "This profile was trained with a policy network of your own, and a run never imports code. Give the same "
            "factory: load_profile(path, policy_network=f), or --policy-network module:function."
        )
    encoder, weights = stored["encoder"] and Encoder(stored["encoder"]), stored["weights"]
    factory = factory if stored["custom"] else None
    if stored["kind"] == "gaussian":
        profile = GaussianProfile(schema, encoder, factory, stored["bounds"], stored["gamma"], stored["horizon"])
        _load_weights(profile.network, weights)
        return profile
    module = PolicyModule(stored["widths"], stored["masked"], weights["keys"].numpy(), encoder, factory)
    _load_weights(module, weights)
    return LearnedProfile(schema, module, stored["gamma"], stored["horizon"], components)


def _load_weights(module: nn.Module, weights: dict[str, Any]) -> None:
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(
            f"policy_network does not build the network that this profile was trained with. {error}"
        ) from None
