"""The part of a score that is the same for all users, by which the generators order their candidates."""

import numpy as np

from kgserve.index.arrays import Floats, view_read_only
from kgserve.index.components.counts import COUNT_COMPONENTS, compute_log_counts
from kgserve.index.query import QueryBatch

_NAMES = (*(component.name for component in COUNT_COMPONENTS), "item_bias", "training_popularity")


def uses_counts(query: QueryBatch) -> bool:
    return any(query.profile.weights.get(component.name) for component in COUNT_COMPONENTS)


def compute_realtime_prior(query: QueryBatch) -> Floats:
    """Return each row's weighted sum of the count components, its bias and its training popularity."""
    view, items = query.context.activity, query.overlay.items
    weights = tuple(query.profile.weights.get(name, 0) for name in _NAMES)
    if weights not in view.cache:
        log_counts = compute_log_counts(query, np.stack(list(view.counts.values())))
        components = np.vstack([log_counts, items.bias, items.log_popularity])
        view.cache[weights] = view_read_only(np.array(weights, np.float32) @ components)
    return view.cache[weights]
