"""The rows of an interactions table that are no event, or need interpretation."""

import pytest


def format_rows(header, *columns):
    return header + "\n" + "".join(",".join(map(str, row)) + "\n" for row in zip(*columns, strict=False))


def format_ratings(ratings, user_id="ann"):
    return format_rows("user,item,rating", [user_id] * len(ratings), range(100, 200), ratings)


def test_row_without_a_user_id_uses_its_anonymous_id(harness):
    harness.run_import("user_id,anonymous_id,item\n,v1,a\n7,v2,a\n(not set),v3,a\n")
    assert harness.read_events("user_id") == [("7",), ("v1",), ("v3",)]


@pytest.mark.parametrize("placeholder", ["(not set)", "NULL", "\\N", "None", "nan", "undefined", "-1", "0"])
def test_placeholder_customer_is_a_guest_for_each_order(harness, placeholder):
    report = harness.run_import(f"order,customer,sku\n1,{placeholder},a\n2,{placeholder},b\n3,407,a\n")
    assert (report.counts.users, report.counts.guests) == (1, 2)


def test_rows_with_a_placeholder_item_or_user_are_counted_and_left_out(harness):
    report = harness.run_import("user,item\nu1,(not set)\nu1,a\nN/A,a\n")
    assert harness.read_events("user_id", "item_id") == [("u1", "a")]
    assert report.files[0].left_out == {"no item": 1, "no user": 1}


@pytest.mark.parametrize("placeholder", ["0", "(not set)"])
def test_placeholder_order_id_does_not_make_purchases_duplicates(harness, placeholder):
    harness.run_import(
        f"user,item,order_id,time\nann,a,{placeholder},1700000000\nann,a,{placeholder},1710000000\n"
    )
    assert harness.read_events("order_id") == [(None,), (None,)]


def test_ids_that_only_resemble_placeholders_are_kept(harness):
    assert "--null nan" in str(harness.run_import("order,user,item\n0,0,0\n1,1,NA\n2,ann,a\n3,nan,b\n"))
    harness.run_import("user,item\nNULL,c\n", null="")
    assert [user_id for (user_id,) in harness.read_events("user_id")] == ["0", "1", "NULL", "ann", "nan"]


def test_id_damaged_by_a_spreadsheet_is_a_bad_row(harness):
    assert "is a formula error" in harness.expect_error("user,item\n#REF!,a\n")
    assert "a spreadsheet has rounded" in harness.expect_error("user,item\n1.23457E+19,a\n")


def test_map_event_type_renames_and_skips_and_the_error_lists_every_unknown_name(harness):
    text = (
        "user,item,event\nann,a,Put In Bag\nann,b,hover\nann,c,remove_from_cart\nann,,search\nann,d,watch\n"
    )
    assert "map each of 'Put In Bag', 'hover' with --map-event-type" in harness.expect_error(text)
    report = harness.run_import(text, event_type_mapping={"put in bag": "cart", "hover": "skip"})
    assert harness.read_events("item_id", "type") == [("a", "cart"), ("d", "view")]
    assert report.files[0].left_out == {"event type hover": 1, "event type remove_from_cart": 1, "no item": 1}
    assert "must name one of" in harness.expect_error(text, event_type_mapping={"hover": "stare"})


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("order_status", ["shipped", "Cancelled", "failed"]),
        ("cancelled_at", ["", "2024-01-02 10:00", "2024-01-03"]),
        ("is_canceled", ["0", "1", "true"]),
    ],
)
def test_cancelled_orders_are_counted_and_left_out(harness, column, cells):
    report = harness.run_import(format_rows(f"order,user,item,{column}", "123", "uuu", "abc", cells))
    assert harness.read_events("item_id", "type") == [("a", "purchase")]
    assert report.files[0].left_out == {"cancelled, failed or refunded order": 2}


def test_line_that_is_cancelled_after_its_import_is_returned_once(database_harness):
    database_harness.run_import("order,user,item,status\n1,ann,a,paid\n")
    for _ in range(2):
        database_harness.run_import("order,user,item,status\n1,ann,a,refunded\n1,ann,b,cancelled\n")
        assert database_harness.read_events("item_id", "type") == [("a", "purchase"), ("a", "return")]


def test_status_of_a_loan_does_not_cancel_it(harness):
    assert harness.run_import("user,item,status\nann,a,returned\n").counts.events_stored == 1


@pytest.mark.parametrize("labels", [[1, 0, 0], [1.0, -1.0, 0.0], ["True", "False", "False"]])
def test_negative_samples_are_counted_and_left_out(harness, labels):
    report = harness.run_import(format_rows("user,item,label", "uuu", "abc", labels))
    assert harness.read_events("item_id") == [("a",)]
    assert report.files[0].left_out == {"negative label": 2}


def test_label_column_of_text_is_not_used(harness):
    assert harness.run_import("user,item,label\nann,a,Decca\n").files[0].columns["label"] == "not used"


@pytest.mark.parametrize(
    ("ratings", "expected_types"),
    [
        ([-1, -1, 2, 9], ["view", "view", "dislike", "like"]),
        ([0, 0, 2, 5], ["view", "view", "dislike", "like"]),
        (["", 2, 5], ["view", "dislike", "like"]),
        ([0, 1, 1, 1, 4, 5], ["dislike"] * 4 + ["like"] * 2),
        ([-1, 0, 1], ["dislike", "like", "like"]),
    ],
)
def test_value_beside_the_rating_scale_means_not_rated(harness, ratings, expected_types):
    harness.run_import(format_ratings(ratings))
    assert [event_type for _, event_type in harness.read_events("item_id", "type")] == expected_types


def test_unrated_value_is_remembered_and_the_flag_overrides_it(harness):
    harness.run_import(format_ratings([0, 0, 8]))
    harness.run_import(format_ratings([0], "bob"))
    harness.run_import(format_ratings([0, 0, 8], "cy"), unrated=())
    assert harness.read_events("user_id", "type")[3:5] == [("bob", "view"), ("cy", "dislike")]


@pytest.mark.parametrize("counts", [[3, 870, 2400], [1, 1, 1, 2, 3, 35, 60]])
def test_counts_in_a_rating_column_are_weights_of_views(harness, counts):
    assert "read as counts" in str(harness.run_import(format_ratings(counts)))
    assert harness.read_events("type", "weight") == [("view", count) for count in counts]


def test_weight_column_is_stored_except_in_an_orders_file(harness):
    harness.run_import("user,item,weight\nann,a,0.5\nann,b,\n")
    harness.run_import("order,user,item,weight\n1,ann,c,2.5\n")
    assert harness.read_events("item_id", "weight") == [("a", 0.5), ("b", None), ("c", None)]
    assert "a weight must be 0 or more" in harness.expect_error("user,item,weight\nann,a,-2\n")
