"""The input and output types of a candidate generator, and the merging of its proposals."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kgserve.index.arrays import CsrMatrix, Floats, Ints, Mask, Rows
from kgserve.index.eligibility.eligible_items import EligibleItems
from kgserve.index.eligibility.row_mapping import ItemRowMapping
from kgserve.index.kernels import compile_kernel, get_scratch_array, replace_heap_root
from kgserve.index.manifest import SearchConfig
from kgserve.index.query import Candidates, QueryBatch

CALIBRATED_K = 20
EXACT_ROW_LIMIT = 2048
"""Up to this many eligible rows, exact scoring is as fast as approximate retrieval."""
HISTOGRAM_BINS = 256
_NO_PRIORITIES = np.empty(0, np.float32)


class Retrieval(NamedTuple):
    eligible: EligibleItems
    k: int
    search: SearchConfig
    tiers: tuple[EligibleItems, ...] = ()  # with boosts, a partition of `eligible` by factor

    def restrict_items(self, item_mask: Mask, mapping: ItemRowMapping, k: int) -> "Retrieval":
        """Return a retrieval of `k` rows from the eligible items that are also in `item_mask`."""
        eligible, *tiers = (
            EligibleItems(part.item_mask & item_mask, mapping) for part in (self.eligible, *self.tiers)
        )
        return Retrieval(eligible, k, self.search, tuple(tiers))

    @property
    def extra_count(self) -> int:
        """The candidates that each generator adds because `k` exceeds the calibrated list length."""
        return 3 * max(self.k - CALIBRATED_K, 0)

    @property
    def is_approximate(self) -> bool:
        threshold = max(EXACT_ROW_LIMIT, 4 * (self.search.candidate_count + self.extra_count))
        return bool(self.search.candidate_count) and self.eligible.row_count > threshold


class Proposals(NamedTuple):
    """User `n` gets at most `limit` of `rows[begins[n]:ends[n]]`. A negative row is padding."""

    begins: Ints
    ends: Ints
    rows: Rows
    limit: int
    priorities: Floats = _NO_PRIORITIES  # for each of `rows`; if empty, the first rows are taken

    @classmethod
    def share_rows(cls, rows: NDArray[np.integer], user_count: int, limit: int) -> "Proposals":
        """Propose the same rows to every user."""
        begins = np.zeros(user_count, np.int64)
        return cls(begins, begins + len(rows), rows.astype(np.int32), limit)


NO_PROPOSALS = Proposals.share_rows(np.empty(0, np.int32), 0, 0)


def append_candidates(
    candidates: Candidates, proposals: Proposals, query: QueryBatch, eligible: EligibleItems
) -> Candidates:
    if not len(proposals.rows) or not proposals.limit:
        return candidates
    is_taken = get_scratch_array(len(eligible.row_mask), np.bool_)
    return Candidates(*_append_proposals(candidates, proposals, eligible.row_mask, query.excluded, is_taken))


@compile_kernel
def _select_highest(priorities: Floats, rows: Rows, output: Rows) -> None:
    """Fill `output` with the `rows` that have the highest `priorities`, in any order.

    A histogram decides all rows but those of one bin, which go through a heap. For 123 of an Amazon-book
    user's neighbours, `_append_proposals` takes 8 µs this way, and 23 µs with a heap of all rows.
    """
    if len(output) == len(rows):
        output[:] = rows
        return
    minimum = maximum = priorities[0]
    for priority in priorities:
        minimum, maximum = min(minimum, priority), max(maximum, priority)
    scale = np.float32((HISTOGRAM_BINS - 1) / max(maximum - minimum, 1e-30))
    bins, histogram = np.empty(len(rows), np.uint8), np.zeros(HISTOGRAM_BINS, np.int32)
    for entry in range(len(rows)):
        bins[entry] = np.int32((priorities[entry] - minimum) * scale)
    for bin_index in bins:
        histogram[bin_index] += 1
    boundary_bin, heap_size = HISTOGRAM_BINS - 1, len(output)
    while histogram[boundary_bin] < heap_size:
        heap_size -= histogram[boundary_bin]
        boundary_bin -= 1
    heap_priorities, heap_rows = (
        np.full(heap_size, -np.inf, np.float32),
        np.full(heap_size, rows[0], np.int64),
    )
    count = heap_size
    for entry in range(len(rows)):
        if bins[entry] > boundary_bin:
            output[count] = rows[entry]
            count += 1
        elif bins[entry] == boundary_bin and priorities[entry] > heap_priorities[0]:
            replace_heap_root(heap_priorities, heap_rows, priorities[entry], np.int64(rows[entry]))
    output[:heap_size] = heap_rows


@compile_kernel
def _append_proposals(
    candidates: Candidates, proposals: Proposals, is_eligible: Mask, excluded: CsrMatrix, is_taken: Mask
) -> tuple[Ints, Rows]:
    user_count, limit, priorities = len(proposals.begins), proposals.limit, proposals.priorities
    indptr = np.zeros(user_count + 1, np.int64)
    rows = np.empty(len(candidates.rows) + user_count * limit, np.int32)
    capacity = (proposals.ends - proposals.begins).max() if len(priorities) else 0
    allowed_priorities, allowed_rows = np.empty(capacity, np.float32), np.empty(capacity, np.int32)
    count = 0
    for user in range(user_count):
        for entry in range(excluded.indptr[user], excluded.indptr[user + 1]):
            is_taken[excluded.indices[entry]] = True
        for entry in range(candidates.indptr[user], candidates.indptr[user + 1]):
            rows[count], is_taken[candidates.rows[entry]] = candidates.rows[entry], True
            count += 1
        begin, end = np.uint64(proposals.begins[user]), np.uint64(proposals.ends[user])
        if len(priorities):
            size = np.uint64(0)
            for proposal in range(begin, end):
                allowed_row = np.uint32(proposals.rows[proposal])
                allowed_rows[size], allowed_priorities[size] = allowed_row, priorities[proposal]
                size += np.uint64(is_eligible[allowed_row] & (not is_taken[allowed_row]))
            selected_rows = rows[count : count + min(limit, len(allowed_rows[:size]))]
            _select_highest(allowed_priorities[:size], allowed_rows[:size], selected_rows)
            count += len(selected_rows)
        else:
            maximum_count = count + limit
            for proposal in range(begin, end):
                row = proposals.rows[proposal]
                if count == maximum_count:
                    break
                if row >= 0 and is_eligible[row] and not is_taken[row]:
                    rows[count] = row
                    count += 1
        for entry in range(excluded.indptr[user], excluded.indptr[user + 1]):
            is_taken[excluded.indices[entry]] = False
        for entry in range(candidates.indptr[user], candidates.indptr[user + 1]):
            is_taken[candidates.rows[entry]] = False
        indptr[user + 1] = count
    return indptr, rows[:count]
