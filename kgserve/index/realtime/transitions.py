"""Transitions: what the latest users of each history item chose just before and after it.

They are summed from the timelines for each query, as in session-based kNN. Nothing is stored for an item
pair, so an event counts at once, and a return or an erasure removes it exactly.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kgserve.index.arrays import CsrMatrix, Floats, Ints, Rows, expand_indptr
from kgserve.index.events import SECONDS_PER_DAY
from kgserve.index.kernels import compile_kernel, get_scratch_array
from kgserve.index.manifest import MIN_SEED_USERS
from kgserve.index.query import QueryBatch
from kgserve.index.realtime.timelines import BEGIN, END, Entries

CHANNELS = ("transitions", "recent_transitions", "session_transitions")
CHANNEL_COUNT = len(CHANNELS)


class Transitions(NamedTuple):
    """The rows that each user's seeds lead to."""

    indptr: Ints
    rows: Rows
    sums: Floats  # [rows, channels]


class TransitionSeeds(NamedTuple):
    weights: CsrMatrix  # [users, rows]
    session_weights: Floats  # for each entry
    user_limits: Ints  # for each entry, the number of its latest users whose timelines are read


class _State(NamedTuple):
    user_spans: Ints
    user_entries: Entries
    product_spans: Ints
    product_entries: Entries
    product_keys: Rows
    rows: Rows
    watermark: float


class _Constants(NamedTuple):
    min_user_count: int
    distance_weights: NDArray[np.float64]
    backward_weight: float
    gap_seconds: float
    gap_floor: float
    recency_seconds: float
    source_power: float


def select_transition_seeds(query: QueryBatch) -> TransitionSeeds:
    """Weight each user's latest items by their lag, so that the weights sum to 1, and by their age."""
    histories, formula = query.histories, query.context.formula.transitions
    is_seed = (histories.peak_weights > 0) & (histories.lags < formula.seed_limit)
    weights = histories.peak_weights * (1 + histories.lags) ** -formula.lag_power
    seeds = histories.weights._replace(data=weights.astype(np.float32)).select_entries(is_seed)
    seeds.data[:] /= seeds.sum_rows()[expand_indptr(seeds.indptr)]
    days = (
        np.maximum(np.nan_to_num(query.context.activity.watermark) - histories.last_times[is_seed], 0)
        / SECONDS_PER_DAY
    )
    session_weights = (1 + histories.lags[is_seed]) ** -formula.lag_power / (1 + days / formula.session_days)
    seed_counts = np.diff(seeds.indptr)
    user_limits = np.minimum(formula.user_budget // np.maximum(seed_counts, 1), formula.user_limit)
    return TransitionSeeds(seeds, session_weights.astype(np.float32), user_limits.repeat(seed_counts))


def find_transitions(query: QueryBatch) -> Transitions:
    return sum_transitions(query, query.compute_once(select_transition_seeds))


def sum_transitions(query: QueryBatch, seeds: TransitionSeeds) -> Transitions:
    view, formula = query.context.activity, query.context.formula.transitions
    by_user, by_product = view.activity.by_user, view.activity.by_product
    state = _State(
        by_user.spans,
        by_user.entries,
        by_product.spans,
        by_product.entries,
        view.product_keys,
        view.rows,
        view.watermark,
    )
    constants = _Constants(
        MIN_SEED_USERS,
        np.asarray(np.arange(1, formula.window + 1) ** -formula.distance_power, np.float64),
        float(formula.backward_weight),
        formula.gap_days * SECONDS_PER_DAY,
        float(formula.gap_floor),
        formula.recency_days * SECONDS_PER_DAY,
        float(formula.source_power),
    )
    size = CHANNEL_COUNT * len(view.product_keys)
    sums = get_scratch_array(size, np.float32)[:size].reshape(-1, CHANNEL_COUNT)
    return Transitions(*_accumulate_transitions(seeds, state, constants, sums))


@compile_kernel
def _locate_product(entries: Entries, begin: int, end: int, time: float, product: int) -> int:
    """Return the index of `product`, whose time is `time`, in a user's timeline."""
    while begin < end:
        middle = (begin + end) // 2
        if entries[middle].time < time:
            begin = middle + 1
        else:
            end = middle
    while entries[begin].key != product:
        begin += 1
    return begin


@compile_kernel
def _accumulate_transitions(
    seeds: TransitionSeeds, state: _State, constants: _Constants, sums: Floats
) -> tuple[Ints, Rows, Floats]:
    matrix, entries, window = seeds.weights, state.user_entries, len(constants.distance_weights)
    user_count, capacity = len(matrix.indptr) - 1, 0
    for user in range(user_count):
        timeline_count = seeds.user_limits[matrix.indptr[user] : matrix.indptr[user + 1]].sum()
        capacity += min(timeline_count * 2 * window, len(sums))
    indptr, rows = np.zeros(user_count + 1, np.int64), np.empty(capacity, np.int32)
    row_sums, count = np.empty((capacity, CHANNEL_COUNT), np.float32), 0
    for user in range(user_count):
        for seed in range(matrix.indptr[user], matrix.indptr[user + 1]):
            product = state.product_keys[matrix.indices[seed]]
            if not 0 <= product < len(state.product_spans):
                continue
            last = state.product_spans[product, END]
            first = max(state.product_spans[product, BEGIN], last - seeds.user_limits[seed])
            if last - first < constants.min_user_count:
                continue
            normalizer = (last - first + 3.0) ** -constants.source_power
            seed_weight, session_weight = (
                normalizer * matrix.data[seed],
                normalizer * seeds.session_weights[seed],
            )
            for occurrence in state.product_entries[first:last]:
                begin, end = state.user_spans[occurrence.key, BEGIN], state.user_spans[occurrence.key, END]
                position = _locate_product(entries, begin, end, occurrence.time, product)
                for index in range(max(begin, position - window), min(end, position + window + 1)):
                    neighbour = entries[index]
                    row = state.rows[min(neighbour.key, len(state.rows) - 1)]
                    if index == position or row < 0:
                        continue
                    gap = abs(neighbour.time - occurrence.time)
                    weight = constants.distance_weights[abs(index - position) - 1]
                    weight *= constants.gap_floor + (1 - constants.gap_floor) / (
                        1 + gap / constants.gap_seconds
                    )
                    weight *= constants.backward_weight if neighbour.time < occurrence.time else 1
                    age = max(state.watermark - neighbour.time, 0) if neighbour.time > -np.inf else np.inf
                    if sums[row, 0] == 0:
                        rows[count] = row
                        count += 1
                    sums[row, 0] += max(weight * seed_weight, 1e-30)
                    sums[row, 1] += weight * seed_weight / (1 + (age / constants.recency_seconds) ** 2)
                    sums[row, 2] += weight * session_weight
        for entry in range(indptr[user], count):
            for channel in range(CHANNEL_COUNT):
                row_sums[entry, channel], sums[rows[entry], channel] = sums[rows[entry], channel], 0
        indptr[user + 1] = count
    return indptr, rows[:count], row_sums[:count]
