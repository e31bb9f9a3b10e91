from kgserve.trainer.importing.sources import streams

PARTIAL_EXPORT = "SKU,Name,Stock,Backorders allowed?\nlamp,Lamp,0,notify\n"


def test_format_option_applies_a_format_that_is_not_detected(harness):
    harness.run_import(items=PARTIAL_EXPORT)
    assert harness.read_available_ids() == set()
    harness.run_import("user,item\nann,lamp\n", PARTIAL_EXPORT, format_name="woocommerce")
    assert harness.read_available_ids() == {"lamp"}


def test_generic_format_disables_detection(harness):
    harness.run_import(items="Handle,Variant SKU,Option1 Value\ntee,T1,S\n", format_name="generic")
    assert harness.read_items()["T1"].attributes == {"option1_value": ["S"]}


def test_format_that_is_unknown_or_fits_no_file_is_refused(harness):
    assert "shopify, woocommerce" in harness.expect_error(items=PARTIAL_EXPORT, format_name="shopfy")
    assert "--interactions" in harness.expect_error(items=PARTIAL_EXPORT, format_name="ga4")


def test_header_is_found_below_a_title(harness):
    harness.run_import("Export of 1 May\n\nt_dat;customer_id;article_id\n2020-01-01;c;a\n")
    assert harness.read_events("type") == [("purchase",)]


def test_skipped_rows_are_counted_once_across_chunks(harness, monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_CHARACTERS", 200)
    rows = [f"p{n},view_item,{'cup' if n % 4 == 0 else ''},13/01/2024\n" for n in range(100)]
    report = harness.run_import("user_pseudo_id,event_name,item_id,event_timestamp\n" + "".join(rows))
    assert (report.files[0].rows, report.files[0].left_out) == (100, {"no item": 75})
    assert report.counts.events_stored == 25


def test_row_with_too_many_cells_is_still_refused(harness):
    assert "line 3: the row has too many cells" in harness.expect_error(
        items="Handle,Title,Variant SKU\ncup,Cup,C\njar,Jar, large,J\n"
    )
