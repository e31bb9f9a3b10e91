"""An import's staged rows: written in short transactions between the server's writes, then committed at once.

Staged events and users are invisible because their sequences are above `state.sequence`, and staged items
because their revision is 0.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import polars as pl
from sqlalchemy import ColumnElement, delete, exists, func, select, update

from kgserve.store import sqlite_files
from kgserve.store.bulk.discard import discard_staged_rows
from kgserve.store.database import Database, Writer
from kgserve.store.errors import ConflictError
from kgserve.store.event_rows import ROW_COLUMNS, deduplicate_pairs, delete_events
from kgserve.store.event_types import add_type_codes, read_type_codes
from kgserve.store.identity import find_customer_owned_lines
from kgserve.store.key_cache import invalidate_key_caches
from kgserve.store.sql import fetch_rows, get_driver_connection, insert_rows, match_any
from kgserve.store.tables import events, items, tombstones, users
from kgserve.store.tombstones import find_tombstones
from kgserve.store.users import add_users, find_users
from kgserve.store.vocabulary import find_next_key

# The sequences left free below an import's rows, for the events that are posted while it runs.
SEQUENCE_GAP = 2**32
# The rows of one transaction. A server's write waits for at most one such transaction.
CHUNK_ROWS = 50_000


class Staging:
    """One import's staged rows. The caller holds the import lock."""

    def __init__(self, database: Database) -> None:
        self._database = database
        discard_staged_rows(database)
        with database.write() as writer:
            self._start_revision = writer.state.pending_import = writer.revision
            self._start_sequence = writer.state.sequence
        self._first_sequence = self._next_sequence = self._start_sequence + SEQUENCE_GAP

    @contextmanager
    def write(self) -> Iterator[Writer]:
        """Yield a write transaction that commits only if this import is current and the disk has room."""
        if sqlite_files.is_disk_space_low(self._database):
            sqlite_files.truncate_log(self._database)
        with self._database.write() as writer:
            if writer.state.pending_import != self._start_revision:
                raise ConflictError("This import lost its lock to another import. Nothing was stored.")
            yield writer
            sqlite_files.check_disk_space(self._database, writer.connection)

    def add_types(self, names: Sequence[str]) -> dict[str, int]:
        """Return the codes of all event types, adding those of `names` that are new."""
        with self.write() as writer:
            return add_type_codes(writer.connection, names)

    def add_items(self, item_ids: list[str]) -> dict[str, int]:
        """Return the key of each item, staging those that are new."""
        keys: dict[str, int] = {}
        for start in range(0, len(item_ids), CHUNK_ROWS):
            chunk = item_ids[start : start + CHUNK_ROWS]
            with self.write() as writer:
                connection = writer.connection
                keys |= fetch_rows(
                    connection, select(items.c.item_id, items.c.key).where(match_any(items.c.item_id, chunk))
                )
                new_ids = [item_id for item_id in chunk if item_id not in keys]
                new_keys = {
                    item_id: key for key, item_id in enumerate(new_ids, find_next_key(connection, items))
                }
                rows = ((item_id, key, True, 0, 0) for item_id, key in new_keys.items())
                insert_rows(
                    connection, items, ("item_id", "key", "deleted", "revision", "links_revision"), rows
                )
                keys |= new_keys
        return keys

    def add_users(self, user_ids: list[str]) -> dict[str, int]:
        """Return the key of each user, staging those that are still unknown."""
        keys: dict[str, int] = {}
        for start in range(0, len(user_ids), CHUNK_ROWS):
            chunk = user_ids[start : start + CHUNK_ROWS]
            with self.write() as writer:
                keys |= find_users(writer.connection, chunk)
                new_ids = [user_id for user_id in chunk if user_id not in keys]
                keys |= add_users(writer, new_ids, self._first_sequence)
        return keys

    def add_events(self, frame: pl.DataFrame) -> None:
        """Stage a chunk that has the columns of the events table, except for the sequence."""
        non_null_columns = [column.name for column in frame if column.null_count() < frame.height]
        sequences = pl.int_range(self._next_sequence, self._next_sequence + frame.height)
        frame = frame.select(sequences.alias("sequence"), *non_null_columns)
        self._next_sequence += frame.height
        # The rows are converted outside the transaction, so that the server can write meanwhile.
        if self._database.embedded:
            columns = [column.to_list() for column in frame]
            with self.write() as writer:
                insert_rows(writer.connection, events, frame.columns, zip(*columns, strict=True))
        else:
            text = frame.write_csv(include_header=False, quote_style="non_numeric")
            command = f"COPY events ({', '.join(frame.columns)}) FROM STDIN (FORMAT csv)"
            with (
                self.write() as writer,
                get_driver_connection(writer.connection).cursor().copy(command) as copy,
            ):
                copy.write(text)

    def commit(
        self, writer: Writer, user_keys: Iterable[Mapping[str, int]], obsolete_sequences: Sequence[int]
    ) -> tuple[int, int]:
        """Make the staged rows visible, and delete the stored events at `obsolete_sequences`.

        The erasures, merges and posts made since the import began are applied to the staged rows first.
        `user_keys` gives the staged events' users. Returns the counts of (duplicate, erased) events removed.
        """
        state = writer.state
        last_posted_sequence, staged_count = state.sequence, self._next_sequence - self._first_sequence
        erased_count = self._delete_erased(writer, user_keys)
        state.pending_import = 0
        if staged_count:
            state.sequence = self._next_sequence - 1
            state.events += staged_count - erased_count
            state.import_revision = writer.revision
            writer.mark_history_changed()
        delete_events(writer, obsolete_sequences)
        if not staged_count:
            return 0, 0
        is_posted = events.c.sequence.between(self._start_sequence + 1, last_posted_sequence)
        duplicate_count = deduplicate_pairs(
            writer, self._apply_merges(writer) | self._find_shared_pairs(writer, is_posted)
        )
        duplicate_count += delete_events(writer, self._find_customer_owned(writer, is_posted))
        return duplicate_count, erased_count

    def _delete_erased(self, writer: Writer, user_keys: Iterable[Mapping[str, int]]) -> int:
        """Delete the staged rows of users erased since the import began. Returns how many are missing now."""
        connection = writer.connection
        if not connection.scalar(select(func.count()).where(tombstones.c.erased_at >= self._start_revision)):
            return 0
        erased_keys = [
            keys[user_id]
            for keys in user_keys
            for user_id, tombstone in find_tombstones(connection, keys).items()
            if tombstone.erased_at >= self._start_revision
        ]
        is_staged = events.c.sequence >= self._first_sequence
        if erased_keys:
            invalidate_key_caches(connection)
            sqlite_files.request_vacuum(writer)
            connection.execute(
                delete(users).where(
                    match_any(users.c.key, erased_keys), users.c.since >= self._first_sequence
                )
            )
            connection.execute(delete(events).where(match_any(events.c.user_key, erased_keys), is_staged))
        # An erasure deletes the rows staged before it, so the difference counts those too.
        remaining_count = connection.execute(select(func.count()).where(is_staged)).scalar_one()
        return self._next_sequence - self._first_sequence - remaining_count

    def _apply_merges(self, writer: Writer) -> set[tuple[int, int]]:
        """Move the staged events of visitors merged during the import. Return the pairs to deduplicate."""
        connection = writer.connection
        is_recent_merge = users.c.merged_into.is_not(None), users.c.revision >= self._start_revision
        merges = dict(
            fetch_rows(connection, select(users.c.key, users.c.merged_into).where(*is_recent_merge))
        )
        if not merges:
            return set()
        account = select(users.c.merged_into).where(users.c.key == events.c.user_key).scalar_subquery()
        connection.execute(
            update(events).where(match_any(events.c.user_key, merges)).values(user_key=account)
        )
        staged_pairs = select(*events.c["user_key", "item_key"]).where(
            match_any(events.c.user_key, merges.values()), events.c.sequence + 0 >= self._first_sequence
        )
        return set(fetch_rows(connection, staged_pairs))

    def _find_shared_pairs(self, writer: Writer, is_posted: ColumnElement[bool]) -> set[tuple[int, int]]:
        """Return the (user, item) pairs that have both a staged and a concurrently posted event."""
        staged = events.alias("staged")
        has_staged_peer = exists().where(
            staged.c.user_key == events.c.user_key,
            staged.c.item_key == events.c.item_key,
            staged.c.sequence + 0 >= self._first_sequence,  # the addition prevents a scan of the whole import
        )
        return set(
            fetch_rows(
                writer.connection, select(*events.c["user_key", "item_key"]).where(is_posted, has_staged_peer)
            )
        )

    def _find_customer_owned(self, writer: Writer, is_posted: ColumnElement[bool]) -> list[int]:
        """Return the sequences of the guests' lines that are a customer's, among the posted orders."""
        connection = writer.connection
        posted_lines = select(*events.c["order_id", "item_key"]).where(
            is_posted, events.c.order_id.is_not(None)
        )
        line = events.alias("line")
        posted = posted_lines.distinct().subquery()
        rows = fetch_rows(
            connection,
            select(users.c.guest, *line.c[ROW_COLUMNS]).where(
                line.c.order_id == posted.c.order_id,
                line.c.item_key == posted.c.item_key,
                users.c.key == line.c.user_key,
            ),
        )
        guest_rows, customer_rows = ([row[1:] for row in rows if row[0] == guest] for guest in (True, False))
        return find_customer_owned_lines(read_type_codes(connection), guest_rows, customer_rows)
