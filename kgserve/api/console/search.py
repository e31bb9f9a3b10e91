"""Search for users and items, regardless of letter case, accents and punctuation.

Matching runs on a normalised copy in the worker's memory, so it does not depend on the database's collation.
The first search builds the copy, and later ones read only the changed rows.
"""

import string
import threading
from collections.abc import Sequence
from functools import cache
from typing import Annotated, Any, NamedTuple

import numpy as np
from anyascii import anyascii
from pydantic import StringConstraints
from sqlalchemy import Connection, Executable, null, select

from kgserve.api.console.links import ExploreQuery
from kgserve.api.schemas.requests import NO_NUL
from kgserve.api.serving.service import Service
from kgserve.store.database import Database
from kgserve.store.sql import fetch_rows, match_any
from kgserve.store.tables import items, state, user_is_visible, users

MAX_USER_RESULTS, MAX_ITEM_RESULTS = 8, 30
MAX_QUERY_WORDS = 12
_NON_ALPHANUMERIC = bytes(set(range(128)) - set((string.ascii_letters + string.digits).encode()))

Row = tuple[int, str, str | None]  # (key, id, title)


class SearchQuery(ExploreQuery):
    text: Annotated[str, StringConstraints(min_length=1, max_length=256, pattern=NO_NUL)]


class Matches(NamedTuple):
    labels: list[tuple[str, str | None]]  # the best (id, title) pairs
    total: int
    has_exact_id: bool


def normalize_text(text: str) -> str:
    """Transliterate `text` to lower-case ASCII letters and digits: "WALL·E (2008)" becomes "walle2008"."""
    return anyascii(text).encode().translate(None, _NON_ALPHANUMERIC).decode().lower()


class TextIndex:
    """The normalised title and id of each row, separated by a space and indexed by the row's key."""

    def __init__(self) -> None:
        self.texts: np.ndarray[Any, Any] = np.empty(0, np.dtypes.StringDType())

    def update_rows(self, rows: Sequence[Row], deleted_keys: Sequence[int] = ()) -> None:
        keys = [key for key, _, _ in rows]
        if (missing_count := max(keys, default=-1) + 1 - len(self.texts)) > 0:
            self.texts = np.concatenate([self.texts, np.zeros(missing_count, self.texts.dtype)])
        self.texts[keys] = [
            f"{normalize_text(title) if title else ''} {normalize_text(row_id)}" for _, row_id, title in rows
        ]
        self.texts[list(deleted_keys)] = ""

    def find_keys(self, text: str) -> list[int]:
        """Return the keys of the rows that contain every word of `text`.

        An equal id ranks first, then rows that start with `text`, then those that contain it as a phrase.
        Shorter rows win ties.
        """
        words = [word for word in map(normalize_text, text.split()) if word]
        if not words:  # only punctuation, which can match only an id of punctuation
            return np.flatnonzero(np.strings.endswith(self.texts, " ")).tolist()
        phrase, keys, texts = "".join(words), np.arange(len(self.texts)), self.texts
        for word in sorted(set(words), key=len, reverse=True)[:MAX_QUERY_WORDS]:
            is_match = np.strings.find(texts, word) >= 0
            keys, texts = keys[is_match], texts[is_match]
        positions = np.strings.find(texts, phrase)
        is_prefix = (positions == 0) | np.strings.startswith(texts, f" {phrase}")
        is_equal_id = np.strings.endswith(texts, f" {phrase}")
        order = np.lexsort((np.strings.str_len(texts), positions < 0, ~is_prefix, ~is_equal_id))
        return list(keys[order].tolist())


class SearchIndex:
    _USERS = select(users.c.key, users.c.user_id, null()).where(user_is_visible, ~users.c.guest)
    _ITEMS = select(items.c.key, items.c.item_id, items.c.title)

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users, self._items = TextIndex(), TextIndex()
        self._history_revision = self._import_revision = self._last_user_key = self._catalogue_revision = 0

    def find_matches(self, database: Database, text: str) -> tuple[Matches, Matches]:
        """Return the matching users and items."""
        with self._lock, database.read() as connection:
            self._read_changes(connection)
            user_keys, item_keys = self._users.find_keys(text), self._items.find_keys(text)
            user_rows = self._USERS.where(match_any(users.c.key, user_keys[:MAX_USER_RESULTS]))
            item_rows = self._ITEMS.where(match_any(items.c.key, item_keys[:MAX_ITEM_RESULTS]))
            return (
                _read_matches(connection, user_rows, user_keys, text),
                _read_matches(connection, item_rows, item_keys, text),
            )

    def _read_changes(self, connection: Connection) -> None:
        current = connection.execute(select(state)).one()
        is_restored = current.catalogue_revision < self._catalogue_revision or (
            current.last_key < self._last_user_key
        )
        if is_restored or current.import_revision != self._import_revision:
            self._items, self._catalogue_revision = TextIndex(), 0
        # An erasure deletes a user's row, which only a complete read detects.
        if is_restored or current.history_revision != self._history_revision:
            self._users, self._last_user_key = TextIndex(), 0
        self._users.update_rows(fetch_rows(connection, self._USERS.where(users.c.key > self._last_user_key)))
        changed_items = self._ITEMS.where(items.c.revision > self._catalogue_revision)
        deleted_keys = connection.scalars(changed_items.where(items.c.deleted)).all()
        self._items.update_rows(fetch_rows(connection, changed_items), deleted_keys)
        self._history_revision, self._import_revision = current.history_revision, current.import_revision
        self._last_user_key, self._catalogue_revision = current.last_key, current.catalogue_revision


def _read_matches(connection: Connection, statement: Executable, keys: list[int], text: str) -> Matches:
    rows = sorted(fetch_rows(connection, statement), key=lambda row: (row[1] != text, keys.index(row[0])))
    has_exact_id = bool(rows) and normalize_text(rows[0][1]) == normalize_text(text)
    return Matches([(row_id, title) for _, row_id, title in rows], len(keys), has_exact_id)


@cache
def _get_search_index() -> SearchIndex:
    """Return this worker's index. A worker has one database."""
    return SearchIndex()


async def build_page_context(service: Service, query: SearchQuery) -> dict[str, Any]:
    user_matches, item_matches = await service.storage.call(_get_search_index().find_matches, query.text)
    return {"query": query, "users": user_matches, "items": item_matches}
