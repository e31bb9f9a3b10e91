"""Users' events, read in one statement. A long history is cached until its user's revision changes."""

import numpy as np
from cachetools import LRUCache

from kgserve.api.serving.storage import Storage
from kgserve.index.events import Events
from kgserve.service.events import group_by_user
from kgserve.store.serving import User

MIN_CACHED_LENGTH = 250  # a shorter history takes less time to read than its list takes to rank
MAX_CACHED_EVENTS = 1_000_000


class HistoryReader:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._cache: LRUCache[User, Events] = LRUCache(
            MAX_CACHED_EVENTS, getsizeof=lambda events: len(events.items)
        )

    async def read_histories(self, users: set[User]) -> dict[User, Events]:
        histories = {user: self._cache[user] for user in users if user in self._cache}
        if missing_users := users - histories.keys():
            indices = {key: index for index, key in enumerate(sorted({user.key for user in missing_users}))}
            columns = await self._storage.call_reader(self._storage.reader.read_histories, indices)
            batch = group_by_user(columns, np.fromiter(indices, np.int64))
            for user in missing_users:
                histories[user] = events = batch.get_user_events(indices[user.key])
                if MIN_CACHED_LENGTH <= len(events.items) <= MAX_CACHED_EVENTS:
                    # A slice would keep the arrays of the whole batch alive.
                    self._cache[user] = Events._make(column.copy() for column in events)
        return histories
