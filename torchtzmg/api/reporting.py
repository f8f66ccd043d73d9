"""The HTML report of a run."""

from pathlib import Path

from torchtzmg.data.writing import refuse_existing, write_atomically
from torchtzmg.envs.game import Game
from torchtzmg.envs.registry import make_game
from torchtzmg.envs.soccer import Soccer
from torchtzmg.errors import InputError
from torchtzmg.networks.building import Factory
from torchtzmg.tracking.report import is_report, render_report
from torchtzmg.tracking.run_folder import RunFolder


def report(
    run: str | Path,
    out: str | Path | None = None,
    game: str | Game | None = None,
    policy_network: Factory | None = None,
    overwrite: bool = False,
) -> Path:
    """Write one self-contained page, by default `report.html` in the run folder. Soccer gets pictures of the pitch.

    The run folder's own report is replaced. Any other file that differs takes `overwrite`.
    """
    folder = RunFolder(Path(getattr(run, "path", run)).expanduser())
    record = folder.record()
    if not (folder.path / "results.json").exists():
        raise InputError(f"{folder.path} has no results yet. If training was stopped, repeat it with --resume.")
    path = Path(out).expanduser() if out else folder.path / "report.html"
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: the report's name must end in .html.")
    # A recorded name may be module:function, and opening a run must never import what it names.
    recorded = record.get("game") or ""
    drawable = recorded.partition("(")[0] in ("soccer", "continuous_soccer")
    loadable = policy_network is not None or not record["code"]["policy_network"]
    rules = make_game(game or recorded) if game or (drawable and loadable) else None
    soccer = (rules, folder.load_profile(policy_network).draw(0)) if isinstance(rules, Soccer) else None
    page = render_report(folder.path.resolve().name, record, folder.read_json("results.json"), soccer)
    held = path.read_bytes() if path.is_file() else b""
    refuse_existing(path, overwrite or held == page.encode() or (not out and is_report(held)))
    write_atomically(path, page.encode())
    return path
