from datetime import UTC, datetime

from kgserve.store.database import open_database
from kgserve.store.erasure import erase_user
from kgserve.store.events import write_events
from kgserve.store.records import Event
from kgserve.store.stats import read_stats
from kgserve.trainer.importing.holdout import read_holdout

ORDERS = """InvoiceNo,StockCode,Description,Quantity,InvoiceDate,CustomerID
1,mug,Blue mug,2,2024-07-01 10:00,17850.0
1,tea,Green tea,1,2024-07-01 10:00,17850.0
1,tea,Green tea,3,2024-07-01 10:00,17850.0
2,mug,Blue mug,1,2024-07-02 10:00,
C3,mug,damaged,-2,2024-07-03 10:00,17850.0
4,pot,,0,2024-07-04 10:00,13047.0
"""


def test_orders_export_needs_no_flag_and_every_row_is_counted(database_harness):
    report = database_harness.run_import(ORDERS)
    assert database_harness.read_events("user_id", "item_id", "type", "value", "order_id") == [
        (None, "mug", "purchase", 1, "2"),
        ("17850.0", "mug", "purchase", 2, "1"),
        ("17850.0", "mug", "return", -2, "C3"),
        ("17850.0", "tea", "purchase", 1, "1"),
    ]
    assert {item.title for item in database_harness.read_items().values()} == {"Blue mug", "Green tea"}
    counts, (file,) = report.counts, report.files
    assert (file.rows, counts.events_stored, counts.events_repeated, file.left_out) == (
        6,
        4,
        1,
        {"quantity of 0": 1},
    )
    assert (counts.users, counts.guests) == (1, 1)
    assert "each row is a purchase" in str(report)


def test_posted_purchase_and_its_export_in_local_time_are_one_event(database_harness):
    noon = datetime(2024, 7, 1, 12, tzinfo=UTC).timestamp()
    posted = [
        Event("ann", "mug", "purchase", timestamp=noon + 3, order_id="1"),
        Event("bob", "tea", "purchase", timestamp=noon),
    ]
    with open_database(database_harness.settings) as database:
        write_events(database, database_harness.settings, [posted])
    database_harness.run_import("order,customer,sku,date\n1,ann,mug,2024-07-01 14:00\n")
    database_harness.run_import(
        "customer,sku,date\nbob,tea,2024-07-01 14:00\n", event_type="purchase", timezone="Europe/Berlin"
    )
    assert database_harness.read_events("user_id", "item_id") == [("ann", "mug"), ("bob", "tea")]


def test_overlapping_file_adds_only_new_events(database_harness):
    database_harness.run_import("user,item\nann,a\nann,a\nbob,b\n")
    counts = database_harness.run_import("user,item\nbob,b\nann,a\nann,a\nann,a\n").counts
    assert (counts.events_stored, counts.events_repeated) == (1, 3)


def test_dry_run_has_the_same_counts_and_stores_nothing(database_harness):
    files = ORDERS, "sku,brand,price\nmug,Acme,4\n"
    dry_run_report = database_harness.run_import(*files, dry_run=True)
    assert database_harness.read_state() == ([], {}, set())
    assert dry_run_report.counts == database_harness.run_import(*files).counts


def test_reimport_skips_events_of_erased_user(database_harness):
    database_harness.run_import(ORDERS)
    with open_database(database_harness.settings) as database:
        erase_user(database, "17850.0")
        assert database_harness.run_import(ORDERS).counts.events_erased == 4
        assert read_stats(database).users == 0


def test_type_aliases_are_mapped_and_unknown_type_is_an_error(harness):
    harness.run_import(
        "user,item,event,value\nann,a,Add to cart,\nann,b,,\nann,c,rating,4\nann,d,transaction,-1\n"
    )
    assert harness.read_events("item_id", "type") == [
        ("a", "cart"),
        ("b", "view"),
        ("c", "like"),
        ("d", "return"),
    ]
    message = harness.expect_error("user,item,event\nann,a,stare\n")
    assert "line 2, column event: 'stare' is not one of the event types view, click" in message


def test_ambiguous_column_error_lists_the_columns_and_the_flag(harness):
    text = "buyer,sku,product_id\nann,a-s,a\n"
    assert "sku or product_id could be the item_id" in harness.expect_error(text)
    message = harness.expect_error(text, column=["item_id=sku"])
    assert "Its columns are 'buyer', 'sku', 'product_id'. Name it with --column user_id=NAME" in message
    assert "names no column" in harness.expect_error(
        text, column=["item_id=sku", "user_id=buyer", "timestamp=when"]
    )
    harness.run_import(text, "sku,brand\na-s,Acme\n", column=["user_id=Buyer"])
    assert harness.read_events("user_id", "item_id") == [("ann", "a-s")]


def test_orders_without_a_customer_column_need_a_flag(harness):
    assert "no user_id column" in harness.expect_error("order_id,sku\n1,a\n")
    assert harness.run_import("order_id,sku\n1,a\n2,a\n", column=["user_id="]).counts.guests == 2


def test_null_flag_makes_guests_of_a_custom_placeholder(harness):
    text = "order,customer,sku\n1,walk-in,a\n2,walk-in,b\n"
    assert harness.run_import(text, null="walk-in").counts.guests == 2


def test_ambiguous_number_uses_its_column_or_needs_a_flag(harness):
    header = "order;user;item;quantity\n1;ann;a;1.200\n"
    assert "--decimal point or --decimal comma" in harness.expect_error(header)
    harness.run_import(header + "1;ann;b;2,5\n")
    harness.run_import(header.replace("1;", "2;"), decimal="point")
    assert harness.read_events("order_id", "value") == [("1", 2.5), ("1", 1200), ("2", 1.2)]


def test_files_with_different_item_ids_give_a_warning(harness):
    assert "Do both files use the same ids?" in str(
        harness.run_import("user,item\nann,1\n", "sku,brand\nA-1,Acme\n")
    )


def test_holdout_is_kgat_lines_or_the_positive_events_of_a_table(harness):
    def read_pairs(name, text):
        return (
            read_holdout(harness.write_file(name, text), harness.settings).select("user_id", "item_id").rows()
        )

    assert read_pairs("test.txt", "0 5 6\n1\n2 7\n") == [("0", "5"), ("0", "6"), ("2", "7")]
    assert read_pairs("test.csv", "user,item,rating\nann,a,5\nann,b,1\n") == [("ann", "a")]
