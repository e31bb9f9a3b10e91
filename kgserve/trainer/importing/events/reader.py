"""Read a table of interactions or order lines as typed batches of events."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from kgserve.store.database import Database
from kgserve.store.event_types import DEFAULT_RATING_THRESHOLD, resolve_event_type
from kgserve.trainer.importing import columns
from kgserve.trainer.importing.cells.ids import is_zero_dominant
from kgserve.trainer.importing.cells.numbers import is_numeric, parse_numbers
from kgserve.trainer.importing.cells.timestamps import TimestampParser
from kgserve.trainer.importing.events import cancellations, types
from kgserve.trainer.importing.events.line_items import NO_ITEM_REASON
from kgserve.trainer.importing.events.ratings import (
    RatingInterpretation,
    are_counts,
    describe_ratings,
    interpret_ratings,
)
from kgserve.trainer.importing.events.time_columns import choose_time_column, find_clock_column
from kgserve.trainer.importing.tables import Table, TableChunk


class EventBatch(NamedTuple):
    events: pl.DataFrame  # with the columns of `BulkImport.add_events`
    is_local_time: bool  # whether the source names no time zone


class InteractionReader:
    """Detects the table's column roles on construction. Call `interpret_ratings`, then `iter_batches`."""

    def __init__(
        self,
        table: Table,
        event_types: Sequence[str],
        shared_columns: Sequence[str] = (),
        database: Database | None = None,
    ) -> None:
        """`database` has the orders of earlier imports, which this table may cancel."""
        self.table = table
        self.database = database
        self.roles = roles = self._detect_roles(shared_columns)
        inferred_type = "purchase" if "order_id" in roles else "rating" if "rating" in roles else "view"
        self.default_type = table.options.event_type or table.mapping.default_event_type or inferred_type
        self.type_mapper = types.EventTypeMapper(table, event_types)
        self.rating_column = roles.get("rating", roles.get("value"))
        self.ratings = RatingInterpretation()
        self.clock_column = find_clock_column(table, roles["timestamp"]) if "timestamp" in roles else None
        self.timestamps = (
            TimestampParser(table, roles["timestamp"], self.clock_column) if "timestamp" in roles else None
        )
        self.title_counts: list[pl.DataFrame] = []
        self.guest_row_count = 0
        self.id_suffixes: set[str] = set()  # such as ".0", removed from user ids by --whole-ids

    def _detect_roles(self, shared_columns: Sequence[str]) -> dict[str, str]:
        table = self.table
        roles = table.detect_roles(columns.EVENT_ROLES, shared_columns)
        has_no_users = (
            "" in table.options.columns.get("user_id", []) or table.mapping.roles.get("user_id", "") is None
        )
        if "user_id" not in roles and "anonymous_id" in roles and not has_no_users:
            roles["user_id"] = roles.pop("anonymous_id")
        table.require_roles(roles, *(() if has_no_users and "order_id" in roles else ["user_id"]), "item_id")
        # These roles have ambiguous names. Unless declared, they also need the right kind of table or cells.
        label_cells = table.get_sample(roles.get("label"))
        is_plausible = {
            "weight": is_numeric(table.get_sample(roles.get("weight")))
            and ("type" in roles or not {"order_id", "quantity"} & roles.keys()),  # else it is in kilograms
            "label": not {"type", "rating"} & roles.keys()
            and 0 < types.parse_labels(label_cells).count() == label_cells.count(),
        }
        for role in is_plausible.keys() & roles.keys():
            if not (is_plausible[role] or table.is_declared(role)):
                del roles[role]
        if time_column := choose_time_column(table, roles):
            roles["timestamp"] = time_column
        return roles

    def interpret_ratings(
        self, previous: RatingInterpretation, threshold: float | None
    ) -> RatingInterpretation:
        """Scan the table's ratings. Return their interpretation, or `previous` if there are none."""
        self.ratings = previous
        is_view_table = self.table.options.event_type not in (None, "rating") and "rating" in self.roles
        if self.rating_column is None or not (
            self.default_type == "rating" or "type" in self.roles or is_view_table
        ):
            return previous
        counts: Counter[float] = Counter()
        for rows in self.table.iter_chunks():
            ratings = parse_numbers(rows, self.rating_column)
            if "type" in self.roles:
                event_types = self.type_mapper.map_names(rows.get_text(self.roles["type"]))
                ratings = ratings.filter(event_types.fill_null(self.default_type) == "rating")
            counts.update(dict(ratings.drop_nulls().value_counts().rows()))
        is_scale_given = threshold is not None or self.table.options.event_type == "rating"
        if not is_scale_given and not {"type", "weight"} & self.roles.keys() and are_counts(counts):
            self._read_ratings_as_weights(max(counts))
        elif counts and (self.default_type == "rating" or "type" in self.roles):
            self.ratings = interpret_ratings(counts, previous, threshold, self.table.options.unrated)
            describe_ratings(self.table.report, self.ratings, counts)
        return self.ratings

    def _read_ratings_as_weights(self, max_value: float) -> None:
        column = self.roles["weight"] = self.roles.pop("rating" if "rating" in self.roles else "value")
        self.rating_column = None
        self.default_type = self.table.options.event_type or "view"
        self.table.report.add_note(
            f"{column} has values up to {max_value:g} that fit no rating scale, so they are read as counts: "
            "the weights of the events. --rating-threshold makes them ratings."
        )

    def iter_batches(self) -> Iterator[EventBatch]:
        for rows in self.table.iter_chunks():
            events = self._read_events(rows)
            self.table.report.types.update(dict(events["type"].value_counts().rows()))
            self.guest_row_count += events["user_id"].null_count()
            if "title" in self.roles:
                self.title_counts.append(events.drop_nulls("title").group_by("item_id", "title").len())
            yield EventBatch(events.drop("title"), bool(self.timestamps and self.timestamps.has_local_times))
        if not self.table.report.rows:
            raise self.table.make_empty_error()
        self._write_report_notes()

    def get_most_frequent_titles(self) -> list[tuple[str, str]]:
        """Return each item's most frequent title, since order lines also hold remarks such as "damaged"."""
        if not self.title_counts:
            return []
        counts = (
            pl.concat(self.title_counts).group_by("item_id", "title").sum().sort("item_id", "len", "title")
        )
        return counts.unique("item_id", keep="last", maintain_order=True).select("item_id", "title").rows()

    def _read_events(self, rows: TableChunk) -> pl.DataFrame:
        roles = self.roles
        event_types = self._read_types(rows)
        item_ids = rows.remove_placeholders(rows.read_ids(roles["item_id"]), roles["item_id"])
        order_ids, event_ids = (
            rows.remove_placeholders(rows.read_ids(column), column, is_zero_suspect=True)
            for column in (roles.get("order_id"), roles.get("event_id"))
        )
        if "status" in roles or "cancelled" in roles:
            event_types = self._apply_cancellations(rows, event_types, order_ids, item_ids)
        rows.reject_rows(rows.get_text(roles["item_id"]).is_null(), roles["item_id"], "is empty")
        rows.skip_rows(item_ids.is_null(), NO_ITEM_REASON)
        events = pl.DataFrame(
            {
                "user_id": self._read_user_ids(rows, order_ids),
                "item_id": item_ids,
                "event_id": event_ids,
                "order_id": order_ids,
                "title": rows.get_normalized_text(roles.get("title")),
                "type": event_types,
                "rating": parse_numbers(rows, self.rating_column),
                "quantity": parse_numbers(rows, roles.get("quantity", roles.get("value"))),
                "weight": parse_numbers(rows, roles.get("weight")),
                "time": self.timestamps.parse_chunk(rows) if self.timestamps else parse_numbers(rows, None),
            }
        )
        rows.reject_rows(
            events["weight"] < 0, roles.get("weight"), "is negative, and a weight must be 0 or more"
        )
        events = self._check_ratings(rows, events)
        event_type, quantity = pl.col("type"), pl.col("quantity")
        if "quantity" in roles:
            rows.skip_rows((events["type"] == "purchase") & (events["quantity"] == 0), "quantity of 0")
        if "type" not in roles and "quantity" in roles:
            # Whatever --type says, a negative quantity reverses a sale.
            is_reversal = (quantity < 0) & (event_type != "rating")
            events = events.with_columns(
                type=pl.when(is_reversal).then(pl.lit("purchase")).otherwise(event_type)
            )
        value = pl.when(event_type == "rating").then("rating").otherwise(quantity.fill_null(pl.col("rating")))
        events = rows.drop_excluded(events.with_columns(value=value).drop("rating", "quantity"))
        return _resolve_types(
            events, self.ratings.rule.threshold if self.ratings.rule else DEFAULT_RATING_THRESHOLD
        )

    def _read_types(self, rows: TableChunk) -> pl.Series:
        """Return each row's type, and exclude the rows that are no event."""
        roles = self.roles
        names = rows.get_text(roles.get("type"))
        event_types = self.type_mapper.map_names(names)
        if "type" in roles:
            # A log also has events that concern no item, such as page views and searches.
            has_no_item = rows.get_text(roles["item_id"]).is_null()
            if has_no_item.any():
                is_other_name = names.str.to_lowercase().ne_missing(event_types) & event_types.ne_missing(
                    "purchase"
                )
                rows.skip_rows(has_no_item & is_other_name, NO_ITEM_REASON)
            self.type_mapper.exclude_unmapped_rows(rows, roles["type"], event_types)
        event_types = event_types.fill_null(self.default_type)
        if "label" in roles:
            cells = rows.get_text(roles["label"])
            labels = types.parse_labels(cells)
            rows.reject_rows(
                labels.is_null() & cells.is_not_null(), roles["label"], "is not a label of 1 or 0"
            )
            rows.skip_rows(~labels, "negative label")
        return event_types

    def _apply_cancellations(
        self, rows: TableChunk, event_types: pl.Series, order_ids: pl.Series, item_ids: pl.Series
    ) -> pl.Series:
        """Skip the cancelled sales. Return `event_types`, with `return` for those that are already stored."""
        status_column = self.roles.get("status")
        is_cancelled = cancellations.is_cancelled_status(rows.get_text(status_column))
        if (
            columns.normalize_name(status_column or "") == "status"
        ):  # in a table of loans, "returned" is normal
            is_cancelled &= event_types == "purchase"
        is_cancelled |= cancellations.is_cancellation(rows.get_text(self.roles.get("cancelled")))
        is_cancelled &= (event_types == "purchase") | ("type" not in self.roles)
        # A row with a negative quantity is itself the return, and must stay to cancel the purchase.
        is_cancelled &= ~(parse_numbers(rows, self.roles.get("quantity")) < 0).fill_null(False)
        if self.database and is_cancelled.any():
            is_stored = cancellations.is_stored_line(
                self.database, order_ids.set(~is_cancelled, None), item_ids
            )
            event_types, is_cancelled = event_types.set(is_stored, "return"), is_cancelled & ~is_stored
        rows.skip_rows(is_cancelled, cancellations.CANCELLED_REASON)
        return event_types

    def _read_user_ids(self, rows: TableChunk, order_ids: pl.Series) -> pl.Series:
        """Return each row's user id, or else its anonymous id. With neither, an order is a guest's."""
        column, anonymous_column = self.roles.get("user_id"), self.roles.get("anonymous_id")
        cells = rows.read_ids(column)
        user_ids = rows.remove_placeholders(
            cells,
            column,
            is_zero_suspect=bool(anonymous_column) or "order_id" in self.roles,
            is_zero_placeholder=is_zero_dominant(cells),
        )
        if anonymous_column:
            anonymous_cells = rows.read_ids(anonymous_column)
            user_ids = user_ids.fill_null(rows.remove_placeholders(anonymous_cells, anonymous_column))
        has_no_owner = user_ids.is_null() & order_ids.is_null()
        problem = "is empty, and the row has no order to make it a guest's"
        if "order_id" not in self.roles:
            problem = "is empty (if another column identifies visitors, pass --column anonymous_id=NAME)"
        rows.reject_rows(has_no_owner & cells.is_null(), column, problem)
        rows.skip_rows(has_no_owner, "no user")
        if self.table.options.whole_ids:
            self.id_suffixes.update(
                rows.get_text(column).str.extract("^[0-9]+([.,]0+)$").drop_nulls().unique()
            )
        return user_ids

    def _check_ratings(self, rows: TableChunk, events: pl.DataFrame) -> pl.DataFrame:
        """Make views of the rows that are not rated, and reject the ratings outside the scale."""
        is_rating, ratings = events["type"] == "rating", events["rating"]
        if not is_rating.any():
            return events
        is_unrated = ratings.is_in(list(self.ratings.unrated_values)).fill_null(False)
        if "type" not in self.roles and self.rating_column:
            is_unrated |= ratings.is_null()
        is_unrated &= is_rating
        is_rating &= ~is_unrated
        rows.reject_rows(is_rating & ratings.is_null(), self.rating_column, "holds no rating")
        if self.ratings.rule:
            minimum, maximum, _ = self.ratings.rule
            rows.reject_rows(
                is_rating & ~ratings.is_between(minimum, maximum),
                self.rating_column,
                f"is outside the rating scale of {minimum:g} to {maximum:g} (for another scale, pass its "
                '--rating-threshold; if the value means "not rated", pass it as --unrated; if the values are '
                "counts, pass --type view)",
            )
        return events.with_columns(
            pl.when(is_unrated).then(pl.lit("view")).otherwise("type").alias("type"),
            pl.when(~is_unrated).then(pl.col("rating", "quantity")),
        )

    def _write_report_notes(self) -> None:
        report = self.table.report
        column_roles = {column: role for role, column in self.roles.items()} | {
            self.clock_column: "time of day"
        }
        report.columns = {column: column_roles.get(column, "not used") for column in self.table.columns}
        if (
            "type" not in self.roles
            and self.default_type != "rating"
            and not self.table.mapping.default_event_type
        ):
            reason = (
                "The file has an order column" if "order_id" in self.roles else "The file has no type column"
            )
            reason = "As --type says" if self.table.options.event_type else reason
            report.add_note(
                f"{reason}: each row is a {self.default_type}. --type sets the type of rows not yet imported."
            )
        if self.guest_row_count:
            report.add_note(
                f"{self.guest_row_count:,} rows have no customer: each of their orders is a one-off guest."
            )
        if self.timestamps is None:
            report.add_note(
                "No column is known as the time. --column timestamp=NAME names one for rows not yet imported."
            )


def _resolve_types(events: pl.DataFrame, rating_threshold: float) -> pl.DataFrame:
    """Apply `resolve_event_type` to each distinct type and value."""
    if not events["value"].count():
        return events
    distinct = events.select("type", "value").unique()
    names = [resolve_event_type(name, value, rating_threshold) for name, value in distinct.iter_rows()]
    resolved = distinct.with_columns(resolved=pl.Series(names, dtype=pl.String))
    events = events.join(resolved, on=["type", "value"], nulls_equal=True, maintain_order="left")
    return events.with_columns(type="resolved").drop("resolved")
