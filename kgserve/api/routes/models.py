"""Model versions: listing, promotion, rollback and pruning."""

from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import Query
from pydantic import BaseModel, Field
from starlette.convertors import StringConvertor, register_url_convertor

from kgserve.api.http.errors import describe_errors
from kgserve.api.routes.dependencies import ServiceDependency, create_router
from kgserve.api.schemas.requests import QUERY_CONFIG, IdText, PathId
from kgserve.api.schemas.times import to_datetime
from kgserve.store import registry, runs
from kgserve.store.comparisons import Comparison, list_comparisons
from kgserve.store.database import Database
from kgserve.store.errors import ConflictError
from kgserve.store.model_store import ModelStore
from kgserve.store.settings import Settings


class VersionConvertor(StringConvertor):
    """Excludes the paths of the two actions, so that a GET of either returns 405 instead of 404."""

    regex = "(?!rollback$|prune$)[^/]+"


register_url_convertor("version", VersionConvertor())
admin_router = create_router("admin", "Models")


class ModelVersion(BaseModel):
    version: str
    live: bool
    rolled_back: bool
    created_at: datetime
    promoted_at: datetime | None
    verdict: dict[str, Any] = Field(description="The decision of the promotion check, with its metrics.")
    manifest: dict[str, Any] = Field(description="The version's settings, metrics and learning curves.")


class LoadFailure(BaseModel):
    version: str | None
    reason: str


class TrainingRun(BaseModel):
    status: runs.Status
    started_at: datetime
    finished_at: datetime | None
    version: str | None
    message: str | None = Field(description="The error of a failed run, or the promotion check's reason.")


class TrainingStatus(BaseModel):
    active_run: TrainingRun | None
    last_run: TrainingRun | None = Field(description="The last run that finished. A killed run is `failed`.")
    schedule_paused: bool = Field(description="True from a rollback until the next promotion.")


class ModelList(BaseModel):
    live: str | None
    serving: str | None = Field(description="The version that the responding worker has loaded.")
    refused: LoadFailure | None = Field(description="Why that worker failed to load the live version.")
    rollback_target: str | None = Field(description="The version that a rollback would make live.")
    training: TrainingStatus
    versions: list[ModelVersion] = Field(description="Newest first.")
    comparisons: list[Comparison] = Field(description="Paired comparisons of two versions, newest first.")


class PromotionOptions(BaseModel):
    model_config = QUERY_CONFIG

    expected_live: IdText | Literal[""] | None = Field(
        None, description="Return 409 unless this version is live. An empty value expects no live version."
    )


class RollbackOptions(PromotionOptions):
    expected_target: IdText | None = Field(
        None, description="Return 409 unless the rollback would make this version live."
    )


class PruneResult(BaseModel):
    removed: list[str]


@admin_router.get("/models")
async def list_models(service: ServiceDependency) -> ModelList:
    """List all model versions, with the one that is served and the state of training."""
    training = await service.storage.call(runs.read_training_status)
    comparisons = await service.storage.call(list_comparisons)
    records, failure = await service.storage.call(registry.list_versions), service.models.load_failure
    return ModelList(
        live=next((record.name for record in records if record.live), None),
        serving=service.models.live.name,
        refused=LoadFailure(version=failure.version, reason=failure.reason) if failure else None,
        rollback_target=registry.find_rollback_target(records),
        training=TrainingStatus(
            active_run=_serialize_run(training.active_run),
            last_run=_serialize_run(training.last_run),
            schedule_paused=training.schedule_paused,
        ),
        versions=[_serialize_version(record) for record in records],
        comparisons=comparisons,
    )


@admin_router.get("/models/{version:version}", name="show_model")
async def get_model(service: ServiceDependency, version: PathId) -> ModelVersion:
    """Return one model version."""
    return _serialize_version(await service.storage.call(registry.get_version, version))


@admin_router.post("/models/{version}/promote", responses=describe_errors(409))
async def promote_model(
    service: ServiceDependency, version: PathId, options: Annotated[PromotionOptions, Query()]
) -> ModelVersion:
    """Make a version live, even if it failed the promotion check. A version with corrupt files gets 409."""
    promotion = await service.storage.call(registry.plan_promotion, version, options.expected_live)
    await service.models.promote_version(promotion)
    return await get_model(service, version)


@admin_router.post("/models/rollback", responses=describe_errors(409))
async def roll_back_model(
    service: ServiceDependency, options: Annotated[RollbackOptions, Query()]
) -> ModelVersion:
    """Restore the previous live version. With `expected_live`, a repeated request goes back only once."""
    promotion = await service.storage.call(registry.plan_promotion, None, options.expected_live)
    if options.expected_target not in (None, promotion.target_name):
        raise ConflictError(
            f"A rollback now goes to {promotion.target_name}, not to the expected {options.expected_target}. "
            "The request was not applied."
        )
    await service.models.promote_version(promotion)
    return await get_model(service, promotion.target_name)


@admin_router.post("/models/prune", responses=describe_errors(409))
async def prune_models(service: ServiceDependency) -> PruneResult:
    """Delete all versions except the newest `keep_versions` and those in use."""
    return PruneResult(removed=await service.storage.call(_prune_versions, service.settings))


def _prune_versions(database: Database, settings: Settings) -> list[str]:
    with database.lock(registry.TRAINING):
        return registry.prune_versions(database, ModelStore(settings), settings.keep_versions)


def _serialize_run(run: runs.RunRecord | None) -> TrainingRun | None:
    if run is None:
        return None
    return TrainingRun(
        status=run.status,
        started_at=to_datetime(run.started_at),
        finished_at=to_datetime(run.finished_at) if run.finished_at else None,
        version=run.version,
        message=run.message,
    )


def _serialize_version(record: registry.VersionRecord) -> ModelVersion:
    return ModelVersion(
        version=record.name,
        live=record.live,
        rolled_back=record.rolled_back,
        created_at=to_datetime(record.created_at),
        promoted_at=to_datetime(record.promoted_at) if record.promoted_at else None,
        verdict=record.verdict,
        manifest=record.manifest,
    )
