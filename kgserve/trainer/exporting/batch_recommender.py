"""The server's recommender, applied to all stored users in blocks."""

import copy
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple, Self, TypeVar

import numba
import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from kgserve.index.arrays import Ints
from kgserve.index.candidates.embeddings import attach_exact_index
from kgserve.index.candidates.exact_index import select_faiss_device
from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.index.events import EventBatch
from kgserve.service.event_log import EventLog
from kgserve.service.events import group_by_user
from kgserve.service.recommenders import build_recommender
from kgserve.service.versions import open_version
from kgserve.store.catalogue import read_changes
from kgserve.store.database import Database
from kgserve.store.errors import UserError
from kgserve.store.serving import ServingReader
from kgserve.store.settings import Settings
from kgserve.store.users import find_user_keys, read_user_ids

BLOCK_USERS = 1000
Result = TypeVar("Result")
ProgressCallback = Callable[[int, int], object]
"""Called with the completed and the total number of users."""


class UserBlock(NamedTuple):
    indices: slice  # in `BatchRecommender.user_ids`
    keys: Ints
    events: EventBatch


class BatchRecommender:
    def __init__(
        self, database: Database, settings: Settings, version_name: str | None, device: str = "cpu"
    ) -> None:
        """With device=cuda, an exact search on the GPU replaces the version's approximate index."""
        if select_faiss_device(device) != device:
            raise UserError("--device cuda needs a GPU and faiss-gpu. Run `make install GPU=1`, or omit it.")
        self._database, self.version = database, open_version(database, settings, version_name)
        if device == "cuda" and self.version.faiss_index is not None:
            self.version = attach_exact_index(self.version, device)
        ids_by_key = read_user_ids(database)
        self._user_keys = np.fromiter(ids_by_key, np.int64)
        self.user_ids = pl.Series("user_id", list(ids_by_key.values()), pl.String)
        catalogue = Catalogue.from_changes(read_changes(database, 0))
        self.recommender = build_recommender(self.version, catalogue, EventLog(database, settings))

    def select_users(self, user_ids: Sequence[str]) -> Self:
        """Return a copy for `user_ids`, in that order. An unknown user has an empty history."""
        keys_by_id = find_user_keys(self._database, user_ids)
        selection = copy.copy(self)
        selection._user_keys = np.array([keys_by_id.get(user_id, 0) for user_id in user_ids], np.int64)
        selection.user_ids = pl.Series("user_id", user_ids, pl.String)
        return selection

    def map_blocks(
        self, function: Callable[[UserBlock], Result], on_progress: ProgressCallback
    ) -> Iterator[Result]:
        """Apply `function` to each block of users on every core, and yield the results in order."""
        thread_count, type_count = numba.config.NUMBA_NUM_THREADS, len(self.recommender.rules.weights)
        pending: deque[Future[Result]] = deque()
        with (
            closing(ServingReader(self._database)) as reader,
            threadpool_limits(1),
            ThreadPoolExecutor(thread_count) as pool,
        ):
            for begin in range(0, len(self._user_keys), BLOCK_USERS) or [0]:
                indices = slice(begin, begin + BLOCK_USERS)
                keys = self._user_keys[indices]
                distinct_keys, key_indices = np.unique(keys, return_inverse=True)
                columns = reader.read_histories(distinct_keys.tolist())
                # An event type may have been used for the first time since the export began.
                events = group_by_user(columns.select(columns.types < type_count), distinct_keys)
                block = UserBlock(indices, keys, events.select_users(key_indices))
                pending.append(pool.submit(function, block))
                if len(pending) > 2 * thread_count:
                    yield pending.popleft().result()
                on_progress(begin, len(self._user_keys))
            yield from (future.result() for future in pending)
