"""One self-contained HTML page about a run."""

import base64
from importlib import resources
from typing import Any

from jinja2 import Environment
from matplotlib.figure import Figure

from torchtzmg.envs.soccer import Soccer
from torchtzmg.policies.profiles import Profile
from torchtzmg.tracking.maps import learned_pictures
from torchtzmg.tracking.pitch import game_gif, pitch_figure, png


def render_report(
    name: str, record: dict[str, Any], results: dict[str, Any], soccer: tuple[Soccer, Profile] | None
) -> str:
    pictures = {"curves": _curves(results["history"])} | learned_pictures(results.get("learned", {}))
    if soccer:
        pictures |= {"pitch": pitch_figure(*soccer), "game": game_gif(*soccer)}
    encoded = {key: base64.b64encode(picture).decode() for key, picture in pictures.items()}
    page = Environment(autoescape=True).from_string((resources.files(__package__) / "report.html").read_text("utf-8"))
    return page.render(name=name, record=record, results=results, last=results["history"][-1], pictures=encoded)


def is_report(page: bytes) -> bool:
    return b": torchtzmg run</title>" in page


def _curves(history: list[dict[str, float]]) -> bytes:
    tags = sorted({tag for metrics in history for tag in metrics if not tag.endswith(("_low", "_high"))})
    rows = max(1, -(-len(tags) // 3))
    figure = Figure(figsize=(11, 2.3 * rows), layout="constrained")
    for index, tag in enumerate(tags, 1):
        axes = figure.add_subplot(rows, 3, index)
        rounds = [number for number, metrics in enumerate(history, 1) if tag in metrics]
        axes.plot(rounds, [history[number - 1][tag] for number in rounds], marker=".")
        if f"{tag}_low" in history[rounds[0] - 1]:
            low, high = ([history[number - 1][f"{tag}_{end}"] for number in rounds] for end in ("low", "high"))
            axes.fill_between(rounds, low, high, alpha=0.25)
        axes.set_title(tag, size=10, parse_math=False)
        axes.set_xlabel("round", size=8)
    return png(figure)
