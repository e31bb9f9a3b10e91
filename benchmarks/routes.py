"""Median latency of every route for one client, with the result cache disabled."""

import random
import time
from collections.abc import Callable
from contextlib import closing
from urllib.parse import quote, urlencode

import numpy as np

from benchmarks import load
from benchmarks.load import HttpRequest, build_recommendation_request
from kgserve.store.catalogue import read_changes
from kgserve.store.database import open_database

HEAVY_USER_EVENT_COUNT = 5_000


def main(data: load.DataArgument, database_url: load.DatabaseUrlOption = None, calls: int = 200) -> None:
    """Lists have 20 items. Synthetic prices, purchases and one user with 5,000 events are added first."""
    rng = random.Random(0)
    with load.create_deployment(data, database_url, None) as settings:
        users = load.list_user_ids(settings)
        with open_database(settings) as database:
            catalogue = read_changes(database, 0)
        items = [
            sample_item_path.item_id for sample_item_path in catalogue.items if not sample_item_path.deleted
        ]
        links, counts = np.unique(catalogue.links[:, 1:], axis=0, return_counts=True)
        filters_by_frequency = [
            f"{catalogue.relations[relation]}:{catalogue.entities[entity]}"
            for relation, entity in links[np.argsort(-counts)].tolist()
        ]
        narrow_filters = filters_by_frequency[np.count_nonzero(counts > 30) :][:500] or filters_by_frequency

        def sample_user_path() -> str:
            return f"/users/{quote(rng.choice(users), safe='')}"

        def sample_item_path() -> str:
            return f"/items/{quote(rng.choice(items), safe='')}"

        def build_list_request(**options: object) -> HttpRequest:
            return build_recommendation_request(
                rng.choice(users), urlencode({"k": 20, **options}, doseq=True)
            )

        def build_second_page_request() -> HttpRequest:
            first_request = build_list_request()
            return HttpRequest(
                "GET",
                f"{first_request.path}&cursor={load.send_request(connection, first_request)['next_cursor']}",
            )

        def build_purchase_request(user_id: str, count: int) -> HttpRequest:
            events = [
                {"user_id": user_id, "item_id": i, "type": "purchase"} for i in rng.choices(items, k=count)
            ]
            return HttpRequest("POST", "/interactions", events)

        def sample_triples() -> list[dict[str, str]]:
            return [{"head": rng.choice(items), "relation": "timed", "tail": str(rng.random())}]

        def send_and_replace_method(first_request: HttpRequest, method: str) -> HttpRequest:
            load.send_request(connection, first_request)
            return first_request._replace(method=method)

        list_routes: dict[str, Callable[[], HttpRequest]] = {
            "plain": build_list_request,
            "unknown user": lambda: build_recommendation_request("unknown-user"),
            "wide filter": lambda: build_list_request(filter=filters_by_frequency[0]),
            "narrow filter, a new one each time": lambda: build_list_request(
                filter=rng.choice(narrow_filters)
            ),
            "negated filter": lambda: build_list_request(filter=f"-{filters_by_frequency[0]}"),
            "price range, a new one each time": lambda: build_list_request(
                filter=f"price:..{rng.uniform(1, 100):.3f}"
            ),
            "50 exclusions": lambda: build_list_request(exclude=rng.sample(items, 50)),
            "diversity": lambda: build_list_request(diversity=0.5),
            "explain": lambda: build_list_request(explain="true"),
            "second page": build_second_page_request,
            "user with 5,000 events": lambda: build_recommendation_request("heavy"),
            "visitor": lambda: HttpRequest(
                "POST", "/recommendations", {"history": rng.sample(items, 10), "k": 20}
            ),
            "similar": lambda: HttpRequest("GET", f"{sample_item_path()}/similar?k=20"),
            "basket": lambda: HttpRequest(
                "POST", "/baskets/recommendations", {"item_ids": rng.sample(items, 3), "k": 20}
            ),
            "buy again": lambda: HttpRequest("GET", "/users/buyer/again?k=20"),
            "rank 100 items": lambda: HttpRequest(
                "POST", f"{sample_user_path()}/rank", {"item_ids": rng.sample(items, 100)}
            ),
        }
        other_routes: dict[str, Callable[[], HttpRequest]] = {
            "GET /users/{id}/interactions": lambda: HttpRequest("GET", f"{sample_user_path()}/interactions"),
            "GET /items/{id}": lambda: HttpRequest("GET", sample_item_path()),
            "GET /stats": lambda: HttpRequest("GET", "/stats"),
            "GET /models": lambda: HttpRequest("GET", "/models"),
            "GET /readyz": lambda: HttpRequest("GET", "/readyz"),
            "POST /interactions": lambda: build_purchase_request(rng.choice(users), 1),
            "PATCH /items/{id}": lambda: HttpRequest(
                "PATCH", sample_item_path(), {"properties": {"price": rng.random()}}
            ),
            "PUT /items/{id}": lambda: HttpRequest(
                "PUT", f"/items/{rng.random()}", {"attributes": {"timed": "yes"}}
            ),
            "DELETE /items/{id}": lambda: send_and_replace_method(
                HttpRequest("PUT", "/items/temporary", {}), "DELETE"
            ),
            "POST /triples": lambda: HttpRequest("POST", "/triples", sample_triples()),
            "DELETE /triples": lambda: send_and_replace_method(
                HttpRequest("POST", "/triples", sample_triples()), "DELETE"
            ),
            "POST /users/{id}/merge": lambda: HttpRequest(
                "POST", f"{sample_user_path()}/merge", {"from": str(rng.random())}
            ),
            "DELETE /users/{id}": lambda: HttpRequest("DELETE", sample_user_path()),
        }

        def measure_latency_ms(request: HttpRequest) -> float:
            start_time = time.perf_counter()
            load.send_request(connection, request)
            return (time.perf_counter() - start_time) * 1e3

        with load.start_kgserve(settings, cache=False) as server, closing(server.connect()) as connection:
            prices = [{"item_id": item_id, "properties": {"price": rng.uniform(1, 100)}} for item_id in items]
            for start in range(0, len(prices), 10_000):
                load.send_request(connection, HttpRequest("PATCH", "/items", prices[start : start + 10_000]))
            load.send_request(connection, build_purchase_request("heavy", HEAVY_USER_EVENT_COUNT))
            load.send_request(connection, build_purchase_request("buyer", 50))
            for group in list_routes, other_routes:
                # Routes are interleaved, so that machine speed drift affects all of them equally.
                rounds = [
                    [measure_latency_ms(build_request()) for build_request in group.values()]
                    for _ in range(calls)
                ]
                medians = np.median(rounds, axis=0)
                for name, median in zip(group, medians, strict=True):
                    ratio = f"{median / medians[0]:6.1f} × plain" if group is list_routes else ""
                    print(f"{name:36}{median:6.2f} ms{ratio}")
