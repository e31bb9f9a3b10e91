import time

import pytest
from sqlalchemy import insert, select

from kgserve.store import tables
from kgserve.store.database import open_database, read_state
from kgserve.store.erasure import erase_user
from kgserve.store.errors import ConflictError
from kgserve.store.records import Event
from kgserve.store.stats import read_stats
from kgserve.store.users import find_user_keys, merge_user, read_interactions, read_user_ids


def read_item_ids(database, user_id):
    return [event.item_id for event in read_interactions(database, user_id, 100).events]


def read_revision(database, user_id):
    with database.connect() as connection:
        return connection.scalar(select(tables.users.c.revision).where(tables.users.c.user_id == user_id))


def test_pagination_is_newest_first_and_stable_while_events_arrive(database, post_events):
    post_events(*(Event("u", name, timestamp=at) for name, at in zip("abcde", (5, 9, 5, 1, 7), strict=True)))
    first = read_interactions(database, "u", 3)
    post_events(Event("u", "new"))
    second = read_interactions(database, "u", 2, first.next_before)
    assert [event.item_id for event in first.events + second.events] == list("becad")
    assert second.next_before is None


def test_merge_moves_past_and_future_events_to_the_account(database, post_events):
    post_events(Event("visitor", "a", timestamp=1), Event("ann", "b", timestamp=2))
    initial_revision = read_revision(database, "ann")
    assert merge_user(database, "ann", "visitor") == 1
    assert read_revision(database, "ann") > initial_revision
    assert merge_user(database, "ann", "visitor") == 0
    assert post_events(Event("visitor", "a", timestamp=1), Event("visitor", "c", timestamp=3)) == (1, 1)
    assert read_item_ids(database, "ann") == ["c", "b", "a"]
    assert list(read_user_ids(database).values()) == ["ann"]
    with pytest.raises(ConflictError, match="another account"):
        merge_user(database, "bob", "visitor")
    assert read_stats(database).users == 1


def test_key_cache_is_invalidated_by_another_workers_merge_and_erasure(database, settings, post_events):
    for _ in range(2):
        post_events(Event("visitor", "a"), Event("bob", "a"))
    with open_database(settings) as other_database:
        merge_user(other_database, "ann", "visitor")
        post_events(Event("visitor", "b"), Event("bob", "a"))
        erase_user(other_database, "bob")
        post_events(Event("bob", "c"))
    assert (read_item_ids(database, "ann"), read_item_ids(database, "bob")) == (["b", "a", "a"], ["c"])


def test_merges_are_transitive_and_acyclic(database, post_events):
    merge_user(database, "b", "a")
    merge_user(database, "c", "b")
    assert merge_user(database, "a", "c") == 0
    post_events(Event("a", "x"))
    assert read_item_ids(database, "c") == ["x"]


def test_erasure_deletes_all_rows_and_a_later_event_creates_a_new_user(database, post_events):
    old_events = [
        Event("ann@example.com", "a", timestamp=1),
        Event("cookie-1", "b", timestamp=2, order_id="order-1"),
    ]
    post_events(*old_events, Event("bob", "a"))
    merge_user(database, "ann@example.com", "cookie-1")
    with database.transaction() as connection:
        served = {"request_id": "r", "version": "", "user_id": "cookie-1", "source": "popular"}
        connection.execute(insert(tables.served_lists), served)
    keys, initial_revision = (
        find_user_keys(database, ["ann@example.com", "bob"]),
        read_revision(database, "ann@example.com"),
    )

    assert erase_user(database, "ann@example.com") == 2
    assert post_events(*old_events) == (0, 2)
    with database.connect() as connection:
        table_contents = str(
            [connection.execute(select(table)).all() for table in tables.metadata.sorted_tables]
        )
    assert not any(text in table_contents for text in ("ann@", "cookie-1", "order-1"))
    assert (read_stats(database).users, read_stats(database).interactions) == (1, 1)

    assert post_events(
        Event("ann@example.com", "c"), Event("ann@example.com", "d", timestamp=time.time() + 1)
    ) == (
        2,
        0,
    )
    assert read_item_ids(database, "ann@example.com") == ["d", "c"]
    assert find_user_keys(database, ["ann@example.com"])["ann@example.com"] > max(keys.values())
    assert read_revision(database, "ann@example.com") > initial_revision


def test_merge_keeps_one_copy_of_an_event_that_both_ids_have(database, post_events):
    for user_id, quantity in ("visitor", None), ("ann", 12):
        post_events(Event(user_id, "a", "purchase", quantity, order_id="o1"), Event(user_id, "a"))
    merge_user(database, "ann", "visitor")
    events = read_interactions(database, "ann", 10).events
    assert [(event.type, event.value) for event in events] == [
        ("view", None),
        ("view", None),
        ("purchase", 12),
    ]
    state = read_state(database)
    assert (state.events, state.history_revision) == (3, state.revision)
