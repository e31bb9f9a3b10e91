"""Aggregating a user's events into a history: each item once, with a weight."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kgserve.index.arrays import CsrMatrix, Floats, Ints, Mask, concatenate_ranges, expand_indptr
from kgserve.index.events import EventBatch, EventRules
from kgserve.index.manifest import DecayCurve, SequenceWeights
from kgserve.index.returns import find_cancelled_events

_UNDATED_TIME = -1e15


class Histories(NamedTuple):
    weights: CsrMatrix  # [users, rows], with ascending indices; an entry may be 0
    is_seen: Mask  # for each entry
    is_disliked: Mask
    peak_weights: Floats  # the weight of the item's strongest event, without repeats or decay
    last_times: NDArray[
        np.float64
    ]  # of the item's last event with a weight; -inf if undated or there is none
    lags: Ints  # the number of later items; at equal timestamps, the one received last is later

    def select_users(self, users: NDArray[np.integer]) -> "Histories":
        indptr, entries = concatenate_ranges(self.weights.indptr[users], self.weights.indptr[users + 1])
        weights = CsrMatrix(indptr, self.weights.indices[entries], self.weights.data[entries])
        return Histories._make([weights, *(array[entries] for array in self[1:])])


def aggregate_events(
    batch: EventBatch,
    rules: EventRules,
    recency: float,
    history_limit: int | None = None,
    sequence_weights: SequenceWeights | None = None,
) -> Histories:
    """Compute each user's item weights.

    An item's weight is that of its strongest event. Further events, and an event's own weight above 1,
    add logarithmically. Events that a return cancels have no weight, and the item has none while its last
    dislike is later than its last like.
    The weight is divided by `1 + later_item_count / recency`; counting items instead of days makes it
    independent of the clock. `sequence_weights` replaces that decay.
    Only the latest `history_limit` items keep a weight.
    """
    events = batch.events
    if not len(events.items):
        dtypes = (np.bool_, np.bool_, np.float32, np.float64, np.int64)
        return Histories._make(
            [CsrMatrix.create_empty(batch.user_count), *(np.empty(0, dtype) for dtype in dtypes)]
        )
    times = np.fmax(events.times, -np.inf)
    pairs = expand_indptr(batch.indptr) << 32 | events.items
    has_dislikes = rules.is_dislike[events.types].any()
    order = np.lexsort((times, pairs)) if has_dislikes else pairs.argsort()
    pairs, types = pairs[order], events.types[order]
    pair_starts = _mark_run_starts(pairs).nonzero()[0]
    users = pairs[pair_starts] >> 32
    indptr = users.searchsorted(np.arange(len(batch.indptr)))

    type_weights = rules.weights[types]
    type_weights[find_cancelled_events(batch, rules)[order]] = 0
    multipliers = events.weights[order]
    event_weights = type_weights * multipliers
    max_weights = np.maximum.reduceat(type_weights * np.minimum(multipliers, 1), pair_starts)
    repeat_counts = np.add.reduceat(event_weights, pair_starts) / np.maximum(max_weights, 1e-30)
    weights: NDArray[Any] = max_weights * (1 + 0.5 * np.log(np.maximum(repeat_counts, 1)))
    is_seen = np.logical_or.reduceat(rules.marks_seen[types], pair_starts)
    is_disliked = np.zeros(len(pair_starts), np.bool_)
    if has_dislikes:
        positions = np.arange(1, len(types) + 1)
        last_likes = np.maximum.reduceat(positions * rules.is_like[types], pair_starts)
        is_disliked = np.maximum.reduceat(positions * rules.is_dislike[types], pair_starts) > last_likes
        weights[is_disliked] = max_weights[is_disliked] = 0

    last_times = np.maximum.reduceat(np.where(event_weights > 0, times[order], -np.inf), pair_starts)
    last_times[is_disliked] = -np.inf
    newest_first = np.lexsort((-np.maximum.reduceat(order, pair_starts), -last_times, users))
    entries, user_starts = np.arange(len(pair_starts)), indptr[users]
    ranks = entries - user_starts
    sorted_times = last_times[newest_first]
    if sequence_weights:
        gaps = compute_gaps(sorted_times, sorted_times[user_starts])
        decay = _evaluate_curve(sequence_weights.lag, ranks) * _evaluate_curve(sequence_weights.gap, gaps)
    else:
        # Items with equal timestamps share the rank of the first of them.
        tie_starts = np.maximum.accumulate(entries * (_mark_run_starts(sorted_times) | (ranks == 0)))
        decay = 1 / (1 + (tie_starts - user_starts) / recency)
    weights[newest_first] *= decay if history_limit is None else decay * (ranks < history_limit)
    lags = np.empty_like(ranks)
    lags[newest_first] = ranks
    matrix = CsrMatrix(indptr, pairs[pair_starts].astype(np.int32), weights)
    return Histories(matrix, is_seen, is_disliked, max_weights, last_times, lags)


def compute_gaps(times: NDArray[np.float64], latest_times: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return `latest_times - times`. Undated events, at -inf, are simultaneous and precede all others."""
    gaps: NDArray[np.float64] = np.maximum(latest_times, _UNDATED_TIME) - np.maximum(times, _UNDATED_TIME)
    return gaps


def _evaluate_curve(curve: DecayCurve, values: NDArray[Any]) -> NDArray[np.float64]:
    return np.array(curve.weights)[np.array(curve.edges).searchsorted(values, side="right")]


def _mark_run_starts(values: NDArray[np.int64] | NDArray[np.float64]) -> Mask:
    is_start = np.empty(len(values), np.bool_)
    is_start[0] = True
    np.not_equal(values[1:], values[:-1], out=is_start[1:])
    return is_start
