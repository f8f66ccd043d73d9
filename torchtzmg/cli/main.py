"""The entry point."""

import io
import sys
from collections.abc import Sequence
from typing import Any

import tyro

from torchtzmg.cli.game_commands import Collect, Demo, Score, Tournament
from torchtzmg.cli.log_commands import Evaluate, Exploit, Inspect, Predict, Report, Train
from torchtzmg.cli.options import tell
from torchtzmg.errors import InputError

COMMANDS: dict[str, Any] = {
    command.__name__.lower(): command
    for command in (Demo, Collect, Inspect, Train, Predict, Evaluate, Exploit, Score, Tournament, Report)
}


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' labels may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        tyro.extras.subcommand_cli_from_dict(
            COMMANDS,
            prog="torchtzmg",
            description="Offline learning and evaluation in two-player zero-sum Markov games.",
            args=arguments,
            config=(tyro.conf.FlagCreatePairsOff,),
        ).run()
    except (InputError, OSError) as error:
        tell("error", [str(error).replace("\n", " ")])
        sys.exit(2)
    except KeyboardInterrupt:
        print("Stopped. A training run carries on with --resume.", file=sys.stderr)
        sys.exit(130)
