"""Choosing and fitting the nuisances that the settings ask for."""

from dataclasses import replace

import numpy as np

from torchtzmg.config import FitConfig, TrainConfig
from torchtzmg.data.dependence import codes
from torchtzmg.data.limits import MOST_LONE_STATES
from torchtzmg.data.sample import Sample
from torchtzmg.data.shards import Shards
from torchtzmg.data.states import States, row_keys
from torchtzmg.data.symmetries import images_of, with_images
from torchtzmg.errors import InputError
from torchtzmg.networks.building import seeded
from torchtzmg.networks.encoding import Encoder
from torchtzmg.networks.fitting import training_weights
from torchtzmg.nuisances.anchors import Anchors
from torchtzmg.nuisances.behaviour import Behaviour
from torchtzmg.nuisances.bundle import Nuisances
from torchtzmg.nuisances.factories import Networks
from torchtzmg.nuisances.legality import Abstentions
from torchtzmg.nuisances.model import Model, fit_dynamics
from torchtzmg.nuisances.q_functions import ModelQ, NetworkQ, Nuisance
from torchtzmg.nuisances.ratios import ModelRatio, NetworkRatio
from torchtzmg.nuisances.representation import WIDTH_LIMIT, fits_coordinates, learn_encoder, lossless_encoder
from torchtzmg.progress import announce

_PLENTY = 30  # rows
_MOST_BLUR = 0.3
_MOST_POSITIONS = 30_000  # logged once, on a board: a game with more has far too many to list
_MOST_MODEL_CELLS = 1_500_000


def fit_nuisances(
    sample: Sample,
    config: FitConfig,
    networks: Networks | None = None,
    *,
    for_planning: bool = False,
    earlier: Nuisances | None = None,
    later: Shards | None = None,
    also: States | None = None,
    solvable: bool = False,
) -> Nuisances:
    """Fit whatever the settings ask for. Q and the ratio are fitted to a profile later, as they follow it.

    Args:
        for_planning: the policies will be networks on the model's coordinates. The nuisances' sample is then the one on
            the model's anchors, with states added where a best response might go.
        earlier: another shard's, whose networks are kept.
        later: further shards, whose moves are counted too.
        also: states that the nuisances' sample must hold, though they have no rows.
        solvable: the caller must solve the game, so a coarse model is better than none.
    """
    networks = networks or Networks()
    if sample.logs.controls is not None:
        raise InputError("Continuous actions need --method bilevel to train, and --estimator bilevel to evaluate.")
    if not sample.usable.any():
        raise InputError("No row has a known outcome: every episode is one cut-off step without next_obs_* columns.")
    if not for_planning or config.nuisances in ("tabular", "network"):  # only a model's anchors can stand in
        sample.states.check_size()
    images = images_of(sample)
    growth = 1 + (len(later) * len(later[0]) / len(sample.logs) if later and sample.states.in_turns else 0)
    source, encoder, model = (
        (earlier.source, earlier.encoder, earlier.model)
        if earlier
        else _chosen(with_images(images), config, networks, for_planning, solvable, growth, also)
    )
    for image in images[1:] if source == "tabular" else ():
        images[0] = sample = sample.including(image.states)
    if also is not None:
        images[0] = sample = sample.including(also)
    dynamics, notes = (None, []) if source == "network" else fit_dynamics(images, model, config, later)
    if model and for_planning:  # no other piece will need its priors, which are as large as the tables
        model = replace(model, priors=[])
    if dynamics and model and not for_planning:
        sample = replace(sample, doubts=dynamics.sample.doubts, counted_range=dynamics.sample.counted_range)
        sample, dynamics = model.viewed(sample, dynamics)
    elif dynamics:
        sample = dynamics.sample
    behaviour = Behaviour(
        sample,
        config,
        networks.behaviour_network,
        earlier.behaviour if earlier else None,
        encoder if for_planning else None,
    )
    q: Nuisance
    ratio: Nuisance
    with seeded(config.seed, 3):
        if dynamics and not networks.q_network:
            q = ModelQ(dynamics)
        else:
            q = NetworkQ(sample, config, encoder, behaviour, networks.q_network, ModelQ(dynamics) if dynamics else None)
        if dynamics and not networks.ratio_network:
            ratio = ModelRatio(sample, dynamics, behaviour)
        else:
            ratio = NetworkRatio(sample, config, encoder, behaviour, networks.ratio_network)
    return Nuisances(sample, behaviour, q, ratio, dynamics, encoder, model, (*sample.notes, *notes, *behaviour.notes))


def _chosen(
    sample: Sample,
    config: FitConfig,
    networks: Networks,
    for_planning: bool,
    solvable: bool,
    growth: float,
    also: States | None,
) -> tuple[str, Encoder, Model | None]:
    """Where Q and the ratio come from, how networks see a state, and the model if that is the source.

    `growth` is the size of a board game's whole logs, as a multiple of the sample.
    """
    source, insisted = config.nuisances, config.nuisances == "model" or networks.model_network is not None
    if source == "tabular":
        networks.refuse_unused("nuisances='tabular'", "policy_network")
        if not sample.states_recur and len(sample.states) > MOST_LONE_STATES:
            raise InputError("nuisances='tabular' needs states that recur, and these do not. Leave it out.")
    elif source == "network":
        networks.refuse_unused("nuisances='network'", *vars(networks).keys() - {"model_network"})
    if source == "tabular" or (source == "auto" and not insisted and _plentiful(sample)):
        return "tabular", lossless_encoder(sample), None
    announce("finding the columns that matter")
    narrow = fits_coordinates(sample)
    any_policy = not for_planning or (isinstance(config, TrainConfig) and config.trust is not None)
    encoder = learn_encoder(sample, config, any_policy) if narrow else Encoder.fit(sample.states)
    if source == "network":
        return source, encoder, None
    if narrow and not insisted and _positions(sample, encoder) * growth > _MOST_POSITIONS:
        return "network", encoder, None
    abstentions = Abstentions.found(sample, encoder.coordinates) if narrow and for_planning else None
    sample = abstentions.narrowing(sample) if abstentions else sample
    anchors = Anchors.chosen(sample, encoder.coordinates, config.seed) if narrow else None
    if anchors is None or anchors.states.n_legal_pairs.sum() > _MOST_MODEL_CELLS:
        if insisted:
            raise InputError(
                f"These logs are past the transition model's limits: {WIDTH_LIMIT}. States that recur "
                f"may have {_MOST_MODEL_CELLS:,} legal pairs of actions in all. Use nuisances='tabular' or 'network'."
            )
        return "tabular" if sample.states_recur else "network", encoder, None
    # A policy network generalises from anchors however sparse they are. An estimate needs them near every state.
    if not (for_planning or solvable or insisted or anchors.blur(sample) <= _MOST_BLUR):
        return "network", encoder, None
    anchors = anchors if also is None else anchors.reaching(sample.states, also)
    model = Model.fit(sample, encoder, anchors, config, networks.model_network, imagine=for_planning)
    return "model", encoder, replace(model, abstentions=abstentions)


def _positions(sample: Sample, encoder: Encoder) -> int:
    """On a board, how many positions were logged only once."""
    if not (sample.states.in_turns and encoder.coordinates.is_board):
        return 0
    point = codes(row_keys(encoder.coordinates.of(sample.states.rows)))[sample.state]
    return int((np.bincount(point) == 1).sum())


def _plentiful(sample: Sample) -> bool:
    """Whether every legal move has so many rows in every fold's training data that a network could add nothing."""
    return len(sample.state) >= _PLENTY * sample.states.n_legal_pairs.sum() and all(
        (sample.by_cell(rows)[sample.states.legal_pairs] >= _PLENTY).all()
        for rows in training_weights(sample.fold, sample.n_folds, sample.usable)
    )
