"""Commands that turn records of real play into logs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tyro.conf import Positional

import torchtzmg as tz
from torchtzmg.cli.options import Repeated, column_mapping, imported, printable


@dataclass(frozen=True, kw_only=True)
class Imports:
    source: Positional[tuple[str, ...]]
    """Files, or a folder."""
    out: str
    """The logs to write: .parquet, .csv, .tsv, .jsonl or .npz."""
    column: Repeated = ()
    """OURS=YOURS, for a table. Repeat for each column."""
    overwrite: bool = False
    """Replace --out if it exists."""

    def converted(self) -> tuple[Any, str]:
        """The logs, and what they hold."""
        raise NotImplementedError

    def run(self) -> None:
        from torchtzmg.data.writing import check_table_path, write_frame

        check_table_path(Path(self.out).expanduser(), self.overwrite)
        frame, summary = self.converted()
        write_frame(frame, self.out, self.overwrite)
        print(printable(f"{self.out}: {summary}"))


@dataclass(frozen=True, kw_only=True)
class Football(Imports):
    """Turn football events into logs of on-ball decisions."""

    provider: str | None = None
    """table, wyscout, statsbomb, opta, statsperform, sportec, metrica, impect or datafactory. Default: by the files."""
    state: Repeated = ()
    """x, y, restart, lead, minute, period, distance or angle. Repeat for each. Default: the first three."""
    actions: str | None = None
    """module:function that takes the frame of decisions and names each one's action."""

    def converted(self) -> tuple[Any, str]:
        chosen: dict[str, Any] = {"state": self.state} if self.state else {}
        frame = tz.import_football(
            self.source, self.provider, actions=imported(self.actions), columns=column_mapping(self.column), **chosen
        )
        goals, matches = frame["reward"].abs().sum(), frame["match"].n_unique()
        return frame, f"{frame.height:,} decisions and {goals:,} goals in {matches:,} matches"


@dataclass(frozen=True, kw_only=True)
class RepeatedPlay(Imports):
    """Turn a row per round, as of penalties or serves, into logs whose state is each player's last moves."""

    last: int = 1
    """How many of each player's own earlier moves make the state."""
    player_1: str = "episode"
    """The column that says who player 1 is."""
    player_2: str | None = None
    """The same for player 2. Default: they go with player 1, as in a match."""
    order: str | None = None
    """A column of numbers or times. Default: step if there is one, else the order of the rows."""

    def converted(self) -> tuple[Any, str]:
        people = {"player_1": self.player_1, "player_2": self.player_2}
        frame = tz.import_repeated(
            self.source, self.last, order=self.order, columns=column_mapping(self.column), **people
        )
        return frame, f"{frame.height:,} rounds"


IMPORTERS: dict[str, Any] = {"football": Football, "repeated": RepeatedPlay}
