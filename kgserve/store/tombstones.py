"""Tombstones: for each erased id, a keyed hash and the time up to which its events are rejected."""

import hashlib
import secrets
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from sqlalchemy import Connection, delete, select

from kgserve.store.metadata import find_metadata, write_metadata
from kgserve.store.sql import fetch_rows, insert_rows, match_any
from kgserve.store.tables import tombstones

SECRET_NAME = "tombstone_secret"
# A guest's order line has a tombstone of its own, whose id is the guest's id, this separator and the item id.
LINE_SEPARATOR = "\x1f"

_BY_DIGEST = select(tombstones).where(match_any(tombstones.c.digest, "digests"))


class Tombstone(NamedTuple):
    erased_at: int
    last_time: int  # events up to this time are rejected


def find_tombstones(connection: Connection, ids: Iterable[str]) -> dict[str, Tombstone]:
    """Return the tombstone of each of `ids` that has one."""
    if (secret := find_metadata(connection, SECRET_NAME)) is None:
        return {}
    ids_by_digest = _index_by_digest(secret, ids)
    rows = fetch_rows(connection, _BY_DIGEST, digests=ids_by_digest)
    return {ids_by_digest[digest]: Tombstone(*times) for digest, *times in rows}


def write_tombstones(connection: Connection, new_tombstones: Mapping[str, Tombstone]) -> None:
    """Store tombstones by id. Where an id has one already, the later of each time is stored."""
    if not new_tombstones:
        return
    if (secret := find_metadata(connection, SECRET_NAME)) is None:
        write_metadata(connection, SECRET_NAME, secret := secrets.token_hex(32))
    merged = dict(new_tombstones)
    for erased_id, previous in find_tombstones(connection, merged).items():
        merged[erased_id] = Tombstone(*map(max, previous, merged[erased_id]))
    ids_by_digest = _index_by_digest(secret, merged)
    connection.execute(delete(tombstones).where(match_any(tombstones.c.digest, ids_by_digest)))
    rows = ((digest, *merged[erased_id]) for digest, erased_id in ids_by_digest.items())
    insert_rows(connection, tombstones, ("digest", *Tombstone._fields), rows)


def _index_by_digest(secret: str, ids: Iterable[str]) -> dict[str, str]:
    keyed_hash = hashlib.blake2b(key=bytes.fromhex(secret), digest_size=16)
    ids_by_digest = {}
    for external_id in ids:
        digest = keyed_hash.copy()
        digest.update(external_id.encode())
        ids_by_digest[digest.hexdigest()] = external_id
    return ids_by_digest
