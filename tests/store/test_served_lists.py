"""Tests of list recording, event attribution and experiment results."""

from datetime import UTC, date, datetime, timedelta

import pytest
from sqlalchemy import select

from kgserve.store.database import get_current_time
from kgserve.store.erasure import erase_user
from kgserve.store.events import write_events
from kgserve.store.online import served as served_module
from kgserve.store.online.experiments import (
    SOURCES,
    Experiment,
    ExperimentArm,
    delete_experiment,
    get_experiment,
    start_experiment,
    stop_experiment,
)
from kgserve.store.online.results import read_results
from kgserve.store.online.served import DAY, ServedList, create_request_id, record_lists
from kgserve.store.online.traffic import SourceCounts, read_traffic
from kgserve.store.records import Event
from kgserve.store.tables import assignments, served_lists
from kgserve.store.users import merge_user

ARMS = [ExperimentArm("a", "live"), ExperimentArm("b", "popular")]


def build_list(user_id, days_ago=0.0, version="v1", source="personal", arm=None):
    request_id = create_request_id(get_current_time() - round(days_ago * DAY))
    return ServedList(request_id, user_id, version, source, arm and "test-experiment", arm)


def read_column(database, column):
    with database.connect() as connection:
        return sorted(connection.scalars(select(column)))


@pytest.fixture
def write_event(database, settings):
    def write_one_event(user_id, event_type, served_list=None, days_ago=None):
        time = None if days_ago is None else (get_current_time() - days_ago * DAY) / 1e6
        event = Event(
            user_id, "item", event_type, timestamp=time, request_id=served_list and served_list.request_id
        )
        write_events(database, settings, [[event]])

    return write_one_event


@pytest.fixture
def read_arm_counts(database):
    """Start an experiment 10 days ago; return a reader of (users, lists, clicked, buyers, purchases)."""
    start_experiment(database, Experiment("test-experiment", ARMS, SOURCES, get_current_time() - 10 * DAY))
    return lambda: [
        (arm.users, arm.lists, arm.clicked, arm.buyers, arm.purchases)
        for arm in read_results(database, get_experiment(database, "test-experiment"))
    ]


def test_event_is_attributed_once_regardless_of_write_order(database, write_event):
    stored_first, stored_last, disliked = (
        build_list("u"),
        build_list("u", version="v2"),
        build_list("u", source="fallback"),
    )
    record_lists(database, [stored_first, disliked], 30)
    for served_list, event_type in (
        (stored_first, "click"),
        (stored_first, "cart"),
        (stored_last, "purchase"),
        (disliked, "dislike"),
    ):
        write_event("u", event_type, served_list)
    record_lists(database, [], 30)
    record_lists(database, [stored_last, build_list(None, version="v2")], 30)
    write_event("u", "click", stored_last)
    record_lists(database, [], 30)

    traffic = read_traffic(database, 0)
    assert set(traffic.served) == {
        SourceCounts("v1", "personal", 1, 1, 0),
        SourceCounts("v2", "personal", 2, 1, 1),
        SourceCounts("v1", "fallback", 1, 0, 0),
    }
    assert (traffic.click_through, traffic.fallback_rate) == (2 / 4, 1 / 4)


def test_event_backlog_is_attributed_in_batches(database, write_event, monkeypatch):
    monkeypatch.setattr(served_module, "ATTRIBUTION_BATCH_SIZE", 2)
    lists = [build_list("u") for _ in range(7)]
    record_lists(database, lists, 30)
    for served_list in lists:
        write_event("u", "click", served_list)
    assert [record_lists(database, [], 30) for _ in range(3)] == [True, True, False]
    assert read_traffic(database, 0).click_through == 1


def test_expired_lists_are_deleted_and_aggregates_retained(database, write_event, read_arm_counts):
    old, new = build_list("u", days_ago=8, arm="a"), build_list("u", days_ago=6, arm="a")
    write_event("u", "click", old)
    record_lists(database, [old, new], 30)
    record_lists(database, [], 7)
    assert read_column(database, served_lists.c.request_id) == [new.request_id]
    assert read_traffic(database, 0).served == [SourceCounts("v1", "personal", 2, 1, 0)]
    assert read_traffic(database, get_current_time() - 7 * DAY).lists == 1
    assert read_arm_counts()[0] == (1, 2, 1, 0, 0)


def test_user_erasure_removes_stored_and_buffered_lists(database, read_arm_counts):
    record_lists(database, [build_list("erased", arm="a"), build_list("retained", arm="a")], 30)
    buffered = build_list("erased", arm="a")
    erase_user(database, "erased")
    record_lists(database, [buffered], 30)
    assert (
        read_column(database, served_lists.c.user_id)
        == read_column(database, assignments.c.user_id)
        == ["retained"]
    )


def test_purchases_count_between_first_list_and_experiment_stop(database, write_event, read_arm_counts):
    users = ("before", "during", "after", "never seen in an event")
    record_lists(database, [build_list(user, days_ago=5, arm="b") for user in users], 30)
    stop_experiment(database, "test-experiment", get_current_time() - 2 * DAY)
    record_lists(database, [build_list("too stored_last", days_ago=1, arm="b")], 30)
    for user, days_ago in ("before", 6), ("during", 4), ("during", 3), ("after", 1), ("not assigned", 4):
        write_event(user, "purchase", days_ago=days_ago)
    write_event("after", "cart", days_ago=4)
    assert read_arm_counts() == [(0, 0, 0, 0, 0), (4, 4, 0, 1, 2)]


def test_merged_visitor_counts_once_with_all_lists_in_first_assigned_arm(
    database, write_event, read_arm_counts
):
    record_lists(
        database, [build_list("visitor", days_ago=2, arm="b"), build_list("account", days_ago=1, arm="a")], 30
    )
    merge_user(database, "account", "visitor")
    write_event("account", "purchase")
    assert read_arm_counts() == [(0, 0, 0, 0, 0), (1, 2, 0, 1, 1)]


def test_recreated_experiment_ignores_lists_of_deleted_experiment(database, write_event, read_arm_counts):
    record_lists(database, [earlier := build_list("u", days_ago=5, arm="a")], 30)
    stop_experiment(database, "test-experiment", get_current_time())
    delete_experiment(database, "test-experiment")
    start_experiment(database, Experiment("test-experiment", ARMS, SOURCES, get_current_time()))
    write_event("u", "click", earlier)
    record_lists(database, [build_list("u", arm="a")], 30)
    assert read_arm_counts()[0] == (1, 1, 0, 0, 0)


@pytest.mark.parametrize(
    ("time_of_day", "has_request_id", "expected_count"),
    [
        ("14:20:30", False, 1),  # the same second
        ("14:20:00", False, 1),  # the same minute, without seconds
        ("00:00:00", False, 1),  # a date without a time
        ("00:00:00+05:30", False, 1),
        ("14:20:27", True, 1),  # the sender's clock is behind
        ("14:20:29", False, 0),
        ("14:20:30.2", False, 0),
        ("14:19:00", False, 0),
    ],
)
def test_purchase_counts_unless_it_certainly_precedes_the_first_list(
    database, post_events, read_arm_counts, time_of_day, has_request_id, expected_count
):
    def parse_time(text):
        parsed = datetime.fromisoformat(f"{date.today() - timedelta(days=3)}T{text}")
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()

    request_id = create_request_id(round(parse_time("14:20:30.5") * 1e6))
    record_lists(database, [ServedList(request_id, "u", "v1", "personal", "test-experiment", "a")], 30)
    fields = {"timestamp": parse_time(time_of_day), "request_id": request_id if has_request_id else None}
    post_events(Event("u", "item", "purchase", **fields))
    assert read_arm_counts()[0][-1] == expected_count
