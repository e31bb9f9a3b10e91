"""Access to the store from the event loop, with a timeout on every call."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, Concatenate, ParamSpec, TypeVar

from kgserve.api.http.logging import write_log
from kgserve.store.database import Database
from kgserve.store.errors import UnavailableError
from kgserve.store.serving import ServingReader

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
StoreFunction = Callable[Concatenate[Database, Arguments], Result]

BLOCKING_WAIT_SECONDS = 0.003
READER_TIMEOUT_SECONDS = 2.0
CALL_TIMEOUT_SECONDS = 60.0  # a write may be queued behind an import's transaction
OUTAGE_LOG_INTERVAL_SECONDS = 10.0


class Storage:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.reader = ServingReader(database)
        self._reader_executor = ThreadPoolExecutor(1, "read")
        self._executor = ThreadPoolExecutor(6, "store")
        self._timed_out_read: Future[Any] | None = None
        self._shared_calls: dict[object, asyncio.Future[Any]] = {}
        self._next_log_time = self._mean_read_seconds = 0.0

    async def call_reader(self, method: Callable[[Any], Result], keys: object) -> Result:
        """Call a method of `reader` with `keys`. SQLite's readers never block, so they need no thread."""
        if self.database.embedded:
            return method(keys)
        if self._timed_out_read and not self._timed_out_read.done():
            raise UnavailableError("The database has not answered an earlier read that timed out.")
        start_time, future = time.monotonic(), self._reader_executor.submit(method, keys)
        # While the event loop runs, the thread waits for the GIL after every step. Blocking the loop is
        # therefore faster when the database usually answers within BLOCKING_WAIT_SECONDS.
        if self._mean_read_seconds < BLOCKING_WAIT_SECONDS:
            wait([future], BLOCKING_WAIT_SECONDS)
        try:
            if future.done() and not future.exception():
                return future.result()
            return await self._await_result(asyncio.wrap_future(future), READER_TIMEOUT_SECONDS)
        except UnavailableError:
            self._timed_out_read = future if future.running() else self._timed_out_read
            raise
        finally:
            read_seconds = min(time.monotonic() - start_time, 2 * BLOCKING_WAIT_SECONDS)
            self._mean_read_seconds += (read_seconds - self._mean_read_seconds) / 16

    async def call(
        self, function: StoreFunction[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        """Run `function(database, *args, **kwargs)` in a thread."""
        future = self._executor.submit(function, self.database, *args, **kwargs)
        return await self._await_result(asyncio.wrap_future(future), CALL_TIMEOUT_SECONDS)

    async def call_with_timeout(
        self, timeout_seconds: float, function: Callable[[Database], Result]
    ) -> Result:
        """Run `function(database)` in a thread, and raise UnavailableError after `timeout_seconds`.

        Concurrent callers share one call, so that probes of a blocked database cannot occupy every thread.
        """
        future: asyncio.Future[Result] | None = self._shared_calls.get(function)
        if future is None or future.done():
            future = asyncio.wrap_future(self._executor.submit(function, self.database))
            future.add_done_callback(lambda done: done.cancelled() or done.exception())  # marks it retrieved
            self._shared_calls[function] = future
        return await self._await_result(asyncio.shield(future), timeout_seconds)

    async def read(
        self, function: StoreFunction[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        """As `call`, for a read that is usually short. On SQLite it runs on the event loop."""
        if self.database.embedded:
            return function(self.database, *args, **kwargs)
        return await self.call(function, *args, **kwargs)

    def close(self) -> None:
        for executor in self._reader_executor, self._executor:
            executor.shutdown(cancel_futures=True)
        self.reader.close()
        self.database.close()

    async def _await_result(self, future: Awaitable[Result], timeout_seconds: float) -> Result:
        try:
            async with asyncio.timeout(timeout_seconds):
                return await future
        except (TimeoutError, UnavailableError) as error:
            reason = str(error) or f"The database did not answer within {timeout_seconds:.0f} s."
            if time.monotonic() > self._next_log_time:
                self._next_log_time = time.monotonic() + OUTAGE_LOG_INTERVAL_SECONDS
                write_log("error", "the store is not available", reason=reason)
            raise UnavailableError(reason) from error
