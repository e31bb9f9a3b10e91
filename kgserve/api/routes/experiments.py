"""Routes for A/B experiments and for traffic statistics per model version."""

from collections import Counter
from dataclasses import asdict
from datetime import datetime
from typing import Annotated, Self

from fastapi import Body, Query, Response
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, model_validator

from kgserve.api.http.errors import describe_errors
from kgserve.api.routes.catalogue import DeleteResult
from kgserve.api.routes.dependencies import ServiceDependency, create_router
from kgserve.api.schemas.requests import NAME_PATTERN, QUERY_CONFIG, STRICT, IdText, PathId
from kgserve.api.schemas.responses import build_json_response
from kgserve.api.schemas.times import to_datetime, to_microseconds
from kgserve.api.serving.arms import StatusName
from kgserve.api.serving.service import Service
from kgserve.store.database import get_current_time
from kgserve.store.errors import ConflictError
from kgserve.store.online import experiments
from kgserve.store.online.event_counts import read_event_counts
from kgserve.store.online.experiments import SOURCES, ArmKind, Experiment, ExperimentArm, ListKind
from kgserve.store.online.results import ArmResult, read_results
from kgserve.store.online.traffic import get_period_start, read_placement_traffic, read_traffic

MAX_ARMS = 8  # each arm can keep a separate model version loaded in every worker

admin_router = create_router("admin", "Experiments")
read_router = create_router("read", "Experiments")


class ArmBody(BaseModel):
    model_config = STRICT

    name: str = Field(pattern=NAME_PATTERN)
    kind: ArmKind = Field(
        description="`live` follows promotions, `version` does not, `popular` ignores the model, "
        "`external` returns no items, so that the caller can use its own recommender, and `placement` serves "
        "that placement to the requests that name the first arm's."
    )
    version: IdText | None = Field(None, description="Only for the kind `version`.")
    placement: str | None = Field(None, pattern=NAME_PATTERN, description="Only for the kind `placement`.")
    weight: float = Field(1, gt=0, le=1e6, description="The arm's share of users, relative to the others.")

    @model_validator(mode="after")
    def _validate_kind_fields(self) -> Self:
        for name in "version", "placement":
            if (self.kind == name) != (getattr(self, name) is not None):
                raise ValueError(f"{name} is required if kind is '{name}', and not allowed otherwise")
        return self


class ExperimentBody(BaseModel):
    model_config = STRICT | ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "name": "home-page",
                    "arms": [
                        {"name": "ours", "kind": "external", "weight": 90},
                        {"name": "kgserve", "kind": "live", "weight": 10},
                    ],
                }
            ]
        }
    )

    name: str = Field(pattern=NAME_PATTERN, description="Seeds the hash that assigns users to arms.")
    arms: list[ArmBody] = Field(
        min_length=2, max_length=MAX_ARMS, description="The first arm is the control."
    )
    sources: list[ListKind] = Field(
        list(SOURCES),
        min_length=1,
        max_length=len(SOURCES),
        description="The list kinds that the experiment applies to, unless it compares placements.",
    )

    @model_validator(mode="after")
    def _validate_arms(self) -> Self:
        if len({arm.name for arm in self.arms}) < len(self.arms):
            raise ValueError("arm names must be unique")
        if len({arm.kind == "placement" for arm in self.arms}) > 1:
            raise ValueError("either all arms or none must have the kind 'placement'")
        return self


class StoredExperiment(ExperimentBody):
    model_config = ConfigDict(json_schema_extra=None)

    started_at: datetime
    stopped_at: datetime | None
    status: StatusName = Field(
        description="`starting` while the responding worker loads the arms' versions, and `broken` if it "
        "cannot. In both cases that worker enrols no user, and serves the live version."
    )
    error: str | None = Field(description="Why the experiment is broken.")


class ExperimentReport(StoredExperiment):
    results: list[ArmResult] = Field(description="In the order of the arms. Intervals are 95%, over users.")


class ExperimentList(BaseModel):
    experiments: list[StoredExperiment] = Field(description="Newest first.")


class StopOptions(BaseModel):
    model_config = QUERY_CONFIG

    expected_started_at: AwareDatetime | None = Field(
        None, description="Return 409 unless this is the experiment's `started_at`. A name can be reused."
    )


class TrafficOptions(BaseModel):
    model_config = QUERY_CONFIG

    days: int = Field(30, ge=1, le=3650)


class ServedCounts(BaseModel):
    version: str | None
    source: str = Field(description="The list's source, or `fallback` if popular items replaced the list.")
    lists: int
    clicked: int = Field(description="Lists with at least one attributed event.")
    bought: int = Field(description="Lists with at least one attributed purchase.")


class PlacementCounts(BaseModel):
    placement: str
    lists: int
    clicked: int
    bought: int
    click_through: float


class TrafficReport(BaseModel):
    since: datetime = Field(description="The start of the period.")
    events: dict[str, int] = Field(description="The number of events dated in the period, by type.")
    lists: int
    fallback_rate: float | None
    click_through: float | None
    served: list[ServedCounts]
    placements: list[PlacementCounts]


@admin_router.post("/experiments", response_model=StoredExperiment, responses=describe_errors(409))
async def start_experiment(service: ServiceDependency, body: Annotated[ExperimentBody, Body()]) -> Response:
    """Start assigning users to arms. Only one experiment can run at a time."""
    if not service.settings.keep_lists_days:
        raise ConflictError("Experiments require recorded lists, but keep_lists_days is 0. Set it above 0.")
    arms = [ExperimentArm(**arm.model_dump()) for arm in body.arms]
    experiment = await service.lists.arms.start_experiment(
        Experiment(body.name, arms, body.sources, get_current_time())
    )
    return build_json_response(_serialize_experiment(service, experiment))


@admin_router.get("/experiments", response_model=ExperimentList)
async def list_experiments(service: ServiceDependency) -> Response:
    """List all experiments, without their results."""
    stored_experiments = await service.storage.call(experiments.list_experiments)
    return build_json_response(
        {"experiments": [_serialize_experiment(service, experiment) for experiment in stored_experiments]}
    )


@admin_router.get("/experiments/{name}", response_model=ExperimentReport)
async def show_experiment(service: ServiceDependency, name: PathId) -> Response:
    """Return each arm's click-through and conversion rates, and their differences from the control."""
    await service.lists.recorder.flush()
    experiment = await service.storage.call(experiments.get_experiment, name)
    results = await service.storage.call(read_results, experiment)
    return build_json_response(_serialize_experiment(service, experiment) | {"results": results})


@admin_router.post(
    "/experiments/{name}/stop", response_model=ExperimentReport, responses=describe_errors(409)
)
async def stop_experiment(
    service: ServiceDependency, name: PathId, options: Annotated[StopOptions, Query()]
) -> Response:
    """Serve the live version to all users. Purchases dated before the stop count even if stored later."""
    started_at = to_microseconds(options.expected_started_at) if options.expected_started_at else None
    await service.storage.call(experiments.stop_experiment, name, get_current_time(), started_at)
    await service.lists.arms.sync_experiment()
    return await show_experiment(service, name)


@admin_router.delete("/experiments/{name}", response_model=DeleteResult, responses=describe_errors(409))
async def delete_experiment(service: ServiceDependency, name: PathId) -> Response:
    """Delete a stopped experiment and its user assignments."""
    await service.storage.call(experiments.delete_experiment, name)
    return build_json_response({"deleted": 1})


@read_router.get("/traffic", name="traffic", response_model=TrafficReport)
async def get_traffic(service: ServiceDependency, options: Annotated[TrafficOptions, Query()]) -> Response:
    """Count events, and served, clicked and bought lists by version, source and placement."""
    await service.lists.recorder.flush()
    since = get_period_start(options.days)
    traffic = await service.storage.call(read_traffic, since)
    placements = await service.storage.call(read_placement_traffic, since)
    event_counts: Counter[str] = Counter()
    for _, event_type, count in await service.storage.call(read_event_counts, since):
        event_counts[event_type] += count
    return build_json_response(
        {"since": to_datetime(since), "events": dict(+event_counts), **traffic._asdict()}
        | {"served": [row._asdict() for row in traffic.served]}
        | {"placements": [row._asdict() for row in placements]}
    )


def _serialize_experiment(service: Service, experiment: Experiment) -> dict[str, object]:
    status, error = service.lists.arms.get_status(experiment)
    return experiment._asdict() | {
        "arms": [
            {name: value for name, value in asdict(arm).items() if value or name != "placement"}
            for arm in experiment.arms
        ],
        "started_at": to_datetime(experiment.started_at),
        "stopped_at": experiment.stopped_at and to_datetime(experiment.stopped_at),
        "status": status,
        "error": error,
    }
