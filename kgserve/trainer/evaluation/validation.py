"""Measuring versions on the held-out events of a split: by replay if they are a period of time."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kgserve.index.version import Version
from kgserve.trainer.data.dataset import Dataset
from kgserve.trainer.data.splits import Split
from kgserve.trainer.evaluation.metrics import K, UserMetrics, compute_case_metrics, compute_user_metrics
from kgserve.trainer.evaluation.ranking import DatasetRecommender
from kgserve.trainer.evaluation.replay import Replay

MAX_CASES, MAX_STEPS = 6000, 120
MIN_REPLAY_USER_FRACTION, ENOUGH_REPLAY_USERS = 0.25, 500
"""If most users' held-out events share one timestamp, a replay has too few cases and the holdout is used."""


class Measurement(NamedTuple):
    metrics: dict[str, UserMetrics]  # by the name of the version, for the same users
    is_replay: bool

    def describe_events(self, events: str) -> str:
        user_count = len(next(iter(self.metrics.values()))["ndcg"])
        return f"{'a replay of ' * self.is_replay}{user_count:,} users' {events}"


def measure_versions(
    data: Dataset, split: Split, versions: Mapping[str, Version | None], seed: int
) -> Measurement:
    """Return each user's metrics at K. None stands for popular items. All get the same events as input."""
    if split.period:
        replay = Replay(data, split.period, MAX_CASES, seed)
        _, users, case_counts = np.unique(replay.case_users, return_inverse=True, return_counts=True)
        if len(case_counts) >= min(MIN_REPLAY_USER_FRACTION * len(split.holdout.users), ENOUGH_REPLAY_USERS):
            results = replay.recommend_rows(list(versions.values()), K, MAX_STEPS)
            metrics = {
                name: {
                    metric: np.asarray(np.bincount(users, values) / case_counts, np.float64)
                    for metric, values in compute_case_metrics(result.items, replay.target_rows).items()
                }
                for name, result in zip(versions, results, strict=True)
            }
            return Measurement(metrics, is_replay=True)
    lists = {
        name: DatasetRecommender(version, split.train_data).recommend_for_validation(split.holdout, K).items
        for name, version in versions.items()
    }
    metrics = {name: compute_user_metrics(rows, split.holdout.targets) for name, rows in lists.items()}
    return Measurement(metrics, is_replay=False)
