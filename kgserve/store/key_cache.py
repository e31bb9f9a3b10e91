"""A per-connection cache from ids to keys. Without it, the lookups take a third of a large write's time."""

import secrets
from collections.abc import Callable

from sqlalchemy import Connection

from kgserve.store.metadata import find_metadata, write_metadata

GENERATION_NAME = "key_generation"
MAX_CACHED_IDS = 150_000


class KeyCache:
    """Valid for one write transaction. Entries belong to the connection, so none outlives a failover."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._generation = connection, find_metadata(connection, GENERATION_NAME)

    def get_keys(
        self, find_keys: Callable[[Connection, set[str]], dict[str, int]], ids: set[str]
    ) -> dict[str, int]:
        """Return `find_keys(connection, ids)`. Call it before adding `ids`, which may be rolled back."""
        generation, cached_keys = self._connection.info.get(find_keys, (None, {}))
        if generation != self._generation or len(cached_keys) > MAX_CACHED_IDS:
            cached_keys = {}
        self._connection.info[find_keys] = self._generation, cached_keys
        keys = {external_id: key for external_id in ids if (key := cached_keys.get(external_id))}
        if len(keys) < len(ids):
            cached_keys |= (fetched_keys := find_keys(self._connection, ids.difference(keys)))
            keys |= fetched_keys
        return keys


def invalidate_key_caches(connection: Connection) -> None:
    """Invalidate every connection's cache. Call it in the transaction that deletes or changes an id's key."""
    write_metadata(connection, GENERATION_NAME, secrets.token_hex(8))
