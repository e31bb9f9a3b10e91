"""Buffers the records of served lists and writes them in batches, in a background task."""

import asyncio
import time

from kgserve.api.http import metrics
from kgserve.api.http.logging import write_log
from kgserve.api.serving.storage import Storage
from kgserve.store.database import read_state
from kgserve.store.errors import UnavailableError
from kgserve.store.online.served import ServedList, record_lists
from kgserve.store.settings import Settings

FLUSH_INTERVAL_SECONDS = 1.0
EXPIRY_INTERVAL_SECONDS = 60.0  # applies when there are no new lists or events
MAX_BUFFERED_LISTS = 100_000


class ListRecorder:
    """Never delays or fails a request: lists that cannot be written are dropped and counted in a metric."""

    def __init__(self, settings: Settings, storage: Storage) -> None:
        self._retention_days, self._storage = settings.keep_lists_days, storage
        self._buffer: list[ServedList] = []
        self._flush_lock = asyncio.Lock()
        self._last_sequence, self._next_expiry_time = -1, 0.0

    def add_list(self, served_list: ServedList) -> None:
        if len(self._buffer) >= MAX_BUFFERED_LISTS:
            metrics.LISTS_DROPPED.inc()
        elif self._retention_days or served_list.experiment:
            self._buffer.append(served_list)

    async def flush_periodically(self) -> None:
        while True:
            await asyncio.sleep(FLUSH_INTERVAL_SECONDS)
            await self.flush()

    async def flush(self) -> None:
        """Write the buffered lists, and attribute the events since the previous flush to their lists."""
        async with self._flush_lock:
            lists, self._buffer = self._buffer, []
            try:
                await asyncio.shield(self._write_lists(lists))  # shutdown must not cancel a started write
            except Exception as error:
                metrics.LISTS_DROPPED.inc(len(lists))
                if lists or not isinstance(error, UnavailableError):
                    write_log(
                        "warning", "could not record served lists", lists=len(lists), reason=repr(error)
                    )

    async def _write_lists(self, lists: list[ServedList]) -> None:
        if not lists and time.monotonic() < self._next_expiry_time:
            previous_sequence = self._last_sequence
            self._last_sequence = (await self._storage.call(read_state)).sequence
            if previous_sequence == self._last_sequence:
                return
        has_more_work = await self._storage.call(record_lists, lists, self._retention_days)
        self._next_expiry_time = time.monotonic() + (0 if has_more_work else EXPIRY_INTERVAL_SECONDS)
