"""The result cache in Redis. A failure of Redis costs only speed."""

import asyncio
import time
from contextlib import suppress

from redis.exceptions import ReadOnlyError

from kgserve.api.http import metrics
from kgserve.api.http.logging import write_log
from kgserve.api.serving.batching import Batcher
from kgserve.api.serving.redis_client import REDIS_ERRORS, RedisClient, connect_redis

READ_TIMEOUT_SECONDS = 0.04  # the most that a request spends on Redis
BACKGROUND_TIMEOUT_SECONDS = 2.0
RECONNECT_INTERVAL_SECONDS = 0.25
REJECTION_LOG_INTERVAL_SECONDS = 60.0


class RedisCache:
    """After one failure every lookup misses immediately, until a background task has reconnected."""

    def __init__(self, url: str, ttl: int) -> None:
        self._url, self._ttl = url, ttl
        self._client: RedisClient | None = None
        self._read_batcher = Batcher(self._read_batch, max_batch_cost=256)
        self._pending_entries: dict[bytes, bytes] = {}
        self._write_task: asyncio.Task[None] | None = None
        self._reconnect_task: asyncio.Task[None] | None = None
        self._next_rejection_log_time = 0.0

    async def start(self) -> None:
        try:
            async with asyncio.timeout(BACKGROUND_TIMEOUT_SECONDS):
                self._client = await connect_redis(self._url)
        except REDIS_ERRORS as error:
            self._handle_failure(None, error)

    async def get(self, key: bytes) -> bytes | None:
        return await self._read_batcher.submit(key) if self._client else None

    def put(self, key: bytes, value: bytes) -> None:
        if self._client:
            self._pending_entries[key] = value
            self._write_task = self._write_task or asyncio.create_task(self._write_pending_entries())

    async def close(self) -> None:
        for task in filter(None, (self._reconnect_task, self._write_task)):
            task.cancel()
        if self._client:
            await self._client.close()

    async def _read_batch(self, keys: list[bytes]) -> list[bytes | None]:
        if client := self._client:
            try:
                async with asyncio.timeout(READ_TIMEOUT_SECONDS):
                    return await client.read_values(keys)
            except REDIS_ERRORS as error:
                self._handle_failure(client, error)
        return [None] * len(keys)

    async def _write_pending_entries(self) -> None:
        try:
            while self._pending_entries and (client := self._client):
                entries, self._pending_entries = self._pending_entries, {}
                try:
                    async with asyncio.timeout(BACKGROUND_TIMEOUT_SECONDS):
                        errors = await client.write_values(entries, self._ttl)
                except REDIS_ERRORS as error:
                    self._handle_failure(client, error)
                else:
                    self._handle_rejections(client, errors)
        finally:
            self._pending_entries.clear()
            self._write_task = None

    def _handle_rejections(self, client: RedisClient, errors: list[Exception]) -> None:
        """A full or read-only Redis still serves the entries that it has."""
        if not errors:
            return
        metrics.REDIS_REJECTED_WRITES.inc(len(errors))
        metrics.REDIS_FAILURES.inc()
        if time.monotonic() >= self._next_rejection_log_time:
            self._next_rejection_log_time = time.monotonic() + REJECTION_LOG_INTERVAL_SECONDS
            write_log("warning", "Redis rejects writes; new lists are not cached", cause=repr(errors[0]))
            if isinstance(errors[0], ReadOnlyError):  # after a failover, the URL may lead to the new primary
                self._start_reconnect(client)

    def _handle_failure(self, client: RedisClient | None, error: Exception) -> None:
        metrics.REDIS_FAILURES.inc()
        if client is self._client:
            write_log("warning", "Redis is not available; serving without the cache", cause=repr(error))
            self._start_reconnect(client)

    def _start_reconnect(self, client: RedisClient | None) -> None:
        if client is self._client:
            self._client = None
            self._reconnect_task = asyncio.create_task(self._reconnect(client))

    async def _reconnect(self, previous_client: RedisClient | None) -> None:
        """A new client discovers the current primary, or the current slots of a cluster."""
        if previous_client:
            with suppress(*REDIS_ERRORS):
                async with asyncio.timeout(BACKGROUND_TIMEOUT_SECONDS):
                    await previous_client.close()
        while self._client is None:
            await asyncio.sleep(RECONNECT_INTERVAL_SECONDS)  # a slow Redis must not delay every batch
            with suppress(*REDIS_ERRORS):
                async with asyncio.timeout(BACKGROUND_TIMEOUT_SECONDS):
                    self._client = await connect_redis(self._url)
        write_log("info", "reconnected to Redis")
