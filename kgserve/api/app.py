"""The ASGI application of one worker: middleware, routers and the OpenAPI document."""

import gc
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from itertools import chain
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route
from starlette.types import ASGIApp

from kgserve.api.console import assets as console_assets
from kgserve.api.console import routes as console
from kgserve.api.http.errors import Problem, ProblemDocument, build_error_response
from kgserve.api.http.fast_path import FastPathMiddleware
from kgserve.api.http.middleware import RequestMiddleware
from kgserve.api.http.routing import build_unmatched_problem
from kgserve.api.routes import catalogue, events, experiments, lists, models, placements, status, tokens
from kgserve.api.serving.service import Service
from kgserve.store.errors import UserError
from kgserve.store.settings import Settings

ROUTERS = [
    lists.list_router,
    lists.rank_router,
    placements.admin_router,
    tokens.write_router,
    events.ingestion_router,
    events.write_router,
    events.read_router,
    catalogue.write_router,
    catalogue.read_router,
    models.admin_router,
    experiments.admin_router,
    experiments.read_router,
    status.read_router,
    status.metrics_router,
    status.public_router,
    console_assets.public_router,
    console.read_router,
    console.admin_router,
]
ROUTES = [route for router in ROUTERS for route in router.routes]

# With Python's default of 5 ms, a writer thread would wait that long for the GIL after every SQL statement.
SWITCH_INTERVAL_SECONDS = 0.0005


class Application(FastAPI):
    def __init__(self, service: Service) -> None:
        # `Exception` is listed because Starlette's default 500 response is plain text.
        error_types = Problem, UserError, RequestValidationError, HTTPException, Exception
        super().__init__(
            title="kgserve",
            summary="Recommendations from events and a knowledge graph.",
            version=version("kgserve"),
            lifespan=_run_service,
            docs_url=None,  # console/assets.py serves a packaged viewer
            redoc_url=None,
            redirect_slashes=False,
            exception_handlers={
                **dict.fromkeys(error_types, _handle_error),
                **dict.fromkeys((404, 405), _handle_unmatched_request),
            },
        )
        self.service = service
        for router in ROUTERS:
            self.include_router(router)

    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        schema = ProblemDocument.model_json_schema(ref_template="#/components/schemas/{model}")
        document["components"]["schemas"] |= {**schema.pop("$defs"), "ProblemDocument": schema}
        return document


def create_app(settings: Settings, *, auth: bool, log_requests: bool) -> ASGIApp:
    """Build the stack: CORS if configured, `RequestMiddleware`, the fast path, then FastAPI."""
    app: ASGIApp = FastPathMiddleware(Application(Service(settings, auth=auth)), ROUTES, settings)
    app = RequestMiddleware(app, log_requests=log_requests)
    if origins := settings.cors_origins:
        app = CORSMiddleware(
            app,
            origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["x-request-id", "retry-after"],
        )
    return app


@asynccontextmanager
async def _run_service(app: Application) -> AsyncIterator[None]:
    # Without gc.freeze, every full collection would traverse all imported objects and delay requests.
    gc.freeze()
    await app.service.start()
    sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
    gc.collect()  # a frozen reference cycle would keep the first model in memory permanently
    gc.freeze()
    gc.set_threshold(50_000)  # a batch of events allocates many objects and no reference cycles
    gc.enable()
    try:
        yield
    finally:
        await app.service.stop()


async def _handle_error(request: Request, error: Exception) -> Response:
    return build_error_response(error, request.scope["request_id"])


async def _handle_unmatched_request(request: Request, _: Exception) -> Response:
    routes = [route for route in chain(request.app.routes, ROUTES) if isinstance(route, Route)]
    return await _handle_error(request, build_unmatched_problem(request.scope["path"], routes))
