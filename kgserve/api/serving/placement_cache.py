"""A worker's copy of all placements, which is read again when their revision changes."""

import asyncio

from kgserve.api.serving.storage import Storage
from kgserve.service.placements import Placement
from kgserve.store.placements import read_placements
from kgserve.store.serving import StoreRevision


class PlacementCache:
    def __init__(self, storage: Storage) -> None:
        self._storage, self._lock = storage, asyncio.Lock()
        self._revision = ""
        self._placements: dict[str, Placement] = {}

    async def find_placement(self, name: str, revision: StoreRevision) -> Placement | None:
        """Return the placement as of `revision` or later."""
        if revision.placement_revision != self._revision:
            async with self._lock:
                if revision.placement_revision != self._revision:
                    self._revision, definitions = await self._storage.read(read_placements)
                    self._placements = {key: Placement(key, value) for key, value in definitions.items()}
        return self._placements.get(name)
