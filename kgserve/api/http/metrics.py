"""Prometheus metrics. Each worker writes to PROMETHEUS_MULTIPROC_DIR, and any worker serves the totals."""

from collections.abc import Iterable
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

LATENCY_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)

_REQUESTS = Counter("kgserve_requests", "HTTP requests.", ["method", "route", "status"])
_LATENCY = Histogram(
    "kgserve_request_seconds", "Request latency.", ["method", "route"], buckets=LATENCY_BUCKETS
)
_LISTS = Counter("kgserve_lists", "Lists served; the source popular is the fallback.", ["source"])
_LOOKUPS = Counter("kgserve_cache_lookups", "Lookups in the result cache.", ["result"])
_EVENTS = Counter("kgserve_events", "Events posted.", ["result"])

CACHE_HITS, CACHE_MISSES = _LOOKUPS.labels("hit"), _LOOKUPS.labels("miss")
EVENTS_ACCEPTED, EVENTS_DUPLICATE = _EVENTS.labels("accepted"), _EVENTS.labels("duplicate")
LISTS_DROPPED = Counter("kgserve_lists_dropped", "Served lists that could not be recorded.")
REDIS_FAILURES = Counter("kgserve_redis_failures", "Calls to Redis that failed or timed out.")
REDIS_REJECTED_WRITES = Counter("kgserve_redis_rejected_writes", "Entries that Redis refused to store.")
MODEL_FAILURES = Counter("kgserve_model_load_failures", "Attempts to load a model version that failed.")


@cache
def get_list_counter(source: str) -> Counter:
    return _LISTS.labels(source)


@cache
def _get_request_metrics(method: str, route: str, status: int) -> tuple[Counter, Histogram]:
    return _REQUESTS.labels(method, route, status), _LATENCY.labels(method, route)


def count_request(method: str, route: str, status: int, seconds: float) -> None:
    request_counter, latency_histogram = _get_request_metrics(method, route, status)
    request_counter.inc()
    latency_histogram.observe(seconds)


class _MultiProcessRegistry(CollectorRegistry):
    def __init__(self, gauges: Iterable[Metric]) -> None:
        super().__init__()
        MultiProcessCollector(self)  # type: ignore[no-untyped-call]
        self._gauges = gauges

    def collect(self) -> Iterable[Metric]:
        return [*super().collect(), *self._gauges]


def render_metrics(gauges: Iterable[Metric]) -> bytes:
    """Render the metrics of all workers, followed by `gauges`, in the Prometheus text format."""
    return generate_latest(_MultiProcessRegistry(gauges))
