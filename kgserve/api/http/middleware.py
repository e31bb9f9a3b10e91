"""The middleware around every request: request id, concurrency count, metrics and the access log."""

import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kgserve.api.http import metrics
from kgserve.api.http.errors import build_error_response
from kgserve.api.http.logging import write_log
from kgserve.store.database import get_current_time
from kgserve.store.online.served import create_request_id


class RequestMiddleware:
    """Adds `request_id` and `in_flight_count` to the scope, and converts exceptions to problem documents."""

    def __init__(self, app: ASGIApp, *, log_requests: bool) -> None:
        self._app, self._log_requests = app, log_requests
        self._in_flight_count = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start_time = time.perf_counter()
        request_id = scope["request_id"] = create_request_id(get_current_time())
        # Routes match the percent-encoded path, so that an id may contain a slash. `PathId` decodes it.
        scope["path"] = scope["raw_path"].decode()
        status = 0

        async def send_with_request_id(message: Message) -> None:
            nonlocal status
            if not status:
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
            await send(message)

        scope["in_flight_count"] = self._in_flight_count = self._in_flight_count + 1
        try:
            await self._app(scope, receive, send_with_request_id)
        except Exception as error:
            if not status:
                await build_error_response(error, request_id)(scope, receive, send_with_request_id)
        finally:
            self._in_flight_count -= 1
        seconds = time.perf_counter() - start_time
        method, route = _get_route_labels(scope, status)
        metrics.count_request(method, route, status, seconds)
        if self._log_requests:
            ms = round(seconds * 1000, 2)
            write_log(
                "info", "request", request_id=request_id, method=method, route=route, status=status, ms=ms
            )


def _get_route_labels(scope: Scope, status: int) -> tuple[str, str]:
    """Return the method and the route template. A path has personal ids and unbounded cardinality."""
    if status != 405:
        if "route" in scope:
            return scope["method"], scope["route"].path_format
        if "endpoint" in scope:  # FastAPI's documentation routes, whose paths are constant
            return scope["method"], scope["path"]
    return "", "unmatched"
