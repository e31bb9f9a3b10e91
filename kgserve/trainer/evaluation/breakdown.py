"""The result of `trainer evaluate`: metrics overall, by kind of user and item, and beside baselines."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kgserve.index.arrays import CsrMatrix, Rows
from kgserve.index.version import Version
from kgserve.trainer.data.sparse import build_binary_matrix, mask_columns
from kgserve.trainer.evaluation.comparison import build_comparison
from kgserve.trainer.evaluation.metrics import (
    Estimate,
    UserMetrics,
    compute_exposure,
    compute_user_metrics,
    summarize_metrics,
)
from kgserve.trainer.evaluation.ranking import DatasetRecommender
from kgserve.trainer.evaluation.test_sets import TestSet

HEAD_FRACTION = 0.2
"""The most popular fraction of the items that have events."""
SHOP_K = 10
"""The length of buy-again and basket lists."""
MIN_BASKET_SIZE, MAX_BASKET_SIZE, MAX_BASKETS = 2, 30, 5000
WITHOUT_GRAPH = "without the graph"


def evaluate_version(
    version: Version, test_set: TestSet, k: int, baselines: Mapping[str, Version] | None
) -> dict[str, Any]:
    data, holdout = test_set.data, test_set.holdout

    def summarize_lists(lists: Rows) -> dict[str, Any]:
        metrics = compute_user_metrics(lists, holdout.targets)
        return summarize_metrics(metrics) | compute_exposure(lists, data.count_users_per_row())

    recommender = DatasetRecommender(version, data, lambda: test_set.start_time)
    lists = recommender.recommend_for_holdout(holdout, k).items
    groups = {
        **_evaluate_user_groups(lists, test_set),
        **_evaluate_item_groups(lists, test_set),
        **_evaluate_repurchases(recommender, test_set),
        **_evaluate_baskets(recommender, test_set),
    }
    result = {
        "version": version.name,
        "k": k,
        "source": test_set.description,
        **summarize_lists(lists),
        "breakdown": {
            name: summarize_metrics(metrics) for name, metrics in groups.items() if len(metrics["recall"])
        },
    }
    if baselines is not None:
        baseline_lists = {
            name: DatasetRecommender(baseline, data, lambda: test_set.start_time)
            .recommend_for_holdout(holdout, k)
            .items
            for name, baseline in {"popularity": None, **baselines}.items()
        }
        result["baselines"] = {name: summarize_lists(rows) for name, rows in baseline_lists.items()}
        metrics = {
            name: compute_user_metrics(rows, holdout.targets)
            for name, rows in {"model": lists, **baseline_lists}.items()
        }
        result["comparisons"] = [
            build_comparison(metrics, "model", name, k, test_set.description).model_dump()
            for name in baseline_lists
        ]
        if WITHOUT_GRAPH in baselines:
            gain = Estimate.from_values(metrics["model"]["recall"] - metrics[WITHOUT_GRAPH]["recall"])
            result["graph_worth"] = {"recall": gain.mean, "interval": gain.interval}
    return result


def _evaluate_user_groups(lists: Rows, test_set: TestSet) -> dict[str, UserMetrics]:
    event_counts = np.diff(test_set.holdout.input_events.indptr)
    is_heavy = event_counts > np.median(event_counts[event_counts > 0])
    masks = {"light users": (event_counts > 0) & ~is_heavy, "heavy users": is_heavy}
    if not event_counts.all():
        masks |= {"known users": event_counts > 0, "new users": event_counts == 0}
    return {
        name: compute_user_metrics(lists[mask], test_set.holdout.targets[mask])
        for name, mask in masks.items()
    }


def _evaluate_item_groups(lists: Rows, test_set: TestSet) -> dict[str, UserMetrics]:
    data, targets = test_set.data, test_set.holdout.targets
    user_counts = np.pad(data.count_users_per_row(), (0, targets.shape[1] - data.shape[1]))
    is_head = user_counts >= np.quantile(user_counts[user_counts > 0], 1 - HEAD_FRACTION)
    masks = {"head items": is_head, "tail items": (user_counts > 0) & ~is_head, "new items": user_counts == 0}
    return {name: _compute_recall(lists, mask_columns(targets, mask)) for name, mask in masks.items()}


def _evaluate_repurchases(recommender: DatasetRecommender, test_set: TestSet) -> dict[str, UserMetrics]:
    data, users = test_set.data, np.flatnonzero(np.diff(test_set.repeats.indptr))
    if not len(users) or not data.rules.is_purchase[data.events.types].any():
        return {}
    result = recommender.recommend_rows(data.user_events.select_users(users), SHOP_K, source="again")
    return {"repeat purchases": _compute_recall(result.items, test_set.repeats[users])}


def _evaluate_baskets(recommender: DatasetRecommender, test_set: TestSet) -> dict[str, UserMetrics]:
    """Remove one random product from each order, and predict it from the others."""
    all_baskets, random = test_set.baskets[:, : test_set.data.shape[1]], np.random.default_rng(0)
    sizes = np.diff(all_baskets.indptr)
    orders = random.permutation(np.flatnonzero((sizes >= MIN_BASKET_SIZE) & (sizes <= MAX_BASKET_SIZE)))[
        :MAX_BASKETS
    ]
    if not len(orders):
        return {}
    baskets = CsrMatrix.from_scipy(all_baskets[orders])
    is_target = np.zeros(len(baskets.indices), np.bool_)
    is_target[baskets.indptr[:-1] + random.integers(sizes[orders])] = True
    lists = recommender.complete_baskets(baskets.select_entries(~is_target), SHOP_K)
    targets = build_binary_matrix(
        np.arange(len(orders)), baskets.indices[is_target], (len(orders), all_baskets.shape[1])
    )
    return {"baskets": _compute_recall(lists, targets)}


def _compute_recall(lists: Rows, targets: Any) -> UserMetrics:
    return {"recall": compute_user_metrics(lists, targets)["recall"]}
