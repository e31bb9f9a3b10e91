"""Erasing a user from the tables and, on SQLite, from the database's files."""

from sqlalchemy import delete, func, or_, select

from kgserve.store import sqlite_files, tables
from kgserve.store.cleanup import remove_abandoned_files
from kgserve.store.database import Database, Writer
from kgserve.store.errors import ConflictError, UnavailableError
from kgserve.store.event_rows import delete_empty_guests
from kgserve.store.identity import ORDER_TIME_TOLERANCE
from kgserve.store.key_cache import invalidate_key_caches
from kgserve.store.online.event_counts import recount_events
from kgserve.store.sql import fetch_rows, match_any
from kgserve.store.tables import events, items, users
from kgserve.store.tombstones import LINE_SEPARATOR, Tombstone, write_tombstones
from kgserve.store.users import GUEST_PREFIX, find_account_ids, find_users

# A larger SQLite file is rebuilt by the next `clean_up_storage`, because writers wait for the rebuild.
MAX_IMMEDIATE_VACUUM_BYTES = 64 * 2**20


def erase_user(database: Database, user_id: str) -> int:
    """Erase an account and the visitors merged into it. Returns how many events were erased.

    An unknown id gets a tombstone too, since a later file may contain it. The id of a merged visitor raises
    ConflictError, because its events can no longer be told from the account's.
    """
    with database.write() as writer:
        if account_id := find_account_ids(writer.connection, [user_id]).get(user_id):
            raise ConflictError(
                f"{user_id!r} was merged into the account {account_id!r}. Erase {account_id!r} to erase both."
            )
        erased_count = erase_account(writer, user_id)
    remove_abandoned_files(database)
    if database.embedded and database.path.stat().st_size <= MAX_IMMEDIATE_VACUUM_BYTES:
        sqlite_files.vacuum_if_requested(database)
    if not sqlite_files.truncate_log(database, sqlite_files.CHECKPOINT_TIMEOUT_SECONDS):
        raise UnavailableError(
            "The user is erased from the tables, but a long read, such as a backup, keeps a copy in the "
            "write-ahead log. Repeat the request when it has ended."
        )
    return erased_count


def erase_account(writer: Writer, user_id: str) -> int:
    """Delete the rows of `user_id`'s account, including those staged by an import, and write tombstones."""
    connection = writer.connection
    key = find_users(connection, [user_id]).get(user_id, 0)
    aliases = dict(
        fetch_rows(
            connection,
            select(users.c.user_id, users.c.key).where(or_(users.c.key == key, users.c.merged_into == key)),
        )
    )
    user_ids = list({user_id, *aliases})
    is_erased = match_any(events.c.user_key, aliases.values())
    latest_time = connection.scalar(select(func.max(events.c.time)).where(is_erased))
    tombstone = Tombstone(writer.revision, max(writer.revision, latest_time or 0))
    write_tombstones(connection, dict.fromkeys(user_ids, tombstone))

    # An older export may have the same order lines without the customer id.
    order_lines = fetch_rows(
        connection,
        select(events.c.order_id, items.c.item_id, func.max(events.c.time))
        .where(is_erased, events.c.order_id.is_not(None), items.c.key == events.c.item_key)
        .group_by(events.c.order_id, items.c.item_id),
    )
    line_tombstones = {
        GUEST_PREFIX + order_id + LINE_SEPARATOR + item_id: Tombstone(
            writer.revision, tombstone.last_time if time is None else time + ORDER_TIME_TOLERANCE
        )
        for order_id, item_id, time in order_lines
    }
    write_tombstones(connection, line_tombstones)

    is_visible = events.c.sequence <= writer.state.sequence
    with recount_events(connection, is_erased):
        erased_count = connection.execute(delete(events).where(is_erased, is_visible)).rowcount
    connection.execute(delete(events).where(is_erased))
    deleted_count = connection.execute(delete(users).where(match_any(users.c.key, aliases.values()))).rowcount
    delete_empty_guests(writer, match_any(users.c.user_id, {GUEST_PREFIX + line[0] for line in order_lines}))
    for table in (tables.served_lists, tables.assignments):
        deleted_count += connection.execute(
            delete(table).where(match_any(table.c.user_id, user_ids))
        ).rowcount
    if deleted_count:
        sqlite_files.request_vacuum(writer)
    writer.state.events -= erased_count
    invalidate_key_caches(connection)
    writer.mark_history_changed()
    return erased_count
