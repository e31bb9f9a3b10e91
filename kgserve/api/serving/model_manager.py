"""The version that a worker serves. It polls the registry, and swaps whole models between requests."""

import asyncio
import ctypes
import gc
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from kgserve.api.http import metrics
from kgserve.api.http.logging import write_log
from kgserve.api.serving.event_follower import EventFollower
from kgserve.api.serving.loaded_model import LoadedModel
from kgserve.api.serving.storage import Storage
from kgserve.index.version_files import VersionError
from kgserve.store import registry
from kgserve.store.database import Database
from kgserve.store.errors import ConflictError, UnavailableError
from kgserve.store.event_settings import get_event_settings, read_event_settings, set_event_settings
from kgserve.store.model_store import VersionMissingError
from kgserve.store.settings import Settings

POLL_INTERVAL_SECONDS = 0.5
RETRY_SECONDS = 10.0


async def poll_periodically(refresh: Callable[[], Awaitable[object]], subject: str) -> None:
    """Call `refresh` periodically until cancelled. Errors other than an outage are logged with `subject`."""
    while True:
        await asyncio.sleep(POLL_INTERVAL_SECONDS)
        try:
            await refresh()
        except UnavailableError:
            continue
        except Exception as error:  # such as a table that a restore has temporarily dropped
            write_log("error", f"cannot read {subject}", reason=repr(error))


class ModelLoadFailure(NamedTuple):
    version: str | None
    reason: str
    retry_at: float


class ModelManager:
    live: LoadedModel

    def __init__(self, settings: Settings, storage: Storage) -> None:
        # Why the registry's live version is not the one being served.
        self.load_failure: ModelLoadFailure | None = None
        self._settings, self._storage = settings, storage
        self._load_executor = ThreadPoolExecutor(1, "load")
        self._swap_lock = asyncio.Lock()
        self._follower: EventFollower | None = None

    async def start(self) -> None:
        """Load the live version, or else the previous live version, or else popular items."""
        await self._storage.call(self._sync_event_settings)
        self.live = await self._load_first_usable(await self._storage.call(registry.find_live_version))

    async def watch_registry(self) -> None:
        await poll_periodically(self._sync_registry, "the model registry")

    async def load_model(self, name: str | None) -> LoadedModel:
        loop = asyncio.get_running_loop()
        executor = self._load_executor
        if not self._follower or await self._storage.call(self._follower.is_outdated, self._settings):
            self._follower = await loop.run_in_executor(
                executor, EventFollower, self._storage, self._settings
            )
        model = await loop.run_in_executor(executor, LoadedModel, name, self._follower, self._storage)
        loop.call_later(1, executor.submit, _release_memory)  # by then the previous model is unreferenced
        return model

    async def is_outdated(self, model: LoadedModel) -> bool:
        return await self._storage.call(model.is_outdated, self._settings)

    async def promote_version(self, promotion: registry.Promotion) -> None:
        """Make a version live if it loads. This worker serves it at once, and the others within seconds."""
        live_name, name, is_rollback = promotion
        async with self._swap_lock:
            try:
                model = await self.load_model(name)
            except (VersionError, VersionMissingError) as error:
                raise ConflictError(str(error)) from error
            await self._storage.call(registry.promote_version, name, expected=live_name, rollback=is_rollback)
            self._swap_model(model)
            self.load_failure = None

    async def _sync_registry(self) -> None:
        async with self._swap_lock:
            await self._storage.call(self._sync_event_settings)
            name, failure = await self._storage.call(registry.find_live_version), self.load_failure
            backing_off = failure and failure.version == name and time.monotonic() < failure.retry_at
            if await self.is_outdated(self.live):
                self._swap_model(await self._load_first_usable(name, self.live.name))
            elif name != self.live.name and not backing_off and (model := await self._try_load(name)):
                self._swap_model(model)
            if name == self.live.name:
                self.load_failure = None

    def _sync_event_settings(self, database: Database) -> None:
        with database.connect() as connection:
            stored = read_event_settings(connection)
        if stored and stored != get_event_settings(self._settings):
            write_log("warning", "using the event settings that another process stored", **stored)
            set_event_settings(self._settings, stored)

    async def _load_first_usable(self, *names: str | None) -> LoadedModel:
        """Load the first usable one of `names` and the rollback target, or else popular items."""
        with suppress(ConflictError):
            names += (await self._storage.call(registry.get_rollback_target),)
        for name in filter(None, dict.fromkeys(names) if names[0] else ()):
            if model := await self._try_load(name):
                return model
        return await self.load_model(None)

    async def _try_load(self, name: str | None) -> LoadedModel | None:
        try:
            return await self.load_model(name)
        except Exception as error:  # whatever is wrong with a version, the previous one must keep serving
            metrics.MODEL_FAILURES.inc()
            write_log("error", "refused a model version", version=name, reason=repr(error))
            self.load_failure = ModelLoadFailure(name, str(error), time.monotonic() + RETRY_SECONDS)
            return None

    def _swap_model(self, model: LoadedModel) -> None:
        self.live = model
        write_log("info", "serving a model version", version=model.name)


def _release_memory() -> None:
    """Return a replaced model's memory to the operating system.

    Tracebacks of failed requests reference it until a garbage collection, and glibc retains freed pages.
    """
    gc.collect()
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
