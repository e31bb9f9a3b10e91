"""CPU overhead of recording served lists, and the load time of each console page."""

import os
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

from playwright.sync_api import sync_playwright

from benchmarks import load
from benchmarks.load import HttpRequest, Server, build_recommendation_request
from kgserve.store.settings import Settings

CACHED_USER_COUNT = 2_000
WARMUP_SECONDS = 3
BROWSER_FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
EXPERIMENT = {"name": "benchmark", "arms": [{"name": name, "kind": "live"} for name in "ab"]}


def read_cpu_seconds(server: Server) -> float:
    """Return the user and system CPU time of all threads of `server`, from Linux's /proc."""
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def format_elapsed_time(server: Server, start_time: float, start_cpu_seconds: float) -> str:
    cpu_seconds = read_cpu_seconds(server) - start_cpu_seconds
    return f"{time.perf_counter() - start_time:.2f} s, server CPU {cpu_seconds:.2f} s"


def measure_recording_cost(
    settings: Settings, requests: list[HttpRequest], seconds: int, *, cache: bool
) -> str:
    """Compare two servers that run concurrently on one core, so that clock speed drift affects both."""

    def measure_cpu_per_request(server: Server) -> float:
        for thread in Path(f"/proc/{server.process.pid}/task").iterdir():
            os.sched_setaffinity(int(thread.name), [min(os.sched_getaffinity(0))])
        server.run_load(requests, WARMUP_SECONDS)
        initial_cpu_seconds = read_cpu_seconds(server)
        rate = server.run_load(requests, seconds).rate
        return (read_cpu_seconds(server) - initial_cpu_seconds) / (rate * seconds) * 1e6

    with (
        load.start_kgserve(settings, cache=cache, keep_lists_days=0) as baseline_server,
        load.start_kgserve(settings, cache=cache) as recording_server,
        ThreadPoolExecutor() as executor,
    ):
        baseline_microseconds, recording_microseconds = executor.map(
            measure_cpu_per_request, (baseline_server, recording_server)
        )
    return (
        f"{baseline_microseconds:.0f} µs of CPU per request, {recording_microseconds:.0f} with recording: "
        f"{1 - baseline_microseconds / recording_microseconds:.1%} less throughput"
    )


def measure_page_loads(server: Server, user_id: str) -> None:
    with closing(server.connect()) as connection:
        item_id = load.send_request(connection, build_recommendation_request(user_id))["items"][0]["item_id"]
        print(
            f"{load.send_request(connection, HttpRequest('GET', '/traffic'))['lists']:,} lists are recorded"
        )
    pages = ["overview", "overview?span=all", "explore", "models", "experiments"]
    pages += [f"explore?{urlencode(query)}" for query in ({"user": user_id}, {"item": item_id})]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=BROWSER_FLAGS)
        for fragment in pages:
            page = browser.new_page()
            page.add_init_script(f"sessionStorage.setItem('kgserve-key', '{load.API_KEY}')")
            start_time, start_cpu_seconds = time.perf_counter(), read_cpu_seconds(server)
            page.goto(f"http://127.0.0.1:{server.port}/console#{fragment}")
            page.wait_for_function("() => document.querySelector('main h1')")
            print(f"{fragment:32}{format_elapsed_time(server, start_time, start_cpu_seconds)}")
            page.close()


def main(
    data: load.DataArgument,
    database_url: load.DatabaseUrlOption = None,
    redis_url: load.RedisUrlOption = None,
    seconds: load.SecondsOption = 20,
) -> None:
    """Open each page in a new tab with an empty cache, after load-testing a running experiment."""
    with load.create_deployment(data, database_url, redis_url) as settings:
        user_ids = load.list_user_ids(settings)
        random.Random(0).shuffle(user_ids)
        requests = [build_recommendation_request(user_id) for user_id in user_ids]
        print("cache off: ", measure_recording_cost(settings, requests, seconds, cache=False))
        print(
            "cache hits:", measure_recording_cost(settings, requests[:CACHED_USER_COUNT], seconds, cache=True)
        )
        with load.start_kgserve(settings, cache=False) as server:
            with closing(server.connect()) as connection:
                load.send_request(connection, HttpRequest("POST", "/experiments", EXPERIMENT))
            print(f"in an experiment: {server.run_load(requests, seconds)}")
            measure_page_loads(server, user_ids[0])
