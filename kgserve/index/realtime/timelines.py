"""Many growable, time-ordered lists in one array, so that a kernel reads each list contiguously."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kgserve.index.arrays import Ints, build_indptr, concatenate_ranges, pad_rows
from kgserve.index.kernels import compile_kernel

ENTRY = np.dtype([("time", np.float64), ("key", np.int32), ("weight", np.float32)])
Entries = NDArray[Any]
BEGIN, END, LIMIT = range(3)


class Timelines:
    """The list of `owner` is `entries[spans[owner, BEGIN]:spans[owner, END]]`, with capacity up to LIMIT.

    A full list moves to the end of `entries` with twice its capacity, so at most half the array is garbage.
    """

    def __init__(self) -> None:
        self.spans: Ints = np.zeros((0, 3), np.int64)
        self.entries: Entries = np.zeros(0, ENTRY)
        self._allocated_count = 0

    def get_lists(self, owners: Ints) -> tuple[Ints, Entries]:
        """Return the `indptr` and the concatenated entries of the lists of `owners`."""
        self._reserve_owners(owners)
        indptr, indices = concatenate_ranges(self.spans[owners, BEGIN], self.spans[owners, END])
        return indptr, self.entries[indices]

    def replace_lists(self, owners: Ints, indptr: Ints, entries: Entries) -> None:
        """Replace the lists of the distinct `owners`."""
        self._reserve_owners(owners)
        self.spans[owners, END] = self.spans[owners, BEGIN]
        self._reserve_entries(owners, np.diff(indptr))
        self.spans[owners, END] += np.diff(indptr)
        self.entries[concatenate_ranges(self.spans[owners, BEGIN], self.spans[owners, END])[1]] = entries

    def insert_entries(self, owners: Ints, entries: Entries) -> None:
        """Insert each entry into its owner's list, which stays sorted by time and key."""
        self._reserve_owners(owners)
        self._reserve_entries(*np.unique(owners, return_counts=True))
        order = np.argsort(entries["time"], kind="stable")  # so that most insertions are at the end
        _insert_entries(self.spans, self.entries, owners[order], entries[order])

    def remove_entries(self, owners: Ints, entries: Entries) -> None:
        """Remove entries that `insert_entries` added."""
        _remove_entries(self.spans, self.entries, owners, entries)

    def _reserve_owners(self, owners: Ints) -> None:
        if (owner_count := int(owners.max(initial=-1)) + 1) > len(self.spans):
            self.spans = pad_rows(self.spans, owner_count + owner_count // 8)

    def _reserve_entries(self, owners: Ints, added_counts: Ints) -> None:
        begins, ends, limits = self.spans[owners].T
        is_full = ends + added_counts > limits
        if not is_full.any():
            return
        capacities = np.maximum(ends - begins + added_counts, 2 * (limits - begins))[is_full]
        offsets = self._allocated_count + build_indptr(capacities)
        self._allocated_count = int(offsets[-1])
        if self._allocated_count > len(self.entries):
            self.entries = pad_rows(self.entries, self._allocated_count * 5 // 4)
        new_ends = offsets[:-1] + (ends - begins)[is_full]
        moved_entries = self.entries[concatenate_ranges(begins[is_full], ends[is_full])[1]]
        self.entries[concatenate_ranges(offsets[:-1], new_ends)[1]] = moved_entries
        self.spans[owners[is_full]] = np.column_stack([offsets[:-1], new_ends, offsets[1:]])


@compile_kernel
def _find_entry(entries: Entries, begin: int, end: int, time: float, key: int) -> int:
    """Return the first index in [begin, end) whose entry is not before (time, key), or `end`."""
    while begin < end:
        middle = (begin + end) // 2
        if entries[middle].time < time or (entries[middle].time == time and entries[middle].key < key):
            begin = middle + 1
        else:
            end = middle
    return begin


@compile_kernel
def _insert_entries(spans: Ints, entries: Entries, owners: Ints, added: Entries) -> None:
    for index, owner in enumerate(owners):
        end = spans[owner, END]
        position = _find_entry(entries, spans[owner, BEGIN], end, added[index].time, added[index].key)
        for later in range(end, position, -1):
            entries[later] = entries[later - 1]
        entries[position] = added[index]
        spans[owner, END] += 1


@compile_kernel
def _remove_entries(spans: Ints, entries: Entries, owners: Ints, removed: Entries) -> None:
    for index, owner in enumerate(owners):
        end = spans[owner, END]
        position = _find_entry(entries, spans[owner, BEGIN], end, removed[index].time, removed[index].key)
        for later in range(position + 1, end):
            entries[later - 1] = entries[later]
        spans[owner, END] -= 1
