"""Zhou's interval for a value (Theorem 3.1), which needs neither logging probabilities nor overlap."""

import numpy as np

from torchtzmg.config import EvaluateConfig
from torchtzmg.data.sample import Sample
from torchtzmg.errors import InputError
from torchtzmg.estimators.intervals import half_width
from torchtzmg.estimators.results import Estimate
from torchtzmg.losses.bilevel_loss import LOWER, UPPER, ExactCritic, Penalty, Play
from torchtzmg.losses.critics import q_class
from torchtzmg.losses.feature_critic import FeatureCritic
from torchtzmg.losses.features import Features
from torchtzmg.losses.score import unit_scores
from torchtzmg.losses.table_critic import TableCritic
from torchtzmg.networks.building import pick_device
from torchtzmg.nuisances.factories import Networks
from torchtzmg.policies.profiles import Profile

_BOOTSTRAP_DRAWS = 200
_ACTION_DRAWS = 16


def value_interval(sample: Sample, profile: Profile, config: EvaluateConfig, networks: Networks) -> Estimate:
    """The two objective values, each widened by sigma_n: what noise alone adds to the bracket at the true q."""
    chosen, adversarial = q_class(sample, config, networks)
    if adversarial:
        raise InputError("The bi-level interval holds only at the exact optimum, so it takes no networks.")
    rng, penalty, notes = np.random.default_rng([config.seed, 9]), Penalty.of(sample, config), []
    critic: ExactCritic
    if chosen in ("table", "model"):  # a free table always holds the true q, and a model's class may not
        critic, play = TableCritic(sample, penalty), Play.discrete(profile.on(sample.states), sample.shape)
    else:
        features = Features(sample, chosen == "rbf", config.seed)
        critic = FeatureCritic(sample, penalty, features, pick_device(config.device), steadied=False)
        notes.append(f"The interval assumes that the profile's Q lies in the {chosen} class.")
        if sample.logs.controls is None:
            play = Play.discrete(profile.on(sample.states), sample.shape)
        else:
            noise = rng.normal(size=(len(sample.states), _ACTION_DRAWS, sample.logs.controls.shape[1]))
            play = Play(features.of_controls(profile.controls(sample.states, noise)).mean(1))
    values, brackets = critic.noise(play, rng.choice([-1.0, 1.0], (_BOOTSTRAP_DRAWS, sample.unit.max() + 1)))
    starts = unit_scores(sample, values[sample.state[sample.logs.first_rows]], np.zeros(len(sample.unit)))
    sigma = float(np.quantile(brackets, 0.95)) + half_width(starts)
    low, high = (
        float(np.clip(critic.solve(play, side).objective + side * sigma, *sample.value_range))
        for side in (LOWER, UPPER)
    )
    informative = high - low < 0.9 * np.ptp(sample.value_range)
    if not informative:
        notes.append("Poor overlap: the interval is about as wide as the rewards allow, so the estimate says little.")
    return Estimate(
        float(np.clip(starts.mean(), low, high)) + sample.offset,
        low + sample.offset,
        high + sample.offset,
        None,
        sample.logs.n_episodes,
        0.0,
        bool(informative) and not sample.doubts,
        (*notes, *sample.doubts),
    )
