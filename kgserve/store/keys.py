"""API keys. Only a hash is stored; a key is 256 random bits, so a plain SHA-256 is enough."""

import hashlib
import secrets
from typing import Literal, NamedTuple

from sqlalchemy import Connection, func, insert, select, update

from kgserve.store.database import Database, get_current_time
from kgserve.store.errors import NotFoundError
from kgserve.store.metadata import find_metadata, write_metadata
from kgserve.store.tables import api_keys

Scope = Literal["read", "write", "admin"]
TOKEN_SECRET_KEY = "token_secret"  # of the metadata


class ApiKey(NamedTuple):
    key_id: str
    scope: Scope
    name: str
    created_at: int
    revoked_at: int | None


class NewKey(NamedTuple):
    key_id: str
    secret: str


def hash_secret(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def create_key(database: Database, scope: Scope, name: str = "") -> NewKey:
    with database.transaction() as connection:
        return _insert_key(connection, scope, name)


def create_first_key(database: Database) -> NewKey | None:
    """Create an admin key if no key has ever existed. Of concurrent callers, exactly one receives it."""
    with database.write() as writer:
        if writer.connection.scalar(select(func.count()).select_from(api_keys)):
            return None
        return _insert_key(writer.connection, "admin", "first start")


def _insert_key(connection: Connection, scope: Scope, name: str) -> NewKey:
    key_id = secrets.token_hex(6)
    secret = f"kgs_{key_id}_{secrets.token_urlsafe(32)}"
    values = {
        "key_id": key_id,
        "digest": hash_secret(secret),
        "scope": scope,
        "name": name,
        "created_at": get_current_time(),
    }
    connection.execute(insert(api_keys), values)
    return NewKey(key_id, secret)


def list_keys(database: Database) -> list[ApiKey]:
    with database.connect() as connection:
        rows = connection.execute(select(*api_keys.c[ApiKey._fields]).order_by(api_keys.c.created_at))
        return [ApiKey(*row) for row in rows]


def revoke_key(database: Database, key_id: str) -> None:
    revoke = update(api_keys).where(api_keys.c.key_id == key_id)
    with database.transaction() as connection:
        if not connection.execute(
            revoke.values(revoked_at=func.coalesce(api_keys.c.revoked_at, get_current_time()))
        ).rowcount:
            raise NotFoundError("There is no key with that id. `kgserve keys list` shows the ids.")


def create_token_secret(database: Database) -> str:
    """Return the secret from which browser tokens' signing keys are derived. The first caller creates it."""
    with database.write() as writer:
        if (secret := find_metadata(writer.connection, TOKEN_SECRET_KEY)) is None:
            write_metadata(writer.connection, TOKEN_SECRET_KEY, secret := secrets.token_hex(32))
        return str(secret)
