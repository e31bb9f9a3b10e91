"""Template context of the Overview page: traffic and event statistics for one time span."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from kgserve.api.routes.models import list_models
from kgserve.api.serving.service import Service
from kgserve.store.database import Database, get_current_time
from kgserve.store.online.event_counts import read_event_counts
from kgserve.store.online.experiments import get_running_experiment
from kgserve.store.online.traffic import count_lists_by_hour, get_period_start, read_traffic
from kgserve.store.stats import read_stats

MAX_BUCKETS = 60


class TimeSpan(NamedTuple):
    label: str
    days: int | None  # as in GET /traffic; None is all time


class CalendarUnit(NamedTuple):
    name: str
    dtype: str
    label_format: str


TIME_SPANS = {
    "day": TimeSpan("24 hours", 1),
    "week": TimeSpan("7 days", 7),
    "month": TimeSpan("30 days", 30),
    "all": TimeSpan("All time", None),
}
HOUR_UNIT = CalendarUnit("hour", "datetime64[h]", "%H:%M")
LONGER_UNITS = (
    CalendarUnit("day", "datetime64[D]", "%-d %b"),
    CalendarUnit("month", "datetime64[M]", "%b %Y"),
    CalendarUnit("year", "datetime64[Y]", "%Y"),
)


class OverviewQuery(BaseModel):
    span: Literal["day", "week", "month", "all"] = "month"


class Timeline:
    """Calendar buckets from `start` to `end`, in the first of `units` that needs at most MAX_BUCKETS."""

    def __init__(self, start: int, end: int, units: Sequence[CalendarUnit]) -> None:
        for self.unit in units:
            first, last = self._round_down([start, end])
            self._buckets = np.arange(first, last + 1)
            if len(self._buckets) <= MAX_BUCKETS:
                break

    def format_labels(self) -> list[str]:
        return [bucket.strftime(self.unit.label_format) for bucket in self._buckets.tolist()]

    def sum_by_bucket(self, counts: Sequence[tuple[int, int]]) -> list[int]:
        """Sum (time, count) pairs, none of which is before `start`."""
        times, values = np.array(counts, np.int64).reshape(-1, 2).T
        indices = np.searchsorted(self._buckets, self._round_down(times), side="right") - 1
        return [int(total) for total in np.bincount(indices, values, len(self._buckets))]

    def _round_down(self, times: Any) -> Any:
        return np.asarray(times).astype("datetime64[us]").astype(self.unit.dtype)


async def build_page_context(service: Service, query: OverviewQuery) -> dict[str, Any]:
    await service.lists.recorder.flush()
    context = await service.storage.call(_read_statistics, TIME_SPANS[query.span].days)
    experiment = await service.storage.call(get_running_experiment)
    is_broken = experiment and service.lists.arms.get_status(experiment).name == "broken"
    return context | {
        "spans": TIME_SPANS,
        "span": query.span,
        "models": await list_models(service),
        "broken_experiment": experiment.name if experiment and is_broken else None,
    }


def _read_statistics(database: Database, days: int | None) -> dict[str, Any]:
    since = get_period_start(days) if days else None
    event_counts, list_counts = read_event_counts(database, since), count_lists_by_hour(database, since or 0)
    current_time = get_current_time()
    start = since or min([current_time, *(row[0] for row in (*event_counts, *list_counts))])
    timeline = Timeline(start, current_time, [HOUR_UNIT] if days == 1 else LONGER_UNITS)

    counts_by_type: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
    for time, event_type, count in event_counts:
        counts_by_type[event_type].append((time, count))
    series = {name: timeline.sum_by_bucket(counts) for name, counts in counts_by_type.items()}
    lists = timeline.sum_by_bucket([(hour.start, hour.lists) for hour in list_counts])
    clicks = timeline.sum_by_bucket([(hour.start, hour.clicked) for hour in list_counts])
    return {
        "now": current_time / 1e6,
        "since": start / 1e6,
        "bucket_name": timeline.unit.name,
        "labels": timeline.format_labels(),
        "events": {
            name: series[name]
            for name in sorted(series, key=lambda name: -sum(series[name]))
            if any(series[name])
        },
        "click_through": [
            100 * click_count / list_count if list_count else None
            for click_count, list_count in zip(clicks, lists, strict=True)
        ],
        "traffic": read_traffic(database, since or 0),
        "stats": read_stats(database),
    }
