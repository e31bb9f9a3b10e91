"""Durable event throughput over HTTP, and read throughput during writes and stock updates."""

import random
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from benchmarks import load
from benchmarks.load import HttpRequest, LoadResult, Server, build_recommendation_request
from kgserve.store.catalogue import read_changes
from kgserve.store.database import open_database

UPDATER_COUNT, UPDATES_PER_SECOND = 4, 100
WRITE_SECONDS = 6


def update_stock(server: Server, user_id: str, seconds: int) -> tuple[int, int]:
    """Repeatedly set stock=0 on the user's top item. Returns (updates, lists with a sold-out item)."""
    sold_out_ids: list[str] = []
    stale_count, start_time = 0, time.monotonic()
    with closing(server.connect()) as connection:
        while (elapsed := time.monotonic() - start_time) < seconds:
            time.sleep(max(len(sold_out_ids) * UPDATER_COUNT / UPDATES_PER_SECOND - elapsed, 0))
            item_ids = [
                item["item_id"]
                for item in load.send_request(connection, build_recommendation_request(user_id))["items"]
            ]
            stale_count += not set(item_ids).isdisjoint(sold_out_ids)
            sold_out_ids.append(item_ids[0])
            load.send_request(
                connection,
                HttpRequest("PATCH", "/items", [{"item_id": sold_out_ids[-1], "properties": {"stock": 0}}]),
            )
    return len(sold_out_ids), stale_count


def measure_stock_updates(server: Server, reads: list[HttpRequest], users: list[str], seconds: int) -> None:
    counts: list[tuple[int, int]] = []

    def run_load_with_updates() -> LoadResult:
        with ThreadPoolExecutor(UPDATER_COUNT) as executor:
            updater_user_ids = users[len(counts) :][:UPDATER_COUNT]
            updater_results = executor.map(
                lambda user_id: update_stock(server, user_id, seconds), updater_user_ids
            )
            result = server.run_load(reads, seconds)
        counts.extend(updater_results)
        return result

    compare_read_throughput(server, reads, seconds, "during stock updates", run_load_with_updates)
    update_count, stale_count = map(sum, zip(*counts, strict=True))
    update_rate = update_count / seconds / load.ROUND_COUNT
    print(f"  {update_rate:.0f} updates/s; {stale_count} lists contained a sold-out item")


def compare_read_throughput(
    server: Server,
    reads: list[HttpRequest],
    seconds: int,
    name: str,
    run_mixed_load: Callable[[], LoadResult],
    read_fraction: float = 1,
) -> None:
    """Print read throughput alone and in `run_mixed_load`, of whose requests `read_fraction` are reads."""
    read_only, concurrent = load.run_interleaved(
        {"alone": lambda: server.run_load(reads, seconds), name: run_mixed_load}
    ).values()
    ratio = read_fraction * concurrent.rate / read_only.rate
    print(f"{'reads alone':24}{read_only}\n{name:24}{concurrent}: {ratio:.0%} of read-only throughput")


def main(
    data: load.DataArgument,
    database_url: load.DatabaseUrlOption = None,
    redis_url: load.RedisUrlOption = None,
    seconds: load.SecondsOption = 2,
) -> None:
    """One worker, no cache, 16 connections. Every event has an event_id, a random user and a random item."""
    rng = random.Random(0)
    with load.create_deployment(data, database_url, redis_url) as settings:
        users = load.list_user_ids(settings)
        with open_database(settings) as database:
            items = [item.item_id for item in read_changes(database, 0).items]

        def build_event_request(count: int) -> HttpRequest:
            pairs = zip(rng.choices(users, k=count), rng.choices(items, k=count), strict=True)
            body = [{"user_id": user, "item_id": item, "event_id": uuid.uuid4().hex} for user, item in pairs]
            return HttpRequest("POST", "/interactions", body)

        reads = [build_recommendation_request(user_id) for user_id in rng.choices(users, k=8_000 * seconds)]
        with load.start_kgserve(settings, cache=False) as server, closing(server.connect()) as connection:
            measure_stock_updates(server, reads, rng.sample(users, UPDATER_COUNT * load.ROUND_COUNT), seconds)

            def run_load_with_writes() -> LoadResult:
                return server.run_load(
                    (read if n % 10 else build_event_request(1) for n, read in enumerate(reads)), seconds
                )

            compare_read_throughput(server, reads, seconds, "one write in ten", run_load_with_writes, 0.9)
            for batch_size, count in (1, 15_000 * WRITE_SECONDS), (1_000, 150 * WRITE_SECONDS):
                initial_count = load.send_request(connection, HttpRequest("GET", "/stats"))["interactions"]
                write_result = server.run_load(
                    (build_event_request(batch_size) for _ in range(count)), WRITE_SECONDS
                )
                stored_count = (
                    load.send_request(connection, HttpRequest("GET", "/stats"))["interactions"]
                    - initial_count
                )
                rate = min(write_result.rate * batch_size, stored_count / WRITE_SECONDS)
                print(f"batches of {batch_size:<5,}        {write_result}: {rate:,.0f} events/s")
