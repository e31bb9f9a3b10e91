"""Typed frames, JSON, archives and files that are not tables."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest
import xlsxwriter

from kgserve.trainer.importing.sources import json_files, streams
from kgserve.trainer.importing.sources.frames import spool_frames, wrap_frame

EVENTS = b"user,item\nann,a\nbob,b\n"
RECORDS = [{"sku": "a", "brand": "Acme"}, {"sku": "b", "brand": "Birch"}]


def create_zip(members):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return output.getvalue()


def test_typed_frame_gives_the_same_events_as_its_csv(harness):
    frame = pl.DataFrame(
        {
            "user_id": [17850.0, None],
            "item_id": pl.Series([7, 8], dtype=pl.UInt8),
            "order_id": pl.Series(["A", "B"], dtype=pl.Categorical),
            "quantity": [Decimal("2.50"), Decimal(1)],
            "timestamp": [datetime(2024, 2, 1, 11, 30, tzinfo=UTC), None],
            "shipped": [date(2024, 2, 3), None],
        }
    )
    harness.run_import(wrap_frame("orders", frame))
    text = "user_id,item_id,order_id,quantity,timestamp\n17850,7,A,2.5,2024-02-01T11:30Z\n,8,B,1,\n"
    counts = harness.run_import(text).counts
    assert (counts.events_stored, counts.events_corrected, counts.events_repeated) == (0, 0, 2)


def test_spooled_frames_are_consumed_once_and_may_differ_in_columns_and_types(harness):
    frames = iter(
        [
            pl.DataFrame({"sku": [1], "genre": [None]}),
            pl.DataFrame({"sku": ["x"], "genre": ["War"], "stock": [3]}),
            pl.DataFrame({"sku": [2], "genre": [["A|B", "C, D"]]}),
        ]
    )
    harness.run_import(items=spool_frames("query", frames))
    assert harness.read_attributes() == {"1": {}, "x": {"genre": ["War"]}, "2": {"genre": ["A|B", "C, D"]}}


def test_error_in_a_frame_names_the_source_and_row(harness):
    frames = [pl.DataFrame({"user": ["a"], "item": [item_id]}) for item_id in ("b", None)]
    assert "query, row 2, column item: the cell is empty" in harness.expect_error(
        spool_frames("query", frames)
    )


@pytest.mark.parametrize(
    "document",
    [
        RECORDS,
        {"page": 1, "products": RECORDS},
        {"columns": ["sku", "brand"], "index": [0, 1], "data": [["a", "Acme"], ["b", "Birch"]]},
        {"sku": {"0": "a", "1": "b"}, "brand": {"0": "Acme", "1": "Birch"}},
    ],
    ids=["array", "wrapped array", "pandas split", "pandas columns"],
)
@pytest.mark.parametrize("indent", [None, 2])
def test_json_document_gives_its_rows(harness, document, indent):
    harness.run_import(items=harness.write_file("items.json", json.dumps(document, indent=indent)))
    assert harness.read_attributes() == {"a": {"brand": ["Acme"]}, "b": {"brand": ["Birch"]}}


@pytest.mark.parametrize("extension", ["jsonl", "parquet"])
def test_nested_lists_and_objects_give_entities(harness, extension):
    record = {
        "sku": "a",
        "categories": [["Home", "Kitchen"], ["Gifts"]],
        "authors": [{"author_id": "7"}],
        "genres": [{"id": 16, "name": "War"}, {"id": 35, "name": "Drama"}],
        "maker": {"brand": "Acme"},
    }
    path = harness.directory / f"items.{extension}"
    getattr(pl.DataFrame([record]), "write_ndjson" if extension == "jsonl" else "write_parquet")(path)
    harness.run_import(items=path)
    assert harness.read_attributes()["a"] == {
        "categories": ["Home", "Kitchen", "Gifts"],
        "authors": ["7"],
        "genres": ["War", "Drama"],
        "maker_brand": ["Acme"],
    }


def test_json_order_gives_one_event_for_each_line_item(harness):
    orders = [
        {"order_id": 1, "customer": {"id": "ann"}, "line_items": [{"sku": "a"}, {"sku": "b", "quantity": 2}]},
        {"order_id": 2, "customer": {"id": "bob"}, "line_items": []},
    ]
    report = harness.run_import(harness.write_file("orders.json", json.dumps(orders)))
    assert harness.read_events("user_id", "item_id", "value") == [("ann", "a", None), ("ann", "b", 2)]
    assert report.files[0].left_out == {"no item": 1}


def test_list_literal_in_the_item_column_gives_one_event_for_each_id(harness):
    harness.run_import("user,items\nann,\"['a', 'b']\"\nbob,['a']\n")
    assert harness.read_events("user_id", "item_id") == [("ann", "a"), ("ann", "b"), ("bob", "a")]


def test_broken_json_line_is_a_bad_row(harness):
    path = harness.write_file(
        "e.jsonl", '{"user": "a", "item": "b"}\n{"user": \n{"user": "c", "item": "d"}\n'
    )
    assert harness.run_import(path, skip_bad_rows=True).files[0].left_out == {"bad": 1}
    assert harness.read_events("user_id") == [("a",), ("c",)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("e.csv.bz2", bz2.compress(EVENTS)),
        ("e.csv.xz", lzma.compress(EVENTS)),
        ("export.zip", create_zip({"data/": "", "data/e.csv": EVENTS, "__MACOSX/._e.csv": "x"})),
        ("export.zip", create_zip({"e.jsonl": '{"user":"ann","item":"a"}\n{"user":"bob","item":"b"}'})),
    ],
    ids=["bzip2", "xz", "zip", "zip of JSON Lines"],
)
def test_compressed_file_is_read(harness, name, content):
    harness.run_import(harness.write_file(name, content))
    assert harness.read_events("user_id", "item_id") == [("ann", "a"), ("bob", "b")]


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        (
            "two.zip",
            create_zip({"a.csv": EVENTS, "b.csv": EVENTS}),
            "zip archive of 2 files ('a.csv', 'b.csv')",
        ),
        ("broken.zip", EVENTS, "not a zip file"),
        ("items.csv", create_zip({"a.csv": EVENTS}), "a zip archive or a workbook"),
        ("items.csv", gzip.compress(EVENTS, mtime=0), "compressed with gzip"),
        ("items.csv", "<!DOCTYPE html>\n<title>\nitem\n</title>\n", "XML or HTML"),
        ("items.txt", json.dumps(RECORDS, indent=1), "it is JSON"),
        ("items.sql", "-- dump\nCREATE TABLE items (\nsku\n);\n", "a SQL dump"),
        ("notes.txt", "Read this first.\n\nitem\nis the next word.\n", "has no item_id column"),
    ],
    ids=range(8),
)
def test_file_that_is_not_a_table_is_refused_with_its_cause(harness, name, content, expected_message):
    assert expected_message in harness.expect_error(items=harness.write_file(name, content))


@pytest.mark.parametrize(
    ("name", "start"),
    [("e.csv.gz", b""), ("e.csv.gz", EVENTS), ("e.jsonl.gz", b""), ("e.jsonl.gz", b'{"user":1,"item":2}\n')],
)
def test_overlong_line_is_refused_before_its_end_is_read(harness, monkeypatch, name, start):
    for limit_name in ("MAX_LINE_CHARACTERS", "BLOCK_CHARACTERS"):
        monkeypatch.setattr(streams, limit_name, 1000)
    monkeypatch.setattr(json_files, "MAX_DOCUMENT_CHARACTERS", 1000)
    truncated_content = gzip.compress(start + b"x" * 1_000_000)[:-9]  # reading to its end is another error
    assert "more than 1,000 characters" in harness.expect_error(harness.write_file(name, truncated_content))


def test_workbook_with_a_distant_stray_cell_is_refused_with_its_position(harness):
    path = harness.directory / "items.xlsx"
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column(0, 0, ["sku", "a"])
        sheet.write("XFD1048576", "x")
    assert "column XFD and row 1048576" in harness.expect_error(items=path)


def test_formula_error_in_a_workbook_is_a_bad_cell_and_not_an_empty_one(harness):
    path = harness.directory / "items.xlsx"
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["sku", "stock"])
        sheet.write("A2", "a")
        sheet.write_formula("B2", "=1/0", None, "#DIV/0!")
    assert "row 2, column stock: '#DIV/0!' is not a number" in harness.expect_error(items=path)
