"""The schema. Times are microseconds since 1970 UTC.

Writers lock the single row of `state`, so sequences and revisions increase in commit order and a reader can
tail either. An import stages its rows far above `state.sequence`, and makes them visible by advancing it.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    MetaData,
    SmallInteger,
    Table,
    Text,
    false,
    select,
    text,
)

metadata = MetaData()

# In SQLite only INTEGER makes a primary key an alias of the rowid.
Key = BigInteger().with_variant(Integer, "sqlite")
Id = Text().with_variant(Text(collation="C"), "postgresql")


def _required(name: str, column_type: Any, **options: Any) -> Column[Any]:
    return Column(name, column_type, nullable=False, **options)


def _flag(name: str) -> Column[bool]:
    return _required(name, Boolean, server_default=false())


def _key(name: str = "key") -> Column[int]:
    return Column(name, Key, primary_key=True, autoincrement=False)


def _sparse_index(table: str, column: str, *other_columns: str) -> Index:
    not_null = text(f'"{column}" IS NOT NULL')
    name = f"{table}_by_{column}"
    return Index(name, column, *other_columns, sqlite_where=not_null, postgresql_where=not_null)


def _vocabulary(name: str) -> Table:
    return Table(name, metadata, _key(), _required("name", Id, unique=True))


state = Table(
    "state",
    metadata,
    _key(),
    # Revisions are derived from the clock, so that a restored database never repeats one.
    _required("revision", BigInteger),  # of the last change to the training data
    _required("catalogue_revision", BigInteger),
    _required("import_revision", BigInteger),  # an import changes every user's revision at once
    _required("sequence", BigInteger),  # of the last visible event
    _required("last_key", BigInteger),  # the last user key, so that no deleted key is reused
    _required("events", BigInteger),
    _required("pending_import", BigInteger),  # the revision at which an unfinished import began, or 0
    # Of the last erasure, merge, correction or import: a change that a reader of new sequences would miss.
    _required("history_revision", BigInteger, server_default="0"),
)

# Key-value metadata that persists between runs, such as band edges. The JSON is in a text
# column, since SQLite would convert a bare JSON number in any other type of column.
facts = Table("facts", metadata, Column("name", Id, primary_key=True), _required("value", Text))

event_types = _vocabulary("event_types")
relations = _vocabulary("relations")
entities = _vocabulary("entities")

users = Table(
    "users",
    metadata,
    _key(),
    _required("user_id", Id, unique=True),
    _required("revision", BigInteger),
    _required("since", BigInteger),  # the user exists once state.sequence reaches this
    _flag("guest"),
    Column("merged_into", BigInteger),  # the account's key; an account is never itself merged
    _sparse_index("users", "merged_into"),
)

tombstones = Table(
    "tombstones",
    metadata,
    Column("digest", Id, primary_key=True),  # a keyed hash of the erased id
    _required("erased_at", BigInteger),
    _required("last_time", BigInteger),  # erased_at, or the time of an erased event that was later
)

items = Table(
    "items",
    metadata,
    _key(),
    _required("item_id", Id, unique=True),
    Column("title", Text),
    _required("attributes", JSON, server_default="{}"),
    _required("properties", JSON, server_default="{}"),
    Column("entity", Id),
    Column("group", Id),
    _flag("repeatable"),
    _flag("hidden"),
    _flag("delisted"),  # hidden by --sync, until an items file has it again
    _flag("deleted"),
    _required("revision", BigInteger, index=True),  # 0 for a key reserved by an unfinished import
    _required("links_revision", BigInteger),
    # With hidden and delisted, the reasons to hide an item. records.Item describes each.
    _flag("unpublished"),
    _flag("parent_unpublished"),
    _flag("non_product"),
    _flag("uncatalogued"),
    Column("source", Id),
    *(Column(name, Text) for name in ("description", "url", "image")),
    # In seconds, as records.Item has them.
    *(Column(name, Double) for name in ("published_at", "expires_at", "created_at")),
    _sparse_index("items", "entity"),
    _sparse_index("items", "group"),
    Index("items_by_source", "source", "delisted", "non_product", "uncatalogued"),
)

triples = Table(
    "triples",
    metadata,
    _key("head"),
    _key("relation"),
    _key("tail"),
    Index("triples_by_tail", "tail"),
    sqlite_with_rowid=False,
)

events = Table(
    "events",
    metadata,
    _key("sequence"),
    _required("user_key", BigInteger),
    _required("item_key", BigInteger),
    Column("time", BigInteger),  # null where a file gave none
    _required("type", SmallInteger),
    Column("value", Double),
    Column("event_id", Id),
    Column("order_id", Id),
    Column("request_id", Id),
    Column("time_is_arrival", Boolean),  # true if the event was posted without a timestamp, else null
    Column("weight", Double),  # multiplies the weight of the type; null counts as 1
    # A covering index for reading histories.
    Index(
        "events_by_user",
        *("user_key", "item_key", "type", "time", "value", "weight"),
        postgresql_include=["sequence"],
    ),
    _sparse_index("events", "event_id", "user_key"),
    _sparse_index("events", "order_id", "item_key", "user_key"),
    _sparse_index("events", "request_id"),
)

api_keys = Table(
    "api_keys",
    metadata,
    Column("key_id", Id, primary_key=True),
    _required("digest", Id, unique=True),
    _required("scope", Text),
    _required("name", Text),
    _required("created_at", BigInteger),
    Column("revoked_at", BigInteger),
)

versions = Table(
    "versions",
    metadata,
    Column("name", Id, primary_key=True),
    _required("created_at", BigInteger),
    _required("manifest", JSON),
    _required("verdict", JSON),
    _flag("live"),
    Column("promoted_at", BigInteger),
    Column("retired_at", BigInteger),
    _flag("rolled_back"),
)

comparisons = Table(
    "comparisons",
    metadata,
    Column("version", Id, primary_key=True),
    Column("baseline", Id, primary_key=True),
    _required("created_at", BigInteger),
    _required("result", JSON),
)

runs = Table(
    "runs",
    metadata,
    _key(),
    _required("started_at", BigInteger),
    Column("finished_at", BigInteger),
    _required("status", Text),
    Column("version", Id),
    Column("message", Text),
    _required("data_revision", BigInteger),  # state.revision when the run began
)

served_lists = Table(
    "served_lists",
    metadata,
    Column("request_id", Id, primary_key=True),  # begins with the time, so rows arrive and expire in order
    Column("user_id", Id),
    _required("version", Id),  # empty where no version served the list
    _required("source", Id),
    Column("experiment", Id),
    _flag("clicked"),
    _flag("bought"),
    Column("placement", Id),
    _sparse_index("served_lists", "user_id"),
    sqlite_with_rowid=False,
)

# Totals of served_lists. They have no user ids, so they are kept after the lists expire.
list_counts = Table(
    "list_counts",
    metadata,
    Column("hour", BigInteger, primary_key=True),  # since 1970
    Column("version", Id, primary_key=True),
    Column("source", Id, primary_key=True),
    _required("lists", BigInteger),
    _required("clicked", BigInteger),
    _required("bought", BigInteger),
)

# The same totals for the lists that have a placement.
placement_counts = Table(
    "placement_counts",
    metadata,
    Column("hour", BigInteger, primary_key=True),  # since 1970
    Column("placement", Id, primary_key=True),
    _required("lists", BigInteger),
    _required("clicked", BigInteger),
    _required("bought", BigInteger),
)

placements = Table(
    "placements", metadata, Column("name", Id, primary_key=True), _required("definition", JSON)
)

# Totals of the dated events, maintained by online/event_counts.py.
event_counts = Table(
    "event_counts",
    metadata,
    Column("hour", BigInteger, primary_key=True),  # since 1970
    Column("type", SmallInteger, primary_key=True),
    _required("events", BigInteger),
)

experiments = Table(
    "experiments",
    metadata,
    Column("name", Id, primary_key=True),
    _required("arms", JSON),  # a list of objects; one with a "version" keeps that version from being pruned
    _required("sources", JSON),  # the list sources that the experiment includes
    _required("started_at", BigInteger),
    Column("stopped_at", BigInteger),
)

assignments = Table(
    "assignments",
    metadata,
    Column("user_id", Id, primary_key=True),
    Column("experiment", Id, primary_key=True),
    _required("arm", Id),
    _required("time", BigInteger),  # of the user's first list in the experiment
    _required("lists", BigInteger),
    _required("clicked", BigInteger),
    sqlite_with_rowid=False,
)

# Every read of events or users filters on one of these, to exclude an unfinished import.
last_sequence = select(state.c.sequence).correlate(None).scalar_subquery()
event_is_visible = events.c.sequence <= last_sequence
user_is_visible = users.c.since <= last_sequence
