"""Training, from logs to a run folder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from torchtzmg import __version__, workers
from torchtzmg.api.evaluation import evaluate, exploitability, one_step_discount
from torchtzmg.api.profiles import as_components, as_profile, discounting
from torchtzmg.config import FitConfig, TrainConfig, make_config, shared_settings
from torchtzmg.data.logs import Logs
from torchtzmg.data.provenance import Fingerprints, digest, fingerprints, joined_fingerprints
from torchtzmg.data.shards import Shards, as_shards
from torchtzmg.data.summary import ShardTally, summary_of, tally_of
from torchtzmg.envs.game import Game
from torchtzmg.envs.registry import make_game
from torchtzmg.envs.scoring import exact_score
from torchtzmg.envs.soccer import Soccer
from torchtzmg.errors import InputError
from torchtzmg.estimators.results import Results
from torchtzmg.networks.building import seeded
from torchtzmg.nuisances.factories import Networks
from torchtzmg.policies.profiles import Profile
from torchtzmg.progress import announce, showing
from torchtzmg.tracking.board import Board
from torchtzmg.tracking.loop import Callback, Round, run_rounds
from torchtzmg.tracking.run_folder import RunFolder, unused_folder
from torchtzmg.tracking.stored_profiles import finished_profile, store_profile
from torchtzmg.trainers.base import Metrics, Trainer
from torchtzmg.trainers.choice import build_trainer
from torchtzmg.trainers.minimax import Given


@dataclass(frozen=True, repr=False)
class Run:
    path: Path
    profile: Profile
    history: list[Metrics]  # per round, by TensorBoard tag
    final: Metrics  # worked out once, at the end
    held_out: dict[str, Results[Any]]  # "value" and "exploitability", with `holdout`
    warnings: list[str]
    learned: dict[str, Any]  # strategies at the commonest states, maps, and the trade-off against an opponent

    def __repr__(self) -> str:
        return "\n".join([f"Run({str(self.path)!r}, {len(self.history)} rounds)", *self.warnings])


def train(
    logs: Any,
    gamma: float | None = None,
    out: str | Path | None = None,
    *,
    resume: bool = False,
    game: str | Game | None = None,
    components: Sequence[Any] = (),
    against: Any = None,
    start_from: Any = None,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
    detection: Callable[..., Any] | None = None,
    **settings: Any,
) -> Run:
    """Learn a policy for each player from logs.

    Args:
        out: the run folder. Default: a new one under `runs/`.
        resume: carry on with the run in `out`.
        game: adds exact scores to TensorBoard, and supplies the discount. It has no effect on learning.
        components: the profiles to mix, for the policy classes "mixture" and "state-mixture".
        against: a known opponent's profile. The setting `trust` says how far to count on it.
        start_from: a run or profile to begin with, in place of the logged players' clone.
        callbacks: each is called with a `Round` after every round.
        detection: the bi-level method's D, a function of a tensor of ratios. Default: (x - 1) ** 2 / 2.
        settings: fields of `TrainConfig`, and the factories `model_network`, `q_network`, `ratio_network`,
            `behaviour_network` and `policy_network`, each `f(input_shape, n_outputs) -> nn.Module`.
    """
    networks, config = Networks.taken_from(settings), make_config(TrainConfig, settings | {"gamma": gamma})
    if resume and out is None:
        raise InputError("To resume, name the run with --out.")
    folder = RunFolder(unused_folder(config.method) if out is None else Path(out).expanduser())
    if workers.rank() == 0:
        folder.check_available(resume)
    shards, rules = as_shards(logs), None if game is None else make_game(game)
    config = workers.from_first(
        _settled(config, folder if resume else None, rules, shards) if workers.rank() == 0 else None
    )
    given = Given(
        *(
            None if own is None else as_profile(own, shards.schema, rules, config.gamma, config.horizon)
            for own in (against, start_from)
        )
    )
    for profile in filter(None, vars(given).values()):
        shards = shards.mapped(partial(Logs.with_actions, more=profile.schema.actions))
    kept, held_out = shards.split(config.holdout, config.seed) if config.holdout else (shards, None)
    parts = as_components(components, kept, config, rules)
    with networks.torch_settings(config):
        digests, trained_on, tallies = zip(*workers.each(partial(_surveyed, config), shards), strict=True)
        summary = summary_of(kept, tallies)
        del tallies
    if workers.rank():
        with networks.torch_settings(config):
            trainer = None if workers.from_first() else build_trainer(kept, config, networks, parts, detection, given)
            return _assist(trainer, networks)
    code = {
        role: f and getattr(f, "__name__", type(f).__name__)
        for role, f in (vars(networks) | {"detection": detection}).items()
    }
    record = {
        "torchtzmg": __version__,
        "config": vars(config),
        "code": code
        | {"components": [len(own) for own in parts]}
        | {role: _name_of(own) for role, own in (("against", against), ("start_from", start_from))},
        "logs": list(digests),
        "game": game if isinstance(game, str) else None,
    }
    if workers.from_first(resume and folder.finished_in_older_format):
        with folder.opened(record, resume):
            return _shared(_stored_run(folder, networks))
    with folder.opened(record, resume), Board(folder.path) as board, networks.torch_settings(config), showing(progress):
        trainer = build_trainer(kept, config, networks, parts, detection, given)
        watchers = [_exact_scores(rules, trainer.profile, config)] if rules and rules.finite else []
        history = run_rounds(trainer, folder, board, [*watchers, *callbacks], progress)
        announce("checking the result against the logged play")
        profile = trainer.finished_profile()
        earlier = given.start_from.training_sets() if given.start_from else ()
        profile.trained_on = joined_fingerprints([*trained_on, *profile.training_sets(), *earlier])
        profile.answers = {}
        folder.save_profile(store_profile(profile, trainer.sample.states), profile.trained_on)
        with seeded(config.seed, 104):
            run = Run(folder.path, profile, history, trainer.conclude(), {}, list(trainer.warnings), trainer.lessons())
        if rules and rules.finite and profile is trainer.profile:
            run.final.update(_exact_metrics(rules, profile, config))
        if held_out is not None:
            with workers.alone():
                _add_held_out(run, held_out.blocks()[0], config, networks)
        _write_results(run, folder, board, summary, rules)
    return _shared(run)


def _surveyed(config: TrainConfig, shard: Logs) -> tuple[str, Fingerprints, ShardTally]:
    """In one pass: what identifies the whole shard, and what is recorded of the part that is trained on."""
    kept = shard.split(config.holdout, config.seed)[0] if config.holdout else shard
    return digest(shard), fingerprints(kept), tally_of(kept)


def _name_of(profile: Any) -> str | None:
    named = getattr(profile, "path", profile)
    return None if profile is None else str(named) if isinstance(named, str | Path) else type(profile).__name__


def _shared(run: Run) -> Run:
    """Under torchrun, every process returns the whole run, though it may not see the first one's disk."""
    if workers.count() > 1:
        folder = RunFolder(run.path)
        held_out = {quantity: results.portable() for quantity, results in run.held_out.items()}
        workers.from_first({"finished": vars(run) | {"profile": folder.stored_profile(), "held_out": held_out}})
    return run


def _stored_run(folder: RunFolder, networks: Networks) -> Run:
    results = folder.read_json("results.json") if (folder.path / "results.json").exists() else {}
    history, final, warnings = results.get("history", []), results.get("final", {}), results.get("warnings", [])
    return Run(folder.path, folder.load_profile(networks.policy_network), history, final, {}, warnings, {})


def _settled(config: TrainConfig, resumed: RunFolder | None, game: Game | None, shards: Shards) -> TrainConfig:
    """With the defaults that depend on the job filled in. A resumed run keeps those that it began with."""
    side_by_side = workers.count() if workers.count() > 1 else None
    began = resumed.record()["config"] if resumed and resumed.in_use() else {"shards_per_round": side_by_side}
    gamma = began.get("gamma") if config.gamma is None else config.gamma
    fallback = game.gamma if game else one_step_discount(shards[0])
    return replace(
        config,
        gamma=discounting([], gamma, config.horizon, fallback)[0],
        shards_per_round=config.shards_per_round or began.get("shards_per_round"),
    )


def _assist(trainer: Trainer | None, networks: Networks) -> Run:
    """Under torchrun, all processes but the first work on shards and leave the run folder to it."""
    while "finished" not in (message := workers.from_first()) and trainer:
        trainer.take_part(message)
    run = message["finished"]
    return Run(**run | {"profile": finished_profile(run["profile"], networks.policy_network)})


def _exact_metrics(game: Game, profile: Profile, config: TrainConfig) -> Metrics:
    found = exact_score(game, profile, *discounting([], config.gamma, config.horizon, None))
    return {"exact/exploitability": found.exploitability, "exact/value": found.value}


def _exact_scores(game: Game, untrained: Profile, config: TrainConfig) -> Callback:
    _exact_metrics(game, untrained, config)  # a game that does not fit the logs is refused before training

    def watch(now: Round) -> None:
        if now.number <= 4 or now.number % 4 == 0:
            now.metrics.update(_exact_metrics(game, now.profile, config))

    return watch


def _add_held_out(run: Run, held_out: Logs, config: TrainConfig, networks: Networks) -> None:
    settings: dict[str, Any] = (
        shared_settings(config, FitConfig) | vars(networks) | {"policy_network": None, "progress": False}
    )
    try:
        if held_out.schema.controls:
            run.held_out["value"] = evaluate(held_out, run.profile, "bilevel", **shared_settings(config, FitConfig))
        else:
            run.held_out["value"] = evaluate(held_out, run.profile, "drl", **settings)
            run.held_out["exploitability"] = exploitability(held_out, run.profile, **settings)
    except InputError as error:  # the trained profile is worth keeping without these
        run.warnings.append(f"No estimate from the held-out episodes: {error}")
    for quantity, results in run.held_out.items():
        (found,), tag = results.values(), f"holdout/{quantity}"
        run.final.update({tag: found.estimate, f"{tag}_low": found.low, f"{tag}_high": found.high})
        run.warnings.extend(f"Held-out {quantity}, {warning}" for warning in results.warnings())


def _write_results(run: Run, folder: RunFolder, board: Board, summary: dict[str, Any], game: Game | None) -> None:
    held_out = {quantity: results.to_json() for quantity, results in run.held_out.items()}
    results = {"history": run.history, "final": run.final, "held_out": held_out, "warnings": run.warnings}
    folder.write_json("results.json", results | {"learned": run.learned, "logs": summary})
    board.scalars({tag: value for tag, value in run.final.items() if tag not in run.history[-1]}, len(run.history))
    if run.learned.get("maps") or run.learned.get("against"):
        from torchtzmg.tracking.maps import learned_pictures

        for tag, picture in learned_pictures(run.learned).items():
            board.image(tag, picture, len(run.history))
    if isinstance(game, Soccer):
        from torchtzmg.tracking.pitch import pitch_figure

        board.image("pitch/policies", pitch_figure(game, run.profile.draw(0)), len(run.history))
