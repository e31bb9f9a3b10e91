"""Metarank's event log, which mixes item, user, ranking and interaction records."""

import polars as pl

from kgserve.trainer.importing.exports.declaration import ExportFormat, match_columns
from kgserve.trainer.importing.exports.expressions import is_one_of
from kgserve.trainer.importing.exports.nested_steps import StripPrefix
from kgserve.trainer.importing.exports.steps import DropColumns, MergeRows, SkipRows
from kgserve.trainer.importing.mapping import TableKind

_SIGNATURES = [
    match_columns("event", "id", "timestamp", "item", "type"),
    lambda columns: {"event", "item"} <= set(columns) and any(name.startswith("fields.") for name in columns),
]

INTERACTIONS = ExportFormat(
    name="metarank",
    title="Metarank events",
    kind=TableKind.INTERACTIONS,
    signatures=_SIGNATURES,
    steps=[
        *(
            SkipRows(f"{kind} record", is_one_of("event", kind))
            for kind in ("item", "metadata", "user", "ranking")
        ),
        SkipRows("no user or session", pl.coalesce("user", "session").is_null()),
    ],
    roles={
        "user_id": "user",
        "anonymous_id": "session",
        "item_id": "item",
        "type": "type",
        "timestamp": "timestamp",
        "event_id": "id",
        "quantity": "fields.count",
    },
)

ITEMS = ExportFormat(
    name="metarank",
    title="Metarank events",
    kind=TableKind.ITEMS,
    signatures=_SIGNATURES,
    steps=[
        SkipRows("not an item record", ~is_one_of("event", "item", "metadata")),
        DropColumns(["event", "id", "timestamp", "user", "session", "ranking", "type", "tenant"]),
        StripPrefix("fields."),
        MergeRows("item", "merged into a later record of the item"),
    ],
    roles={"item_id": "item"},
)
