"""Users: key lookup, paginated event history, and merging."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, or_, select, tuple_, update

from kgserve.store.database import Database, Writer
from kgserve.store.errors import ConflictError
from kgserve.store.event_rows import deduplicate_pairs
from kgserve.store.key_cache import invalidate_key_caches
from kgserve.store.records import Event
from kgserve.store.sql import fetch_rows, insert_rows, match_any
from kgserve.store.tables import event_is_visible, event_types, events, items, user_is_visible, users

# A guest's user id is this prefix and the order id. The control character prevents collisions with real ids.
GUEST_PREFIX = "\x1fguest:"

account_key = func.coalesce(users.c.merged_into, users.c.key)

_KEYS_BY_ID = select(users.c.user_id, account_key).where(match_any(users.c.user_id, "ids"))
_SET_REVISION = (
    update(users).where(match_any(users.c.key, "keys")).values(revision=bindparam("new_revision"), since=0)
)


class EventPage(NamedTuple):
    events: list[Event]
    next_before: int | None


def find_users(connection: Connection, user_ids: Iterable[str]) -> dict[str, int]:
    """Return the account key of each known id, including users that only an unfinished import has staged."""
    return dict(fetch_rows(connection, _KEYS_BY_ID, ids=user_ids))


def find_account_ids(connection: Connection, user_ids: Iterable[str]) -> dict[str, str]:
    """Return the account's id for each of `user_ids` that is a merged visitor."""
    account = users.alias("account")
    is_merged = account.c.key == users.c.merged_into, match_any(users.c.user_id, user_ids)
    return dict(fetch_rows(connection, select(users.c.user_id, account.c.user_id).where(*is_merged)))


def add_users(writer: Writer, user_ids: Collection[str], since: int = 0) -> dict[str, int]:
    keys = {user_id: key for key, user_id in enumerate(user_ids, writer.state.last_key + 1)}
    if keys:
        writer.state.last_key += len(keys)
        rows = (
            (key, user_id, writer.revision, since, user_id.startswith(GUEST_PREFIX))
            for user_id, key in keys.items()
        )
        insert_rows(writer.connection, users, ("key", "user_id", "revision", "since", "guest"), rows)
    return keys


def touch_users(writer: Writer, keys: Collection[int]) -> None:
    """Give these users a new revision, and make visible those that only an unfinished import had staged."""
    if keys:
        writer.connection.execute(_SET_REVISION, {"keys": keys, "new_revision": writer.revision})


def find_user_keys(database: Database, user_ids: Iterable[str]) -> dict[str, int]:
    """Return the key of each visible user in `user_ids`. A merged visitor has the account's key."""
    with database.connect() as connection:
        return dict(fetch_rows(connection, _KEYS_BY_ID.where(user_is_visible), ids=user_ids))


def read_user_ids(database: Database) -> dict[int, str]:
    """Return every user's id by key, excluding guests and merged visitors."""
    accounts = select(users.c.key, users.c.user_id).where(
        user_is_visible, ~users.c.guest, users.c.merged_into.is_(None)
    )
    with database.connect() as connection:
        return dict(fetch_rows(connection, accounts.order_by(users.c.key)))


def read_interactions(database: Database, user_id: str, limit: int, before: int | None = None) -> EventPage:
    """Return a user's events, newest first. `before` is the previous page's `next_before`."""
    key = select(account_key).where(users.c.user_id == user_id).scalar_subquery()
    # An event without a time counts as older than any with one.
    time = func.coalesce(events.c.time, -(2**62))
    order = (time, events.c.sequence)
    page = select(events.c.sequence).where(events.c.user_key == key, event_is_visible)
    if before is not None:
        cursor = select(*order).where(events.c.sequence == before).correlate(None).scalar_subquery()
        page = page.where(tuple_(*order) < cursor)
    newest_first = [column.desc() for column in order]
    page = page.order_by(*newest_first).limit(limit + 1).correlate(None)
    statement = (
        select(events, items.c.item_id, event_types.c.name)
        .join(items, items.c.key == events.c.item_key)
        .join(event_types, event_types.c.key == events.c.type)
        .where(events.c.sequence.in_(page))
        .order_by(*newest_first)
    )
    with database.connect() as connection:
        rows = connection.execute(statement).all()
    page_events = [
        Event(
            user_id,
            row.item_id,
            row.name,
            row.value,
            None if row.time is None else row.time / 1e6,
            row.event_id,
            row.order_id,
            row.request_id,
            row.weight,
        )
        for row in rows[:limit]
    ]
    return EventPage(page_events, rows[limit - 1].sequence if len(rows) > limit else None)


def merge_user(database: Database, account_id: str, visitor_id: str) -> int:
    """Give the visitor's events, past and future, to the account. Returns how many events moved."""
    with database.write() as writer:
        return merge_visitor(writer, account_id, visitor_id)


def merge_visitor(writer: Writer, account_id: str, visitor_id: str) -> int:
    """`merge_user` within the caller's transaction. An event that both ids have is kept once."""
    connection = writer.connection
    keys = find_users(connection, (account_id, visitor_id))
    new_ids = [user_id for user_id in dict.fromkeys((account_id, visitor_id)) if user_id not in keys]
    keys |= add_users(writer, new_ids)
    target_key, source_key = keys[account_id], keys[visitor_id]
    if target_key == source_key:
        return 0
    if connection.scalar(select(users.c.merged_into).where(users.c.user_id == visitor_id)):
        raise ConflictError(
            f"{visitor_id!r} was merged into another account. Give each login a new visitor id."
        )
    is_alias = or_(users.c.key == source_key, users.c.merged_into == source_key)
    connection.execute(update(users).where(is_alias).values(merged_into=target_key))
    touch_users(writer, (target_key, source_key))
    invalidate_key_caches(connection)
    writer.mark_history_changed()

    source_items, target_items = (
        select(events.c.item_key).where(events.c.user_key == key) for key in (source_key, target_key)
    )
    shared_items = connection.scalars(source_items.intersect(target_items)).all()
    # An unfinished import moves its own staged rows when it commits.
    source_events = update(events).where(
        events.c.user_key == source_key, events.c.sequence <= writer.state.sequence
    )
    moved_count = connection.execute(source_events.values(user_key=target_key)).rowcount
    deduplicate_pairs(writer, [(target_key, item_key) for item_key in shared_items])
    return moved_count
