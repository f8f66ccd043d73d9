import json

import numpy as np
import polars as pl
import pytest
from support import SMALL, chain, one_step, train

import torchtzmg as tz
from torchtzmg.cli.main import main
from torchtzmg.exact.tables import action_values
from torchtzmg.policies.profiles import BlendedProfile

SCORING = np.array([[0.5830, 0.9497], [0.9291, 0.6992]])  # Palacios-Huerta (2003)
RPS = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]])


def penalties(count, left=(0.3998, 0.4231), seed=0, **more):
    rng = np.random.default_rng(seed)
    kick, dive = (1 * (rng.random(count) > own) for own in left)
    sides = np.array(["left", "right"])
    return one_step(
        action_1=sides[kick], action_2=sides[dive], reward=1 * (rng.random(count) < SCORING[kick, dive]), **more
    )


def blind_logs(episodes, seed=0):
    players = tz.blend(SMALL, "equilibrium", "uniform", (0.3, 0.5))
    return players, tz.collect(SMALL, episodes, players, seed=seed).to_frame().drop("prob_1", "prob_2")


def test_explain_gives_the_exact_values_within_its_errors():
    (_, logs), game = blind_logs(600), tz.make_game(SMALL)
    states, table = game.tabulated.table(0.9)
    asked = pl.DataFrame(states.columns()).reverse()
    with pytest.warns(UserWarning, match="1 states are unlike"):
        found = tz.explain(logs, "uniform", pl.concat([asked, asked.head(1) + 50]), gamma=0.9)
    assert found["value"][-1] is None
    policies, found = states.uniform(), found[:-1].reverse()
    q = table.q(policies)
    exact = np.column_stack(
        [table.values(policies), action_values(q, policies[1], 0), -action_values(q, policies[0], 1)]
    )
    mean, error = found.select(r"^(value|q\d_\d)$").to_numpy(), found.select("^.*_error$").to_numpy()
    assert (np.abs(mean - exact) < 3 * error).all() and error.max() < 0.15 < np.ptp(exact)


def test_the_logged_players_are_valued_and_audited():
    players, logs = blind_logs(600)
    exact, value = tz.score(SMALL, players), tz.evaluate(logs, "logged", "drl", gamma=0.9)["drl"]
    assert value.low < exact.value < value.high and value.reliable
    audit = tz.exploitability(logs, "logged", gamma=0.9)
    assert audit["drl"].low < exact.exploitability < audit["drl"].high < 1.2 * exact.exploitability
    assert audit.situations and sum(own["lost_per_game"] for own in audit.situations) < audit["drl"].high
    with pytest.raises(tz.InputError, match="needs logs"):
        tz.score(SMALL, "logged")


def test_the_error_of_the_clone_enters_the_audit():
    """The payoffs are exact, so all the noise is in the players' fitted policies."""
    moves = [np.random.default_rng(seed).integers(3, size=(2, 3000)) for seed in range(10)]
    audits = [tz.exploitability(one_step(action_1=a, action_2=b, reward=RPS[a, b]), "logged")["drl"] for a, b in moves]
    assert sum(own.low > 0 for own in audits) <= 1 and min(own.standard_error for own in audits) > 0.01


def test_the_audit_finds_the_predictable_kicker():
    who = np.arange(12_000) % 3
    logs = penalties(len(who), (np.where(who == 0, 0.9, 0.3854), 0.42), kicker=np.array(list("abc"))[who])
    found = tz.exploitability(logs, "logged", by="kicker").by["kicker"].filter(seat=1)
    exact = 0.79573 - (np.array([0.9, 0.1]) @ SCORING).min()
    assert found["name"][0] == "a" and 0.1 < found["low"][0] < exact < found["high"][0]
    assert found["low"][1:].max() == 0


def test_ratings_add_up_what_each_name_did():
    who = np.arange(4000) % 2
    logs = penalties(len(who), (np.where(who, 0.95, 0.05), 0.9), kicker=np.array(list("ab"))[who])
    found, mean = tz.ratings(logs, "kicker"), logs.group_by("kicker").agg(pl.col("reward").mean()).sort("kicker")
    assert found["name"].to_list() == ["a", "b"] and found["choice_low"][0] > 0 > found["choice_high"][1]
    np.testing.assert_allclose(found["added"], mean["reward"] - logs["reward"].mean(), atol=0.003)


def test_train_and_the_report_show_the_strategy(capsys):
    penalties(6000).with_columns(pl.col("action_1").replace("left", "<b>left")).write_csv("kicks.csv")
    main(["train", "kicks.csv", "--out", "run", "--effort", "0.3"])
    assert "payoffs" in capsys.readouterr().out
    with open("run/results.json") as file:
        (state,) = json.load(file)["learned"]["states"]
    for player, share in zip(state["players"], (0.3854, 0.4199), strict=True):
        low, high = player["actions"][0]["learned_interval"]
        assert low < share < high < low + 0.15
    assert (np.abs(state["payoffs"]["mean"] - SCORING) < 1.5 * np.array(state["payoffs"]["margin"])).all()
    page = tz.report("run").read_text("utf-8")
    assert page.index("&lt;b&gt;left") < page.index("Warnings") and "<b>" not in page


def test_trust_trades_gain_for_risk():
    """Against a rival who plays (0.8, 0.2) in [[2, -1], [-1, 1]], the plan changes at a trust of 0.5."""
    logs, rival = tz.collect("matrix([[2,-1],[-1,1]])", 800), lambda obs: ([0.4, 0.6], [0.8, 0.2])
    runs = [train(logs, 1, against=rival, trust=trust, rounds=12, effort=0.5) for trust in (0.3, 0.7)]
    assert [run.profile.probs([[]])[0][0, 0] for run in runs] == pytest.approx([0.4, 1], abs=0.03)
    curve = runs[0].learned["against"][0]["curve"]
    assert [curve[i][key] for i in (0, -1) for key in ("against", "worst_case")] == pytest.approx([0.2, 0.2, 1.4, -1])
    resumed = train(logs, 1, start_from=runs[1], rounds=1, caution=0)
    assert resumed.history[0]["value/drl"] == pytest.approx(tz.score("matrix([[2,-1],[-1,1]])", runs[1]).value, abs=0.1)
    with pytest.raises(tz.InputError, match="go together"):
        train(logs, 1, trust=0.5)


def bandit(gap, **more):
    action, luck = np.arange(40_000) % 2, np.random.default_rng(0).permutation(20_000).repeat(2) / 20_000
    return one_step(action_1=action, reward=1 * (luck < 0.5 + gap * action), **more)


def test_sensitivity_by_hand():
    """Each arm's mean may be off by (1 - 1/2) (G - 1/G) / 2 times about 1/2, and together by the gap of 0.1."""
    arms = {name: lambda obs, own=own: own for name, own in (("a", [1, 0]), ("b", [0, 1]))}
    assert tz.compare(bandit(0.1), arms).differences["b - a"]["drl"].erased_at == pytest.approx(1.225, abs=0.01)
    logged = tz.compare(bandit(0.1, prob_1=np.full(40_000, 0.5)), arms)
    assert logged.differences["b - a"]["drl"].erased_at is None


def test_a_slight_gap_is_followed_only_with_logged_probabilities():
    runs = [train(bandit(0.015, **more), 1, effort=0.5, rounds=8) for more in ({}, {"prob_1": np.full(40_000, 0.5)})]
    blind, informed = (run.profile.probs([[]])[0][0, 1] for run in runs)
    assert 0.5 < blind < 0.7 < 0.9 < informed


def mirrored_game(count=600):
    """Aiming away from the side that the ball is on pays. Only balls on the left were logged."""
    rng = np.random.default_rng(0)
    spot, aim = rng.integers(2, size=count), rng.choice(["left", "right"], count)
    return one_step(obs_y=spot, action_1=aim, reward=(aim == "right") * (2 - spot))


def test_a_symmetry_teaches_what_was_never_logged():
    logs = tz.load_logs(mirrored_game(), symmetries=["obs_y=3-obs_y, left=right"])
    logs.save("logs.csv")
    found = train("logs.csv", 1, effort=0.5, rounds=8).profile.probs([[0], [1], [2], [3]])[0]
    assert found[:, 1] == pytest.approx([1, 1, 0, 0], abs=0.1)


@pytest.mark.parametrize(
    ("symmetry", "message"),
    [
        ("left=right", "contradict"),
        ("obs_z=-obs_z", "no 'obs_z'"),
        ("swap", "two players"),
        ("obs_y=1+obs_y", "images"),
    ],
)
def test_a_wrong_symmetry_is_refused(symmetry, message):
    with pytest.raises(tz.InputError, match=message):
        train(tz.load_logs(mirrored_game(), symmetries=[symmetry]), 1)


def test_errors_allow_for_counting_the_logged_policy():
    """The rewards are all but exact, so the value's error is that of a share among 300 rows."""
    rng = np.random.default_rng(0)
    action = rng.integers(2, size=600)
    logs = one_step(obs_s=np.arange(600) % 2, action_1=action, reward=action + rng.normal(0, 0.01, 600))
    assert (tz.explain(logs)["value_error"] / (0.25 / 300) ** 0.5).is_between(0.9, 1.6).all()


def test_values_count_only_the_steps_that_are_left():
    found = tz.explain(chain([100, 101, 103], states=[0, 1, 2]), gamma=1)
    assert found["value"].to_list() == pytest.approx([304, 204, 103])
    assert tz.predict("logged", chain([1, 1, 1]))["p1_0"].to_list() == [1] * 120


def test_q_networks_plan_against_an_opponent_too():
    players, logs = blind_logs(500)
    plan = train(logs, against=players, trust=1, nuisances="network", rounds=16, effort=0.5).profile
    got = tz.score(SMALL, BlendedProfile(players.schema, [(1, plan)], [(1, players)])).value
    best, usual = tz.score(SMALL, players).best_response_1, tz.score(SMALL, players).value
    assert got > usual + 0.8 * (best - usual)


def test_names_that_are_groups_get_intervals():
    logs = tz.import_repeated(penalties(3000, kicker=np.arange(3000) % 10), 0, player_1="kicker")
    assert tz.exploitability(logs, "logged", by="kicker").by["kicker"]["high"].max() < 0.1
