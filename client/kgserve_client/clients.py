"""The synchronous and asynchronous clients, which differ only in how they send requests and sleep."""

import asyncio
import time
from typing import Any, Generic, Self, TypeVar, cast

import httpx

from kgserve_client.calls import ApiCall, AttemptResult, Result
from kgserve_client.routes import Routes

HttpClient = TypeVar("HttpClient", httpx.Client, httpx.AsyncClient)


class _BaseClient(Routes, Generic[HttpClient]):
    _http_client_class: type[HttpClient]

    def __init__(
        self, url: str, key: str | None = None, *, timeout: float = 10, retries: int = 4, **httpx_options: Any
    ) -> None:
        """`timeout` is in seconds per attempt. `retries` is the number of attempts after the first."""
        if not url.startswith(("http://", "https://")):
            raise ValueError("url must start with http:// or https://.")
        self._http_client: HttpClient = self._http_client_class(
            base_url=url, timeout=timeout, **httpx_options
        )
        self._retries = retries
        if key:
            # A key read from a file often has a trailing newline, which is invalid in an HTTP header.
            self._http_client.headers["Authorization"] = f"Bearer {key.strip()}"


class Client(_BaseClient[httpx.Client]):
    """A thread-safe client with a connection pool. Extra keyword arguments are passed to `httpx.Client`."""

    _http_client_class = httpx.Client

    def send_call(self, call: ApiCall[Result]) -> Result:
        request, attempts = call.build_request(self._http_client), call.schedule_attempts(self._retries)
        next(attempts)
        try:
            while True:
                time.sleep(attempts.send(self._send_request(request)))
        except StopIteration as stop_iteration:
            return cast(Result, stop_iteration.value)

    def _send_request(self, request: httpx.Request) -> AttemptResult:
        try:
            return self._http_client.send(request)
        except httpx.TransportError as error:
            return error

    def close(self) -> None:
        self._http_client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_BaseClient[httpx.AsyncClient]):
    """`Client`'s methods as coroutines. Extra keyword arguments are passed to `httpx.AsyncClient`."""

    _http_client_class = httpx.AsyncClient

    async def send_call(self, call: ApiCall[Result]) -> Result:
        request, attempts = call.build_request(self._http_client), call.schedule_attempts(self._retries)
        next(attempts)
        try:
            while True:
                await asyncio.sleep(attempts.send(await self._send_request(request)))
        except StopIteration as stop_iteration:
            return cast(Result, stop_iteration.value)

    async def _send_request(self, request: httpx.Request) -> AttemptResult:
        try:
            return await self._http_client.send(request)
        except httpx.TransportError as error:
            return error

    async def close(self) -> None:
        await self._http_client.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
