"""Converting stored events and settings to the types of the index."""

import numpy as np
from numpy.typing import NDArray

from kgserve.index.events import VISIT_TYPE, EventBatch, EventRules, Events
from kgserve.store.columns import EventColumns
from kgserve.store.settings import Settings


def build_event_rules(type_names: list[str], settings: Settings) -> EventRules:
    """An item of a request's `history` has weight 1 and counts as seen."""
    visit = type_names[VISIT_TYPE]
    return EventRules(type_names, settings.event_weights | {visit: 1}, [*settings.seen, visit])


def convert_events(columns: EventColumns) -> Events:
    return Events(columns.item_keys, columns.types, columns.times, columns.quantities, columns.weights)


def group_by_user(columns: EventColumns, user_keys: NDArray[np.int64]) -> EventBatch:
    """Group `columns`, which are sorted by user and have only the ascending `user_keys`."""
    indptr = np.append(columns.user_keys.searchsorted(user_keys), len(columns.user_keys))
    return EventBatch(indptr, convert_events(columns))
