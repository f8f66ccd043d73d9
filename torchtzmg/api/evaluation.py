"""Value and exploitability from logs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from torchtzmg import workers
from torchtzmg.api.profiles import as_components, as_profile, discounting, spelt_out
from torchtzmg.config import ESTIMATORS, Estimator, EvaluateConfig, ExploitConfig, make_config
from torchtzmg.data.logs import Logs
from torchtzmg.data.preparing import sample_of
from torchtzmg.data.provenance import fingerprints, id_keys, joined_fingerprints, seen_in_training
from torchtzmg.data.shards import Shards, as_shards
from torchtzmg.errors import InputError
from torchtzmg.estimators.audit import Audit
from torchtzmg.estimators.exploitability import Exploitability, ExploitabilityEstimator
from torchtzmg.estimators.results import Estimate, Results
from torchtzmg.estimators.streamed import Estimates, streamed_values
from torchtzmg.estimators.value_interval import value_interval
from torchtzmg.networks.building import seeded
from torchtzmg.nuisances.choice import fit_nuisances
from torchtzmg.nuisances.factories import Networks
from torchtzmg.nuisances.streaming import LARGE_PIECE, as_many_as_fit, fate_of_the_rest, pieces, sample_note
from torchtzmg.policies.profiles import LoggedProfile, Profile
from torchtzmg.progress import announce, showing
from torchtzmg.tracking.run_folder import RunFolder
from torchtzmg.tracking.stored_profiles import store_profile

_PROBED_STATES = 1000


@dataclass(frozen=True, repr=False)
class Comparison:
    values: dict[str, Results[Estimate]]
    differences: dict[str, Results[Estimate]]  # each later profile less the first, paired by episode

    def __repr__(self) -> str:
        return "\n\n".join(f"{name}\n{results}" for name, results in (self.values | self.differences).items())


def evaluate(
    logs: Any, profile: Any, estimator: str | Sequence[str] = ESTIMATORS, **settings: Any
) -> Results[Estimate]:
    """The profile's value under each estimator, with intervals.

    Args:
        profile: a profile, a run, a path, "uniform", "logged", or a function from observations to probabilities.
        estimator: any of "is", "mis", "dm", "dr", "drl" and "bilevel".
        settings: `progress`, fields of `EvaluateConfig`, and any network factory but `policy_network`.
    """
    return compare(logs, {"": profile}, estimator, **settings).values[""]


def compare(
    logs: Any, profiles: Mapping[str, Any], estimator: str | Sequence[str] = "drl", **settings: Any
) -> Comparison:
    """`evaluate` for several profiles on the same episodes and folds, with paired differences from the first."""
    progress = settings.pop("progress", True)
    networks, names = Networks.taken_from(settings), _estimators(estimator, "bilevel")
    networks.refuse_unused("evaluate", "model_network", "q_network", "ratio_network", "behaviour_network")
    shards, loaded, config, notes = prepare(logs, list(profiles.values()), make_config(EvaluateConfig, settings))
    scored: list[Estimator] = [name for name in names if name in ESTIMATORS]
    estimates: Estimates = [{} for _ in loaded]
    remarks: list[str] = []
    with showing(progress), networks.torch_settings(config):
        if scored:
            estimates, nuisances = streamed_values(shards, loaded, scored, config, networks)
            notes, remarks = [*notes, *nuisances.notes], nuisances.remarks()
        if "bilevel" in names:
            held, rest = as_many_as_fit(shards)
            sample, notes = sample_of(held, config), [*notes, *sample_note(held, rest)]
            for own, profile in zip(estimates, loaded, strict=True):
                own["bilevel"] = value_interval(sample, spelt_out(profile, shards[0], config), config, networks)
    values = {
        name: Results(own, tuple(notes), (*remarks, *_on_origin(profile)))
        for name, own, profile in zip(profiles, estimates, loaded, strict=True)
    }
    (first, baseline), *others = values.items()
    return Comparison(values, {f"{name} - {first}": results - baseline for name, results in others})


def exploitability(
    logs: Any,
    profile: Any,
    estimator: str | Sequence[str] = "drl",
    *,
    components: Sequence[Any] = (),
    out: str | Path | None = None,
    by: str | Sequence[str] = (),
    progress: bool = True,
    **settings: Any,
) -> Results[Exploitability]:
    """How much best responses to the profile would gain, from logs alone.

    Args:
        components: the profiles to mix, for the policy classes "mixture" and "state-mixture".
        out: a new folder for the last estimator's responses, as the profiles `best_response_1` and `best_response_2`.
        by: with the profile "logged", columns that name players or teams. Each name's losses are given too.
        settings: fields of `ExploitConfig`, and any of the network factories.
    """
    networks, names = Networks.taken_from(settings), _estimators(estimator)
    folders = (
        [RunFolder(Path(out, f"best_response_{player}")) for player in (1, 2)] if out and not workers.rank() else []
    )
    for folder in folders:
        folder.check_available(resume=False)
    if networks.policy_network:
        settings.setdefault("policy_class", "network")
    shards, (loaded,), config, notes = prepare(logs, [profile], make_config(ExploitConfig, settings))
    first, later = (joined := pieces(shards, LARGE_PIECE))[0], joined.after_first()
    sample = sample_of(first, config)
    parts, audited = as_components(components, shards, config), isinstance(loaded, LoggedProfile)
    labels = [sample.logs.label(name) for name in ([by] if isinstance(by, str) else by)]
    if not audited:
        if labels:
            raise InputError("--by audits the logged players, so it goes with --profile logged.")
        loaded.on(sample.states[:_PROBED_STATES])  # a profile that does not fit the logs is refused before any training
    with showing(progress), networks.torch_settings(config), seeded(config.seed, 6):
        nuisances = fit_nuisances(sample, config, networks, later=later, solvable=bool(labels))
        if later:
            rest = fate_of_the_rest(nuisances.dynamics is not None)
            notes.append(
                f"Only the first of {len(joined)} pieces, with {first.n_episodes:,} episodes, was scored. {rest}"
            )
        if labels and nuisances.dynamics is None:
            raise InputError(
                "--by needs a model of the game, and these states are too many-sided. Pass --nuisances model."
            )
        search = ExploitabilityEstimator(nuisances, loaded, config, networks.policy_network, parts)
        found = {name: search.estimate(name) for name in names}
        trained_on = _fingerprints(shards) if out else {}
        for folder, response in zip(folders, found[names[-1]].responses() if folders else (), strict=True):
            with folder.opened({"config": vars(config)}, resume=False):
                folder.save_profile(store_profile(response), trained_on)
        results = Results(found, (*notes, *nuisances.notes), (*nuisances.remarks(), *_on_origin(loaded)))
        if not audited or nuisances.dynamics is None:
            return results
        announce("finding where most is lost")
        audit = Audit(nuisances, nuisances.dynamics)
        return replace(results, situations=tuple(audit.situations()), by={own.name: audit.by(own) for own in labels})


def _fingerprints(shards: Shards) -> dict[str, np.ndarray]:
    return joined_fingerprints(workers.each(fingerprints, shards))


def _on_origin(profile: Profile) -> list[str]:
    unknown = "It is not known which games trained this profile. If these did, the results flatter it."
    unmatched = (
        "Games that trained this profile are looked for, but short ones that were shuffled or altered can be missed."
    )
    return [unknown] if not profile.origin_known else [unmatched] * bool(profile.training_sets())


def _estimators(given: str | Sequence[str], *more: str) -> list[Any]:
    names = [given] if isinstance(given, str) else list(given)
    names = list(ESTIMATORS) if names == ["all"] else names
    if not names or not set(names) <= {*ESTIMATORS, *more}:
        raise InputError(f"The estimator must be one of {', '.join([*ESTIMATORS, *more])} or all, not {given!r}.")
    return names


def prepare[Config: EvaluateConfig](
    source: Any, given: list[Any], config: Config
) -> tuple[Shards, list[Profile], Config, list[str]]:
    shards, notes = as_shards(source), []
    profiles = [as_profile(each, shards.schema) for each in given]
    trained = [episodes for profile in profiles for episodes in profile.training_sets()]
    if trained:
        own = _fingerprints(shards)
        seen = np.any([seen_in_training(own, episodes) for episodes in trained], axis=0)
        if seen.any() and config.in_sample:
            notes.append(f"{seen.sum():,} of these episodes trained the profile, so the results flatter it.")
        elif seen.all():
            raise InputError(
                "All of these episodes trained the profile, so they would flatter it. Use other logs, train with "
                "--holdout, or pass --in-sample."
            )
        elif seen.any():
            notes.append(f"Left out the {seen.sum():,} episodes that trained the profile; {(~seen).sum():,} remain.")
            shards = shards.mapped(lambda logs: logs.select(~np.isin(id_keys(logs.ids), own["ids"][seen])))
    for profile in profiles:
        shards = shards.mapped(partial(Logs.with_actions, more=profile.schema.actions))
    gamma, horizon = discounting(profiles, config.gamma, config.horizon, one_step_discount(shards[0]))
    return shards, profiles, replace(config, gamma=gamma, horizon=horizon), notes


def one_step_discount(logs: Logs) -> float | None:
    """Where every game ends after one step the discount changes nothing, so none need be given."""
    return 1.0 if logs.terminated.all() and logs.lengths.max() == 1 else None
