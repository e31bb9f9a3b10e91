"""Exact counts of the stored users, items, events and triples."""

from typing import NamedTuple

from sqlalchemy import func, select

from kgserve.store.database import Database
from kgserve.store.tables import items, state, triples, user_is_visible, users


class Stats(NamedTuple):
    users: int  # a merged visitor counts as the account
    guests: int
    items: int
    interactions: int
    triples: int


def read_stats(database: Database) -> Stats:
    account_count = select(func.count()).where(user_is_visible, users.c.merged_into.is_(None))
    counts = (
        account_count.where(~users.c.guest),
        account_count.where(users.c.guest),
        select(func.count()).where(~items.c.deleted),
        select(state.c.events),
        select(func.count()).select_from(triples),
    )
    with database.connect() as connection:
        return Stats(*connection.execute(select(*(count.scalar_subquery() for count in counts))).one())
