"""Keeping a worker's real-time state up to date, within a bounded fraction of its time."""

import asyncio
import time

from kgserve.api.http.logging import write_log
from kgserve.api.serving.storage import Storage
from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.service.event_log import EventLog, LogEpoch
from kgserve.store.database import Database, read_state
from kgserve.store.errors import UnavailableError
from kgserve.store.event_settings import get_event_settings
from kgserve.store.serving import StoreRevision, read_server_start_time
from kgserve.store.settings import Settings

TIME_FRACTION, MAX_BURST_SECONDS = 0.1, 0.5
MAX_TAIL_DELAY_SECONDS = 0.5
MAX_WAIT_SECONDS = 0.2
"""How long a request waits for an update. After that, it ranks with the previous state."""
MAX_TAIL_EVENTS = 2_000
"""The events of one update, which is applied on the event loop."""
MAX_BACKLOG_EVENTS = 100_000
SECONDS_PER_ITEM = 1e-7
"""The cost of an update that later requests pay, to derive the counts by row."""


class TimeBudget:
    """A token bucket of seconds, so that an idle worker is exact and a busy one updates less often."""

    def __init__(self, max_delay_seconds: float = float("inf")) -> None:
        self._max_delay_seconds, self._next_time = max_delay_seconds, 0.0

    @property
    def is_available(self) -> bool:
        return time.monotonic() >= self._next_time

    def spend_seconds(self, seconds: float) -> None:
        now = time.monotonic()
        next_time = max(self._next_time, now - MAX_BURST_SECONDS / TIME_FRACTION) + seconds / TIME_FRACTION
        self._next_time = min(next_time, now + self._max_delay_seconds)


class EventFollower:
    """Reads in threads, and applies the updates on the event loop, between two batches of requests."""

    def __init__(self, storage: Storage, settings: Settings) -> None:
        # A copy, because the manager changes `settings` in place and then creates a new follower.
        self.settings = settings.model_copy()
        self.log = EventLog(storage.database, self.settings)
        self.server_start_time = read_server_start_time(storage.database)
        self._tail_task: asyncio.Task[None] | None = None
        self._rebuild_task: asyncio.Task[None] | None = None
        self._tail_budget, self._rebuild_budget = TimeBudget(MAX_TAIL_DELAY_SECONDS), TimeBudget()
        self._store_sequence = 0

    def is_outdated(self, database: Database, settings: Settings) -> bool:
        """Return whether commits may have been lost, or the event settings have changed."""
        sequence = self._store_sequence
        return (
            read_state(database).sequence < sequence
            or read_server_start_time(database) != self.server_start_time
            or get_event_settings(settings) != get_event_settings(self.settings)
        )

    async def sync_events(self, revision: StoreRevision, catalogue: Catalogue) -> None:
        """Start the updates that `revision` needs, and wait briefly for those that are usually short."""
        position = self.log.position
        self._store_sequence = max(self._store_sequence, revision.sequence, position.sequence)
        epoch = LogEpoch.from_revisions(revision.history_revision, self._store_sequence, catalogue)
        backlog = self._store_sequence - position.sequence
        needs_rebuild = epoch != position.epoch or backlog > MAX_BACKLOG_EVENTS
        if needs_rebuild and not self._rebuild_task and self._rebuild_budget.is_available:
            self._rebuild_task = asyncio.create_task(self._rebuild_state(catalogue))
            if self.log.rebuild_seconds < MAX_WAIT_SECONDS:
                await asyncio.wait([self._rebuild_task], timeout=MAX_WAIT_SECONDS)
        deadline = time.monotonic() + MAX_WAIT_SECONDS * (backlog <= MAX_TAIL_EVENTS)
        # An update that is already running may end before `revision`.
        for _ in range(2):
            if self.log.position.sequence >= revision.sequence:
                return
            if not self._tail_task and self._tail_budget.is_available:
                self._tail_task = asyncio.create_task(self._follow_tail(catalogue))
            if self._tail_task and (timeout := deadline - time.monotonic()) > 0:
                await asyncio.wait([self._tail_task], timeout=timeout)

    async def _rebuild_state(self, catalogue: Catalogue) -> None:
        start_time = time.monotonic()
        try:
            self.log.apply_update(await asyncio.to_thread(self.log.read_all_events, catalogue))
        except Exception as error:
            _log_failure(error)
        finally:
            self._rebuild_budget.spend_seconds(time.monotonic() - start_time)
            self._rebuild_task = None

    async def _follow_tail(self, catalogue: Catalogue) -> None:
        start_time, final_sequence = time.monotonic(), self._store_sequence
        try:
            while (position := self.log.position).sequence < final_sequence:
                sequence = min(final_sequence, position.sequence + MAX_TAIL_EVENTS)
                update = await asyncio.to_thread(self.log.read_new_events, sequence, catalogue)
                if self.log.position is position:  # otherwise a rebuild has replaced the state
                    self.log.apply_update(update)
        except Exception as error:
            _log_failure(error)
        finally:
            self._tail_budget.spend_seconds(
                time.monotonic() - start_time + SECONDS_PER_ITEM * catalogue.capacity
            )
            self._tail_task = None


def _log_failure(error: Exception) -> None:
    """Lists are still served from the previous state, and the next `sync_events` tries again."""
    if not isinstance(error, UnavailableError):
        write_log("error", "cannot read the event log", reason=repr(error))
