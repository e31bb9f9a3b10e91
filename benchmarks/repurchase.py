"""Recall of buy-again lists versus a purchase-frequency baseline, on the last weeks of an orders file."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.datasets import load_dataset
from kgserve.index.events import SECONDS_PER_DAY
from kgserve.trainer.evaluation.ranking import DatasetRecommender

CUTOFFS = (5, 10, 20)


def main(orders: Path, days: int = 28) -> None:
    """The targets are products that a customer bought both before and during the last `days` days."""
    with tempfile.TemporaryDirectory() as home:
        command = [sys.executable, "-m", "kgserve.trainer", "import", "--interactions", str(orders)]
        subprocess.run([*command, "--home", home], check=True, capture_output=True)
        data = load_dataset(Path(home))
    cutoff_time = np.nanmax(data.events.times) - days * SECONDS_PER_DAY
    train_mask, is_purchase = data.events.times <= cutoff_time, data.rules.is_purchase[data.events.types]
    train_data = data.filter_events(train_mask)
    recommender = DatasetRecommender(None, train_data, lambda: cutoff_time)
    again_lists = recommender.recommend_rows(train_data.user_events, max(CUTOFFS), source="again").items
    train_orders, test_orders = (
        data.select_events(is_purchase & train_mask),
        data.select_events(is_purchase & ~train_mask),
    )

    recalls: dict[str, list[list[float]]] = {"buy again": [], "most frequent": []}
    for user in range(data.shape[0]):
        purchases = train_orders.get_user_events(user).items
        repurchased_items = np.intersect1d(purchases, test_orders.get_user_events(user).items)
        if not len(repurchased_items):
            continue
        products, recency_ranks, counts = np.unique(purchases[::-1], return_index=True, return_counts=True)
        most_frequent = products[np.lexsort((recency_ranks, -counts))]  # ties are broken by recency
        for name, ranked_items in {"buy again": again_lists[user], "most frequent": most_frequent}.items():
            recalls[name].append([np.isin(repurchased_items, ranked_items[:k]).mean() for k in CUTOFFS])
    for name, user_recalls in recalls.items():
        summary = ", ".join(
            f"Recall@{k} {mean:.3f}" for k, mean in zip(CUTOFFS, np.mean(user_recalls, axis=0), strict=True)
        )
        print(f"{name:14}{summary} over {len(user_recalls):,} customers")
