import numpy as np
import pytest
import torch
from torch_geometric import metrics

from kgserve.trainer.data.sparse import build_binary_matrix
from kgserve.trainer.evaluation.metrics import Estimate, compute_exposure, compute_user_metrics
from kgserve.trainer.evaluation.ranking import DatasetRecommender
from tests.trainer.datasets import SyntheticDataset, build_dataset, build_events

REFERENCE_METRICS = {
    "recall": metrics.LinkPredRecall,
    "ndcg": metrics.LinkPredNDCG,
    "precision": metrics.LinkPredPrecision,
    "mrr": metrics.LinkPredMRR,
}


@pytest.mark.parametrize("name", REFERENCE_METRICS)
def test_metrics_equal_torch_geometrics(name):
    random = np.random.default_rng(0)
    lists = np.array([random.permutation(40)[:10] for _ in range(50)])
    targets = build_binary_matrix(random.integers(45, size=400), random.integers(40, size=400), (50, 40))
    reference = REFERENCE_METRICS[name](k=10)
    reference.update(torch.tensor(lists), torch.tensor(np.array(targets.nonzero()), dtype=torch.int64))
    assert compute_user_metrics(lists, targets)[name].mean() == pytest.approx(
        reference.compute().item(), 1e-5
    )


def test_repeated_target_counts_once_and_padding_is_no_hit():
    targets = build_binary_matrix(np.array([0, 0, 0, 1]), np.array([2, 2, 3, 3]), (2, 4))
    assert compute_user_metrics(np.array([[2, -1], [-1, -1]]), targets)["recall"].tolist() == [0.5, 0]


def test_coverage_and_popularity_bias_of_most_popular_item_lists():
    # A chosen item has (8·8 + 1 + 1) / 10 = 6.6 users on average.
    exposure = compute_exposure(np.array([[0, -1], [0, -1]]), np.array([8, 1, 1, 0]))
    assert exposure == pytest.approx({"coverage": 1 / 4, "popularity_bias": 8 / 6.6})


def test_confidence_interval_has_95_percent_coverage():
    samples = np.random.default_rng(0).binomial(1, 0.3, (1000, 400)).astype(float)
    is_covered = [
        low <= 0.3 <= high for low, high in (Estimate.from_values(sample).interval for sample in samples)
    ]
    assert 0.93 < np.mean(is_covered) < 0.97


def test_popularity_baseline_excludes_each_users_own_items():
    random = np.random.default_rng(0)
    user_counts, histories = (
        random.permutation(12) + 1,
        [random.integers(12, size=n).tolist() for n in range(30)],
    )
    data = build_dataset(SyntheticDataset([np.flatnonzero(user_counts > n) for n in range(12)], [], 12))
    expected = [
        ([row for row in np.argsort(-user_counts) if row not in rows] + [-1] * 5)[:5] for rows in histories
    ]
    assert (
        DatasetRecommender(None, data).recommend_rows(build_events(histories), 5).items.tolist() == expected
    )
