"""Two API processes under steady reads and writes, with clients that retry and verify each response."""

import itertools
import os
import random
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import NamedTuple

import httpx
from sqlalchemy import select

from kgserve.store import tables
from kgserve.store.database import open_database
from kgserve.store.settings import load_settings
from tests.api.harness import Api
from tests.deployment import QUICK_MODEL, USER_COUNT, populate_store, run_json
from tests.servers import Postgres, Redis, wait_until

# The full suite adds SQLite, repeats each fault, trains neural models, and asserts latency limits.
FULL = os.environ.get("FAULTS") == "full"
CLIENT_COUNT, PAUSE_SECONDS = (4, 0.02) if FULL else (2, 0.1)


class Cluster(ExitStack):
    """A trained deployment, on SQLite or on a dedicated PostgreSQL and Redis that a test may stop."""

    def __init__(self, home, backend):
        super().__init__()
        with ExitStack() as stack:
            addresses = {}
            if backend == "postgresql":
                self.postgres = stack.enter_context(Postgres(fsync=FULL))
                self.redis = stack.enter_context(Redis())
                addresses = {"database_url": self.postgres.create_database(), "redis_url": self.redis.url}
            self.settings = load_settings(home=home, **addresses)
            populate_store(self.settings)
            assert run_json(self.settings, "trainer", "train", *QUICK_MODEL)["promoted"]
            self.apis = [stack.enter_context(Api(self.settings, "--quiet")) for _ in range(2)]
            self.push(stack.pop_all())

    def get_live_version(self):
        return self.apis[0].call("GET", "/models")["live"]

    def wait_for(self, version):
        for api in self.apis:
            api.wait_for(version)


class Attempt(NamedTuple):
    status: int  # 0 where the connection failed
    seconds: float
    retry_after: str | None


class Traffic:
    """Each client reads a list, dislikes its first item, and asserts that either server omits it.

    A dislike has no weight, so the traffic does not change what a model learns. Leaving the block checks that
    each acknowledged event is stored exactly once.
    """

    def __init__(self, cluster, pause=PAUSE_SECONDS):
        self.cluster, self._pause = cluster, pause
        self.attempts, self.acknowledged, self.versions = [], [], set()
        self._tag = uuid.uuid4().hex
        self._stopping = threading.Event()
        self._pool = ThreadPoolExecutor(CLIENT_COUNT)

    def __enter__(self):
        self._clients = [self._pool.submit(self._run_client, number) for number in range(CLIENT_COUNT)]
        self.wait_for_events()
        return self

    def __exit__(self, failure, *_):
        try:
            if not failure:
                self.wait_for_events()
        finally:
            self._stopping.set()
            self._pool.shutdown()
        for client in self._clients:
            client.result()
        if not failure:
            self._check_stored()

    def wait_for_events(self, events=CLIENT_COUNT * 2):
        """Wait until some more events have been acknowledged."""
        target = len(self.acknowledged) + events
        wait_until(
            lambda: len(self.acknowledged) >= target or any(c.done() and c.result() for c in self._clients)
        )

    @property
    def statuses(self):
        return Counter(attempt.status for attempt in self.attempts)

    @property
    def max_seconds(self):
        return max(attempt.seconds for attempt in self.attempts)

    def _run_client(self, number):
        rng = random.Random(self._tag + str(number))
        with ExitStack() as stack, suppress(InterruptedError):
            servers = [stack.enter_context(api.client()) for api in self.cluster.apis]
            for iteration in itertools.count():
                user_id = f"u{rng.randrange(USER_COUNT)}"
                path = f"/users/{user_id}/recommendations"
                first_item_id = self._get_item_ids(rng, servers, path)[0]
                event = {"user_id": user_id, "item_id": first_item_id, "type": "dislike"}
                event["event_id"] = f"{self._tag}/{number}/{iteration}"
                result = self._send_with_retry(rng, servers, "POST", "/interactions", event)
                assert result["accepted"] + result["duplicates"] == 1
                self.acknowledged.append(event["event_id"])
                assert first_item_id not in self._get_item_ids(rng, servers, path), "the list is stale"
                if self._stopping.wait(self._pause):
                    return

    def _get_item_ids(self, rng, servers, path):
        body = self._send_with_retry(rng, servers, "GET", path)
        assert (body["source"], len(body["items"])) == ("personal", 10)
        self.versions.add(body["model_version"])
        return [item["item_id"] for item in body["items"]]

    def _send_with_retry(self, rng, servers, method, path, body=None):
        while True:
            start_time = time.perf_counter()
            try:
                response = rng.choice(servers).request(method, path, json=body)
            except httpx.TransportError:
                response = httpx.Response(0)
            seconds = time.perf_counter() - start_time
            self.attempts.append(Attempt(response.status_code, seconds, response.headers.get("retry-after")))
            if response.status_code == 200:
                return response.json()
            assert response.status_code in (0, 503), response.text
            if self._stopping.wait(self._pause):
                raise InterruptedError

    def _check_stored(self):
        event_id = tables.events.c.event_id
        with open_database(self.cluster.settings) as database, database.read() as connection:
            stored_ids = connection.scalars(select(event_id).where(tables.event_is_visible)).all()
            event_count = connection.scalar(select(tables.state.c.events))
        id_counts = Counter(name for name in stored_ids if name and name.startswith(self._tag))
        assert set(self.acknowledged) <= set(id_counts), "an acknowledged event was lost"
        assert set(id_counts.values()) == {1}, "an event was stored twice"
        assert event_count == len(stored_ids)
