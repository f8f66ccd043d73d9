"""Pictures of soccer: policy arrows, value maps and a game."""

import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from torchtzmg.data.states import find_keys, row_keys
from torchtzmg.envs.play import play, policies_in_game
from torchtzmg.envs.soccer import MOVES, Soccer
from torchtzmg.policies.profiles import Profile

_COLOURS = ("#b2182b", "#2166ac")
_CELL = 60  # pixels


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=90)
    return buffer.getvalue()


def pitch_figure(game: Soccer, profile: Profile) -> bytes:
    """Each player's moves at every cell, with and without the ball, while the other stands at their start."""
    figure = Figure(figsize=(10, 7.4), layout="constrained")
    for (ball, player), axes in np.ndenumerate(figure.subplots(2, 2)):
        cells = np.argwhere(np.ones((game.rows, game.columns)))
        obs = np.tile(game.starts()[0], (len(cells), 1))
        other = obs[0, 2 - 2 * player : 4 - 2 * player].copy()
        obs[:, 2 * player : 2 * player + 2], obs[:, 4] = cells, ball
        free = (cells != other).any(1)
        values = np.full(len(cells), np.nan)
        if game.finite:
            states, table = game.tabulated.table(profile.gamma or game.gamma, profile.horizon)
            known = find_keys(row_keys(obs), row_keys(game.tabulated.states.obs))
            free &= known >= 0
            values[free] = table.values(profile.on(states, "the game"))[known[free]]
        shown = axes.imshow(values.reshape(game.rows, game.columns), cmap="RdBu_r", vmin=-1, vmax=1, alpha=0.6)
        policy = policies_in_game(profile, game.states(obs[free], np.zeros(free.sum(), dtype=int)))[player]
        _draw_policy(axes, game, cells[free], policy)
        axes.text(other[1], other[0], "BA"[player], ha="center", va="center", size=20, color=_COLOURS[1 - player])
        axes.set(title=f"{'AB'[player]}'s moves when {'AB'[ball]} has the ball", xticks=[], yticks=[])
    if game.finite:
        figure.colorbar(shown, ax=figure.axes, shrink=0.6, label="exact value to A")
    return png(figure)


def _draw_policy(axes: Axes, game: Soccer, cells: np.ndarray, policy: np.ndarray) -> None:
    cell, action = np.nonzero(policy[:, :4] > 0.05)
    reach = MOVES[action] * 0.45 * policy[cell, action, None]
    axes.quiver(*cells[cell].T[::-1], *reach.T[::-1], angles="xy", scale_units="xy", scale=1, width=0.007)
    axes.scatter(cells[:, 1], cells[:, 0], s=200 * policy[:, 4], color="black")
    axes.vlines(
        [-0.5, game.columns - 0.5], game.goal_rows[0] - 0.5, game.goal_rows[1] + 0.5, color="green", linewidth=8
    )


def game_gif(game: Soccer, profile: Profile, seed: int = 0) -> bytes:
    frames = [_frame(game, obs) for obs in play(game, profile, 1, seed).obs]
    buffer = io.BytesIO()
    frames[0].save(buffer, format="GIF", save_all=True, append_images=frames[1:], duration=450, loop=0)
    return buffer.getvalue()


def _frame(game: Soccer, obs: np.ndarray) -> Image.Image:
    image = Image.new("RGB", (game.columns * _CELL, game.rows * _CELL), "#dcefd8")
    draw = ImageDraw.Draw(image)
    for row, column in (np.argwhere(np.ones((game.rows, game.columns))) * _CELL).tolist():
        draw.rectangle((column, row, column + _CELL, row + _CELL), outline="white")
    for x in (0, image.width):
        draw.line((x, game.goal_rows[0] * _CELL, x, (game.goal_rows[1] + 1) * _CELL), fill="green", width=12)
    for player, (y, x) in enumerate((obs[:4].reshape(2, 2) + 0.5) * _CELL):
        draw.circle((x, y), _CELL / 3, fill=_COLOURS[player])
        draw.text((x, y), "AB"[player], fill="white", anchor="mm", font_size=20)
        if obs[4] == player:
            draw.circle((x + _CELL / 4, y + _CELL / 4), _CELL / 7, fill="white", outline="black")
    return image
