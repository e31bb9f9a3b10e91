import csv
import gzip
import io
import json
from datetime import UTC, datetime

import polars as pl
import pytest
import xlsxwriter
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kgserve.trainer.importing.mapping import TableKind
from kgserve.trainer.importing.opening import open_table
from kgserve.trainer.importing.options import ImportOptions
from kgserve.trainer.importing.sources import streams
from kgserve.trainer.importing.sources.base import LINE

CLEAN = "user_id,item_id,rating,timestamp\nann,007,4.5,2024-01-31 10:00:00\nZoë,NA,2,2024-02-01 11:30:00\n"
EXPECTED_EVENTS = [("Zoë", "NA", "dislike", 2.0, 1706787000.0), ("ann", "007", "like", 4.5, 1706695200.0)]
COLUMNS = ("user_id", "item_id", "type", "value", "time")
IDS = ["007", "NA", "null", "1e5", "12345678901234567890", "a/b", "Zoë", "1.50", "true"]

CSV_VARIANTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace("4.5", "4,5"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "header case": CLEAN.replace("user_id,item_id", "Customer ID,SKU"),
    "stray spaces": CLEAN.replace(",", " , "),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title above": 'Ratings, "all"\nExported 2024-02-02\n\n' + CLEAN,
    "separator hint": "sep=,\n" + CLEAN,
    "quoted": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "joined files": CLEAN.replace("\nZoë", "\nuser_id,item_id,rating,timestamp\nZoë"),
}


@pytest.mark.parametrize("text", CSV_VARIANTS.values(), ids=CSV_VARIANTS)
def test_csv_variants_give_the_same_rows(harness, text):
    harness.run_import(text)
    assert harness.read_events(*COLUMNS) == EXPECTED_EVENTS


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encoding_is_refused_until_named(harness, encoding):
    assert f"--encoding {encoding}" in harness.expect_error(CLEAN.encode(encoding))
    harness.run_import(CLEAN.encode(encoding), encoding=encoding)
    assert harness.read_events(*COLUMNS) == EXPECTED_EVENTS


def create_workbook(sheets):
    output = io.BytesIO()
    with xlsxwriter.Workbook(output, {"default_date_format": "dd/mm/yyyy hh:mm"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return output.getvalue()


def serialize_frame(extension, frame):
    if extension == "xlsx":
        return create_workbook({"Sheet": [frame.columns, *frame.rows()]})
    output = io.BytesIO()
    if extension == "parquet":
        frame.write_parquet(output)
    elif extension == "jsonl":
        frame.write_ndjson(output)
    else:
        frame.write_csv(output, separator="\t" if extension == "tsv" else ",")
    return output.getvalue()


@pytest.mark.parametrize("gzipped", [False, True])
@pytest.mark.parametrize("extension", ["csv", "tsv", "parquet", "jsonl", "xlsx"])
def test_ids_survive_every_format(harness, extension, gzipped):
    content = serialize_frame(extension, pl.DataFrame({"userId": IDS, "itemId": IDS}))
    name = f"events [1].{extension.upper()}"
    harness.run_import(
        harness.write_file(f"{name}.gz", gzip.compress(content))
        if gzipped
        else harness.write_file(name, content)
    )
    assert harness.read_events("user_id", "item_id") == [(id_text, id_text) for id_text in sorted(IDS)]


def test_json_number_keeps_its_digits(harness):
    harness.run_import(
        harness.write_file("events.jsonl", '{"user": 12345678901234567890123, "item": 1e5}\n\n')
    )
    assert harness.read_events("user_id", "item_id") == [("12345678901234567890123", "1e5")]


@pytest.mark.parametrize(("extension", "zone"), [("xlsx", None), ("parquet", None), ("parquet", UTC)])
def test_typed_cells_are_read_as_displayed(harness, extension, zone):
    frame = pl.DataFrame(
        {"user": [17850], "item": [7], "rating": [4.5], "date": [datetime(2024, 2, 1, 11, 30, tzinfo=zone)]}
    )
    harness.run_import(harness.write_file(f"events.{extension}", serialize_frame(extension, frame)))
    assert harness.read_events(*COLUMNS) == [("17850", "7", "like", 4.5, 1706787000.0)]


@pytest.mark.parametrize("extension", ["jsonl", "parquet"])
def test_nested_attributes_and_properties_are_read(harness, extension):
    frame = pl.DataFrame(
        [{"item_id": "a", "attributes": {"genre": ["Drama", "War"]}, "properties": {"stock": 3}}]
    )
    harness.run_import(items=harness.write_file(f"items.{extension}", serialize_frame(extension, frame)))
    item = harness.read_items()["a"]
    assert (item.attributes, item.properties) == ({"genre": ["Drama", "War"]}, {"stock": 3})


def test_sheet_with_most_known_columns_is_read_and_a_tie_is_an_error(harness):
    orders = [["Orders of May"], [], ["customer", "sku"], ["ann", "a"]]
    harness.run_import(harness.write_file("one.xlsx", create_workbook({"Notes": [["hello"]], "May": orders})))
    tied_path = harness.write_file(
        "two.xlsx", create_workbook({"May": orders, "June": [*orders[:3], ["bob", "b"], ["cy", ""]]})
    )
    assert "'May', 'June'. Choose with --sheet" in harness.expect_error(tied_path)
    assert "sheet June, row 5, column sku" in harness.expect_error(tied_path, sheet="June")
    assert harness.read_events("user_id") == [("ann",)]


def test_inch_mark_is_part_of_its_cell(harness):
    harness.run_import(items='sku,title\na,12" pan\nb,"7"" pan, red"\nc,lid\n')
    assert [item.title for item in harness.read_items().values()] == ['12" pan', '7" pan, red', "lid"]


@pytest.mark.parametrize(
    ("text", "expected_titles"),
    [
        ('"sku";"title"\n"a";"The \\"Red\\" Pan"\n"b";"12\\""\n"c";"Lid"\n', ['The "Red" Pan', '12"', "Lid"]),
        ('sku,title\na,"say \\"hi\\", ok"\nb,"C:\\"\n', ['say "hi", ok', "C:\\"]),
        ('sku,title\na,"The "Red" Pan"\nb,"Big" Lid\n', ['The "Red" Pan', '"Big" Lid']),
        ('sku\ttitle\na\t"Open\nb\tLid\nc\t12"\nd\t"Last\n', ['"Open', "Lid", '12"', '"Last']),
    ],
)
def test_backslash_and_stray_quotes_lose_no_row(harness, text, expected_titles):
    harness.run_import(items=text)
    assert [item.title for item in harness.read_items().values()] == expected_titles


def test_unclosed_quote_is_one_bad_row(harness):
    report = harness.run_import(items='sku,title\na,"Pan\nb,Lid\nc,Mug\n', skip_bad_rows=True)
    assert (list(harness.read_items()), report.files[0].left_out) == (["b", "c"], {"bad": 1})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("e.csv", "Title\n\nuser,item\n\na,b\nc,\n", "e.csv, line 6, column item: the cell is empty"),
        ("e.csv", 'user,item,note\na,b,"x\ny"\n,c,z\n', "e.csv, line 4, column user"),
        ("e.csv", "user,item\na,b\nc,d,e\n", "line 3: the row has too many cells"),
        ("e.csv", "user,item\na,b\nc,d,,e\n", "line 3: the row has too many cells"),
        ("e.csv", 'user,item\n"a",b\nc,d,,e\n', "line 3: the row has too many cells"),
        ("e.csv", 'user,item\na,b\nc,"d\ne,f\n', "line 3: the row has a cell that starts with a quote"),
        ("e.csv", f"user,item\na,{'x' * 257}\n", "is longer than 256 characters"),
        ("e.csv", "user,item\na,b\0c\n", "holds a NUL"),
        ("e.csv", "user,item,item\na,b,c\n", "two columns named 'item'"),
        ("e.csv", "user,item\n", "no rows below its header"),
        ("e.csv", "", "is empty"),
        ("e.csv.gz", gzip.compress(b"user,item\na,b\n", mtime=0)[:-9], "Cannot read"),
        (
            "e.jsonl",
            '{"user": "a", "item": "b"}\n\n{"user": ',
            "line 3: the row is not one whole JSON object",
        ),
        ("e.jsonl", json.dumps({"user": "\ud800", "item": "b"}), "surrogate"),
        ("e.parquet", "user,item\n", "not a Parquet file"),
        ("e.xlsx", "user,item\n", "not a workbook"),
    ],
)
def test_bad_file_error_names_the_position_and_stores_nothing(harness, name, content, message):
    assert message in harness.expect_error(harness.write_file(name, content), "sku,title\na,A\n")


def test_skip_bad_rows_counts_the_rows(harness):
    report = harness.run_import("user,item,time\na,b,\nc,,\nd,e,soon\nf,g,,h\n", skip_bad_rows=True)
    assert harness.read_events("user_id") == [("a",)]
    assert (report.files[0].rows, report.files[0].left_out) == (4, {"bad": 3})


cells = st.text('ab1,;"\n\t é', min_size=1, max_size=6).map(lambda text: f"x{text}x")


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=12), st.sampled_from(",;\t"))
def test_cells_and_line_numbers_are_independent_of_block_size(harness, monkeypatch, rows, separator):
    monkeypatch.setattr(streams, "BLOCK_CHARACTERS", 20)
    if separator == "\t":  # a tab inside quotes that span lines is read as a separator
        rows = [tuple(cell.replace("\t", " ") for cell in row) for row in rows]
    output, lines = io.StringIO(), []
    writer = csv.writer(output, delimiter=separator)
    writer.writerow(["user", "item"])
    for row in rows:
        lines.append(output.getvalue().count("\n") + 1)
        writer.writerow(row)
    chunk = open_table(
        harness.write_file("e.csv", output.getvalue()), TableKind.INTERACTIONS, ImportOptions()
    ).read_all()
    assert list(zip(chunk.get_text("user"), chunk.get_text("item"), strict=True)) == rows
    assert chunk.frame[LINE].to_list() == lines
