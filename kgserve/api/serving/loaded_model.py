"""One model version in a worker: loaded, bound to the catalogue, and synchronised with the store."""

import asyncio

import numpy as np

from kgserve.api.serving.event_follower import EventFollower
from kgserve.api.serving.storage import Storage
from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.index.events import Events
from kgserve.index.realtime.activity import Activity
from kgserve.index.realtime.state import EventState
from kgserve.index.requests import RankingRequest
from kgserve.index.version_files import load_version
from kgserve.service.recommenders import build_recommender
from kgserve.store.catalogue import Changes, read_changes
from kgserve.store.database import Database, read_state
from kgserve.store.errors import UnavailableError
from kgserve.store.model_store import ModelStore
from kgserve.store.serving import StoreRevision
from kgserve.store.settings import Settings

MAX_INLINE_ITEMS = 200  # a larger update runs in a thread
SEQUENCE_BUCKET_BITS = 11
"""A cached real-time list is replaced once the log has grown by about 2 to minus this power."""


class LoadedModel:
    """Without a name there is no version, and lists are popular items. The constructor blocks."""

    def __init__(self, name: str | None, follower: EventFollower, storage: Storage) -> None:
        self.name, self._follower, self._storage = name, follower, storage
        settings = follower.settings
        self.settings_key = repr((sorted(settings.event_weights.items()), sorted(settings.seen)))
        self._catalogue_lock = asyncio.Lock()
        self.is_updating = False  # while true, another thread owns the recommender
        version = ModelStore(settings).open(name, load_version) if name else None
        catalogue = Catalogue.from_changes(read_changes(storage.database, 0))
        self.recommender = build_recommender(version, catalogue, follower.log)
        self._load_kernels()

    def is_outdated(self, database: Database, settings: Settings) -> bool:
        """Return whether the model must be loaded again: commits may be lost, or event settings changed."""
        catalogue_revision = self.recommender.catalogue.revision
        return read_state(database).catalogue_revision < catalogue_revision or self._follower.is_outdated(
            database, settings
        )

    def check_database_server(self, revision: StoreRevision) -> None:
        """Raise UnavailableError if the model's state was read before a restart or failover of PostgreSQL."""
        if revision.server_start_time != self._follower.server_start_time:
            raise UnavailableError("The database server has changed, and the model is being reloaded.")

    def get_event_bucket(self, sequence: int | None = None) -> tuple[int, int] | None:
        """Return the real-time part of a cache key, at `sequence` or else for the current state."""
        if not self.recommender.is_realtime:
            return None
        position = self._follower.log.position
        sequence = position.sequence if sequence is None else sequence
        shift = max(sequence.bit_length() - SEQUENCE_BUCKET_BITS, 0)
        return position.epoch.history_revision, sequence >> shift << shift

    async def sync_catalogue(self, revision: StoreRevision) -> None:
        """Apply every catalogue change up to `revision`."""
        self.check_database_server(revision)
        catalogue = self.recommender.catalogue
        while self.is_updating or catalogue.revision < revision.catalogue_revision:
            async with self._catalogue_lock:
                if catalogue.revision < revision.catalogue_revision:
                    await self._apply_changes(await self._storage.read(read_changes, catalogue.revision))

    async def sync_events(self, revision: StoreRevision, max_type: int = 0) -> None:
        """Update the real-time state, and the event rules if the type code `max_type` is new."""
        await self._follower.sync_events(revision, self.recommender.catalogue)
        if max_type >= len(self.recommender.rules.weights):
            self._follower.log.replace_rules(
                await self._storage.call(lambda _: self._follower.log.read_rules())
            )

    def _load_kernels(self) -> None:
        """Rank one list, so that no user waits for Numba. The shared state belongs to the event loop."""
        recommender, shared_state = self.recommender, self.recommender.event_state
        recommender.event_state = EventState(shared_state.rules, Activity())
        visits = Events.create_visits(np.flatnonzero(recommender.catalogue.is_present)[:3])
        recommender.recommend_items([RankingRequest(events=visits)])
        recommender.event_state = shared_state

    async def _apply_changes(self, changes: Changes) -> None:
        if len(changes.items) <= MAX_INLINE_ITEMS:
            self.recommender.apply_changes(changes)
            return
        # Upserting thousands of items takes seconds. Lists wait for it; writes and health checks do not.
        self.is_updating = True
        try:
            await asyncio.to_thread(self.recommender.apply_changes, changes)
        finally:
            self.is_updating = False
