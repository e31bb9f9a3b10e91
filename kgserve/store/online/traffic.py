"""Aggregate counts of served lists, and of the clicks and purchases attributed to them."""

from typing import NamedTuple

from sqlalchemy import func, select

from kgserve.store.database import Database, get_current_time
from kgserve.store.online.event_counts import HOURLY_DAYS
from kgserve.store.online.served import DAY, FALLBACK, HOUR
from kgserve.store.sql import fetch_rows
from kgserve.store.tables import list_counts, placement_counts


class SourceCounts(NamedTuple):
    """List counts for one model version and source."""

    version: str | None
    source: str
    lists: int
    clicked: int
    bought: int


class Traffic(NamedTuple):
    lists: int
    fallback_rate: float | None
    click_through: float | None
    served: list[SourceCounts]  # in descending order of `lists`


class PlacementTraffic(NamedTuple):
    placement: str
    lists: int
    clicked: int
    bought: int
    click_through: float


class HourlyCounts(NamedTuple):
    start: int
    lists: int
    clicked: int


def get_period_start(days: int) -> int:
    """Return the time `days` ago, rounded down to the hour, or to the day beyond HOURLY_DAYS."""
    resolution = HOUR if days <= HOURLY_DAYS else DAY
    return (get_current_time() - days * DAY) // resolution * resolution


def read_traffic(database: Database, since: int) -> Traffic:
    """Sum the hourly list counts, starting with the hour that contains `since` (in microseconds)."""
    columns = list_counts.c
    statement = select(
        columns.version, columns.source, *map(func.sum, (columns.lists, columns.clicked, columns.bought))
    )
    with database.connect() as connection:
        rows = fetch_rows(
            connection,
            statement.where(columns.hour >= since // HOUR).group_by(columns.version, columns.source),
        )
    served = [SourceCounts(version or None, source, *map(int, counts)) for version, source, *counts in rows]
    served.sort(key=lambda row: -row.lists)
    if not (lists := sum(row.lists for row in served)):
        return Traffic(0, None, None, [])
    fallback_count = sum(row.lists for row in served if row.source == FALLBACK)
    return Traffic(lists, fallback_count / lists, sum(row.clicked for row in served) / lists, served)


def read_placement_traffic(database: Database, since: int) -> list[PlacementTraffic]:
    """As `read_traffic`, for each placement, in descending order of `lists`."""
    columns = placement_counts.c
    totals = [func.sum(column) for column in columns["lists", "clicked", "bought"]]
    statement = select(columns.placement, *totals).where(columns.hour >= since // HOUR)
    with database.connect() as connection:
        rows = fetch_rows(connection, statement.group_by(columns.placement).order_by(totals[0].desc()))
    return [
        PlacementTraffic(name, int(lists), int(clicked), int(bought), int(clicked) / int(lists))
        for name, lists, clicked, bought in rows
    ]


def count_lists_by_hour(database: Database, since: int) -> list[HourlyCounts]:
    columns = list_counts.c
    statement = select(columns.hour, func.sum(columns.lists), func.sum(columns.clicked)).where(
        columns.hour >= since // HOUR
    )
    with database.connect() as connection:
        rows = fetch_rows(connection, statement.group_by(columns.hour))
    return [HourlyCounts(hour * HOUR, int(lists), int(clicked)) for hour, lists, clicked in rows]
