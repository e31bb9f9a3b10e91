"""The schema changes since release 0.1.0."""

import json
import time

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

DAY = 86_400_000_000  # in microseconds


def upgrade() -> None:
    _upgrade_events()
    _upgrade_items()
    _add_item_fields()
    _create_statistics_tables()
    _create_placement_tables()
    op.execute(
        "UPDATE runs SET status = 'promoted' WHERE status = 'rejected' "
        "AND version IN (SELECT name FROM versions WHERE promoted_at IS NOT NULL)"
    )


def _create_statistics_tables() -> None:
    version_name = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.create_table(
        "comparisons",
        sa.Column("version", version_name, primary_key=True),
        sa.Column("baseline", version_name, primary_key=True),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("result", sa.JSON(), nullable=False),
    )
    op.create_table(
        "event_counts",
        sa.Column("hour", sa.BigInteger(), primary_key=True),
        sa.Column("type", sa.SmallInteger(), primary_key=True),
        sa.Column("events", sa.BigInteger(), nullable=False),
    )


def _create_placement_tables() -> None:
    placement_name = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.create_table(
        "placements",
        sa.Column("name", placement_name, primary_key=True),
        sa.Column("definition", sa.JSON(), nullable=False),
    )
    op.create_table(
        "placement_counts",
        sa.Column("hour", sa.BigInteger(), primary_key=True),
        sa.Column("placement", placement_name, primary_key=True),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("lists", "clicked", "bought")),
    )
    op.add_column("served_lists", sa.Column("placement", placement_name))


def _upgrade_events() -> None:
    op.add_column("state", sa.Column("history_revision", sa.BigInteger(), server_default="0", nullable=False))
    op.add_column("events", sa.Column("time_is_arrival", sa.Boolean()))
    op.add_column("events", sa.Column("weight", sa.Double()))
    for name in ("events_by_user", "events_by_event_id", "events_by_order_id"):
        op.drop_index(name, "events")

    # Only the API accepted times more than a year ahead. Such an event would outrank every later one.
    now = time.time_ns() // 1000
    op.execute(f"UPDATE events SET time = {now}, time_is_arrival = TRUE WHERE time > {now + 366 * DAY}")
    op.execute(f"UPDATE tombstones SET last_time = erased_at WHERE last_time > {now + 366 * DAY}")

    op.create_index(
        "events_by_user",
        "events",
        ["user_key", "item_key", "type", "time", "value", "weight"],
        postgresql_include=["sequence"],
    )
    for columns in (["event_id", "user_key"], ["order_id", "item_key", "user_key"]):
        condition = sa.text(f"{columns[0]} IS NOT NULL")
        op.create_index(
            f"events_by_{columns[0]}", "events", columns, sqlite_where=condition, postgresql_where=condition
        )


def _upgrade_items() -> None:
    """Give each reason to hide an item its own column. The set of hidden items does not change."""
    for name in ("unpublished", "parent_unpublished", "non_product", "uncatalogued"):
        op.add_column("items", sa.Column(name, sa.Boolean(), server_default=sa.false(), nullable=False))
    op.add_column("items", sa.Column("source", sa.Text().with_variant(sa.Text(collation="C"), "postgresql")))
    condition = sa.text('"group" IS NOT NULL')
    op.create_index("items_by_group", "items", ["group"], sqlite_where=condition, postgresql_where=condition)
    _infer_item_sources()
    _move_unpublished_ids()
    op.create_index("items_by_source", "items", ["source", "delisted", "non_product", "uncatalogued"])


def _add_item_fields() -> None:
    """A stored property with the name of a new field stays a property, so no item becomes ineligible."""
    for name in ("description", "url", "image"):
        op.add_column("items", sa.Column(name, sa.Text()))
    for name in ("published_at", "expires_at", "created_at"):
        op.add_column("items", sa.Column(name, sa.Double()))
    # A revision is a time in microseconds, and links_revision is the earliest one that an item has.
    op.execute("UPDATE items SET created_at = links_revision / 1e6 WHERE NOT deleted")


def _infer_item_sources() -> None:
    """Revision 0001 does not record which input named an item, so its fields must tell."""
    op.execute(
        """UPDATE items SET source = CASE
            WHEN CAST(attributes AS TEXT) <> '{}' OR CAST(properties AS TEXT) <> '{}' OR "group" IS NOT NULL
                OR hidden OR repeatable THEN 'catalogue'
            WHEN entity IS NOT NULL THEN 'graph'
            ELSE 'event' END
        WHERE NOT deleted"""
    )
    # An item with only a title is from the catalogue, unless imported order lines may have given the title.
    connection = op.get_bind()
    has_only_title = "source <> 'catalogue' AND title IS NOT NULL"
    catalogued_count, titled_count = (
        connection.execute(sa.text(f"SELECT count(*) FROM items WHERE {condition}")).scalar_one()
        for condition in ("source = 'catalogue'", has_only_title)
    )
    if titled_count <= catalogued_count or not connection.scalar(
        sa.text("SELECT import_revision FROM state")
    ):
        op.execute(f"UPDATE items SET source = 'catalogue' WHERE {has_only_title}")


def _move_unpublished_ids() -> None:
    """Revision 0001 sets `hidden` for a draft, and lists its id under "unlisted" in the fact item_columns."""
    connection = op.get_bind()
    value = connection.scalar(sa.text("SELECT value FROM facts WHERE name = 'item_columns'"))
    item_columns = json.loads(value or "{}")
    if item_ids := item_columns.pop("unlisted", []):
        connection.execute(
            sa.text(
                "UPDATE items SET hidden = FALSE, unpublished = TRUE WHERE hidden AND item_id = :item_id"
            ),
            [{"item_id": item_id} for item_id in item_ids],
        )
    op.execute(
        """UPDATE items SET unpublished = FALSE, parent_unpublished = TRUE
        WHERE unpublished AND "group" <> item_id
            AND "group" IN (SELECT item_id FROM items WHERE unpublished AND "group" = item_id)"""
    )
    connection.execute(
        sa.text("UPDATE facts SET value = :value WHERE name = 'item_columns'"),
        {"value": json.dumps(item_columns)},
    )
