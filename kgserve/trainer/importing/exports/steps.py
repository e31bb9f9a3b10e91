"""The general steps of a declaration: they compute columns, skip rows and relate variants."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import polars as pl

from kgserve.trainer.importing.cells.timestamps import TimestampParser
from kgserve.trainer.importing.columns import normalize_name
from kgserve.trainer.importing.exports.export_frame import UNPUBLISHED, ExportFrame
from kgserve.trainer.importing.exports.expressions import parse_number, select_lowest
from kgserve.trainer.importing.sources.base import LINE
from kgserve.trainer.importing.tables import Table, TableChunk

SECONDS_PER_DAY = 86_400


class Step(Protocol):
    def apply(self, frame: ExportFrame) -> None: ...


@dataclass(frozen=True)
class Update:
    """Replace each of the columns that the file has, in order."""

    expressions: Mapping[str, pl.Expr]

    def apply(self, frame: ExportFrame) -> None:
        for name, expression in self.expressions.items():
            if frame.find_column(name):
                frame.set_column(name, frame.evaluate(expression))


@dataclass(frozen=True)
class Derive:
    """Add or replace each column, in order. An expression none of whose inputs exists adds no column."""

    expressions: Mapping[str, pl.Expr]

    def apply(self, frame: ExportFrame) -> None:
        for name, expression in self.expressions.items():
            if frame.has_input(expression):
                frame.set_column(name, frame.evaluate(expression))


@dataclass(frozen=True)
class Unpublish:
    """Hide the items for which `condition` holds and show the others, if the file has any of its inputs."""

    condition: pl.Expr

    def apply(self, frame: ExportFrame) -> None:
        Derive({UNPUBLISHED: self.condition}).apply(frame)
        frame.roles["unpublished"] = UNPUBLISHED


@dataclass(frozen=True)
class Unescape:
    """Replace `pattern` by its first group in every text cell."""

    pattern: str

    def apply(self, frame: ExportFrame) -> None:
        frame.rows = frame.rows.with_columns(pl.col(pl.String).str.replace(self.pattern, "$1"))


@dataclass(frozen=True)
class SkipRows:
    """Leave out the rows for which `condition` holds, if the file has any of its inputs."""

    reason: str
    condition: pl.Expr

    def apply(self, frame: ExportFrame) -> None:
        if frame.has_input(self.condition):
            frame.skip_rows(self.reason, frame.evaluate(self.condition))


@dataclass(frozen=True)
class SkipRowsWithout:
    """Leave out the rows in which `role`, by default the column `column`, is empty."""

    role: str
    column: str
    reason: str

    def apply(self, frame: ExportFrame) -> None:
        if column := frame.find_role_column(self.role, self.column):
            frame.skip_rows(self.reason, frame.rows[column].is_null())


@dataclass(frozen=True)
class Inherit:
    """Fill each empty cell from the first of the rows with the same `group` that has a value.

    Only rows for which `is_parent` holds give values. Columns whose normalized name matches
    `excluded_pattern` are not inherited.
    """

    group: pl.Expr
    excluded_pattern: str
    is_parent: pl.Expr | None = None

    def apply(self, frame: ExportFrame) -> None:
        groups = frame.evaluate(self.group)
        is_parent = groups.is_not_null()
        if self.is_parent is not None:
            is_parent &= frame.evaluate(self.is_parent)
        parent_rows = (
            frame.rows.filter(is_parent).drop(LINE).with_columns(groups.filter(is_parent).alias(LINE))
        )
        parent_values = parent_rows.group_by(LINE).agg(pl.all().drop_nulls().first())
        inherited = groups.to_frame(LINE).join(parent_values, on=LINE, how="left", maintain_order="left")
        frame.rows = frame.rows.with_columns(
            pl.coalesce(frame.rows[column], inherited[column]).alias(column)
            for column in frame.columns
            if not re.fullmatch(self.excluded_pattern, normalize_name(column))
        )


@dataclass(frozen=True)
class MergeRows:
    """Merge the rows of each item id into one, which has the last value of each column.

    With `stock` and `price` the rows are variants: the item has their total stock, their lowest price, the
    union of their lists and options, and the first value of any other column.
    """

    item_id: str
    reason: str
    stock: str | None = None
    price: str | None = None

    def apply(self, frame: ExportFrame) -> None:
        id_column = frame.find_role_column("item_id", self.item_id)
        if id_column is None:
            return
        item_ids = frame.rows[id_column]
        is_repeated = item_ids.is_not_null() & ~item_ids.is_first_distinct()
        if not is_repeated.any():
            return
        keys = pl.select(pl.struct(id=item_ids, line=pl.when(item_ids.is_null()).then(frame.rows[LINE])))
        aggregations = [self._aggregate_column(frame, column) for column in frame.columns]
        merged_rows = frame.rows.group_by(keys.to_series().alias("_key"), maintain_order=True).agg(
            pl.col(LINE).first(), *aggregations
        )
        frame.skip_rows(self.reason, is_repeated)
        frame.rows = merged_rows.drop("_key")

    def _aggregate_column(self, frame: ExportFrame, column: str) -> pl.Expr:
        cells = pl.selectors.by_name(column).as_expr()
        if self.stock is None or self.price is None:
            return cells.drop_nulls().last()
        if column == frame.find_column(self.price):
            return select_lowest(cells)
        if column == frame.find_column(self.stock):
            quantities = parse_number(cells)
            total = quantities.clip(lower_bound=0).sum().cast(pl.String)
            # An empty cell is unlimited stock, and a cell that is no number has to reach the validation.
            non_numeric = cells.filter(quantities.is_null()).first()
            merged = pl.when(quantities.has_nulls()).then(non_numeric).otherwise(total)
            return pl.when(pl.len() > 1).then(merged).otherwise(cells.first()).alias(column)
        if column == UNPUBLISHED:
            return cells.all()
        if isinstance(frame.rows.schema[column], pl.List):
            cells = cells.explode()
        if isinstance(frame.rows.schema[column], pl.List) or column in frame.treatments:
            return cells.drop_nulls().unique(maintain_order=True)
        return cells.drop_nulls().first()


@dataclass(frozen=True)
class ApplySalePrice:
    """Replace `price` by `sale_price` where the time of the import is between `start` and `end`.

    An `end` without a time of day includes that day.
    """

    price: str
    sale_price: str
    start: str
    end: str

    def apply(self, frame: ExportFrame) -> None:
        if not frame.find_column(self.sale_price):
            return
        has_sale = frame.evaluate(pl.col(self.sale_price).is_not_null())
        start_times, end_times = (self._parse_bound(frame, name, has_sale) for name in (self.start, self.end))
        has_clock = frame.evaluate(pl.col(self.end).str.contains(r"[1-9][0-9]*:|:0?[1-9]"))
        end_times += (~has_clock).cast(pl.Float64) * SECONDS_PER_DAY
        now = time.time()
        is_active = has_sale & (start_times <= now).fill_null(True) & (end_times > now).fill_null(True)
        frame.set_column(
            self.price, frame.evaluate(pl.when(is_active).then(self.sale_price).otherwise(self.price))
        )

    @staticmethod
    def _parse_bound(frame: ExportFrame, name: str, has_sale: pl.Series) -> pl.Series:
        cells = frame.evaluate(pl.when(has_sale).then(name)).alias(frame.find_column(name) or name)
        rows = frame.rows.select(LINE, cells)
        source = replace(frame.context.source, columns=[cells.name], read_frames=lambda: iter([rows]))
        table = Table(source, replace(frame.context.options, skip_bad_rows=False))
        return TimestampParser(table, cells.name, allow_future=True).parse_chunk(TableChunk(table, rows))


@dataclass(frozen=True)
class DropColumns:
    """Remove those of `names` that the file has, and the columns that are empty in all remaining rows."""

    names: Sequence[str]

    def apply(self, frame: ExportFrame) -> None:
        empty_columns = [column for column in frame.columns if not frame.rows[column].count()]
        frame.rows = frame.rows.drop({*filter(None, map(frame.find_column, self.names)), *empty_columns})
