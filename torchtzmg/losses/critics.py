"""Choosing how the bi-level method's lower problem is solved."""

from torchtzmg.config import BilevelSettings
from torchtzmg.data.sample import Sample
from torchtzmg.errors import InputError
from torchtzmg.nuisances.factories import Networks


def q_class(
    sample: Sample, config: BilevelSettings, networks: Networks, own_detection: bool = False
) -> tuple[str, bool]:
    """The class of q, and whether tau is a network."""
    if sample.logs.weight is not None:
        raise InputError("The bi-level method cannot weigh episodes. Use the default method, or logs without weights.")
    adversarial = bool(own_detection or networks.q_network or networks.ratio_network) or config.q_class == "network"
    if adversarial and config.adversary == "closed-form":
        raise InputError("A network for Q or the ratio, or your own detection function, has no closed form.")
    adversarial = adversarial or config.adversary == "network"
    listable = sample.logs.controls is None and (sample.states_recur or len(sample.states) <= 100)
    chosen = config.q_class
    if chosen == "auto":
        chosen = "network" if networks.q_network else "model" if listable and not adversarial else "rbf"
    if networks.q_network and chosen != "network":
        raise InputError(f"The class {chosen!r} has no use for q_network. Leave one of them out.")
    if chosen in ("table", "model") and (adversarial or not listable):
        raise InputError(
            f"The class {chosen!r} needs states that recur, discrete actions and the closed-form adversary."
        )
    return chosen, adversarial
