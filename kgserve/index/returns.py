"""Netting returns against purchases, by quantity."""

import numpy as np

from kgserve.index.arrays import Floats, Ints, Mask, expand_indptr
from kgserve.index.events import EventBatch, EventRules
from kgserve.index.kernels import compile_kernel

QUANTITY_TOLERANCE = 1e-4  # relative; fractional quantities are 32-bit floats


def find_cancelled_events(batch: EventBatch, rules: EventRules) -> Mask:
    """Mark the events that a return cancels.

    A return is subtracted from the user's earlier purchases of the item, latest first, and cancels each one
    that reaches zero. If it cancels the last one, it also cancels the earlier views and other implicit
    events of that item. It never cancels a like, and without an earlier purchase it cancels nothing.
    """
    events = batch.events
    is_return = rules.is_return[events.types]
    is_cancelled = np.zeros(len(is_return), np.bool_)
    if not is_return.any():
        return is_cancelled
    pairs = expand_indptr(batch.indptr) << 32 | events.items
    order = np.flatnonzero(np.isin(pairs, pairs[is_return]) & ~rules.is_like[events.types])
    # At equal timestamps a return follows the purchase. Undated events keep the order received.
    times = np.fmax(events.times[order], -np.inf)
    order = order[np.lexsort((is_return[order] & np.isfinite(times), times, pairs[order]))]
    signs = rules.is_purchase[events.types[order]].astype(np.float32) - is_return[order]
    is_cancelled[order] = _net_quantities(pairs[order], signs * events.quantities[order])
    return is_cancelled


@compile_kernel
def _net_quantities(pairs: Ints, quantities: Floats) -> Mask:
    """`quantities` is positive for a purchase, negative for a return, else 0; chronological by pair."""
    is_cancelled = np.zeros(len(pairs), np.bool_)
    remaining, open_purchases = quantities.astype(np.float64), np.empty(len(pairs), np.int64)
    open_count = first_uncancelled = 0
    for event in range(len(pairs)):
        if event and pairs[event] != pairs[event - 1]:
            open_count, first_uncancelled = 0, event
        if quantities[event] > 0:
            open_purchases[open_count] = event
            open_count += 1
        while remaining[event] < 0 and open_count:
            purchase = open_purchases[open_count - 1]
            netted = min(remaining[purchase], -remaining[event])
            remaining[purchase] -= netted
            remaining[event] += netted
            if remaining[purchase] <= QUANTITY_TOLERANCE * quantities[purchase]:
                is_cancelled[purchase] = True
                open_count -= 1
                if not open_count:
                    is_cancelled[first_uncancelled:event] = True
                    first_uncancelled = event
    return is_cancelled
