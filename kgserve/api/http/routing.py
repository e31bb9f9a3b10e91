"""The route class of every router, and the responses for requests that match no route."""

from collections.abc import Awaitable, Callable, Coroutine, Iterable
from functools import cached_property
from inspect import isclass
from typing import Any

from fastapi import Request, Response, params
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.routing import Route

from kgserve.api.http.errors import Problem
from kgserve.api.http.parsing import parse_json_body, parse_query_string, read_body


class ParsedRequest(Request):
    """A request whose body has been read and parsed already."""

    def __init__(self, request: Request, body: bytes, content: Any) -> None:
        super().__init__(request.scope, request.receive)
        self._raw_body, self._content = body, content

    async def body(self) -> bytes:
        return self._raw_body

    async def json(self) -> Any:
        return self._content


class StrictRoute(APIRoute):
    """A FastAPI route that authorizes a request before it reads the body, and parses the input strictly.

    FastAPI parses the body before it solves dependencies, so a client without a key could make the server
    parse 16 MiB, and would get 422 instead of 401. This class calls the `Security` dependencies first. Each
    must take only the request, and be idempotent, because FastAPI calls it again.
    """

    @cached_property
    def security_dependencies(self) -> list[Callable[[Request], Awaitable[object]]]:
        securities = [depends for depends in self.dependencies if isinstance(depends, params.Security)]
        return [security.dependency for security in securities if security.dependency]

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle_parsed_request = super().get_route_handler()
        query_types = [field.field_info.annotation for field in self.dependant.query_params]
        query_models = [model for model in query_types if isclass(model) and issubclass(model, BaseModel)]

        async def handle_request(request: Request) -> Response:
            for authorize_request in self.security_dependencies:
                await authorize_request(request)
            body = await read_body(request)
            for model in query_models:  # FastAPI would replace invalid UTF-8 and drop repeated values
                parse_query_string(request.scope["query_string"], model)
            content = parse_json_body(request, body) if self.body_field else None
            return await handle_parsed_request(ParsedRequest(request, body, content))

        return handle_request


def build_unmatched_problem(path: str, routes: Iterable[Route]) -> Problem:
    """Return 404, or 405 with the methods of all `routes` for `path`; FastAPI lists only the first's."""
    methods = {method for route in routes if route.path_regex.match(path) for method in route.methods or ()}
    if not methods:
        return Problem(404, "No route matches this path; /docs lists them. Encode a slash in an id as %2F.")
    allowed_methods = ", ".join(sorted(methods))
    return Problem(405, f"This path allows only {allowed_methods}.", headers={"Allow": allowed_methods})
