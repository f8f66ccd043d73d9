"""Which trainer the settings ask for."""

from dataclasses import replace

from torchtzmg.config import TrainConfig
from torchtzmg.data.logs import join_logs
from torchtzmg.data.shards import Shards
from torchtzmg.errors import InputError
from torchtzmg.losses.bilevel_loss import Detection
from torchtzmg.losses.policy_class import Components
from torchtzmg.nuisances.bundle import Networks, fit_nuisances
from torchtzmg.nuisances.outcomes import with_neighbours
from torchtzmg.nuisances.streaming import counts_of_others, has_tables, sample_of
from torchtzmg.trainers.base import Trainer
from torchtzmg.trainers.baselines import BASELINES
from torchtzmg.trainers.bilevel import bilevel_trainer
from torchtzmg.trainers.minimax import MinimaxTrainer
from torchtzmg.trainers.sharded import ShardedTrainer


def build_trainer(
    shards: Shards,
    config: TrainConfig,
    networks: Networks,
    components: Components = (),
    detection: Detection | None = None,
) -> Trainer:
    if config.method != "minimax" and (components or config.estimator != "drl"):
        raise InputError(
            f"Components and the choice of estimator belong to the method 'minimax', not {config.method!r}."
        )
    if detection is not None and config.method != "bilevel":
        raise InputError("A detection function belongs to the method 'bilevel'.")
    if config.method != "minimax" or config.policy_class != "network":
        shards = Shards.of(join_logs(list(shards)))  # these need every row at once
    blocks = shards.blocks()
    if len(shards) > 1 and not has_tables(shards, config):
        return ShardedTrainer(shards, config, networks)
    sample = sample_of(blocks[0], config)
    if config.method == "bilevel":
        return bilevel_trainer(sample, config, networks, detection)
    if config.method in BASELINES:
        return BASELINES[config.method](sample, config, networks)
    if config.nuisances in ("auto", "model") and not components:  # components need not know unlogged states
        sample = with_neighbours(sample)
    more, outside = (
        counts_of_others(sample, replace(blocks, loaders=blocks.loaders[1:]), config) if len(blocks) > 1 else (None, 0)
    )
    trainer = MinimaxTrainer(
        fit_nuisances(sample, config, networks, more=more), config, networks.policy_network, components
    )
    if outside > 1e-3:
        trainer.warnings.append(
            f"{outside:.1%} of the later shards' rows are at states that the model does not hold, and went unused. "
            "Raise --shard-rows, or pass --nuisances network."
        )
    return trainer
