"""Serve our vectors with LibRecommender. Run with --peer-python; arguments: VECTORS.npz REDIS PORT.

Redis and the FAISS index are populated as in `libserving.serialization`, whose import requires a model class.
"""

import importlib
import json
import os
import sys
from pathlib import Path

import faiss
import numpy as np
import redis

if __name__ == "__main__":
    path, redis_url, port = sys.argv[1:]
    arrays, redis_client = dict(np.load(path)), redis.Redis.from_url(redis_url)
    users, items, histories = (
        arrays["users"],
        arrays["items"],
        np.split(arrays["indices"], arrays["indptr"][1:-1]),
    )
    redis_client.hset("user2id", mapping={str(user): user for user in range(len(users))})
    redis_client.hset("id2item", mapping={str(item): item for item in range(len(items))})
    redis_client.hset(
        "user_embed", mapping={str(n): json.dumps(vector.tolist()) for n, vector in enumerate(users)}
    )
    redis_client.hset(
        "user_consumed", mapping={str(n): json.dumps(rows.tolist()) for n, rows in enumerate(histories)}
    )

    embedding_dim, index_path = items.shape[1], str(Path(path).with_suffix(".faiss"))
    index = faiss.IndexIVFFlat(
        faiss.IndexFlatIP(embedding_dim), embedding_dim, 80, faiss.METRIC_INNER_PRODUCT
    )
    index.train(items)
    index.add(items)
    index.nprobe = 10
    faiss.write_index(index, index_path)
    faiss.omp_set_num_threads(1)

    os.environ["REDIS_HOST"] = redis_url.removeprefix("redis://")
    server_module = importlib.import_module("libserving.sanic_serving.embed_deploy")
    vars(server_module)["find_index_path"] = lambda: index_path
    server_module.app.run(host="127.0.0.1", port=int(port), access_log=False, single_process=True)
