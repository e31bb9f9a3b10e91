"""Reading, inserting and deleting stored events as `identity.EventRow` tuples."""

from collections.abc import Collection, Iterable, Sequence
from operator import itemgetter

from sqlalchemy import ColumnElement, Connection, Executable, bindparam, delete, exists, select

from kgserve.store.database import Writer
from kgserve.store.event_types import read_type_codes
from kgserve.store.identity import ITEM, ORDER_ID, POSITION, EventMatcher, EventRow
from kgserve.store.key_cache import invalidate_key_caches
from kgserve.store.online.event_counts import recount_events
from kgserve.store.sql import CHUNK_ROWS, fetch_rows, insert_rows, join_rows, match_any
from kgserve.store.tables import events, users

# The columns of an EventRow, whose position is stored as the sequence.
ROW_COLUMNS = (
    *("user_key", "item_key", "type", "time", "value"),
    *("event_id", "order_id", "request_id", "weight", "time_is_arrival", "sequence"),
)
ALL_SEQUENCES = 2**62  # as `last_sequence`, it includes the staged rows of an import

Pair = tuple[int, int]  # (user_key, item_key)


def _select_rows(*conditions: ColumnElement[bool]) -> Executable:
    # The addition keeps the planner from choosing a range scan of the primary key.
    is_included = events.c.sequence + 0 <= bindparam("last_sequence")
    return select(*events.c[ROW_COLUMNS]).where(*conditions, is_included)


def _select_by(*columns: str) -> Executable:
    return _select_rows(join_rows(events.c[columns], "keys"), events.c[columns[0]].is_not(None))


# Each statement takes distinct keys, which are tuples of the named columns.
BY_PAIR = _select_by("user_key", "item_key")
BY_TIME = _select_by("user_key", "item_key", "type", "time")
BY_EVENT_ID = _select_by("event_id", "user_key")
BY_ORDER_LINE = _select_by("order_id", "item_key", "user_key")
BY_USER = _select_rows(match_any(events.c.user_key, "keys"))  # its keys are plain user keys
_CUSTOMER_LINES = _select_rows(
    join_rows(events.c["order_id", "item_key"], "keys"),
    events.c.order_id.is_not(None),
    ~select(users.c.guest).where(users.c.key == events.c.user_key).scalar_subquery(),
)


def find_rows(
    connection: Connection, statement: Executable, keys: Collection[object], last_sequence: int
) -> list[EventRow]:
    """Return the events up to `last_sequence` that one of this module's statements finds, by sequence."""
    if not keys:
        return []
    return sorted(
        fetch_rows(connection, statement, keys=keys, last_sequence=last_sequence), key=itemgetter(POSITION)
    )


def find_customer_lines(
    connection: Connection, guest_rows: Iterable[EventRow], last_sequence: int
) -> list[EventRow]:
    """Return the customers' events that have the order and item of one of `guest_rows`."""
    keys = {(row[ORDER_ID], row[ITEM]) for row in guest_rows}
    return find_rows(connection, _CUSTOMER_LINES, keys, last_sequence)


def insert_event_rows(connection: Connection, columns: Sequence[Sequence[object]]) -> None:
    """Insert events given as one sequence per name in ROW_COLUMNS. Null columns are omitted, for speed."""
    non_null = {
        name: column
        for name, column in zip(ROW_COLUMNS, columns, strict=True)
        if column[0] is not None or column.count(None) < len(column)
    }
    insert_rows(connection, events, list(non_null), zip(*non_null.values(), strict=True))


def delete_events(writer: Writer, sequences: Sequence[int]) -> int:
    """Delete events that `state.events` counts, and the guests left with none. Return how many existed."""
    connection = writer.connection
    deleted_count = 0
    for start in range(0, len(sequences), CHUNK_ROWS):
        is_listed = match_any(events.c.sequence, sequences[start : start + CHUNK_ROWS])
        user_keys = set(connection.scalars(select(events.c.user_key).where(is_listed)))
        with recount_events(connection, is_listed):
            deleted_count += connection.execute(delete(events).where(is_listed)).rowcount
        is_affected = match_any(users.c.key, user_keys)
        connection.execute(users.update().where(is_affected).values(revision=writer.revision))
        delete_empty_guests(writer, is_affected)
    if deleted_count:
        writer.state.events -= deleted_count
        writer.mark_history_changed()
    return deleted_count


def delete_empty_guests(writer: Writer, condition: ColumnElement[bool]) -> None:
    """Delete the guests that meet `condition` and have no events, because a guest's id names an order."""
    if writer.state.pending_import:  # the import may be about to stage events under the guest's key
        return
    is_empty = ~exists().where(events.c.user_key == users.c.key)
    if writer.connection.execute(delete(users).where(condition, users.c.guest, is_empty)).rowcount:
        invalidate_key_caches(writer.connection)


def deduplicate_pairs(writer: Writer, pairs: Collection[Pair]) -> int:
    """Merge the matching events of each (user, item) pair, as if each had arrived alone in order of sequence.

    Call it when events that were matched separately come together, as in a merge. The caller gives the users
    a new revision. Returns how many events it removed.
    """
    connection = writer.connection
    sorted_pairs = sorted(pairs)
    removed_count = 0
    for start in range(0, len(sorted_pairs), CHUNK_ROWS):
        rows = find_rows(connection, BY_PAIR, sorted_pairs[start : start + CHUNK_ROWS], writer.state.sequence)
        matcher = EventMatcher(read_type_codes(connection), [])
        for row in rows:
            matcher.apply_batch([row])
        unchanged_sequences, corrected_rows, _ = matcher.get_changes()
        changed_sequences = list({row[POSITION] for row in rows}.difference(unchanged_sequences))
        is_changed = match_any(events.c.sequence, changed_sequences)
        with recount_events(connection, is_changed):
            connection.execute(delete(events).where(is_changed))
            if corrected_rows:
                insert_event_rows(connection, list(zip(*corrected_rows, strict=True)))
        removed_count += len(changed_sequences) - len(corrected_rows)
    writer.state.events -= removed_count
    return removed_count
