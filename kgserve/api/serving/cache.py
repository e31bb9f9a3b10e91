"""The result cache, in each process or in Redis. A key contains everything that its list depends on."""

from typing import Protocol

from cachetools import TTLCache

from kgserve.store.settings import Settings

LOCAL_CACHE_BYTES = 64 * 2**20
LARGEST_ENTRY = 2**18


class Cache(Protocol):
    async def start(self) -> None: ...
    async def get(self, key: bytes) -> bytes | None: ...
    def put(self, key: bytes, value: bytes) -> None: ...
    async def close(self) -> None: ...


class LocalCache:
    def __init__(self, ttl: int) -> None:
        self._entries: TTLCache[bytes, bytes] = TTLCache(
            LOCAL_CACHE_BYTES, ttl, getsizeof=lambda value: len(value) + 400
        )

    async def start(self) -> None:
        """There is nothing to connect to."""

    async def get(self, key: bytes) -> bytes | None:
        return self._entries.get(key)

    def put(self, key: bytes, value: bytes) -> None:
        self._entries[key] = value

    async def close(self) -> None:
        self._entries.clear()


def open_cache(settings: Settings) -> Cache | None:
    if not settings.cache_ttl:
        return None
    if not settings.redis_url:
        return LocalCache(settings.cache_ttl)
    from kgserve.api.serving.redis_cache import RedisCache  # redis-py is slow to import

    return RedisCache(settings.redis_url, settings.cache_ttl)
