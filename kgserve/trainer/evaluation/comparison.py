"""A paired comparison of two recommenders that were measured on the same events."""

from collections.abc import Mapping
from typing import Literal

from kgserve.index.arrays import Ints
from kgserve.store.comparisons import Comparison, PairedMetric
from kgserve.trainer.evaluation.metrics import Estimate, UserMetrics, count_users

COMPARED_METRICS = ("ndcg", "hit_rate", "recall")
"""The first decides the verdict."""
VERDICT_PHRASES = {
    "better": "is better than",
    "worse": "is worse than",
    "undecided": "does not differ significantly from",
}


def build_comparison(
    metrics: Mapping[str, UserMetrics],
    name: str,
    baseline: str,
    k: int,
    events: str,
    users: Ints | None = None,
) -> Comparison:
    """Compare `metrics[name]` with `metrics[baseline]`. `events` describes what they were measured on."""
    paired_metrics = {}
    for metric in (metric for metric in COMPARED_METRICS if metric in metrics[name]):
        values, baseline_values = metrics[name][metric], metrics[baseline][metric]
        low, high = Estimate.from_values(values - baseline_values, users).interval
        paired_metrics[metric] = PairedMetric(
            value=values.mean(), baseline_value=baseline_values.mean(), interval=(low, high)
        )
    ndcg = paired_metrics["ndcg"]
    low, high = ndcg.interval
    verdict: Literal["better", "worse", "undecided"] = (
        "better" if low > 0 else "worse" if high < 0 else "undecided"
    )
    return Comparison(
        version=name,
        baseline=baseline,
        events=events,
        k=k,
        users=count_users(metrics[name], users),
        metrics=paired_metrics,
        verdict=verdict,
        summary=f"{'The model' if name == 'model' else name} {VERDICT_PHRASES[verdict]} {baseline}: NDCG@{k} "
        f"{ndcg.value:.4f} against {ndcg.baseline_value:.4f} (difference {low:+.4f} to {high:+.4f} at 95%).",
    )
