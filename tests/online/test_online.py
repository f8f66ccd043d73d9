import numpy as np
import pytest
from support import SKEWED

import torchtzmg as tz
from torchtzmg.online.minimax_q import learn_minimax_q


def test_tournaments_agree_with_exact_win_rates():
    found = tz.tournament("soccer", {"best": "equilibrium", "random": "uniform"}, games=3000)
    exact = tz.score("soccer", tz.blend("soccer", "equilibrium", "uniform", (0, 1)), horizon=100)
    assert found.win_rate[1, 0] == pytest.approx(exact.win_rate_1, abs=0.02)
    assert found.win_rate[0, 1] > 0.9


def test_a_tournaments_error_is_the_spread_over_repeats():
    repeats = [tz.tournament(SKEWED, {"random": "uniform"}, games=200, seed=seed) for seed in range(150)]
    spread = np.std([each.win_rate[0, 0] for each in repeats])
    assert np.mean([each.error[0, 0] for each in repeats]) == pytest.approx(spread, rel=0.2)


def test_a_trained_response_nears_the_exact_one():
    game = "soccer(rows=3,columns=3)"
    found = tz.trained_score(game, "uniform", rounds=12)
    assert found.exploitability == pytest.approx(tz.score(game, "uniform").exploitability, rel=0.08)


@pytest.mark.parametrize("name", [SKEWED, "rbrps2"])
def test_minimax_q_finds_the_equilibrium(name):
    game = tz.make_game(name)
    assert tz.score(game, learn_minimax_q(game, 20_000)).exploitability < 1e-3
