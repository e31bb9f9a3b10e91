"""The server's CPU time for a page of five sections, against that for a single list."""

import random
import sys
from collections.abc import Callable
from contextlib import closing

import psutil

from benchmarks import load
from benchmarks.load import HttpRequest, build_recommendation_request

ROUND_COUNT = 10
PAGES = {
    "home page": ("personal", "item_based", "trending", "latest", "popular"),
    "home page with buy again": ("personal", "item_based", "again", "trending", "latest"),
    "five personal sections": ("personal",) * 5,
}


def main(data: load.DataArgument, database_url: load.DatabaseUrlOption = None, calls: int = 100) -> None:
    """One client sends `calls` requests of each kind per round. Lists have 10 items and are not cached."""
    rng = random.Random(0)
    request_builders: dict[str, Callable[[str], HttpRequest]] = {
        "single list": lambda user_id: build_recommendation_request(user_id, "k=10")
    }
    for name, sources in PAGES.items():
        request_builders[name] = _create_page_builder(sources)
    with (
        load.create_deployment(data, database_url, None) as settings,
        load.start_kgserve(settings, cache=False) as server,
        closing(server.connect()) as connection,
    ):
        all_user_ids, process = load.list_user_ids(settings), psutil.Process(server.process.pid)

        def read_cpu_seconds() -> float:
            return float(
                sum(sum(each.cpu_times()[:2]) for each in (process, *process.children(recursive=True)))
            )

        if not load.send_request(connection, HttpRequest("GET", "/readyz"))["model_version"]:
            sys.exit(f"The server has no model version, so it would serve only popular items. Train {data}.")
        seconds = dict.fromkeys(request_builders, 0.0)
        for round_index in range(ROUND_COUNT + 1):  # the first round warms up
            user_ids = rng.choices(all_user_ids, k=calls)
            for name, build_request in request_builders.items():
                start_seconds = read_cpu_seconds()
                for user_id in user_ids:
                    load.send_request(connection, build_request(user_id))
                seconds[name] += (read_cpu_seconds() - start_seconds) * bool(round_index)
    for name, total in seconds.items():
        milliseconds = total * 1e3 / (ROUND_COUNT * calls)
        print(f"{name:28}{milliseconds:6.2f} ms of CPU{total / seconds['single list']:6.2f} × single list")


def _create_page_builder(sources: tuple[str, ...]) -> Callable[[str], HttpRequest]:
    sections = [{"source": source} for source in sources]
    return lambda user_id: HttpRequest("POST", "/pages", {"user_id": user_id, "sections": sections})
