"""Liveness, readiness, row counts and metrics."""

import time
from typing import NamedTuple

from fastapi import Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric
from prometheus_client.core import GaugeMetricFamily
from pydantic import BaseModel, Field

from kgserve.api.http import metrics
from kgserve.api.http.errors import describe_errors
from kgserve.api.routes.dependencies import (
    RequireScopeDuringOutage,
    ServiceDependency,
    create_public_router,
    create_router,
)
from kgserve.api.serving.service import Service
from kgserve.store import registry
from kgserve.store.database import Database
from kgserve.store.errors import UnavailableError
from kgserve.store.online.experiments import Experiment, get_running_experiment
from kgserve.store.runs import TrainingStatus, read_training_status
from kgserve.store.stats import read_stats

GAUGE_TIMEOUT_SECONDS = 2.0

public_router = create_public_router("Status")
read_router = create_router("read", "Status")
metrics_router = create_router("read", "Status", security_class=RequireScopeDuringOutage)


class Health(BaseModel):
    status: str = "ok"


class Readiness(Health):
    model_version: str | None


class RowCounts(BaseModel):
    users: int
    guests: int = Field(description="The number of orders without a user id.")
    items: int
    interactions: int
    triples: int


class StoredState(NamedTuple):
    versions: list[registry.VersionRecord]
    training: TrainingStatus
    experiment: Experiment | None


@public_router.get("/healthz", name="health")
async def check_liveness() -> Health:
    """Check that the process responds."""
    return Health()


@public_router.get("/readyz", name="readiness", responses=describe_errors(503))
async def check_readiness(service: ServiceDependency) -> Readiness:
    """Check that lists can be served and the database commits writes. Redis and a model are optional."""
    await service.check_readiness()
    return Readiness(model_version=service.models.live.name)


@read_router.get("/stats", name="stats")
async def get_stats(service: ServiceDependency) -> RowCounts:
    """Return the exact numbers of users, items, events and triples."""
    return RowCounts(**(await service.storage.call(read_stats))._asdict())


@metrics_router.get("/metrics", name="prometheus_metrics", response_class=PlainTextResponse)
async def get_metrics(service: ServiceDependency) -> Response:
    """Return Prometheus metrics, summed over this server's workers, even during a database outage."""
    try:
        stored = await service.storage.call_with_timeout(GAUGE_TIMEOUT_SECONDS, _read_stored_state)
        gauges = _build_gauges(service, stored)
    except UnavailableError:
        gauges = []
    database_up = GaugeMetricFamily("kgserve_database_up", "1 if the database responded.", bool(gauges))
    return Response(metrics.render_metrics([*gauges, database_up]), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _read_stored_state(database: Database) -> StoredState:
    return StoredState(
        registry.list_versions(database), read_training_status(database), get_running_experiment(database)
    )


def _build_gauges(service: Service, stored: StoredState) -> list[Metric]:
    versions, (active_run, last_run, schedule_paused), experiment = stored
    age_gauge = GaugeMetricFamily(
        "kgserve_model_age_seconds", "The age of the version that is served.", labels=["version"]
    )
    for record in versions:
        if record.name == service.models.live.name:
            age_gauge.add_metric([record.name], time.time() - record.created_at / 1e6)
    training_gauge = GaugeMetricFamily(
        "kgserve_last_training_timestamp_seconds", "The end time of the last training.", labels=["status"]
    )
    if last_run:
        training_gauge.add_metric([last_run.status], (last_run.finished_at or 0) / 1e6)
    is_broken = experiment and service.lists.arms.get_status(experiment).name == "broken"
    flags = (
        ("training_running", "1 while a training runs.", active_run),
        ("schedule_paused", "1 while a rollback pauses scheduled training.", schedule_paused),
        ("live_version_broken", "1 if the live version cannot be loaded.", service.models.load_failure),
        ("experiment_broken", "1 if a version of the running experiment cannot be loaded.", is_broken),
    )
    flag_gauges = [GaugeMetricFamily(f"kgserve_{name}", text, bool(value)) for name, text, value in flags]
    return [age_gauge, training_gauge, *flag_gauges]
