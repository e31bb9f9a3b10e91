"""The state of one worker: storage, models, the recommendation service and the request batchers."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from kgserve.api.http import metrics
from kgserve.api.http.auth import Authenticator
from kgserve.api.http.limits import MAX_BATCH_ROWS
from kgserve.api.http.logging import write_log
from kgserve.api.serving.batching import Batcher
from kgserve.api.serving.model_manager import ModelManager, poll_periodically
from kgserve.api.serving.recommendation_service import RecommendationService
from kgserve.api.serving.storage import Storage
from kgserve.store.database import check_writable, open_database
from kgserve.store.errors import UnavailableError
from kgserve.store.events import write_events
from kgserve.store.keys import Scope
from kgserve.store.online.event_counts import count_new_events
from kgserve.store.records import Event, EventWriteResult
from kgserve.store.serving import StoreRevision, User
from kgserve.store.settings import Settings

WRITE_CHECK_TIMEOUT_SECONDS = 5.0
WRITE_CHECK_INTERVAL_SECONDS = 1.0


class RequestContext(NamedTuple):
    """The store revision and the request's user, read after the request arrived."""

    revision: StoreRevision
    user: User | None
    token_user_id: str | None = None  # set if the request has a browser token instead of a key


class Service:
    def __init__(self, settings: Settings, *, auth: bool) -> None:
        self.settings = settings
        self.storage = Storage(open_database(settings))
        self.models = ModelManager(settings, self.storage)
        self.lists = RecommendationService(settings, self.storage, self.models)
        self._cached_secrets = "", ""
        self._writable_until = 0.0
        self.authenticator = Authenticator(settings, requires_key=auth)
        self._context_batcher = Batcher(self._read_contexts, max_batch_cost=1024)
        self._event_batcher = Batcher(
            self._write_events, 2 * MAX_BATCH_ROWS, estimate_cost=len, max_queued_batches=8, idle_iterations=5
        )

    async def start(self) -> None:
        await self.models.start()
        await self.lists.arms.sync_experiment()
        await self.read_context(None)
        if self.lists.cache:
            await self.lists.cache.start()
        background_tasks = (
            self.models.watch_registry(),
            self.lists.arms.watch_experiments(),
            self.lists.recorder.flush_periodically(),
            poll_periodically(self._sync_store, "the API keys and the event log"),
            poll_periodically(lambda: self.storage.call(count_new_events), "the events to count"),
        )
        self._background_tasks = [asyncio.create_task(task) for task in background_tasks]
        write_log("info", "ready", model_version=self.models.live.name)

    async def stop(self) -> None:
        for task in self._background_tasks:
            task.cancel()
        await self.lists.recorder.flush()
        if self.lists.cache:
            await self.lists.cache.close()
        self.storage.close()

    def read_context(self, user_id: str | None) -> asyncio.Future[RequestContext]:
        """Read the store revision and `user_id`, in one statement with those of all queued requests."""
        return self._context_batcher.submit(user_id)

    async def authorize_request(
        self, authorization: bytes, required_scope: Scope, user_id: str | None, accepts_tokens: bool
    ) -> RequestContext:
        """Verify a key or a token against the active keys, and return the context of the same statement."""
        credential = self.authenticator.parse_credential(authorization)
        context = await self.read_context(user_id)
        revision = context.revision
        token_user_id = self.authenticator.verify_credential(
            credential, required_scope, revision.api_keys, revision.token_secret, accepts_tokens
        )
        return context._replace(token_user_id=token_user_id) if token_user_id else context

    async def authorize_during_outage(self, authorization: bytes, required_scope: Scope) -> None:
        """As `authorize_request`, but use the last keys that were read if the database is unavailable."""
        with suppress(UnavailableError):
            await self.read_context(None)
        credential = self.authenticator.parse_credential(authorization)
        self.authenticator.verify_credential(
            credential, required_scope, *self._cached_secrets, accepts_tokens=False
        )

    async def check_readiness(self) -> None:
        """Raise UnavailableError unless this worker can serve lists and commit a write."""
        self.models.live.check_database_server((await self.read_context(None)).revision)
        if time.monotonic() >= self._writable_until:
            await self.storage.call_with_timeout(WRITE_CHECK_TIMEOUT_SECONDS, check_writable)
            self._writable_until = time.monotonic() + WRITE_CHECK_INTERVAL_SECONDS

    def record_events(self, events: Sequence[Event]) -> asyncio.Future[EventWriteResult]:
        """Queue `events` for a group commit. The future resolves when the commit is durable."""
        return self._event_batcher.submit(events)

    async def _sync_store(self) -> None:
        """Follow the store between requests, so that the next one has little to apply."""
        model, revision = self.models.live, (await self.read_context(None)).revision
        await model.sync_catalogue(revision)
        await model.sync_events(revision)

    async def _read_contexts(self, user_ids: list[str | None]) -> list[RequestContext]:
        # Validation rejects an id with NUL later. Here it would fail the whole batch on PostgreSQL.
        requested_ids = {user_id for user_id in user_ids if user_id and "\0" not in user_id}
        revision, users = await self.storage.call_reader(self.storage.reader.read_revision, requested_ids)
        self._cached_secrets = revision.api_keys, revision.token_secret
        return [RequestContext(revision, users.get(user_id or "")) for user_id in user_ids]

    async def _write_events(self, batches: list[Sequence[Event]]) -> list[EventWriteResult]:
        results = await self.storage.call(write_events, self.settings, batches)
        metrics.EVENTS_ACCEPTED.inc(sum(result.accepted for result in results))
        metrics.EVENTS_DUPLICATE.inc(sum(result.duplicates for result in results))
        return results
