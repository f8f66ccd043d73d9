import json
from datetime import timedelta

import polars as pl
import pytest
from made_up_football import COLUMNS, events

import torchtzmg as tz
from torchtzmg.cli.main import main

# A goal marked twice, an own goal on a touch, a goal that only the keeper's event shows, and one that did not count.
MATCH = pl.DataFrame(
    [
        [1, "1H", 1.0, "Red", 7, "Pass", "Simple pass", 50, 50, 30, 50, [1801]],
        [1, "1H", 4.0, "Red", 8, "Shot", "Shot", 90, 50, 0, 0, [101]],
        [1, "1H", 5.0, "Blue", 1, "Save attempt", "Reflexes", 0, 0, 10, 50, [101]],
        [1, "1H", 60.0, "Blue", 2, "Pass", "Simple pass", 50, 50, 52, 80, [1801]],
        [1, "1H", 63.0, "Blue", 3, "Pass", "Cross", 90, 5, 100, 100, [1802]],
        [1, "1H", 64.0, "Red", 9, "Others on the ball", "Touch", 4, 50, 0, 50, [102]],
        [1, "1H", 120.0, "Red", 7, "Duel", "Ground attacking duel", 60, 40, 62, 40, [701]],
        [1, "1H", 120.5, "Blue", 2, "Duel", "Ground defending duel", 40, 60, 38, 60, [703, 1401]],
        [1, "1H", 125.0, "Blue", 1, "Save attempt", "Reflexes", 0, 0, 10, 50, [101]],
        [1, "1H", 180.0, "Blue", 2, "Pass", "High pass", 50, 50, 80, 50, [1802]],
        [1, "1H", 185.0, "Blue", 1, "Save attempt", "Reflexes", 0, 0, 10, 50, [101]],
        [1, "1H", 215.0, "Red", 1, "Free Kick", "Goal kick", 100, 100, 20, 50, [1801]],
        [1, "2H", 1.0, "Blue", 2, "Pass", "Simple pass", 50, 50, 0, 0, [2101]],
    ],
    COLUMNS,
    orient="row",
)


def test_a_match_worked_by_hand():
    logs = tz.import_football(MATCH, state=["x", "y", "restart", "lead"])
    assert logs.select("episode", "player", "obs_x", "obs_lead", "action", "reward").rows() == [
        ("1-1-1", 1, 50, 0, "back", 0),
        ("1-1-1", 1, 90, 0, "shot", 1),
        ("1-1-2", 2, 50, -1, "sideways", 0),
        ("1-1-2", 2, 90, -1, "cross", -1),
        ("1-1-3", 1, 60, 0, "dribble", 1),
        ("1-1-4", 2, 50, -1, "long", 0),
        ("1-1-4", 1, 5, 1, "forward", 0),
        ("1-2-1", 2, 50, -1, "forward", 0),
    ]
    loaded = tz.load_logs(logs)
    assert (loaded.symmetries, loaded.label("team")[2], loaded.group[0]) == (("swap", "obs_y=100-obs_y"), "Blue", "1")


def test_a_wyscout_file_gives_the_same_logs_through_kloppy():
    ids = {"Pass": 8, "Shot": 10, "Save attempt": 9, "Others on the ball": 7, "Duel": 1, "Free Kick": 3}
    sub_ids = {"Simple pass": 85, "Cross": 80, "High pass": 83, "Goal kick": 34, "Ground attacking duel": 11}
    raw = [
        {
            **{
                "id": index,
                "matchId": 1,
                "matchPeriod": row["period"],
                "eventSec": row["sec"],
                "playerId": row["player"],
            },
            **{"teamId": len(row["team"]), "eventId": ids[row["event"]], "eventName": row["event"]},
            **{"subEventId": sub_ids.get(row["subevent"], 12), "subEventName": row["subevent"]},
            "positions": [{"x": row["x"], "y": row["y"]}, {"x": row["end_x"], "y": row["end_y"]}],
            "tags": [{"id": tag} for tag in row["tags"]],
        }
        for index, row in enumerate(MATCH.to_dicts())
    ]
    squad = [{"playerId": own, "player": {"wyId": own, "firstName": "", "lastName": ""}} for own in range(10)]
    teams = {len(name): {"team": {"officialName": f"{name} FC"}} for name in ("Red", "Blue")}
    with open("match.json", "w") as file:
        json.dump({"events": raw, "teams": teams, "players": dict.fromkeys(teams, squad)}, file)
    assert tz.import_football("match.json").equals(tz.import_football(MATCH))


def test_another_provider_is_turned_to_face_the_goal():
    from kloppy import domain as k

    teams = [k.Team(name, name, ground) for name, ground in (("Red", k.Ground.HOME), ("Blue", k.Ground.AWAY))]
    period, system = k.Period(1, timedelta(0), timedelta(minutes=45)), k.OptaCoordinateSystem()
    common = {"period": period, "ball_owning_team": None, "ball_state": None, "raw_event": None, "player": None}
    build, carry = k.EventFactory(), {"end_timestamp": None, "result": None, "end_coordinates": k.Point(20, 50)}

    def at(seconds, x):
        when = {"event_id": str(seconds), "timestamp": timedelta(seconds=seconds)}
        return common | when | {"coordinates": k.Point(x, 50), "qualifiers": None}

    records = [
        build.build_clearance(team=teams[0], result=None, **at(1, 10)),
        build.build_carry(team=teams[1], **carry, **at(2, 50)),
        build.build_shot(team=teams[1], result=k.ShotResult.GOAL, **at(3, 0)),
    ]
    metadata = k.Metadata(
        teams=teams, periods=[period], pitch_dimensions=system.pitch_dimensions, coordinate_system=system,
        orientation=k.Orientation.STATIC_HOME_AWAY, flags=k.DatasetFlag(0), provider=k.Provider.OPTA,
    )  # fmt: skip
    logs = tz.import_football(k.EventDataset(records=records, metadata=metadata))
    assert logs.select("action", "reward").rows() == [("long", 0), ("dribble", 0), ("shot", -1)]
    assert logs["obs_x"].to_list() == pytest.approx([10, 50, 100], abs=1.5)


def test_a_table_saved_as_text_and_rules_of_ones_own():
    table = events(2)
    table.with_columns(pl.col("tags").cast(pl.List(pl.String)).list.join(" ")).reverse().write_csv("events.csv")
    main(["import", "football", "events.csv", "--out", "logs.parquet"])
    assert pl.read_parquet("logs.parquet").equals(tz.import_football(table))
    own = tz.import_football(table, state={"half": pl.col("x") > 50}, actions=lambda rows: rows["kind"])
    assert tz.load_logs(own).describe().count("obs_half; two players with 2 and 2") == 1
    assert own["symmetries"].is_null().all()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pl.concat([MATCH, MATCH]), "more than once"),
        (MATCH.with_columns(team=pl.lit("Red")), "two teams"),
        (MATCH.with_columns(pl.col("x") * 1.2), "row 2, column x.*off the pitch"),
        (MATCH.with_columns(pl.col("x") / 100), "percentages"),
        (MATCH.with_columns(event=pl.lit("Kick")), "not one of Wyscout's"),
    ],
)
def test_bad_events_are_refused(table, message):
    with pytest.raises(tz.InputError, match=message):
        tz.import_football(table)


def test_each_player_carries_their_own_last_moves():
    kicks = {"Day": ["2020-01-03", "2020-01-01", "2020-01-02"], "Kicker": list("aab"), "Keeper": list("yxy")}
    kicks |= {"action_1": list("LRC"), "action_2": list("CLR"), "reward": [1, 0, 1]}
    logs = tz.import_repeated(pl.DataFrame(kicks), 1, player_1="Kicker", player_2="Keeper", order="Day")
    assert logs.select("action_1", "obs_last_1_1", "obs_last_2_1", "episode_group").rows() == [
        ("R", "(none)", "(none)", "a"),
        ("C", "(none)", "(none)", "b"),
        ("L", "after R", "after R", "a"),
    ]
    assert tz.load_logs(logs).n_episodes == 3
