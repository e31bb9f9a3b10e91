"""The steps that unpack nested values: lists of objects, and pairs of a name and a value."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from kgserve.trainer.importing.columns import normalize_name
from kgserve.trainer.importing.exports.export_frame import ExportFrame
from kgserve.trainer.importing.exports.expressions import split_list
from kgserve.trainer.importing.items.reader import make_relation_name
from kgserve.trainer.importing.mapping import Treatment

_JSON_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
_ROW_INDEX = "row_index"
# An option with one of these names would be read as a role or a status.
RESERVED_NAMES = ("title", "name", "price", "stock", "quantity", "status", "group", "parent")


@dataclass(frozen=True)
class ExplodeObjects:
    """Make a row of each object in the list `column`. Its `fields` override the columns of the same names.

    The list is either JSON text or, from a nested source, the aligned list columns `COLUMN.FIELD`.
    """

    column: str
    fields: Sequence[str]

    def apply(self, frame: ExportFrame) -> None:
        self._decode_json(frame)
        requested_names = [name for names in frame.context.options.columns.values() for name in names]
        requested_fields = [re.sub(rf"^{self.column}\W", "", name) for name in requested_names if name]
        list_columns = {
            field: column
            for field in [*self.fields, *requested_fields]
            if (column := frame.find_column(f"{self.column}.{field}"))
        }
        if not list_columns:
            return
        lists = [pl.col(column).cast(pl.List(pl.String)) for column in dict.fromkeys(list_columns.values())]
        indices = pl.int_ranges(pl.max_horizontal(1, *(values.list.len() for values in lists)))
        aligned_lists = (values.fill_null([]).list.gather(indices, null_on_oob=True) for values in lists)
        frame.rows = frame.rows.with_columns(aligned_lists).explode(*set(list_columns.values()))
        for field, column in list_columns.items():
            frame.set_column(field, frame.evaluate(pl.coalesce(column, field)))

    def _decode_json(self, frame: ExportFrame) -> None:
        column = frame.find_column(self.column)
        if column is None or frame.rows.schema[column] != pl.String:
            return
        decoded_cells = [decode_json(cell or "[]") for cell in frame.rows[column]]
        is_valid = [
            isinstance(cell, list) and all(isinstance(element, dict) for element in cell)
            for cell in decoded_cells
        ]
        frame.reject_rows(f"has no JSON array of objects in {column}", ~pl.Series(is_valid, dtype=pl.Boolean))
        object_lists = [cell for cell, valid in zip(decoded_cells, is_valid, strict=True) if valid]
        for field in self.fields:
            name = f"{column}.{field}"
            if frame.find_column(name) is None:
                values = [[_get_text(element, field) for element in objects] for objects in object_lists]
                frame.set_column(name, pl.Series(values, dtype=pl.List(pl.String)))
        frame.input_columns.add(column)


def decode_json(cell: str) -> Any:
    """Return the JSON value with numbers as text, or None if `cell` is not JSON."""
    try:
        return _JSON_DECODER.decode(cell)
    except (ValueError, RecursionError):
        return None


def _get_text(json_object: dict[str, Any], key: str) -> str | None:
    value = json_object.get(key)
    return value.strip() or None if isinstance(value, str) else None


@dataclass(frozen=True)
class PivotNumberedPairs:
    """Make an attribute column of each name in column pairs such as `Option1 Name` and `Option1 Value`.

    The templates have `{}` for the number. `separator` splits a value into several.
    """

    name_template: str
    value_template: str
    separator: str | None = None
    placeholder_value: str = ""  # a value that the platform writes for "no option"

    def apply(self, frame: ExportFrame) -> None:
        numbers = dict.fromkeys(re.findall(r"[0-9]+", " ".join(frame.columns)))
        pair_frames = []
        for number in numbers:
            name, value = self.name_template.format(number), self.value_template.format(number)
            if not (frame.find_column(name) and frame.find_column(value)):
                continue
            cell = pl.col(value).replace(self.placeholder_value, None)
            values = split_list(cell, self.separator) if self.separator else pl.concat_list(cell)
            pairs = pl.DataFrame({"name": frame.evaluate(pl.col(name)), "value": frame.evaluate(values)})
            pair_frames.append(pairs.with_row_index(_ROW_INDEX).explode("value"))
        if pair_frames:
            added_columns = add_pair_columns(frame, pl.concat(pair_frames), prefix="option")
            frame.treatments |= dict.fromkeys(added_columns, Treatment.ATTRIBUTE)


@dataclass(frozen=True)
class PivotAssignments:
    """Make a column of each name in cells such as `color=Red,material="Wool"|"Silk"`."""

    column: str

    def apply(self, frame: ExportFrame) -> None:
        if not frame.find_column(self.column):
            return
        assignments = pl.col(self.column).str.replace_all(r",\s*([A-Za-z]\w*=)", "\x1f$1").str.split("\x1f")
        parts = frame.evaluate(assignments).to_frame("text").with_row_index(_ROW_INDEX).explode("text")
        pairs = parts.select(
            _ROW_INDEX,
            name=pl.col("text").str.extract(r"^([^=]+)="),
            value=pl.col("text").str.extract(r"(?s)=(.*)").str.split("|"),
        ).explode("value")
        unquoted_value = pl.col("value").str.replace(r'(?s)^"(.*)"$', "$1").str.replace_all('""', '"')
        add_pair_columns(frame, pairs.with_columns(unquoted_value), prefix="additional")


@dataclass(frozen=True)
class PivotJson:
    """Where `column` holds JSON text, make a list of an array and a column of each key of an object."""

    column: str

    def apply(self, frame: ExportFrame) -> None:
        column = frame.find_column(self.column)
        if column is None or frame.rows.schema[column] != pl.String:
            return
        if not frame.rows[column].str.contains(r"^(\[|\{|null$)").all():
            return
        pairs = []
        for row_index, cell in enumerate(frame.rows[column]):
            decoded = decode_json(cell or "null")
            members = decoded if isinstance(decoded, dict) else {None: decoded}
            for key, member in members.items():
                name = column if key is None else f"{column}.{key}"
                values = member if isinstance(member, list) else [member]
                texts = [json.dumps(value) if isinstance(value, bool) else value for value in values]
                pairs += [(row_index, name, text) for text in texts if isinstance(text, str)]
        frame.rows = frame.rows.drop(column)
        schema = {_ROW_INDEX: pl.UInt32, "name": pl.String, "value": pl.String}
        add_pair_columns(frame, pl.DataFrame(pairs, schema, orient="row"), prefix=column)


def add_pair_columns(frame: ExportFrame, pairs: pl.DataFrame, prefix: str) -> list[str]:
    """Add a column for each name in `pairs` of row_index, name and value. Return the added columns.

    A name that the frame already has gets `prefix`. A column is a list only if a row has several values.
    """
    pairs = pairs.with_columns(pl.col("value").str.strip_chars().replace("", None)).drop_nulls()
    existing_names = {*map(normalize_name, frame.columns), *RESERVED_NAMES}
    columns = {
        name: make_relation_name(f"{prefix} {name}" if normalize_name(name) in existing_names else name)
        for name in pairs["name"].unique(maintain_order=True)
    }
    pairs = pairs.with_columns(pl.col("name").replace(columns))
    row_indices = frame.rows.with_row_index(_ROW_INDEX).select(_ROW_INDEX)
    added_series = []
    for (column,), column_pairs in pairs.group_by("name", maintain_order=True):
        grouped = column_pairs.group_by(_ROW_INDEX).agg("value")
        values = row_indices.join(grouped, on=_ROW_INDEX, how="left", maintain_order="left")["value"]
        added_series.append((values if (values.list.len() > 1).any() else values.list.first()).alias(column))
    frame.rows = frame.rows.with_columns(added_series)
    return [series.name for series in added_series]


@dataclass(frozen=True)
class StripPrefix:
    """Rename the columns that start with `prefix` to the rest of their name, unless that is in use."""

    prefix: str

    def apply(self, frame: ExportFrame) -> None:
        for column in frame.columns:
            if (name := column.removeprefix(self.prefix)) != column and frame.find_column(name) is None:
                frame.rows = frame.rows.rename({column: name})
