from concurrent.futures import ThreadPoolExecutor

import faiss
import numpy as np
import pytest

from kgserve.index.candidates.embeddings import build_ivf_index
from kgserve.index.candidates.exact_index import MAX_GPU_DEPTH, ExactIndex, select_faiss_device

RANDOM = np.random.default_rng(0)
VECTORS, QUERIES = (RANDOM.standard_normal((count, 16), np.float32) for count in (3000, 40))
SCORES = QUERIES.astype(np.float64) @ VECTORS.T
ROW_MASKS = {
    "all": None,
    "half": np.arange(3000) % 2 == 0,
    "fewer than the depth": np.arange(3000) < 7,
    "none of the first query's best": SCORES[0] < np.quantile(SCORES[0], 0.7),
}


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if select_faiss_device(request.param) != request.param:
        pytest.skip("needs faiss-gpu and a GPU")
    return request.param


@pytest.mark.parametrize("depth", [20, MAX_GPU_DEPTH + 1])
@pytest.mark.parametrize("row_mask", ROW_MASKS.values(), ids=ROW_MASKS)
def test_search_returns_the_best_eligible_rows(device, row_mask, depth):
    rows = ExactIndex(VECTORS, device).search_rows(QUERIES, depth, row_mask)
    scores = SCORES if row_mask is None else np.where(row_mask, SCORES, -np.inf)
    actual = np.where(rows < 0, -np.inf, np.take_along_axis(SCORES, rows, axis=1))
    np.testing.assert_allclose(actual, -np.sort(-scores, axis=1)[:, :depth], atol=1e-4)


def test_concurrent_searches_equal_sequential_ones(device):
    index, batches = ExactIndex(VECTORS, device), np.split(VECTORS, 100)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda batch: index.search_rows(batch, 10), batches))
    np.testing.assert_equal(results, [index.search_rows(batch, 10) for batch in batches])


def test_ivf_index_built_on_any_device_is_a_serializable_cpu_index(device):
    index, _ = build_ivf_index(VECTORS, device, compressed=False)
    index = faiss.deserialize_index(faiss.serialize_index(index))
    index.nprobe = index.nlist // 2
    assert np.mean(index.search(QUERIES, 1)[1][:, 0] == SCORES.argmax(axis=1)) > 0.9


def test_cpu_device_does_not_query_the_driver(monkeypatch):
    monkeypatch.setattr(faiss, "get_num_gpus", pytest.fail)
    assert select_faiss_device("cpu") == "cpu"
