"""Each user's items in chronological order, for training on the next event."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from kgserve.index.arrays import Floats, Ints, Mask, Rows, build_indptr, concatenate_ranges, expand_indptr
from kgserve.index.history import aggregate_events, compute_gaps
from kgserve.trainer.data.dataset import Dataset
from kgserve.trainer.data.splits import Holdout

MAX_CASE_INPUTS = 250_000
"""The limit on the total history length of the next-event cases, which bounds the time to fit on them."""


class Windows(NamedTuple):
    """Ranges of sequences, each cut into an input and the targets that follow it."""

    weights: Any  # CSR [windows, rows] with sorted indices; the other arrays have one value for each entry
    lags: Ints  # 0 for the input's last item, 1 for the one before it; -1 for the first target, and so on
    gaps: NDArray[np.float64]  # seconds from the entry to the input's last item


class Sequences(NamedTuple):
    """User `n` has the entries `indptr[n]:indptr[n + 1]`: each item once, at the time of its first event."""

    indptr: Ints
    rows: Rows
    weights: Floats  # aggregated over the item's events, without decay
    times: NDArray[np.float64]  # -inf if undated
    row_count: int
    sampling_decay: float = 2  # an entry's sampling weight is exp(−this × the fraction of later entries)

    def select_windows(self, cuts: Ints, input_limit: int, target_limit: int) -> Windows:
        """Return the entries before each index of `cuts`, and those of the same user from it on."""
        users = self.indptr.searchsorted(cuts) - 1
        indptr, entries = concatenate_ranges(
            np.maximum(cuts - input_limit, self.indptr[users]),
            np.minimum(cuts + target_limit, self.indptr[users + 1]),
        )
        matrix = sp.csr_array((entries, self.rows[entries], indptr), (len(cuts), self.row_count))
        matrix.sort_indices()
        entries, last_inputs = matrix.data, cuts[expand_indptr(indptr)] - 1
        matrix.data = self.weights[entries]
        gaps = compute_gaps(self.times[entries], self.times[last_inputs])
        return Windows(matrix, last_inputs - entries, gaps)


class NextEventCases(NamedTuple):
    """Held-out events, each with the history that a server would have had before it."""

    inputs: Windows
    target_rows: Rows


def build_sequences(data: Dataset, pair_mask: Mask) -> Sequences:
    """Return the positive pairs in `pair_mask`, ordered by timestamp and then by arrival."""
    pairs, events = data.pairs, data.select_events(pair_mask[data.pair_of_event])
    weights = np.zeros(len(pair_mask), np.float32)
    weights[pair_mask] = aggregate_events(events, data.rules, np.inf).weights.data
    times, indices = np.fmax(pairs.times, -np.inf), np.flatnonzero(weights)
    indices = indices[np.lexsort((pairs.sequences[indices], times[indices], pairs.users[indices]))]
    indptr = build_indptr(np.bincount(pairs.users[indices], minlength=data.shape[0]))
    return Sequences(indptr, pairs.rows[indices], weights[indices], times[indices], data.shape[1])


def build_next_event_cases(
    data: Dataset, train_mask: Mask, holdout: Holdout, case_limit: int, history_limit: int
) -> NextEventCases:
    """Return at most `case_limit` of the pairs that are in `holdout` and not in `train_mask`."""
    pair_keys, events = data.pairs.users << 32 | data.pairs.rows, holdout.input_events
    holdout_keys = [
        holdout.users[expand_indptr(indptr)] << 32 | rows
        for indptr, rows in (
            (events.indptr, events.events.items),
            (holdout.targets.indptr, holdout.targets.indices),
        )
    ]
    sequences = build_sequences(data, np.isin(pair_keys, np.concatenate(holdout_keys)))
    users, times = expand_indptr(sequences.indptr), sequences.times
    entries, user_starts = np.arange(len(users)), sequences.indptr[users]
    # Events that share a timestamp, such as the lines of an order, are not inputs for each other.
    is_cut = (entries == user_starts) | (times != np.roll(times, 1)) | np.isinf(times)
    cuts = np.maximum.accumulate(entries * is_cut)
    is_trained = train_mask[pair_keys.searchsorted(users << 32 | sequences.rows)]
    targets = np.random.default_rng(0).permutation(entries[~is_trained & (cuts > user_starts)])[:case_limit]
    input_counts = np.minimum(cuts - user_starts, history_limit)[targets]
    targets = targets[input_counts.cumsum() <= MAX_CASE_INPUTS]
    return NextEventCases(sequences.select_windows(cuts[targets], history_limit, 0), sequences.rows[targets])
