"""Pictures of what a training learned: maps over a plane or a football pitch, and the trade-off against an opponent."""

from importlib.util import find_spec
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torchtzmg.tracking.pitch import png

_PANEL = (4.2, 2.9)  # inches


def learned_pictures(learned: dict[str, Any]) -> dict[str, bytes]:
    """By TensorBoard tag."""
    maps, pictures = learned.get("maps"), {}
    if maps:
        pictures = {"maps/value": _value_map(maps), "maps/policy": _policy_maps(maps)}
    return pictures | ({"against/trade_off": _trade_off(learned["against"])} if learned.get("against") else {})


def _draw(axes: Axes, maps: dict[str, Any], values: list[Any], title: str, **colours: Any) -> Any:
    if maps["football"] and find_spec("mplsoccer"):
        from mplsoccer import Pitch

        Pitch(pitch_type="wyscout", line_zorder=2, line_color="#555555", linewidth=0.8).draw(ax=axes)
    else:
        axes.set_xlabel(maps["columns"][0], parse_math=False)
        axes.set_ylabel(maps["columns"][1], parse_math=False)
    axes.set_title(title, size=11, parse_math=False)
    return axes.pcolormesh(*maps["edges"], np.array(values, dtype=float).T, **colours)


def _value_map(maps: dict[str, Any]) -> bytes:
    figure = Figure(figsize=(2 * _PANEL[0], 1.8 * _PANEL[1]), layout="constrained")
    title = "Value to player 1" + ", on the ball and attacking to the right" * maps["football"]
    figure.colorbar(_draw(axes := figure.subplots(), maps, maps["value"], title, cmap="YlOrRd"), ax=axes, shrink=0.8)
    return png(figure)


def _policy_maps(maps: dict[str, Any]) -> bytes:
    figure = Figure(figsize=(2 * _PANEL[0], len(maps["actions"]) * _PANEL[1]), layout="constrained")
    for row, (action, shares) in zip(
        figure.subplots(len(maps["actions"]), 2, squeeze=False), maps["actions"].items(), strict=True
    ):
        most = np.nanmax(np.array([*shares.values()], dtype=float), initial=1e-3)
        for axes, (name, values) in zip(row, shares.items(), strict=True):
            shown = _draw(axes, maps, values, f"{action}: {name}", cmap="Blues", vmin=0, vmax=most)
        figure.colorbar(shown, ax=row, shrink=0.8)
    return png(figure)


def _trade_off(plans: list[dict[str, Any]]) -> bytes:
    figure = Figure(figsize=(2 * _PANEL[0], 1.2 * _PANEL[1]), layout="constrained")
    for axes, plan in zip(figure.subplots(1, len(plans), squeeze=False)[0], plans, strict=True):
        axes.plot(
            *([point[key] for point in plan["curve"]] for key in ("worst_case", "against")), marker="o", label="trust"
        )
        for point in plan["curve"]:
            axes.annotate(f" {point['trust']:g}", (point["worst_case"], point["against"]), size=8)
        axes.plot(plan["trained"]["worst_case"], plan["trained"]["against"], "*", markersize=13, label="this run")
        axes.set(title=f"Player {plan['player']}", xlabel="against a best response", ylabel="against the profile")
        axes.legend()
    return png(figure)
