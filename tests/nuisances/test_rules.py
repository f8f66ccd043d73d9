from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import train

import torchtzmg as tz
from torchtzmg.config import TrainConfig
from torchtzmg.data.axes import one_hot_groups
from torchtzmg.data.cells import as_tables, cell_actions, cell_index, expected, joint
from torchtzmg.data.preparing import sample_of
from torchtzmg.data.states import find_keys
from torchtzmg.nuisances.choice import fit_nuisances
from torchtzmg.nuisances.rules import any_holds, find_rules

GAME = tz.make_game("tic_tac_toe")
GAME.quick_to_tabulate = True


@given(st.integers(2, 5), st.integers(2, 5), st.integers(0, 99))
def test_cells_in_turns_agree_with_the_whole_table(first, second, seed):
    rng, waits = np.random.default_rng(seed), np.arange(6) % 2
    policies = [rng.dirichlet(np.ones(count), 6) for count in (first, second)]
    for player, policy in enumerate(policies):
        policy[waits == player] = np.arange(policy.shape[1]) == 0
    values, legal = rng.normal(size=(6, first + second - 1, 1)), [policy > 0 for policy in policies]
    whole = as_tables(values, legal)
    np.testing.assert_allclose(
        (joint(policies, values.shape) * values).sum((1, 2)), (joint(policies) * whole).sum((1, 2))
    )
    for player in (0, 1):
        short, long = (expected(own, policies[1 - player], player) for own in (values, whole))
        np.testing.assert_allclose(short[legal[player]], long[legal[player]])
    assert cell_index(*cell_actions((first, second), True), (first, second), True).tolist() == [*range(values.shape[1])]


def test_planted_rules_are_found_and_noise_gives_none():
    facts = np.random.default_rng(0).random((3000, 40)) < 0.4
    facts[:, 0], planted = True, [(3, 7, 20), (7, 11, 12, 30)]
    assert sorted(map(sorted, find_rules(facts, any_holds(planted, facts)))) == [*map(list, planted)]
    assert find_rules(facts, np.random.default_rng(1).random(3000) < 0.1) == []


def test_planes_are_read_as_cells():
    cells = np.random.default_rng(0).integers(3, size=(50, 4))
    planes = (cells[:, None] == np.arange(3)[:, None]).reshape(50, 12)
    groups = one_hot_groups(1.0 * planes, np.ones(12, dtype=bool), (12,))
    assert [group.tolist() for group in groups] == [[cell, cell + 4, cell + 8] for cell in range(4)]


def test_a_board_s_rules_hold_at_positions_that_no_log_shows():
    """The logs do not even say which moves are legal."""
    logs, config = tz.collect(GAME, 1200), TrainConfig(gamma=1, effort=0.3, folds=3)
    anything = tuple((logs.step[:, None] % 2 == player) | (np.arange(9) == 0) for player in (0, 1))
    sample = sample_of(replace(logs, legal=anything), config)
    model = fit_nuisances(sample, config, for_planning=True).dynamics
    states, table = GAME.tabulated.table(1)
    found = find_keys(states.keys(), model.sample.states.keys())  # keys include the legal moves
    assert (found >= 0).all() and len(sample.states) < 0.8 * len(states)
    legal = model.sample.states.legal_pairs[found]
    assert np.mean(np.abs(model.pooled.reward[found] - table.reward)[legal] > 0.3) < 0.002


def test_thin_logs_give_the_clone_and_say_so():
    run = train(tz.collect(GAME, 40), 1)
    assert any("player 2" in warning and "clone" in warning for warning in run.warnings)
    assert run.final["overlap/untried_against_response"] > 0.3
    states = GAME.tabulated.states
    assert np.median(run.profile.on(states)[1].max(1)[states.legal[1].sum(1) > 3]) < 0.6


def test_passes_need_the_mover_in_the_state():
    assert tz.make_game("othello").schema.shape == (4, 8, 8)


@pytest.mark.parametrize("method", ["bilevel", "tabular", "fitted-q"])
def test_every_method_plays_in_turns(method):
    nim = "nim(pile_sizes=1;3)"
    assert tz.score(nim, train(tz.collect(nim, 400), 1, method=method, rounds=8, effort=0.5)).exploitability < 0.3
