"""One interface to redis-py's clients for a single server, Redis Cluster and Sentinel."""

from contextlib import AsyncExitStack, suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from redis.asyncio import ConnectionPool, Redis, RedisCluster, Sentinel
from redis.asyncio.connection import SSLConnection, parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisClusterException, RedisError, ResponseError

from kgserve.store.errors import UserError

REDIS_ERRORS = (RedisError, RedisClusterException, OSError)
SENTINEL_PORT = 26379
SENTINEL_TIMEOUT_SECONDS = 0.5  # for each sentinel, so that an unreachable one does not hide the others
# Enough keys to reach every shard of a cluster, so that no request waits for a new connection.
WARM_UP_KEYS = [f"kgserve:probe:{index}".encode() for index in range(64)]


class RedisAddress(NamedTuple):
    server_url: str  # with Sentinel, it has the primary's credentials, database and options
    sentinels: list[tuple[str, int]]
    service_name: str = ""
    sentinel_password: str | None = None


class RedisClient:
    """A connected client. `mode` is standalone, cluster or sentinel."""

    def __init__(self, redis: Any, mode: str, resources: AsyncExitStack) -> None:
        self.redis, self.mode, self._resources = redis, mode, resources

    async def read_values(self, keys: list[bytes]) -> list[bytes | None]:
        # MGET rejects keys of different cluster slots.
        mget = self.redis.mget_nonatomic if self.mode == "cluster" else self.redis.mget
        values: list[bytes | None] = await mget(keys)
        return values

    async def write_values(self, entries: dict[bytes, bytes], ttl: int) -> list[Exception]:
        """Store `entries` for `ttl` seconds, and return the error of each one that Redis rejected."""
        pipeline = self.redis.pipeline(transaction=False)
        for key, value in entries.items():
            pipeline.execute_command("SET", key, value, "EX", ttl)
        replies = await pipeline.execute(raise_on_error=False)
        return [reply for reply in replies if isinstance(reply, Exception)]

    async def close(self) -> None:
        await self._resources.aclose()


def parse_redis_url(url: str) -> RedisAddress:
    """Parse a redis-py URL, or redis[s]+sentinel://[user:password@]host:port,.../service[/database]."""
    try:
        address = _parse_sentinel_url(url) if "+sentinel" in url.partition(":")[0] else RedisAddress(url, [])
        ConnectionPool.from_url(address.server_url).make_connection()  # type: ignore[no-untyped-call]
    except (ValueError, TypeError):
        raise UserError(
            "KGSERVE_REDIS_URL must look like redis://:password@host:6379/0 "
            "or redis+sentinel://:password@host1:26379,host2:26379/service_name/0."
        ) from None
    return address


async def connect_redis(url: str) -> RedisClient:
    """Connect to `url`, with the client that the server's mode needs. Raises one of REDIS_ERRORS."""
    address = parse_redis_url(url)
    # The caller sets the timeouts, and reconnects after a failure.
    options: dict[str, Any] = {"retry": Retry(NoBackoff(), 0), "socket_timeout": None}
    async with AsyncExitStack() as resources:
        redis: Any = Redis.from_url(address.server_url, **options)
        resources.push_async_callback(redis.aclose)
        mode = "sentinel" if address.sentinels else await _read_server_mode(redis)
        if mode == "cluster":
            await redis.aclose()
            redis = RedisCluster.from_url(url, **options)
        elif mode == "sentinel":
            if not address.sentinels:
                address = await _discover_service(redis, url)
            redis = _create_sentinel_client(address, options, resources)
        resources.push_async_callback(redis.aclose)
        await RedisClient(redis, mode, resources).read_values(WARM_UP_KEYS)
        return RedisClient(redis, mode, resources.pop_all())


def _parse_sentinel_url(url: str) -> RedisAddress:
    scheme, _, remainder = url.partition("+sentinel://")
    location, _, query = remainder.partition("?")
    authority, _, path = location.partition("/")
    credentials, separator, hosts = authority.rpartition("@")
    service_name, _, database_number = path.partition("/")
    sentinels = [urlsplit(f"//{host}") for host in hosts.split(",")]
    if not (service_name and all(sentinel.hostname for sentinel in sentinels)):
        raise ValueError("the service name or a host is missing")
    parameters = query.split("&")
    server_query = "&".join(part for part in parameters if not part.startswith("sentinel_password="))
    return RedisAddress(
        f"{scheme}://{credentials}{separator}{sentinels[0].netloc}/{database_number}?{server_query}",
        [(str(sentinel.hostname), sentinel.port or SENTINEL_PORT) for sentinel in sentinels],
        service_name,
        dict(parse_url(f"redis://?{query}")).get("sentinel_password"),  # type: ignore[arg-type]
    )


async def _read_server_mode(redis: Redis) -> str:
    with suppress(ResponseError):  # an ACL or a proxy may forbid INFO
        info = await redis.info("server")
        return str(info.get("redis_mode") or info.get("server_mode"))  # Valkey uses the second name
    return "standalone"


async def _discover_service(sentinel: Redis, url: str) -> RedisAddress:
    """Return the address of the only service that the sentinel at the plain `url` monitors."""
    service_names = [str(name) for name in await sentinel.sentinel_masters()]
    if len(service_names) != 1:
        raise RedisError(
            f"This sentinel monitors {len(service_names)} services. "
            "Name one: redis+sentinel://host:26379/service_name."
        )
    parts = urlsplit(url)
    return RedisAddress(
        url, [(str(parts.hostname), parts.port or SENTINEL_PORT)], service_names[0], parts.password
    )


def _create_sentinel_client(
    address: RedisAddress, options: dict[str, Any], resources: AsyncExitStack
) -> Redis:
    server_options: dict[str, Any] = options | dict(parse_url(address.server_url))
    for name in "host", "port":
        server_options.pop(name, None)
    if server_options.pop("connection_class", None) is SSLConnection:
        server_options["ssl"] = True
    sentinel_options = {name: value for name, value in server_options.items() if name.startswith("ssl")} | {
        "password": address.sentinel_password,
        "retry": options["retry"],
        "socket_timeout": SENTINEL_TIMEOUT_SECONDS,
        "socket_connect_timeout": SENTINEL_TIMEOUT_SECONDS,
    }
    sentinel = Sentinel(address.sentinels, sentinel_kwargs=sentinel_options)
    for connection in sentinel.sentinels:
        resources.push_async_callback(connection.aclose)
    primary: Redis = sentinel.master_for(address.service_name, **server_options)
    return primary
