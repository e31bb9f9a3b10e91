"""Load and model swaps, on a server with two workers and a catalogue that needs approximate search."""

import asyncio
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx
import numpy as np
import psutil
import pytest

from kgserve.index.version_files import load_version, save_version
from kgserve.store import registry
from kgserve.store.database import open_database
from tests.api.harness import Api, get_item_ids, publish_synthetic_version
from tests.servers import wait_until

ITEMS = [f"item-{n}" for n in range(3200)]
LINKS = {item: [("shelf", str(n // 40))] for n, item in enumerate(ITEMS)}
HISTORIES = [random.Random(n).sample(ITEMS[n % 40 * 80 :][:80], 12) for n in range(400)]
LIST_PATH = "/users/0/recommendations"


def publish_model(api, **options):
    return publish_synthetic_version(api.settings, ITEMS, LINKS, HISTORIES, **options)


def wait_for_both_workers(api, text):
    wait_until(lambda: api.log().count(text) >= 2)


@pytest.fixture(scope="module")
def api(fresh_settings):
    with Api(fresh_settings(), "--workers", "2", cors_origins="https://admin.example") as api:
        wait_for_both_workers(api, '"ready"')
        api.call("POST", "/items", [{"item_id": item, "attributes": dict(LINKS[item])} for item in ITEMS])
        api.call(
            "POST",
            "/interactions",
            [{"user_id": n, "item_id": i} for n, history in enumerate(HISTORIES) for i in history],
        )
        assert api.call("GET", LIST_PATH)["source"] == "popular"
        wait_for_both_workers(api, publish_model(api))
        yield api


def test_concurrent_requests_use_bounded_threads_and_are_counted_once(api):
    def count_requests():
        pattern = r'requests_total\S+/recommendations",status="200"} (\S+)'
        return float(re.search(pattern, api.http.get("/metrics").text)[1])

    async def send_concurrent_requests():
        async with api.client(kind=httpx.AsyncClient) as client:
            return await asyncio.gather(*(client.get(f"/users/{n}/recommendations") for n in range(100)))

    before = count_requests()
    assert {response.json()["source"] for response in asyncio.run(send_concurrent_requests())} == {"personal"}
    wait_until(lambda: count_requests() == before + 100)
    assert max(worker.num_threads() for worker in psutil.Process(api.process.pid).children()) <= 20


def test_user_with_most_items_seen_gets_k_unseen_items(api):
    api.call("POST", "/interactions", [{"user_id": "avid", "item_id": item} for item in ITEMS[:3000]])
    item_ids = get_item_ids(api.call("GET", "/users/avid/recommendations"))
    assert len(set(item_ids)) == 10
    assert not set(item_ids) & set(ITEMS[:3000])
    api.call("POST", "/interactions", {"user_id": "avid", "item_id": item_ids[0]})
    assert item_ids[0] not in get_item_ids(api.call("GET", "/users/avid/recommendations"))


def test_pagination_repeats_no_item_across_model_swap_and_ends_at_max_depth(api):
    first = api.call("GET", LIST_PATH, k=600)
    wait_for_both_workers(api, publish_model(api, seed=5))
    second = api.call("GET", LIST_PATH, k=400, cursor=first["next_cursor"])
    assert first["model_version"] != second["model_version"]
    assert len({*get_item_ids(first), *get_item_ids(second)}) == 1000
    assert second["next_cursor"] is None


def test_model_swaps_and_item_writes_under_load_give_consistent_responses(api):
    versions = [publish_model(api, seed=seed, promote=False) for seed in (1, 2)]
    request, stop_event, served_versions = {"k": 20, "filter": "-shelf:new"}, threading.Event(), set()

    def read_lists():
        responses = []
        while not stop_event.wait(0.005):
            responses.append(api.call("GET", LIST_PATH, **request))
            served_versions.add(responses[-1]["model_version"])
        return responses

    with ThreadPoolExecutor(3) as threads:
        api.call("PUT", "/items/first-new", {"attributes": {"shelf": "new"}})
        readers = [threads.submit(read_lists) for _ in range(3)]
        try:
            for iteration in range(6):
                api.call("POST", f"/models/{versions[iteration % 2]}/promote")
                wait_until(lambda iteration=iteration: versions[iteration % 2] in served_versions)
                api.call(
                    "POST",
                    "/items",
                    [
                        {"item_id": f"new-{iteration}-{n}", "attributes": {"shelf": "new"}}
                        for n in range(50 * iteration)
                    ],
                )
        finally:
            stop_event.set()
    scores_by_version = {}
    for response in (response for reader in readers for response in reader.result()):
        scores = [item["score"] for item in response["items"]]
        assert scores == pytest.approx(
            scores_by_version.setdefault(response["model_version"], scores), abs=1e-4
        )
    assert scores_by_version[versions[0]] != pytest.approx(scores_by_version[versions[1]], abs=1e-4)


def truncate_array_file(version_directory):
    path = version_directory / "items.cf.npy"
    path.write_bytes(path.read_bytes()[:-100])


def write_nan_embedding(version_directory):
    version = load_version(version_directory)
    version = replace(version, items=version.items._replace(cf=version.items.cf * np.nan))
    save_version(version, version_directory.with_name("corrupt"))
    version_directory.rename(version_directory.with_name(f"{version_directory.name}-original"))
    version_directory.with_name("corrupt").rename(version_directory)


@pytest.mark.parametrize("corrupt_version", [truncate_array_file, write_nan_embedding])
def test_corrupt_version_is_rejected_and_previous_version_keeps_serving(api, corrupt_version):
    valid_version = publish_model(api)
    wait_for_both_workers(api, valid_version)
    invalid_version = publish_model(api, promote=False)
    corrupt_version(api.settings.home / "models" / invalid_version)
    assert api.http.post(f"/models/{invalid_version}/promote").status_code == 409
    with open_database(api.settings) as database:
        registry.promote_version(database, invalid_version, expected=valid_version)
    wait_for_both_workers(api, f'"refused a model version","version":"{invalid_version}"')
    assert api.call("GET", LIST_PATH)["model_version"] == valid_version
    models = api.call("GET", "/models")
    assert (models["live"], models["serving"], models["refused"]["version"]) == (
        invalid_version,
        valid_version,
        invalid_version,
    )
    assert api.call("POST", "/models/rollback")["version"] == valid_version
    assert api.call("GET", f"/models/{invalid_version}")["rolled_back"]


def test_cors_allows_only_configured_origin(api):
    for origin, expected_header in (
        ("https://admin.example", "https://admin.example"),
        ("https://other.example", None),
    ):
        assert (
            api.http.get("/stats", headers={"origin": origin}).headers.get("access-control-allow-origin")
            == expected_header
        )
