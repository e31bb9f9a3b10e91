"""Choose the reader for a file by its extension."""

import re
from pathlib import Path

from kgserve.store.errors import UserError
from kgserve.trainer.importing.options import ImportOptions
from kgserve.trainer.importing.sources import streams
from kgserve.trainer.importing.sources.base import TableSource
from kgserve.trainer.importing.sources.delimited import open_delimited
from kgserve.trainer.importing.sources.frames import open_parquet
from kgserve.trainer.importing.sources.headers import HeaderRule
from kgserve.trainer.importing.sources.json_files import open_json
from kgserve.trainer.importing.sources.product_feed import FEED_EXTENSIONS, open_product_feed
from kgserve.trainer.importing.sources.workbook import open_workbook

PARQUET_EXTENSIONS = (".parquet", ".pq")
JSON_EXTENSIONS = (".json", ".jsonl", ".ndjson")
WORKBOOK_EXTENSIONS = (".xlsx", ".xlsm", ".xls", ".ods")
TEXT_EXTENSIONS = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data")
TABLE_EXTENSIONS = (*PARQUET_EXTENSIONS, *JSON_EXTENSIONS, *WORKBOOK_EXTENSIONS, *TEXT_EXTENSIONS)

# How a file starts that is not delimited text: (pattern, what it is and what to do).
OTHER_CONTENT = (
    (rb"PK\x03\x04", "a zip archive or a workbook. End its name in .zip, .xlsx or .ods"),
    (rb"\xd0\xcf\x11\xe0", "an Office document. If it is a workbook, end its name in .xls"),
    (rb"\x1f\x8b", "compressed with gzip. End its name in .gz"),
    (rb"PAR1[\x00-\x1f]", "a Parquet file. End its name in .parquet"),
    (rb"SQLite format 3\x00", "a SQLite database. Read it with --source-url sqlite:///FILE and a query"),
    (rb"7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd|.{257}ustar[\x00 ]", "an archive. Extract its files"),
    (rb"%PDF-|\x89PNG|\xff\xd8\xff|\{\\rtf", "a document or an image. Export the table as CSV"),
    (
        rb"\s*<(?:[?!]|[A-Za-z][\w:-]*(?:>\s*<|\s+[\w:-]+=))",
        "XML or HTML. End a product feed's name in .xml, or export the table as CSV",
    ),
    (rb'\s*\[?\s*\{\s*"', "JSON. End its name in .json"),
    (rb"\s*(?:-- |/\*).*?(?:CREATE TABLE|INSERT INTO)|CREATE TABLE |INSERT INTO ", "a SQL dump. Export CSV"),
)


def open_file(path: Path, options: ImportOptions, rule: HeaderRule) -> TableSource:
    extension = streams.get_extension(path)
    if extension in PARQUET_EXTENSIONS:
        return open_parquet(path)
    if extension in JSON_EXTENSIONS:
        return open_json(path, options.encoding, rule.known_names)
    if extension in WORKBOOK_EXTENSIONS:
        return open_workbook(path, options.sheet, rule)
    if extension in FEED_EXTENSIONS:
        return open_product_feed(path)
    _reject_non_table_content(path)
    return open_delimited(path, options.encoding, rule)


def _reject_non_table_content(path: Path) -> None:
    with streams.open_bytes(path) as file:
        start = file.read(4096).removeprefix(b"\xef\xbb\xbf")
    for pattern, description in OTHER_CONTENT:
        if re.match(pattern, start, re.DOTALL):
            raise UserError(f"{path} is not delimited text: it is {description}.")
