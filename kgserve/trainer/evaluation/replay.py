"""Replaying a dataset's events in time order, so that each list sees only what happened before it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kgserve.index.arrays import Ints, Mask, Rows, concatenate_ranges, expand_indptr
from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.index.events import EventBatch
from kgserve.index.realtime.row_activity import RowActivity
from kgserve.index.realtime.state import EventState
from kgserve.index.requests import BatchResult
from kgserve.index.version import Version
from kgserve.trainer.data.dataset import Dataset
from kgserve.trainer.data.splits import ReplayPeriod
from kgserve.trainer.evaluation.ranking import DatasetRecommender

TRENDING_COUNT = "2d"


class ReplayStep(NamedTuple):
    """The cases that are ranked on one real-time state."""

    user_keys: Ints
    input_events: EventBatch  # for each case, its user's earlier events


class Replay:
    """An event source whose state advances through the events of a period. It can be run once.

    Events with equal timestamps form one moment, and none of them is input for another. An event is a case
    if it is positive, its user has an earlier event, and it is the user's first on that row.
    """

    def __init__(self, data: Dataset, period: ReplayPeriod, case_limit: int, seed: int) -> None:
        is_future = period.is_future
        self._data, self._time = data, 0.0
        times = np.fmax(data.events.times[is_future], -np.inf)
        self._moments = np.full(len(is_future), -1)  # -1 for the past
        self._moment_times, self._moments[is_future] = np.unique(times, return_inverse=True)
        self._state = data.filter_events(~is_future).build_event_state()

        random, users = np.random.default_rng(seed), data.event_users
        first_of_user, first_of_pair = (
            self._find_first_moments(groups) for groups in (users, data.pair_of_event)
        )
        has_weight = data.rules.weights[data.events.types] * data.events.weights > 0
        is_case = (
            (self._moments > first_of_user) & (self._moments == first_of_pair) & has_weight & period.is_target
        )
        cases = np.flatnonzero(is_case & data.pairs.is_positive[data.pair_of_event])
        cases = random.permutation(cases[np.unique(data.pair_of_event[cases], return_index=True)[1]])[
            :case_limit
        ]
        self.cases: Ints = cases[np.argsort(self._moments[cases], kind="stable")]  # indices of events

    @property
    def target_rows(self) -> NDArray[np.integer]:
        return self._data.events.items[self.cases]

    @property
    def case_users(self) -> Ints:
        return self._data.event_users[self.cases]

    def get_event_state(self, catalogue: Catalogue) -> EventState:
        return self._state

    def recommend_rows(
        self, versions: Sequence[Version | None], k: int, step_limit: int | None = None
    ) -> list[BatchResult]:
        """Return each version's [cases, k] lists of rows that are new to the user.

        With `step_limit`, the real-time state is updated at most that many times, so it lags a little.
        A row is eligible if `_mark_eligible_rows` has it and the step's time is in its publication interval.
        """
        data, row_mask = self._data, self._mark_eligible_rows()
        recommenders = [DatasetRecommender(version, data, lambda: self._time, self) for version in versions]
        results = [
            [
                recommender.recommend_rows(
                    step.input_events,
                    k,
                    step.user_keys,
                    self._select_published_rows(row_mask),
                    exclude_history=True,
                )
                for recommender in recommenders
            ]
            for step in self.iterate_steps(step_limit)
        ]
        return [BatchResult.concatenate(parts) for parts in zip(*results, strict=True)]

    def recommend_trending(self, k: int) -> Rows:
        """Return the [cases, k] rows that are new to the user and have the highest TRENDING_COUNT."""
        data, row_mask = self._data, self._mark_eligible_rows()
        lists = np.full((len(self.cases), k), -1, np.int32)
        outputs = iter(lists)
        for step in self.iterate_steps():
            activity = RowActivity(self._state.activity, data.rows_by_key, data.row_keys.astype(np.int32))
            rows = np.flatnonzero(self._select_published_rows(row_mask))
            indptr, counts = step.input_events.indptr, activity.counts[TRENDING_COUNT][rows]
            depth = min(k + np.diff(indptr).max(), len(rows))
            top = np.argpartition(-counts, depth - 1)[:depth]
            top_rows = rows[top[np.argsort(-counts[top])]]
            for history in np.split(step.input_events.events.items, indptr[1:-1]):
                new_rows = top_rows[~np.isin(top_rows, history)][:k]
                next(outputs)[: len(new_rows)] = new_rows
        return lists

    def iterate_steps(self, step_limit: int | None = None) -> Iterator[ReplayStep]:
        """Advance the state and the clock to each step's first case, and yield the step."""
        data, users, case_moments = self._data, self._data.event_users, self._moments[self.cases]
        future = np.flatnonzero(self._moments >= 0)
        future = future[np.argsort(self._moments[future], kind="stable")]
        future_moments, applied_count = self._moments[future], 0
        stride = -(-len(self.cases) // step_limit) if step_limit and len(self.cases) else 1
        begins = np.unique(case_moments.searchsorted(case_moments[::stride]))
        for cases in np.split(self.cases, begins[1:]) if len(begins) else ():
            moment = self._moments[cases[0]]
            count = future_moments.searchsorted(moment)
            if len(changed_users := np.unique(users[future[applied_count:count]])):
                events = self._select_earlier_events(changed_users, np.full(len(changed_users), moment))
                self._state.activity.replace_users(data.build_timelines(changed_users, events))
            applied_count, self._time = count, float(np.nan_to_num(self._moment_times[moment], neginf=0))
            yield ReplayStep(
                data.user_keys[users[cases]], self._select_earlier_events(users[cases], self._moments[cases])
            )

    def _select_published_rows(self, row_mask: Mask) -> Mask:
        if not self._time:  # undated events
            return row_mask
        rows = self._data.rows_by_key[self._data.catalogue.mark_published(self._time)]
        return row_mask & (np.bincount(rows, minlength=len(row_mask)) > 0)

    def _mark_eligible_rows(self) -> Mask:
        """Mark the rows that are available now, or that an event shows were available during the replay."""
        row_mask = self._data.is_row_available.copy()
        row_mask[self._data.events.items[self._moments >= 0]] = True
        return row_mask

    def _select_earlier_events(self, users: Ints, moments: Ints) -> EventBatch:
        user_indptr = self._data.user_events.indptr
        indptr, indices = concatenate_ranges(user_indptr[users], user_indptr[users + 1])
        is_earlier = self._moments[indices] < moments[expand_indptr(indptr)]
        return EventBatch(indptr, self._data.events.select(indices)).select_events(is_earlier)

    def _find_first_moments(self, groups: Ints) -> Ints:
        """Return, for each event, the first moment of its group."""
        first_moments = np.full(groups.max(initial=0) + 1, np.iinfo(np.int64).max)
        np.minimum.at(first_moments, groups, self._moments)
        return first_moments[groups]
