"""Event ingestion, user histories, merging and erasure."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, cast

from fastapi import Body, Query, Request, Response
from pydantic import BaseModel

from kgserve.api.http.errors import describe_errors
from kgserve.api.http.fast_path import FastPathRoute
from kgserve.api.routes.dependencies import ServiceDependency, create_router
from kgserve.api.routes.token_policy import check_events
from kgserve.api.schemas.requests import EventsBody, MergeRequest, PageOptions, PathId
from kgserve.api.schemas.responses import EventPage, EventReceipt, StoredEvent, build_json_response
from kgserve.store import erasure, users
from kgserve.store.records import Event

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

read_router = create_router("read", "Events and users")
ingestion_router = create_router("write", "Events and users", FastPathRoute, accepts_tokens=True)
write_router = create_router("write", "Events and users")


class MergeResult(BaseModel):
    moved: int


class EraseResult(BaseModel):
    erased: int


@ingestion_router.post("/interactions", response_model=EventReceipt)
async def record_events(
    request: Request, service: ServiceDependency, events: Annotated[EventsBody, Body()]
) -> Response:
    """Store one event or an array atomically, and respond after the commit is durable.

    A retry is deduplicated only if the event has an `event_id`, an `order_id` or a `timestamp`.
    """
    validated_events = cast(list[Event], events)
    await check_events(request, validated_events)
    result = await service.record_events(validated_events)
    return build_json_response(result._asdict())


@read_router.get("/users/{user_id}/interactions")
async def list_events(
    service: ServiceDependency, user_id: PathId, options: Annotated[PageOptions, Query()]
) -> EventPage:
    """List a user's events, newest first. An unknown user has none."""
    before_sequence = int(options.cursor) if options.cursor else None
    page = await service.storage.call(users.read_interactions, user_id, options.limit, before_sequence)
    cursor = None if page.next_before is None else str(page.next_before)
    return EventPage(interactions=[_serialize_event(event) for event in page.events], next_cursor=cursor)


@write_router.post("/users/{user_id}/merge", responses=describe_errors(409))
async def merge_visitor(
    service: ServiceDependency, user_id: PathId, body: Annotated[MergeRequest, Body()]
) -> MergeResult:
    """Reassign a visitor's past and future events to this user."""
    moved = await service.storage.call(users.merge_user, user_id, body.visitor_id)
    return MergeResult(moved=moved)


@write_router.delete("/users/{user_id}", responses=describe_errors(409))
async def erase_user(service: ServiceDependency, user_id: PathId) -> EraseResult:
    """Erase a user's events, and skip events from before the erasure in later imports.

    The id of a merged visitor returns 409, which names the account.
    """
    return EraseResult(erased=await service.storage.call(erasure.erase_user, user_id))


def _serialize_event(event: Event) -> StoredEvent:
    timestamp = None if event.timestamp is None else EPOCH + timedelta(seconds=event.timestamp)
    return StoredEvent.model_validate(event._asdict() | {"timestamp": timestamp})
