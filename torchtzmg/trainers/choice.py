"""Which trainer the settings ask for."""

from torchtzmg.config import TrainConfig
from torchtzmg.data.logs import join_logs
from torchtzmg.data.preparing import sample_of
from torchtzmg.data.sample import Sample
from torchtzmg.data.shards import Shards
from torchtzmg.errors import InputError
from torchtzmg.losses.bilevel_loss import Detection
from torchtzmg.losses.policy_class import Components
from torchtzmg.nuisances.choice import fit_nuisances
from torchtzmg.nuisances.factories import Networks
from torchtzmg.nuisances.streaming import as_many_as_fit, pieces, sample_note
from torchtzmg.trainers.base import Trainer
from torchtzmg.trainers.baselines import BASELINES
from torchtzmg.trainers.bilevel import bilevel_trainer
from torchtzmg.trainers.minimax import Given, MinimaxTrainer, MixtureTrainer
from torchtzmg.trainers.sharded import ShardedTrainer


def build_trainer(
    shards: Shards,
    config: TrainConfig,
    networks: Networks,
    components: Components = (),
    detection: Detection | None = None,
    given: Given | None = None,
) -> Trainer:
    given = given or Given()
    if (given.against is None) != (config.trust is None):
        raise InputError("--against and --trust go together. A trust of 1 is a best response, and 0 the equilibrium.")
    if (given.against or given.start_from) and (config.method != "minimax" or components):
        raise InputError("--against and --start-from belong to the method 'minimax', without components.")
    if config.method != "minimax" and (components or config.estimator != "drl"):
        raise InputError(
            f"Components and the choice of estimator belong to the method 'minimax', not {config.method!r}."
        )
    if detection is not None and config.method != "bilevel":
        raise InputError("A detection function belongs to the method 'bilevel'.")
    if config.policy_class == "table":  # it must list every state
        shards = Shards.of(join_logs(list(shards)))
    if config.method == "minimax" and config.policy_class == "network":
        parts = pieces(shards)
        sample = sample_of(parts[0], config)
        nuisances = fit_nuisances(sample, config, networks, for_planning=True, later=parts.after_first())
        if len(shards) > 1 and not nuisances.dynamics:
            return ShardedTrainer(shards, nuisances, config, networks, given)
        return MinimaxTrainer(nuisances, config, networks.policy_network, components, given)
    held, rest = as_many_as_fit(shards)
    trainer, counted = _on_held_rows(sample_of(held, config), rest, config, networks, components, detection, given)
    trainer.warnings += sample_note(held, rest, counted)
    return trainer


def _on_held_rows(
    sample: Sample,
    rest: Shards,
    config: TrainConfig,
    networks: Networks,
    components: Components,
    detection: Detection | None,
    given: Given,
) -> tuple[Trainer, bool]:
    """A trainer, and whether it has counted the moves in the rest of the logs."""
    if config.method in BASELINES:
        return BASELINES[config.method](sample, config, networks), False
    if config.method == "bilevel":
        trainer = bilevel_trainer(sample, config, networks, detection, rest)
        return trainer, trainer.counted_rest
    nuisances = fit_nuisances(sample, config, networks, later=rest)
    counted = nuisances.dynamics is not None
    if config.policy_class == "mixture":
        return MixtureTrainer(nuisances, config, networks.policy_network, components), counted
    return MinimaxTrainer(nuisances, config, networks.policy_network, components, given), counted
