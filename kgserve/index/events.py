"""Events as arrays, and the meaning of each event type."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kgserve.index.arrays import Ints, Mask, build_indptr, concatenate_ranges, filter_indptr

SECONDS_PER_DAY = 86_400.0
VISIT_TYPE = 0
"""The type code of the items in a request's `history`. No stored event has it."""


class EventRules:
    """The properties of each event type, as arrays indexed by type code."""

    def __init__(
        self, type_names: Sequence[str], weights: Mapping[str, float], seen_types: Collection[str]
    ) -> None:
        names = np.array(type_names, dtype=object)
        self.is_like: Mask = names == "like"
        self.is_dislike: Mask = names == "dislike"
        self.is_purchase: Mask = names == "purchase"
        self.is_return: Mask = names == "return"
        self.weights = np.array([weights.get(name, 0) for name in type_names], np.float32)
        self.weights[self.is_dislike | self.is_return] = 0
        self.marks_seen = np.array([name in seen_types for name in type_names], np.bool_)


class Events(NamedTuple):
    """Events in the order received. `items` holds item keys, or model rows inside the pipeline."""

    items: NDArray[np.integer]
    types: NDArray[np.integer]
    times: NDArray[np.float64]  # seconds since 1970, or NaN
    quantities: NDArray[np.float32]  # positive; only purchases and returns use them
    weights: NDArray[np.float32]  # multiplies the weight of the event's type

    @classmethod
    def create_visits(cls, items: Sequence[int] | NDArray[np.integer], time: float = np.nan) -> "Events":
        count, ones = len(items), np.ones(len(items), np.float32)
        return cls(np.array(items, np.int64), np.full(count, VISIT_TYPE), np.full(count, time), ones, ones)

    @classmethod
    def concatenate(cls, parts: Sequence["Events"]) -> "Events":
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select(self, index: Any) -> "Events":
        return Events._make(column[index] for column in self)


NO_EVENTS = Events.create_visits([])


class EventBatch(NamedTuple):
    """The events of several users. Those of user `n` are `indptr[n]:indptr[n + 1]`."""

    indptr: Ints
    events: Events

    @classmethod
    def from_users(cls, user_events: Sequence[Events]) -> "EventBatch":
        return cls(
            build_indptr([len(events.items) for events in user_events]), Events.concatenate(user_events)
        )

    @property
    def user_count(self) -> int:
        return len(self.indptr) - 1

    def get_user_events(self, user: int) -> Events:
        return self.events.select(slice(self.indptr[user], self.indptr[user + 1]))

    def select_users(self, users: NDArray[np.integer]) -> "EventBatch":
        indptr, entries = concatenate_ranges(self.indptr[users], self.indptr[users + 1])
        return EventBatch(indptr, self.events.select(entries))

    def select_events(self, keep_mask: Mask) -> "EventBatch":
        return EventBatch(filter_indptr(self.indptr, keep_mask), self.events.select(keep_mask))

    def replace_items(self, items: NDArray[np.integer]) -> "EventBatch":
        return EventBatch(self.indptr, self.events._replace(items=items))
