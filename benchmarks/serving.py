"""Throughput of one worker versus a no-op FastAPI route and LibRecommender, and retrieval recall."""

import random
import sys
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks import load
from benchmarks.load import HttpRequest, Server, build_recommendation_request
from kgserve.api.serving.event_follower import EventFollower
from kgserve.api.serving.loaded_model import LoadedModel
from kgserve.api.serving.storage import Storage
from kgserve.index.components.cf import encode_cf_query
from kgserve.index.manifest import SearchConfig
from kgserve.service.events import group_by_user
from kgserve.store.database import open_database
from kgserve.store.registry import find_live_version
from kgserve.store.settings import Settings
from kgserve.store.users import find_user_keys

RECALL_USER_COUNT = 1_000
CACHED_USER_COUNT = 2_000
PEER_USER_COUNT, MAX_USER_COUNT = 20_000, 100_000
PeerPythonOption = Annotated[
    Path | None,
    typer.Option(
        help="A Python interpreter with librecommender, sanic, redis, hiredis, ujson, pydantic and faiss-cpu."
    ),
]


def measure_retrieval_recall(
    server: Server, model: LoadedModel, storage: Storage, user_ids: list[str]
) -> str:
    """Compare the served top 20 of `user_ids` with exhaustive scoring of every item."""
    recommender, keys = model.recommender, find_user_keys(storage.database, user_ids)
    keys = dict(sorted(keys.items(), key=lambda entry: entry[1]))
    key_array = np.array(list(keys.values()))
    events = group_by_user(storage.reader.read_histories(keys.values()), key_array)
    exact = recommender.recommend_batch(events, key_array, 20, search=SearchConfig())
    hits, score_errors = [], [0.0]
    with closing(server.connect()) as connection:
        for user_id, items, scores in zip(keys, exact.items, exact.scores, strict=True):
            served = {
                i["item_id"]: i["score"]
                for i in load.send_request(connection, build_recommendation_request(user_id))["items"]
            }
            for key, score in zip(items, scores.tolist(), strict=True):
                hits.append((item_id := recommender.catalogue.item_ids[key]) in served)
                score_errors.append(abs(served.get(item_id, score) - score))
    recall, max_error = np.mean(hits), max(score_errors)
    return f"{recall:.2%} of the exact top 20 over {len(keys):,} users; scores within {max_error:.0e}"


def start_peer_server(
    python: Path,
    redis_url: str,
    settings: Settings,
    model: LoadedModel,
    storage: Storage,
    user_ids: list[str],
) -> Server:
    """Start LibRecommender's server with precomputed collaborative vectors and each user's history."""
    recommender, keys = model.recommender, sorted(find_user_keys(storage.database, user_ids).values())
    events = group_by_user(storage.reader.read_histories(keys), np.array(keys))
    query, path = recommender.build_query("personal", events, np.array(keys)), settings.home / "peer.npz"
    users, items = encode_cf_query(query).embeddings, query.overlay.items.cf
    np.savez(path, users=users, items=items, indptr=query.seeds.indptr, indices=query.seeds.indices)
    return Server([str(python), str(Path(__file__).with_name("peer_server.py")), str(path), redis_url])


def main(
    data: load.DataArgument,
    database_url: load.DatabaseUrlOption = None,
    redis_url: load.RedisUrlOption = None,
    peer_python: PeerPythonOption = None,
    peer_redis_url: Annotated[
        str | None, typer.Option(help="A Redis server for LibRecommender's data.")
    ] = None,
    seconds: load.SecondsOption = 2,
) -> None:
    """Request the top 20 of random users with wrk, over 16 connections."""
    if peer_python and not peer_redis_url:
        sys.exit("--peer-python requires --peer-redis-url, because LibRecommender stores its data in Redis.")
    with ExitStack() as stack:
        settings = stack.enter_context(load.create_deployment(data, database_url, redis_url))
        storage = stack.enter_context(closing(Storage(open_database(settings))))
        user_ids = load.list_user_ids(settings)
        random.Random(0).shuffle(user_ids)
        requests = [build_recommendation_request(user_id) for user_id in user_ids[:MAX_USER_COUNT]]
        model = LoadedModel(find_live_version(storage.database), EventFollower(storage, settings), storage)
        bare_server = stack.enter_context(Server([sys.executable, "-m", "benchmarks.bare_route"]))
        uncached_server, cached_server = (
            stack.enter_context(load.start_kgserve(settings, cache=enabled)) for enabled in (False, True)
        )
        print(f"ready in {uncached_server.ready_seconds:.1f} and {cached_server.ready_seconds:.1f} s")
        print(
            measure_retrieval_recall(uncached_server, model, storage, user_ids[:RECALL_USER_COUNT]),
            flush=True,
        )
        cached_server.run_load(requests[:CACHED_USER_COUNT], 3)
        loads = {
            "bare FastAPI route": partial(bare_server.run_load, requests, seconds),
            "cache off": partial(uncached_server.run_load, requests, seconds),
            "  one connection": partial(uncached_server.run_load, requests, 1, connections=1),
            "cache hits": partial(cached_server.run_load, requests[:CACHED_USER_COUNT], seconds),
        }
        if peer_python and peer_redis_url:
            peer_user_ids = user_ids[:PEER_USER_COUNT]
            peer = start_peer_server(peer_python, peer_redis_url, settings, model, storage, peer_user_ids)
            peer_requests = [
                HttpRequest("POST", "/embed/recommend", {"user": n, "n_rec": 20})
                for n in range(len(peer_user_ids))
            ]
            loads["LibRecommender"] = partial(stack.enter_context(peer).run_load, peer_requests, seconds)
        for name, result in load.run_interleaved(loads).items():
            print(f"{name:20}{result}")
