"""Ranking metrics for each user, and their means with confidence intervals."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kgserve.index.arrays import Ints, Mask, Rows, expand_indptr
from kgserve.trainer.data.sparse import build_binary_matrix

Values = NDArray[np.float64]
UserMetrics = dict[str, Values]
"""By metric name, one value for each user."""

K = 20
"""The list length of validation and of the promotion check."""


class Estimate(NamedTuple):
    mean: float
    error: float  # the standard error of the mean

    @classmethod
    def from_values(cls, values: Values, users: Ints | None = None) -> "Estimate":
        """With `users`, the error is cluster-robust: one user's values are not taken as independent."""
        residuals = values - values.mean()
        if users is not None:
            residuals = np.bincount(np.unique(users, return_inverse=True)[1], residuals)
        variance = residuals @ residuals * len(residuals) / max(len(residuals) - 1, 1)
        return cls(float(values.mean()), float(variance**0.5 / len(values)))

    @property
    def interval(self) -> list[float]:
        """The 95% confidence interval."""
        return [self.mean - 1.96 * self.error, self.mean + 1.96 * self.error]


def mark_hits(lists: Rows, targets: Any) -> Mask:
    """Mark the entries of [users, k] `lists` that are in the user's row of `targets`. Padding is no hit."""
    target_pairs = expand_indptr(targets.indptr) << 32 | targets.indices
    return np.isin(np.arange(len(lists))[:, None] << 32 | lists, target_pairs)


def compute_user_metrics(lists: Rows, targets: Any) -> UserMetrics:
    """Return recall, NDCG, precision and MRR for each user who has a target."""
    counts = np.diff(targets.indptr)
    hits, counts, k = mark_hits(lists, targets)[counts > 0], counts[counts > 0], lists.shape[1]
    discounts = 1 / np.log2(np.arange(k) + 2)
    return {
        "recall": hits.sum(axis=1) / counts,
        "ndcg": hits @ discounts / discounts.cumsum()[np.minimum(counts, k) - 1],
        "precision": hits.sum(axis=1) / k,
        "mrr": (hits / np.arange(1, k + 1)).max(axis=1),
    }


def compute_case_metrics(lists: Rows, target_rows: NDArray[np.integer]) -> UserMetrics:
    """Return the metrics of [cases, k] `lists` that each have one target."""
    shape = len(lists), int(target_rows.max(initial=0)) + 1
    return compute_user_metrics(lists, build_binary_matrix(np.arange(len(lists)), target_rows, shape))


def count_users(metrics: UserMetrics, users: Ints | None = None) -> int:
    return len(next(iter(metrics.values())) if users is None else np.unique(users))


def summarize_metrics(metrics: UserMetrics, users: Ints | None = None) -> dict[str, Any]:
    """`users` has the user of each value, if a user can have several."""
    estimates = {name: Estimate.from_values(values, users) for name, values in metrics.items()}
    return {
        "users": count_users(metrics, users),
        **{name: estimate.mean for name, estimate in estimates.items()},
        "intervals": {name: estimate.interval for name, estimate in estimates.items()},
    }


def compute_exposure(lists: Rows, user_counts: NDArray[np.integer]) -> dict[str, float]:
    """Return catalogue coverage and popularity bias.

    The bias is the mean of `user_counts` over recommended items, divided by its mean over interactions.
    """
    recommended = lists[lists >= 0]
    interaction_mean = np.square(user_counts, dtype=float).sum() / max(user_counts.sum(), 1)
    return {
        "coverage": len(np.unique(recommended)) / len(user_counts),
        "popularity_bias": float(
            user_counts[recommended].sum() / max(len(recommended) * interaction_mean, 1)
        ),
    }
