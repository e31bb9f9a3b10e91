"""The dependencies that routes share, and the factory for routers that require an API key."""

from typing import Annotated
from urllib.parse import unquote

from fastapi import APIRouter, Depends, Security
from fastapi.requests import HTTPConnection
from fastapi.security import HTTPBearer

from kgserve.api.http.errors import OverloadProblem, describe_errors
from kgserve.api.http.limits import MAX_IN_FLIGHT
from kgserve.api.http.parsing import get_header
from kgserve.api.http.routing import StrictRoute
from kgserve.api.serving.service import Service
from kgserve.store.keys import Scope


async def get_service(request: HTTPConnection) -> Service:
    service: Service = request.scope["app"].service
    return service


ServiceDependency = Annotated[Service, Depends(get_service)]


class RequireScope(HTTPBearer):
    """Sheds load, verifies the API key, and stores the `RequestContext` in `request.scope["context"]`."""

    def __init__(self, required_scope: Scope, accepts_tokens: bool) -> None:
        super().__init__(scheme_name="key", description="Create one with `kgserve keys create`.")
        self._required_scope, self._accepts_tokens = required_scope, accepts_tokens

    async def __call__(self, request: HTTPConnection) -> None:
        scope = request.scope
        if "context" in scope:
            return
        if scope["in_flight_count"] > MAX_IN_FLIGHT:
            raise OverloadProblem
        service = await get_service(request)
        user_id = unquote(scope["path_params"].get("user_id", ""))
        scope["context"] = await service.authorize_request(
            get_header(request, b"authorization"), self._required_scope, user_id, self._accepts_tokens
        )


class RequireScopeDuringOutage(RequireScope):
    """For monitoring: sheds no load, and uses the last known keys while the database is unavailable."""

    async def __call__(self, request: HTTPConnection) -> None:
        if "context" not in request.scope:
            service = await get_service(request)
            await service.authorize_during_outage(get_header(request, b"authorization"), self._required_scope)
            request.scope["context"] = None


def create_router(
    required_scope: Scope,
    tag: str,
    route_class: type[StrictRoute] = StrictRoute,
    security_class: type[RequireScope] = RequireScope,
    *,
    accepts_tokens: bool = False,
) -> APIRouter:
    """Create a router whose routes all require `required_scope`. Add it to `ROUTERS` in app.py.

    With `accepts_tokens`, a browser token passes too, and each route must apply token_policy.py.
    """
    return APIRouter(
        tags=[tag],
        route_class=route_class,
        dependencies=[Security(security_class(required_scope, accepts_tokens), scopes=[required_scope])],
        responses=describe_errors(400, 401, 403, 404, 413, 415, 422, 503),
    )


def create_public_router(tag: str) -> APIRouter:
    """Create a router whose routes require no key."""
    return APIRouter(tags=[tag], route_class=StrictRoute)
