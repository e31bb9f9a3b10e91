"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

KEY = sa.BigInteger().with_variant(sa.Integer, "sqlite")
ID = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "api_keys",
        sa.Column("key_id", ID, nullable=False),
        sa.Column("digest", ID, nullable=False),
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("revoked_at", sa.BigInteger()),
        sa.PrimaryKeyConstraint("key_id"),
        sa.UniqueConstraint("digest"),
    )
    op.create_table(
        "assignments",
        sa.Column("user_id", ID, nullable=False),
        sa.Column("experiment", ID, nullable=False),
        sa.Column("arm", ID, nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("lists", sa.BigInteger(), nullable=False),
        sa.Column("clicked", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("user_id", "experiment"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "entities",
        sa.Column("key", KEY, autoincrement=False, nullable=False),
        sa.Column("name", ID, nullable=False),
        sa.PrimaryKeyConstraint("key"),
        sa.UniqueConstraint("name"),
    )
    op.create_table(
        "event_types",
        sa.Column("key", KEY, autoincrement=False, nullable=False),
        sa.Column("name", ID, nullable=False),
        sa.PrimaryKeyConstraint("key"),
        sa.UniqueConstraint("name"),
    )
    op.create_table(
        "events",
        sa.Column("sequence", KEY, autoincrement=False, nullable=False),
        sa.Column("user_key", sa.BigInteger(), nullable=False),
        sa.Column("item_key", sa.BigInteger(), nullable=False),
        sa.Column("time", sa.BigInteger()),
        sa.Column("type", sa.SmallInteger(), nullable=False),
        sa.Column("value", sa.Double()),
        sa.Column("event_id", ID),
        sa.Column("order_id", ID),
        sa.Column("request_id", ID),
        sa.PrimaryKeyConstraint("sequence"),
    )
    op.create_index(
        "events_by_event_id",
        "events",
        ["event_id"],
        sqlite_where=sa.text("event_id IS NOT NULL"),
        postgresql_where=sa.text("event_id IS NOT NULL"),
    )
    op.create_index(
        "events_by_order_id",
        "events",
        ["order_id"],
        sqlite_where=sa.text("order_id IS NOT NULL"),
        postgresql_where=sa.text("order_id IS NOT NULL"),
    )
    op.create_index(
        "events_by_request_id",
        "events",
        ["request_id"],
        sqlite_where=sa.text("request_id IS NOT NULL"),
        postgresql_where=sa.text("request_id IS NOT NULL"),
    )
    op.create_index(
        "events_by_user", "events", ["user_key", "item_key", "type", "time"], postgresql_include=["sequence"]
    )
    op.create_table(
        "experiments",
        sa.Column("name", ID, nullable=False),
        sa.Column("arms", sa.JSON(), nullable=False),
        sa.Column("sources", sa.JSON(), nullable=False),
        sa.Column("started_at", sa.BigInteger(), nullable=False),
        sa.Column("stopped_at", sa.BigInteger()),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "facts",
        sa.Column("name", ID, nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "items",
        sa.Column("key", KEY, autoincrement=False, nullable=False),
        sa.Column("item_id", ID, nullable=False),
        sa.Column("title", sa.Text()),
        sa.Column("attributes", sa.JSON(), server_default="{}", nullable=False),
        sa.Column("properties", sa.JSON(), server_default="{}", nullable=False),
        sa.Column("entity", ID),
        sa.Column("group", ID),
        sa.Column("repeatable", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("hidden", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("delisted", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("deleted", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("links_revision", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
        sa.UniqueConstraint("item_id"),
    )
    op.create_index(
        "items_by_entity",
        "items",
        ["entity"],
        sqlite_where=sa.text("entity IS NOT NULL"),
        postgresql_where=sa.text("entity IS NOT NULL"),
    )
    op.create_index("ix_items_revision", "items", ["revision"])
    op.create_table(
        "list_counts",
        sa.Column("hour", sa.BigInteger(), nullable=False),
        sa.Column("version", ID, nullable=False),
        sa.Column("source", ID, nullable=False),
        sa.Column("lists", sa.BigInteger(), nullable=False),
        sa.Column("clicked", sa.BigInteger(), nullable=False),
        sa.Column("bought", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("hour", "version", "source"),
    )
    op.create_table(
        "relations",
        sa.Column("key", KEY, autoincrement=False, nullable=False),
        sa.Column("name", ID, nullable=False),
        sa.PrimaryKeyConstraint("key"),
        sa.UniqueConstraint("name"),
    )
    op.create_table(
        "runs",
        sa.Column("key", KEY, autoincrement=False, nullable=False),
        sa.Column("started_at", sa.BigInteger(), nullable=False),
        sa.Column("finished_at", sa.BigInteger()),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("version", ID),
        sa.Column("message", sa.Text()),
        sa.Column("data_revision", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_table(
        "served_lists",
        sa.Column("request_id", ID, nullable=False),
        sa.Column("user_id", ID),
        sa.Column("version", ID, nullable=False),
        sa.Column("source", ID, nullable=False),
        sa.Column("experiment", ID),
        sa.Column("clicked", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("bought", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.PrimaryKeyConstraint("request_id"),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "served_lists_by_user_id",
        "served_lists",
        ["user_id"],
        sqlite_where=sa.text("user_id IS NOT NULL"),
        postgresql_where=sa.text("user_id IS NOT NULL"),
    )
    op.create_table(
        "state",
        sa.Column("key", KEY, autoincrement=False, nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("catalogue_revision", sa.BigInteger(), nullable=False),
        sa.Column("import_revision", sa.BigInteger(), nullable=False),
        sa.Column("sequence", sa.BigInteger(), nullable=False),
        sa.Column("last_key", sa.BigInteger(), nullable=False),
        sa.Column("events", sa.BigInteger(), nullable=False),
        sa.Column("pending_import", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_table(
        "tombstones",
        sa.Column("digest", ID, nullable=False),
        sa.Column("erased_at", sa.BigInteger(), nullable=False),
        sa.Column("last_time", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_table(
        "triples",
        sa.Column("head", KEY, autoincrement=False, nullable=False),
        sa.Column("relation", KEY, autoincrement=False, nullable=False),
        sa.Column("tail", KEY, autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("head", "relation", "tail"),
        sqlite_with_rowid=False,
    )
    op.create_index("triples_by_tail", "triples", ["tail"])
    op.create_table(
        "users",
        sa.Column("key", KEY, autoincrement=False, nullable=False),
        sa.Column("user_id", ID, nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("since", sa.BigInteger(), nullable=False),
        sa.Column("guest", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("merged_into", sa.BigInteger()),
        sa.PrimaryKeyConstraint("key"),
        sa.UniqueConstraint("user_id"),
    )
    op.create_index(
        "users_by_merged_into",
        "users",
        ["merged_into"],
        sqlite_where=sa.text("merged_into IS NOT NULL"),
        postgresql_where=sa.text("merged_into IS NOT NULL"),
    )
    op.create_table(
        "versions",
        sa.Column("name", ID, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("manifest", sa.JSON(), nullable=False),
        sa.Column("verdict", sa.JSON(), nullable=False),
        sa.Column("live", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("promoted_at", sa.BigInteger()),
        sa.Column("retired_at", sa.BigInteger()),
        sa.Column("rolled_back", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.execute("INSERT INTO state VALUES (1, 0, 0, 0, 0, 0, 0, 0)")
