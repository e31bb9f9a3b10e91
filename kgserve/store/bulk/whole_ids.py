"""`--whole-ids` for stored rows: an id such as 17850.0 becomes 17850, with its events and tombstone.

The import matches its rows against stored events as they will be after normalisation. The stored rows change
only in the import's last transaction, so an import that fails changes nothing.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from sqlalchemy import ColumnElement, Connection, and_, bindparam, case, func, or_, select, update

from kgserve.store.database import Writer
from kgserve.store.erasure import erase_account
from kgserve.store.event_rows import deduplicate_pairs, delete_events
from kgserve.store.identity import EventRow
from kgserve.store.items import find_items, item_exists, save_items
from kgserve.store.key_cache import invalidate_key_caches
from kgserve.store.records import Item
from kgserve.store.sql import fetch_rows, insert_rows, match_any
from kgserve.store.tables import events, items, user_is_visible, users
from kgserve.store.tombstones import Tombstone, find_tombstones, write_tombstones
from kgserve.store.users import GUEST_PREFIX, account_key, find_users, merge_visitor

DECIMAL_ID = r"^([0-9]+)[.,]0+$"
_DECIMAL_USER_ID = re.compile(f"((?:{GUEST_PREFIX})?[0-9]+)[.,]0+")


class IdNormalizer:
    """Does nothing until `plan` is called."""

    def __init__(self) -> None:
        self._is_enabled = False
        self._suffixes: Collection[str] = ()
        self._user_keys: dict[str, int] = {}  # whole id -> the key that will have its events
        self._target_keys: dict[
            int, int
        ] = {}  # a decimal id's key -> the other key that will have its events
        self._source_keys: dict[int, list[int]] = {}  # the inverse of _target_keys
        self._item_ids: dict[int, tuple[str, str]] = {}  # a decimal id's key -> (decimal id, whole id)
        self._tombstones: dict[str, Tombstone] = {}

    def plan(self, connection: Connection, suffixes: Collection[str], item_ids: Collection[str]) -> None:
        """Find the stored decimal ids: those of all users, and of the items whose whole id is in `item_ids`.

        Tombstones are hashes, so they are found by trying each of `suffixes`, such as ".0", on a whole id.
        """
        self._is_enabled, self._suffixes = True, suffixes
        decimal_users = _find_decimal_users(connection)
        self._user_keys = find_users(connection, {whole_id for _, whole_id, _, _ in decimal_users})
        for _, whole_id, key, is_merged in decimal_users:
            target_key = self._user_keys.setdefault(whole_id, key)
            if target_key != key and not is_merged:
                self._target_keys[key] = target_key
                self._source_keys.setdefault(target_key, []).append(key)
        decimal_items = select(items.c.key, items.c.item_id, _to_whole(items.c.item_id))
        rows = fetch_rows(connection, decimal_items.where(_is_decimal(items.c.item_id), item_exists))
        self._item_ids = {key: (item_id, whole_id) for key, item_id, whole_id in rows if whole_id in item_ids}

    def get_user_keys(self, user_ids: Iterable[str]) -> dict[str, int]:
        return {user_id: self._user_keys[user_id] for user_id in user_ids if user_id in self._user_keys}

    def add_source_keys(self, user_keys: list[int]) -> list[int]:
        """Return `user_keys` and the keys of the users who will be merged into them."""
        return user_keys + [source for key in user_keys for source in self._source_keys.get(key, ())]

    def normalize_rows(self, rows: list[EventRow], item_keys: Mapping[str, int]) -> list[EventRow]:
        """Return stored `rows` as they will be after `apply`. `item_keys` has the import's keys by id."""
        if not self._is_enabled:
            return rows
        pattern = re.compile(DECIMAL_ID)
        return [
            (
                self._target_keys.get(user, user),
                item_keys.get(self._item_ids[item][1], item) if item in self._item_ids else item,
                type_code,
                time,
                value,
                event_id and pattern.sub(r"\1", event_id),
                order_id and pattern.sub(r"\1", order_id),
                *other_fields,
            )
            for user, item, type_code, time, value, event_id, order_id, *other_fields in rows
        ]

    def inherit_tombstones(self, connection: Connection, ids: Collection[str]) -> dict[str, Tombstone]:
        """Return the latest tombstone of each id that was erased in a decimal form. `apply` stores them."""
        inherited: dict[str, Tombstone] = {}
        for suffix in self._suffixes:
            whole_ids = {user_id + suffix: user_id for user_id in ids if user_id.isdecimal()}
            for decimal_id, tombstone in find_tombstones(connection, whole_ids).items():
                inherited[whole_ids[decimal_id]] = max(
                    tombstone, inherited.get(whole_ids[decimal_id], tombstone)
                )
        for whole_id, tombstone in find_tombstones(connection, inherited).items():
            inherited[whole_id] = max(tombstone, inherited[whole_id])
        self._tombstones |= inherited
        return inherited

    def rename_items(self, writer: Writer) -> None:
        """Copy each decimal item to its whole id, unless that exists, and delete the decimal item."""
        stored = find_items(
            writer.connection, [item_id for ids in self._item_ids.values() for item_id in ids]
        )
        changed = {}
        for decimal_id, whole_id in self._item_ids.values():
            if whole_id not in stored or not stored[whole_id].revision:
                changed[whole_id] = replace(stored[decimal_id], item_id=whole_id)
            changed[decimal_id] = Item(0, decimal_id, deleted=True)
        save_items(writer, stored, changed.values())

    def apply(self, writer: Writer) -> None:
        """Normalise the stored users and events. Call it after `rename_items`, with no staged rows left."""
        if not self._is_enabled:
            return
        connection = writer.connection
        merged_keys = _normalize_users(writer)
        write_tombstones(connection, self._tombstones)

        source, target = items.alias("source"), items.alias("target")
        target_key = select(target.c.key).where(target.c.item_id == _to_whole(source.c.item_id))
        moved_count = connection.execute(
            update(events)
            .where(match_any(events.c.item_key, self._item_ids))
            .values(item_key=target_key.where(source.c.key == events.c.item_key).scalar_subquery())
        ).rowcount
        target_keys = connection.scalars(target_key.where(match_any(source.c.key, self._item_ids))).all()
        is_changed = or_(
            _is_decimal(events.c.event_id),
            _is_decimal(events.c.order_id),
            match_any(events.c.item_key, target_keys if moved_count else ()),
            match_any(events.c.user_key, merged_keys),
        )
        pair = events.c["user_key", "item_key"]
        repeated_pairs = fetch_rows(
            connection,
            select(*pair)
            .group_by(*pair)
            .having(func.count() > 1, func.max(case((is_changed, 1), else_=0)) == 1),
        )
        for column in events.c["event_id", "order_id"]:
            statement = update(events).where(_is_decimal(column)).values({column: _to_whole(column)})
            moved_count += connection.execute(statement).rowcount
        deduplicate_pairs(writer, repeated_pairs)
        if moved_count or merged_keys:
            writer.state.import_revision = writer.revision
            writer.mark_history_changed()


def _is_decimal(column: ColumnElement[str]) -> ColumnElement[bool]:
    # On SQLite the regular expression calls Python, so LIKE excludes most rows first.
    return and_(column.like("%.0%") | column.like("%,0%"), column.regexp_match(DECIMAL_ID))


def _to_whole(column: ColumnElement[str]) -> ColumnElement[str]:
    return func.rtrim(func.rtrim(column, "0"), ".,")


def _find_decimal_users(connection: Connection) -> list[tuple[str, str, int, bool]]:
    """Return (decimal id, whole id, account key, whether it is merged) for each stored decimal user id."""
    candidates = select(users.c.user_id, account_key, users.c.merged_into).where(
        user_is_visible, users.c.user_id.like("%.0%") | users.c.user_id.like("%,0%")
    )
    return [
        (user_id, match[1], key, merged_into is not None)
        for user_id, key, merged_into in fetch_rows(connection, candidates.order_by(users.c.key))
        if (match := _DECIMAL_USER_ID.fullmatch(user_id))
    ]


def _normalize_users(writer: Writer) -> list[int]:
    """Give each decimal user's events to the whole id. Return the keys that received another's events."""
    connection = writer.connection
    decimal_users = _find_decimal_users(connection)
    whole_ids = {whole_id for _, whole_id, _, _ in decimal_users}
    whole_keys, tombstones = find_users(connection, whole_ids), find_tombstones(connection, whole_ids)
    renamed: dict[str, tuple[str, int]] = {}  # whole id -> (decimal id, key)
    merges = []  # (account id, visitor id)
    for decimal_id, whole_id, key, is_merged in decimal_users:
        is_new = whole_id not in whole_keys and whole_id not in renamed
        if is_merged:
            merges += [(decimal_id, whole_id)] * is_new
            whole_keys.setdefault(whole_id, key)
        elif whole_id in tombstones and not _apply_tombstone(writer, key, tombstones[whole_id]):
            erase_account(writer, decimal_id)
        elif is_new:
            renamed[whole_id] = decimal_id, key
        else:
            merges.append((whole_id, decimal_id))

    if renamed:
        # The whole id takes over the key, so no event is rewritten and the live model still knows the user.
        rename = (
            update(users).where(users.c.key == bindparam("user_key")).values(user_id=bindparam("whole_id"))
        )
        connection.execute(
            rename, [{"user_key": key, "whole_id": name} for name, (_, key) in renamed.items()]
        )
        aliases = [alias for alias in renamed.values() if not alias[0].startswith(GUEST_PREFIX)]
        rows = (
            (alias_key, decimal_id, writer.revision, 0, key)
            for alias_key, (decimal_id, key) in enumerate(aliases, writer.state.last_key + 1)
        )
        insert_rows(connection, users, ("key", "user_id", "revision", "since", "merged_into"), rows)
        writer.state.last_key += len(aliases)
        invalidate_key_caches(connection)
        writer.state.import_revision = writer.revision
        writer.mark_history_changed()
    for account_id, visitor_id in merges:
        merge_visitor(writer, account_id, visitor_id)
    return list(find_users(connection, [account_id for account_id, _ in merges]).values())


def _apply_tombstone(writer: Writer, user_key: int, tombstone: Tombstone) -> bool:
    """Delete the user's events that `tombstone` covers, unless it covers all. Return True if any is later."""
    rows = fetch_rows(
        writer.connection, select(events.c.sequence, events.c.time).where(events.c.user_key == user_key)
    )
    covered = [sequence for sequence, time in rows if time is None or time <= tombstone.last_time]
    if len(covered) < len(rows):
        delete_events(writer, covered)
    return len(covered) < len(rows)
