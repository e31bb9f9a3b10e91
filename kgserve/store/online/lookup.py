"""User and item lookups for the console."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import func, select

from kgserve.store.database import Database
from kgserve.store.sql import fetch_rows, match_any
from kgserve.store.tables import event_is_visible, events, items, user_is_visible, users

RECENT_EVENT_LIMIT = 2_000


class UserSummary(NamedTuple):
    account_id: str  # differs from the requested id for a merged visitor
    event_count: int


def find_user_summary(database: Database, user_id: str) -> UserSummary | None:
    account = users.alias("account")
    event_count = select(func.count()).where(events.c.user_key == account.c.key, event_is_visible)
    statement = select(account.c.user_id, event_count.scalar_subquery()).where(
        users.c.user_id == user_id,
        user_is_visible,
        account.c.key == func.coalesce(users.c.merged_into, users.c.key),
    )
    with database.connect() as connection:
        return next((UserSummary(*row) for row in connection.execute(statement)), None)


def read_item_titles(database: Database, item_ids: Iterable[str]) -> dict[str, str | None]:
    """Return the title of each of `item_ids` that exists and is not deleted."""
    statement = select(items.c.item_id, items.c.title).where(
        match_any(items.c.item_id, item_ids), items.c.revision > 0, ~items.c.deleted
    )
    with database.connect() as connection:
        return dict(fetch_rows(connection, statement))


def list_recent_users(database: Database, limit: int) -> list[str]:
    """Return up to `limit` distinct non-guest users of the most recently stored events, newest first."""
    statement = (
        select(users.c.user_id)
        .join(events, events.c.user_key == users.c.key)
        .where(event_is_visible, ~users.c.guest)
        .order_by(events.c.sequence.desc())
    )
    with database.connect() as connection:
        return list(dict.fromkeys(connection.scalars(statement.limit(RECENT_EVENT_LIMIT))))[:limit]
