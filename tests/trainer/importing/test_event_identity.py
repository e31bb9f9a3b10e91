from datetime import UTC, datetime, timedelta

import pytest

from kgserve.store.database import open_database
from kgserve.store.erasure import erase_user
from kgserve.store.stats import read_stats
from kgserve.store.users import merge_user

GUEST_ORDER = "order,customer,sku,date\n7,,mug,2024-01-31\n7,,tea,2024-01-31\n"
CUSTOMER_ORDER = GUEST_ORDER.replace(",,", ",ann,")


@pytest.mark.parametrize("id_column", ["order_id", "event_id"])
def test_two_users_with_one_id_both_keep_their_event(database_harness, id_column):
    text = f"{id_column},user,item\n7,ann,mug\n7,bob,mug\n"
    for expected_count in 2, 0:
        assert database_harness.run_import(text).counts.events_stored == expected_count


def test_placeholder_order_id_does_not_merge_views(database_harness):
    rows = "".join(f"{user_id},a,view,{1700000000 + second},none\n" for user_id in "uv" for second in (0, 1))
    for expected_count in 4, 0:
        report = database_harness.run_import("user,item,event,timestamp,order_id\n" + rows)
        assert report.counts.events_stored == expected_count


def test_guest_order_reimported_with_customer_id_is_reassigned_and_erased_with_customer(database_harness):
    for text in GUEST_ORDER, CUSTOMER_ORDER, GUEST_ORDER:
        database_harness.run_import(text)
    assert database_harness.read_events("user_id", "item_id") == [("ann", "mug"), ("ann", "tea")]
    with open_database(database_harness.settings) as database:
        assert erase_user(database, "ann") == 2
        assert database_harness.run_import([GUEST_ORDER, CUSTOMER_ORDER]).counts.events_erased == 4
        stats = read_stats(database)
    assert (stats.users, stats.guests, stats.interactions) == (0, 0, 0)


def test_overlapping_files_in_one_import_equal_separate_imports(database_harness):
    header = "user,item,event,value,order_id\n"
    files = [f"{header}ann,a,view,,\nann,b,purchase,{quantity},1\n" for quantity in (12, 2)]
    database_harness.run_import(files)
    assert database_harness.read_events("item_id", "value") == [("a", None), ("b", 2)]


def test_event_under_both_a_visitor_id_and_its_account_is_stored_once(database_harness, monkeypatch):
    monkeypatch.setattr("kgserve.store.bulk.spill.PARTITION_ROWS", 1)
    with open_database(database_harness.settings) as database:
        merge_user(database, "ann", "visitor")
    rows = "".join(f"{order_id},{user_id},a\n" for order_id in range(20) for user_id in ("ann", "visitor"))
    assert database_harness.run_import("order,user,item\n" + rows).counts.events_stored == 20


def test_local_time_without_a_zone_does_not_restore_an_erased_users_order(database_harness):
    with open_database(database_harness.settings) as database:
        erase_user(database, "ann")
    local_now = datetime.now(UTC) + timedelta(hours=1)
    text = "order,user,item,date\n" + "".join(
        f"{order_id},ann,a,{local_now + timedelta(minutes=minutes):%Y-%m-%d %H:%M:%S}\n"
        for order_id, minutes in (("before", -30), ("after", 30))
    )
    assert database_harness.run_import(text).counts.events_stored == 0
    database_harness.run_import(text, timezone="Etc/GMT-1")
    assert database_harness.read_events("order_id") == [("after",)]


def test_importing_again_with_a_timezone_corrects_the_times_and_adds_nothing(database_harness):
    text = "user,item,date\nann,a,2024-01-31 10:00\nann,a,2024-01-31 11:00\n"
    database_harness.run_import(text)
    for expected_count in 2, 0:
        counts = database_harness.run_import(text, timezone="Europe/Berlin").counts
        assert (counts.events_stored, counts.events_corrected) == (0, expected_count)
    expected_times = [(datetime(2024, 1, 31, hour, tzinfo=UTC).timestamp(),) for hour in (9, 10)]
    assert database_harness.read_events("time") == expected_times


def test_importing_again_with_null_moves_the_lines_to_guests(database_harness):
    text = "order,customer,sku\n1,NULL,a\n2,NULL,a\n"
    database_harness.run_import(text, null="")
    for expected_count in 2, 0:
        counts = database_harness.run_import(text, null="NULL").counts
        assert (counts.events_stored, counts.events_corrected) == (0, expected_count)
    assert database_harness.read_events("user_id", "order_id") == [(None, "1"), (None, "2")]


def test_importing_order_lines_again_with_a_time_column_dates_them(database_harness):
    text = "order,customer,sku,moment\n1,ann,a,1700000000\n"
    database_harness.run_import(text)
    database_harness.run_import(text, column=["timestamp=moment"])
    assert database_harness.read_events("time") == [(1_700_000_000,)]
