"""Read JSON Lines files and JSON documents."""

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from kgserve.store.errors import UserError
from kgserve.trainer.importing.columns import normalize_name
from kgserve.trainer.importing.sources import streams
from kgserve.trainer.importing.sources.base import TableSource
from kgserve.trainer.importing.sources.records import NumberedRecord, spool_records

MAX_DOCUMENT_CHARACTERS = 128_000_000  # a document is decoded in memory
NOT_AN_OBJECT_ERROR = "is not one whole JSON object"

# Numbers stay text, so that the ids 1e5 and 12345678901234567890123 keep their digits.
_decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)


def open_json(path: Path, encoding: str | None, known_names: Collection[str]) -> TableSource:
    """Read one object from each line, or else the whole file as one document."""
    with streams.open_text(path, encoding) as file:
        start = file.read(streams.MAX_LINE_CHARACTERS)
        first_line, _, remainder = start.lstrip().partition("\n")
        if not first_line or (remainder.strip() and isinstance(_decode_line(first_line), dict)):
            return spool_records(str(path), _read_lines(path, encoding))
        blocks = [start]
        while block := file.read(streams.BLOCK_CHARACTERS):
            blocks.append(block)
            if sum(map(len, blocks)) > MAX_DOCUMENT_CHARACTERS:
                raise UserError(
                    f"{path} is one JSON document of more than {MAX_DOCUMENT_CHARACTERS:,} characters. "
                    "Convert it to JSON Lines, with one object on each line: jq -c '.[]' does that."
                )
    try:
        document = _decoder.decode("".join(blocks))
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path}, line {error.lineno}, column {error.colno} is not valid JSON: {error.msg}. "
            "Write an array of objects, or one object on each line."
        ) from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply to be a table.") from None
    records = enumerate(_extract_records(document, known_names), 1)
    return spool_records(
        str(path),
        ((number, record if isinstance(record, dict) else NOT_AN_OBJECT_ERROR) for number, record in records),
        "record",
    )


def _decode_line(line: str) -> Any:
    try:
        return _decoder.decode(line)
    except (ValueError, RecursionError):
        return None


def _read_lines(path: Path, encoding: str | None) -> Iterator[NumberedRecord]:
    with streams.open_text(path, encoding) as file:
        for line_number, line in enumerate(streams.iter_lines(file, path), 1):
            if not line.isspace():
                record = _decode_line(line)
                yield line_number, record if isinstance(record, dict) else NOT_AN_OBJECT_ERROR


def _extract_records(document: Any, known_names: Collection[str]) -> list[Any]:
    """Return the rows of an array, of an API response that wraps one, or of a DataFrame's `to_json`."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    values = list(document.values())
    columns, rows = document.get("columns"), document.get("data")
    if _is_list_of(columns, str) and _is_list_of(rows, list):
        return [dict(zip(document["columns"], row, strict=False)) for row in document["data"]]
    if _is_list_of(values, dict) and all(key.isdigit() for value in values for key in value):
        row_keys = dict.fromkeys(key for value in values for key in value)
        return [{name: cells.get(key) for name, cells in document.items()} for key in row_keys]
    arrays = [value for value in values if _is_list_of(value, dict)]
    is_record = any(
        normalize_name(key) in known_names and isinstance(value, str) for key, value in document.items()
    )
    return arrays[0] if len(arrays) == 1 and not is_record else [document]


def _is_list_of(value: Any, element_type: type) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(element, element_type) for element in value)
    )
