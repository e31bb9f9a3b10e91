"""The protocol of `trainer evaluate --replay`: the order of the events, the cutoff, and the result."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kgserve.index.arrays import Ints, Mask, Rows
from kgserve.index.events import EventBatch
from kgserve.index.version import Version
from kgserve.store.errors import UserError
from kgserve.trainer.data.dataset import Dataset
from kgserve.trainer.data.splits import ReplayPeriod, has_timestamps
from kgserve.trainer.evaluation.comparison import build_comparison
from kgserve.trainer.evaluation.metrics import (
    UserMetrics,
    compute_case_metrics,
    compute_exposure,
    summarize_metrics,
)
from kgserve.trainer.evaluation.replay import Replay

TRAIN_FRACTION, MAX_CASES = 0.9, 6000
MAX_TIMELINE_POINTS, MIN_CASES_PER_POINT = 12, 100
SHORT_HISTORY_EVENTS = 5
TRENDING = "trending"


def shuffle_simultaneous_events(data: Dataset, seed: int) -> Dataset:
    """Return `data` as if its events had arrived in time order, and in random order at equal timestamps.

    The sequence numbers run from 1. Undated events come first.
    """
    event_count = len(data.sequences)
    tie_breakers = np.random.default_rng(seed).permutation(event_count)
    by_time = np.lexsort((tie_breakers, np.fmax(data.events.times, -np.inf)))
    ranks = np.argsort(data.event_users[by_time], kind="stable")
    return replace(
        data,
        user_events=EventBatch(data.user_events.indptr, data.events.select(by_time[ranks])),
        sequences=ranks + 1,
        orders=data.orders[by_time[ranks]],
        event_watermark=event_count,
    )


@dataclass(frozen=True)
class ReplayProtocol:
    data: Dataset  # in the order of the replay
    period: ReplayPeriod
    train_data: Dataset
    cases: Ints  # indices of events, by time
    seed: int

    @classmethod
    def from_dataset(cls, data: Dataset, seed: int) -> "ReplayProtocol":
        """Raises UserError if the events have no order, or the replayed ones include no case."""
        if not has_timestamps(data):
            raise UserError(
                "--replay needs events in time order, but most stored events have no timestamp, or all have "
                "the same one. Import them with a timestamp column, or evaluate without --replay."
            )
        data = shuffle_simultaneous_events(data, seed)
        train_count = int(TRAIN_FRACTION * len(data.sequences))
        is_future = data.sequences > train_count
        period = ReplayPeriod(is_future, is_future)
        if not len(cases := Replay(data, period, MAX_CASES, seed).cases):
            raise UserError(
                f"--replay found no test case in the last {is_future.sum():,} events. A case is an event on "
                "an item that is new to its user, who has an event with an earlier timestamp. "
                "Run `trainer evaluate` without --replay."
            )
        train_data = replace(data.filter_events(~is_future), event_watermark=train_count)
        return cls(data, period, train_data, cases, seed)

    @property
    def case_users(self) -> Ints:
        return self.data.event_users[self.cases]

    def create_replay(self) -> Replay:
        return Replay(self.data, self.period, MAX_CASES, self.seed)

    def evaluate_version(
        self,
        version: Version,
        k: int,
        baselines: Mapping[str, Version] | None = None,
        ablations: Mapping[str, Version] | None = None,
    ) -> dict[str, Any]:
        """Return the command's result. Every version must have been trained on `train_data` only."""
        versions = {"model": version, **(baselines or {}), **(ablations or {})}
        results = self.create_replay().recommend_rows(list(versions.values()), k)
        lists = {name: result.items for name, result in zip(versions, results, strict=True)}
        baseline_names = [] if baselines is None else [TRENDING, *baselines]
        if baseline_names:
            lists[TRENDING] = self.create_replay().recommend_trending(k)
        metrics = {name: self.compute_metrics(rows) for name, rows in lists.items()}
        source = (
            f"A replay of the last {self.period.is_future.sum():,} events, "
            f"after a training on the first {len(self.train_data.sequences):,}."
        )
        user_counts = self.train_data.count_users_per_row()
        summaries = {
            name: self.summarize_cases(metrics[name]) | compute_exposure(rows, user_counts)
            for name, rows in lists.items()
        }
        comparisons = {
            name: build_comparison(metrics, "model", name, k, source, self.case_users).model_dump()
            for name in lists.keys() - {"model"}
        }
        result = {
            "k": k,
            "source": source,
            **summaries["model"],
            "breakdown": {
                name: self.summarize_cases(metrics["model"], case_mask)
                for name, case_mask in self._group_cases().items()
                if case_mask.any()
            },
            "timeline": self._build_timeline({name: metrics[name] for name in ["model", *baseline_names]}),
        }
        if baseline_names:
            result["baselines"] = {name: summaries[name] for name in baseline_names}
            result["comparisons"] = [comparisons[name] for name in baseline_names]
            result["ablations"] = {
                name: summaries[name] | {"paired": comparisons[name]["metrics"]} for name in ablations or ()
            }
        return result

    def compute_metrics(self, lists: Rows) -> UserMetrics:
        """Return the hit rate and NDCG of each of [cases, k] `lists`."""
        metrics = compute_case_metrics(lists, self.data.events.items[self.cases])
        return {"hit_rate": metrics["recall"], "ndcg": metrics["ndcg"]}

    def summarize_cases(self, metrics: UserMetrics, selection: Mask | slice = slice(None)) -> dict[str, Any]:
        users = self.case_users[selection]
        selected_metrics = {name: values[selection] for name, values in metrics.items()}
        return {"cases": len(users), **summarize_metrics(selected_metrics, users)}

    def _group_cases(self) -> dict[str, Mask]:
        data, train_data, users = self.data, self.train_data, self.case_users
        is_known_item = train_data.count_users_per_row()[data.events.items[self.cases]] > 0
        is_known_user = np.diff(train_data.user_events.indptr)[users] > 0
        has_short_history = self.cases - data.user_events.indptr[users] < SHORT_HISTORY_EVENTS
        return {
            f"under {SHORT_HISTORY_EVENTS} earlier events": has_short_history,
            f"{SHORT_HISTORY_EVENTS} or more earlier events": ~has_short_history,
            "users new since training": ~is_known_user,
            "items new since training": ~is_known_item,
        }

    def _build_timeline(self, metrics: Mapping[str, UserMetrics]) -> dict[str, Any]:
        """Average `metrics` over consecutive groups of equally many cases."""
        point_count = int(np.clip(len(self.cases) // MIN_CASES_PER_POINT, 1, MAX_TIMELINE_POINTS))
        groups = np.array_split(np.arange(len(self.cases)), point_count)
        times = self.data.events.times[self.cases]
        return {
            "start_times": [float(times[group[0]]) for group in groups],
            "cases": [len(group) for group in groups],
            **{
                metric: {
                    name: [float(values[metric][group].mean()) for group in groups]
                    for name, values in metrics.items()
                }
                for metric in metrics["model"]
            },
        }
