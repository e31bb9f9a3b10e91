"""Map the names in a type column or a label column to what is stored."""

from collections.abc import Mapping, Sequence

import polars as pl

from kgserve.store.errors import UserError
from kgserve.trainer.importing.cells.numbers import parse_booleans
from kgserve.trainer.importing.columns import normalize_name
from kgserve.trainer.importing.mapping import SKIP_EVENT_TYPE
from kgserve.trainer.importing.tables import Table, TableChunk

TYPE_ALIASES = {
    "view": "viewed pageview viewitem productview pv watch watched play played listen listened read",
    "click": "clicked",
    "like": "liked favorite favourite fav wishlist addtowishlist",
    "cart": "addtocart addcart",
    "purchase": "purchased buy order ordered transaction",
    "dislike": "disliked",
    "rating": "rate rated",
    "return": "returned refund refunded",
    # These show no interest in the item, or withdraw an earlier event.
    SKIP_EVENT_TYPE: "removefromcart removecart cartremove removefromwishlist unlike unfavorite impression",
}
MAX_REPORTED_TYPES = 20


def validate_event_types(
    default_type: str | None, type_mapping: Mapping[str, str], event_types: Sequence[str]
) -> None:
    """Check --type and --map-event-type against the configured `event_types`."""
    if default_type not in (None, *event_types):
        raise UserError(f"--type {default_type} is not one of {', '.join(event_types)}.")
    for name, event_type in type_mapping.items():
        if event_type not in (*event_types, SKIP_EVENT_TYPE):
            raise UserError(
                f"--map-event-type {name}={event_type} must name one of {', '.join(event_types)}, "
                f"or {SKIP_EVENT_TYPE}."
            )


class EventTypeMapper:
    """Looks names up in --map-event-type, the configured types, the export format and TYPE_ALIASES."""

    def __init__(self, table: Table, event_types: Sequence[str]) -> None:
        self._event_types = event_types
        self._flag_mapping = table.options.event_type_mapping
        aliases = {alias: name for name, names in TYPE_ALIASES.items() for alias in names.split()}
        mappings = (
            aliases,
            table.mapping.event_types,
            {name: name for name in event_types},
            self._flag_mapping,
        )
        self._types_by_name = {
            normalize_name(name) or name: event_type
            for mapping in mappings
            for name, event_type in mapping.items()
        }

    def map_names(self, names: pl.Series) -> pl.Series:
        """Return the type of each name, SKIP_EVENT_TYPE, or null for an unknown one."""
        cells = names.unique().drop_nulls()
        types = [
            self._flag_mapping.get(cell) or self._types_by_name.get(normalize_name(cell) or cell)
            for cell in cells
        ]
        return names.replace_strict(
            cells, pl.Series(types, dtype=pl.String), default=None, return_dtype=pl.String
        )

    def exclude_unmapped_rows(self, rows: TableChunk, column: str | None, types: pl.Series) -> None:
        """Skip the rows that are mapped to SKIP_EVENT_TYPE, and reject those with an unknown name."""
        names = rows.get_text(column)
        is_skipped = types == SKIP_EVENT_TYPE
        for name in names.filter(is_skipped).unique(maintain_order=True):
            rows.skip_rows(is_skipped & (names == name), f"event type {name[:60]}")
        is_unknown = types.is_null() & names.is_not_null() & ~rows.excluded_mask
        if not is_unknown.any():
            return
        unknown_names = (
            names.filter(is_unknown).unique(maintain_order=True).head(MAX_REPORTED_TYPES).str.head(60)
        )
        problem = (
            f"is not one of the event types {', '.join(self._event_types)} (map each of "
            f"{', '.join(map(repr, unknown_names))} with --map-event-type NAME=TYPE, or "
            f"NAME={SKIP_EVENT_TYPE} to leave its rows out; the setting event_weights adds a positive type; "
            "if this column is not the type, pass --column type=)"
        )
        rows.reject_rows(is_unknown, column, problem)


def parse_labels(cells: pl.Series) -> pl.Series:
    """Return True for 1 or yes, False for 0, -1 or no, and null for any other cell."""
    numbers = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    numbers = numbers.fill_null(parse_booleans(cells)) if numbers.count() < cells.count() else numbers
    return pl.select(pl.when(numbers.is_in([1.0, 0.0, -1.0])).then(numbers > 0)).to_series()
