from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog
from support import SKEWED

import torchtzmg as tz
from torchtzmg.envs.scoring import value_error_bound
from torchtzmg.exact import matrix_games
from torchtzmg.exact.matrix_games import solve_matrix_games
from torchtzmg.exact.tables import Table, Views
from torchtzmg.policies.profiles import UniformProfile


def highs_value(game):
    m, n = game.shape
    constraints = {"A_ub": np.c_[-game.T, np.ones(n)], "b_ub": np.zeros(n), "A_eq": [[1] * m + [0]], "b_eq": [1]}
    return -linprog([0] * m + [-1], bounds=[(0, None)] * m + [(None, None)], **constraints).fun


def gap(games, solved):
    return np.einsum("gij,gj->gi", games, solved.column).max(1) - np.einsum("gij,gi->gj", games, solved.row).min(1)


@pytest.mark.parametrize("shape", [(1, 4), (4, 1), (2, 3), (5, 5), (9, 4), (20, 20)])
def test_against_highs(shape):
    rng = np.random.default_rng(0)
    games = np.concatenate([rng.normal(size=(15, *shape)), rng.integers(-1, 2, (15, *shape))])
    solved = solve_matrix_games(games)
    assert solved.value == pytest.approx([highs_value(game) for game in games], abs=1e-8)
    assert gap(games, solved).max() < 1e-9


def test_a_game_that_the_simplex_fails_on_goes_to_highs(monkeypatch):
    monkeypatch.setattr(matrix_games, "_simplex", lambda *_: (np.full((2, 1), np.nan), np.full((2, 1), np.nan)))
    solved = solve_matrix_games([[2, -1], [-1, 1]])
    assert (solved.value, *solved.row, *solved.column) == pytest.approx((0.2, 0.4, 0.6, 0.4, 0.6))


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_awkward_matrices(scale):
    games = scale * np.array([np.zeros((3, 2)), [[2, -1], [2, -1], [-1, 1]], [[-3, -6], [-6, -4], [-9, -9]]])
    solved = solve_matrix_games(games)
    assert solved.value / scale == pytest.approx([0, 0.2, -4.8])
    assert gap(games, solved).max() <= 1e-9 * scale


def test_nan_raises_and_illegal_payoffs_do_not_count():
    with pytest.raises(ValueError, match="NaN"):
        solve_matrix_games([[np.nan, 1]])
    legal = np.array([True, True, False])
    solved = solve_matrix_games([[2, -1, -100], [-1, 1, -100], [100, 100, np.nan]], (legal, legal))
    assert (solved.value, *solved.row, *solved.column) == pytest.approx((0.2, 0.4, 0.6, 0, 0.4, 0.6, 0))


def test_a_matrix_game_by_hand():
    best, uniform = tz.score(SKEWED, "equilibrium"), tz.score(SKEWED, "uniform")
    assert (best.value, best.exploitability, uniform.exploitability) == pytest.approx((0.2, 0, 0.5))
    assert (uniform.win_rate_1, uniform.win_rate_2) == pytest.approx((0.5, 0.5))


def test_soccer_against_a_separate_implementation():
    best, uniform = tz.score("soccer", "equilibrium"), tz.score("soccer", "uniform")
    assert len(tz.make_game("soccer").tabulated.states) == 760
    assert (best.value, best.exploitability) == pytest.approx((0.218484, 0), abs=1e-6)
    assert (uniform.value, uniform.exploitability) == pytest.approx((0.017770, 1.107367), abs=1e-6)


def test_rbrps2_matches_the_published_logging_profile():
    rock_and_paper = tz.blend("rbrps2", "equilibrium", lambda obs: ([1, 0, 0], [0, 1, 0]), (0.5, 0.5))
    assert tz.score("rbrps2", rock_and_paper).exploitability == pytest.approx(39.583, abs=1e-3)


def test_horizons():
    assert tz.score("rbrps2", "uniform", horizon=1).exploitability == pytest.approx(0)
    assert tz.score("soccer", "equilibrium", horizon=3).value == pytest.approx(0)  # a goal takes four moves
    assert tz.score("pursuit", "equilibrium", horizon=6, gamma=1).exploitability == pytest.approx(0, abs=1e-9)


def test_endless_undiscounted_play_is_refused():
    with pytest.raises(tz.InputError, match="must end"):
        tz.score("random(states=3)", "uniform", gamma=1)


def test_the_efficiency_bound_on_policy_is_the_noise_of_chance():
    game = tz.make_game("random(states=1,actions=(1,1),branching=4)")
    uniform, spread = UniformProfile(game.schema), game.tabulated.reward.std()
    assert value_error_bound(game, uniform, uniform, 0.5, horizon=2) == pytest.approx(spread * np.sqrt(1 + 0.25))
    assert value_error_bound(game, uniform, uniform, 0.5) == pytest.approx(spread * 2 / np.sqrt(game.max_steps))


def test_dribble_matches_its_separate_solution():
    game = tz.make_game("dribble")
    assert tz.score(game, "uniform").exploitability == pytest.approx(0.593985, abs=2e-6)
    best = tz.score(game, "equilibrium")
    assert (best.value, best.exploitability) == pytest.approx((0.1310, 0), abs=1e-4)


@pytest.mark.parametrize("name", ["sumo", "raid"])
def test_play_on_blurred_states_agrees_with_the_tables(name):
    def wary(obs):
        """It reads the blur too."""
        leans = (obs[:, 0] % 0.05 < 0.02)[:, None]
        return [np.where(leans, np.eye(n)[2], 1 / n) for n in game.schema.n_actions]

    game = tz.make_game(name)
    returns = tz.collect(game, 8000, wary).returns(game.gamma)
    assert returns.mean() == pytest.approx(tz.score(game, wary).value, abs=4 * returns.std() / 8000**0.5)


def test_a_best_response_sees_the_view():
    """In matching pennies, a rival whose coin shows in the view loses every time, though it is fair on average."""
    legal = np.ones((1, 2), dtype=bool)
    pennies = Table(sparse.csr_array((4, 1)), np.array([[[1.0, -1], [-1, 1]]]), np.ones(1), (legal, legal), 1.0)
    seen = replace(pennies, views=Views(np.zeros(2, dtype=int), np.ones(2)))
    assert seen.best_response(np.eye(2), 0)[0] == 1
    assert seen.value((np.eye(2), np.eye(2))) == 1


@pytest.mark.parametrize("player", [0, 1])
@pytest.mark.parametrize("limits", [None, (-99.0, 99.0), (-0.5, 0.5)])
def test_averaging_the_opponent_in_first_changes_no_response(player, limits, monkeypatch):
    table = tz.make_game("random(states=6,actions=(3,4))").tabulated.table(0.8)[1]
    rng = np.random.default_rng(player)
    table = replace(
        table, legal=tuple((rng.random(own.shape) < 0.6) | np.eye(1, own.shape[1], dtype=bool) for own in table.legal)
    )
    opponent = rng.dirichlet(np.ones(4 - player), 6)
    swept = table.response_values(opponent, player, 1e-12, limits)
    monkeypatch.setattr("torchtzmg.exact.tables._LARGE", 0)
    assert table.response_values(opponent, player, 1e-12, limits) == pytest.approx(swept, abs=1e-9)
