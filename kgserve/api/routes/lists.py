"""The routes that return a ranked list of items. All are on the fast path."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import Body, Query, Request, Response

from kgserve.api.http.errors import InvalidFieldProblem
from kgserve.api.http.fast_path import FastPathRoute
from kgserve.api.http.limits import MAX_K
from kgserve.api.routes.dependencies import create_router, get_service
from kgserve.api.routes.token_policy import check_list_options, get_token_user, require_token_user
from kgserve.api.schemas.requests import (
    BasketRequest,
    ListOptions,
    PageRequest,
    PathId,
    RankRequest,
    UserListOptions,
    VisitorRequest,
)
from kgserve.api.schemas.responses import JSON_MEDIA_TYPE, ItemList, Page
from kgserve.api.serving.list_requests import ListRequest
from kgserve.api.serving.service import RequestContext
from kgserve.index.requests import Source
from kgserve.store.database import get_current_time
from kgserve.store.online.served import create_request_id

list_router = create_router("read", "Lists", FastPathRoute, accepts_tokens=True)
rank_router = create_router("read", "Lists", FastPathRoute)


@list_router.get("/users/{user_id}/recommendations", name="recommend", response_model=ItemList)
async def recommend_to_user(
    request: Request, user_id: PathId, options: Annotated[ListOptions, Query()]
) -> Response:
    """Recommend items from all of a user's acknowledged events. An unknown user gets popular items."""
    return await _serve_list(request, "personal", options, user_id)


@list_router.post("/recommendations", response_model=ItemList)
async def recommend_to_visitor(request: Request, body: Annotated[VisitorRequest, Body()]) -> Response:
    """Recommend items for `user_id`, a visitor's `history`, or both. The history is not stored."""
    return await _serve_list(request, "personal", body, body.user_id, history=body.history)


@list_router.get("/items/{item_id}/similar", name="similar_items", response_model=ItemList)
async def list_similar_items(
    request: Request, item_id: PathId, options: Annotated[UserListOptions, Query()]
) -> Response:
    """List substitutes for an item."""
    return await _serve_list(request, "similar", options, options.user_id, [item_id])


@list_router.post("/baskets/recommendations", name="bought_together", response_model=ItemList)
async def recommend_for_basket(request: Request, body: Annotated[BasketRequest, Body()]) -> Response:
    """List the items that are frequently bought together with `item_ids`."""
    return await _serve_list(request, "together", body, body.user_id, body.item_ids)


@list_router.get("/users/{user_id}/again", name="buy_again", response_model=ItemList)
async def recommend_repurchases(
    request: Request, user_id: PathId, options: Annotated[ListOptions, Query()]
) -> Response:
    """Rank a user's purchases by repurchase score. A user without purchases gets popular items."""
    return await _serve_list(request, "again", options, user_id)


@list_router.get("/trending", response_model=ItemList)
async def list_trending_items(request: Request, options: Annotated[UserListOptions, Query()]) -> Response:
    """List the items with the most users in the last hours."""
    return await _serve_list(request, "trending", options, options.user_id)


@list_router.get("/latest", response_model=ItemList)
async def list_latest_items(request: Request, options: Annotated[UserListOptions, Query()]) -> Response:
    """List the newest items, by `published_at` or else by creation time."""
    return await _serve_list(request, "latest", options, options.user_id)


@rank_router.post("/users/{user_id}/rank", response_model=ItemList)
async def rank_items(request: Request, user_id: PathId, body: Annotated[RankRequest, Body()]) -> Response:
    """Sort `item_ids` by score, with unknown ids last. Hidden, sold-out and disliked items are omitted."""
    options = ListOptions(explain=body.explain)
    return await _serve_list(request, "personal", options, user_id, candidate_ids=body.item_ids)


@list_router.post("/pages", response_model=Page)
async def recommend_page(request: Request, body: Annotated[PageRequest, Body()]) -> Response:
    """Return several lists for one user or visitor, with no product twice."""
    service, (user_id, context) = await get_service(request), await _read_user(request, body.user_id)
    jobs = []
    for index, section in enumerate(body.sections):
        await check_list_options(request, section)
        list_request = ListRequest(
            create_request_id(get_current_time()),
            section.source or "personal",
            section,
            context.revision,
            user_id,
            context.user,
            section.get_item_ids(),
            history=body.history,
            is_default_source=section.source is None,
            field_prefix=f"sections[{index}].",
        )
        jobs.append(await service.lists.create_job(list_request))
    if sum(job.request.options.k for job in jobs) > MAX_K:
        raise InvalidFieldProblem("sections", f"is over the limit of {MAX_K:,} items, as the sum of k")
    sections = b",".join(await service.lists.serve_page(jobs))
    return Response(b'{"sections":[%b]}' % sections, media_type=JSON_MEDIA_TYPE)


async def _serve_list(
    request: Request,
    source: Source,
    options: ListOptions,
    user_id: str | None,
    item_ids: Sequence[str] = (),
    candidate_ids: Sequence[str] | None = None,
    history: Sequence[str] = (),
) -> Response:
    service, (user_id, context) = await get_service(request), await _read_user(request, user_id)
    await check_list_options(request, options)
    list_request = ListRequest(
        request.scope["request_id"],
        source,
        options,
        context.revision,
        user_id,
        context.user,
        item_ids,
        candidate_ids,
        history,
        is_default_source=source == "personal",
    )
    job = await service.lists.create_job(list_request)
    return Response(await service.lists.serve_list(job), media_type=JSON_MEDIA_TYPE)


async def _read_user(request: Request, user_id: str | None) -> tuple[str | None, RequestContext]:
    """Return the request's user id, which defaults to that of its token, and a context with that user."""
    user_id = user_id or get_token_user(request)
    require_token_user(request, [user_id])
    if user_id and "user_id" not in request.scope["path_params"]:  # authorization reads only the path's user
        return user_id, await (await get_service(request)).read_context(user_id)
    return user_id, request.scope["context"]
