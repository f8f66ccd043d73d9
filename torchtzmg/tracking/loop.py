"""Driving a trainer: callbacks, early stopping, checkpoints and progress."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rich.console import Console
from rich.progress import Progress

from torchtzmg.errors import InputError
from torchtzmg.networks.building import seeded
from torchtzmg.policies.profiles import Profile
from torchtzmg.tracking.archive import read_archive, write_archive
from torchtzmg.tracking.board import Board
from torchtzmg.tracking.run_folder import RunFolder
from torchtzmg.trainers.base import Metrics, Trainer

_STILL = 1e-3  # a total variation between rounds that counts as not moving


@dataclass(frozen=True)
class Round:
    """What a callback is given. Whatever it adds to `metrics` is logged; returning True stops training."""

    number: int  # from 1
    rounds: int
    metrics: Metrics
    profile: Profile


Callback = Callable[[Round], bool | None]


def run_rounds(
    trainer: Trainer, folder: RunFolder, board: Board, callbacks: Sequence[Callback], progress: bool
) -> list[Metrics]:
    """Train to the end, from the checkpoint if there is one, and return every round's metrics."""
    history: list[Metrics] = []
    stopped = False
    if folder.checkpoint.exists():
        state = read_archive(folder.checkpoint)
        try:
            trainer.load_state_dict(state["trainer"])
        except RuntimeError as error:
            raise InputError(f"The networks differ from those that {folder.path} began with. {error}") from None
        history, stopped = state["history"], state["stopped"]
    board.begin(history)
    next_save = 0.0
    with Progress(console=Console(stderr=True), disable=not progress) as bar:
        task = bar.add_task("Training", total=trainer.rounds, completed=trainer.round)
        while trainer.round < trainer.rounds and not stopped:
            history.append(trainer.step())
            with seeded(trainer.config.seed, 101, trainer.round):
                answers = [
                    call(Round(trainer.round, trainer.rounds, history[-1], trainer.profile)) for call in callbacks
                ]
            stopped = any(answers) or _has_settled(history, trainer.config.patience)
            board.scalars(history[-1], trainer.round)
            if (now := time.monotonic()) >= next_save or stopped or trainer.round == trainer.rounds:
                write_archive(
                    folder.checkpoint, {"trainer": trainer.state_dict(), "history": history, "stopped": stopped}
                )
                next_save = now + 20 * (time.monotonic() - now)  # saving takes a twentieth of the time at most
            bar.advance(task)
    return history


def _has_settled(history: list[Metrics], patience: int | None) -> bool:
    if patience is None or len(history) < patience:
        return False
    return all(metrics.get("policy/change", 1.0) < _STILL for metrics in history[-patience:])
