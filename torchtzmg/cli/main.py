"""The entry point."""

import io
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import tyro

from torchtzmg import workers
from torchtzmg.cli.game_commands import Collect, Demo, Score, Tournament
from torchtzmg.cli.import_commands import IMPORTERS
from torchtzmg.cli.log_commands import Evaluate, Explain, Exploit, Inspect, Predict, Report, Train
from torchtzmg.cli.options import tell
from torchtzmg.errors import InputError


def _import() -> None:
    """Turn records of real play into logs: import football, or import repeated."""
    raise InputError(f"Say what to import: {' or '.join(IMPORTERS)}.")


COMMANDS: dict[str, Any] = {
    command.__name__.lower(): command
    for command in (Demo, Collect, Inspect, Train, Predict, Evaluate, Exploit, Explain, Score, Tournament, Report)
} | {"import": _import}


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' labels may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    importing = arguments[:1] == ["import"] and len(arguments) > 1
    try:
        command = tyro.extras.subcommand_cli_from_dict(
            IMPORTERS if importing else COMMANDS,
            prog="torchtzmg" + " import" * importing,
            description="Offline learning and evaluation in two-player zero-sum Markov games.",
            args=arguments[importing:],
            config=(tyro.conf.FlagCreatePairsOff,),
        )
        with redirect_stdout(io.StringIO() if workers.rank() else sys.stdout):
            command.run()
    except (InputError, OSError) as error:
        tell("error", [str(error).replace("\n", " ")])
        sys.exit(2)
    except KeyboardInterrupt:
        print("Stopped. A training run carries on with --resume.", file=sys.stderr)
        sys.exit(130)
