"""Ordering users' items, and cutting them into inputs and targets."""

from itertools import pairwise

import numpy as np

from kgserve.trainer.data.sequences import build_next_event_cases, build_sequences
from kgserve.trainer.data.splits import build_holdout
from tests.trainer.datasets import TYPES, SyntheticDataset, build_dataset, select_all_pairs


def build_timed_dataset(*user_events):
    """Each event is (item, timestamp) or (item, timestamp, type)."""
    events = [(*event, "view")[:3] for events in user_events for event in events]
    histories = [[event[0] for event in events] for events in user_events]
    times, types = [event[1] for event in events], [TYPES.index(event[2]) for event in events]
    return build_dataset(SyntheticDataset(histories, [], 10), times, types)


def describe_windows(windows):
    """Return {item: (lag, gap)} for each window."""
    entries = list(zip(windows.weights.indices, zip(windows.lags, windows.gaps, strict=True), strict=True))
    return [dict(entries[begin:end]) for begin, end in pairwise(windows.weights.indptr)]


def test_sequence_has_each_positive_item_once_by_first_timestamp_then_arrival():
    data = build_timed_dataset(
        [(5, 30), (7, 10, "purchase"), (2, 30), (9, np.nan), (3, 20), (3, 25, "dislike"), (5, 40)], [(1, 5)]
    )
    sequences = build_sequences(data, select_all_pairs(data))
    assert sequences.indptr.tolist() == [0, 4, 5]
    assert sequences.rows.tolist() == [9, 7, 5, 2, 1]
    assert sequences.times.tolist() == [-np.inf, 10, 30, 30, 5]
    np.testing.assert_allclose(sequences.weights, [1, 4, 1 + np.log(2) / 2, 1, 1])


def test_windows_respect_their_limits_and_never_cross_users():
    data = build_timed_dataset([(4, 10), (3, 20), (2, 50), (1, 90)], [(8, 100), (7, 101), (6, 105), (5, 110)])
    windows = build_sequences(data, select_all_pairs(data)).select_windows(np.array([3, 5]), 2, 2)
    assert describe_windows(windows) == [
        {3: (1, 30), 2: (0, 0), 1: (-1, -40)},
        {8: (0, 0), 7: (-1, -1), 6: (-2, -5)},
    ]


def test_cases_are_untrained_holdout_pairs_with_only_earlier_events_as_input():
    data = build_timed_dataset([(0, 10), (1, 20), (2, 30), (3, 30), (4, 40)], [(5, 10), (6, 50)])
    rows = data.pairs.rows
    holdout = build_holdout(data, rows != 4, np.isin(rows, [2, 3]))
    cases = build_next_event_cases(data, np.isin(rows, [0, 5]), holdout, 100, 100)
    assert dict(zip(cases.target_rows, describe_windows(cases.inputs), strict=True)) == {
        1: {0: (0, 0)},
        2: {0: (1, 10), 1: (0, 0)},
        3: {0: (1, 10), 1: (0, 0)},
    }
