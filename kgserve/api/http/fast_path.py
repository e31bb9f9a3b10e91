"""The fast path for lists and events, which bypasses FastAPI's middleware, router and dependency solver."""

import inspect
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from functools import lru_cache
from typing import Any, get_args

from fastapi import FastAPI, Request, params
from pydantic import BaseModel, TypeAdapter, ValidationError
from starlette.routing import BaseRoute
from starlette.types import Receive, Scope, Send

from kgserve.api.http.errors import InvalidFieldProblem, convert_validation_errors
from kgserve.api.http.parsing import parse_json_body, parse_query_string, read_body
from kgserve.api.http.routing import StrictRoute

QUERY_CACHE_SIZE = 512  # validated query strings per route
MAX_CACHED_QUERY_BYTES = 512

ArgumentResolver = Callable[[Request, bytes], Awaitable[object]]


class FastPathRoute(StrictRoute):
    """A route that FastAPI documents and `FastPathMiddleware` serves.

    The endpoint is async and returns a `Response`. Each parameter is the `Request`, or is annotated with
    `Path`, `Query` (a model), `Body`, or `Depends` (an async function that takes only the request).
    """


class FastPathMiddleware:
    """Calls the endpoints of the `FastPathRoute`s in `routes` directly. Other requests go to `app`.

    Requests per second, against the same endpoints served by FastAPI: cached lists 6,000 against 1,500,
    single events 1,800 against 1,200, and uncached lists 1,000 against 940, which is within the noise.
    (ml-latest-small, SQLite, one worker, 16 connections; the median of seven one-second runs.)
    """

    def __init__(self, app: FastAPI, routes: Iterable[BaseRoute], validation_context: object) -> None:
        """`validation_context` is passed to the Pydantic validators of request bodies."""
        self._app = app
        self._routes: dict[str, list[tuple[FastPathRoute, list[ArgumentResolver]]]] = defaultdict(list)
        for route in routes:
            if isinstance(route, FastPathRoute):
                parameters = inspect.signature(route.endpoint).parameters.values()
                resolvers = [_build_resolver(parameter, validation_context) for parameter in parameters]
                for method in route.methods or ():
                    self._routes[method].append((route, resolvers))
        self._routes["HEAD"] = self._routes["GET"]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        for route, resolvers in self._routes.get(scope.get("method", ""), ()):
            if match := route.path_regex.match(scope["path"]):
                scope["app"], scope["route"], scope["path_params"] = self._app, route, match.groupdict()
                request = Request(scope, receive)
                for authorize_request in route.security_dependencies:
                    await authorize_request(request)
                body = await read_body(request)
                arguments = []
                for resolve_argument in resolvers:
                    arguments.append(await resolve_argument(request, body))
                response = await route.endpoint(*arguments)
                await response(scope, receive, send)
                return
        await self._app(scope, receive, send)


def _build_resolver(parameter: inspect.Parameter, validation_context: object) -> ArgumentResolver:
    if parameter.annotation is Request:
        return _resolve_request
    match get_args(parameter.annotation):
        case (_, params.Depends(dependency=dependency)) if dependency:
            return lambda request, _: dependency(request)
        case (model, params.Query()):
            return _build_query_resolver(model)
        case (*_, params.Path()):
            return _build_path_resolver(parameter.name, TypeAdapter(parameter.annotation))
        case (*_, params.Body()):
            return _build_body_resolver(TypeAdapter(parameter.annotation), validation_context)
    raise TypeError(f"The fast path does not support the parameter {parameter}.")


async def _resolve_request(request: Request, _: bytes) -> Request:
    return request


def _build_path_resolver(name: str, adapter: TypeAdapter[Any]) -> ArgumentResolver:
    async def resolve_path_parameter(request: Request, _: bytes) -> object:
        try:
            return adapter.validator.validate_python(request.scope["path_params"][name])
        except ValidationError as error:
            raise InvalidFieldProblem(name, error.errors()[0]["msg"]) from None

    return resolve_path_parameter


def _build_query_resolver(model: type[BaseModel]) -> ArgumentResolver:
    def validate_query(query_string: bytes) -> BaseModel:
        try:
            return model.model_validate(parse_query_string(query_string, model), strict=False)
        except ValidationError as error:
            raise convert_validation_errors(error.errors()) from None

    validate_query_cached = lru_cache(maxsize=QUERY_CACHE_SIZE)(validate_query)

    async def resolve_query(request: Request, _: bytes) -> object:
        query_string = request.scope["query_string"]
        if len(query_string) < MAX_CACHED_QUERY_BYTES:
            return validate_query_cached(query_string)
        return validate_query(query_string)

    return resolve_query


def _build_body_resolver(adapter: TypeAdapter[Any], validation_context: object) -> ArgumentResolver:
    async def resolve_body(request: Request, body: bytes) -> object:
        try:
            return adapter.validate_python(parse_json_body(request, body), context=validation_context)
        except ValidationError as error:
            raise convert_validation_errors(error.errors(include_input=False, include_url=False)) from None

    return resolve_body
