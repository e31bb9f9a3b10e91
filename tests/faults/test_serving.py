"""Faults of the API and of the servers behind it."""

import asyncio
import itertools
import random
import resource
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import psutil
import pytest

from tests.api.harness import ADMIN_KEY, publish_synthetic_version
from tests.deployment import GENRE_COUNT, ITEM_COUNT
from tests.faults.harness import FULL, Traffic
from tests.servers import wait_until


def test_killed_api_neither_loses_nor_duplicates_events(cluster):
    kills = 20 if FULL else 1
    with Traffic(cluster) as traffic:
        for api in itertools.islice(itertools.cycle(cluster.apis), kills):
            api.process.kill()
            api.process.wait()
            api.start()
            traffic.wait_for_events()
    assert set(traffic.statuses) == {0, 200}
    print(f"{kills} kills: {len(traffic.acknowledged)} events acknowledged, each stored once")


@pytest.mark.parametrize(("fault", "recovery"), [("stop", "start"), ("suspend", "resume")])
def test_redis_outage_causes_no_failed_request_or_stale_list(postgresql_cluster, fault, recovery):
    redis, (a, b) = postgresql_cluster.redis, postgresql_cluster.apis
    path = f"/users/{fault}/recommendations"
    a.call("POST", "/interactions", {"user_id": fault, "item_id": "i0"})

    def request_hits_redis(api):
        before = redis.client.info()["keyspace_hits"]
        api.call("GET", path)
        return redis.client.info()["keyspace_hits"] > before

    wait_until(lambda: request_hits_redis(a))
    first_item_id = a.call("GET", path)["items"][0]["item_id"]
    redis.client.save()
    old_keys = redis.client.keys()
    with Traffic(postgresql_cluster) as traffic:
        getattr(redis, fault)()
        traffic.wait_for_events(200 if FULL else 10)
        a.call("POST", "/interactions", {"user_id": fault, "item_id": first_item_id})
        getattr(redis, recovery)()
        assert redis.client.exists(*old_keys) == len(old_keys)
    for api in a, b:
        wait_until(lambda api=api: request_hits_redis(api))
        assert first_item_id not in [item["item_id"] for item in api.call("GET", path)["items"]]
    assert set(traffic.statuses) == {200}
    print(f"Redis {fault}: {len(traffic.attempts)} requests, the slowest {traffic.max_seconds * 1000:.0f} ms")
    assert not FULL or traffic.max_seconds < 0.1


@contextmanager
def stop_temporarily(postgres):
    postgres.stop()
    try:
        yield
    finally:
        postgres.start()


@contextmanager
def suspend_temporarily(postgres):
    postgres.suspend()
    backends = psutil.Process(postgres.process.pid).children()
    for backend in backends:
        backend.suspend()
    try:
        yield
    finally:
        for backend in backends:
            backend.resume()
        postgres.resume()


@pytest.mark.parametrize("outage", [stop_temporarily, suspend_temporarily] if FULL else [stop_temporarily])
def test_postgresql_outage_returns_503_until_recovery(postgresql_cluster, outage):
    with Traffic(postgresql_cluster) as traffic, outage(postgresql_cluster.postgres):
        for api in postgresql_cluster.apis:
            rejections = [
                api.http.get("/users/u0/recommendations"),
                api.http.post("/interactions", json={"user_id": "u0", "item_id": "i0", "type": "dislike"}),
                api.http.get("/readyz"),
            ]
            assert [response.status_code for response in rejections] == [503] * 3
            assert api.http.get("/healthz").status_code == 200
            metrics = api.http.get("/metrics")
            assert "kgserve_database_up 0.0" in metrics.text
            assert 'route="/readyz",status="503"' in metrics.text
            with api.client("an-unknown-key") as client:
                assert client.get("/metrics").status_code == 401
    for api in postgresql_cluster.apis:
        wait_until(api.is_ready)
        assert "kgserve_database_up 1.0" in api.http.get("/metrics").text
    assert set(traffic.statuses) == {200, 503}
    rejected = [attempt for attempt in traffic.attempts if attempt.status == 503]
    assert all(attempt.retry_after for attempt in rejected)
    slowest = max(attempt.seconds for attempt in rejected)
    print(f"PostgreSQL {outage.__name__}: {len(rejected)} rejections, the slowest {slowest * 1000:.0f} ms")
    assert not FULL or slowest < 5


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_full_sqlite_database_rejects_writes_and_serves_lists(sqlite_cluster):
    api = sqlite_cluster.apis[0]
    batch = [
        {"user_id": "full", "item_id": "i0", "type": "dislike", "event_id": f"{n:200}"} for n in range(9000)
    ]
    limits = resource.prlimit(api.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(api.process.pid, resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        assert api.http.post("/interactions", json=batch).status_code == 503
        assert len(api.call("GET", "/users/u0/recommendations")["items"]) == 10
    finally:
        resource.prlimit(api.process.pid, resource.RLIMIT_FSIZE, limits)
    assert api.call("POST", "/interactions", batch) == {"accepted": 9000, "duplicates": 0}
    api.call("DELETE", "/users/full")


def test_model_swaps_under_load_are_atomic_and_unmap_old_versions(cluster):
    swaps, original = 20 if FULL else 3, cluster.get_live_version()
    item_ids = [f"i{n}" for n in range(ITEM_COUNT)]
    links = {item_id: [("genre", f"g{n % GENRE_COUNT}")] for n, item_id in enumerate(item_ids)}
    processes = [psutil.Process(api.process.pid) for api in cluster.apis]
    responses, memory = defaultdict(set), []

    def all_workers_serve(version):
        served = [api.call("POST", "/recommendations", {"history": ["i0", "i6"]}) for api in cluster.apis]
        for body in served:
            responses[body["model_version"]].add(
                tuple((i["item_id"], round(i["score"], 4)) for i in body["items"])
            )
        return all(body["model_version"] == version for body in served)

    def list_mapped_versions(process):
        return {Path(part.path).parent.name for part in process.memory_maps() if part.path.endswith(".npy")}

    with Traffic(cluster) as traffic:
        for seed in range(swaps):
            rng = random.Random(seed)
            version = publish_synthetic_version(
                cluster.settings, item_ids, links, [rng.sample(item_ids, 20) for _ in range(600)], seed=seed
            )
            wait_until(lambda version=version: all_workers_serve(version))
            memory.append(max(process.memory_info().rss for process in processes) / 2**20)
        wait_until(lambda: all(list_mapped_versions(process) == {version} for process in processes))
        cluster.apis[0].call("POST", f"/models/{original}/promote")
        cluster.wait_for(original)
    assert set(traffic.statuses) == {200}
    assert {len(lists) for lists in responses.values()} == {1}
    assert len(set().union(*responses.values())) == len(responses) >= swaps
    print(f"{swaps} swaps: {memory[2]:.0f} MiB after the third, {memory[-1]:.0f} MiB after the last")
    assert memory[-1] - memory[2] < 25


async def send_load(url, seconds, rate=None):
    """Send distinct expensive requests for `seconds`: sequentially, or open-loop at `rate` per second."""
    headers, rng = {"Authorization": f"Bearer {ADMIN_KEY}"}, random.Random(rate)

    async def send_request(session):
        body = {
            "history": [f"i{n}" for n in rng.sample(range(180), 20)],
            "k": 1000,
            "diversity": 0.5,
            "explain": True,
        }
        started = time.perf_counter()
        async with session.post(f"{url}/recommendations", json=body) as response:
            await response.read()
        return response.status, time.perf_counter() - started, response.headers.get("Retry-After")

    async with aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0)) as session:
        start_time, tasks = time.perf_counter(), []
        while (elapsed := time.perf_counter() - start_time) < seconds:
            pending_count = 1 if rate is None else int(elapsed * rate) - len(tasks)
            tasks += [asyncio.create_task(send_request(session)) for _ in range(pending_count)]
            await (tasks[-1] if rate is None else asyncio.sleep(0.005))
        return await asyncio.gather(*tasks)


def test_overload_returns_503_and_service_resumes(cluster):
    api = cluster.apis[0]
    capacity = len(asyncio.run(send_load(api.url, 1)))
    with Traffic(cluster):
        responses = asyncio.run(send_load(api.url, 8 if FULL else 2, rate=10 * capacity))
    statuses, slowest = (
        Counter(status for status, _, _ in responses),
        max(seconds for _, seconds, _ in responses),
    )
    print(f"{10 * capacity} requests/s against {capacity}: {dict(statuses)}, the slowest {slowest:.1f} s")
    assert set(statuses) == {200, 503}
    assert all(retry_after for status, _, retry_after in responses if status == 503)
    assert not FULL or slowest < 5
    assert len(api.call("GET", "/users/u0/recommendations")["items"]) == 10
