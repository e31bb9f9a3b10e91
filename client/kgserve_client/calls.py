"""An API call and its retry policy. This module does no I/O, so the sync and async clients share it."""

import json
import random
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any, Generic, TypeVar
from uuid import UUID

import httpx

from kgserve_client.errors import RefusedError, UnavailableError

Result = TypeVar("Result")
AttemptResult = httpx.Response | httpx.TransportError

RETRYABLE_STATUS_CODES = {429, 502, 503, 504}
INITIAL_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 0.1, 5.0


@dataclass(frozen=True)
class ApiCall(Generic[Result]):
    """An idempotent HTTP request. `parse_response` converts the response's JSON body to the result."""

    method: str
    path: str
    query: Mapping[str, Any] = field(default_factory=dict)
    body: object = None
    parse_response: Callable[[Any], Result] = field(default=lambda response_json: response_json)
    ignore_404_on_retry: bool = False

    def build_request(self, http_client: httpx.Client | httpx.AsyncClient) -> httpx.Request:
        if self.body is None:
            return http_client.build_request(self.method, self.path, params=self.query)
        content = json.dumps(self.body, default=_encode_json_value, allow_nan=False)
        return http_client.build_request(
            self.method, self.path, content=content, headers={"Content-Type": "application/json"}
        )

    def schedule_attempts(self, retries: int) -> Generator[float, AttemptResult, Result]:
        """Run exponential backoff as a generator.

        It yields the delay in seconds before each attempt, receives that attempt's response or transport
        error through `send`, and returns the parsed result.
        """
        delay = 0.0
        for attempt in range(retries + 1):
            result = yield delay
            delay = INITIAL_BACKOFF_SECONDS * 2**attempt
            if isinstance(result, httpx.Response):
                if result.is_success:
                    return self.parse_response(result.json())
                if attempt and self.ignore_404_on_retry and result.status_code == 404:
                    # An earlier attempt deleted the resource, and its response was lost.
                    return self.parse_response(None)
                if result.status_code not in RETRYABLE_STATUS_CODES:
                    raise _parse_error_response(result)
                if (retry_after := result.headers.get("Retry-After", "")).isdecimal():
                    delay = max(delay, int(retry_after))
            # Jitter prevents clients that failed simultaneously from retrying simultaneously.
            delay = min(delay, MAX_BACKOFF_SECONDS) * random.uniform(1, 1.5)
        cause = _parse_error_response(result) if isinstance(result, httpx.Response) else result
        raise UnavailableError(
            f"{self.method} request failed after {retries} retries. {type(cause).__name__}: {cause}"
        ) from cause


def _parse_error_response(response: httpx.Response) -> RefusedError:
    if response.headers.get("Content-Type") != "application/problem+json":  # such as a proxy's error page
        return RefusedError(response.status_code, response.reason_phrase)
    problem = response.json()
    return RefusedError(
        response.status_code, problem["detail"], problem.get("errors", ()), problem.get("request_id")
    )


def _encode_json_value(value: object) -> object:
    match value:
        case datetime():
            return value.timestamp()  # a naive datetime is interpreted as local time
        case Decimal():
            return float(value)
        case UUID():
            return str(value)
        case Mapping():
            return dict(value)
    raise TypeError(f"A value of type {type(value).__name__} is not JSON serializable.")
