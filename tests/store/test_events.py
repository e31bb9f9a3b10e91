import random
import time
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter

import pytest

from kgserve.store.database import open_database, read_state
from kgserve.store.events import validate_event, write_events
from kgserve.store.metadata import write_metadata
from kgserve.store.records import Event
from kgserve.store.stats import read_stats
from kgserve.store.users import read_interactions

DAY = 86_400


def read_history(database, user_id, *fields):
    """The named fields of the user's events, newest first."""
    return list(map(attrgetter(*fields), read_interactions(database, user_id, 100).events))


def test_duplicates_are_found_within_a_batch_and_in_the_database(database, post_events):
    originals = [
        Event("ann", "x", event_id="e1"),
        Event("ann", "x", "purchase", order_id="o1"),
        Event("ann", "y", timestamp=1000.000001),
    ]
    duplicates = [
        Event("ann", "x", timestamp=7, event_id="e1"),
        Event("ann", "x", "purchase", 1, timestamp=5, order_id="o1", event_id="e2"),
        Event(None, "x", "purchase", timestamp=5, order_id="o1"),
        Event("ann", "y", timestamp=1000.000001, request_id="r"),
    ]
    assert post_events(*originals, *duplicates) == (3, 4)
    state = read_state(database)
    assert post_events(*duplicates, *originals) == (0, 7)
    assert read_state(database) == state
    assert read_stats(database)[:4] == (1, 0, 2, 3)


def test_events_that_differ_in_one_key_field_are_all_stored(post_events):
    assert post_events(Event("ann", "x", "purchase", timestamp=10, event_id="e1", order_id="o1")) == (1, 0)
    assert post_events(
        Event("ann", "x", "return", order_id="o1"),
        Event("ann", "y", "purchase", order_id="o1"),
        Event("bob", "x", "purchase", timestamp=10, order_id="o1"),
        Event("cy", "x", "purchase", timestamp=10, event_id="e1"),
        Event("ann", "z", "purchase", timestamp=10, event_id="e1"),
        Event("ann", "x", "purchase", timestamp=10, order_id="o2"),
        Event("ann", "x", "purchase", timestamp=10.000001),
        Event("ann", "x"),
        Event("ann", "x"),
    ) == (9, 0)
    assert post_events(Event("ann", "x", "purchase", timestamp=10)) == (0, 1)


def test_placeholder_order_id_does_not_merge_views(post_events):
    views = [Event(user_id, "x", timestamp=at, order_id="0") for user_id in ("ann", "bob") for at in (1, 2)]
    assert post_events(*views) == (4, 0)
    assert post_events(*views) == (0, 4)


def test_correction_replaces_the_event_under_a_new_sequence_and_revision(database, post_events):
    post_events(Event("ann", "x", "rating", 5, timestamp=10, event_id="e1"), Event("ann", "y", timestamp=1))
    assert read_state(database).history_revision == 0
    assert post_events(Event("ann", "x", "rating", 1, event_id="e1")) == (1, 0)
    assert read_history(database, "ann", "type", "value", "timestamp") == [
        ("dislike", 1, 10),
        ("view", None, 1),
    ]
    state = read_state(database)
    assert (state.sequence, state.events, state.history_revision) == (3, 2, state.revision)


def test_outdated_version_of_an_event_does_not_undo_its_correction(database, post_events):
    original = Event("ann", "x", "rating", 5, timestamp=10, event_id="e1")
    post_events(original)
    post_events(original._replace(value=1, timestamp=20))
    assert post_events(original) == (0, 1)
    assert read_history(database, "ann", "type", "timestamp") == [("dislike", 20)]


def test_order_line_is_corrected_by_a_later_request_but_not_within_one(database, post_events):
    line = Event("ann", "x", "purchase", 12, order_id="o1")
    for expected_result in (1, 1), (0, 2):
        assert post_events(line, line._replace(value=3)) == expected_result
    assert read_history(database, "ann", "value") == [12]
    assert post_events(line._replace(value=2)) == (1, 0)
    assert read_history(database, "ann", "value") == [2]


def test_event_sent_again_with_an_id_replaces_the_one_without(database, post_events):
    purchase = Event("ann", "x", "purchase", timestamp=10)
    post_events(purchase)
    post_events(purchase._replace(order_id="o1"), purchase._replace(order_id="o2"))
    assert read_history(database, "ann", "order_id") == ["o2", "o1"]


def test_guest_line_moves_to_its_customer_unless_the_order_number_was_reused(database, post_events):
    post_events(
        *(Event(None, "x", "purchase", timestamp=DAY, order_id=order_id) for order_id in ("o1", "o2"))
    )
    post_events(
        Event("ann", "x", "purchase", timestamp=DAY + 3600, order_id="o1"),
        Event("ann", "x", "purchase", timestamp=30 * DAY, order_id="o2"),
    )
    stats = read_stats(database)
    assert (stats.guests, stats.interactions) == (1, 3)


def test_timestamp_beyond_clock_skew_is_invalid(sqlite_settings):
    assert validate_event(Event("u", "i", timestamp=time.time() + 600), sqlite_settings) is None
    assert validate_event(Event("u", "i", timestamp=time.time() + 2 * DAY), sqlite_settings)[0] == "timestamp"


def test_each_batch_of_one_commit_gets_its_own_result(database, settings):
    a, b = Event("ann", "x", event_id="a"), Event("bob", "x", event_id="b")
    assert write_events(database, settings, [[a], [], [a, b], [b]]) == [(1, 0), (0, 0), (1, 1), (0, 1)]


def test_ratings_and_negative_quantities_are_resolved_and_keep_their_value(database, post_events):
    post_events(Event("u", "a", "rating", 3), Event("u", "b", "rating", 2.5), Event("u", "c", "purchase", -2))
    stored_events = read_interactions(database, "u", 10).events
    assert [(event.type, event.value) for event in stored_events] == [
        ("return", -2),
        ("dislike", 2.5),
        ("like", 3),
    ]
    assert stored_events[0].timestamp == pytest.approx(time.time(), abs=60)


def test_posted_ratings_use_the_threshold_of_the_last_import(database, post_events):
    with database.transaction() as connection:
        write_metadata(connection, "rating_threshold", 6)
    post_events(Event("u", "a", "rating", 5))
    assert read_interactions(database, "u", 1).events[0].type == "dislike"


def test_ids_with_special_characters_round_trip(database, post_events):
    ids = [
        "007",
        "7",
        "NA",
        "null",
        "a/b",
        "Zoë",
        "zoë",
        " x",
        "1e5",
        "\\N",
        "a\tb\n",
        "\"'",
        "%s",
        "😀" * 256,
    ]
    events = [Event(name, name, timestamp=1, event_id=name, order_id=name) for name in ids]
    assert post_events(*events) == (len(ids), 0)
    assert post_events(*events) == (0, len(ids))
    assert [read_interactions(database, name, 5).events for name in ids] == [[event] for event in events]


def test_validation_names_the_invalid_field(sqlite_settings):
    assert validate_event(Event("u", "i", "purchase"), sqlite_settings) is None
    assert validate_event(Event("u", "i", "rating"), sqlite_settings)[0] == "value"
    assert validate_event(Event(None, "i"), sqlite_settings)[0] == "user_id"
    field, message = validate_event(Event("u", "i", "bought"), sqlite_settings)
    assert field == "type"
    assert "purchase" in message


def test_failed_commit_stores_nothing(database, post_events):
    with pytest.raises(KeyError), database.write() as writer:  # noqa: PT012
        writer.connection.exec_driver_sql("INSERT INTO entities VALUES (1, 'lost')")
        raise KeyError
    assert post_events(Event("u", "i")) == (1, 0)
    with database.connect() as connection:
        assert connection.exec_driver_sql("SELECT count(*) FROM entities").scalar() == 0


def test_eight_writers_with_overlapping_new_ids_store_each_event_once(settings):
    events = [Event(f"u{n % 40}", f"i{n % 70}", event_id=str(n)) for n in range(300)]

    def write_shuffled(seed):
        shuffled = random.Random(seed).sample(events, len(events))
        with open_database(settings) as database:
            return sum(write_events(database, settings, [shuffled[n::10]])[0].accepted for n in range(10))

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(write_shuffled, range(8))) == 300
    with open_database(settings) as database:
        assert read_stats(database)[:4] == (40, 0, 70, 300)
