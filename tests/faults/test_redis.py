"""The result cache against Redis Cluster, Sentinel, a replica and a full server."""

import asyncio
import time
from contextlib import ExitStack

import pytest

from kgserve.api.serving.cache import open_cache
from kgserve.api.serving.redis_client import parse_redis_url
from kgserve.store.errors import UserError
from kgserve.store.settings import load_settings
from tests.api.harness import Api, publish_synthetic_version
from tests.deployment import collect_findings, populate_store
from tests.servers import Redis, RedisSentinel, find_free_port, start_redis_cluster, wait_until

EVICTION_OPTIONS = ("--maxmemory", "50mb", "--maxmemory-policy", "volatile-lru")


async def wait_for_hits(cache, prefix):
    """Store 40 entries until one batch of lookups returns them all."""
    entries = {f"{prefix}{index}".encode(): str(index).encode() for index in range(40)}
    deadline = time.monotonic() + 60
    while await asyncio.gather(*map(cache.get, entries)) != list(entries.values()):
        assert time.monotonic() < deadline, "the cache returned no hits"
        for key, value in entries.items():
            cache.put(key, value)
        await asyncio.sleep(0.1)


def run_with_cache(settings, *steps):
    async def run_steps():
        cache = open_cache(settings)
        await cache.start()
        for step in steps:
            await step(cache)
        await cache.close()

    asyncio.run(run_steps())


def test_cluster_caches_batches_that_span_slots(tmp_path):
    with start_redis_cluster() as nodes:
        settings = load_settings(home=tmp_path, redis_url=nodes[0].url)
        run_with_cache(settings, lambda cache: wait_for_hits(cache, "list"))
        key_counts = [node.client.dbsize() for node in nodes]
        assert (sum(key_counts), all(key_counts)) == (40, True)
        for node in nodes:
            node.client.config_set("maxmemory", "50mb", "maxmemory-policy", "volatile-lru")
        finding = collect_findings(settings)["cache"]
        assert (finding.status, "cluster" in finding.detail) == ("ok", True)


def test_cache_follows_sentinel_to_new_primary(tmp_path):
    async def fail_over(cache):
        primary.stop()
        await wait_for_hits(cache, "after")

    with ExitStack() as stack:
        primary = stack.enter_context(Redis("--repl-diskless-sync-delay", "0"))
        replica = stack.enter_context(Redis(*EVICTION_OPTIONS, "--replicaof", "127.0.0.1", str(primary.port)))
        wait_until(lambda: replica.client.info("replication")["master_link_status"] == "up")
        sentinel = stack.enter_context(RedisSentinel(primary))
        wait_until(lambda: sentinel.client.sentinel_slaves("cache"))
        url = f"redis+sentinel://127.0.0.1:{find_free_port()},127.0.0.1:{sentinel.port}/cache/2"
        settings = load_settings(home=tmp_path, redis_url=url)
        run_with_cache(settings, lambda cache: wait_for_hits(cache, "before"), fail_over)
        assert replica.client.info("replication")["role"] == "master"
        assert replica.client.info("keyspace")["db2"]["keys"] >= 40
        for redis_url in url, sentinel.url:
            finding = collect_findings(load_settings(home=tmp_path, redis_url=redis_url))["cache"]
            assert (finding.status, "sentinel" in finding.detail) == ("ok", True)


def test_rejected_writes_are_counted_logged_and_diagnosed(sqlite_settings):
    def count_rejected_writes():
        api.call("GET", "/users/u0/recommendations")
        [line] = [line for line in api.http.get("/metrics").text.splitlines() if line.startswith(metric_name)]
        return float(line.split()[1])

    metric_name = "kgserve_redis_rejected_writes_total"
    populate_store(sqlite_settings, items=200)
    item_ids = [f"i{n}" for n in range(200)]
    publish_synthetic_version(
        sqlite_settings, item_ids, {}, [item_ids[n::6] for n in range(6)]
    )  # popular lists are not cached
    with Redis("--maxmemory", "1", "--maxmemory-policy", "noeviction") as redis:
        settings = sqlite_settings.model_copy(update={"redis_url": redis.url})
        with Api(settings) as api:
            wait_until(count_rejected_writes)
            assert "Redis rejects writes" in api.log()
            finding = collect_findings(settings)["cache"]
            assert (finding.status, "'maxmemory'" in finding.detail) == ("failed", True)

            redis.client.config_set("maxmemory", "0")
            redis.client.replicaof("127.0.0.1", str(find_free_port()))
            count_when_full = count_rejected_writes()
            wait_until(lambda: count_rejected_writes() > count_when_full + 1)
            finding = collect_findings(settings)["cache"]
            assert (finding.status, "read only replica" in finding.detail) == ("failed", True)


@pytest.mark.parametrize("url", ["redis+sentinel://127.0.0.1:26379", "redis+sentinel://127.0.0.1:port/cache"])
def test_malformed_sentinel_url_is_rejected(url):
    with pytest.raises(UserError, match="must look like"):
        parse_redis_url(url)
