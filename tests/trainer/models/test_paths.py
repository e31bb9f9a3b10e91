import numpy as np
import scipy.sparse as sp

from kgserve.trainer.data.graph import build_graph
from kgserve.trainer.models.item_knn import compute_item_knn
from kgserve.trainer.models.paths import PathsConfig, fit_paths
from tests.trainer.datasets import build_dataset, generate_clustered_dataset, select_all_pairs


def test_item_knn_returns_top_k_entries_of_dense_product():
    random = np.random.default_rng(0)
    matrix = (random.random((300, 1100)) < 0.02).astype(np.float32)
    feature_weights, source, target = (random.random(size, np.float32) for size in (300, 1100, 1100))
    dense = source[:, None] * (matrix.T * feature_weights @ matrix) * target
    np.fill_diagonal(dense, 0)
    dense[dense < np.sort(dense, axis=1)[:, -7, None]] = 0
    indptr, columns, weights = compute_item_knn(sp.csr_array(matrix), feature_weights, source, target, 7)
    np.testing.assert_allclose(sp.csr_array((weights, columns, indptr), dense.shape).toarray(), dense, 1e-5)


def test_attribute_that_predicts_cooccurrence_outweighs_unrelated_attribute():
    dataset = generate_clustered_dataset(users=600, items=120, groups=12, each=5)
    unrelated_links = [(item, 3, 500 + item // 10) for item in range(120)]
    data = build_dataset(dataset._replace(links=dataset.links + unrelated_links))
    feature_weights = fit_paths(
        data.build_interaction_matrix(select_all_pairs(data), 20),
        sp.csr_array((0, 120)),
        data.graph,
        PathsConfig(),
    ).attribute_weights
    assert (
        feature_weights[data.graph.relations == 1].min()
        > 5 * feature_weights[data.graph.relations == 3].max()
    )


def test_link_between_items_gives_target_item_a_derived_link():
    names, rows = ["", "sequel", "book a", "book b"], np.arange(2, dtype=np.int32)
    graph = build_graph(2, np.array([[0, 1, 3]]), rows, np.array([2, 3]), np.array([[2, 1, 3]]), names, names)
    assert (graph.names, graph.links.toarray().tolist()) == ([("sequel", "book b")], [[1], [1]])
    assert (graph.derived_counts.tolist(), graph.triples.tolist()) == ([0, 1], [[0, 1, 1]])
