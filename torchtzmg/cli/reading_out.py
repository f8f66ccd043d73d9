"""What a training learned, and what an audit found, as text."""

from collections.abc import Iterator, Sequence
from typing import Any

_MOST_ROWS, _LONGEST_STATE = 25, 160


def aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield ("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))).rstrip()


def _shortened(state: str) -> str:
    return state if len(state) <= _LONGEST_STATE else state[:_LONGEST_STATE] + " ...)"


def _share(share: float, interval: Sequence[float] | None) -> str:
    return f"{share:.1%}" + (f" [{interval[0]:.1%}, {interval[1]:.1%}]" if interval else "")


def learned_lines(learned: dict[str, Any]) -> Iterator[str]:
    if not learned:
        return
    shown, logged = len(learned["states"]), learned["logged_states"]
    yield ""
    yield f"The learned play differs from the logged play in {learned['change']:.0%} of decisions."
    yield from [f"These are the {shown} commonest of {logged:,} states."] * (shown < logged)
    for state in learned["states"]:
        yield ""
        yield f"At {_shortened(state['state'])}: {state['rows']:,} rows, worth {state['value']:.4g} to player 1"
        if payoffs := state["payoffs"]:
            first, second = ([own["action"] for own in player["actions"]] for player in state["players"])
            cells = (
                [f"{m:.4g} ± {e:.2g}" for m, e in zip(*row, strict=True)]
                for row in zip(payoffs["mean"], payoffs["margin"], strict=True)
            )
            yield from aligned([["payoffs", *second], *([name, *row] for name, row in zip(first, cells, strict=True))])
        for player in state["players"]:
            rows = (
                [
                    own["action"],
                    *(_share(own[key], own[f"{key}_interval"]) for key in ("learned", "logged")),
                    f"{own['value']:.4g}",
                ]
                for own in player["actions"]
            )
            yield from aligned([[f"player {player['player']}", "learned", "logged", "value"], *rows])
    for plan in learned.get("against", ()):
        yield ""
        yield f"What player {plan['player']} gets in the fitted model, which flatters it"
        points = [(f"{own['trust']:g}", own) for own in plan["curve"]] + [("this run", plan["trained"])]
        rows = ([name, f"{own['against']:.4g}", f"{own['worst_case']:.4g}"] for name, own in points)
        yield from aligned([["trust", "against the profile", "against a best response"], *rows])


def situation_lines(situations: Sequence[dict[str, Any]]) -> Iterator[str]:
    yield from ["", "Where most is lost"] * bool(situations)
    for own in situations:
        lost = f"{own['lost_per_game']:.3g} ± {2 * own['error']:.2g} a game"
        yield f"  player {own['player']} at {_shortened(own['state'])}: {lost}"
        for name in ("logged", "better"):
            yield f"    {name}: " + ", ".join(
                f"{action} {share:.0%}" for action, share in own[name].items() if share >= 0.005
            )


def table_lines(frame: Any, title: str) -> Iterator[str]:
    cells = (
        [f"{cell:.3g}" if isinstance(cell, float) else "-" if cell is None else str(cell) for cell in row]
        for row in frame.head(_MOST_ROWS).rows()
    )
    yield from ["", title]
    yield from aligned([frame.columns, *cells])
    yield from [f"and {frame.height - _MOST_ROWS:,} more"] * (frame.height > _MOST_ROWS)
