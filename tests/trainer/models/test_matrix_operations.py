import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch_geometric.nn import LGConv

from kgserve.trainer.data.sparse import normalize_adjacency
from kgserve.trainer.models.encoders.lightgcn import propagate_layers
from kgserve.trainer.models.matrix_operations import SparseMatrix, dot_all_pairs, normalize_l2

USER_COUNT, ITEM_COUNT = 13, 9


@pytest.fixture
def matrix():
    dense = np.random.default_rng(0).random((USER_COUNT, ITEM_COUNT)).astype(np.float32)
    dense[dense < 0.6] = dense[3] = dense[:, 5] = 0
    return sp.csr_array(dense)


def create_leaves(device, *shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]


def assert_values_and_gradients_match(actual, expected, inputs, tolerance=1e-4):
    output_gradient = torch.randn_like(expected)
    results = [
        (output, *torch.autograd.grad((output * output_gradient).sum(), inputs))
        for output in (actual, expected)
    ]
    torch.testing.assert_close(*results, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("layers", [1, 2, 3])
@pytest.mark.parametrize("has_user_embeddings", [True, False])
def test_propagation_and_its_gradients_equal_torch_geometric(matrix, device, layers, has_user_embeddings):
    users, items = create_leaves(device, (USER_COUNT, 4), (ITEM_COUNT, 4))
    graph = SparseMatrix.from_scipy(normalize_adjacency(matrix), device)
    output_sum, input_sum = propagate_layers(graph, users if has_user_embeddings else None, items, layers)
    actual = torch.cat([users * has_user_embeddings + graph @ input_sum, output_sum])

    bipartite = sp.block_array([[None, matrix], [matrix.T, None]]).tocoo()
    edges = torch.tensor(np.array([bipartite.row, bipartite.col]), dtype=torch.int64, device=device)
    expected = layer = torch.cat([users * has_user_embeddings, items])
    for _ in range(layers):
        layer = LGConv()(layer, edges, torch.tensor(bipartite.data, device=device))
        expected = expected + layer
    assert_values_and_gradients_match(actual, expected, [users, items])


@pytest.mark.parametrize("transpose", [False, True])
def test_learned_weights_get_the_gradient_of_a_dense_product(matrix, device, transpose):
    weights, vectors = create_leaves(device, matrix.nnz, (USER_COUNT if transpose else ITEM_COUNT, 4))
    sparse = SparseMatrix.from_scipy(matrix, device).with_values(weights)
    dense = torch.zeros(USER_COUNT, ITEM_COUNT, device=device).index_put(
        (sparse.rows, sparse.columns), weights
    )
    actual, expected = (
        (sparse.multiply_transposed(vectors), dense.T @ vectors)
        if transpose
        else (sparse @ vectors, dense @ vectors)
    )
    assert_values_and_gradients_match(actual, expected, [weights, vectors])


def test_dot_at_entries_matches_dense_product(matrix, device):
    left, right = create_leaves(device, (USER_COUNT, 4), (ITEM_COUNT, 4))
    actual = SparseMatrix.from_scipy(matrix, device).dot_at_entries(left, right)
    assert_values_and_gradients_match(actual, (left @ right.T)[matrix.nonzero()], [left, right])


def test_dense_product_matches_matmul(device):
    left, right = create_leaves(device, (USER_COUNT, 4), (ITEM_COUNT, 4))
    tolerance = 0.05 if device.type == "cuda" else 1e-4
    assert_values_and_gradients_match(dot_all_pairs(left, right), left @ right.T, [left, right], tolerance)


def test_l2_normalization_matches_torch_and_gives_zero_rows_no_gradient(device):
    (vectors,) = create_leaves(device, (5, 4))
    assert_values_and_gradients_match(
        normalize_l2(vectors), torch.nn.functional.normalize(vectors), [vectors]
    )
    zeros = torch.zeros(1, 4, device=device, requires_grad=True)
    assert not torch.autograd.grad(normalize_l2(zeros).sum(), zeros)[0].any()
