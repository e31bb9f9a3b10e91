import pytest

from kgserve.store.database import open_database
from kgserve.store.erasure import erase_user
from kgserve.store.stats import read_stats
from kgserve.store.users import read_interactions

ORDERS = "order,customer,sku,date\n1.0,500.0,7.0,2024-01-31\n1.0,500.0,8.0,2024-01-31\n2.0,,7.0,2024-01-31\n"
WHOLE_ORDERS = [(None, "7", "2"), ("500", "7", "1"), ("500", "8", "1")]


def read_order_lines(harness):
    return harness.read_events("user_id", "item_id", "order_id")


def test_following_the_reports_advice_renames_stored_ids_and_adds_nothing(database_harness):
    report = database_harness.run_import(ORDERS, "sku,brand\n7.0,Acme\n8.0,Zeta\n")
    assert "To make that 500, import with --whole-ids" in str(report)
    for dry_run in True, False:
        counts = database_harness.run_import(ORDERS, whole_ids=True, dry_run=dry_run).counts
        assert (counts.events_stored, counts.events_repeated, counts.new_users) == (0, 3, 0)
    assert read_order_lines(database_harness) == WHOLE_ORDERS
    brands = {item_id: item.attributes["brand"] for item_id, item in database_harness.read_items().items()}
    assert brands == {"7": ["Acme"], "8": ["Zeta"]}
    with open_database(database_harness.settings) as database:
        assert read_stats(database)[:4] == (1, 1, 2, 3)
        assert len(read_interactions(database, "500.0", 10).events) == 2


def test_undated_rows_without_ids_are_not_doubled(database_harness):
    text = "user,item\n500.0,7.0\n500.0,7.0\n"
    database_harness.run_import(text)
    database_harness.run_import(text + "500.0,7.0\n", whole_ids=True)
    assert database_harness.read_events("user_id", "item_id") == [("500", "7")] * 3


def test_events_stored_under_both_forms_of_their_ids_become_one(database_harness):
    database_harness.run_import(ORDERS)
    database_harness.run_import(ORDERS.replace(".0", ""))
    database_harness.run_import(ORDERS, whole_ids=True)
    assert read_order_lines(database_harness) == WHOLE_ORDERS


@pytest.mark.parametrize("erased_id", ["500.000", "500"])
def test_user_erased_under_either_form_of_the_id_stays_erased(database_harness, erased_id):
    text = "user,item,date\n500.000,a,2024-01-31\n501.000,a,2024-01-31\n"
    database_harness.run_import(text)
    with open_database(database_harness.settings) as database:
        erase_user(database, erased_id)
    assert database_harness.run_import(text, whole_ids=True).counts.events_erased == 1
    assert database_harness.run_import(text.replace(".000", "")).counts.events_erased == 1
    assert database_harness.read_events("user_id") == [("501",)]


def test_refused_or_blocked_import_changes_no_id(database_harness):
    database_harness.run_import(ORDERS, "sku,brand\na,A\nb,B\nc,C\n7.0,D\n8.0,E\n")
    message = database_harness.expect_error(ORDERS, "sku,brand\na,A\n", sync=True, whole_ids=True)
    assert "--sync would hide" in message
    with open_database(database_harness.settings) as database, database.lock("import"):
        assert "Another import" in database_harness.expect_error(ORDERS, whole_ids=True)
