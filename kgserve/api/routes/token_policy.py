"""What a browser token may do on the routes that accept one. Each check raises 403, and passes a key."""

import time
from collections.abc import Iterable, Sequence

from fastapi.requests import HTTPConnection

from kgserve.api.http.errors import Problem
from kgserve.api.routes.dependencies import get_service
from kgserve.api.schemas.requests import ListOptions
from kgserve.api.serving.service import RequestContext
from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.index.eligibility.filters import FilterError, parse_filter
from kgserve.service.list_rules import split_field_names
from kgserve.store.records import Event

# An option that is not listed is refused, so a new one is never available to browsers by accident.
CONDITION_OPTIONS = ("filter", "required_filter", "interests")
TOKEN_OPTIONS = {
    *("placement", "source", "user_id", "history", "item_id", "item_ids"),
    *("k", "cursor", "exclude", "fields", "geo_radius", *CONDITION_OPTIONS),
}
TOKEN_EVENT_TYPES = ("view", "click")
MAX_CLOCK_SKEW_SECONDS = 300


def get_token_user(request: HTTPConnection) -> str | None:
    context: RequestContext = request.scope["context"]
    return context.token_user_id


def require_token_user(request: HTTPConnection, user_ids: Iterable[str | None]) -> None:
    token_user_id = get_token_user(request)
    if token_user_id and any(user_id != token_user_id for user_id in user_ids):
        raise Problem(403, "user_id must be the token's user.")


async def check_list_options(request: HTTPConnection, options: ListOptions) -> None:
    """Check a request's own `options`, before its placement is applied."""
    if not get_token_user(request):
        return
    if not options.placement:
        raise Problem(403, "A token reads lists only through a placement. Add the option placement.")
    if refused_names := options.model_dump(exclude_defaults=True).keys() - TOKEN_OPTIONS:
        raise Problem(403, f"A token cannot set {min(refused_names)}. Store it in the placement.")
    service, catalogue = await get_service(request), await _sync_catalogue(request)
    placement = await service.lists.placements.find_placement(
        options.placement, request.scope["context"].revision
    )
    fields = split_field_names(placement.fields, catalogue) if placement else ()
    if refused_fields := set(split_field_names(options.fields, catalogue)).difference(fields):
        raise Problem(403, f"A token cannot read the field {min(refused_fields)!r}: the placement lacks it.")
    for option in CONDITION_OPTIONS:
        for text in getattr(options, option):
            if not _is_public_condition(text, fields, catalogue):
                raise Problem(
                    403,
                    f"With a token, {option} {text!r} must name a relation or one of the placement's fields.",
                )


async def check_events(request: HTTPConnection, events: Sequence[Event]) -> None:
    if not get_token_user(request):
        return
    require_token_user(request, (event.user_id for event in events))
    catalogue, latest_time = await _sync_catalogue(request), time.time() + MAX_CLOCK_SKEW_SECONDS
    for event in events:
        if event.type not in TOKEN_EVENT_TYPES:
            raise Problem(403, f"A token posts only views and clicks, not the type {event.type!r}.")
        if (event.value, event.weight, event.order_id) != (None, None, None):
            raise Problem(403, "A token cannot post an event with a value, a weight or an order_id.")
        if (event.timestamp or 0) > latest_time:
            raise Problem(403, "A token cannot post an event with a timestamp in the future.")
        if event.item_id not in catalogue.keys:  # the event would add it to the catalogue
            raise Problem(403, f"A token cannot post an event for the unknown item {event.item_id!r}.")


def _is_public_condition(text: str, fields: Sequence[str], catalogue: Catalogue) -> bool:
    """A range filter on any other property would reveal its values, and a 422 would list all names."""
    try:
        name = parse_filter(text, catalogue, time.time()).name
    except FilterError:
        return False
    return name in fields or (name in catalogue.links.relations and name not in catalogue.properties.names)


async def _sync_catalogue(request: HTTPConnection) -> Catalogue:
    model = (await get_service(request)).models.live
    await model.sync_catalogue(request.scope["context"].revision)
    return model.recommender.catalogue
