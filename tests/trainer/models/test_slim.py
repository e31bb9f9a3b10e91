import numpy as np
import scipy.sparse as sp
from scipy.optimize import nnls

from kgserve.trainer.models.slim import POPULARITY_EXPONENT, USER_DEGREE_EXPONENT, fit_slim


def to_dense(slim, row_count):
    return sp.csr_array((slim.data, slim.indices, slim.indptr), (row_count, row_count)).toarray()


def test_slim_with_all_neighbours_matches_nonnegative_ridge_regression():
    matrix, ridge = (np.random.default_rng(0).random((200, 12)) < 0.3).astype(np.float32), 40
    sample_weights = np.maximum(matrix.sum(axis=1), 1) ** -USER_DEGREE_EXPONENT
    weighted = np.sqrt(sample_weights)[:, None] * matrix
    penalty = np.sqrt(ridge * np.square(weighted).sum() / matrix.sum()) * np.eye(11)
    expected = np.zeros((12, 12))
    for item in range(12):
        neighbour_mask = np.arange(12) != item
        expected[neighbour_mask, item] = nnls(
            np.vstack([weighted[:, neighbour_mask], penalty]), np.append(weighted[:, item], np.zeros(11))
        )[0]
    damping = matrix.sum(axis=0) ** -POPULARITY_EXPONENT
    slim = fit_slim(sp.csr_array(matrix), 11, ridge)
    np.testing.assert_allclose(to_dense(slim, 12), damping[:, None] * expected * damping, atol=1e-3)
    assert all((np.diff(row) <= 0).all() for row in np.split(slim.data, slim.indptr[1:-1]))


def test_perfectly_correlated_items_share_one_items_weight():
    """Items 0 to 4 always co-occur. Item 6 co-occurs with them as often as with item 5."""
    histories = [[1, 1, 1, 1, 1, 0, 1], [1, 1, 1, 1, 1, 0, 0], [0, 0, 0, 0, 0, 1, 1], [0, 0, 0, 0, 0, 1, 0]]
    matrix = sp.csr_array(np.repeat(np.array(histories, np.float32), 100, axis=0))
    coefficients = to_dense(fit_slim(matrix, 6), 7)[:, 6]
    assert 0.8 < coefficients[:5].sum() / coefficients[5] < 1.5
